"""Validation, history and checkpoints for losses and optimizers that the theory does not cover."""

import numpy as np
import pennylane as qml
import pytest

import qnngp_pl as qg
from qnngp_pl.runs import experiment
from qnngp_pl.runs.storage.directory import RunDirectory
from qnngp_pl.theory.kernels import monte_carlo
from qnngp_pl.training import ensemble_executor
from tests.support.runs import TINY_CONFIG
from tests.test_extension_points import HuberLoss, Momentum, X, Y

EXACT_SHOTS = {"shots": {"policy": "exact"}}
ANSATZ = qg.brick_wall(4, 2)
WEIGHTS = ANSATZ.random_weights(3, seed=0)
EXTENSIONS = [({"loss": HuberLoss()}, "HuberLoss loss"), ({"optimizer": Momentum()}, "Momentum optimizer")]


def train_networks(**options):
    return qg.train(ANSATZ, WEIGHTS, X, Y, steps=2, **options)


@pytest.mark.parametrize(("options", "name"), EXTENSIONS)
def test_extension_is_neither_predicted_nor_certified(options, name):
    trained = train_networks(**options)
    assert train_networks().certified
    assert not trained.certified
    assert np.isnan(trained.slack)
    with pytest.raises(qg.InputError, match=f"no GP predicts the {name}"):
        trained.predict([0.5])


@pytest.mark.parametrize(("options", "name"), EXTENSIONS)
@pytest.mark.parametrize(
    "policy", [{"shots": "theorem"}, {"shots": qg.Shots(budget=1e9)}, {"shots": "tolerance", "X_test": [0.5]}]
)
def test_extension_rejects_shot_policies_that_need_theory(options, name, policy):
    with pytest.raises(qg.InputError, match=f"no GP predicts the {name}.*Give shots a count"):
        train_networks(**options, **policy)


def test_extension_trains_with_shot_counts():
    options = {"loss": HuberLoss(), "optimizer": Momentum()}
    trained = train_networks(shots=10**10, device=qml.device("qnngp.lightcone", seed=0), **options)
    assert 0 < np.abs(trained.weights - train_networks(**options).weights).max() < 1e-4
    assert trained.executions == 2 * len(WEIGHTS) * len(X) * (1 + ANSATZ.circuits_per_gradient) * 10**10


def test_loss_with_one_term_per_input_is_averaged_over_inputs():
    class SquaredDistance(qg.Loss):
        def compute_loss(self, outputs, labels):
            return np.sum((outputs - labels) ** 2, axis=2) / 4

        def compute_gradient(self, outputs, labels):
            return (outputs - labels) / 2

    arguments = (ANSATZ.with_outputs(2), WEIGHTS, X, np.column_stack([Y, -Y]))
    trained, expected = (qg.train(*arguments, steps=2, loss=loss) for loss in (SquaredDistance(), None))
    np.testing.assert_allclose(trained.weights, expected.weights, rtol=0, atol=1e-12)
    np.testing.assert_allclose(trained.history["loss"], expected.history["loss"])


class ScalarLoss(HuberLoss):
    def compute_loss(self, outputs, labels):
        return super().compute_loss(outputs, labels).mean()


class DivergingOptimizer(qg.Optimizer):
    def compute_update(self, gradient, state, weights):
        return np.full_like(gradient, np.inf), state


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": "huber"}, "loss must be an instance.*'huber'"),
        ({"optimizer": qml.AdamOptimizer()}, "optimizer must be an instance.*AdamOptimizer"),
        ({"optimizer": Momentum(), "eta0": 0.5}, "eta0=0.5 has no effect"),
        ({"optimizer": Momentum(), "flow": True}, "takes no loss or optimizer"),
        ({"loss": ScalarLoss()}, r"ScalarLoss.compute_loss must have shape \(3, 3\), got \(\)"),
        ({"optimizer": DivergingOptimizer()}, "DivergingOptimizer at step 0 must be finite"),
    ],
)
def test_train_rejects_invalid_extension(options, message):
    with pytest.raises(qg.InputError, match=message):
        train_networks(**options)


def test_run_resumes_optimizer_state_from_checkpoint(tmp_path, monkeypatch, no_report):
    save = RunDirectory.save_shard

    def save_and_interrupt(directory, shard, *arguments):
        save(directory, shard, *arguments)
        if shard.stage == 1:
            raise RuntimeError("interrupted")

    monkeypatch.setattr(experiment, "GRADIENT_DESCENT", Momentum())
    monkeypatch.setattr(ensemble_executor, "CHUNK_ANGLE_COUNT", 1)
    monkeypatch.setattr(ensemble_executor, "MIN_CHUNK_ROW_COUNT", 1)
    config = TINY_CONFIG | EXACT_SHOTS | {"training": {"steps": 4}}
    with monkeypatch.context() as patch:
        patch.setattr(RunDirectory, "save_shard", save_and_interrupt)
        with pytest.raises(RuntimeError, match="interrupted"):
            qg.run(config, tmp_path)
    run = qg.run(config, tmp_path)

    plan = run.experiment.plan
    initial_weights = run.ansatz.random_weights(len(run.weights), seed=run.config.seed)
    expected = qg.train(run.ansatz, initial_weights, plan.training_inputs, plan.labels, steps=4, optimizer=Momentum())
    np.testing.assert_allclose(run.weights, expected.weights, rtol=0, atol=1e-12)


def test_ghz_runs_without_steps_when_gradients_are_exactly_zero(tmp_path, monkeypatch, no_report):
    compute_jacobian = monte_carlo.assemble_jacobian
    monkeypatch.setattr(monte_carlo, "assemble_jacobian", lambda *arguments: compute_jacobian(*arguments).round(12))
    run = qg.run(
        TINY_CONFIG | EXACT_SHOTS | {"ansatz": {"family": "ghz", "qubits": 4}, "training": {"steps": 0}}, tmp_path
    )
    assert np.abs(run.experiment.plan.kernels.ntk).max() < 1e-30
    np.testing.assert_allclose(np.abs(qg.sample(qg.ghz(4), run.weights, [0.0])), 1)


def test_train_rejects_steps_at_stationary_initial_weights():
    ansatz = qg.ghz(4)
    with pytest.raises(qg.InputError, match="steps must be 0, got 1"):
        qg.train(ansatz, ansatz.random_weights(2, seed=0), [0.0], [0.5], steps=1)
