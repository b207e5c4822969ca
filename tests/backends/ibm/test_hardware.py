"""Plans, runs and QNodes against the fake IBM server."""

import json

import numpy as np
import pennylane as qml
import pytest
from pennylane import numpy as pnp
from qiskit_ibm_runtime import SamplerOptions
from qiskit_ibm_runtime.executor_sampler.prepare import prepare
from qiskit_ibm_runtime.quantum_program.converters.converters_2_0 import quantum_program_to_2_0

import qnngp_pl as qg
from qnngp_pl.backends.base import ExecutionSpec, ExecutionTask
from qnngp_pl.backends.ibm import backend, job_limits
from qnngp_pl.backends.ibm.partitioning import split_into_jobs
from qnngp_pl.training.gradients import StepShots, build_jacobian_specs
from tests.support.ibm.fake_server import CRN, TOKEN, ErrorResponse
from tests.support.runs import CONFIGS, TINY_CONFIG, run_command, write_config
from tests.support.systems import assert_within_errors

pytestmark = pytest.mark.slow

OPEN_PLAN_PATH = CONFIGS / "ibm_open_plan.yaml"
DEVICE = {"name": "ibm", "backend": "ibm_guadalupe", "max_qpu_seconds": 100}


def test_plan_fits_open_plan_study_in_free_quota_without_account():
    plan = qg.plan(OPEN_PLAN_PATH)
    assert plan["qpu_seconds"] <= 420
    assert plan["circuits"] <= 50_000
    assert (plan["theory"]["qubits"], plan["pieces"], plan["can_agree"]) == (120, 1, True)
    assert all(rival["excluded"] for rival in plan["rivals"])
    assert plan["literal_theorem"]["price"] > 1e15


@pytest.mark.parametrize("chip", ["fake_marrakesh", "fake_miami"])
def test_open_plan_simulation_matches_noisy_prediction(chip, tmp_path, no_report):
    ansatz_overrides = (
        {"ansatz": {"family": "hardware_native", "qubits": 100, "layers": 3}} if chip == "fake_miami" else {}
    )
    run = qg.run(OPEN_PLAN_PATH, tmp_path, {"device.name": "lightcone", "device.backend": chip} | ansatz_overrides)
    fitted, calibration = run.damping
    assert (run.verdict, run.audit.verdict) == ("agrees", "agrees")
    assert_within_errors(fitted.estimate, calibration, (fitted.high - fitted.low) / 4)


def test_plan_reports_disconnected_circuit(capsys):
    shallow_override = "ansatz={family: hardware_native, qubits: 120, layers: 3}"
    assert (
        "falls apart into 34 independent circuits of at most 10"
        in run_command(capsys, "plan", OPEN_PLAN_PATH, "--set", shallow_override)[1]
    )


def test_run_submits_exactly_planned_jobs(service, tmp_path, capsys):
    arguments = [
        "--set",
        "ansatz.qubits=10",
        "--set",
        "ensemble.networks=4",
        "--set",
        "training.steps=2",
        "--set",
        "device.max_qpu_seconds=60",
    ]
    plan = json.loads(run_command(capsys, "plan", OPEN_PLAN_PATH, "--json", *arguments)[1])
    exit_code, output = run_command(capsys, "run", OPEN_PLAN_PATH, "--out", tmp_path / "run", *arguments)
    assert (exit_code, service.jobs, (tmp_path / "run").exists()) == (2, [], False)
    assert "--yes" in output
    exit_code, output = run_command(capsys, "run", OPEN_PLAN_PATH, "--out", tmp_path / "run", "--yes", *arguments)
    submitted_counts = [
        len(service.jobs),
        sum(job.executions for job in service.jobs),
        sum(job.program.rows for job in service.jobs),
    ]
    assert exit_code == 0
    assert submitted_counts == [plan["jobs"], plan["executions"], plan["circuits"]]
    assert submitted_counts[1] == qg.load(tmp_path / "run").summary["executions"]
    assert not service.sessions
    assert not any(item.is_twirled or "delay" in item.circuit.count_ops() for item in service.jobs[0].program.items)
    stored = output.encode() + b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert TOKEN.encode() not in stored
    assert CRN.encode() not in stored
    assert run_command(capsys, "run", OPEN_PLAN_PATH, "--out", tmp_path / "run", *arguments)[0] == 0
    assert len(service.jobs) == submitted_counts[0]


