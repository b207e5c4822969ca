"""Predictions do not depend on other rows of a call or on duplicated training rows, and fitted models pickle."""

import pickle

import numpy as np
import pandas as pd
import pennylane as qml
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from qiskit.circuit import ParameterVector, QuantumCircuit
from sklearn.datasets import make_friedman1
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.utils import get_tags

import qnngp_pl as qg
from qnngp_pl.simulation.tensor_network.pair_kernels import PairKernelContractor
from qnngp_pl.statistics.duplicates import group_duplicates
from tests.support.runs import TINY_CONFIG

pytestmark = pytest.mark.slow

SMALL_MODEL_OPTIONS = {"qubits": 16, "layers": 2}
SEEDS = st.integers(0, 10**6)


def compute_signal(X):
    return np.sin(X[:, 0]) + X[:, 1] / 2


def make_table(seed, row_count, feature_kind="continuous"):
    rng = np.random.default_rng(seed)
    X = rng.uniform(0, 5, (row_count, 2)) if feature_kind == "continuous" else rng.integers(0, 2, (row_count, 8)) * 1.0
    return X, compute_signal(X) + rng.normal(0, 0.1, row_count)


def build_narrow_ansatz(qubit_count, layer_count):
    def circuit(weights, x):
        for layer in weights:
            qml.AngleEmbedding(x, range(qubit_count))
            for wire, angle in enumerate(layer):
                qml.RY(angle, wire)
            for wire in range(qubit_count - 1):
                qml.CZ([wire, wire + 1])
        return qml.expval(qml.sum(*map(qml.Z, range(qubit_count))))

    return qg.from_pennylane(circuit, (layer_count, qubit_count), qubit_count)


def build_qiskit_ansatz():
    inputs, weights = ParameterVector("x", 2), ParameterVector("w", 2)
    circuit = QuantumCircuit(2)
    for qubit in range(2):
        circuit.ry(inputs[qubit].sin(), qubit)
        circuit.ry(weights[qubit], qubit)
    return qg.from_qiskit(circuit, inputs=list(inputs))


@pytest.mark.parametrize(
    ("features", "fractions"),
    [
        ([[0], [1]], [0.2, 0.8]),
        ([[0], [1]], [0.0, 1.0]),
        ([[0], [1], [2]], [0.1, 0.9, 0.3]),
        (np.eye(4), [0.14, 0.5, 0.86, 0.3]),
        ([[0, 0], [0, 1], [1, 0], [1, 1]], [0.0, 1.0, 1.0, 0.0]),
    ],
)
def test_estimators_recover_class_fractions_of_categories(features, fractions):
    X = np.repeat(features, 50, axis=0)
    y = np.concatenate([np.arange(50) < round(50 * fraction) for fraction in fractions])
    classifier, regressor = (
        qg.QNNClassifier(**SMALL_MODEL_OPTIONS).fit(X, y),
        qg.QNNRegressor(**SMALL_MODEL_OPTIONS).fit(X, y),
    )
    np.testing.assert_allclose(classifier.predict_proba(features)[:, 1], fractions, atol=0.05)
    np.testing.assert_allclose(regressor.predict(features), fractions, atol=0.05)
    tripled = qg.QNNClassifier(**SMALL_MODEL_OPTIONS).fit(np.tile(X, (3, 1)), np.tile(y, 3))
    np.testing.assert_allclose(tripled.predict_proba(features), classifier.predict_proba(features), atol=1e-9)


