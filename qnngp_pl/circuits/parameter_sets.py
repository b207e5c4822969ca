"""Conversion of weights and inputs to rows of angles, and of the rows' results to outputs and Jacobians.

Outputs are ordered by input: with C outputs per input, output c at input a has the index ``a C + c``.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from qnngp_pl import limits
from qnngp_pl.circuits.ansatz import FLOAT_BYTES, Ansatz
from qnngp_pl.utils.caching import cache_on_first_argument
from qnngp_pl.utils.validation import reduce_large_angles


def broadcast_parameter_sets(ansatz: Ansatz, weights: np.ndarray, encoded_inputs: np.ndarray) -> np.ndarray:
    """Return the angles (..., columns), for ``weights`` (..., P) and ``encoded_inputs``. Leading axes broadcast."""
    trained_count = ansatz.trained_columns
    batch_shape = np.broadcast_shapes(weights.shape[:-1], encoded_inputs.shape[:-1])
    angles = np.empty((*batch_shape, ansatz.circuit.column_count))
    angles[..., :trained_count] = (
        weights if ansatz.ties is None else reduce_large_angles(ansatz.ties.compute_angles(weights, encoded_inputs))
    )
    angles[..., trained_count:] = encoded_inputs[..., : ansatz.circuit.column_count - trained_count]
    return angles


def build_parameter_sets(ansatz: Ansatz, weights: np.ndarray, encoded_inputs: np.ndarray) -> np.ndarray:
    """Return a row of the circuit's angles for each network at each input.

    Args:
        ansatz: The network.
        weights: The filled slots, of shape (networks, P).
        encoded_inputs: The result of ``ansatz.encoded``.

    Returns:
        An array of shape (networks × inputs, columns). All rows of the first network come first.
    """
    network_count, input_count = len(weights), len(encoded_inputs)
    byte_count = FLOAT_BYTES * network_count * input_count * ansatz.circuit.column_count
    limits.check_memory(f"the angles of {network_count:,} networks at {input_count:,} inputs", byte_count)
    return broadcast_parameter_sets(ansatz, weights[:, None], encoded_inputs).reshape(network_count * input_count, -1)


def assemble_outputs(ansatz: Ansatz, expectation_values: np.ndarray, network_count: int) -> np.ndarray:
    """Return N·f in shape (network_count, outputs), from the ``expectation_values`` at ``build_parameter_sets``."""
    return (expectation_values + ansatz.outputs.constants).reshape(network_count, -1)


class _ChainRule(NamedTuple):
    """The terms of the chain rule from Jacobian entries to derivatives by shared weights.

    Term j is entry ``entry_indices[j]`` times the factor of tie ``tie_indices[j]``. ``summation_matrix`` sums the
    terms by output and weight.
    """

    entry_indices: np.ndarray
    tie_indices: np.ndarray
    summation_matrix: sparse.csr_array


@cache_on_first_argument
def _get_chain_rule(ansatz: Ansatz) -> _ChainRule:
    assert ansatz.ties is not None
    output_indices, columns = ansatz.measured_circuit.jacobian_entries
    all_ties = np.arange(len(ansatz.ties.columns))
    ties_by_column = sparse.csr_array((np.ones(len(all_ties)), (ansatz.ties.columns, all_ties)))
    entry_indices, tie_indices = ties_by_column[columns].nonzero()
    flat_indices = output_indices[entry_indices] * ansatz.parameters + ansatz.ties.weights[tie_indices]
    shape = (len(tie_indices), ansatz.outputs.output_count * ansatz.parameters)
    return _ChainRule(
        entry_indices,
        tie_indices,
        sparse.csr_array((np.ones(len(tie_indices)), (np.arange(len(tie_indices)), flat_indices)), shape),
    )


def assemble_jacobian(ansatz: Ansatz, entries: np.ndarray, encoded_inputs: np.ndarray, power: int = 1) -> np.ndarray:
    """Return the Jacobian of N·f in shape (networks, outputs, P), from its ``entries`` at ``build_parameter_sets``.

    With a ``power`` of 2, it propagates the variances of independent entries.
    """
    dense_size = ansatz.outputs.output_count * ansatz.parameters
    shape = (-1, len(encoded_inputs) * ansatz.outputs.output_count, ansatz.parameters)
    if ansatz.ties is not None:
        rule = _get_chain_rule(ansatz)
        factors = ansatz.ties.compute_factors(encoded_inputs)[:, rule.tie_indices] ** power
        terms = entries[:, rule.entry_indices] * np.tile(factors, (len(entries) // len(encoded_inputs), 1))
        return (terms @ rule.summation_matrix).reshape(shape)
    if entries.shape[1] == dense_size:
        return entries.reshape(shape)
    # A weight outside an output's cones has no entry, and a derivative of zero.
    output_indices, columns = ansatz.measured_circuit.jacobian_entries
    dense = np.zeros((len(entries), dense_size))
    dense[:, output_indices * ansatz.parameters + columns] = entries
    return dense.reshape(shape)
