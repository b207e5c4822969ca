"""IBM hardware as a backend, under a hard cap on QPU time."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import override

from qnngp_pl.backends.base import Backend, ExecutionResult, ExecutionTask, count_total_executions
from qnngp_pl.backends.ibm import failures, health
from qnngp_pl.backends.ibm.client import ErrorSuppression, IBMClient
from qnngp_pl.backends.ibm.job_limits import MAX_JOB_SECONDS
from qnngp_pl.backends.ibm.partitioning import JobPartition, PackedJobBits, SamplerJob, list_partitions, select_cheapest
from qnngp_pl.backends.ibm.provider import IBMProvider
from qnngp_pl.backends.ibm.splitting import JobSplitter
from qnngp_pl.backends.qiskit_circuits import build_native_circuit
from qnngp_pl.backends.registry import BACKEND_REGISTRY
from qnngp_pl.backends.remote.budget import BudgetExceededError, allocate_time_limits
from qnngp_pl.backends.remote.cost_model import DEFAULT_EXECUTION_SECONDS
from qnngp_pl.backends.remote.job_manager import JobManager, load_result
from qnngp_pl.backends.remote.job_store import JobAttempt, JobStore
from qnngp_pl.backends.remote.service import call_with_retries
from qnngp_pl.backends.remote.states import BATCH_CLOSED_CODE, OPEN_STATES, AttemptState, JobState, JobStatus
from qnngp_pl.circuits.circuit import Circuit
from qnngp_pl.exceptions import InputError, Stopped
from qnngp_pl.hardware.chip import Chip
from qnngp_pl.utils import files
from qnngp_pl.utils.rng import RandomStream, StreamPurpose
from qnngp_pl.utils.validation import check_positive

log = logging.getLogger("qnngp_pl")

MAX_REQUEST_CAP_MULTIPLE = 1e3
"""A request for this many times the cap is rejected before any memory is allocated to split it into jobs."""

DRY_RUN_SAMPLE_COUNT = 4
"""If dry runs are available, each job gets one first until the cost model has this many usage samples."""

_COMPLETED_REQUEST_COUNTS: Counter[tuple[Path, str]] = Counter()
"""The number of times that this process has completed each request, by job directory and request digest.

