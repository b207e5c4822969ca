"""The engine that contracts each cone as a tensor network, for cones that are deep but not too wide."""

import copy
import threading
from functools import cached_property, lru_cache
from typing import override

import numpy as np
from scipy import sparse

from qnngp_pl import limits
from qnngp_pl.circuits.light_cones import ConeShape
from qnngp_pl.circuits.measured_circuit import NO_ENTRY, MeasuredCircuit
from qnngp_pl.simulation.cost_constants import (
    TENSOR_CALL_SECONDS,
    TENSOR_COMPILE_SECONDS_PER_GATE,
    TENSOR_FACTOR_SECONDS,
    TENSOR_SEARCH_SECONDS_PER_GATE,
    TREE_ROTATION_SECONDS,
)
from qnngp_pl.simulation.engine import Engine, EngineCandidate, EngineWorkload, compute_term_coefficients
from qnngp_pl.simulation.tensor_network.contraction import (
    ENTRY_BYTES,
    CompiledContraction,
    estimate_contraction_seconds,
)
from qnngp_pl.simulation.tensor_network.contraction_order import ContractionTree
from qnngp_pl.simulation.tensor_network.network import LeafTensor, build_amplitude_network, build_pauli_network
from qnngp_pl.simulation.term_groups import TermGroup

MIN_SWEEPS = 400
"""Sweep count of the first annealing run."""
SWEEP_GROWTH_FACTOR = 4
"""Ratio of each annealing run's sweep count to that of the previous run."""
MAX_SWEEPS = 102_400
"""Maximum sweep count of one annealing run."""

SEARCH_TIME_FRACTION = 0.25
"""Maximum time of an annealing, as a fraction of the contraction time that it could reduce."""

OVERSIZED_SEARCH_SECONDS = 0.2
"""Annealing time budget for a network that exceeds ``limits.MAX_CONTRACTION_BYTES``."""
MAX_OVERSIZE_FACTOR = 16
"""Ratio of memory to that limit up to which the time budget is extended by ``SWEEP_GROWTH_FACTOR``."""

NETWORK_CACHE_SIZE = 512
"""Number of cached networks, so that a circuit's values and derivatives share one search."""

FACTORS_PER_CHUNK = 2**18
"""Total gate count of the items in one chunk, small enough that their factors fit in the CPU cache."""


class TensorNetwork:
    """The leaf tensors of one term group, with the cheapest contraction order found so far."""

    def __init__(self, leaves: list[LeafTensor]) -> None:
        self._leaves = leaves
        self._tree = ContractionTree([leaf.indices for leaf in leaves])
        self._cached_contraction: tuple[float, CompiledContraction] | None = None
        # Networks are shared between circuits and threads, and a search replaces several fields of the tree.
        self._lock = threading.RLock()

    @property
    def memory_bytes(self) -> float:
        """The memory that the contraction needs, in bytes."""
        return ENTRY_BYTES * self._tree.entry_count

    def estimate_seconds(self, item_count: int) -> float:
        """Return the time of a forward pass over ``item_count`` items, or infinity above the memory limit."""
        with self._lock:
            if self.memory_bytes > limits.MAX_CONTRACTION_BYTES:
                return np.inf
            seconds = estimate_contraction_seconds(self._tree, item_count)
        return seconds + TENSOR_CALL_SECONDS + TENSOR_FACTOR_SECONDS * len(self._leaves) * item_count / 6

    def optimize_order(self, item_count: int, pass_count: float, best_seconds: float = np.inf) -> None:
        """Anneal the order while that saves time on ``pass_count`` passes over ``item_count`` items."""
        with self._lock:
            self._anneal_tree(item_count, pass_count, best_seconds)

    def _anneal_tree(self, item_count: int, pass_count: float, best_seconds: float) -> None:
        tree = self._tree
        while (sweep_count := max(MIN_SWEEPS, SWEEP_GROWTH_FACTOR * tree.sweep_count)) <= MAX_SWEEPS:
            search_budget = SEARCH_TIME_FRACTION * min(pass_count * self.estimate_seconds(item_count), best_seconds)
            if self.memory_bytes > MAX_OVERSIZE_FACTOR * limits.MAX_CONTRACTION_BYTES:
                search_budget = min(search_budget, OVERSIZED_SEARCH_SECONDS)
            elif self.memory_bytes > limits.MAX_CONTRACTION_BYTES:
                search_budget = min(search_budget, SWEEP_GROWTH_FACTOR * OVERSIZED_SEARCH_SECONDS)
            if TREE_ROTATION_SECONDS * sweep_count * max(tree.rotations_per_sweep, 1) > search_budget:
                return
            tree.anneal_order(sweep_count)

    @property
    def is_compiled(self) -> bool:
        """Whether a contraction has been compiled."""
        return self._cached_contraction is not None

    def compile_contraction(self) -> CompiledContraction:
        """Return the compiled contraction, recompiling it only if the order has improved."""
        with self._lock:
            if self._cached_contraction is None or self._tree.cost < self._cached_contraction[0]:
                self._cached_contraction = (self._tree.cost, CompiledContraction(self._leaves, copy.copy(self._tree)))
            return self._cached_contraction[1]


@lru_cache(maxsize=NETWORK_CACHE_SIZE)
def _get_network(shape: ConeShape, paulis: tuple[int, ...], width: int, is_noisy: bool) -> TensorNetwork:
    return TensorNetwork((build_pauli_network if is_noisy else build_amplitude_network)(shape, paulis, width))


