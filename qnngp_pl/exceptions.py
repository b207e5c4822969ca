"""Errors that a user can act on. The command line prints these without a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager


class QnngpError(Exception):
    """The base of every error whose message is written for the user."""


class InputError(QnngpError, ValueError):
    """A file or an argument is invalid. Nothing was computed or spent on it.

    Example:
        >>> try:
        ...     qg.brick_wall(qubits=0, layers=3)
        ... except qg.InputError as error:
        ...     print(error)
        qubits must be a whole number of at least 1, got 0
    """

    argument: str | None = None
    """The argument that the error is about, if ``tag_argument`` has set it."""


class LimitError(InputError):
    """The workload exceeds a documented limit, and was rejected before it started.

    Example:
        >>> try:
        ...     qg.brick_wall(qubits=10**6, layers=3)
        ... except qg.LimitError as error:
        ...     print(error)
        qubits: 1,000,000 is over the limit of 100,000
    """


class Stopped(QnngpError, RuntimeError):
    """Execution stopped with all progress saved. Repeating the call resumes it.

    Example:
        >>> issubclass(qg.Stopped, RuntimeError)
        True
    """


@contextmanager
def tag_argument(argument: str) -> Iterator[None]:
    """Set ``argument`` on any untagged ``InputError`` in the block, so that a caller can report its config line."""
    try:
        yield
    except InputError as error:
        error.argument = error.argument or argument
        raise
