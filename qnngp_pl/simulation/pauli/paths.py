"""The output as a trigonometric polynomial of the weights.

Each weight is the angle of one gate, so the output is::

    f(w, x) = Σ_v c_v(x) Π_i t_i,    with t_i one of 1, cos(w_i) and sin(w_i).

A *path* v is one choice of every t_i, and its *degree* is the number of them that are not 1. A path is known by its
*key*: the sum of a random 64-bit number for each factor that is not 1. Multiplying a path by a factor then adds to its
key, and equal paths of different terms have equal keys.

The paths come from the Pauli graphs in three steps. ``_expand_graph`` determines, once per graph, which paths
merge at each node. ``_compute_path_keys`` traverses that expansion to find the paths that several terms share.
``_compute_path_coefficients`` traverses it again for each set of inputs.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from qnngp_pl.circuits.measured_circuit import MeasuredCircuit
from qnngp_pl.simulation import engine
from qnngp_pl.simulation.cost_constants import PATH_COEFFICIENT_SECONDS, PATH_PRODUCT_SECONDS, PATH_SECONDS
from qnngp_pl.simulation.pauli.cost import compute_edge_bound
from qnngp_pl.simulation.pauli.engine import SharedGraph
from qnngp_pl.simulation.pauli.graph import compile_graph
from qnngp_pl.simulation.term_groups import group_terms
from qnngp_pl.utils.caching import cache_on_first_argument
from qnngp_pl.utils.rng import RandomStream

MAX_PATHS = 6_000_000
"""Maximum path count of all terms together. Above it, kernels are sampled."""

MAX_PROPAGATED_PATHS = 5_000_000
"""Maximum number of paths propagated along all edges of a graph, each with an index. Above it, kernels are sampled."""

MAX_CONE_EDGES = 200_000
"""Maximum edge bound of a graph whose paths are enumerated. Each node takes a few Python calls."""


CHUNK_BYTES = 4_000_000
"""The size of the largest node's coefficients in one chunk of terms. Several nodes are in memory at once."""

UNSHARED = -1
"""Sentinel row index for a path that only one term has."""


class PathChunk(NamedTuple):
    """A chunk of a network's Pauli paths, evaluated at a batch of inputs.

    Attributes:
        coefficients: ``c_v(x)`` in shape (paths, inputs), for each output that has these paths.
        degrees: The number of factors of each path that are not 1; shape (paths,).
    """

    coefficients: dict[int, np.ndarray]
    degrees: np.ndarray


class _PathExpansion(NamedTuple):
    """The index tables that propagate paths through a Pauli graph.

    Attributes:
        shared_graph: The graph, and the terms that share it.
        target_rows: For each edge, the row of its target node for each path of its source node.
        path_counts: For each node, its number of paths.
        last_use: For each node, the last node that reads it.
        degrees: The degree of each path of the last node, which is the result.
    """

    shared_graph: SharedGraph
    target_rows: list[np.ndarray]
    path_counts: list[int]
    last_use: np.ndarray
    degrees: np.ndarray


def _compute_factor_keys(columns: np.ndarray, weight_count: int) -> np.ndarray:
    """Return the key of each factor of a graph: 0 unless the factor is the cosine or sine of a weight.

    Args:
        columns: Rows of ``SharedGraph.columns``; shape (terms, gates).
        weight_count: The number of leading columns that are weights.

    Returns:
        Keys of shape (factors, terms).
    """
    constant_index = 2 * weight_count
    table = np.append(RandomStream(0).generate_row_keys(0, 2 * weight_count), np.uint64(0))
    cosines_and_sines = (2 * columns[:, :, None] + np.arange(2)).reshape(len(columns), -1)
    factor_indices = np.pad(cosines_and_sines, ((0, 0), (0, 1)), constant_values=constant_index)
    return table[np.minimum(factor_indices, constant_index)].T


