"""False positive rate and interval coverage of ``qg.fit`` on Gaussian samples, and its power on other samples."""

import numpy as np
import pandas as pd

import qnngp_pl as qg

TRIAL_COUNT, SLOW_TRIAL_COUNT = 1000, 100
CASES = [
    (30, 1, 1),
    (30, 10, 10),
    (30, 200, 200),
    (200, 7, 7),
    (200, 50, 5),
    (200, 200, 200),
    (5000, 1, 1),
    (5000, 20, 3),
    (5000, 200, 200),
]
"""Tuples of (network count, input count, covariance rank)."""


def _compute_coverage(interval: qg.Interval, expected: float = 0.0, where: tuple = ()) -> float:
    return float(np.mean(np.asarray((interval.low <= expected) & (expected <= interval.high))[where]))


def measure() -> pd.DataFrame:
    """Tabulate the false positive rates and the coverage of each interval for every entry of ``CASES``."""
    from tests.support.distributions import generate_gaussian

    rows = []
    for case_index, (network_count, input_count, rank) in enumerate(CASES):
        rng, trials = np.random.default_rng(case_index), []
        gaussian = generate_gaussian(rng, input_count, rank if rank < input_count else None)
        for trial_index in range(TRIAL_COUNT):
            fit = qg.fit(gaussian.sample(network_count, rng), gaussian)
            outcomes = {
                "p < 0.05": fit.p_value < 0.05,
                "deviates": fit.verdict == "deviates",
                "mean": _compute_coverage(fit.mean),
                "variance": _compute_coverage(fit.variance),
            }
            if trial_index < SLOW_TRIAL_COUNT or network_count * input_count < 1e4:
                outcomes |= {
                    "skewness": _compute_coverage(fit.skewness),
                    "kurtosis": _compute_coverage(fit.kurtosis),
                    "W1": _compute_coverage(fit.wasserstein.distance),
                }
                outcomes |= {
                    "offset": _compute_coverage(fit.adjustment.offset),
                    "scale": _compute_coverage(fit.adjustment.scale, 1),
                    "band": _compute_coverage(fit.coverage(0.95), 0.95),
                }
                if input_count > 1:
                    off_diagonal = np.triu_indices(input_count, 1)
                    outcomes["correlation"] = _compute_coverage(fit.correlation, where=off_diagonal)
            trials.append(outcomes)
        rates = pd.DataFrame(trials).astype(float).mean().map("{:.1%}".format)
        rows.append({"Networks": network_count, "Inputs": input_count, "Rank": rank} | dict(rates))
    return pd.DataFrame(rows).fillna("")


def measure_power() -> pd.DataFrame:
    """Tabulate how often the verdict is "deviates" for each alternative distribution."""
    from tests.support.distributions import ALTERNATIVES

    rng = np.random.default_rng(0)
    gaussian = qg.Gaussian(np.zeros(3), np.eye(3), prior_scale=1)
    ghz = qg.ghz(8)
    names = {
        "mean": "one mean off by 0.3 deviations",
        "variance": "one variance off by 30%",
        "correlation": "right marginals, correlations off by 0.3",
        "kurtosis": "a scale mixture with an excess kurtosis of 2",
    }
    verdicts = {
        label: [qg.fit(ALTERNATIVES[name](rng, (2000, 3)), gaussian).verdict for _ in range(TRIAL_COUNT)]
        for name, label in names.items()
    }
    gp = qg.predict(ghz, [0.0], [0.0], steps=0)
    verdicts["Appendix A's circuit"] = [
        qg.fit(qg.sample(ghz, ghz.random_weights(2000, seed), [0.0]), gp).verdict for seed in range(SLOW_TRIAL_COUNT)
    ]
    rows = [
        [name, len(case_verdicts), f"{case_verdicts.count('deviates') / len(case_verdicts):.1%}"]
        for name, case_verdicts in verdicts.items()
    ]
    return pd.DataFrame(rows, columns=["2,000 networks with", "Trials", "Deviates"])
