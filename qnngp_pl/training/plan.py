"""The immutable, backend-independent description of a training. ``build_training_plan`` constructs it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from qnngp_pl import limits
from qnngp_pl.backends.base import ENSEMBLE_SHOT_RULE
from qnngp_pl.circuits.ansatz import Ansatz
from qnngp_pl.circuits.circuit import PickleFieldsMixin
from qnngp_pl.exceptions import InputError, tag_argument
from qnngp_pl.hardware.chip import Chip
from qnngp_pl.optimization.losses import SQUARED_LOSS, Loss, SquaredLoss
from qnngp_pl.optimization.optimizers import (
    GRADIENT_DESCENT,
    WEIGHT_BOUNDS,
    GradientDescent,
    GradientFlow,
    Optimizer,
    ProjectedGradientDescent,
)
from qnngp_pl.statistics.gaussian import Gaussian
from qnngp_pl.theory.bounds.variance import VarianceBound
from qnngp_pl.theory.gaussian_process import GaussianProcess
from qnngp_pl.theory.kernels.exact import Kernels, kernels
from qnngp_pl.theory.prediction import predict
from qnngp_pl.theory.shot_noise import ShotNoiseEstimator, ShotVariances
from qnngp_pl.theory.spectrum import Spectrum, compute_tangent_scale
from qnngp_pl.training.certificates import Certificate, compute_certificate
from qnngp_pl.training.records import StepRecord
from qnngp_pl.training.shot_allocation import BudgetScope, ShotAllocator, count_executions
from qnngp_pl.training.shot_policies import Shots
from qnngp_pl.utils.validation import check_integer, check_positive

PILOT_FAILURE_PROBABILITY = 1e-9
"""The probability, per network and step, that the literal theorem's lower bound on the loss is too high."""

PILOT_PRECISION = 0.1
"""The pilot measurement's error in the square root of the loss, relative to the square root of the target loss."""

MIN_PRIOR_VARIANCE = 1e-24
"""A prior variance below this value is rounding error."""

MIN_TANGENT_RATIO = 1e-24
"""An N_K below this fraction of the prior variance is rounding error."""


