"""Training and sampling an ensemble from Python."""

from dataclasses import dataclass
from typing import Any, override

import numpy as np
from numpy.typing import ArrayLike

from qnngp_pl.backends.base import Backend
from qnngp_pl.backends.lightcone import LightConeBackend
from qnngp_pl.circuits.ansatz import Ansatz
from qnngp_pl.exceptions import InputError, LimitError
from qnngp_pl.optimization.losses import SQUARED_LOSS, Loss
from qnngp_pl.optimization.optimizers import GRADIENT_DESCENT, GradientFlow, Optimizer
from qnngp_pl.statistics.gaussian import Gaussian
from qnngp_pl.theory.initial_weights import (
    MIN_NETWORKS_FOR_MEAN,
    describe_output_mismatch,
    describe_weight_mismatch,
    drop_repeated_networks,
)
from qnngp_pl.training.ensemble_executor import EnsembleExecutor
from qnngp_pl.training.plan import TrainingPlan, build_training_plan
from qnngp_pl.training.records import TRAINING_OUTPUTS, StepRecord, concatenate_records, stack_records
from qnngp_pl.training.shot_allocation import BudgetScope
from qnngp_pl.training.shot_policies import Shots, ShotsLike
from qnngp_pl.training.trainer import Trainer, check_plan_runnable, is_plan_approximated
from qnngp_pl.utils.columns import get_column_names, select_named_columns
from qnngp_pl.utils.validation import check_integer, check_labels

COMPARED_NETWORK_COUNT = 3
"""The number of random networks whose outputs must agree at all inputs for two ansätze to count as equal."""

MAX_SIMULATED_NETWORK_COUNT = 300
"""The maximum number of networks whose initial outputs are simulated and compared with the prior mean."""

type DeviceLike = Any
"""A qnngp device, a ``Backend``, or None for an unseeded qnngp.lightcone. Naming the class would load PennyLane."""


@dataclass(frozen=True, eq=False, repr=False)
class Trained:
    """An ensemble after ``train``.

    Attributes:
        weights: the final weights, in the shape of the initial ones
        history: each step's record, by name, in shape (steps, networks)
        training_outputs: the outputs at X that each step measured, in shape ``(steps, networks, n, *output_shape)``
        plan: the ``TrainingPlan`` that was executed
        stood_in: whether very large shot counts were approximated by rescaling fewer simulated shots
        features: the names of the training inputs' columns, if they had any
        initial_mismatch: why the initial weights do not match the distribution that the theory assumes, or ""
        distinct_network_count: the number of distinct sets of initial weights

    Example:
        >>> ansatz = qg.brick_wall(20, 3)
        >>> trained = qg.train(ansatz, ansatz.random_weights(5, seed=0), [0.0, 2.0], [0.3, -0.2], steps=4)
        >>> trained.weights.shape, trained.history["loss"].shape
        ((5, 3, 20), (4, 5))
    """

    weights: np.ndarray
    history: StepRecord
    training_outputs: np.ndarray
    plan: TrainingPlan
    stood_in: bool
    features: list[str] | None
    initial_mismatch: str
    distinct_network_count: int

    @override
    def __repr__(self) -> str:
        return f"Trained(weights={self.weights.shape}, steps={self.plan.steps}, slack={self.slack:.3g})"

    @property
    def schedule(self) -> np.ndarray | None:
        """The shots per output and per shifted circuit, in shape (steps, 2); None unless fixed in advance."""
        return self.plan.schedule

    @property
    def executions(self) -> float:
        """The total number of shots over all circuits, networks and steps."""
        return float(np.sum(self.history.get("executions", 0)))

    @property
    def slack(self) -> float:
        """The largest measured ratio of a gradient's variance to the theorem's bound; NaN if there is no bound."""
        return float(np.max(self.history.get("slack", 0))) if self.plan.has_gp else np.nan

    @property
    def certified(self) -> bool:
        """Whether the theorem's conditions at finite width held: ``slack`` was at most 1 throughout."""
        return not self.initial_mismatch and self.plan.certified(self.history)

    def predict(self, X_test: ArrayLike, sample_shots: int | None = None) -> Gaussian:
        """Return the GP of this training, with its shots and chip, at ``X_test`` measured with ``sample_shots``."""
        mismatch = self.initial_mismatch
        network_count = self.training_outputs.shape[1]
        if self.distinct_network_count < network_count:
            mismatch = f"the initial weights of {network_count} networks are copies of {self.distinct_network_count}"
        if mismatch and self.plan.has_gp:
            raise InputError(
                f"no GP predicts these networks: {mismatch}. Train from ansatz.random_weights(), or use "
                "sample for the networks' outputs"
            )
        inputs = self.plan.ansatz.inputs(select_named_columns(X_test, self.features), "X_test")
        return self.plan.predict(inputs, sample_shots)


