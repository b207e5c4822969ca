"""Any number of shots, drawn exactly, for observables that have few outcomes.

If r Z words generate all the measured ones, a shot is r parities. Their joint probabilities follow from 2^r exact
expectation values, and the number of shots with each outcome is multinomial.
"""

from collections.abc import Iterable

import numpy as np
from scipy import special, stats
from scipy.linalg import hadamard

from qnngp_pl.circuits.circuit import PAULI_Z_INDEX, Circuit, Observables, PauliWord
from qnngp_pl.circuits.measured_circuit import MeasuredCircuit
from qnngp_pl.simulation.sampling.moments import ShotMoments
from qnngp_pl.simulation.simulator import get_simulator
from qnngp_pl.utils.caching import cache_on_first_argument
from qnngp_pl.utils.rng import generate_row_uniforms

MIN_NORMAL_VARIANCE = 1e7
"""From this variance on, a normal distribution corrected for its skewness has a count's distribution to within 1e-7."""

MIN_POISSON_SHOTS = 1e14
"""From this many shots on, a count of smaller variance is Poisson-distributed to within 1e-7."""

PROBABILITY_TOLERANCE = 1e-15
"""A probability below this tolerance is rounding error, and is set to zero."""


def _compute_qubit_mask(word: PauliWord) -> int:
    return sum(1 << qubit for qubit, _ in word)


def _generate_products(words: Iterable[PauliWord], max_generator_count: int) -> list[int] | None:
    """Return the qubit masks of all products of ``words``, or None above ``max_generator_count`` generators.

    Entry k is the product of the generators at the set bits of k.
    """
    products = [0]
    known_masks = {0}
    for mask in map(_compute_qubit_mask, words):
        if mask not in known_masks:
            if len(products) == 2**max_generator_count:
                return None
            products += [product ^ mask for product in products]
            known_masks.update(products)
    return products


def has_few_outcomes(words: Iterable[PauliWord], max_generator_count: int) -> bool:
    """Return whether ``max_generator_count`` parities of a shot determine all of ``words``."""
    return _generate_products(words, max_generator_count) is not None


def _sample_binomial(shot_counts: np.ndarray, probability: np.ndarray, uniforms: np.ndarray) -> np.ndarray:
    """Sample binomial counts by inverting the CDF at ``uniforms``. ``probability`` is at most 1/2.

    The counts are floats, since ``shot_counts`` may exceed 64 bits.
    """
    mean = shot_counts * probability
    variance = mean * (1 - probability)
    z_score = special.ndtri(uniforms)
    skewness_correction = (1 - 2 * probability) * (z_score**2 - 1) / 6
    counts = np.round(mean + np.sqrt(variance) * z_score + skewness_correction)
    counts[mean == 0] = 0
    is_binomial = (variance < MIN_NORMAL_VARIANCE) & (mean > 0)
    is_poisson = is_binomial & (shot_counts >= MIN_POISSON_SHOTS)
    is_binomial &= ~is_poisson
    if is_binomial.any():
        counts[is_binomial] = stats.binom.ppf(uniforms[is_binomial], shot_counts[is_binomial], probability[is_binomial])
    if is_poisson.any():
        counts[is_poisson] = stats.poisson.ppf(uniforms[is_poisson], mean[is_poisson])
    return counts


def _sample_multinomial(shot_counts: np.ndarray, probabilities: np.ndarray, uniforms: np.ndarray) -> np.ndarray:
    """Sample counts of shape (rows, outcomes) by recursive bisection of the outcomes."""
    row_count, outcome_count = probabilities.shape
    counts = shot_counts[:, None]
    while (bin_count := counts.shape[1]) < outcome_count:
        halves = probabilities.reshape(row_count, bin_count, 2, -1).sum(axis=3)
        # The rarer half is drawn, since a probability near 1 has lost precision.
        probability = halves.min(axis=2) / np.maximum(halves.sum(axis=2), np.finfo(float).tiny)
        rarer_counts = _sample_binomial(counts, probability, uniforms[:, bin_count : 2 * bin_count])
        pairs = np.stack([rarer_counts, counts - rarer_counts], axis=2)
        first_is_rarer = halves[..., :1] <= halves[..., 1:]
        counts = np.where(first_is_rarer, pairs, pairs[..., ::-1]).reshape(row_count, 2 * bin_count)
    return counts


class OutcomeTable:
    """The outcomes of some sums of Z words: their probabilities for each row of angles, and each observable's value."""

    def __init__(self, circuit: Circuit, observables: Observables, products: list[int]) -> None:
        words = [
            tuple((qubit, PAULI_Z_INDEX) for qubit in range(mask.bit_length()) if mask >> qubit & 1)
            for mask in products
        ]
        self._measured_circuit = MeasuredCircuit(circuit, Observables.from_terms([[(word, 1.0)] for word in words[1:]]))
        self._signs = hadamard(len(products), float)
        index_by_mask = {mask: index for index, mask in enumerate(products)}
        coefficients = np.zeros((len(products), observables.observable_count))
        product_indices = np.array([index_by_mask[_compute_qubit_mask(word)] for word in observables.words])
        np.add.at(coefficients, (product_indices, observables.observable_indices), observables.coefficients)
        self._outcome_values = self._signs @ coefficients

    def sample_moments(self, angles: np.ndarray, keys: np.ndarray, shot_counts: np.ndarray) -> ShotMoments:
        """Return the moments of ``shot_counts[k]`` shots of each row k, sampled with ``keys[k]``."""
        word_values = np.column_stack(
            [np.ones(len(angles)), get_simulator(self._measured_circuit).compute_values(angles)]
        )
        probabilities = word_values @ self._signs / len(self._signs)
        probabilities[probabilities < PROBABILITY_TOLERANCE] = 0
        counts = _sample_multinomial(shot_counts, probabilities, generate_row_uniforms(keys, len(self._signs)))
        mean = counts @ self._outcome_values / shot_counts[:, None]
        mean_square = counts @ self._outcome_values**2 / shot_counts[:, None]
        return ShotMoments(mean, np.maximum(mean_square - mean**2, 0) / np.maximum(shot_counts[:, None] - 1, 1))


@cache_on_first_argument
def get_outcome_table(observables: Observables, circuit: Circuit, max_generator_count: int) -> OutcomeTable | None:
    """Return the outcome table of ``observables``, or None above ``max_generator_count`` generators."""
    products = _generate_products(observables.words, max_generator_count)
    return None if products is None else OutcomeTable(circuit, observables, products)