@dataclass(frozen=True, eq=False, repr=False)
class TrainingPlan(PickleFieldsMixin):
    """Everything that decides how an ensemble is trained, and so what the theory predicts of it.

    ``qg.train`` and ``qg.run`` both execute one. An alternative model is the same plan with one field replaced.

    Attributes:
        ansatz: the network
        inputs: the training inputs followed by any others to predict at, of shape (inputs, features)
        labels: one per training input and output, input by input, in the network's units
        chip: the chip whose layout and noise the networks have, if any
        kernels: the kernels at ``inputs``, under that noise
        noise: the variances of single shots, or None if none are taken
        eta0: the learning rate η0
        steps: the number of training steps
        loss: the loss function
        optimizer: the update rule. The default one takes its step size from ``eta0``
        shots: the shot policy
        schedule: the shots of each step, in shape (steps, 2); None if they are exact or follow each network's loss

    Example:
        >>> ansatz = qg.brick_wall(8, 2)
        >>> trained = qg.train(ansatz, ansatz.random_weights(seed=0), [0.0, 2.0], [0.3, -0.2], steps=2, shots=(32, 4))
        >>> trained.plan.schedule.tolist()
        [[32.0, 4.0], [32.0, 4.0]]
    """

    ansatz: Ansatz
    inputs: np.ndarray
    labels: np.ndarray
    chip: Chip | None
    kernels: Kernels
    noise: ShotNoiseEstimator | ShotVariances | None
    eta0: float
    steps: int
    loss: Loss
    optimizer: Optimizer
    shots: Shots
    schedule: np.ndarray | None = None

    @property
    def n(self) -> int:
        """The number of labels."""
        return len(self.labels)

    @property
    def examples(self) -> int:
        """The number of training inputs."""
        return self.n // self.ansatz.outputs.output_count

    @property
    def training_inputs(self) -> np.ndarray:
        """The inputs that have labels, in shape (examples, features)."""
        return self.inputs[: self.examples]

    @property
    def has_gp(self) -> bool:
        """Whether the paper's Gaussian process predicts training with this loss and optimizer."""
        return type(self.loss) is SquaredLoss and isinstance(self.optimizer, GradientDescent)

    @property
    def is_continuous(self) -> bool:
        """Whether a step is one unit of time of gradient flow."""
        return isinstance(self.optimizer, GradientFlow)

    @property
    def weight_offset(self) -> float:
        """The offset that a run adds to the initial weights, so that they start within the optimizer's bounds."""
        return WEIGHT_BOUNDS[0] if isinstance(self.optimizer, ProjectedGradientDescent) else 0.0

    @cached_property
    def process(self) -> GaussianProcess:
        """The Gaussian process of an infinitely wide ensemble under the squared loss, with gradient descent or flow."""
        return GaussianProcess(self.kernels, self.labels, self.eta0, self.noise, self.is_continuous)

    @cached_property
    def bound(self) -> VarianceBound:
        """The theorem's bound on the variance of each gradient."""
        training_kernels = self.kernels.first(self.n)
        return VarianceBound(self.ansatz, training_kernels, self.eta0, self.shots.delta, self.shots.theorem)

    @cached_property
    def target_loss(self) -> float:
        """The loss at which the literal theorem stops a network, in the network's units."""
        return self.shots.target_loss * self.kernels.first(self.n).prior_variance

    @cached_property
    def hoeffding_constant(self) -> float:
        """The constant C of Hoeffding's inequality for the pilot measurement.

        With S shots, all outputs of a network are within ``sqrt(C / S)`` of their means, except with probability
        ``PILOT_FAILURE_PROBABILITY``.
        """
        return float(2 * self.bound.max_output**2 * np.log(2 * self.n / PILOT_FAILURE_PROBABILITY))

    @property
    def pilot_shots(self) -> float:
        """The shots per output with which the literal theorem bounds each network's loss from below."""
        squared_margin = PILOT_PRECISION**2 * 2 * self.target_loss
        return max(float(np.ceil(self.hoeffding_constant / squared_margin)), ENSEMBLE_SHOT_RULE.max_sampled_shots + 1)

    @property
    def literal_schedule(self) -> np.ndarray:
        """The predicted shots at a variance ratio of 1, for a network whose loss is the predicted mean."""
        losses = self.process.predict_losses(self.steps)[:-1]
        schedule = np.stack(
            self.bound.compute_required_shots(np.arange(self.steps), np.maximum(losses, self.target_loss)), axis=1
        )
        schedule[losses < self.target_loss] = 0
        return schedule

    @property
    def expected_schedule(self) -> np.ndarray:
        """The schedule; zeros if it is exact, and for the literal theorem a prediction with its pilot shots."""
        if self.shots.literal:
            return self.literal_schedule + [self.pilot_shots, 0]
        return np.zeros((self.steps, 2)) if self.schedule is None else self.schedule

    def executions(self, schedule: np.ndarray) -> float:
        """Return the number of circuit executions that ``schedule`` takes per network."""
        return count_executions(schedule, self.examples, self.ansatz.circuits_per_gradient)

    def with_shots(self, shots: Shots, spending: BudgetScope) -> TrainingPlan:
        """Return a copy with the policy ``shots``, and the schedule that it gives for ``spending``."""
        if self.is_continuous and not shots.exact:
            raise InputError("gradient flow needs exact gradients: use the exact shot policy")
        if shots.policy in ("theorem", "tolerance"):
            self._check_has_gp(f"the {shots.policy} shot policy needs one. Give shots a count, or leave it out")
        if not shots.exact:
            self.ansatz.require_one_basis()
        plan = replace(self, shots=shots, schedule=None)
        if shots.policy == "theorem" and self.steps:
            plan.bound.check_hypotheses()
        if shots.exact or shots.literal:
            return plan
        circuit_count = self.ansatz.circuits_per_gradient
        allocator = ShotAllocator(plan.process, plan.bound, self.steps, self.examples, circuit_count, spending)
        return replace(plan, schedule=allocator.compute_schedule(shots, plan.target_loss))

    def with_kernels(self, other: Kernels) -> Self:
        """Return a copy with the kernels ``other`` and the same step size. η0 is in units of N_K, so it is rescaled."""
        scales = [compute_tangent_scale(candidate.first(self.n).ntk) for candidate in (other, self.kernels)]
        return replace(self, kernels=other, eta0=self.eta0 * scales[0] / scales[1])

    def on(self, chip: Chip | None, layout: Sequence[int] = ()) -> TrainingPlan:
        """Return a copy with the same step size and shots, under the noise of ``chip``, and on ``layout`` if given."""
        ansatz = self.ansatz.with_layout(layout) if layout else self.ansatz
        plan = self.with_kernels(kernels(ansatz, self.inputs, chip=chip))
        noise = self.noise and ShotNoiseEstimator(
            ansatz, self.inputs, np.diag(plan.kernels.covariance), self.examples, chip
        )
        return replace(plan, ansatz=ansatz, chip=chip, noise=noise)

    def certified(self, history: StepRecord) -> bool:
        """Return whether the conditions of a theorem on this training held along ``history``.

        The paper's conditions cover the kernel, the rate, the initial weights, and each worst-case and measured
        variance.
        """
        if certificate := self.compute_certificate(history):
            return certificate.certified
        if not self.has_gp or not history or not self.bound.is_applicable:
            return False
        return bool((history["slack"] <= 1).all() and (history["promised_slack"] <= 1).all())

    def compute_certificate(self, history: StepRecord) -> Certificate | None:
        """Return the certificate of the regularized loss along ``history``, or None for any other training."""
        if not isinstance(self.optimizer, ProjectedGradientDescent):
            return None
        return compute_certificate(self.optimizer.penalty, history, self.ansatz.parameters)

    def _check_has_gp(self, hint: str) -> None:
        """Raise an ``InputError`` that ends with ``hint`` if no GP predicts the loss or the optimizer."""
        if type(self.loss) is not SquaredLoss:
            raise InputError(f"no GP predicts the {self.loss.name} loss; {hint}")
        if not self.has_gp:
            raise InputError(f"no GP predicts the {type(self.optimizer).__name__} optimizer; {hint}")

    def predict(self, inputs: np.ndarray, sample_shots: int | None = None) -> Gaussian:
        """Return the GP after this training, at ``inputs`` measured with ``sample_shots``."""
        self._check_has_gp("use sample for the networks' outputs")
        return predict(
            self.ansatz,
            self.training_inputs,
            self.labels.reshape(self.examples, -1),
            inputs,
            steps=self.steps,
            eta0=self.eta0,
            shots=self.schedule,
            sample_shots=sample_shots,
            chip=self.chip,
            flow=self.is_continuous,
        )


