"""Conversion of a circuit to one parameterized Qiskit circuit, transpiled once per chip."""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from qiskit import ClassicalRegister, QuantumCircuit
from qiskit.circuit import Parameter, ParameterVector
from qiskit.circuit.library import get_standard_gate_name_mapping
from qiskit.providers import QubitProperties
from qiskit.transpiler import InstructionProperties, Target, generate_preset_pass_manager

from qnngp_pl.circuits.circuit import Circuit
from qnngp_pl.circuits.gates import GateKind
from qnngp_pl.circuits.noise import find_circuit_layout
from qnngp_pl.hardware.chip import Chip
from qnngp_pl.utils.caching import cache_on_first_argument

REGISTER_NAME = "bits"
"""The name of the classical register, which is also the key of the bits in a sampler's result."""

QISKIT_AXES = ("X", "Y", "Z", "XX", "YY", "ZZ")
"""The rotation axes for which the gate's lowercase name is a method of ``QuantumCircuit``."""


type Pub = tuple[QuantumCircuit, np.ndarray | None]
"""A sampler's unit of work, which Qiskit calls a PUB: a circuit, and its parameters' values as (rows, parameters)."""


class ParameterizedCircuit(NamedTuple):
    """A ``Circuit`` in Qiskit, with unbound angle parameters so that it serves every row of angles.

    Attributes:
        body: The gates, without measurements.
        qubit_indices: For each logical qubit, its index in ``body``.
        columns: For each of ``body.parameters``, the column of a row of angles that gives its value.
        unflipped_circuit: ``body``, with logical qubit k then measured into bit k.
        flipped_circuit: The same as ``unflipped_circuit``, but every qubit is inverted just before it is measured.
    """

    body: QuantumCircuit
    qubit_indices: tuple[int, ...]
    columns: np.ndarray
    unflipped_circuit: QuantumCircuit
    flipped_circuit: QuantumCircuit

    def get_measured_circuit(self, is_flipped: bool) -> QuantumCircuit:
        """Return ``flipped_circuit`` if ``is_flipped``, and otherwise ``unflipped_circuit``."""
        return self.flipped_circuit if is_flipped else self.unflipped_circuit

    def get_parameter_values(self, angles: np.ndarray) -> np.ndarray:
        """Reorder ``angles``, shape (rows, columns), to Qiskit's parameter order, shape (rows, parameters)."""
        return angles[:, self.columns]

    def build_pub(self, angles: np.ndarray, is_flipped: bool) -> Pub:
        """Build the PUB that measures each row of ``angles``."""
        return self.get_measured_circuit(is_flipped), self.get_parameter_values(angles)


def build_ideal_circuit(circuit: Circuit, qubit_indices: Sequence[int]) -> ParameterizedCircuit:
    """Translate ``circuit`` gate by gate, with logical qubit k as Qiskit's qubit ``qubit_indices[k]``."""
    return _add_measurements(_translate_gates(circuit, qubit_indices), qubit_indices)


@cache_on_first_argument
def build_native_circuit(circuit: Circuit, chip: Chip, spans_chip: bool) -> ParameterizedCircuit:
    """Transpile ``circuit`` to the native gates of ``chip``, with no routing.

    Args:
        circuit: The circuit, which must embed in the chip's couplers.
        chip: The target chip.
        spans_chip: Whether the result spans all of the chip's qubits, as hardware requires. Otherwise it has only
            those in use, numbered as in ``circuit``, which is cheaper to simulate.
    """
    physical_qubits = find_circuit_layout(circuit, chip)
    qubit_indices: Sequence[int]
    if spans_chip:
        qiskit_target = build_target(chip, range(len(chip.qubits)))
        qubit_indices = physical_qubits
    else:
        qiskit_target = build_target(chip, physical_qubits)
        qubit_indices = range(circuit.qubit_count)
    pass_manager = generate_preset_pass_manager(
        # Level 1 cancels gates that undo each other, which error mitigation inserts on purpose.
        optimization_level=0 if circuit.is_verbatim else 1,
        target=qiskit_target,
        initial_layout=list(qubit_indices),
        routing_method="none",
        seed_transpiler=0,
    )
    body = pass_manager.run(_translate_gates(circuit, range(circuit.qubit_count)))
    return _add_measurements(body, qubit_indices)


