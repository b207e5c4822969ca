"""The kernels of an ansatz: exactly from its Pauli paths, listed or summed pair by pair, or else by sampling."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from qnngp_pl import limits
from qnngp_pl.circuits.ansatz import FLOAT_BYTES, Ansatz
from qnngp_pl.circuits.measured_circuit import MeasuredCircuit
from qnngp_pl.circuits.noise import apply_chip_noise
from qnngp_pl.hardware.chip import Chip, check_chip
from qnngp_pl.simulation.pauli.paths import (
    MAX_CONE_EDGES,
    PathSum,
    compute_max_edge_bound,
    estimate_enumeration_seconds,
)
from qnngp_pl.simulation.tensor_network.pair_kernels import PairKernelContractor
from qnngp_pl.statistics.gaussian import project_semidefinite
from qnngp_pl.theory.kernels.input_pairs import InputPairs, KernelTables
from qnngp_pl.theory.kernels.monte_carlo import BATCH_COUNT, MIN_BATCH_DRAW_COUNT, KernelSample
from qnngp_pl.utils.caching import cache_on_first_argument
from qnngp_pl.utils.columns import get_column_names, select_named_columns
from qnngp_pl.utils.progress import log_progress
from qnngp_pl.utils.validation import check_integer

DEFAULT_DRAW_COUNT = 2048
"""Draws for sampled kernels: they give even one Gaussian term's variance to 3%, and a sum of terms does better."""

MAX_DIRECT_PATH_EDGES = 1_000
"""Up to this bound on a cone's edges, listing the paths is faster than estimating the cost of pairwise contraction."""

BLOCK_ROW_COUNT = 1_000
"""The number of input rows in one block of a rectangular kernel."""


@dataclass(frozen=True, eq=False)
class Kernels:
    """The moments of an untrained network's output and gradient at some inputs, over its initial weights.

    With C outputs, each input counts C times: output c at input a has the index ``a C + c``. In a rectangular block,
    the mean and the rows are at the first inputs, and the columns at the second.

    Attributes:
        mean: ``E f(x)``, of shape (inputs,).
        covariance: ``K0(x, x') = Cov[f(x), f(x')]``, of shape (inputs, inputs).
        ntk: The tangent kernel ``T(x, x') = E[∇f(x)·∇f(x')]`` in PennyLane's angles, of shape (inputs, inputs).
        replicates: For sampled kernels, the same estimate with each batch of draws left out in turn.

    Example:
        >>> kernels = qg.kernels(qg.brick_wall(8, 2), [0.0, 1.0, 2.0])
        >>> kernels.first(2).covariance.shape
        (2, 2)
        >>> kernels.exact, float(kernels.errors.ntk.max())
        (True, 0.0)
    """

    mean: np.ndarray
    covariance: np.ndarray
    ntk: np.ndarray
    replicates: tuple[Kernels, ...] = ()

    @property
    def exact(self) -> bool:
        """Whether the kernels are free of sampling error."""
        return not self.replicates

    @property
    def errors(self) -> Kernels:
        """The standard error of each entry; zero if exact."""
        if self.exact:
            zeros = np.broadcast_to(0.0, self.ntk.shape)
            return Kernels(np.zeros_like(self.mean), zeros, zeros)
        return Kernels(
            mean=_compute_standard_error([replicate.mean for replicate in self.replicates]),
            covariance=_compute_standard_error([replicate.covariance for replicate in self.replicates]),
            ntk=_compute_standard_error([replicate.ntk for replicate in self.replicates]),
        )

    @property
    def prior_variance(self) -> float:
        """The variance of the untrained output, averaged over the inputs."""
        return float(np.mean(np.diag(self.covariance)))

    def scaled(self, factor: float) -> Kernels:
        """Return the kernels of ``factor`` times the output."""
        replicates = tuple(replicate.scaled(factor) for replicate in self.replicates)
        return Kernels(self.mean * factor, self.covariance * factor**2, self.ntk * factor**2, replicates)

    def first(self, count: int) -> Kernels:
        """Return the kernels at the first ``count`` inputs."""
        replicates = tuple(replicate.first(count) for replicate in self.replicates)
        block = np.s_[:count, :count]
        return Kernels(self.mean[:count], self.covariance[block], self.ntk[block], replicates)


