"""Exact expectation values and derivatives, each term from its own light cone."""

import math
import threading
from functools import lru_cache

import numpy as np

from qnngp_pl import limits
from qnngp_pl.circuits.gates import GateKind, build_fixed_kind, build_pauli_matrix
from qnngp_pl.circuits.measured_circuit import MeasuredCircuit
from qnngp_pl.simulation.cost_constants import PASSES_PER_GRADIENT
from qnngp_pl.simulation.engine import EngineWorkload
from qnngp_pl.simulation.engine_selection import EngineSelection, EngineSelector
from qnngp_pl.simulation.jit.simd import LANE_COUNT
from qnngp_pl.utils.caching import cache_on_first_argument
from qnngp_pl.utils.progress import log_progress

CLIFFORD_ANGLE_STEP = np.pi / 2
"""A Pauli rotation by a multiple of this angle is a Clifford gate."""

CLIFFORD_ANGLE_TOLERANCE = 1e-14
"""An angle within this tolerance of a multiple of π/2 is treated as that multiple."""

WORKLOAD_GROWTH_FACTOR = 4
"""Engines are selected again whenever the row count or the call count has grown by this factor."""

CHUNK_SECONDS = 2.0
"""Approximate duration of one chunk of a long call, so that progress can be logged between chunks."""

_FLOAT_BYTES = 8.0
"""The size of one value or derivative."""


@lru_cache
def _build_clifford_kind(axis: str, multiple: int) -> GateKind:
    """Return the fixed gate that equals a rotation about ``axis`` by ``multiple`` times π/2."""
    half_angle = multiple * CLIFFORD_ANGLE_STEP / 2
    pauli = build_pauli_matrix(axis)
    return build_fixed_kind(np.cos(half_angle) * np.eye(len(pauli)) - 1j * np.sin(half_angle) * pauli)


def _round_up_workload(count: int) -> int:
    """Round ``count`` up to a power of ``WORKLOAD_GROWTH_FACTOR``."""
    return int(WORKLOAD_GROWTH_FACTOR ** math.ceil(math.log(count, WORKLOAD_GROWTH_FACTOR)))


class Simulator:
    """Computes a measured circuit's exact values and derivatives with the fastest engines for the workload.

    The number of calls so far is the estimate of the number to come. A first call therefore compiles little, and a
    long training converges to the engines that run fastest.

    Attributes:
        measured_circuit: The circuit, its observables and its trainable columns.
    """

    def __init__(self, measured_circuit: MeasuredCircuit) -> None:
        self.measured_circuit = measured_circuit
        self._call_count = 0
        self._selection_lock = threading.Lock()
        self._small_graph_selection = self._get_selector(()).select_small_graphs()

    def compute_values(self, angles: np.ndarray) -> np.ndarray:
        """Return the expectation values at ``angles`` of shape (rows, columns), in shape (rows, observables)."""
        values, _ = self._run_engines(angles, entry_count=0)
        return values

    def compute_derivatives(self, angles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the expectation values and the Jacobian entries at ``angles``.

        The entries have shape (rows, entries), in the order of ``MeasuredCircuit.jacobian_entries``.
        """
        return self._run_engines(angles, entry_count=len(self.measured_circuit.jacobian_entries.observable_indices))

    def _find_clifford_angles(self, angles: np.ndarray) -> tuple[tuple[int, int], ...]:
        """Return (column, multiple modulo 4) for each non-trainable column that is one multiple of π/2 in all rows."""
        multiples = np.round(angles[0] / CLIFFORD_ANGLE_STEP)
        columns = np.flatnonzero(np.abs(angles[0] - multiples * CLIFFORD_ANGLE_STEP) < CLIFFORD_ANGLE_TOLERANCE)
        is_constant = (angles[:, columns] == angles[0, columns]).all(axis=0)
        columns = np.setdiff1d(columns[is_constant], self.measured_circuit.trainable_columns)
        return tuple(zip(columns.tolist(), (multiples[columns] % 4).astype(int).tolist(), strict=True))

    @cache_on_first_argument
    def _get_selector(self, clifford_angles: tuple[tuple[int, int], ...]) -> EngineSelector:
        axes = {}
        if clifford_angles:
            axes = {gate.column: gate.kind.axis for gate in self.measured_circuit.circuit.gates if gate.kind.axis}
        kinds = {
            column: _build_clifford_kind(axes[column], multiple)
            for column, multiple in clifford_angles
            if column in axes
        }
        return EngineSelector(self.measured_circuit, kinds)

    @cache_on_first_argument
    def _get_selection(self, clifford_angles: tuple[tuple[int, int], ...], workload: EngineWorkload) -> EngineSelection:
        return self._get_selector(clifford_angles).select_engines(workload)

    def select_engines(self, angles: np.ndarray, pass_count: int) -> EngineSelection:
        """Count one call, and return the engines for it at ``angles``.

        Raises:
            LimitError: If a light cone is too wide for every engine.
        """
        if self._small_graph_selection is not None:
            return self._small_graph_selection
        with self._selection_lock:
            self._call_count += 1
            workload = EngineWorkload(_round_up_workload(len(angles)), _round_up_workload(self._call_count), pass_count)
            return self._get_selection(self._find_clifford_angles(angles), workload)

    def _run_engines(self, angles: np.ndarray, entry_count: int) -> tuple[np.ndarray, np.ndarray]:
        row_count = len(angles)
        observable_count = self.measured_circuit.observables.observable_count
        limits.check_memory(
            f"the results of {row_count:,} rows", _FLOAT_BYTES * row_count * (observable_count + entry_count)
        )
        angles = np.require(angles, float, ["C", "W"])
        values = np.zeros((row_count, observable_count))
        derivatives = np.zeros((row_count, entry_count))
        if not row_count:
            return values, derivatives

        chunks = []
        chunk_seconds: list[float] = []
        for engine, seconds in self.select_engines(angles, PASSES_PER_GRADIENT if entry_count else 1).items():
            chunk_count = min(math.ceil(seconds / CHUNK_SECONDS + 1e-9), math.ceil(row_count / LANE_COUNT))
            rows_per_chunk = math.ceil(row_count / chunk_count / LANE_COUNT) * LANE_COUNT
            chunks += [(engine, slice(start, start + rows_per_chunk)) for start in range(0, row_count, rows_per_chunk)]
            chunk_seconds += [seconds / chunk_count] * (len(chunks) - len(chunk_seconds))
        for engine, row_slice in log_progress(chunks, "Simulating", chunk_seconds):
            engine.accumulate_results(angles[row_slice], values[row_slice], derivatives[row_slice])
        return values, derivatives


@cache_on_first_argument
def get_simulator(measured_circuit: MeasuredCircuit) -> Simulator:
    """Return the simulator of ``measured_circuit``, cached per object."""
    return Simulator(measured_circuit)
