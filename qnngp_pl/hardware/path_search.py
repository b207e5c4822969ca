r"""The cheapest and the longest simple path of a chip's graph, by frontier-based dynamic programming.

The search takes the edges one at a time, and tries both using each edge and leaving it out. The edges used so far
form *segments*: disjoint paths that later edges may still join into one. The *frontier* is the nodes that have both
decided and undecided edges.

Later edges touch the segments only at the frontier. So two edge subsets with the same *state* can be completed in the
same ways, and only the cheaper is retained. The state is the *mate* of each node of the frontier.
A node that ends a segment has the node at the other end as its mate. Every other case has a code::

    x       y       z       w       the frontier
    |       |      / \
    o---o---o     o   o             nodes whose edges are all decided

    x and y are each other's mates, z is INTERIOR, and w is UNUSED.

An end of a segment that leaves the frontier cannot be extended, so it must be an end of the whole path. It is *final*.
The work grows exponentially with the width of the frontier, and only polynomially with the size of the graph.
"""

from collections.abc import Iterator
from enum import Enum, auto
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee

MAX_STATES = 3000
"""The maximum number of states retained after an edge. Heavy-hex chips stay below this, so their result is exact.

On denser lattices the states that have used the fewest edges are dropped.
"""

STATES_PER_NODE = 3
"""Roughly the factor by which one more node in the frontier multiplies the states: it has no, one or two edges."""

UNUSED = -1
"""Mate code: the node has no edge yet. The codes are negative, so that none can be taken for a node."""

INTERIOR = -2
"""Mate code: the node has two edges, and can take no more."""

FINAL_END = -3
"""Mate code: the node ends a segment whose other end is final."""

type Edge = tuple[int, int]
"""The two nodes that an edge joins."""

type Mates = dict[int, int]
"""The mate of each node of the frontier, or its mate code."""

type FrontierState = tuple[int, ...]
"""The mate of each node of the frontier, in frontier order."""


class TerminalState(Enum):
    """The outcome of an edge subset that has no next state.

    Attributes:
        FINISHED: One path with two final ends, and no other segment.
        DEAD_END: Segments that can no longer become one path.
    """

    FINISHED = auto()
    DEAD_END = auto()


class EdgeSubsets(NamedTuple):
    """The cheapest edge subsets that reach one state. Entry ``k`` is the subset of exactly ``k`` edges.

    Attributes:
        costs: The summed cost of the edges and their nodes, or infinity where there is no such subset.
        masks: The edges, as Python integers of any length. Bit ``i`` is set if the edge of step ``i`` is used.
    """

    costs: np.ndarray
    masks: np.ndarray

    @classmethod
    def create_empty(cls, max_node_count: int) -> Self:
        """Return the empty subset at zero cost, for a search for paths of up to ``max_node_count`` nodes."""
        costs = np.full(max_node_count, np.inf)
        costs[0] = 0
        return cls(costs, np.zeros(max_node_count, dtype=object))

    def add_edge(self, bit: int, cost: float) -> EdgeSubsets:
        """Return each subset with edge ``bit`` added at ``cost``. The last entry would be too long, and is dropped."""
        costs = np.concatenate(([np.inf], self.costs[:-1] + cost))
        masks = np.concatenate(([0], self.masks[:-1] | bit))
        return EdgeSubsets(costs, masks)

    def merge_cheapest(self, other: EdgeSubsets) -> EdgeSubsets:
        """Return the cheaper subset of ``self`` and ``other`` for each edge count. A tie goes to ``self``."""
        masks = np.where(other.costs < self.costs, other.masks, self.masks)
        return EdgeSubsets(np.minimum(other.costs, self.costs), masks)

    def get_max_edge_count(self) -> int:
        """Return the largest number of edges for which there is a subset, or 0."""
        return int(np.flatnonzero(np.isfinite(self.costs)).max(initial=0))


class SearchStep(NamedTuple):
    """The decision on one edge, and how it moves the frontier.

    Attributes:
        edge: The edge to use or leave out.
        bit: The edge's bit in ``EdgeSubsets.masks``.
        frontier: The frontier before the step.
        entering_nodes: The nodes whose first edge this is.
        leaving_nodes: The nodes whose last edge this is.
    """

    edge: Edge
    bit: int
    frontier: list[int]
    entering_nodes: list[int]
    leaving_nodes: list[int]


