"""Exact kernels of deep circuits, by one contraction for each pair of inputs.

If no two Pauli paths have the same product of the weights' cosines and sines, they are all orthogonal, and::

    K0(x, x') = Σ_paths (constants)² · (t/2)^degree · Π cos x cos x' or sin x sin x'      at t = 1

The tangent kernel counts each path once for each of its weights, so it is the derivative in t. That sum is the network
in Pauli strings with its constants squared.
"""

import threading
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from qnngp_pl import limits
from qnngp_pl.circuits.gates import PAULI_LETTERS, GateKind
from qnngp_pl.circuits.measured_circuit import MeasuredCircuit
from qnngp_pl.simulation.cost_constants import PASSES_PER_GRADIENT
from qnngp_pl.simulation.engine import compute_term_coefficients
from qnngp_pl.simulation.pauli.gate_action import compute_gate_action
from qnngp_pl.simulation.tensor_network.engine import FACTORS_PER_CHUNK, TensorNetwork
from qnngp_pl.simulation.tensor_network.network import build_pauli_network
from qnngp_pl.simulation.term_groups import group_terms
from qnngp_pl.utils.progress import log_progress

TRIG_MEAN_SQUARE = 0.5
"""The mean square of the cosine, and of the sine, of a uniform weight."""

type GateSequence = tuple[tuple[GateKind, bool], ...]
"""Gates that follow each other on one qubit, latest first, each with whether it reads a weight."""


class PairKernels(NamedTuple):
    """The ``covariance`` and the ``ntk`` of some pairs of inputs, each in shape (pairs, outputs)."""

    covariance: np.ndarray
    ntk: np.ndarray


@lru_cache(maxsize=4096)
def _has_unique_path_factors(sequence: GateSequence, reaches_start: bool) -> bool:
    """Return whether the initial letter and the weights' factors determine the path through ``sequence``."""
    for initial_letter in range(len(PAULI_LETTERS)):
        paths: list[tuple[tuple[int, ...], int]] = [((), initial_letter)]
        for kind, is_weight in sequence:
            action = compute_gate_action(kind, 1)
            paths = [
                ((*factors, factor) if is_weight else factors, image)
                for factors, letter in paths
                for image, constant, factor in zip(
                    action.strings[letter], action.constants[letter], action.factors[letter], strict=False
                )
                if constant
            ]
            if len(paths) > len(PAULI_LETTERS) * len({factors for factors, _ in paths}):
                return False
        surviving = [factors for factors, letter in paths if not reaches_start or PAULI_LETTERS[letter] in "IZ"]
        if len(set(surviving)) < len(surviving):
            return False
    return True


def _has_distinct_paths(measured_circuit: MeasuredCircuit, term: int, weight_count: int) -> bool:
    """Return whether a sufficient condition holds for the paths of ``term`` to have distinct weight factors.

    All two-qubit gates must be Clifford, and each one-qubit sequence between them must have unique path factors. The
    gates are taken in circuit order, since the canonical order may separate a data gate from its weight.
    """
    cone = measured_circuit.cones[term]
    sequences: list[GateSequence] = [()] * len(cone.qubits)
    for (kind, qubits), index in zip(cone.shape, cone.gates, strict=True):
        if kind.is_noise:
            continue
        if len(qubits) == 1:
            is_weight = bool(kind.axis) and measured_circuit.circuit.gates[index].column < weight_count
            sequences[qubits[0]] += ((kind, is_weight),)
            continue
        if not compute_gate_action(kind, 2).is_clifford or not all(
            _has_unique_path_factors(sequences[qubit], False) for qubit in qubits
        ):
            return False
        for qubit in qubits:
            sequences[qubit] = ()
    return all(_has_unique_path_factors(sequence, True) for sequence in sequences)


