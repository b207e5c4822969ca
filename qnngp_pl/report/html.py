"""The report as one HTML page, and the export of its figures and tables as separate files."""

import base64
import io
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import resources

import jinja2
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from qnngp_pl.config.sections import Config
from qnngp_pl.report.figures.registry import FIGURES
from qnngp_pl.report.figures.style import apply_style
from qnngp_pl.report.figures.sweep import SWEEP_FIGURE_NAME
from qnngp_pl.report.terminal import format_summary_rows
from qnngp_pl.utils import formatting
from qnngp_pl.utils.files import Json

HEADLINES = {
    "agrees": "The networks agree with the predicted Gaussian process",
    "deviates": "The networks deviate from the predicted Gaussian process",
    "inconclusive": "The test is inconclusive",
}

TABLE_HEADINGS = {
    "scores": "Scores on the test rows, with their standard errors",
    "rivals": "The rivals",
    "course": "The paired test at each stage, in prior deviations, with 95% intervals",
    "kernel": "The tangent kernel, with 95% intervals",
    "fit": "The marginal fit at the last step, with 95% intervals",
    "verdicts": "The marginal test alone, at each measured step",
    "bounds": "The paper's bounds beside this run",
    "chip": "How the chip differed from its calibration",
    "chip_jobs": "The chip in each job, with 95% intervals",
    "qubits": "Each qubit's signal against its calibration, with 95% intervals",
    "couplers": "Each coupler's coherent errors in radians, with 95% intervals",
    "jobs": "The jobs at IBM",
    "theory": "Does the theory apply?",
    "inputs": "Every input at the last step",
    "steps": "Every step, averaged over networks",
    "tracking": "Tracked quantities, averaged over networks",
    "points": "Every point",
}

EXPORTED_FILES = (
    *(f"figures/{name}.pdf" for name in (*FIGURES, SWEEP_FIGURE_NAME)),
    *(f"tables/{name}.csv" for name in TABLE_HEADINGS),
)
"""Every file that an export can write."""


def _format_value(value: object) -> str:
    if isinstance(value, float | np.floating):
        return "" if np.isnan(value) else f"{value:.5g}"
    return "" if value is None else formatting.escape_control_characters(value)


def _render_figure(figure: Figure, file_format: str) -> bytes:
    """Render ``figure`` as "svg" or "pdf", without a timestamp so that the bytes are reproducible."""
    buffer = io.BytesIO()
    date_key = "Date" if file_format == "svg" else "CreationDate"
    with apply_style(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(buffer, format=file_format, metadata={date_key: None, "Creator": None})
    return buffer.getvalue()


@dataclass(frozen=True)
class ReportPage:
    """The report of a run or a sweep.

    Attributes:
        config: The config, which supplies the title and the device.
        summary: The content of summary.json.
        figures: The figures by name. Each figure's label is its caption.
        tables: The tables by name.
        config_yaml: The config that reproduces a run; None for a sweep.
        libraries: Each set of library versions that executed part of a run.
    """

    config: Config
    summary: Json
    figures: dict[str, Figure]
    tables: dict[str, pd.DataFrame]
    config_yaml: str | None = None
    libraries: Sequence[dict[str, str]] = ()

    def render_html(self) -> str:
        """Return the report as a self-contained HTML document."""
        environment = jinja2.Environment(
            autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
        )
        environment.filters["shown"] = _format_value
        template = (resources.files("qnngp_pl.report") / "page.html").read_text(encoding="utf-8")
        return environment.from_string(template).render(
            title=self.config.title or "qnngp_pl report",
            summary=self.summary,
            headline=HEADLINES[self.summary["verdict"]],
            facts=[
                (name, text) for name, text in format_summary_rows(self.summary) if name not in ("Verdict", "Point")
            ],
            config=self.config,
            is_paid=self.config.device.capabilities.is_paid,
            figures=[
                (name, figure.get_label(), base64.b64encode(_render_figure(figure, "svg")).decode())
                for name, figure in self.figures.items()
            ],
            tables=[
                (TABLE_HEADINGS[name], list(table.columns), list(table.itertuples(index=False, name=None)))
                for name, table in self.tables.items()
            ],
            yaml=self.config_yaml,
            versions=[", ".join(map(" ".join, versions.items())) for versions in self.libraries],
        )

    def render_exports(self) -> dict[str, str | bytes]:
        """Return the contents of figures/NAME.pdf and tables/NAME.csv by relative path."""
        contents: dict[str, str | bytes] = {}
        for name, figure in self.figures.items():
            contents[f"figures/{name}.pdf"] = _render_figure(figure, "pdf")
        for name, table in self.tables.items():
            contents[f"tables/{name}.csv"] = formatting.format_csv(table)
        return contents