def _expand_graph(shared_graph: SharedGraph, weight_count: int) -> _PathExpansion | None:
    """Return the expansion of a graph, from its first term, or None if it exceeds ``MAX_PROPAGATED_PATHS``."""
    graph = shared_graph.graph
    factor_keys = _compute_factor_keys(shared_graph.columns[:1], weight_count)[:, 0]
    keys = [np.zeros(1, np.uint64)]
    degrees = [np.zeros(1, np.int16)]
    target_rows: list[np.ndarray] = []
    last_use = np.zeros(graph.node_count, np.int64)
    propagated_count = 0
    for node in range(1, graph.node_count):
        incoming_keys = []
        incoming_degrees = []
        for edge in graph.get_edges(node):
            source = graph.sources[edge]
            factor_key = factor_keys[graph.factors[edge]]
            added_degree = 1 if factor_key else 0
            incoming_keys.append(keys[source] + factor_key)
            incoming_degrees.append(degrees[source] + added_degree)
            last_use[source] = node
        unique_keys, first_indices, rows = np.unique(
            np.concatenate(incoming_keys), return_index=True, return_inverse=True
        )
        keys.append(unique_keys)
        degrees.append(np.concatenate(incoming_degrees)[first_indices])
        edge_ends = np.cumsum([len(incoming) for incoming in incoming_keys])
        target_rows += np.split(rows, edge_ends[:-1])
        propagated_count += len(rows)
        if propagated_count > MAX_PROPAGATED_PATHS:
            return None
    path_counts = [len(node_keys) for node_keys in keys]
    return _PathExpansion(shared_graph, target_rows, path_counts, last_use, degrees[-1])


def _split_by_weight_pattern(shared_graphs: list[SharedGraph], weight_count: int) -> Iterator[SharedGraph]:
    """Split each of ``shared_graphs`` so that all terms of a part have weights in the same gates.

    An expansion distinguishes trainable from encoding rotations, and a graph does not.
    """
    for shared_graph in shared_graphs:
        _, pattern_indices = np.unique(shared_graph.columns < weight_count, axis=0, return_inverse=True)
        for pattern_index in range(pattern_indices.max() + 1):
            has_pattern = pattern_indices.ravel() == pattern_index
            yield SharedGraph(
                shared_graph.graph,
                shared_graph.terms[has_pattern],
                shared_graph.columns[has_pattern],
                shared_graph.entries[has_pattern],
            )


@cache_on_first_argument
def compute_max_edge_bound(measured_circuit: MeasuredCircuit) -> float:
    """Return the largest edge bound of the circuit's graphs, or the first that exceeds ``MAX_CONE_EDGES``."""
    max_bound = 0.0
    for group in group_terms(measured_circuit):
        max_bound = max(max_bound, compute_edge_bound(group.shape, group.paulis, group.width))
        if max_bound > MAX_CONE_EDGES:
            break
    return max_bound


def estimate_enumeration_seconds(path_count: float, input_count: int, pair_count: int) -> float:
    """Return the time to compute kernels by enumerating ``path_count`` paths, or infinity above ``MAX_PATHS``."""
    return (
        path_count * (PATH_SECONDS + PATH_COEFFICIENT_SECONDS * input_count + PATH_PRODUCT_SECONDS * pair_count)
        if path_count <= MAX_PATHS
        else np.inf
    )


def _expand_all_graphs(measured_circuit: MeasuredCircuit, weight_count: int) -> list[_PathExpansion] | None:
    """Return the expansions of all terms, or None if a graph or the path count exceeds its limit."""
    if compute_max_edge_bound(measured_circuit) > MAX_CONE_EDGES:
        return None
    shared_graphs = [
        SharedGraph.from_group(measured_circuit, group, compile_graph(group.shape, group.paulis, group.width))
        for group in group_terms(measured_circuit)
    ]
    expansions = []
    total_path_count = 0
    for shared_graph in _split_by_weight_pattern(shared_graphs, weight_count):
        expansion = _expand_graph(shared_graph, weight_count)
        if expansion is None:
            return None
        total_path_count += expansion.path_counts[-1] * len(shared_graph.terms)
        if total_path_count > MAX_PATHS:
            return None
        expansions.append(expansion)
    return expansions


_EdgeCallback = Callable[[int, np.ndarray, np.ndarray, bool], None]
"""A callback ``(edge, source, target, is_first)`` that propagates ``source`` into the zero-initialized ``target``."""


