"""Standardization of features and labels."""

from typing import NamedTuple, Self

import numpy as np

from qnngp_pl.utils.columns import is_constant


class Scaling(NamedTuple):
    """The map ``(values - offset) / unit``, with an entry of each for every column."""

    offset: np.ndarray
    unit: np.ndarray

    @classmethod
    def from_columns(cls, columns: np.ndarray) -> Self:
        """Fit the mean and the standard deviation. A constant column gets a unit of 1."""
        magnitudes = np.abs(columns).max(axis=0)
        # Dividing by a power of two is exact, and keeps the squares from underflowing.
        powers = np.ldexp(1.0, np.frexp(magnitudes)[1] - 1)
        return cls(columns.mean(axis=0), np.where(is_constant(columns), 1, powers * (columns / powers).std(axis=0)))

    @classmethod
    def from_features(cls, features: np.ndarray) -> Self:
        """Fit like ``from_columns``, but scale every two-valued feature as if its values were equally frequent.

        Its standard deviation would put a rare category far from all other rows.
        """
        offset, unit = cls.from_columns(features)
        lower, upper = features.min(axis=0), features.max(axis=0)
        is_two_valued = np.all((features == lower) | (features == upper), axis=0)
        return cls(offset, np.where(is_two_valued & ~is_constant(features), (upper - lower) / 2, unit))

    def transform(self, values: np.ndarray) -> np.ndarray:
        """Return the standardized ``values``."""
        return (values - self.offset) / self.unit

    def inverse_transform(self, values: np.ndarray) -> np.ndarray:
        """Return standardized ``values`` in their original units."""
        return self.offset + self.unit * values
