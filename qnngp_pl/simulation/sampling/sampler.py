"""True joint shots in time linear in the width: each qubit is measured, and leaves the state, after its last gate.

Costs are in units of one amplitude update in one lane. Their factors are in ``cost_constants``.
"""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np

from qnngp_pl import limits
from qnngp_pl.circuits.circuit import Circuit
from qnngp_pl.circuits.gate_order import compute_gate_order_cost, find_best_gate_order
from qnngp_pl.exceptions import LimitError
from qnngp_pl.simulation.cost_constants import (
    FULL_STATE_ROW_COST,
    LOW_RANK_BASIS_COST,
    LOW_RANK_MEASUREMENT_COST,
    LOW_RANK_ROW_COST,
    SCALAR_UPDATE_COST,
    STEPS_PER_UPDATE,
)
from qnngp_pl.simulation.jit.parallel import run_in_parallel
from qnngp_pl.simulation.jit.simd import DISCARDED_BITS, FRACTION_BITS, LANE_COUNT, count_blocks
from qnngp_pl.simulation.sampling import low_rank, trajectories
from qnngp_pl.simulation.sampling.mps import MPSSampler
from qnngp_pl.simulation.statevector.gates import QUBIT_DIMENSION, StateVectorProgram
from qnngp_pl.simulation.statevector.instructions import encode_gates
from qnngp_pl.utils.caching import cache_on_first_argument
from qnngp_pl.utils.progress import log_progress
from qnngp_pl.utils.rng import SPLITMIX_STEP, mix_bits

MIN_MPS_LIVE_QUBITS = 6
"""Number of live qubits below which a matrix product state is never the fastest method."""

MIN_TOTAL_LANES = 4 * LANE_COUNT
"""Number of lanes over which the shots of a few rows are distributed, to fill the lanes and use several threads."""


_SEED_BYTES = 8.0
"""The size of a shot's seed, which is held beside its byte per qubit."""