def get_device_backend(device: DeviceLike, ansatz: Ansatz) -> Backend:
    """Return the backend of ``device``, after checking that it has enough wires for ``ansatz``."""
    if device is None:
        return LightConeBackend()
    backend = getattr(device, "backend", device)
    if not isinstance(backend, Backend):
        raise InputError(
            f"device must be qnngp.lightcone, qnngp.aer, qnngp.ibm or a Backend, got {device!r}; use qnode() on others"
        )
    wires = getattr(device, "wires", None)
    if wires and len(wires) < ansatz.qubits:
        raise InputError(f"the ansatz has {ansatz.qubits} qubits, but the device has {len(wires)} wires")
    return backend


def get_device_shots(device: DeviceLike) -> int | None:
    """Return the shot count that is set on ``device``, or None."""
    return getattr(getattr(device, "shots", None), "total_shots", None)


def _describe_initial_mismatch(plan: TrainingPlan, executor: EnsembleExecutor, weights: np.ndarray) -> str:
    """Return why the initial ``weights`` do not look like draws of untrained networks, or "" if they do."""
    mismatch = describe_weight_mismatch(plan.ansatz, weights)
    if mismatch or len(weights) < MIN_NETWORKS_FOR_MEAN:
        return mismatch
    try:
        outputs = executor.exact_executor.compute_outputs(weights[:MAX_SIMULATED_NETWORK_COUNT])
    except LimitError:  # The circuit is too wide to simulate, so only its weights can be tested.
        return ""
    return describe_output_mismatch(outputs, plan.kernels.first(plan.n))


def _select_optimizer(optimizer: Optimizer | None, loss: Loss | None, eta0: float | str, flow: bool) -> Optimizer:
    """Validate ``optimizer``, ``loss``, ``eta0`` and ``flow``, and return the optimizer that they select."""
    for name, value, base_class in (("loss", loss, Loss), ("optimizer", optimizer, Optimizer)):
        if value is not None and not isinstance(value, base_class):
            raise InputError(
                f"{name} must be an instance of a subclass of qnngp_pl.{base_class.__name__}, got {value!r}"
            )
    if flow and (optimizer is not None or loss is not None):
        raise InputError("flow=True integrates the squared loss, so it takes no loss or optimizer")
    if optimizer is None:
        return GradientFlow() if flow else GRADIENT_DESCENT
    if not (isinstance(eta0, str) and eta0 == "auto"):
        raise InputError(f"eta0={eta0!r} has no effect beside an optimizer, which has its own step size")
    return optimizer


