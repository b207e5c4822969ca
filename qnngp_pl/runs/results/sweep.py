"""The runs of a sweep, opened from its directory."""

from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import cast, override

import pandas as pd
from matplotlib.figure import Figure

from qnngp_pl.report.figures.sweep import build_sweep_figures
from qnngp_pl.report.html import ReportPage
from qnngp_pl.report.results import PointResults
from qnngp_pl.report.schema import RunSummary, SweepSummary
from qnngp_pl.report.tables import build_sweep_tables
from qnngp_pl.runs.planning.summary import describe_width_trend
from qnngp_pl.runs.results.loading import UnfinishedRunError
from qnngp_pl.runs.results.run import Run
from qnngp_pl.runs.storage import derived
from qnngp_pl.runs.storage.directory import RunDirectory
from qnngp_pl.runs.storage.manifest import FORMAT_VERSION, SWEEP_MANIFEST, read_manifest
from qnngp_pl.runs.storage.verdict_history import VERDICT_METHOD
from qnngp_pl.utils.files import Json, to_json_value

VERDICTS_BY_SEVERITY = ("deviates", "inconclusive", "agrees")


class Sweep:
    """Runs that differ in some keys. Get one from ``run`` or ``load``. Points with no finished networks are left out.

    Attributes:
        path: the directory
        runs: the points
        values: for each of ``runs``, its swept keys
        config: the configuration of the first point

    Example:
        >>> small = {"ensemble.networks": 4, "training": {"steps": 0}, "sweep": {"ansatz.qubits": [4, 8]}}
        >>> qg.run("quickstart.yaml", "runs/example_sweep", small).values
        [{'ansatz.qubits': 4}, {'ansatz.qubits': 8}]
    """

    def __init__(self, path: Path, runs: list[Run] | None = None) -> None:
        """Open the sweep directory ``path``. By default, ``runs`` are loaded from its subdirectories."""
        manifest = read_manifest(path / SWEEP_MANIFEST)
        self.path = path
        self.runs = runs or []
        self.values: list[Json] = manifest["points"] if runs else []
        if not runs:
            for values, name in zip(manifest["points"], manifest["folders"], strict=True):
                run_directory = path / Path(name).name
                with suppress(UnfinishedRunError):
                    if RunDirectory(run_directory).exists:
                        self.runs.append(Run(run_directory))
                        self.values.append(values)
        if not self.runs:
            raise UnfinishedRunError(f"{path} is unfinished: no point has finished networks. Run it again to go on")
        self._unfinished_count = len(manifest["points"]) - len(self.runs)
        self.config = self.runs[0].config

    @override
    def __repr__(self) -> str:
        return f"Sweep({str(self.path)!r}, {len(self.runs)} points)"

    @cached_property
    def summary(self) -> SweepSummary:
        """The content of summary.json. The verdict is the worst of the points'."""
        points: list[RunSummary] = [
            {"values": values, "folder": run.path.name, **run.summary}
            for values, run in zip(self.values, self.runs, strict=True)
        ]
        verdicts = [point["verdict"] for point in points] + ["inconclusive"] * self._unfinished_count
        variance_ratios = [point["slack"] for point in points if point["slack"] is not None]
        reason = (
            f"Of {len(verdicts)} points, each judged alone, {verdicts.count('agrees')} agree with their GP, "
            f"{verdicts.count('deviates')} deviate and {verdicts.count('inconclusive')} are inconclusive."
        )
        if self._unfinished_count:
            reason += f" {self._unfinished_count} of those are unfinished, and left out below."
        summary: SweepSummary = {
            "format_version": FORMAT_VERSION,
            "verdict": min(verdicts, key=VERDICTS_BY_SEVERITY.index),
            "reason": reason,
            "verdict_method": VERDICT_METHOD,
            "executions": sum(point["executions"] for point in points),
            "stood_in": any(point["stood_in"] for point in points),
            "slack": max(variance_ratios) if len(variance_ratios) == len(points) else None,
            "certified": not self._unfinished_count and all(point["certified"] for point in points),
            "trend": describe_width_trend([run.experiment for run in self.runs]),
            "points": points,
        }
        return cast(SweepSummary, to_json_value(summary))

    def _collect_point_results(self) -> list[PointResults]:
        return [
            PointResults(values, run.path.name, run.report_data)
            for values, run in zip(self.values, self.runs, strict=True)
        ]

    def figures(self) -> dict[str, Figure]:
        """Return the report's figures, by name."""
        return build_sweep_figures(self._collect_point_results())

    def tables(self) -> dict[str, pd.DataFrame]:
        """Return the report's tables, by name."""
        return build_sweep_tables(self._collect_point_results())

    def write_report(self, export: bool = False) -> None:
        """Write the summary and the report; with ``export``, each figure and table too."""
        for run in self.runs:
            if not (run.path / derived.REPORT_FILE).exists():
                run.write_report()
        derived.write_derived_files(
            self.path, ReportPage(self.config, dict(self.summary), self.figures(), self.tables()), None, export
        )