class KernelBlock(NamedTuple):
    """The ``kernels`` between the row ``inputs`` and the column inputs, with their ``diagonal`` at the row inputs."""

    inputs: np.ndarray
    kernels: Kernels
    diagonal: Kernels


def _compute_standard_error(replicates: list[np.ndarray]) -> np.ndarray:
    """Return the jackknife standard error of each entry, without stacking the ``replicates``."""
    mean = sum(replicates) / len(replicates)
    return np.sqrt(sum((replicate - mean) ** 2 for replicate in replicates) * (1 - 1 / len(replicates)))


@cache_on_first_argument
def _build_path_sum(measured_circuit: MeasuredCircuit) -> PathSum:
    return PathSum(measured_circuit, len(measured_circuit.trainable_columns))


@cache_on_first_argument
def _build_pair_contractor(measured_circuit: MeasuredCircuit) -> PairKernelContractor:
    return PairKernelContractor(measured_circuit, len(measured_circuit.trainable_columns))


def select_exact_method(
    ansatz: Ansatz, measured_circuit: MeasuredCircuit, input_count: int, pair_count: int
) -> PathSum | PairKernelContractor | None:
    """Return the faster exact method for ``pair_count`` pairs of ``input_count`` inputs, or None if none applies.

    The counts choose only between exact methods. Otherwise an entry would depend on the other inputs of the call.
    """
    if ansatz.initial != "uniform" or ansatz.outside_theorem:
        return None
    edge_bound = compute_max_edge_bound(measured_circuit)
    if edge_bound > MAX_DIRECT_PATH_EDGES and ansatz.centred and _build_pair_contractor(measured_circuit).is_applicable:
        contraction_seconds = _build_pair_contractor(measured_circuit).estimate_seconds(pair_count)
        if contraction_seconds < np.inf and (
            edge_bound > MAX_CONE_EDGES
            or estimate_enumeration_seconds(
                _build_pair_contractor(measured_circuit).count_paths(), input_count, pair_count
            )
            > contraction_seconds
            or not _build_path_sum(measured_circuit).is_feasible
        ):
            return _build_pair_contractor(measured_circuit)
    return _build_path_sum(measured_circuit) if _build_path_sum(measured_circuit).is_feasible else None


def get_path_sum(ansatz: Ansatz, chip: Chip | None) -> PathSum:
    """Return the Pauli paths of an ansatz for which ``select_exact_method`` has chosen them."""
    return _build_path_sum(apply_chip_noise(ansatz.measured_circuit, chip))


def _compute_tables_by_pairs(
    contractor: PairKernelContractor, data_angles: np.ndarray, input_pairs: InputPairs
) -> KernelTables:
    """Compute the kernels of a centered network, whose outputs are uncorrelated."""
    tables = KernelTables.allocate_zeros(input_pairs)
    for rows in input_pairs.split_rows():
        # In a square table, earlier rows already hold the transpose of the leading columns.
        first_column = rows.start if input_pairs.is_square else 0
        row_indices, column_indices = np.meshgrid(
            input_pairs.rows[rows], [*input_pairs.columns[first_column:], 0], indexing="ij"
        )
        column_indices[:, -1] = input_pairs.rows[rows]
        keys = np.minimum(row_indices, column_indices) * len(data_angles) + np.maximum(row_indices, column_indices)
        unique_keys, indices = np.unique(keys, return_inverse=True)
        pair_kernels = contractor.compute_kernels(data_angles, *np.divmod(unique_keys, len(data_angles)))
        for table, values in ((tables.covariance, pair_kernels.covariance), (tables.ntk, pair_kernels.ntk)):
            for output in range(input_pairs.output_count):
                matrix = table[:, output, :, output]
                matrix[rows, first_column:] = values[indices, output].reshape(keys.shape)
                if first_column:
                    matrix[rows, :first_column] = matrix[:first_column, :-1][:, rows].T
    return tables


def compute_path_stds(degrees: np.ndarray) -> np.ndarray:
    """Return the standard deviation of each path's product of cosines and sines, under uniform weights."""
    return np.where(degrees > 0, 2.0 ** (-0.5 * degrees), 0.0)


