"""Ridges and stopping times as filters on a kernel's spectrum, with their leave-one-out errors in closed form.

With ``K = U Λ Uᵀ`` on the training inputs, both predict ``K(x, X) U (g / Λ) Uᵀ Y``, where g is the fraction of each
eigenvector that is learned. Labels have a column for each *copy*: a network with the same kernel and other labels.

Only a ridge has a formula for the error at an input that is left out. Applied to a stopping time, that formula fails
badly once the labels are nearly fitted. But the filter of a stopping time is a mixture of those of ridges, for any
kernel, and so its errors are the same mixture of theirs.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations_with_replacement
from typing import NamedTuple, Self

import numpy as np

from qnngp_pl.statistics.duplicates import build_group_averager
from qnngp_pl.statistics.intervals import ALPHA, compute_normal_critical_value, compute_student_critical_value
from qnngp_pl.theory.spectrum import SpectralFilter, Spectrum

RIDGE_GRID = np.geomspace(1e-7, 1e3, 31)
"""The candidate ridges, relative to the kernel's mean diagonal. Smaller ones cause visible rounding errors."""

STEPS_PER_DECADE = 4

MIN_EIGENVALUE = 1e-13
"""The lower bound to which eigenvalues are clipped, equal to their rounding error."""

MIXTURE_RIDGES_PER_DECADE = 4
MIXTURE_DECADE_RANGE = (-1, 3)
"""The ridges in the mixture for t steps lie on a lattice, from 10⁻¹ to 10³ times ``1 / (η0 t)``."""

MIXTURE_CUTOFF = 1e-7
"""The relative cutoff for singular values in the least-squares fit of a mixture.

The mixture then matches to about 0.1% at the automatic rate, with weights below 1,000. A few steps at nearly the
largest stable rate are matched only to 7%.
"""

FITTED_PARAMETER_COUNT = 3
"""The number of parameters that depend on the validation rows: the label mean, the frequency and the ridge."""

NORM_PENALTY = 4
"""The strength of the penalty on a fit's RKHS norm, which bounds its magnitude at every input.

Without it, a slightly lower error selects fits that reach hundreds of label standard deviations just outside the
training rows.
"""

type RidgeMixture = dict[float, float]
"""Weights by ridge, which add up to 1. An infinite ridge learns nothing."""


class RidgeFilter(NamedTuple):
    """The spectral filter of training to convergence with ``ridge`` added to the kernel's diagonal."""

    ridge: float

    def compute_factors(self, eigenvalues: np.ndarray) -> np.ndarray:
        """Return the filter factors ``g / Λ`` for ``eigenvalues``."""
        return 1 / (eigenvalues + self.ridge)

    def compute_equivalent_ridge(self, eigenvalues: np.ndarray) -> float:
        """Return ``ridge``, whatever the ``eigenvalues``."""
        return self.ridge

    def compute_ridge_mixture(self, eigenvalues: np.ndarray) -> RidgeMixture:
        """Return the mixture that consists of ``ridge`` alone."""
        return {self.ridge: 1.0}


@lru_cache(maxsize=256)
def _fit_unit_rate_mixture(step_count: float, is_gradient_flow: bool, max_rate: float) -> RidgeMixture:
    """Fit a mixture of ridges to the learned fraction after ``step_count`` steps, for η0 λ up to ``max_rate``."""
    first_exponent, last_exponent = (
        round(MIXTURE_RIDGES_PER_DECADE * (decade - math.log10(step_count))) for decade in MIXTURE_DECADE_RANGE
    )
    ridges = 10.0 ** (np.arange(first_exponent, last_exponent + 1) / MIXTURE_RIDGES_PER_DECADE)
    rates = np.geomspace(min(max_rate, 1 / step_count) * 1e-3, max_rate, 400)
    learned_fractions = SpectralFilter(is_gradient_flow).compute_learned_fraction(rates, step_count)
    ridge_fractions = rates[:, None] / (rates[:, None] + ridges)
    # The slowest directions count by their relative error, since a prediction divides by λ.
    error_scales = np.minimum(rates * step_count, 1)
    design_matrix = ridge_fractions / error_scales[:, None]
    weights = np.linalg.lstsq(design_matrix, learned_fractions / error_scales, rcond=MIXTURE_CUTOFF)[0]
    return dict(zip(ridges.tolist(), weights.tolist(), strict=True)) | {np.inf: 1 - float(weights.sum())}


