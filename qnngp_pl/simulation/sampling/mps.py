"""Joint shots of a deep noiseless chain, from its exact matrix product state.

Each two-qubit gate is split into a sum of products, which widens the bond between its qubits by the number of terms.
One sweep from the far end makes the state canonical. Then each site takes one matrix product for all shots.
"""

from functools import lru_cache

import numpy as np
from scipy import linalg

from qnngp_pl.circuits.circuit import Circuit
from qnngp_pl.circuits.gates import MATRIX_ROUNDING_TOLERANCE, PAULI_MATRICES, GateKind
from qnngp_pl.hardware.layout import find_chain_order
from qnngp_pl.simulation.cost_constants import MPS_FACTORIZATION_COST, MPS_PRODUCT_COST, MPS_SITE_COST
from qnngp_pl.simulation.jit.decorators import jit_fastmath
from qnngp_pl.utils.rng import generate_row_uniforms

MAX_BOND_DIMENSION = 1024
"""Maximum bond dimension, at which a site's tensor takes 32 MB."""

MAX_STATE_BYTES = 2**30
"""Maximum total size of the tensors of all sites."""

SHOTS_PER_CHUNK = 1024
"""Shots per chunk, few enough that their vectors fit in the CPU cache."""


_IDENTITY = PAULI_MATRICES["I"]


@lru_cache(maxsize=4096)
def _decompose_fixed_gate(kind: GateKind) -> tuple[np.ndarray, np.ndarray]:
    by_qubit = kind.matrix.reshape(2, 2, 2, 2).transpose(0, 2, 1, 3).reshape(4, 4)
    first, singular_values, second = np.linalg.svd(by_qubit)
    rank = int(np.sum(singular_values > MATRIX_ROUNDING_TOLERANCE))
    return (first * singular_values).T[:rank].reshape(rank, 2, 2), second[:rank].reshape(rank, 2, 2)


def _decompose_gate(kind: GateKind, angle: float) -> tuple[np.ndarray, ...]:
    """Decompose a two-qubit gate as ``Σ_t first[t] ⊗ second[t]``, each of shape (terms, 2, 2)."""
    if not kind.axis:
        return _decompose_fixed_gate(kind)
    cosine_factor = np.cos(angle / 2) * _IDENTITY
    sine_factor = -1j * np.sin(angle / 2) * PAULI_MATRICES[kind.axis[0]]
    first_factors = np.array([cosine_factor, sine_factor])
    return first_factors, np.array([_IDENTITY, PAULI_MATRICES[kind.axis[1]]])


def _build_rotation_matrices(angles: np.ndarray) -> dict[str, np.ndarray]:
    """Return the one-qubit rotations by ``angles`` about each axis, in shape (angles, 2, 2)."""
    half_angles = angles[:, None, None] / 2
    return {axis: np.cos(half_angles) * _IDENTITY - 1j * np.sin(half_angles) * PAULI_MATRICES[axis] for axis in "XYZ"}


@jit_fastmath
def _sample_site(branches: np.ndarray, uniforms: np.ndarray, selected: np.ndarray, outcomes: np.ndarray) -> None:
    """Sample one of each shot's two ``branches``, which are floats of shape (shots, 2, 2 × bond)."""
    for shot in range(len(branches)):
        p_zero = 0.0
        p_one = 0.0
        for index in range(branches.shape[2]):
            p_zero += branches[shot, 0, index] ** 2
            p_one += branches[shot, 1, index] ** 2
        outcome = int(uniforms[shot] * (p_zero + p_one) < p_one)
        outcomes[shot] = outcome
        scale = 1 / np.sqrt(p_one if outcome else p_zero)
        for index in range(branches.shape[2]):
            selected[shot, index] = branches[shot, outcome, index] * scale


