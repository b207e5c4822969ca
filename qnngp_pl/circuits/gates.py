"""The three kinds of gate in a circuit: Pauli rotations, fixed unitaries and Pauli noise."""

from functools import cache, lru_cache, reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from qnngp_pl.exceptions import InputError
from qnngp_pl.utils.validation import check_unmasked

PAULI_LETTERS = "IXZY"
"""The Paulis by index. In this order, an index holds its Pauli's X part in bit 0 and its Z part in bit 1."""

PAULI_MATRICES = {
    "I": np.array([[1, 0], [0, 1]], complex),
    "X": np.array([[0, 1], [1, 0]], complex),
    "Z": np.array([[1, 0], [0, -1]], complex),
    "Y": np.array([[0, -1j], [1j, 0]], complex),
}
"""The matrix of each Pauli."""

ALL_PAULIS_MASK = 0b1110
"""The mask of X, Z and Y. A *mask* is a set of Paulis, with bit p set for ``PAULI_LETTERS[p]``."""

MATRIX_ROUNDING_TOLERANCE = 1e-13
"""A matrix entry below this is the rounding error of a zero: a few hundred times the precision of a double."""

UNITARY_TOLERANCE = 1e-6
"""The absolute tolerance of the unitarity check. It admits a matrix computed in single precision."""

NAMED_GATE_MATRICES = {
    "X": PAULI_MATRICES["X"],
    "Z": PAULI_MATRICES["Z"],
    "Y": PAULI_MATRICES["Y"],
    "H": (PAULI_MATRICES["X"] + PAULI_MATRICES["Z"]) / np.sqrt(2),
    "S": np.diag([1, 1j]),
    "T": np.diag([1, np.exp(0.25j * np.pi)]),
    "SX": np.array([[1 + 1j, 1 - 1j], [1 - 1j, 1 + 1j]]) / 2,
    "CZ": np.diag([1, 1, 1, -1]),
    "CNOT": np.eye(4)[[0, 1, 3, 2]],
    "SWAP": np.eye(4)[[0, 2, 1, 3]],
}
"""The fixed gates that can be given by name."""

NO_COLUMN = -1
"""The column of a gate that reads neither an angle nor a rate."""

type Direction = tuple[float, ...]
"""A unit vector (x, y, z), standing for the observable ``x X + y Y + z Z``."""


class GateKind(NamedTuple):
    """The operation of a gate, without its qubits. It is hashable, so that results can be cached per kind.

    Attributes:
        name: A name for messages, such as "RX", "CZ" or "unitary".
        axis: For a rotation, its Pauli letter on each qubit. Otherwise empty.
        matrix_bytes: For a fixed unitary, the bytes of its complex matrix. Otherwise empty.
    """

    name: str
    axis: str = ""
    matrix_bytes: bytes = b""

    @property
    def is_noise(self) -> bool:
        """Whether the gate is a noise channel, which has neither an axis nor a matrix."""
        return not self.axis and not self.matrix_bytes

    @property
    def matrix(self) -> np.ndarray:
        """The fixed unitary, with the gate's first qubit as the most significant."""
        flat = np.frombuffer(self.matrix_bytes, dtype=complex)
        return flat.reshape((2, 2) if flat.size == 4 else (4, 4))


DEPOLARIZING_NOISE = GateKind("noise")
"""Depolarizing noise on one or two qubits: a uniformly random Pauli string, identity included, at the gate's rate."""

DEPHASING_NOISE = GateKind("dephasing")
"""Dephasing noise on one qubit: I or Z with equal probability, applied at the gate's rate."""


class Gate(NamedTuple):
    """One gate of a circuit.

    Attributes:
        kind: The operation.
        qubits: The one or two qubits that it acts on.
        column: A rotation's index in a row of angles, or a noise gate's index in the circuit's ``noise_rates``.
    """

    kind: GateKind
    qubits: tuple[int, ...]
    column: int = NO_COLUMN


@cache
def get_rotation_kind(axis: str) -> GateKind:
    """Return the kind of ``exp(-i angle P / 2)``, where ``axis`` is the Pauli string P on one or two qubits."""
    if len(axis) not in (1, 2) or set(axis) - set("XYZ"):
        raise InputError(f"a rotation axis is one or two of the letters X, Y and Z, got {axis!r}")
    return GateKind("R" + axis, axis)


def build_fixed_kind(gate: str | ArrayLike) -> GateKind:
    """Return the kind of a fixed ``gate``, given by name or as a unitary. A known matrix gets its standard name."""
    if isinstance(gate, str):
        if gate not in NAMED_GATE_MATRICES:
            raise InputError(f"unknown gate {gate!r}: give a unitary matrix or one of {', '.join(NAMED_GATE_MATRICES)}")
        return GateKind(gate, matrix_bytes=NAMED_GATE_MATRICES[gate].astype(complex).tobytes())
    check_unmasked("a fixed gate", gate)
    matrix = np.asarray(gate, dtype=complex)
    if matrix.shape not in ((2, 2), (4, 4)) or not _is_unitary(matrix):
        raise InputError(f"a fixed gate must be a unitary matrix of shape (2, 2) or (4, 4), got:\n{matrix}")
    for name, named_matrix in NAMED_GATE_MATRICES.items():
        if named_matrix.shape == matrix.shape and _is_equal_within_rounding(named_matrix, matrix):
            return build_fixed_kind(name)
    return GateKind("unitary", matrix_bytes=matrix.tobytes())


def _is_unitary(matrix: np.ndarray) -> bool:
    return np.allclose(matrix @ matrix.conj().T, np.eye(len(matrix)), atol=UNITARY_TOLERANCE)


def _is_equal_within_rounding(first: np.ndarray, second: np.ndarray) -> bool:
    return bool(np.abs(first - second).max() < MATRIX_ROUNDING_TOLERANCE)


def get_pauli_mask(letter: str) -> int:
    """Return the mask that holds only the Pauli ``letter``."""
    return 1 << PAULI_LETTERS.index(letter)


def build_pauli_matrix(letters: str) -> np.ndarray:
    """Return the matrix of a Pauli string, with its first letter on the most significant qubit."""
    return reduce(np.kron, [PAULI_MATRICES[letter] for letter in letters])


@lru_cache(maxsize=4096)
def find_commuting_paulis(kind: GateKind) -> tuple[int, ...]:
    """Return, for each qubit of a rotation or fixed gate, the mask of the Paulis on it that commute with the gate."""
    if kind.axis:
        return tuple(get_pauli_mask(letter) for letter in kind.axis)
    matrix = kind.matrix
    patterns = ["{}"] if len(matrix) == 2 else ["{}I", "I{}"]
    masks = []
    for pattern in patterns:
        mask = 0
        for letter in "XYZ":
            pauli = build_pauli_matrix(pattern.format(letter))
            if _is_equal_within_rounding(matrix @ pauli, pauli @ matrix):
                mask |= get_pauli_mask(letter)
        masks.append(mask)
    return tuple(masks)


@lru_cache(maxsize=4096)
def build_diagonalizing_kind(direction: Direction) -> GateKind:
    """Return the gate after which measuring Z measures ``direction``."""
    if direction == (1, 0, 0):
        return build_fixed_kind("H")
    x, y, z = direction
    observable = x * PAULI_MATRICES["X"] + y * PAULI_MATRICES["Y"] + z * PAULI_MATRICES["Z"]
    _, eigenvectors = np.linalg.eigh(observable)
    descending_eigenvectors = eigenvectors[:, ::-1]
    return build_fixed_kind(descending_eigenvectors.conj().T)
