"""Colored parameter shifts as a gradient transform, for any device."""

import traceback
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cache
from itertools import dropwhile
from typing import NamedTuple, override

import numpy as np
import pennylane as qml
from pennylane.gradients.gradient_transform import contract_qjac_with_cjac
from pennylane.operation import Operator
from pennylane.tape import QuantumScript
from pennylane.transforms.core import Transform
from pennylane.typing import Result
from scipy import sparse

from qnngp_pl.circuits import parameter_shift
from qnngp_pl.circuits.circuit import Circuit, PauliWord
from qnngp_pl.circuits.gates import PAULI_LETTERS
from qnngp_pl.circuits.pennylane_export import FIXED_GATES, build_operation
from qnngp_pl.exceptions import InputError
from qnngp_pl.importers.decomposition import Decomposer
from qnngp_pl.importers.operator_terms import has_traced_data
from qnngp_pl.importers.pennylane_gates import NO_OP_TYPES, is_native
from qnngp_pl.plugin.batch import select_trainable_columns
from qnngp_pl.plugin.grouping import MeasurementGroup, plan_readout
from qnngp_pl.plugin.measurements import MeasurementTranslator, compute_probabilities
from qnngp_pl.plugin.parameters import copy_parameters
from qnngp_pl.plugin.preprocessing import decompose_tape
from qnngp_pl.plugin.structure import analyze_operations, build_wire_map
from qnngp_pl.utils.arrays import Tensor, is_traced, to_numpy

type Postprocessing = Callable[[Sequence[Result]], Result]

NON_ANGLE_PARAMETER_MESSAGE = (
    "light_cone_shift differentiates gate angles, not the entries of a matrix or an observable's coefficients"
)

NOISE_TRANSFORMS = (qml.add_noise.tape_transform, qml.noise.insert.tape_transform)


def _is_trainable(value: Tensor) -> bool:
    return bool(is_traced(value) or qml.math.requires_grad(value))


def _is_shiftable(op: Operator) -> bool:
    return is_native(op) and not (type(op) is qml.QubitUnitary and _is_trainable(op.data[0]))


def _list_later_transforms() -> Iterator[Callable]:
    """Yield the tape transforms that the running ``qml.execute`` applies after ``_expand_tape``, even the device's.

    PennyLane passes neither the device nor the pipeline to a gradient transform, so they are read from the call stack.
    """
    frames = (frame for frame, _ in traceback.walk_stack(None) if frame.f_code is qml.execute.__code__)
    if (frame := next(frames, None)) is None:
        return
    pipeline = (bound.tape_transform for bound in frame.f_locals["transform_program"])
    yield from dropwhile(lambda transform: transform is not _expand_tape, pipeline)
    device = frame.f_locals["device"]
    while hasattr(device, "original_device"):
        yield device.transform.tape_transform
        device = device.original_device


def _expand_tape(tape: QuantumScript) -> tuple[Sequence[QuantumScript], Postprocessing]:
    """Decompose ``tape`` into gates with one copied angle each, and split the batch if a trainable angle is batched."""
    if any(transform in NOISE_TRANSFORMS for transform in _list_later_transforms()):
        raise InputError(
            "light_cone_shift rewrites gates before a noise transform on the device sees them, so their noise would be "
            'lost: use diff_method="best" or "parameter-shift"'
        )
    tape = copy_parameters(tape)
    tapes, postprocess = decompose_tape(tape, Decomposer(_is_shiftable, _is_trainable))
    for expanded in tapes:
        if expanded is not tape:
            expanded.trainable_params = qml.math.get_trainable_indices(expanded.get_parameters(trainable_only=False))
    if tapes[0].batch_size is None or not any(map(qml.math.ndim, tapes[0].get_parameters())):
        return tapes, postprocess
    return qml.transforms.broadcast_expand(tapes[0])


class _ShiftedCircuit(NamedTuple):
    """One circuit to run, and the contributions of its words to the table of values and derivatives.

    Layer 0 of the table holds the tape's values, and layer p + 1 their derivatives by trainable parameter p. Term j
    adds ``weights[j]`` times the mean of ``words[j]`` to value ``targets[j]`` of layer ``layers[j]``.
    """

    circuit: Circuit
    columns: np.ndarray
    shift: float
    words: Sequence[PauliWord]
    layers: np.ndarray
    targets: np.ndarray
    weights: np.ndarray

    @property
    def distinct_words(self) -> list[PauliWord]:
        return list(dict.fromkeys(self.words))


