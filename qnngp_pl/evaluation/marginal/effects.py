"""Effects, the differences between samples and a Gaussian, and their tolerances.

Samples *deviate* if an effect significantly exceeds its *tolerance*. They *agree* only if their means and variances are
significantly within wider *limits*. Both grow with the *width tolerance*, the error that a network's finite width may
add. The thresholds are conventions, fixed once for all runs; docs/fit.md has them as a table.
"""

from typing import NamedTuple, Self

import numpy as np

from qnngp_pl.evaluation import thresholds
from qnngp_pl.statistics.gaussian import Gaussian
from qnngp_pl.statistics.intervals import Interval


class Bounds(NamedTuple):
    """The range in which an effect is accepted. It is infinite where the effect is not tested.

    Attributes:
        lower: The lower end: one number, or an array of the effect's shape.
        upper: The upper end: one number, or an array of the effect's shape.
    """

    lower: float | np.ndarray
    upper: float | np.ndarray

    @classmethod
    def from_half_width(cls, half_width: float | np.ndarray) -> Self:
        """Return the range from ``-half_width`` to ``half_width``."""
        return cls(-half_width, half_width)

    def apply_mask(self, is_tested: np.ndarray) -> Bounds:
        """Return these bounds where ``is_tested`` is true, and infinite bounds elsewhere."""
        return Bounds(np.where(is_tested, self.lower, -np.inf), np.where(is_tested, self.upper, np.inf))


class Effect(NamedTuple):
    """One kind of difference between samples and a Gaussian, at each input, pair of inputs or principal axis.

    Attributes:
        name: The kind, such as "mean".
        interval: Measured minus predicted.
        bounds: The range that is accepted, in the units of ``interval``.
        unit: The divisor that turns ``interval`` into ``scaled_interval``.
    """

    name: str
    interval: Interval[np.ndarray]
    bounds: Bounds
    unit: float | np.ndarray = 1.0

    @property
    def is_significant(self) -> np.ndarray:
        """The mask of entries whose interval lies entirely outside ``bounds``."""
        return (self.interval.low > self.bounds.upper) | (self.interval.high < self.bounds.lower)

    @property
    def is_suspect(self) -> np.ndarray:
        """The mask of entries whose interval excludes zero and whose estimate lies outside ``bounds``."""
        estimate, low, high = self.interval
        is_too_high = (low > 0) & (estimate > self.bounds.upper)
        is_too_low = (high < 0) & (estimate < self.bounds.lower)
        return is_too_high | is_too_low

    def is_within(self, limits: Bounds) -> np.ndarray:
        """Return the mask of entries whose interval lies entirely within ``limits``."""
        return (self.interval.low >= limits.lower) & (self.interval.high <= limits.upper)

    @property
    def scaled_interval(self) -> Interval[np.ndarray]:
        """The interval divided by ``unit``, as it is reported."""
        return self.interval.in_units_of(self.unit)


def compute_mean_tolerance(std: np.ndarray, width_tolerance: np.ndarray) -> np.ndarray:
    """Return the tolerated absolute error of a mean."""
    return np.maximum(thresholds.MEAN_TOLERANCE * std, width_tolerance / 2)


def compute_variance_tolerance(variance: np.ndarray, width_tolerance: np.ndarray) -> np.ndarray:
    """Return the tolerated absolute error of a variance."""
    return np.maximum(thresholds.VARIANCE_TOLERANCE * variance, width_tolerance**2)


def compute_kurtosis_tolerance(squared_relative_width_tolerance: float | np.ndarray) -> Bounds:
    """Return the tolerated range of excess kurtosis, given ``(width_tolerance / std)²``.

    Finite width makes tails heavier, so its tolerance moves only the upper end.
    """
    width_term = thresholds.KURTOSIS_PER_SQUARED_WIDTH_TOLERANCE * squared_relative_width_tolerance
    return Bounds(-thresholds.KURTOSIS_TOLERANCE, np.maximum(thresholds.KURTOSIS_TOLERANCE, width_term))


class Resolution:
    """How finely a Gaussian can be tested at each input, given finite width, shot noise and rounding.

    All the arrays have shape (inputs,). ``samples`` are optional, and only their rounding is used.

    Attributes:
        std: The predicted standard deviation, without shot noise.
        rounding_error: The error that rounding explains. It is never zero.
        width_tolerance: The error that finite width may add, or ``rounding_error`` if that is larger.
        scale: The larger of ``std`` and ``width_tolerance``, which is the unit in which effects are reported.
        relative_noise_variance: The variance of the shot noise, over ``scale²``.
        is_tested: Where shot noise does not dominate. Only these inputs count towards agreement.
        is_resolved: Where ``is_tested`` and ``std > width_tolerance``. Only there are shape and correlation
            tested.
        least_noisy_index: The resolved input with the least relative noise, or None if there is none.
    """

    def __init__(self, gaussian: Gaussian, samples: np.ndarray | None = None) -> None:
        """Compute the scales and masks of each input of ``gaussian``."""
        self.std = gaussian.deviation
        self.rounding_error = gaussian.estimate_rounding(samples)
        self.width_tolerance = np.maximum(gaussian.allowance, self.rounding_error)
        self.scale = np.maximum(self.std, self.width_tolerance)
        self.relative_noise_variance = gaussian.measurement_variance / self.scale**2
        self.is_tested = self.relative_noise_variance <= 1
        self.is_resolved = (self.std > self.width_tolerance) & self.is_tested
        self.least_noisy_index: int | None = None
        if self.is_resolved.any():
            self.least_noisy_index = int(np.argmin(np.where(self.is_resolved, self.relative_noise_variance, np.inf)))

    @property
    def mean_tolerance(self) -> np.ndarray:
        """The tolerated absolute error of each mean."""
        return compute_mean_tolerance(self.std, self.width_tolerance)

    @property
    def variance_tolerance(self) -> np.ndarray:
        """The tolerated absolute error of each variance."""
        return compute_variance_tolerance(self.std**2, self.width_tolerance)

    @property
    def mean_limits(self) -> Bounds:
        """The range of each mean's error that the verdict "agrees" requires."""
        return Bounds.from_half_width(np.maximum(thresholds.MEAN_LIMIT * self.std, self.width_tolerance))

    @property
    def variance_limits(self) -> Bounds:
        """The range of each variance's error that the verdict "agrees" requires."""
        variance = self.std**2
        shortfall = np.maximum(variance * (1 - 1 / thresholds.VARIANCE_LIMIT), self.width_tolerance**2)
        excess = np.maximum(variance * (thresholds.VARIANCE_LIMIT - 1), 2 * self.width_tolerance**2)
        return Bounds(-shortfall, excess)
