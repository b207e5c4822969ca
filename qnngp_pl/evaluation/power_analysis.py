"""Power analysis of the marginal and paired tests, before any network is trained."""

from bisect import bisect_left
from typing import NamedTuple

import numpy as np
from scipy import stats

from qnngp_pl import limits
from qnngp_pl.evaluation import thresholds
from qnngp_pl.evaluation.marginal.effects import Resolution
from qnngp_pl.evaluation.model_comparison import AlternativeModels, Rival
from qnngp_pl.evaluation.observation_groups import ObservationGroup, build_observation_groups
from qnngp_pl.evaluation.regression import MeanSquare, compute_largest_variance, count_regressors
from qnngp_pl.statistics.gaussian import Gaussian
from qnngp_pl.statistics.intervals import (
    ALPHA,
    GAUSSIAN_KURTOSIS,
    STABILIZED_KURTOSIS_STD,
    compute_normal_critical_value,
    stabilize_kurtosis,
)
from qnngp_pl.theory.finite_width import Width
from qnngp_pl.theory.marginals import check_gaussian
from qnngp_pl.theory.training_trajectory import TrajectoryModel
from qnngp_pl.utils.validation import check_integer

MAX_FALSE_SUSPECT_RATE = ALPHA * (1 - thresholds.MEAN_ALPHA_FRACTION - thresholds.VARIANCE_ALPHA_FRACTION)
"""The maximum probability that a suspect correlation or shape blocks a true GP: their fraction of ``ALPHA``."""

LOG_VARIANCE_ASYMPTOTIC_VARIANCE = 2.2
"""The variance of a log sample variance, times the number of networks.

It is a little over a Gaussian's 2, because the intervals widen wherever the tails look heavy.
"""

MIN_RELATIVE_VARIANCE = 1e-12
"""The minimum measured variance, in squared effect units. It prevents division by zero at a constant input."""

MIN_VARIANCE_RATIO = 1e-9
"""The lower bound on the ratio of a variance limit to the variance, which keeps its logarithm finite."""


LEVERAGE_INFLATION = 1.5
"""Networks with large residuals have both more weight in the regression and larger errors."""


class Power(NamedTuple):
    """The detectable errors and the required ensemble size: the result of ``power``.

    Attributes:
        mean: The error in one mean, in predicted standard deviations, that *deviates* 95% of the time. It is the median
            over the inputs.
        variance: The relative excess of one variance that *deviates* 95% of the time, also as a median.
        networks_for_verdict: The number of networks with which the true GP *agrees* about as often. It is None if no
            input can be tested, and it leaves out a sampled kernel's error.
        untested_inputs: The number of inputs at which shot noise dominates.

    Example:
        >>> noisy = qg.Gaussian([0, 0], np.eye(2), measurement_variance=[0.1, 5])
        >>> qg.power(400, noisy).untested_inputs
        1
    """

    mean: float
    variance: float
    networks_for_verdict: int | None
    untested_inputs: int


def power(networks: int, gaussian: Gaussian) -> Power:
    """Compute the errors that ``fit`` can detect with a given number of networks, before any of them is run.

    An error is detected 95% of the time if it lies z standard errors beyond its tolerance, where z is the verdict's
    critical value plus 1.645. For n networks and a measured variance v, the standard error is ``sqrt(v / n)`` for a
    mean, and ``sqrt(2 / (n - 1))`` for the logarithm of a variance.

    Args:
        networks: The number of networks, at least 2.
        gaussian: The prediction that they would be tested against, with its shot noise.

    Returns:
        The errors that would be detected, and the number of networks that agreement needs.

    Example:
        >>> result = qg.power(400, qg.Gaussian(np.zeros(4), np.eye(4)))
        >>> round(result.mean, 2), round(result.variance, 2)
        (0.33, 0.52)
    """
    networks = check_integer("networks", networks, 2)
    check_gaussian("power", gaussian)
    resolution = Resolution(gaussian)
    measured_variance = np.maximum(np.diag(gaussian.measured_covariance), MIN_RELATIVE_VARIANCE * resolution.scale**2)
    input_count = len(measured_variance)
    # The variances have the same fraction of ALPHA as the means, and so the same critical value.
    z = compute_normal_critical_value(ALPHA * thresholds.MEAN_ALPHA_FRACTION / input_count) + stats.norm.ppf(
        thresholds.TARGET_POWER
    )

    mean_error = resolution.mean_tolerance + z * np.sqrt(measured_variance / networks)
    tolerated_variance = measured_variance + resolution.variance_tolerance
    detected_variance = tolerated_variance * np.exp(z * np.sqrt(2 / (networks - 1)))
    variance_error = detected_variance - measured_variance
    return Power(
        mean=float(np.median(mean_error / resolution.scale)),
        variance=float(np.median(variance_error / resolution.scale**2)),
        networks_for_verdict=_compute_marginal_sample_size(resolution, measured_variance),
        untested_inputs=int(np.sum(~resolution.is_tested)),
    )