class _ShiftGradient:
    """Builds the shifted tapes of one expanded tape, and computes its Jacobian from their results."""

    def __init__(self, tape: QuantumScript) -> None:
        if not all(measurement.wires or measurement.obs for measurement in tape.measurements):
            raise InputError("light_cone_shift cannot see the device's wires: name them in qml.probs(wires=...)")
        if any(has_traced_data(measurement.obs) for measurement in tape.measurements if measurement.obs is not None):
            raise InputError(NON_ANGLE_PARAMETER_MESSAGE)
        self._tape = tape
        wire_map = build_wire_map(tape)
        self._wires: list[Hashable] = list(wire_map)
        self._structure, parameters = analyze_operations(tape.operations, wire_map)
        self._translations = list(map(MeasurementTranslator(wire_map, has_shots=False), tape.measurements))
        requests = tuple(translation.request for translation in self._translations)
        self._readout_plan = plan_readout(self._structure.circuit, requests, False)
        self._angles = [
            parameters[parameter_index].value * float(factor)
            for parameter_index, factor in zip(self._structure.parameter_indices, self._structure.factors, strict=True)
        ]
        layer_of_op = self._index_trainable_operations()
        layer_of_parameter = np.array([layer_of_op.get(parameter.op_index, 0) for parameter in parameters], int)
        self._layer_of_column = layer_of_parameter[self._structure.parameter_indices]
        self._circuits = [
            shifted for group in self._readout_plan.groups for shifted in self._build_shifted_circuits(group)
        ]

    def _index_trainable_operations(self) -> dict[int, int]:
        """Map the index of each trainable operation to its layer of the table."""
        operations = self._tape.operations
        op_indices = [self._tape.par_info[index]["op_idx"] for index in self._tape.trainable_params]
        if any(
            op_index >= len(operations) or type(operations[op_index]) is qml.QubitUnitary for op_index in op_indices
        ):
            raise InputError(NON_ANGLE_PARAMETER_MESSAGE)
        return {
            op_index: layer
            for layer, op_index in enumerate(op_indices, 1)
            if type(operations[op_index]) not in NO_OP_TYPES
        }

    def _build_shifted_circuits(self, group: MeasurementGroup) -> Iterator[_ShiftedCircuit]:
        measured_circuit = select_trainable_columns(group.measured_circuit, self._layer_of_column > 0)
        entry_sums, entry_columns = measured_circuit.jacobian_entries
        for color in measured_circuit.shift_groups:
            terms = color.observables
            entries = color.entry_indices[terms.observable_indices]
            columns = entry_columns[entries]
            layers = self._layer_of_column[columns]
            targets = group.targets[entry_sums[entries]]
            for shift, weight in parameter_shift.SHIFT_TERMS:
                weights = weight * terms.coefficients * self._structure.factors[columns]
                yield _ShiftedCircuit(
                    measured_circuit.circuit, color.columns, shift, terms.words, layers, targets, weights
                )
        if any(selector.pairs is not None for selector in self._readout_plan.selectors):
            # The derivative of a variance needs the values too.
            terms = measured_circuit.observables
            layers = np.zeros_like(terms.observable_indices)
            targets = group.targets[terms.observable_indices]
            yield _ShiftedCircuit(
                measured_circuit.circuit, np.zeros(0, int), 0.0, terms.words, layers, targets, terms.coefficients
            )

    def build_tapes(self) -> list[QuantumScript]:
        @cache
        def build_unshifted_operations(circuit: Circuit) -> list[Operator]:
            return [build_operation(gate, self._wires, self._angles) for gate in circuit.gates]

        @cache
        def build_observable(word: PauliWord) -> Operator:
            return qml.prod(*(FIXED_GATES[PAULI_LETTERS[pauli]]([self._wires[qubit]]) for qubit, pauli in word))

        tapes = []
        for shifted in self._circuits:
            angles = {column: self._angles[column] + shifted.shift for column in shifted.columns.tolist()}
            operations = [
                build_operation(gate, self._wires, angles) if gate.kind.axis and gate.column in angles else op
                for gate, op in zip(shifted.circuit.gates, build_unshifted_operations(shifted.circuit), strict=True)
            ]
            measurements = [qml.expval(build_observable(word)) for word in shifted.distinct_words]
            tapes.append(QuantumScript(operations, measurements, self._tape.shots))
        return tapes

    def _compute_table(self, results: Sequence[Result]) -> np.ndarray:
        """Return the table in shape (1 + trainable parameters, values), with any batch axis between the two."""
        value_count = len(self._readout_plan.constants)
        row_count = self._tape.batch_size or 1
        table = np.zeros(((1 + len(self._tape.trainable_params)) * value_count, row_count))
        for result, shifted in zip(results, self._circuits, strict=True):
            means = result if isinstance(result, tuple) else (result,)
            if any(map(is_traced, means)):
                raise NotImplementedError("light_cone_shift gives first derivatives only")
            word_indices = {word: index for index, word in enumerate(shifted.distinct_words)}
            coordinates = (
                shifted.layers * value_count + shifted.targets,
                [word_indices[word] for word in shifted.words],
            )
            contributions = sparse.coo_array((shifted.weights, coordinates), (len(table), len(word_indices)))
            table += contributions @ np.array(list(map(to_numpy, means)), float).reshape(len(word_indices), -1)
        table = table.reshape(-1, value_count, row_count).swapaxes(1, 2)
        return table if self._tape.batch_size else table[:, 0]

    def _compute_jacobian(self, results: Sequence[Result]) -> Result:
        table = self._compute_table(results)
        values = table[0] + self._readout_plan.constants
        derivatives = table[1:]
        by_measurement = []
        for selector, (request, _) in zip(self._readout_plan.selectors, self._translations, strict=True):
            # A variance is quadratic in the values and the rest is linear, so a central difference is exact.
            jacobian = (
                selector.extract_result(values + derivatives) - selector.extract_result(values - derivatives)
            ) / 2
            jacobian = compute_probabilities(jacobian) if request.kind == "probabilities" else jacobian[..., 0]
            by_parameter = tuple(map(np.asarray, jacobian))
            by_measurement.append(by_parameter[0] if len(by_parameter) == 1 else by_parameter)
        return by_measurement[0] if len(by_measurement) == 1 else tuple(by_measurement)

    def postprocess(self, results: Sequence[Result]) -> Result:
        shots = self._tape.shots
        if not shots.has_partitioned_shots:
            return self._compute_jacobian(results)
        return tuple(
            self._compute_jacobian([result[partition] for result in results]) for partition in range(shots.num_copies)
        )


