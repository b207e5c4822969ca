"""A Qiskit or OpenQASM circuit as unitary gates: measurements are deferred, and conditions become controls."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pennylane as qml

from qnngp_pl import limits
from qnngp_pl.circuits.gates import MATRIX_ROUNDING_TOLERANCE, build_fixed_kind
from qnngp_pl.exceptions import InputError
from qnngp_pl.importers.controls import decompose_multiplexer
from qnngp_pl.importers.qiskit.gate_templates import GateCall, NativeGate, decompose_call

X_GATE = build_fixed_kind("X")
CNOT_GATE = build_fixed_kind("CNOT")


@dataclass(eq=False)
class MeasurementOutcome:
    """A random bit, held by ``wire`` in the computational basis. ``is_read`` says whether a condition depends on it."""

    wire: int
    is_read: bool = False


class MeasuredValue(NamedTuple):
    """A classical value that depends on ``outcomes``. ``evaluate`` computes it from the bit of each."""

    outcomes: tuple[MeasurementOutcome, ...]
    evaluate: Callable[[Mapping[MeasurementOutcome, int]], int]


type ClassicalValue = MeasuredValue | int


def combine_values(function: Callable[..., int], *values: ClassicalValue) -> ClassicalValue:
    """Return ``function`` of ``values``, which is a constant if they all are."""
    outcomes = [outcome for value in values if isinstance(value, MeasuredValue) for outcome in value.outcomes]

    def evaluate(bits: Mapping[MeasurementOutcome, int]) -> int:
        return int(function(*(value.evaluate(bits) if isinstance(value, MeasuredValue) else value for value in values)))

    return MeasuredValue(tuple(dict.fromkeys(outcomes)), evaluate) if outcomes else evaluate({})


def _read_outcome(outcome: MeasurementOutcome) -> MeasuredValue:
    return MeasuredValue((outcome,), lambda bits: bits[outcome])


class CircuitRecorder:
    """Collects the ``gates`` of a circuit, in order.

    The gates act on wires. A qubit starts on the wire of its own index, and a reset moves it to an ancilla wire.
    Ancillas have negative indices, and also hold the outcome of a measurement whose qubit is used again.
    """

    def __init__(self) -> None:
        self.gates: list[NativeGate] = []
        self.used_wires: set[int] = set()
        self._wire_of_qubit: dict[int, int] = {}
        self._ancilla_count = 0
        self._bits: dict[int, MeasurementOutcome | int] = {}
        self._unread_qubit_of_bit: dict[int, int] = {}
        self._outcome_on_wire: dict[int, MeasurementOutcome] = {}
        self._condition: ClassicalValue = 1
        self._control: tuple[MeasurementOutcome, int] | None = None

    @property
    def is_conditional(self) -> bool:
        """Whether the operations being recorded depend on a measurement."""
        return isinstance(self._condition, MeasuredValue)

    def get_wire(self, qubit: int) -> int:
        """Return the wire that holds ``qubit`` now."""
        return self._wire_of_qubit.get(qubit, qubit)

    def _allocate_wire(self) -> int:
        self._ancilla_count += 1
        limits.check_limit("qubits", self._ancilla_count, limits.MAX_QUBITS)
        return -self._ancilla_count

    def _emit_gate(self, call: GateCall) -> None:
        self.gates.extend(decompose_call(call))
        self.used_wires.update(call.qubits, call.controls)
        limits.check_limit("gates", len(self.gates), limits.MAX_GATES)

    def _release_wire(self, wire: int) -> None:
        """Copy any outcome that ``wire`` holds to an ancilla, so that gates may act on ``wire`` again."""
        if outcome := self._outcome_on_wire.pop(wire, None):
            outcome.wire = self._allocate_wire()
            self._emit_gate(GateCall(CNOT_GATE, (), (wire, outcome.wire)))

    def _compute_outcome(self, value: MeasuredValue) -> tuple[MeasurementOutcome, int]:
        """Return an outcome, and the bit that it has exactly when ``value`` is nonzero."""
        outcomes = value.outcomes
        limits.check_limit("the measured bits in one condition", len(outcomes), limits.MAX_CONDITION_BITS)
        truth_table = [
            bool(value.evaluate({outcome: pattern >> index & 1 for index, outcome in enumerate(outcomes)}))
            for pattern in range(2 ** len(outcomes))
        ]
        if truth_table in ([False, True], [True, False]):
            return outcomes[0], truth_table.index(True)
        target = self._allocate_wire()
        for angle, bit in decompose_multiplexer(np.pi * np.array(truth_table)):
            if abs(angle) > MATRIX_ROUNDING_TOLERANCE:
                self._emit_gate(GateCall(qml.RY, (float(angle),), (target,)))
            self._emit_gate(GateCall(CNOT_GATE, (), (outcomes[bit].wire, target)))
        return MeasurementOutcome(target), 1

    def _emit_conditional_gate(self, call: GateCall) -> None:
        """Emit ``call``, which acts on wires, under the current condition."""
        for wire in call.controls + call.qubits:
            self._release_wire(wire)
        if not isinstance(self._condition, MeasuredValue):
            self._emit_gate(call)
            return
        self._control = self._control or self._compute_outcome(self._condition)
        outcome, expected_bit = self._control
        flips = [] if expected_bit else [GateCall(X_GATE, (), (outcome.wire,))]
        for step in (*flips, call._replace(controls=(outcome.wire, *call.controls)), *flips):
            self._emit_gate(step)

    def apply_gate(self, call: GateCall) -> None:
        """Record ``call``, which acts on qubits."""
        if self._wire_of_qubit:
            qubits, controls = (tuple(map(self.get_wire, group)) for group in (call.qubits, call.controls))
            call = call._replace(qubits=qubits, controls=controls)
        self._emit_conditional_gate(call)

    def reset_qubit(self, qubit: int) -> None:
        """Return ``qubit`` to ``|0>``."""
        wire = self.get_wire(qubit)
        if wire not in self.used_wires:
            return
        ancilla = self._allocate_wire()
        if self.is_conditional:
            self._emit_conditional_gate(GateCall(CNOT_GATE, (), (wire, ancilla)))
            self._emit_gate(GateCall(CNOT_GATE, (), (ancilla, wire)))
        else:
            self._wire_of_qubit[qubit] = ancilla

    def measure_qubit(self, qubit: int, bit: int) -> None:
        """Measure ``qubit`` into the classical ``bit``."""
        wire = self.get_wire(qubit)
        if not self.is_conditional:
            self._bits[bit] = self._outcome_on_wire.setdefault(wire, MeasurementOutcome(wire))
            self._unread_qubit_of_bit[bit] = qubit
            return
        # The copy is 0 where the condition is false, and the bit then keeps its previous value.
        copy = MeasurementOutcome(self._allocate_wire())
        self._emit_conditional_gate(GateCall(CNOT_GATE, (), (wire, copy.wire)))
        operands = (self._condition, _read_outcome(copy), self.read_bits([bit]))
        value = combine_values(lambda is_taken, new, previous: new if is_taken else previous, *operands)
        assert isinstance(value, MeasuredValue)
        self._bits[bit], _ = self._compute_outcome(value)

    def write_bits(self, bits: Sequence[int], value: int) -> None:
        """Set ``bits``, least significant first, to the constant ``value``."""
        if self.is_conditional:
            raise InputError("an assignment that depends on a measurement is not supported")
        self._bits |= {bit: value >> index & 1 for index, bit in enumerate(bits)}

    def read_bits(self, bits: Sequence[int]) -> ClassicalValue:
        """Return the integer in ``bits``, least significant first."""
        contents = [self._bits.get(bit, 0) for bit in bits]
        for bit in bits:
            self._unread_qubit_of_bit.pop(bit, None)
        values = [
            _read_outcome(content) if isinstance(content, MeasurementOutcome) else content for content in contents
        ]
        return combine_values(lambda *digits: sum(digit << index for index, digit in enumerate(digits)), *values)

    def record_branch(self, condition: ClassicalValue, record_block: Callable[[], None]) -> None:
        """Apply the operations that ``record_block`` records only where ``condition`` is nonzero."""
        if not isinstance(condition, MeasuredValue):
            if condition:
                record_block()
            return
        for outcome in condition.outcomes:
            outcome.is_read = True
        outer_state = self._condition, self._control
        self._condition = combine_values(lambda outer, inner: bool(outer and inner), self._condition, condition)
        self._control = None
        record_block()
        self._condition, self._control = outer_state

    def find_measured_qubits(self) -> list[int]:
        """Return the qubits that end in a measurement which no condition reads, in the order of their bits."""
        qubits = [
            qubit
            for bit, qubit in sorted(self._unread_qubit_of_bit.items())
            if self._outcome_on_wire.get(self.get_wire(qubit)) is self._bits[bit]
        ]
        return list(dict.fromkeys(qubits))

    def finish_measurement(self, qubit: int) -> None:
        """Dephase ``qubit`` if it ends in a measurement that a condition read, before X or Y is observed on it."""
        wire = self.get_wire(qubit)
        if wire in self._outcome_on_wire and self._outcome_on_wire[wire].is_read:
            self._release_wire(wire)
