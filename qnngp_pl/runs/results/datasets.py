"""A run's results and raw shots as xarray datasets."""

from collections.abc import Mapping, Sequence

import numpy as np
import xarray as xr

from qnngp_pl import limits
from qnngp_pl.audit.records import ShotRecord
from qnngp_pl.backends.base import unpack_bits
from qnngp_pl.evaluation.results import Fit
from qnngp_pl.runs.experiment import Experiment
from qnngp_pl.runs.results.loading import AvailableResults
from qnngp_pl.training.records import TRAINING_OUTPUTS

MISSING_SHOT = -1
"""The fill value for a shot that was not measured at a step or for a network."""

CIRCUIT_AXES = ("step", "network", "input", "shift")


def build_result_dataset(
    results: AvailableResults, history: Mapping[str, np.ndarray], fits: dict[int, Fit]
) -> xr.Dataset:
    """Build ``Run.results``. It has an "output" dimension only if there are several outputs."""
    stored, dataset, samples_by_step = results.arrays, results.dataset, results.samples_by_step
    has_output_axis = dataset.output_count > 1

    def build_variable(axes: tuple[str, ...], values: np.ndarray | list[np.ndarray]) -> tuple:
        return (*axes, *["output"] * has_output_axis), dataset.reshape_by_output(np.array(values))

    arrays = {
        "samples": build_variable(("time", "network", "input"), list(samples_by_step.values())),
        "x": (("input", "feature"), dataset.x),
        "y": build_variable(("input",), dataset.y),
        "trained_on": ("input", (np.arange(len(dataset.x)) < dataset.train_count).astype(np.int8)),
    }
    arrays |= {name: (stored[name].dims, values) for name, values in history.items()}
    if TRAINING_OUTPUTS in stored:
        measured = dataset.unscale_outputs(stored[TRAINING_OUTPUTS].values)
        arrays[TRAINING_OUTPUTS] = build_variable(tuple(map(str, stored[TRAINING_OUTPUTS].dims)), measured)
    if fits:
        gaussians = [fit.gaussian for fit in fits.values()]
        covariance_axes = ("time", "point" if has_output_axis else "input", "other")
        arrays["predicted_mean"] = build_variable(("time", "input"), [gaussian.mean for gaussian in gaussians])
        arrays["predicted_covariance"] = (covariance_axes, np.array([gaussian.covariance for gaussian in gaussians]))
        arrays["measurement_variance"] = build_variable(("input",), gaussians[-1].measurement_variance)
    other_variables = stored.drop_vars(["samples", TRAINING_OUTPUTS], errors="ignore")
    return other_variables.assign(arrays).assign_coords(time=list(samples_by_step))


def build_shot_dataset(experiment: Experiment, records: Sequence[ShotRecord]) -> xr.Dataset:
    """Build ``Run.bits`` from ``records``, which must be non-empty and of one kind."""
    ansatz = experiment.plan.ansatz
    steps = sorted({record.step for record in records})
    network_count = max(record.network_indices[-1] for record in records) + 1
    circuit_shape = (len(steps), network_count, *records[0].job_ids.shape[1:])
    shape = (*circuit_shape, max(record.packed_bits.shape[3] for record in records), ansatz.qubits)
    limits.check_memory("the bits of these steps, at a byte each,", np.prod(shape, dtype=float))

    bits = np.full(shape, MISSING_SHOT, np.int8)
    job_ids = np.full(circuit_shape, "", object)
    weights = np.full((*circuit_shape[:2], int(np.prod(ansatz.weight_shape))), np.nan)
    for record in records:
        index = (steps.index(record.step), slice(record.first_network, record.network_indices[-1] + 1))
        bits[index][:, :, :, : record.packed_bits.shape[3]] = unpack_bits(record.packed_bits, ansatz.qubits)
        job_ids[index] = record.job_ids
        weights[index][:, ansatz.slots] = record.weights

    physical_qubits = np.array(experiment.layouts)[np.arange(network_count) % len(experiment.layouts)]
    arrays = {
        "bits": ((*CIRCUIT_AXES, "shot", "qubit"), bits),
        "job": (CIRCUIT_AXES, job_ids.astype(str)),
        "weights": (("step", "network", "weight"), weights),
        "site": (("network", "qubit"), physical_qubits),
        "x": (("input", "feature"), experiment.dataset.x[: circuit_shape[2]]),
    }
    if records[0].kind == "shifted":
        shifts = ansatz.measured_circuit.shift_angles[:, : ansatz.trained_columns]
        if ansatz.outside_theorem:
            arrays["shift_angles"] = (("shift", "trained_gate"), shifts)
        else:
            angles = np.zeros((circuit_shape[3], weights.shape[2]))
            angles[:, ansatz.slots] = shifts
            arrays["shift_angles"] = (("shift", "weight"), angles)
    return xr.Dataset(arrays, {"step": steps, "network": np.arange(network_count)})