def train(
    ansatz: Ansatz,
    weights: ArrayLike,
    X: ArrayLike,
    Y: ArrayLike,
    *,
    steps: int,
    device: DeviceLike = None,
    eta0: float | str = "auto",
    shots: ShotsLike = None,
    flow: bool = False,
    X_test: ArrayLike | None = None,
    loss: Loss | None = None,
    optimizer: Optimizer | None = None,
) -> Trained:
    """Train one network, or a whole ensemble at once.

    The default is gradient descent on the squared loss::

        w ← w - (n η0 / N_K) ∇Loss        Loss = ‖F - Y‖² / 2n

    Nothing is scaled: the families expect inputs in [0, π], and labels about as large as their outputs.

    Args:
        ansatz: the network
        weights: the initial weights, of shape ``ansatz.weight_shape`` or ``(networks, *ansatz.weight_shape)``
        X: the training inputs, of shape (n, features), or (n,) for one feature
        Y: the labels, of shape (n,), or (n, outputs). The loss is then the mean over all of them
        steps: the number of training steps
        device: a qnngp device or a ``Backend``; by default an unseeded ``qnngp.lightcone``
        eta0: the learning rate η0. "auto" is ``1 / (λ_min + λ_max)``
        shots: None for exact gradients, a count, a (residual, jacobian) pair, a policy's name or a ``Shots``
        flow: whether a step is one unit of time of gradient flow
        X_test: the inputs whose predictions the tolerance policy protects
        loss: a custom ``Loss``
        optimizer: a custom ``Optimizer``, instead of ``eta0``. The theory covers neither of the two: ``shots``
            must be None or counts, ``Trained.predict`` raises an error, and nothing is certified

    Example:
        >>> ansatz = qg.brick_wall(50, 3)
        >>> trained = qg.train(ansatz, ansatz.random_weights(seed=0), [0.0, 2.0], [0.3, -0.2], steps=30)
        >>> qg.sample(ansatz, trained.weights, [0.0, 2.0]).round(3).tolist()
        [[0.3, -0.2]]
    """
    backend = get_device_backend(device, ansatz)
    optimizer = _select_optimizer(optimizer, loss, eta0, flow)
    policy = Shots.of(get_device_shots(device) if shots is None else shots)
    flat_weights = ansatz.filled(weights)
    inputs = ansatz.inputs(X)
    checked_labels = check_labels(Y, len(inputs), ansatz.outputs.output_count)
    feature_names = get_column_names(X)
    if policy.policy == "tolerance" and X_test is None:
        raise InputError("the tolerance policy needs X_test: the inputs whose predictions it protects")
    if X_test is not None:
        if policy.policy != "tolerance":
            raise InputError("X_test needs the tolerance policy; to predict there, call predict on the result")
        inputs = np.vstack([inputs, ansatz.inputs(select_named_columns(X_test, feature_names), "X_test")])
    plan = build_training_plan(
        ansatz,
        inputs,
        checked_labels,
        steps=steps,
        shots=policy,
        eta0=eta0,
        loss=SQUARED_LOSS if loss is None else loss,
        optimizer=optimizer,
        chip=backend.chip,
        budget_scope=BudgetScope(len(flat_weights), backend.shot_multiple),
    )
    check_plan_runnable(plan, backend, len(flat_weights))
    trainer = Trainer(plan, backend, backend.create_stream())
    distinct_weights = drop_repeated_networks(ansatz, flat_weights)
    initial_mismatch = _describe_initial_mismatch(plan, trainer.executor, distinct_weights)

    def train_chunk(chunk: slice) -> list[StepRecord]:
        """Run all steps of one chunk at once, so that no thread waits for another between steps."""
        chunk_weights = flat_weights[chunk].copy()
        state = plan.optimizer.init_state(chunk_weights)
        records = []
        for step in range(plan.steps):
            chunk_weights, state, record = trainer.run_chunk_step(chunk_weights, state, step, chunk.start)
            records.append(record)
        flat_weights[chunk] = chunk_weights
        return records

    records_by_chunk = trainer.executor.map_chunks(len(flat_weights), train_chunk)
    history = stack_records([concatenate_records(step_records) for step_records in zip(*records_by_chunk, strict=True)])
    final_weights = np.array(weights, dtype=float, order="C")
    final_weights.reshape(len(flat_weights), -1)[:, ansatz.slots] = flat_weights
    training_outputs = history.pop(TRAINING_OUTPUTS, np.zeros((0, len(flat_weights), plan.n)))
    training_outputs = training_outputs.reshape(plan.steps, len(flat_weights), plan.examples, *ansatz.output_shape)
    is_approximated = backend.capabilities.has_shot_approximation and is_plan_approximated(plan)
    return Trained(
        final_weights,
        history,
        training_outputs,
        plan,
        is_approximated,
        feature_names,
        initial_mismatch,
        len(distinct_weights),
    )


def sample(
    ansatz: Ansatz, weights: ArrayLike, X: ArrayLike, *, device: DeviceLike = None, shots: int | None = None
) -> np.ndarray:
    """Return each network's output ``f(w, x)`` at each input, in shape ``(networks, inputs, *output_shape)``.

    Args:
        ansatz: the network
        weights: of shape ``ansatz.weight_shape`` or ``(networks, *ansatz.weight_shape)``
        X: of shape (inputs, features), or (inputs,) for one feature
        device: a qnngp device or a ``Backend``; by default an unseeded ``qnngp.lightcone``
        shots: the number of shots per output. If None, a simulator is exact

    Example:
        >>> ansatz = qg.brick_wall(100, 3)
        >>> qg.sample(ansatz, ansatz.random_weights(200), [0.5, 1.5, 2.5]).shape
        (200, 3)
    """
    backend = get_device_backend(device, ansatz)
    flat_weights = ansatz.filled(weights)
    shots = get_device_shots(device) if shots is None else check_integer("shots", shots)
    backend.check_circuit(ansatz.measured_circuit.circuit, shots)
    outputs = EnsembleExecutor(ansatz, ansatz.inputs(X), backend).compute_outputs(
        flat_weights, shots, backend.create_stream()
    )
    return outputs.reshape(len(flat_weights), -1, *ansatz.output_shape)


def is_same_network(candidate: Ansatz, stored: Ansatz, inputs: np.ndarray) -> bool:
    """Return whether ``candidate`` and ``stored`` compute the same function at ``inputs``, up to N.

    Their gates may differ, because gate decompositions change between releases.
    """
    shapes = [
        (ansatz.qubits, ansatz.features, ansatz.weight_shape, ansatz.outputs.output_count)
        for ansatz in (candidate, stored)
    ]
    if shapes[0] != shapes[1] or not np.array_equal(candidate.slots, stored.slots):
        return False
    weights = stored.with_initial("uniform").random_weights(COMPARED_NETWORK_COUNT, seed=0)
    candidate_outputs, stored_outputs = [
        sample(ansatz, weights, inputs).ravel() * ansatz.normalization for ansatz in (candidate, stored)
    ]
    return bool(np.allclose(candidate_outputs, stored_outputs, rtol=0, atol=1e-8))
