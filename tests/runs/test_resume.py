"""Finished networks can always be opened and reported, and derived files never contradict the record."""

import json

import numpy as np
import pandas as pd
import pytest

import qnngp_pl as qg
from qnngp_pl import limits
from tests.support.runs import TINY_CONFIG, run_command

pytestmark = pytest.mark.slow


def run_until_interrupt(config, output_directory, overrides, interrupt_at):
    def raise_interrupt(name, completed_count, total_count):
        if completed_count >= interrupt_at:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        qg.run(config, output_directory, overrides, progress=raise_interrupt)


def test_interrupted_enlargement_keeps_run_loadable_and_resizable(tmp_path, capsys):
    first_run = qg.run(TINY_CONFIG, tmp_path / "run", {"ensemble.networks": 6})
    run_until_interrupt(TINY_CONFIG, tmp_path / "run", {"ensemble.networks": 5000}, interrupt_at=19)
    assert not (tmp_path / "run/summary.json").exists()
    assert np.array_equal(qg.load(tmp_path / "run").weights, first_run.weights)
    assert "6 networks that are finished, of 5,000" in run_command(capsys, "report", tmp_path / "run")[1]
    assert np.array_equal(qg.run(TINY_CONFIG, tmp_path / "run", {"ensemble.networks": 6}).samples, first_run.samples)
    for network_count in (20, 30):
        enlarged_run, fresh_run = (
            qg.run(TINY_CONFIG, tmp_path / name, {"ensemble.networks": network_count})
            for name in ("run", str(network_count))
        )
        assert np.array_equal(enlarged_run.weights, fresh_run.weights)
        assert json.loads((tmp_path / "run/summary.json").read_text()) == fresh_run.summary


def test_enlargement_updates_exports_and_preserves_user_files(tmp_path, capsys):
    qg.run(TINY_CONFIG, tmp_path)
    run_command(capsys, "report", tmp_path, "--export")
    (tmp_path / "figures/mine.pdf").write_text("mine")
    old_figure = (tmp_path / "figures/bands.pdf").read_bytes()
    larger_run = qg.run(TINY_CONFIG, tmp_path, {"ensemble.networks": 9})
    np.testing.assert_allclose(
        pd.read_csv(tmp_path / "tables/inputs.csv")["ensemble mean"], larger_run.samples.mean(axis=0)
    )
    assert (tmp_path / "figures/bands.pdf").read_bytes() != old_figure
    assert (tmp_path / "figures/mine.pdf").read_text() == "mine"


def test_run_rejects_oversized_results_before_execution(tmp_path, no_report):
    config = TINY_CONFIG | {"data": TINY_CONFIG["data"] | {"grid": 297}, "training": {"steps": 0}}
    qg.run(config, tmp_path / "run")
    for directory_name in ("run", "new"):
        with pytest.raises(qg.LimitError, match="ensemble.networks.*2.2 GiB; the limit is 2 GiB"):
            qg.run(config, tmp_path / directory_name, {"ensemble.networks": 1_000_000})
    assert len(qg.load(tmp_path / "run").samples) == 4


def test_report_omits_oversized_results_file(tmp_path, monkeypatch, capsys):
    qg.run(TINY_CONFIG, tmp_path)
    monkeypatch.setattr(limits, "MAX_STORED_ARRAY_BYTES", 50)
    exit_code, output = run_command(capsys, "report", tmp_path)
    assert (exit_code, (tmp_path / "report.html").exists(), (tmp_path / "results.nc").exists()) == (0, True, False)
    assert "that file is left out" in output
