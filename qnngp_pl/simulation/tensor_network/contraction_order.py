"""A cheap order in which to contract a network, as a binary tree over its tensors.

A greedy tree comes first. Simulated annealing then improves it by local rotations, while that saves time overall.
Each node's indices are a set of bits, in a row of 64-bit words. Cost is counted in products of two numbers.
"""

from collections.abc import Sequence

import numpy as np

from qnngp_pl.simulation.cost_constants import CONTRACTION_COST_PER_ENTRY, CONTRACTION_COST_PER_STEP
from qnngp_pl.simulation.jit.decorators import jit_cached, jit_inline
from qnngp_pl.simulation.jit.simd import count_set_bits

MAX_SMALL_RANK = 4
"""Tensors are first joined wherever the result has at most this many indices, and no more than one of the two."""

INVERSE_TEMPERATURE_RANGE = (1.0, 40.0)
"""The first and last β. A rotation that doubles the local cost is accepted with probability ``exp(-β)``."""

WORD_BITS = 64


@jit_inline
def _compute_contracted_rank(indices: np.ndarray, first: int, second: int, contractible_mask: np.ndarray) -> int:
    """Return the rank of the contraction of two tensors, or -1 if they share no index.

    ``contractible_mask`` marks the indices that exactly two tensors have.
    """
    rank = 0
    shared = 0
    for word in range(indices.shape[1]):
        common_bits = indices[first, word] & indices[second, word]
        shared |= common_bits
        rank += count_set_bits(
            (indices[first, word] | indices[second, word]) & ~(common_bits & contractible_mask[word])
        )
    return rank if shared else -1


@jit_inline
def _find_best_pair(
    node: int, indices: np.ndarray, ranks: np.ndarray, contractible_mask: np.ndarray, best_pairs: np.ndarray
) -> None:
    """Set ``best_pairs[node]`` to its minimum size growth and that partner node. Contracted nodes have rank -1."""
    best_pairs[node, 0] = np.inf
    for other in range(len(ranks)):
        if ranks[other] < 0 or other == node:
            continue
        rank = _compute_contracted_rank(indices, node, other, contractible_mask)
        if rank > MAX_SMALL_RANK or rank > max(ranks[node], ranks[other]):
            growth = np.exp2(rank) - np.exp2(ranks[node]) - np.exp2(ranks[other])
        else:
            # Small contractions come before all others. Tensors that share no index come after all others.
            growth = -1e300 * (MAX_SMALL_RANK + 1 - rank) if rank >= 0 else 1e300
        if growth < best_pairs[node, 0]:
            best_pairs[node, 0] = growth
            best_pairs[node, 1] = other


