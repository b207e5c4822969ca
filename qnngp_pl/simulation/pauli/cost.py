"""Time estimates for Pauli propagation, from a bound on a graph's size that is much faster than compiling it.

A string is a vector of bits. Clifford gates map strings linearly, and a rotation adds its axis to some of them. So at
every point, the word's strings lie in an affine subspace, and its dimension is cheap to track.
"""

from functools import cached_property, lru_cache
from typing import override

import numpy as np

from qnngp_pl import limits
from qnngp_pl.circuits.gate_order import compute_gate_order_cost
from qnngp_pl.circuits.gates import PAULI_LETTERS, GateKind
from qnngp_pl.circuits.light_cones import ConeShape
from qnngp_pl.circuits.measured_circuit import MeasuredCircuit
from qnngp_pl.simulation.cost_constants import (
    MAX_CACHED_EDGES,
    MAX_SMALL_GRAPH_EDGES,
    PAULI_BOUND_SECONDS_PER_GATE,
    PAULI_COMPILE_SECONDS_PER_EDGE,
    PAULI_COMPILE_SECONDS_PER_GATE,
    PAULI_EDGE_SECONDS,
    UNPRUNED_EDGE_FRACTION,
)
from qnngp_pl.simulation.engine import Engine, EngineCandidate, EngineWorkload
from qnngp_pl.simulation.jit.simd import count_blocks
from qnngp_pl.simulation.pauli.engine import PauliPropagationEngine, SharedGraph
from qnngp_pl.simulation.pauli.gate_action import LETTER_BITS, LETTER_MASK, compute_gate_action
from qnngp_pl.simulation.pauli.graph import (
    GRAPH_CACHE_SIZE,
    MAX_PACKED_QUBITS,
    compile_graph,
    compute_propagation_order,
)
from qnngp_pl.simulation.term_groups import TermGroup

WIDE_EDGE_WEIGHT = 8
"""An edge between strings that are too wide for 64 bits counts as this many, for its time and memory."""


def _compute_basis(vectors: list[int]) -> list[int]:
    """Return a basis of the span of ``vectors`` over GF(2)."""
    basis: list[int] = []
    for vector in vectors:
        for other in basis:
            vector = min(vector, vector ^ other)
        if vector:
            basis.append(vector)
    return basis


class _AffineSubspace:
    """The strings ``offset + span(basis)``, with qubit q at the bits from ``LETTER_BITS * q`` on."""

    def __init__(self, paulis: tuple[int, ...]) -> None:
        self.offset = sum(letter << LETTER_BITS * qubit for qubit, letter in enumerate(paulis))
        self.basis: list[int] = []

    def apply_gate(self, kind: GateKind, qubits: tuple[int, ...]) -> float:
        """Propagate the subspace through a gate, and return an upper bound on the edges that this adds."""
        action = compute_gate_action(kind, len(qubits))
        first_shift, last_shift = LETTER_BITS * qubits[0], LETTER_BITS * qubits[-1]
        letters_mask = len(action.is_changed) - 1

        def gather_letters(string: int) -> int:
            return (
                string >> first_shift & LETTER_MASK | (string >> last_shift & LETTER_MASK) << LETTER_BITS
            ) & letters_mask

        def scatter_letters(letters: int) -> int:
            return (letters & LETTER_MASK) << first_shift | letters >> LETTER_BITS << last_shift

        if action.is_clifford:
            changes = [scatter_letters(letters ^ image) for letters, image in enumerate(action.strings[:, 0].tolist())]
            self.offset, *self.basis = (
                string ^ changes[gather_letters(string)] for string in (self.offset, *self.basis)
            )
            return 0
        string_count = 2.0 ** len(self.basis)
        if kind.is_noise:
            return string_count
        if kind.axis:
            if not any(action.is_changed[gather_letters(string)] for string in (self.offset, *self.basis)):
                return 0
            new_vectors = [
                sum(
                    PAULI_LETTERS.index(letter) << LETTER_BITS * qubit
                    for qubit, letter in zip(qubits, kind.axis, strict=True)
                )
            ]
        else:
            new_vectors = [scatter_letters(1 << bit) for bit in range(LETTER_BITS * len(qubits))]
        self.basis = _compute_basis(self.basis + new_vectors)
        return string_count * action.strings.shape[1] / 2 if self.basis else 0

    def finish_qubit(self, qubit: int) -> float:
        """Project out the X part on ``qubit``, merge I and Z there, and return an upper bound on the added edges."""
        x_part = 1 << LETTER_BITS * qubit
        pivot = next((string for string in self.basis if string & x_part), 0)
        strings = [string ^ pivot if string & x_part else string for string in (self.offset, *self.basis)]
        self.offset, *cleared = (string & ~(LETTER_MASK * x_part) for string in strings)
        previous_dimension = len(self.basis) - bool(pivot)
        self.basis = _compute_basis(cleared)
        return 2.0**previous_dimension if len(self.basis) < previous_dimension else 0


