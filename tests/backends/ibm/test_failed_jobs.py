"""Failures, retries and splits spend few QPU seconds, and jobs that would fail are not sent."""

import json

import numpy as np
import pennylane as qml
import pytest
from qiskit import qpy

import qnngp_pl as qg
from qnngp_pl.backends.ibm import backend, job_limits
from qnngp_pl.backends.remote.cost_model import CostEstimate
from qnngp_pl.backends.remote.job_store import JobStore
from tests.support.ibm.billing import BillingRates
from tests.support.ibm.devices import CONFIG, apply_rotation, check_round_trip, create_device, get_row_counts
from tests.support.ibm.fake_server import ErrorResponse
from tests.support.runs import run_command, write_config

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_report")]


@pytest.mark.parametrize(("code", "job_count"), [(1336, 1), (1520, 12), (1517, 12)])
def test_qnode_bounds_cost_when_every_job_fails(service, tmp_path, monkeypatch, code, job_count):
    monkeypatch.setitem(job_limits.JOB_LIMITS, "executions", 2400 // job_count)
    device = create_device(tmp_path)
    check_round_trip(device)
    service.failure_code = code
    for max_seconds in (10, 4):
        used_before = service.used_seconds
        with pytest.raises(qg.Stopped, match=rf"injected failure.*code {code}"):
            check_round_trip(device, 300)
        assert 0 < service.used_seconds - used_before <= max_seconds


def test_run_bounds_cost_when_every_job_fails_and_recovers_unsplit(service, tmp_path, capsys):
    arguments = ("run", write_config(tmp_path, CONFIG), "--out", tmp_path / "run", "--yes")
    service.failure_code = 1336
    for total_seconds in (10, 14):
        exit_code, output = run_command(capsys, *arguments)
        assert exit_code != 0
        assert "injected failure" in output
        assert service.used_seconds == total_seconds
    service.failure_code = None
    assert run_command(capsys, *arguments)[0] == 0
    assert len(service.completed_fingerprints) == 3


def test_transient_size_failures_do_not_split_later_jobs(service, tmp_path):
    device = create_device(tmp_path)
    service.faults["outcome"].extend([1336] * 3)
    for _ in range(2):
        check_round_trip(device, 32)
    assert get_row_counts(service) == [64, 32, 16, 8, 8, 16, 32, 64]


def test_real_size_limit_is_confirmed_once_and_parts_replay(service, tmp_path):
    service.memory_rows = 20
    check_round_trip(create_device(tmp_path), 32)
    backend._COMPLETED_REQUEST_COUNTS.clear()
    check_round_trip(create_device(tmp_path), 32)
    assert get_row_counts(service) == [64, 32, 16, 16, 32, 16, 16]


def test_expensive_size_failure_is_not_repeated(service, tmp_path):
    service.memory_rows = 40
    service.rates = BillingRates(per_failure=15)
    device = create_device(tmp_path)
    for _ in range(2):
        check_round_trip(device, 32)
    assert get_row_counts(service) == [64, 32, 32, 32, 32]


def test_budget_error_after_failure_reports_reason(service, tmp_path):
    service.failure_code = 1336
    with pytest.raises(qg.Stopped, match="injected failure.*raise max_qpu_seconds"):
        check_round_trip(create_device(tmp_path, max_qpu_seconds=5), 8)


def test_unequal_items_go_in_separate_jobs(service, tmp_path):
    service.max_chunk_rows = 100
    bits = np.random.default_rng(0).integers(2, size=120)
    small = qml.tape.QuantumScript([qml.X(0), qml.X(1)], [qml.expval(qml.Z(1))], shots=8)
    large = qml.tape.make_qscript(apply_rotation, shots=8)(np.pi * bits)
    small_result, large_result = qml.execute([small, large], create_device(tmp_path))
    assert small_result == -1
    np.testing.assert_array_equal(large_result, 1 - 2 * bits)
    assert get_row_counts(service) == [240, 2]


def test_chunk_timing_is_stored_and_prices_job_without_usage(service, tmp_path):
    service.max_chunk_rows = 4
    service.rates = BillingRates(per_chunk=1)
    service.faults["usage"].extend(["late"] * 9)
    check_round_trip(create_device(tmp_path), 10)
    (path,) = tmp_path.glob("*.json")
    assert [chunk["parts"] for chunk in json.loads(path.read_text())["chunks"]] == [[[0, 2], [1, 2]]] * 5
    job_store = JobStore(tmp_path)
    assert job_store.build_table("")["started"].tolist() == ["2027-01-01 12:00:00+00:00"]
    assert job_store.cost_model.predict_seconds(CostEstimate(20, 80, 1, 2.028)) == pytest.approx(7, abs=0.5)


@pytest.mark.parametrize(("limit", "name", "value"), [("sx", "sx gates", 100), ("payload", "payload bytes", 60_000)])
def test_limits_count_twirled_circuit(service, tmp_path, monkeypatch, limit, name, value):
    service.limits[limit] = value
    monkeypatch.setitem(job_limits.JOB_LIMITS, name, value)

    @qml.qnode(create_device(tmp_path, twirling=True), shots=512)
    def circuit():
        qml.X(0)
        for _ in range(4):
            qml.CZ([0, 1])
        return qml.expval(qml.Z(0))

    assert circuit() == -1
    assert len(service.jobs) == 2


def test_local_error_is_not_counted_as_submission(service, tmp_path, monkeypatch):
    def fail(*_):
        raise ValueError("cannot be twirled")

    monkeypatch.setattr("qiskit_ibm_runtime.executor_sampler.prepare.build", fail)
    with pytest.raises(qg.InputError, match="nothing was sent.*cannot be twirled"):
        check_round_trip(create_device(tmp_path, twirling=True))
    assert JobStore(tmp_path).committed_seconds == 0


def test_outage_before_post_reserves_no_time(service, tmp_path):
    device = create_device(tmp_path)
    device.backend.provider.get_budget(wait=False)
    service.faults["quota"].extend([None, *[ErrorResponse(503)] * 3])
    with pytest.raises(qg.Stopped, match="503"):
        check_round_trip(device)
    assert [(attempt.state, attempt.committed_seconds) for attempt in JobStore(tmp_path).attempts] == [("refused", 0)]


@pytest.mark.parametrize("qubit_count", [1, 2])
def test_non_operational_part_is_refused_even_if_accepted(service, tmp_path, qubit_count):
    chip = qg.chip("ibm_guadalupe")
    ansatz = qg.hardware_native(chip, layers=2, qubits=2)
    service.non_operational = [sorted(ansatz.circuit.layout[:qubit_count])]
    part = "-".join(map(str, service.non_operational[0]))
    device = create_device(tmp_path, backend=chip, accept_failed=[*ansatz.circuit.layout, part])
    with pytest.raises(qg.Stopped, match=f"{part}.* not operational"):
        qg.qnode(ansatz, device, shots=8)(ansatz.random_weights(seed=0), [0.5])
    assert not service.jobs


@pytest.mark.parametrize("version", [17, 18, 19])
def test_only_tested_qpy_versions_are_sent(service, tmp_path, monkeypatch, version):
    monkeypatch.setattr(qpy, "QPY_VERSION", version)
    monkeypatch.setattr("qiskit_ibm_runtime.utils.utils.QPY_VERSION", version)
    if version == 19:
        with pytest.raises(qg.InputError, match="QPY version 19.*pip install"):
            check_round_trip(create_device(tmp_path))
        assert not service.posts
    else:
        check_round_trip(create_device(tmp_path))
        assert service.jobs[0].program.qpy_version == version


def test_free_failure_settles_without_seconds_field(service, tmp_path):
    service.reports_seconds = False
    service.failure_code = 9999
    with pytest.raises(qg.Stopped, match="9999"):
        check_round_trip(create_device(tmp_path))
    assert JobStore(tmp_path).committed_seconds == 0


def test_dry_run_with_lost_response_is_not_resent(service, tmp_path):
    service.has_dry_runs = True
    service.faults["stored"].append(ErrorResponse(504))
    check_round_trip(create_device(tmp_path))
    assert [job.is_dry_run for job in service.jobs] == [True, False]
