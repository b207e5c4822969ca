"""The parameter-shift rule: ``∂f/∂φ = [f(φ + π/2) - f(φ - π/2)] / 2``, exact for a rotation about a Pauli word."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class ShiftTerm(NamedTuple):
    """One term of the rule: the ``shift`` of the angle, and the ``coefficient`` of the value there."""

    shift: float
    coefficient: float


SHIFT_TERMS = (ShiftTerm(np.pi / 2, 0.5), ShiftTerm(-np.pi / 2, -0.5))


def compute_derivative(values: Sequence[np.ndarray]) -> np.ndarray:
    """Return the derivative, from the ``values`` at each of ``SHIFT_TERMS``."""
    return np.asarray(sum(term.coefficient * value for term, value in zip(SHIFT_TERMS, values, strict=True)))


def compute_derivative_variance(variances: Sequence[np.ndarray]) -> np.ndarray:
    """Return the variance of the derivative, from the ``variances`` of independently measured values."""
    return np.asarray(
        sum(term.coefficient**2 * variance for term, variance in zip(SHIFT_TERMS, variances, strict=True))
    )
