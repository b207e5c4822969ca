"""The groups of observations that the paired test evaluates, and the error tolerated in each.

The thresholds are conventions, fixed once for all runs; docs/fit.md has them as a table.
"""

from typing import NamedTuple

import numpy as np

from qnngp_pl.evaluation import thresholds
from qnngp_pl.evaluation.marginal.effects import Bounds
from qnngp_pl.evaluation.regression import MeanSquare
from qnngp_pl.theory.training_trajectory import TrajectoryModel


class ObservationGroup(NamedTuple):
    """Observations that are tested together. Errors are root mean squares over them, in prior standard deviations.

    Attributes:
        name: its position in the training, as a phrase that ends a sentence
        step: its step, or None if it pools several
        is_measurement: whether it is a measurement of all inputs, and not the training outputs
        observation_indices: its indices in the trajectory's observations
        displacement: the predicted change of the outputs by training
        width_error: w, the predicted error of finite width
        training_noise_std: the predicted error from the shots of training
        measurement_noise_std: the predicted error from the shots of the observations
        systematic_tolerance: the systematic error beyond which the networks deviate
        variance_standard_error: the standard error of the sum of the three squared errors, which are sampled
    """

    name: str
    step: float | None
    is_measurement: bool
    observation_indices: np.ndarray
    displacement: float
    width_error: float
    training_noise_std: float
    measurement_noise_std: float
    systematic_tolerance: float
    variance_standard_error: float

    @property
    def systematic_limit(self) -> float:
        """The systematic error that must be excluded for the verdict "agrees"."""
        return max(
            thresholds.SYSTEMATIC_LIMIT_PER_DISPLACEMENT * self.displacement,
            thresholds.SYSTEMATIC_LIMIT_PER_TOLERANCE * self.systematic_tolerance,
        )

    @property
    def residual_variance(self) -> float:
        """The predicted variance of the networks about their predicted trajectories."""
        return self.width_error**2 + self.training_noise_std**2

    def _compute_variance_bounds(self, factor: float, min_margin: float) -> Bounds:
        """Return the range within ``factor`` or ``min_margin`` of ``residual_variance``, widened for shot noise."""
        measurement_margin = thresholds.MEASUREMENT_VARIANCE_TOLERANCE * self.measurement_noise_std**2
        return Bounds(
            min(self.residual_variance / factor, self.residual_variance - min_margin) - measurement_margin,
            max(self.residual_variance * factor, self.residual_variance + min_margin) + measurement_margin,
        )

    @property
    def residual_variance_tolerance(self) -> Bounds:
        """The range of the measured residual variance outside which the verdict is "deviates"."""
        return self._compute_variance_bounds(thresholds.RESIDUAL_VARIANCE_TOLERANCE, self.systematic_tolerance**2)

    @property
    def residual_variance_limits(self) -> Bounds:
        """The range of the measured residual variance that the verdict "agrees" requires."""
        return self._compute_variance_bounds(thresholds.RESIDUAL_VARIANCE_LIMIT, self.systematic_limit**2)


def build_observation_group(
    trajectory: TrajectoryModel, observation_indices: np.ndarray, name: str = "", step: float | None = None
) -> ObservationGroup:
    """Return the group of the observations of ``trajectory`` at ``observation_indices``."""
    prior_std = trajectory.prior_std
    mean_squares = [
        MeanSquare.from_values(draws[:, observation_indices] / prior_std)
        for draws in (trajectory.width_errors, *trajectory.noise_draws)
    ]
    width_error, training_noise_std, measurement_noise_std = (
        float(np.sqrt(mean_square.estimate)) for mean_square in mean_squares
    )
    displacement = (
        float(np.sqrt(trajectory.compute_mean_square_displacement(trajectory.gain[observation_indices]).mean()))
        / prior_std
    )
    kernel_error = float(np.sqrt(trajectory.kernel_variance[observation_indices].mean())) / prior_std
    allowed_fraction = trajectory.width.allowed_share
    tolerance = max(
        thresholds.SYSTEMATIC_TOLERANCE_PER_WIDTH_ERROR * allowed_fraction * width_error,
        thresholds.SYSTEMATIC_TOLERANCE_PER_SQUARED_WIDTH_ERROR * (allowed_fraction * trajectory.max_width_error) ** 2,
        thresholds.SYSTEMATIC_TOLERANCE_PER_DISPLACEMENT * displacement,
    )
    return ObservationGroup(
        name=name,
        step=step,
        is_measurement=not trajectory.observation_index.is_training_measurement[observation_indices].any(),
        observation_indices=observation_indices,
        displacement=displacement,
        width_error=width_error,
        training_noise_std=training_noise_std,
        measurement_noise_std=measurement_noise_std,
        systematic_tolerance=tolerance + thresholds.KERNEL_STANDARD_ERROR_FACTOR * kernel_error,
        variance_standard_error=float(np.linalg.norm([mean_square.standard_error for mean_square in mean_squares])),
    )


def build_observation_groups(
    trajectory: TrajectoryModel, observed_inputs: np.ndarray | None = None
) -> list[ObservationGroup]:
    """Return a group for each observed step, one that pools those, and one for each measurement, in step order.

    ``observed_inputs`` are the indices of the measured inputs; by default all.
    """
    observations = trajectory.observation_index
    groups = []
    for step in trajectory.observed_steps:
        indices = np.flatnonzero(observations.is_training_measurement & (observations.steps == step))
        groups.append(build_observation_group(trajectory, indices, f"in the training outputs of step {step}", step))
    if len(trajectory.observed_steps):
        groups.append(
            build_observation_group(
                trajectory, np.flatnonzero(observations.is_training_measurement), "over the course of training"
            )
        )
    for time in trajectory.times:
        indices = trajectory.get_measurement_indices(time)[slice(None) if observed_inputs is None else observed_inputs]
        groups.append(build_observation_group(trajectory, indices, f"after step {time:g}", time))
    return groups
