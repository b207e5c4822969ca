"""A run killed at random moments, then resumed."""

import multiprocessing
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

import qnngp_pl as qg
from qnngp_pl.runs.results.run import Run

KILL_COUNT = 100
CONFIG = Path(__file__).parent.parent / "configs/quickstart.yaml"
SMALL_OVERRIDES = {"ansatz.qubits": 16, "ensemble.networks": 20, "data.train": 3, "data.test": 3, "shots.budget": 2e6}


def _run_experiment(run_directory: Path) -> None:
    """Run the experiment without figures: drawing writes no files, and most kills would occur during it."""
    Run.figures = lambda _: {}
    qg.run(CONFIG, run_directory, SMALL_OVERRIDES)


def _run_until_killed(run_directory: Path, delay: float) -> None:
    process = multiprocessing.get_context("fork").Process(target=_run_experiment, args=(run_directory,))
    process.start()
    time.sleep(delay)
    process.kill()
    process.join()


def _classify_run_directory(run_directory: Path) -> str:
    if (run_directory / "report.html").exists():
        return "a finished run"
    if list(run_directory.rglob("*.partial")):
        return "a half-written file"
    if (run_directory / "experiment.json").exists():
        return "training under way"
    return "no experiment yet"


def measure() -> pd.DataFrame:
    """Count the directory states after the kills, and assert that each resumed run equals an uninterrupted one."""
    state_counts: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as temporary_directory:
        _run_experiment(Path(temporary_directory, "warm"))
        start_time = time.monotonic()
        _run_experiment(Path(temporary_directory, "unbroken"))
        run_seconds = time.monotonic() - start_time
        reference_run = qg.load(Path(temporary_directory, "unbroken"))
        delays = np.random.default_rng(0).uniform(0, 1.2 * run_seconds, KILL_COUNT)
        for index, delay in enumerate(delays):
            run_directory = Path(temporary_directory, str(index))
            _run_until_killed(run_directory, delay)
            state_counts[_classify_run_directory(run_directory)] += 1
            _run_experiment(run_directory)
            resumed_run = qg.load(run_directory)
            xr.testing.assert_identical(resumed_run.results, reference_run.results)
            assert np.array_equal(resumed_run.weights, reference_run.weights)
    columns = ["What the kill left", "Resumed runs, all identical to the unbroken one"]
    return pd.DataFrame(state_counts.most_common(), columns=columns)
