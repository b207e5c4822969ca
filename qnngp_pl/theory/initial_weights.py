"""Tests of whether given initial weights can be draws from the distribution that the theory assumes."""

import math

import numpy as np
from scipy import stats

from qnngp_pl.circuits.ansatz import Ansatz
from qnngp_pl.theory.kernels.exact import Kernels

WEIGHT_TEST_ALPHA = 1e-8
"""The false positive rate of each test."""

MAX_TESTED_WEIGHTS = 1_000_000
"""Past this many weights, only evenly spaced networks are tested."""

HARMONICS = (1, 2)
"""Means and kernels depend on a weight w only through ``exp(i k w)`` for these k."""

MIN_PHASE_VARIANCE = 1e-12
"""Replaces the variance of a harmonic that is constant, such as the second of binary weights."""

MIN_NETWORKS_FOR_MEAN = 10
MAX_MEAN_ERROR = 7
"""The tolerance of the mean output in standard errors, tested from ``MIN_NETWORKS_FOR_MEAN`` networks on."""

PERIOD = 2 * np.pi


def drop_repeated_networks(ansatz: Ansatz, weights: np.ndarray) -> np.ndarray:
    """Return one copy of each row of ``weights``. Binary weights can repeat at random, so all their rows are kept."""
    indices = {hash(row.tobytes()): index for index, row in enumerate(weights)}
    return weights if ansatz.initial == "binary" or len(indices) == len(weights) else weights[list(indices.values())]


def describe_weight_mismatch(ansatz: Ansatz, weights: np.ndarray) -> str:
    """Return why ``weights``, of shape (networks, P), are not independent draws of ``ansatz.initial``, or else ""."""
    weights = weights[:: math.ceil(weights.size / MAX_TESTED_WEIGHTS)]
    is_plausible = all(_has_plausible_harmonic(ansatz, weights, harmonic) for harmonic in HARMONICS)
    if is_plausible and (ansatz.initial != "uniform" or _has_plausible_range(ansatz, weights)):
        return ""
    return (
        f"the initial weights, which span [{weights.min():.3g}, {weights.max():.3g}], are not "
        f"{ansatz.weight_distribution.description} and independent"
    )


def describe_output_mismatch(outputs: np.ndarray, kernels: Kernels) -> str:
    """Return why exact initial ``outputs``, of shape (networks, outputs), do not have the prior mean, or else "".

    This detects networks that were trained before, whose weights have moved too little to look different.
    """
    if len(outputs) < MIN_NETWORKS_FOR_MEAN:
        return ""
    variances = np.maximum(np.diag(kernels.covariance), np.finfo(float).eps * kernels.prior_variance)
    standard_errors = np.sqrt(variances / len(outputs) + kernels.errors.mean**2)
    means = outputs.mean(axis=0)
    mismatch_indices = np.flatnonzero(np.abs(means - kernels.mean) > MAX_MEAN_ERROR * standard_errors)
    if not len(mismatch_indices):
        return ""
    index = mismatch_indices[0]
    return (
        f"the initial weights give a mean output of {means[index]:.3g} for training label {index}, where untrained "
        f"networks give {kernels.mean[index]:.3g} ± {standard_errors[index]:.2g}"
    )


def _has_plausible_range(ansatz: Ansatz, weights: np.ndarray) -> bool:
    """Return whether uniform draws could span so short a range, and lie in the same interval where that matters."""
    weight_sharing = ansatz.ties
    is_periodic = weight_sharing is None or not (len(weight_sharing.varying) or np.any(weight_sharing.factors % 1))
    if not is_periodic and (weights.min() < 0 or weights.max() > PERIOD):
        return False
    fraction = min(np.ptp(weights) / PERIOD, 1)
    return bool(weights.size * fraction ** (weights.size - 1) > WEIGHT_TEST_ALPHA)


def _has_plausible_harmonic(ansatz: Ansatz, weights: np.ndarray, harmonic: int) -> bool:
    """Apply Rayleigh's test to ``exp(i harmonic w)``: over all weights, within networks, and along each axis."""
    expected = ansatz.weight_distribution.compute_harmonic(harmonic)
    # Other distributions may have all their variance in one of the two real components.
    variance = 1.0 if ansatz.initial == "uniform" else max(2 * (1 - expected**2), MIN_PHASE_VARIANCE)
    shape = (len(weights), *ansatz.weight_shape)
    errors = np.zeros(shape, complex)
    is_filled = np.zeros(shape, bool)
    errors.reshape(len(weights), -1)[:, ansatz.slots] = np.exp(1j * harmonic * weights) - expected
    is_filled.reshape(len(weights), -1)[:, ansatz.slots] = True

    all_axes = tuple(range(len(shape)))
    for axes in {all_axes, all_axes[1:], *((axis,) for axis in all_axes)}:
        counts = is_filled.sum(axis=axes)
        statistic = np.sum(np.abs(errors.sum(axis=axes)) ** 2 / np.maximum(counts, 1)) / variance
        if stats.gamma.sf(statistic, np.count_nonzero(counts)) < WEIGHT_TEST_ALPHA:
            return False
    return True
