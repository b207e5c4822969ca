"""Conversion of a shot policy to a *schedule*: an array (steps, 2) of shots per output and per shifted circuit."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from qnngp_pl.exceptions import InputError
from qnngp_pl.theory.bounds.variance import VarianceBound
from qnngp_pl.theory.gaussian_process import GaussianProcess
from qnngp_pl.theory.prediction import build_shot_schedule
from qnngp_pl.training.shot_policies import Shots

MIN_RESIDUAL_SHOTS = 32
MIN_JACOBIAN_SHOTS = 4
"""The minimum shot counts of a planned schedule. With fewer shots, one step's noise is as large as the prior."""

ALLOCATION_ITERATION_COUNT = 4
"""Fixed-point iterations of the tolerance policy, whose shots change the residuals that they were chosen for."""

MAX_LOSS_ITERATION_COUNT = 16
"""The maximum number of fixed-point iterations between a budgeted schedule and the losses that it depends on."""

LOSS_RELATIVE_TOLERANCE = 0.02
"""The relative change of the losses at which that fixed-point iteration stops."""

BISECTION_STOP_RATIO = 1.001
"""The ratio of the upper to the lower bound at which a bisection stops."""

MIN_VARIANCE_FRACTION = 1e-12
"""The fraction of the prior variance that the GP must keep at the test inputs for the tolerance policy."""


@dataclass(frozen=True)
class BudgetScope:
    """What a shot budget must cover, independent of the policy.

    Attributes:
        network_count: the size of the ensemble
        shot_multiple: the backend's shot counts are multiples of this number
        reserved_fraction: the fraction of the budget that is reserved for other measurements
    """

    network_count: int = 1
    shot_multiple: int = 1
    reserved_fraction: float = 0.0


def count_executions(schedule: np.ndarray, input_count: int, circuit_count: int) -> float:
    """Return the executions per network, for ``circuit_count`` shifted circuits at each of ``input_count`` inputs."""
    return float(input_count * np.sum(schedule @ [1, circuit_count]))


def _bisect_minimum(predicate: Callable[[float], bool], lower: float, upper: float) -> float:
    """Return the smallest value that satisfies ``predicate``, by logarithmic bisection. ``upper`` must satisfy it."""
    while upper > BISECTION_STOP_RATIO * lower:
        middle = float(np.sqrt(lower * upper))
        if predicate(middle):
            upper = middle
        else:
            lower = middle
    return upper


