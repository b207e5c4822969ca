"""The chip audit: fitted noise parameters, findings, and their effect on the verdict."""

from copy import replace

import numpy as np
import pytest
from qiskit.circuit.library import RZGate, RZZGate
from qiskit.quantum_info import Operator
from qiskit_aer.noise import coherent_unitary_error

import qnngp_pl as qg
from benchmarks.audits import FAULTS, is_fault_reported, run_trial
from benchmarks.verdicts import evaluate_arrays, plan_experiment, run_in_memory
from qnngp_pl.backends.aer_methods import prepare_simulation
from tests.support.runs import CONFIGS
from tests.support.systems import assert_within_errors

pytestmark = pytest.mark.slow

STUDY_CONFIG = CONFIGS / "ibm_open_plan.yaml"
SIMULATED_CHIP = {"device.name": "lightcone", "device.backend": "fake_fez"}


@pytest.fixture(scope="module")
def study():
    return plan_experiment(SIMULATED_CHIP | {"ansatz.qubits": 60, "ensemble.networks": 100}, STUDY_CONFIG)


def test_audit_passes_healthy_chip_and_fit_detects_wrong_rate(study):
    audit, _, fit, _ = run_trial(study, rate_factor=0.7)
    assert (audit.verdict, fit.verdict) == ("agrees", "deviates")
    assert_within_errors(audit.state.damping.value, 1, audit.state.damping.standard_error)
    assert_within_errors(audit.state.angles.value, 0, audit.state.angles.standard_error)


@pytest.mark.parametrize("name", [name for name, (_, kind) in FAULTS.items() if kind and "20%" not in name])
def test_audit_reports_each_fault_without_refuting_theory(study, name):
    rehearsal, kind = FAULTS[name]
    result = run_trial(study, rehearsal)
    assert is_fault_reported(result, kind)
    assert result.fit.verdict != "deviates"
    is_blocking = name.startswith(("6 dead", "30 dead", "a signal"))
    assert (
        bool(result.audit.with_effect("spoils")) == is_blocking == result.fit.reason.startswith("The chip")
        or "drift" in name
    )
    if "angles" in rehearsal:
        expected_angles = [result.true_corrections.phases[coupler] for coupler in result.audit.couplers]
        assert_within_errors(result.audit.state.angles.value, expected_angles, result.audit.state.angles.standard_error)


def test_evaluation_of_noisier_chip_deviates_only_without_audit():
    config = plan_experiment(
        SIMULATED_CHIP | {"ansatz.qubits": 60, "ensemble.networks": 100, "rehearsal.error_factor": 8}, STUDY_CONFIG
    )
    records = []
    arrays = run_in_memory(config, records.append)
    assert evaluate_arrays(config, arrays).fit.verdict == "deviates"
    assert evaluate_arrays(config, arrays, config.audit_shots(records)).fit.deviations(0.05) == []


def test_audit_reports_no_correlation_for_readout_bias():
    experiment = plan_experiment(SIMULATED_CHIP | {"training": {"steps": 0}, "ensemble.networks": 40}, STUDY_CONFIG)
    chip = experiment.plan.chip
    biased_chip = replace(chip, qubits=tuple(replace(qubit, misread_0=0.0, misread_1=0.1) for qubit in chip.qubits))
    correlation = run_trial(replace(experiment, plan=experiment.plan.on(biased_chip))).audit.state.correlation
    assert_within_errors(correlation.value, 0, correlation.standard_error)


def test_audit_is_inconclusive_with_too_few_shots(tmp_path, no_report):
    overrides = {
        "ansatz.qubits": 6,
        "ensemble.networks": 4,
        "shots": {"policy": "fixed", "residual": 1, "jacobian": 1, "measurement": 1},
    }
    assert qg.run(STUDY_CONFIG, tmp_path, SIMULATED_CHIP | overrides).summary["chip_verdict"] == "inconclusive"


def test_audit_matches_aer_noise_model_and_recovers_injected_error():
    overrides = {
        "device.name": "aer",
        "ansatz": {"qubits": 4, "layers": 3},
        "training": {"steps": 0},
        "ensemble.networks": 40,
    }
    experiment = plan_experiment(SIMULATED_CHIP | overrides | {"shots.measurement": 1000}, STUDY_CONFIG)
    healthy_audit = run_trial(experiment).audit
    assert healthy_audit.verdict == "agrees"
    assert_within_errors(
        healthy_audit.state.job_residuals.unexplained.value,
        0,
        healthy_audit.state.job_residuals.unexplained.standard_error,
    )

    circuit = experiment.plan.ansatz.measured_circuit.circuit
    coherent_error = Operator(RZZGate(0.2)).compose(Operator(RZGate(-0.1)), [0])
    _, options = prepare_simulation(circuit, experiment.plan.chip)
    noise_model = options["noise_model"]
    noise_model.add_quantum_error(coherent_unitary_error(coherent_error), "cz", [1, 2], warnings=False)
    audit = run_trial(experiment).audit
    expected_angles = np.zeros((3, 3))
    expected_angles[1, [int(circuit.layout[1] > circuit.layout[2]), 2]] = -0.1, 0.2
    assert_within_errors(audit.state.angles.value, expected_angles, audit.state.angles.standard_error)
    assert [(finding.kind, len(finding.parts)) for finding in audit.findings] == [("coherent errors", 1)]


def test_slack_uses_true_loss_without_exact_values(tmp_path, no_report):
    overrides = SIMULATED_CHIP | {"ansatz.qubits": 20, "ensemble.networks": 20, "shots.residual": 8}
    simulator_run = qg.run(STUDY_CONFIG, tmp_path / "simulator", overrides)
    qpu_like_run = qg.run(STUDY_CONFIG, tmp_path / "qpu", overrides | {"rehearsal.error_factor": 1 + 1e-12})
    recorded_slack = qpu_like_run._arrays["slack"].values
    np.testing.assert_allclose(qpu_like_run.history["slack"], simulator_run._arrays["slack"].values, rtol=1e-6)
    assert np.median(recorded_slack[-1]) < 0.8 * np.median(qpu_like_run.history["slack"][-1])


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"device.name": "aer", "rehearsal.angles": 0.1}, "needs the lightcone device"),
        ({"rehearsal.weak_signal": 0.5}, "needs weak_step"),
        ({"rehearsal.weak_step": 9}, "past the last step"),
        ({"rehearsal.angles": 0.1, "shots.measurement": 10**6}, "over the limit"),
    ],
)
def test_plan_rejects_invalid_rehearsal(overrides, message):
    with pytest.raises(qg.InputError, match=message):
        qg.plan(STUDY_CONFIG, SIMULATED_CHIP | overrides)
