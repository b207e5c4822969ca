"""A loss and an optimizer that are defined outside the package train like a plain PennyLane loop."""

import numpy as np
import pennylane as qml
from pennylane import numpy as pnp

import qnngp_pl as qg

X = np.array([[0.0], [1.0], [2.5]])
Y = np.array([0.3, -0.2, 0.1])
STEP_COUNT = 3


class HuberLoss(qg.Loss):
    delta = 0.2

    def compute_loss(self, outputs, labels):
        errors = np.abs(outputs - labels)
        return np.where(errors < self.delta, errors**2 / 2, self.delta * (errors - self.delta / 2))

    def compute_gradient(self, outputs, labels):
        return np.clip(outputs - labels, -self.delta, self.delta)


class Momentum(qg.Optimizer):
    step_size, decay = 0.5, 0.8

    def init_state(self, weights):
        return {"velocity": np.zeros_like(weights)}

    def compute_update(self, gradient, state, weights):
        velocity = self.decay * state["velocity"] - self.step_size * gradient
        return velocity, {"velocity": velocity}


def train_with_pennylane(ansatz, weights, optimizer, compute_loss):
    """Return one network's final weights, and its loss before each step."""
    model = qg.qnode(ansatz, qml.device("default.qubit"))
    weights, losses = pnp.array(weights), []
    for _ in range(STEP_COUNT):
        weights, loss = optimizer.step_and_cost(lambda current: compute_loss(model(current, X) - Y), weights)
        losses.append(loss)
    return weights, losses


def test_custom_loss_matches_pennylane_loop():
    def compute_huber_loss(errors):
        quadratic_parts = pnp.minimum(pnp.abs(errors), 0.2)
        return pnp.mean(quadratic_parts**2 / 2 + 0.2 * (pnp.abs(errors) - quadratic_parts))

    ansatz = qg.brick_wall(4, 2)
    weights = ansatz.random_weights(2, seed=0)
    trained = qg.train(ansatz, weights, X, Y, steps=STEP_COUNT, eta0=0.4, loss=HuberLoss())

    is_quadratic = np.abs(trained.training_outputs - Y) < 0.2
    assert 0 < is_quadratic.mean() < 1
    step_size = len(Y) * 0.4 / np.mean(np.diag(qg.kernels(ansatz, X).ntk))
    for index, initial in enumerate(weights):
        optimizer = qml.GradientDescentOptimizer(step_size)
        expected_weights, expected_losses = train_with_pennylane(ansatz, initial, optimizer, compute_huber_loss)
        np.testing.assert_allclose(trained.weights[index], expected_weights, rtol=0, atol=1e-10)
        np.testing.assert_allclose(trained.history["loss"][:, index], expected_losses, rtol=0, atol=1e-10)


def test_custom_optimizer_with_state_matches_pennylane_loop():
    ansatz = qg.brick_wall(4, 2)
    weights = ansatz.random_weights(2, seed=0)
    trained = qg.train(ansatz, weights, X, Y, steps=STEP_COUNT, optimizer=Momentum())

    for index, initial in enumerate(weights):
        optimizer = qml.MomentumOptimizer(0.5, momentum=0.8)
        expected, _ = train_with_pennylane(ansatz, initial, optimizer, lambda errors: pnp.mean(errors**2) / 2)
        np.testing.assert_allclose(trained.weights[index], expected, rtol=0, atol=1e-10)
