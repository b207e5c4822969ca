"""A run ends with a result within its cap and quota, at any rates that the service charges."""

import json
import logging
import shutil

import numpy as np
import pennylane as qml
import pytest
from hypothesis import given
from hypothesis import strategies as st

import qnngp_pl as qg
from qnngp_pl.backends.ibm import client
from qnngp_pl.backends.remote.cost_model import CostEstimate, CostModel
from qnngp_pl.backends.remote.job_manager import JobManager
from qnngp_pl.runs.execution.remote import list_remaining_stages
from tests.support.ibm.billing import SCENARIOS, BillingRates
from tests.support.ibm.fake_server import CRN, ErrorResponse, run_fake_server
from tests.support.runs import CONFIGS, TINY_CONFIG, run_command

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_report")]
DEVICE = {"name": "ibm", "backend": "ibm_guadalupe", "max_qpu_seconds": 100}
SMALL_CONFIG = TINY_CONFIG | {"device": DEVICE}
STUDY_PATH = CONFIGS / "ibm_open_plan.yaml"
SHORT_OVERRIDES = {
    "ansatz": {"qubits": 8, "layers": 3},
    "training": {"steps": 2},
    "shots": {"policy": "theorem"},
    "device": DEVICE | {"max_qpu_seconds": 150},
}
"""The study's networks and rows per step, on a narrow circuit. The benchmark runs it in full."""


@pytest.mark.parametrize("name", ["nominal", "5 ms a row", "2 s per 300 rows", "resource units only"])
def test_run_finishes_networks_within_cap_under_each_billing_scenario(service, tmp_path, name):
    vars(service).update(SCENARIOS[name], is_noisy=True)
    run = qg.run(STUDY_PATH, tmp_path, SHORT_OVERRIDES, yes=True)
    assert run.summary["qpu_seconds"] == service.used_seconds <= 150
    assert all(job.state["status"] == "Completed" for job in service.jobs)
    assert run.verdict != "deviates"
    if "row" in name:
        assert 30 <= run.summary["networks"] < 200
        assert "of 200 asked for" in run.summary["findings"][0]
        assert service.used_seconds > 125
    else:
        assert run.summary["networks"] == 200


def test_run_resumes_deferred_networks_and_rebuilds_deleted_shards_without_charge(service, tmp_path):
    service.rates = BillingRates(per_row=0.004)
    initial_weights = qg.run(STUDY_PATH, tmp_path, SHORT_OVERRIDES, yes=True).weights
    larger_cap = SHORT_OVERRIDES | {"device": DEVICE | {"max_qpu_seconds": 500}}
    weights = qg.run(STUDY_PATH, tmp_path, larger_cap, yes=True).weights
    assert len(initial_weights) < len(weights) == 200
    assert np.array_equal(weights[: len(initial_weights)], initial_weights)
    used_seconds = service.used_seconds
    shutil.rmtree(tmp_path / "networks")
    assert np.array_equal(qg.run(STUDY_PATH, tmp_path, larger_cap, yes=True).weights, weights)
    assert service.used_seconds == used_seconds


def test_run_converts_quota_in_resource_units_after_pilot(service, tmp_path):
    service.reports_seconds = False
    service.quota = 25
    with pytest.raises(qg.Stopped, match="quota has"):
        qg.run(STUDY_PATH, tmp_path, SHORT_OVERRIDES, yes=True)
    assert service.used_seconds < 10


def test_dry_runs_fit_cost_model_without_charge(service, tmp_path):
    service.has_dry_runs = True
    service.rates = BillingRates(factor=10)
    with pytest.raises(qg.Stopped, match="raise max_qpu_seconds"):
        qg.run(SMALL_CONFIG, tmp_path, {"device.max_qpu_seconds": 14}, yes=True)
    assert (len(service.jobs), service.used_seconds) == (1, 0)
    assert qg.run(SMALL_CONFIG, tmp_path, yes=True).summary["qpu_seconds"] == service.used_seconds


@pytest.mark.parametrize("per_row", [0, 0.0005])
def test_check_config_detects_half_millisecond_per_row(service, tmp_path, per_row):
    service.rates = BillingRates(per_row=per_row)
    cost_model = qg.run(CONFIGS / "ibm_check.yaml", tmp_path, {"ansatz.qubits": 20}, yes=True).summary["tariff"]
    assert cost_model["per_row"] == pytest.approx(per_row, abs=2 * cost_model["per_row_error"])
    assert (cost_model["per_row"] > 3 * cost_model["per_row_error"]) == bool(per_row)
    assert service.used_seconds <= 15


