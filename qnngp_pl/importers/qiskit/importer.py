"""A Qiskit circuit, or an OpenQASM 3 program, as an ansatz. Its angles are read symbolically, so no source is run."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter

from qnngp_pl.circuits.ansatz import Ansatz
from qnngp_pl.circuits.circuit import PAULI_Z_INDEX
from qnngp_pl.circuits.graph_encoding import GraphEncoding, is_angle_different
from qnngp_pl.circuits.outputs import Outputs
from qnngp_pl.exceptions import InputError
from qnngp_pl.importers.assembly import assemble_circuit, assemble_weight_sharing
from qnngp_pl.importers.pennylane_gates import GatePart
from qnngp_pl.importers.qiskit.angle_expressions import Expression, LinearForm, compile_graph, linearize_angles
from qnngp_pl.importers.qiskit.circuit_recorder import CircuitRecorder
from qnngp_pl.importers.qiskit.gate_templates import NativeGate, describe_call
from qnngp_pl.importers.qiskit.instructions import record_circuit
from qnngp_pl.importers.qiskit.observables import ObservablesArgument, QubitLayout, relabel_outputs, resolve_outputs
from qnngp_pl.importers.qiskit.openqasm import record_program
from qnngp_pl.importers.qiskit.parameters import restore_exported_names, split_parameters
from qnngp_pl.importers.signatures import check_weight_shape
from qnngp_pl.importers.weight_roles import WeightLinks, WeightRoles, WeightUse, describe_weight_sharing

SWAP_ENTANGLER_COUNT = 3
"""The number of two-qubit gates into which a transpiler decomposes a SWAP."""


class _RecordedCircuit(NamedTuple):
    """The gates of a source in ``recorder``, its qubits, and the names of its weights and features."""

    recorder: CircuitRecorder
    layout: QubitLayout
    weight_names: list[str]
    feature_names: list[str]


def _has_possible_ancilla(gates: Sequence[NativeGate]) -> bool:
    """Return whether some qubit begins with what may be a SWAP, as each one does that only routing uses."""
    first_partners: dict[int, int] = {}
    entangler_counts: dict[int, int] = {}
    logical_qubits: set[int] = set()
    for kind, qubits, angle, _ in gates:
        if len(qubits) == 1 and isinstance(angle, Expression) and qubits[0] not in first_partners:
            logical_qubits.add(qubits[0])
        if len(qubits) != 2:
            continue
        for qubit, partner in (qubits, qubits[::-1]):
            if first_partners.setdefault(qubit, partner) != partner:
                logical_qubits.add(qubit)
            entangler_counts[qubit] = entangler_counts.get(qubit, 0) + (
                SWAP_ENTANGLER_COUNT if kind.name == "SWAP" else 1
            )
            if qubit >= 0 and qubit not in logical_qubits and entangler_counts[qubit] >= SWAP_ENTANGLER_COUNT:
                return True
    return False


def _infer_physical_layout(recorder: CircuitRecorder) -> QubitLayout:
    measured = recorder.find_measured_qubits()
    used = sorted({wire for wire in recorder.used_wires if wire >= 0}.union(measured))
    return QubitLayout(used, measured, max(used, default=-1) + 1, False, _has_possible_ancilla(recorder.gates))


def _read_layout(circuit: QuantumCircuit, recorder: CircuitRecorder) -> QubitLayout:
    # Qiskit's own OpenQASM importer marks physical qubits by a layout without a count of input qubits.
    if circuit.layout is not None and circuit.layout._input_qubit_count is None:
        return _infer_physical_layout(recorder)
    logical = range(circuit.num_qubits) if circuit.layout is None else circuit.layout.final_index_layout()
    return QubitLayout(list(logical), recorder.find_measured_qubits(), circuit.num_qubits)


def _record_source(source: QuantumCircuit | str, inputs: Iterable[Parameter | str] | None) -> _RecordedCircuit:
    recorder = CircuitRecorder()
    try:
        if isinstance(source, str):
            names, qubit_count = record_program(source, recorder)
            original_names = restore_exported_names(names)
            layout = QubitLayout(list(range(qubit_count)), recorder.find_measured_qubits(), qubit_count)
            layout = layout if qubit_count else _infer_physical_layout(recorder)
        elif isinstance(source, QuantumCircuit):
            original_names = {name: name for name in record_circuit(source, recorder)}
            layout = _read_layout(source, recorder)
        else:
            raise InputError(f"circuit must be a QuantumCircuit or OpenQASM 3 text, got {type(source).__name__}")
    except RecursionError:
        raise InputError("the circuit's definitions or expressions are recursive, or nested too deeply") from None
    if not layout.logical_qubits:
        raise InputError("the circuit has no qubits")
    return _RecordedCircuit(recorder, layout, *split_parameters(original_names, inputs))


def _linearize_gates(gates: Sequence[NativeGate], weight_names: Sequence[str]) -> list[LinearForm]:
    weight_indices = {name: index for index, name in enumerate(weight_names)}
    forms = []
    for gate, form in zip(gates, linearize_angles([gate.angle for gate in gates], weight_indices), strict=True):
        if form is None:
            raise InputError(
                f"{describe_call(gate.source)} is outside the layer-qubit form: its angle must be linear in the weights"
            )
        terms = (form.offset, *form.factors.values())
        if not all(isinstance(term, Expression) or math.isfinite(term) for term in terms):
            raise InputError(f"{describe_call(gate.source)} has an angle that is not a finite real number")
        forms.append(form)
    return forms


def _list_weight_uses(gates: Sequence[NativeGate], forms: Sequence[LinearForm]) -> Iterator[WeightUse]:
    for part, (gate, (_, factors)) in enumerate(zip(gates, forms, strict=True)):
        for slot, factor in factors.items():
            is_entangling = len(gate.source.controls + gate.source.qubits) > 1
            is_unit = not isinstance(factor, Expression) and math.isclose(abs(factor), 1, rel_tol=1e-12)
            yield part, slot, is_entangling, isinstance(factor, Expression), len(factors) > 1 or not is_unit


def _build_wire_map(recorded: _RecordedCircuit, observed_qubits: Iterable[int]) -> dict[int, int]:
    """Return the ansatz's qubit for each wire: logical qubits, then routing ancillas, then measurement ancillas."""
    recorder, layout, *_ = recorded
    primary_qubits = layout.logical_qubits if layout.is_known else layout.measured_qubits or layout.logical_qubits
    other_wires = recorder.used_wires.union(map(recorder.get_wire, observed_qubits))
    wires = [*map(recorder.get_wire, primary_qubits), *sorted(other_wires, key=lambda wire: (wire < 0, abs(wire)))]
    return {wire: qubit for qubit, wire in enumerate(dict.fromkeys(wires))}