def build_target(chip: Chip, physical_qubits: Sequence[int]) -> Target:
    """Build the transpiler target of the chip's ``physical_qubits``, renumbered from 0."""
    calibrations = [chip.qubits[qubit] for qubit in physical_qubits]
    gates = get_standard_gate_name_mapping()
    coherence = [QubitProperties(qubit.t1, qubit.t2) for qubit in calibrations]
    qiskit_target = Target(num_qubits=len(calibrations), qubit_properties=coherence)

    one_qubit_properties = {
        "rz": [InstructionProperties(duration=0.0, error=0.0) for _ in calibrations],
        "sx": [InstructionProperties(qubit.duration, qubit.error) for qubit in calibrations],
        "x": [InstructionProperties(qubit.duration, qubit.error) for qubit in calibrations],
        "measure": [InstructionProperties(qubit.readout_duration, qubit.readout_error) for qubit in calibrations],
    }
    for name, properties_by_qubit in one_qubit_properties.items():
        qiskit_target.add_instruction(
            gates[name], {(qubit_index,): properties for qubit_index, properties in enumerate(properties_by_qubit)}
        )

    index_by_qubit = {qubit: qubit_index for qubit_index, qubit in enumerate(physical_qubits)}
    coupler_properties = {}
    for coupler in chip.couplers:
        if coupler.first in index_by_qubit and coupler.second in index_by_qubit:
            pair = (index_by_qubit[coupler.first], index_by_qubit[coupler.second])
            coupler_properties[pair] = InstructionProperties(coupler.duration, coupler.error)
    if coupler_properties:
        qiskit_target.add_instruction(gates[chip.gate], coupler_properties)
    return qiskit_target


def _add_measurements(body: QuantumCircuit, qubit_indices: Sequence[int]) -> ParameterizedCircuit:
    """Return ``body`` with its two measured forms. Parameter k of its vector corresponds to column k."""
    columns = np.array([parameter.index for parameter in body.parameters], np.int64)
    unflipped = body.copy()
    flipped = body.copy()
    flipped.x(list(qubit_indices))
    for measured in (unflipped, flipped):
        measured.add_register(ClassicalRegister(len(qubit_indices), REGISTER_NAME))
        measured.measure(list(qubit_indices), range(len(qubit_indices)))
    return ParameterizedCircuit(body, tuple(qubit_indices), columns, unflipped, flipped)


def _translate_gates(circuit: Circuit, qubit_indices: Sequence[int]) -> QuantumCircuit:
    """Translate the gates of ``circuit`` to Qiskit, with logical qubit k on ``qubit_indices[k]``."""
    body = QuantumCircuit(circuit.qubit_count)
    angles = ParameterVector("a", circuit.column_count)
    barriers = deque(circuit.barriers)

    def add_barriers(gate_index: int) -> None:
        while barriers and barriers[0].gate_index == gate_index:
            body.barrier([qubit_indices[qubit] for qubit in barriers.popleft().qubits])

    for gate_index, (kind, qubits, column) in enumerate(circuit.gates):
        add_barriers(gate_index)
        gate_qubits = [qubit_indices[qubit] for qubit in qubits]
        if kind.axis in QISKIT_AXES:
            add_rotation = getattr(body, kind.name.lower())
            add_rotation(angles[column], *gate_qubits)
        elif kind.axis:
            _add_mixed_rotation(body, kind.axis, angles[column], gate_qubits)
        else:
            _add_fixed_gate(body, kind, gate_qubits)
    add_barriers(len(circuit.gates))
    return body


def _add_mixed_rotation(body: QuantumCircuit, axis: str, angle: Parameter, qubit_indices: list[int]) -> None:
    """Append a rotation about two different Paulis, such as XZ: an RZZ between a basis change and its inverse."""
    for letter, qubit_index in zip(axis, qubit_indices, strict=True):
        if letter == "X":
            body.h(qubit_index)
        elif letter == "Y":
            body.sx(qubit_index)
    body.rzz(angle, *qubit_indices)
    for letter, qubit_index in zip(axis, qubit_indices, strict=True):
        if letter == "X":
            body.h(qubit_index)
        elif letter == "Y":
            body.sxdg(qubit_index)


def _add_fixed_gate(body: QuantumCircuit, kind: GateKind, qubit_indices: list[int]) -> None:
    """Append a gate that has no angle."""
    if kind.name == "unitary":
        # Our matrices have their first qubit as the most significant, and Qiskit's as the least.
        body.unitary(kind.matrix, qubit_indices[::-1])
    elif kind.name == "CNOT":
        body.cx(*qubit_indices)
    else:
        add_gate = getattr(body, kind.name.lower())
        add_gate(*qubit_indices)
