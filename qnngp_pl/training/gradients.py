"""Values and Jacobians of a measured circuit from any backend, by colored parameter shifts."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from qnngp_pl.backends.base import Backend, ExecutionSpec, ExecutionTask, ShotCount
from qnngp_pl.circuits import parameter_shift
from qnngp_pl.circuits.measured_circuit import MeasuredCircuit
from qnngp_pl.simulation.sampling.moments import ShotMoments


class StepShots(NamedTuple):
    """The shot counts of one step: ``residual`` per output, and ``jacobian`` per shifted circuit. None means exact."""

    residual: ShotCount = None
    jacobian: ShotCount = None

    @property
    def is_exact(self) -> bool:
        """Whether the step uses exact expectation values instead of shots."""
        return self.residual is None


class JacobianResult(NamedTuple):
    """Expectation values with the entries of their sparse Jacobian.

    Attributes:
        values: the expectation values, in shape (rows, observables)
        entries: the Jacobian's entries, in shape (rows, entries)
        value_variance: estimates of the values' variances, or None if they are exact
        entry_variance: estimates of the entries' variances, or None if they are exact
    """

    values: np.ndarray
    entries: np.ndarray
    value_variance: np.ndarray | None = None
    entry_variance: np.ndarray | None = None


def build_shift_specs(measured_circuit: MeasuredCircuit, shots: ShotCount) -> list[ExecutionSpec]:
    """Return the execution specs of the shifted circuits: two per color, whatever the qubit count."""
    return [
        ExecutionSpec(shots, group.observables, group.columns, shift_term.shift)
        for group in measured_circuit.shift_groups
        for shift_term in parameter_shift.SHIFT_TERMS
    ]


def build_jacobian_specs(measured_circuit: MeasuredCircuit, shots: StepShots) -> list[ExecutionSpec]:
    """Return the execution spec of the unshifted circuit, followed by those of the shifted circuits."""
    return [
        ExecutionSpec(shots.residual, measured_circuit.observables),
        *build_shift_specs(measured_circuit, shots.jacobian),
    ]


def combine_shift_results(
    measured_circuit: MeasuredCircuit, results: Sequence[ShotMoments], row_count: int
) -> ShotMoments:
    """Return the Jacobian entries in shape (row_count, entries), from the ``results`` of ``build_shift_specs``."""
    entries = ShotMoments(*np.zeros((2, row_count, len(measured_circuit.jacobian_entries.observable_indices))))
    for group, plus, minus in zip(measured_circuit.shift_groups, results[::2], results[1::2], strict=True):
        entries.mean[:, group.entry_indices] = parameter_shift.compute_derivative([plus.mean, minus.mean])
        entries.variance[:, group.entry_indices] = parameter_shift.compute_derivative_variance(
            [plus.variance, minus.variance]
        )
    return entries


def measure_jacobian(
    backend: Backend, measured_circuit: MeasuredCircuit, task: ExecutionTask, shots: StepShots
) -> JacobianResult:
    """Return values and Jacobian at the rows of ``task``, from independent shots so that their product is unbiased."""
    if shots.is_exact and backend.capabilities.has_exact_derivatives:
        return JacobianResult(*backend.compute_derivatives(measured_circuit, task.angles))
    jacobian_task = task._replace(specs=build_jacobian_specs(measured_circuit, shots))
    values, *shifted_results = backend.run_tasks([jacobian_task])[0]
    entries = combine_shift_results(measured_circuit, shifted_results, len(task.angles))
    if shots.is_exact:
        return JacobianResult(values.mean, entries.mean)
    return JacobianResult(values.mean, entries.mean, values.variance, entries.variance)
