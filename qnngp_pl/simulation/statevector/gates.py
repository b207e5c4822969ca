"""Gates on a state vector that grows as qubits start.

Entries 2i and 2i + 1 of a state hold the real and imaginary part of amplitude i, in one lane or sixteen.
"""

from collections.abc import Sequence

import numpy as np

from qnngp_pl.circuits.gate_order import compute_gate_order_cost, order_gates
from qnngp_pl.circuits.gates import Gate
from qnngp_pl.simulation.jit.decorators import jit_inline, jit_no_refcount
from qnngp_pl.simulation.jit.simd import Lanes, compute_parity_sign, load, store
from qnngp_pl.simulation.statevector.instructions import (
    FIRST_MASK,
    LAST_MASK,
    MATRIX_ORDER,
    OP_ADD_QUBIT,
    OP_CNOT,
    OP_DEPOLARIZE,
    OP_DIAGONAL,
    OP_ROTATE,
    OPCODE,
    PARAMETER,
    STATE_SIZE,
    X_MASK,
    Z_MASK,
    encode_gates,
)

GATE_SCRATCH_SIZE = 2 * MATRIX_ORDER
"""Scratch entries for ``apply_instructions``: both parts of each amplitude that one matrix mixes."""

QUBIT_DIMENSION = 2
"""The factor by which each live qubit multiplies the number of amplitudes."""


@jit_inline
def insert_zero_bit(index: int, mask: int) -> int:
    """Return ``index`` with a 0 inserted at the single set bit of ``mask``."""
    return index + (index & -mask)