def _build_scatter_matrix(indices: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, sparse.csr_array]:
    """Return the unique ``indices``, and the matrix that adds column k, times ``weights[k]``, to ``indices[k]``."""
    valid_columns = np.flatnonzero(indices != NO_ENTRY)
    unique_indices, rows = np.unique(indices[valid_columns], return_inverse=True)
    return unique_indices, sparse.csr_array(
        (weights[valid_columns], (rows, valid_columns)), (len(unique_indices), len(indices))
    )


class TensorNetworkEngine(Engine):
    """The engine that evaluates a group's terms by the ``contraction`` of its network."""

    def __init__(self, measured_circuit: MeasuredCircuit, group: TermGroup, contraction: CompiledContraction) -> None:
        self.contraction = contraction
        self._angle_scale = 1.0 if group.is_noisy else 0.5
        self._used_columns, indices = np.unique(group.columns[:, contraction.gates], return_inverse=True)
        self._column_indices = indices.reshape(len(group.terms), -1)
        self._angle_count = int(np.sum(self._used_columns < measured_circuit.circuit.column_count))
        rate_indices = self._used_columns[self._angle_count :] - measured_circuit.circuit.column_count
        self._survival_factors = 1 - np.array(measured_circuit.circuit.noise_rates)[rate_indices]

        weights = compute_term_coefficients(measured_circuit)[group.terms]
        self._observable_indices, self._value_scatter_matrix = _build_scatter_matrix(
            measured_circuit.observables.observable_indices[group.terms], weights
        )
        entries = group.find_jacobian_entries(measured_circuit, contraction.gates).ravel()
        self._entries, self._derivative_scatter_matrix = _build_scatter_matrix(
            entries, (self._angle_scale * weights).repeat(len(contraction.gates))
        )

    @override
    def accumulate_results(self, angles: np.ndarray, values: np.ndarray, derivatives: np.ndarray) -> None:
        term_count, gate_count = self._column_indices.shape
        with_derivatives = bool(derivatives.shape[1] and len(self._entries))
        rows_per_chunk = max(1, FACTORS_PER_CHUNK // max(self._column_indices.size, 1))
        for start in range(0, len(angles), rows_per_chunk):
            rows = slice(start, start + rows_per_chunk)
            phases = np.empty((len(angles[rows]), len(self._used_columns)), complex)
            phases[:, : self._angle_count] = np.exp(
                1j * self._angle_scale * angles[rows, self._used_columns[: self._angle_count]]
            )
            phases[:, self._angle_count :] = self._survival_factors
            factors = (
                phases.take(self._column_indices, axis=1).view(float).reshape(len(phases) * term_count, gate_count, 2)
            )

            item_values, adjoints = self.contraction.contract_items(factors, with_derivatives)
            values_by_term = item_values.reshape(-1, term_count).T
            values[rows, self._observable_indices] += (self._value_scatter_matrix @ values_by_term).T
            if with_derivatives:
                angle_derivatives = factors[..., 0] * adjoints[..., 1] - factors[..., 1] * adjoints[..., 0]
                derivatives_by_gate = angle_derivatives.reshape(len(phases), -1).T
                derivatives[rows, self._entries] += (self._derivative_scatter_matrix @ derivatives_by_gate).T


class TensorNetworkCandidate(EngineCandidate):
    """The tensor network candidate for one group. Its time is infinite until ``refine_estimate`` finds an order."""

    def __init__(self, measured_circuit: MeasuredCircuit, group: TermGroup) -> None:
        self._measured_circuit = measured_circuit
        self._group = group
        self._is_searched = False
        self._engine: TensorNetworkEngine | None = None

    @cached_property
    def network(self) -> TensorNetwork:
        """The group's tensor network, shared by all groups with the same cone and word."""
        group = self._group
        return _get_network(group.shape, group.paulis, group.width, group.is_noisy)

    @override
    def estimate_setup_seconds(self) -> float:
        is_compiled = self._is_searched and self.network.is_compiled
        return 0.0 if is_compiled else TENSOR_COMPILE_SECONDS_PER_GATE * len(self._group.shape)

    @override
    def estimate_pass_seconds(self, row_count: int) -> float:
        return self.network.estimate_seconds(row_count * len(self._group.terms)) if self._is_searched else np.inf

    @override
    def refine_estimate(self, workload: EngineWorkload, best_seconds: float) -> None:
        gate_count = len(self._group.shape)
        item_count = workload.row_count * len(self._group.terms)
        search_seconds = 0.0 if self._is_searched else TENSOR_SEARCH_SECONDS_PER_GATE * gate_count
        min_pass_seconds = TENSOR_CALL_SECONDS + TENSOR_FACTOR_SECONDS * gate_count * item_count
        min_seconds = self.estimate_setup_seconds() + search_seconds
        min_seconds += workload.call_count * workload.pass_count * min_pass_seconds
        if 0 < gate_count <= limits.MAX_CONTRACTION_GATES and min_seconds < best_seconds:
            self.network.optimize_order(item_count, workload.call_count * workload.pass_count, best_seconds)
            self._is_searched = True

    @override
    def compile_engine(self) -> Engine:
        contraction = self.network.compile_contraction()
        if self._engine is None or self._engine.contraction is not contraction:
            self._engine = TensorNetworkEngine(self._measured_circuit, self._group, contraction)
        return self._engine
