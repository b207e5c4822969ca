"""The engine that evaluates Pauli graphs: a forward pass for values and a backward pass for derivatives.

Its lanes hold sixteen rows of one term, or for very few rows sixteen terms of one graph. Results are bit-identical.
"""

from typing import NamedTuple, Self, override

import numpy as np

from qnngp_pl.circuits.measured_circuit import MeasuredCircuit
from qnngp_pl.simulation.cost_constants import EDGES_PER_ANGLE, EDGES_PER_LINK, STEPS_PER_EDGE
from qnngp_pl.simulation.engine import Engine, compute_term_coefficients
from qnngp_pl.simulation.jit.decorators import jit_cached, jit_inline
from qnngp_pl.simulation.jit.parallel import run_in_parallel
from qnngp_pl.simulation.jit.simd import (
    LANE_COUNT,
    TILE_COLUMN_COUNT,
    Lanes,
    allocate_lanes,
    broadcast,
    count_blocks,
    fill_trig_table,
    load,
    store,
)
from qnngp_pl.simulation.pauli.graph import PauliGraph
from qnngp_pl.simulation.term_groups import TermGroup


class SharedGraph(NamedTuple):
    """The terms that share one graph, and differ only in the angles that they feed it.

    Attributes:
        graph: The shared graph.
        terms: Indices into the measured circuit's words; shape (terms,).
        columns: The column that each term reads for each of ``graph.gates``; shape (terms, gates). A noise gate's
            column lies past the angles.
        entries: The Jacobian entry of each of those columns, or -1 if it is not differentiated.
    """

    graph: PauliGraph
    terms: np.ndarray
    columns: np.ndarray
    entries: np.ndarray

    @classmethod
    def from_group(cls, measured_circuit: MeasuredCircuit, group: TermGroup, graph: PauliGraph) -> Self:
        """Link the ``graph`` of a ``group`` to its terms."""
        return cls(
            graph,
            group.terms,
            group.columns[:, graph.gates],
            group.find_jacobian_entries(measured_circuit, graph.gates),
        )


class _ConcatenatedGraphs(NamedTuple):
    """The arrays of several graphs, concatenated.

    Attributes:
        offsets: As in ``PauliGraph``, but counting the edges of all graphs. Unsigned, which avoids numba's check for a
            negative index.
        sources: As in ``PauliGraph``, numbered within each graph.
        factors: As in ``PauliGraph``, numbered within each graph.
        constants: As in ``PauliGraph``.
    """

    offsets: np.ndarray
    sources: np.ndarray
    factors: np.ndarray
    constants: np.ndarray


class _TermTable(NamedTuple):
    """Per-term arrays for the compiled functions. A *link* joins one gate of a term's graph to an angle column.

    Attributes:
        first_offsets: Where each term's graph starts in ``_ConcatenatedGraphs.offsets``.
        last_nodes: The node that holds its result.
        first_links: Where its links start.
        gate_counts: The number of its links.
        observable_indices: The observable that it adds to.
        coefficients: Its coefficient in that observable.
        link_columns: The column that each link reads.
        link_entries: The Jacobian entry that each link adds to, or -1.
    """

    first_offsets: np.ndarray
    last_nodes: np.ndarray
    first_links: np.ndarray
    gate_counts: np.ndarray
    observable_indices: np.ndarray
    coefficients: np.ndarray
    link_columns: np.ndarray
    link_entries: np.ndarray


class _GraphScratch(NamedTuple):
    """One thread's working memory, in arrays of shape (n, LANE_COUNT). An *adjoint* is a derivative of the term.

    Attributes:
        trig: The cosine and sine of every column, followed by the noise gates' factors.
        factors: The factors of the current term's graph.
        factor_adjoints: The adjoint of each factor.
        nodes: The value of each node.
        node_adjoints: The adjoint of each node. Between terms, all but that of node 0 are zero.
        results: The block's observables, followed by its Jacobian entries.
    """

    trig: np.ndarray
    factors: np.ndarray
    factor_adjoints: np.ndarray
    nodes: np.ndarray
    node_adjoints: np.ndarray
    results: np.ndarray


