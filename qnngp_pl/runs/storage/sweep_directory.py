"""The run directories of a sweep's points, and the manifest that lists them."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path

from qnngp_pl.config.loader import SweepPoint
from qnngp_pl.config.sections import Config
from qnngp_pl.exceptions import InputError
from qnngp_pl.runs.storage.directory import RunDirectory
from qnngp_pl.runs.storage.manifest import (
    EXPERIMENT_MANIFEST,
    FORMAT_VERSION,
    SWEEP_MANIFEST,
    check_same_config,
    list_config_differences,
    parse_stored_config,
    read_manifest,
)
from qnngp_pl.utils import files
from qnngp_pl.utils.files import Json

logger = logging.getLogger("qnngp_pl")

MAX_NAME_LENGTH = 60


def _build_point_name(values: Json, used_names: list[str]) -> str:
    assignments = [f"{key.rpartition('.')[2]}-{value}" for key, value in sorted(values.items())]
    description = "_".join(assignments)
    slug = re.sub(r"[^A-Za-z0-9_.]+", "-", description)[:MAX_NAME_LENGTH].strip("-.")
    name = f"{slug}-{files.compute_digest(values)[:8]}"
    return name if name not in used_names else _build_point_name(values | {"again": name}, used_names)


def _check_same_sweep(sweep_directory: Path, points: Sequence[SweepPoint]) -> None:
    """Reject a swept cap, or a change to a key that is not swept. New points are allowed."""
    caps = {point.config.device.max_qpu_seconds for point in points if point.config.device.capabilities.is_paid}
    if len(caps) > 1:
        raise InputError("max_qpu_seconds caps the whole sweep, so it cannot be swept; sweep shots.budget instead")
    if (sweep_directory / SWEEP_MANIFEST).exists():
        stored_manifest = read_manifest(sweep_directory / SWEEP_MANIFEST)
        all_values = [*stored_manifest["points"], *(point.values for point in points)]
        swept_keys = frozenset(key for values in all_values for key in values)
        check_same_config(sweep_directory, parse_stored_config(stored_manifest), points[0].config, swept_keys)


def assign_point_directories(sweep_directory: Path, points: Sequence[SweepPoint]) -> list[Path]:
    """Return each point's run directory, reusing one that stores the same experiment under any swept keys."""
    _check_same_sweep(sweep_directory, points)
    unclaimed = {}
    for path in files.list_visible_files(sweep_directory, f"*/{EXPERIMENT_MANIFEST}"):
        directory = RunDirectory(path.parent)
        manifest = directory.manifest
        # A run without an owner, such as a point's twin, is not a point of the sweep.
        if manifest["owner"]:
            stored = directory.load_experiment()
            unclaimed[path.parent.name] = (stored.config, directory.get_completed_size(stored), manifest["sizes"])

    def rank_candidates(config: Config) -> dict[str, tuple[bool, int]]:
        """Rank the directories that can continue ``config``: the same size first, then the most finished networks."""
        size = config.ensemble.networks
        return {
            name: (stored.ensemble.networks == size, completed_size)
            for name, (stored, completed_size, sizes) in unclaimed.items()
            if (completed_size <= size or size in sizes) and not list_config_differences(stored, config)
        }

    def get_priority(index: int) -> tuple[bool, int]:
        config = points[index].config
        has_exact_match = any(is_same_size for is_same_size, _ in rank_candidates(config).values())
        return not has_exact_match, config.ensemble.networks

    names: dict[int, str] = {}
    for index in sorted(range(len(points)), key=get_priority):
        values, config = points[index]
        ranks = rank_candidates(config)
        names[index] = max(ranks, key=ranks.__getitem__) if ranks else _build_point_name(values, list(names.values()))
        unclaimed.pop(names[index], None)
    for name in unclaimed:
        logger.warning(
            "%s is not a point of this sweep any more. It is left as it is, and out of the report.",
            sweep_directory / name,
        )
    return [sweep_directory / names[index] for index in range(len(points))]


def write_sweep_manifest(sweep_directory: Path, points: Sequence[SweepPoint], paths: Sequence[Path]) -> None:
    """Write sweep.json. It stores the config of a paid point if there is one, for its cap and account."""
    config = max((point.config for point in points), key=lambda candidate: candidate.device.capabilities.is_paid)
    manifest = {
        "format_version": FORMAT_VERSION,
        "config": config.model_dump(mode="json"),
        "points": [point.values for point in points],
        "folders": [path.name for path in paths],
    }
    files.write_json(sweep_directory / SWEEP_MANIFEST, manifest)
