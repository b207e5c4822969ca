"""The states of an attempt in the job store, and of a job at the service.

Failure codes have IBM's numbering. The client of another provider translates its own codes to these.
"""

from enum import StrEnum
from typing import NamedTuple

BATCH_CLOSED_CODE = 1217
"""IBM's reason code for a job that was still queued when its batch closed."""

TOO_LARGE_CODES = (1336, 1520, 5302)
"""IBM's reason codes for a job that ran out of memory, was over a limit, or had too large a payload."""

TIME_LIMIT_CODE = 1305
"""IBM's reason code for a job that was stopped at its limit of QPU time."""


class AttemptState(StrEnum):
    """The state of one attempt at a job. The values are a stored format.

    An attempt starts as ``INTENDED`` and becomes ``SENT`` or ``REFUSED``. From ``SENT`` it becomes ``DONE``, ``FAILED``
    or ``CANCELLED``. Only the user makes it ``ABANDONED``.
    """

    INTENDED = "intended"
    SENT = "sent"
    REFUSED = "refused"
    DONE = "done"
    FAILED = "failed"
    CANCELLED = "cancelled"
    ABANDONED = "abandoned"


OPEN_STATES = (AttemptState.INTENDED, AttemptState.SENT)
"""The states of an attempt whose outcome is not recorded yet."""


class JobStatus(StrEnum):
    """The status of a job at the service. ``PENDING`` is any status that is not known here, and is not final."""

    PENDING = "pending"
    QUEUED = "queued"
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"
    CANCELLED = "cancelled"


class JobState(NamedTuple):
    """The state of a job at the service.

    Attributes:
        status: Its status.
        reason: The service's explanation, if it gave one.
        failure_code: The failure code, if it gave one.
    """

    status: JobStatus
    reason: str = ""
    failure_code: int | None = None

    @property
    def is_final(self) -> bool:
        """Whether the job is done, failed or cancelled."""
        return self.status in (JobStatus.DONE, JobStatus.FAILED, JobStatus.CANCELLED)