@jit_inline
def _gather_factors(table: _TermTable, term: int, scratch: _GraphScratch) -> None:
    """Copy the cosines and sines that ``term`` reads into the order of its graph's factors."""
    first_link = table.first_links[term]
    gate_count = table.gate_counts[term]
    for gate in range(gate_count):
        column = table.link_columns[first_link + gate]
        store(scratch.factors, 2 * gate, load(scratch.trig, 2 * column))
        store(scratch.factors, 2 * gate + 1, load(scratch.trig, 2 * column + 1))
    store(scratch.factors, 2 * gate_count, 1.0)


@jit_inline
def _run_forward_pass(graphs: _ConcatenatedGraphs, table: _TermTable, term: int, scratch: _GraphScratch) -> None:
    """Evaluate every node of the term's graph."""
    offsets, sources, factors, constants = graphs
    first_offset = table.first_offsets[term]
    last_node = table.last_nodes[term]
    for previous_node in range(last_node):
        offset = first_offset + previous_node
        total = broadcast((0.0,))
        for edge in range(offsets[np.uint64(offset)], offsets[np.uint64(offset + 1)]):
            total = total + load(scratch.factors, factors[edge]) * constants[edge] * load(scratch.nodes, sources[edge])
        store(scratch.nodes, previous_node + 1, total)


@jit_inline
def _add_value(table: _TermTable, term: int, value: Lanes, scratch: _GraphScratch) -> None:
    observable_index = table.observable_indices[term]
    store(scratch.results, observable_index, load(scratch.results, observable_index) + value * table.coefficients[term])


@jit_inline
def _run_backward_pass(graphs: _ConcatenatedGraphs, table: _TermTable, term: int, scratch: _GraphScratch) -> None:
    """Backpropagate from the last node, and overwrite each cosine's adjoint with that of its angle."""
    offsets, sources, factors, constants = graphs
    node_adjoints = scratch.node_adjoints
    factor_adjoints = scratch.factor_adjoints
    first_offset = table.first_offsets[term]
    last_node = table.last_nodes[term]
    for factor in range(2 * table.gate_counts[term] + 1):
        store(factor_adjoints, factor, 0.0)
    for previous_node in range(last_node - 1, -1, -1):
        offset = first_offset + previous_node
        adjoint = load(node_adjoints, previous_node + 1)
        store(node_adjoints, previous_node + 1, 0.0)
        for edge in range(offsets[np.uint64(offset)], offsets[np.uint64(offset + 1)]):
            scaled = adjoint * constants[edge]
            source = sources[edge]
            factor = factors[edge]
            store(node_adjoints, source, load(node_adjoints, source) + scaled * load(scratch.factors, factor))
            store(factor_adjoints, factor, load(factor_adjoints, factor) + scaled * load(scratch.nodes, source))
    for gate in range(table.gate_counts[term]):
        sine_contribution = load(scratch.factors, 2 * gate) * load(factor_adjoints, 2 * gate + 1)
        cosine_contribution = load(scratch.factors, 2 * gate + 1) * load(factor_adjoints, 2 * gate)
        store(factor_adjoints, 2 * gate, sine_contribution - cosine_contribution)


@jit_inline
def _accumulate_term_across_rows(
    graphs: _ConcatenatedGraphs, table: _TermTable, term: int, observable_count: int, scratch: _GraphScratch
) -> None:
    """Accumulate ``term`` for 16 rows, with its derivatives if ``scratch.results`` has rows for them."""
    _gather_factors(table, term, scratch)
    _run_forward_pass(graphs, table, term, scratch)
    _add_value(table, term, load(scratch.nodes, table.last_nodes[term]), scratch)
    if len(scratch.results) > observable_count:
        store(scratch.node_adjoints, table.last_nodes[term], table.coefficients[term])
        _run_backward_pass(graphs, table, term, scratch)
        for gate in range(table.gate_counts[term]):
            entry = table.link_entries[table.first_links[term] + gate]
            if entry >= 0:
                derivative = load(scratch.factor_adjoints, 2 * gate)
                store(
                    scratch.results,
                    observable_count + entry,
                    load(scratch.results, observable_count + entry) + derivative,
                )


