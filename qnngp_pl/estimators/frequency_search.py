"""Choosing a frequency, the factor on the inputs, by the leave-one-out error on the training rows."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple, Self

import numpy as np

from qnngp_pl.circuits.ansatz import Ansatz
from qnngp_pl.estimators.kernel_regression import sample_row_indices
from qnngp_pl.estimators.spectral_filters import LeaveOneOutValidator
from qnngp_pl.hardware.chip import Chip
from qnngp_pl.theory.kernels.exact import kernels
from qnngp_pl.theory.spectrum import Spectrum

MAX_SEARCH_OUTPUTS = 1_000
"""The maximum number of training rows times outputs that the search uses."""

MIN_RELATIVE_FREQUENCY = 1 / 16
"""The minimum rotation in radians over the inputs' standard deviation. The kernel is then nearly a polynomial."""

MAX_RELATIVE_FREQUENCY = 2
"""The maximum rotation in radians between neighboring rows. Above it, the rows are uncorrelated."""

SIGNIFICANT_DIGITS = 3


def select_frequency(inputs: np.ndarray, compute_error: Callable[[float], float]) -> float:
    """Return the frequency that minimizes ``compute_error``, searching octaves and then the adjacent half octaves."""
    row_count, feature_count = np.unique(inputs, axis=0).shape
    input_std = float(np.sqrt(inputs.var(axis=0).sum())) or 1.0
    octave_count = (
        int(np.log2(MAX_RELATIVE_FREQUENCY * max(row_count ** (1 / feature_count), 2) / MIN_RELATIVE_FREQUENCY)) + 1
    )
    compute_error = cache(compute_error)

    def select_best(frequencies: np.ndarray) -> float:
        return min((float(f"{frequency:.{SIGNIFICANT_DIGITS}g}") for frequency in frequencies), key=compute_error)

    coarse = select_best(MIN_RELATIVE_FREQUENCY / input_std * 2.0 ** np.arange(octave_count))
    return select_best(coarse * np.sqrt([1, 0.5, 2]))


def select_search_rows(ansatz: Ansatz, row_count: int) -> np.ndarray:
    """Return the indices of the training rows that the search uses, evenly spaced among ``row_count``."""
    return sample_row_indices(row_count, max(MAX_SEARCH_OUTPUTS // ansatz.outputs.output_count, 2))


class FrequencyTrial(NamedTuple):
    """A network at one frequency, for standardized labels.

    Attributes:
        ansatz: The network, with the normalization N that gives it unit prior variance.
        output_center: The prior mean of each output, which is added to the labels.
        eigensystem: The labels in the eigenbasis of the tangent kernel.
    """

    ansatz: Ansatz
    output_center: np.ndarray
    eigensystem: LeaveOneOutValidator

    @classmethod
    def from_ansatz(
        cls, ansatz: Ansatz, inputs: np.ndarray, labels: np.ndarray, groups: np.ndarray, chip: Chip | None = None
    ) -> Self:
        """Build from ``inputs`` times the frequency, ``labels`` (inputs, labels) and the ``groups`` of duplicates."""
        prior = kernels(ansatz, inputs, chip=chip)
        spectrum = Spectrum(prior.ntk)
        prior_std = np.sqrt(prior.prior_variance)
        means = prior.mean.reshape(len(inputs), -1) / prior_std
        center = means.mean(axis=0)
        residuals = (labels + center - means).reshape(len(prior.mean), -1)
        system = LeaveOneOutValidator.from_spectrum(spectrum, residuals, groups)
        return cls(ansatz.with_normalization(float(ansatz.normalization * prior_std)), center, system)
