"""The scikit-learn estimators and their leave-one-out model selection."""

from functools import partial

import numpy as np
import pennylane as qml
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import datasets
from sklearn.decomposition import PCA
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV, KFold, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import qnngp_pl as qg
from qnngp_pl.estimators.kernel_regression import TangentRegression
from qnngp_pl.estimators.spectral_filters import EarlyStopping, LeaveOneOutResult, LeaveOneOutValidator, RidgeFilter
from qnngp_pl.statistics.duplicates import group_duplicates
from qnngp_pl.theory.spectrum import Spectrum
from tests.support.published_circuits import apply_lazy_ring
from tests.support.runs import ROOT


def make_sine_data(row_count, feature_count=2, seed=0, noise_std=0.2):
    rng = np.random.default_rng(seed)
    X = rng.uniform(0, 5, (row_count, feature_count))
    return X, np.sin(X).sum(axis=1) + rng.normal(0, noise_std, row_count)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("estimator", [qg.QNNRegressor, qg.QNNClassifier])
def test_estimator_passes_scikit_learn_checks(estimator):
    results = check_estimator(estimator(qubits=16, layers=2))
    assert sum(result["status"] == "passed" for result in results) > 45


@given(st.integers(0, 10**6), st.floats(1e-3, 10), st.sampled_from([1, 2]))
def test_ridge_leave_one_out_matches_refitting(seed, ridge, output_count):
    rng = np.random.default_rng(seed)
    features, labels = rng.normal(size=(6 * output_count, 4)), rng.normal(size=(6 * output_count, 2))
    kernel = features @ features.T
    eigensystem = LeaveOneOutValidator.from_spectrum(Spectrum(kernel, scale=1.0), labels, np.arange(6))
    (leave_one_out,) = eigensystem.cross_validate([RidgeFilter(ridge)])
    for row, errors in enumerate(leave_one_out.errors):
        is_training = np.arange(len(kernel)) // output_count != row
        reference_model = KernelRidge(alpha=ridge, kernel="precomputed").fit(
            kernel[np.ix_(is_training, is_training)], labels[is_training]
        )
        predictions = reference_model.predict(kernel[np.ix_(~is_training, is_training)])
        np.testing.assert_allclose(errors, labels[~is_training] - predictions, atol=1e-6)


@given(st.integers(0, 10**6), st.sampled_from([1, 2, 7, 100, 3000]), st.floats(0.1, 1.5), st.sampled_from([0.1, 1, 5]))
def test_early_stopping_leave_one_out_matches_retraining(seed, step_count, max_mode_rate, frequency):
    """At frequency=5 the model interpolates the labels, so the ridge leave-one-out formula does not apply."""
    rng = np.random.default_rng(seed)
    X, labels = rng.normal(size=(12, 2)), rng.normal(size=12)
    kernel = rbf_kernel(X, gamma=frequency**2)
    eta0 = max_mode_rate / np.linalg.eigvalsh(kernel)[-1]
    errors = np.tile(labels, (12, 1))
    for _ in range(step_count):
        errors -= eta0 * (errors * (1 - np.eye(12))) @ kernel
    eigensystem = LeaveOneOutValidator.from_spectrum(Spectrum(kernel, scale=1.0), labels[:, None], np.arange(12))
    (leave_one_out,) = eigensystem.cross_validate([EarlyStopping(step_count, eta0)])
    np.testing.assert_allclose(leave_one_out.errors.ravel(), np.diag(errors), atol=0.01 * np.abs(np.diag(errors)).max())


@pytest.mark.parametrize("row_count", [12, 90])
@pytest.mark.parametrize("ansatz", [qg.brick_wall(6, 3, 2), qg.brick_wall(6, 1, 2).with_outputs(2)])
def test_path_feature_fit_matches_dense_kernel_fit(ansatz, row_count, monkeypatch):
    X, y = (np.concatenate([values, values[:4]]) for values in make_sine_data(row_count))
    labels = np.column_stack([y, y**2])
    X_test = make_sine_data(1100, seed=1)[0]
    ridges = [RidgeFilter(0.01), RidgeFilter(1.0)]
    feature_model = TangentRegression(ansatz, X, labels, group_duplicates(X, labels), ridges)
    monkeypatch.setattr("qnngp_pl.estimators.kernel_regression.MAX_FEATURE_COUNT", 0)
    kernel_model = TangentRegression(ansatz, X, labels, group_duplicates(X, labels), ridges)
    assert feature_model._training_inputs is None and kernel_model._training_inputs is not None
    np.testing.assert_allclose(feature_model.validation_result.errors, kernel_model.validation_result.errors, atol=1e-8)
    np.testing.assert_allclose(feature_model.predict(X_test, True), kernel_model.predict(X_test, True), atol=1e-8)