class EarlyStopping(NamedTuple):
    """The spectral filter of ``step_count`` steps of gradient descent, or of gradient flow if ``is_gradient_flow``.

    ``eta0`` is the learning rate, or None for the automatic rate.
    """

    step_count: float
    eta0: float | None = None
    is_gradient_flow: bool = False

    def resolve_learning_rate(self, eigenvalues: np.ndarray) -> float:
        """Return ``eta0``, or ``1 / (λ_min + λ_max)`` if it is None."""
        return self.eta0 or 1 / float(eigenvalues.min() + eigenvalues.max())

    def compute_factors(self, eigenvalues: np.ndarray) -> np.ndarray:
        """Return the filter factors ``g / Λ`` for ``eigenvalues``."""
        return SpectralFilter(self.is_gradient_flow).compute_factors(
            eigenvalues, self.resolve_learning_rate(eigenvalues), self.step_count
        )

    def compute_equivalent_ridge(self, eigenvalues: np.ndarray) -> float:
        """Return the ridge with the same learned fraction in the limit of small eigenvalues."""
        return 1 / (self.resolve_learning_rate(eigenvalues) * self.step_count)

    def compute_ridge_mixture(self, eigenvalues: np.ndarray) -> RidgeMixture:
        """Return the mixture of ridges that approximates this filter over the range of ``eigenvalues``."""
        learning_rate = self.resolve_learning_rate(eigenvalues)
        max_rate = max(1.0, round(learning_rate * float(eigenvalues.max()), 3))
        return {
            ridge / learning_rate: weight
            for ridge, weight in _fit_unit_rate_mixture(self.step_count, self.is_gradient_flow, max_rate).items()
        }


type Regularizer = RidgeFilter | EarlyStopping

RIDGE_FILTERS = tuple(RidgeFilter(float(ridge)) for ridge in RIDGE_GRID)


def list_stopping_times(max_steps: int) -> list[int]:
    """Return logarithmically spaced step counts from 1 to ``max_steps``."""
    time_count = int(STEPS_PER_DECADE * np.log10(max_steps)) + 2
    return np.unique(np.geomspace(1, max_steps, time_count).round().astype(np.int64)).tolist()


class LeaveOneOutResult(NamedTuple):
    """The leave-one-out errors of one ``regularizer`` at the validation inputs.

    Attributes:
        regularizer: The ridge or stopping time.
        errors: Each label minus its prediction, of shape (inputs, outputs, copies).
        variance_factors: A GP's variance of those errors, over that of a label's noise, of shape (inputs, outputs).
    """

    regularizer: Regularizer
    errors: np.ndarray
    variance_factors: np.ndarray

    @property
    def mean_squared_error(self) -> float:
        """The mean of the squared ``errors``."""
        return float(np.mean(self.errors**2))

    @property
    def noise_variance(self) -> np.ndarray:
        """The label noise variance, of shape (outputs, copies), at which a GP expects errors of this size."""
        return np.mean(self.errors**2 / self.variance_factors[..., None], axis=0)

    @property
    def expected_squared_error(self) -> float:
        """The mean squared error under that GP. It is far larger if an isolated row has an atypically small error."""
        return float(np.mean(self.variance_factors[..., None] * self.noise_variance))


