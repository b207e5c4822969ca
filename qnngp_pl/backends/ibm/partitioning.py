"""Splitting a request into as few jobs as IBM's limits allow, and joining their bits again.

A job has one shot count. Outputs need many shots and shifted circuits few, so in one job each output becomes many short
rows. In two jobs it does not, but the second has its own overhead. The cost model decides which is cheaper.
"""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from qnngp_pl.backends.base import ExecutionResult, ExecutionTask
from qnngp_pl.backends.ibm import results
from qnngp_pl.backends.ibm.job_limits import JOB_LIMITS, SHOTS_PER_RANDOMIZATION
from qnngp_pl.backends.ibm.job_resources import (
    TaskResources,
    estimate_twirled_resources,
    get_limit_index,
    get_limit_vector,
)
from qnngp_pl.backends.qiskit_circuits import Pub, build_native_circuit
from qnngp_pl.backends.remote.cost_model import JOB_OVERHEAD_SECONDS, CostEstimate, CostModel
from qnngp_pl.backends.remote.job_store import DecodedResult, RawResult
from qnngp_pl.backends.sampler_rows import RowGroup, SamplerRows, select_row_shots
from qnngp_pl.exceptions import LimitError
from qnngp_pl.hardware.chip import Chip
from qnngp_pl.utils.files import compute_digest

MAX_CHUNK_ROWS = 100
"""The maximum row count of the smallest possible chunk of a job, or two rows per PUB if that is more.

Executor fills each chunk in proportion to the PUBs' sizes, with at least one row of the smallest. IBM does not publish
its limit on a chunk. This is the example in the client's draft guide to chunks.
"""

type PubId = tuple[int, bool]
"""A PUB's task index, and whether it runs the flipped circuit."""


class RowRange(NamedTuple):
    """A contiguous range of one task's sampler rows.

    Attributes:
        task_index: The task's index in ``SamplerJob.task_rows``.
        start: The index of the first row.
        stop: The exclusive end index.
    """

    task_index: int
    start: int
    stop: int