def _compute_tables_by_paths(path_sum: PathSum, data_angles: np.ndarray, input_pairs: InputPairs) -> KernelTables:
    """Compute the kernels under uniform weights from the Pauli paths.

    Each weight appears once, so the output is a sum over *paths*: a coefficient c(x) times a product of cosines and
    sines of weights. A path's *degree* d counts those factors. Different paths are orthogonal, and each has a mean
    square of ``2^-d``, so::

        mean = Σ_{d=0} c(x)      K0 = Σ_{d>0} 2^-d c(x) c(x')      T = Σ d 2^-d c(x) c(x')
    """
    tables = KernelTables.allocate_zeros(input_pairs)
    for coefficients_by_output, degrees in path_sum.iterate_paths(data_angles):
        for output, coefficients in coefficients_by_output.items():
            tables.mean[:, output] += input_pairs.select_rows(coefficients[degrees == 0]).sum(axis=0)
        for table, factors in ((tables.covariance, compute_path_stds(degrees)), (tables.ntk, np.sqrt(1.0 * degrees))):
            for coefficients in coefficients_by_output.values():
                coefficients *= factors[:, None]
            for first_output, second_output in product(coefficients_by_output, repeat=2):
                input_pairs.add_products(
                    table,
                    coefficients_by_output[first_output],
                    coefficients_by_output[second_output],
                    (first_output, second_output),
                )
    return tables


def _compute_block(
    ansatz: Ansatz, inputs: np.ndarray, input_pairs: InputPairs, chip: Chip | None, draw_count: int | None
) -> KernelBlock:
    """Compute the kernels at ``input_pairs``: exactly if possible and ``draw_count`` is None, or else by sampling."""
    measured_circuit = apply_chip_noise(ansatz.measured_circuit, None if chip is None else check_chip(chip))
    encoded_inputs = ansatz.encoded(inputs)
    method = (
        select_exact_method(ansatz, measured_circuit, len(inputs), input_pairs.distinct_pair_count)
        if draw_count is None
        else None
    )
    if isinstance(method, PathSum):
        estimates = [_compute_tables_by_paths(method, encoded_inputs, input_pairs)]
    elif isinstance(method, PairKernelContractor):
        estimates = [_compute_tables_by_pairs(method, encoded_inputs, input_pairs)]
    else:
        validated_draw_count = check_integer(
            "draws", DEFAULT_DRAW_COUNT if draw_count is None else draw_count, MIN_BATCH_DRAW_COUNT * BATCH_COUNT
        )
        estimates = KernelSample(
            ansatz, measured_circuit, encoded_inputs, input_pairs, validated_draw_count
        ).pop_estimates()
    scale = 1 / ansatz.normalization

    def convert_in_place(tables: KernelTables) -> Kernels:
        """Return the kernels of f as views of ``tables``, which may fill half of the memory."""
        covariance = input_pairs.get_matrix(tables.covariance)
        if method is None and input_pairs.is_square:
            covariance[:] = project_semidefinite(covariance)
        if ansatz.initial == "binary":
            # Every draw may be a stationary point, as in the GHZ circuit. T is then rounding error, which may be
            # exactly 0. This floor at the size of that error keeps T / N_K defined in both cases.
            tables.ntk[...] += np.finfo(float).eps ** 2 * tables.covariance
        tables.covariance[...] *= scale**2
        tables.ntk[...] *= scale**2
        return Kernels(
            (tables.mean + ansatz.outputs.constants).ravel() * scale, covariance, input_pairs.get_matrix(tables.ntk)
        )

    full_estimate, *replicates = map(convert_in_place, estimates)
    diagonal = Kernels(
        full_estimate.mean,
        input_pairs.get_diagonal(estimates[0].covariance),
        input_pairs.get_diagonal(estimates[0].ntk),
    )
    return KernelBlock(inputs[input_pairs.rows], replace(full_estimate, replicates=tuple(replicates)), diagonal)


