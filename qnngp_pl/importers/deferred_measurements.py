"""Deferral of mid-circuit measurements: conditions become controls, and a reused wire gets an ancilla."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import groupby

import numpy as np
import pennylane as qml
from pennylane.devices.preprocess import null_postprocessing
from pennylane.exceptions import DeviceError
from pennylane.measurements import CountsMP, MeasurementProcess, ProbabilityMP
from pennylane.operation import Operator
from pennylane.ops import Conditional, MeasurementValue
from pennylane.tape import QuantumScript

from qnngp_pl import limits
from qnngp_pl.circuits.gates import MATRIX_ROUNDING_TOLERANCE

MAX_CONDITION_BITS = 16
"""Maximum number k of measured bits in one condition or statistic, whose truth table has 2^k rows."""

MAX_DIRECT_CONTROLS = 2
"""A condition on up to this many bits becomes one controlled gate for each outcome that satisfies it."""


def _compute_truth_table(value: MeasurementValue) -> np.ndarray:
    """Evaluate ``value`` at all outcomes. The result has one axis of length 2 for each measured bit."""
    limits.check_limit(
        "mid-circuit measurements in one condition or statistic", len(value.measurements), MAX_CONDITION_BITS
    )
    shape = (2,) * len(value.measurements)
    return np.broadcast_to(value.processing_fn(*np.indices(shape)), shape).astype(float)


def _expand_in_parities(table: np.ndarray) -> Iterator[tuple[set[int], float]]:
    """Yield each set of bits S and nonzero c of ``table[b] = Σ c (-1)^(Σ_S b)``, in Gray code order."""
    # Along an axis of length 2, the Fourier transform is the Walsh-Hadamard transform.
    coefficients = np.fft.fftn(table).real.ravel(order="F") / table.size
    threshold = MATRIX_ROUNDING_TOLERANCE * np.abs(table).max()
    for index in range(table.size):
        mask = index ^ (index >> 1)
        if abs(coefficients[mask]) > threshold:
            yield {bit for bit in range(table.ndim) if mask >> bit & 1}, float(coefficients[mask])


def _build_multiplexer(value: MeasurementValue, angles: np.ndarray, wire: Hashable) -> list[Operator]:
    """Build ``RY(angles[b])`` on ``wire`` for the outcome b of ``value``'s bits, from conditions on single bits."""
    flips = [Conditional(MeasurementValue([measurement]), qml.X(wire)) for measurement in value.measurements]
    operations: list[Operator] = []
    previous_bits: set[int] = set()
    for bits, angle in _expand_in_parities(angles):
        operations += [*(flips[bit] for bit in sorted(bits ^ previous_bits)), qml.RY(angle, wire)]
        previous_bits = bits
    return operations + [flips[bit] for bit in sorted(previous_bits)]


def _compute_conditions_on_ancilla(tape: QuantumScript) -> QuantumScript:
    """Compute each condition on many bits into one ancilla, which then controls the gates.

    PennyLane would repeat every gate, with all bits as controls, for each outcome that satisfies the condition.
    """
    ancilla = 1 + max((int(wire) for wire in tape.wires if isinstance(wire, int | np.integer)), default=-1)
    operations: list[Operator] = []
    for _, group in groupby(tape.operations, lambda op: id(op.meas_val) if isinstance(op, Conditional) else None):
        gates = list(group)
        condition = gates[0].meas_val if isinstance(gates[0], Conditional) else None
        if condition is None or len(condition.measurements) <= MAX_DIRECT_CONTROLS:
            operations += gates
            continue
        is_satisfied = _compute_truth_table(condition) != 0
        if is_satisfied.sum() == 1:
            # One multi-controlled gate is polynomial in the bit count, and the multiplexer is exponential.
            matches = MeasurementValue(condition.measurements, lambda *bits, table=is_satisfied: table[bits])
            operations += [Conditional(matches, gate.base) for gate in gates]
            continue
        operations += _build_multiplexer(condition, np.pi * is_satisfied, ancilla)
        operations += [qml.ctrl(gate.base, ancilla) for gate in gates]
        operations += _build_multiplexer(condition, -np.pi * is_satisfied, ancilla)
    return tape.copy(operations=operations)


def _convert_to_wire_measurement(measurement: MeasurementProcess) -> MeasurementProcess:
    """Convert a statistic of measured values to one of the wires that hold them at the end of the circuit."""
    if measurement.mv is None:
        return measurement
    options = {"all_outcomes": measurement.all_outcomes} if isinstance(measurement, CountsMP) else {}
    if isinstance(measurement.mv, list) or isinstance(measurement, ProbabilityMP):
        return type(measurement)(wires=measurement.wires, **options)
    wires = [mid_measurement.wires[0] for mid_measurement in measurement.mv.measurements]
    table = _compute_truth_table(measurement.mv)
    if len(wires) <= limits.MAX_MATRIX_WIRES:
        return type(measurement)(obs=qml.Hermitian(np.diag(table.ravel()), wires), **options)
    terms = {
        qml.pauli.PauliWord({wires[bit]: "Z" for bit in bits}): coefficient
        for bits, coefficient in _expand_in_parities(table)
    }
    return type(measurement)(obs=qml.pauli.PauliSentence(terms).operation(wires), **options)


@qml.transform
def defer_mid_measurements(tape: QuantumScript) -> tuple[Sequence[QuantumScript], Callable]:
    """Return the tape without mid-circuit measurements."""
    measurements = [op for op in tape.operations if isinstance(op, qml.ops.MidMeasure)]
    if not measurements:
        return [tape], null_postprocessing
    if any(op.postselect is not None for op in measurements):
        raise DeviceError("postselection cannot be deferred: return the measured value too, and select the shots")
    with qml.QueuingManager.stop_recording():
        simplified = _compute_conditions_on_ancilla(tape)
        try:
            (unitary,), _ = qml.defer_measurements(simplified)
        except ValueError as error:
            raise DeviceError(f"these mid-circuit measurements cannot be deferred: {error}") from None
        wire_measurements = list(map(_convert_to_wire_measurement, unitary.measurements))
        return [unitary.copy(measurements=wire_measurements)], null_postprocessing
