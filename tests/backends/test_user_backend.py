"""A backend that is defined outside the package trains like the built-in ones."""

import numpy as np
import pennylane as qml
import pytest

import qnngp_pl as qg


class DefaultQubitBackend(qg.Backend):
    def sample_bits(self, tape, rng):
        return qml.device("default.qubit", seed=rng).execute(tape)


ANSATZ = qg.from_layers(
    [
        qg.Layer("YXY", [qg.Encoded("X", (0,), [1.0]), qg.Encoded("ZY", (2, 1), [0.7]), qg.Fixed("CNOT", (1, 0))]),
        qg.Layer("XYY"),
    ],
    features=1,
    observables="ZXZ",
)
WEIGHTS = ANSATZ.random_weights(1, seed=0)
X = [0.3, 2.0]
Y = [1.0, -1.0]


@pytest.mark.slow
def test_user_backend_trains_like_lightcone_device():
    options = {"steps": 3, "eta0": 0.3, "shots": 4000}
    trained = qg.train(ANSATZ, WEIGHTS, X, Y, device=DefaultQubitBackend(seed=0), **options)

    device = qml.device("qnngp.lightcone", seed=0)
    replicas = qg.train(ANSATZ, WEIGHTS.repeat(100, axis=0), X, Y, device=device, **options)
    expected = replicas.weights.mean(axis=0)
    std = replicas.weights.std(axis=0)
    assert np.all(np.abs(trained.weights[0] - expected) <= 5 * std)
    assert np.any(np.abs(WEIGHTS[0] - expected) > 20 * std)
    assert trained.executions == replicas.executions / 100


@pytest.mark.parametrize("shots", [1, 16])
def test_user_backend_repeats_shots_only_with_same_seed(shots):
    def sample(backend):
        return qg.sample(ANSATZ, WEIGHTS.repeat(8, axis=0), X, device=backend, shots=shots)

    backend = DefaultQubitBackend(seed=1)
    first = sample(backend)
    assert len(np.unique(first, axis=0)) > 1
    assert not np.array_equal(first, sample(backend))
    np.testing.assert_array_equal(first, sample(DefaultQubitBackend(seed=1)))


def test_user_backend_raises_without_shots():
    with pytest.raises(qg.InputError, match="no exact values: set shots"):
        qg.train(ANSATZ, WEIGHTS, X, Y, steps=1, device=DefaultQubitBackend())


@pytest.mark.parametrize("bits", [np.zeros((3, 8)), -np.ones((8, 3))], ids=["transposed", "eigenvalues"])
def test_user_backend_raises_for_invalid_bits(bits):
    class InvalidBackend(qg.Backend):
        def sample_bits(self, tape, rng):
            return bits

    with pytest.raises(qg.InputError, match=r"InvalidBackend.sample_bits must return 0s and 1s in shape \(8, 3\)"):
        qg.sample(ANSATZ, WEIGHTS, X, device=InvalidBackend(), shots=8)
