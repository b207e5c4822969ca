"""The resources that sampler rows use of each of IBM's job limits.

A *resource vector* has one float for each item of ``job_limits.JOB_LIMITS``, in that order.
"""

from bisect import bisect_left
from collections import Counter
from typing import NamedTuple

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import Qubit

from qnngp_pl.backends.ibm.job_limits import JOB_LIMITS, SHOTS_PER_RANDOMIZATION
from qnngp_pl.backends.qiskit_circuits import build_native_circuit, build_target
from qnngp_pl.backends.remote.cost_model import DEFAULT_EXECUTION_SECONDS
from qnngp_pl.backends.sampler_rows import SamplerRows
from qnngp_pl.circuits.circuit import Circuit
from qnngp_pl.circuits.noise import TWIRL_PULSE_COUNT
from qnngp_pl.hardware.chip import Chip
from qnngp_pl.utils.caching import cache_on_first_argument

ONE_QUBIT_INSTRUCTIONS = {"rz": 1, "sx": 2, "x": 2, "measure": 10, "barrier": 0}
"""The control instructions that each operation takes on its qubit, from IBM's guide "Job limits"."""

INIT_INSTRUCTIONS = 50
"""The instructions that initialize a qubit, from the same guide."""

COUPLER_INSTRUCTIONS = 5
"""The instructions that a two-qubit gate takes on each of its qubits, from the same guide."""

DECOUPLING_INSTRUCTIONS = 7
"""An allowance at each two-qubit gate for dynamical decoupling: two X gates and the three delays around them."""

CIRCUIT_BYTES = 4000
"""An allowance for the part of an encoded circuit that does not grow with its gates."""

GATE_BYTES = 30
"""An allowance for each gate of an encoded circuit, once compressed."""

ROW_BYTES = 8
"""An allowance for each row of angles, however well it compresses."""

NEW_ANGLE_BYTES = 11
"""A random angle hardly compresses, and its 8 bytes grow by a third in base64."""

REPEATED_ANGLE_BYTES = 0.3
"""An angle that is the same as in the row before compresses to nearly nothing."""

SHIFTED_ANGLE_BYTES = 24
"""A shifted angle is new, and also interrupts the repeated angles around it."""

ZLIB_WINDOW_ANGLES = 4000
"""The client compresses angles with zlib, which finds a repeated row only within 32 KiB."""

DEFAULT_REPETITION_DELAY = 250e-6
"""The part of ``DEFAULT_EXECUTION_SECONDS`` that is the delay between shots. A shorter delay saves the difference."""

TWIRL_RZ_GATES = 3
"""The RZ gates around each group of ``TWIRL_PULSE_COUNT``."""

SAMPLEX_BYTES_PER_LAYER = 10_000
SAMPLEX_BYTES_PER_GATE = 250
"""Allowances for the uncompressed graph that draws a twirled circuit's angles: for each layer and each gate."""


class CircuitResources(NamedTuple):
    """The resources that a circuit uses on a chip, in the terms of IBM's limits.

    Attributes:
        two_qubit_gate_count: The number of native two-qubit gates.
        rz_gate_count: The number of RZ gates.
        sx_gate_count: The number of SX and X gates.
        instruction_count: The control instructions on the busiest qubit.
        execution_seconds: The estimated QPU time of one shot.
        payload_bytes: The size of the unflipped and the flipped circuit together, without their rows of angles.
        layer_count: The number of layers of two-qubit gates.
    """

    two_qubit_gate_count: int
    rz_gate_count: int
    sx_gate_count: int
    instruction_count: int
    execution_seconds: float
    payload_bytes: int
    layer_count: int


@cache_on_first_argument
def compute_circuit_resources(circuit: Circuit, chip: Chip) -> CircuitResources:
    """Compute the resources of the flipped form of ``circuit``, which is the larger of the two."""
    flipped = build_native_circuit(circuit, chip, spans_chip=True).flipped_circuit
    gate_counts = flipped.count_ops()
    duration = flipped.estimate_duration(build_target(chip, range(len(chip.qubits))))
    circuit_bytes = CIRCUIT_BYTES + GATE_BYTES * len(flipped.data) + NEW_ANGLE_BYTES * circuit.column_count
    min_seconds = DEFAULT_EXECUTION_SECONDS - max(DEFAULT_REPETITION_DELAY - chip.repetition_delay, 0)
    return CircuitResources(
        two_qubit_gate_count=gate_counts.get(chip.gate, 0),
        rz_gate_count=gate_counts.get("rz", 0),
        sx_gate_count=gate_counts.get("sx", 0) + gate_counts.get("x", 0),
        instruction_count=_count_max_qubit_instructions(flipped),
        execution_seconds=max(min_seconds, chip.repetition_delay + duration),
        payload_bytes=2 * circuit_bytes,
        layer_count=flipped.depth(lambda instruction: instruction.name == chip.gate),
    )


