"""The fourth cumulant and the Wasserstein distance against width, before training."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import stats

import qnngp_pl as qg
from experiments.estimates import Estimate, fit_power_law, format_with_error
from qnngp_pl.report.figures.style import GRAY, add_figure_legend, build_line_style, create_panels, set_log_x_axis

TINY_OVERRIDES = {"sweep": {"ansatz.qubits": [4, 8, 16]}, "ansatz.layers": 2, "ensemble.networks": 40}

BATCH_COUNT = 250
"""The number of ensembles drawn per sweep point. Their weights would not fit in a run directory."""

MIN_FIT_WIDTH = 36
"""The smallest qubit count in the fits. Boundary effects dominate narrower circuits."""

DISTANCE_PER_CUMULANT = 0.0629
"""In Edgeworth's series, W1 = κ4 ∫|z³ - 3z| φ(z) dz / 24."""


def _sample_z_scores(run: qg.Run) -> np.ndarray:
    """Return new zero-mean outputs divided by their exact std, with shape (batches, networks, inputs)."""
    ansatz = run.ansatz
    plan = run.experiment.plan
    network_count = run.experiment.network_count
    batches = [
        qg.sample(ansatz, ansatz.random_weights(network_count, seed), plan.inputs) for seed in range(BATCH_COUNT)
    ]
    return np.array(batches) / np.sqrt(np.diag(plan.kernels.covariance))


def _estimate_fourth_cumulant(z_scores: np.ndarray) -> Estimate:
    """Return the mean of the fourth Hermite polynomial, which is κ4 at unit variance."""
    squares = z_scores**2
    return Estimate.from_mean(np.mean(squares * (squares - 6) + 3, axis=(1, 2)))


def _compute_wasserstein_distance(z_scores: np.ndarray) -> float:
    """Return the W1 distance of ``z_scores``, pooled over inputs, from the standard normal distribution."""
    ordered = np.sort(z_scores, axis=None)
    return float(np.abs(ordered - stats.norm.ppf((np.arange(len(ordered)) + 0.5) / len(ordered))).mean())


def analyze_sweep(sweep: qg.Sweep) -> tuple[Figure, pd.DataFrame, pd.DataFrame]:
    """Return the figure, the table of power laws and the table of runs."""
    rows = []
    for run in sweep.runs:
        z_scores = _sample_z_scores(run)
        rows.append(
            (
                run.config.ansatz.family,
                run.ansatz.qubits,
                *_estimate_fourth_cumulant(z_scores),
                _compute_wasserstein_distance(z_scores),
                run.verdict,
            )
        )
    points = pd.DataFrame(rows, columns=["family", "m", "cumulant", "error", "distance", "verdict"])
    noise_floor = _compute_wasserstein_distance(np.random.default_rng(0).normal(size=z_scores.shape))

    figure, (left, right) = create_panels(1, 2, 3.0)
    laws = []
    for family, curve in points.groupby("family"):
        left.errorbar(curve.m, curve.m * curve.cumulant, curve.m * curve.error, label=str(family).replace("_", " "))
        right.errorbar(curve.cumulant.abs(), curve.distance, linestyle="")
        fitted_points = curve[curve.m >= min(MIN_FIT_WIDTH, curve.m.nlargest(3).min())]
        _, exponent = fit_power_law(fitted_points.m, fitted_points.cumulant, fitted_points.error)
        laws.append(
            [
                family,
                str(exponent),
                str(Estimate.weighted(fitted_points.m * fitted_points.cumulant, fitted_points.m * fitted_points.error)),
            ]
        )
    set_log_x_axis(left, points.m)
    left.set(xlabel="qubits", ylabel="qubits × fourth cumulant", ylim=(0, None))
    cumulant_range = points.cumulant.abs().agg(["min", "max"])
    right.plot(cumulant_range, DISTANCE_PER_CUMULANT * cumulant_range, **build_line_style("-", GRAY))
    right.axhline(noise_floor, **build_line_style(":", GRAY))
    right.set(xscale="log", yscale="log", xlabel="fourth cumulant", ylabel="Wasserstein-1")
    right.set_title("Edgeworth's series, and the floor (dotted)")
    add_figure_legend(figure, left)
    table = {
        "Family": points.family,
        "Qubits": points.m,
        "κ4": list(map(format_with_error, points.cumulant, points.error, strict=True)),
        "W1": points.distance.map("{:.4f}".format),
        "0.063 κ4": (DISTANCE_PER_CUMULANT * points.cumulant).map("{:.4f}".format),
        "Verdict": points.verdict,
    }
    return figure, pd.DataFrame(laws, columns=["Family", "Exponent of κ4", "m κ4"]), pd.DataFrame(table)
