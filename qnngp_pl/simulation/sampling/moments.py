"""Means and variances of sums of Z words, from measured bits."""

from typing import NamedTuple

import numpy as np

from qnngp_pl.circuits.circuit import Observables
from qnngp_pl.simulation.jit.decorators import jit_cached
from qnngp_pl.simulation.jit.parallel import run_in_parallel


class ShotMoments(NamedTuple):
    """Estimates of expectation values from shots.

    Attributes:
        mean: The mean over the shots; shape (rows, observables).
        variance: An unbiased estimate of the variance of that mean, in the same shape. It is 0 from a single shot.
    """

    mean: np.ndarray
    variance: np.ndarray


@jit_cached
def _accumulate_power_sums(
    bits: np.ndarray,
    term_offsets: np.ndarray,
    qubit_offsets: np.ndarray,
    qubits: np.ndarray,
    coefficients: np.ndarray,
    has_only_one_qubit_words: bool,
    totals: np.ndarray,
) -> None:
    """Add each shot's value of each observable, and its square, to ``totals``.

    The offsets and ``qubits`` are those of ``Observables.flat_arrays``.
    """
    for row in range(bits.shape[0]):
        for shot in range(bits.shape[1]):
            for observable_index in range(len(term_offsets) - 1):
                value = 0.0
                # Unsigned indices avoid numba's check for a negative one.
                for term in range(
                    np.uint64(term_offsets[observable_index]), np.uint64(term_offsets[observable_index + 1])
                ):
                    if has_only_one_qubit_words:
                        parity_bit = np.int64(bits[row, shot, np.uint64(qubits[term])])
                    else:
                        parity_bit = np.int64(0)
                        for index in range(qubit_offsets[term], qubit_offsets[term + np.uint64(1)]):
                            parity_bit ^= bits[row, shot, qubits[index]]
                    value += coefficients[term] * (1 - 2 * parity_bit)
                totals[row, observable_index, 0] += value
                totals[row, observable_index, 1] += value * value


def compute_power_sums(bits: np.ndarray, observables: Observables) -> np.ndarray:
    """Return each observable's value and its square, summed over the shots. Results for separate shots add.

    Args:
        bits: Zeros and ones of shape (rows, shots, qubits).
        observables: The sums of Pauli words. Every letter of their words is read as Z.

    Returns:
        Shape (rows, observables, 2).
    """
    row_count, shot_count, _ = bits.shape
    totals = np.zeros((row_count, observables.observable_count, 2))
    term_offsets, qubit_offsets, qubits = observables.flat_arrays
    coefficients = observables.coefficients
    has_only_one_qubit_words = bool((np.diff(qubit_offsets) == 1).all())
    bits = np.ascontiguousarray(bits)

    def add_rows(start: int, stop: int) -> None:
        row_slice = slice(start, stop)
        _accumulate_power_sums(
            bits[row_slice],
            term_offsets,
            qubit_offsets,
            qubits,
            coefficients,
            has_only_one_qubit_words,
            totals[row_slice],
        )

    run_in_parallel(row_count, shot_count * len(qubits), add_rows)
    return totals


def estimate_moments(power_sums: np.ndarray, shot_count: int) -> ShotMoments:
    """Return the mean and its variance from the ``power_sums`` of ``shot_count`` shots."""
    mean = power_sums[..., 0] / shot_count
    mean_square = power_sums[..., 1] / shot_count
    shot_variance = np.maximum(mean_square - mean**2, 0)
    return ShotMoments(mean, shot_variance / max(shot_count - 1, 1))