class ShotSampler:
    """A circuit compiled for shots. Each shot has its own random stream, made from its row's key and its number.

    Shots come from the cheapest of four methods: a whole state vector per row (few qubits), ``mps`` (deep
    noiseless chains), ``low_rank`` (many noiseless shots per row) or ``trajectories`` (anything). The last two draw the
    same bits.

    Attributes:
        circuit: The circuit. Every qubit is measured in Z at its end.
        live_qubit_count: The maximum number of simultaneously live qubits.
        trajectory_cost: The cost of one shot as a trajectory.

    Raises:
        LimitError: If too many qubits are alive at once, and no other method is possible.
    """

    def __init__(self, circuit: Circuit) -> None:
        self.circuit = circuit
        events = find_best_gate_order([gate.qubits for gate in circuit.gates], circuit.qubit_count, QUBIT_DIMENSION)
        self.live_qubit_count, self.trajectory_cost = compute_gate_order_cost(events, QUBIT_DIMENSION)
        self._full_state_program: StateVectorProgram | None = None
        if circuit.qubit_count <= limits.MAX_STATE_QUBITS and not circuit.readout_errors and not circuit.noise_rates:
            self._full_state_program = StateVectorProgram(circuit.gates, circuit.qubit_count)
        self._mps_sampler = MPSSampler.from_circuit(circuit) if self.live_qubit_count >= MIN_MPS_LIVE_QUBITS else None
        if self.live_qubit_count > limits.MAX_LIVE_QUBITS and not self._full_state_program and not self._mps_sampler:
            raise LimitError(
                f"joint shots of this circuit keep {self.live_qubit_count} qubits alive at once, and the limit is "
                f"{limits.MAX_LIVE_QUBITS}. Alternatives: fewer layers, a narrower lattice, no shots, or an "
                f"expectation value with over {limits.NORMAL_APPROXIMATION_SHOTS} shots"
            )
        self._instructions = encode_gates(
            circuit.gates, events if self.live_qubit_count <= limits.MAX_LIVE_QUBITS else [], measure=True
        )
        self._rates = np.array(circuit.noise_rates, float)

    def sample_bits(
        self, angles: np.ndarray, keys: np.ndarray, shot_count: int, flip_readout: bool = True, first_shot: int = 0
    ) -> np.ndarray:
        """Draw shots of each row.

        Args:
            angles: Shape (rows, columns).
            keys: A 64-bit key for each row's random streams.
            shot_count: The number of shots per row.
            flip_readout: Whether odd shots are inverted before and after readout, which cancels the readout's bias.
            first_shot: The index of the first shot, so that a long series can be drawn in chunks.

        Returns:
            Zeros and ones of shape (rows, shots, qubits).
        """
        row_count = len(angles)
        qubit_count = self.circuit.qubit_count
        limits.check_memory(
            f"{shot_count:,} shots of {row_count:,} rows", (qubit_count + _SEED_BYTES) * row_count * shot_count
        )
        angles = np.require(angles, float, ["C", "W"])
        shot_indices = np.arange(first_shot, first_shot + shot_count, dtype=np.uint64)
        seeds = mix_bits(keys[:, None] + shot_indices * np.uint64(SPLITMIX_STEP))
        bits = np.empty((row_count, shot_count, qubit_count), np.uint8)
        readout_errors = self._build_readout_errors(flip_readout, first_shot)
        cost_by_method: dict[Callable[[np.ndarray, np.ndarray, np.ndarray], None], float] = {
            partial(self._draw_trajectories, readout_errors=readout_errors): self._estimate_trajectory_cost(shot_count),
            self._draw_low_rank: self._estimate_low_rank_cost(shot_count),
        }
        if self._full_state_program:
            cost_by_method[partial(_draw_from_states, self._full_state_program)] = (
                SCALAR_UPDATE_COST * self._full_state_program.update_count + FULL_STATE_ROW_COST
            )
        if self._mps_sampler:
            cost_by_method[partial(_draw_from_mps, self._mps_sampler)] = self._mps_sampler.estimate_cost(shot_count)
        draw_shots = min(cost_by_method, key=cost_by_method.__getitem__)
        draw_shots(angles, seeds, bits)
        return bits

    def _estimate_trajectory_cost(self, shot_count: int) -> float:
        return shot_count * self.trajectory_cost if self.live_qubit_count <= limits.MAX_LIVE_QUBITS else np.inf

    @cached_property
    def _low_rank_product_count(self) -> float:
        """Products of coordinates in one low-rank shot at generic angles. Infinite if that method does not apply."""
        circuit = self.circuit
        if circuit.readout_errors or circuit.noise_rates or self.live_qubit_count > low_rank.MAX_LIVE_QUBITS:
            return np.inf
        generic_angles = np.random.default_rng(0).uniform(0, 2 * np.pi, circuit.column_count)
        one_seed = np.zeros(1, np.uint64)
        _, product_count = low_rank.sample_row(
            self._instructions, self.live_qubit_count, circuit.qubit_count, generic_angles, one_seed
        )
        return product_count

    def _estimate_low_rank_cost(self, shot_count: int) -> float:
        if shot_count < low_rank.MIN_SHOTS:
            return np.inf
        product_count = self._low_rank_product_count
        qubit_count = self.circuit.qubit_count
        typical_rank = np.sqrt(product_count / qubit_count)
        gate_cost = SCALAR_UPDATE_COST * self.trajectory_cost * typical_rank
        orthogonalization_cost = LOW_RANK_BASIS_COST * product_count * QUBIT_DIMENSION**self.live_qubit_count
        setup_cost = gate_cost + orthogonalization_cost + LOW_RANK_ROW_COST
        cost_per_shot = product_count + LOW_RANK_MEASUREMENT_COST * qubit_count
        return float(setup_cost * max(shot_count / low_rank.SHOTS_PER_CHUNK, 1) + shot_count * cost_per_shot)

    def _draw_low_rank(self, angles: np.ndarray, seeds: np.ndarray, bits: np.ndarray) -> None:
        """Fill ``bits`` by the low-rank method, a row at a time."""
        row_count, shot_count, qubit_count = bits.shape

        def draw_rows(start: int, stop: int) -> None:
            for row in range(start, stop):
                for first_shot in range(0, shot_count, low_rank.SHOTS_PER_CHUNK):
                    shot_slice = slice(first_shot, first_shot + low_rank.SHOTS_PER_CHUNK)
                    bits[row, shot_slice], _ = low_rank.sample_row(
                        self._instructions, self.live_qubit_count, qubit_count, angles[row], seeds[row, shot_slice]
                    )

        run_in_parallel(row_count, self.trajectory_cost * shot_count, draw_rows)

    def _build_readout_errors(self, flip_readout: bool, first_shot: int) -> np.ndarray:
        """Return ``NoisyInstructionTable.readout_errors``, with shot parity counted from ``first_shot``."""
        by_outcome = np.array(self.circuit.readout_errors, float).reshape(-1, 2)
        readout_errors = by_outcome[:, None].repeat(2, axis=1)
        if flip_readout:
            inverted_parity = 1 - first_shot % 2
            readout_errors[:, inverted_parity] = by_outcome[:, ::-1]
        return readout_errors

    def _draw_trajectories(
        self, angles: np.ndarray, seeds: np.ndarray, bits: np.ndarray, readout_errors: np.ndarray
    ) -> None:
        """Fill ``bits`` with a trajectory for each shot."""
        row_count, shot_count, qubit_count = bits.shape
        noisy_instructions = trajectories.NoisyInstructionTable(
            self._instructions.codes, self._instructions.matrices, self._rates, readout_errors
        )
        target_lanes_per_row = max(1, MIN_TOTAL_LANES // max(row_count, 1))
        lanes_per_row = min(shot_count, target_lanes_per_row)

        def run_blocks(first_block: int, stop_block: int) -> None:
            scratch = trajectories.TrajectoryScratch.from_sizes(self.live_qubit_count, angles.shape[1], qubit_count)
            trajectories.run_blocks(
                noisy_instructions, angles, seeds, first_block, stop_block, lanes_per_row, scratch, bits
            )

        steps_per_block = STEPS_PER_UPDATE * self.trajectory_cost * shot_count / lanes_per_row
        run_in_parallel(count_blocks(row_count * lanes_per_row), steps_per_block, run_blocks)


def _draw_from_states(program: StateVectorProgram, angles: np.ndarray, seeds: np.ndarray, bits: np.ndarray) -> None:
    """Fill ``bits`` by drawing basis states from each row's whole state vector, with one random number per shot."""
    bit_of_qubit = np.argsort(program.instructions.final_qubits)

    def draw_rows(start: int, stop: int) -> None:
        for row in range(start, stop):
            cumulative = np.cumsum(np.abs(program.compute_state(angles[row])) ** 2)
            uniforms = (seeds[row] >> np.uint64(DISCARDED_BITS)) * 2.0**-FRACTION_BITS
            indices = np.searchsorted(cumulative, uniforms * cumulative[-1], side="right")
            index_bytes = indices.astype("<u4")[:, None].view(np.uint8)
            index_bits = np.unpackbits(index_bytes, axis=1, bitorder="little")
            bits[row] = index_bits[:, bit_of_qubit]

    run_in_parallel(len(angles), program.update_count, draw_rows)


def _draw_from_mps(mps_sampler: MPSSampler, angles: np.ndarray, seeds: np.ndarray, bits: np.ndarray) -> None:
    """Fill ``bits`` a row at a time. BLAS parallelizes each row."""
    for row in log_progress(range(len(angles)), "Drawing shots"):
        bits[row] = mps_sampler.sample_row(angles[row], seeds[row])


@cache_on_first_argument
def get_sampler(circuit: Circuit) -> ShotSampler:
    """Return the sampler of ``circuit``, compiled once per circuit object."""
    return ShotSampler(circuit)


@cache_on_first_argument
def is_sampling_feasible(circuit: Circuit) -> bool:
    """Return whether joint shots of ``circuit`` are within the limits."""
    try:
        get_sampler(circuit)
    except LimitError:
        return False
    return True
