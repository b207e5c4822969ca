"""Replacing a request's jobs with parts that IBM can run.

A job's key depends on where ``split_into_jobs`` ends it, so that never changes. Jobs are split afterwards, and a part's
key is derived from the job's. A split that has been submitted is always repeated, so that no part is paid for twice.
"""

from qnngp_pl.backends.ibm.failures import find_size_limits, is_as_large, is_expensive_failure
from qnngp_pl.backends.ibm.partitioning import JobSplit, SamplerJob, find_required_split, split_in_halves
from qnngp_pl.backends.remote.job_store import JobAttempt, JobStore
from qnngp_pl.backends.remote.states import OPEN_STATES, AttemptState
from qnngp_pl.hardware.chip import Chip
from qnngp_pl.utils import files

PAID_STATES = (*OPEN_STATES, AttemptState.DONE, AttemptState.ABANDONED)
"""The states of an attempt that has a result, or may still give one."""


def _assign_keys(key: str, split: JobSplit) -> dict[str, SamplerJob]:
    """Return the parts of the job ``key`` by their own keys, which are a stored format."""
    return {files.compute_digest(key, *suffix): part for suffix, part in split.items()}


class JobSplitter:
    """Splits the jobs of one call, according to the attempts in ``job_store``."""

    def __init__(self, job_store: JobStore, chip: Chip, is_twirled: bool) -> None:
        """Record which attempts in ``job_store`` precede this call."""
        self._job_store = job_store
        self._chip = chip
        self._is_twirled = is_twirled
        self._earlier_tags = {attempt.tag for attempt in job_store.attempts}

    def split_jobs(self, jobs: dict[str, SamplerJob]) -> dict[str, SamplerJob]:
        """Return the jobs to run by key, in order of submission."""
        return self._split_recursively(jobs, find_size_limits(self._job_store), may_retry=True)

    def _has_paid_job(self, jobs: dict[str, SamplerJob]) -> bool:
        """Return whether one of the jobs has a result, or may still give one."""
        return any(
            attempt and attempt.state in PAID_STATES for attempt in map(self._job_store.get_latest_attempt, jobs)
        )

    def _split_recursively(
        self, jobs: dict[str, SamplerJob], size_limits: list[JobAttempt], may_retry: bool
    ) -> dict[str, SamplerJob]:
        result: dict[str, SamplerJob] = {}
        for key, job in jobs.items():
            attempt = self._job_store.get_latest_attempt(key)
            if attempt is not None and attempt.is_too_large:
                halves = _assign_keys(key, split_in_halves(job))
                parts = self._split_recursively(halves, size_limits, may_retry=False)
                if may_retry and self._was_halved_without_success(attempt, halves, parts):
                    parts = {}
            else:
                parts = self._split_recursively(self._split_once(key, job, size_limits), size_limits, may_retry)
            result |= parts or {key: job}
        return result

    def _was_halved_without_success(
        self, attempt: JobAttempt, halves: dict[str, SamplerJob], parts: dict[str, SamplerJob]
    ) -> bool:
        """Return whether an earlier call halved the job and every part failed too, so size may not be the cause."""
        if attempt.tag not in self._earlier_tags or is_expensive_failure(attempt):
            return False
        return self._has_attempt(halves) and not self._has_paid_job(parts)

    def _split_once(self, key: str, job: SamplerJob, size_limits: list[JobAttempt]) -> dict[str, SamplerJob]:
        """Return the parts of a job that has not failed for its size, or nothing if it stays whole."""
        attempt = self._job_store.get_latest_attempt(key)
        if attempt is not None:
            return {} if attempt.state in PAID_STATES else self._split_if_required(key, job)
        halves = _assign_keys(key, split_in_halves(job))
        if self._has_attempt(halves):
            return halves
        if parts := self._split_if_required(key, job):
            return parts
        return halves if any(is_as_large(job, limit) for limit in size_limits) else {}

    def _split_if_required(self, key: str, job: SamplerJob) -> dict[str, SamplerJob]:
        return _assign_keys(key, find_required_split(job, self._chip, self._is_twirled))

    def _has_attempt(self, parts: dict[str, SamplerJob]) -> bool:
        """Return whether these parts have been submitted. They go in order, so the first one decides."""
        if not parts:
            return False
        key, job = next(iter(parts.items()))
        if self._job_store.get_latest_attempt(key) is not None:
            return True
        halves = _assign_keys(key, split_in_halves(job))
        required_parts = self._split_if_required(key, job)
        return self._has_attempt(halves) or (
            required_parts.keys() != halves.keys() and self._has_attempt(required_parts)
        )
