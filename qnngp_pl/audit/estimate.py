"""Normally distributed estimates and their significance tests."""

from typing import NamedTuple, Self

import numpy as np

from qnngp_pl.statistics.intervals import ALPHA, Interval, compute_normal_critical_value

FINDING_KIND_COUNT = 10
"""The number of kinds of finding. The false positive rate ``ALPHA`` is split evenly between them (Bonferroni)."""


class Estimate(NamedTuple):
    """A ``value`` and its ``standard_error``, as arrays of the same shape."""

    value: np.ndarray
    standard_error: np.ndarray

    @classmethod
    def from_parts(cls, parts: list[Estimate]) -> Self:
        """Concatenate the estimates in ``parts`` along their first axis."""
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def _compute_interval(self, critical_value: float) -> Interval:
        """Return ``value`` plus or minus ``critical_value`` standard errors."""
        return Interval(
            self.value,
            self.value - critical_value * self.standard_error,
            self.value + critical_value * self.standard_error,
        )

    @property
    def interval(self) -> Interval:
        """A 95% interval for each entry."""
        return self._compute_interval(compute_normal_critical_value(ALPHA))

    @property
    def simultaneous_interval(self) -> Interval:
        """Simultaneous intervals for all entries, at the significance level of one kind of finding."""
        return self._compute_interval(
            compute_normal_critical_value(ALPHA / FINDING_KIND_COUNT / max(np.size(self.value), 1))
        )

    def is_significantly_different(self, expected: float | np.ndarray, tolerance: float | np.ndarray) -> np.ndarray:
        """Return whether each entry differs from ``expected`` by significantly more than ``tolerance``."""
        interval = self.simultaneous_interval
        return (interval.low > expected + tolerance) | (interval.high < expected - tolerance)


def compute_std_interval(variance_interval: Interval) -> Interval:
    """Return the interval of a standard deviation, given ``variance_interval``."""
    return Interval(*np.sqrt(np.maximum(variance_interval, 0)))
