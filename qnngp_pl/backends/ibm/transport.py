"""The HTTP transport for IBM's client, whose default one resends a POST after a 5xx and has no read timeout."""

from typing import Any, override

from requests import PreparedRequest, Response
from requests.adapters import HTTPAdapter

from qnngp_pl.backends.remote import timeouts

MAX_REQUESTS_PER_CALL = 20
"""No call needs this many requests. The client pages without end if a listing counts more jobs than it returns."""


class SendOnceAdapter(HTTPAdapter):
    """A transport that sends each request once, with a timeout, and records what one call of the client has sent.

    Attributes:
        request_count: The requests since ``start_call``.
        has_posted: Whether one of them was a POST, and so may have created a job.
        has_failed: Whether one of them got no successful response. The client suppresses some such errors.
    """

    request_count = 0
    has_posted = False
    has_failed = False

    def start_call(self) -> None:
        """Reset the attributes."""
        self.request_count = 0
        self.has_posted = False
        self.has_failed = False

    @override
    def send(self, request: PreparedRequest, *args: Any, **options: Any) -> Response:
        """Send ``request`` with the timeout from ``timeouts``, which overrides the caller's."""
        self.request_count += 1
        if self.request_count > MAX_REQUESTS_PER_CALL:
            raise RuntimeError(f"the response is still incomplete after {MAX_REQUESTS_PER_CALL} requests")
        self.has_posted |= request.method == "POST"
        options["timeout"] = timeouts.POST_TIMEOUT if request.method == "POST" else timeouts.READ_TIMEOUT
        try:
            response = super().send(request, *args, **options)
        except OSError:
            self.has_failed = True
            raise
        self.has_failed |= not response.ok
        return response
