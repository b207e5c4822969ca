"""Execution of a training plan on a backend, with a record of each step's shots and gradient variance."""

from dataclasses import replace

import numpy as np

from qnngp_pl.backends.base import ENSEMBLE_SHOT_RULE, Backend, ExecutionSpec, ShotCount
from qnngp_pl.exceptions import InputError
from qnngp_pl.optimization.optimizers import GradientDescent, OptimizerState, ProjectedGradientDescent
from qnngp_pl.training.certificates import build_certificate_record
from qnngp_pl.training.ensemble_executor import NO_SHOTS, EnsembleExecutor
from qnngp_pl.training.gradients import JacobianResult, StepShots, build_jacobian_specs
from qnngp_pl.training.plan import TrainingPlan
from qnngp_pl.training.records import TRAINING_OUTPUTS, StepRecord, concatenate_records
from qnngp_pl.utils.rng import RandomStream, StreamPurpose


def check_plan_runnable(plan: TrainingPlan, backend: Backend, network_count: int) -> None:
    """Raise ``InputError`` if ``backend`` cannot execute ``plan`` for ``network_count`` networks."""
    min_shots = np.inf if plan.schedule is None else plan.schedule.min(initial=np.inf)
    backend.check_circuit(plan.ansatz.measured_circuit.circuit, None if plan.shots.exact else min_shots)
    if plan.shots.exact or not plan.steps:
        return
    execution_count = network_count * plan.executions(plan.expected_schedule)
    is_limited = backend.max_executions < np.inf
    if execution_count > backend.max_executions or (plan.shots.literal and is_limited):
        subject = f"Theorem {plan.shots.theorem} at slack 1" if plan.shots.literal else "this schedule"
        raise InputError(
            f"{subject} needs {execution_count:.1e} executions, far beyond the {backend.name} device. "
            "Give the shots a budget, which keeps the theorem's schedule at a larger slack, or use the lightcone device"
        )


def is_plan_approximated(plan: TrainingPlan, sample_shots: ShotCount = None) -> bool:
    """Return whether the shots of ``plan`` or ``sample_shots`` are large enough for the shot approximation."""
    measured_circuit = plan.ansatz.measured_circuit
    specs = [ExecutionSpec(sample_shots, measured_circuit.observables)]
    if plan.steps and not plan.shots.exact:
        max_shots = (np.inf, np.inf) if plan.shots.literal else plan.expected_schedule.max(axis=0)
        specs += build_jacobian_specs(measured_circuit, StepShots(*max_shots))
    return any(map(ENSEMBLE_SHOT_RULE.is_approximated, specs))


