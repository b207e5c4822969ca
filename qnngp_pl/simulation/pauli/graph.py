"""Compilation of a light cone to an arithmetic graph, by Pauli propagation with symbolic angles.

Each node of the graph is the coefficient of one string at one point of the circuit: a sum of earlier nodes, each times
a constant and one factor. Equal strings share a node, and strings that end with no overlap with ``|0>`` are pruned.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from qnngp_pl.circuits.gate_order import GateOrderEvent, compute_gate_order_cost, find_best_gate_order
from qnngp_pl.circuits.gates import PAULI_LETTERS
from qnngp_pl.circuits.light_cones import ConeShape
from qnngp_pl.simulation.pauli.gate_action import LETTER_BITS, LETTER_MASK, UNIT_FACTOR, GateAction, compute_gate_action

MAX_PACKED_QUBITS = 31
"""Live qubits that fit in a signed 64-bit string. Wider strings use Python integers."""

GRAPH_CACHE_SIZE = 1024
"""Number of cached graphs, which circuits on one lattice share across widths and observables."""


class PauliGraph(NamedTuple):
    """A word's expectation value as sums of products.

    Node 0 is 1, the last node is the result, and for the others::

        node[n] = Σ constants[e] * factor[factors[e]] * node[sources[e]]    over e in edges(n)

    Factors 2j and 2j + 1 are the cosine and sine of gate j (for noise, 2j is the survival probability), and factor
    ``2 * len(gates)`` is 1.

    Attributes:
        offsets: The edges of node n are ``offsets[n - 1]:offsets[n]``; shape (nodes,).
        sources: The earlier node that each edge reads.
        factors: The factor of each edge.
        constants: The constant of each edge.
        gates: The position in the cone of each gate that has factors here.
    """

    offsets: np.ndarray
    sources: np.ndarray
    factors: np.ndarray
    constants: np.ndarray
    gates: np.ndarray

    @property
    def node_count(self) -> int:
        """The number of nodes, with node 0."""
        return len(self.offsets)

    def get_edges(self, node: int) -> range:
        """Return the indices of the edges that ``node`` sums. ``node`` must be at least 1."""
        return range(self.offsets[node - 1], self.offsets[node])


class _EdgeBatch(NamedTuple):
    """A batch of edges of a graph that is not yet pruned, sorted by target.

    Attributes:
        targets: The node that each edge adds to.
        sources: The node that it reads.
        factors: ``UNIT_FACTOR``, or 2p or 2p + 1 for the gate at position p of the cone.
        constants: Its constant.
    """

    targets: np.ndarray
    sources: np.ndarray
    factors: np.ndarray
    constants: np.ndarray


def _gather_letters(strings: np.ndarray, shifts: list[int]) -> np.ndarray:
    """Return the letters at the bit positions ``shifts``, as strings on a gate's qubits."""
    gathered = np.zeros(len(strings), np.int64)
    for qubit, shift in enumerate(shifts):
        letters = (strings >> shift) & LETTER_MASK
        gathered |= letters.astype(np.int64, copy=False) << (LETTER_BITS * qubit)
    return gathered


def _scatter_letters(strings: np.ndarray, shifts: list[int]) -> np.ndarray:
    """Return ``strings`` on a gate's qubits with their letters moved to the bit positions ``shifts``."""
    scattered = np.zeros_like(strings)
    for qubit, shift in enumerate(shifts):
        letters = (strings >> (LETTER_BITS * qubit)) & LETTER_MASK
        scattered |= letters << shift
    return scattered