@settings(max_examples=8, derandomize=True, deadline=None)
@given(SEEDS, st.integers(8, 60), st.integers(2, 6), st.sampled_from(["continuous", "binary"]), st.booleans())
def test_prediction_is_invariant_to_repeating_training_rows(seed, row_count, repeat_count, feature_kind, is_tiled):
    X, y = make_table(seed, row_count, feature_kind)
    X_test = make_table(seed + 1, 5, feature_kind)[0]
    rows = np.tile(np.arange(row_count), repeat_count) if is_tiled else np.repeat(np.arange(row_count), repeat_count)
    original_model, repeated_model = (
        qg.QNNRegressor(**SMALL_MODEL_OPTIONS).fit(X[indices], y[indices]) for indices in (slice(None), rows)
    )
    np.testing.assert_allclose(repeated_model.predict(X_test, True), original_model.predict(X_test, True), atol=1e-9)
    classes = y > np.median(y)
    original_model, repeated_model = (
        qg.QNNClassifier(**SMALL_MODEL_OPTIONS).fit(X[indices], classes[indices]) for indices in (slice(None), rows)
    )
    np.testing.assert_allclose(repeated_model.predict_proba(X_test), original_model.predict_proba(X_test), atol=1e-9)


@pytest.mark.parametrize("copied_count", [60, 45])
@pytest.mark.parametrize("round_off", [np.float32, lambda values: values.round(2)])
@pytest.mark.parametrize("qubits", [8, 64])
def test_regressor_is_robust_to_rounded_duplicates(round_off, copied_count, qubits):
    X, y = make_table(0, 60)
    X_test, y_test = make_table(1, 500)
    X, y = (np.concatenate([values, round_off(values[:copied_count])]) for values in (X, y))
    mean, std = qg.QNNRegressor(qubits=qubits).fit(X, y).predict(X_test, return_std=True)
    assert np.sqrt(np.mean((mean - compute_signal(X_test)) ** 2)) < 0.1
    assert np.mean(np.abs(mean - y_test) < 1.96 * std) > 0.95 - 4 * 0.23 / np.sqrt(2 * 60)


def test_group_duplicates_finds_rounded_copies_among_many_features():
    table = np.random.default_rng(0).normal(size=(5000, 100))
    table = np.vstack([table, table[:1000].round(2)])
    assert group_duplicates(table[:, 1:], table[:, 0]).tolist() == [*range(5000), *range(1000)]


@settings(max_examples=3, derandomize=True, deadline=None)
@given(SEEDS, st.sampled_from([2, 4]))
def test_prediction_is_independent_of_other_rows(seed, layers):
    X, y = make_table(seed, 12)
    X_test = make_table(seed + 1, 1030)[0]
    model = qg.QNNRegressor(qubits=6, layers=layers).fit(X, y)
    row = seed % len(X_test)
    batch_result = np.array(model.predict(X_test, True))[:, [row]]
    np.testing.assert_allclose(model.predict(X_test[[row]], True), batch_result, atol=1e-6)


def test_kernels_stay_exact_for_slow_blocks(monkeypatch):
    """On a machine of any speed, the row count must not switch a call to sampled kernels."""
    estimate_seconds = PairKernelContractor.estimate_seconds
    monkeypatch.setattr(
        PairKernelContractor,
        "estimate_seconds",
        lambda self, pairs: estimate_seconds(self, pairs) + 1e3 * (pairs > 1e4),
    )
    monkeypatch.setattr("qnngp_pl.theory.kernels.exact.MAX_CONE_EDGES", 0)
    monkeypatch.setattr("qnngp_pl.theory.kernels.exact.MAX_DIRECT_PATH_EDGES", 0)
    ansatz = qg.brick_wall(2, 1)
    X, X_test = np.linspace(0, 3, 400), np.linspace(0.1, 2, 800)
    batch_result = qg.kernels(ansatz, X_test, X)
    assert batch_result.exact
    np.testing.assert_allclose(batch_result.ntk[:1], qg.kernels(ansatz, X_test[:1], X).ntk, atol=1e-12)


@pytest.mark.parametrize("copied_count", [40, 25])
def test_posterior_noise_is_invariant_to_duplicates(copied_count):
    X, y = make_table(0, 40)
    ansatz = qg.brick_wall(16, 2, 2)
    expected = qg.posterior(ansatz, X, y, X[:3])
    X_copied, y_copied = (np.concatenate([values, np.float32(values[:copied_count])]) for values in (X, y))
    actual = qg.posterior(ansatz, X_copied, y_copied, X[:3])
    np.testing.assert_allclose([actual.mean, actual.label_deviation], [expected.mean, expected.label_deviation])


