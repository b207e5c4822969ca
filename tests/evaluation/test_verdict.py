"""The paired test, its alternative models and the finite-width error, on trained networks."""

import json
import shutil
from copy import replace

import numpy as np
import pennylane as qml
import pytest

import qnngp_pl as qg
from benchmarks import verdicts
from qnngp_pl.evaluation.model_comparison import (
    COVARIANCE_MODEL_NAME,
    RATE_FACTORS,
    RBF_MODEL_NAME,
    UNTRAINED_MODEL_NAME,
)
from qnngp_pl.evaluation.paired_test import Paired
from qnngp_pl.evaluation.power_analysis import analyze_power
from qnngp_pl.evaluation.regression import ErrorRegression
from qnngp_pl.theory.bounds.training import TrainingBounds
from tests.support.runs import ROOT, run_command

pytestmark = pytest.mark.slow

X = np.linspace(0, np.pi, 4)
Y = np.array([0.3, -0.2, 0.1, 0.35])
X_TEST = np.array([0.5, 1.6, 2.6])
ALL_INPUTS = np.concatenate([X, X_TEST])
EXACT_SHOTS = {"shots": {"policy": "exact"}}


@pytest.fixture(scope="module")
def quickstart():
    return verdicts.train_design({"data.test": 16})


@pytest.fixture(scope="module")
def two_scales():
    return verdicts.train_design(verdicts.DESIGNS["few shots"])


def test_evaluation_accepts_only_correct_theory(quickstart):
    correct_result = verdicts.evaluate_arrays(*quickstart)
    assert correct_result.verdict == "agrees"
    assert correct_result.p_value > 0.05
    assert f"cannot exclude: {COVARIANCE_MODEL_NAME}." in correct_result.reason
    for name, wrong_result in verdicts.build_wrong_theories(*quickstart).items():
        assert wrong_result.verdict == "deviates", name
        assert wrong_result.p_value < 0.05


def test_evaluation_detects_wrong_rate_only_from_intermediate_steps():
    experiment, arrays = verdicts.train_design(
        EXACT_SHOTS | {"training": {"steps": 40}, "data.test": 4, "data.train": 4}
    )
    half_rate = {"eta0": experiment.plan.eta0 / 2}
    final_step_result = verdicts.evaluate_with_plan_changes(
        experiment, arrays.drop_vars("training_outputs"), **half_rate
    )
    assert final_step_result.fit.verdict == "agrees"
    assert verdicts.evaluate_with_plan_changes(experiment, arrays, **half_rate).fit.verdict == "deviates"


def test_paired_evaluation_detects_wrong_prior(quickstart):
    experiment, arrays = quickstart
    kernels = replace(experiment.plan.kernels, covariance=experiment.plan.kernels.covariance / 2)
    fit = verdicts.evaluate_with_plan_changes(experiment, arrays, kernels=kernels).fit
    assert fit.verdict == "deviates"
    assert "before training" in fit.reason


def test_narrow_network_deviates_and_recommended_width_agrees():
    design = EXACT_SHOTS | {"data.test": 12, "ensemble.networks": 400}
    narrow_fit = verdicts.evaluate_arrays(*verdicts.train_design(design | {"ansatz.qubits": 8})).fit
    assert narrow_fit.verdict == "deviates"
    assert narrow_fit.marginal.verdict != "agrees"
    assert "too narrow" in narrow_fit.reason
    required_qubit_count = narrow_fit.gaussian.width.needed
    assert f"about {required_qubit_count} qubits" in narrow_fit.reason
    assert (
        verdicts.evaluate_arrays(*verdicts.train_design(design | {"ansatz.qubits": required_qubit_count})).fit.verdict
        == "agrees"
    )


def test_evaluation_reports_sufficient_network_count(quickstart):
    experiment, arrays = quickstart
    small_fit = verdicts.evaluate_arrays(experiment, arrays.isel(network=slice(20))).fit
    required_network_count = analyze_power(experiment.build_trajectory_model(), 20).required_network_count
    assert small_fit.verdict == "inconclusive"
    assert f"About {required_network_count} " in small_fit.reason
    assert (
        verdicts.evaluate_arrays(experiment, arrays.isel(network=slice(required_network_count))).fit.verdict == "agrees"
    )


def test_evaluation_agrees_on_16_co2_rows_at_1024_qubits():
    design = {"ansatz.qubits": 1024, "data.train": 16, "data.test": 16, "ensemble.networks": 150}
    assert verdicts.evaluate_arrays(*verdicts.train_design(design | EXACT_SHOTS)).fit.verdict == "agrees"