def build_added_variance_function(gp: GaussianProcess, steps: int) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function that maps a schedule to the variance that a single shot adds, in shape (steps, 2).

    The shots of ``schedule`` add ``Σ function(schedule) / schedule`` to the variance of the predictions, as a fraction
    of the variance of the noiseless GP.
    """
    assert gp.noise is not None
    noise = gp.noise
    input_count = len(gp.normalized_ntk)
    is_predicted = np.arange(input_count) >= (gp.label_count if input_count > gp.label_count else 0)
    gp_variance = np.diag(gp.predict_noiseless_moments(steps).covariance) @ is_predicted
    if not gp_variance > MIN_VARIANCE_FRACTION * gp.kernels.prior_variance:
        raise InputError("the tolerance policy needs test inputs at which the GP keeps some variance")
    sensitivities = gp.compute_shot_sensitivities(steps, is_predicted) / gp_variance

    def compute_added_variance(schedule: np.ndarray) -> np.ndarray:
        residual_variances = noise.output[: gp.label_count] / schedule[:, :1]
        measured_squares = gp.predict_squared_residuals(steps, schedule)[:-1] + residual_variances
        jacobian_term = np.sum(sensitivities[:, 1:] * (measured_squares @ noise.jacobian), axis=1)
        return np.stack([sensitivities[:, 0], jacobian_term], axis=1)

    return compute_added_variance


@dataclass(frozen=True)
class ShotAllocator:
    """Computes the shot schedule of one training.

    Attributes:
        gp: the predicted training
        bound: the theorem's bound on the gradient's variance
        step_count: the number of training steps
        input_count: the number of training inputs
        circuit_count: the number of shifted circuits per gradient and input
        budget_scope: what a shot budget must cover
    """

    gp: GaussianProcess
    bound: VarianceBound
    step_count: int
    input_count: int
    circuit_count: int
    budget_scope: BudgetScope

    def compute_schedule(self, shots: Shots, target_loss: float) -> np.ndarray:
        """Return the schedule that all networks share, for a policy ``shots`` that is neither exact nor literal."""
        if shots.policy == "fixed":
            minimum_schedule = build_shot_schedule(np.array([shots.residual, shots.jacobian], float), self.step_count)
        elif shots.policy == "tolerance" and self.step_count:
            minimum_schedule = self._allocate_within_tolerance(shots.tolerance)
        else:
            minimum_schedule = self._round_shots(*np.zeros((2, self.step_count)))
        budget = shots.budget or np.inf
        if self._compute_cost(minimum_schedule) > budget:
            raise InputError(
                f"a budget of {budget:,.0f} executions is too small: {self.budget_scope.network_count:,} networks and "
                f"{self.step_count} steps need at least {np.ceil(self._compute_cost(minimum_schedule)):,.0f}. "
                "Raise the budget, or use fewer networks, steps or inputs"
            )
        if shots.policy == "theorem" and self.step_count:
            return self._allocate_within_budget(minimum_schedule, budget, target_loss)
        return minimum_schedule

    def _compute_cost(self, schedule: np.ndarray) -> float:
        """Return the budget that ``schedule`` needs, including the reserved fraction."""
        return (
            self.budget_scope.network_count
            * count_executions(schedule, self.input_count, self.circuit_count)
            / (1 - self.budget_scope.reserved_fraction)
        )

    def _round_shots(self, residual: np.ndarray, jacobian: np.ndarray) -> np.ndarray:
        """Round the ``residual`` and ``jacobian`` shot counts up to a schedule that the backend can run.

        A job has a single shot count, and half of an output's rows have readout flips. So the residual shots are an
        even multiple of the Jacobian shots.
        """
        shot_multiple = self.budget_scope.shot_multiple
        jacobian = np.ceil(np.maximum(jacobian, MIN_JACOBIAN_SHOTS) / shot_multiple) * shot_multiple
        pair_counts = np.ceil(np.maximum(residual, MIN_RESIDUAL_SHOTS) / (2 * jacobian))
        return np.stack([pair_counts * 2 * jacobian, jacobian], axis=1)

    def _allocate_within_budget(self, schedule: np.ndarray, budget: float, target_loss: float) -> np.ndarray:
        """Return the theorem's schedule at the smallest variance ratio that fits ``budget``.

        The losses that set the schedule include its own shot noise, so the two are iterated to a fixed point.
        """

        def predict_losses(candidate: np.ndarray) -> np.ndarray:
            return np.maximum(self.gp.predict_losses(self.step_count, candidate)[:-1], target_loss)

        def build_schedule(variance_ratio: float) -> np.ndarray:
            return self._round_shots(
                *self.bound.compute_required_shots(np.arange(self.step_count), losses, variance_ratio)
            )

        def is_within_budget(variance_ratio: float) -> bool:
            return self._compute_cost(build_schedule(variance_ratio)) <= budget

        losses = predict_losses(schedule)
        for _ in range(MAX_LOSS_ITERATION_COUNT):
            schedule = build_schedule(1.0 if is_within_budget(1.0) else _bisect_minimum(is_within_budget, 1.0, 1e100))
            previous_losses = losses
            # The geometric mean damps an oscillation between too many shots and too few.
            losses = np.sqrt(losses * predict_losses(schedule))
            if np.allclose(previous_losses, losses, rtol=LOSS_RELATIVE_TOLERANCE, atol=0):
                break
        return schedule

    def _allocate_within_tolerance(self, tolerance: float) -> np.ndarray:
        """Return the Neyman allocation for ``tolerance``: shots proportional to ``sqrt(added variance / cost)``."""
        compute_added_variance = build_added_variance_function(self.gp, self.step_count)

        def build_schedule(scale: float) -> np.ndarray:
            return self._round_shots(*(scale * proportions).T)

        def is_within_tolerance(scale: float) -> bool:
            return bool(np.sum(compute_added_variance(build_schedule(scale)) / build_schedule(scale)) <= tolerance)

        schedule = build_shot_schedule(1e6, self.step_count)
        for _ in range(ALLOCATION_ITERATION_COUNT):
            proportions = np.sqrt(compute_added_variance(schedule) / [1, self.circuit_count])
            schedule = build_schedule(_bisect_minimum(is_within_tolerance, 1e-6, 1e30))
        return schedule
