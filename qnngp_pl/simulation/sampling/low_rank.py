"""Low-rank sampling, which amortizes the gates of one row over many shots.

Whatever was measured so far, the live qubits' state lies in a small subspace that is the same for all shots. So
gates act only on a basis of it, and each shot is a short vector of coordinates: the row as a matrix product state.
"""

from typing import NamedTuple

import numpy as np

from qnngp_pl.simulation.jit.decorators import jit_inline, jit_no_refcount
from qnngp_pl.simulation.jit.simd import (
    LANE_COUNT,
    Lanes,
    allocate_lanes,
    broadcast,
    compare_less,
    count_blocks,
    draw_uniform,
    load,
    select_where_less,
    sqrt,
    store,
)
from qnngp_pl.simulation.statevector.gates import (
    GATE_SCRATCH_SIZE,
    apply_instructions,
    compute_half_angle_trig,
    insert_zero_bit,
)
from qnngp_pl.simulation.statevector.instructions import FIRST_MASK, MEASURED_QUBIT, STATE_SIZE, InstructionTable

MAX_LIVE_QUBITS = 9
"""Maximum number of live qubits. The memory of the basis grows fourfold with each."""

MIN_SHOTS = 128
"""Shots per row below which the basis cannot be amortized, so its cost is not estimated."""

SHOTS_PER_CHUNK = 8192
"""Shots that share one pass through the circuit. It bounds the memory that their coordinates take."""

RANK_TOLERANCE = 1e-20
"""Squared norm up to which an orthogonalized vector is treated as linearly dependent on the basis."""

GRAM_SCHMIDT_PASSES = 2
"""A second pass keeps the basis orthogonal to rounding."""


class _LowRankScratch(NamedTuple):
    """Working memory for one row. R is the largest possible rank: half the amplitudes of the live qubits.

    Attributes:
        basis: The subspace's orthonormal basis, a complex vector per row; shape (R, 2R).
        basis_parts: The same memory as real and imaginary parts, for ``apply_instructions``.
        new_basis: The basis after a measurement, with an extra row for the next candidate; shape (R + 1, R).
        transfer: The map of coordinates across that measurement, indexed [outcome, new, old].
        coordinates: For each block of shots, 2R rows of lanes: the real and imaginary part of each coordinate.
        branches: One block's new coordinates for both outcomes, in rows ``4 * new + 2 * outcome + part``.
        gate_scratch: Scratch memory for ``apply_instructions``.
    """

    basis: np.ndarray
    basis_parts: np.ndarray
    new_basis: np.ndarray
    transfer: np.ndarray
    coordinates: np.ndarray
    branches: np.ndarray
    gate_scratch: np.ndarray


@jit_inline
def _project_out(vectors: np.ndarray, candidate: int, basis_row: int, size: int) -> complex:
    """Remove from row ``candidate`` its component along row ``basis_row``, and return that component."""
    overlap = 0j
    for index in range(size):
        overlap += vectors[basis_row, index].conjugate() * vectors[candidate, index]
    for index in range(size):
        vectors[candidate, index] -= overlap * vectors[basis_row, index]
    return overlap


@jit_no_refcount
def _measure_basis(
    basis: np.ndarray, rank: int, size: int, mask: int, new_basis: np.ndarray, transfer: np.ndarray
) -> int:
    """Replace ``basis`` by a basis of the states after measuring the qubit at ``mask``, and fill ``transfer``.

    Each old vector leaves a candidate for each outcome, and Gram-Schmidt keeps those that add a direction.

    Returns:
        The new rank.
    """
    new_rank = np.int64(0)
    half_size = size // 2
    for outcome in range(2):
        for old_index in range(rank):
            for index in range(half_size):
                new_basis[new_rank, index] = basis[old_index, insert_zero_bit(index, mask) + outcome * mask]
            for new_index in range(min(2 * rank, half_size) + 1):
                transfer[outcome, new_index, old_index] = 0
            for _ in range(GRAM_SCHMIDT_PASSES):
                for new_index in range(new_rank):
                    transfer[outcome, new_index, old_index] += _project_out(new_basis, new_rank, new_index, half_size)
            squared_norm = 0.0
            for index in range(half_size):
                squared_norm += new_basis[new_rank, index].real ** 2 + new_basis[new_rank, index].imag ** 2
            if squared_norm > RANK_TOLERANCE and new_rank < half_size:
                transfer[outcome, new_rank, old_index] = squared_norm**0.5
                for index in range(half_size):
                    new_basis[new_rank, index] *= squared_norm**-0.5
                new_rank += 1
    for new_index in range(new_rank):
        for index in range(half_size):
            basis[new_index, index] = new_basis[new_index, index]
    return int(new_rank)