A repeated request samples new shots. A restarted program counts from 0 again, and so replays its earlier results.
"""

type JobResults = dict[str, PackedJobBits]
"""The bits of jobs, by key."""


class IBMBackend(Backend):
    """An IBM QPU. Every job is recorded on disk, so that the same work is not paid for twice.

    Args:
        chip: The calibration that determines the layout of circuits. Its name selects the QPU.
        seed: Part of a request's identity, so that another seed samples new shots. None means 0.
        max_qpu_seconds: The hard cap on the QPU time of all the jobs in ``record``.
        record: The directory of the job store.
        mode: "job" to send jobs one by one, or "batch" to send those of one request as a batch.
        dynamical_decoupling: Whether IBM adds pulses that protect idle qubits.
        twirling: Whether IBM twirls gates and measurements.
        account: The name of a saved IBM account, or None for the default.
        accept_failed: Qubits such as 5, and couplers such as "3-4", that may be used although they have failed.
        owner: The point of a sweep that the jobs belong to, when several share ``record``.
        before_sending: A callback that runs before each paid submission, and may prevent it by raising an error.
    """

    name = "ibm"
    capabilities = BACKEND_REGISTRY[name].capabilities

    def __init__(
        self,
        chip: Chip,
        seed: int | None,
        *,
        max_qpu_seconds: float,
        record: str | Path,
        mode: str = "job",
        dynamical_decoupling: bool = False,
        twirling: bool = False,
        account: str | None = None,
        accept_failed: Iterable[int | str] = (),
        owner: str = "",
        before_sending: Callable[[], None] | None = None,
    ) -> None:
        """Validate the options and create the provider, which connects on first use."""
        super().__init__(chip, seed or 0)
        if mode not in ("job", "batch"):
            raise InputError(f"mode must be job or batch, got {mode!r}. A session bills wall time, and is not offered")
        self.chip: Chip = chip if chip.is_twirled == twirling else replace(chip, is_twirled=twirling)
        self.max_qpu_seconds = check_positive("max_qpu_seconds", max_qpu_seconds)
        self.job_directory = Path(record).resolve()
        self.provider: IBMProvider = IBMProvider(chip.name, account, self.max_qpu_seconds, twirling, self.job_directory)
        self.max_executions = MAX_REQUEST_CAP_MULTIPLE * self.max_qpu_seconds / DEFAULT_EXECUTION_SECONDS
        self.shot_multiple = self.provider.shot_multiple
        self._is_batch_mode = mode == "batch"
        self._suppression = ErrorSuppression(dynamical_decoupling, twirling)
        self._accepted_failed_parts = set(map(str, accept_failed))
        self._owner = owner
        self._before_submission = before_sending

    @override
    def create_stream(self) -> RandomStream:
        """Return the same stream at every call.

        On hardware it only labels a request, and ``_assign_job_keys`` distinguishes repeats.
        """
        return RandomStream(self._seed or 0, (StreamPurpose.DEVICE,))

    @override
    def check_circuit(self, circuit: Circuit, shots: float | None) -> None:
        """Raise an error if ``shots`` is not set, or if ``circuit`` does not fit the chip."""
        if not shots:
            raise InputError("hardware has no exact values: set shots")
        build_native_circuit(circuit, self.chip, spans_chip=True)

    @override
    def run_tasks(self, tasks: Sequence[ExecutionTask]) -> list[list[ExecutionResult]]:
        """Return the result of each spec of each task. Only jobs that are not in the job store are submitted."""
        self._check_request(tasks)
        with files.lock_directory(self.job_directory):
            job_store = JobStore(self.job_directory)
            splitter = JobSplitter(job_store, self.chip, self._suppression.twirling)
            partition = self._select_partition(tasks, splitter, job_store)
            jobs, results = self._run_jobs(self._assign_job_keys(partition), splitter, job_store)
        _COMPLETED_REQUEST_COUNTS[self.job_directory, self._compute_request_digest(partition)] += 1
        job_ids = {attempt.key: attempt.job_id for attempt in job_store.attempts if attempt.state == AttemptState.DONE}
        return partition.assemble_results(jobs, results, job_ids)

    @override
    def count_executions(self, tasks: Sequence[ExecutionTask]) -> float:
        """Return the total shot count, including the surplus shots that fill sampler rows."""
        return list_partitions(tasks, self.chip, self.shot_multiple)[0].cost.execution_count

    def _check_request(self, tasks: Sequence[ExecutionTask]) -> None:
        """Raise an error if ``tasks`` cannot run, or are far over the cap."""
        for task in tasks:
            has_shots = all(spec.shots is not None for spec in task.specs)
            self.check_circuit(task.circuit, 1 if has_shots else None)
        execution_count = count_total_executions(tasks)
        if execution_count > self.max_executions:
            raise InputError(
                f"{execution_count:.1e} executions would take {execution_count * DEFAULT_EXECUTION_SECONDS:.1e} QPU "
                f"seconds, far over the cap of {self.max_qpu_seconds:g}"
            )

    def _select_partition(
        self, tasks: Sequence[ExecutionTask], splitter: JobSplitter, job_store: JobStore
    ) -> JobPartition:
        """Return the partition that has an attempt, or else the cheapest, so that refitting repeats no job."""
        partitions = list_partitions(tasks, self.chip, self.shot_multiple)
        for partition in partitions:
            if any(map(job_store.get_latest_attempt, splitter.split_jobs(self._assign_job_keys(partition)))):
                return partition
        return select_cheapest(partitions, job_store.cost_model)

    def _compute_request_digest(self, partition: JobPartition) -> str:
        """Return the digest that identifies one call of ``run_tasks``. It is a stored format, as job keys use it."""
        origins = [[task.stream.seed, *task.stream.coordinates, task.first_row_index] for task in partition.tasks]
        fingerprints = [job.compute_fingerprint() for job in partition.jobs]
        suppression = [self._suppression.dynamical_decoupling, self._suppression.twirling]
        return files.compute_digest(self.chip.name, self._owner, suppression, origins, fingerprints)

    def _assign_job_keys(self, partition: JobPartition) -> dict[str, SamplerJob]:
        """Return a request's jobs by key. Paid results are stored under these keys, so they are a stored format.

        A request on the device's stream gets new keys each time that it is repeated. Any other stream identifies
        its draw, such as a step of training, and so always has the same keys.
        """
        request_digest = self._compute_request_digest(partition)
        is_device_stream = any(task.stream.coordinates[:1] == (StreamPurpose.DEVICE,) for task in partition.tasks)
        repetition = _COMPLETED_REQUEST_COUNTS[self.job_directory, request_digest] if is_device_stream else 0
        return {
            files.compute_digest(request_digest, repetition, index): job for index, job in enumerate(partition.jobs)
        }

    def _run_jobs(
        self, whole_jobs: dict[str, SamplerJob], splitter: JobSplitter, job_store: JobStore
    ) -> tuple[dict[str, SamplerJob], JobResults]:
        """Return the jobs that ran, and their bits: from the job store where it has them, and otherwise from IBM.

        Jobs are submitted a few at a time, and none while another has an unknown outcome.
        """
        results = self._load_results(splitter.split_jobs(whole_jobs), job_store)
        last_failure: JobAttempt | None = None
        while True:
            jobs = splitter.split_jobs(whole_jobs)
            missing_jobs = {key: job for key, job in jobs.items() if key not in results}
            if not missing_jobs:
                return jobs, results
            job_manager = self.provider.create_job_manager(job_store)
            try:
                submitted = _find_submitted_jobs(missing_jobs, job_manager) or self._submit_next_jobs(
                    missing_jobs, job_manager
                )
            except BudgetExceededError as error:
                # BudgetExceededError lets the caller retry with a smaller request, which would discard paid results.
                if last_failure is not None:
                    raise Stopped(f"{failures.describe_failure(last_failure, job_store)} Now {error}") from None
                if len(missing_jobs) < len(jobs):
                    raise Stopped(str(error)) from None
                raise
            new_results, failed_attempts = _collect_results(submitted, job_manager)
            results |= new_results
            if failed_attempts:
                if last_failure is not None:
                    _check_failure_cost(failed_attempts[-1], job_store)
                last_failure = failed_attempts[-1]

    def _load_results(self, jobs: dict[str, SamplerJob], job_store: JobStore) -> JobResults:
        """Return the bits of those jobs whose results are intact in the job store."""
        results = {}
        for key, job in jobs.items():
            attempt = job_store.get_latest_attempt(key)
            if attempt is not None and (bits := load_result(attempt, job.decode_result, job_store)):
                log.warning(
                    "Reusing the result of job %s, which ran this same work, from %s.",
                    attempt.job_id,
                    self.job_directory,
                )
                results[key] = bits
        return results

    def _submit_next_jobs(
        self, unsent: dict[str, SamplerJob], job_manager: JobManager[IBMClient]
    ) -> dict[str, SamplerJob]:
        """Submit and return the first few jobs, if the chip can run all of ``unsent`` and all fit under the cap."""
        if self._before_submission is not None:
            self._before_submission()
        client = job_manager.client
        current_chip = call_with_retries(client.fetch_chip)
        circuits = {rows.task.circuit for job in unsent.values() for rows in job.task_rows}
        health.check_operational(circuits, self.chip, client.get_non_operational_parts())
        failed_part_names = health.find_failed_parts(circuits, self.chip, current_chip)
        health.check_failed_parts_accepted(failed_part_names, self._accepted_failed_parts, current_chip.name)
        jobs = failures.select_next_jobs(unsent, job_manager.job_store)
        if job_manager.job_store.cost_model.sample_count < DRY_RUN_SAMPLE_COUNT and client.has_dry_runs:
            self._submit_dry_runs(jobs, job_manager)
        limits_by_key = allocate_time_limits(
            {key: job.cost for key, job in unsent.items()}, self.max_qpu_seconds, MAX_JOB_SECONDS, job_manager
        )
        calibration = job_manager.job_store.save_calibration(current_chip)
        with client.open_execution_mode(self._is_batch_mode) as mode:
            for key, job in jobs.items():
                attempt = self._prepare_attempt(key, job, limits_by_key[key], job_manager)
                attempt.calibration = calibration
                attempt.failed_parts = failed_part_names
                job_manager.submit_job(
                    attempt, partial(client.submit_job, mode, job.build_pubs(self.chip), job.shots, self._suppression)
                )
        return jobs

    def _submit_dry_runs(self, jobs: dict[str, SamplerJob], job_manager: JobManager[IBMClient]) -> None:
        """Measure the jobs' usage at no charge. A failed dry run is free too, so the real job still follows."""
        for key, job in jobs.items():
            dry_run_key = files.compute_digest(key, "dry run")
            previous_attempt = job_manager.job_store.get_latest_attempt(dry_run_key)
            if previous_attempt and previous_attempt.state not in OPEN_STATES:
                continue
            attempt = previous_attempt or self._prepare_attempt(dry_run_key, job, MAX_JOB_SECONDS, job_manager)
            attempt.is_dry_run = True
            with suppress(Stopped), job_manager.client.open_execution_mode(batch=False) as mode:
                submit = partial(
                    job_manager.client.submit_job, mode, job.build_pubs(self.chip), job.shots, self._suppression
                )
                if previous_attempt is None or not job_manager.find_submitted_job(attempt):
                    job_manager.submit_job(attempt, partial(submit, dry_run=True))
                if (
                    attempt.state == AttemptState.SENT
                    and job_manager.wait_for_final_state(attempt).status == JobStatus.DONE
                ):
                    attempt.state = AttemptState.DONE
                    job_manager.job_store.save_attempt(attempt)

    def _prepare_attempt(
        self, key: str, job: SamplerJob, time_limit: int, job_manager: JobManager[IBMClient]
    ) -> JobAttempt:
        """Return the attempt for ``job``. An intended one is reused, so that its tag finds any late duplicate."""
        previous_attempt = job_manager.job_store.get_latest_attempt(key)
        if previous_attempt is not None and previous_attempt.state == AttemptState.INTENDED:
            previous_attempt.time_limit = time_limit
            return previous_attempt
        return JobAttempt(
            key=key,
            attempt_index=0 if previous_attempt is None else previous_attempt.attempt_index + 1,
            qpu_name=self.chip.name,
            instance=job_manager.client.instance,
            execution_count=job.cost.execution_count,
            estimated_seconds=job.cost.seconds,
            time_limit=time_limit,
            row_count=job.cost.row_count,
            owner=self._owner,
        )


