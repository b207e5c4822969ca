"""Optimizers: an explicit state and a pure update, so that a training can stop and resume after any step."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import override

import numpy as np

type OptimizerState = dict[str, np.ndarray]
"""Named arrays of shape (networks,) or (networks, P)."""

type GradientFunction = Callable[[np.ndarray], np.ndarray]
"""The exact gradient of the loss at given weights."""

MAX_FLOW_STEP = 0.25
"""The largest ``η0 λ_max dt`` of one Runge-Kutta step of gradient flow."""

WEIGHT_BOUNDS = (np.pi, 3 * np.pi)
"""The interval onto which ``ProjectedGradientDescent`` projects each weight."""


class Optimizer(ABC):
    """An optimizer for ``train``. Subclass it, and define ``compute_update``, and ``init_state`` if it has a state.

    Weights, gradients and updates have shape (networks, P), where P is ``ansatz.parameters``. An ensemble is trained
    in chunks, on several threads: treat the rows independently, and keep all mutable data in the state.

    Example:
        >>> class SignDescent(qg.Optimizer):
        ...     def compute_update(self, gradient, state, weights):
        ...         return -0.1 * np.sign(gradient), state
        >>> SignDescent().compute_update(np.array([[3.0, -2.0]]), {}, np.zeros((1, 2)))[0].tolist()
        [[-0.1, 0.1]]
    """

    def init_state(self, weights: np.ndarray) -> OptimizerState:
        """Return the state before the first step: a dictionary of arrays of shape (networks,) or (networks, P)."""
        return {}

    @abstractmethod
    def compute_update(
        self, gradient: np.ndarray, state: OptimizerState, weights: np.ndarray
    ) -> tuple[np.ndarray, OptimizerState]:
        """Return the update to add to ``weights``, and the next state. Do not modify the arguments."""

    def apply_step(
        self, gradient: np.ndarray, state: OptimizerState, weights: np.ndarray, compute_gradient: GradientFunction
    ) -> tuple[np.ndarray, OptimizerState]:
        """Return the weights and the state after one step.

        Override it for a projection, or for an integrator: ``compute_gradient`` gives the gradient at other weights,
        without shots, and so only on a simulator.
        """
        update, state = self.compute_update(gradient, state, weights)
        return weights + update, state


@dataclass(frozen=True)
class GradientDescent(Optimizer):
    """The paper's gradient descent. A plan states its rate as η0, from which the trainer sets both attributes.

    Attributes:
        learning_rate: the step size ``η = n η0 / N_K``
        fastest_rate: ``η0 λ_max``, the fraction of its residual that the fastest direction loses in one step
    """

    learning_rate: float = np.nan
    fastest_rate: float = np.nan

    @override
    def compute_update(
        self, gradient: np.ndarray, state: OptimizerState, weights: np.ndarray
    ) -> tuple[np.ndarray, OptimizerState]:
        return -self.learning_rate * gradient, state


class GradientFlow(GradientDescent):
    """An integrator: a step is one unit of time of ``dw/dt = -η ∇Loss``, by the classical Runge-Kutta method."""

    @override
    def apply_step(
        self, gradient: np.ndarray, state: OptimizerState, weights: np.ndarray, compute_gradient: GradientFunction
    ) -> tuple[np.ndarray, OptimizerState]:
        substep_count = int(np.ceil(self.fastest_rate / MAX_FLOW_STEP))
        step_size = self.learning_rate / substep_count
        for substep in range(substep_count):
            k1 = compute_gradient(weights) if substep else gradient
            k2 = compute_gradient(weights - 0.5 * step_size * k1)
            k3 = compute_gradient(weights - 0.5 * step_size * k2)
            k4 = compute_gradient(weights - step_size * k3)
            weights = weights - step_size / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        return weights, state


@dataclass(frozen=True)
class ProjectedGradientDescent(Optimizer):
    """Gradient descent on the loss plus ``(penalty / 2) ‖w‖²``, projected onto ``WEIGHT_BOUNDS``."""

    penalty: float
    step_size: float

    @override
    def compute_update(
        self, gradient: np.ndarray, state: OptimizerState, weights: np.ndarray
    ) -> tuple[np.ndarray, OptimizerState]:
        return -self.step_size * (gradient + self.penalty * weights), state

    @override
    def apply_step(
        self, gradient: np.ndarray, state: OptimizerState, weights: np.ndarray, compute_gradient: GradientFunction
    ) -> tuple[np.ndarray, OptimizerState]:
        weights, state = super().apply_step(gradient, state, weights, compute_gradient)
        return np.clip(weights, *WEIGHT_BOUNDS), state


GRADIENT_DESCENT = GradientDescent()