@lru_cache(maxsize=GRAPH_CACHE_SIZE)
def compute_edge_bound(shape: ConeShape, paulis: tuple[int, ...], width: int) -> float:
    """Return an approximate bound on the edges of ``compile_graph`` before pruning, or infinity above the limit."""
    subspace = _AffineSubspace(paulis)
    events = compute_propagation_order(shape, width)
    live_qubit_count = compute_gate_order_cost(events, qubit_dimension=1).max_live_qubit_count
    weight = 1 if live_qubit_count <= MAX_PACKED_QUBITS else WIDE_EDGE_WEIGHT
    edge_count = 0.0
    for event, index in events:
        if event == "gate":
            edge_count += weight * subspace.apply_gate(*shape[index])
        elif event == "finish":
            edge_count += weight * subspace.finish_qubit(index)
        if edge_count > limits.MAX_PAULI_EDGES:
            return np.inf
    return edge_count


class PauliPropagationCandidate(EngineCandidate):
    """The candidate that evaluates one term group by a Pauli graph."""

    def __init__(self, measured_circuit: MeasuredCircuit, group: TermGroup) -> None:
        self._measured_circuit = measured_circuit
        self._group = group
        self._edge_bound = float(len(PAULI_LETTERS) ** min(group.width, 64) * len(group.shape))
        self._is_compiled = False

    def _tighten_edge_bound(self) -> None:
        self._edge_bound = compute_edge_bound(self._group.shape, self._group.paulis, self._group.width)

    def is_small(self) -> bool:
        """Return whether the edge bound is at most ``MAX_SMALL_GRAPH_EDGES``."""
        if self._edge_bound > MAX_SMALL_GRAPH_EDGES:
            self._tighten_edge_bound()
        return self._edge_bound <= MAX_SMALL_GRAPH_EDGES

    @override
    def refine_estimate(self, workload: EngineWorkload, best_seconds: float) -> None:
        min_setup_seconds = (PAULI_BOUND_SECONDS_PER_GATE + PAULI_COMPILE_SECONDS_PER_GATE) * len(self._group.shape)
        if min_setup_seconds < best_seconds:
            self._tighten_edge_bound()

    @override
    def estimate_setup_seconds(self) -> float:
        if self._is_compiled:
            return 0.0
        return (
            PAULI_COMPILE_SECONDS_PER_GATE * len(self._group.shape) + PAULI_COMPILE_SECONDS_PER_EDGE * self._edge_bound
        )

    @override
    def estimate_pass_seconds(self, row_count: int) -> float:
        edge_count = (
            len(self.shared_graph.graph.sources) if self._is_compiled else UNPRUNED_EDGE_FRACTION * self._edge_bound
        )
        term_count = len(self._group.terms)
        block_count = min(term_count * count_blocks(row_count), row_count * count_blocks(term_count))
        if self._edge_bound > limits.MAX_PAULI_EDGES:
            return np.inf
        cache_penalty = 2 if edge_count > MAX_CACHED_EDGES else 1
        return block_count * PAULI_EDGE_SECONDS * edge_count * cache_penalty

    @cached_property
    def shared_graph(self) -> SharedGraph:
        """The compiled graph, with the terms that share it."""
        group = self._group
        self._is_compiled = True
        return SharedGraph.from_group(
            self._measured_circuit, group, compile_graph(group.shape, group.paulis, group.width)
        )

    @override
    def compile_engine(self) -> Engine:
        return build_pauli_engine(self._measured_circuit, [self])


def build_pauli_engine(
    measured_circuit: MeasuredCircuit, candidates: list[PauliPropagationCandidate]
) -> PauliPropagationEngine:
    """Return one engine for the term groups of all ``candidates``."""
    return PauliPropagationEngine(measured_circuit, [candidate.shared_graph for candidate in candidates])
