"""The backend base class, and the types of its tasks and results."""

import secrets
import threading
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from qnngp_pl.backends.registry import BackendCapabilities
from qnngp_pl.circuits.circuit import Circuit, Observables
from qnngp_pl.circuits.measured_circuit import MeasuredCircuit
from qnngp_pl.exceptions import InputError
from qnngp_pl.hardware.chip import Chip
from qnngp_pl.simulation.sampling.moments import compute_power_sums, estimate_moments
from qnngp_pl.simulation.sampling.multinomial import has_few_outcomes
from qnngp_pl.utils.rng import RandomStream, StreamPurpose

if TYPE_CHECKING:
    from pennylane.tape import QuantumScript

CHUNK_BYTES = 2**24
"""The approximate size of a chunk of unpacked bits, which take one byte each."""

type ShotCount = Any
"""An integer shot count, which may exceed 64 bits; an array of one per row; or None for exact values."""

type ExecutionResult = Any
"""The ``ShotMoments`` of a spec's observables, or its bits in shape (rows, shots, qubits) if it has none.

A spec with ``is_raw`` gets ``RawShots``.
"""


class RawShots(NamedTuple):
    """Every shot of one ``ExecutionSpec``, with readout flips undone.

    Attributes:
        packed_bits: shape (rows, shots, bytes). Qubit 0 is the lowest bit of the first byte
        job_ids: the id of the job that ran each row's first shot, or "" on a simulator
    """

    packed_bits: np.ndarray
    job_ids: np.ndarray

    @classmethod
    def from_chunks(cls, chunks: Iterable[np.ndarray]) -> Self:
        """Pack the bits of consecutive rows, each chunk in shape (rows, shots, qubits)."""
        packed_bits = np.concatenate([np.packbits(bits, axis=-1, bitorder="little") for bits in chunks])
        return cls(packed_bits, np.full(len(packed_bits), ""))


def unpack_bits(packed_bits: np.ndarray, qubit_count: int) -> np.ndarray:
    """Unpack ``RawShots.packed_bits``, or a slice of it, so that the last axis indexes qubits."""
    return np.unpackbits(packed_bits, axis=-1, count=qubit_count, bitorder="little")


