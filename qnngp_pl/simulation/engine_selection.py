"""Selection of engines by their estimated time for a workload, before any is compiled."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from qnngp_pl import limits
from qnngp_pl.circuits.gates import GateKind
from qnngp_pl.circuits.measured_circuit import MeasuredCircuit
from qnngp_pl.exceptions import LimitError
from qnngp_pl.simulation.cost_constants import GROUPING_SECONDS_PER_GATE
from qnngp_pl.simulation.engine import Engine, EngineCandidate, EngineWorkload
from qnngp_pl.simulation.pauli.cost import PauliPropagationCandidate, build_pauli_engine
from qnngp_pl.simulation.statevector.engine import ConeStateVectorEngine, StateVectorCandidate
from qnngp_pl.simulation.tensor_network.engine import TensorNetworkCandidate
from qnngp_pl.simulation.term_groups import TermGroup, group_terms

GROUP_CANDIDATE_TYPES = (ConeStateVectorEngine, PauliPropagationCandidate, TensorNetworkCandidate)
"""The candidate types for a term group, ordered by the time that their estimates take."""


type EngineSelection = dict[Engine, float]
"""The engines whose results are summed, each with the estimated seconds of one call."""


def _build_width_error(group: TermGroup) -> LimitError:
    """Return the error for a light cone that exceeds the limits of every engine."""
    remedies = [
        "fewer layers",
        "gates that entangle fewer neighbors",
        "shots in place of exact values, if the circuit is within the limits of joint shots",
    ]
    if group.is_noisy and group.width <= limits.MAX_STATE_QUBITS:
        remedies.insert(0, "the same circuit without noise")
    return LimitError(
        f"a light cone of {group.width} qubits and {len(group.shape):,} gates is too wide to simulate exactly: no "
        f"engine can hold it in {limits.MAX_CONTRACTION_BYTES / 2**30:.1f} GiB. Alternatives: {'; '.join(remedies)}"
    )


class EngineSelector:
    """Selects the fastest engines for a measured circuit, and caches those that it compiles.

    ``fixed_kinds`` maps an angle column to the fixed gate that replaces its rotation.
    """

    def __init__(self, measured_circuit: MeasuredCircuit, fixed_kinds: Mapping[int, GateKind]) -> None:
        self._measured_circuit = measured_circuit
        self._fixed_kinds = fixed_kinds
        self._full_state_candidate = StateVectorCandidate(measured_circuit)

    @cached_property
    def _groups(self) -> list[TermGroup]:
        return group_terms(self._measured_circuit, self._fixed_kinds)

    @cached_property
    def _group_candidates(self) -> list[list[EngineCandidate]]:
        return [
            [candidate_type(self._measured_circuit, group) for candidate_type in GROUP_CANDIDATE_TYPES]
            for group in self._groups
        ]

    def select_small_graphs(self) -> EngineSelection | None:
        """Return Pauli propagation for a wide, shallow circuit, or None for any other circuit.

        Small graphs are fastest for nearly every workload, and a row's rounding does not depend on the other rows.
        """
        if any(len(cone.qubits) == self._measured_circuit.circuit.qubit_count for cone in self._measured_circuit.cones):
            return None
        pauli_candidates = [
            candidate
            for candidates in self._group_candidates
            for candidate in candidates
            if isinstance(candidate, PauliPropagationCandidate)
        ]
        if len(pauli_candidates) > self._full_state_candidate.max_graph_count or not all(
            candidate.is_small() for candidate in pauli_candidates
        ):
            return None
        return self._compile_candidates(list(pauli_candidates), row_count=1, pass_count=1)

    def _select_fastest(
        self, candidates: list[EngineCandidate], workload: EngineWorkload, best_seconds: float
    ) -> EngineCandidate:
        for candidate in candidates:
            other_seconds = [other.estimate_total_seconds(workload) for other in candidates if other is not candidate]
            candidate.refine_estimate(workload, min(best_seconds, *other_seconds))
        return min(candidates, key=lambda candidate: candidate.estimate_total_seconds(workload))

    def _compile_candidates(
        self, candidates: list[EngineCandidate], row_count: int, pass_count: int
    ) -> EngineSelection:
        """Compile ``candidates``, merging the Pauli graphs into one engine that shares their sines and cosines."""
        pauli_candidates = [candidate for candidate in candidates if isinstance(candidate, PauliPropagationCandidate)]
        other_candidates = [
            candidate for candidate in candidates if not isinstance(candidate, PauliPropagationCandidate)
        ]
        selection = {
            candidate.compile_engine(): pass_count * candidate.estimate_pass_seconds(row_count)
            for candidate in other_candidates
        }
        if pauli_candidates:
            engine = build_pauli_engine(self._measured_circuit, pauli_candidates)
            selection[engine] = pass_count * sum(
                candidate.estimate_pass_seconds(row_count) for candidate in pauli_candidates
            )
        return selection

    def select_engines(self, workload: EngineWorkload) -> EngineSelection:
        """Return the fastest engine for each group, or one state vector for all groups if that is faster.

        Raises:
            LimitError: If some cone is too wide for every engine.
        """
        remaining_seconds = self._full_state_candidate.estimate_total_seconds(workload)
        cone_gate_count = sum(len(cone.gates) for cone in self._measured_circuit.cones)
        if remaining_seconds < GROUPING_SECONDS_PER_GATE * cone_gate_count:
            return self._compile_candidates([self._full_state_candidate], workload.row_count, workload.pass_count)
        selected: list[EngineCandidate] = []
        for group, candidates in zip(self._groups, self._group_candidates, strict=True):
            # The deepest groups come first, and each is allotted a fraction of the state vector's time.
            group_budget = remaining_seconds / np.sqrt(len(self._groups) - len(selected))
            selected.append(self._select_fastest(candidates, workload, group_budget))
            estimated_seconds = selected[-1].estimate_total_seconds(workload)
            if estimated_seconds == remaining_seconds == np.inf:
                raise _build_width_error(group)
            remaining_seconds -= estimated_seconds
            if remaining_seconds < 0:
                selected = [self._full_state_candidate]
                break
        return self._compile_candidates(selected, workload.row_count, workload.pass_count)
