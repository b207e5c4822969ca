"""Kernels, predictions and diagnoses against reference values, closed forms and direct simulation."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import expm

import qnngp_pl as qg
from qnngp_pl.circuits.noise import apply_chip_noise
from qnngp_pl.circuits.parameter_sets import build_parameter_sets
from qnngp_pl.simulation.pauli import paths
from qnngp_pl.simulation.simulator import get_simulator
from qnngp_pl.theory.prediction import build_gaussian_process
from qnngp_pl.theory.spectrum import Spectrum
from tests.support.systems import REFERENCE_INPUTS, assert_within_errors, build_reference_chain, generate_ansatz

UPPER_TRIANGLE = np.triu_indices(3)
X, Y = REFERENCE_INPUTS[:2], [0.3, -0.2]
TREND_INPUTS = np.linspace(0, np.pi, 3)


@pytest.mark.parametrize(
    ("qubit_count", "covariance", "ntk"),
    [
        (
            4,
            [0.111668589782, 0.016041354934, 0.020384811827, 0.096123743050, -0.011952614636, 0.143337401720],
            [0.401490689675, 0.048628159131, 0.070247932069, 0.325359799454, -0.038992497924, 0.461800111133],
        ),
        (
            100,
            [0.080796347049, -0.021674749891, 0.003869009027, 0.080045010077, -0.000409476566, 0.061686695998],
            [0.310111134647, -0.063260883045, 0.013863188978, 0.281718522221, 0.003432506736, 0.209461334090],
        ),
    ],
)
def test_kernels_match_reference_values(qubit_count, covariance, ntk):
    result = qg.kernels(build_reference_chain(qubit_count, 3), REFERENCE_INPUTS)
    assert result.exact
    np.testing.assert_allclose(
        [*result.mean, *result.covariance[UPPER_TRIANGLE], *result.ntk[UPPER_TRIANGLE]],
        [0, 0, 0, *covariance, *ntk],
        atol=1e-9,
        rtol=0,
    )


def test_spectrum_matches_reference_values():
    spectrum = Spectrum(qg.kernels(build_reference_chain(100, 3), X).ntk)
    np.testing.assert_allclose(
        [spectrum.tangent_scale, *spectrum.eigenvalues], [0.2959148284, 0.7809024724, 1.2190975276], atol=1e-9, rtol=0
    )


def test_predict_matches_reference_values():
    gp = qg.predict(build_reference_chain(100, 3), X, Y, REFERENCE_INPUTS, steps=5, eta0=0.5)
    np.testing.assert_allclose(gp.mean, [0.2958074847, -0.2000216113, 0.0099707246], atol=1e-9, rtol=0)
    np.testing.assert_allclose(np.diag(gp.covariance), [0.0001655100, 0.0002619733, 0.0615098485], atol=1e-9, rtol=0)


def test_shot_budget_matches_reference_values():
    budget = qg.shot_budget(build_reference_chain(100, 3), X, eta0=0.5, step=0, loss=0.1)
    np.testing.assert_allclose([budget.bound, 4 * budget.bound], [2.2098531882e-15, 8.8394127528e-15], rtol=1e-9)
    assert budget.remark_shots == pytest.approx(budget.jacobian_shots * (100 / 4) ** 2)


def test_shot_budget_evaluates_theorem_5_12_at_unit_prior_variance():
    ansatz = build_reference_chain(100, 3)
    for scaled in (ansatz, ansatz.with_normalization(3.0)):
        bounds = [qg.shot_budget(scaled, X, eta0=0.5, step=2, loss=0.1, theorem=name).bound for name in ("5.6", "5.12")]
        assert bounds[0] / bounds[1] == pytest.approx(4 * 100 * (0.080796347049 + 0.080045010077) / 2)


@pytest.mark.parametrize("layers", [1, 2])
def test_ntk_matches_quantum_lazy_training_formulas(layers):
    qubit_count = 10
    inputs = np.random.default_rng(0).uniform(0, 2 * np.pi, (2, qubit_count))
    ring = [qg.Fixed("CZ", (qubit, (qubit + 1) % qubit_count)) for qubit in range(qubit_count)]
    encoding = qg.Layer(
        "-" * qubit_count, [qg.Encoded("Y", (qubit,), np.eye(qubit_count)[qubit]) for qubit in range(qubit_count)]
    )
    cosine_products = np.cos(inputs[0]) * np.cos(inputs[1])
    expected = (
        cosine_products.sum() / (2 * qubit_count)
        if layers == 1
        else np.sum(2 * cosine_products + np.roll(cosine_products, 1) * cosine_products * np.roll(cosine_products, -1))
        / (4 * qubit_count)
    )
    ansatz = qg.from_layers([encoding, *[qg.Layer("X" * qubit_count, ring)] * layers], qubit_count)
    assert qg.kernels(ansatz, inputs).ntk[0, 1] == pytest.approx(expected, abs=1e-12)


@given(seed=st.integers(0, 2**32), shape=st.sampled_from([(2, 3), (3, 2), (4, 2)]), is_noisy=st.booleans())
@settings(max_examples=15)
def test_kernels_match_average_over_exact_grid(seed, shape, is_noisy):
    ansatz, chip = generate_ansatz(np.random.default_rng(seed), *shape), None
    if is_noisy and shape[0] == 2:
        chip = qg.chip("fake_torino")
    grid = np.array(list(product(np.arange(3) * 2 * np.pi / 3, repeat=ansatz.parameters)))
    values, gradients = get_simulator(apply_chip_noise(ansatz.measured_circuit, chip)).compute_derivatives(
        build_parameter_sets(ansatz, grid, ansatz.encoded(REFERENCE_INPUTS))
    )
    values, gradients = (
        values.reshape(-1, 3) / ansatz.normalization,
        gradients.reshape(len(grid), 3, -1) / ansatz.normalization,
    )
    result = qg.kernels(ansatz, REFERENCE_INPUTS, chip=chip)
    np.testing.assert_allclose(result.mean, values.mean(axis=0), atol=1e-12)
    np.testing.assert_allclose(result.covariance, np.cov(values.T, bias=True), atol=1e-12)
    np.testing.assert_allclose(result.ntk, np.einsum("kai,kbi->ab", gradients, gradients) / len(grid), atol=1e-12)


@pytest.mark.parametrize("is_centered", [True, False])
def test_sampled_kernels_match_exact_kernels_within_standard_errors(is_centered, monkeypatch):
    def build_ansatz():
        return build_reference_chain(20, 3) if is_centered else generate_ansatz(np.random.default_rng(3), 12, 2)

    exact = qg.kernels(build_ansatz(), REFERENCE_INPUTS)
    monkeypatch.setattr(paths, "MAX_PATHS", 5)
    sampled = qg.kernels(build_ansatz(), REFERENCE_INPUTS)
    assert not sampled.exact
    for name in ("mean", "covariance", "ntk"):
        # Errors from 16 batches follow Student's t distribution, whose tails are heavier.
        assert_within_errors(getattr(sampled, name), getattr(exact, name), getattr(sampled.errors, name), sigmas=6)
    assert sampled.errors.covariance.max() < 0.03 * exact.prior_variance
    gp = qg.predict(build_ansatz(), X, Y, REFERENCE_INPUTS[2:], steps=5)
    monkeypatch.undo()
    assert_within_errors(
        gp.mean,
        qg.predict(build_ansatz(), X, Y, REFERENCE_INPUTS[2:], steps=5).mean,
        np.linalg.norm(gp.mean_errors, axis=0),
        sigmas=6,
    )


def test_predict_matches_direct_simulation_of_linear_model():
    rng, network_count, step_count, eta0, shots = np.random.default_rng(0), 200_000, 6, 0.6, (40, 3)
    ansatz = generate_ansatz(np.random.default_rng(1), 10, 2)
    gp = build_gaussian_process(ansatz, X, Y, REFERENCE_INPUTS[2:], eta0)
    features = np.linalg.cholesky(gp.kernels.ntk)
    outputs = rng.multivariate_normal(gp.kernels.mean, gp.kernels.covariance, network_count)
    for _ in range(step_count):
        residuals = outputs[:, :2] - Y + rng.normal(size=(network_count, 2)) * np.sqrt(gp.noise.output[:2] / shots[0])
        jacobians = features[:2] + rng.normal(size=(network_count, 2, 3)) * np.sqrt(gp.noise.jacobian / shots[1])
        outputs -= eta0 / gp.spectrum.tangent_scale * np.einsum("ka,kai->ki", residuals, jacobians) @ features.T
    predicted = qg.predict(ansatz, X, Y, REFERENCE_INPUTS, steps=step_count, eta0=eta0, shots=shots)
    centered = outputs - outputs.mean(axis=0)
    products = centered[:, :, None] * centered[:, None]
    assert np.abs(gp.kernels.mean).min() > 0.01
    assert_within_errors(outputs.mean(axis=0), predicted.mean, outputs.std(axis=0) / np.sqrt(network_count))
    assert_within_errors(products.mean(axis=0), predicted.covariance, products.std(axis=0) / np.sqrt(network_count))


@pytest.fixture(scope="module")
def short_chain():
    return build_reference_chain(10, 3)


@pytest.fixture(scope="module")
def normalized_ntk(short_chain):
    ntk = qg.kernels(short_chain, REFERENCE_INPUTS).ntk
    return ntk / np.mean(np.diag(ntk)[:2])


@pytest.fixture(scope="module")
def limit(short_chain):
    return qg.predict(short_chain, X, Y, REFERENCE_INPUTS, steps=np.inf)


def test_predict_gradient_flow_matches_matrix_exponential(short_chain, normalized_ntk):
    expected_mean = (
        normalized_ntk[:, :2]
        @ np.linalg.solve(normalized_ntk[:2, :2], np.eye(2) - expm(-0.7 * 2.5 * normalized_ntk[:2, :2]))
        @ Y
    )
    np.testing.assert_allclose(
        qg.predict(short_chain, X, Y, REFERENCE_INPUTS, steps=2.5, eta0=0.7, flow=True).mean, expected_mean, atol=1e-12
    )


def test_predict_infinite_steps_matches_kernel_regression(normalized_ntk, limit):
    np.testing.assert_allclose(
        limit.mean, normalized_ntk[:, :2] @ np.linalg.solve(normalized_ntk[:2, :2], Y), atol=1e-12
    )


def test_predict_covariance_converges_to_infinite_step_limit(short_chain, limit):
    np.testing.assert_allclose(
        qg.predict(short_chain, X, Y, REFERENCE_INPUTS, steps=400).covariance, limit.covariance, atol=1e-12
    )


def test_predict_averages_labels_of_repeated_inputs(short_chain, limit):
    repeated = qg.predict(short_chain, REFERENCE_INPUTS[[0, 0, 1]], [0.2, 0.4, -0.2], REFERENCE_INPUTS, steps=np.inf)
    np.testing.assert_allclose(repeated.mean, limit.mean, atol=1e-9)


def test_kernels_match_closed_form_for_normal_weights():
    ansatz = qg.from_layers([qg.Layer("Y" * 9)], 1).with_initial("normal", 0.8)
    result = qg.kernels(ansatz, [0.0])
    assert_within_errors(result.mean, 3 * np.exp(-0.32), result.errors.mean, sigmas=6)
    assert_within_errors(result.covariance, (1 + np.exp(-1.28)) / 2 - np.exp(-0.64), result.errors.covariance, sigmas=6)


def test_predict_raises_for_training_from_normal_weights():
    ansatz = qg.from_layers([qg.Layer("Y" * 9)], 1).with_initial("normal", 0.8)
    with pytest.raises(qg.InputError, match="uniform weights"):
        qg.predict(ansatz, [0.0], [0.0], steps=1)


def test_fit_rejects_gaussian_for_ghz_outputs():
    ansatz = qg.ghz(10)
    samples, gp = (
        qg.sample(ansatz, ansatz.random_weights(200, seed=0), [0.0]),
        qg.predict(ansatz, [0.0], [0.0], steps=0),
    )
    np.testing.assert_allclose(np.abs(samples), 1)
    assert gp.deviation[0] == pytest.approx(1, abs=0.01)
    assert qg.fit(samples, gp).verdict == "deviates"


@pytest.mark.slow
def test_trend_hypotheses_decrease_for_shallow_chain():
    chain = qg.trend(lambda qubit_count: qg.brick_wall(qubit_count, 3), [128, 512, 2048], TREND_INPUTS)
    assert chain.findings == []
    assert [chain.exponents[name] for name in ("N", "3.14", "4.13", "5.6")] == pytest.approx(
        [0.5, -0.5, -1, -0.5], abs=0.05
    )


@pytest.mark.slow
def test_trend_reports_global_cones_for_ladder():
    assert (
        "Global cones" in qg.trend(lambda qubit_count: qg.ladder(qubit_count, 3), [4, 6, 8], TREND_INPUTS).findings[0]
    )


@pytest.mark.slow
def test_trend_reports_barren_plateau_for_deep_circuit():
    deep = qg.trend(lambda qubit_count: qg.brick_wall(qubit_count, 2 * qubit_count), [4, 6, 8], TREND_INPUTS)
    assert "Barren plateau" in " ".join(deep.findings)


def test_diagnose_reports_steps_to_target_and_stable_rate():
    ansatz = build_reference_chain(100, 3)
    result = qg.diagnose(ansatz, X, Y, eta0=0.5, target_loss=1e-4)
    losses = build_gaussian_process(ansatz, X, Y, eta0=0.5).predict_losses(40) / qg.kernels(ansatz, X).prior_variance
    assert result.steps_to_target == np.argmax(losses <= 1e-4) > 0
    assert result.stable_rate == pytest.approx(2 / 1.2190975276)


def test_diagnose_reports_large_initial_mean():
    biased = qg.from_layers([qg.Layer("Y" * 5 + "Z" * 20)], 1)
    assert "Assumption 2.24" in qg.diagnose(biased, [0.0]).findings[0]


@pytest.mark.parametrize(("axes", "encoded_qubit"), [("Y-", 1), ("-Y", 0)])
def test_kernels_distinguish_weight_from_data_gate_at_same_cone_position(axes, encoded_qubit):
    ansatz = qg.from_layers([qg.Layer(axes, [qg.Encoded("Y", (encoded_qubit,), [1.0])]), qg.Layer("XX", [])], 1)
    # f = (cos a cos b + cos x cos c) / sqrt(2), for uniform a, b and c.
    exact = qg.kernels(ansatz, [0.3])
    assert exact.covariance[0, 0] == pytest.approx((1 / 4 + np.cos(0.3) ** 2 / 2) / 2)
    assert exact.ntk[0, 0] == pytest.approx((2 / 4 + np.cos(0.3) ** 2 / 2) / 2)