@pytest.mark.parametrize("qubit_count", [32, 256])
def test_predicted_finite_width_error_matches_measurement(qubit_count):
    ansatz = qg.brick_wall(qubit_count, 3)
    weights = ansatz.random_weights(600, seed=0)
    final_outputs = qg.sample(ansatz, qg.train(ansatz, weights, X, Y, steps=5).weights, X_TEST)
    gp = qg.predict(ansatz, X, Y, X_TEST, steps=5)
    paired = qg.fit(final_outputs, gp, start=qg.sample(ansatz, weights, ALL_INPUTS)).paired
    measured = np.sqrt(np.mean(paired.errors[:, len(X) :] ** 2)) / paired.course.prior_std
    assert measured == pytest.approx(gp.width.error, rel=0.15)


def test_fit_corrects_for_shot_noise_in_initial_outputs():
    ansatz, device = qg.brick_wall(200, 3), qml.device("qnngp.lightcone", seed=0)
    weights = ansatz.random_weights(1500, seed=0)
    trained = qg.train(ansatz, weights, X, Y, steps=3)
    initial_outputs = qg.sample(ansatz, weights, ALL_INPUTS, device=device, shots=50)
    final_outputs, gp = qg.sample(ansatz, trained.weights, ALL_INPUTS), trained.predict(ALL_INPUTS)
    assert qg.fit(final_outputs, gp, start=initial_outputs, start_shots=50).verdict == "agrees"
    assert qg.fit(final_outputs, gp, start=initial_outputs).verdict == "deviates"


def test_fit_with_initial_outputs_requires_prediction_and_training_inputs():
    ansatz = qg.brick_wall(8, 2)
    samples = qg.sample(ansatz, ansatz.random_weights(10, seed=0), X_TEST)
    with pytest.raises(qg.InputError, match=r"shape \(10, 7\), got \(10, 3\)"):
        qg.fit(samples, qg.predict(ansatz, X, Y, X_TEST, steps=1), start=samples)
    with pytest.raises(qg.InputError, match="from predict"):
        qg.fit(samples, qg.Gaussian(np.zeros(3), np.eye(3)), start=samples)


def test_two_scale_ansatz_distinguishes_ntk_from_covariance(two_scales):
    fit = verdicts.evaluate_arrays(*two_scales).fit
    assert fit.verdict == "agrees"
    assert all(rival.excluded for rival in fit.paired.rivals)
    assert {rival.name: rival.distance for rival in fit.paired.rivals}[COVARIANCE_MODEL_NAME] > 10
    assert all(rival.forecast == pytest.approx(rival.distance, rel=0.3) for rival in fit.paired.rivals)


@pytest.mark.parametrize(
    "build_ansatz",
    [
        lambda **options: qg.grid(10, 10, 3, **options),
        lambda **options: qg.heavy_hex(100, 3, **options),
        lambda **options: qg.hardware_native(qg.chip("fake_fez"), 3, 100, **options),
    ],
)
def test_two_scale_ansatz_separates_kernels_on_lattices_and_chips(build_ansatz):
    def compute_kernel_gap(ansatz):
        kernels = qg.kernels(ansatz, ALL_INPUTS)
        return np.abs(kernels.ntk / np.trace(kernels.ntk) - kernels.covariance / np.trace(kernels.covariance)).max() * 7

    assert compute_kernel_gap(build_ansatz(two_scale=True)) > 3 * compute_kernel_gap(build_ansatz())


@pytest.mark.parametrize("name", [COVARIANCE_MODEL_NAME, RBF_MODEL_NAME, UNTRAINED_MODEL_NAME, *RATE_FACTORS])
def test_paired_test_prefers_alternative_model_that_generated_data(name, two_scales):
    plan, observations = verdicts.prepare_inputs(*two_scales)
    trajectory = plan.trajectory
    initial_outputs = plan.to_network_units(observations.initial_outputs)
    samples = [observations.samples[step] for step in trajectory.times]
    outputs = np.hstack(
        [*map(plan.to_network_units, [*samples, *observations.training_outputs[trajectory.observed_steps]])]
    )
    gain = verdicts.build_rival_predictor(trajectory, name).gain
    residuals = (
        trajectory.process.labels
        - trajectory.denoise_initial_outputs(initial_outputs)[:, : trajectory.process.label_count]
    )
    paired = Paired(trajectory, initial_outputs, outputs + residuals @ (gain - trajectory.gain).T)
    distances = {rival.name: rival.distance for rival in paired.rivals}
    assert distances[name] < -5
    assert distances[name] <= 0.95 * min(distances.values())
    assert any("the data prefer" in phrase for phrase in paired.deviations(0.05))


