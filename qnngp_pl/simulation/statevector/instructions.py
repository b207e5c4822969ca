"""A circuit as a table of integers, which the state-vector kernels step through.

The state grows as qubits start and shrinks as they are measured, so a qubit is known by its *mask*: the bit of an
amplitude's index that it holds at that step.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from qnngp_pl.circuits.gate_order import GateOrderEvent
from qnngp_pl.circuits.gates import DEPOLARIZING_NOISE, NAMED_GATE_MATRICES, PAULI_LETTERS, Gate, GateKind

OP_ADD_QUBIT = 0
"""Opcode: start a qubit in ``|0>``, as the new highest bit."""

OP_ROTATE = 1
"""Opcode: rotate about a Pauli string."""

OP_DIAGONAL = 2
"""Opcode: apply a diagonal matrix to two qubits."""

OP_CNOT = 3
"""Opcode: apply a CNOT, which only moves amplitudes."""

OP_MATRIX = 4
"""Opcode: apply any other matrix to one or two qubits."""

OP_DEPOLARIZE = 5
"""Opcode: apply a random Pauli error. The random steps have the highest opcodes, so one comparison finds them."""

OP_MEASURE = 6
"""Opcode: measure a qubit and remove it from the state."""

OPCODE = 0
"""Column: what the step does."""

STATE_SIZE = 1
"""Column: the number of amplitudes before the step."""

FIRST_MASK = 2
"""Column: the mask of a gate's first qubit, or of the measured qubit."""

LAST_MASK = 3
"""Column: the mask of a gate's last qubit, which equals the first for a gate on one. It is 0 for dephasing."""

X_MASK = FIRST_MASK
"""Column, for ``OP_ROTATE``: the mask of the qubits whose axis is X or Y."""

Z_MASK = LAST_MASK
"""Column, for ``OP_ROTATE``: the mask of the qubits whose axis is Z or Y."""

MEASURED_QUBIT = LAST_MASK
"""Column, for ``OP_MEASURE``: the qubit's number in the circuit."""

PARAMETER = 4
"""Column: the gate's index in the row of angles, the matrices or the noise rates."""

COLUMN_COUNT = 5
"""The number of columns above."""

MATRIX_ORDER = 4
"""The order of a matrix on two qubits, to which those on one are padded."""


class InstructionTable(NamedTuple):
    """A circuit encoded for the state-vector kernels.

    Attributes:
        codes: A row per step, with the columns that this module names; shape (steps, COLUMN_COUNT).
        matrices: The distinct fixed gates; shape (kinds, 4, 4).
        final_qubits: The qubit that each bit of an amplitude's index stands for at the end, lowest first.
    """

    codes: np.ndarray
    matrices: np.ndarray
    final_qubits: list[int]


def compute_pauli_masks(paulis: Sequence[int], qubit_masks: Sequence[int]) -> tuple[int, int]:
    """Return the X and Z masks of the Pauli string with the letter indices ``paulis`` on ``qubit_masks``."""
    x = 0
    z = 0
    for pauli, mask in zip(paulis, qubit_masks, strict=True):
        if pauli & 1:
            x |= mask
        if pauli & 2:
            z |= mask
    return x, z


def _select_matrix_opcode(matrix: np.ndarray) -> int:
    is_diagonal = np.count_nonzero(matrix) == np.count_nonzero(np.diag(matrix))
    if len(matrix) == MATRIX_ORDER and is_diagonal:
        return OP_DIAGONAL
    if np.array_equal(matrix, NAMED_GATE_MATRICES["CNOT"]):
        return OP_CNOT
    return OP_MATRIX


def encode_gates(gates: Sequence[Gate], events: Sequence[GateOrderEvent], measure: bool) -> InstructionTable:
    """Encode ``gates`` in the order of ``events``.

    Args:
        gates: The circuit's gates.
        events: When each qubit starts, each gate acts and each qubit finishes.
        measure: Whether a qubit is measured, and leaves the state, as soon as it finishes.
    """
    live_qubits: list[int] = []
    codes = []
    matrix_indices: dict[GateKind, int] = {}
    matrix_opcodes: dict[GateKind, int] = {}
    for event, index in events:
        size = 1 << len(live_qubits)
        if event == "start":
            codes.append((OP_ADD_QUBIT, size, 0, 0, 0))
            live_qubits.append(index)
        elif event == "gate":
            kind, qubits, column = gates[index]
            qubit_masks = [1 << live_qubits.index(qubit) for qubit in qubits]
            if kind.axis:
                x, z = compute_pauli_masks([PAULI_LETTERS.index(letter) for letter in kind.axis], qubit_masks)
                codes.append((OP_ROTATE, size, x, z, column))
            elif kind.is_noise:
                codes.append(
                    (OP_DEPOLARIZE, size, qubit_masks[0], qubit_masks[-1] if kind == DEPOLARIZING_NOISE else 0, column)
                )
            else:
                if kind not in matrix_indices:
                    matrix_indices[kind] = len(matrix_indices)
                    matrix_opcodes[kind] = _select_matrix_opcode(kind.matrix)
                codes.append((matrix_opcodes[kind], size, qubit_masks[0], qubit_masks[-1], matrix_indices[kind]))
        elif measure:
            codes.append((OP_MEASURE, size, 1 << live_qubits.index(index), index, 0))
            live_qubits.remove(index)
    padded = [np.pad(kind.matrix, (0, MATRIX_ORDER - len(kind.matrix))) for kind in matrix_indices]
    return InstructionTable(
        codes=np.array(codes, np.int64).reshape(-1, COLUMN_COUNT),
        matrices=np.array(padded, complex).reshape(-1, MATRIX_ORDER, MATRIX_ORDER),
        final_qubits=live_qubits,
    )
