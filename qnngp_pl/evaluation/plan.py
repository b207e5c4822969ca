"""The theory's predictions for a set of observations."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from qnngp_pl.evaluation.observations import Observations
from qnngp_pl.statistics.gaussian import Gaussian, PerInput
from qnngp_pl.theory.finite_width import Width
from qnngp_pl.theory.prediction import Prediction
from qnngp_pl.theory.training_trajectory import TrajectoryModel, select_observed_steps
from qnngp_pl.training.plan import TrainingPlan


@dataclass(frozen=True, eq=False)
class EvaluationPlan:
    """The predictions that ``Observations`` are tested against. Nothing in them is fitted to the observations.

    Attributes:
        predictions: the distribution of the samples at each observed step
        prior: the distribution of the initial outputs; None without a paired test
        trajectory: each network's outputs over training, in the network's units; None without a paired test
        initial_columns: the column of the initial outputs for each input of ``trajectory``; None for all, in order
        offset: with ``unit``: a network's output f is observed as ``offset + unit * f``
        unit: one number, or one for each input
    """

    predictions: Mapping[float, Gaussian]
    prior: Gaussian | None = None
    trajectory: TrajectoryModel | None = None
    initial_columns: np.ndarray | None = None
    offset: PerInput = 0.0
    unit: PerInput = 1.0

    @classmethod
    def from_training(
        cls,
        plan: TrainingPlan,
        observations: Observations,
        offset: PerInput,
        unit: PerInput,
        width: Width | None = None,
    ) -> Self:
        """Predict ``observations`` from the ``plan`` that trained them. A ``width`` replaces that at their inputs."""
        steps = list(observations.samples)
        trajectory = build_trajectory_model(
            plan,
            steps,
            observations.sample_shots,
            observations.initial_shots,
            has_training_outputs=observations.training_outputs is not None,
            width=width,
        )

        def predict_steps(steps: list[float], shots: int | None) -> dict[float, Prediction]:
            gaussians = plan.process.predict_gaussians(steps, plan.schedule, shots)
            return {
                step: Prediction.of(gaussian, trajectory, step).rescaled(offset, unit)
                for step, gaussian in zip(steps, gaussians, strict=True)
            }

        prior = predict_steps([0], observations.initial_shots)[0] if trajectory else None
        return cls(predict_steps(steps, observations.sample_shots), prior, trajectory, offset=offset, unit=unit)

    def to_network_units(self, outputs: np.ndarray) -> np.ndarray:
        """Convert ``outputs`` at the first inputs, in shape (networks, inputs), to the network's units."""
        input_count = outputs.shape[1]
        return (outputs - np.ravel(self.offset)[:input_count]) / np.ravel(self.unit)[:input_count]


def build_trajectory_model(
    plan: TrainingPlan,
    steps: Sequence[float],
    sample_shots: int | None,
    initial_shots: int | None,
    has_training_outputs: bool = True,
    width: Width | None = None,
) -> TrajectoryModel | None:
    """Return the model of ``plan``'s outputs when they are measured at ``steps``, or None without training or a GP."""
    if not plan.steps or not plan.has_gp:
        return None
    return TrajectoryModel(
        ansatz=plan.ansatz,
        inputs=plan.inputs,
        chip=plan.chip,
        process=plan.process,
        times=[step for step in steps if step],
        observed_steps=select_observed_steps(plan.steps, plan.n).tolist() if has_training_outputs else (),
        schedule=plan.schedule,
        sample_shots=sample_shots,
        initial_shots=initial_shots,
        precomputed_width=width,
    )
