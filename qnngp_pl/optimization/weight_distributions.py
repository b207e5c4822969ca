"""Distributions of initial weights. Each weight is drawn independently."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from qnngp_pl.exceptions import InputError


class WeightDistribution(NamedTuple):
    """A sampler for a weight w, with the Fourier coefficients that the analytic kernels need.

    Attributes:
        description: the name of the distribution in messages
        draw: returns weights of a given shape from a given generator
        compute_harmonic: returns ``E exp(i k w)`` for an integer k ≥ 1
    """

    description: str
    draw: Callable[[np.random.Generator, tuple[int, ...]], np.ndarray]
    compute_harmonic: Callable[[int], float]


def build_weight_distribution(name: str, scale: float = 1.0) -> WeightDistribution:
    """Return the distribution called ``name``. ``scale`` is the standard deviation of a normal one."""
    distributions = {
        "uniform": WeightDistribution(
            description="uniform on [0, 2π)",
            draw=lambda generator, shape: generator.uniform(0, 2 * np.pi, shape),
            compute_harmonic=lambda _: 0.0,
        ),
        "normal": WeightDistribution(
            description=f"normal with scale {scale:g}",
            draw=lambda generator, shape: generator.normal(0, scale, shape),
            compute_harmonic=lambda k: math.exp(-((k * scale) ** 2) / 2),
        ),
        "binary": WeightDistribution(
            description="binary",
            draw=lambda generator, shape: np.pi * generator.integers(2, size=shape),
            compute_harmonic=lambda k: float(k % 2 == 0),
        ),
    }
    if not isinstance(name, str) or name not in distributions:
        raise InputError(f"initial must be one of {', '.join(distributions)}, got {name!r}")
    if name != "normal" and scale != 1:
        raise InputError(f"scale applies only to normal weights, so it must be 1 for {name} weights, got {scale!r}")
    return distributions[name]
