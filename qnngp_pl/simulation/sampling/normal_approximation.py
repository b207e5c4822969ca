"""Means of many shots for circuits that are too wide for joint shots: normal, with the exact mean and covariance."""

import numpy as np
from scipy import sparse, special

from qnngp_pl.circuits.circuit import Circuit, Observables
from qnngp_pl.circuits.light_cones import compute_cone_overlaps, get_word_cones
from qnngp_pl.circuits.measured_circuit import MeasuredCircuit
from qnngp_pl.simulation.sampling.moments import ShotMoments
from qnngp_pl.simulation.simulator import get_simulator
from qnngp_pl.utils.caching import cache_on_first_argument
from qnngp_pl.utils.rng import generate_row_uniforms


class NormalApproximation:
    """Samples normally distributed shot means of sums of Z words on ``circuit``.

    Two words can be correlated within a shot only if their light cones overlap.
    """

    def __init__(self, observables: Observables, circuit: Circuit) -> None:
        words = observables.words
        self._first_terms, self._second_terms = compute_cone_overlaps(
            get_word_cones(circuit, words), circuit.qubit_count
        ).nonzero()
        products = [
            tuple(sorted(set(words[j]) ^ set(words[k])))
            for j, k in zip(self._first_terms, self._second_terms, strict=True)
        ]
        unique_words = [word for word in dict.fromkeys([*words, *products]) if word]
        self._measured_circuit = MeasuredCircuit(
            circuit, Observables.from_terms([[(word, 1.0)] for word in unique_words])
        )
        index_by_word = {word: index for index, word in enumerate([(), *unique_words])}
        self._word_indices, self._product_indices = (
            [index_by_word[word] for word in word_list] for word_list in (words, products)
        )
        coordinates = (observables.observable_indices, np.arange(len(words)))
        self._coefficient_matrix = sparse.csr_array(
            (observables.coefficients, coordinates), (observables.observable_count, len(words))
        )

    def sample_moments(self, angles: np.ndarray, keys: np.ndarray, shot_counts: np.ndarray) -> ShotMoments:
        """Return a sampled mean of ``shot_counts[k]`` shots of each row k, from ``keys[k]``, and its exact variance."""
        all_values = np.column_stack(
            [np.ones(len(angles)), get_simulator(self._measured_circuit).compute_values(angles)]
        )
        observable_count, term_count = self._coefficient_matrix.shape
        z_scores = special.ndtri(generate_row_uniforms(keys, observable_count))
        result = ShotMoments(*np.empty((2, len(angles), observable_count)))
        for row, values in enumerate(all_values):
            means = values[self._word_indices]
            entries = values[self._product_indices] - means[self._first_terms] * means[self._second_terms]
            term_covariance = sparse.csr_array(
                (entries / shot_counts[row], (self._first_terms, self._second_terms)), (term_count, term_count)
            )
            covariance = (self._coefficient_matrix @ term_covariance @ self._coefficient_matrix.T).toarray()
            eigenvalues, eigenvectors = np.linalg.eigh(covariance)
            shot_noise = eigenvectors @ (np.sqrt(eigenvalues.clip(0)) * z_scores[row])
            result.mean[row] = self._coefficient_matrix @ means + shot_noise
            result.variance[row] = np.diag(covariance).clip(0)
        return result


@cache_on_first_argument
def get_normal_approximation(observables: Observables, circuit: Circuit) -> NormalApproximation:
    """Return the normal approximation of ``observables`` on ``circuit``, cached per pair of objects."""
    return NormalApproximation(observables, circuit)
