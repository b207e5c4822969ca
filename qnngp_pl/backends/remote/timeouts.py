"""Timeouts, poll intervals and retry delays for the service, in seconds.

Read these as ``timeouts.NAME`` at the time of use, so that tests can shorten them.
"""

READ_TIMEOUT = 120.0
"""The read timeout for every HTTP request except POST."""

POST_TIMEOUT = 900.0
"""The timeout for a POST. It is long because a job can be 50 MB, and after a timeout its arrival is unknown."""

MIN_POLL_INTERVAL = 2.0
"""The first interval between polls of a job's status, which is about the minimum duration of a job."""

POLL_BACKOFF_FACTOR = 1.5
"""The factor by which each poll interval grows, since a job can be queued for days."""

MAX_POLL_INTERVAL = 60.0
"""The maximum poll interval, so that a job's final state is detected within a minute."""

RETRY_DELAYS = (2.0, 5.0, 15.0, 30.0, 60.0, 120.0)
"""The delays between attempts at an idempotent call. They cover an outage of nearly four minutes."""

USAGE_RETRY_COUNT = 3
"""The number of ``RETRY_DELAYS`` used to wait for late usage. It is small because a later call can still read it."""

SEARCH_DELAYS = (2.0, 5.0, 15.0, 30.0, 60.0)
"""The delays between searches for a job whose submission got no definite response.

IBM promises no time for it to be listed.
"""

RATE_LIMIT_JOB_COUNT = 5
"""The number of jobs per minute that the service accepts from one user."""

RATE_LIMIT_WINDOW = 61.0
"""The window of the rate limit: one minute, plus a margin of one second."""