def test_run_recovers_class_fractions_of_categories(tmp_path, no_report):
    labels = np.concatenate([np.arange(50) < 10, np.arange(50) < 40])
    pd.DataFrame({"x": np.repeat([0, 1], 50), "y": np.where(labels, "b", "a")}).to_csv(tmp_path / "d.csv", index=False)
    config = TINY_CONFIG | {
        "data": {"file": str(tmp_path / "d.csv"), "target": "y", "train": 100, "test": 0},
        "ansatz": {"qubits": 32, "layers": 2, "frequency": "auto"},
        "training": {"steps": 10},
        "shots": {"policy": "exact"},
    }
    predictions = qg.run(config, tmp_path / "run").predictions([0.0, 1.0])
    np.testing.assert_allclose(predictions["probability of b"], [0.2, 0.8], atol=0.05)


def test_posterior_pickles_and_owns_its_inputs():
    X_test = np.array([[0.0], [1.0]])
    result = qg.posterior(qg.brick_wall(8, 2), [0.0, 2.0], [0.3, -0.2], X_test, label_noise=0.1)
    X_test[:] = 5
    np.testing.assert_allclose(np.diag(pickle.loads(pickle.dumps(result)).covariance), result.function_deviation**2)


@pytest.mark.parametrize(
    ("feature_unit", "labels", "message"),
    [
        (1, [None, 1, 2, 3], "y contains NaN"),
        (1, np.array([np.inf, 1, 2, 3], object), "y contains inf"),
        (1, np.ma.masked_array([0.0, 1, 2, 3], [1, 0, 0, 0]), "y has masked"),
        (1e160, [0, 1, 2, 3], "X contains 3e\\+160"),
        (1, [1e160, 1, 2, 3], "y contains 1e\\+160"),
    ],
)
def test_fit_raises_for_unusable_values(feature_unit, labels, message):
    with pytest.raises(ValueError, match=message):
        qg.QNNRegressor(**SMALL_MODEL_OPTIONS).fit(feature_unit * np.arange(4.0)[:, None], labels)


def test_prediction_is_invariant_to_tiny_units():
    X, y = make_table(0, 30)
    expected = qg.QNNRegressor(**SMALL_MODEL_OPTIONS).fit(X, y).predict(X, True)
    actual = qg.QNNRegressor(**SMALL_MODEL_OPTIONS).fit(1e-170 * X, 1e-170 * y).predict(1e-170 * X, True)
    np.testing.assert_allclose(1e170 * np.array(actual), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("row_count", "options"),
    [
        (12_000, {"layers": 4}),
        (2_001, {"device": "lightcone"}),
        (8_000, {"ansatz": qg.brick_wall(256, 4, 2).with_outputs(2)}),
    ],
)
def test_fit_checks_limits_before_tuning(row_count, options, monkeypatch):
    monkeypatch.setattr(qg.QNNRegressor, "_tune_encoding", lambda *_: pytest.fail("the search for a frequency began"))
    X, y = make_table(0, row_count)
    with pytest.raises(qg.LimitError):
        qg.QNNRegressor(**options).fit(X, np.column_stack([y, y]))


def test_tags_report_non_determinism_with_shots():
    assert get_tags(qg.QNNRegressor(device="lightcone", shots=100)).non_deterministic
    assert not get_tags(qg.QNNClassifier(device="lightcone")).non_deterministic


