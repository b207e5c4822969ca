"""The kernels of an ansatz, estimated from random weights."""

from itertools import pairwise, product

import numpy as np

from qnngp_pl import limits
from qnngp_pl.circuits.ansatz import FLOAT_BYTES, Ansatz
from qnngp_pl.circuits.measured_circuit import MeasuredCircuit
from qnngp_pl.circuits.parameter_sets import assemble_jacobian, build_parameter_sets
from qnngp_pl.simulation.simulator import get_simulator
from qnngp_pl.theory.kernels.input_pairs import InputPairs, KernelTables
from qnngp_pl.utils.progress import log_progress
from qnngp_pl.utils.rng import RandomStream, StreamPurpose

BATCH_COUNT = 16
"""The draws are split into this many batches: enough for a jackknife error, and few enough to predict from each."""

MIN_BATCH_DRAW_COUNT = 2
"""The minimum number of draws per batch for which a sample variance is defined."""

MAX_CHUNK_ANGLES = 4_000_000
"""The maximum number of angles per simulator call, which limits their array to 32 MB."""


def check_sample_memory(input_pairs: InputPairs) -> None:
    """Raise a ``LimitError`` if sampled kernels at these pairs of inputs would take too much memory."""
    description = f"sampled kernels of {len(input_pairs.rows):,} by {len(input_pairs.columns):,} inputs"
    limits.check_memory(description, 4 * FLOAT_BYTES * BATCH_COUNT * np.prod(input_pairs.table_shape))


