"""The report's classical models score as well as scikit-learn's defaults."""

import numpy as np
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.metrics import r2_score
from sklearn.metrics.pairwise import rbf_kernel

import qnngp_pl as qg
from qnngp_pl.estimators.baseline import NetworkPrior, predict_baselines, predict_matched_gp
from tests.support.runs import TINY_CONFIG

pytestmark = pytest.mark.slow

SMOOTH_FUNCTIONS = [
    lambda t: np.exp(-t / 3) * np.cos(2.2 * t),
    np.sin,
    lambda t: np.sin(3 * t),
    np.exp,
    np.log1p,
    lambda t: (t - 2) ** 2,
    lambda t: np.tanh(3 * (t - 2)),
    lambda t: 1 / (1 + 4 * (t - 2) ** 2),
    lambda t: t * np.sin(2 * t),
    lambda t: 100 + 3 * t,
]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("function_index", range(len(SMOOTH_FUNCTIONS)))
def test_best_baseline_matches_default_gp(function_index):
    X = np.random.default_rng(function_index).permutation(np.linspace(0, 4, 60))[:, None]
    y = SMOOTH_FUNCTIONS[function_index](X)
    for row_count in (3 + function_index, 12 - function_index):
        (X_train, X_test), (y_train, y_test) = np.split(X, [row_count]), np.split(y, [row_count])
        expected = GaussianProcessRegressor().fit(X_train, y_train).score(X_test, y_test)
        predictions = predict_baselines(X_train, y_train, X_test)
        assert max(r2_score(y_test, prediction) for prediction in predictions.values()) > expected - 0.05


def test_tuned_baseline_is_robust_to_rounded_duplicates():
    rng = np.random.default_rng(0)
    X, X_test = rng.uniform(0, 5, (2, 60, 1))
    y = np.sin(X) + rng.normal(0, 0.2, X.shape)
    X, y = (np.concatenate([values, np.float32(values[:50])]) for values in (X, y))
    assert r2_score(np.sin(X_test), predict_baselines(X, y, X_test)["tuned RBF kernel"]) > 0.95


def test_matched_baseline_recovers_rbf_prior():
    X = np.linspace(0, 3, 20)[:, None]
    kernel, y = 0.8 * rbf_kernel(X, gamma=2) + 0.2, np.cos(2 * X)
    expected = kernel[:, ::4] @ np.linalg.solve(kernel[::4, ::4] + 0.01 * np.eye(5), y[::4])
    np.testing.assert_allclose(
        predict_matched_gp(NetworkPrior(X, kernel, 0.01), X[::4], y[::4], X), expected, atol=1e-3
    )


@pytest.mark.parametrize("row_count", [4, 6])
def test_run_shows_no_false_advantage(row_count, tmp_path, no_report):
    t = np.linspace(0, 4, 60)
    table = np.column_stack([t, SMOOTH_FUNCTIONS[0](t)])
    np.savetxt(tmp_path / "data.csv", table, delimiter=",", header="t,y", comments="")
    config = TINY_CONFIG | {
        "data": {"file": str(tmp_path / "data.csv"), "target": "y", "train": row_count, "test": 40},
        "ansatz": {"qubits": 64, "layers": 2},
        "training": {"steps": 30},
        "shots": {"policy": "exact"},
    }
    models = qg.run(config, tmp_path / "run").summary["scores"]["models"]
    best_classical = max(models[name]["score"] for name in ("tuned RBF kernel", "matched RBF kernel", "default GP"))
    assert best_classical > models["predicted GP"]["score"] - 0.05