def find_best_path(node_costs: dict[int, float], edge_costs: dict[Edge, float], length: int | None) -> list[int]:
    """Return the simple path whose nodes and edges have the minimum total cost.

    Args:
        node_costs: The cost of each node. Nodes are integers from 0 up, and may have gaps.
        edge_costs: The cost of each undirected edge, listed once.
        length: The number of nodes in the path, at least 2. None selects the cheapest of the longest paths.

    Returns:
        The nodes in order, from the end with the lower number. Empty if there is no such path.
    """
    max_node_count = length or len(node_costs)
    if not edge_costs or max_node_count > len(node_costs):
        return []
    steps = _build_steps(_order_edges(list(node_costs), list(edge_costs)))
    paths = _search_paths(steps, node_costs, edge_costs, max_node_count)
    edge_count = paths.get_max_edge_count()
    if edge_count == 0:
        return []
    if length and edge_count != length - 1:
        return []
    mask = paths.masks[edge_count]
    return _list_path_nodes([step.edge for step in steps if mask & step.bit])


def _order_edges(nodes: list[int], edges: list[Edge]) -> list[Edge]:
    """Return ``edges`` in node order or in reverse Cuthill-McKee order, whichever gives fewer estimated states."""
    node_count = max(nodes) + 1
    rows, columns = np.array(edges, np.int32).T
    adjacency = sparse.csr_array((np.ones(len(edges)), (rows, columns)), shape=(node_count, node_count))
    banded_nodes = reverse_cuthill_mckee(adjacency + adjacency.T, symmetric_mode=True)
    numbered_order = _sort_edges_by_rank(edges, np.arange(node_count))
    banded_order = _sort_edges_by_rank(edges, np.argsort(banded_nodes))
    return min(numbered_order, banded_order, key=lambda order: _estimate_state_count(nodes, order))


def _sort_edges_by_rank(edges: list[Edge], node_ranks: np.ndarray) -> list[Edge]:
    """Sort ``edges`` by the higher of their two ``node_ranks``, and then by the lower."""
    return sorted(edges, key=lambda edge: sorted(node_ranks[list(edge)], reverse=True))


def _estimate_state_count(nodes: list[int], order: list[Edge]) -> float:
    """Estimate the number of states that the search visits if it takes the edges in ``order``."""
    frontier_widths = np.zeros(len(order) + 1)
    for node in nodes:
        edge_indices = [index for index, edge in enumerate(order) if node in edge]
        if edge_indices:
            frontier_widths[edge_indices[0] : edge_indices[-1] + 1] += 1
    return float(np.sum(STATES_PER_NODE**frontier_widths))


def _build_steps(order: list[Edge]) -> list[SearchStep]:
    """Return one search step for each edge in ``order``."""
    last_step_indices = {node: index for index, edge in enumerate(order) for node in edge}
    steps = []
    frontier: list[int] = []
    for index, edge in enumerate(order):
        entering_nodes = [node for node in edge if node not in frontier]
        leaving_nodes = [node for node in edge if last_step_indices[node] == index]
        steps.append(SearchStep(edge, 1 << index, frontier, entering_nodes, leaving_nodes))
        frontier = [node for node in frontier + entering_nodes if node not in leaving_nodes]
    return steps


def _search_paths(
    steps: list[SearchStep], node_costs: dict[int, float], edge_costs: dict[Edge, float], max_node_count: int
) -> EdgeSubsets:
    """Run the search over ``steps``, and return the cheapest complete path for each edge count."""
    empty_subsets = EdgeSubsets.create_empty(max_node_count)
    complete_paths = empty_subsets
    table: dict[FrontierState, EdgeSubsets] = {(): empty_subsets}
    for step in steps:
        next_table: dict[FrontierState, EdgeSubsets] = {}
        for state, subsets in table.items():
            for outcome, next_subsets in _iterate_transitions(step, state, subsets, node_costs, edge_costs):
                if isinstance(outcome, TerminalState):
                    if outcome is TerminalState.FINISHED:
                        complete_paths = complete_paths.merge_cheapest(next_subsets)
                elif outcome in next_table:
                    next_table[outcome] = next_table[outcome].merge_cheapest(next_subsets)
                else:
                    next_table[outcome] = next_subsets
        table = _prune_states(next_table)
    return complete_paths