class KernelSample:
    """Sums of outputs and gradients over random weights, kept batch by batch so that a batch can be left out.

    N·f is a sum of *terms*. Only terms whose cones share a weight are multiplied: the other pairs are independent, so
    they would add only noise. In a centered ansatz all pairs are uncorrelated.

    Args:
        ansatz: The network, which gives the distribution of the weights.
        measured_circuit: The network's circuit and observables, with any noise of a chip.
        encoded_inputs: The encoded inputs.
        input_pairs: The pairs of inputs to evaluate.
        draw_count: The number of weight draws, rounded down to a multiple of ``BATCH_COUNT``.
    """

    def __init__(
        self,
        ansatz: Ansatz,
        measured_circuit: MeasuredCircuit,
        encoded_inputs: np.ndarray,
        input_pairs: InputPairs,
        draw_count: int,
    ) -> None:
        check_sample_memory(input_pairs)
        self._ansatz = ansatz
        self._measured_circuit = measured_circuit
        self._encoded_inputs = encoded_inputs
        self._input_pairs = input_pairs
        self._input_count = len(encoded_inputs)
        self._batch_draw_count = max(draw_count // BATCH_COUNT, MIN_BATCH_DRAW_COUNT)
        self._term_simulator = get_simulator(
            MeasuredCircuit(measured_circuit.circuit, measured_circuit.observables.split_terms())
        )
        self._term_slices = [
            slice(*bounds) for bounds in pairwise(measured_circuit.observables.flat_arrays.term_offsets)
        ]
        self._related_terms = None if ansatz.centred else ansatz.related_terms().astype(float)

        self._term_sums = np.zeros((BATCH_COUNT, len(measured_circuit.cones), self._input_count))
        self._product_sums = np.zeros((BATCH_COUNT, *input_pairs.table_shape))
        self._tangent_sums = np.zeros((BATCH_COUNT, *input_pairs.table_shape))
        for batch_index in log_progress(range(BATCH_COUNT), "Sampling the kernels"):
            self._draw_batch(batch_index)

    def _list_output_pairs(self) -> list[tuple[int, int]]:
        """Return the pairs of outputs that can be correlated."""
        all_pairs = product(range(self._input_pairs.output_count), repeat=2)
        return [
            (first_output, second_output)
            for first_output, second_output in all_pairs
            if first_output == second_output or not self._ansatz.centred
        ]

    def _draw_batch(self, batch_index: int) -> None:
        """Fill one batch's sums, a chunk of draws at a time."""
        ansatz = self._ansatz
        stream = RandomStream(0, (StreamPurpose.KERNEL, batch_index))
        chunk_draw_count = max(1, MAX_CHUNK_ANGLES // (self._input_count * ansatz.numbers_per_row))
        for start in range(0, self._batch_draw_count, chunk_draw_count):
            draw_count = min(chunk_draw_count, self._batch_draw_count - start)
            angles = build_parameter_sets(
                ansatz, ansatz.filled(ansatz.draw_weights(stream, start, draw_count)), self._encoded_inputs
            )

            term_values = np.ascontiguousarray(self._term_simulator.compute_values(angles).T).reshape(
                -1, draw_count, self._input_count
            )
            self._term_sums[batch_index] += term_values.sum(axis=1)
            self._add_related_products(self._product_sums[batch_index], term_values)

            _, jacobian_entries = get_simulator(self._measured_circuit).compute_derivatives(angles)
            jacobians = assemble_jacobian(ansatz, jacobian_entries, self._encoded_inputs).reshape(
                draw_count, self._input_count, self._input_pairs.output_count, -1
            )
            gradients = [
                output_jacobian.reshape(self._input_count, -1).T for output_jacobian in jacobians.transpose(2, 1, 0, 3)
            ]
            for first_output, second_output in self._list_output_pairs():
                self._input_pairs.add_products(
                    self._tangent_sums[batch_index],
                    gradients[first_output],
                    gradients[second_output],
                    (first_output, second_output),
                )

    def _add_related_products(self, table: np.ndarray, term_values: np.ndarray) -> None:
        """Add ``Σ f_j(x) f_k(x')`` over draws and related terms j, k. ``term_values`` are (terms, draws, inputs)."""
        flat_term_values = term_values.reshape(len(term_values), -1)
        for output_indices in self._list_output_pairs():
            first_terms, second_terms = (self._term_slices[output] for output in output_indices)
            related_values = flat_term_values[second_terms]
            if self._related_terms is not None:
                related_values = self._related_terms[first_terms, second_terms] @ related_values
            factors = flat_term_values[first_terms].reshape(-1, self._input_count)
            self._input_pairs.add_products(table, factors, related_values.reshape(factors.shape), output_indices)

    def pop_estimates(self) -> list[KernelTables]:
        """Return the kernels from all batches, and then from all but each batch in turn.

        They overwrite the sums, which would otherwise double the memory, so this can be called only once.
        """
        all_sums = (self._term_sums, self._product_sums, self._tangent_sums)
        del self._term_sums, self._product_sums, self._tangent_sums
        totals = [sums.sum(axis=0) for sums in all_sums]
        for sums, total in zip(all_sums, totals, strict=True):
            np.subtract(total, sums, out=sums)
        draw_count = BATCH_COUNT * self._batch_draw_count
        replicates = [
            self._average_in_place(draw_count - self._batch_draw_count, *sums) for sums in zip(*all_sums, strict=True)
        ]
        return [self._average_in_place(draw_count, *totals), *replicates]

    def _average_in_place(
        self, draw_count: int, term_sums: np.ndarray, products: np.ndarray, ntk: np.ndarray
    ) -> KernelTables:
        """Convert the sums over ``draw_count`` weight draws to kernels."""
        products /= draw_count
        ntk /= draw_count
        if self._ansatz.centred:
            return KernelTables(np.zeros(self._input_pairs.table_shape[:2]), products, ntk)
        term_means = term_sums / draw_count
        mean_products = np.zeros_like(products)
        self._add_related_products(mean_products, term_means[:, None])
        products -= mean_products
        products *= draw_count / (draw_count - 1)
        means = np.array([term_means[terms].sum(axis=0) for terms in self._term_slices])
        return KernelTables(self._input_pairs.select_rows(means).T, products, ntk)
