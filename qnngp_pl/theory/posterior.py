"""Bayesian regression with a network's GP as the prior, and noise on the labels."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import override

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize

from qnngp_pl.circuits.ansatz import Ansatz
from qnngp_pl.exceptions import InputError
from qnngp_pl.hardware.chip import Chip
from qnngp_pl.statistics.duplicates import get_first_rows, group_duplicates, select_unrepeated_rows
from qnngp_pl.theory.kernels.exact import iterate_kernel_blocks, kernels
from qnngp_pl.theory.spectrum import Spectrum
from qnngp_pl.utils.columns import get_column_names, select_named_columns
from qnngp_pl.utils.validation import check_labels, check_positive

KERNEL_NAMES = ("covariance", "ntk")

NOISE_GRID = np.geomspace(1e-4, 10, 51)
"""The initial search grid for the label noise, relative to the root mean square of the labels."""


@dataclass(frozen=True, eq=False, repr=False)
class Posterior:
    """The posterior of the function that generated the labels. Arrays have an entry per test input and output.

    Attributes:
        mean: The function's expected value.
        function_deviation: The function's standard deviation. This is not the spread of a trained ensemble.
        label_noise: The standard deviation of a label about the function.
        log_marginal_likelihood: The log density of the training labels under the prior and that noise.

    Example:
        >>> result = qg.posterior(qg.brick_wall(8, 2), [0.0, 2.0], [0.3, -0.2], [0.0, 1.0], label_noise=0.1)
        >>> bool(np.all(result.label_deviation > 0.1)), result.covariance.shape
        (True, (2, 2))
    """

    mean: np.ndarray
    function_deviation: np.ndarray
    label_noise: float
    log_marginal_likelihood: float
    _compute_covariance: Callable[[], np.ndarray] = field(repr=False)

    @override
    def __repr__(self) -> str:
        return f"Posterior(mean={np.round(self.mean, 4)}, label_deviation={np.round(self.label_deviation, 4)})"

    @property
    def label_deviation(self) -> np.ndarray:
        """The uncertainty of a new label: that of the function, and the noise."""
        return np.hypot(self.function_deviation, self.label_noise)

    @cached_property
    def covariance(self) -> np.ndarray:
        """The function's covariance between the test inputs. It is computed on first use."""
        return self._compute_covariance()


def _compute_log_likelihood(eigenvalues: np.ndarray, projected_residuals: np.ndarray, noise_std: float) -> float:
    """Return the log marginal likelihood of ``projected_residuals`` under label noise of size ``noise_std``."""
    variances = eigenvalues + noise_std**2
    return -0.5 * float(np.sum(projected_residuals**2 / variances + np.log(2 * np.pi * variances)))


def _estimate_label_noise(eigenvalues: np.ndarray, projected_residuals: np.ndarray) -> float:
    """Return the maximum-likelihood standard deviation of the label noise, refined from ``NOISE_GRID``."""

    def compute_negative_log_likelihood(log_noise: float) -> float:
        return -_compute_log_likelihood(eigenvalues, projected_residuals, np.exp(log_noise))

    grid = np.log(NOISE_GRID * np.sqrt(np.mean(projected_residuals**2) or eigenvalues.mean() or 1.0))
    best_log_noise = min(grid, key=compute_negative_log_likelihood)
    spacing = grid[1] - grid[0]
    bounds = (best_log_noise - spacing, best_log_noise + spacing)
    optimum = optimize.minimize_scalar(compute_negative_log_likelihood, bounds=bounds)
    return float(np.exp(optimum.x))


