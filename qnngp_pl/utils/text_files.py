"""Size-limited reading of user files as bytes or text."""

from pathlib import Path

from qnngp_pl.exceptions import InputError, LimitError

ENCODINGS = ["utf_8", "utf_16", "cp1252"]
"""Candidate encodings of text files. UTF-16 needs a byte order mark. Other code pages are read as Windows-1252."""


class LocatedInputError(InputError):
    """An input error whose message already includes the location of its cause."""


def read_bytes(path: Path, max_bytes: int) -> bytes:
    """Return the content of ``path``. Raise ``LimitError`` if it exceeds ``max_bytes``."""
    try:
        with path.open("rb") as file:
            content = file.read(max_bytes + 1)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None
    if len(content) > max_bytes:
        raise LimitError(f"{path} is larger than the limit of {max_bytes / 2**20:g} MiB")
    return content


def read_text(path: Path, max_bytes: int) -> str:
    """Detect the encoding of ``path`` and decode it. Raise ``LimitError`` if it exceeds ``max_bytes``."""
    from charset_normalizer import from_bytes

    # Tables and code are not natural language, so the options disable that scoring: valid UTF-8 then ranks first.
    match = from_bytes(
        read_bytes(path, max_bytes),
        steps=1,
        chunk_size=1,
        threshold=100,
        cp_isolation=ENCODINGS,
        preemptive_behaviour=False,
    ).best()
    if match is None or "\0" in str(match):
        raise LocatedInputError(
            f"{path} is not text in UTF-8, Windows-1252 or UTF-16 with a byte order mark; save it as one of those, or "
            "a table as .xlsx"
        )
    return str(match)
