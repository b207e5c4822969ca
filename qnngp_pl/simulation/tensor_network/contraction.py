"""A tensor network and its tree as a flat program, which runs forwards for the value and backwards for derivatives.

Each step is ``C[b, m, n] = Σ_k A[b, m, k] B[b, n, k]``, where each letter stands for some indices. A tensor is read by
just one step, so it is written straight in the order that this step reads. Going backwards, each tensor is replaced
by the value's derivative with respect to it, its *adjoint*.

An *item* is one set of factors for the network's gates. Small networks run sixteen items at a time. Otherwise one runs
at a time, and its large steps are matrix products.
"""

from typing import NamedTuple

import numpy as np

from qnngp_pl.simulation.cost_constants import (
    CONTRACTION_COST_PER_STEP,
    CONTRACTION_UNIT_SECONDS,
    LANE_SECONDS_PER_ENTRY,
    LANE_SECONDS_PER_PRODUCT,
)
from qnngp_pl.simulation.jit.decorators import jit_cached, jit_inline
from qnngp_pl.simulation.jit.parallel import run_in_parallel
from qnngp_pl.simulation.jit.simd import LANE_COUNT, Lanes, allocate_lanes, count_blocks, load, store
from qnngp_pl.simulation.tensor_network.contraction_order import ContractionTree
from qnngp_pl.simulation.tensor_network.network import NO_FACTORS, LeafTensor

ENTRY_BYTES = 16
"""The size of a complex number."""

MAX_BYTES_PER_THREAD = 2**27
"""A larger network is allocated once instead of per thread, and BLAS parallelizes its steps."""

MIN_BLAS_PRODUCTS = 256
"""Minimum number of products per batch index for which a step uses BLAS."""

MAX_LANE_ENTRIES = 2**16
"""Maximum entry count for running items in lanes. Sixteen such networks take 16 MB and fit in the CPU cache."""


class _ContractionProgram(NamedTuple):
    """The arrays that the kernels read. Addresses count complex entries, and the leaves come first.

    Attributes:
        steps: For each step: the addresses of A, B and C; the sizes of b, m, n and k; and where its offsets begin.
        offsets: For each step, what each value of b, then of m, then of n adds to the address in C.
        parts: ``LeafTensor.parts`` for each of the leaves' entries; shape (entries, 3).
        gates: The pair of factors that each of those entries takes. The last pair is zero.
    """

    steps: np.ndarray
    offsets: np.ndarray
    parts: np.ndarray
    gates: np.ndarray


@jit_inline
def _get_step(program: _ContractionProgram, step: int) -> tuple[int, ...]:
    """Return row ``step`` of ``program.steps`` as a tuple."""
    row = program.steps
    return (
        row[step, 0],
        row[step, 1],
        row[step, 2],
        row[step, 3],
        row[step, 4],
        row[step, 5],
        row[step, 6],
        row[step, 7],
    )


@jit_inline
def _get_offset(program: _ContractionProgram, position: int) -> int:
    return program.offsets[np.uint64(position)]


@jit_inline
def _contract_forward(program: _ContractionProgram, step: int, tensors: np.ndarray, zero: Lanes) -> None:
    """Write the result C of ``step`` to ``tensors``, from its operands A and B."""
    a, b, c, batch_count, row_count, column_count, inner_size, table_start = _get_step(program, step)
    for batch in range(batch_count):
        for row in range(row_count):
            left = 2 * (a + (batch * row_count + row) * inner_size)
            start = (
                c + _get_offset(program, table_start + batch) + _get_offset(program, table_start + batch_count + row)
            )
            for column in range(column_count):
                right = 2 * (b + (batch * column_count + column) * inner_size)
                re = zero
                im = zero
                for k in range(0, 2 * inner_size, 2):
                    re = re + load(tensors, left + k) * load(tensors, right + k)
                    im = im + load(tensors, left + k) * load(tensors, right + k + 1)
                    re = re - load(tensors, left + k + 1) * load(tensors, right + k + 1)
                    im = im + load(tensors, left + k + 1) * load(tensors, right + k)
                target = 2 * (start + _get_offset(program, table_start + batch_count + row_count + column))
                store(tensors, target, re)
                store(tensors, target + 1, im)


