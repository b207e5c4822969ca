"""The unitary operations of a Qiskit or OpenQASM circuit, and their decomposition into internal gates."""

from collections.abc import Hashable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple, cast

import numpy as np
import pennylane as qml
from pennylane.operation import Operator
from qiskit import quantum_info

from qnngp_pl import limits
from qnngp_pl.circuits.gates import GateKind, build_fixed_kind
from qnngp_pl.circuits.pennylane_export import FIXED_GATES
from qnngp_pl.exceptions import InputError
from qnngp_pl.importers.decomposition import decompose_operations
from qnngp_pl.importers.pennylane_gates import GatePart, WireMap, convert_operation
from qnngp_pl.importers.qiskit.angle_expressions import Angle, Expression, apply_function


class GateCall(NamedTuple):
    """A ``gate`` on ``qubits``, applied if all ``controls`` are 1. It is a fixed gate or a PennyLane rotation class."""

    gate: GateKind | type[Operator]
    angles: tuple[Angle, ...]
    qubits: tuple[int, ...]
    controls: tuple[int, ...] = ()


class NativeGate(NamedTuple):
    """An internal gate with its ``angle``, which is 0 for a fixed gate, and the call that it came from."""

    kind: GateKind
    qubits: tuple[int, ...]
    angle: Angle
    source: GateCall


def _build_operator(call: GateCall) -> Operator:
    """Return the PennyLane operator of a call with constant angles."""
    operator: Operator
    if not isinstance(call.gate, GateKind):
        operator = call.gate(*call.angles, wires=call.qubits)
    elif call.gate.name in FIXED_GATES:
        operator = FIXED_GATES[call.gate.name](wires=call.qubits)
    else:
        operator = qml.QubitUnitary(call.gate.matrix, wires=call.qubits)
    return qml.ctrl(operator, call.controls) if call.controls else operator


@lru_cache(maxsize=1024)
def _build_template(
    gate: GateKind | type[Operator], angle_count: int, qubit_count: int, control_count: int
) -> list[tuple[GatePart, float, list[float]]]:
    """Return each part of ``gate``, with its angle's offset and its factor for each of the gate's angles.

    The rules are linear and do not depend on the angles, so it is decomposed at zero and at each unit vector.
    """
    limits.check_limit("the controls of one gate", control_count, limits.MAX_CONE_QUBITS)
    wires = tuple(range(control_count + qubit_count))
    positions: WireMap = dict(zip(wires, wires, strict=True))
    samples = []
    with qml.QueuingManager.stop_recording():
        for angles in np.vstack([np.zeros(angle_count), np.eye(angle_count)]).tolist():
            operator = _build_operator(GateCall(gate, tuple(angles), wires[control_count:], wires[:control_count]))
            native_parts = [
                (part, native)
                for native in decompose_operations([operator])
                for part in convert_operation(native, positions)
            ]
            samples.append([part.factor * float(op.data[0]) if part.kind.axis else 0.0 for part, op in native_parts])
    return [
        (part, offset, [value - offset for value in values])
        for (part, _), (offset, *values) in zip(native_parts, zip(*samples, strict=True), strict=True)
    ]


def decompose_call(call: GateCall) -> Iterator[NativeGate]:
    """Yield the internal gates for ``call``, up to a global phase."""
    if isinstance(call.gate, GateKind) and not call.controls:
        yield NativeGate(call.gate, call.qubits, 0.0, call)
        return
    qubits = call.controls + call.qubits
    gate = cast(Hashable, call.gate)
    template = _build_template(gate, len(call.angles), len(call.qubits), len(call.controls))
    for (kind, qubit_indices, _), offset, factors in template:
        angle: Angle = offset
        for factor, argument in zip(factors, call.angles, strict=True):
            if factor:
                angle = apply_function("add", angle, apply_function("multiply", factor, argument))
        yield NativeGate(kind, tuple(qubits[index] for index in qubit_indices), angle, call)


def describe_call(call: GateCall) -> str:
    """Return the name and the qubits of ``call`` for a message, without ancillas."""
    name = call.gate.name if isinstance(call.gate, GateKind) else call.gate.__name__
    qubits = [qubit for qubit in call.controls + call.qubits if qubit >= 0]
    return f"{'controlled ' if call.controls else ''}{name} on qubits {qubits}"


def _invert_call(call: GateCall) -> GateCall:
    if isinstance(call.gate, GateKind):
        return call._replace(gate=build_fixed_kind(call.gate.matrix.conj().T))
    first_angle, *other_angles = (apply_function("multiply", -1.0, angle) for angle in call.angles)
    # The inverse of U3(theta, phi, lambda) is U3(-theta, -lambda, -phi).
    return call._replace(angles=(first_angle, *reversed(other_angles)))


def raise_to_power(calls: Sequence[GateCall], exponent: float) -> list[GateCall]:
    """Raise the product of ``calls`` to ``exponent``. As in Qiskit, that scales a single rotation's angle."""
    if len(calls) == 1 and len(calls[0].angles) == 1:
        return [calls[0]._replace(angles=(apply_function("multiply", exponent, calls[0].angles[0]),))]
    if exponent.is_integer():
        limits.check_limit("gates", len(calls) * abs(exponent), limits.MAX_GATES)
        return (list(calls) if exponent > 0 else list(map(_invert_call, reversed(calls)))) * abs(int(exponent))
    qubits = sorted({qubit for call in calls for qubit in call.controls + call.qubits})
    if len(qubits) not in (1, 2) or any(isinstance(angle, Expression) for call in calls for angle in call.angles):
        raise InputError(f"pow({exponent}) needs a single rotation, or a constant gate on one or two qubits")
    with qml.QueuingManager.stop_recording():
        matrix = qml.matrix(qml.tape.QuantumScript(list(map(_build_operator, calls))), wire_order=qubits)
    return [GateCall(build_fixed_kind(quantum_info.Operator(matrix).power(exponent).data), (), tuple(qubits))]