@jit_inline
def _apply_rotation(state: np.ndarray, size: int, x: int, z: int, cosine: Lanes, sine: Lanes) -> None:
    """Apply ``cosine - i sine P``, for the Pauli string P with the masks ``x`` and ``z``."""
    if x == 0:
        for i in range(size):
            signed_sine = sine * compute_parity_sign(i & z)
            re = load(state, 2 * i)
            im = load(state, 2 * i + 1)
            store(state, 2 * i, cosine * re + signed_sine * im)
            store(state, 2 * i + 1, cosine * im - signed_sine * re)
        return
    # P is X^x Z^z times i for each Y. One Y makes the rotation real, and two reverse its sign.
    y_mask = x & z
    has_one_y = compute_parity_sign(y_mask) < 0
    has_two_ys = y_mask != 0 and not has_one_y
    sine = sine * (-1.0 if has_two_ys else 1.0)
    lowest_flipped = x & -x
    for pair in range(size // 2):
        i = insert_zero_bit(pair, lowest_flipped)
        j = i ^ x
        signed_sine = sine * compute_parity_sign(i & z)
        i_re = load(state, 2 * i)
        i_im = load(state, 2 * i + 1)
        j_re = load(state, 2 * j)
        j_im = load(state, 2 * j + 1)
        if has_one_y:
            store(state, 2 * i, cosine * i_re - signed_sine * j_re)
            store(state, 2 * i + 1, cosine * i_im - signed_sine * j_im)
            store(state, 2 * j, cosine * j_re + signed_sine * i_re)
            store(state, 2 * j + 1, cosine * j_im + signed_sine * i_im)
        else:
            store(state, 2 * i, cosine * i_re + signed_sine * j_im)
            store(state, 2 * i + 1, cosine * i_im - signed_sine * j_re)
            store(state, 2 * j, cosine * j_re + signed_sine * i_im)
            store(state, 2 * j + 1, cosine * j_im - signed_sine * i_re)


@jit_inline
def _insert_two_zero_bits(index: int, first_mask: int, last_mask: int) -> int:
    """Return ``index`` with a 0 inserted at each of the distinct bits ``first_mask`` and ``last_mask``."""
    return insert_zero_bit(insert_zero_bit(index, min(first_mask, last_mask)), max(first_mask, last_mask))


@jit_inline
def _apply_cnot(state: np.ndarray, size: int, control_mask: int, target_mask: int) -> None:
    """Apply a CNOT."""
    for group in range(size // MATRIX_ORDER):
        i = _insert_two_zero_bits(group, control_mask, target_mask) | control_mask
        j = i | target_mask
        for part in range(2):
            swapped = load(state, 2 * i + part)
            store(state, 2 * i + part, load(state, 2 * j + part))
            store(state, 2 * j + part, swapped)


@jit_inline
def _apply_diagonal(
    state: np.ndarray, size: int, first_mask: int, last_mask: int, matrices: np.ndarray, matrix_index: int
) -> None:
    """Apply the diagonal ``matrices[matrix_index]`` to two qubits, the first being the more significant."""
    offsets = (0, last_mask, first_mask, first_mask | last_mask)
    for row in range(MATRIX_ORDER):
        entry = matrices[matrix_index, row, row]
        if entry == 1:
            continue
        for group in range(size // MATRIX_ORDER):
            i = _insert_two_zero_bits(group, first_mask, last_mask) | offsets[row]
            re = load(state, 2 * i)
            im = load(state, 2 * i + 1)
            store(state, 2 * i, re * entry.real - im * entry.imag)
            store(state, 2 * i + 1, im * entry.real + re * entry.imag)


@jit_inline
def _apply_matrix(
    state: np.ndarray,
    size: int,
    first_mask: int,
    last_mask: int,
    matrices: np.ndarray,
    matrix_index: int,
    scratch: np.ndarray,
) -> None:
    """Apply the unitary ``matrices[matrix_index]`` to one or two qubits, the first being the more significant."""
    is_one_qubit = first_mask == last_mask
    order = QUBIT_DIMENSION if is_one_qubit else MATRIX_ORDER
    offsets = (0, last_mask, first_mask, first_mask | last_mask)
    for group in range(size // order):
        base = (
            insert_zero_bit(group, first_mask) if is_one_qubit else _insert_two_zero_bits(group, first_mask, last_mask)
        )
        for row in range(order):
            store(scratch, 2 * row, load(state, 2 * (base + offsets[row])))
            store(scratch, 2 * row + 1, load(state, 2 * (base + offsets[row]) + 1))
        for row in range(order):
            entry = matrices[matrix_index, row, row]
            if entry == 1:
                # The rest of a unitary's row is then zero, so the amplitude stays as it is.
                continue
            old_re = load(scratch, 2 * row)
            old_im = load(scratch, 2 * row + 1)
            re = old_re * entry.real - old_im * entry.imag
            im = old_im * entry.real + old_re * entry.imag
            for column in range(order):
                entry = matrices[matrix_index, row, column]
                if column != row and entry != 0:
                    re = re + load(scratch, 2 * column) * entry.real - load(scratch, 2 * column + 1) * entry.imag
                    im = im + load(scratch, 2 * column + 1) * entry.real + load(scratch, 2 * column) * entry.imag
            store(state, 2 * (base + offsets[row]), re)
            store(state, 2 * (base + offsets[row]) + 1, im)


@jit_no_refcount
def apply_instructions(
    state: np.ndarray,
    codes: np.ndarray,
    step: int,
    stop: int,
    matrices: np.ndarray,
    trig: np.ndarray,
    scratch: np.ndarray,
) -> int:
    """Apply instructions to ``state`` in place, up to ``stop`` or the first noise gate or measurement.

    Args:
        state: One state vector, or sixteen in shape (entries, LANE_COUNT). ``trig`` and ``scratch`` match it.
        codes: ``InstructionTable.codes``.
        step: The first step to apply. A kernel passes 0 as ``np.int64(0)``, or numba compiles a copy for the literal.
        stop: The step to stop before.
        matrices: ``InstructionTable.matrices``.
        trig: Entries 2c and 2c + 1 are the cosine and sine of half the angle in column c.
        scratch: Working memory of ``GATE_SCRATCH_SIZE`` entries.

    Returns:
        The first step that was not applied.
    """
    while step < stop and codes[step, OPCODE] < OP_DEPOLARIZE:
        opcode = codes[step, OPCODE]
        size = codes[step, STATE_SIZE]
        parameter = codes[step, PARAMETER]
        if opcode == OP_ADD_QUBIT:
            for index in range(2 * size, 4 * size):
                store(state, index, 0.0)
        elif opcode == OP_ROTATE:
            cosine = load(trig, 2 * parameter)
            sine = load(trig, 2 * parameter + 1)
            _apply_rotation(state, size, codes[step, X_MASK], codes[step, Z_MASK], cosine, sine)
        elif opcode == OP_CNOT:
            _apply_cnot(state, size, codes[step, FIRST_MASK], codes[step, LAST_MASK])
        elif opcode == OP_DIAGONAL:
            _apply_diagonal(state, size, codes[step, FIRST_MASK], codes[step, LAST_MASK], matrices, parameter)
        else:
            _apply_matrix(state, size, codes[step, FIRST_MASK], codes[step, LAST_MASK], matrices, parameter, scratch)
        step += 1
    return step


def compute_half_angle_trig(angles: np.ndarray) -> np.ndarray:
    """Return the ``trig`` argument of ``apply_instructions`` for one row of angles."""
    return np.exp(0.5j * angles).view(np.float64)


class StateVectorProgram:
    """Noiseless gates, compiled to give their whole final state.

    Args:
        gates: The gates, earliest first.
        qubit_count: The number of qubits, which start in ``|0>``.

    Attributes:
        instructions: The encoded gates. ``instructions.final_qubits`` gives the order of the qubits in the state.
        update_count: Amplitude updates per state.
    """

    def __init__(self, gates: Sequence[Gate], qubit_count: int) -> None:
        events = order_gates([gate.qubits for gate in gates], qubit_count)
        self.instructions = encode_gates(gates, events, measure=False)
        non_finish_events = [(event, index) for event, index in events if event != "finish"]
        _, gate_update_count = compute_gate_order_cost(non_finish_events, QUBIT_DIMENSION)
        self.update_count = gate_update_count + QUBIT_DIMENSION**qubit_count

    def compute_state(self, angles: np.ndarray) -> np.ndarray:
        """Return the complex amplitudes for one row of angles; shape (2 ** qubits,)."""
        codes, matrices, final_qubits = self.instructions
        state = np.empty(QUBIT_DIMENSION ** len(final_qubits), complex)
        state[0] = 1
        apply_instructions(
            state.view(np.float64),
            codes,
            0,
            len(codes),
            matrices,
            compute_half_angle_trig(angles),
            np.empty(GATE_SCRATCH_SIZE),
        )
        return state
