"""The interface of a provider's job service: its client, its errors, and retries of its calls."""

import logging
import math
from collections.abc import Callable, Sequence
from http import HTTPStatus
from typing import NamedTuple, Protocol, override

import tenacity

from qnngp_pl.backends.remote import timeouts
from qnngp_pl.backends.remote.job_store import RawResult
from qnngp_pl.backends.remote.states import JobState
from qnngp_pl.exceptions import InputError, Stopped
from qnngp_pl.hardware.chip import Chip

log = logging.getLogger("qnngp_pl")

RESUME_HINT = "Everything so far is saved; run the same command to go on"
"""The hint in the message of a ``Stopped`` error after which the run can be resumed."""

MAX_ERROR_LENGTH = 500
"""The maximum number of characters quoted from the client's message, which can hold a whole response."""


class ServiceAccessError(InputError):
    """This installation cannot reach the service: it has no credentials or usable instance, or too old a client."""


class DecodeError(Exception):
    """The installed client cannot decode a result, or the result does not match the job."""


class JobUsage(NamedTuple):
    """A job's charge: its QPU ``seconds``, and its resource ``units`` if the service reports them."""

    seconds: float
    units: float | None


class InstanceQuota(NamedTuple):
    """The remainder of an instance's limit, in ``seconds`` or in resource ``units``. Either is None if not given.

    An allocation without a limit may be exceeded, so it is no quota.
    """

    seconds: float | None
    units: float | None

    def to_seconds(self, seconds_per_unit: float | None) -> float:
        """Return the quota in seconds, or infinity if unknown. A quota in units needs ``seconds_per_unit``."""
        if self.seconds is not None:
            return self.seconds
        if self.units is not None and seconds_per_unit is not None:
            return self.units * seconds_per_unit
        return math.inf


class ServiceError(Stopped):
    """A call to the service failed.

    Attributes:
        status: The HTTP status, or None if there was no response.
    """

    def __init__(self, message: str, status: int | None = None) -> None:
        """Store ``message`` and the HTTP ``status``."""
        super().__init__(message)
        self.status = status

    @property
    def is_refusal(self) -> bool:
        """Whether the request is known to have had no effect, unlike after no response, a timeout or a 5xx."""
        if self.status is None or self.status == HTTPStatus.REQUEST_TIMEOUT:
            return False
        return self.status < HTTPStatus.INTERNAL_SERVER_ERROR


class NotSubmittedError(ServiceError):
    """A request that precedes the submission failed, so no job exists."""

    @property
    @override
    def is_refusal(self) -> bool:
        return True


class JobClient(Protocol):
    """A connection to one instance of a service. A method tries its call once, and raises ``ServiceError`` on failure.

    Attributes:
        instance: A digest of the instance's identifier, which is safe to store.
        plan_name: The name of the instance's plan, such as "open".
        is_free: Whether that plan costs no money.
    """

    instance: str
    plan_name: str
    is_free: bool

    def fetch_chip(self) -> Chip:
        """Fetch the QPU's latest calibration."""

    def fetch_quota(self) -> InstanceQuota:
        """Fetch the instance's remaining quota."""

    def find_jobs(self, tag: str) -> list[str]:
        """Return the ids of the jobs that carry ``tag``, oldest first."""

    def fetch_state(self, job_id: str) -> JobState:
        """Fetch the state of a job."""

    def fetch_usage(self, job_id: str) -> JobUsage | None:
        """Fetch the charge for a job, or None while the service has no final figure."""

    def download_result(self, job_id: str) -> RawResult:
        """Download the result of a job that is done."""

    def cancel_job(self, job_id: str) -> bool:
        """Cancel a job, or return False if its state no longer allows that."""


def check_instance(client: JobClient, instance: str) -> None:
    """Raise ``Stopped`` unless ``client`` uses ``instance``. Jobs are listed per instance, so a search would fail."""
    if instance != client.instance:
        raise Stopped(
            f"an open job was sent through another IBM instance (digest {instance}, now {client.instance}); "
            "select that instance again"
        )


def _create_retrying(delays: Sequence[float], retry: tenacity.retry_base) -> tenacity.Retrying:
    """Create a policy with one retry after each of ``delays``, which ends with the last attempt's result or error."""
    return tenacity.Retrying(
        retry=retry,
        wait=lambda state: [*delays, 0][state.attempt_number - 1],
        stop=tenacity.stop_after_attempt(len(delays) + 1),
        before_sleep=tenacity.before_sleep_log(log, logging.DEBUG),
        retry_error_callback=lambda state: state.outcome and state.outcome.result(),
    )


def call_with_retries[T](function: Callable[..., T], *args: object, hint: str = "") -> T:
    """Retry an idempotent call after each of ``RETRY_DELAYS``, and then raise ``Stopped`` with ``hint``."""
    try:
        return _create_retrying(timeouts.RETRY_DELAYS, tenacity.retry_if_exception_type(ServiceError))(function, *args)
    except ServiceError as error:
        raise Stopped(f"{error}. No job will be sent twice. {RESUME_HINT}{hint}") from None


def poll_until_truthy[T](function: Callable[[], T], delays: Sequence[float]) -> T:
    """Call ``function``, and again after each of ``delays`` while its result is falsy. Return the last result."""
    return _create_retrying(delays, tenacity.retry_if_not_result(bool))(function)