def test_twirled_run_submits_whole_randomizations_as_planned(service, tmp_path, no_report):
    config = TINY_CONFIG | {
        "device": DEVICE | {"twirling": True, "dynamical_decoupling": True},
        "shots": {"budget": "15 s"},
    }
    run = qg.run(config, tmp_path, yes=True)
    assert sum(job.executions for job in service.jobs) == qg.plan(config)["executions"] == run.summary["executions"]
    for job in service.jobs:
        assert job.program.shots == 64
        assert all(item.is_twirled and "delay" in item.circuit.count_ops() for item in job.program.items)


def test_qnode_returns_untwirled_bits(service, tmp_path):
    bits = np.array([0, 1, 1, 0])
    qnode = qml.QNode(measure_rotation, create_device(tmp_path, twirling=True, dynamical_decoupling=True), shots=256)
    assert np.array_equal(qnode(np.pi * bits), 1 - 2 * bits)


def test_sweep_shares_one_cap(service, tmp_path, no_report):
    config = TINY_CONFIG | {"device": DEVICE | {"max_qpu_seconds": 16}, "sweep": {"seed": [1, 2]}}
    with pytest.raises(qg.Stopped, match="of the cap of 16"):
        qg.run(config, tmp_path, yes=True)
    assert service.used_seconds <= 3
    qg.run(config, tmp_path, {"device.max_qpu_seconds": 30}, yes=True)
    assert len(service.jobs) == 6


def test_run_rejects_plan_over_cap_before_any_job(service, tmp_path, capsys):
    exit_code, output = run_command(
        capsys,
        "run",
        write_config(tmp_path, TINY_CONFIG | {"device": DEVICE | {"max_qpu_seconds": 5}}),
        "--out",
        tmp_path / "run",
        "--yes",
    )
    assert exit_code == 2
    assert "over the cap of 5" in output
    assert not service.jobs


def test_train_rejects_literal_theorem_before_any_job(service, tmp_path):
    ansatz = qg.brick_wall(4, 2)
    with pytest.raises(qg.InputError, match="slack 1 needs"):
        qg.train(
            ansatz,
            ansatz.random_weights(seed=0),
            [0.0, 2.0],
            [0.0, 1.0],
            steps=1,
            shots="theorem",
            device=create_device(tmp_path),
        )
    assert not service.jobs


def create_device(output_directory, **options):
    return qml.device(
        "qnngp.ibm",
        **{"backend": "ibm_guadalupe", "max_qpu_seconds": 5000, "record": output_directory / "jobs"} | options,
    )


def measure_rotation(angles):
    qml.RY(angles, 0)
    qml.CNOT([0, 1])
    return qml.expval(qml.Z(1))


def test_split_into_jobs_starts_second_job_only_above_execution_limit(tmp_path):
    measured_circuit = qg.brick_wall(2, 2).measured_circuit

    def get_execution_counts(row_count):
        task = ExecutionTask(
            measured_circuit.circuit,
            np.zeros((row_count, measured_circuit.circuit.column_count)),
            [ExecutionSpec(1000, measured_circuit.observables, np.array([0]), 1.0)],
            None,
        )
        return [job.cost.execution_count for job in split_into_jobs([task], qg.chip("fake_fez"), 1)]

    assert (get_execution_counts(10_000), get_execution_counts(10_001)) == ([10_000_000], [10_000_000, 1000])


@pytest.mark.parametrize(
    ("limit", "limit_name", "limit_value"), [("executions", "executions", 400), ("payload", "payload bytes", 11_500)]
)
def test_qnode_preserves_row_order_under_small_job_limits(
    service, tmp_path, monkeypatch, limit, limit_name, limit_value
):
    service.limits[limit] = limit_value
    monkeypatch.setitem(job_limits.JOB_LIMITS, limit_name, limit_value)
    bits = np.random.default_rng(0).integers(2, size=300)
    measured = qml.QNode(measure_rotation, create_device(tmp_path), shots=8)(np.pi * bits)
    assert np.array_equal(measured, 1 - 2 * bits)
    assert len(service.jobs) == 6 if limit == "executions" else len(service.jobs) > 2