def _light_cone_shift(tape: QuantumScript) -> tuple[Sequence[QuantumScript], Postprocessing]:
    """Compute parameter-shift gradients with two circuits per color, at any circuit width.

    Pass it as a QNode's ``diff_method`` on any device. It differentiates ``expval``, ``var`` and ``probs`` by gate
    angles, to first order: ``∂f/∂φ = [f(φ + π/2) - f(φ - π/2)] / 2``. Angles whose light cones share no term are
    shifted in the same circuit, and each derivative sums only the terms in its cone.

    Args:
        tape: The QNode or tape to differentiate.

    Example:
        >>> ansatz = qg.brick_wall(qubits=8, layers=3)
        >>> device = qml.device("default.qubit")
        >>> model = qg.qnode(ansatz, device, diff_method=qg.light_cone_shift)
        >>> with qml.Tracker(device) as tracker:
        ...     gradient = qml.grad(model)(qml.numpy.array(ansatz.random_weights(seed=0)), [0.5])
        >>> gradient.shape, tracker.totals["simulations"]
        ((3, 8), 15)
    """
    with qml.QueuingManager.stop_recording():
        gradient = _ShiftGradient(tape)
        return gradient.build_tapes(), gradient.postprocess


class _PicklableTransform(Transform):
    """The type of ``light_cone_shift``. PennyLane's transforms hold closures, so it is pickled by name."""

    @override
    def __reduce__(self) -> str:
        return "light_cone_shift"


light_cone_shift = _PicklableTransform(
    _light_cone_shift,
    expand_transform=_expand_tape,
    classical_cotransform=contract_qjac_with_cjac,
    final_transform=True,
)
