"""The predicted training trajectory of each network, conditioned on its initial outputs.

An observation at input x after t steps should be::

    f_t(x) = f_0(x) + A_t(x) (Y - f_0(X)) + d

The *error* d holds only finite width, the shot noise of training and that of the observation itself.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from qnngp_pl.circuits.ansatz import Ansatz
from qnngp_pl.hardware.chip import Chip
from qnngp_pl.statistics.gaussian import Gaussian, compute_jackknife_errors
from qnngp_pl.theory.finite_width import FiniteWidthPredictor, Width, compute_draw_count, describe_width_limitation
from qnngp_pl.theory.gaussian_process import GaussianProcess
from qnngp_pl.theory.linear_model import LinearizedModel, ObservationIndex

MAX_OBSERVED_STEPS = 32
MAX_TRAINING_OBSERVATIONS = 4096
"""Beyond either limit, the observed steps are spaced logarithmically."""

SHOT_DRAWS_PER_NETWORK = 4
"""The number of shot noise draws per network draw. Gaussian noise is cheaper to sample than a network."""

NOISE_SEED = 0

WIDTH_TOLERANCE_FACTOR = 1.5
"""The marginal test allows this many times the predicted error, which is only of first order."""


class ShotNoiseDraws(NamedTuple):
    """Draws of the shot noise in each observation, of shape (draws, observations).

    Attributes:
        training: The change of the network's output due to the shots of training.
        measurement: The error of the measurement itself.
    """

    training: np.ndarray
    measurement: np.ndarray


def select_observed_steps(step_count: int, label_count: int) -> np.ndarray:
    """Return the steps whose training measurements are tested. Step 0 is excluded, since it has no displacement."""
    observed_step_count = int(np.clip(MAX_TRAINING_OBSERVATIONS // label_count, 2, MAX_OBSERVED_STEPS))
    if step_count - 1 <= observed_step_count:
        return np.arange(1, step_count)
    return np.unique(np.geomspace(1, step_count - 1, observed_step_count).round().astype(int))


@dataclass(frozen=True, eq=False, repr=False)
class TrajectoryModel:
    """The prediction for the observations of one training, in the network's units. Each part is computed on first use.

    Attributes:
        ansatz: The network.
        inputs: The training inputs followed by any others, of shape (inputs, features).
        chip: The chip whose noise the networks have, if any.
        process: The GP at ``inputs``. Below, an input of a network with several outputs counts once for each.
        times: The steps, all above 0 and in ascending order, at which every input is measured.
        observed_steps: The steps whose training measurements are also observed.
        schedule: The shots of training, of shape (steps, 2), or None if they add no noise.
        sample_shots: The shots of the measurements at ``times``, or None if they are exact.
        initial_shots: The shots of the initial outputs, or None if they are exact.
        first_initial_index: The first input whose initial output is measured. Earlier inputs duplicate later ones.
        precomputed_width: ``width``, if it was evaluated on more inputs than these.
    """

    ansatz: Ansatz
    inputs: np.ndarray
    chip: Chip | None
    process: GaussianProcess
    times: Sequence[float]
    observed_steps: Sequence[int] = ()
    schedule: np.ndarray | None = None
    sample_shots: float | None = None
    initial_shots: float | None = None
    first_initial_index: int = 0
    precomputed_width: Width | None = None

    @cached_property
    def input_output_pairs(self) -> np.ndarray:
        """A row for each output at each input: the features, and then the output index."""
        output_count = self.ansatz.outputs.output_count
        return np.column_stack(
            [self.inputs.repeat(output_count, axis=0), np.tile(np.arange(output_count), len(self.inputs))]
        )

    @cached_property
    def observation_index(self) -> ObservationIndex:
        """All inputs at each of ``times``, and then the training inputs at each of ``observed_steps``."""
        blocks = [(time, len(self.input_output_pairs), False) for time in self.times]
        blocks += [(step, self.process.label_count, True) for step in self.observed_steps]
        steps, sizes, is_training_measurement = map(np.array, zip(*blocks, strict=True))
        input_indices = np.concatenate([np.arange(size) for size in sizes])
        return ObservationIndex(np.repeat(steps, sizes), input_indices, np.repeat(is_training_measurement, sizes))

    def get_measurement_indices(self, time: float) -> np.ndarray:
        """Return the indices in ``observation_index`` of the measurement at ``time``, which is one of ``times``."""
        return np.flatnonzero((self.observation_index.steps == time) & ~self.observation_index.is_training_measurement)

    @property
    def prior_std(self) -> float:
        """The standard deviation before training, as a root mean square over the training inputs."""
        return float(np.sqrt(self.process.kernels.first(self.process.label_count).prior_variance))

    @cached_property
    def predictor(self) -> LinearizedModel:
        """The infinite-width model at ``observation_index``."""
        return replace(self.process.model, observation_index=self.observation_index)

    @property
    def gain(self) -> np.ndarray:
        """The map A_t from initial residuals to displacements, of shape (observations, labels)."""
        return self.predictor.gain

    def compute_mean_square_displacement(self, gain: np.ndarray) -> np.ndarray:
        """Return the ensemble's mean squared displacement for each row of ``gain``."""
        return np.maximum(np.sum((gain @ self.process.initial_residual_products) * gain, axis=-1), 0)

    @cached_property
    def kernel_variance(self) -> np.ndarray:
        """The variance of each observation due to the kernel's sampling error. It is zero for exact kernels."""
        gains = [
            replace(model, observation_index=self.observation_index).gain for model in self.process.replicate_models
        ]
        return self.compute_mean_square_displacement(compute_jackknife_errors(gains or [self.gain])).sum(axis=0)

    @cached_property
    def finite_width_predictor(self) -> FiniteWidthPredictor:
        """The correction of the infinite-width model, with the observations that ``Width`` describes."""
        n = self.process.label_count
        training_rows = {row.tobytes() for row in self.input_output_pairs[:n]}
        test_indices = np.flatnonzero([row.tobytes() not in training_rows for row in self.input_output_pairs])
        input_indices = test_indices if len(test_indices) else np.arange(n)
        step = self.times[-1] if len(test_indices) else min(1, self.times[-1])
        model = replace(self.process.model, observation_index=self.observation_index)
        return FiniteWidthPredictor(
            model, self.ansatz, self.inputs, self.chip, ObservationIndex.from_time(step, input_indices)
        )

    @property
    def width_errors(self) -> np.ndarray:
        """The finite-width error of each observation for untrained draws, of shape (draws, observations)."""
        return self.finite_width_predictor.errors[0]

    @cached_property
    def width(self) -> Width:
        """The finite-width error relative to the GP's standard deviation."""
        if self.precomputed_width:
            return self.precomputed_width
        errors = self.finite_width_predictor.errors[1]
        observation_index = self.finite_width_predictor.width_observation_index
        moments = self.process.predict_noiseless_moments(observation_index.steps[0])
        variances = np.diag(moments.covariance)[observation_index.input_indices]
        gp_std = max(np.sqrt(variances.clip(0).mean()) / self.prior_std, np.sqrt(np.finfo(float).eps))
        error = float(np.sqrt(np.mean(errors**2)) / self.prior_std)
        return Width(self.ansatz.qubits, error, float(gp_std), describe_width_limitation(self.ansatz))

    @cached_property
    def max_width_error(self) -> float:
        """The largest finite-width error of any step, in prior standard deviations.

        Second-order errors persist after first-order ones have decayed.
        """
        mean_squares = np.mean(self.width_errors**2, axis=0)
        max_mean_square = max(
            mean_squares[self.observation_index.steps == step].mean()
            for step in np.unique(self.observation_index.steps)
        )
        return max(float(np.sqrt(max_mean_square)) / self.prior_std, self.width.error)

    def compute_width_tolerance(self, time: float) -> np.ndarray:
        """Return the finite-width error that the marginal test tolerates at each input after ``time``.

        The first order vanishes where training has converged and the second does not, so no input gets less than
        the pooled error.
        """
        mean_squares = np.mean(self.width_errors[:, self.get_measurement_indices(time)] ** 2, axis=0)
        pooled_mean_square = max(mean_squares.mean(), (self.width.error * self.prior_std) ** 2)
        return WIDTH_TOLERANCE_FACTOR * self.width.allowed_share * np.sqrt(np.maximum(mean_squares, pooled_mean_square))

    def _compute_shot_variance(self, shots: float | None) -> np.ndarray:
        """Return the variance of an output measured with ``shots``, at each input."""
        noise = self.process.noise
        return np.zeros(len(self.input_output_pairs)) if noise is None or shots is None else noise.output / shots

    @cached_property
    def _initial_output_filter(self) -> np.ndarray:
        """The Wiener filter from measured to true initial outputs, both relative to the prior mean."""
        prior_covariance = self.process.kernels.covariance
        measured_indices = slice(self.first_initial_index, None)
        noisy_covariance = prior_covariance + np.diag(self._compute_shot_variance(self.initial_shots))
        precision = np.linalg.pinv(noisy_covariance[measured_indices, measured_indices], hermitian=True)
        filter_matrix = np.zeros_like(prior_covariance)
        filter_matrix[:, measured_indices] = prior_covariance[:, measured_indices] @ precision
        return filter_matrix

    def denoise_initial_outputs(self, initial_outputs: np.ndarray) -> np.ndarray:
        """Return the expected true initial outputs given the measured ``initial_outputs``, of shape (networks, inputs).

        Unlike the measurement, it is independent of its own error, so a regression on it has no bias.
        """
        if self.initial_shots is None:
            return initial_outputs
        mean = self.process.kernels.mean
        return mean + (initial_outputs - mean) @ self._initial_output_filter.T

    @cached_property
    def noise_draws(self) -> ShotNoiseDraws:
        """Draws of the part of the error d that is due to shots."""
        generator = np.random.default_rng(NOISE_SEED)
        observation_index = self.observation_index
        draw_count = SHOT_DRAWS_PER_NETWORK * compute_draw_count(len(self.input_output_pairs))
        noise = ShotNoiseDraws(*np.zeros((2, draw_count, len(observation_index.steps))))
        if self.schedule is not None:
            trajectories = self.process.sample_noise_trajectories(self.schedule, draw_count, generator)
            for step, (output_noise, residual_noise) in enumerate(trajectories):
                is_current_step = observation_index.steps == step
                noise.training[:, is_current_step] = output_noise[:, observation_index.input_indices[is_current_step]]
                if step in self.observed_steps:
                    noise.measurement[:, is_current_step & observation_index.is_training_measurement] = residual_noise
        if self.sample_shots:
            for time in self.times:
                stds = np.sqrt(self._compute_shot_variance(self.sample_shots))
                noise.measurement[:, self.get_measurement_indices(time)] = generator.normal(
                    0, stds, (draw_count, len(stds))
                )
        if self.initial_shots is not None:
            prior_covariance = self.process.kernels.covariance
            initial_error_distribution = Gaussian(
                np.zeros(len(prior_covariance)),
                prior_covariance - self._initial_output_filter @ prior_covariance,
                self.prior_std,
            )
            initial_errors = initial_error_distribution.sample(draw_count, generator)
            noise.measurement[:] += (
                initial_errors[:, observation_index.input_indices]
                - initial_errors[:, : self.process.label_count] @ self.gain.T
            )
        return noise
