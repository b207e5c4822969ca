"""Estimation of each effect from samples."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import stats

from qnngp_pl.evaluation import thresholds
from qnngp_pl.evaluation.marginal import effects
from qnngp_pl.evaluation.marginal.effects import Bounds, Effect, Resolution
from qnngp_pl.statistics import intervals
from qnngp_pl.statistics.gaussian import Gaussian
from qnngp_pl.statistics.intervals import ALPHA, GAUSSIAN_KURTOSIS, MIN_KURTOSIS, Interval

MIN_EXCESS_KURTOSIS = MIN_KURTOSIS - GAUSSIAN_KURTOSIS
"""The minimum excess kurtosis of any distribution. An estimate corrected for shot noise can fall below it."""


class PrincipalAxes(NamedTuple):
    """The eigenvectors of the predicted covariance, by decreasing eigenvalue, and the projections onto them.

    Each input is first divided by its standard deviation before training, so that its unit does not matter.

    Attributes:
        directions: The coefficients of the inputs, one axis per column, shape (inputs, axes).
        variances: The predicted variance along each, without shot noise, shape (axes,).
        width_tolerances: The finite-width tolerance along each, if the errors at all inputs add up, shape (axes,).
        samples: The samples minus the predicted mean, along each, shape (networks, axes).
    """

    directions: np.ndarray
    variances: np.ndarray
    width_tolerances: np.ndarray
    samples: np.ndarray


class EffectEstimator:
    """Estimates each way in which samples differ from a Gaussian, with an interval and a tolerance.

    Each ``estimate_*`` method takes the probability ``alpha`` that one of its intervals misses the truth.
    Shot noise is subtracted, so it widens intervals and hides no effect.

    Attributes:
        samples: The measured outputs, shape (networks, inputs).
        gaussian: The prediction for them.
        resolution: How finely that prediction can be tested at each input.
    """

    def __init__(self, samples: np.ndarray, gaussian: Gaussian) -> None:
        """Store ``samples`` and ``gaussian``, and compute the resolution."""
        self.samples = samples
        self.gaussian = gaussian
        self.resolution = Resolution(gaussian, samples)

    @cached_property
    def effects(self) -> list[Effect]:
        """All effects, with simultaneous 95% intervals."""
        return self.estimate_all_effects(ALPHA)

    def estimate_all_effects(self, alpha: float) -> list[Effect]:
        """Estimate all effects, with simultaneous intervals of confidence ``1 - alpha``.

        Each kind of effect splits its fraction of ``alpha`` evenly between its intervals (Bonferroni).
        """
        input_count = len(self.gaussian.mean)
        pair_count = max(input_count * (input_count - 1) // 2, 1)
        other_alpha = alpha * thresholds.OTHER_ALPHA_FRACTION
        return [
            self.estimate_mean(alpha * thresholds.MEAN_ALPHA_FRACTION / input_count),
            self.estimate_variance(alpha * thresholds.VARIANCE_ALPHA_FRACTION / input_count),
            self.estimate_correlation(other_alpha / pair_count),
            self.estimate_axis_mean(other_alpha / input_count),
            self.estimate_axis_variance(other_alpha / input_count),
            self.estimate_skewness(other_alpha / input_count),
            self.estimate_kurtosis(other_alpha / input_count),
            self.estimate_joint_kurtosis(other_alpha / input_count),
        ]

    def estimate_mean(self, alpha: float) -> Effect:
        """Estimate the error of the mean at each input."""
        error = intervals.estimate_mean(self.samples, alpha).minus(self.gaussian.mean)
        error = self._add_kernel_error(error, _compute_jackknife_standard_error(self.gaussian.mean_errors), alpha)
        return Effect("mean", error, Bounds.from_half_width(self.resolution.mean_tolerance), self.resolution.scale)

    def estimate_variance(self, alpha: float) -> Effect:
        """Estimate the error of the variance at each input."""
        predicted = np.diag(self.gaussian.measured_covariance)
        jackknife = np.diagonal(self.gaussian.covariance_errors, axis1=1, axis2=2)
        error = intervals.estimate_variance(self.samples, alpha).minus(predicted)
        error = self._add_kernel_error(error, _compute_jackknife_standard_error(jackknife), alpha)
        bounds = Bounds.from_half_width(self.resolution.variance_tolerance)
        return Effect("variance", error, bounds, self.resolution.scale**2)

    def estimate_correlation(self, alpha: float) -> Effect:
        """Estimate the error of the correlation of each pair of inputs. Each resolved pair is tested once."""
        covariance = self.gaussian.measured_covariance
        width_tolerance = self.resolution.width_tolerance
        std = np.sqrt(np.maximum(np.diag(covariance), width_tolerance**2))
        pair_scale = np.outer(std, std)
        error = intervals.estimate_correlation(self.samples, alpha).minus(covariance / pair_scale)
        error = self._add_kernel_error(
            error, _compute_jackknife_standard_error(self.gaussian.covariance_errors) / pair_scale, alpha
        )

        width_term = (width_tolerance / std) ** 2
        tolerance = np.maximum(thresholds.CORRELATION_TOLERANCE, np.add.outer(width_term, width_term))
        is_resolved = np.outer(self.resolution.is_resolved, self.resolution.is_resolved)
        return Effect("correlation", error, Bounds.from_half_width(tolerance).apply_mask(np.triu(is_resolved, 1)))

    def estimate_axis_mean(self, alpha: float) -> Effect:
        """Estimate the error of the mean along each principal axis."""
        axes = self._principal_axes
        jackknife = self.gaussian.mean_errors @ axes.directions
        error = intervals.estimate_mean(axes.samples, alpha)
        error = self._add_kernel_error(error, _compute_jackknife_standard_error(jackknife), alpha)
        stds = np.sqrt(axes.variances)
        bounds = Bounds.from_half_width(effects.compute_mean_tolerance(stds, axes.width_tolerances))
        return Effect("axis_mean", error, bounds, np.maximum(stds, axes.width_tolerances))

    def estimate_axis_variance(self, alpha: float) -> Effect:
        """Estimate the error of the variance along each principal axis.

        With ``estimate_axis_mean``, this detects samples that leave the support of a singular Gaussian.
        """
        axes = self._principal_axes
        predicted = axes.variances + self.gaussian.measurement_variance @ axes.directions**2
        jackknife = np.sum(self.gaussian.covariance_errors @ axes.directions * axes.directions, axis=1)
        error = intervals.estimate_variance(axes.samples, alpha).minus(predicted)
        error = self._add_kernel_error(error, _compute_jackknife_standard_error(jackknife), alpha)
        bounds = Bounds.from_half_width(effects.compute_variance_tolerance(axes.variances, axes.width_tolerances))
        return Effect("axis_variance", error, bounds, np.maximum(axes.variances, axes.width_tolerances**2))

    def estimate_skewness(self, alpha: float) -> Effect:
        """Estimate the skewness of the networks at each input."""
        interval = intervals.estimate_skewness(self.samples, alpha).in_units_of(
            self._compute_cumulant_attenuation(order=3)
        )
        width_term = thresholds.SKEWNESS_PER_WIDTH_TOLERANCE * self.resolution.width_tolerance / self.resolution.scale
        bounds = Bounds.from_half_width(np.maximum(thresholds.SKEWNESS_TOLERANCE, width_term))
        is_tested = self._select_non_normal_inputs(lambda scores: stats.skewtest(scores).pvalue, alpha)
        return Effect("skewness", interval, bounds.apply_mask(is_tested))

    def estimate_kurtosis(self, alpha: float) -> Effect:
        """Estimate the excess kurtosis of the networks at each input."""
        interval = intervals.estimate_excess_kurtosis(self.samples, alpha).in_units_of(
            self._compute_cumulant_attenuation(order=4)
        )
        interval = Interval(*np.maximum(interval, MIN_EXCESS_KURTOSIS))
        bounds = effects.compute_kurtosis_tolerance((self.resolution.width_tolerance / self.resolution.scale) ** 2)
        is_tested = self._select_non_normal_inputs(lambda scores: stats.kurtosistest(scores).pvalue, alpha)
        return Effect("kurtosis", interval, bounds.apply_mask(is_tested))

    def estimate_joint_kurtosis(self, alpha: float) -> Effect:
        """Estimate Mardia's kurtosis of the leading axes, which detects dependence between Gaussian marginals.

        It is tested only if there are two resolved axes, and enough networks for both.
        """
        axes = self._principal_axes
        resolved_axes = np.flatnonzero(axes.variances > axes.width_tolerances**2)
        max_axis_count = min(thresholds.MAX_JOINT_AXIS_COUNT, len(self.samples) // thresholds.MIN_SHAPE_NETWORK_COUNT)
        leading = resolved_axes[:max_axis_count]
        if len(leading) < 2:
            zero = np.zeros(1)
            return Effect("joint_kurtosis", Interval(zero, zero, zero), Bounds.from_half_width(np.inf))
        interval = intervals.estimate_joint_kurtosis(axes.samples[:, leading], alpha)
        bounds = effects.compute_kurtosis_tolerance(
            np.mean(axes.width_tolerances[leading] ** 2 / axes.variances[leading])
        )
        return Effect("joint_kurtosis", interval, bounds)

    @cached_property
    def _principal_axes(self) -> PrincipalAxes:
        """The principal axes of the standardized predicted covariance, in descending order of variance."""
        units = np.maximum(self.resolution.scale, self.gaussian.prior_scale)
        eigenvalues, eigenvectors = np.linalg.eigh(self.gaussian.covariance / np.outer(units, units))
        directions = eigenvectors[:, ::-1] / units[:, None]
        return PrincipalAxes(
            directions=directions,
            variances=np.maximum(eigenvalues[::-1], 0),
            width_tolerances=self.resolution.width_tolerance @ np.abs(directions),
            samples=(self.samples - self.gaussian.mean) @ directions,
        )

    def _add_kernel_error(
        self, interval: Interval[np.ndarray], standard_error: np.ndarray, alpha: float
    ) -> Interval[np.ndarray]:
        """Widen ``interval`` by the prediction's ``standard_error``, which is zero unless the kernel was sampled."""
        batch_count = max(len(self.gaussian.mean_errors), len(self.gaussian.covariance_errors))
        dof = max(batch_count - 1, 1)
        return interval.widened(intervals.compute_student_critical_value(alpha, dof) * standard_error)

    def _compute_cumulant_attenuation(self, order: int) -> np.ndarray:
        """Return the factor by which Gaussian shot noise attenuates the standardized cumulant of ``order``."""
        return (1 + self.resolution.relative_noise_variance) ** (-order / 2)

    def _select_non_normal_inputs(self, test: Callable[[np.ndarray], np.ndarray], alpha: float) -> np.ndarray:
        """Return the mask of inputs at which a skewness or a kurtosis can count against the Gaussian.

        Intervals for shape are approximate in their far tails, so ``test`` must reject a Gaussian there too. It takes
        standardized samples, and gives a p-value for each column.
        """
        if len(self.samples) < thresholds.MIN_SHAPE_NETWORK_COUNT:
            return np.zeros_like(self.resolution.is_resolved)
        has_variation = np.ptp(self.samples, axis=0) > self.resolution.width_tolerance
        is_candidate = self.resolution.is_resolved & has_variation
        is_tested = np.zeros_like(is_candidate)
        if is_candidate.any():
            p_values = test(intervals.standardize_columns(self.samples[:, is_candidate]))
            # Two-valued samples lie outside the range of the kurtosis test, which then gives NaN.
            is_tested[is_candidate] = (p_values < alpha) | np.isnan(p_values)
        return is_tested


def _compute_jackknife_standard_error(jackknife: np.ndarray) -> np.ndarray:
    """Return the standard error of a prediction, from its ``jackknife`` deviations along the first axis."""
    return np.linalg.norm(jackknife, axis=0)
