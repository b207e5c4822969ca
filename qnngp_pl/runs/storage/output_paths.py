"""Checks that an output path overwrites neither a user's file nor part of a run."""

from pathlib import Path

from qnngp_pl.exceptions import InputError
from qnngp_pl.runs.storage.manifest import EXPERIMENT_MANIFEST, JOBS_DIRECTORY, KERNELS_FILE, SWEEP_MANIFEST
from qnngp_pl.utils import files

START_MARKER = ".starting"
"""A marker file that exists while a new run's kernels and manifest are being written."""

RESERVED_NAMES = {
    *(
        EXPERIMENT_MANIFEST,
        SWEEP_MANIFEST,
        KERNELS_FILE,
        JOBS_DIRECTORY,
        "networks",
        "bits",
        "earlier_verdicts.json",
        START_MARKER,
        files.LOCK_FILE_NAME,
    ),
    *("config.yaml", "data.csv", "circuit.qasm", "results.nc", "summary.json", "report.html"),
}
"""The entries of a run or sweep directory that no output path may overwrite."""


def _check_not_reserved(path: Path) -> None:
    """Reject a path that is, or lies within, a reserved entry of any run's or sweep's directory."""
    resolved = path.resolve()
    for ancestor in (resolved, *resolved.parents):
        if ancestor.name.lower() in RESERVED_NAMES and any(
            (ancestor.parent / name).exists() for name in (EXPERIMENT_MANIFEST, SWEEP_MANIFEST)
        ):
            raise InputError(f"{path} belongs to the run in {ancestor.parent}; choose another path with --out")


def check_output_directory(output_directory: Path, expected_manifest: str) -> None:
    """Reject a nonempty ``output_directory`` without ``expected_manifest``, unless its creation was interrupted."""
    _check_not_reserved(output_directory)
    if output_directory.exists() and not output_directory.is_dir():
        raise InputError(f"{output_directory} is a file; choose a directory with --out")
    names = {path.name for path in files.list_visible_files(output_directory, "*")}
    if expected_manifest == EXPERIMENT_MANIFEST and (output_directory / START_MARKER).exists():
        names.discard(KERNELS_FILE)
    if not names or expected_manifest in names:
        return
    content = f"other files, and no {expected_manifest}"
    if names & {SWEEP_MANIFEST, EXPERIMENT_MANIFEST}:
        content = "a sweep" if SWEEP_MANIFEST in names else "a single run"
    raise InputError(f"{output_directory} holds {content}; choose another directory with --out")


def write_predictions(path: Path, table: str) -> None:
    """Write the CSV text ``table`` to ``path``, overwriting only an empty file or one with the same header."""
    _check_not_reserved(path)
    if path.exists() and not _has_header(path, table.encode().splitlines()[0]):
        raise InputError(
            f"{path} exists and does not hold predictions with these columns; delete it, or choose another --out"
        )
    files.write_atomically(path, table)


def _has_header(path: Path, header: bytes) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.readline(len(header) + len(b"\r\n")).splitlines() in ([], [header])
