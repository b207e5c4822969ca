"""The execution loop when the budget check rejects a stage after the schedule has recorded it."""

import pytest

import qnngp_pl as qg
from qnngp_pl.backends.remote.budget import BudgetExceededError
from qnngp_pl.runs.execution.shard_runner import ShardRunner
from qnngp_pl.runs.storage.directory import RunDirectory
from tests.support.ibm.fake_server import run_fake_server
from tests.support.runs import TINY_CONFIG

pytestmark = pytest.mark.slow

IBM_CONFIG = TINY_CONFIG | {
    "training": {"steps": 1},
    "device": {"name": "ibm", "backend": "ibm_guadalupe", "max_qpu_seconds": 600},
}


def reject_second_stage(monkeypatch, rejection_count):
    """Make the first ``rejection_count`` attempts at stage 1 raise, and return the stage of every attempt."""
    attempted_stages = []
    run_stage = ShardRunner.run_stage

    def run_or_reject(runner, shard, save_record):
        attempted_stages.append(shard.stage)
        if shard.stage == 1 and attempted_stages.count(1) <= rejection_count:
            raise BudgetExceededError("refused")
        return run_stage(runner, shard, save_record)

    monkeypatch.setattr(ShardRunner, "run_stage", run_or_reject)
    return attempted_stages


def test_run_retries_rejected_stage_once(monkeypatch, tmp_path, no_report):
    attempted_stages = reject_second_stage(monkeypatch, 1)
    with run_fake_server():
        run = qg.run(IBM_CONFIG, tmp_path, yes=True)
    assert attempted_stages.count(1) == 2
    assert len(run.samples) == 4
    assert RunDirectory(tmp_path).manifest["rounds"].count([1, 0, 4]) == 1


def test_run_raises_and_rolls_back_stage_after_second_rejection(monkeypatch, tmp_path, no_report):
    attempted_stages = reject_second_stage(monkeypatch, 3)
    with run_fake_server(), pytest.raises(BudgetExceededError, match="refused"):
        qg.run(IBM_CONFIG, tmp_path, yes=True)
    assert attempted_stages.count(1) == 2
    assert {stage for stage, _, _ in RunDirectory(tmp_path).manifest["rounds"]} == {0}