@jit_inline
def _accumulate_terms_for_row(
    graphs: _ConcatenatedGraphs, table: _TermTable, first_term: int, observable_count: int, scratch: _GraphScratch
) -> int:
    """Accumulate up to 16 terms of one graph for a single row, and return the index of the next term."""
    stop = first_term + 1
    while (
        stop < min(first_term + LANE_COUNT, len(table.observable_indices))
        and table.first_offsets[stop] == table.first_offsets[first_term]
    ):
        stop += 1
    gate_count = table.gate_counts[first_term]
    last_node = table.last_nodes[first_term]
    for term in range(first_term, stop):
        for gate in range(gate_count):
            column = table.link_columns[table.first_links[term] + gate]
            scratch.factors[2 * gate, term - first_term] = scratch.trig[2 * column, 0]
            scratch.factors[2 * gate + 1, term - first_term] = scratch.trig[2 * column + 1, 0]
    store(scratch.factors, 2 * gate_count, 1.0)
    _run_forward_pass(graphs, table, first_term, scratch)
    for term in range(first_term, stop):
        _add_value(table, term, broadcast((scratch.nodes[last_node, term - first_term],)), scratch)
    if len(scratch.results) > observable_count:
        for term in range(first_term, stop):
            scratch.node_adjoints[last_node, term - first_term] = table.coefficients[term]
        _run_backward_pass(graphs, table, first_term, scratch)
        for term in range(first_term, stop):
            for gate in range(gate_count):
                entry = table.link_entries[table.first_links[term] + gate]
                if entry >= 0:
                    scratch.results[observable_count + entry, 0] += scratch.factor_adjoints[2 * gate, term - first_term]
    return stop


@jit_cached
def _add_lanes(results: np.ndarray, out: np.ndarray, first_row: int) -> None:
    """Add lane k of ``results`` to row ``first_row + k`` of ``out``, for the rows that exist."""
    column_count = out.shape[1]
    for start in range(0, column_count, TILE_COLUMN_COUNT):
        for lane in range(min(LANE_COUNT, len(out) - first_row)):
            for index in range(np.uint64(start), np.uint64(min(start + TILE_COLUMN_COUNT, column_count))):
                out[np.uint64(first_row + lane), index] += results[index, np.uint64(lane)]


@jit_cached
def _run_blocks(
    angles: np.ndarray,
    first_block: int,
    stop_block: int,
    graphs: _ConcatenatedGraphs,
    table: _TermTable,
    scratch: _GraphScratch,
    values: np.ndarray,
    derivatives: np.ndarray,
    is_across_terms: bool,
) -> None:
    """Accumulate all terms for a range of blocks of rows, or for a single row if ``is_across_terms``.

    Unused lanes of the last block repeat the last row.
    """
    observable_count = values.shape[1]
    entry_count = derivatives.shape[1]
    results = scratch.results
    rows = np.empty(LANE_COUNT, np.int64)
    for block in range(first_block, stop_block):
        for lane in range(LANE_COUNT):
            rows[lane] = min(block * LANE_COUNT + lane, len(angles) - 1)
        fill_trig_table(scratch.trig, angles, rows, False)
        for index in range(observable_count + entry_count):
            store(results, index, 0.0)
        store(scratch.nodes, 0, 1.0)
        term = 0
        while term < len(table.observable_indices):
            if is_across_terms:
                term = _accumulate_terms_for_row(graphs, table, term, observable_count, scratch)
            else:
                _accumulate_term_across_rows(graphs, table, term, observable_count, scratch)
                term += 1
        _add_lanes(results[:observable_count], values, block * LANE_COUNT)
        _add_lanes(results[observable_count:], derivatives, block * LANE_COUNT)


def _compute_start_offsets(lengths: list[int] | np.ndarray) -> np.ndarray:
    """Return the start offset of each segment when segments of these ``lengths`` are concatenated."""
    return np.cumsum(lengths) - lengths


def _concatenate_graphs(graphs: list[PauliGraph]) -> _ConcatenatedGraphs:
    first_edges = _compute_start_offsets([len(graph.sources) for graph in graphs])
    offsets = [graph.offsets + first_edge for graph, first_edge in zip(graphs, first_edges, strict=True)]
    return _ConcatenatedGraphs(
        offsets=np.concatenate(offsets).astype(np.uint64),
        sources=np.concatenate([graph.sources for graph in graphs]),
        factors=np.concatenate([graph.factors for graph in graphs]),
        constants=np.concatenate([graph.constants for graph in graphs]),
    )


