"""Expansion of tasks into sampler rows with one common shot count, and assembly of their bits into results.

A Qiskit sampler takes one shot count for a whole job, but a task's specs each have their own. So a spec that
needs more shots has its row repeated. Half the rows of a flipped spec run the circuit with every qubit inverted
before it is measured, which cancels the bias of the readout.

For example, take a flipped spec A of 16 shots and an unflipped spec B of 4, at 4 shots per sampler row. Each row
of the task's angles becomes this *pattern* of five sampler rows::

    spec      A    A    A    A    B
    flipped   no   yes  no   yes  no
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from qnngp_pl import limits
from qnngp_pl.backends.base import (
    ExecutionResult,
    ExecutionSpec,
    ExecutionTask,
    RawShots,
    iterate_row_chunks,
    unpack_bits,
)

MAX_SURPLUS_SHOT_FRACTION = 0.01
"""The fraction of surplus shots that is accepted to reduce the row count."""

INDEX_BYTES_PER_ROW = 64.0
"""The memory allowed for indexing one sampler row: eight 64-bit numbers."""

BITS_PER_BYTE = 8
"""Qiskit packs the outcomes of this many qubits into a byte."""

BYTE_FLIP_MASK = np.uint8(0b1111_1111)
"""The mask that inverts every qubit in a packed byte."""


def _ceil_divide(total: int, size: int) -> int:
    """Return ``ceil(total / size)``, exact for integers of any size."""
    return -(-total // size)


def _count_readouts(spec: ExecutionSpec, has_flips: bool) -> int:
    """Return the number of circuits that share the spec's shots: 2 with readout flips, and otherwise 1."""
    if has_flips and spec.has_readout_flips and spec.shots > 1:
        return 2
    return 1


def select_row_shots(tasks: Sequence[ExecutionTask], has_flips: bool, max_shots: int, shot_multiple: int = 1) -> int:
    """Return the largest shot count per sampler row whose surplus is within ``MAX_SURPLUS_SHOT_FRACTION``.

    Args:
        tasks: The work that must share one shot count.
        has_flips: Whether flipped specs are read out both ways. Without readout error there is no need.
        max_shots: The maximum shot count of a row, before rounding up to ``shot_multiple``.
        shot_multiple: The result is a multiple of this, and equals it if every larger count has too much surplus.
    """
    requirements = []
    for task in tasks:
        for spec in task.specs:
            readout_count = _count_readouts(spec, has_flips)
            requirements.append((_ceil_divide(spec.shots, readout_count), readout_count * len(task.angles)))
    # For each spec: the shots that one circuit requires at one row of angles, and the number of such circuits.
    required_shots, occurrences = np.array(requirements, float).T
    max_total_shots = ((1 + MAX_SURPLUS_SHOT_FRACTION) * required_shots) @ occurrences

    # Divide the smallest requirement into more and more rows, until the others are nearly multiples of one row.
    min_required_shots = required_shots.min()
    min_repeat_count = int(np.ceil(min_required_shots / max_shots))
    for repeat_count in range(min_repeat_count, int(min_required_shots) + 1):
        shots = int(np.ceil(min_required_shots / repeat_count / shot_multiple)) * shot_multiple
        if shots == shot_multiple:
            break
        total_shots = (np.ceil(required_shots / shots) * shots) @ occurrences
        if total_shots <= max_total_shots:
            return shots
    return shot_multiple


class RowGroup(NamedTuple):
    """Sampler rows that run the same circuit, and so can share a PUB.

    Attributes:
        is_flipped: Whether that is the flipped circuit.
        row_indices: The rows' indices, in increasing order.
    """

    is_flipped: bool
    row_indices: np.ndarray


