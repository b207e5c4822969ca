"""The tape transforms that the devices apply before execution."""

from collections.abc import Callable, Iterator, Sequence

import pennylane as qml
from pennylane.devices import default_mixed, default_qubit, preprocess
from pennylane.operation import Channel, Operator
from pennylane.tape import QuantumScript
from pennylane.wires import Wires

from qnngp_pl.importers.decomposition import Decomposer, UnbatchableError, apply_decomposer
from qnngp_pl.importers.deferred_measurements import defer_mid_measurements
from qnngp_pl.importers.operator_terms import StateVectorRequiredError
from qnngp_pl.importers.pennylane_gates import is_native
from qnngp_pl.plugin.channels import CHANNELS
from qnngp_pl.plugin.parameters import ContentHashedTape

type TransformResult = tuple[Sequence[QuantumScript], Callable]


@qml.transform
def assign_measurement_wires(tape: QuantumScript) -> TransformResult:
    """Assign to each measurement without wires the wires that default.qubit would measure, in its order.

    Decomposition may drop or reorder wires, so this transform must precede it.
    """
    if all(measurement.obs is not None or measurement.wires for measurement in tape.measurements):
        return [tape], preprocess.null_postprocessing
    gates = default_qubit.ALL_DQ_GATES_PLUS_MCM
    with qml.QueuingManager.stop_recording():
        noiseless = [qml.Identity(op.wires) if type(op) in CHANNELS else op for op in tape.operations]
    (simulated,), _ = preprocess.decompose(
        tape.copy(operations=noiseless), default_qubit.allow_mcms_stopping_condition, target_gates=gates
    )
    order = simulated._get_standard_wire_map() or range(len(simulated.wires))
    wires = qml.wires.Wires([wire for wire in order if wire in simulated.wires])
    measurement_tape = QuantumScript([], tape.measurements)
    (wired_tape,), _ = preprocess.validate_device_wires(measurement_tape, wires)
    return [tape.copy(measurements=wired_tape.measurements)], preprocess.null_postprocessing


@qml.transform
def prepare_tape(tape: QuantumScript, device_wires: Wires | None, device_name: str) -> TransformResult:
    """Convert ``tape`` to a ``ContentHashedTape`` with valid wires, and without snapshots or mid-circuit measurements.

    A snapshot does nothing unless ``qml.snapshots`` has already made it a circuit of its own.
    """
    operations = [op for op in tape.operations if not isinstance(op, qml.Snapshot)]
    prepared = ContentHashedTape(operations, tape.measurements, tape.shots, tape.trainable_params)
    (prepared,), _ = preprocess.validate_device_wires(prepared, device_wires, name=device_name)
    if not any(isinstance(op, qml.ops.MidMeasure) for op in operations):
        return [prepared], preprocess.null_postprocessing
    # A measurement that names no wires must exclude the wires that deferral adds.
    (prepared,), _ = assign_measurement_wires(prepared)
    return defer_mid_measurements(prepared)


def _is_standard_gate(op: Operator) -> bool:
    if isinstance(op, Channel | qml.QubitDensityMatrix):
        return type(op) in CHANNELS
    return op.name in default_mixed.operations or is_native(op)


def _expand_to_standard_gates(operations: Sequence[Operator]) -> Iterator[Operator]:
    decompose = Decomposer(_is_standard_gate)
    for op in operations:
        try:
            yield from decompose([op]) or [op]
        except StateVectorRequiredError, UnbatchableError:
            yield op


@qml.transform
def expand_to_standard_gates(tape: QuantumScript) -> TransformResult:
    """Decompose to the gate set of default.mixed, which is the one that noise models refer to."""
    (wired_tape,), _ = assign_measurement_wires(tape)
    operations = list(_expand_to_standard_gates(tape.operations))
    is_unchanged = list(map(id, operations)) == list(map(id, tape.operations))
    return [tape if is_unchanged else wired_tape.copy(operations=operations)], preprocess.null_postprocessing


def decompose_tape(tape: QuantumScript, decomposer: Decomposer) -> TransformResult:
    """Apply ``decomposer`` to a tape with any wire labels. Decomposition rules read a tuple as several wires."""
    if not any(isinstance(wire, tuple) for wire in tape.wires.labels):
        return apply_decomposer(tape, decomposer)
    labels = dict(enumerate(tape.wires.labels))
    indices = {wire: index for index, wire in labels.items()}
    with qml.QueuingManager.stop_recording():
        indexed = tape.copy(operations=[op.map_wires(indices) for op in tape.operations])
        tapes, postprocess = apply_decomposer(indexed, decomposer)
        if tapes[0] is indexed:
            return [tape], postprocess
        return [part.copy(operations=[op.map_wires(labels) for op in part.operations]) for part in tapes], postprocess