def iterate_row_chunks(row_count: int, shots: int, qubit_count: int) -> Iterator[slice]:
    """Yield slices of rows whose unpacked bits take about ``CHUNK_BYTES``."""
    chunk_size = max(1, CHUNK_BYTES // (shots * qubit_count))
    return (slice(start, start + chunk_size) for start in range(0, row_count, chunk_size))


class ShotApproximationRule(NamedTuple):
    """The thresholds above which the light-cone simulator approximates shots instead of sampling each one.

    Attributes:
        max_sampled_shots: up to this shot count per row, every shot is sampled
        min_sampled_shots: the minimum number of sampled shots in an approximation
        max_table_parities: observables determined by at most this many parities get exact counts, with no approximation
        is_normal_allowed: whether means that are too wide for joint shots may be drawn from a normal distribution
    """

    max_sampled_shots: float
    min_sampled_shots: int
    max_table_parities: int
    is_normal_allowed: bool = True

    def is_approximated(self, spec: ExecutionSpec) -> bool:
        """Return whether the shots of ``spec`` may be approximated by rescaling fewer sampled shots."""
        if spec.observables is None or spec.shots is None or np.max(spec.shots) <= self.max_sampled_shots:
            return False
        return not has_few_outcomes(spec.observables.words, self.max_table_parities)


ENSEMBLE_SHOT_RULE = ShotApproximationRule(max_sampled_shots=256, min_sampled_shots=32, max_table_parities=4)
"""The rule for ensembles, whose millions of rows each measure an observable with many terms."""


class ExecutionSpec(NamedTuple):
    """The shots, observables and parameter shift with which each row of a task is run.

    Attributes:
        shots: the shot count of each row
        observables: the observables whose moments are returned, or None for the bits. Sampling requires Z words
        shifted_columns: the angles that ``shift`` is added to
        shift: in radians
        is_raw: whether the result is ``RawShots``. They are sampled as they would be for ``observables``
    """

    shots: ShotCount
    observables: Observables | None
    shifted_columns: np.ndarray = np.zeros(0, np.int64)
    shift: float = 0.0
    is_raw: bool = False

    @property
    def has_readout_flips(self) -> bool:
        """Whether half the shots are read out inverted, which cancels the readout's bias.

        For words of a single qubit, the bias cancels between two shifts anyway.
        """
        if not self.shift or self.observables is None:
            return True
        measured_qubits = self.observables.flat_arrays.qubits
        return len(measured_qubits) > len(self.observables.words)

    def apply_shift(self, angles: np.ndarray) -> np.ndarray:
        """Return ``angles``, of shape (rows, columns), with ``shift`` added to ``shifted_columns``."""
        if not self.shift:
            return angles
        offsets = np.zeros(angles.shape[1])
        offsets[self.shifted_columns] = self.shift
        return angles + offsets

    def reduce_bits(self, chunks: Iterable[np.ndarray]) -> ExecutionResult:
        """Return the result for the bits of consecutive rows, each chunk in shape (rows, shots, qubits)."""
        if self.is_raw:
            return RawShots.from_chunks(chunks)
        if self.observables is None:
            return np.concatenate(list(chunks))
        return estimate_moments(
            np.concatenate([compute_power_sums(bits, self.observables) for bits in chunks]), self.shots
        )


class ExecutionTask(NamedTuple):
    """Rows of angles for one circuit, each run with every spec.

    Attributes:
        circuit: the circuit to run
        angles: shape (rows, columns)
        specs: the shots, observables and shift of each execution of a row
        stream: the source of simulated shots. On hardware it distinguishes a repeated request from a resumed one
        first_row_index: the index of the first row in ``stream``
        rows_per_network: the rows per network, or 0 if the rows are not those of networks
        approximation_rule: when a simulator may approximate shots
    """

    circuit: Circuit
    angles: np.ndarray
    specs: Sequence[ExecutionSpec]
    stream: RandomStream
    first_row_index: int = 0
    rows_per_network: int = 0
    approximation_rule: ShotApproximationRule = ENSEMBLE_SHOT_RULE


def count_total_executions(tasks: Sequence[ExecutionTask]) -> int:
    """Return the requested shot count over all rows and specs. An exact spec counts as 0."""
    total = 0
    for task in tasks:
        for spec in task.specs:
            total += len(task.angles) * (spec.shots or 0)
    return total


_CALL_COUNT_LOCK = threading.Lock()
"""Guards the call count of every backend. It is global, so that backends can be pickled."""


class Backend:
    """Runs circuits. To train on a device of your own, override ``sample_bits`` and pass an instance as ``device``.

    Args:
        chip: the calibration that gives the layout, and on a simulator the noise
        seed: makes simulated shots repeatable

    Example:
        >>> class ZeroBackend(qg.Backend):
        ...     def sample_bits(self, tape, rng):
        ...         return np.zeros((tape.shots.total_shots, len(tape.wires)), int)
        >>> ansatz = qg.brick_wall(4, 2).with_normalization(4)
        >>> qg.sample(ansatz, ansatz.random_weights(), [0.5], device=ZeroBackend(), shots=8).tolist()
        [[1.0]]
    """

    name = "custom"
    """Its name in messages, and in the registry if a config can name it."""

    capabilities = BackendCapabilities()
    """The features that it supports. The default is sampling only, in one thread."""

    provider: Any = None
    """The ``Provider`` of a paid backend, with its prices, budget and open jobs. None for a simulator."""

    max_executions: float = np.inf
    """The maximum shot count of one call, summed over rows."""

    shot_multiple = 1
    """The number that shot counts must be multiples of."""

    def __init__(self, chip: Chip | None = None, seed: int | None = None) -> None:
        """Initialize the backend with a calibration and a seed."""
        self.chip = chip
        self._seed = seed
        self._call_count = 0

    def compute_derivatives(
        self, measured_circuit: MeasuredCircuit, angles: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the values (rows, observables) and the Jacobian entries (rows, entries), computed in one pass.

        Only a backend with ``capabilities.has_exact_derivatives`` implements this.
        """
        raise NotImplementedError

    def count_executions(self, tasks: Sequence[ExecutionTask]) -> float:
        """Return the total shot count that running ``tasks`` takes."""
        return count_total_executions(tasks)

    def create_stream(self) -> RandomStream:
        """Return a random stream that this backend has not returned before."""
        if self._seed is None:
            # New entropy for every call, so that copies of the backend in other processes draw other shots.
            return RandomStream(secrets.randbits(128), (StreamPurpose.DEVICE,))
        with _CALL_COUNT_LOCK:
            self._call_count += 1
            return RandomStream(self._seed, (StreamPurpose.DEVICE, self._call_count - 1))

    def check_circuit(self, circuit: Circuit, shots: float | None) -> None:
        """Raise an error if ``circuit`` cannot run with at least ``shots`` shots, or exactly if that is None.

        ``shots`` is infinite if the circuit will be sampled but the shot count is not known yet.
        """
        if not shots and not self.capabilities.has_exact_values:
            raise InputError(f"the {self.name} backend has no exact values: set shots")

    def sample_bits(self, tape: QuantumScript, rng: np.random.Generator) -> np.ndarray:
        """Execute ``tape``, and return its samples as 0s and 1s in shape (shots, qubits).

        Args:
            tape: one- and two-qubit gates on the wires 0, 1, ..., then ``qml.sample`` of all wires. It has its shots
            rng: the source of simulated shots, which follows from the backend's ``seed``
        """
        raise NotImplementedError(f"{type(self).__name__} must override sample_bits")

    def run_tasks(self, tasks: Sequence[ExecutionTask]) -> list[list[ExecutionResult]]:
        """Return the result of each spec of each task. The default calls ``sample_bits`` for each row."""
        return [[self._sample_spec(task, index) for index in range(len(task.specs))] for task in tasks]

    def _sample_spec(self, task: ExecutionTask, index: int) -> ExecutionResult:
        spec = task.specs[index]
        self.check_circuit(task.circuit, spec.shots)
        keys = task.stream.derive_child(index).generate_row_keys(task.first_row_index, len(task.angles))
        row_bits = (
            self._sample_row(task.circuit, angles.tolist(), int(spec.shots), int(key))
            for angles, key in zip(spec.apply_shift(task.angles), keys, strict=True)
        )
        return spec.reduce_bits(row_bits)

    def _sample_row(self, circuit: Circuit, angles: list[float], shots: int, seed: int) -> np.ndarray:
        """Return the validated result of ``sample_bits``, in shape (1, shots, qubits)."""
        import pennylane as qml

        from qnngp_pl.circuits.pennylane_export import build_operation

        wires = range(circuit.qubit_count)
        with qml.QueuingManager.stop_recording():
            operations = [build_operation(gate, wires, angles) for gate in circuit.gates]
            tape = qml.tape.QuantumScript(operations, [qml.sample(wires=wires)], shots=shots)
        bits = np.asarray(self.sample_bits(tape, np.random.default_rng(seed)))
        if bits.shape != (shots, circuit.qubit_count) or not np.isin(bits, (0, 1)).all():
            raise InputError(
                f"{type(self).__name__}.sample_bits must return 0s and 1s in shape {(shots, circuit.qubit_count)}, got "
                f"shape {bits.shape} with values {np.unique(bits)[:4].tolist()}"
            )
        return np.ascontiguousarray(bits[None], np.uint8)
