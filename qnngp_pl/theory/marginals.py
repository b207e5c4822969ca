"""The predicted mean and variance at any number of inputs, computed in blocks."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from qnngp_pl import limits
from qnngp_pl.circuits.ansatz import Ansatz
from qnngp_pl.exceptions import InputError, LimitError
from qnngp_pl.hardware.chip import Chip
from qnngp_pl.statistics.gaussian import Gaussian, PerInput, check_rescaling
from qnngp_pl.theory.gaussian_process import GaussianProcess
from qnngp_pl.theory.kernels.exact import KernelBlock, iterate_kernel_blocks
from qnngp_pl.theory.shot_noise import ShotNoiseEstimator
from qnngp_pl.theory.spectrum import SINGULAR_EIGENVALUE


@dataclass(frozen=True, eq=False)
class Marginals:
    """The mean and variance of a prediction with too many inputs for a full covariance matrix.

    Attributes:
        mean: Shape (inputs,).
        variance: The variance of the networks, without shot noise, shape (inputs,).
        measurement_variance: The shot noise that each measured sample has on top of it, shape (inputs,).

    Example:
        >>> gp = qg.predict(qg.brick_wall(8, 2), [0.0, 2.0], [0.3, -0.2], np.linspace(0, 3, 5000), steps=10)
        >>> type(gp).__name__, gp.ensemble_deviation.shape
        ('Marginals', (5000,))
    """

    mean: np.ndarray
    variance: np.ndarray
    measurement_variance: np.ndarray

    @property
    def deviation(self) -> np.ndarray:
        """The standard deviation of the networks at each input, without shot noise."""
        return np.sqrt(self.variance)

    @property
    def ensemble_deviation(self) -> np.ndarray:
        """``deviation``: the spread due to initial weights and training shots. It is not an error bar for a label."""
        return self.deviation

    @property
    def measured_deviation(self) -> np.ndarray:
        """The standard deviation of measured samples at each input, with shot noise."""
        return np.sqrt(self.variance + self.measurement_variance)

    def rescaled(self, offset: PerInput, unit: PerInput) -> Marginals:
        """Return the prediction for ``offset + unit * f``."""
        offset, unit = check_rescaling(offset, unit, len(self.mean))
        return Marginals(offset + unit * self.mean, unit**2 * self.variance, unit**2 * self.measurement_variance)


def check_gaussian(function_name: str, gaussian: object) -> None:
    """Raise a ``LimitError`` if ``gaussian`` is ``Marginals``, and an ``InputError`` if it is not a ``Gaussian``."""
    if isinstance(gaussian, Marginals):
        raise LimitError(
            f"a covariance, and so a fit, is limited to {limits.MAX_INPUTS:,} inputs times outputs, training inputs "
            "included. Predict at fewer inputs"
        )
    if not isinstance(gaussian, Gaussian):
        raise InputError(
            f"{function_name} needs a Gaussian, from predict or Gaussian(mean, covariance), "
            f"got {type(gaussian).__name__}"
        )


def _compute_block_moments(
    gp: GaussianProcess,
    block: KernelBlock,
    filter_matrix: np.ndarray,
    shot_totals: tuple[np.ndarray, np.ndarray] | None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and the variance at the rows of a ``block`` whose columns are the training inputs."""
    normalized_ntk = block.kernels.ntk / gp.spectrum.tangent_scale
    gain = normalized_ntk @ filter_matrix
    mean = block.kernels.mean + gain @ (gp.labels - gp.kernels.mean)
    variance_change = np.sum((gain @ gp.kernels.covariance - 2 * block.kernels.covariance) * gain, axis=1)
    if shot_totals is not None:
        # Shot noise at the training inputs is interpolated. The Jacobian's also has a part that they do not span.
        training_covariance, jacobian_factors = shot_totals
        is_resolved = gp.spectrum.eigenvalues > SINGULAR_EIGENVALUE
        eigenvectors = gp.spectrum.eigenvectors[:, is_resolved]
        interpolation = (normalized_ntk @ eigenvectors / gp.spectrum.eigenvalues[is_resolved]) @ eigenvectors.T
        residual_ntk = block.diagonal.ntk / gp.spectrum.tangent_scale - np.sum(interpolation * normalized_ntk, axis=1)
        variance_change += np.sum((interpolation @ training_covariance) * interpolation, axis=1)
        variance_change += np.resize(jacobian_factors, len(residual_ntk)) * residual_ntk
    return mean, np.maximum(block.diagonal.covariance + variance_change, 0)


def predict_marginals(
    ansatz: Ansatz,
    inputs: np.ndarray,
    chip: Chip | None,
    gp: GaussianProcess,
    times: Sequence[float],
    schedule: np.ndarray | None,
    sample_shots: int | None,
) -> list[Marginals]:
    """Return the ``Marginals`` at each of ``times``, at the ``inputs`` that follow the training inputs of ``gp``."""
    training_inputs, test_inputs = np.split(inputs, [gp.label_count // ansatz.outputs.output_count])
    states = [
        (
            gp.model.compute_filter_matrix(time),
            None if schedule is None else gp.accumulate_shot_noise(schedule[: int(time)]),
        )
        for time in times
    ]
    moments = []
    measurement_variances = []
    for block in iterate_kernel_blocks(ansatz, test_inputs, training_inputs, chip):
        moments.append([_compute_block_moments(gp, block, *state) for state in states])
        measurement_variances.append(np.zeros(len(block.kernels.mean)))
        if sample_shots:
            noise = ShotNoiseEstimator(ansatz, block.inputs, block.diagonal.covariance, 0, chip)
            measurement_variances[-1] += noise.output / sample_shots
    moments_by_time = np.concatenate(moments, axis=2)
    return [Marginals(mean, variance, np.concatenate(measurement_variances)) for mean, variance in moments_by_time]