@jit_inline
def _contract_backward(
    program: _ContractionProgram, step: int, tensors: np.ndarray, buffer: np.ndarray, zero: Lanes
) -> None:
    """Overwrite the operands A and B of ``step`` with their adjoints.

    A is overwritten entry by entry. B's adjoint is accumulated in ``buffer``, since B is read until the end.
    """
    a, b, c, batch_count, row_count, column_count, inner_size, table_start = _get_step(program, step)
    for batch in range(batch_count):
        right = 2 * (b + batch * column_count * inner_size)
        for k in range(2 * column_count * inner_size):
            store(buffer, k, zero)
        for row in range(row_count):
            left = 2 * (a + (batch * row_count + row) * inner_size)
            start = (
                c + _get_offset(program, table_start + batch) + _get_offset(program, table_start + batch_count + row)
            )
            for k in range(0, 2 * inner_size, 2):
                left_re = load(tensors, left + k)
                left_im = load(tensors, left + k + 1)
                re = zero
                im = zero
                for column in range(column_count):
                    source = 2 * (start + _get_offset(program, table_start + batch_count + row_count + column))
                    adjoint_re = load(tensors, source)
                    adjoint_im = load(tensors, source + 1)
                    offset = 2 * column * inner_size + k
                    re = (
                        re + adjoint_re * load(tensors, right + offset) - adjoint_im * load(tensors, right + offset + 1)
                    )
                    im = (
                        im + adjoint_re * load(tensors, right + offset + 1) + adjoint_im * load(tensors, right + offset)
                    )
                    store(buffer, offset, load(buffer, offset) + adjoint_re * left_re - adjoint_im * left_im)
                    store(buffer, offset + 1, load(buffer, offset + 1) + adjoint_re * left_im + adjoint_im * left_re)
                store(tensors, left + k, re)
                store(tensors, left + k + 1, im)
        for k in range(2 * column_count * inner_size):
            store(tensors, right + k, load(buffer, k))


@jit_cached
def _contract_with_blas(
    program: _ContractionProgram, step: int, tensors: np.ndarray, buffer: np.ndarray, is_backward: bool
) -> None:
    """Run the forward or backward pass of a large ``step`` as matrix products on complex arrays."""
    a, b, c, batch_count, row_count, column_count, inner_size, table_start = _get_step(program, step)
    result = buffer[: row_count * column_count].reshape(row_count, column_count)
    right_adjoint = buffer[row_count * column_count : (row_count + inner_size) * column_count].reshape(
        column_count, inner_size
    )
    for batch in range(batch_count):
        left = tensors[a + batch * row_count * inner_size : a + (batch + 1) * row_count * inner_size].reshape(
            row_count, inner_size
        )
        right = tensors[b + batch * column_count * inner_size : b + (batch + 1) * column_count * inner_size].reshape(
            column_count, inner_size
        )
        if not is_backward:
            np.dot(left, right.T, result)
        for row in range(row_count):
            start = (
                c + _get_offset(program, table_start + batch) + _get_offset(program, table_start + batch_count + row)
            )
            for column in range(column_count):
                target = np.uint64(start + _get_offset(program, table_start + batch_count + row_count + column))
                if is_backward:
                    result[row, column] = tensors[target]
                else:
                    tensors[target] = result[row, column]
        if is_backward:
            np.dot(result.T, left, right_adjoint)
            np.dot(result, right, left)
            for k in range(column_count * inner_size):
                tensors[np.uint64(b + batch * column_count * inner_size + k)] = buffer[
                    np.uint64(row_count * column_count + k)
                ]


@jit_inline
def _is_blas_step(program: _ContractionProgram, step: int) -> bool:
    _, _, _, _, row_count, column_count, inner_size, _ = _get_step(program, step)
    return row_count * column_count * inner_size >= MIN_BLAS_PRODUCTS and column_count * inner_size > 2


class _ContractionScratch(NamedTuple):
    """One thread's tensors and temporary buffer, as real and imaginary parts. In lanes, the complex views are empty."""

    tensors: np.ndarray
    buffer: np.ndarray
    complex_tensors: np.ndarray
    complex_buffer: np.ndarray