class SamplerJob(NamedTuple):
    """The part of a request that is sent to IBM in one submission.

    Attributes:
        task_rows: The sampler rows of every task that was partitioned with it. All those jobs share this list.
        row_ranges: The rows that this job runs.
        cost: Their estimated cost.
        excluded_pubs: The PUBs whose rows within ``row_ranges`` run in another job. Only a part of a split job has any.
    """

    task_rows: Sequence[SamplerRows]
    row_ranges: list[RowRange]
    cost: CostEstimate
    excluded_pubs: frozenset[PubId] = frozenset()

    @property
    def shots(self) -> int:
        """The shots of each row, which are the same for all of ``task_rows``."""
        return self.task_rows[0].shots

    def list_pub_rows(self) -> list[tuple[int, RowGroup]]:
        """Return each PUB's task index and rows. A range has a PUB of unflipped rows and one of flipped rows."""
        pub_rows = []
        for task_index, start, stop in self.row_ranges:
            for group in self.task_rows[task_index].get_groups(start, stop):
                if (task_index, group.is_flipped) not in self.excluded_pubs:
                    pub_rows.append((task_index, group))
        return pub_rows

    def count_pub_rows(self, row_ranges: Sequence[RowRange]) -> dict[PubId, int]:
        """Count the rows that each of the job's PUBs has within ``row_ranges``. Empty PUBs are left out."""
        row_counts = {}
        for task_index, start, stop in row_ranges:
            rows = self.task_rows[task_index]
            flipped_count = rows.count_flipped(stop) - rows.count_flipped(start)
            row_counts[task_index, False] = stop - start - flipped_count
            row_counts[task_index, True] = flipped_count
        return {pub_id: count for pub_id, count in row_counts.items() if count and pub_id not in self.excluded_pubs}

    def _count_rows(self, *ranges: RowRange) -> int:
        return sum(self.count_pub_rows(ranges).values())

    def build_pubs(self, chip: Chip) -> list[Pub]:
        """Build the PUBs to submit: circuits in the chip's native gates, with their parameter values."""
        pubs = []
        for task_index, group in self.list_pub_rows():
            rows = self.task_rows[task_index]
            circuit = build_native_circuit(rows.task.circuit, chip, spans_chip=True)
            pubs.append(circuit.build_pub(rows.get_angles(group.row_indices), group.is_flipped))
        return pubs

    def decode_result(self, raw_result: RawResult) -> DecodedResult:
        """Decode the job's result, and check that each PUB has the shape that was sent."""
        shapes = []
        for task_index, group in self.list_pub_rows():
            qubit_count = self.task_rows[task_index].task.circuit.qubit_count
            shapes.append((len(group.row_indices), self.shots, qubit_count))
        return results.decode_result(raw_result, shapes)

    def split_in_halves(self) -> list[SamplerJob]:
        """Return two jobs with half of the rows each. The job must have at least two rows."""
        first: list[RowRange] = []
        second: list[RowRange] = []
        remaining_count = self.cost.row_count // 2
        for row_range in self.row_ranges:
            middle = self._find_stop(row_range, remaining_count)
            first.append(row_range._replace(stop=middle))
            second.append(row_range._replace(start=middle))
            remaining_count -= self._count_rows(first[-1])
        return [self._select_ranges(half) for half in (first, second)]

    def _find_stop(self, row_range: RowRange, row_count: int) -> int:
        """Find where the first ``row_count`` of the job's rows in ``row_range`` end, or the range's own stop."""
        stops = range(row_range.start, row_range.stop)
        return row_range.start + bisect_left(
            stops, row_count, key=lambda stop: self._count_rows(row_range._replace(stop=stop))
        )

    def exclude_pubs(self, pub_ids: Sequence[PubId]) -> SamplerJob:
        """Return the part of the job that lacks these PUBs."""
        return self._replace(excluded_pubs=self.excluded_pubs.union(pub_ids))._select_ranges(self.row_ranges)

    def _select_ranges(self, ranges: list[RowRange]) -> SamplerJob:
        row_count = self._count_rows(*ranges)
        seconds = JOB_OVERHEAD_SECONDS + (self.cost.seconds - JOB_OVERHEAD_SECONDS) * row_count / self.cost.row_count
        cost = CostEstimate(row_count, float(row_count * self.shots), 1, seconds)
        return self._replace(row_ranges=[row_range for row_range in ranges if self._count_rows(row_range)], cost=cost)

    def compute_fingerprint(self) -> str:
        """Return a digest of the circuits, every angle and shift, the shots and the order of the rows.

        This is a stored format. Paid results are stored under keys derived from it, so any change to what is digested,
        or to where ``split_into_jobs`` ends a job, makes users pay for them again.
        """
        ranges = [[row_range.task_index, row_range.start, row_range.stop] for row_range in self.row_ranges]
        parts: list[object] = [self.shots, ranges]
        for row_range in self.row_ranges:
            rows = self.task_rows[row_range.task_index]
            task = rows.task
            shifts = [[spec.shifted_columns.tolist(), spec.shift] for spec in task.specs]
            parts += [task.circuit.fingerprint, task.angles, shifts, rows.pattern_spec_indices, rows.pattern_flips]
        return compute_digest(*parts)


type JobSplit = dict[tuple[str | int, ...], SamplerJob]
"""The parts of a job, by the values that are hashed after its key to give theirs. These are a stored format."""


def split_in_halves(job: SamplerJob) -> JobSplit:
    """Return the halves of a job, or no parts if it has a single row."""
    return {(index,): half for index, half in enumerate(job.split_in_halves())} if job.cost.row_count > 1 else {}