def _drop_duplicates(inputs: np.ndarray, flat_labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Keep one row of each group of duplicates, whose agreement would otherwise suggest labels without noise."""
    row_labels = flat_labels.reshape(len(inputs), -1)
    row_indices = select_unrepeated_rows(inputs, row_labels)
    row_indices = row_indices[get_first_rows(group_duplicates(inputs[row_indices], row_labels[row_indices]))]
    return inputs[row_indices], row_labels[row_indices].ravel()


def _compute_covariance(
    ansatz: Ansatz, inputs: np.ndarray, test_inputs: np.ndarray, kernel: str, chip: Chip | None, whitening: np.ndarray
) -> np.ndarray:
    """Return the posterior covariance between ``test_inputs``."""
    prior_covariance = getattr(kernels(ansatz, test_inputs, chip=chip), kernel)
    whitened = getattr(kernels(ansatz, test_inputs, inputs, chip=chip), kernel) @ whitening
    return np.asarray(prior_covariance - whitened @ whitened.T)


def posterior(
    ansatz: Ansatz,
    X: ArrayLike,
    Y: ArrayLike,
    X_test: ArrayLike | None = None,
    *,
    label_noise: float | str = "auto",
    kernel: str = "covariance",
    chip: Chip | None = None,
) -> Posterior:
    """Compute the Bayesian posterior of ``Y = f(X) + noise``, where f is drawn from the untrained network's GP.

    For the prior mean m, the kernel K and the label noise σ::

        mean = m(x) + K(x, X) (K(X, X) + σ²)⁻¹ (Y - m(X))

    Gradient descent does not converge to this posterior: for trained networks, use ``predict``.

    Args:
        ansatz: The network. Its N sets the prior's size, which is not fitted.
        X: Training inputs of shape (n, features), or (n,) for one feature.
        Y: Labels of shape (n,), or (n, outputs).
        X_test: Any number of inputs to predict at; by default ``X``.
        label_noise: σ. "auto" maximizes the marginal likelihood, and counts duplicated rows once.
        kernel: "covariance" for the untrained network's prior, or "ntk" for a GP with the tangent kernel.
        chip: A chip whose calibrated noise acts on the circuit.

    Example:
        >>> result = qg.posterior(qg.brick_wall(8, 2), [0.0, 2.0], [0.3, -0.2], label_noise=1e-4)
        >>> result.mean.round(3).tolist()
        [0.3, -0.2]
    """
    if kernel not in KERNEL_NAMES:
        raise InputError(f"kernel must be one of {', '.join(KERNEL_NAMES)}, got {kernel!r}")
    inputs = ansatz.inputs(X)
    test_inputs = (
        inputs if X_test is None else ansatz.inputs(select_named_columns(X_test, get_column_names(X)), "X_test")
    )
    label_vector = check_labels(Y, len(inputs), ansatz.outputs.output_count)
    is_noise_fitted = isinstance(label_noise, str) and label_noise == "auto"
    if is_noise_fitted:
        inputs, label_vector = _drop_duplicates(inputs, label_vector)
    prior = kernels(ansatz, inputs, chip=chip)
    spectrum = Spectrum(getattr(prior, kernel), scale=1.0)
    eigenvalues, eigenvectors = spectrum.raw_eigenvalues.clip(0), spectrum.eigenvectors
    projected_residuals = (label_vector - prior.mean) @ eigenvectors
    if is_noise_fitted:
        noise_std = _estimate_label_noise(eigenvalues, projected_residuals)
    else:
        noise_std = check_positive("label_noise", label_noise)

    eigenvector_stds = np.sqrt(eigenvalues + noise_std**2)
    whitening = eigenvectors / eigenvector_stds
    means = []
    variances = []
    for block in iterate_kernel_blocks(ansatz, test_inputs, inputs, chip):
        whitened = getattr(block.kernels, kernel) @ whitening
        means.append(block.kernels.mean + whitened @ (projected_residuals / eigenvector_stds))
        variances.append(getattr(block.diagonal, kernel) - np.sum(whitened**2, axis=1))

    compute_covariance = partial(
        _compute_covariance, ansatz, inputs.copy(), test_inputs.copy(), kernel, chip, whitening
    )
    function_std = np.sqrt(np.concatenate(variances).clip(0))
    log_likelihood = _compute_log_likelihood(eigenvalues, projected_residuals, noise_std)
    return Posterior(np.concatenate(means), function_std, noise_std, log_likelihood, compute_covariance)
