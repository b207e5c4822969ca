"""Selection of physical qubits for a circuit, without SWAPs.

The *cost* of a physical qubit or a coupler is roughly the fraction of one output's signal that using it loses.
"""

from functools import lru_cache
from itertools import islice, pairwise

import numpy as np
import rustworkx as rx

from qnngp_pl.exceptions import InputError
from qnngp_pl.hardware.chip import Chip, QubitPair, sort_pair
from qnngp_pl.hardware.path_search import find_best_path
from qnngp_pl.utils.validation import check_integer

COST_PER_READOUT_ERROR = 2
"""A bit that flips with probability p loses 2p of its signal."""

COST_PER_PULSE_ERROR = 20
"""A rough figure for all the pulses that a shallow circuit applies to one qubit."""

COST_PER_COUPLER_ERROR = 4
"""A rough figure for a coupler, whose error reaches about three outputs."""

SINGLE_COUPLER_PENALTY = 0.05
"""The extra cost of a qubit with a single coupler, so that it is dropped before a better connected one."""

ISOLATED_PENALTY = 1.0
"""The extra cost of a qubit with no coupler. It is a whole output's signal, so such qubits are dropped first."""

MAX_EMBEDDING_CALLS = 2_000_000
"""The maximum number of states that the VF2 search visits. Without a limit, it can take exponential time."""

MAX_EMBEDDINGS = 500
"""The maximum number of embeddings that are compared by cost. A wide circuit has too many to list."""

LAYOUT_CACHE_SIZE = 32
"""The number of cached layouts. A run requests the same few repeatedly."""

type QubitMapping = dict[int, int]
"""The physical qubit of each qubit of a circuit."""


def compute_qubit_costs(chip: Chip) -> dict[int, float]:
    """Return the cost of each working qubit."""
    costs = {}
    for physical_qubit in chip.working_qubits:
        qubit = chip.qubits[physical_qubit]
        costs[physical_qubit] = COST_PER_READOUT_ERROR * qubit.readout_error + COST_PER_PULSE_ERROR * qubit.error
    return costs


def compute_coupler_costs(chip: Chip) -> dict[QubitPair, float]:
    """Return the cost of each working coupler."""
    return {pair: COST_PER_COUPLER_ERROR * error for pair, error in chip.working_couplers.items()}


def _check_width(chip: Chip, qubit_count: int) -> None:
    """Raise ``InputError`` if ``qubit_count`` exceeds the number of working qubits of ``chip``."""
    if qubit_count > len(chip.working_qubits):
        raise InputError(
            f"{qubit_count} qubits do not fit on {chip.name}: "
            f"the widest circuit that would has {len(chip.working_qubits)}"
        )


def select_best_qubits(chip: Chip, qubit_count: int | None) -> list[int]:
    """Return the ``qubit_count`` working qubits that remain after repeatedly dropping the worst, or all for None.

    Qubits are ranked by their cost plus that of their couplers to the remaining qubits.
    """
    qubit_costs = compute_qubit_costs(chip)
    qubit_count = len(qubit_costs) if qubit_count is None else check_integer("qubits", qubit_count)
    _check_width(chip, qubit_count)
    neighbor_costs: dict[int, dict[int, float]] = {physical_qubit: {} for physical_qubit in qubit_costs}
    for (a, b), cost in compute_coupler_costs(chip).items():
        neighbor_costs[a][b] = cost
        neighbor_costs[b][a] = cost

    def compute_total_cost(physical_qubit: int) -> float:
        return qubit_costs[physical_qubit] + _compute_connection_cost(list(neighbor_costs[physical_qubit].values()))

    while len(neighbor_costs) > qubit_count:
        worst_qubit = max(neighbor_costs, key=compute_total_cost)
        for neighbor in neighbor_costs.pop(worst_qubit):
            del neighbor_costs[neighbor][worst_qubit]
    return sorted(neighbor_costs)


def _compute_connection_cost(costs: list[float]) -> float:
    """Return the mean of one qubit's coupler ``costs``, with a penalty for having fewer than two."""
    if not costs:
        return ISOLATED_PENALTY
    if len(costs) == 1:
        return costs[0] + SINGLE_COUPLER_PENALTY
    return float(np.mean(costs))


