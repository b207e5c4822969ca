"""The Gaussian process that an infinitely wide ensemble follows in training (Theorems 4.24 and 5.12)."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from qnngp_pl.statistics.gaussian import Gaussian, compute_jackknife_errors, project_semidefinite
from qnngp_pl.theory.kernels.exact import Kernels
from qnngp_pl.theory.linear_model import LinearizedModel, OutputMoments, propagate_covariance
from qnngp_pl.theory.shot_noise import ShotNoiseEstimator, ShotVariances
from qnngp_pl.theory.spectrum import SpectralFilter

MIN_RELATIVE_UNIT = 1e-6
"""Below this fraction of the largest, a prior standard deviation may be rounding, and is not used as a unit."""


class GaussianProcess:
    """The GP of an ensemble through training, with or without shot noise.

    Exact training follows the ``LinearizedModel`` with ``K = T / N_K``, from ``f_0 ~ GP(mean, K0)``.

    Shots do not change the mean, and add a covariance C that starts at zero. With ``R f = f - η0 K(·, X) f(X)``, the
    variances v_r and v_J of a measured output and Jacobian entry, and the measured residuals r̂::

        C_{t+1} = R C_t Rᵀ + η0² K(·, X) diag(v_r) K(X, ·) + (η0² / N_K) (Σ_a v_J E r̂_a²) K

    With several outputs, an "input" here is one output at one input, and the last term has a factor for each output.

    A *schedule* has a row per step: the shots for each output, and for each shifted circuit. None means exact.

    Args:
        kernels: The kernels at the training inputs, followed by any others.
        labels: The labels, of shape (n,).
        eta0: The learning rate η0.
        noise: The variances of single shots. Without them, shots add nothing.
        is_gradient_flow: Whether training is gradient flow, in continuous time.
        ridge: ρ, for exact training with a penalty on weight displacement. It is added to the eigenvalues of K.

    Attributes:
        label_count: The number n of training inputs.
        model: The infinite-width model of exact training.
        spectrum: The spectrum of K on the training inputs.
        learning_rate: The step size ``η = n η0 / N_K`` of gradient descent.
        normalized_ntk: K, of shape (inputs, inputs).
    """

    def __init__(
        self,
        kernels: Kernels,
        labels: np.ndarray,
        eta0: float,
        noise: ShotNoiseEstimator | ShotVariances | None = None,
        is_gradient_flow: bool = False,
        ridge: float = 0.0,
    ) -> None:
        self.kernels = kernels
        self.labels = labels
        self.noise = noise
        self.is_gradient_flow = is_gradient_flow
        self.label_count = len(labels)
        self.eta0 = eta0
        self.model = LinearizedModel.from_kernels(kernels, labels, eta0, SpectralFilter(is_gradient_flow), ridge)
        self.spectrum = self.model.spectrum
        # The key of a paid job hashes the weights, so a stored run finds its jobs only if the step size is the same to
        # the last bit. That includes the rounding of this product and quotient, which cancel in exact arithmetic.
        tangent_scale = self.spectrum.tangent_scale
        rounded_eta0 = eta0 * tangent_scale / tangent_scale
        self.learning_rate = self.label_count * rounded_eta0 / tangent_scale
        self.normalized_ntk = kernels.ntk / self.spectrum.tangent_scale

    def predict_noiseless_moments(self, time: float) -> OutputMoments:
        """Return the mean and the covariance under exact gradients."""
        return self.model.predict_moments(time)

    @cached_property
    def replicate_models(self) -> list[LinearizedModel]:
        """``model`` under each jackknife replicate of sampled kernels, at the same step size."""
        return [
            replace(self.model.replace_kernel(kernels.ntk / self.spectrum.tangent_scale), prior=kernels)
            for kernels in self.kernels.replicates
        ]

    def predict_squared_residuals(self, step_count: int, schedule: np.ndarray | None = None) -> np.ndarray:
        """Return ``E (f - Y)²`` at each training input from step 0 to the end, of shape (step_count + 1, n)."""
        if schedule is None:
            return self._compute_noiseless_squared_residuals(step_count)
        return np.maximum(
            [squares for squares, _ in self._iterate_noisy_states(schedule[:step_count], self.label_count)], 0
        )

    def predict_losses(self, step_count: int, schedule: np.ndarray | None = None) -> np.ndarray:
        """Return the ensemble's mean loss before each step and after the last, of shape (step_count + 1,)."""
        return self.predict_squared_residuals(step_count, schedule).mean(axis=1) / 2

    def compute_shot_sensitivities(self, step_count: int, input_weights: np.ndarray) -> np.ndarray:
        """Return the contribution of each step's single-shot noise to a weighted sum of the final variances.

        Args:
            step_count: The number of training steps.
            input_weights: The weight of each input's variance, of shape (inputs,).

        Returns:
            An array of shape (step_count, 1 + outputs). The first column is for the residuals. The others, for the
            Jacobian, are per unit of each output's ``Σ_a v_J E r̂_a²``.
        """
        assert self.noise is not None
        label_count, output_count = self.noise.jacobian.shape
        step_gain = self.eta0 * self.normalized_ntk[:, :label_count]
        # The derivative of the weighted sum by the covariance C, carried backwards from the last step.
        adjoint = np.diag(input_weights.astype(float))
        reversed_sensitivities = []
        for _ in range(step_count):
            per_output_variance = np.sum((adjoint @ step_gain) * step_gain, axis=0)
            residual_sensitivity = per_output_variance @ self.noise.output[:label_count]
            jacobian_sensitivities = np.sum(adjoint * self.normalized_ntk, axis=1).reshape(-1, output_count).sum(axis=0)
            reversed_sensitivities.append(
                [residual_sensitivity, *(self.eta0**2 / self.spectrum.tangent_scale * jacobian_sensitivities)]
            )
            adjoint[:label_count] -= step_gain.T @ adjoint
            adjoint[:, :label_count] -= adjoint @ step_gain
        return np.maximum(reversed_sensitivities[::-1], 0).reshape(step_count, 1 + output_count)

    def predict_gaussians(
        self,
        times: Sequence[float],
        schedule: np.ndarray | None = None,
        sample_shots: float | None = None,
        first_input_index: int = 0,
    ) -> list[Gaussian]:
        """Return the predicted ``Gaussian`` at each of ``times``.

        Args:
            times: Numbers of steps, or times of gradient flow.
            schedule: The shots of training. It must reach the latest of ``times``.
            sample_shots: The shots with which the predicted outputs are measured, or None if they are exact.
            first_input_index: The first input to predict at; ``label_count`` excludes the training inputs.
        """
        states = (
            ()
            if schedule is None
            else self._iterate_noisy_states(schedule[: int(max(times))], len(self.normalized_ntk))
        )
        shot_covariances: dict[float, np.ndarray] = {
            step: covariance for step, (_, covariance) in enumerate(states) if step in times
        }
        prior_scale = np.sqrt(np.maximum(np.diag(self.kernels.covariance), 0))[first_input_index:]
        # Outputs of different sizes each keep their precision.
        units = np.maximum(prior_scale, MIN_RELATIVE_UNIT * prior_scale.max()) if prior_scale.any() else prior_scale + 1
        unit_products = np.outer(units, units)
        measurement_variance = (
            self.noise.output[first_input_index:] / sample_shots if self.noise and sample_shots else 0.0
        )

        predictions = []
        for time in times:
            mean, covariance = self.predict_noiseless_moments(time)
            covariance = covariance + shot_covariances.get(time, 0)
            mean_errors, covariance_errors = _estimate_sampling_errors(self.replicate_models, time, first_input_index)
            predictions.append(
                Gaussian(
                    mean[first_input_index:],
                    project_semidefinite(covariance[first_input_index:, first_input_index:] / unit_products)
                    * unit_products,
                    prior_scale,
                    measurement_variance,
                    mean_errors,
                    covariance_errors,
                    allowance=0.0,
                )
            )
        return predictions

    def accumulate_shot_noise(self, schedule: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return C at the training inputs after ``schedule``, and each output's multiple of K from Jacobian shots."""
        jacobian_factors = np.zeros(1)
        for step, state in enumerate(self._iterate_noisy_states(schedule, self.label_count)):
            squared_residuals, shot_covariance = state
            if step < len(schedule):
                jacobian_factors = jacobian_factors + self._compute_step_variances(schedule[step], squared_residuals)[1]
        return shot_covariance, jacobian_factors

    def sample_noise_trajectories(
        self, schedule: np.ndarray, draw_count: int, generator: np.random.Generator
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield normal draws of shot noise, before each step and after the last.

        The first array, of shape (draws, inputs) and covariance C, is what earlier shots have added to the outputs.
        The second, of shape (draws, n), is the error of this step's measurement of the training outputs.
        """
        label_count = self.label_count
        step_gain = self.eta0 * self.normalized_ntk[:, :label_count]
        eigenvalues, eigenvectors = np.linalg.eigh(self.normalized_ntk)
        ntk_root = eigenvectors * np.sqrt(eigenvalues.clip(0))
        output_noise = np.zeros((draw_count, len(self.normalized_ntk)))
        for shots, squared_residuals in zip(
            schedule, self.predict_squared_residuals(len(schedule), schedule), strict=False
        ):
            residual_variance, jacobian_factors = self._compute_step_variances(shots, squared_residuals)
            residual_noise = generator.normal(0, np.sqrt(residual_variance), (draw_count, label_count))
            yield output_noise, residual_noise
            jacobian_scales = np.resize(np.sqrt(jacobian_factors), len(self.normalized_ntk))
            jacobian_noise = jacobian_scales * (generator.normal(size=output_noise.shape) @ ntk_root.T)
            output_noise = (
                output_noise - (output_noise[:, :label_count] + residual_noise) @ step_gain.T + jacobian_noise
            )
        yield output_noise, np.zeros((draw_count, label_count))

    def _compute_step_variances(
        self, shots: np.ndarray, squared_residuals: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return v_r at each training input, and by output the multiple of K that the Jacobian's shots add."""
        if self.noise is None or not np.isfinite(shots).any():
            return np.zeros(self.label_count), np.zeros(1)
        residual_shots, jacobian_shots = shots
        residual_variance = self.noise.output[: self.label_count] / residual_shots
        jacobian_variance = self.noise.jacobian / jacobian_shots
        return residual_variance, self.eta0**2 / self.spectrum.tangent_scale * (
            (squared_residuals + residual_variance) @ jacobian_variance
        )

    @cached_property
    def initial_residual_products(self) -> np.ndarray:
        """``E r rᵀ`` for the residuals ``r = f_0(X) - Y``, of shape (n, n)."""
        mean_residual = self.kernels.mean[: self.label_count] - self.labels
        return self.kernels.covariance[: self.label_count, : self.label_count] + np.outer(mean_residual, mean_residual)

    def _compute_noiseless_squared_residuals(self, step_count: int) -> np.ndarray:
        """Return ``E (f - Y)²`` under exact gradients, where each eigencomponent of the residual decays separately."""
        eigenvectors = self.spectrum.eigenvectors
        rates = self.eta0 * self.spectrum.eigenvalues
        times = np.arange(step_count + 1)[:, None]
        remaining_fractions = self.model.spectral_filter.compute_remaining_fraction(rates, times)
        projected_products = eigenvectors.T @ self.initial_residual_products @ eigenvectors
        decayed_eigenvectors = (eigenvectors * fractions for fractions in remaining_fractions)
        return np.maximum(
            [np.sum((decayed @ projected_products) * decayed, axis=1) for decayed in decayed_eigenvectors], 0
        )

    def _iterate_noisy_states(self, schedule: np.ndarray, input_count: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield ``E (f - Y)²`` at the training inputs and C at the first ``input_count`` inputs, from step 0 on."""
        label_count = self.label_count
        normalized_ntk = self.normalized_ntk[:input_count, :input_count]
        step_gain = self.eta0 * normalized_ntk[:, :label_count]
        noiseless_products = self.initial_residual_products
        shot_covariance = np.zeros((input_count, input_count))
        squared_residuals = np.diag(noiseless_products)
        for shots in schedule:
            yield squared_residuals, shot_covariance
            noiseless_products = propagate_covariance(noiseless_products, step_gain[:label_count])
            shot_covariance = propagate_covariance(shot_covariance, step_gain)
            residual_variance, jacobian_factors = self._compute_step_variances(shots, squared_residuals)
            jacobian_scales = np.resize(np.sqrt(jacobian_factors), input_count)
            shot_covariance = (
                shot_covariance
                + (step_gain * residual_variance) @ step_gain.T
                + np.outer(jacobian_scales, jacobian_scales) * normalized_ntk
            )
            squared_residuals = np.diag(noiseless_products) + np.diag(shot_covariance)[:label_count]
        yield squared_residuals, shot_covariance


def _estimate_sampling_errors(
    replicates: list[LinearizedModel], time: float, first_input_index: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return jackknife deviations of the mean and covariance from ``first_input_index`` on; empty if exact."""
    if not replicates:
        return np.zeros(0), np.zeros(0)
    predictions = [replicate.predict_moments(time) for replicate in replicates]
    return (
        compute_jackknife_errors([prediction.mean[first_input_index:] for prediction in predictions]),
        compute_jackknife_errors(
            [prediction.covariance[first_input_index:, first_input_index:] for prediction in predictions]
        ),
    )
