"""Files derived from a run's stored data. They are rewritten or removed together, so that none becomes stale."""

import json
import logging
from pathlib import Path

import xarray as xr

from qnngp_pl.exceptions import LimitError
from qnngp_pl.report.html import EXPORTED_FILES, ReportPage
from qnngp_pl.runs.storage import netcdf
from qnngp_pl.runs.storage.verdict_history import SUMMARY_FILE, archive_verdict
from qnngp_pl.utils import files

logger = logging.getLogger("qnngp_pl")

RESULTS_FILE = "results.nc"
REPORT_FILE = "report.html"
EXPORT_DIRECTORIES = ("figures", "tables")


def remove_derived_files(run_directory: Path) -> None:
    """Remove every derived file. Export directories remain, so that the next report exports again."""
    archive_verdict(run_directory)
    for name in (REPORT_FILE, SUMMARY_FILE, RESULTS_FILE, *EXPORTED_FILES):
        (run_directory / name).unlink(missing_ok=True)


def write_derived_files(run_directory: Path, page: ReportPage, results: xr.Dataset | None, export: bool) -> None:
    """Write the summary, the report and ``results``, and each figure and table if this or an earlier call exports."""
    contents: dict[str, str | bytes] = {
        SUMMARY_FILE: json.dumps(page.summary, indent=2) + "\n",
        REPORT_FILE: page.render_html(),
    }
    if export or any((run_directory / name).is_dir() for name in EXPORT_DIRECTORIES):
        contents |= page.render_exports()
    archive_verdict(run_directory)
    for name, content in contents.items():
        files.write_atomically(run_directory / name, content)
    for name in set(EXPORTED_FILES) - set(contents):
        (run_directory / name).unlink(missing_ok=True)
    if results is None:
        return
    try:
        netcdf.write_dataset(run_directory / RESULTS_FILE, results)
    except LimitError as error:
        (run_directory / RESULTS_FILE).unlink(missing_ok=True)
        logger.warning("%s, so that file is left out. qnngp_pl.load gives the same arrays as results.", error)
