"""Conversion of a tape's operations to a cached circuit, and of its parameters to that circuit's angles."""

from collections.abc import Hashable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pennylane as qml
from pennylane.operation import Operator
from pennylane.tape import QuantumScript

from qnngp_pl.circuits.ansatz import Ansatz
from qnngp_pl.circuits.circuit import Barrier, Circuit
from qnngp_pl.circuits.gates import NO_COLUMN, Gate
from qnngp_pl.importers.pennylane_gates import GatePart, WireMap, convert_operation, merge_zz_rotations
from qnngp_pl.plugin.channels import CHANNELS, convert_channel
from qnngp_pl.plugin.template import LayerQubit, encode_inputs
from qnngp_pl.utils.arrays import Tensor
from qnngp_pl.utils.caching import cache_on_first_argument


class MappedAnsatz(NamedTuple):
    """An ansatz whose qubit k is the tape's qubit ``qubit_map[k]``."""

    ansatz: Ansatz
    qubit_map: tuple[int, ...]


class BarrierSpec(NamedTuple):
    """A barrier on ``qubits``, or on all qubits if ``qubits`` is empty."""

    qubits: tuple[int, ...]


type OperationSpec = tuple[GatePart, ...] | MappedAnsatz | BarrierSpec
"""One operation of a tape, without its parameters."""


class TapeStructure(NamedTuple):
    """A tape's circuit, and the source of each of its angles.

    Column c is ``factors[c]`` times element ``element_indices[c]`` of parameter ``parameter_indices[c]``. Parameter p
    has ``parameter_sizes[p]`` elements, excluding any batch axis.
    """

    circuit: Circuit
    parameter_indices: np.ndarray
    element_indices: np.ndarray
    factors: np.ndarray
    parameter_sizes: np.ndarray


class TapeParameter(NamedTuple):
    """A parameter ``value`` of the tape's operation ``op_index``, in the user's framework."""

    value: Tensor
    is_batched: bool
    op_index: int


def _convert_part(
    part: GatePart, parameter_index: int, sources: list[tuple[int, int, float]], rates: list[float]
) -> Gate:
    """Return the gate of ``part``, and append its column to ``sources`` or to ``rates``."""
    if part.kind.axis:
        sources.append((parameter_index, 0, part.factor))
        return Gate(part.kind, part.qubits, len(sources) - 1)
    if part.kind.is_noise:
        rates.append(part.factor)
        return Gate(part.kind, part.qubits, len(rates) - 1)
    return Gate(part.kind, part.qubits)


def _assemble_structure(specs: tuple[OperationSpec, ...], qubit_count: int) -> TapeStructure:
    """Build the circuit of ``specs``. Gates are merged only between barriers."""
    merged_gates: list[Gate] = []
    gates: list[Gate] = []
    barriers: list[Barrier] = []
    sources: list[tuple[int, int, float]] = []
    sizes: list[int] = []
    rates: list[float] = []
    layout: tuple[int, ...] = ()
    for spec in specs:
        parameter_index = len(sizes)
        if isinstance(spec, MappedAnsatz):
            # The template has two parameters: its weights, and its data angles.
            ansatz, qubit_map = spec
            for kind, qubits, column in ansatz.circuit.gates:
                mapped_qubits = tuple([qubit_map[qubit] for qubit in qubits])
                gates.append(Gate(kind, mapped_qubits, len(sources) + column if kind.axis else NO_COLUMN))
            data_angle_count = ansatz.circuit.column_count - ansatz.parameters
            sources += [(parameter_index, slot, 1.0) for slot in ansatz.slots.tolist()]
            sources += [(parameter_index + 1, element, 1.0) for element in range(data_angle_count)]
            sizes += [int(np.prod(ansatz.weight_shape)), data_angle_count]
            if qubit_map == tuple(range(qubit_count)):
                layout = ansatz.circuit.layout
        elif isinstance(spec, BarrierSpec):
            merged_gates += merge_zz_rotations(gates)
            gates = []
            barriers.append(Barrier(len(merged_gates), spec.qubits or tuple(range(qubit_count))))
        else:
            gates += [_convert_part(part, parameter_index, sources, rates) for part in spec]
            if any(part.kind.axis for part in spec):
                sizes.append(1)
    parameter_indices, element_indices, factors = np.array(sources, float).reshape(-1, 3).T
    circuit = Circuit(
        qubit_count,
        (*merged_gates, *merge_zz_rotations(gates)),
        len(sources),
        noise_rates=tuple(rates),
        layout=layout,
        barriers=tuple(barriers),
        is_verbatim=True,
    )
    return TapeStructure(
        circuit, parameter_indices.astype(int), element_indices.astype(int), factors, np.array(sizes, int)
    )


_get_untemplated_structure = lru_cache(maxsize=64)(_assemble_structure)
"""An LRU cache, since a circuit without a template is a new tape at every call and has no object to cache on."""


@cache_on_first_argument
def _get_template_structure(ansatz: Ansatz, specs: tuple[OperationSpec, ...], qubit_count: int) -> TapeStructure:
    return _assemble_structure(specs, qubit_count)


def build_wire_map(tape: QuantumScript, device_wires: Sequence[Hashable] = ()) -> dict[Hashable, int]:
    """Map each wire in use to a qubit index. A template's wires come first, so that it keeps its layout.

    The others follow in the order of ``device_wires``. Job keys depend on the circuit, so this order must not change.
    """
    template_wires = next((op.wires.labels for op in tape.operations if isinstance(op, LayerQubit)), ())
    used_wires = set(tape.wires.labels)
    gate_wires = {wire for op in tape.operations for wire in op.wires.labels}
    if not device_wires and gate_wires == set(range(len(gate_wires))) and used_wires == set(range(len(used_wires))):
        device_wires = range(len(used_wires))
    ordered_wires = dict.fromkeys(
        [*template_wires, *(wire for wire in device_wires if wire in used_wires), *tape.wires.labels]
    )
    return {wire: qubit for qubit, wire in enumerate(ordered_wires)}


def analyze_operations(operations: Sequence[Operator], wire_map: WireMap) -> tuple[TapeStructure, list[TapeParameter]]:
    """Return the structure and the parameters of ``operations``, which are native operations, channels or templates."""
    specs: list[OperationSpec] = []
    parameters: list[TapeParameter] = []
    ansatz = None
    for index, op in enumerate(operations):
        if isinstance(op, LayerQubit):
            ansatz = op.ansatz
            weights, x = op.data
            specs.append(MappedAnsatz(ansatz, tuple([wire_map[wire] for wire in op.wires.labels])))
            parameters.append(TapeParameter(weights, qml.math.ndim(weights) > len(ansatz.weight_shape), index))
            parameters.append(TapeParameter(encode_inputs(ansatz, x), qml.math.ndim(x) > 1, index))
            continue
        if type(op) is qml.Barrier and not op.only_visual:
            specs.append(BarrierSpec(tuple([wire_map[wire] for wire in op.wires.labels])))
            continue
        spec = tuple((convert_channel if type(op) in CHANNELS else convert_operation)(op, wire_map))
        specs.append(spec)
        if spec and spec[0].kind.axis:
            parameters.append(TapeParameter(op.data[0], len(getattr(op.data[0], "shape", ())) > 0, index))
    qubit_count = max(len(wire_map), 1)
    if ansatz is None:
        return _get_untemplated_structure(tuple(specs), qubit_count), parameters
    return _get_template_structure(ansatz, tuple(specs), qubit_count), parameters
