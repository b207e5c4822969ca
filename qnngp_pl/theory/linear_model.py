"""The ``Predictor`` interface, and its solution for the squared loss under a constant kernel."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Protocol, Self

import numpy as np

from qnngp_pl.theory.kernels.exact import Kernels
from qnngp_pl.theory.spectrum import SpectralFilter, Spectrum


class ObservationIndex(NamedTuple):
    """The step and input of each output observed in training. Every field has shape (observations,).

    Attributes:
        steps: The number of steps before the observation.
        input_indices: The index of the observed input.
        is_training_measurement: Whether the observation is the measurement from which that step took its residual.
    """

    steps: np.ndarray
    input_indices: np.ndarray
    is_training_measurement: np.ndarray

    @classmethod
    def from_time(cls, time: float, input_indices: np.ndarray) -> Self:
        """Build the index of one measurement of ``input_indices`` at ``time``."""
        return cls(np.full(len(input_indices), time), input_indices, np.zeros(len(input_indices), bool))

    def select_observations(self, indices: np.ndarray) -> ObservationIndex:
        """Return the observations at ``indices``."""
        return ObservationIndex(*(field[indices] for field in self))


class OutputMoments(NamedTuple):
    """The distribution of the ensemble's outputs at one time.

    Attributes:
        mean: The mean output, of shape (inputs,).
        covariance: The covariance of the outputs, of shape (inputs, inputs).
    """

    mean: np.ndarray
    covariance: np.ndarray


class Predictor(Protocol):
    """A model of one training with exact gradients, at fixed inputs and an ``ObservationIndex``.

    It need not be linear in the initial outputs, and its trained outputs need not be Gaussian.
    """

    def predict_moments(self, time: float) -> OutputMoments:
        """Return the ensemble's mean and covariance at all inputs after ``time``."""

    def predict_trajectory(self, initial_outputs: np.ndarray) -> np.ndarray:
        """Map ``initial_outputs`` of shape (networks, inputs) to expected outputs of shape (networks, observations)."""


@dataclass(frozen=True, eq=False, repr=False)
class LinearizedModel:
    """The ``Predictor`` for the squared loss under a constant kernel: one for all networks, or one per network.

    With ``K(X, X) = U Λ Uᵀ`` on the n training inputs X, and the filter's learned fraction g (5.47, 5.48)::

        f_t = f_0 + A_t (Y - f_0(X))      A_t = K(·, X) U (g_t(η0 Λ) / Λ) Uᵀ

    A batch of kernels, one for each network, supports only ``predict_trajectory`` and ``compute_displacements``.

    Attributes:
        spectrum: The eigenvalues Λ and the eigenvectors U.
        projected_kernel: ``K(·, X) U``, of shape (inputs, n) or (networks, inputs, n), with the training inputs first.
        spectral_filter: The learned fraction g.
        eta0: The learning rate η0.
        prior: The mean and the covariance of f_0.
        labels: The training labels Y, of shape (n,).
        observation_index: The outputs that make up a trajectory.
    """

    spectrum: Spectrum
    projected_kernel: np.ndarray
    spectral_filter: SpectralFilter
    eta0: float
    prior: Kernels
    labels: np.ndarray
    observation_index: ObservationIndex

    @classmethod
    def from_kernels(
        cls, kernels: Kernels, labels: np.ndarray, eta0: float, spectral_filter: SpectralFilter, ridge: float = 0.0
    ) -> Self:
        """Build the infinite-width model, whose kernel is ``T / N_K``. Its observations are all inputs at time 0."""
        training_kernel = kernels.ntk[:, : len(labels)]
        spectrum = Spectrum(training_kernel[: len(labels)], ridge)
        projected_kernel = training_kernel / spectrum.tangent_scale @ spectrum.eigenvectors
        observation_index = ObservationIndex.from_time(0, np.arange(len(training_kernel)))
        return cls(spectrum, projected_kernel, spectral_filter, eta0, kernels, labels, observation_index)

    def replace_kernel(self, kernel: np.ndarray) -> Self:
        """Return the same training under ``kernel``, of shape (..., inputs, n or more), which is not normalized."""
        training_kernel = kernel[..., : len(self.labels)]
        spectrum = Spectrum(training_kernel[..., : len(self.labels), :], self.spectrum.ridge, scale=1.0)
        return replace(self, spectrum=spectrum, projected_kernel=training_kernel @ spectrum.eigenvectors)

    def replace_time(self, time: float) -> Self:
        """Return the same model with all inputs at ``time`` as its observations."""
        return replace(self, observation_index=ObservationIndex.from_time(time, np.arange(len(self.prior.mean))))

    def compute_filter_matrix(self, time: float) -> np.ndarray:
        """Return ``U (g / Λ) Uᵀ``, of shape (n, n). A kernel's rows at any inputs times this matrix give their A_t."""
        eigenvectors = self.spectrum.eigenvectors
        return (eigenvectors * self._compute_factors(np.array([time], float))) @ eigenvectors.T

    @cached_property
    def gain(self) -> np.ndarray:
        """The map A_t from initial residuals to displacements, of shape (observations, labels)."""
        times, time_indices = np.unique(self.observation_index.steps.astype(float), return_inverse=True)
        factors = self._compute_factors(times)[time_indices]
        return (self.projected_kernel[self.observation_index.input_indices] * factors) @ self.spectrum.eigenvectors.T

    def compute_displacements(self, initial_outputs: np.ndarray) -> np.ndarray:
        """Map ``initial_outputs`` of shape (networks, inputs) to ``f_t - f_0`` of shape (networks, observations)."""
        residuals = self.labels - initial_outputs[:, : len(self.labels)]
        if self.projected_kernel.ndim == 2:
            return residuals @ self.gain.T
        # A gain for each network would take n times the memory.
        times, time_indices = np.unique(self.observation_index.steps, return_inverse=True)
        coefficients = self._compute_factors(times) * (residuals[:, None] @ self.spectrum.eigenvectors)
        return (coefficients @ self.projected_kernel.mT)[:, time_indices, self.observation_index.input_indices]

    def predict_trajectory(self, initial_outputs: np.ndarray) -> np.ndarray:
        """Map ``initial_outputs`` of shape (networks, inputs) to outputs of shape (networks, observations)."""
        return initial_outputs[:, self.observation_index.input_indices] + self.compute_displacements(initial_outputs)

    def predict_moments(self, time: float) -> OutputMoments:
        """Return the ensemble's mean and covariance at all inputs after ``time``, which may be infinite."""
        model = self.replace_time(time)
        mean = model.predict_trajectory(self.prior.mean[None])[0]
        return OutputMoments(mean, propagate_covariance(self.prior.covariance, model.gain))

    def _compute_factors(self, times: np.ndarray) -> np.ndarray:
        """Return ``g / Λ`` of shape (..., times, n). It is zero in the kernel's null space."""
        eigenvalues = self.spectrum.eigenvalues[..., None, :]
        is_in_range = eigenvalues > 0
        divisors = np.where(is_in_range, eigenvalues + self.spectrum.ridge, 1.0)
        return self.spectral_filter.compute_factors(divisors, self.eta0, times[:, None]) * is_in_range


def propagate_covariance(covariance: np.ndarray, gain: np.ndarray) -> np.ndarray:
    """Return the covariance of ``f - gain f(X)``, given that of f and a ``gain`` of shape (inputs, n)."""
    label_count = gain.shape[1]
    left_applied = covariance - gain @ covariance[:label_count]
    return left_applied - left_applied[:, :label_count] @ gain.T