def test_run_separates_outputs_from_shifts_while_row_cost_is_uncertain(service, tmp_path):
    overrides = {
        "ensemble.networks": 30,
        "shots": {"policy": "fixed", "residual": 200, "jacobian": 2, "measurement": 16},
    }
    config = SMALL_CONFIG | {"training": {"steps": 3}}
    run = qg.run(config, tmp_path, overrides, yes=True)
    assert [job.program.shots for job in service.jobs[:2]] == [100, 2]
    exact = qg.sample(run.ansatz, run.ansatz.random_weights(30, run.config.seed), run.experiment.plan.inputs[:2])
    errors = run.training_outputs[0] - run.experiment.dataset.unscale_outputs(exact)
    shot_std = np.sqrt(run.experiment.plan.noise.output.max() / 200) * run.experiment.dataset.y_unit
    assert np.abs(errors).max() < 5 * shot_std


@pytest.mark.parametrize("cause", ["memory", "payload"])
def test_oversized_job_is_halved_and_confirmed_limit_is_reused(service, tmp_path, cause):
    if cause == "memory":
        service.memory_rows = 200
    else:
        service.faults["refuse"].extend([ErrorResponse(413), None, None, ErrorResponse(413)])
    device = qml.device("qnngp.ibm", backend="ibm_guadalupe", max_qpu_seconds=100, record=tmp_path)

    @qml.qnode(device, shots=8)
    def circuit(angles):
        qml.RY(angles, 0)
        return qml.expval(qml.Z(0))

    for seed in range(3):
        bits = np.random.default_rng(seed).integers(2, size=151)
        assert np.array_equal(circuit(np.pi * bits), 1 - 2 * bits)
    assert [job.program.rows for job in service.jobs] == ([302] * (cause == "memory") + [151] * 2) * 2 + [151] * 2


def test_unfinished_run_reports_partial_results_and_closes(service, tmp_path, capsys):
    config = SMALL_CONFIG | {"training": {"steps": 5}, "ensemble": {"networks": 6}}
    service.faults["refuse"].extend([None, None, ErrorResponse(409)])
    with pytest.raises(qg.Stopped):
        qg.run(config, tmp_path, yes=True)
    interim_run = qg.load(tmp_path)
    assert "unfinished" in interim_run.summary["findings"][0]
    assert interim_run.samples.shape == (6, 2)
    assert {"bands", "course", "loss"} < set(interim_run.figures())
    with pytest.raises(qg.InputError, match="no final weights"):
        interim_run.sample([100.0])
    assert run_command(capsys, "close", tmp_path)[0] == 2
    assert run_command(capsys, "close", tmp_path, "--yes")[0] == 0
    for run in (qg.load(tmp_path), qg.run(config, tmp_path)):
        assert (run.summary["steps"], run.samples.shape[0], len(service.jobs)) == (2, 6, 3)
        assert "closed after step 2 of 5" in run.summary["findings"][0]
    assert np.array_equal(run.training_outputs[1], interim_run.samples)


def run_until_interrupt(job_count, service, monkeypatch, *arguments):
    """Run until the wait for the ``job_count``-th job, which stays queued, and raise KeyboardInterrupt there."""
    wait = JobManager.wait_for_final_state

    def wait_or_interrupt(job_manager, attempt):
        if len(service.jobs) == job_count:
            raise KeyboardInterrupt
        return wait(job_manager, attempt)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(JobManager, "wait_for_final_state", wait_or_interrupt)
        qg.run(*arguments, yes=True)


@pytest.mark.parametrize("options", [[], ["--abandon"]])
def test_cancel_releases_reserved_time_for_close(service, tmp_path, monkeypatch, capsys, options):
    config = SMALL_CONFIG | {"training": {"steps": 5}, "device": DEVICE | {"max_qpu_seconds": 40}}
    run_until_interrupt(3, service, monkeypatch, config, tmp_path)
    service.is_queue_paused = True
    with pytest.raises(qg.InputError, match="not collected"):
        qg.close(tmp_path, yes=True)
    run_command(capsys, "cancel", tmp_path, *options)
    service.is_queue_paused = False
    assert qg.close(tmp_path, yes=True).summary["qpu_seconds"] == service.used_seconds == 9


def test_run_submits_no_job_after_close_following_pilot(service, tmp_path):
    service.faults["refuse"].extend([None, ErrorResponse(409)])
    with pytest.raises(qg.Stopped):
        qg.run(STUDY_PATH, tmp_path, SHORT_OVERRIDES, yes=True)
    service.quota = service.used_seconds + 1
    with pytest.raises(qg.Stopped, match="the last measurement"):
        qg.close(tmp_path, yes=True)
    assert "closed_at" not in (tmp_path / "experiment.json").read_text()
    service.quota = 600
    assert qg.close(tmp_path, yes=True).summary["networks"] == 20
    assert (qg.run(STUDY_PATH, tmp_path, SHORT_OVERRIDES, yes=True).summary["networks"], len(service.jobs)) == (20, 2)