def _iterate_transitions(
    step: SearchStep,
    state: FrontierState,
    subsets: EdgeSubsets,
    node_costs: dict[int, float],
    edge_costs: dict[Edge, float],
) -> Iterator[tuple[FrontierState | TerminalState, EdgeSubsets]]:
    """Yield the next state of ``subsets`` without the edge of ``step``, and with it if a path stays possible."""
    mates = dict(zip(step.frontier, state, strict=True))
    mates |= dict.fromkeys(step.entering_nodes, UNUSED)
    yield _remove_from_frontier(mates.copy(), step.leaving_nodes, has_complete_path=False), subsets

    a, b = step.edge
    would_branch = INTERIOR in (mates[a], mates[b])
    would_close_cycle = mates[a] == b
    if would_branch or would_close_cycle:
        return
    new_nodes_cost = sum(node_costs[node] for node in step.edge if mates[node] == UNUSED)
    has_complete_path = _join_segments(mates, a, b)
    outcome = _remove_from_frontier(mates, step.leaving_nodes, has_complete_path)
    if outcome is not TerminalState.DEAD_END:
        yield outcome, subsets.add_edge(step.bit, edge_costs[step.edge] + new_nodes_cost)


def _join_segments(mates: Mates, a: int, b: int) -> bool:
    """Add the edge a-b to ``mates``, in place, and return whether both ends of the joined segment are final."""
    # An unused node is a segment by itself, and so is its own far end.
    far_end_a = a if mates[a] == UNUSED else mates[a]
    far_end_b = b if mates[b] == UNUSED else mates[b]
    mates[a] = INTERIOR
    mates[b] = INTERIOR
    if far_end_a != FINAL_END:
        mates[far_end_a] = far_end_b
    if far_end_b != FINAL_END:
        mates[far_end_b] = far_end_a
    return far_end_a == FINAL_END and far_end_b == FINAL_END


def _remove_from_frontier(
    mates: Mates, leaving_nodes: list[int], has_complete_path: bool
) -> FrontierState | TerminalState:
    """Remove ``leaving_nodes`` from ``mates``, in place, and return the resulting state.

    ``has_complete_path`` says whether some segment already has two final ends.
    """
    for node in leaving_nodes:
        mate = mates.pop(node)
        if mate == FINAL_END:
            if has_complete_path:
                return TerminalState.DEAD_END
            has_complete_path = True
        elif mate not in (UNUSED, INTERIOR):
            mates[mate] = FINAL_END
    state = tuple(mates.values())
    if has_complete_path:
        has_other_segments = any(mate not in (UNUSED, INTERIOR) for mate in state)
        return TerminalState.DEAD_END if has_other_segments else TerminalState.FINISHED
    if state.count(FINAL_END) > 2:  # A path has only two ends.
        return TerminalState.DEAD_END
    return state


def _prune_states(table: dict[FrontierState, EdgeSubsets]) -> dict[FrontierState, EdgeSubsets]:
    """Return the at most ``MAX_STATES`` states of ``table`` that have used the most edges."""
    if len(table) <= MAX_STATES:
        return table
    ranked_states = sorted(table, key=lambda state: table[state].get_max_edge_count(), reverse=True)
    return {state: table[state] for state in ranked_states[:MAX_STATES]}


def _list_path_nodes(edges: list[Edge]) -> list[int]:
    """Return the nodes of the path that ``edges`` form, in order from the end with the lower number."""
    neighbors: dict[int, list[int]] = {}
    for a, b in edges:
        neighbors.setdefault(a, []).append(b)
        neighbors.setdefault(b, []).append(a)
    ends = [node for node in neighbors if len(neighbors[node]) == 1]
    path = [min(ends)]
    for _ in edges:
        next_nodes = [node for node in neighbors[path[-1]] if node not in path[-2:]]
        path.append(next_nodes[0])
    return path