def _assemble_ansatz(
    recorded: _RecordedCircuit, wire_map: dict[int, int], shape: tuple[int, ...], outputs: Outputs
) -> Ansatz:
    """Return the ansatz of ``recorded``, with N = 1."""
    gates = recorded.recorder.gates
    forms = _linearize_gates(gates, recorded.weight_names)
    data_parts = [index for index, form in enumerate(forms) if isinstance(form.offset, Expression)]
    pairs = [(index, slot) for index, form in enumerate(forms) for slot in sorted(form.factors)]
    link_parts, link_slots = np.array(pairs, np.int64).reshape(-1, 2).T
    factors = [forms[index].factors[slot] for index, slot in pairs]
    is_varying = np.array([isinstance(factor, Expression) for factor in factors], bool)
    reason = describe_weight_sharing(
        _list_weight_uses(gates, forms),
        lambda part: describe_call(gates[part].source),
        recorded.weight_names.__getitem__,
    )
    roles = WeightRoles(
        WeightLinks(link_parts, link_slots, np.zeros_like(link_parts)),
        np.array([1.0 if isinstance(factor, Expression) else factor for factor in factors]),
        reason,
    )
    parts = [GatePart(gate.kind, tuple(wire_map[wire] for wire in gate.qubits)) for gate in gates]
    constant_angles = [0.0 if isinstance(form.offset, Expression) else form.offset for form in forms]
    encoded = [forms[index].offset for index in data_parts] + [factors[index] for index in np.flatnonzero(is_varying)]
    return Ansatz(
        circuit=assemble_circuit(parts, constant_angles, roles, data_parts, len(wire_map)),
        weight_shape=shape,
        slots=np.unique(link_slots),
        features=len(recorded.feature_names),
        encoding=GraphEncoding(*(compile_graph(angles, recorded.feature_names) for angles in (encoded, []))),
        outputs=outputs,
        normalization=1.0,
        ties=assemble_weight_sharing(roles, is_varying),
    )