def estimate_twirled_resources(rows: SamplerRows, chip: Chip, row_count: int) -> np.ndarray:
    """Return an upper estimate of the resources of a twirled PUB of ``row_count`` rows.

    Each randomization counts as a row.
    """
    circuit = rows.task.circuit
    untwirled = compute_circuit_resources(circuit, chip)
    twirl_layer_count = untwirled.layer_count + 1
    twirl_count = circuit.qubit_count * twirl_layer_count
    randomization_count = row_count * rows.shots // SHOTS_PER_RANDOMIZATION
    twirl_instructions = (
        TWIRL_PULSE_COUNT * ONE_QUBIT_INSTRUCTIONS["sx"] + TWIRL_RZ_GATES * ONE_QUBIT_INSTRUCTIONS["rz"]
    )
    gate_count = untwirled.two_qubit_gate_count + untwirled.rz_gate_count + untwirled.sx_gate_count + twirl_count
    samplex_bytes = SAMPLEX_BYTES_PER_LAYER * twirl_layer_count + SAMPLEX_BYTES_PER_GATE * gate_count
    by_limit = {
        "payload bytes": samplex_bytes + _estimate_pattern_bytes(rows).mean() * row_count,
        "two-qubit gates": randomization_count * untwirled.two_qubit_gate_count,
        "rz gates": randomization_count * twirl_count * TWIRL_RZ_GATES,
        "sx gates": randomization_count * twirl_count * TWIRL_PULSE_COUNT,
        "instructions on one qubit": (
            randomization_count * (untwirled.instruction_count + twirl_layer_count * twirl_instructions)
        ),
    }
    return np.array([by_limit.get(limit_name, 0) for limit_name in JOB_LIMITS], float)


def _count_max_qubit_instructions(circuit: QuantumCircuit) -> int:
    """Return the maximum number of control instructions that a native circuit takes on one qubit."""
    by_qubit: Counter[Qubit] = Counter()
    for operation in circuit.data:
        instruction_count = ONE_QUBIT_INSTRUCTIONS.get(operation.name, COUPLER_INSTRUCTIONS + DECOUPLING_INSTRUCTIONS)
        for qubit in operation.qubits:
            by_qubit[qubit] += instruction_count
    return INIT_INSTRUCTIONS + max(by_qubit.values())


def get_limit_index(limit_name: str) -> int:
    """Return the index of ``limit_name`` in a resource vector."""
    return list(JOB_LIMITS).index(limit_name)


def get_limit_vector() -> np.ndarray:
    """Return the resource vector of a job that is at every limit."""
    return np.array(list(JOB_LIMITS.values()), float)


class TaskResources:
    """The resources of any range of a task's sampler rows, computed from one repeat of their pattern.

    Attributes:
        overhead: The resources of the task's circuits, counted once in each job that holds any of its rows.
    """

    def __init__(self, rows: SamplerRows, chip: Chip) -> None:
        """Compute the cumulative resources of the pattern of ``rows`` on ``chip``."""
        circuit_resources = compute_circuit_resources(rows.task.circuit, chip)
        self._rows = rows
        self.overhead = np.zeros(len(JOB_LIMITS))
        self.overhead[get_limit_index("payload bytes")] = circuit_resources.payload_bytes
        # Element k is the resource vector of the pattern's first k elements.
        running_totals = np.cumsum(_compute_pattern_resources(rows, circuit_resources), axis=0)
        self._cumulative_resources = np.vstack([np.zeros(len(JOB_LIMITS)), running_totals])

    def sum_rows(self, start: int, stop: int) -> np.ndarray:
        """Return the resource vector of the rows in ``range(start, stop)``, without ``overhead``."""
        start_pattern, start_offset = divmod(start, self._rows.pattern_length)
        stop_pattern, stop_offset = divmod(stop, self._rows.pattern_length)
        whole_patterns = (stop_pattern - start_pattern) * self._cumulative_resources[-1]
        return whole_patterns + self._cumulative_resources[stop_offset] - self._cumulative_resources[start_offset]

    def find_max_stop(self, start: int, capacity: np.ndarray) -> int:
        """Return the largest ``stop`` for which the rows from ``start`` fit ``capacity``, or ``start`` if none does."""

        def exceeds_capacity(stop: int) -> bool:
            return bool((self.sum_rows(start, stop) > capacity).any())

        stops = range(start + 1, self._rows.row_count + 1)
        return start + bisect_left(stops, True, key=exceeds_capacity)


def _compute_pattern_resources(rows: SamplerRows, circuit_resources: CircuitResources) -> np.ndarray:
    """Return the resource vector of each pattern element, shape (pattern length, limits)."""
    by_limit: dict[str, float | np.ndarray] = {
        "executions": rows.shots,
        "payload bytes": _estimate_pattern_bytes(rows),
        "angles": rows.task.circuit.column_count,
        "two-qubit gates": circuit_resources.two_qubit_gate_count,
        "rz gates": circuit_resources.rz_gate_count,
        "sx gates": circuit_resources.sx_gate_count,
        "instructions on one qubit": circuit_resources.instruction_count,
        "QPU seconds": rows.shots * circuit_resources.execution_seconds,
    }
    resources = np.empty((rows.pattern_length, len(JOB_LIMITS)))
    for column, limit_name in enumerate(JOB_LIMITS):
        resources[:, column] = by_limit[limit_name]
    return resources


def _estimate_pattern_bytes(rows: SamplerRows) -> np.ndarray:
    """Return an upper estimate of the compressed size of the angles of each pattern element."""
    angle_count = rows.task.circuit.column_count
    new_row_bytes = NEW_ANGLE_BYTES * angle_count
    if angle_count > ZLIB_WINDOW_ANGLES:
        return np.full(rows.pattern_length, new_row_bytes)

    sizes = np.full(rows.pattern_length, REPEATED_ANGLE_BYTES * angle_count + ROW_BYTES)

    # A spec's shifted angles are new only in its first row.
    shifted_angle_counts = np.array([len(spec.shifted_columns) for spec in rows.task.specs])
    spec_indices, first_indices = np.unique(rows.pattern_spec_indices, return_index=True)
    sizes[first_indices] += SHIFTED_ANGLE_BYTES * shifted_angle_counts[spec_indices]

    # Unflipped and flipped rows are sent in separate PUBs, so every angle is new in the first row of each kind.
    sizes[0] += new_row_bytes
    if rows.pattern_flips.any():
        sizes[rows.pattern_flips.argmax()] += new_row_bytes
    return sizes