def _normalize_ansatz(
    ansatz: Ansatz,
    all_kernels: Kernels,
    training_inputs: np.ndarray,
    chip: Chip | None,
    compute_normalization: Callable[[int, float], float],
) -> tuple[Ansatz, Kernels]:
    """Return the ansatz and its kernels with a new N, which only the training inputs decide."""
    # A sampled covariance is made semidefinite as a whole, so its training block would depend on the others.
    label_count = len(training_inputs) * ansatz.outputs.output_count
    training_kernels = (
        all_kernels.first(label_count) if all_kernels.exact else kernels(ansatz, training_inputs, chip=chip)
    )
    if not training_kernels.prior_variance > MIN_PRIOR_VARIANCE:
        raise InputError(
            "the output does not vary with the initial weights at the training inputs, so there is no GP to test"
        )
    normalization = compute_normalization(
        ansatz.qubits, float(ansatz.normalization * training_kernels.prior_variance**0.5)
    )
    return ansatz.with_normalization(normalization), all_kernels.scaled(ansatz.normalization / normalization)


def build_training_plan(
    ansatz: Ansatz,
    inputs: np.ndarray,
    labels: np.ndarray,
    *,
    steps: int,
    shots: Shots,
    eta0: float | str = "auto",
    loss: Loss = SQUARED_LOSS,
    optimizer: Optimizer = GRADIENT_DESCENT,
    chip: Chip | None = None,
    budget_scope: BudgetScope | None = None,
    compute_normalization: Callable[[int, float], float] | None = None,
) -> TrainingPlan:
    """Build the plan for validated ``inputs``, whose leading rows have the flat ``labels``.

    ``compute_normalization`` gives the ansatz a new N, from its qubit count and its prior standard deviation at N = 1.
    ``budget_scope`` is what a shot budget covers, and the other arguments are the fields of ``TrainingPlan``. An error
    is tagged with the argument that caused it.
    """
    label_count = len(labels)
    example_count = label_count // ansatz.outputs.output_count
    limits.check_limit("inputs times outputs", len(inputs) * ansatz.outputs.output_count, limits.MAX_INPUTS)
    steps = check_integer("steps", steps, 0)
    limits.check_limit("steps", steps, limits.MAX_STEPS)
    with tag_argument("ansatz"):
        all_kernels = kernels(ansatz, inputs, chip=chip)
        if compute_normalization:
            ansatz, all_kernels = _normalize_ansatz(
                ansatz, all_kernels, inputs[:example_count], chip, compute_normalization
            )
        training_kernels = all_kernels.first(label_count)
        is_stationary = (
            compute_tangent_scale(training_kernels.ntk) < MIN_TANGENT_RATIO * training_kernels.prior_variance
        )
        if steps and is_stationary:
            raise InputError(f"the gradient is 0 at all initial weights, so steps must be 0, got {steps}")
    with tag_argument("eta0"):
        if type(loss) is SquaredLoss or isinstance(eta0, str):
            learning_rate = Spectrum(training_kernels.ntk).resolve_learning_rate(
                eta0, isinstance(optimizer, GradientFlow)
            )
        else:  # The rate at which gradient descent diverges is known only for the squared loss.
            learning_rate = check_positive("eta0", eta0)
    noise = ShotNoiseEstimator(ansatz, inputs, np.diag(all_kernels.covariance), example_count, chip)
    plan = TrainingPlan(ansatz, inputs, labels, chip, all_kernels, noise, learning_rate, steps, loss, optimizer, shots)
    with tag_argument("shots"):
        return plan.with_shots(shots, budget_scope or BudgetScope())