def _resolve_weight_shape(weight_shape: int | Sequence[int] | None, weight_count: int) -> tuple[int, ...]:
    if weight_shape is None:
        return (max(weight_count, 1),)
    shape = check_weight_shape(weight_shape)
    if math.prod(shape) != weight_count:
        raise InputError(f"weight_shape {weight_shape} does not hold the circuit's {weight_count} weights")
    return shape


def from_qiskit(
    circuit: QuantumCircuit | str,
    inputs: Sequence[Parameter | str] | None = None,
    weight_shape: int | Sequence[int] | None = None,
    observables: ObservablesArgument = "Z",
) -> Ansatz:
    """Import a parameterized Qiskit circuit, or the text of an OpenQASM 3 program, as an ansatz.

    A transpiled circuit has the output that it had before: its own qubits are found through the layout or the final
    measurements, and the chip's idle qubits are left out.

    Args:
        circuit: its trained angles must be linear in the weights
        inputs: the parameters, or vectors of them, that hold the features; by default those named x, x0, x[0] and so
            on. The others are the weights, in natural order: w2 before w10
        weight_shape: by default a flat vector
        observables: a Pauli label with qubit 0 on the right, a ``SparsePauliOp`` or the like, or a list of them for
            several outputs. One letter is the sum of that Pauli over the m measured qubits, or over all if none is
            measured, divided by ``sqrt(m)``. An array (m, 3) gives each qubit's X, Y and Z parts in such a sum

    Example:
        >>> from qiskit.circuit.library import real_amplitudes, z_feature_map
        >>> circuit = z_feature_map(4, reps=1).compose(real_amplitudes(4, reps=1, entanglement="pairwise"))
        >>> ansatz = qg.from_qiskit(circuit, weight_shape=(2, 4), observables="ZIIX")
        >>> ansatz.features, ansatz.weight_shape, ansatz.observable()
        (4, (2, 4), X(0) @ Z(3))
    """
    recorded = _record_source(circuit, inputs)
    shape = _resolve_weight_shape(weight_shape, len(recorded.weight_names))
    outputs, normalization = resolve_outputs(observables, recorded.layout)
    factors = sorted({factor for word in outputs.observables.words for factor in word})
    for qubit in [qubit for qubit, pauli in factors if pauli != PAULI_Z_INDEX]:
        recorded.recorder.finish_measurement(qubit)
    wire_map = _build_wire_map(recorded, [qubit for qubit, _ in factors])
    new_qubits = {qubit: wire_map[recorded.recorder.get_wire(qubit)] for qubit, _ in factors}
    ansatz = _assemble_ansatz(recorded, wire_map, shape, relabel_outputs(outputs, new_qubits))
    return replace(ansatz, normalization=normalization)


def restore_encoding(stored: Ansatz, stored_inputs: np.ndarray, program: str, inputs: Sequence[str] | None) -> Ansatz:
    """Extend to all inputs an ansatz that formats 1 and 2 stored with its angles at ``stored_inputs`` alone.

    It keeps the stored outputs, whose observables and measurements were read by the rules of that release. It also
    keeps the stored gates and order of weights, unless ``program`` is now decomposed into other data angles.
    """
    recorded = _record_source(program, inputs)
    imported = _assemble_ansatz(recorded, _build_wire_map(recorded, []), stored.weight_shape, stored.outputs)
    angles, stored_angles = imported.encoded(stored_inputs), stored.encoded(stored_inputs)
    if angles.shape == stored_angles.shape and not is_angle_different(angles, stored_angles).any():
        return replace(stored, encoding=imported.encoding)
    return imported