def _traverse_expansion(expansion: _PathExpansion, start: np.ndarray, propagate_edge: _EdgeCallback) -> np.ndarray:
    """Fill each node in turn with a row per path, from ``start`` at node 0, and return the last."""
    graph = expansion.shared_graph.graph
    nodes = {0: start}
    for node in range(1, graph.node_count):
        target = np.zeros((expansion.path_counts[node], *start.shape[1:]), start.dtype)
        edges = graph.get_edges(node)
        sources = graph.sources[edges.start : edges.stop].tolist()
        for edge, source in zip(edges, sources, strict=True):
            propagate_edge(edge, nodes[source], target, edge == edges.start)
        nodes[node] = target
        for source in set(sources):
            if expansion.last_use[source] == node:
                del nodes[source]
    return nodes[graph.node_count - 1]


def _compute_path_keys(expansion: _PathExpansion, weight_count: int) -> np.ndarray:
    """Return the key of every path of every term that shares the graph; shape (paths, terms)."""
    shared_graph = expansion.shared_graph
    factor_keys = _compute_factor_keys(shared_graph.columns, weight_count)

    def propagate_edge(edge: int, source: np.ndarray, target: np.ndarray, is_first: bool) -> None:
        target[expansion.target_rows[edge]] = source + factor_keys[shared_graph.graph.factors[edge]]

    return _traverse_expansion(expansion, np.zeros((1, len(shared_graph.terms)), np.uint64), propagate_edge)


def _compute_path_coefficients(
    expansion: _PathExpansion, column_factors: np.ndarray, columns: np.ndarray
) -> np.ndarray:
    """Return the coefficient of every path of some words that share the graph.

    Args:
        expansion: The graph's expansion.
        column_factors: The result of ``PathSum._compute_column_factors``; shape (columns, 2, inputs).
        columns: The words' rows of ``SharedGraph.columns``; shape (terms, gates).

    Returns:
        Shape (paths, terms, inputs).
    """
    graph = expansion.shared_graph.graph
    term_count = len(columns)
    input_count = column_factors.shape[2]
    one = np.ones((1, term_count, input_count))
    cosines_and_sines = column_factors[columns].transpose(1, 2, 0, 3).reshape(-1, term_count, input_count)
    factors = np.concatenate([cosines_and_sines, one])

    def propagate_edge(edge: int, source: np.ndarray, target: np.ndarray, is_first: bool) -> None:
        incoming = source * (factors[graph.factors[edge]] * graph.constants[edge])
        if is_first:
            target[expansion.target_rows[edge]] = incoming
        else:
            target[expansion.target_rows[edge]] += incoming

    return _traverse_expansion(expansion, one, propagate_edge)


def _find_repeated_keys(keys: list[np.ndarray]) -> np.ndarray:
    """Return the sorted keys that occur more than once across all arrays in ``keys``."""
    no_keys = np.zeros(0, np.uint64)
    unique_keys, counts = np.unique(np.concatenate([no_keys, *map(np.ravel, keys)]), return_counts=True)
    return unique_keys[counts > 1]