def compute_variance_ratio(variance: np.ndarray, bound: np.ndarray) -> np.ndarray:
    """Return ``variance / bound``: 0 where ``variance`` is not positive, else infinite where ``bound`` is 0."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(variance > 0, variance / bound, 0)


def _check_result(name: str, values: np.ndarray, *shapes: tuple[int, ...]) -> np.ndarray:
    """Return the ``values`` that a loss or an optimizer computed, if they are finite and have one of ``shapes``."""
    if np.shape(values) not in shapes:
        expected = " or ".join(map(str, dict.fromkeys(shapes)))
        raise InputError(f"{name} must have shape {expected}, got {np.shape(values)}")
    if not np.isfinite(values).all():
        raise InputError(f"{name} must be finite, got NaN or infinity")
    return values


class Trainer:
    """Executes ``plan`` on ``backend``, drawing simulated shots from ``stream``.

    In every method, ``weights`` are the filled slots in shape (networks, P), ``state`` is their optimizer state, and
    ``first_network`` is the ensemble index of the first of those networks.
    """

    def __init__(self, plan: TrainingPlan, backend: Backend, stream: RandomStream) -> None:
        """Create the executor, and set the step size of gradient descent from ``plan.eta0``."""
        self.executor = EnsembleExecutor(plan.ansatz, plan.training_inputs, backend)
        self._plan = plan
        self._stream = stream
        self._labels = plan.labels.reshape(plan.examples, *plan.ansatz.output_shape)
        self._optimizer = plan.optimizer
        if isinstance(plan.optimizer, GradientDescent):
            fastest_rate = plan.eta0 * plan.process.spectrum.max_eigenvalue
            self._optimizer = replace(
                plan.optimizer, learning_rate=plan.process.learning_rate, fastest_rate=fastest_rate
            )

    def run_step(
        self, weights: np.ndarray, state: OptimizerState, step: int, first_network: int
    ) -> tuple[np.ndarray, OptimizerState, StepRecord]:
        """Return the weights and the state after ``step``, and its record."""

        def run_chunk(chunk: slice) -> tuple[np.ndarray, OptimizerState, StepRecord]:
            chunk_state = {name: values[chunk] for name, values in state.items()}
            return self.run_chunk_step(weights[chunk], chunk_state, step, first_network + chunk.start)

        chunk_weights, states, records = zip(*self.executor.map_chunks(len(weights), run_chunk), strict=True)
        return np.concatenate(chunk_weights), concatenate_records(states), concatenate_records(records)

    def run_chunk_step(
        self, weights: np.ndarray, state: OptimizerState, step: int, first_network: int
    ) -> tuple[np.ndarray, OptimizerState, StepRecord]:
        """Return the weights, the state and the record after ``step``, for one chunk of networks."""
        plan = self._plan
        shots, is_active = self._allocate_step_shots(weights, step, first_network)
        result = self.executor.compute_jacobians(
            weights, shots, self._stream.derive_child(StreamPurpose.GRADIENT, step), first_network
        )
        outputs = result.values / plan.ansatz.normalization
        loss, gradient = self._compute_loss_and_gradient(result)
        gradient[~is_active] = 0

        if isinstance(self._optimizer, ProjectedGradientDescent):
            record = build_certificate_record(self._optimizer.penalty, weights, loss, gradient)
        elif plan.has_gp:
            record = {"loss": loss} | self._build_variance_record(weights, result, loss, shots, is_active, step)
        else:
            record = {"loss": loss} | self._build_shot_record(shots, is_active)

        new_weights, state = self._optimizer.apply_step(gradient, state, weights, self._compute_exact_gradient)
        _check_result(f"the weights from {type(self._optimizer).__name__} at step {step}", new_weights, weights.shape)
        return new_weights, state, record | {TRAINING_OUTPUTS: outputs}

    def _allocate_step_shots(self, weights: np.ndarray, step: int, first_network: int) -> tuple[StepShots, np.ndarray]:
        """Return the shots of ``step``, and a mask of the active networks. Only the literal policy stops networks."""
        plan = self._plan
        if plan.shots.literal:
            loss_lower_bound = self._estimate_loss_lower_bound(weights, step, first_network)
            required_shots = plan.bound.compute_required_shots(step, np.maximum(loss_lower_bound, plan.target_loss))
            # Per-network shot counts need the simulator's shot approximation, so they must exceed its threshold.
            return StepShots(
                *np.maximum(required_shots, ENSEMBLE_SHOT_RULE.max_sampled_shots + 1)
            ), loss_lower_bound >= plan.target_loss
        shots = NO_SHOTS if plan.schedule is None else StepShots(*map(int, plan.schedule[step]))
        return shots, np.ones(len(weights), bool)

    def _estimate_loss_lower_bound(self, weights: np.ndarray, step: int, first_network: int) -> np.ndarray:
        """Return a lower confidence bound on the loss, from shots that the gradient does not use."""
        plan = self._plan
        outputs = self.executor.compute_outputs(
            weights, plan.pilot_shots, self._stream.derive_child(StreamPurpose.PILOT, step), first_network
        )
        margin = np.sqrt(plan.hoeffding_constant / plan.pilot_shots)
        min_residuals = np.maximum(np.abs(outputs - plan.labels) - margin, 0)
        return plan.loss.compute_mean(min_residuals, np.zeros(plan.n))

    def _compute_loss_and_gradient(self, result: JacobianResult) -> tuple[np.ndarray, np.ndarray]:
        """Return each network's loss and its gradient ``g_i = Σ_a d_a J_ai / n``, for a loss of n terms.

        The loss's derivatives d and the Jacobian J come from separate shots, so g is unbiased for the squared loss.
        """
        loss = self._plan.loss
        normalization = self._plan.ansatz.normalization
        outputs = (result.values / normalization).reshape(-1, *self._labels.shape)
        terms = loss.compute_loss(outputs, self._labels)
        _check_result(f"the result of {loss.name}.compute_loss", terms, outputs.shape, outputs.shape[:2])
        derivatives = loss.compute_gradient(outputs, self._labels)
        _check_result(f"the result of {loss.name}.compute_gradient", derivatives, outputs.shape)
        terms = terms.reshape(len(outputs), -1)
        coefficients = derivatives.reshape(len(outputs), -1) / (terms.shape[1] * normalization)
        return terms.mean(axis=1), np.einsum("ka,kai->ki", coefficients, result.entries)

    def _compute_exact_gradient(self, weights: np.ndarray) -> np.ndarray:
        """Return the gradient of the loss at ``weights``. Raise an ``InputError`` if the plan uses shots."""
        if not self._plan.shots.exact:
            raise InputError("an optimizer that calls compute_gradient needs exact gradients: leave out shots")
        return self._compute_loss_and_gradient(self.executor.compute_jacobians(weights))[1]

    def _estimate_variance(self, result: JacobianResult) -> np.ndarray:
        """Estimate ``Var g_i = Σ_a (r² v_J + v_r J² + v_r v_J) / n²`` for the squared loss, without bias.

        The square of a measured value is biased upward by its variance, so the last term enters with the opposite sign.
        """
        if result.value_variance is None or result.entry_variance is None:
            return np.zeros((len(result.values), 1))
        normalization = self._plan.ansatz.normalization
        residuals = result.values / normalization - self._plan.labels
        residual_variance = result.value_variance / normalization**2
        jacobian_term = np.einsum("ka,kai->ki", residuals**2 - residual_variance, result.entry_variance)
        residual_term = np.einsum("ka,kai,kai->ki", residual_variance, result.entries, result.entries)
        return (jacobian_term + residual_term) / (self._plan.n * normalization) ** 2

    def _build_shot_record(self, shots: StepShots, is_active: np.ndarray) -> StepRecord:
        """Return the step's shots for each network, as docs/shots.md lists them."""
        plan = self._plan
        residual_shots = _zero_stopped(shots.residual, is_active)
        jacobian_shots = _zero_stopped(shots.jacobian, is_active)
        pilot_shots = plan.pilot_shots if plan.shots.literal else 0.0
        circuit_count = 0 if shots.is_exact else plan.ansatz.circuits_per_gradient
        return {
            "residual_shots": residual_shots,
            "jacobian_shots": jacobian_shots,
            "executions": plan.examples * (pilot_shots + residual_shots + circuit_count * jacobian_shots),
        }

    def _build_variance_record(
        self,
        weights: np.ndarray,
        result: JacobianResult,
        loss: np.ndarray,
        shots: StepShots,
        is_active: np.ndarray,
        step: int,
    ) -> StepRecord:
        """Return the step's shots, the gradient's variance, the theorem's bound and their ratio."""
        plan = self._plan
        if not shots.is_exact and self.executor.backend.capabilities.has_exact_values:
            # Shot noise inflates a measured loss, and so the bound. A simulator can use the exact loss instead.
            loss = plan.loss.compute_mean(self.executor.exact_executor.compute_outputs(weights), plan.labels)
        bound = plan.bound.compute_bound(step, loss)
        worst_variance = None if shots.is_exact else plan.bound.compute_max_variance(loss, *np.array(shots, float))
        promised_variance = _zero_stopped(worst_variance, is_active)
        if plan.schedule is not None and plan.schedule[step].min() == 1:
            # A single shot gives no estimate of its variance, so the worst case is recorded.
            max_variance = mean_variance = promised_variance
        else:
            variance = self._estimate_variance(result)
            max_variance = _zero_stopped(variance.max(axis=1), is_active)
            mean_variance = _zero_stopped(variance.mean(axis=1), is_active)
        return {
            "variance": max_variance,
            "mean_variance": mean_variance,
            **self._build_shot_record(shots, is_active),
            "bound": bound,
            "slack": compute_variance_ratio(max_variance, bound),
            "promised_slack": compute_variance_ratio(promised_variance, bound),
        }


def _zero_stopped(values: ShotCount, is_active: np.ndarray) -> np.ndarray:
    """Return ``values`` for each network, with 0 for None and for a network that has stopped."""
    return np.where(is_active, np.array(0 if values is None else values, float), 0.0)
