"""Backward light cones: the gates that can affect a measured word (Lemma 2.18), tightened by commutation."""

from collections.abc import Iterable, Sequence
from heapq import heappop, heappush
from typing import NamedTuple

import numpy as np
from scipy import sparse

from qnngp_pl import limits
from qnngp_pl.circuits.circuit import NO_GATE, Circuit, PauliWord
from qnngp_pl.circuits.gates import ALL_PAULIS_MASK, GateKind, find_commuting_paulis
from qnngp_pl.exceptions import LimitError
from qnngp_pl.utils.caching import cache_on_first_argument

type ConeShape = tuple[tuple[GateKind, tuple[int, ...]], ...]
"""A cone's gates, latest first, as (kind, indices into the cone's qubits) pairs."""


class LightCone(NamedTuple):
    """The part of a circuit that can affect some measured words.

    Attributes:
        qubits: Its qubits: the measured ones, then the others in the order of a backward traversal.
        gates: The indices of its gates in the circuit, latest first.
        shape: The same gates with qubit indices local to the cone. Cones that are copies of each other
            along a lattice have equal shapes, and so share compiled engines.
    """

    qubits: tuple[int, ...]
    gates: tuple[int, ...]
    shape: ConeShape


def compute_light_cone(circuit: Circuit, words: Iterable[PauliWord]) -> LightCone:
    """Return the light cone of ``words``: the gates that their expectation values depend on.

    In a backward pass, each qubit keeps a mask of the Paulis that the evolved words still commute with. A gate is
    omitted if, on every qubit that it shares with the cone, it commutes with one of those: the words are then diagonal
    in a basis that the gate preserves.
    """
    last_gates, previous_gates = circuit.gate_links
    masks = _compute_commuting_masks(words)
    local_indices = {qubit: local_index for local_index, qubit in enumerate(masks)}
    gates = []
    shape = []
    # Indices are negated, so that the heap gives the latest gate first.
    heap = sorted(-last_gates[qubit] for qubit in masks)
    visited_index = NO_GATE
    while heap:
        index = -heappop(heap)
        if index == NO_GATE:
            break
        if index == visited_index:
            # A gate can be reached along both of its qubits.
            continue
        visited_index = index
        kind, qubits, _ = circuit.gates[index]
        if kind.is_noise:
            # Pauli noise damps a word but does not change its support, so it adds no qubit.
            gates.append(index)
            shape.append((kind, tuple([local_indices[qubit] for qubit in qubits if qubit in local_indices])))
        else:
            gate_masks = find_commuting_paulis(kind)
            acts_on_first = qubits[0] in masks and not masks[qubits[0]] & gate_masks[0]
            if acts_on_first or (qubits[-1] in masks and not masks[qubits[-1]] & gate_masks[-1]):
                for qubit, gate_mask in zip(qubits, gate_masks, strict=True):
                    masks[qubit] = masks.get(qubit, ALL_PAULIS_MASK) & gate_mask
                    local_indices.setdefault(qubit, len(local_indices))
                if len(local_indices) > limits.MAX_CONE_QUBITS:
                    raise LimitError(f"a light cone is over {limits.MAX_CONE_QUBITS} qubits wide, which is the limit")
                gates.append(index)
                shape.append((kind, tuple([local_indices[qubit] for qubit in qubits])))
        for qubit, predecessor in zip(qubits, previous_gates[index], strict=True):
            if qubit in local_indices:
                heappush(heap, -predecessor)
    return LightCone(tuple(local_indices), tuple(gates), tuple(shape))


def _compute_commuting_masks(words: Iterable[PauliWord]) -> dict[int, int]:
    """Return, for each qubit of ``words``, the mask of the Paulis on it that commute with all of them."""
    masks: dict[int, int] = {}
    for word in words:
        for qubit, pauli in word:
            masks[qubit] = masks.get(qubit, ALL_PAULIS_MASK) & (1 << pauli)
    return masks


@cache_on_first_argument
def _get_cone_cache(_circuit: Circuit) -> tuple[dict[PauliWord, LightCone], dict[ConeShape, ConeShape]]:
    """Return the circuit's cache of cones by word, and its table of interned shapes."""
    return {}, {}


def get_word_cones(circuit: Circuit, words: Sequence[PauliWord]) -> list[LightCone]:
    """Return the light cone of each of ``words``, cached for the lifetime of ``circuit``. Equal shapes are interned."""
    cones, shapes = _get_cone_cache(circuit)
    for word in words:
        if word not in cones:
            cone = compute_light_cone(circuit, [word])
            shared_shape = shapes.setdefault(cone.shape, cone.shape)
            cones.setdefault(word, LightCone(cone.qubits, cone.gates, shared_shape))
    return [cones[word] for word in words]


def build_incidence_matrix(members: Sequence[Sequence[int]], column_count: int) -> sparse.csr_array:
    """Return the 0/1 matrix of ``column_count`` columns whose row j has ones at ``members[j]``."""
    offsets = np.cumsum([0, *map(len, members)])
    columns = np.fromiter((member for row in members for member in row), np.int64, offsets[-1])
    ones = np.ones(len(columns), np.int32)
    return sparse.csr_array((ones, columns, offsets), shape=(len(members), column_count))


def compute_cone_overlaps(cones: Sequence[LightCone], qubit_count: int) -> sparse.csr_array:
    """Return the 0/1 matrix of cones that share a qubit. All other pairs of words are uncorrelated within a shot."""
    cone_qubits = build_incidence_matrix([cone.qubits for cone in cones], qubit_count)
    shared_qubits = cone_qubits @ cone_qubits.T
    return (shared_qubits > 0).astype(np.int32)
