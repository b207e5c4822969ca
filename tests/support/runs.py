"""Small configs, and the command line called in this process."""

import json
import logging
import sys
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

from qnngp_pl import cli
from qnngp_pl.data.readers import read_cells
from qnngp_pl.data.validation import check_no_summary_rows
from qnngp_pl.utils import files

ROOT = Path(__file__).parents[2]
CONFIGS = ROOT / "configs"
TINY_CONFIG = {
    "seed": 0,
    "ansatz": {"qubits": 6, "layers": 2},
    "data": {
        "file": str(CONFIGS / "data/co2_1999.csv"),
        "features": ["day"],
        "target": "co2_ppm",
        "train": 2,
        "test": 1,
    },
    "ensemble": {"networks": 4},
    "training": {"steps": 2},
    "shots": {"policy": "fixed", "residual": 8, "jacobian": 4, "measurement": 16},
}


def write_config(directory, config):
    path = directory / "experiment.yaml"
    path.write_text(json.dumps(config))
    return path


def read_columns(path, names, decimal=None, sheet=None):
    cells, _ = read_cells(path, names, sheet)
    check_no_summary_rows(cells, values := cells.parse_numbers(decimal))
    return values


def run_command(capsys, *arguments):
    """Run the CLI with ``arguments``, and return its exit code and its stdout followed by its stderr."""
    return invoke_cli(*arguments), "".join(capsys.readouterr())


def invoke_cli(*arguments):
    """Run the CLI with ``arguments`` and return its exit code. Any exception but SystemExit fails the test."""
    logger = logging.getLogger("qnngp_pl")
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as exit_info:
        for name in ("handlers", "propagate", "level"):
            patch.setattr(logger, name, getattr(logger, name))
        patch.setattr(sys, "argv", ["qnngp", *map(str, arguments)])
        cli.main()
    return exit_info.value.code


@pytest.fixture
def no_report(monkeypatch):
    """Disable ``write_report``, which takes most of a tiny run's time and is tested separately."""
    for class_path in ("qnngp_pl.runs.results.run.Run", "qnngp_pl.runs.results.sweep.Sweep"):
        monkeypatch.setattr(f"{class_path}.write_report", lambda *_: None)


def assert_runs_equal(first, second, network_count=None):
    assert np.array_equal(first.weights, second.weights[:network_count])
    xr.testing.assert_identical(first.results, second.results.isel(network=slice(network_count)))


def snapshot_directory(directory):
    return {
        path: path.read_bytes() for path in directory.rglob("*") if path.is_file() and path.name != files.LOCK_FILE_NAME
    }