@pytest.mark.parametrize("options", [{}, {"steps": "auto"}])
def test_regressor_matches_predicted_gp_mean(options):
    X, y = make_sine_data(40)
    model = qg.QNNRegressor(qubits=16, **options).fit(X[:30], y[:30])
    inputs, labels = model.network_inputs(X), (y[:30] - y[:30].mean()) / y[:30].std()
    gp = qg.predict(model.ansatz_, inputs[:30], labels, inputs[30:], steps=model.steps_, ridge=model.ridge_)
    np.testing.assert_allclose(model.predict(X[30:]), y[:30].mean() + y[:30].std() * gp.mean, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("row_count", [200, 2500])
def test_prediction_intervals_have_nominal_coverage(row_count):
    model = qg.QNNRegressor(qubits=24).fit(*make_sine_data(row_count))
    X, y = make_sine_data(3000, seed=1)
    mean, std = model.predict(X, return_std=True)
    assert np.sqrt(np.mean((mean - y) ** 2)) < 0.23
    # A relative error e in std changes the coverage by 0.23 e, and e is about 1 / sqrt(2 row_count).
    standard_error = np.hypot(0.23 / np.sqrt(2 * row_count), np.sqrt(0.05 * 0.95 / 3000))
    assert np.mean(np.abs(mean - y) < 1.96 * std) == pytest.approx(0.95, abs=4 * standard_error)
    assert model.predict([[50.0, 50.0]], return_std=True)[1] > 3 * std.mean()


@pytest.mark.parametrize(
    ("repeat_count", "options"), [(3, {}), (1, {"steps": "auto"}), (1, {"steps": 1000, "frequency": 1})]
)
def test_leave_one_out_error_matches_test_error_when_interpolating(repeat_count, options):
    X, X_test, y, y_test = train_test_split(*datasets.load_diabetes(return_X_y=True), train_size=100, random_state=0)
    model = qg.QNNRegressor(qubits=64, **options).fit(np.tile(X, (repeat_count, 1)), np.tile(y, repeat_count))
    mean, std = model.predict(X_test, return_std=True)
    # The root mean square of 100 errors has a relative standard error of 7%.
    assert model.leave_one_out_error_ == pytest.approx(np.sqrt(np.mean((mean - y_test) ** 2)), rel=4 * 0.07)
    assert np.mean(np.abs(mean - y_test) < 1.96 * std) > 0.95 - 4 * 0.23 * 0.07


def compute_max_engel_error(shuffle_seed, rank):
    """Return the maximum test error, in label stds, of the fold with the household of income rank ``rank``."""
    table = np.loadtxt(ROOT / "experiments/data/engel.csv", delimiter=",", skiprows=1)
    household = np.argsort(-table[:, 0])[rank]
    folds = KFold(5, shuffle=True, random_state=shuffle_seed).split(table)
    training, test = next((table[training], table[test]) for training, test in folds if household in test)
    errors = qg.QNNRegressor().fit(training[:, :1], training[:, 1]).predict(test[:, :1]) - test[:, 1]
    return np.abs(errors).max() / table[:, 1].std()


def test_norm_penalty_bounds_prediction_at_outlier(monkeypatch):
    """In the Engel data, the highest income is nearly twice the second highest."""
    assert compute_max_engel_error(shuffle_seed=3, rank=0) < 15
    monkeypatch.setattr("qnngp_pl.estimators.spectral_filters.NORM_PENALTY", 0)
    assert compute_max_engel_error(shuffle_seed=3, rank=0) > 100


@pytest.mark.slow
@pytest.mark.parametrize("shuffle_seed", [0, 1])
def test_model_selection_ignores_accidental_fit_of_isolated_row(shuffle_seed, monkeypatch):
    """The second highest income lies in the gap below the highest, where an overfitted model oscillates."""
    labels_range = 6.5
    assert compute_max_engel_error(shuffle_seed, rank=1) < labels_range
    monkeypatch.setattr(LeaveOneOutResult, "expected_squared_error", 0.0)
    assert compute_max_engel_error(shuffle_seed, rank=1) > labels_range


def test_variance_factors_match_leave_one_out_gp():
    X, y = make_sine_data(10)
    ridge = 0.05
    eigensystem = LeaveOneOutValidator.from_spectrum(Spectrum(rbf_kernel(X, gamma=0.5)), y[:, None], np.arange(10))
    (leave_one_out,) = eigensystem.cross_validate([RidgeFilter(ridge)])
    for row, (factor,) in enumerate(leave_one_out.variance_factors):
        reference_model = GaussianProcessRegressor(RBF(1.0), alpha=ridge, optimizer=None)
        reference_model.fit(np.delete(X, row, axis=0), np.delete(y, row))
        _, (std,) = reference_model.predict(X[[row]], return_std=True)
        assert factor == pytest.approx(1 + std**2 / ridge)


@pytest.mark.slow
def test_classifier_recovers_true_probabilities():
    rng = np.random.default_rng(0)
    X = rng.uniform(-2, 2, (1500, 1))
    true_probabilities = 1 / (1 + np.exp(-2 * X[:, 0]))
    model = qg.QNNClassifier(qubits=16).fit(X, np.where(rng.random(1500) < true_probabilities, "yes", "no"))
    assert np.sqrt(np.mean((model.predict_proba(X)[:, 1] - true_probabilities) ** 2)) < 0.05


def test_classifier_supports_pipeline_grid_search_over_ansatz_families():
    X, X_test, y, y_test = train_test_split(*datasets.load_iris(return_X_y=True), random_state=0)
    grid = {"qnnclassifier__ansatz": ["heavy_hex", partial(qg.grid, 4, 4)], "qnnclassifier__ridge": ["auto", 1e3]}
    search = GridSearchCV(make_pipeline(PCA(3), qg.QNNClassifier(qubits=16)), grid, cv=2).fit(X, y)
    assert search.best_params_["qnnclassifier__ridge"] == "auto"
    assert search.score(X_test, y_test) > 0.85


def test_classifier_requires_one_imported_output_per_class():
    X = np.random.default_rng(0).normal(size=(80, 4))
    ansatz = qg.from_pennylane(apply_lazy_ring, (2, 4), 4)
    model = qg.QNNClassifier(ansatz, networks=np.inf).fit(X, X.argmax(axis=1))
    assert model.score(X, X.argmax(axis=1)) > 0.6
    with pytest.raises(qg.InputError, match="4 outputs, but y needs 3"):
        model.fit(X, X[:, :3].argmax(axis=1))


@pytest.mark.slow
@pytest.mark.parametrize("shots", [None, 200])
def test_trained_networks_approximate_infinite_width_model(shots):
    X, y = make_sine_data(30, feature_count=1)
    labels = np.column_stack([y, 10 * np.cos(X[:, 0])])
    options = {"qubits": 128, "layers": 2, "steps": 10}
    finite_model = qg.QNNRegressor(device=qml.device("qnngp.lightcone", seed=0), networks=8, shots=shots, **options)
    mean, std = finite_model.fit(X, labels).predict(X, return_std=True)
    wide_mean, wide_std = qg.QNNRegressor(**options).fit(X, labels).predict(X, return_std=True)
    assert finite_model.weights_.shape == (2, 8, 2, 128)
    assert 0.001 < np.sqrt(np.mean(((mean - wide_mean) / labels.std(axis=0)) ** 2)) < 0.15
    assert (std > wide_std).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ansatz": "chain"}, "ansatz must be"),
        ({"ansatz": qg.brick_wall(4, 2, 3)}, "X has 2 features, but the ansatz takes 3"),
        ({"ansatz": qg.grid}, "functools.partial"),
        ({"ansatz": apply_lazy_ring}, "from_pennylane"),
        ({"device": "default.qubit"}, "device must be"),
        ({"shots": 10}, "shots need a device"),
        ({"steps": 5, "ridge": 1.0}, "leave ridge out"),
        ({"ridge": 0}, "ridge must be a number above 0"),
        ({"frequency": "high"}, "frequency must be"),
    ],
)
def test_fit_rejects_invalid_parameters(options, message):
    with pytest.raises(qg.InputError, match=message):
        qg.QNNRegressor(**{"qubits": 4} | options).fit(*make_sine_data(5))
