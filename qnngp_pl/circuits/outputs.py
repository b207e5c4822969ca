"""The observables of a network: one sum of Pauli words per output."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from qnngp_pl.circuits.circuit import PAULI_Z_INDEX, Observables, PauliWord, PickleFieldsMixin
from qnngp_pl.circuits.gates import MATRIX_ROUNDING_TOLERANCE, PAULI_LETTERS, Direction
from qnngp_pl.exceptions import InputError
from qnngp_pl.utils.files import Json
from qnngp_pl.utils.validation import check_finite

AXES = "XYZ"
"""The Pauli of each entry of a direction."""

NORM_TOLERANCE = 1e-12
"""The tolerance by which an observable's norm may exceed 1, so that a rounded unit vector is accepted."""


class MeasurementBasis(NamedTuple):
    """A product basis in which all outputs are measured from the same shots.

    Attributes:
        directions: The direction of each measured qubit, which a diagonalizing gate rotates onto Z.
        observables: The outputs after those rotations, as sums of Z words.
    """

    directions: dict[int, Direction]
    observables: Observables


class _LocalTerms(NamedTuple):
    """One-qubit terms: ``vectors[j]`` holds the X, Y and Z coefficients of ``output_indices[j]`` on ``qubits[j]``."""

    output_indices: np.ndarray
    qubits: np.ndarray
    vectors: np.ndarray


def _get_axis_index(pauli: int) -> int:
    """Return the index in ``AXES`` of the Pauli with index ``pauli`` in a word."""
    return AXES.index(PAULI_LETTERS[pauli])


