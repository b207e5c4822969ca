"""Exactly-once submission of jobs, and retrieval of their results.

A submission can get no response although the job was accepted. So each carries a unique tag, by which the job is
searched for before it is submitted again. A job that is listed only after the resubmission has a *duplicate*.
"""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus

import numpy as np
import tenacity

from qnngp_pl.backends.remote import timeouts
from qnngp_pl.backends.remote.job_store import DecodedResult, JobAttempt, JobStore, RawResult
from qnngp_pl.backends.remote.service import (
    MAX_ERROR_LENGTH,
    RESUME_HINT,
    DecodeError,
    JobClient,
    JobUsage,
    NotSubmittedError,
    ServiceError,
    call_with_retries,
    check_instance,
    poll_until_truthy,
)
from qnngp_pl.backends.remote.states import OPEN_STATES, TOO_LARGE_CODES, AttemptState, JobState, JobStatus
from qnngp_pl.exceptions import InputError, Stopped

log = logging.getLogger("qnngp_pl")


type SubmitFunction = Callable[[str, int], str]
"""Submits a job once, given its tag and its limit in QPU seconds, and returns its id."""

type DecodeFunction = Callable[[RawResult], DecodedResult]
"""Decodes the result of one job without a connection, or raises ``DecodeError``."""

MAX_SUBMISSIONS = 3
"""The maximum number of submissions of one attempt. Each one without a definite response risks a duplicate job."""

PROGRESS_BY_STATUS = {JobStatus.RUNNING: 1, JobStatus.DONE: 2}
"""The rank of a job's progress by status. Any other status has rank 0."""

ABANDON_HINT = ". If IBM has lost the job for good, give it up with `qnngp cancel DIR --abandon`"


def load_result(attempt: JobAttempt, decode: DecodeFunction, job_store: JobStore) -> list[np.ndarray] | None:
    """Return each PUB's packed bits if the job store has them, or has a raw result that can now be decoded."""
    if attempt.state == AttemptState.DONE and (bits := job_store.read_result(attempt)):
        return bits
    if raw_result := job_store.read_raw_result(attempt):
        with suppress(DecodeError):
            bits, chunks = decode(raw_result)
            job_store.save_result(attempt, bits, chunks)
            return bits
    return None