def _build_term_table(
    shared_graphs: list[SharedGraph], observable_indices: np.ndarray, coefficients: np.ndarray
) -> _TermTable:
    """Return the term table of ``shared_graphs``. The other arguments list the terms in the same order."""
    terms_per_graph = [len(shared_graph.terms) for shared_graph in shared_graphs]
    node_counts = np.array([shared_graph.graph.node_count for shared_graph in shared_graphs])
    gate_counts = np.repeat([len(shared_graph.graph.gates) for shared_graph in shared_graphs], terms_per_graph)
    return _TermTable(
        first_offsets=np.repeat(_compute_start_offsets(node_counts), terms_per_graph),
        last_nodes=np.repeat(node_counts - 1, terms_per_graph),
        first_links=_compute_start_offsets(gate_counts),
        gate_counts=gate_counts,
        observable_indices=observable_indices,
        coefficients=coefficients,
        link_columns=np.concatenate([shared_graph.columns.ravel() for shared_graph in shared_graphs]),
        link_entries=np.concatenate([shared_graph.entries.ravel() for shared_graph in shared_graphs]),
    )


class PauliPropagationEngine(Engine):
    """The engine for the terms in ``shared_graphs``. It supports noise and any circuit width."""

    def __init__(self, measured_circuit: MeasuredCircuit, shared_graphs: list[SharedGraph]) -> None:
        terms = np.concatenate([shared_graph.terms for shared_graph in shared_graphs])
        self._graphs = _concatenate_graphs([shared_graph.graph for shared_graph in shared_graphs])
        self._table = _build_term_table(
            shared_graphs,
            measured_circuit.observables.observable_indices[terms],
            compute_term_coefficients(measured_circuit)[terms],
        )
        self._survival_factors = 1 - np.array(measured_circuit.circuit.noise_rates)
        self._edge_count = sum(
            len(shared_graph.graph.sources) * len(shared_graph.terms) for shared_graph in shared_graphs
        )
        self._edge_count_across_terms = sum(
            len(shared_graph.graph.sources) * count_blocks(len(shared_graph.terms)) for shared_graph in shared_graphs
        )
        self._max_node_count = max(shared_graph.graph.node_count for shared_graph in shared_graphs)
        self._max_factor_count = 2 * max(len(shared_graph.graph.gates) for shared_graph in shared_graphs) + 1

    @override
    def accumulate_results(self, angles: np.ndarray, values: np.ndarray, derivatives: np.ndarray) -> None:
        """Accumulate the terms' contributions, running blocks of rows in parallel."""
        row_count, column_count = angles.shape

        result_count = values.shape[1] + derivatives.shape[1]
        row_overhead = EDGES_PER_ANGLE * column_count + EDGES_PER_LINK * len(self._table.link_columns)
        cost_across_terms = row_count * (self._edge_count_across_terms + row_overhead)
        block_cost = self._edge_count + EDGES_PER_ANGLE * column_count
        if cost_across_terms < block_cost:
            scratch = self._allocate_scratch(column_count, result_count)
            for row in (slice(start, start + 1) for start in range(row_count)):
                _run_blocks(angles[row], 0, 1, self._graphs, self._table, scratch, values[row], derivatives[row], True)
            return

        def run_blocks(first_block: int, stop_block: int) -> None:
            scratch = self._allocate_scratch(column_count, result_count)
            _run_blocks(angles, first_block, stop_block, self._graphs, self._table, scratch, values, derivatives, False)

        steps_per_block = STEPS_PER_EDGE * block_cost
        run_in_parallel(count_blocks(row_count), steps_per_block, run_blocks)

    def _allocate_scratch(self, column_count: int, result_count: int) -> _GraphScratch:
        trig = allocate_lanes(2 * (column_count + len(self._survival_factors)))
        trig[2 * column_count :: 2] = self._survival_factors[:, None]
        return _GraphScratch(
            trig=trig,
            factors=allocate_lanes(self._max_factor_count),
            factor_adjoints=allocate_lanes(self._max_factor_count),
            nodes=allocate_lanes(self._max_node_count),
            node_adjoints=allocate_lanes(self._max_node_count),
            results=allocate_lanes(result_count),
        )
