"""Sweeps plan, resume and extend their points."""

import shutil

import pytest
import xarray as xr

import qnngp_pl as qg
from tests.support.runs import TINY_CONFIG, assert_runs_equal

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_report")]


def test_sweep_matches_plan_and_resumes_with_added_points(tmp_path):
    config = TINY_CONFIG | {"sweep": {"ansatz.qubits": [4, 8], "shots.jacobian": [2, 4]}}
    plan, sweep = qg.plan(config), qg.run(config, tmp_path)
    assert plan["executions"] == sweep.summary["executions"] == sum(point["executions"] for point in plan["points"])
    assert_runs_equal(sweep.runs[3], qg.run(TINY_CONFIG, tmp_path.with_name("alone"), {"ansatz.qubits": 8}))
    original_mtime = (sweep.runs[0].path / "networks/0000000.nc").stat().st_mtime_ns
    shutil.rmtree(sweep.runs[1].path / "networks")
    assert len(qg.load(tmp_path).runs) == 3
    assert "1 of those are unfinished" in qg.load(tmp_path).summary["reason"]
    extended_sweep = qg.run(config, tmp_path, {"sweep": {"ansatz.qubits": [4, 8, 10], "shots.jacobian": [2, 4]}})
    assert (len(extended_sweep.runs), (extended_sweep.runs[0].path / "networks/0000000.nc").stat().st_mtime_ns) == (
        6,
        original_mtime,
    )
    xr.testing.assert_identical(extended_sweep.runs[1].results, sweep.runs[1].results)


def test_point_directory_is_independent_of_sweep_syntax(tmp_path):
    first_run = qg.run(TINY_CONFIG | {"sweep": [{"ansatz.qubits": 4, "ensemble.networks": 4}]}, tmp_path).runs[0]
    extended_runs = qg.run(
        TINY_CONFIG | {"sweep": {"ansatz.qubits": [4], "ensemble.networks": [5], "seed": [0, 7]}}, tmp_path
    ).runs
    assert extended_runs[0].path == first_run.path != extended_runs[1].path