class MPSSampler:
    """A sampler for a ``circuit`` whose qubits, in this ``order``, share gates only with their neighbors.

    Attributes:
        bond_dimensions: The dimension of the bond before each site, and after the last.
    """

    def __init__(self, circuit: Circuit, order: list[int]) -> None:
        self._circuit = circuit
        self._order = order
        self._site_indices = np.argsort(order).tolist()
        self.bond_dimensions = np.ones(circuit.qubit_count + 1)
        for kind, qubits, _ in circuit.gates:
            if len(qubits) == 2:
                bond_index = max(self._site_indices[qubit] for qubit in qubits)
                first_factors, _ = _decompose_gate(kind, 0.0)
                self.bond_dimensions[bond_index] *= len(first_factors)

    @staticmethod
    def from_circuit(circuit: Circuit) -> MPSSampler | None:
        """Return the sampler of ``circuit``, or None unless it is a noiseless chain whose state fits in memory."""
        order = (
            None
            if circuit.noise_rates or circuit.readout_errors
            else find_chain_order(circuit.qubit_count, circuit.pairs)
        )
        if order is None:
            return None
        sampler = MPSSampler(circuit, order)
        bond_dimensions = sampler.bond_dimensions
        if bond_dimensions.max() > MAX_BOND_DIMENSION:
            return None
        state_bytes = 2 * np.dtype(complex).itemsize * bond_dimensions[:-1] @ bond_dimensions[1:]
        return sampler if state_bytes <= MAX_STATE_BYTES else None

    def estimate_cost(self, shot_count: int) -> float:
        """Return the cost of ``shot_count`` shots of one row, in amplitude updates."""
        left, right = self.bond_dimensions[:-1], self.bond_dimensions[1:]
        per_entry = MPS_PRODUCT_COST * shot_count + MPS_FACTORIZATION_COST * np.minimum(left, 2 * right)
        return float(np.sum(2 * left * right * per_entry + MPS_SITE_COST))

    def _build_site_tensors(self, angles: np.ndarray) -> list[np.ndarray]:
        """Return each site's tensor, in shape (2, left bond, right bond).

        One-qubit gates are accumulated and applied with the site's next two-qubit gate.
        """
        tensors = [np.array([1, 0], complex).reshape(2, 1, 1)] * len(self._order)
        pending_matrices = [_IDENTITY] * len(self._order)
        rotations = _build_rotation_matrices(angles)
        for kind, qubits, column in self._circuit.gates:
            sites = [self._site_indices[qubit] for qubit in qubits]
            if len(sites) == 1:
                matrix = rotations[kind.axis][column] if kind.axis else kind.matrix
                pending_matrices[sites[0]] = matrix @ pending_matrices[sites[0]]
                continue
            terms = _decompose_gate(kind, angles[column] if kind.axis else 0.0)
            for site, factors in zip(sites, terms, strict=True):
                _, left, right = tensors[site].shape
                expanded = (factors @ pending_matrices[site]).reshape(-1, 2) @ tensors[site].reshape(2, -1)
                expanded = expanded.reshape(-1, 2, left, right)
                if site == min(sites):
                    tensors[site] = expanded.transpose(1, 2, 0, 3).reshape(2, left, -1)
                else:
                    tensors[site] = expanded.transpose(1, 0, 2, 3).reshape(2, -1, right)
                pending_matrices[site] = _IDENTITY
        return [
            (matrix @ tensor.reshape(2, -1)).reshape(tensor.shape)
            for matrix, tensor in zip(pending_matrices, tensors, strict=True)
        ]

    def _build_canonical_form(self, angles: np.ndarray) -> list[np.ndarray]:
        """Return each site as a matrix of shape (left bond, 2 × right bond) with orthonormal rows."""
        matrices = []
        remainder = np.ones((1, 1), complex)
        for tensor in reversed(self._build_site_tensors(angles)):
            site_matrix = (tensor @ remainder).transpose(1, 0, 2).reshape(tensor.shape[1], -1)
            orthonormal, triangular = linalg.qr(site_matrix.T, mode="economic", overwrite_a=True, check_finite=False)
            matrices.append(orthonormal.T)
            remainder = triangular.T
        return matrices[::-1]

    def sample_row(self, angles: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        """Return one shot of the row ``angles`` for each of ``seeds``, in shape (shots, qubits)."""
        matrices = self._build_canonical_form(angles)
        bits = np.empty((len(self._order), len(seeds)), np.uint8)
        for start in range(0, len(seeds), SHOTS_PER_CHUNK):
            shot_slice = slice(start, start + SHOTS_PER_CHUNK)
            uniforms = generate_row_uniforms(seeds[shot_slice], len(self._order))
            vectors = np.ones((len(uniforms), 1), complex)
            for qubit, matrix in zip(self._order, matrices, strict=True):
                branches = (vectors @ matrix).reshape(len(vectors), 2, -1)
                vectors = np.empty_like(branches[:, 0])
                _sample_site(branches.view(float), uniforms[:, qubit], vectors.view(float), bits[qubit, shot_slice])
        return bits.T