@pytest.mark.parametrize(
    "build_options",
    [
        lambda: {"ansatz": lambda features: qg.brick_wall(8, 2, features)},
        lambda: {"ansatz": build_narrow_ansatz(2, 2), "networks": 2},
        lambda: {"ansatz": build_qiskit_ansatz(), "networks": 2},
        lambda: {"device": qml.device("qnngp.lightcone"), "steps": 2, "networks": 2, **SMALL_MODEL_OPTIONS},
    ],
)
def test_fitted_estimator_survives_pickling(build_options):
    X, y = make_table(0, 10)
    model = qg.QNNRegressor(**build_options()).fit(X, y)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(model)).predict(X, True), model.predict(X, True))


def test_narrow_ansatz_predicts_with_its_trained_weights():
    X, y = make_friedman1(300, 5, random_state=0)
    model = qg.QNNRegressor(build_narrow_ansatz(5, 2), networks=1).fit(X[:150], y[:150])
    outputs = qg.sample(model.ansatz_, model.weights_[0], model.network_inputs(X[150:]))[0]
    mean, std = model.predict(X[150:], return_std=True)
    assert np.corrcoef(outputs, mean)[0, 1] == pytest.approx(1)
    assert np.mean(np.abs(mean - y[150:]) < 1.96 * std) > 0.85
    infinite = qg.QNNRegressor(model.ansatz, networks=np.inf).fit(X[:150], y[:150])
    assert 0.3 < model.score(X[150:], y[150:]) < infinite.score(X[150:], y[150:])


def test_fit_warns_at_step_limit():
    X = np.linspace(0, 6, 40)[:, None]
    with pytest.warns(ConvergenceWarning, match="300 steps"):
        qg.QNNRegressor(qubits=32, layers=2, frequency=1, device="lightcone", networks=1).fit(X, np.sin(X[:, 0]))


def make_frame(row_count):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "city": rng.choice(list("abcdef"), row_count, p=[0.4, 0.3, 0.2, 0.05, 0.03, 0.02]),
            "is_member": rng.random(row_count) < 0.3,
            "size": pd.Categorical(rng.choice([1, 2, 3], row_count)),
        }
    )
    logits = 1.5 * frame["city"].isin(["a", "d"]) - 2.0 * frame["is_member"] + 1.0 * (frame["size"] == 2)
    return frame, rng.logistic(size=row_count) < logits


def test_classifier_matches_logistic_regression_on_categorical_frame():
    frame, y = make_frame(2400)
    indicators = pd.get_dummies(frame)
    expected = LogisticRegression().fit(indicators[:400], y[:400]).predict_proba(indicators[400:])
    actual = qg.QNNClassifier(qubits=32).fit(frame[:400], y[:400]).predict_proba(frame[400:])
    assert log_loss(y[400:], actual) < log_loss(y[400:], expected) + 0.02


@pytest.mark.parametrize(("value", "message"), [("z", "'city'.*'z'"), (None, "'city'.*missing")])
def test_predict_raises_for_unknown_category(value, message):
    frame, y = make_frame(60)
    model = qg.QNNClassifier(**SMALL_MODEL_OPTIONS).fit(frame, y)
    with pytest.raises(qg.InputError, match=message):
        model.predict(frame[:1].assign(city=value))


@pytest.mark.parametrize("convert", [lambda times: times.date, lambda times: times.to_period("D")])
def test_regressor_reads_dates_and_periods_as_times(convert):
    times = pd.date_range("2020-01-01", periods=24)
    labels = np.sin(np.arange(20) / 4)
    frames = [pd.DataFrame({"day": column}) for column in (times, convert(times))]
    expected, actual = (qg.QNNRegressor(qubits=16).fit(frame[:20], labels).predict(frame[20:]) for frame in frames)
    np.testing.assert_allclose(actual, expected)


def test_regressor_treats_float32_copy_as_constant():
    x = np.linspace(0, 3, 20)
    tables = [np.column_stack([x, [0.3, copy] * 10]) for copy in (0.3, float(np.float32(0.3)))]
    expected, actual = (qg.QNNRegressor(qubits=16).fit(table, np.sin(x)).predict(tables[0]) for table in tables)
    np.testing.assert_allclose(actual, expected, atol=1e-6)