@jit_inline
def _fill_branch(scratch: _LowRankScratch, first_row: int, rank: int, new_rank: int, outcome: int) -> Lanes:
    """Write a block's new coordinates for ``outcome`` to ``scratch.branches``, and return its probability."""
    probability = broadcast((0.0,))
    for new_index in range(new_rank):
        re = broadcast((0.0,))
        im = broadcast((0.0,))
        for old_index in range(rank):
            entry = scratch.transfer[outcome, new_index, old_index]
            old_re = load(scratch.coordinates, first_row + 2 * old_index)
            old_im = load(scratch.coordinates, first_row + 2 * old_index + 1)
            re = re + (old_re * entry.real - old_im * entry.imag)
            im = im + (old_im * entry.real + old_re * entry.imag)
        store(scratch.branches, 4 * new_index + 2 * outcome, re)
        store(scratch.branches, 4 * new_index + 2 * outcome + 1, im)
        probability = probability + re * re + im * im
    return probability


@jit_inline
def _measure_block(scratch: _LowRankScratch, first_row: int, rank: int, new_rank: int, uniforms: Lanes) -> int:
    """Propagate 16 shots, whose coordinates start at ``first_row``, through one measurement.

    Returns:
        The outcomes that ``uniforms`` select, a bit per lane.
    """
    p_zero = _fill_branch(scratch, first_row, rank, new_rank, np.int64(0))
    p_one = _fill_branch(scratch, first_row, rank, new_rank, np.int64(1))
    threshold = uniforms * (p_zero + p_one)
    p_outcome = select_where_less((threshold, p_one, p_one, p_zero))
    scale = 1.0 / sqrt((p_outcome,))
    for new_index in range(new_rank):
        for part in range(2):
            if_zero = load(scratch.branches, 4 * new_index + part)
            if_one = load(scratch.branches, 4 * new_index + 2 + part)
            selected = select_where_less((threshold, p_one, if_one, if_zero))
            store(scratch.coordinates, first_row + 2 * new_index + part, selected * scale)
    return int(compare_less((threshold, p_one)))


@jit_no_refcount
def _sample_outcomes(
    codes: np.ndarray,
    matrices: np.ndarray,
    trig: np.ndarray,
    seeds: np.ndarray,
    scratch: _LowRankScratch,
    outcomes: np.ndarray,
) -> int:
    """Draw a shot for each of ``seeds``, of shape (blocks, LANE_COUNT), into ``outcomes[qubit, block]`` as lane bits.

    Returns:
        The number of coordinate products per shot.
    """
    basis = scratch.basis
    rows_per_block = 2 * len(basis)
    basis[0, 0] = 1
    for block in range(len(seeds)):
        store(scratch.coordinates, block * rows_per_block, 1.0)
        store(scratch.coordinates, block * rows_per_block + 1, 0.0)
    rank = np.int64(1)
    step = np.int64(0)
    product_count = 0
    while step < len(codes):
        measurement = step
        for vector in range(rank):
            measurement = apply_instructions(
                scratch.basis_parts[vector], codes, step, len(codes), matrices, trig, scratch.gate_scratch
            )
        size = codes[measurement, STATE_SIZE]
        mask = codes[measurement, FIRST_MASK]
        qubit = codes[measurement, MEASURED_QUBIT]
        new_rank = _measure_basis(basis, rank, size, mask, scratch.new_basis, scratch.transfer)
        for block in range(len(seeds)):
            # This is the random number that a trajectory would use, so both methods draw the same bits.
            uniforms = draw_uniform(seeds[block], 2 * measurement)
            outcomes[qubit, block] = _measure_block(scratch, block * rows_per_block, rank, new_rank, uniforms)
        product_count += 2 * rank * new_rank
        rank = new_rank
        step = measurement + 1
    return product_count


def _allocate_scratch(live_qubit_count: int, block_count: int) -> _LowRankScratch:
    max_rank = 2 ** (live_qubit_count - 1)
    basis = np.empty((max_rank, 2 * max_rank), complex)
    return _LowRankScratch(
        basis=basis,
        basis_parts=basis.view(float),
        new_basis=np.empty((max_rank + 1, max_rank), complex),
        transfer=np.empty((2, max_rank + 1, max_rank), complex),
        coordinates=allocate_lanes(2 * max_rank * block_count),
        branches=allocate_lanes(4 * max_rank),
        gate_scratch=np.empty(GATE_SCRATCH_SIZE),
    )


def sample_row(
    instructions: InstructionTable, live_qubit_count: int, qubit_count: int, angles: np.ndarray, seeds: np.ndarray
) -> tuple[np.ndarray, int]:
    """Draw shots of one row of a noiseless circuit.

    Args:
        instructions: The circuit, with every qubit measured.
        live_qubit_count: The maximum number of simultaneously live qubits.
        qubit_count: The number of qubits.
        angles: Shape (columns,).
        seeds: The seed of each shot; shape (shots,).

    Returns:
        The bits in shape (shots, qubits), and the number of products of coordinates that each shot took.
    """
    block_count = count_blocks(len(seeds))
    lane_seeds = np.resize(seeds, (block_count, LANE_COUNT))
    outcomes = np.empty((qubit_count, block_count), "<u2")
    product_count = _sample_outcomes(
        instructions.codes,
        instructions.matrices,
        compute_half_angle_trig(angles),
        lane_seeds,
        _allocate_scratch(live_qubit_count, block_count),
        outcomes,
    )
    bits = np.unpackbits(outcomes.view(np.uint8), axis=1, count=len(seeds), bitorder="little")
    return bits.T, product_count
