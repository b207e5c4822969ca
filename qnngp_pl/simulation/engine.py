"""Interfaces of the exact engines: time estimates before compilation, and evaluation after it."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from qnngp_pl.circuits.measured_circuit import MeasuredCircuit
from qnngp_pl.circuits.noise import compute_readout_damping
from qnngp_pl.utils.caching import cache_on_first_argument


class EngineWorkload(NamedTuple):
    """The work to select an engine for: ``call_count`` calls of ``row_count`` rows and ``pass_count`` passes."""

    row_count: int
    call_count: int
    pass_count: int


class Engine(ABC):
    """A compiled evaluator of the exact values and derivatives of some terms of a measured circuit."""

    @abstractmethod
    def accumulate_results(self, angles: np.ndarray, values: np.ndarray, derivatives: np.ndarray) -> None:
        """Add the contribution of this engine's terms to ``values`` and ``derivatives``, in place.

        A term contributes its word's expectation value times its entry in ``compute_term_coefficients``. This method is
        thread-safe.

        Args:
            angles: C-contiguous floats of shape (rows, columns).
            values: Shape (rows, observables). Term j adds to observable ``observables.observable_indices[j]``.
            derivatives: Shape (rows, entries), in the order of ``MeasuredCircuit.jacobian_entries``. It has no
                columns if only the values are requested.
        """


class EngineCandidate(ABC):
    """An engine that may not be compiled yet, with its estimated times in seconds on one core.

    To add an engine, subclass this and ``Engine``, and list the candidate in
    ``engine_selection.GROUP_CANDIDATE_TYPES``.
    """

    @abstractmethod
    def estimate_setup_seconds(self) -> float:
        """Return the remaining compilation time."""

    @abstractmethod
    def estimate_pass_seconds(self, row_count: int) -> float:
        """Return the time of a forward pass over ``row_count`` rows, or infinity if it exceeds the limits."""

    def refine_estimate(self, workload: EngineWorkload, best_seconds: float) -> None:  # noqa: B027 - the default keeps the first estimate
        """Improve the engine or its estimate where that saves time on ``workload``.

        ``best_seconds`` is the total time of the fastest alternative.
        """

    @abstractmethod
    def compile_engine(self) -> Engine:
        """Return the engine, compiling it if necessary."""

    def estimate_total_seconds(self, workload: EngineWorkload) -> float:
        """Return the time to compile the engine and run all of ``workload``."""
        total_pass_count = workload.call_count * workload.pass_count
        return self.estimate_setup_seconds() + total_pass_count * self.estimate_pass_seconds(workload.row_count)


@cache_on_first_argument
def compute_term_coefficients(measured_circuit: MeasuredCircuit) -> np.ndarray:
    """Return each term's coefficient, damped by the readout errors of its qubits."""
    observables = measured_circuit.observables
    if not measured_circuit.circuit.readout_errors:
        return observables.coefficients
    return observables.coefficients * compute_readout_damping(
        measured_circuit.circuit.readout_errors, observables.words
    )
