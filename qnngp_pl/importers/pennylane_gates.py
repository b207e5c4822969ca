"""The natively supported PennyLane operations, and their conversion to internal gates.

Operations are identified by exact class and never by name, because a user's class may also be named ``S``.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import pennylane as qml
from pennylane.operation import Operator

from qnngp_pl.circuits.gates import Gate, GateKind, build_fixed_kind, get_rotation_kind
from qnngp_pl.circuits.pennylane_export import FIXED_GATES, ROTATION_GATES
from qnngp_pl.utils.arrays import is_traced, to_numpy

type WireMap = Mapping[Hashable, int]
"""The qubit index of each wire label."""

_FIXED_KINDS = {gate: build_fixed_kind(name) for name, gate in FIXED_GATES.items()}

_ROTATIONS = {
    *ROTATION_GATES.values(),
    *(qml.PhaseShift, qml.U1, qml.IsingXY, qml.SingleExcitation),
    *(qml.CRX, qml.CRY, qml.CRZ, qml.ControlledPhaseShift),
}
"""Gates whose generators are sums of commuting Pauli words. Kept whole, they commute with more than their parts do."""

_WORD_ROTATIONS = {qml.PauliRot, qml.MultiRZ}

NO_OP_TYPES = {qml.Identity, qml.GlobalPhase, qml.Barrier, qml.WireCut}
"""Operation types that affect no measurement."""


class GatePart(NamedTuple):
    """One internal gate of an operation. A rotation's angle is ``factor`` times the operation's parameter."""

    kind: GateKind
    qubits: tuple[int, ...]
    factor: float = 0.0


class GeneratorTerm(NamedTuple):
    """A rotation about ``axis`` by ``factor`` times an operation's parameter, on its wires at ``wire_indices``.

    An empty axis is a global phase.
    """

    axis: str
    wire_indices: tuple[int, ...]
    factor: float


def is_rotation(op: Operator) -> bool:
    """Return whether ``op`` has one angle, and ``get_generator_terms`` splits it into rotations of up to 2 qubits."""
    return type(op) in _ROTATIONS or (type(op) in _WORD_ROTATIONS and len(op.wires) <= 2)


def is_native(op: Operator) -> bool:
    """Return whether ``convert_operation`` accepts ``op`` without decomposition."""
    if type(op) in _FIXED_KINDS or type(op) in NO_OP_TYPES or is_rotation(op):
        return True
    return type(op) is qml.QubitUnitary and len(op.wires) <= 2 and not op.batch_size and not is_traced(op.data[0])


@cache
def _compute_generator_terms(gate: Callable[..., Operator], wire_count: int, word: str | None) -> list[GeneratorTerm]:
    with qml.QueuingManager.stop_recording():
        example = gate(1.0, wires=range(wire_count)) if word is None else gate(1.0, word, wires=range(wire_count))
        sentence = qml.pauli_decompose(qml.matrix(example.generator(), wire_order=range(wire_count)), pauli=True)
    terms = []
    for paulis, coefficient in sentence.items():
        wire_indices = tuple(sorted(paulis))
        # PennyLane's gate is exp(i angle generator), and an internal rotation is exp(-i angle P / 2).
        factor = -2 * np.real(coefficient).item()
        axis = "".join(paulis[index] for index in wire_indices)
        terms.append(GeneratorTerm(axis, wire_indices, factor))
    return terms


def get_generator_terms(op: Operator) -> list[GeneratorTerm]:
    """Return the commuting rotations whose product is ``op``, which must satisfy ``is_rotation``."""
    gate: Hashable = op.__class__
    return _compute_generator_terms(gate, len(op.wires), op.hyperparameters.get("pauli_word"))


def convert_operation(op: Operator, wire_map: WireMap) -> list[GatePart]:
    """Convert the native operation ``op`` to internal gates, up to a global phase."""
    if type(op) in NO_OP_TYPES:
        return []
    qubits = tuple([wire_map[wire] for wire in op.wires.labels])
    if type(op) in _FIXED_KINDS:
        return [GatePart(_FIXED_KINDS[type(op)], qubits)]
    if type(op) is qml.QubitUnitary:
        return [GatePart(build_fixed_kind(to_numpy(op.matrix())), qubits)]
    return [
        GatePart(get_rotation_kind(axis), tuple([qubits[index] for index in wire_indices]), factor)
        for axis, wire_indices, factor in get_generator_terms(op)
        if axis
    ]


def build_constant_rotation(kind: GateKind, angle: float) -> GateKind:
    """Return the fixed gate that equals the rotation ``kind`` by the constant ``angle``."""
    return build_fixed_kind(qml.PauliRot.compute_matrix(angle, kind.axis))


def merge_zz_rotations(gates: Sequence[Gate], excluded_columns: frozenset[int] = frozenset()) -> tuple[Gate, ...]:
    """Replace each sequence of CNOT, RZ on its target and the same CNOT by one RZZ, which commutes with more gates.

    Rotations whose column is in ``excluded_columns`` are not merged.
    """
    output_gates: list[Gate | None] = []
    indices_by_qubit: dict[int, list[int]] = {}
    for gate in gates:
        if gate.kind.name == "CNOT":
            control_indices, target_indices = (indices_by_qubit.get(qubit, []) for qubit in gate.qubits)
            has_one_gate_between = len(target_indices) > 1 and control_indices[-1:] == target_indices[-2:-1]
            if has_one_gate_between and output_gates[control_indices[-1]] == gate:
                middle = output_gates[target_indices[-1]]
                if middle is not None and middle.kind.axis == "Z" and middle.column not in excluded_columns:
                    output_gates[control_indices[-1]] = Gate(get_rotation_kind("ZZ"), gate.qubits, middle.column)
                    output_gates[target_indices.pop()] = None
                    continue
        for qubit in gate.qubits:
            indices_by_qubit.setdefault(qubit, []).append(len(output_gates))
        output_gates.append(gate)
    return tuple(gate for gate in output_gates if gate is not None)
