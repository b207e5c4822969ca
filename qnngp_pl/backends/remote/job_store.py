"""The job store: a file for every attempt at a job, written before the job is submitted, and its raw result."""

import io
import re
import time
import uuid
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple, Self, TypedDict

import numpy as np
import pandas as pd

from qnngp_pl.backends.remote.cost_model import JOB_OVERHEAD_SECONDS, CostEstimate, CostModel
from qnngp_pl.backends.remote.states import OPEN_STATES, TIME_LIMIT_CODE, AttemptState
from qnngp_pl.hardware.chip import Chip
from qnngp_pl.utils import files

FILE_KEY_LENGTH = 32
"""The hexadecimal digits of a key that go into its files' names: 128 bits, too many to collide. A stored format."""


class ChunkTiming(TypedDict):
    """Rows that the QPU ran together. The keys are a stored format.

    Attributes:
        start: The Unix time at which they started.
        stop: The Unix time at which they ended.
        parts: Pairs of a PUB's index and its number of rows in the chunk. Under twirling, these are randomizations.
    """

    start: float
    stop: float
    parts: list[list[int]]


type DecodedResult = tuple[list[np.ndarray], list[ChunkTiming]]
"""Each PUB's packed bits with shape (rows, shots, bytes), and the chunks that the job ran in."""


class RawResult(NamedTuple):
    """The ``text`` of a result, and the id of the ``program`` that wrote it: "executor", or formerly "sampler"."""

    text: str
    program: str


