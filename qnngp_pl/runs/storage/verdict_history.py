"""An archive of the verdicts of earlier evaluation methods, with which a run may have been published."""

import json
from contextlib import suppress
from pathlib import Path

from qnngp_pl.utils import files
from qnngp_pl.utils.files import Json

SUMMARY_FILE = "summary.json"
EARLIER_VERDICTS_FILE = "earlier_verdicts.json"

VERDICT_METHOD = 3
"""The version of the evaluation method. Increment it whenever the same networks could get another verdict.

Release 0.1.0 used method 1 and stored no version.
"""

ARCHIVED_KEYS = ("verdict", "reason", "networks")


def read_earlier_verdicts(run_directory: Path) -> list[Json]:
    """Return the archived verdicts, plus that of summary.json if an earlier method wrote it."""
    verdicts = (
        list(files.read_json(run_directory / EARLIER_VERDICTS_FILE)["verdicts"])
        if (run_directory / EARLIER_VERDICTS_FILE).exists()
        else []
    )
    # A summary is derived, so one that is missing or damaged is no error.
    with suppress(OSError, ValueError, KeyError, AttributeError):
        summary = json.loads((run_directory / SUMMARY_FILE).read_bytes())
        method = summary.get("verdict_method", 1)
        if method not in (VERDICT_METHOD, *(verdict["method"] for verdict in verdicts)):
            verdicts.append({"method": method} | {key: summary[key] for key in ARCHIVED_KEYS})
    return verdicts


def archive_verdict(run_directory: Path) -> None:
    """Archive an earlier method's verdict. Call this before removing or rewriting a run's summary."""
    if verdicts := read_earlier_verdicts(run_directory):
        files.write_json(run_directory / EARLIER_VERDICTS_FILE, {"verdicts": verdicts})
