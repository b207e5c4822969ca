"""Shots drawn one by one, each with a state vector of the live qubits and its own Pauli errors, sixteen at a time.

Step s of a shot uses the numbers 2s and 2s + 1 of the shot's random stream. The first decides an outcome, or whether an
error occurs. The second decides whether a readout error occurs, or which Pauli error is applied.
"""

from typing import NamedTuple, Self

import numpy as np

from qnngp_pl.simulation.jit.decorators import jit_inline, jit_no_refcount
from qnngp_pl.simulation.jit.simd import (
    LANE_COUNT,
    Lanes,
    allocate_lanes,
    broadcast,
    compare_less,
    draw_uniform,
    fill_trig_table,
    load,
    select_where_less,
    sqrt,
    store,
)
from qnngp_pl.simulation.pauli.gate_action import LETTER_BITS, LETTER_MASK
from qnngp_pl.simulation.statevector.gates import GATE_SCRATCH_SIZE, apply_instructions, insert_zero_bit
from qnngp_pl.simulation.statevector.instructions import (
    FIRST_MASK,
    LAST_MASK,
    MEASURED_QUBIT,
    OP_MEASURE,
    OPCODE,
    PARAMETER,
    STATE_SIZE,
)

Z_BIT = 0b10
"""The bit of a Pauli's index that holds its Z part."""

TWO_QUBIT_PAULI_COUNT = 16
"""The Pauli strings on two qubits, with the identity. An error is any of them with equal probability."""


class NoisyInstructionTable(NamedTuple):
    """An encoded circuit with its noise.

    Attributes:
        codes: ``InstructionTable.codes``, with every qubit measured.
        matrices: ``InstructionTable.matrices``.
        rates: The probability of each noise gate.
        readout_errors: Bit-flip probabilities, indexed [qubit, shot parity, outcome]. Empty for ideal readout.
    """

    codes: np.ndarray
    matrices: np.ndarray
    rates: np.ndarray
    readout_errors: np.ndarray


class TrajectoryScratch(NamedTuple):
    """One thread's working memory.

    Attributes:
        state: The live qubits' state in each lane.
        trig: The cosine and sine of each half angle in each lane.
        gate_scratch: Scratch memory for ``apply_instructions``.
        rows: The row of angles that each lane runs.
        offsets: Each lane's index among the lanes that share its row.
        seeds: The seed of each lane's current shot.
        outcomes: For each qubit, a bit per lane.
    """

    state: np.ndarray
    trig: np.ndarray
    gate_scratch: np.ndarray
    rows: np.ndarray
    offsets: np.ndarray
    seeds: np.ndarray
    outcomes: np.ndarray

    @classmethod
    def from_sizes(cls, live_qubit_count: int, column_count: int, qubit_count: int) -> Self:
        """Allocate the scratch memory for a circuit with these counts of live qubits, angle columns and qubits."""
        return cls(
            state=allocate_lanes(2 * 2**live_qubit_count),
            trig=allocate_lanes(2 * column_count),
            gate_scratch=allocate_lanes(GATE_SCRATCH_SIZE),
            rows=np.empty(LANE_COUNT, np.int64),
            offsets=np.empty(LANE_COUNT, np.int64),
            seeds=np.empty(LANE_COUNT, np.uint64),
            outcomes=np.empty(qubit_count, np.uint16),
        )


@jit_inline
def _reset_state(state: np.ndarray) -> None:
    """Reset ``state`` to that of zero qubits: a single amplitude of 1."""
    store(state, 0, 1.0)
    store(state, 1, 0.0)


