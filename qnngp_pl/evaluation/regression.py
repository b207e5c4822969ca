"""Regressions over networks: of errors on initial outputs, and of measured on ideal outputs."""

from typing import NamedTuple, Self

import numpy as np
from scipy import stats

from qnngp_pl.evaluation import thresholds
from qnngp_pl.statistics.intervals import ALPHA, Interval, compute_student_critical_value

RANK_TOLERANCE = 1e-8
"""Singular values below this fraction of the largest count as zero."""

MAX_SPECTRUM_NETWORK_COUNT = 500
"""The maximum number of networks used to estimate the largest error variance. A subsample only overestimates it."""


class NormEstimate(NamedTuple):
    """A noisy estimate of the norm of a vector.

    Attributes:
        norm: the norm of the estimated vector
        noise_floor: the bias that noise adds to its square
        max_noise_std: the noise's largest standard deviation in any direction, which bounds that of ``norm``
        dof: the degrees of freedom of the noise estimate
    """

    norm: float
    noise_floor: float
    max_noise_std: float
    dof: int

    def compute_interval(self, alpha: float) -> Interval[float]:
        """Return the interval for the true norm at significance level ``alpha``."""
        margin = compute_student_critical_value(alpha, self.dof) * self.max_noise_std
        norms = np.maximum([self.norm, self.norm - margin, self.norm + margin], 0)
        estimate, low, high = np.sqrt(np.maximum(norms**2 - self.noise_floor, 0))
        return Interval(float(estimate), float(low), max(float(high), margin))


class MeanSquare(NamedTuple):
    """A mean of squares with its standard error, estimated from ``row_count`` independent rows."""

    estimate: float
    standard_error: float
    row_count: int

    @classmethod
    def from_values(cls, values: np.ndarray) -> Self:
        """Estimate the mean square of all entries of ``values``, of shape (rows, columns)."""
        squares = np.mean(values**2, axis=1)
        return cls(float(squares.mean()), float(stats.sem(squares)), len(squares))

    def compute_interval(self, alpha: float) -> Interval[float]:
        """Return an interval at level ``alpha`` that is normal in the logarithm, since a mean of squares is skewed."""
        relative_error = self.standard_error / self.estimate if self.estimate else 0.0
        factor = float(np.exp(min(compute_student_critical_value(alpha, self.row_count - 1) * relative_error, 100)))
        return Interval(self.estimate, self.estimate / factor, self.estimate * factor)


def count_regressors(network_count: int, label_count: int) -> int:
    """Return the number of regressors, including the constant."""
    return min(label_count + 1, max(network_count // thresholds.MIN_NETWORKS_PER_REGRESSOR, 1))


def compute_largest_variance(errors: np.ndarray) -> float:
    """Return the mean square of ``errors`` (rows, columns) along its first principal axis, per column."""
    subsample = errors[:MAX_SPECTRUM_NETWORK_COUNT]
    return float(np.linalg.norm(subsample, 2) ** 2 / subsample.size)


class ErrorRegression:
    """Least squares on a constant and the networks' initial ``residuals``, of shape (networks, n)."""

    def __init__(self, residuals: np.ndarray) -> None:
        """Compute an orthonormal basis of the regressors, and each network's leverage."""
        network_count, label_count = residuals.shape
        directions, singular_values, _ = np.linalg.svd(residuals - residuals.mean(axis=0), full_matrices=False)
        rank = min(
            count_regressors(network_count, label_count) - 1,
            int(np.sum(singular_values > RANK_TOLERANCE * singular_values[0])),
        )
        self._basis = np.column_stack([np.full(network_count, network_count**-0.5), directions[:, :rank]])
        self._leverage = np.sum(self._basis**2, axis=1)

    def decompose_errors(self, errors: np.ndarray) -> tuple[NormEstimate, MeanSquare]:
        """Return the root mean square of ``E[error | initial outputs]``, and the mean square of the residuals.

        ``errors`` has shape (networks, observations). A network with large residuals has large errors, so the noise is
        weighted by each network's leverage.
        """
        network_count, regressor_count = self._basis.shape
        coefficients = self._basis.T @ errors
        residuals = (errors - self._basis @ coefficients) / np.sqrt(1 - self._leverage)[:, None]
        weighted = residuals * np.sqrt(self._leverage * network_count / regressor_count)[:, None]
        systematic = NormEstimate(
            norm=float(np.sqrt(np.sum(coefficients**2) / errors.size)),
            noise_floor=float(np.mean(weighted**2)) * regressor_count / network_count,
            max_noise_std=float(np.sqrt(compute_largest_variance(weighted) / network_count)),
            dof=network_count - regressor_count,
        )
        return systematic, MeanSquare.from_values(residuals)


def fit_damping(measured: np.ndarray, ideal: np.ndarray) -> Interval[float]:
    """Return the regression slope of ``measured`` on ``ideal`` outputs, both of shape (networks, outputs).

    An intercept is fitted too, since a chip can shift its outputs. The standard error is clustered by network.
    """
    centered = ideal - ideal.mean()
    sum_of_squares = np.sum(centered**2)
    slope = float(np.sum(centered * measured) / sum_of_squares)
    scores = np.sum(centered * (measured - measured.mean() - slope * centered), axis=1)
    margin = compute_student_critical_value(ALPHA, len(scores) - 1) * float(np.linalg.norm(scores) / sum_of_squares)
    return Interval(slope, slope - margin, slope + margin)
