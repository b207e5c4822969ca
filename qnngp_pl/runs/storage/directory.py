"""A run directory on disk. docs/run-directory.md describes the format."""

from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import xarray as xr

from qnngp_pl import __version__
from qnngp_pl.exceptions import InputError
from qnngp_pl.runs.experiment import Experiment, JobStoreLocation
from qnngp_pl.runs.storage import netcdf, serialization
from qnngp_pl.runs.storage.input_copies import CONFIG_COPY, render_input_copies, render_resolved_config
from qnngp_pl.runs.storage.manifest import (
    EXPERIMENT_MANIFEST,
    FORMAT_VERSION,
    JOBS_DIRECTORY,
    KERNELS_FILE,
    SWEEP_MANIFEST,
    get_library_versions,
    parse_stored_config,
    read_manifest,
)
from qnngp_pl.runs.storage.output_paths import START_MARKER
from qnngp_pl.runs.storage.shard import Shard
from qnngp_pl.runs.storage.shot_files import ShotFiles
from qnngp_pl.utils import files
from qnngp_pl.utils.files import Json

SHARD_FILE_PATTERN = "[0-9]" * 7 + ".nc"
"""The glob of shard files, named after their first network. It excludes backup copies and hidden files."""


class RunDirectory:
    """The stored state of one run: its experiment, networks and jobs."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @property
    def exists(self) -> bool:
        """Whether the directory has a manifest."""
        return (self.path / EXPERIMENT_MANIFEST).exists()

    @property
    def manifest(self) -> Json:
        """The content of experiment.json, read on every access."""
        return read_manifest(self.path / EXPERIMENT_MANIFEST)

    def update_manifest(self, **changes: object) -> None:
        """Set manifest keys. A changed manifest gets ``FORMAT_VERSION``, since configs use the current keys."""
        manifest = self.manifest
        if manifest | changes != manifest:
            files.write_json(self.path / EXPERIMENT_MANIFEST, manifest | changes | {"format_version": FORMAT_VERSION})

    def find_sweep_directory(self) -> Path | None:
        """Return the directory of the sweep that contains this run, or None for a single run or a moved point."""
        path = self.path.resolve()
        owner = self.manifest["owner"]
        if not owner or not (path.parent / SWEEP_MANIFEST).exists():
            return None
        is_member = path.name == owner or path.name in read_manifest(path.parent / SWEEP_MANIFEST)["folders"]
        return path.parent if is_member else None

    @property
    def job_store_location(self) -> JobStoreLocation:
        """The location of this run's job store. The points of a sweep share one."""
        return JobStoreLocation((self.find_sweep_directory() or self.path) / JOBS_DIRECTORY, self.manifest["owner"])

    @property
    def is_missing_jobs(self) -> bool:
        """Whether this is a sweep point that has submitted jobs and was moved away from its job store."""
        manifest = self.manifest
        has_sent_jobs = bool(manifest.get("rounds") or manifest.get("qpu_seconds"))
        return bool(manifest["owner"]) and has_sent_jobs and not self.job_store_location.directory.is_dir()

    def check_jobs_present(self) -> None:
        """Reject a sweep point without its job store, which would resubmit paid jobs and lose its usage."""
        if self.is_missing_jobs:
            raise InputError(
                f"{self.path} is a point of a sweep, and its paid jobs are not here; copy the sweep's {JOBS_DIRECTORY} "
                f"directory to {self.job_store_location.directory}, or use the point within its sweep"
            )

    def open_shot_files(self, experiment: Experiment) -> ShotFiles:
        """Return the raw shot files of ``experiment`` in this directory."""
        return ShotFiles(self.path, experiment)

    def create(self, experiment: Experiment, is_sweep_point: bool) -> None:
        """Store a new experiment. The manifest is written last, so that its presence marks a complete directory."""
        self.path.mkdir(exist_ok=True)
        (self.path / START_MARKER).touch()
        netcdf.write_dataset(self.path / KERNELS_FILE, serialization.serialize_kernels(experiment))
        manifest = {
            "format_version": FORMAT_VERSION,
            "written_by": f"qnngp_pl {__version__}",
            "libraries": [get_library_versions()],
            "owner": self.path.name if is_sweep_point else "",
            "sizes": [experiment.network_count],
            "qpu_seconds": None,
            "rounds": [],
        }
        files.write_json(self.path / EXPERIMENT_MANIFEST, manifest | serialization.serialize_experiment(experiment))
        (self.path / START_MARKER).unlink()

    def load_experiment(self) -> Experiment:
        """Return the stored experiment, truncated if the run was finalized early."""
        manifest = self.manifest
        kernels = netcdf.read_dataset(self.path / KERNELS_FILE)
        if files.compute_digest(kernels["ntk"].values[0]) != manifest["kernels"]:
            raise files.CorruptFileError(self.path / KERNELS_FILE, "it belongs to another run")
        experiment = serialization.deserialize_experiment(manifest, kernels)
        closed_at = manifest.get("closed_at")
        return experiment.truncate_at(closed_at["step"], closed_at["networks"]) if closed_at else experiment

    def save_settings(self, experiment: Experiment) -> None:
        """Save the mutable config keys and the input copies that reproduce the run, preserving edited copies."""
        manifest = self.manifest
        experiment = experiment.planned_experiment
        previous = experiment.replace_config(parse_stored_config(manifest))
        # Formats 1 and 2 have their config.yaml in flow style.
        unedited_configs = {render_resolved_config(previous, flow_style).encode() for flow_style in (False, None)}
        is_changed = previous.config != experiment.config
        for name, content in render_input_copies(experiment).items():
            path = self.path / name
            if not path.exists() or (name == CONFIG_COPY and is_changed and path.read_bytes() in unedited_configs):
                files.write_atomically(path, content)
        sizes = sorted({*manifest["sizes"], experiment.network_count})
        self.update_manifest(config=experiment.config.model_dump(mode="json"), sizes=sizes)

    def record_library_versions(self) -> None:
        """Append the installed library versions to the manifest, unless they are already recorded."""
        recorded_versions = self.manifest.get("libraries", [])
        if get_library_versions() not in recorded_versions:
            self.update_manifest(libraries=[*recorded_versions, get_library_versions()])

    def _get_shard_path(self, first_network: int) -> Path:
        return self.path / "networks" / f"{first_network:07d}.nc"

    def save_shard(self, shard: Shard, experiment: Experiment) -> None:
        """Write ``shard`` to its file, tagged with the hash of ``experiment``."""
        stored = shard.to_arrays().assign(experiment=serialization.compute_experiment_hash(experiment))
        netcdf.write_dataset(self._get_shard_path(shard.first_network), stored)

    def _read_shard_file(self, first_network: int, experiment: Experiment) -> xr.Dataset:
        path = self._get_shard_path(first_network)
        stored = netcdf.read_dataset(path)
        if (
            stored.get("experiment") != serialization.compute_experiment_hash(experiment)
            or stored["network"][0] != first_network
        ):
            raise files.CorruptFileError(path, "it belongs to another run, or repeats another file")
        return stored.drop_vars("experiment")

    def iter_shard_arrays(self, experiment: Experiment, limit: int | None = None) -> Iterator[xr.Dataset]:
        """Yield the arrays of each stored shard, for network indices below ``limit`` (by default the ensemble size).

        A file's networks end where the next file's begin, since a split writes only the second part.
        """
        limit = experiment.network_count if limit is None else limit
        start_indices = [
            int(path.stem) for path in files.list_visible_files(self.path / "networks", SHARD_FILE_PATTERN)
        ]
        for start, stop in pairwise([*(start for start in start_indices if start < limit), limit]):
            yield self._read_shard_file(start, experiment).isel(network=slice(stop - start))

    def load_shard(self, network_indices: range, experiment: Experiment) -> Shard:
        """Return the stored shard of ``network_indices``, first saving further networks in its file separately."""
        stored = self._read_shard_file(network_indices.start, experiment)
        if stored.sizes["network"] > len(network_indices) and not self._get_shard_path(network_indices.stop).exists():
            self.save_shard(Shard.from_arrays(stored.isel(network=slice(len(network_indices), None))), experiment)
        return Shard.from_arrays(stored.isel(network=slice(len(network_indices))))

    def merge_shards(self, network_indices: range, experiment: Experiment) -> Shard:
        """Merge the stored ``network_indices``, all at the same stage, into one shard file, and return the shard.

        Files are split and merged before a stage runs, so a killed process leaves every network's state intact.
        """
        start_indices = [
            int(path.stem) for path in files.list_visible_files(self.path / "networks", SHARD_FILE_PATTERN)
        ]
        containing_start = max(index for index in start_indices if index <= network_indices.start)
        if containing_start < network_indices.start:
            self.load_shard(range(containing_start, network_indices.start), experiment)
        boundaries = sorted(
            {
                network_indices.start,
                network_indices.stop,
                *(index for index in start_indices if index in network_indices),
            }
        )
        parts = [self.load_shard(range(start, stop), experiment) for start, stop in pairwise(boundaries)]
        if len(parts) == 1:
            return parts[0]
        merged_shard = Shard.from_arrays(
            xr.concat([part.to_arrays() for part in parts], "network", data_vars="minimal")
        )
        self.save_shard(merged_shard, experiment)
        for part in parts[1:]:
            self._get_shard_path(part.first_network).unlink()
        return merged_shard

    def iter_finished_shard_arrays(self, experiment: Experiment, limit: int | None = None) -> Iterator[xr.Dataset]:
        """Yield the arrays of the shards below ``limit`` that have completed every stage."""
        return (
            arrays for arrays in self.iter_shard_arrays(experiment, limit) if arrays["stage"] > experiment.plan.steps
        )

    def get_completed_size(self, experiment: Experiment) -> int:
        """Return the largest requested ensemble size that was completed, or 0."""
        sizes = self.manifest["sizes"]
        finished_count = 0
        for arrays in self.iter_finished_shard_arrays(experiment, max(sizes)):
            if arrays["network"][0] == finished_count:
                finished_count += arrays.sizes["network"]
        return max((size for size in sizes if size <= finished_count), default=0)
