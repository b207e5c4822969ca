"""A backend that records every shot of another, and can tile narrow networks on it."""

from collections.abc import Sequence
from typing import override

import numpy as np

from qnngp_pl.backends.base import (
    Backend,
    ExecutionResult,
    ExecutionSpec,
    ExecutionTask,
    RawShots,
    iterate_row_chunks,
    unpack_bits,
)
from qnngp_pl.backends.tiling import TiledTask
from qnngp_pl.circuits.circuit import Circuit
from qnngp_pl.hardware.disjoint_layouts import Layout


def _reduce_shots(shots: RawShots, spec: ExecutionSpec, qubit_count: int) -> ExecutionResult:
    chunks = iterate_row_chunks(len(shots.packed_bits), spec.shots, qubit_count)
    return spec.reduce_bits(unpack_bits(shots.packed_bits[rows], qubit_count) for rows in chunks)


class RecordingBackend(Backend):
    """Runs tasks of whole networks on ``backend``, and keeps the raw shots until ``pop_recorded_shots``.

    Args:
        backend: the backend that samples the shots
        layouts: the disjoint layouts that networks are tiled on, or empty for no tiling
    """

    def __init__(self, backend: Backend, layouts: tuple[Layout, ...]) -> None:
        """Wrap ``backend``, with shot approximation disabled."""
        super().__init__(backend.chip)
        self.capabilities = backend.capabilities._replace(has_shot_approximation=False)
        self.provider = backend.provider
        self._backend = backend
        self._layouts = layouts
        self._shots_by_first_row: dict[int, list[RawShots]] = {}

    @override
    def check_circuit(self, circuit: Circuit, shots: float | None) -> None:
        self._backend.check_circuit(circuit, shots)

    def _sample_raw_shots(self, task: ExecutionTask) -> list[RawShots]:
        task = task._replace(specs=[spec._replace(is_raw=True) for spec in task.specs])
        if not self._layouts:
            return self._backend.run_tasks([task])[0]
        tiled_task = TiledTask(task, self._layouts)
        return list(map(tiled_task.separate_shots, self._backend.run_tasks([tiled_task.wide_task])[0]))

    @override
    def run_tasks(self, tasks: Sequence[ExecutionTask]) -> list[list[ExecutionResult]]:
        results = []
        for task in tasks:
            shots_by_spec = self._shots_by_first_row[task.first_row_index] = self._sample_raw_shots(task)
            results.append(
                [_reduce_shots(*pair, task.circuit.qubit_count) for pair in zip(shots_by_spec, task.specs, strict=True)]
            )
        return results

    def pop_recorded_shots(self) -> list[RawShots]:
        """Remove and return each spec's recorded shots.

        All tasks since the previous call must be chunks of the same request.
        """
        chunks = [self._shots_by_first_row.pop(first_row_index) for first_row_index in sorted(self._shots_by_first_row)]
        return [RawShots(*map(np.concatenate, zip(*parts, strict=True))) for parts in zip(*chunks, strict=True)]
