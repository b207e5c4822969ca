"""Time cotengra for the depth benchmark, in the peer virtual environment: cotengra_peer.py CASE OUT.

CASE is a pickled dict. ``angles`` has shape (rows, columns), and ``row_counts`` lists the row counts to time. Each of
``groups`` is ``(leaves, columns, coefficients)`` for cones of one shape: a leaf is ``(indices, parts, gate)`` as in
``simulation/tensor_network/network.py``, and ``columns`` has shape (cones, gates).
OUT receives the seconds per row, the values and the gradients for each row count.

cotengra chooses the order and does each pairwise contraction. All cones of a shape and all rows share a batch index.
"""

import pickle
import sys
from pathlib import Path

import cotengra
import numpy as np
from cotengra.contract import einsum
from timing import measure_seconds

HYPER_OPTIMIZER_MIN_FLOPS = 2**19
"""The operation count after greedy search above which hypergraph partitioning is also tried."""

MAX_BATCH_ENTRIES = 2**20
"""The maximum entry count of a batched tensor, which keeps it near the size of the CPU cache."""

BATCH_INDEX = -1


def find_contraction_tree(inputs):
    """Return the cheapest contraction tree found for tensors with the index tuples ``inputs``."""
    sizes = {index: 2 for indices in inputs for index in indices}
    tree = cotengra.RandomGreedyOptimizer(max_repeats=32, seed=0, parallel=False).search(inputs, (), sizes)
    if tree.total_flops() > HYPER_OPTIMIZER_MIN_FLOPS:
        optimizer = cotengra.HyperOptimizer(
            max_time=2, minimize="combo", reconf_opts={}, parallel=False, optlib="random"
        )
        tree = min(tree, optimizer.search(inputs, (), sizes), key=lambda candidate: candidate.combo_cost())
    return tree.subtree_reconfigure(subtree_size=6, minimize="combo")


def format_einsum(first, second, result):
    """Return the einsum equation that contracts the indices ``first`` and ``second`` to ``result``."""
    letters = {index: cotengra.get_symbol(position) for position, index in enumerate(dict.fromkeys([*first, *second]))}
    first, second, result = ("".join(letters[index] for index in indices) for indices in (first, second, result))
    return f"{first},{second}->{result}"


def compile_steps(leaves):
    """Return the contraction steps and the entry count of the largest tensor.

    A step is (left node, right node, forward equation, left adjoint equation, right adjoint equation).
    """
    inputs = [tuple(map(cotengra.get_symbol, indices)) for indices, _, _ in leaves]
    tree = find_contraction_tree(inputs)
    node_positions = dict(zip(tree.gen_leaves(), range(len(leaves)), strict=True))
    indices = [(BATCH_INDEX, *leaf_indices) for leaf_indices in inputs]
    steps = []
    for parent, left, right in tree.traverse():
        left_indices, right_indices, parent_indices = (
            indices[node_positions[left]],
            indices[node_positions[right]],
            (BATCH_INDEX, *tree.get_inds(parent)),
        )
        steps.append(
            (
                node_positions[left],
                node_positions[right],
                format_einsum(left_indices, right_indices, parent_indices),
                format_einsum(parent_indices, right_indices, left_indices),
                format_einsum(parent_indices, left_indices, right_indices),
            )
        )
        node_positions[parent] = len(indices)
        indices.append(parent_indices)
    return steps, tree.max_size()


def contract_network(leaves, steps, angles):
    """Return the values and the derivatives at ``angles`` of shape (items, gates)."""
    factors = np.stack([np.ones_like(angles.T), np.cos(angles.T / 2), np.sin(angles.T / 2)], axis=-1)
    tensors = [(factors[gate] @ parts.reshape(3, -1)).reshape(-1, *parts.shape[1:]) for _, parts, gate in leaves]
    for left, right, forward_equation, _, _ in steps:
        tensors.append(einsum(forward_equation, tensors[left], tensors[right]))
    adjoints = {len(tensors) - 1: np.ones(len(angles))}
    for node, (left, right, _, left_equation, right_equation) in reversed(list(enumerate(steps, len(leaves)))):
        adjoint = adjoints.pop(node)
        adjoints[left] = einsum(left_equation, adjoint, tensors[right])
        adjoints[right] = einsum(right_equation, adjoint, tensors[left])
    derivatives = np.zeros(angles.shape)
    for node, (_, parts, gate) in enumerate(leaves):
        if gate >= 0:
            factor_derivatives = (adjoints[node].reshape(len(angles), -1) @ parts.reshape(3, -1).T).real
            derivatives[:, gate] += (
                factors[gate, :, 1] * factor_derivatives[:, 2] - factors[gate, :, 2] * factor_derivatives[:, 1]
            ) / 2
    return tensors[-1].real, derivatives


def compute_values_and_gradients(groups, programs, angles):
    """Return the value and the gradient for each row of ``angles``, summed over all light cones."""
    values = np.zeros(len(angles))
    gradients = np.zeros(angles.shape)
    for (leaves, columns, coefficients), (steps, max_tensor_size) in zip(groups, programs, strict=True):
        all_rows, all_cones = np.indices((len(angles), len(columns))).reshape(2, -1)
        batch_size = max(1, MAX_BATCH_ENTRIES // max_tensor_size)
        for start in range(0, len(all_rows), batch_size):
            rows, cones = all_rows[start : start + batch_size], all_cones[start : start + batch_size]
            item_values, derivatives = contract_network(leaves, steps, angles[rows[:, None], columns[cones]])
            np.add.at(values, rows, item_values * coefficients[cones])
            np.add.at(gradients, (rows[:, None], columns[cones]), derivatives * coefficients[cones, None])
    return values, gradients


def time_gradients(groups, programs, angles):
    """Return the seconds per row of ``angles``, and the values and gradients."""
    outputs = []
    elapsed = measure_seconds(
        lambda: outputs.append(compute_values_and_gradients(groups, programs, angles)), 1, warm_up=len(angles) == 1
    )
    return elapsed / len(angles), outputs[-1]


if __name__ == "__main__":
    case = pickle.loads(Path(sys.argv[1]).read_bytes())
    programs = [compile_steps(leaves) for leaves, _, _ in case["groups"]]
    results = [time_gradients(case["groups"], programs, case["angles"][:row_count]) for row_count in case["row_counts"]]
    Path(sys.argv[2]).write_bytes(pickle.dumps(results))