@jit_cached
def _build_greedy_tree(indices: np.ndarray, tensor_counts: np.ndarray, children: np.ndarray) -> int:
    """Fill the inner nodes' ``indices`` and ``children``, and return how many small contractions came first."""
    leaf_count = len(children) + 1
    ranks = np.full(len(indices), -1)
    contractible_mask = np.zeros(indices.shape[1], np.int64)
    for index in range(len(tensor_counts)):
        contractible_mask[index // WORD_BITS] |= np.int64(tensor_counts[index] == 2) << (index % WORD_BITS)
    for node in range(leaf_count):
        ranks[node] = 0
        for word in indices[node]:
            ranks[node] += count_set_bits(word)
    best_pairs = np.full((len(indices), 2), np.inf)
    for node in range(leaf_count):
        _find_best_pair(node, indices, ranks, contractible_mask, best_pairs)

    small_count = 0
    for node in range(leaf_count, len(indices)):
        first = np.argmin(best_pairs[:, 0])
        second = int(best_pairs[first, 1])
        small_count += small_count == node - leaf_count and best_pairs[first, 0] <= -1e300
        children[node - leaf_count] = first, second
        ranks[node] = 0
        for word in range(indices.shape[1]):
            common_bits = indices[first, word] & indices[second, word]
            indices[node, word] = (indices[first, word] | indices[second, word]) & ~(
                common_bits & contractible_mask[word]
            )
            ranks[node] += count_set_bits(indices[node, word])
            while common_bits:
                lowest_bit = common_bits & -common_bits
                index = word * WORD_BITS + count_set_bits(lowest_bit - 1)
                tensor_counts[index] -= 1
                contractible_mask[word] |= lowest_bit * (tensor_counts[index] == 2)
                common_bits ^= lowest_bit
        ranks[first] = ranks[second] = -1
        best_pairs[first, 0] = best_pairs[second, 0] = np.inf
        for other in range(node + 1):
            if ranks[other] >= 0 and (other == node or best_pairs[other, 1] == first or best_pairs[other, 1] == second):
                _find_best_pair(other, indices, ranks, contractible_mask, best_pairs)
    return small_count


@jit_cached
def _anneal_tree(indices: np.ndarray, children: np.ndarray, first_free_node: int, sweep_count: int, seed: int) -> None:
    """Rotate ``((a, b), c)`` into ``((a, c), b)`` at random, among the nodes from ``first_free_node`` on."""
    np.random.seed(seed)  # noqa: NPY002 - this is numba's own generator, of which each thread has one
    leaf_count = len(children) + 1
    powers = np.exp2(np.arange(indices.shape[1] * WORD_BITS + 1.0))
    for inverse_temperature in np.exp(
        np.linspace(np.log(INVERSE_TEMPERATURE_RANGE[0]), np.log(INVERSE_TEMPERATURE_RANGE[1]), sweep_count)
    ):
        for node in range(first_free_node, len(indices)):
            draw = 4 * np.random.random()  # noqa: NPY002
            side, inner_side = int(draw) // 2, int(draw) % 2
            inner = children[node - leaf_count, side]
            if inner < first_free_node:
                continue
            a = children[inner - leaf_count, inner_side]
            b = children[inner - leaf_count, 1 - inner_side]
            c = children[node - leaf_count, 1 - side]

            old_inner = old_outer = old_rank = new_inner = new_outer = new_rank = 0
            for word in range(indices.shape[1]):
                new_inner_indices = (indices[a, word] | indices[c, word]) & (indices[b, word] | indices[node, word])
                old_inner += count_set_bits(indices[a, word] | indices[b, word])
                old_outer += count_set_bits(indices[inner, word] | indices[c, word])
                old_rank += count_set_bits(indices[inner, word])
                new_inner += count_set_bits(indices[a, word] | indices[c, word])
                new_outer += count_set_bits(new_inner_indices | indices[b, word])
                new_rank += count_set_bits(new_inner_indices)
            old_cost = powers[old_inner] + powers[old_outer] + CONTRACTION_COST_PER_ENTRY * powers[old_rank]
            new_cost = powers[new_inner] + powers[new_outer] + CONTRACTION_COST_PER_ENTRY * powers[new_rank]
            if new_cost <= old_cost or draw % 1 < np.exp(-inverse_temperature * np.log2(new_cost / old_cost)):
                children[inner - leaf_count, 1 - inner_side] = c
                children[node - leaf_count, 1 - side] = b
                for word in range(indices.shape[1]):
                    indices[inner, word] = (indices[a, word] | indices[c, word]) & (
                        indices[b, word] | indices[node, word]
                    )


def _pack_bits(incidence: np.ndarray) -> np.ndarray:
    """Pack each boolean row of ``incidence`` into 64-bit words."""
    padded = np.pad(incidence, ((0, 0), (0, WORD_BITS - incidence.shape[1] % WORD_BITS)))
    return np.ascontiguousarray(np.packbits(padded, axis=1, bitorder="little")).view(np.int64)


def _compute_ranks(indices: np.ndarray) -> np.ndarray:
    return np.bitwise_count(indices.view(np.uint64)).sum(axis=1)


class ContractionTree:
    """A contraction order for ``tensors``, given by their indices. Every index belongs to at least two.

    Attributes:
        children: The two nodes that each inner node joins. The tensors are the first nodes, and the root is the last.
        product_count: The products of two numbers in a contraction.
        entry_count: The entries of all its intermediate tensors.
        sweep_count: The length of the longest annealing so far.
    """

    def __init__(self, tensors: Sequence[Sequence[int]]) -> None:
        self._leaf_count = len(tensors)
        incidence = np.zeros((2 * len(tensors) - 1, 1 + max(max(tensor, default=0) for tensor in tensors)), bool)
        tensor_rows = np.repeat(range(len(tensors)), list(map(len, tensors)))
        index_columns = [index for tensor in tensors for index in tensor]
        incidence[tensor_rows, index_columns] = True
        indices = _pack_bits(incidence)
        self.children = np.empty((len(tensors) - 1, 2), np.int64)
        self._first_free_node = self._leaf_count + _build_greedy_tree(indices, incidence.sum(axis=0), self.children)
        self._fixed_counts = self._count_operations(
            indices, self.children, slice(self._leaf_count, self._first_free_node)
        )

        # The small contractions use up most indices, and annealing is faster with shorter rows.
        incidence = np.unpackbits(indices.view(np.uint8), axis=1, bitorder="little")
        is_remaining = incidence[self.children[self._first_free_node - self._leaf_count :].ravel()].any(axis=0)
        self._indices = _pack_bits(incidence[:, is_remaining])
        self.product_count, self.entry_count = self._count_total_operations(self._indices, self.children)
        self.sweep_count = 0

    def _count_operations(self, indices: np.ndarray, children: np.ndarray, nodes: slice) -> np.ndarray:
        """Return the product count and the entry count of the inner ``nodes``."""
        first, second = children[nodes.start - self._leaf_count : nodes.stop - self._leaf_count].T
        return np.array(
            [
                np.exp2(_compute_ranks(index_sets), dtype=float).sum()
                for index_sets in (indices[first] | indices[second], indices[nodes])
            ]
        )

    def _count_total_operations(self, indices: np.ndarray, children: np.ndarray) -> list[float]:
        """Return the product count and the entry count of the whole tree."""
        free_nodes = slice(self._first_free_node, len(indices))
        return (self._fixed_counts + self._count_operations(indices, children, free_nodes)).tolist()

    @property
    def cost(self) -> float:
        """The cost of one contraction, in products of two numbers."""
        return (
            self.product_count
            + CONTRACTION_COST_PER_ENTRY * self.entry_count
            + CONTRACTION_COST_PER_STEP * len(self.children)
        )

    @property
    def rotations_per_sweep(self) -> int:
        """The number of rotations that one annealing sweep proposes."""
        return len(self._indices) - self._first_free_node

    def anneal_order(self, sweep_count: int) -> None:
        """Run ``sweep_count`` deterministic annealing sweeps, and keep the resulting order if it costs less."""
        indices = self._indices.copy()
        children = self.children.copy()
        _anneal_tree(indices, children, self._first_free_node, sweep_count, sweep_count)
        product_count, entry_count = self._count_total_operations(indices, children)
        new_cost = product_count + CONTRACTION_COST_PER_ENTRY * entry_count
        old_cost = self.product_count + CONTRACTION_COST_PER_ENTRY * self.entry_count
        if new_cost < old_cost:
            self._indices, self.children = indices, children
            self.product_count, self.entry_count = product_count, entry_count
        self.sweep_count = max(self.sweep_count, sweep_count)
