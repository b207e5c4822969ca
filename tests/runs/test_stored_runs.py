"""Run directories of each format open, report and resume with the numbers that they were stored with."""

import json
import runpy
import shutil

import numpy as np
import pytest
import xarray as xr

import qnngp_pl as qg
from tests.support.ibm.fake_server import run_fake_server
from tests.support.runs import ROOT, run_command

pytestmark = pytest.mark.slow

RELEASE_0_1_0 = ROOT / "tests/stored/release_0.1.0"
FORMAT_2 = ROOT / "tests/stored/format_2"
RELEASE_0_2_0 = ROOT / "tests/stored/release_0.2.0"
FINISHED_RUNS = {
    RELEASE_0_1_0: ["chip", "tracked", "regularised", "imported", "qasm", "hardware"],
    FORMAT_2: ["classes", "side_by_side"],
    RELEASE_0_2_0: [
        *("aer", "chip", "closed", "flow", "hardware", "imported", "qasm", "regularised", "several_targets"),
        *("shared_weights", "tolerance", "twin", "untrained"),
    ],
}
parametrize_releases = pytest.mark.parametrize(
    "source_directory", [RELEASE_0_1_0, RELEASE_0_2_0], ids=lambda path: path.name
)


def copy_stored_run(name, tmp_path, source_directory=RELEASE_0_1_0):
    return shutil.copytree(source_directory / name, tmp_path / name)


def assert_matches_stored(run, name, source_directory=RELEASE_0_1_0):
    expected = json.loads((source_directory / f"expected/{name}.json").read_text())
    ansatz = None
    if name == "imported":
        ansatz = qg.from_pennylane(runpy.run_path(str(run.path / "circuit.py"))["circuit"], (1, 4, 3), 2)
    actual = {"weights": run.weights, "samples": run.samples, "sampled": run.sample(expected["x"], ansatz)}
    if "mean" in expected:
        gp = run.predict(expected["x"], ansatz)
        actual |= {"mean": gp.mean, "covariance": gp.covariance}
    for key, values in actual.items():
        np.testing.assert_allclose(values, expected[key], rtol=1e-9, atol=1e-12, err_msg=key)


@pytest.mark.parametrize(
    ("name", "source_directory"),
    [
        pytest.param(name, source_directory, id=f"{source_directory.name}-{name}")
        for source_directory, names in FINISHED_RUNS.items()
        for name in names
    ],
)
def test_finished_run_opens_and_resumes_without_work(name, source_directory, tmp_path, capsys, no_report):
    run_directory = copy_stored_run(name, tmp_path, source_directory)
    assert run_command(capsys, "status", run_directory)[0] == 0
    assert_matches_stored(qg.load(run_directory), name, source_directory)
    with run_fake_server() as service:
        assert_matches_stored(qg.run(run_directory / "config.yaml"), name, source_directory)
    assert not service.jobs


@pytest.mark.parametrize(
    ("name", "source_directory"),
    [
        pytest.param(name, source_directory, id=name)
        for source_directory in (RELEASE_0_1_0, FORMAT_2)
        for name in FINISHED_RUNS[source_directory]
    ],
)
def test_report_reproduces_stored_results(name, source_directory, tmp_path, capsys):
    run_directory = copy_stored_run(name, tmp_path, source_directory)
    assert run_command(capsys, "report", run_directory)[0] == 0
    xr.testing.assert_allclose(
        xr.load_dataset(run_directory / "results.nc"), xr.load_dataset(source_directory / name / "results.nc")
    )


def test_stored_run_keeps_frequency_after_search_changes(tmp_path, no_report, monkeypatch):
    monkeypatch.setattr("qnngp_pl.runs.planning.tuning.select_frequency", lambda *_: 5.0)
    assert_matches_stored(qg.run(copy_stored_run("classes", tmp_path, FORMAT_2) / "config.yaml"), "classes", FORMAT_2)


def test_stored_bits_match_stored_samples_up_to_units(tmp_path):
    run = qg.load(copy_stored_run("side_by_side", tmp_path, FORMAT_2))
    bits = run.bits("measurement").bits.isel(step=-1, shift=0)
    magnetizations = (1 - 2 * bits).mean("shot").sum("qubit")
    samples = xr.load_dataset(FORMAT_2 / "side_by_side/results.nc").samples
    assert xr.corr(magnetizations, samples.isel(time=-1)) == pytest.approx(1)


@parametrize_releases
def test_stored_sweep_reports_and_matches_stored_values(source_directory, tmp_path, capsys):
    run_directory = copy_stored_run("sweep", tmp_path, source_directory)
    assert run_command(capsys, "report", run_directory)[0] == 0
    for index, run in enumerate(qg.load(run_directory).runs):
        assert_matches_stored(run, f"sweep_{index}", source_directory)


@parametrize_releases
def test_unfinished_run_resumes_to_expected_values(source_directory, tmp_path, no_report):
    assert_matches_stored(
        qg.run(copy_stored_run("unfinished", tmp_path, source_directory) / "config.yaml"),
        "unfinished",
        source_directory,
    )


@parametrize_releases
def test_hardware_run_reuses_job_results_after_shards_are_deleted(source_directory, tmp_path, no_report):
    run_directory = copy_stored_run("hardware", tmp_path, source_directory)
    shutil.rmtree(run_directory / "networks")
    with run_fake_server() as service:
        assert_matches_stored(qg.run(run_directory / "config.yaml", yes=True), "hardware", source_directory)
    assert not service.jobs


@parametrize_releases
def test_unfinished_hardware_run_fetches_open_job_and_submits_only_last_job(source_directory, tmp_path, no_report):
    run_directory = copy_stored_run("hardware_unfinished", tmp_path, source_directory)
    with run_fake_server() as service:
        service.add_stored_job(json.loads((source_directory / "expected/open_job.json").read_text()))
        run = qg.run(run_directory / "config.yaml", yes=True)
    assert len(service.jobs) == 1
    expected = json.loads((source_directory / "expected/hardware_unfinished.json").read_text())
    np.testing.assert_allclose(run.weights, expected["weights"], rtol=1e-9)