class SamplerRows:
    """The sampler rows of a task: for each of its rows of angles, the same pattern of specs and flips.

    Sampler row ``n`` is element ``n % pattern_length`` of the pattern, at row ``n // pattern_length`` of angles.

    Args:
        task: The work. Each of its specs must have shots.
        shots: The shots of each sampler row, from ``select_row_shots``.
        has_flips: Whether flipped specs are read out both ways.

    Attributes:
        pattern_spec_indices: For each pattern element, its spec's index in ``task.specs``.
        pattern_flips: For each pattern element, whether it runs the flipped circuit.
        pattern_length: The number of elements in the pattern.
        row_count: The number of sampler rows.
    """

    def __init__(self, task: ExecutionTask, shots: int, has_flips: bool) -> None:
        """Build the pattern, or raise ``LimitError`` if the rows would not fit in memory."""
        self.task = task
        self.shots = shots

        readout_counts = [_count_readouts(spec, has_flips) for spec in task.specs]
        repeat_counts = []
        for spec, readout_count in zip(task.specs, readout_counts, strict=True):
            repeats_per_readout = _ceil_divide(spec.shots, readout_count * shots)
            repeat_counts.append(readout_count * repeats_per_readout)
        limits.check_memory("the list of sampler rows", INDEX_BYTES_PER_ROW * sum(repeat_counts) * len(task.angles))

        # A spec with two readouts alternates between them, starting with the unflipped one.
        flips_by_spec = [
            np.arange(repeat_count) % readout_count == 1
            for repeat_count, readout_count in zip(repeat_counts, readout_counts, strict=True)
        ]
        self.pattern_spec_indices = np.repeat(np.arange(len(repeat_counts)), repeat_counts)
        self.pattern_flips = np.concatenate(flips_by_spec)
        self.pattern_length = len(self.pattern_spec_indices)
        self.row_count = len(task.angles) * self.pattern_length
        self._flipped_indices = np.flatnonzero(self.pattern_flips)

    def count_flipped(self, stop: int) -> int:
        """Count the flipped rows among the first ``stop`` sampler rows."""
        pattern_count, remainder = divmod(stop, self.pattern_length)
        return pattern_count * len(self._flipped_indices) + int(self._flipped_indices.searchsorted(remainder))

    def get_groups(self, start: int, stop: int) -> list[RowGroup]:
        """Return the unflipped rows in ``range(start, stop)``, then the flipped ones. An empty group is omitted."""
        row_indices = np.arange(start, stop)
        is_flipped = self.pattern_flips[row_indices % self.pattern_length]
        groups = [RowGroup(False, row_indices[~is_flipped]), RowGroup(True, row_indices[is_flipped])]
        return [group for group in groups if len(group.row_indices)]

    def get_angles(self, row_indices: np.ndarray) -> np.ndarray:
        """Return the angles of the given sampler rows with their shifts added, shape (len(row_indices), columns)."""
        task_rows, pattern_indices = np.divmod(row_indices, self.pattern_length)
        zero_angles = np.zeros((1, self.task.angles.shape[1]))
        shifts = np.vstack([spec.apply_shift(zero_angles) for spec in self.task.specs])
        return self.task.angles[task_rows] + shifts[self.pattern_spec_indices[pattern_indices]]

    def allocate_bits(self) -> np.ndarray:
        """Allocate an uninitialized array for every row's bits, shape (row_count, shots, bytes).

        They are packed as Qiskit packs them: qubit 0 is the lowest bit of the last byte.
        """
        shot_bytes = _ceil_divide(self.task.circuit.qubit_count, BITS_PER_BYTE)
        limits.check_memory("the measured bits", float(self.row_count) * self.shots * shot_bytes)
        return np.empty((self.row_count, self.shots, shot_bytes), np.uint8)

    def assemble_results(self, packed_bits: np.ndarray, job_ids: np.ndarray | None = None) -> list[ExecutionResult]:
        """Return the result of each spec, from the filled array of ``allocate_bits`` and each row's job id."""
        by_task_row = packed_bits.reshape(len(self.task.angles), self.pattern_length, *packed_bits.shape[1:])
        return [self._assemble_result(index, by_task_row, job_ids) for index in range(len(self.task.specs))]

    def _assemble_result(self, spec_index: int, packed_bits: np.ndarray, job_ids: np.ndarray | None) -> ExecutionResult:
        """Return the result of spec ``spec_index``, from bits of shape (task rows, pattern length, shots, bytes)."""
        spec = self.task.specs[spec_index]
        is_selected = self.pattern_spec_indices == spec_index
        flips = self.pattern_flips[is_selected]
        chunks = (
            self._unpack_shots(packed_bits[rows, is_selected], flips, spec.shots)
            for rows in iterate_row_chunks(len(packed_bits), spec.shots, self.task.circuit.qubit_count)
        )
        result = spec.reduce_bits(chunks)
        if spec.is_raw and job_ids is not None:
            return RawShots(result.packed_bits, job_ids[is_selected.argmax() :: self.pattern_length])
        return result

    def _unpack_shots(self, packed_bits: np.ndarray, flips: np.ndarray, shot_count: int) -> np.ndarray:
        """Return one spec's bits, with the flips undone and the surplus shots dropped.

        Args:
            packed_bits: Shape (task rows, repeats, shots, bytes).
            flips: Whether each repeat ran the flipped circuit.
            shot_count: The number of shots to keep of each task row.

        Returns:
            Bits of shape (task rows, shot_count, qubits).
        """
        masks = np.where(flips, BYTE_FLIP_MASK, np.uint8(0))
        restored = packed_bits ^ masks[:, None, None]
        # Interleaving the repeats keeps the selected shots balanced between unflipped and flipped.
        interleaved = restored.swapaxes(1, 2).reshape(len(packed_bits), -1, packed_bits.shape[-1])
        selected = interleaved[:, :shot_count]
        lowest_byte_first = selected[..., ::-1]
        return unpack_bits(lowest_byte_first, self.task.circuit.qubit_count)
