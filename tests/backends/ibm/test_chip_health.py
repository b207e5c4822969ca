"""The audit on hardware: bits are attributed to their job, and submission stops once the chip fails the audit."""

import shutil

import numpy as np
import pytest

import qnngp_pl as qg
from tests.support.runs import CONFIGS, ROOT

pytestmark = pytest.mark.slow

STUDY_PATH = CONFIGS / "ibm_open_plan.yaml"
SMALL_OVERRIDES = {"ansatz.qubits": 12, "ensemble.networks": 12, "training.steps": 2}


def test_run_stops_submitting_after_chip_fails_audit(service, tmp_path, no_report):
    service.is_noisy = True
    service.faults["result"].extend([None, *["coins"] * 9])
    for _ in range(2):
        with pytest.raises(qg.Stopped, match="has gone bad.* first in job job1 of step 0"):
            qg.run(STUDY_PATH, tmp_path, SMALL_OVERRIDES, yes=True)
    job_count = len(service.jobs)
    assert job_count <= 3

    run = qg.run(STUDY_PATH, tmp_path, SMALL_OVERRIDES | {"device.accept_bad_chip": True}, yes=True)
    assert len(service.jobs) > job_count
    assert (run.verdict, run.summary["chip_verdict"]) == ("inconclusive", "deviates")
    assert run.fit.reason.startswith("The chip")


@pytest.mark.parametrize("side_by_side", [False, True])
def test_run_matches_plan_and_lists_each_job_on_healthy_chip(service, tmp_path, side_by_side):
    service.is_noisy = True
    overrides = SMALL_OVERRIDES | {"device.side_by_side": side_by_side}
    run = qg.run(STUDY_PATH, tmp_path, overrides, yes=True)
    assert sum(job.executions for job in service.jobs) == qg.plan(STUDY_PATH, overrides)["executions"]
    assert run.audit.verdict != "deviates"
    job_ids = [job.id for job in service.jobs]
    assert sorted(run.audit.jobs["job"]) == run.tables()["jobs"]["job"].tolist() == job_ids
    assert np.unique(run.bits(steps=[2]).job).tolist() == job_ids[-1:]
    assert run.tables()["jobs"]["calibrated"].str.startswith("20").all()


def test_run_recovers_bits_of_earlier_release_without_new_job(service, tmp_path, no_report):
    run_directory = shutil.copytree(ROOT / "tests/stored/release_0.1.0/hardware", tmp_path / "run")
    assert qg.load(run_directory).audit is None
    run = qg.run(run_directory / "config.yaml")
    signs = (1 - 2 * run.bits().bits[-1, :, :, 0]).mean("shot").sum("qubit")
    np.testing.assert_allclose(run.experiment.dataset.unscale_outputs(signs / run.ansatz.normalization), run.samples)
    assert not service.jobs
