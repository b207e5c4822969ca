"""A word's expectation value on its cone as a network of small tensors, whose indices all have two values.

An index may join any number of tensors. A gate that leaves a bit as it is shares that bit's index, and so adds none.

There are two forms. In *amplitudes*, a wire carries a bit of the ket and one of the bra. In *Pauli strings*, it
carries the X part and the Z part of a letter. The first is smaller on lattices, and the second takes noise.
"""

from functools import lru_cache
from itertools import count
from typing import NamedTuple

import numpy as np

from qnngp_pl.circuits.gates import (
    DEPOLARIZING_NOISE,
    MATRIX_ROUNDING_TOLERANCE,
    PAULI_LETTERS,
    PAULI_MATRICES,
    GateKind,
    build_pauli_matrix,
)
from qnngp_pl.circuits.light_cones import ConeShape
from qnngp_pl.simulation.pauli.gate_action import (
    ACTION_CACHE_SIZE,
    COSINE_FACTOR,
    SINE_FACTOR,
    UNIT_FACTOR,
    compute_transfer_matrices,
)

NO_FACTORS = -1
"""Sentinel gate position of a constant tensor."""

BOND_BITS = 2
"""A fixed two-qubit gate is split into two tensors if a bond of this many bits can join them, as for a CZ."""


class LeafTensor(NamedTuple):
    """One tensor: ``parts[0] + first * parts[1] + second * parts[2]``, with the two factors of its gate.

    Attributes:
        indices: Its indices.
        parts: Shape (3, 2, 2, ...), with an axis for each index after the first.
        gate: The position in the cone of the gate whose factors it takes, or ``NO_FACTORS``.
    """

    indices: tuple[int, ...]
    parts: np.ndarray
    gate: int


class _GateTensor(NamedTuple):
    """One of a gate's tensors. ``legs`` name its axes: ("later", bit), ("earlier", bit) or ("link", number)."""

    legs: tuple[tuple[str, int], ...]
    parts: np.ndarray


def _build_constant_parts(tensor: np.ndarray) -> np.ndarray:
    """Return the ``LeafTensor.parts`` of a ``tensor`` that depends on no gate factor."""
    return np.array([tensor, 0 * tensor, 0 * tensor], complex)


def _build_gate_tensor(parts: np.ndarray, bits: list[int], bond_count: int = 0) -> _GateTensor:
    """Build a gate tensor from ``parts`` with the axes (3, later bits, earlier bits, bonds).

    A bit on which the gate is diagonal gets a single axis.
    """
    legs = [(side, bit) for side in ("later", "earlier") for bit in bits]
    legs += [("link", link) for link in range(bond_count)]
    parts = parts.reshape(3, *[2] * len(legs))
    for bit in bits:
        later, earlier = (1 + legs.index((side, bit)) for side in ("later", "earlier"))
        by_values = np.moveaxis(parts, (later, earlier), (0, 1))
        if np.abs([by_values[0, 1], by_values[1, 0]]).max() < MATRIX_ROUNDING_TOLERANCE:
            parts = np.moveaxis(np.diagonal(parts, 0, later, earlier), -1, later)
            legs.remove(("earlier", bit))
    return _GateTensor(tuple(legs), parts.astype(complex))


