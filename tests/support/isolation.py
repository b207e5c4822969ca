"""Isolation of a test process from external hosts and from the developer's IBM account."""

import os
import sys
import tempfile
from pathlib import Path

VIOLATIONS = []
"""The external hosts that were requested. It must be empty after every test, even if the error was caught."""

LOOPBACK = (None, "", "127.0.0.1", "localhost", "::1")
"""The host values that refer to the local machine."""


class ExternalHostError(BaseException):
    """An external host was requested. Derives from BaseException because the IBM client catches Exception."""


def block_external_hosts(event, arguments):
    """Record and raise on each audit ``event`` that connects to or resolves a host outside ``LOOPBACK``."""
    if event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    else:
        return
    if host not in LOOPBACK:
        VIOLATIONS.append(host)
        raise ExternalHostError(host)


def isolate_process():
    """Install the audit hook, set an empty home directory, and unset the IBM account and proxy variables."""
    sys.addaudithook(block_external_hosts)
    os.environ.setdefault("MPLCONFIGDIR", str(Path(tempfile.gettempdir(), "qnngp-tests-matplotlib")))
    os.environ["HOME"] = os.environ["USERPROFILE"] = tempfile.mkdtemp()
    for name in list(os.environ):
        if name.startswith("QISKIT_IBM") or name.lower().endswith("_proxy"):
            del os.environ[name]