def find_required_split(job: SamplerJob, chip: Chip, is_twirled: bool) -> JobSplit:
    """Find the split of a job whose PUBs are too unequal for one chunk, or which twirling takes over a limit.

    It is empty if the job can stay whole.
    """
    row_counts = job.count_pub_rows(job.row_ranges)
    largest_first = sorted(row_counts, key=lambda pub_id: -row_counts[pub_id])
    sizes = np.array([row_counts[pub_id] for pub_id in largest_first])
    max_chunk_rows = np.maximum(MAX_CHUNK_ROWS, 2 * np.arange(1, len(sizes) + 1))
    # Element k is whether the k + 1 largest PUBs can share a chunk.
    fits_chunk = np.cumsum(sizes) // sizes <= max_chunk_rows
    if not fits_chunk[-1]:
        pub_count = np.flatnonzero(fits_chunk)[-1] + 1
        parts = [job.exclude_pubs(largest_first[pub_count:]), job.exclude_pubs(largest_first[:pub_count])]
        return {("by PUB size", index): part for index, part in enumerate(parts)}
    if is_twirled:
        resources = sum(
            estimate_twirled_resources(job.task_rows[task_index], chip, row_count)
            for (task_index, _), row_count in row_counts.items()
        )
        if (resources > get_limit_vector()).any():
            return split_in_halves(job)
    return {}


def estimate_submitted_cost(job: SamplerJob, chip: Chip, is_twirled: bool) -> CostEstimate:
    """Estimate the cost of a job after every split that it requires."""
    split = find_required_split(job, chip, is_twirled)
    if not split:
        return job.cost
    return CostEstimate.from_sum([estimate_submitted_cost(part, chip, is_twirled) for part in split.values()])


def _create_job(task_rows: Sequence[SamplerRows], ranges: list[RowRange], resources: np.ndarray) -> SamplerJob:
    cost = CostEstimate(
        row_count=sum(row_range.stop - row_range.start for row_range in ranges),
        execution_count=float(resources[get_limit_index("executions")]),
        job_count=1,
        seconds=JOB_OVERHEAD_SECONDS + float(resources[get_limit_index("QPU seconds")]),
    )
    return SamplerJob(task_rows, ranges, cost if ranges else CostEstimate())


def split_into_jobs(tasks: Sequence[ExecutionTask], chip: Chip, shot_multiple: int) -> list[SamplerJob]:
    """Split the tasks' sampler rows, in order, into jobs that are each filled up to the first limit reached.

    Args:
        tasks: The work. Tasks without specs are skipped.
        chip: The chip whose native gates and timings are counted.
        shot_multiple: The shots of a row are a multiple of this.

    Raises:
        LimitError: If a single row exceeds a limit of a job.
    """
    tasks = [task for task in tasks if task.specs]
    if not tasks:
        return []
    # Half the limit, so that a job can hold an unflipped row and its flipped one.
    shots = select_row_shots(
        tasks, has_flips=True, max_shots=JOB_LIMITS["executions"] // 2, shot_multiple=shot_multiple
    )
    task_rows = [SamplerRows(task, shots, has_flips=True) for task in tasks]

    jobs = []
    ranges: list[RowRange] = []
    resources = np.zeros(len(JOB_LIMITS))
    for task_index, rows in enumerate(task_rows):
        task_resources = TaskResources(rows, chip)
        start = 0
        while start < rows.row_count:
            stop = task_resources.find_max_stop(start, get_limit_vector() - resources - task_resources.overhead)
            if stop > start:
                ranges.append(RowRange(task_index, start, stop))
                resources += task_resources.sum_rows(start, stop) + task_resources.overhead
            if not ranges:
                raise _create_oversized_row_error(task_resources, start)
            if stop < rows.row_count:
                jobs.append(_create_job(task_rows, ranges, resources))
                ranges, resources = [], np.zeros(len(JOB_LIMITS))
            start = stop
    return [*jobs, _create_job(task_rows, ranges, resources)]


