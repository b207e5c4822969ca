"""Conversion of gates and observables to PennyLane operators."""

from collections.abc import Hashable, Mapping, Sequence
from functools import reduce
from itertools import pairwise
from operator import matmul

import pennylane as qml
from pennylane.operation import Operator

from qnngp_pl.circuits.gates import PAULI_LETTERS, Gate
from qnngp_pl.circuits.outputs import Outputs
from qnngp_pl.utils.arrays import Tensor
from qnngp_pl.utils.caching import cache_on_first_argument

FIXED_GATES: dict[str, type[Operator]] = {
    "X": qml.PauliX,
    "Y": qml.PauliY,
    "Z": qml.PauliZ,
    "H": qml.Hadamard,
    "S": qml.S,
    "T": qml.T,
    "SX": qml.SX,
    "CZ": qml.CZ,
    "CNOT": qml.CNOT,
    "SWAP": qml.SWAP,
}
"""PennyLane's class for each named fixed gate."""

ROTATION_GATES: dict[str, type[Operator]] = {
    "X": qml.RX,
    "Y": qml.RY,
    "Z": qml.RZ,
    "XX": qml.IsingXX,
    "YY": qml.IsingYY,
    "ZZ": qml.IsingZZ,
}
"""PennyLane's class for a rotation about each axis that has one."""


def build_pauli_rotation(angle: Tensor, axis: str, wires: Sequence[Hashable]) -> Operator:
    """Return ``exp(-i angle P / 2)`` for the Pauli word P in ``axis``. An empty ``axis`` gives a global phase."""
    if not axis:
        return qml.GlobalPhase(angle / 2)
    if axis in ROTATION_GATES:
        return ROTATION_GATES[axis](angle, wires)
    return qml.PauliRot(angle, axis, wires)


def build_operation(gate: Gate, wires: Sequence[Hashable], angles: Sequence[Tensor] | Mapping[int, Tensor]) -> Operator:
    """Return ``gate`` as a PennyLane operation. ``wires`` are indexed by qubit, and ``angles`` by column."""
    gate_wires = [wires[qubit] for qubit in gate.qubits]
    if gate.kind.axis:
        return build_pauli_rotation(angles[gate.column], gate.kind.axis, gate_wires)
    if gate.kind.name in FIXED_GATES:
        return FIXED_GATES[gate.kind.name](gate_wires)
    return qml.QubitUnitary(gate.kind.matrix, gate_wires)


@cache_on_first_argument
def build_output_operators(outputs: Outputs, normalization: float, wires: tuple[Hashable, ...]) -> tuple[Operator, ...]:
    """Return each of ``outputs`` divided by ``normalization``, as a sum of Pauli words on ``wires``."""
    observables = outputs.observables
    output_operators = []
    term_ranges = pairwise(observables.flat_arrays.term_offsets)
    constants = outputs.constants.ravel().tolist()
    with qml.QueuingManager.stop_recording():
        for (start, stop), constant in zip(term_ranges, constants, strict=True):
            coefficients = (observables.coefficients[start:stop] / normalization).tolist()
            terms = [
                reduce(matmul, (FIXED_GATES[PAULI_LETTERS[pauli]]([wires[qubit]]) for qubit, pauli in word))
                for word in observables.words[start:stop]
            ]
            if constant:
                coefficients.append(constant / normalization)
                terms.append(qml.Identity([wires[0]]))
            output_operators.append(qml.dot(coefficients, terms))
    return tuple(output_operators)
