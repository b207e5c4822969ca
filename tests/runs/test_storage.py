"""Run directories are self-contained, and detect damaged files, full disks and other experiments."""

import errno
import importlib.metadata
import json
import os
import shutil

import numpy as np
import pytest
import xarray as xr

import qnngp_pl as qg
from qnngp_pl.runs.execution import local
from tests.support.runs import ROOT, TINY_CONFIG, assert_runs_equal, run_command, snapshot_directory

pytestmark = pytest.mark.usefixtures("no_report")


@pytest.mark.parametrize(
    "overrides",
    [{"seed": 1}, {"shots.jacobian": 8}, {"device.backend": "fake_fez"}, {"device.name": "aer"}, {"training.steps": 3}]
    + [{"data.test": 2}, {"ensemble.networks": 4}, {"sweep": {"seed": [0]}}],
    ids=str,
)
def test_run_rejects_directory_of_different_experiment(overrides, tmp_path):
    qg.run(TINY_CONFIG, tmp_path, {"ensemble.networks": 5})
    before = snapshot_directory(tmp_path)
    with pytest.raises(qg.InputError, match="another directory"):
        qg.run(TINY_CONFIG, tmp_path, {"ensemble.networks": 5} | overrides)
    assert snapshot_directory(tmp_path) == before


def test_run_rejects_directory_with_unrelated_files(tmp_path):
    (tmp_path / "data.csv").write_text("mine")
    with pytest.raises(qg.InputError, match="holds other files"):
        qg.run(TINY_CONFIG, tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["data.csv"]


def test_copied_run_directory_loads_and_repeats_from_stored_config(tmp_path):
    first_run = qg.run(TINY_CONFIG | {"device": {"backend": "fake_torino"}}, tmp_path / "a")
    shutil.copytree(tmp_path / "a", tmp_path / "moved")
    assert_runs_equal(first_run, qg.load(tmp_path / "moved"))
    assert_runs_equal(first_run, qg.run(tmp_path / "moved/config.yaml"))
    assert_runs_equal(first_run, qg.run(tmp_path / "moved/config.yaml", tmp_path / "again"))


@pytest.mark.slow
def test_run_stops_and_resumes_after_full_disk_at_each_write(tmp_path, monkeypatch):
    config, fsync, calls = TINY_CONFIG | {"training": {"steps": 2, "track": True}}, os.fsync, []
    monkeypatch.setattr(local, "MAX_SAVE_TIME_FRACTION", np.inf)
    reference_run = qg.run(config, tmp_path / "unbroken")

    def fsync_or_fail(descriptor):
        calls.append(descriptor)
        if len(calls) == 2 * write_index + 1:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", fsync_or_fail)
    for write_index in range(8):
        calls.clear()
        with pytest.raises(qg.Stopped, match="cannot write .*No space left"):
            qg.run(config, tmp_path / str(write_index))
        assert_runs_equal(reference_run, qg.run(config, tmp_path / str(write_index)))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["experiment.json", "kernels.nc", "networks/0000000.nc"])
@pytest.mark.parametrize("damage", ["truncated", "bit_flip", "empty", "foreign"])
def test_load_and_run_report_damaged_file(name, damage, tmp_path):
    qg.run(TINY_CONFIG, tmp_path / "run")
    path = tmp_path / "run" / name
    content = bytearray(path.read_bytes())
    if damage == "foreign":
        content = (qg.run(TINY_CONFIG | {"seed": 5}, tmp_path / "other").path / name).read_bytes()
    elif damage == "bit_flip":
        content[len(content) * 9 // 10] ^= 1
    path.write_bytes(content[: {"truncated": -20, "empty": 0}.get(damage)])
    for call in (lambda: qg.load(tmp_path / "run"), lambda: qg.run(TINY_CONFIG, tmp_path / "run")):
        with pytest.raises(qg.InputError, match="is damaged" if damage == "foreign" else f"{name} is damaged"):
            call()


def test_load_accepts_format_1_and_rejects_newer_format(tmp_path, capsys):
    run_directory = shutil.copytree(ROOT / "tests/stored/format_1", tmp_path / "run")
    stored_summary, stored_results = (
        json.loads((run_directory / "summary.json").read_text()),
        xr.load_dataset(run_directory / "results.nc"),
    )
    run = qg.load(run_directory)
    xr.testing.assert_allclose(run.results, stored_results)
    assert [run.summary[name] for name in ("verdict", "executions", "slack")] == [
        stored_summary[name] for name in ("verdict", "executions", "slack")
    ]
    assert run.sample([100.0]).shape == (4, 1)
    assert run_command(capsys, "report", run_directory)[0] == run_command(capsys, "status", run_directory)[0] == 0
    manifest_path = run_directory / "experiment.json"
    assert '"format_version": 1' in manifest_path.read_text()
    assert qg.run(run_directory / "config.yaml", overrides={"ensemble.networks": 6}).weights.shape[0] == 6
    manifest_path.write_text(manifest_path.read_text().replace('"format_version": 3', '"format_version": 4'))
    assert "format version 4" in run_command(capsys, "report", run_directory)[1]


def test_stored_config_repeats_enlarged_run_and_keeps_user_edits(tmp_path):
    config = TINY_CONFIG | {"shots": {"budget": 20_000}}
    qg.run(config, tmp_path / "run")
    larger_run = qg.run(config, tmp_path / "run", {"ensemble.networks": 7})
    assert_runs_equal(larger_run, qg.run(tmp_path / "run/config.yaml", tmp_path / "again"))
    with (tmp_path / "run/config.yaml").open("a") as file:
        file.write("# mine\n")
    assert_runs_equal(larger_run, qg.run(tmp_path / "run/config.yaml"))
    assert_runs_equal(larger_run, qg.run(config, tmp_path / "run", {"ensemble.networks": 8}), 7)
    assert (tmp_path / "run/config.yaml").read_text().endswith("# mine\n")


def test_run_writes_strict_json_with_versions_and_ignores_macos_metadata(tmp_path, no_report):
    (tmp_path / "d.csv").write_text("x,y\n1,0\n1,1\n2,3\n")
    config = TINY_CONFIG | {"data": {"file": str(tmp_path / "d.csv"), "features": "x", "target": "y", "train": 3}}
    (tmp_path / "run").mkdir()
    (tmp_path / "run/.DS_Store").write_text("junk")
    first_run = qg.run(config, tmp_path / "run")
    (tmp_path / "run/networks/._0000000.nc").write_text("junk")
    assert np.array_equal(qg.load(tmp_path / "run").weights, first_run.weights)
    manifest = json.loads((tmp_path / "run/experiment.json").read_text(), parse_constant=pytest.fail)
    assert manifest["diagnosis"]["steps_to_target"] is None
    assert manifest["libraries"][0]["numba"] == importlib.metadata.version("numba")


def test_run_stops_when_directory_is_not_writable(tmp_path, monkeypatch):
    def raise_permission_error(*_, **__):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))

    monkeypatch.setattr(os, "mkdir", raise_permission_error)
    with pytest.raises(qg.Stopped, match="cannot write .*Permission denied"):
        qg.run(TINY_CONFIG, tmp_path / "new")