class JobManager[ClientType: JobClient]:
    """Advances job attempts through their states at the service, and saves each change.

    Attributes:
        client: The connection to the service.
        job_store: The job store, whose directory the caller has locked.
    """

    def __init__(self, client: ClientType, job_store: JobStore) -> None:
        """Initialize the manager. This sends no request."""
        self.client = client
        self.job_store = job_store
        self._cancelled_job_ids: set[str] = set()

    def submit_job(self, attempt: JobAttempt, submit: SubmitFunction) -> None:
        """Submit the job of an intended ``attempt``, which becomes "sent", or "refused" if it is too large.

        The attempt is saved before each submission. It is resubmitted only after a rate-limit response, or if there was
        no definite response and a long search finds no job.

        Raises:
            Stopped: If the job could not be sent. The attempt stays "intended" if the job may exist anyway.
        """
        job_may_exist = bool(attempt.submission_times)
        for submission_number in range(1, MAX_SUBMISSIONS + 1):
            self._record_intent(attempt)
            try:
                job_id = submit(attempt.tag, attempt.time_limit)
            except InputError as error:
                if not job_may_exist:
                    self._record_refusal(attempt, str(error))
                raise
            except ServiceError as error:
                if error.status == HTTPStatus.REQUEST_ENTITY_TOO_LARGE and not job_may_exist:
                    attempt.is_too_large = True
                    self._record_refusal(attempt, str(error))
                    return
                if not error.is_refusal:
                    job_may_exist = True
                    if self.find_submitted_job(attempt):
                        return
                is_rate_limited = error.status == HTTPStatus.TOO_MANY_REQUESTS
                is_retryable = is_rate_limited or isinstance(error, NotSubmittedError) or not error.is_refusal
                if submission_number == MAX_SUBMISSIONS or not is_retryable:
                    if not job_may_exist:
                        self._record_refusal(attempt, str(error))
                    raise Stopped(f"{error}. {RESUME_HINT}") from None
                if is_rate_limited:
                    time.sleep(timeouts.RATE_LIMIT_WINDOW)
            else:
                self._record_sent(attempt, job_id)
                log.info("Sent job %s: %s executions.", attempt.job_id, f"{attempt.execution_count:,.0f}")
                return

    def find_submitted_job(self, attempt: JobAttempt) -> bool:
        """Return whether an open ``attempt`` has a job. If the submission's response was lost, poll for its tag."""
        check_instance(self.client, attempt.instance)
        if attempt.state != AttemptState.INTENDED:
            return True
        job_ids = poll_until_truthy(
            lambda: call_with_retries(self.client.find_jobs, attempt.tag), timeouts.SEARCH_DELAYS
        )
        if job_ids:
            self._record_sent(attempt, job_ids[0])
        return bool(job_ids)

    def recover_job(self, attempt: JobAttempt, decode: DecodeFunction) -> bool:
        """Look for a job that makes paying again unnecessary for an attempt that ended without a result.

        That can be a duplicate or abandoned job that finished after all, or a job that was listed only after
        ``attempt`` was recorded as refused. It then becomes "done" or "sent", and the return value is True.
        """
        has_known_outcome = attempt.job_id and attempt.state != AttemptState.ABANDONED and not attempt.is_resubmitted
        if has_known_outcome or attempt.instance != self.client.instance:
            return False
        job_ids = [attempt.job_id, *attempt.duplicate_usages]
        if not attempt.job_id or attempt.is_resubmitted:
            job_ids += call_with_retries(self.client.find_jobs, attempt.tag)
        for job_id in dict.fromkeys(filter(None, job_ids)):
            if attempt.state == AttemptState.REFUSED:
                self._replace_job(attempt, job_id)
                self._record_sent(attempt, job_id)
                return True
            with suppress(ServiceError, DecodeError):
                if self.client.fetch_state(job_id).status == JobStatus.DONE:
                    bits, chunks = decode(self.client.download_result(job_id))
                    self._replace_job(attempt, job_id)
                    self.job_store.save_result(attempt, bits, chunks)
                    return True
        return False

    @staticmethod
    def _replace_job(attempt: JobAttempt, job_id: str) -> None:
        """Make ``job_id`` the attempt's job, and any other job that it had a duplicate."""
        if attempt.job_id:
            attempt.duplicate_usages[attempt.job_id] = attempt.usage
        attempt.duplicate_usages.pop(job_id, None)
        attempt.job_id = job_id
        attempt.usage = None
        attempt.reason = ""
        attempt.failure_code = None
        attempt.is_too_large = False

    def refresh_status(self, attempt: JobAttempt) -> JobState:
        """Fetch and return the job's state. Duplicates are cancelled first, and a failure or cancellation is saved."""
        self._cancel_duplicates(attempt)
        state = call_with_retries(self.client.fetch_state, attempt.job_id, hint=ABANDON_HINT)
        if state.status in (JobStatus.FAILED, JobStatus.CANCELLED):
            self._record_failure(attempt, state)
        return state

    def wait_for_final_state(self, attempt: JobAttempt) -> JobState:
        """Poll the job, with no timeout, and return its final state."""
        logged_status = None

        def poll_state() -> JobState:
            nonlocal logged_status
            state = self.refresh_status(attempt)
            if not state.is_final and state.status != logged_status:
                log.info("Job %s is %s.", attempt.job_id, state.status)
                logged_status = state.status
            return state

        return tenacity.Retrying(
            retry=tenacity.retry_if_not_result(lambda state: state.is_final),
            wait=tenacity.wait_exponential(
                timeouts.MIN_POLL_INTERVAL, timeouts.MAX_POLL_INTERVAL, timeouts.POLL_BACKOFF_FACTOR
            ),
        )(poll_state)

    def fetch_result(self, attempt: JobAttempt, decode: DecodeFunction) -> list[np.ndarray]:
        """Download, store and return a finished job's packed bits for each PUB."""
        return call_with_retries(self._download_and_decode, attempt, decode, hint=ABANDON_HINT)

    def _download_and_decode(self, attempt: JobAttempt, decode: DecodeFunction) -> list[np.ndarray]:
        raw_result = self.client.download_result(attempt.job_id)
        is_unchanged = raw_result == self.job_store.read_raw_result(attempt)
        self.job_store.save_raw_result(attempt, raw_result)
        try:
            bits, chunks = decode(raw_result)
        except DecodeError as error:
            message = (
                f"could not decode the result of job {attempt.job_id}: {str(error)[:MAX_ERROR_LENGTH].rstrip('.')}"
            )
            if not is_unchanged:
                raise ServiceError(message) from None
            raise Stopped(
                f"{message}. The result is saved in {self.job_store.get_raw_result_path(attempt)}. "
                "Upgrade qnngp_pl and "
                "qiskit-ibm-runtime, and the same command reads it at no cost"
            ) from None
        self.job_store.save_result(attempt, bits, chunks)
        return bits

    def update_usage(self, wait: bool = False) -> None:
        """Cancel late duplicates of this instance's ended attempts, and fetch their usage.

        Args:
            wait: Whether to retry a few times while a usage value is missing. It can lag behind the job's end.
        """
        instance = self.client.instance
        final_attempts = [
            attempt
            for attempt in self.job_store.attempts
            if attempt.state not in OPEN_STATES and attempt.instance == instance
        ]
        for attempt in final_attempts:
            self._cancel_duplicates(attempt)

        def update_usages() -> bool:
            for attempt in final_attempts:
                self._fetch_missing_usage(attempt)
            return not any(None in attempt.usages for attempt in final_attempts)

        poll_until_truthy(update_usages, timeouts.RETRY_DELAYS[: timeouts.USAGE_RETRY_COUNT] if wait else ())

    def release_reservation(self, attempt: JobAttempt) -> None:
        """Stop reserving time for an open ``attempt`` that no caller waits for, if it has ended or never began."""
        if not self.find_submitted_job(attempt):
            self._record_refusal(attempt, "the service never listed it")
        elif attempt.usage is None and self.refresh_status(attempt).status == JobStatus.DONE:
            _set_usage(attempt, call_with_retries(self.client.fetch_usage, attempt.job_id), has_run=True)
            self.job_store.save_attempt(attempt)

    def _record_intent(self, attempt: JobAttempt) -> None:
        """Wait until the rate limit allows a submission, and save its time before it is made."""
        time.sleep(self.job_store.get_rate_limit_delay(timeouts.RATE_LIMIT_JOB_COUNT, timeouts.RATE_LIMIT_WINDOW))
        attempt.submission_times.append(time.time())
        self.job_store.save_attempt(attempt)

    def _record_sent(self, attempt: JobAttempt, job_id: str) -> None:
        """Mark ``attempt`` as sent with ``job_id``, and save it."""
        attempt.state = AttemptState.SENT
        attempt.job_id = job_id
        self.job_store.save_attempt(attempt)

    def _record_refusal(self, attempt: JobAttempt, reason: str) -> None:
        """Mark ``attempt`` as refused. It never became a job, so its usage is 0."""
        attempt.state = AttemptState.REFUSED
        attempt.reason = reason
        attempt.usage = 0.0
        self.job_store.save_attempt(attempt)

    def _record_failure(self, attempt: JobAttempt, state: JobState) -> None:
        """Mark ``attempt`` as failed or cancelled. A cancellation with a failure code counts as a failure."""
        attempt.state = AttemptState(state.status)
        attempt.reason = state.reason or state.status
        attempt.failure_code = state.failure_code
        if state.failure_code:
            attempt.state = AttemptState.FAILED
            attempt.reason += f" (code {state.failure_code})"
        attempt.is_too_large = state.failure_code in TOO_LARGE_CODES
        attempt.usage = None
        self.job_store.save_attempt(attempt)

    def _cancel_duplicates(self, attempt: JobAttempt) -> None:
        """Cancel all jobs with the attempt's tag but one: the most advanced, unless ``attempt`` has already ended."""
        if not attempt.is_resubmitted:
            return
        tagged_job_ids = call_with_retries(self.client.find_jobs, attempt.tag)
        duplicate_ids = [
            job_id for job_id in tagged_job_ids if job_id != attempt.job_id and job_id not in attempt.duplicate_usages
        ]
        if duplicate_ids and attempt.state == AttemptState.SENT:
            ranked_ids = self._sort_by_progress([attempt.job_id, *duplicate_ids])
            attempt.job_id = ranked_ids[0]
            duplicate_ids = ranked_ids[1:]
        for duplicate_id in duplicate_ids:
            log.warning(
                "Job %s duplicates job %s and is being cancelled. Its usage counts against the cap.",
                duplicate_id,
                attempt.job_id,
            )
            attempt.duplicate_usages[duplicate_id] = None
        if duplicate_ids:
            self.job_store.save_attempt(attempt)
        for duplicate_id, usage in attempt.duplicate_usages.items():
            if usage is None and duplicate_id not in self._cancelled_job_ids:
                with suppress(ServiceError):
                    self.client.cancel_job(duplicate_id)
                    self._cancelled_job_ids.add(duplicate_id)

    def _sort_by_progress(self, job_ids: list[str]) -> list[str]:
        """Return ``job_ids`` in descending order of progress. Ties keep their order."""
        progress = {}
        for job_id in job_ids:
            state = call_with_retries(self.client.fetch_state, job_id)
            progress[job_id] = PROGRESS_BY_STATUS.get(state.status, 0)
        return sorted(progress, key=lambda job_id: -progress[job_id])

    def _fetch_missing_usage(self, attempt: JobAttempt) -> None:
        """Fetch each missing or zero usage of an ended ``attempt`` once. A ``ServiceError`` is ignored."""
        previous_usages = (attempt.usage, attempt.usages)
        with suppress(ServiceError):
            if attempt.job_id and not attempt.usage:
                has_run = attempt.state == AttemptState.DONE or attempt.has_reached_time_limit
                if attempt.state == AttemptState.ABANDONED:
                    has_run = self.client.fetch_state(attempt.job_id).status not in (
                        JobStatus.FAILED,
                        JobStatus.CANCELLED,
                    )
                _set_usage(attempt, self.client.fetch_usage(attempt.job_id), has_run)
            for duplicate_id, duplicate_usage in attempt.duplicate_usages.items():
                if not duplicate_usage and self.client.fetch_state(duplicate_id).is_final:
                    usage = self.client.fetch_usage(duplicate_id)
                    attempt.duplicate_usages[duplicate_id] = usage.seconds if usage else None
        if (attempt.usage, attempt.usages) != previous_usages:
            self.job_store.save_attempt(attempt)


def _set_usage(attempt: JobAttempt, usage: JobUsage | None, has_run: bool) -> None:
    """Set the usage of ``attempt``. Zero is ignored if ``has_run``, as the service reports it while usage lags."""
    if usage is not None and (usage.seconds or not has_run):
        attempt.usage, attempt.units = usage
