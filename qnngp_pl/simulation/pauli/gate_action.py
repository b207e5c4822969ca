"""The action of one gate on the Pauli strings of its qubits, in the Heisenberg picture.

A string is an integer with two bits per qubit, lowest qubit first, which hold an index into ``gates.PAULI_LETTERS``.
"""

from functools import lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np

from qnngp_pl.circuits.gates import (
    DEPOLARIZING_NOISE,
    MATRIX_ROUNDING_TOLERANCE,
    PAULI_LETTERS,
    GateKind,
    build_pauli_matrix,
)

LETTER_BITS = 2
"""Bits per qubit in a string: one for the X part and one for the Z part."""

LETTER_MASK = 0b11
"""The bits of a string's lowest qubit."""

UNIT_FACTOR = -1
"""The factor 1. It is negative so that it differs from every gate's factors."""

COSINE_FACTOR = 0
"""A rotation's first factor: the cosine of its angle."""

SINE_FACTOR = 1
"""A rotation's second factor: the sine of its angle."""

SURVIVAL_FACTOR = 0
"""A noise gate's only factor: 1 minus its rate. It has the index of the cosine."""

ACTION_CACHE_SIZE = 4096
"""Number of gate kinds whose action is cached. Every distinct unitary is a kind, so the cache needs a bound."""


class GateAction(NamedTuple):
    """A gate's image of each string on its qubits: a sum of *branches*, each a string times a constant and a factor.

    Attributes:
        is_changed: Whether the image differs from the string itself; shape (strings,).
        strings: The string of each branch; shape (strings, branches).
        constants: The constant of each branch, in the same shape. Images with fewer branches are padded with 0.
        factors: The factor of each branch, in the same shape, as one of the ``*_FACTOR`` constants.
    """

    is_changed: np.ndarray
    strings: np.ndarray
    constants: np.ndarray
    factors: np.ndarray

    @property
    def is_clifford(self) -> bool:
        """Whether every image is a single string, whatever the angles."""
        return self.factors.shape[1] == 1 and bool((self.factors == UNIT_FACTOR).all())


@lru_cache(maxsize=ACTION_CACHE_SIZE)
def compute_transfer_matrices(kind: GateKind, qubit_count: int) -> dict[int, np.ndarray]:
    """Return the Pauli transfer matrix of each factor, ``UNIT_FACTOR`` first.

    Entry [a, b] is the coefficient of string b in the image of string a.
    """
    letter_tuples = product(PAULI_LETTERS, repeat=qubit_count)
    paulis = np.array([build_pauli_matrix("".join(reversed(letters))) for letters in letter_tuples])

    def expand_in_paulis(images: np.ndarray) -> np.ndarray:
        return np.einsum("aij,bji->ab", images, paulis).real / 2**qubit_count

    if kind.is_noise:
        strings = np.arange(len(paulis))
        # Dephasing does not damp the strings that have no X part.
        damped = np.diag(strings > 0 if kind == DEPOLARIZING_NOISE else strings % 2).astype(float)
        return {UNIT_FACTOR: np.eye(len(paulis)) - damped, SURVIVAL_FACTOR: damped}
    if kind.axis:
        axis = build_pauli_matrix(kind.axis)
        anticommuting = (paulis - axis @ paulis @ axis) / 2
        return {
            UNIT_FACTOR: expand_in_paulis(paulis - anticommuting),
            COSINE_FACTOR: expand_in_paulis(anticommuting),
            SINE_FACTOR: expand_in_paulis(1j * axis @ anticommuting),
        }
    return {UNIT_FACTOR: expand_in_paulis(kind.matrix.conj().T @ paulis @ kind.matrix)}


@lru_cache(maxsize=ACTION_CACHE_SIZE)
def compute_gate_action(kind: GateKind, qubit_count: int) -> GateAction:
    """Return the action ``P -> U† P U`` of a gate on one or two qubits, or the damping of a noise gate."""
    matrices = compute_transfer_matrices(kind, qubit_count)
    table = np.hstack(list(matrices.values()))
    is_near_integer = np.abs(table - table.round()) < MATRIX_ROUNDING_TOLERANCE
    table = np.where(is_near_integer, table.round(), table)
    branch_count = np.count_nonzero(table, axis=1).max()
    nonzero_first = np.argsort(table == 0, axis=1, kind="stable")[:, :branch_count]
    matrix_indices, strings = np.divmod(nonzero_first, len(table))
    return GateAction(
        is_changed=np.diag(table) != 1,
        strings=strings,
        constants=np.take_along_axis(table, nonzero_first, axis=1),
        factors=np.array(list(matrices))[matrix_indices],
    )