@pytest.mark.parametrize(("network_count", "shots"), [(1, (8, 4)), (12, (32, 4)), (3, (400, 4))])
def test_payload_estimate_is_upper_bound(network_count, shots):
    chip = qg.chip("fake_fez")
    measured_circuit = qg.hardware_native(chip, 4).measured_circuit
    angles = np.random.default_rng(0).uniform(0, 7, (network_count, measured_circuit.circuit.column_count))
    task = ExecutionTask(
        measured_circuit.circuit, angles, build_jacobian_specs(measured_circuit, StepShots(*shots)), None
    )
    (job,) = split_into_jobs([task], chip, 1)
    payload = quantum_program_to_2_0(*prepare(job.build_pubs(chip), SamplerOptions(), job.shots)).model_dump_json()
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(job_limits.JOB_LIMITS, "payload bytes", len(payload))
        try:
            assert len(split_into_jobs([task], chip, 1)) > 1
        except qg.LimitError as error:
            assert "payload" in str(error)


@pytest.mark.parametrize("wires", [63, 64, 65, 150])
def test_qnode_returns_asymmetric_bit_patterns_exactly(service, tmp_path, wires):
    pattern = (np.arange(wires) ** 2 % 7 < 2).astype(int)

    @qml.qnode(create_device(tmp_path, backend="ibm_fez", wires=wires), shots=5)
    def circuit():
        qml.BasisState(pattern, range(wires))
        return qml.sample()

    assert np.array_equal(circuit(), [pattern] * 5)


def test_qnode_submits_shifts_only_for_gradient(service, tmp_path):
    def circuit(weights, x):
        for layer in range(3):
            for wire in range(12):
                qml.RY(weights[layer, wire], wire)
            for wire in range(layer % 2, 11, 2):
                qml.IsingZZ(x, [wire, wire + 1])
        return qml.expval(qml.sum(*map(qml.Z, range(12))))

    weights, qnode = (
        pnp.array(np.random.default_rng(0).uniform(0, 6, (3, 12))),
        qml.QNode(circuit, create_device(tmp_path), shots=1000),
    )
    qnode(weights, 0.7)
    assert [job.executions for job in service.jobs] == [1000]
    measured = qml.grad(qnode)(weights, 0.7)
    assert [job.executions for job in service.jobs] == [1000, 1000, 14_000]
    assert_within_errors(
        measured, qml.grad(qml.QNode(circuit, qml.device("default.qubit")))(weights, 0.7), 4 / np.sqrt(2000)
    )


def test_device_replays_only_identical_requests_after_restart(service, tmp_path):
    def run_qnode(angle=1.0, shots=100, **options):
        return qml.QNode(measure_rotation, create_device(tmp_path, **options), shots=shots)(angle)

    service.faults["poll"].extend([ErrorResponse(500)] * 4)
    with pytest.raises(qg.Stopped):
        run_qnode()
    first_results = [run_qnode(), run_qnode()]
    assert len(service.jobs) == 2
    backend._COMPLETED_REQUEST_COUNTS.clear()
    assert [run_qnode(), run_qnode()] == first_results
    assert len(service.jobs) == 2
    for job_count, overrides in enumerate(
        [{"angle": 1.0 + 1e-12}, {"shots": 102}, {"backend": "ibm_fez"}, {"seed": 1}, {"twirling": True}], 3
    ):
        backend._COMPLETED_REQUEST_COUNTS.clear()
        run_qnode(**overrides)
        assert len(service.jobs) == job_count
    with pytest.raises(qg.Stopped, match="raise max_qpu_seconds"):
        run_qnode(angle=2.0, max_qpu_seconds=service.used_seconds + 1)


def test_device_raises_for_missing_cap_missing_shots_or_session_mode(service, tmp_path):
    with pytest.raises(qg.InputError, match="max_qpu_seconds"):
        qml.device("qnngp.ibm", backend="ibm_guadalupe")
    with pytest.raises(qg.InputError, match="set shots"):
        qml.QNode(measure_rotation, create_device(tmp_path))(0.3)
    with pytest.raises(qg.InputError, match="session"):
        create_device(tmp_path, mode="session")
    assert not service.jobs


def test_sweep_keeps_planned_shots_after_cap_increase(service, tmp_path, no_report):
    config = TINY_CONFIG | {"device": DEVICE | {"max_qpu_seconds": 19}, "shots": {}, "sweep": {"seed": [1, 2]}}
    planned_executions = [point["executions"] for point in qg.plan(config)["points"]]
    with pytest.raises(qg.Stopped, match="raise max_qpu_seconds"):
        qg.run(config, tmp_path, yes=True)
    points = qg.run(config, tmp_path, {"device.max_qpu_seconds": 200}, yes=True).summary["points"]
    assert [point["executions"] for point in points] == planned_executions
    assert [point["qpu_seconds"] for point in points] == [service.used_seconds / 2] * 2
