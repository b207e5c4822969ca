"""Comparison of a run's samples with those of the same networks on another device."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from qnngp_pl.evaluation.regression import fit_damping
from qnngp_pl.exceptions import InputError
from qnngp_pl.runs.results.loading import AvailableResults
from qnngp_pl.statistics.intervals import Interval
from qnngp_pl.training.ensemble import sample


def _get_network_identity(results: AvailableResults) -> tuple[object, ...]:
    """Return what determines the networks' initial weights and data."""
    plan = results.plan
    return results.experiment.config.seed, plan.ansatz.circuit.gates, plan.inputs.tobytes(), plan.labels.tobytes()


def _predict_shot_variances(results: AvailableResults) -> dict[int, float]:
    """Return the variance that the shots of training and of the measurement add to an output, by observed step."""
    plan = results.plan
    steps = list(results.samples_by_step)
    gaussians = plan.process.predict_gaussians(steps, plan.schedule, results.observations.sample_shots)
    return {
        step: float(
            np.mean(np.diag(gaussian.measured_covariance - plan.process.predict_noiseless_moments(step).covariance))
        )
        for step, gaussian in zip(steps, gaussians, strict=True)
    }


def compare_runs(first: AvailableResults, second: AvailableResults) -> pd.DataFrame:
    """Return the table of ``Run.compare``, for the networks and the steps that both runs have."""
    if _get_network_identity(first) != _get_network_identity(second):
        raise InputError("compare needs runs of the same networks, but their seed, circuit or data differ")
    _, first_rows, second_rows = np.intersect1d(first.network_indices, second.network_indices, return_indices=True)
    first_variances, second_variances = map(_predict_shot_variances, (first, second))
    rows = []
    for step in sorted(first_variances.keys() & second_variances.keys()):
        differences = first.observations.samples[step][first_rows] - second.observations.samples[step][second_rows]
        rows.append(
            {
                "step": step,
                "distance": np.sqrt(np.mean(differences**2)),
                "shots alone": np.sqrt(max(first_variances[step] + second_variances[step], 0)),
                "distance of the means": np.sqrt(np.mean(np.mean(differences, axis=0) ** 2)),
            }
        )
    return pd.DataFrame(rows)


class Damping(NamedTuple):
    """The factor on the ideal circuit's output: as ``fitted`` to the samples, and as the ``calibration`` predicts."""

    fitted: Interval
    calibration: float


def measure_damping(results: AvailableResults, final_weights: np.ndarray) -> Damping:
    """Compare the samples of a finished run on a chip with the noiseless outputs of the same weights."""
    assert results.ideal_kernels is not None
    plan, samples = results.plan, results.observations.samples
    weights_by_step = {plan.steps: final_weights}
    if plan.steps and 0 in samples:
        initial_weights = plan.ansatz.random_weights(results.network_indices[-1] + 1, results.experiment.config.seed)
        weights_by_step[0] = initial_weights[results.network_indices]
    ideal_outputs = [
        sample(plan.ansatz, weights, plan.inputs).reshape(len(weights), -1) for weights in weights_by_step.values()
    ]
    fitted = fit_damping(np.hstack([samples[step] for step in weights_by_step]), np.hstack(ideal_outputs))
    return Damping(fitted, float(np.sqrt(plan.kernels.prior_variance / results.ideal_kernels.prior_variance)))