def _find_shared_rows(shared_keys: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Return the index of each key in the sorted ``shared_keys``, or ``UNSHARED``."""
    return np.where(np.isin(keys, shared_keys), np.searchsorted(shared_keys, keys), UNSHARED)


class PathSum:
    """The Pauli paths of a measured circuit's outputs.

    Args:
        measured_circuit: The circuit and its observables.
        weight_count: The number of leading columns that are weights. The other columns hold data angles.

    Attributes:
        is_feasible: Whether the paths can be listed: the graphs are small, and the paths are not too many.
        path_count: The number of different paths.
    """

    def __init__(self, measured_circuit: MeasuredCircuit, weight_count: int) -> None:
        self._measured_circuit = measured_circuit
        self._weight_count = weight_count
        expansions = _expand_all_graphs(measured_circuit, weight_count)
        self.is_feasible = expansions is not None
        self._expansions = expansions or []
        keys = [_compute_path_keys(expansion, weight_count) for expansion in self._expansions]
        shared_keys = _find_repeated_keys(keys)
        self._shared_count = len(shared_keys)
        self._shared_rows = [_find_shared_rows(shared_keys, graph_keys) for graph_keys in keys]
        self.path_count = self._shared_count + sum(int(np.sum(rows == UNSHARED)) for rows in self._shared_rows)

    def iterate_paths(self, data_angles: np.ndarray) -> Iterator[PathChunk]:
        """Yield each path once, in chunks. Paths that several terms share come last, summed.

        The chunks depend on the number of inputs, but the order of the paths does not.

        Args:
            data_angles: The columns after the weights; shape (inputs, data columns).

        Raises:
            ValueError: If the path sum is not ``is_feasible``.
        """
        if not self.is_feasible:
            raise ValueError(
                f"the Pauli paths cannot be listed: they exceed {MAX_PATHS:,} paths in total, or "
                f"{MAX_CONE_EDGES:,} edges or {MAX_PROPAGATED_PATHS:,} propagated paths in one graph. Use fewer layers"
            )
        output_count = self._measured_circuit.observables.observable_count
        shared_coefficients = np.zeros((output_count, self._shared_count, len(data_angles)))
        shared_degrees = np.zeros(self._shared_count, np.int16)
        for output, coefficients, degrees, rows in self._iterate_chunks(data_angles):
            is_shared = rows != UNSHARED
            if is_shared.any():
                np.add.at(shared_coefficients[output], rows[is_shared], coefficients[is_shared])
                shared_degrees[rows[is_shared]] = degrees[is_shared]
                coefficients, degrees = coefficients[~is_shared], degrees[~is_shared]
            yield PathChunk({output: coefficients}, degrees)
        if self._shared_count:
            yield PathChunk(dict(enumerate(shared_coefficients)), shared_degrees)

    def _iterate_chunks(self, data_angles: np.ndarray) -> Iterator[tuple[int, np.ndarray, np.ndarray, np.ndarray]]:
        """Yield the output index and the paths' coefficients, degrees and shared rows for each chunk of terms."""
        input_count = len(data_angles)
        column_factors = self._compute_column_factors(data_angles)
        for expansion, shared_rows in zip(self._expansions, self._shared_rows, strict=True):
            shared_graph = expansion.shared_graph
            bytes_per_term = column_factors.itemsize * max(expansion.path_counts) * input_count
            terms_per_chunk = max(1, CHUNK_BYTES // bytes_per_term)
            outputs = self._measured_circuit.observables.observable_indices[shared_graph.terms]
            for output in np.unique(outputs).tolist():
                members = np.flatnonzero(outputs == output)
                for term_indices in np.split(members, range(terms_per_chunk, len(members), terms_per_chunk)):
                    columns = shared_graph.columns[term_indices]
                    by_term = _compute_path_coefficients(expansion, column_factors, columns).transpose(1, 0, 2)
                    terms = shared_graph.terms[term_indices]
                    term_coefficients = engine.compute_term_coefficients(self._measured_circuit)[terms, None, None]
                    coefficients = np.multiply(by_term, term_coefficients, order="C").reshape(-1, input_count)
                    yield (
                        output,
                        coefficients,
                        np.tile(expansion.degrees, len(term_indices)),
                        shared_rows[:, term_indices].T.ravel(),
                    )

    def _compute_column_factors(self, data_angles: np.ndarray) -> np.ndarray:
        """Return the two factors of each column in a coefficient; shape (columns and noise rates, 2, inputs).

        A data angle gives its cosine and sine, and noise its survival probability. A weight gives 1, since its cosine
        and sine belong to the path.
        """
        input_count, data_column_count = data_angles.shape
        rates = np.array(self._measured_circuit.circuit.noise_rates)
        first_noise_column = self._weight_count + data_column_count
        factors = np.ones((first_noise_column + len(rates), 2, input_count))
        factors[self._weight_count : first_noise_column, 0] = np.cos(data_angles.T)
        factors[self._weight_count : first_noise_column, 1] = np.sin(data_angles.T)
        factors[first_noise_column:, 0] = 1 - rates[:, None]
        return factors