def _compute_marginal_sample_size(resolution: Resolution, measured_variance: np.ndarray) -> int | None:
    """Return the minimum network count at which a true GP agrees with probability ``TARGET_POWER``, or None."""
    if resolution.least_noisy_index is None:
        return None

    def is_sufficient(network_count: int) -> bool:
        return (
            _bound_limit_violation_probability(resolution, measured_variance, network_count)
            <= 1 - thresholds.TARGET_POWER - MAX_FALSE_SUSPECT_RATE
        )

    return bisect_left(range(limits.MAX_NETWORKS), True, lo=thresholds.MIN_NETWORK_COUNT_TO_AGREE, key=is_sufficient)


def _bound_limit_violation_probability(
    resolution: Resolution, measured_variance: np.ndarray, network_count: int
) -> float:
    """Return a union bound on the probability that a 95% interval of a true GP extends beyond its limit.

    Each *distance* is from the truth to one limit, in standard errors. At least one input must be resolved.
    """
    mean_distance = resolution.mean_limits.upper / np.sqrt(measured_variance / network_count)

    variance_limits = resolution.variance_limits
    lowest_ratio = np.maximum(1 + variance_limits.lower / measured_variance, MIN_VARIANCE_RATIO)
    highest_ratio = 1 + variance_limits.upper / measured_variance
    log_standard_error = np.sqrt(LOG_VARIANCE_ASYMPTOTIC_VARIANCE / network_count)
    variance_distances = np.abs(np.log([lowest_ratio, highest_ratio])) / log_standard_error

    measured_excess_limit = (
        thresholds.KURTOSIS_LIMIT / (1 + resolution.relative_noise_variance[resolution.least_noisy_index]) ** 2
    )
    stabilized_gap = stabilize_kurtosis(GAUSSIAN_KURTOSIS + measured_excess_limit) - 1
    kurtosis_distance = stabilized_gap * np.sqrt(network_count) / STABILIZED_KURTOSIS_STD

    # A mean has a limit on either side, so it counts twice.
    per_input = np.vstack([mean_distance, mean_distance, variance_distances])
    distances = np.append(per_input[:, resolution.is_tested], kurtosis_distance)
    return float(stats.norm.sf(distances - compute_normal_critical_value(ALPHA)).sum())


class PowerAnalysis(NamedTuple):
    """The power analysis of an experiment's design.

    Attributes:
        width: the error of finite width
        required_network_count: the count at which a correct theory agrees about 95% of the time;
            None if no count suffices
        can_agree: whether the design has ``required_network_count`` networks
        alternatives: the alternative models, with their expected distances
    """

    width: Width
    required_network_count: int | None
    can_agree: bool
    alternatives: list[Rival]


def _compute_group_sample_size(group: ObservationGroup, trajectory: TrajectoryModel) -> int:
    """Return the minimum network count whose intervals lie within the limits of ``group``.

    The true systematic error is assumed to be half its tolerance.
    """
    draw_count = len(trajectory.width_errors)
    errors = (
        trajectory.width_errors
        + trajectory.noise_draws.training[:draw_count]
        + trajectory.noise_draws.measurement[:draw_count]
    )
    errors = errors[:, group.observation_indices] / trajectory.prior_std
    total = MeanSquare.from_values(errors)
    max_variance = compute_largest_variance(errors)
    z = compute_normal_critical_value(ALPHA) + stats.norm.ppf(thresholds.TARGET_POWER)
    lower, upper = group.residual_variance_limits

    def is_sufficient(network_count: int) -> bool:
        noise_floor = (
            LEVERAGE_INFLATION
            * total.estimate
            * count_regressors(network_count, trajectory.process.label_count)
            / network_count
        )
        margin = z * np.sqrt(LEVERAGE_INFLATION * max_variance / network_count)
        max_norm = np.sqrt((group.systematic_tolerance / 2) ** 2 + noise_floor) + margin
        variance_margin = z * total.standard_error * np.sqrt(draw_count / network_count)
        is_precise = variance_margin <= min(group.residual_variance - lower, upper - group.residual_variance)
        return bool(max_norm**2 - noise_floor <= group.systematic_limit**2 and (is_precise or not group.is_measurement))

    return bisect_left(range(limits.MAX_NETWORKS), True, lo=thresholds.MIN_NETWORK_COUNT_TO_AGREE, key=is_sufficient)


def compute_required_network_count(trajectory: TrajectoryModel) -> int:
    """Return the largest network count that the prior, the pooled training steps or the last measurement needs."""
    *earlier_groups, last_group = build_observation_groups(trajectory)
    counts = [
        _compute_group_sample_size(group, trajectory)
        for group in (*earlier_groups, last_group)
        if group.step is None or group is last_group
    ]
    (prior,) = trajectory.process.predict_gaussians([0], sample_shots=trajectory.initial_shots)
    return max(*counts, power(thresholds.MIN_NETWORK_COUNT_TO_AGREE, prior).networks_for_verdict or limits.MAX_NETWORKS)


def analyze_power(trajectory: TrajectoryModel, network_count: int) -> PowerAnalysis:
    """Return the power analysis of ``network_count`` networks on ``trajectory``."""
    alternatives = AlternativeModels(trajectory, np.arange(len(trajectory.observation_index.steps))).predict_distances(
        network_count
    )
    required_count = compute_required_network_count(trajectory) if trajectory.width.is_enough else limits.MAX_NETWORKS
    if required_count >= limits.MAX_NETWORKS:
        return PowerAnalysis(trajectory.width, None, False, alternatives)
    return PowerAnalysis(trajectory.width, required_count, network_count >= required_count, alternatives)
