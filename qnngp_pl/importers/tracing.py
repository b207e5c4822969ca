"""Tracing of a user's quantum function, to read its gates and their angles."""

import pickle
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pennylane as qml
from pennylane.exceptions import DeviceError
from pennylane.measurements import MeasurementProcess
from pennylane.operation import Operator
from pennylane.tape import QuantumScript

from qnngp_pl.exceptions import InputError
from qnngp_pl.importers.decomposition import decompose_operations
from qnngp_pl.importers.deferred_measurements import defer_mid_measurements
from qnngp_pl.importers.operator_terms import StateVectorRequiredError
from qnngp_pl.importers.pennylane_gates import GatePart, convert_operation, is_native
from qnngp_pl.importers.state_preparation import decompose_state_preparation
from qnngp_pl.utils.arrays import Tensor, is_traced, to_numpy

type QuantumFunction = Callable[[Tensor, Tensor], Any]
"""Applies a circuit of (weights, x), and may return a measurement."""

ANCILLA_WIRE_PREFIX = "the ancilla wire "
"""Label prefix of an ancilla that stores the outcome of a mid-circuit measurement."""


def format_operation(op: Operator) -> str:
    """Return the name and the wires of ``op``, for messages."""
    return f"{op.name} on wires {op.wires.tolist()}"


def build_import_error(op: Operator, reason: str) -> InputError:
    """Return the ``InputError`` for an operation that an ansatz cannot represent because of ``reason``."""
    return InputError(f"{format_operation(op)} is outside the layer-qubit form: {reason}")


def _defer_measurements(tape: QuantumScript) -> QuantumScript:
    try:
        (unitary,), _ = defer_mid_measurements(tape)
    except DeviceError as error:
        raise InputError(str(error)) from None
    ancillas = [] if unitary is tape else [wire for wire in unitary.wires if wire not in tape.wires]
    if ancillas:
        (unitary,), _ = qml.map_wires(
            unitary, {wire: f"{ANCILLA_WIRE_PREFIX}{index}" for index, wire in enumerate(ancillas)}
        )
    return unitary


def record_tape(function: QuantumFunction, weights: Tensor, x: Tensor) -> QuantumScript:
    """Record the tape of ``function``, with the measurements that it returns and mid-circuit measurements deferred.

    Nothing is queued in an enclosing recording. NumPy arguments are copied, so ``function`` may modify them in place.
    """
    arguments = [value.copy() if isinstance(value, np.ndarray) else value for value in (weights, x)]
    with qml.QueuingManager.stop_recording():
        with qml.queuing.AnnotatedQueue() as queue:
            result = function(*arguments)
        tape = QuantumScript.from_queue(queue)
        leaves, _ = qml.pytrees.flatten(result, is_leaf=lambda node: isinstance(node, MeasurementProcess | Operator))
        returned = [leaf for leaf in leaves if isinstance(leaf, MeasurementProcess)]
        return _defer_measurements(tape.copy(measurements=returned) if returned else tape)


def _compute_measurement_key(measurement: MeasurementProcess) -> object:
    """Return a key that is equal for two measurements of the same observable."""
    observable = measurement.obs
    if observable is not None and observable.pauli_rep is not None:
        return observable.pauli_rep
    return measurement.wires, observable and [to_numpy(value).tobytes() for value in observable.data]


class CircuitTrace(NamedTuple):
    """The gates and angles of one run of a quantum function.

    Attributes:
        parts: The internal gates.
        angles: Each part's angle, in the framework of the arguments, or 0 for a fixed gate.
        sources: The operation that each part came from.
        measurements: The measurements that the function returned.
        preparation_parts: The indices of the parts that come from a state preparation.
    """

    parts: list[GatePart]
    angles: list[Tensor]
    sources: list[Operator]
    measurements: list[MeasurementProcess]
    preparation_parts: list[int]

    @property
    def measurement_keys(self) -> list[object]:
        """A comparable key for each of ``measurements``."""
        return list(map(_compute_measurement_key, self.measurements))


def _decompose_to_native(op: Operator) -> list[Operator]:
    try:
        return decompose_operations([op])
    except StateVectorRequiredError as error:
        raise InputError(f"the circuit is outside the layer-qubit form: {str(error).partition('. ')[0]}") from None
    except DeviceError as error:
        raise InputError(f"the circuit is not made of unitary gates: {error}") from None