@dataclass(frozen=True, eq=False)
class LeaveOneOutValidator:
    """Leave-one-out validation from the eigendecomposition of a kernel, at a subset of the training inputs.

    Attributes:
        eigenvalues: Λ, of shape (eigenvectors,).
        projected_labels: ``Uᵀ Y``, of shape (eigenvectors, copies).
        validation_eigenvectors: U at the validation inputs, averaged over their duplicates, of shape (inputs, outputs,
            eigenvectors).
        group_sizes: The size of each validation input's group of duplicates, which is left out as a whole.
        validation_labels: Y at the validation inputs, of shape (inputs, outputs, copies); None if U is square.
    """

    eigenvalues: np.ndarray
    projected_labels: np.ndarray
    validation_eigenvectors: np.ndarray
    group_sizes: np.ndarray
    validation_labels: np.ndarray | None = None

    @classmethod
    def from_spectrum(cls, spectrum: Spectrum, labels: np.ndarray, groups: np.ndarray) -> Self:
        """Build a validator for all inputs, from ``labels`` of shape (n, copies) and the duplicate ``groups``."""
        group_sizes = np.bincount(groups)[groups]
        input_eigenvectors = spectrum.eigenvectors.reshape(len(groups), -1)
        if group_sizes.max() > 1:
            # What is left out is a group's mean. The differences within it say nothing of that mean's label.
            input_eigenvectors = (build_group_averager(groups) @ input_eigenvectors)[groups]
        validation_eigenvectors = input_eigenvectors.reshape(len(groups), -1, len(labels))
        return cls(
            spectrum.raw_eigenvalues.clip(MIN_EIGENVALUE),
            spectrum.eigenvectors.T @ labels,
            validation_eigenvectors,
            group_sizes,
        )

    def _compute_residual_fractions(self, ridges: Sequence[float]) -> np.ndarray:
        """Return ``1 - g`` by ridge and eigenvector, or ``-g`` if the eigenvectors do not span the label space."""
        remaining_fractions = 1 / (1 + self.eigenvalues / np.array(ridges)[:, None])
        return remaining_fractions if self.validation_labels is None else remaining_fractions - 1

    def _compute_leverage_complements(self, ridges: Sequence[float]) -> np.ndarray:
        """Return ``1 - group_sizes · H_aa`` for the hat matrix H, of shape (ridges, inputs, outputs, outputs)."""
        eigenvectors = self.validation_eigenvectors
        input_count, output_count, _ = eigenvectors.shape
        residual_fractions = self._compute_residual_fractions(ridges)
        complements = np.empty((len(ridges), input_count, output_count, output_count))
        for first_output, second_output in combinations_with_replacement(range(output_count), 2):
            block = self.group_sizes * (
                residual_fractions @ (eigenvectors[:, first_output] * eigenvectors[:, second_output]).T
            )
            complements[..., first_output, second_output] = complements[..., second_output, first_output] = block
        return complements if self.validation_labels is None else complements + np.eye(output_count)

    def _compute_ridge_errors(self, ridges: Sequence[float]) -> np.ndarray:
        """Return the residuals divided by the leverage complements, of shape (ridges, inputs, outputs, copies)."""
        input_count, output_count, eigenvector_count = self.validation_eigenvectors.shape
        residual_fractions = self._compute_residual_fractions(ridges).T[:, :, None]
        scaled_labels = (residual_fractions * self.projected_labels[:, None]).reshape(eigenvector_count, -1)
        flat_residuals = self.validation_eigenvectors.reshape(-1, eigenvector_count) @ scaled_labels
        residuals = np.moveaxis(flat_residuals.reshape(input_count, output_count, len(ridges), -1), 2, 0)
        if self.validation_labels is not None:
            residuals = residuals + self.validation_labels
        return np.linalg.solve(self._compute_leverage_complements(ridges), residuals)

    def cross_validate(self, regularizers: Sequence[Regularizer]) -> list[LeaveOneOutResult]:
        """Return the leave-one-out result for each of ``regularizers``."""
        mixtures = [regularizer.compute_ridge_mixture(self.eigenvalues) for regularizer in regularizers]
        ridges = sorted(set().union(*mixtures))
        weights = np.array([[mixture.get(ridge, 0.0) for ridge in ridges] for mixture in mixtures])
        errors = np.tensordot(weights, self._compute_ridge_errors(ridges), 1)
        complements = self._compute_leverage_complements(
            [regularizer.compute_equivalent_ridge(self.eigenvalues) for regularizer in regularizers]
        )
        function_variance_factors = (1 / np.diagonal(complements, axis1=2, axis2=3) - 1) / self.group_sizes[:, None]
        return list(map(LeaveOneOutResult, regularizers, errors, 1 + function_variance_factors, strict=True))

    def compute_cost(self, validation_result: LeaveOneOutResult) -> float:
        """Return the larger of the measured and expected squared error, times ``(1 + ‖f‖²) ^ (NORM_PENALTY / n)``."""
        mean_squared_error = max(validation_result.mean_squared_error, validation_result.expected_squared_error)
        squared_norm = np.mean(self.eigenvalues @ self.compute_coefficients(validation_result.regularizer) ** 2)
        label_count = np.sum(1 / self.group_sizes) * self.validation_eigenvectors.shape[1]
        return mean_squared_error * float(1 + squared_norm) ** float(NORM_PENALTY / label_count)

    def select_best_result(self, regularizers: Sequence[Regularizer]) -> LeaveOneOutResult:
        """Return the result with the lowest ``compute_cost`` among ``regularizers``."""
        return min(self.cross_validate(regularizers), key=self.compute_cost)

    def compute_min_cost(self, regularizers: Sequence[Regularizer]) -> float:
        """Return the lowest ``compute_cost`` among ``regularizers``."""
        return self.compute_cost(self.select_best_result(regularizers))

    def estimate_noise_variance(self, validation_result: LeaveOneOutResult) -> np.ndarray:
        """Return the noise variance of ``validation_result``, inflated by Student's t for a small sample."""
        dof = max(round(np.sum(1 / self.group_sizes)) - FITTED_PARAMETER_COUNT, 1)
        inflation_factor = compute_student_critical_value(ALPHA, dof) / compute_normal_critical_value(ALPHA)
        return inflation_factor**2 * validation_result.noise_variance

    def compute_coefficients(self, regularizer: Regularizer) -> np.ndarray:
        """Return ``(g / Λ) Uᵀ Y``, of shape (eigenvectors, copies)."""
        return regularizer.compute_factors(self.eigenvalues)[:, None] * self.projected_labels
