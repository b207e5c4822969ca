"""Observables as sums of Pauli words, and their measurement bases."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pennylane as qml
from pennylane.operation import Operator
from scipy.cluster.hierarchy import DisjointSet
from scipy.linalg import hadamard

from qnngp_pl.circuits.circuit import PAULI_Z_INDEX, PauliWord
from qnngp_pl.circuits.gates import MATRIX_ROUNDING_TOLERANCE, PAULI_LETTERS, Gate, build_pauli_matrix
from qnngp_pl.importers.decomposition import decompose_operations
from qnngp_pl.importers.operator_terms import PauliSum
from qnngp_pl.importers.pennylane_gates import WireMap, build_constant_rotation, convert_operation
from qnngp_pl.utils.arrays import Tensor

type MeasurementBasis = dict[int, int]
"""A mapping from each qubit to the index in ``PAULI_LETTERS`` of its measured Pauli."""


class RotatedObservable(NamedTuple):
    """A sum of Pauli words that is measured after the fixed ``diagonalizing_gates``."""

    terms: PauliSum
    diagonalizing_gates: tuple[Gate, ...] = ()


def get_words(terms: PauliSum) -> list[PauliWord]:
    """Return the words of ``terms``, without their coefficients."""
    return [word for word, _ in terms]


def list_z_words(qubits: Sequence[int]) -> list[PauliWord]:
    """Return every product of Z on ``qubits``, in Hadamard matrix order: the last qubit is the lowest bit."""
    return [
        tuple(sorted((qubit, PAULI_Z_INDEX) for bit, qubit in enumerate(reversed(qubits)) if index >> bit & 1))
        for index in range(2 ** len(qubits))
    ]


def compute_symmetric_product(first: PauliWord, second: PauliWord) -> tuple[PauliWord, int]:
    """Return ``(PQ + QP) / 2`` of the words ``first`` and ``second`` as a word and a sign, 0 if they anticommute."""
    paulis = dict(first)
    factors_of_i = 0
    for qubit, right in second:
        left = paulis.get(qubit, 0)
        if left not in (0, right):
            is_cyclic = PAULI_LETTERS[left] + PAULI_LETTERS[right] in "XYZX"
            factors_of_i += 1 if is_cyclic else -1
        paulis[qubit] = left ^ right
    word = tuple(sorted((qubit, pauli) for qubit, pauli in paulis.items() if pauli))
    return word, (1, 0, -1, 0)[factors_of_i % 4]


def compute_shot_values(terms: PauliSum, bits: Tensor) -> Tensor:
    """Return the value of ``terms`` in each shot, from ``bits`` (..., qubits) measured in the basis of its words."""
    values = 0.0 * bits[..., 0]
    for word, coefficient in terms:
        qubits = np.array([qubit for qubit, _ in word], int)
        parity = bits[..., qubits].sum(axis=-1) % 2
        values = values + coefficient * (1 - 2.0 * parity)
    return values


def find_basis_extension(basis: MeasurementBasis, words: Iterable[PauliWord]) -> MeasurementBasis | None:
    """Return the Paulis that ``words`` need in ``basis``, or None if they conflict with it or with each other."""
    extension: MeasurementBasis = {}
    for word in words:
        for qubit, pauli in word:
            if extension.setdefault(qubit, basis.get(qubit, pauli)) != pauli:
                return None
    return extension


def has_common_basis(terms: PauliSum) -> bool:
    """Return whether one basis measures every word of ``terms``."""
    return find_basis_extension({}, get_words(terms)) is not None


def convert_constant_operations(operations: Iterable[Operator], wire_map: WireMap) -> tuple[Gate, ...]:
    """Convert the constant ``operations`` to fixed internal gates."""
    return tuple(
        Gate(build_constant_rotation(kind, factor * float(op.data[0])) if kind.axis else kind, qubits)
        for op in decompose_operations(operations)
        for kind, qubits, factor in convert_operation(op, wire_map)
    )


def _split_independent_blocks(terms: PauliSum) -> list[PauliSum]:
    """Partition ``terms`` into blocks that share no qubit."""
    components = DisjointSet(qubit for word in get_words(terms) for qubit, _ in word)
    for word in get_words(terms):
        for qubit, _ in word[1:]:
            components.merge(word[0][0], qubit)
    blocks: dict[int | None, list[tuple[PauliWord, float]]] = {}
    for word, coefficient in terms:
        blocks.setdefault(components[word[0][0]] if word else None, []).append((word, coefficient))
    return [tuple(block) for block in blocks.values()]


def _diagonalize_block(terms: PauliSum, qubits: list[int]) -> RotatedObservable:
    matrix = sum(
        coefficient * build_pauli_matrix("".join(PAULI_LETTERS[dict(word).get(qubit, 0)] for qubit in qubits))
        for word, coefficient in terms
    )
    eigenvalues, eigenvectors = np.linalg.eigh(matrix)
    coefficients = hadamard(len(eigenvalues)) @ eigenvalues / len(eigenvalues)
    threshold = MATRIX_ROUNDING_TOLERANCE * np.abs(eigenvalues).max()
    diagonal = tuple(
        term for term in zip(list_z_words(qubits), coefficients.tolist(), strict=True) if abs(term[1]) > threshold
    )
    basis_change = qml.QubitUnitary(eigenvectors.conj().T, qubits)
    return RotatedObservable(diagonal, convert_constant_operations([basis_change], {qubit: qubit for qubit in qubits}))


def diagonalize_observable(terms: PauliSum, max_block_qubits: int) -> RotatedObservable:
    """Return ``terms`` in a basis in which each shot gives one of its eigenvalues.

    If a block on more than ``max_block_qubits`` qubits needs diagonalization, ``terms`` is returned unchanged.
    """
    if has_common_basis(terms):
        return RotatedObservable(terms)
    rotated_blocks = []
    for block in _split_independent_blocks(terms):
        qubits = sorted({qubit for word in get_words(block) for qubit, _ in word})
        if has_common_basis(block):
            rotated_blocks.append(RotatedObservable(block))
        elif len(qubits) <= max_block_qubits:
            rotated_blocks.append(_diagonalize_block(block, qubits))
        else:
            return RotatedObservable(terms)
    all_terms = tuple(term for block in rotated_blocks for term in block.terms)
    return RotatedObservable(all_terms, tuple(gate for block in rotated_blocks for gate in block.diagonalizing_gates))