@lru_cache(maxsize=ACTION_CACHE_SIZE)
def _build_amplitude_tensors(kind: GateKind, conjugate: bool) -> list[_GateTensor]:
    """Return a gate's tensors in the amplitude form, where bit k belongs to the gate's qubit k.

    A rotation's factors are the cosine and sine of half its angle.
    """
    if kind.axis:
        axis = build_pauli_matrix(kind.axis)
        parts = np.array([0 * axis, np.eye(len(axis)), -1j * axis])
    else:
        parts = _build_constant_parts(kind.matrix)
    return [_build_gate_tensor(parts.conj() if conjugate else parts, list(range(len(parts[0]) // 2)))]


def _split_transfer_matrix(matrix: np.ndarray) -> list[_GateTensor] | None:
    """Split a fixed gate's transfer matrix into a tensor per qubit, or return None if ``BOND_BITS`` is too few."""
    letter_count = len(PAULI_LETTERS)
    by_qubit = matrix.reshape([letter_count] * 4).transpose(0, 2, 1, 3).reshape(letter_count**2, letter_count**2)
    left_vectors, singular_values, right_vectors = np.linalg.svd(by_qubit)
    rank = 2**BOND_BITS
    if singular_values[rank] > MATRIX_ROUNDING_TOLERANCE:
        return None
    factors = (right_vectors[:rank].T, left_vectors[:, :rank] * singular_values[:rank])
    return [
        _build_gate_tensor(_build_constant_parts(factor), [2 * qubit + 1, 2 * qubit], BOND_BITS)
        for qubit, factor in enumerate(factors)
    ]


def _build_depolarizing_tensors() -> list[_GateTensor]:
    """Return the tensors of two-qubit depolarizing noise, whose bond selects the identity or full depolarization."""
    by_link = np.stack([np.eye(len(PAULI_LETTERS)), np.diag([1.0, 0, 0, 0])], axis=-1)
    probabilities = _GateTensor((("link", 0),), np.array([[0, 1], [1, -1], [0, 0]], complex))
    return [
        probabilities,
        *(
            _build_gate_tensor(_build_constant_parts(by_link), [2 * qubit + 1, 2 * qubit], bond_count=1)
            for qubit in range(2)
        ),
    ]


@lru_cache(maxsize=ACTION_CACHE_SIZE)
def _build_pauli_tensors(kind: GateKind, qubit_count: int, squared: bool) -> list[_GateTensor]:
    """Return a gate's tensors in the Pauli form, with the factors of ``pauli.gate_action``.

    Bits 2k and 2k + 1 are the X and the Z part on the gate's qubit k.
    """
    if kind == DEPOLARIZING_NOISE and qubit_count == 2:
        return _build_depolarizing_tensors()
    matrices = compute_transfer_matrices(kind, qubit_count)
    parts = np.array(
        [matrices.get(factor, 0 * matrices[UNIT_FACTOR]) for factor in (UNIT_FACTOR, COSINE_FACTOR, SINE_FACTOR)]
    )
    if squared:
        parts = parts**2
    split_tensors = _split_transfer_matrix(parts[0]) if qubit_count == 2 and not kind.axis else None
    return split_tensors or [_build_gate_tensor(parts, list(reversed(range(2 * qubit_count))))]


class _NetworkBuilder:
    """A network that grows backwards from the measurement.

    Attributes:
        open_indices: For each qubit, the indices of its two bits just before the gates that are added so far.
    """

    def __init__(self, width: int) -> None:
        self._index_counter = count()
        self._leaves: list[LeafTensor] = []
        self.open_indices = [[self.create_index(), self.create_index()] for _ in range(width)]

    def create_index(self) -> int:
        return next(self._index_counter)

    def add_constant(self, tensor: np.ndarray, indices: list[int]) -> None:
        self._leaves.append(LeafTensor(tuple(indices), _build_constant_parts(tensor), NO_FACTORS))

    def add_gate(self, gate_tensors: list[_GateTensor], bits: list[tuple[int, int]], position: int) -> None:
        """Add ``gate_tensors``, whose bit k is the (qubit, bit index) pair ``bits[k]``."""
        index_by_leg = {
            ("later", bit): self.open_indices[qubit][bit_index] for bit, (qubit, bit_index) in enumerate(bits)
        }
        for legs, parts in gate_tensors:
            for side, bit in legs:
                if (side, bit) not in index_by_leg:
                    index_by_leg[side, bit] = self.create_index()
                if side == "earlier":
                    qubit, bit_index = bits[bit]
                    self.open_indices[qubit][bit_index] = index_by_leg[side, bit]
            indices = tuple(index_by_leg[leg] for leg in legs)
            gate = position if parts[1:].any() else NO_FACTORS
            self._leaves.append(LeafTensor(indices, parts, gate))

    def build_leaves(self, fixed_values: dict[int, int]) -> list[LeafTensor]:
        """Return the leaves with ``fixed_values`` substituted, and each index of only one tensor summed over."""
        use_counts = np.bincount([index for leaf in self._leaves for index in leaf.indices]).tolist()
        leaves = []
        for indices, parts, gate in self._leaves:
            if not fixed_values.keys().isdisjoint(indices):
                parts = parts[:, *(fixed_values.get(index, slice(None)) for index in indices)]
                indices = tuple(index for index in indices if index not in fixed_values)
            if dangling_axes := tuple(axis for axis, index in enumerate(indices, 1) if use_counts[index] == 1):
                parts = parts.sum(axis=dangling_axes)
                indices = tuple(index for index in indices if use_counts[index] > 1)
            leaves.append(LeafTensor(indices, parts, gate))
        return leaves


def build_amplitude_network(shape: ConeShape, paulis: tuple[int, ...], width: int) -> list[LeafTensor]:
    """Return the network of ``<0| U† P U |0>`` for a noiseless cone, where P has ``paulis`` on its first qubits."""
    builder = _NetworkBuilder(width)
    for qubit, bits in enumerate(builder.open_indices):
        letter = PAULI_LETTERS[paulis[qubit]] if qubit < len(paulis) else "I"
        if letter in "IZ":
            bits[1] = bits[0]
            builder.add_constant(np.diag(PAULI_MATRICES[letter]), bits[:1])
        else:
            builder.add_constant(PAULI_MATRICES[letter].T, bits)
    for position, (kind, qubits) in enumerate(shape):
        for side in range(2):
            builder.add_gate(_build_amplitude_tensors(kind, bool(side)), [(qubit, side) for qubit in qubits], position)
    return builder.build_leaves({index: 0 for bits in builder.open_indices for index in bits})


def build_pauli_network(
    shape: ConeShape, paulis: tuple[int, ...], width: int, squared: bool = False
) -> list[LeafTensor]:
    """Return the network of the expectation value of ``paulis`` in the Pauli form, which supports noise.

    With ``squared``, every constant on a path of Pauli strings is squared.
    """
    builder = _NetworkBuilder(width)
    for qubit, bits in enumerate(builder.open_indices):
        letter = paulis[qubit] if qubit < len(paulis) else 0
        for bit_index, index in enumerate(bits):
            builder.add_constant(np.eye(2)[letter >> bit_index & 1], [index])
    for position, (kind, qubits) in enumerate(shape):
        bits_of_gate = [(qubit, bit_index) for qubit in qubits for bit_index in range(2)]
        builder.add_gate(_build_pauli_tensors(kind, len(qubits), squared), bits_of_gate, position)
    # In ``|0>``, a string counts if it has no X part, whatever its Z part is.
    return builder.build_leaves({x_part: 0 for x_part, _ in builder.open_indices})
