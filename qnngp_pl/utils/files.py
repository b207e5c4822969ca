"""Atomic file writes, checksummed JSON and directory locks."""

import hashlib
import json
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any, override

import numpy as np
from filelock import FileLock, Timeout

from qnngp_pl.exceptions import QnngpError, Stopped
from qnngp_pl.utils.text_files import LocatedInputError

type Json = dict[str, Any]
"""The content of a JSON file."""

PARTIAL_SUFFIX = ".partial"
"""The suffix of the temporary file of an atomic write."""

LOCK_FILE_NAME = ".lock"

_locked_directories: ContextVar[tuple[tuple[Path, os.stat_result], ...]] = ContextVar("locked_directories", default=())
"""The directories that this thread has locked, each with its ``stat`` result at the time of locking."""


class CorruptFileError(LocatedInputError):
    """A stored file is unreadable or fails its checksum."""

    def __init__(self, path: Path, cause: object) -> None:
        # Unpickling calls __init__ with these arguments.
        super().__init__(path, str(cause))
        self.path = path
        self.cause = str(cause)

    @override
    def __str__(self) -> str:
        return f"{self.path} is damaged ({self.cause}); restore it from a copy"


def compute_digest(*parts: object) -> str:
    """Return the SHA-256 hex digest of bytes, arrays and JSON values. Stored files depend on this encoding."""
    hasher = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            little_endian = np.ascontiguousarray(part, dtype=part.dtype.newbyteorder("<"))
            hasher.update(repr(part.shape).encode())
            hasher.update(little_endian.reshape(-1).view(np.uint8).data)
        elif isinstance(part, bytes):
            hasher.update(part)
        else:
            hasher.update(json.dumps(part, sort_keys=True).encode())
    return hasher.hexdigest()


def to_json_value(value: Any) -> Any:
    """Convert ``value`` to JSON types, replacing NaN and infinity, which JSON lacks, with None."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: to_json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_json_value(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def list_visible_files(directory: Path, pattern: str) -> list[Path]:
    """Return the sorted paths in ``directory`` that match ``pattern``, except dotfiles such as macOS's ``._NAME``."""
    return sorted(path for path in directory.glob(pattern) if not path.name.startswith("."))


def _build_write_error(path: Path, error: OSError) -> Stopped:
    return Stopped(
        f"cannot write {path}: {error.strerror}. Earlier work is saved; fix this and run the same command again"
    )


def _check_directories_not_moved() -> None:
    """Raise ``Stopped`` if the path of a locked directory no longer leads to it, so that it is not created again."""
    for directory, identity in _locked_directories.get():
        if not directory.exists() or not os.path.samestat(directory.stat(), identity):
            raise Stopped(
                f"{directory} was moved or deleted while in use. If it was moved, its saved work is intact: "
                "run again with its new path"
            ) from None


def write_atomically(path: Path, content: bytes | memoryview | str) -> None:
    """Replace ``path`` atomically with ``content``, after flushing it to disk."""
    _check_directories_not_moved()
    temporary_path = path.with_name(f".{path.name}.{os.getpid()}{PARTIAL_SUFFIX}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with temporary_path.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
        if os.name == "posix":
            directory_descriptor = os.open(path.parent, os.O_RDONLY)
            os.fsync(directory_descriptor)
            os.close(directory_descriptor)
    except OSError as error:
        with suppress(OSError):
            temporary_path.unlink()
        raise _build_write_error(path, error) from None


def write_json(path: Path, content: Json) -> None:
    """Write strict JSON, with a checksum."""
    try:
        json.dumps(content, allow_nan=False)
    except ValueError:
        content = to_json_value(content)
    write_atomically(path, json.dumps({**content, "checksum": compute_digest(content)}, ensure_ascii=False) + "\n")


def read_json(path: Path) -> Json:
    """Return the content that ``write_json`` wrote. Raise ``CorruptFileError`` if it fails to parse or verify."""
    try:
        content = json.loads(path.read_bytes())
        checksum = content.pop("checksum")
    except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise CorruptFileError(path, error) from None
    if checksum != compute_digest(content):
        raise CorruptFileError(path, "its checksum does not match")
    return dict(content)


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Lock ``directory`` for this process. The operating system releases the lock if the process dies."""
    _check_directories_not_moved()
    lock = FileLock(directory / LOCK_FILE_NAME, timeout=0)
    try:
        directory.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise Stopped(f"another process is working in {directory}; wait for it, or stop it and try again") from None
    except OSError as error:
        raise _build_write_error(directory, error) from None
    token = _locked_directories.set((*_locked_directories.get(), (directory, directory.stat())))
    try:
        yield
    except QnngpError, OSError:
        # After a move, every file of the directory looks missing or damaged.
        _check_directories_not_moved()
        raise
    finally:
        _locked_directories.reset(token)
        lock.release()
