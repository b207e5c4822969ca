"""Every public function refuses missing, non-finite and complex entries, and keeps no view of its arguments."""

import numpy as np
import pandas as pd
import pytest

import qnngp_pl as qg

ANSATZ = qg.brick_wall(4, 2)
WEIGHTS = ANSATZ.random_weights(6, seed=0)
X = np.array([0.5, 2.0])
Y = np.array([0.25, -0.25])
STANDARD = qg.Gaussian([0, 0], np.eye(2))
SAMPLES = STANDARD.sample(6, seed=0)
COUNTS = np.array([8, 4])

CALLS = {
    "fit samples": (SAMPLES, lambda value: qg.fit(value, STANDARD)),
    "fit start": (SAMPLES, lambda value: qg.fit(SAMPLES, qg.predict(ANSATZ, X, Y, steps=1), start=value)),
    "Gaussian mean": (Y, lambda value: qg.Gaussian(value, np.eye(2))),
    "Gaussian covariance": (np.eye(2), lambda value: qg.Gaussian(Y, value)),
    "Gaussian allowance": (X, lambda value: qg.Gaussian(Y, np.eye(2), allowance=value)),
    "rescaled offset": (X, lambda value: STANDARD.rescaled(value, 1.0)),
    "rescaled unit": (X, lambda value: STANDARD.rescaled(0.0, value)),
    "kernels X": (X, lambda value: qg.kernels(ANSATZ, value)),
    "kernels X2": (X, lambda value: qg.kernels(ANSATZ, X, value)),
    "kernels X2 by name": (X, lambda value: qg.kernels(ANSATZ, pd.DataFrame({"a": X}), {"a": value})),
    "predict Y": (Y, lambda value: qg.predict(ANSATZ, X, value, steps=1)),
    "predict X_test": (X, lambda value: qg.predict(ANSATZ, X, Y, value, steps=1)),
    "predict steps": (COUNTS, lambda value: qg.predict(ANSATZ, X, Y, steps=value)),
    "predict shots": (COUNTS, lambda value: qg.predict(ANSATZ, X, Y, steps=1, shots=value)),
    "posterior Y": (Y, lambda value: qg.posterior(ANSATZ, X, value)),
    "diagnose X": (X, lambda value: qg.diagnose(ANSATZ, value)),
    "trend widths": (COUNTS, lambda value: qg.trend(lambda qubits: qg.brick_wall(qubits, 2), value, X)),
    "train weights": (WEIGHTS, lambda value: qg.train(ANSATZ, value, X, Y, steps=1)),
    "train shots": (COUNTS, lambda value: qg.train(ANSATZ, WEIGHTS, X, Y, steps=1, shots=value)),
    "sample X": (X, lambda value: qg.sample(ANSATZ, WEIGHTS, value)),
    "jacobian shots": (COUNTS, lambda value: qg.jacobian(ANSATZ, WEIGHTS, X, shots=value)),
    "empirical_ntk weights": (WEIGHTS, lambda value: qg.empirical_ntk(ANSATZ, value, X)),
    "crosstalk x": (X[:1], lambda value: qg.crosstalk(ANSATZ, WEIGHTS[0], value, device=None, shots=100)),
    "shot_budget loss": (np.array(0.1), lambda value: qg.shot_budget(ANSATZ, X, step=0, loss=value)),
    "Encoded frequencies": (X, lambda value: qg.from_layers([qg.Layer("Y", [qg.Encoded("X", (0,), value)])], 2)),
    "coupling_graph edges": (np.array([[0, 1], [1, 2]]), lambda value: qg.coupling_graph(value, 2)),
}


def corrupt_last_entry(array, kind):
    if kind in ("masked", "masked rows"):
        masked = np.ma.array(array, mask=np.arange(array.size).reshape(array.shape) == array.size - 1)
        return list(masked) if kind == "masked rows" and array.ndim > 1 else masked
    dtype, entry = {"None": (object, None), "nan": (float, np.nan), "complex": (complex, 1 + 1j)}[kind]
    corrupted = array.astype(dtype)
    corrupted.flat[-1] = entry
    return corrupted


@pytest.mark.parametrize("name", CALLS)
def test_public_function_rejects_invalid_entry(name):
    valid, call = CALLS[name]
    call(np.ma.array(valid))
    for kind in ("masked", "masked rows", "None", "nan", "complex"):
        with pytest.raises(qg.InputError, match="mask" if kind == "masked" and name != "trend widths" else None):
            call(corrupt_last_entry(valid, kind))


def test_sample_accepts_object_array_of_numbers():
    table = pd.DataFrame({"flag": [True, False], "size": [0.5, 2.0]})
    ansatz = qg.brick_wall(4, 2, features=2)
    np.testing.assert_array_equal(qg.sample(ansatz, WEIGHTS, table), qg.sample(ansatz, WEIGHTS, [[1, 0.5], [0, 2]]))


@pytest.mark.parametrize("count", [-1, 2.5, None])
def test_gaussian_sample_rejects_invalid_count(count):
    with pytest.raises(qg.InputError, match="count"):
        STANDARD.sample(count)


def test_results_ignore_later_changes_to_arguments():
    inputs, labels, samples = X.copy(), Y.copy(), SAMPLES.copy()
    trained = qg.train(ANSATZ, WEIGHTS, inputs, labels, steps=2)
    prediction = qg.predict(ANSATZ, inputs, labels, steps=2)
    result = qg.fit(samples, STANDARD)
    for array in (inputs, labels, samples):
        array *= 0.5
    expected = qg.predict(ANSATZ, X, Y, steps=2)
    np.testing.assert_allclose(trained.predict(X).mean, expected.mean)
    assert prediction.width == expected.width
    assert result.p_value == qg.fit(SAMPLES, STANDARD).p_value
