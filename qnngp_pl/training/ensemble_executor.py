"""An ansatz at fixed inputs on a backend: outputs and Jacobians for many networks at once."""

import copy
import math
from collections.abc import Callable
from functools import cached_property

import numpy as np

from qnngp_pl.backends.base import Backend, ExecutionSpec, ExecutionTask, ShotCount
from qnngp_pl.backends.lightcone import LightConeBackend
from qnngp_pl.circuits.ansatz import Ansatz
from qnngp_pl.circuits.parameter_sets import assemble_jacobian, assemble_outputs, build_parameter_sets
from qnngp_pl.simulation.jit import parallel
from qnngp_pl.simulation.jit.simd import LANE_COUNT
from qnngp_pl.training import gradients
from qnngp_pl.training.gradients import JacobianResult, StepShots
from qnngp_pl.utils.rng import RandomStream

CHUNK_ANGLE_COUNT = 300_000
"""The number of angles per chunk, chosen so that a chunk fits in the CPU cache."""

MIN_CHUNK_ROW_COUNT = 2 * LANE_COUNT
"""The minimum number of rows per chunk, so that the SIMD lanes of the compiled kernels are filled."""

NO_SHOTS = StepShots()
NO_STREAM = RandomStream(0)


class EnsembleExecutor:
    """Executes many networks of one ansatz at the inputs ``X`` on ``backend``.

    In every method, ``weights`` are the filled slots in shape (networks, P), and ``first_network`` is the ensemble
    index of the first of those networks. That index, and not the chunking, selects a network's random stream.
    ``output_count`` counts the outputs at all inputs, which are ordered by input.
    """

    def __init__(self, ansatz: Ansatz, X: np.ndarray, backend: Backend) -> None:
        """Encode the validated inputs ``X`` once for all calls."""
        self.ansatz = ansatz
        self.backend = backend
        self.input_count = len(X)
        self.output_count = len(X) * ansatz.outputs.output_count
        self._encoded_inputs = ansatz.encoded(X)

    @cached_property
    def exact_executor(self) -> EnsembleExecutor:
        """A copy of this executor on the light-cone simulator, with the same chip noise."""
        executor = copy.copy(self)
        executor.backend = LightConeBackend(self.backend.chip)
        return executor

    def map_chunks[Result](self, network_count: int, function: Callable[[slice], Result]) -> list[Result]:
        """Apply ``function`` to slices of ``range(network_count)`` that are small enough to bound a simulator's memory.

        A paid backend gets a single slice, so that its jobs are full. Each thread takes whole chunks, so that the
        NumPy work between compiled kernels also runs in parallel.
        """
        capabilities = self.backend.capabilities
        if capabilities.is_paid:
            return [function(slice(0, network_count))]
        rows_per_chunk = max(CHUNK_ANGLE_COUNT // self.ansatz.numbers_per_row, MIN_CHUNK_ROW_COUNT)
        chunk_count = math.ceil(network_count * self.input_count / rows_per_chunk)
        if capabilities.is_parallel and chunk_count > 1:
            chunk_count += -chunk_count % parallel.get_thread_count()
        chunk_count = min(chunk_count, network_count)
        chunks = [
            slice(network_count * index // chunk_count, network_count * (index + 1) // chunk_count)
            for index in range(chunk_count)
        ]
        return (
            parallel.parallel_map(function, chunks, "Simulating the networks")
            if capabilities.is_parallel
            else list(map(function, chunks))
        )

    def build_task(self, weights: np.ndarray, stream: RandomStream, first_network: int) -> ExecutionTask:
        """Return a task with one row of angles for each network at each input, and no execution specs."""
        angles = build_parameter_sets(self.ansatz, weights, self._encoded_inputs)
        return ExecutionTask(
            self.ansatz.measured_circuit.circuit, angles, [], stream, first_network * self.input_count, self.input_count
        )

    def compute_outputs(
        self, weights: np.ndarray, shots: ShotCount = None, stream: RandomStream = NO_STREAM, first_network: int = 0
    ) -> np.ndarray:
        """Return the outputs f in shape (networks, output_count). They are exact if ``shots`` is None."""
        if shots is not None:
            self.ansatz.require_one_basis()
        specs = [ExecutionSpec(shots, self.ansatz.measured_circuit.observables)]

        def measure_chunk(chunk: slice) -> np.ndarray:
            task = self.build_task(weights[chunk], stream, first_network + chunk.start)
            ((result,),) = self.backend.run_tasks([task._replace(specs=specs)])
            return assemble_outputs(self.ansatz, result.mean, chunk.stop - chunk.start)

        return np.concatenate(self.map_chunks(len(weights), measure_chunk)) / self.ansatz.normalization

    def compute_jacobians(
        self, weights: np.ndarray, shots: StepShots = NO_SHOTS, stream: RandomStream = NO_STREAM, first_network: int = 0
    ) -> JacobianResult:
        """Return N·f in shape (networks, output_count) for one chunk, and its Jacobian with a last axis of P."""
        ansatz = self.ansatz
        if not shots.is_exact:
            ansatz.require_one_basis()
        row_shots = StepShots(
            *(
                shot_count if np.ndim(shot_count) == 0 else np.repeat(shot_count, self.input_count)
                for shot_count in shots
            )
        )
        row_result = gradients.measure_jacobian(
            self.backend, ansatz.measured_circuit, self.build_task(weights, stream, first_network), row_shots
        )
        result = JacobianResult(
            assemble_outputs(ansatz, row_result.values, len(weights)),
            assemble_jacobian(ansatz, row_result.entries, self._encoded_inputs),
        )
        if row_result.value_variance is None or row_result.entry_variance is None:
            return result
        return result._replace(
            value_variance=row_result.value_variance.reshape(len(weights), -1),
            entry_variance=assemble_jacobian(ansatz, row_result.entry_variance, self._encoded_inputs, power=2),
        )
