"""What the failures in a job store imply for the next jobs. IBM charges for a job that fails by the user's error."""

from itertools import takewhile

from qnngp_pl.backends.ibm.partitioning import SamplerJob
from qnngp_pl.backends.remote.cost_model import JOB_OVERHEAD_SECONDS
from qnngp_pl.backends.remote.job_store import JobAttempt, JobStore
from qnngp_pl.backends.remote.service import RESUME_HINT
from qnngp_pl.backends.remote.states import AttemptState
from qnngp_pl.exceptions import Stopped

MAX_OPEN_JOBS = 4
"""The maximum number of submitted jobs with unknown outcomes, which bounds how many can fail together."""

MAX_FAILED_SECONDS = 10
"""Automatic resubmission stops once consecutive failures have cost this many QPU seconds."""


def _get_outcomes(job_store: JobStore) -> list[JobAttempt]:
    """Return the attempts that succeeded or failed, oldest first, without dry runs."""
    return [
        attempt
        for attempt in job_store.attempts
        if not attempt.is_dry_run
        and (attempt.is_too_large or attempt.state in (AttemptState.DONE, AttemptState.FAILED))
    ]


def get_consecutive_failures(job_store: JobStore) -> list[JobAttempt]:
    """Return the failed attempts since the last successful one, newest first."""
    return list(takewhile(lambda attempt: attempt.state != AttemptState.DONE, reversed(_get_outcomes(job_store))))


def estimate_failure_seconds(attempt: JobAttempt) -> float:
    """Estimate the charge for a failed attempt. Reported usage can lag, so a job counts at least at its overhead."""
    return max(attempt.usage or 0, JOB_OVERHEAD_SECONDS) if attempt.job_id else 0.0


def is_expensive_failure(attempt: JobAttempt) -> bool:
    """Return whether a failure cost too much to be risked again."""
    return estimate_failure_seconds(attempt) >= MAX_FAILED_SECONDS


def is_as_large(job: SamplerJob, attempt: JobAttempt) -> bool:
    """Return whether ``job`` has at least the rows and the executions of ``attempt``."""
    return job.cost.row_count >= attempt.row_count and job.cost.execution_count >= attempt.execution_count


def _find_size_failures(outcomes: list[JobAttempt]) -> dict[int, JobAttempt]:
    """Return the attempts that failed for their size, by index, unless a job at least as large has succeeded."""
    successes = [attempt for attempt in outcomes if attempt.state == AttemptState.DONE]

    def has_larger_success(attempt: JobAttempt) -> bool:
        return any(
            success.row_count >= attempt.row_count and success.execution_count >= attempt.execution_count
            for success in successes
        )

    return {
        index: attempt
        for index, attempt in enumerate(outcomes)
        if attempt.is_too_large and not has_larger_success(attempt)
    }


def find_size_limits(job_store: JobStore) -> list[JobAttempt]:
    """Return the failed attempts whose size is not tried again.

    Each part of a split job pays the overhead of a job, so a transient failure must not split all later jobs. A size is
    a limit if its failure was expensive, or if the size error came back directly after a success.
    """
    outcomes = _get_outcomes(job_store)
    failures = _find_size_failures(outcomes)
    return [
        attempt
        for index, attempt in failures.items()
        if is_expensive_failure(attempt) or (index > min(failures) and outcomes[index - 1].state == AttemptState.DONE)
    ]


def select_next_jobs(jobs: dict[str, SamplerJob], job_store: JobStore) -> dict[str, SamplerJob]:
    """Select the leading jobs that may be open together.

    A job is submitted alone unless the latest job succeeded, and also if as large as one that failed for its size.
    """
    outcomes = _get_outcomes(job_store)
    size_failures = _find_size_failures(outcomes).values()
    keys = list(jobs)[:MAX_OPEN_JOBS]
    safe_keys = []
    if outcomes and outcomes[-1].state == AttemptState.DONE:
        safe_keys = list(
            takewhile(lambda key: not any(is_as_large(jobs[key], attempt) for attempt in size_failures), keys)
        )
    return {key: jobs[key] for key in safe_keys or keys[:1]}


def describe_failure(attempt: JobAttempt, job_store: JobStore) -> str:
    """Describe why an attempt gave no result, and what the consecutive failures have cost."""
    subject = f"job {attempt.job_id}" if attempt.job_id else "a job"
    description = (
        f"{subject} of {attempt.row_count:,} rows on {attempt.qpu_name} ended without a result: {attempt.reason}."
    )
    if attempt.has_reached_time_limit:
        description += (
            f" It reached its limit of {attempt.time_limit} QPU seconds, and the next forecast allows for that."
        )
    failures = get_consecutive_failures(job_store)
    if len(failures) > 1:
        row_counts = [failure.row_count for failure in failures]
        reported_seconds = sum(failure.usage or 0 for failure in failures)
        description += (
            f" The last {len(failures)} jobs, of {min(row_counts):,} to {max(row_counts):,} rows, all failed, and IBM "
            f"has reported {reported_seconds:g} QPU seconds for them."
        )
    return description


def create_failure_error(attempt: JobAttempt, job_store: JobStore) -> Stopped:
    """Create the error for a failed attempt, which says what repeating the call does about it."""
    split_hint = ", in smaller parts if necessary" if attempt.is_too_large and attempt.row_count > 1 else ""
    return Stopped(f"{describe_failure(attempt, job_store)} {RESUME_HINT}, which sends this job again{split_hint}")