@lru_cache(maxsize=LAYOUT_CACHE_SIZE)
def find_layout(
    chip: Chip, qubit_count: int, pairs: tuple[QubitPair, ...], pinned_layout: tuple[int, ...] = ()
) -> tuple[int, ...]:
    """Choose a physical qubit for each qubit of a circuit, such that every two-qubit gate has a working coupler.

    Args:
        chip: The chip to map the circuit onto.
        qubit_count: The number of qubits in the circuit.
        pairs: The pairs of the circuit's qubits that share a gate.
        pinned_layout: A layout to validate and return. If it is empty, physical qubits are chosen for low cost.

    Returns:
        The physical qubit of each qubit, in the circuit's order.

    Raises:
        InputError: If the circuit is too wide, needs SWAPs, or is pinned to a qubit or coupler that is not working.
    """
    if pinned_layout:
        _check_pinned_layout(chip, qubit_count, pairs, pinned_layout)
        return pinned_layout
    mapping = _map_coupled_qubits(chip, qubit_count, pairs)
    if mapping is None:
        raise _build_embedding_error(chip)
    _check_width(chip, qubit_count)

    qubit_costs = compute_qubit_costs(chip)
    free_qubits = set(qubit_costs) - set(mapping.values())
    qubits_by_cost = sorted(free_qubits, key=lambda physical_qubit: qubit_costs[physical_qubit])
    uncoupled_qubits = [qubit for qubit in range(qubit_count) if qubit not in mapping]
    mapping.update(zip(uncoupled_qubits, qubits_by_cost, strict=False))
    return tuple(mapping[qubit] for qubit in range(qubit_count))


def _check_pinned_layout(
    chip: Chip, qubit_count: int, pairs: tuple[QubitPair, ...], pinned_layout: tuple[int, ...]
) -> None:
    """Raise ``InputError`` if ``pinned_layout`` repeats a qubit, or needs a qubit or coupler that is not working."""
    distinct_qubits = set(pinned_layout)
    if len(distinct_qubits) != qubit_count or not distinct_qubits.issubset(chip.working_qubits):
        raise InputError(
            f"the circuit's layout is not {qubit_count} different working qubits of {chip.name}, got {pinned_layout}"
        )
    for a, b in pairs:
        if sort_pair(pinned_layout[a], pinned_layout[b]) not in chip.working_couplers:
            raise InputError(
                f"the layout needs coupler {pinned_layout[a]}-{pinned_layout[b]}, which is not working on {chip.name}"
            )


def find_longest_path(chip: Chip) -> list[int]:
    """Return the physical qubits of the longest chain of working couplers that the search finds, in order."""
    return find_best_path(compute_qubit_costs(chip), compute_coupler_costs(chip), None)


def _build_embedding_error(chip: Chip) -> InputError:
    """Return the error for a circuit that does not embed. It names the widest circuits that do."""
    return InputError(
        f"the circuit does not embed in the working couplers of {chip.name} without SWAPs. The widest chain that "
        f"would has {len(find_longest_path(chip))} qubits; "
        "the hardware_chain family goes further by adding branches, and "
        f"hardware_native reaches {len(chip.working_qubits)}"
    )


def _map_coupled_qubits(chip: Chip, qubit_count: int, pairs: tuple[QubitPair, ...]) -> QubitMapping | None:
    """Return physical qubits for the qubits that appear in ``pairs``, or None if the search finds none.

    Chains are mapped to the chip's cheapest path. Other graphs use a VF2 search, which is not exhaustive.
    """
    if not pairs:
        return {}
    coupled_qubits = sorted({qubit for pair in pairs for qubit in pair})
    circuit_graph = _build_graph(coupled_qubits, list(pairs))
    chain = _order_as_chain(circuit_graph)
    if chain is not None:
        path = find_best_path(compute_qubit_costs(chip), compute_coupler_costs(chip), len(chain))
        if path:
            return dict(zip(chain, path, strict=True))
        # One chain needs one path. Several chains may still fit on separate paths.
        if rx.is_connected(circuit_graph):
            return None
    _check_width(chip, qubit_count)
    return _find_embedding(chip, circuit_graph, pairs)


def _build_graph(qubits: list[int], pairs: list[QubitPair]) -> rx.PyGraph:
    """Return a graph with ``pairs`` as edges. Nodes are numbered from 0, and ``graph[node]`` is a node's qubit."""
    graph = rx.PyGraph()
    node_indices = dict(zip(qubits, graph.add_nodes_from(qubits), strict=True))
    graph.add_edges_from_no_data([(node_indices[a], node_indices[b]) for a, b in pairs])
    return graph