@jit_cached
def _run_program(
    program: _ContractionProgram, factors: np.ndarray, scratch: _ContractionScratch, results: np.ndarray
) -> None:
    """Write the value of each item or block to the last entry of its ``results``, and the adjoints to any others."""
    tensors, buffer, complex_tensors, complex_buffer = scratch
    parts = program.parts
    root = 2 * program.steps[-1, 2]
    for item in range(len(factors)):
        item_factors = factors[item]
        item_results = results[item]
        zero = load(item_factors, len(item_factors) - 1)
        for entry in range(len(parts)):
            first = load(item_factors, 2 * program.gates[entry])
            second = load(item_factors, 2 * program.gates[entry] + 1)
            leaf_re = first * parts[entry, 1].real + second * parts[entry, 2].real + parts[entry, 0].real
            store(tensors, 2 * entry, leaf_re)
            leaf_im = first * parts[entry, 1].imag + second * parts[entry, 2].imag + parts[entry, 0].imag
            store(tensors, 2 * entry + 1, leaf_im)
        for step in range(len(program.steps)):
            if len(complex_tensors) and _is_blas_step(program, step):
                _contract_with_blas(program, step, complex_tensors, complex_buffer, np.bool_(False))
            else:
                _contract_forward(program, step, tensors, zero)
        value = load(tensors, root)

        if len(item_results) > 1:
            store(tensors, root, zero + 1.0)
            store(tensors, root + 1, zero)
            for step in range(len(program.steps) - 1, -1, -1):
                if len(complex_tensors) and _is_blas_step(program, step):
                    _contract_with_blas(program, step, complex_tensors, complex_buffer, np.bool_(True))
                else:
                    _contract_backward(program, step, tensors, buffer, zero)
            for entry in range(len(parts)):
                for factor_index in range(2):
                    offset = 2 * program.gates[entry] + factor_index
                    part = parts[entry, 1 + factor_index]
                    adjoint_re = load(tensors, 2 * entry)
                    adjoint_im = load(tensors, 2 * entry + 1)
                    store(
                        item_results,
                        offset,
                        load(item_results, offset) + adjoint_re * part.real - adjoint_im * part.imag,
                    )
        store(item_results, len(item_results) - 1, value)