@jit_inline
def _measure_qubit(state: np.ndarray, size: int, mask: int, uniforms: Lanes) -> int:
    """Measure and remove the qubit at ``mask`` using ``uniforms``, and return the outcomes, a bit per lane."""
    p_zero = broadcast((0.0,))
    p_one = broadcast((0.0,))
    for pair in range(size // 2):
        i = 2 * insert_zero_bit(pair, mask)
        j = i + 2 * mask
        p_zero = p_zero + load(state, i) * load(state, i) + load(state, i + 1) * load(state, i + 1)
        p_one = p_one + load(state, j) * load(state, j) + load(state, j + 1) * load(state, j + 1)
    threshold = uniforms * (p_zero + p_one)
    if size > 2:
        p_outcome = select_where_less((threshold, p_one, p_one, p_zero))
        scale = 1.0 / sqrt((p_outcome,))
        for pair in range(size // 2):
            i = 2 * insert_zero_bit(pair, mask)
            j = i + 2 * mask
            for part in range(2):
                selected = select_where_less((threshold, p_one, load(state, j + part), load(state, i + part)))
                store(state, 2 * pair + part, selected * scale)
    else:
        _reset_state(state)
    return int(compare_less((threshold, p_one)))


@jit_inline
def _sample_readout_errors(
    outcome_mask: int, odd_shot_mask: int, readout_errors: np.ndarray, qubit: int, uniforms: Lanes
) -> int:
    """Return the lanes with a readout error on ``qubit``, as a bitmask like ``outcome_mask`` and ``odd_shot_mask``."""
    zero_mask = ~outcome_mask
    even_shot_errors = (outcome_mask & compare_less((uniforms, readout_errors[qubit, 0, 1]))) | (
        zero_mask & compare_less((uniforms, readout_errors[qubit, 0, 0]))
    )
    odd_shot_errors = (outcome_mask & compare_less((uniforms, readout_errors[qubit, 1, 1]))) | (
        zero_mask & compare_less((uniforms, readout_errors[qubit, 1, 0]))
    )
    return (odd_shot_errors & odd_shot_mask) | (even_shot_errors & ~odd_shot_mask)


@jit_inline
def _apply_pauli(state: np.ndarray, lane: int, size: int, mask: int, pauli: int) -> None:
    """Apply ``gates.PAULI_LETTERS[pauli]`` to one qubit in one lane, up to a global phase."""
    has_x = pauli & 1
    z_sign = -1 if pauli & 2 else 1
    for pair in range(size // 2):
        i = 2 * insert_zero_bit(pair, mask)
        j = i + 2 * mask
        for part in range(2):
            low = state[i + part, lane]
            high = state[j + part, lane] * z_sign
            if has_x:
                low, high = high, low
            state[i + part, lane] = low
            state[j + part, lane] = high


@jit_inline
def _apply_pauli_error(codes: np.ndarray, step: int, error_lanes: int, scratch: TrajectoryScratch) -> None:
    """Apply a random Pauli string to the qubits of ``step``, in the lanes whose bit is set in ``error_lanes``."""
    size = codes[step, STATE_SIZE]
    first_mask = codes[step, FIRST_MASK]
    last_mask = codes[step, LAST_MASK]
    # A single lane can be read only from memory.
    store(scratch.gate_scratch, 0, draw_uniform(scratch.seeds, 2 * step + 1))
    for lane in range(LANE_COUNT):
        if (error_lanes >> lane) & 1:
            paulis = int(TWO_QUBIT_PAULI_COUNT * scratch.gate_scratch[0, lane])
            _apply_pauli(scratch.state, lane, size, first_mask, paulis & (LETTER_MASK if last_mask else Z_BIT))
            if last_mask and last_mask != first_mask:
                _apply_pauli(scratch.state, lane, size, last_mask, paulis >> LETTER_BITS)


@jit_inline
def _run_shot(instructions: NoisyInstructionTable, odd_shot_mask: int, scratch: TrajectoryScratch) -> None:
    """Draw one shot in each lane, from ``scratch.seeds`` into ``scratch.outcomes``."""
    codes, matrices, rates, readout_errors = instructions
    state = scratch.state
    _reset_state(state)
    step = apply_instructions(state, codes, np.int64(0), len(codes), matrices, scratch.trig, scratch.gate_scratch)
    while step < len(codes):
        uniforms = draw_uniform(scratch.seeds, 2 * step)
        if codes[step, OPCODE] == OP_MEASURE:
            qubit = codes[step, MEASURED_QUBIT]
            outcome_mask = _measure_qubit(state, codes[step, STATE_SIZE], codes[step, FIRST_MASK], uniforms)
            if len(readout_errors):
                outcome_mask ^= _sample_readout_errors(
                    outcome_mask, odd_shot_mask, readout_errors, qubit, draw_uniform(scratch.seeds, 2 * step + 1)
                )
            scratch.outcomes[qubit] = outcome_mask
        else:
            error_lanes = compare_less((uniforms, rates[codes[step, PARAMETER]]))
            if error_lanes:
                _apply_pauli_error(codes, step, error_lanes, scratch)
        step = apply_instructions(state, codes, step + 1, len(codes), matrices, scratch.trig, scratch.gate_scratch)


@jit_no_refcount
def run_blocks(
    instructions: NoisyInstructionTable,
    angles: np.ndarray,
    seeds: np.ndarray,
    first_block: int,
    stop_block: int,
    lanes_per_row: int,
    scratch: TrajectoryScratch,
    bits: np.ndarray,
) -> None:
    """Draw the shots of some blocks of ``LANE_COUNT`` lanes.

    Args:
        instructions: The encoded circuit and its noise.
        angles: Shape (rows, columns).
        seeds: The seed of each shot; shape (rows, shots).
        first_block: The first block to run.
        stop_block: The block to stop before.
        lanes_per_row: The number of adjacent lanes that divide the shots of one row. Lanes past the last row or shot
            repeat it, and their bits are dropped.
        scratch: This thread's working memory.
        bits: Receives the result; shape (rows, shots, qubits).
    """
    row_count, shot_count, qubit_count = bits.shape
    rows = scratch.rows
    offsets = scratch.offsets
    for block in range(first_block, stop_block):
        first_lane = block * LANE_COUNT
        for lane in range(LANE_COUNT):
            rows[lane] = min((first_lane + lane) // lanes_per_row, row_count - 1)
            offsets[lane] = (first_lane + lane) % lanes_per_row
        fill_trig_table(scratch.trig, angles, rows, True)
        used_lane_count = min(LANE_COUNT, row_count * lanes_per_row - first_lane)
        for first_shot in range(0, shot_count, lanes_per_row):
            odd_shot_mask = np.int64(0)
            for lane in range(LANE_COUNT):
                shot = first_shot + offsets[lane]
                scratch.seeds[lane] = seeds[rows[lane], min(shot, shot_count - 1)]
                odd_shot_mask |= (shot & 1) << lane
            _run_shot(instructions, odd_shot_mask, scratch)
            for lane in range(used_lane_count):
                shot = first_shot + offsets[lane]
                if shot < shot_count:
                    shot_bits = bits[rows[lane], shot]
                    for qubit in range(qubit_count):
                        shot_bits[qubit] = (scratch.outcomes[qubit] >> lane) & 1
