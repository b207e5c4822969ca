"""The manifest of a run or sweep directory, and the checks for resuming it."""

import json
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from qnngp_pl import __version__
from qnngp_pl.config.sections import Config
from qnngp_pl.exceptions import InputError
from qnngp_pl.utils import files
from qnngp_pl.utils.files import Json

FORMAT_VERSION = 3

EXPERIMENT_MANIFEST = "experiment.json"
SWEEP_MANIFEST = "sweep.json"
KERNELS_FILE = "kernels.nc"
JOBS_DIRECTORY = "jobs"

MUTABLE_KEYS = {
    "title",
    "scheduler",
    "ensemble.networks",
    "device.max_qpu_seconds",
    "device.price_per_minute",
    "device.mode",
    "device.account",
    "device.accept_failed",
    "device.accept_bad_chip",
}
"""Config keys that affect no network's results, and may therefore change on resume."""

KEYS_COMPARED_BY_CONTENT = {
    *(f"data.{key}" for key in ("file", "sheet", "test_file", "test_sheet", "features", "classes", "train", "test")),
    *("data.split", "data.decimal", "data.day_first", "data.categories", "data.drop_missing"),
    *("ansatz.function", "ansatz.file"),
}
"""Config keys whose values may differ on resume if they select the same rows and the same circuit."""

RECORDED_LIBRARIES = ("numpy", "scipy", "numba", "pennylane", "qiskit", "qiskit-aer", "qiskit-ibm-runtime")
"""The libraries that a run's numerical results depend on."""

MAX_LISTED_DIFFERENCES = 4


def get_library_versions() -> dict[str, str]:
    """Return the installed versions of this package and of ``RECORDED_LIBRARIES``."""
    return {"qnngp_pl": __version__} | {name: metadata.version(name) for name in RECORDED_LIBRARIES}


def read_manifest(path: Path) -> Json:
    """Return the content of experiment.json or sweep.json.

    The format version is checked first, since a newer format may use another checksum.
    """
    version = None
    with suppress(OSError, ValueError, AttributeError, RecursionError):
        version = json.loads(path.read_bytes()).get("format_version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, but this release reads up to {FORMAT_VERSION}; upgrade qnngp_pl"
        )
    return files.read_json(path)


def parse_stored_config(manifest: Json) -> Config:
    """Return the config of ``manifest`` without unused keys, which validation of a new config may reject."""
    return Config.model_validate(manifest["config"]).reset_unused_keys()


def find_manifest_name(run_directory: Path) -> str:
    """Return the name of the manifest in ``run_directory``: ``EXPERIMENT_MANIFEST`` or ``SWEEP_MANIFEST``."""
    for name in (EXPERIMENT_MANIFEST, SWEEP_MANIFEST):
        if (run_directory / name).exists():
            return name
    raise InputError(f"{run_directory} is not a run directory: it has no {EXPERIMENT_MANIFEST}")


def build_mismatch_error(run_directory: Path, difference: str) -> InputError:
    """Return the error for a config that does not match the experiment in ``run_directory``."""
    return InputError(
        f"{run_directory} holds a different experiment ({difference}), which is left as it is. "
        "Choose another directory with --out"
    )


def list_config_differences(stored: Config, requested: Config, ignored_keys: frozenset[str] = frozenset()) -> list[str]:
    """Describe each key in which ``requested`` differs from ``stored``, except mutable and ``ignored_keys``."""
    stored_values = stored.to_dotted_values()
    return [
        f"{key} was {stored_values[key]}, and is now {value}"
        for key, value in requested.to_dotted_values().items()
        if value != stored_values[key] and {key, key.partition(".")[0]}.isdisjoint(MUTABLE_KEYS | ignored_keys)
    ]


def check_same_config(
    run_directory: Path, stored: Config, requested: Config, ignored_keys: frozenset[str] = frozenset()
) -> None:
    """Raise ``InputError`` if ``requested`` differs from ``stored`` outside ``KEYS_COMPARED_BY_CONTENT``."""
    if mismatches := list_config_differences(stored, requested, ignored_keys | KEYS_COMPARED_BY_CONTENT):
        raise build_mismatch_error(run_directory, "; ".join(mismatches[:MAX_LISTED_DIFFERENCES]))
