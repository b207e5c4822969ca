"""The tangent kernel, estimated from the displacement of the outputs."""

from typing import NamedTuple

import numpy as np

from qnngp_pl.evaluation.observations import Observations
from qnngp_pl.statistics.intervals import ALPHA, Interval, compute_student_critical_value
from qnngp_pl.theory.gaussian_process import GaussianProcess

MIN_NETWORKS_PER_TRAINING_INPUT = 4
"""The minimum number of networks per unknown. With fewer, the confidence intervals are unreliable."""

MAX_CONDITION_NUMBER = 1e10
"""The maximum condition number of the residual products. Above it, the training inputs are indistinguishable."""


class MeasuredKernel(NamedTuple):
    """``K(x, X) = T(x, X) / N_K`` for every input x and each of the n training inputs X, in shape (inputs, n).

    Attributes:
        measured: the estimate, with 95% intervals. Finite width biases it by a term of order 1/m
        predicted: the kernel of the theory

    Example:
        >>> design = {"ansatz.qubits": 16, "data.train": 2, "data.test": 1, "training": {"steps": 1}}
        >>> qg.run("quickstart.yaml", "runs/example_kernel", design).kernel.measured.estimate.shape
        (3, 2)
    """

    measured: Interval[np.ndarray]
    predicted: np.ndarray


def measure_kernel(process: GaussianProcess, observations: Observations) -> MeasuredKernel | None:
    """Solve ``f_T - f_0 = η0 K(·, X) Σ_t r_t`` for K, with the residuals r_t that training used.

    Later residuals depend on the errors of earlier steps, which would bias least squares. The first residual does
    not, so it serves as the instrument. The result is None if the data cannot distinguish the training inputs.

    Args:
        process: the GP that predicts the training
        observations: the outputs, in the network's units
    """
    training_outputs = observations.training_outputs
    if training_outputs is None or observations.initial_outputs is None:
        return None
    displacement = observations.samples[observations.last_step] - observations.initial_outputs
    network_count, n = training_outputs.shape[1:]
    residuals = process.labels - training_outputs
    forcing = process.eta0 * residuals.sum(axis=0)
    products = residuals[0].T @ forcing
    if (
        process.is_gradient_flow
        or network_count < MIN_NETWORKS_PER_TRAINING_INPUT * n
        or np.linalg.cond(products) > MAX_CONDITION_NUMBER
    ):
        return None
    influence = np.linalg.solve(products, residuals[0].T)
    estimate = influence @ displacement
    leverage = np.sum(influence.T * forcing, axis=1)
    loo_errors = (displacement - forcing @ estimate) / (1 - leverage)[:, None]
    margin = compute_student_critical_value(ALPHA, network_count - n) * np.sqrt(influence**2 @ loo_errors**2)
    return MeasuredKernel(
        Interval(estimate.T, (estimate - margin).T, (estimate + margin).T), process.normalized_ntk[:, :n]
    )