class _PropagationState:
    """The partially propagated word, and the graph built so far.

    Attributes:
        strings: The word's Pauli strings on the live qubits.
        nodes: String k has the coefficient ``scales[k]`` times node ``nodes[k]``.
        scales: Signs from Clifford gates, which therefore need no nodes.
        batches: The edges so far, in order of creation.
        node_count: The nodes so far, with node 0.
    """

    def __init__(self, live_qubit_count: int) -> None:
        self.strings = np.zeros(1, np.int64 if live_qubit_count <= MAX_PACKED_QUBITS else object)
        self.nodes = np.zeros(1, np.int64)
        self.scales = np.ones(1)
        self.batches: list[_EdgeBatch] = []
        self.node_count = 1

    def start_qubit(self, letter: int, shift: int) -> None:
        """Add a live qubit at bit position ``shift``, with the word's ``letter`` on it."""
        self.strings = self.strings | (letter << shift)

    def apply_gate(self, action: GateAction, shifts: list[int], position: int) -> None:
        """Propagate through the gate at ``position`` of the cone, whose qubits are at the bit positions ``shifts``."""
        gate_letters = _gather_letters(self.strings, shifts)
        gate_mask = sum(LETTER_MASK << shift for shift in shifts)
        other_letters = self.strings & ~gate_mask
        images = _scatter_letters(action.strings.astype(self.strings.dtype, copy=False), shifts)
        if action.is_clifford:
            self.strings = other_letters | images[gate_letters, 0]
            self.scales = self.scales * action.constants[gate_letters, 0]
            return
        is_changed = action.is_changed[gate_letters]
        has_branch = (action.constants != 0)[gate_letters]
        parents, branches = np.nonzero(has_branch & is_changed[:, None])
        if not len(parents):
            return
        branch_indices = (gate_letters[parents], branches)
        factors = np.where(action.factors == UNIT_FACTOR, UNIT_FACTOR, action.factors + 2 * position)
        strings = other_letters[parents] | images[branch_indices]
        self._add_branch_nodes(~is_changed, parents, strings, action.constants[branch_indices], factors[branch_indices])

    def finish_qubit(self, shift: int) -> None:
        """Take the expectation in ``|0>`` on one qubit: X and Y give 0, while I and Z give 1."""
        x_part = (self.strings >> shift) & 1
        has_no_x_part = x_part == 0
        self.strings = self.strings[has_no_x_part] & ~(LETTER_MASK << shift)
        self.nodes = self.nodes[has_no_x_part]
        self.scales = self.scales[has_no_x_part]
        # Strings that differed only by I and Z on this qubit are now equal, and merge.
        _, inverse, counts = np.unique(self.strings, return_inverse=True, return_counts=True)
        is_unique = counts[inverse] == 1
        duplicates = np.flatnonzero(~is_unique)
        if len(duplicates):
            self._add_branch_nodes(
                is_unique,
                duplicates,
                self.strings[duplicates],
                np.ones(len(duplicates)),
                np.full(len(duplicates), UNIT_FACTOR),
            )

    def _add_branch_nodes(
        self,
        is_retained: np.ndarray,
        parents: np.ndarray,
        strings: np.ndarray,
        constants: np.ndarray,
        factors: np.ndarray,
    ) -> None:
        """Replace the strings outside ``is_retained`` by ``strings``, with a new node for each distinct one.

        New string k comes from old string ``parents[k]``, by an edge with ``constants[k]`` and ``factors[k]``.
        """
        order = np.argsort(strings, kind="stable")
        strings = strings[order]
        parents = parents[order]
        starts_node = np.append(True, strings[1:] != strings[:-1])
        targets = self.node_count - 1 + np.cumsum(starts_node)
        new_nodes = targets[starts_node]
        scaled_constants = constants[order] * self.scales[parents]
        self.batches.append(_EdgeBatch(targets, self.nodes[parents], factors[order], scaled_constants))
        self.strings = np.concatenate([self.strings[is_retained], strings[starts_node]])
        self.nodes = np.concatenate([self.nodes[is_retained], new_nodes])
        self.scales = np.concatenate([self.scales[is_retained], np.ones(len(new_nodes))])
        self.node_count += len(new_nodes)

    def build_result_edge(self) -> _EdgeBatch:
        """Return the edge into the result node, once all qubits have finished and at most the identity remains."""
        if len(self.nodes):
            source = self.nodes[0]
            constant = self.scales[0]
        else:
            source = 0
            constant = 0.0
        return _EdgeBatch(
            np.array([self.node_count]), np.array([source]), np.array([UNIT_FACTOR]), np.array([constant])
        )


def _prune_graph(batches: list[_EdgeBatch]) -> PauliGraph:
    """Return the graph of the last batch's node, without the nodes and gates that it does not depend on."""
    result_node = batches[-1].targets[0]
    is_reachable = np.zeros(result_node + 1, bool)
    is_reachable[[0, result_node]] = True
    retained_batches = []
    for batch in reversed(batches):
        is_retained = is_reachable[batch.targets]
        is_reachable[batch.sources[is_retained]] = True
        retained_batches.append([field[is_retained] for field in batch])
    edges = _EdgeBatch(*map(np.concatenate, zip(*reversed(retained_batches), strict=True)))

    new_indices = np.cumsum(is_reachable) - 1
    node_count = new_indices[-1] + 1
    offsets = np.searchsorted(new_indices[edges.targets], np.arange(1, node_count + 1))
    sources = new_indices[edges.sources]

    is_unit_factor = edges.factors == UNIT_FACTOR
    positions, cosine_or_sine = np.divmod(edges.factors, 2)
    gates = np.unique(positions[~is_unit_factor])
    factors = np.where(is_unit_factor, 2 * len(gates), 2 * np.searchsorted(gates, positions) + cosine_or_sine)
    return PauliGraph(offsets, sources.astype(np.int32), factors.astype(np.int32), edges.constants, gates)


@lru_cache(maxsize=GRAPH_CACHE_SIZE)
def compute_propagation_order(shape: ConeShape, width: int) -> list[GateOrderEvent]:
    """Return the order in which a cone's qubits start and finish and its gates apply, going backwards."""
    return find_best_gate_order([qubits for _, qubits in shape], width, len(PAULI_LETTERS))


@lru_cache(maxsize=GRAPH_CACHE_SIZE)
def compile_graph(shape: ConeShape, paulis: tuple[int, ...], width: int) -> PauliGraph:
    """Propagate a word backwards through its cone, whose ``cost.compute_edge_bound`` must be finite.

    Args:
        shape: The cone's gates, latest first.
        paulis: The word's letters on the cone's first qubits, as indices into ``gates.PAULI_LETTERS``.
        width: The number of qubits in the cone.
    """
    events = compute_propagation_order(shape, width)
    live_qubit_count = compute_gate_order_cost(events, qubit_dimension=1).max_live_qubit_count
    state = _PropagationState(live_qubit_count)
    free_shifts = [LETTER_BITS * slot for slot in reversed(range(live_qubit_count))]
    qubit_shifts: dict[int, int] = {}
    for event, index in events:
        if event == "start":
            qubit_shifts[index] = free_shifts.pop()
            if index < len(paulis):
                state.start_qubit(paulis[index], qubit_shifts[index])
        elif event == "finish":
            state.finish_qubit(qubit_shifts[index])
            free_shifts.append(qubit_shifts[index])
        else:
            kind, qubits = shape[index]
            shifts = [qubit_shifts[qubit] for qubit in qubits]
            state.apply_gate(compute_gate_action(kind, len(qubits)), shifts, index)
    return _prune_graph([*state.batches, state.build_result_edge()])
