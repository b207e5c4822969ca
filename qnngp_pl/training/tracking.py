"""Exact measurements, along a simulated run, of the quantities that the theory bounds."""

import numpy as np

from qnngp_pl.optimization.losses import SQUARED_LOSS
from qnngp_pl.theory.gaussian_process import GaussianProcess
from qnngp_pl.training.ensemble_executor import EnsembleExecutor
from qnngp_pl.training.gradients import JacobianResult
from qnngp_pl.training.records import StepRecord, concatenate_records


def compute_tracking_record(
    executor: EnsembleExecutor, gp: GaussianProcess, initial_weights: np.ndarray, weights: np.ndarray, step: int
) -> StepRecord:
    """Return the tracked quantities of each network at ``step``, at the inputs of ``gp``.

    Kernels are divided by N_K, and each value is the maximum over the inputs.

    - ``true_loss``: the loss without shot noise.
    - ``kernel_error``, ``kernel_drift``: the empirical tangent kernel against the analytic one, and the initial one.
    - ``movement``: the largest change of a weight.
    - ``linear_gap``: the distance from the linearized model at the same weights.
    - ``trajectory_gap``: the distance from the linearized model when that is trained itself.
    - ``path_gap``: the root-mean-square distance from the infinite-width path that starts at the same outputs.
    """
    normalization = executor.ansatz.normalization
    model = gp.model.replace_time(step)

    def compute_tangent_kernels(result: JacobianResult) -> np.ndarray:
        return result.entries @ result.entries.transpose(0, 2, 1) / (normalization**2 * gp.spectrum.tangent_scale)

    def measure_chunk(chunk: slice) -> StepRecord:
        initial_result = executor.compute_jacobians(initial_weights[chunk])
        current_result = executor.compute_jacobians(weights[chunk])
        initial_outputs = initial_result.values / normalization
        outputs = current_result.values / normalization
        displacement = weights[chunk] - initial_weights[chunk]
        kernels = compute_tangent_kernels(current_result)
        linearized_outputs = (
            initial_outputs + np.einsum("kai,ki->ka", initial_result.entries, displacement) / normalization
        )
        infinite_width_outputs = model.predict_trajectory(initial_outputs)
        initial_kernels = compute_tangent_kernels(initial_result)
        linear_trajectory = model.replace_kernel(initial_kernels).predict_trajectory(initial_outputs)
        return {
            "true_loss": SQUARED_LOSS.compute_mean(outputs[:, : gp.label_count], gp.labels),
            "kernel_error": np.abs(kernels - gp.normalized_ntk).max(axis=(1, 2)),
            "kernel_drift": np.abs(kernels - initial_kernels).max(axis=(1, 2)),
            "movement": np.abs(displacement).max(axis=1),
            "linear_gap": np.abs(outputs - linearized_outputs).max(axis=1),
            "trajectory_gap": np.abs(outputs - linear_trajectory).max(axis=1),
            "path_gap": np.sqrt(np.mean((outputs - infinite_width_outputs) ** 2, axis=1)),
        }

    return concatenate_records(executor.map_chunks(len(weights), measure_chunk))