@dataclass(frozen=True, eq=False, repr=False)
class Outputs(PickleFieldsMixin):
    """The observables of a network, before they are divided by N.

    Attributes:
        observables: The Pauli words of each output. Each output has at least one.
        constants: The constant term of each output. The shape is () for a single output, and (outputs,) for a list.
    """

    observables: Observables
    constants: np.ndarray

    @classmethod
    def from_qubit_observables(cls, observables: str | ArrayLike, qubit_count: int) -> Self:
        """Build the single output ``Σ_k O_k``, from the arguments of ``parse_observable_directions``."""
        directions = parse_observable_directions(observables, qubit_count)
        if not 0 < np.linalg.norm(directions, axis=1).max() <= 1 + NORM_TOLERANCE:
            raise InputError("observables must have each qubit's spectrum in [-1, 1], and at least one must be nonzero")
        qubit_indices, axes = np.nonzero(directions)
        paulis = [PAULI_LETTERS.index(letter) for letter in AXES]
        words = tuple(
            ((qubit, paulis[axis]),) for qubit, axis in zip(qubit_indices.tolist(), axes.tolist(), strict=True)
        )
        return cls(Observables(words, directions[qubit_indices, axes], np.zeros(len(words), np.int64), 1), np.zeros(()))

    @property
    def output_count(self) -> int:
        """C, the number of outputs."""
        return self.observables.observable_count

    @cached_property
    def _is_product(self) -> np.ndarray:
        return np.array([len(word) > 1 for word in self.observables.words])

    @cached_property
    def _local_terms(self) -> _LocalTerms:
        terms = np.flatnonzero(~self._is_product)
        factors = [self.observables.words[term][0] for term in terms.tolist()]
        qubit_axis_pairs = [(qubit, _get_axis_index(pauli)) for qubit, pauli in factors]
        qubits, axes = np.array(qubit_axis_pairs, np.int64).reshape(-1, 2).T
        stride = qubits.max(initial=0) + 1
        keys, rows = np.unique(self.observables.observable_indices[terms] * stride + qubits, return_inverse=True)
        vectors = np.zeros((len(keys), len(AXES)))
        vectors[rows, axes] = self.observables.coefficients[terms]
        return _LocalTerms(*np.divmod(keys, stride), vectors)

    @property
    def max_term_norm(self) -> float:
        """The largest norm of a multi-qubit term, or of the sum of an output's terms on one qubit."""
        local_norms = np.linalg.norm(self._local_terms.vectors, axis=1)
        return float(np.abs([*local_norms, *self.observables.coefficients[self._is_product]]).max())

    @cached_property
    def basis(self) -> MeasurementBasis | None:
        """The common measurement basis, or None if two terms need one qubit along different axes."""
        local_terms = self._local_terms
        norms = np.linalg.norm(local_terms.vectors, axis=1)
        unit_vectors = local_terms.vectors / norms[:, None]
        product_terms = np.flatnonzero(self._is_product)
        directions: dict[int, Direction] = {}
        for term in product_terms:
            for qubit, pauli in self.observables.words[term]:
                axis_direction = tuple(float(axis == _get_axis_index(pauli)) for axis in range(len(AXES)))
                if directions.setdefault(qubit, axis_direction) != axis_direction:
                    return None
        selected_directions = [
            directions.setdefault(qubit, tuple(unit_vector))
            for qubit, unit_vector in zip(local_terms.qubits.tolist(), unit_vectors.tolist(), strict=True)
        ]
        basis_vectors = np.reshape(selected_directions, unit_vectors.shape)
        alignments = np.sum(unit_vectors * basis_vectors, axis=1)
        orthogonal_parts = unit_vectors - alignments[:, None] * basis_vectors
        if np.abs(orthogonal_parts).max(initial=0) > MATRIX_ROUNDING_TOLERANCE:
            return None

        words: list[PauliWord] = [((qubit, PAULI_Z_INDEX),) for qubit in local_terms.qubits.tolist()]
        words += [tuple((qubit, PAULI_Z_INDEX) for qubit, _ in self.observables.words[term]) for term in product_terms]
        coefficients = np.concatenate([np.sign(alignments) * norms, self.observables.coefficients[product_terms]])
        output_indices = np.concatenate(
            [local_terms.output_indices, self.observables.observable_indices[product_terms]]
        )
        order = np.argsort(output_indices, kind="stable")
        unsorted = Observables(tuple(words), coefficients, output_indices, self.output_count)
        return MeasurementBasis(directions, unsorted.select_terms(order, output_indices[order], self.output_count))

    def divide_by(self, divisor: float) -> Outputs:
        """Return a copy with every output divided by ``divisor``."""
        observables = replace(self.observables, coefficients=self.observables.coefficients / divisor)
        return Outputs(observables, np.asarray(self.constants / divisor))

    def split_into_blocks(self, output_count: int) -> Outputs:
        """Split a single output into ``output_count`` outputs, by the block of qubits in which each term begins."""
        first_qubits = [word[0][0] for word in self.observables.words]
        distinct_qubits, ranks = np.unique(first_qubits, return_inverse=True)
        if self.output_count > 1:
            raise InputError(
                f"the circuit has {self.output_count} outputs already, so it cannot be split into {output_count}"
            )
        if len(distinct_qubits) < output_count:
            raise InputError(
                f"{output_count} outputs need {output_count} measured qubits or more, "
                f"but there are {len(distinct_qubits)}"
            )
        output_indices = ranks * output_count // len(distinct_qubits)
        order = np.argsort(output_indices, kind="stable")
        return Outputs(
            self.observables.select_terms(order, output_indices[order], output_count),
            np.full(output_count, self.constants / output_count),
        )

    def to_json(self) -> Json:
        """Serialize each term as its output index, its coefficient, and the qubit and letter of each factor."""
        terms = [
            [output_index, coefficient, *([qubit, PAULI_LETTERS[pauli]] for qubit, pauli in word)]
            for output_index, coefficient, word in zip(
                self.observables.observable_indices.tolist(),
                self.observables.coefficients.tolist(),
                self.observables.words,
                strict=False,
            )
        ]
        return {"terms": terms, "constants": self.constants.tolist()}

    @classmethod
    def from_json(cls, stored: Json) -> Self:
        """Deserialize the result of ``to_json``."""
        constants = np.array(stored["constants"], float)
        terms_by_output: Sequence[list[tuple[PauliWord, float]]] = [[] for _ in range(constants.size)]
        for output_index, coefficient, *factors in stored["terms"]:
            word = tuple((qubit, PAULI_LETTERS.index(letter)) for qubit, letter in factors)
            terms_by_output[output_index].append((word, coefficient))
        return cls(Observables.from_terms(terms_by_output), constants)


def parse_observable_directions(observables: str | ArrayLike, qubit_count: int) -> np.ndarray:
    """Return the X, Y and Z coefficients of each qubit's observable, as a new array of shape (qubits, 3).

    Args:
        observables: One Pauli letter for all qubits, a letter per qubit (I for none), or the array itself.
        qubit_count: The number of qubits.
    """
    if isinstance(observables, str):
        return _parse_pauli_letters(observables, qubit_count)
    array = check_finite("observables", observables).copy()
    if array.shape != (qubit_count, len(AXES)):
        raise InputError(
            f"observables must have shape ({qubit_count}, 3), the X, Y and Z parts per qubit, got {array.shape}"
        )
    return array


def _parse_pauli_letters(letters: str, qubit_count: int) -> np.ndarray:
    """Return the directions (qubit_count, 3) for ``letters``: one letter for all qubits, or one per qubit."""
    if len(letters) not in (1, qubit_count) or set(letters) - {"I", *AXES}:
        raise InputError(f"observables must be 1 or {qubit_count} of the letters I, X, Y and Z, got {letters!r}")
    if len(letters) == 1:
        letters *= qubit_count
    is_along_axis = np.array(list(letters))[:, None] == np.array(list(AXES))
    return is_along_axis.astype(float)