def _order_as_chain(graph: rx.PyGraph) -> list[int] | None:
    """Return the qubits in an order in which every edge joins neighbors, or None if the graph has a branch or a ring.

    Separate chains are concatenated.
    """
    if any(graph.degree(node) > 2 for node in graph.node_indices()):
        return None
    ends = [node for node in graph.node_indices() if graph.degree(node) < 2]
    order: list[int] = []
    visited: set[int] = set()
    for end in ends:
        if end not in visited:
            following_nodes = [node for _, node in rx.dfs_edges(graph, end)]
            order += [end, *following_nodes]
            visited.update([end, *following_nodes])
    if len(order) != len(graph):  # A ring has no end, so its nodes were not visited.
        return None
    return [graph[node] for node in order]


def find_chain_order(qubit_count: int, pairs: list[QubitPair]) -> list[int] | None:
    """Return all qubits in an order in which each of ``pairs`` joins neighbors, or None if there is no such order."""
    return _order_as_chain(_build_graph(list(range(qubit_count)), pairs))


def _find_embedding(chip: Chip, circuit_graph: rx.PyGraph, pairs: tuple[QubitPair, ...]) -> QubitMapping | None:
    """Return the cheapest of the first embeddings that VF2 finds, or None if it finds none."""
    qubit_costs = compute_qubit_costs(chip)
    pair_costs = compute_coupler_costs(chip)
    qubits_by_cost = sorted(qubit_costs, key=lambda physical_qubit: qubit_costs[physical_qubit])
    chip_graph = _build_graph(qubits_by_cost, list(pair_costs))
    matches = rx.vf2_mapping(
        chip_graph, circuit_graph, subgraph=True, induced=False, id_order=False, call_limit=MAX_EMBEDDING_CALLS
    )
    embeddings = []
    for match in islice(matches, MAX_EMBEDDINGS):
        embeddings.append({circuit_graph[node]: chip_graph[chip_node] for chip_node, node in match.items()})

    def compute_cost(mapping: QubitMapping) -> float:
        coupler_cost = sum(pair_costs[sort_pair(mapping[a], mapping[b])] for a, b in pairs)
        qubit_cost = sum(qubit_costs[physical_qubit] for physical_qubit in mapping.values())
        return coupler_cost + qubit_cost

    return min(embeddings, key=compute_cost, default=None)


def find_branched_chain(
    chip: Chip, qubit_count: int
) -> tuple[list[int], tuple[list[QubitPair], list[QubitPair]], list[int]]:
    """Find the best chain of ``qubit_count`` qubits, or else add as few branches as possible to the longest chain.

    The circuit's qubits are numbered along the chain, and then in the order in which they were added.

    Returns:
        The physical qubit of each circuit qubit; the coupled pairs as two sets, which alternate along every unbranched
        part; and the qubits that are in more than two pairs.

    Raises:
        InputError: If the working couplers around the longest chain do not reach that many qubits.
    """
    qubit_costs = compute_qubit_costs(chip)
    pair_costs = compute_coupler_costs(chip)
    layout = list(find_best_path(qubit_costs, pair_costs, qubit_count) or find_longest_path(chip))
    chain_edges = list(pairwise(range(len(layout))))
    matchings = (chain_edges[0::2], chain_edges[1::2])

    def list_parities(qubit: int) -> list[int]:
        return [parity for parity, edges in enumerate(matchings) for edge in edges if qubit in edge]

    def rank_extension(extension: QubitPair) -> tuple[bool, float]:
        parent, physical_qubit = extension
        is_branch = len(list_parities(layout.index(parent))) > 1
        return is_branch, qubit_costs[physical_qubit] + pair_costs[sort_pair(parent, physical_qubit)]

    directed_pairs = [directed_pair for pair in pair_costs for directed_pair in (pair, pair[::-1])]
    while len(layout) < qubit_count:
        extensions = [(a, b) for a, b in directed_pairs if a in layout and b not in layout]
        if not extensions:
            raise InputError(f"the working couplers of {chip.name} connect {len(layout)} qubits, not {qubit_count}")
        physical_parent, physical_qubit = min(extensions, key=rank_extension)
        parent = layout.index(physical_parent)
        parity = 1 if list_parities(parent) == [0] else 0
        matchings[parity].append((parent, len(layout)))
        layout.append(physical_qubit)
    return layout, matchings, [qubit for qubit in range(qubit_count) if len(list_parities(qubit)) > 2]