def _create_oversized_row_error(task_resources: TaskResources, row_index: int) -> LimitError:
    """Create the error for a row that does not fit into an empty job. It names the most exceeded limit."""
    resources = task_resources.sum_rows(row_index, row_index + 1) + task_resources.overhead
    limit_index = int(np.argmax(resources / get_limit_vector()))
    limit_name = list(JOB_LIMITS)[limit_index]
    return LimitError(
        f"a single row of this circuit is over IBM's limit of {JOB_LIMITS[limit_name]:,} {limit_name} per job"
    )


type PackedJobBits = list[np.ndarray]
"""The packed bits of each of a job's PUBs, with shape (rows, shots, bytes)."""


class JobPartition(NamedTuple):
    """A request's ``tasks`` as ``jobs``. With ``is_separated``, outputs and shifted circuits share no job.

    The ``cost`` includes the splits that the jobs require.
    """

    tasks: Sequence[ExecutionTask]
    jobs: list[SamplerJob]
    is_separated: bool
    cost: CostEstimate

    def assemble_results(
        self, jobs: Mapping[str, SamplerJob], results: Mapping[str, PackedJobBits], job_ids: Mapping[str, str]
    ) -> list[list[ExecutionResult]]:
        """Return the result of each spec of each task. ``jobs`` are those that ran, after any splits."""
        all_rows = dict.fromkeys(
            job.task_rows[row_range.task_index] for job in self.jobs for row_range in job.row_ranges
        )
        packed_bits = {rows: rows.allocate_bits() for rows in all_rows}
        row_job_ids = {rows: np.empty(rows.row_count, object) for rows in all_rows}
        for key, job in jobs.items():
            for (task_index, group), bits in zip(job.list_pub_rows(), results[key], strict=True):
                rows = job.task_rows[task_index]
                packed_bits[rows][group.row_indices] = bits
                row_job_ids[rows][group.row_indices] = job_ids[key]
        # This holds the results of all tasks in order, or with ``is_separated`` first those for the outputs.
        ordered_results = [
            result for rows, bits in packed_bits.items() for result in rows.assemble_results(bits, row_job_ids[rows])
        ]
        specs = [spec for task in self.tasks for spec in task.specs]
        spec_order = np.argsort([self.is_separated and not spec.has_readout_flips for spec in specs], kind="stable")
        result_iterator = iter(ordered_results[index] for index in np.argsort(spec_order))
        return [[next(result_iterator) for _ in task.specs] for task in self.tasks]


def list_partitions(tasks: Sequence[ExecutionTask], chip: Chip, shot_multiple: int) -> list[JobPartition]:
    """Return the combined partition and, if outputs and shifted circuits differ in shots, the separated one."""

    def create_partition(jobs: list[SamplerJob], is_separated: bool) -> JobPartition:
        costs = [
            estimate_submitted_cost(job, chip, is_twirled=shot_multiple == SHOTS_PER_RANDOMIZATION) for job in jobs
        ]
        return JobPartition(tasks, jobs, is_separated, CostEstimate.from_sum(costs))

    combined_partition = create_partition(split_into_jobs(tasks, chip, shot_multiple), is_separated=False)
    task_groups = [
        [task._replace(specs=[spec for spec in task.specs if spec.has_readout_flips == is_flipped]) for task in tasks]
        for is_flipped in (True, False)
    ]
    output_shots, shifted_shots = (
        {spec.shots for task in task_group for spec in task.specs} for task_group in task_groups
    )
    if not output_shots or not shifted_shots or output_shots == shifted_shots:
        return [combined_partition]
    return [
        combined_partition,
        create_partition(
            [job for task_group in task_groups for job in split_into_jobs(task_group, chip, shot_multiple)],
            is_separated=True,
        ),
    ]


def select_cheapest(partitions: Sequence[JobPartition], cost_model: CostModel) -> JobPartition:
    """Return the partition with the lowest conservative prediction of QPU seconds."""
    return min(partitions, key=lambda partition: cost_model.predict_conservative_seconds(partition.cost))