def iterate_kernel_blocks(
    ansatz: Ansatz,
    inputs: np.ndarray,
    column_inputs: np.ndarray,
    chip: Chip | None = None,
    draw_count: int | None = None,
) -> Iterator[KernelBlock]:
    """Yield the kernels between validated ``inputs`` and ``column_inputs``, in blocks of ``BLOCK_ROW_COUNT`` rows."""
    for start in log_progress(range(0, len(inputs), BLOCK_ROW_COUNT), "Kernels"):
        stacked_inputs = np.vstack([column_inputs, inputs[start : start + BLOCK_ROW_COUNT]])
        input_pairs = InputPairs(
            range(len(column_inputs), len(stacked_inputs)), range(len(column_inputs)), ansatz.outputs.output_count
        )
        yield _compute_block(ansatz, stacked_inputs, input_pairs, chip, draw_count)


def _compute_rectangle(
    ansatz: Ansatz, inputs: np.ndarray, column_inputs: np.ndarray, chip: Chip | None, draw_count: int | None
) -> Kernels:
    """Return the kernels between ``inputs`` and ``column_inputs``, computing one block of rows at a time."""
    shape = (len(inputs) * ansatz.outputs.output_count, len(column_inputs) * ansatz.outputs.output_count)
    measured_circuit = apply_chip_noise(ansatz.measured_circuit, None if chip is None else check_chip(chip))
    is_sampled = (
        draw_count is not None or select_exact_method(ansatz, measured_circuit, input_count=1, pair_count=1) is None
    )
    estimate_count = 1 + BATCH_COUNT * is_sampled
    description = f"a sampled kernel of {len(inputs):,} by {len(column_inputs):,} inputs"
    limits.check_memory(description, FLOAT_BYTES * estimate_count * shape[0] * shape[1], limits.MAX_KERNEL_BYTES)

    estimates = [Kernels(np.empty(shape[0]), np.empty(shape), np.empty(shape)) for _ in range(estimate_count)]
    rows = slice(0, 0)
    for block in iterate_kernel_blocks(ansatz, inputs, column_inputs, chip, draw_count):
        rows = slice(rows.stop, rows.stop + len(block.kernels.mean))
        for target, source in zip(estimates, (block.kernels, *block.kernels.replicates), strict=True):
            target.mean[rows] = source.mean
            target.covariance[rows] = source.covariance
            target.ntk[rows] = source.ntk
    return replace(estimates[0], replicates=tuple(estimates[1:]))


def kernels(
    ansatz: Ansatz, X: ArrayLike, X2: ArrayLike | None = None, *, chip: Chip | None = None, draws: int | None = None
) -> Kernels:
    """Compute the mean, covariance and tangent kernel of an untrained network.

    The expectations are over its initial weights::

        mean = E f(x)      K0(x, x') = Cov[f(x), f(x')]      T(x, x') = E[∇f(x)·∇f(x')]

    They are exact for uniform weights, if the circuit is shallow or is like our families. Otherwise they are sampled,
    from weights that no ensemble shares.

    Args:
        ansatz: The network.
        X: Inputs of shape (inputs, features), or (inputs,) for one feature.
        X2: Other inputs, for the rectangular block between ``X`` and these.
        chip: A chip whose calibrated noise acts on the circuit.
        draws: If given, sample from this many sets of weights (at least 32) even where exact kernels are possible.

    Returns:
        The kernels at ``X``, with their standard errors if sampled.

    Example:
        One RY on each qubit gives ``f = Σ cos(φ_k) / √m``, whose variance is a half.

        >>> ansatz = qg.from_layers([qg.Layer("YYYY")], features=1)
        >>> qg.kernels(ansatz, [0.0]).covariance.round(6).tolist()
        [[0.5]]
        >>> qg.kernels(ansatz, [0.0, 1.0, 2.0], [0.5]).ntk.shape
        (3, 1)
    """
    inputs = ansatz.inputs(X)
    column_inputs = inputs if X2 is None else ansatz.inputs(select_named_columns(X2, get_column_names(X)), "X2")
    byte_count = FLOAT_BYTES * len(inputs) * len(column_inputs) * ansatz.outputs.output_count**2
    limits.check_memory(
        f"a kernel of {len(inputs):,} by {len(column_inputs):,} inputs", byte_count, limits.MAX_KERNEL_BYTES
    )
    if X2 is not None:
        return _compute_rectangle(ansatz, inputs, column_inputs, chip, draws)
    all_inputs = range(len(inputs))
    return _compute_block(
        ansatz, inputs, InputPairs(all_inputs, all_inputs, ansatz.outputs.output_count), chip, draws
    ).kernels
