"""A test of the assumption behind colored parameter shifts: that a gate affects no qubit outside its light cone."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from qnngp_pl.backends.base import ExecutionSpec
from qnngp_pl.circuits import parameter_shift
from qnngp_pl.circuits.ansatz import Ansatz
from qnngp_pl.circuits.measured_circuit import MeasuredCircuit
from qnngp_pl.exceptions import InputError
from qnngp_pl.training.ensemble import DeviceLike, get_device_backend
from qnngp_pl.training.ensemble_executor import EnsembleExecutor
from qnngp_pl.training.gradients import build_shift_specs, combine_shift_results
from qnngp_pl.utils.validation import check_integer

MIN_SHOT_COUNT = 30
"""With fewer shots, a derivative's error is too far from normal for the chi-squared test."""


class Crosstalk(NamedTuple):
    """Derivatives of f, measured with colored and with single shifts. Each array has one entry per derivative.

    Attributes:
        slots: the flat indices of the weights
        coloured: the derivatives with the weight's whole color shifted
        single: the derivatives with the weight shifted alone
        error: the standard error of each difference
        p_value: the chi-squared p-value of the hypothesis that ``coloured`` and ``single`` have equal means

    Example:
        >>> ansatz = qg.brick_wall(8, 2)
        >>> qg.crosstalk(ansatz, ansatz.random_weights(seed=0), [0.5], device=None, shots=100, count=3).slots.tolist()
        [0, 7, 15]
    """

    slots: np.ndarray
    coloured: np.ndarray
    single: np.ndarray
    error: np.ndarray
    p_value: float


def _build_single_shift_specs(measured_circuit: MeasuredCircuit, entry_index: int, shots: int) -> list[ExecutionSpec]:
    """Return the two execution specs that measure Jacobian entry ``entry_index`` by shifting only its column."""
    observable_index, column = (indices[entry_index] for indices in measured_circuit.jacobian_entries)
    term_indices = measured_circuit.dependencies[:, [column]].nonzero()[0]
    term_indices = term_indices[measured_circuit.observables.observable_indices[term_indices] == observable_index]
    cone_observable = measured_circuit.observables.select_terms(term_indices, np.zeros_like(term_indices), 1)
    return [
        ExecutionSpec(shots, cone_observable, np.array([column]), shift_term.shift)
        for shift_term in parameter_shift.SHIFT_TERMS
    ]


def crosstalk(
    ansatz: Ansatz, weights: ArrayLike, x: ArrayLike, *, device: DeviceLike, shots: int, count: int = 20
) -> Crosstalk:
    """Test whether shifting many weights in one circuit biases a device's gradients.

    It takes ``(2 count + ansatz.circuits_per_gradient) · shots`` executions, in one job.

    Args:
        ansatz: the network
        weights: the weights of one network
        x: one input
        device: a qnngp device
        shots: the number of shots per circuit
        count: the number of derivatives to compare

    Example:
        >>> ansatz = qg.brick_wall(8, 2)
        >>> device = qml.device("qnngp.lightcone", seed=0)
        >>> qg.crosstalk(ansatz, ansatz.random_weights(seed=0), [0.5], device=device, shots=200).p_value > 0.001
        True
    """
    backend = get_device_backend(device, ansatz)
    measured_circuit = ansatz.measured_circuit
    flat_weights = ansatz.filled(weights)
    inputs = ansatz.inputs(x, "x")
    shots = check_integer("shots", shots, MIN_SHOT_COUNT)
    if (len(flat_weights), len(inputs)) != (1, 1):
        raise InputError(f"crosstalk takes one network and one input, got {len(flat_weights)} and {len(inputs)}")
    ansatz.require_one_basis()
    if ansatz.outside_theorem:
        raise InputError(f"crosstalk needs one gate for each weight, but {ansatz.outside_theorem}")
    columns = measured_circuit.jacobian_entries.columns
    entry_indices = np.unique(np.linspace(0, len(columns) - 1, check_integer("count", count)).astype(int))
    single_specs = [
        spec
        for entry_index in entry_indices
        for spec in _build_single_shift_specs(measured_circuit, entry_index, shots)
    ]
    task = EnsembleExecutor(ansatz, inputs, backend).build_task(flat_weights, backend.create_stream(), 0)
    (results,) = backend.run_tasks([task._replace(specs=[*single_specs, *build_shift_specs(measured_circuit, shots)])])

    means_by_shift, variances_by_shift = np.reshape(results[: len(single_specs)], (len(entry_indices), 2, 2)).T
    single = parameter_shift.compute_derivative(means_by_shift)
    colored_entries = combine_shift_results(measured_circuit, results[len(single_specs) :], 1)
    colored = colored_entries.mean[0, entry_indices]
    # The term 1 / shots² keeps the error positive for a derivative whose shots were all equal.
    error = np.sqrt(
        colored_entries.variance[0, entry_indices]
        + parameter_shift.compute_derivative_variance(variances_by_shift)
        + shots**-2.0
    )
    p_value = float(stats.chi2.sf(np.sum(((colored - single) / error) ** 2), len(entry_indices)))
    normalization = ansatz.normalization
    return Crosstalk(
        ansatz.slots[columns[entry_indices]],
        colored / normalization,
        single / normalization,
        error / normalization,
        p_value,
    )
