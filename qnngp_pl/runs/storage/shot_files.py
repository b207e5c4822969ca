"""The raw shot files in a run's ``bits`` directory."""

from collections.abc import Iterator
from itertools import groupby, pairwise
from pathlib import Path
from typing import NamedTuple, override

import numpy as np
import xarray as xr

from qnngp_pl.audit.records import SHOT_KINDS, ShotKind, ShotRecord
from qnngp_pl.runs.experiment import Experiment
from qnngp_pl.runs.storage import netcdf, serialization
from qnngp_pl.utils import files

BITS_DIRECTORY = "bits"
CIRCUIT_AXES = ("network", "input", "shift")


class _ShotFileName(NamedTuple):
    """The fields of a file name ``STEP-KIND-FIRST.nc``. The kinds sort in execution order."""

    step: int
    kind: ShotKind
    first_network: int

    @override
    def __str__(self) -> str:
        return f"{self.step:06d}-{self.kind}-{self.first_network:07d}.nc"


class ShotFiles:
    """The raw shots of ``experiment`` that are stored in ``run_directory``."""

    def __init__(self, run_directory: Path, experiment: Experiment) -> None:
        self._directory = run_directory / BITS_DIRECTORY
        self._experiment = experiment

    def save_record(self, record: ShotRecord) -> None:
        """Write ``record`` with signed bytes and indexed job ids, since NetCDF 3 has no unsigned or string arrays."""
        job_ids, job_indices = np.unique(record.job_ids.astype(str), return_inverse=True)
        stored = {
            "bits": ((*CIRCUIT_AXES, "shot", "byte"), record.packed_bits.view(np.int8)),
            "job": (CIRCUIT_AXES, job_indices.reshape(record.job_ids.shape).astype(np.int32)),
            "weights": (("network", "slot"), record.weights),
            "experiment": serialization.compute_experiment_hash(self._experiment),
        }
        name = _ShotFileName(record.step, record.kind, record.first_network)
        netcdf.write_dataset(
            self._directory / str(name),
            xr.Dataset(stored, {"network": record.network_indices}, {"jobs": " ".join(job_ids)}),
        )

    def _read_record(self, name: _ShotFileName) -> ShotRecord:
        path = self._directory / str(name)
        stored = netcdf.read_dataset(path)
        if (
            stored.get("experiment") != serialization.compute_experiment_hash(self._experiment)
            or stored["network"][0] != name.first_network
        ):
            raise files.CorruptFileError(path, "it belongs to another run, or repeats another file")
        job_ids = np.array(str(stored.attrs["jobs"]).split(" "))
        return ShotRecord(
            *name, stored["weights"].values, stored["bits"].values.view(np.uint8), job_ids[stored["job"].values]
        )

    @property
    def file_names(self) -> list[_ShotFileName]:
        """The names of the files of the current ensemble's networks, in execution order."""
        names = []
        for kind in SHOT_KINDS:
            for path in files.list_visible_files(self._directory, f"{'[0-9]' * 6}-{kind}-{'[0-9]' * 7}.nc"):
                step, _, first_network = path.stem.split("-")
                names.append(_ShotFileName(int(step), kind, int(first_network)))
        return sorted(name for name in names if name.first_network < self._experiment.network_count)

    def iter_records(self, kind: ShotKind | None = None, steps: set[int] | None = None) -> Iterator[ShotRecord]:
        """Yield the records, optionally filtered by ``kind`` and ``steps``.

        A file's networks end where the next file's begin.
        """
        selected_names = [
            name for name in self.file_names if kind in (None, name.kind) and (steps is None or name.step in steps)
        ]
        for (step, record_kind), names in groupby(selected_names, lambda name: (name.step, name.kind)):
            for start, stop in pairwise([*(name.first_network for name in names), self._experiment.network_count]):
                yield self._read_record(_ShotFileName(step, record_kind, start)).truncate_networks(stop)