def _is_submitted(attempt: JobAttempt, job: SamplerJob, job_manager: JobManager[IBMClient]) -> bool:
    """Return whether IBM has a job for ``attempt`` whose outcome is still to be collected."""
    if attempt.state == AttemptState.DONE:
        return True
    if attempt.state not in OPEN_STATES:
        return job_manager.recover_job(attempt, job.decode_result)
    if not job_manager.find_submitted_job(attempt):
        return False
    job_manager.refresh_status(attempt)
    return attempt.state != AttemptState.CANCELLED


def _find_submitted_jobs(jobs: dict[str, SamplerJob], job_manager: JobManager[IBMClient]) -> dict[str, SamplerJob]:
    """Return the jobs that an earlier call submitted, and that have not been cancelled."""
    attempts = {key: job_manager.job_store.get_latest_attempt(key) for key in jobs}
    return {
        key: jobs[key]
        for key, attempt in attempts.items()
        if attempt and _is_submitted(attempt, jobs[key], job_manager)
    }


def _collect_results(
    jobs: dict[str, SamplerJob], job_manager: JobManager[IBMClient]
) -> tuple[JobResults, list[JobAttempt]]:
    """Wait for submitted jobs. Return their bits, and the failed attempts that a new batch or a split may fix.

    Raises:
        Stopped: For any other failure, once the results of the other jobs are stored.
    """
    results = {}
    retryable_attempts = []
    fatal_attempts = []
    errors = []
    for key, job in jobs.items():
        attempt = job_manager.job_store.get_latest_attempt(key)
        assert attempt is not None
        if bits := load_result(attempt, job.decode_result, job_manager.job_store):
            results[key] = bits
            continue
        state = job_manager.wait_for_final_state(attempt) if attempt.job_id else JobState(JobStatus.FAILED)
        if state.status == JobStatus.DONE:
            try:
                results[key] = job_manager.fetch_result(attempt, job.decode_result)
            except Stopped as error:
                errors.append(error)
        elif state.failure_code == BATCH_CLOSED_CODE or (attempt.is_too_large and attempt.row_count > 1):
            retryable_attempts.append(attempt)
        else:
            fatal_attempts.append(attempt)
    job_manager.update_usage()
    if fatal_attempts:
        raise failures.create_failure_error(fatal_attempts[0], job_manager.job_store)
    if errors:
        raise errors[0]
    return results, retryable_attempts


def _check_failure_cost(attempt: JobAttempt, job_store: JobStore) -> None:
    """Stop if the consecutive failures up to ``attempt``, those of earlier calls included, have cost too much."""
    seconds = sum(map(failures.estimate_failure_seconds, failures.get_consecutive_failures(job_store)))
    if seconds >= failures.MAX_FAILED_SECONDS:
        raise failures.create_failure_error(attempt, job_store)
