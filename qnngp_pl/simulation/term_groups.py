"""Grouping of terms with equivalent light cones, so that one compiled engine serves each group.

Cones that mirror each other, or that list gates which commute in another order, have different shapes. So each shape
is first put into a canonical order.
"""

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from qnngp_pl.circuits.circuit import Circuit
from qnngp_pl.circuits.gates import DEPOLARIZING_NOISE, GateKind, find_commuting_paulis
from qnngp_pl.circuits.light_cones import ConeShape
from qnngp_pl.circuits.measured_circuit import MeasuredCircuit

SHAPE_CACHE_SIZE = 4096
"""Number of shapes whose canonical order is cached, so that circuits on one lattice share it."""


class TermGroup(NamedTuple):
    """Terms with the same Paulis on cones of the same shape.

    Attributes:
        shape: The gates, latest first.
        paulis: The letters on the first qubits, as indices into ``gates.PAULI_LETTERS``.
        width: The number of qubits.
        terms: Indices into the measured circuit's words; shape (terms,).
        columns: Each gate's angle column in each term, or ``column_count`` plus the index of its noise rate.
            Shape (terms, gates). The value for a fixed gate is unspecified.
    """

    shape: ConeShape
    paulis: tuple[int, ...]
    width: int
    terms: np.ndarray
    columns: np.ndarray

    @property
    def is_noisy(self) -> bool:
        """Whether the light cone contains a noise gate."""
        return any(kind.is_noise for kind, _ in self.shape)

    def find_jacobian_entries(self, measured_circuit: MeasuredCircuit, gates: np.ndarray) -> np.ndarray:
        """Return each term's Jacobian entry for the angles of ``gates``, or ``NO_ENTRY``; shape (terms, gates)."""
        columns = self.columns[:, gates]
        angle_columns = np.where(columns < measured_circuit.circuit.column_count, columns, -1)
        return measured_circuit.find_entry_indices(
            measured_circuit.observables.observable_indices[self.terms, None], angle_columns
        )


@lru_cache(maxsize=SHAPE_CACHE_SIZE)
def _is_symmetric(kind: GateKind) -> bool:
    """Return whether a two-qubit gate is invariant under swapping its qubits."""
    if kind.matrix_bytes:
        return bool(np.array_equal(kind.matrix, kind.matrix[np.ix_([0, 2, 1, 3], [0, 2, 1, 3])]))
    return kind == DEPOLARIZING_NOISE or kind.axis == kind.axis[::-1]


def _group_commuting_gates(shape: ConeShape, width: int) -> list[list[int]]:
    """Return the gate positions in levels of mutually commuting gates, latest first."""
    qubit_levels = [0] * width
    common_paulis = [0] * width
    levels: list[list[int]] = []
    for position, (kind, qubits) in enumerate(shape):
        masks = (0,) * len(qubits) if kind.is_noise else find_commuting_paulis(kind)
        level = max(
            qubit_levels[qubit] + (not common_paulis[qubit] & mask) for qubit, mask in zip(qubits, masks, strict=True)
        )
        for qubit, mask in zip(qubits, masks, strict=True):
            common_paulis[qubit] = common_paulis[qubit] & mask if qubit_levels[qubit] == level else mask
            qubit_levels[qubit] = level
        if level > len(levels):
            levels.append([])
        levels[level - 1].append(position)
    return levels


@lru_cache(maxsize=SHAPE_CACHE_SIZE)
def _canonicalize_shape(shape: ConeShape, measured_count: int, width: int) -> tuple[ConeShape, list[int]]:
    """Return ``shape`` in canonical order, and the original position of each gate.

    The first ``measured_count`` qubits keep their indices.
    """
    new_indices = list(range(measured_count)) + [width] * (width - measured_count)
    next_index = measured_count
    gates = []
    order = []
    for level in _group_commuting_gates(shape, width):
        level.sort(key=lambda position: sorted([new_indices[qubit] for qubit in shape[position][1]]))
        for position in level:
            kind, qubits = shape[position]
            for qubit in qubits:
                if new_indices[qubit] == width:
                    new_indices[qubit] = next_index
                    next_index += 1
            renumbered = tuple([new_indices[qubit] for qubit in qubits])
            is_swapped = renumbered[0] > renumbered[-1] and _is_symmetric(kind)
            gates.append((kind, renumbered[::-1] if is_swapped else renumbered))
        order += level
    return tuple(gates), order


def _get_factor_columns(circuit: Circuit) -> np.ndarray:
    """Return each gate's angle column. Noise rates are numbered after the angles."""
    return np.array([gate.column + circuit.column_count * gate.kind.is_noise for gate in circuit.gates], np.int64)


def group_terms(
    measured_circuit: MeasuredCircuit, fixed_kinds: Mapping[int, GateKind] | None = None
) -> list[TermGroup]:
    """Return the term groups of ``measured_circuit``, in descending order of gate count.

    The rotation of each column in ``fixed_kinds`` is replaced by the fixed gate that is given there.
    """
    gate_columns = _get_factor_columns(measured_circuit.circuit)
    fixed_kinds = fixed_kinds or {}
    is_fixed = np.isin(gate_columns, list(fixed_kinds))
    terms_by_key: dict[tuple, list[int]] = {}
    for term, (cone, word) in enumerate(zip(measured_circuit.cones, measured_circuit.observables.words, strict=True)):
        replacement_kinds = (
            tuple(fixed_kinds.get(gate_columns[index]) for index in cone.gates if is_fixed[index])
            if fixed_kinds
            else ()
        )
        fixed_positions = is_fixed[list(cone.gates)].tobytes() if fixed_kinds else b""
        # Equal shapes are one object, and its identity is far cheaper to hash than its gates.
        terms_by_key.setdefault(
            (id(cone.shape), tuple([pauli for _, pauli in word]), replacement_kinds, fixed_positions), []
        ).append(term)

    members_by_shape: dict[tuple[ConeShape, tuple[int, ...], int], list[tuple[list[int], np.ndarray]]] = {}
    for (_, paulis, *_), terms in terms_by_key.items():
        cone = measured_circuit.cones[terms[0]]
        columns = gate_columns[np.array([measured_circuit.cones[term].gates for term in terms], np.int64)]
        shape = cone.shape
        if fixed_kinds:
            shape = tuple(
                (fixed_kinds.get(column, kind), qubits)
                for (kind, qubits), column in zip(shape, columns[0].tolist(), strict=True)
            )
        canonical_shape, order = _canonicalize_shape(shape, len(paulis), len(cone.qubits))
        members_by_shape.setdefault((canonical_shape, paulis, len(cone.qubits)), []).append((terms, columns[:, order]))

    merged = [
        TermGroup(*key, *map(np.concatenate, zip(*members, strict=True))) for key, members in members_by_shape.items()
    ]
    return sorted(merged, key=lambda group: -len(group.shape))
