"""The command line: starter configs, the quickstart and start-up imports."""

import json
import subprocess
import sys

import numpy as np
import pytest

import qnngp_pl as qg
from tests.support.runs import CONFIGS, TINY_CONFIG, run_command, write_config

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_report")]


def test_quickstart_agrees_and_reduces_test_error(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for arguments in (["init"], ["run", "quickstart.yaml"]):
        stdout = subprocess.run(
            [sys.executable, "-m", "qnngp_pl", *arguments], check=True, capture_output=True, text=True
        ).stdout
    assert "Verdict       agrees" in stdout
    run, summary = qg.load("runs/quickstart"), json.loads((tmp_path / "runs/quickstart/summary.json").read_text())
    assert summary == run.summary
    assert summary["test_rmse"] < 0.35 * np.std(run.results["y"])
    assert summary["executions"] == qg.plan("quickstart.yaml")["executions"] <= 2e8
    assert (run.weights.shape, summary["certified"], summary["format_version"]) == ((300, 3, 128), False, 3)
    inputs = run.results["x"].values
    np.testing.assert_allclose(run.predict(inputs).covariance, run.fit.gaussian.covariance, atol=1e-9)
    noise = (run.samples - run.sample(inputs)) / np.sqrt(run.fit.gaussian.measurement_variance)
    assert noise.var() == pytest.approx(1, abs=4.5 * np.sqrt(2 / noise.size))


def test_plan_accepts_starter_configs():
    assert qg.plan(CONFIGS / "aer.yaml")["executions"] > 0
    assert qg.plan(CONFIGS / "ibm_check.yaml")["qpu_seconds"] < 10


def test_init_preserves_existing_file(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.yaml").write_text("precious")
    assert run_command(capsys, "init", "mine")[0] == 2
    assert [path.read_text() for path in tmp_path.iterdir()] == ["precious"]


def test_help_and_config_errors_do_not_import_numpy(tmp_path):
    script = "import sys, qnngp_pl.cli as c\ntry: c.main()\nexcept SystemExit: print('numpy' in sys.modules)"
    for arguments in (["--help"], ["run", write_config(tmp_path, TINY_CONFIG | {"sede": 1})]):
        assert subprocess.run(
            [sys.executable, "-c", script, *arguments], capture_output=True, text=True
        ).stdout.endswith("False\n")


def test_run_accepts_surrogate_pairs_and_huge_frequency(tmp_path, capsys):
    config = write_config(
        tmp_path, TINY_CONFIG | {"title": "😀", "ansatz": {"qubits": 6, "layers": 2, "frequency": 1e300}}
    )
    assert "\\ud83d" in config.read_text()
    assert run_command(capsys, "run", config, "--out", tmp_path / "run")[0] == 0
    assert json.loads((tmp_path / "run/experiment.json").read_bytes())["config"]["title"] == "😀"