def _get_scalar_angle(op: Operator) -> Tensor:
    """Return the angle of the rotation ``op``. Shape (1,), as in ``RX(x, 0)`` with one feature, counts as a scalar."""
    angle = op.data[0]
    shape = getattr(angle, "shape", ())
    if not shape:
        return angle
    if tuple(shape) != (1,):
        raise build_import_error(
            op, f"its angle has the shape {tuple(shape)}; index the weights or x to get one number"
        )
    return angle[0]


def _compute_cache_key(op: Operator, used_wires: set[Hashable]) -> Hashable:
    """Return a key that is equal only for operations with the same decomposition, or None if it is not cached."""
    if len(op.wires) <= 2 or not type(op).__module__.startswith("pennylane.") or any(map(is_traced, op.data)):
        return None
    try:
        # PennyLane's own hash rounds the parameters, and abbreviates large arrays.
        return pickle.dumps(op), used_wires.isdisjoint(op.wires)
    except Exception:  # parameters and hyperparameters may hold any object
        return None


@dataclass(frozen=True, eq=False)
class CircuitTracer:
    """Traces ``function``, whose wire w is the qubit ``wire_map[w]``."""

    function: QuantumFunction
    wire_map: dict[Hashable, int]
    _fragments: dict[Hashable, CircuitTrace] = field(default_factory=dict, repr=False)
    """The first trace's operations, decomposed. A wide constant unitary takes far longer than the rest of a trace."""

    def __call__(self, weights: Tensor, x: Tensor, reference_trace: CircuitTrace | None = None) -> CircuitTrace:
        """Return the trace at ``weights`` and ``x``. Only its angles may differ from ``reference_trace``."""
        tape = record_tape(self.function, weights, x)
        trace = CircuitTrace([], [], [], tape.measurements, [])
        used_wires: set[Hashable] = set()
        for op in tape.operations:
            key = _compute_cache_key(op, used_wires)
            if (fragment := self._fragments.get(key)) is None:
                fragment = self._trace_operation(op, used_wires)
                if key is not None and reference_trace is None:
                    self._fragments[key] = fragment
            trace.preparation_parts.extend(len(trace.parts) + part for part in fragment.preparation_parts)
            trace.parts.extend(fragment.parts)
            trace.angles.extend(fragment.angles)
            trace.sources.extend(fragment.sources)
            used_wires.update(op.wires.labels)
        if reference_trace is not None:
            _check_same_gates(trace, reference_trace)
        return trace

    def _trace_operation(self, source_op: Operator, used_wires: set[Hashable]) -> CircuitTrace:
        fragment = CircuitTrace([], [], [], [], [])
        preparation = decompose_state_preparation(source_op, used_wires)
        native_operations = preparation or ([source_op] if is_native(source_op) else _decompose_to_native(source_op))
        for op in native_operations:
            self._append_operation(fragment, op)
        if preparation:
            fragment.preparation_parts.extend(range(len(fragment.parts)))
        return fragment

    def _append_operation(self, trace: CircuitTrace, op: Operator) -> None:
        if not all(wire in self.wire_map for wire in op.wires.labels):
            raise build_import_error(op, f"it acts outside the wires {list(self.wire_map)}")
        for part in convert_operation(op, self.wire_map):
            trace.parts.append(part)
            trace.angles.append(part.factor * _get_scalar_angle(op) if part.kind.axis else 0.0)
            trace.sources.append(op)

    def compute_angles(self, weights: np.ndarray, x: np.ndarray, reference_trace: CircuitTrace) -> np.ndarray:
        """Return the angles at ``weights`` and ``x``. Raise ``ArithmeticError`` if one is complex."""
        angles = np.array(self(weights, x, reference_trace).angles)
        if np.iscomplexobj(angles) and angles.imag.any():
            raise ArithmeticError(f"an angle is complex at x = {x}")
        return angles.real.astype(float)


def _check_same_gates(trace: CircuitTrace, reference_trace: CircuitTrace) -> None:
    if trace.parts != reference_trace.parts:
        longer = max(trace, reference_trace, key=lambda candidate: len(candidate.parts))
        changed_indices = (
            index
            for index, (new, old) in enumerate(zip(trace.parts, reference_trace.parts, strict=False))
            if new != old
        )
        source = longer.sources[next(changed_indices, -1)]
        raise build_import_error(source, "the gate itself, not just an angle, changes with the weights or the data")
    if trace.measurement_keys != reference_trace.measurement_keys:
        raise InputError("the observable changes with the weights or the data, which the layer-qubit form forbids")