@jit_cached
def _compute_offsets(strides: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return a table of all subset sums for each run of ``counts`` strides, with the first as the highest bit."""
    offsets = np.zeros(np.sum(1 << counts), np.int32)
    start = 0
    stop = 0
    for count in counts:
        stop += count
        for bit in range(count):
            for low in range(1 << bit):
                offsets[start + (1 << bit) + low] = offsets[start + low] + strides[stop - 1 - bit]
        start += 1 << count
    return offsets


def _compute_index_sets(
    leaves: list[LeafTensor], children: list[list[int]], order: list[int]
) -> dict[int, dict[int, int]]:
    """Return each node's indices, each with the number of leaves outside the node that also have it."""
    leaf_counts = np.bincount([index for leaf in leaves for index in leaf.indices]).tolist()
    external_counts = {
        node: {index: leaf_counts[index] - 1 for index in leaf.indices} for node, leaf in enumerate(leaves)
    }
    for node in order:
        first, second = (external_counts[child] for child in children[node - len(leaves)])
        merged = first | second
        for index in first.keys() & second.keys():
            merged[index] = first[index] + second[index] - leaf_counts[index]
            if not merged[index]:
                del merged[index]
        external_counts[node] = merged
    return external_counts


def _compile_program(
    leaves: list[LeafTensor], tree: ContractionTree, gate_pairs: dict[int, int]
) -> tuple[_ContractionProgram, int]:
    """Return the program and the total entry count of its tensors."""
    children = tree.children.tolist()
    root = len(leaves) + len(children) - 1
    preorder = []
    stack = [root]
    while stack:
        preorder.append(node := stack.pop())
        stack += [child for child in children[node - len(leaves)] if child >= len(leaves)]
    indices_by_node = _compute_index_sets(leaves, children, preorder[::-1])
    memory_order = [*range(len(leaves)), *reversed(preorder)]
    ends = np.cumsum([1 << len(indices_by_node[node]) for node in memory_order]).tolist()
    offset_by_node = dict(zip(memory_order, [0, *ends], strict=False))

    layouts: dict[int, list[int]] = {root: []}
    steps = []
    strides: list[int] = []
    counts: list[int] = []
    for node in preorder:
        a, b = sorted(children[node - len(leaves)], key=lambda child: -len(indices_by_node[child]))
        a_indices, b_indices, layout = indices_by_node[a], indices_by_node[b], layouts[node]
        batch = [index for index in layout if index in a_indices and index in b_indices]
        rows = [index for index in layout if index not in b_indices]
        columns = [index for index in layout if index not in a_indices]
        inner = [index for index in a_indices if index not in indices_by_node[node]]
        layouts[a] = batch + rows + inner
        layouts[b] = batch + columns + inner
        strides += [1 << (len(layout) - 1 - layout.index(index)) for index in batch + rows + columns]
        counts += [len(batch), len(rows), len(columns)]
        addresses = [offset_by_node[a], offset_by_node[b], offset_by_node[node]]
        sizes = [1 << len(indices) for indices in (batch, rows, columns, inner)]
        steps.append(addresses + sizes)

    table_sizes = np.array(steps)[:, 3:6].sum(axis=1)
    parts = [
        leaf.parts.transpose(*(1 + leaf.indices.index(index) for index in layouts[node]), 0).reshape(-1, 3)
        for node, leaf in enumerate(leaves)
    ]
    program = _ContractionProgram(
        steps=np.column_stack([steps, np.cumsum(table_sizes) - table_sizes])[::-1].copy(),
        offsets=_compute_offsets(np.array(strides, np.int64), np.array(counts)),
        parts=np.concatenate(parts),
        gates=np.repeat([gate_pairs[leaf.gate] for leaf in leaves], list(map(len, parts))),
    )
    return program, ends[-1]


def _estimate_lane_seconds(tree: ContractionTree, item_count: int) -> float:
    if tree.entry_count > MAX_LANE_ENTRIES:
        return np.inf
    block_seconds = LANE_SECONDS_PER_PRODUCT * tree.product_count + LANE_SECONDS_PER_ENTRY * tree.entry_count
    overhead_seconds = CONTRACTION_UNIT_SECONDS * CONTRACTION_COST_PER_STEP * len(tree.children)
    return count_blocks(item_count) * (block_seconds + overhead_seconds)


def estimate_contraction_seconds(tree: ContractionTree, item_count: int) -> float:
    """Return the estimated time of a forward pass over ``item_count`` items, on one core."""
    return min(CONTRACTION_UNIT_SECONDS * tree.cost * item_count, _estimate_lane_seconds(tree, item_count))


class CompiledContraction:
    """The network of at least two ``leaves``, compiled in the order of ``tree``.

    Attributes:
        gates: The positions in the cone of the gates that have factors, in ascending order.
    """

    def __init__(self, leaves: list[LeafTensor], tree: ContractionTree) -> None:
        self.gates = np.array(sorted({leaf.gate for leaf in leaves} - {NO_FACTORS}), np.int64)
        gate_pairs = {gate: pair for pair, gate in enumerate([*self.gates.tolist(), NO_FACTORS])}
        self._tree = tree
        self._program, self._entry_count = _compile_program(leaves, tree, gate_pairs)
        rows, columns, inner = self._program.steps[:, 4:7].T
        self._buffer_size = int(np.max((rows + inner) * columns))

    def _allocate_scratch(self, in_lanes: bool) -> _ContractionScratch:
        sizes = (self._entry_count, self._buffer_size)
        if in_lanes:
            tensors, buffer = (allocate_lanes(2 * size) for size in sizes)
            return _ContractionScratch(tensors, buffer, np.empty(0, complex), np.empty(0, complex))
        tensors, buffer = (np.empty(size, complex) for size in sizes)
        return _ContractionScratch(tensors.view(float), buffer.view(float), tensors, buffer)

    def contract_items(self, factors: np.ndarray, with_derivatives: bool) -> tuple[np.ndarray, np.ndarray]:
        """Return the real part of the network's value for each item, and its derivatives by the factors.

        Args:
            factors: Shape (items, gates, 2).
            with_derivatives: Whether to compute the derivatives.

        Returns:
            Shapes (items,) and (items, gates, 2). Without ``with_derivatives``, the second has no gates.
        """
        item_count, gate_count, _ = factors.shape
        lane_seconds = _estimate_lane_seconds(self._tree, item_count)
        in_lanes = lane_seconds <= estimate_contraction_seconds(self._tree, item_count)
        padded = np.zeros((count_blocks(item_count) * LANE_COUNT if in_lanes else item_count, 2 * gate_count + 2))
        padded[:item_count, :-2] = factors.reshape(item_count, -1)
        if in_lanes:
            padded = np.ascontiguousarray(padded.reshape(-1, LANE_COUNT, padded.shape[1]).swapaxes(1, 2))
        results = np.zeros_like(padded if with_derivatives else padded[:, :1])

        def run_range(start: int, stop: int) -> None:
            _run_program(self._program, padded[start:stop], self._allocate_scratch(in_lanes), results[start:stop])

        if self._entry_count * ENTRY_BYTES > MAX_BYTES_PER_THREAD:
            run_range(0, len(padded))
        else:
            run_in_parallel(len(padded), self._tree.cost / 4, run_range)
        by_item = results.swapaxes(1, 2).reshape(-1, results.shape[1])[:item_count] if in_lanes else results
        return by_item[:, -1], by_item[:, :-2].reshape(item_count, -1, 2)