def test_run_uses_usage_of_interrupted_dry_run(service, tmp_path, monkeypatch):
    service.has_dry_runs = True
    service.rates = BillingRates(factor=10)
    run_until_interrupt(1, service, monkeypatch, SMALL_CONFIG, tmp_path, {"device.max_qpu_seconds": 19})
    with pytest.raises(qg.Stopped, match="raise max_qpu_seconds"):
        qg.run(SMALL_CONFIG, tmp_path, {"device.max_qpu_seconds": 19}, yes=True)
    assert service.used_seconds == 0


def test_run_raises_for_smaller_ensemble_with_open_job(service, tmp_path, monkeypatch):
    run_until_interrupt(2, service, monkeypatch, SMALL_CONFIG, tmp_path, {"ensemble.networks": 8})
    with pytest.raises(qg.InputError, match="open job"):
        qg.run(SMALL_CONFIG, tmp_path, {"ensemble.networks": 6}, yes=True)


def test_stage_keeps_size_after_paid_measurement(service, tmp_path, monkeypatch):
    config = SMALL_CONFIG | {"training": {"steps": 1, "measure_at": [0]}}
    run_until_interrupt(1, service, monkeypatch, config, tmp_path)
    service.quota = 4
    with pytest.raises(qg.Stopped, match="quota has"):
        qg.run(config, tmp_path, yes=True)
    assert json.loads((tmp_path / "experiment.json").read_text())["rounds"] == [[0, 0, 4]]


def test_budget_subtracts_time_limit_of_open_job_from_quota(service, tmp_path, monkeypatch):
    service.quota = 30
    run_until_interrupt(1, service, monkeypatch, SMALL_CONFIG, tmp_path)
    service.is_queue_paused = True
    device = qml.device("qnngp.ibm", backend="ibm_guadalupe", max_qpu_seconds=100, record=tmp_path / "jobs")
    assert device.backend.provider.get_budget(wait=False).quota_seconds == 30 - service.jobs[0].request["cost"]


def test_plan_and_prompt_report_quota(service, tmp_path, capsys):
    service.quota = 200
    assert (
        "200 QPU seconds left, which is too little"
        in run_command(capsys, "plan", STUDY_PATH, "--set", "ansatz.qubits=8")[1]
    )
    with pytest.raises(qg.InputError, match="quota has 200 left.*--yes"):
        qg.run(SMALL_CONFIG, tmp_path)


def test_client_reports_rejected_api_version_and_redacts_instance(tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    with run_fake_server() as service, pytest.raises(qg.Stopped, match="refuses this client's API version") as error:
        service.api_version = "2028-01-01"
        qg.run(SMALL_CONFIG, tmp_path, yes=True)
    assert "Invalid instance <instance>" in caplog.text
    assert CRN not in caplog.text + str(error.value)


def test_device_raises_with_upgrade_hint_for_old_client(monkeypatch, tmp_path):
    monkeypatch.setattr(client.metadata, "version", lambda _: "0.45.1")
    with pytest.raises(qg.InputError, match="pip uninstall pennylane-qiskit"):
        qml.device("qnngp.ibm", backend="ibm_fez", max_qpu_seconds=10, record=tmp_path)


@given(st.floats(1, 4), st.floats(0, 0.008), st.floats(0.0002, 0.0008))
def test_fitted_cost_model_predicts_other_jobs(per_job, per_row, per_shot):
    rates = BillingRates(per_job, per_row, per_shot)

    def create_usage_sample(rows, shots):
        return CostEstimate(rows, rows * shots, 1, 2 + 0.00035 * rows * shots), rates.compute_job_seconds(
            rows, rows * shots
        )

    cost_model = CostModel.from_usage_samples(
        [create_usage_sample(1000, 4), create_usage_sample(10_000, 4), create_usage_sample(1500, 50)]
    )
    cost, seconds = create_usage_sample(3000, 100)
    assert cost_model.predict_seconds(cost) == pytest.approx(seconds, rel=0.1)


@given(st.lists(st.integers(0, 4), min_size=1, max_size=8))
def test_remaining_stages_run_once_for_each_network(completed_stage_counts):
    stages = np.array(completed_stage_counts)
    for stage, start, stop in list_remaining_stages(stages.copy(), step_count=3):
        assert (stages[start:stop] == stage).all()
        stages[start:stop] += 1
    assert (stages == 4).all()