class PairKernelContractor:
    """Computes the kernels of a circuit whose terms are uncorrelated and have mean zero.

    The first ``weight_count`` columns of ``measured_circuit`` are weights.

    Attributes:
        is_applicable: Whether its paths are orthogonal.
    """

    def __init__(self, measured_circuit: MeasuredCircuit, weight_count: int) -> None:
        self._measured_circuit = measured_circuit
        self._weight_count = weight_count
        self._groups = group_terms(measured_circuit)
        self.is_applicable = all(
            len(group.shape) <= limits.MAX_CONTRACTION_GATES
            and _has_distinct_paths(measured_circuit, group.terms[first], weight_count)
            for group in self._groups
            for first in np.unique(group.columns < weight_count, axis=0, return_index=True)[1]
        )
        self._networks: list[TensorNetwork] = []
        self._lock = threading.Lock()

    def estimate_seconds(self, pair_count: int) -> float:
        """Search for contraction orders, and return the estimated time for ``pair_count`` pairs of inputs.

        The estimate is infinite if a network does not fit in memory.
        """
        total_seconds = 0.0
        for index, group in enumerate(self._groups):
            with self._lock:
                if index == len(self._networks):
                    leaves = build_pauli_network(group.shape, group.paulis, group.width, squared=True)
                    self._networks.append(TensorNetwork(leaves))
            item_count = pair_count * len(group.terms)
            self._networks[index].optimize_order(item_count, PASSES_PER_GRADIENT)
            total_seconds += PASSES_PER_GRADIENT * self._networks[index].estimate_seconds(item_count)
            if total_seconds == np.inf:
                break
        return total_seconds

    def count_paths(self) -> float:
        """Return the number of paths of all terms. Call ``estimate_seconds`` first."""
        total = 0.0
        for group, network in zip(self._groups, self._networks, strict=True):
            contraction = network.compile_contraction()
            (path_count,), _ = contraction.contract_items(
                np.ones((1, len(contraction.gates), 2)), with_derivatives=False
            )
            total += path_count * len(group.terms)
        return total

    def _compute_factors(self, phases: np.ndarray, other_phases: np.ndarray) -> np.ndarray:
        """Return both factors of every column and noise rate, from the cosines and sines of each pair's data angles."""
        circuit = self._measured_circuit.circuit
        factors = np.full((len(phases), circuit.column_count + len(circuit.noise_rates), 2), TRIG_MEAN_SQUARE)
        factors[:, self._weight_count : circuit.column_count] = phases * other_phases
        factors[:, circuit.column_count :] = np.square(1 - np.array(circuit.noise_rates))[:, None]
        return factors

    def compute_kernels(
        self, data_angles: np.ndarray, first_indices: np.ndarray, second_indices: np.ndarray
    ) -> PairKernels:
        """Return the kernels between the rows ``first_indices`` and ``second_indices`` of ``data_angles``.

        Call ``estimate_seconds`` first.
        """
        phases = np.stack([np.cos(data_angles), np.sin(data_angles)], axis=-1)
        result = PairKernels(*np.zeros((2, len(first_indices), self._measured_circuit.observables.observable_count)))
        chunks = []
        chunk_seconds: list[float] = []
        for group, network in zip(self._groups, self._networks, strict=True):
            pairs_per_chunk = max(
                1, FACTORS_PER_CHUNK // max(group.columns.size, self._measured_circuit.circuit.column_count)
            )
            chunks += [
                (group, network, slice(start, start + pairs_per_chunk))
                for start in range(0, len(first_indices), pairs_per_chunk)
            ]
            items_per_chunk = min(pairs_per_chunk, len(first_indices)) * len(group.terms)
            chunk_seconds += [network.estimate_seconds(items_per_chunk)] * (len(chunks) - len(chunk_seconds))

        for group, network, pairs in log_progress(chunks, "Exact kernels", chunk_seconds):
            contraction = network.compile_contraction()
            columns = group.columns[:, contraction.gates]
            column_factors = self._compute_factors(phases[first_indices[pairs]], phases[second_indices[pairs]])
            factors = column_factors.take(columns, axis=1)
            values, adjoints = contraction.contract_items(
                factors.reshape(-1, *factors.shape[2:]), with_derivatives=True
            )
            outputs = self._measured_circuit.observables.observable_indices[group.terms]
            squared_coefficients = np.zeros((len(outputs), self._measured_circuit.observables.observable_count))
            squared_coefficients[np.arange(len(outputs)), outputs] = (
                compute_term_coefficients(self._measured_circuit)[group.terms] ** 2
            )
            weight_factors = TRIG_MEAN_SQUARE * (columns < self._weight_count).repeat(2, axis=-1)
            derivatives = np.einsum("ptf,tf->pt", adjoints.reshape(len(factors), *weight_factors.shape), weight_factors)
            result.covariance[pairs] += values.reshape(len(factors), -1) @ squared_coefficients
            result.ntk[pairs] += derivatives @ squared_coefficients
        return result