def test_measured_kernel_matches_ntk_and_excludes_covariance(two_scales):
    evaluation = verdicts.evaluate_arrays(*two_scales)
    measured, predicted = evaluation.kernel
    covariance = evaluation.paired.course.process.kernels.covariance[:, : predicted.shape[1]]
    standard_errors = (measured.high - measured.low) / 3.92
    assert np.abs((measured.estimate - predicted) / standard_errors).max() < 4
    assert np.abs((measured.estimate - covariance) / standard_errors).max() > 8


def test_systematic_error_interval_has_nominal_coverage():
    generator = np.random.default_rng(0)
    is_covered = []
    for error_scale in [0, 0.05, 0.3] * 100:
        residuals = generator.normal(size=(100, 3))
        noise = generator.normal(size=(100, 5)) * np.linalg.norm(residuals, axis=1, keepdims=True) / 4
        errors = error_scale * residuals[:, :1] + noise + noise[:, :1]
        interval = ErrorRegression(residuals).decompose_errors(errors)[0].compute_interval(0.05)
        is_covered.append(interval.low <= error_scale * np.sqrt(np.mean(residuals[:, 0] ** 2)) <= interval.high)
    assert np.mean(is_covered) > 0.95 - 3 * np.sqrt(0.05 * 0.95 / len(is_covered))


@pytest.mark.parametrize("flow", [False, True])
def test_training_bounds_hold_and_fail_for_inflated_records(flow):
    training = {"steps": 3, "track": True, "flow": flow}
    experiment, arrays = verdicts.train_design(
        EXACT_SHOTS | {"training": training, "data.test": 2, "ensemble.networks": 20}
    )
    tracked = {name: array.values for name, array in arrays.items() if "tracked_step" in array.dims}

    def check_bounds(records):
        return list(TrainingBounds(experiment.plan.ansatz, experiment.plan.process, records, 0.1).check_bounds())

    assert len(check_bounds(tracked)) == (8 if flow else 6)
    assert all(check.holds for check in check_bounds(tracked))
    inflated = {name: values * (1e4 if name == "movement" else 1e20) for name, values in tracked.items()}
    assert not any(check.holds for check in check_bounds(inflated))


def test_training_with_global_cone_is_not_certified():
    ansatz = qg.ladder(4, 2)
    assert not qg.train(ansatz, ansatz.random_weights(seed=0), X[:2], Y[:2], steps=1).certified


def test_stored_run_keeps_earlier_verdict(tmp_path, capsys):
    run_directory = shutil.copytree(ROOT / "tests/stored/release_0.1.0/tracked", tmp_path / "run")
    stored_summary = json.loads((run_directory / "summary.json").read_text())
    expected_verdicts = [
        {
            "method": 1,
            "verdict": stored_summary["verdict"],
            "reason": stored_summary["reason"],
            "networks": stored_summary["networks"],
        }
    ]
    assert qg.load(run_directory).summary["earlier_verdicts"] == expected_verdicts
    assert "Earlier verdict" in run_command(capsys, "report", run_directory)[1]
    larger_run = qg.run(run_directory / "config.yaml", overrides={"ensemble.networks": 2 * stored_summary["networks"]})
    assert larger_run.summary["earlier_verdicts"] == expected_verdicts
    assert larger_run.training_outputs is None
    assert "Earlier verdict" in (run_directory / "report.html").read_text()


def test_unaudited_qpu_discrepancy_is_inconclusive(two_scales):
    experiment, arrays = two_scales
    device = experiment.config.device.model_copy(update={"name": "ibm"})
    experiment = replace(experiment, plan=replace(experiment.plan, eta0=0.7 * experiment.plan.eta0))
    qpu_experiment = experiment.replace_config(experiment.config.model_copy(update={"device": device}))
    simulated, measured = (verdicts.evaluate_arrays(variant, arrays) for variant in (experiment, qpu_experiment))
    assert (simulated.verdict, measured.verdict, measured.fit.verdict) == ("deviates", "inconclusive", "inconclusive")
    assert simulated.p_value < 0.05
    assert measured.p_value is None