@dataclass
class JobAttempt:
    """One attempt at a job.

    Attributes:
        key: The digest that identifies the work. Every attempt at that work has the same key.
        attempt_index: The number of earlier attempts.
        qpu_name: The QPU's name.
        instance: A digest of the IBM instance that the job goes through.
        execution_count: Rows times shots.
        estimated_seconds: The estimated QPU seconds, by IBM's formula.
        time_limit: The QPU seconds that the service was told never to exceed.
        owner: The point of a sweep that the job belongs to, if any.
        tag: A unique label that is sent with the job, by which it can be found if the response is lost.
        state: The state of the attempt.
        submission_times: The Unix time of each submission. A rejection or a lost response leads to several.
        job_id: The service's id for the job, once known.
        usage: The QPU seconds that the service reported, or None until it has.
        duplicate_usages: The usage of each duplicate job by its id, if repeated submissions made any.
        reason: Why the attempt gave no result.
        failure_code: The service's code for that reason, if it gave one.
        result_digest: The digest of the raw result's file, once that is stored.
        row_count: The rows of angles, or 0 if an earlier release did not store them.
        units: The resource units that the service reported.
        calibration: The name, in the directory ``chips``, of the chip's calibration when the job was sent.
        failed_parts: The qubits and couplers in use that had failed by then, and that the user accepted.
        is_too_large: Whether it failed for its size, so that its work is sent in halves.
        is_dry_run: Whether it only requested the usage, at no charge.
        program: The id of the program that wrote the result, once that is downloaded.
        chunks: When the job's rows ran, once its result is decoded.
    """

    key: str
    attempt_index: int
    qpu_name: str
    instance: str
    execution_count: float
    estimated_seconds: float
    time_limit: int
    owner: str = ""
    tag: str = field(default_factory=lambda: f"qnngp-{uuid.uuid4().hex}")
    state: AttemptState = AttemptState.INTENDED
    submission_times: list[float] = field(default_factory=list)
    job_id: str = ""
    usage: float | None = None
    duplicate_usages: dict[str, float | None] = field(default_factory=dict)
    reason: str = ""
    failure_code: int | None = None
    result_digest: str = ""
    row_count: int = 0
    units: float | None = None
    calibration: str = ""
    failed_parts: list[str] = field(default_factory=list)
    is_too_large: bool = False
    is_dry_run: bool = False
    program: str = ""
    chunks: list[ChunkTiming] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        """Return the content of the attempt's file. The keys are a stored format."""
        return {
            "key": self.key,
            "attempt": self.attempt_index,
            "backend": self.qpu_name,
            "instance": self.instance,
            "executions": self.execution_count,
            "estimate": self.estimated_seconds,
            "limit": self.time_limit,
            "owner": self.owner,
            "tag": self.tag,
            "state": self.state.value,
            "posts": self.submission_times,
            "job": self.job_id,
            "usage": self.usage,
            "twins": self.duplicate_usages,
            "reason": self.reason,
            "failure_code": self.failure_code,
            "result": self.result_digest,
            "rows": self.row_count,
            "units": self.units,
            "calibration": self.calibration,
            "failed_parts": self.failed_parts,
            "too_large": self.is_too_large,
            "is_dry_run": self.is_dry_run,
            "program": self.program,
            "chunks": self.chunks,
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        """Read an attempt's file. Formats 1 and 2 lack some keys, and have the failure code only within ``reason``."""
        quoted_codes = re.findall(r"\(code (\d+)\)", stored["reason"])
        return cls(
            key=stored["key"],
            attempt_index=stored["attempt"],
            qpu_name=stored["backend"],
            instance=stored["instance"],
            execution_count=stored["executions"],
            estimated_seconds=stored["estimate"],
            time_limit=stored["limit"],
            owner=stored["owner"],
            tag=stored["tag"],
            state=AttemptState(stored["state"]),
            submission_times=stored["posts"],
            job_id=stored["job"],
            usage=stored["usage"],
            duplicate_usages=stored["twins"],
            reason=stored["reason"],
            failure_code=stored.get("failure_code", int(quoted_codes[-1]) if quoted_codes else None),
            result_digest=stored["result"],
            row_count=stored.get("rows", 0),
            units=stored.get("units"),
            calibration=stored.get("calibration", ""),
            failed_parts=stored.get("failed_parts", []),
            is_too_large=stored.get("too_large", False),
            is_dry_run=stored.get("is_dry_run", False),
            program=stored.get("program", ""),
            chunks=stored.get("chunks", []),
        )

    @property
    def is_resubmitted(self) -> bool:
        """Whether it was submitted more than once."""
        return len(self.submission_times) > 1

    @property
    def has_reached_time_limit(self) -> bool:
        """Whether the service stopped the job at its ``time_limit``."""
        return self.failure_code == TIME_LIMIT_CODE

    @property
    def observed_seconds(self) -> float | None:
        """The reported usage, or until there is one an estimate from the chunks' timing."""
        if self.usage is None and self.chunks:
            return JOB_OVERHEAD_SECONDS + sum(chunk["stop"] - chunk["start"] for chunk in self.chunks)
        return self.usage

    @property
    def is_unsettled(self) -> bool:
        """Whether the service may still be working on it, or on a duplicate job."""
        return self.state in OPEN_STATES or self.is_resubmitted

    @property
    def usages(self) -> list[float | None]:
        """The charge for the job and for each duplicate, with None for a value that has not been reported."""
        return [] if self.is_dry_run else [self.usage, *self.duplicate_usages.values()]

    @property
    def committed_seconds(self) -> float:
        """The maximum QPU seconds of this attempt: its time limit, until the service reports its usage."""
        return sum(self.time_limit if usage is None else usage for usage in self.usages)


class JobStore:
    """The job attempts in one directory, as they were when read. Hold the directory's lock to write to it.

    Attributes:
        directory: Where each attempt has a ``.json`` file for its fields, and an ``.npz`` file for its bits. A
            ``.raw`` file holds a result that is downloaded but not yet decoded.
        attempts: Every attempt, in the order of first submission.
    """

    def __init__(self, directory: Path) -> None:
        """Read every attempt in ``directory``."""
        self.directory = directory
        self.attempts = [
            JobAttempt.from_json(files.read_json(path)) for path in files.list_visible_files(directory, "*.json")
        ]
        self.attempts.sort(key=lambda attempt: attempt.submission_times[:1])
        self._latest_attempts = {
            attempt.key: attempt for attempt in sorted(self.attempts, key=lambda attempt: attempt.attempt_index)
        }

    def _get_path(self, attempt: JobAttempt, suffix: str) -> Path:
        return self.directory / f"{attempt.key[:FILE_KEY_LENGTH]}-{attempt.attempt_index}{suffix}"

    def save_attempt(self, attempt: JobAttempt) -> None:
        """Write a new or changed ``attempt`` to disk."""
        files.write_json(self._get_path(attempt, ".json"), attempt.to_json())
        if not any(attempt is stored_attempt for stored_attempt in self.attempts):
            self.attempts.append(attempt)
            self._latest_attempts[attempt.key] = attempt

    def get_latest_attempt(self, key: str) -> JobAttempt | None:
        """Return the last attempt with ``key``, or None if there is none."""
        return self._latest_attempts.get(key)

    @property
    def latest_instance(self) -> str:
        """The digest of the instance that the last attempt went through, or "" if there has been none."""
        return self.attempts[-1].instance if self.attempts else ""

    def get_raw_result_path(self, attempt: JobAttempt) -> Path:
        """Return the path at which ``save_raw_result`` writes."""
        return self._get_path(attempt, ".raw")

    def save_raw_result(self, attempt: JobAttempt, raw_result: RawResult) -> None:
        """Write a result as the service returned it, before anything tries to decode it."""
        files.write_atomically(self.get_raw_result_path(attempt), raw_result.text)
        attempt.program = raw_result.program
        self.save_attempt(attempt)

    def read_raw_result(self, attempt: JobAttempt) -> RawResult | None:
        """Return the result that is saved but not yet decoded, if there is one."""
        path = self.get_raw_result_path(attempt)
        return RawResult(path.read_bytes().decode(errors="replace"), attempt.program) if path.is_file() else None

    def save_result(self, attempt: JobAttempt, arrays: list[np.ndarray], chunks: list[ChunkTiming]) -> None:
        """Write each PUB's packed bits to disk, and only then mark ``attempt`` as done."""
        buffer = io.BytesIO()
        np.savez(buffer, *arrays)
        content = buffer.getvalue()
        files.write_atomically(self._get_path(attempt, ".npz"), content)
        attempt.state = AttemptState.DONE
        attempt.result_digest = files.compute_digest(content)
        attempt.chunks = chunks
        self.save_attempt(attempt)
        self.get_raw_result_path(attempt).unlink(missing_ok=True)

    def read_result(self, attempt: JobAttempt) -> list[np.ndarray] | None:
        """Return each PUB's packed bits, or None if their file is missing or corrupt and must be fetched again."""
        path = self._get_path(attempt, ".npz")
        if not path.is_file():
            return None
        content = path.read_bytes()
        if files.compute_digest(content) != attempt.result_digest:
            return None
        archive = np.load(io.BytesIO(content))
        return list(archive.values())

    @property
    def committed_seconds(self) -> float:
        """The maximum QPU seconds that all attempts can have cost."""
        return sum(attempt.committed_seconds for attempt in self.attempts)

    @property
    def reported_seconds(self) -> float:
        """The QPU seconds that the service has reported so far."""
        return _sum_reported_seconds(self.attempts)

    def has_open_job(self, owner: str) -> bool:
        """Return whether a paid job of ``owner`` may still run, or has a result that is not collected."""
        return any(
            attempt.state in OPEN_STATES and attempt.owner == owner and not attempt.is_dry_run
            for attempt in self.attempts
        )

    def get_charged_seconds(self, owner: str) -> float | None:
        """Return the reported QPU seconds of the jobs of ``owner``, or None while a value is missing."""
        attempts = [attempt for attempt in self.attempts if attempt.owner == owner]
        if any(None in attempt.usages for attempt in attempts):
            return None
        return _sum_reported_seconds(attempts)

    @property
    def cost_model(self) -> CostModel:
        """The cost model fitted to the usage so far. A stopped job counts only if it had exceeded its estimate."""
        usage_samples = [
            (CostEstimate(attempt.row_count, attempt.execution_count, 1, attempt.estimated_seconds), seconds)
            for attempt in self.attempts
            if (seconds := attempt.observed_seconds)
            and (attempt.state == AttemptState.DONE or seconds > attempt.estimated_seconds)
        ]
        return CostModel.from_usage_samples(usage_samples)

    @property
    def seconds_per_unit(self) -> float | None:
        """The observed QPU seconds per resource unit, or None if no job has reported both."""
        billed_attempts = [attempt for attempt in self.attempts if attempt.usage and attempt.units]
        if not billed_attempts:
            return None
        return sum(attempt.usage or 0 for attempt in billed_attempts) / sum(
            attempt.units or 0 for attempt in billed_attempts
        )

    def save_calibration(self, chip: Chip) -> str:
        """Save the calibration of ``chip`` unless it is already stored, and return its file name."""
        name = f"{files.compute_digest(chip.to_json())[:FILE_KEY_LENGTH]}.json"
        if not (self.directory / "chips" / name).exists():
            files.write_json(self.directory / "chips" / name, chip.to_json())
        return name

    def build_table(self, owner: str) -> pd.DataFrame:
        """Build the report's table, with a row for each paid job of ``owner``."""
        rows = []
        for attempt in self.attempts:
            if attempt.owner != owner or not attempt.job_id or attempt.is_dry_run:
                continue
            calibration = (
                files.read_json(self.directory / "chips" / Path(attempt.calibration).name)
                if attempt.calibration
                else {}
            )
            rows.append(
                {
                    "job": attempt.job_id,
                    "QPU": attempt.qpu_name,
                    "sent": _format_time(attempt.submission_times[-1]),
                    "started": _format_time(attempt.chunks[0]["start"]) if attempt.chunks else "",
                    "ended": _format_time(attempt.chunks[-1]["stop"]) if attempt.chunks else "",
                    "calibrated": calibration.get("calibrated", ""),
                    "state": attempt.state.value,
                    "executions": int(attempt.execution_count),
                    "QPU seconds": attempt.usage,
                }
            )
        return pd.DataFrame(rows)

    def get_rate_limit_delay(self, max_job_count: int, window_seconds: float) -> float:
        """Return the seconds until fewer than ``max_job_count`` submissions lie within the last ``window_seconds``."""
        submission_times = sorted(
            submission_time for attempt in self.attempts for submission_time in attempt.submission_times
        )
        if len(submission_times) < max_job_count:
            return 0.0
        release_time = submission_times[-max_job_count] + window_seconds
        return float(np.clip(release_time - time.time(), 0, window_seconds))


def _format_time(unix_time: float) -> str:
    return datetime.fromtimestamp(unix_time, UTC).isoformat(" ", "seconds")


def describe_parts(parts: Iterable[str]) -> str:
    """Format the names of qubits and couplers for a message, such as "qubit 5, coupler 3-4"."""
    return ", ".join(f"{'coupler' if '-' in part else 'qubit'} {part}" for part in parts)


def _sum_reported_seconds(attempts: list[JobAttempt]) -> float:
    """Sum the usage of ``attempts`` and their duplicates, with a missing value counted as 0."""
    return sum(usage or 0 for attempt in attempts for usage in attempt.usages)
