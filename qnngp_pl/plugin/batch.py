"""A batch of tapes as one function from a flat vector of parameters to a flat vector of expectation values.

All tapes go to the backend in one call, and tapes of one structure become rows of one array. The derivative is a
sparse matrix, so broadcasting and shot vectors need no special case in any framework.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pennylane as qml
from pennylane.exceptions import DeviceError
from pennylane.measurements import CountsMP, SampleMP
from pennylane.tape import QuantumScript
from pennylane.typing import Result

from qnngp_pl import limits
from qnngp_pl.backends.base import Backend, ExecutionSpec, ExecutionTask, ShotApproximationRule, ShotCount
from qnngp_pl.circuits.measured_circuit import MeasuredCircuit
from qnngp_pl.exceptions import InputError
from qnngp_pl.plugin.grouping import MeasurementGroup, ReadoutPlan, plan_readout
from qnngp_pl.plugin.hessian import SparseHessian, build_hessian
from qnngp_pl.plugin.measurements import MeasurementTranslator
from qnngp_pl.plugin.structure import analyze_operations, build_wire_map
from qnngp_pl.simulation.sampling.moments import ShotMoments, compute_power_sums, estimate_moments
from qnngp_pl.training import gradients
from qnngp_pl.utils.arrays import Tensor, get_framework
from qnngp_pl.utils.caching import cache_on_first_argument
from qnngp_pl.utils.validation import reduce_large_angles

QNODE_SHOT_RULE = ShotApproximationRule(
    max_sampled_shots=1_000_000, min_sampled_shots=4096, max_table_parities=limits.MAX_PROBS_WIRES
)
"""The shot rule of a QNode, which has few rows and can therefore simulate many individual shots."""

COUNTABLE_SHOT_RULE = QNODE_SHOT_RULE._replace(max_sampled_shots=100_000_000, is_normal_allowed=False)
"""The shot rule for countable outcomes. Above its limit, each measurement is drawn exactly and independently."""

MAX_MULTINOMIAL_SHOTS = 10**13
"""Up to this many shots, rounding a float64 frequency gives the exact count."""

SAMPLER_BYTES_PER_SHOT = 32
"""Bytes for the random seed of a raw shot and the temporary arrays that compute it."""

type DerivativeMasks = tuple[np.ndarray, ...]
"""One boolean mask per derivative order, of the parameters that the batch is differentiated by."""

HIGHER_ORDER_MESSAGE = (
    "exact derivatives on qnngp.lightcone go up to the second order. Others are of the first, unless the QNode has "
    "max_diff=2"
)

type TrackerCallback = Callable[[Sequence[ExecutionTask], bool], None]
"""Receives the executed tasks, and whether they computed a derivative."""


@cache_on_first_argument
def _replace_trainable(measured_circuit: MeasuredCircuit, columns: bytes) -> MeasuredCircuit:
    return replace(measured_circuit, trainable_columns=np.frombuffer(columns, np.int64))


def select_trainable_columns(measured_circuit: MeasuredCircuit, is_trainable: np.ndarray) -> MeasuredCircuit:
    """Return ``measured_circuit`` with the columns that ``is_trainable`` marks as its trainable columns."""
    return _replace_trainable(measured_circuit, np.flatnonzero(is_trainable).astype(np.int64).tobytes())


def flatten_parameters(values: Sequence[Tensor]) -> np.ndarray:
    """Concatenate the untraced parameters ``values`` into one float vector."""
    return np.concatenate([np.zeros(0), *(np.asarray(value, float).ravel() for value in values)])


def unflatten_parameters(
    vector: Tensor, shapes: Sequence[tuple[int, ...]], requested_indices: Sequence[int]
) -> Iterator[Tensor]:
    """Yield the parameters at ``requested_indices`` from the flat ``vector``, reshaped to their ``shapes``."""
    offsets = np.cumsum([0, *(np.prod(shape, dtype=int) if shape else 1 for shape in shapes)]).tolist()
    return (vector[offsets[index] : offsets[index + 1]].reshape(shapes[index]) for index in requested_indices)


class CompiledTape:
    """One tape of a batch, compiled for execution. Its values have the ``shape`` (shot partitions, rows, values)."""

    def __init__(self, tape: QuantumScript, backend: Backend, device_wires: Sequence[Hashable]) -> None:
        wire_map = build_wire_map(tape, device_wires)
        self.structure, self.parameters = analyze_operations(tape.operations, wire_map)
        self.shots: list[ShotCount] = list(tape.shots) or [None]
        self._is_partitioned = tape.shots.has_partitioned_shots
        self._is_batched = tape.batch_size is not None
        self.row_count = tape.batch_size or 1
        translate = MeasurementTranslator(
            wire_map,
            bool(tape.shots),
            limits.MAX_MATRIX_WIRES if backend.chip is None else 1,
            backend.capabilities.has_shot_approximation and self._can_draw_counts(tape),
        )
        self._translations = list(map(translate, tape.measurements))
        self.readout_plan = self._plan_readout(backend, bool(tape.shots))
        self.is_differentiable = all(request.kind not in ("bits", "counts") for request, _ in self._translations)
        if self.bit_groups:
            self._check_shot_memory(tape)
        self.shape = (len(self.shots), self.row_count, len(self.readout_plan.constants))
        self._has_batch_axis = np.array([parameter.is_batched for parameter in self.parameters], bool)
        self.sizes = self.structure.parameter_sizes * np.where(self._has_batch_axis, self.row_count, 1)

    def _plan_readout(self, backend: Backend, has_shots: bool) -> ReadoutPlan:
        requests = tuple(translation.request for translation in self._translations)
        for shares_shots in (True, False):
            plan = plan_readout(self.structure.circuit, requests, has_shots, shares_shots)
            countable_observables = [group.measured_circuit.observables for group in plan.groups if group.is_countable]
            specs = [ExecutionSpec(shots, observables) for shots in self.shots for observables in countable_observables]
            if not backend.capabilities.has_shot_approximation or not any(
                map(COUNTABLE_SHOT_RULE.is_approximated, specs)
            ):
                return plan
        raise DeviceError(
            "the variance of a wide sum takes real shots, "
            f"of which the limit is {COUNTABLE_SHOT_RULE.max_sampled_shots:,}"
        )

    def _can_draw_counts(self, tape: QuantumScript) -> bool:
        """Return whether ``counts`` should come from frequencies, which JAX may round to float32."""
        return (
            QNODE_SHOT_RULE.max_sampled_shots < max(tape.shots, default=0) <= MAX_MULTINOMIAL_SHOTS
            and not any(isinstance(measurement, SampleMP) for measurement in tape.measurements)
            and not any(get_framework(parameter.value) == "jax" for parameter in self.parameters)
        )

    def _check_shot_memory(self, tape: QuantumScript) -> None:
        """Raise ``LimitError`` unless the raw shots, their seeds and the results fit in memory together."""
        bytes_per_shot = SAMPLER_BYTES_PER_SHOT + len(self.bit_groups) * self.structure.circuit.qubit_count
        for measurement, selector in zip(tape.measurements, self.readout_plan.selectors, strict=True):
            if selector.bits_group is not None:
                # The selected bits take a byte each, and the int64 samples of wires take eight more.
                is_int64 = measurement.obs is None and not isinstance(measurement, CountsMP)
                bytes_per_shot += len(measurement.wires) * (9 if is_int64 else 1)
        shot_count = tape.shots.total_shots * self.row_count
        limits.check_memory(f"storing {shot_count:,} shots", float(bytes_per_shot) * shot_count)

    @cached_property
    def element_indices(self) -> np.ndarray:
        """The index in the tape's flat vector of each angle's parameter element, in shape (rows, columns)."""
        parameter_indices = self.structure.parameter_indices
        starts = np.cumsum(self.sizes) - self.sizes
        strides = np.where(self._has_batch_axis, self.structure.parameter_sizes, 0)
        return (
            starts[parameter_indices]
            + self.structure.element_indices
            + np.arange(self.row_count)[:, None] * strides[parameter_indices]
        )

    @cached_property
    def bit_groups(self) -> list[int]:
        """The indices of the groups that return raw shots."""
        return [index for index, group in enumerate(self.readout_plan.groups) if group.has_raw_bits]

    def apply_sample_variances(self, values: np.ndarray, sample_variances: np.ndarray) -> None:
        """Adjust each mean square in ``values`` in place, so that the variance is the nonnegative sample variance.

        The sum over overlapping cones has the same mean and gives the derivative, but is not the variance of a sample.
        """
        for selector in self.readout_plan.selectors:
            if selector.has_shared_shots:
                square_index = selector.span.start
                mean_products = selector.compute_mean_products(values)
                values[..., square_index] = sample_variances[..., square_index + 1] + mean_products

    def build_results(self, values: Tensor, bits: Sequence[Tensor]) -> Result:
        """Return the results in PennyLane's nesting. ``bits`` holds the shots of ``bit_groups`` for each partition."""
        by_partition = []
        for partition in range(len(self.shots)):
            partition_values = values[partition] if self._is_batched else values[partition, 0]
            measurement_results = []
            for selector, (request, postprocess) in zip(self.readout_plan.selectors, self._translations, strict=True):
                if selector.bits_group is None:
                    means = selector.extract_result(partition_values)
                    measurement_results.append(
                        postprocess(means * self.shots[partition] if request.kind == "counts" else means)
                    )
                    continue
                shots = bits[partition * len(self.bit_groups) + self.bit_groups.index(selector.bits_group)]
                measurement_results.append(postprocess(shots if self._is_batched else shots[0]))
            by_partition.append(measurement_results[0] if len(measurement_results) == 1 else tuple(measurement_results))
        return tuple(by_partition) if self._is_partitioned else by_partition[0]


class _GroupExecution(NamedTuple):
    """One group of one shot partition of a tape.

    Attributes:
        first_element: The offset of the tape's parameters in the batch's flat vector.
        first_parameter: The index in the batch of the tape's first parameter.
        value_indices: The indices of the group's values in the batch's value vector, in shape (rows, observables).
    """

    compiled_tape: CompiledTape
    group: MeasurementGroup
    shots: ShotCount
    first_element: int
    first_parameter: int
    value_indices: np.ndarray

    def get_element_indices(self, columns: np.ndarray) -> np.ndarray:
        """Return the indices in the flat vector of the parameter elements of ``columns``, in row-major order."""
        return self.first_element + self.compiled_tape.element_indices[:, columns].ravel()

    def compute_angles(self, flat_parameters: np.ndarray) -> np.ndarray:
        return (
            flat_parameters[self.first_element + self.compiled_tape.element_indices]
            * self.compiled_tape.structure.factors
        )


class _ExecutionStack(NamedTuple):
    """Executions with the same measured circuit and shot count, as the rows of a task without execution specs."""

    measured_circuit: MeasuredCircuit
    shots: ShotCount
    execution_indices: list[int]
    task: ExecutionTask


class TapeBatch:
    """Tapes that run on ``backend`` together.

    Attributes:
        parameters: The tensors that form the flat vector.
        element_count: The length of the flat vector.
        value_count: The length of the value vector.
        bit_shapes: The shape (rows, shots, qubits) of each array of raw shots.
    """

    def __init__(
        self,
        tapes: Sequence[QuantumScript],
        backend: Backend,
        device_wires: Sequence[Hashable],
        update_tracker: TrackerCallback,
    ) -> None:
        self._backend = backend
        self._update_tracker = update_tracker
        self._compiled_tapes = [CompiledTape(tape, backend, device_wires) for tape in tapes]
        self.parameters = [
            parameter.value for compiled_tape in self._compiled_tapes for parameter in compiled_tape.parameters
        ]
        self._executions: list[_GroupExecution] = []
        self._value_indices: list[np.ndarray] = []
        self.value_count = first_element = first_parameter = 0
        for compiled_tape in self._compiled_tapes:
            value_indices = self.value_count + np.arange(np.prod(compiled_tape.shape)).reshape(compiled_tape.shape)
            for shots, partition_indices in zip(compiled_tape.shots, value_indices, strict=True):
                for group in compiled_tape.readout_plan.groups:
                    backend.check_circuit(group.measured_circuit.circuit, shots and np.inf)
                    group_indices = partition_indices[:, group.targets]
                    self._executions.append(
                        _GroupExecution(compiled_tape, group, shots, first_element, first_parameter, group_indices)
                    )
            self._value_indices.append(value_indices)
            self.value_count += value_indices.size
            first_element += int(compiled_tape.sizes.sum())
            first_parameter += len(compiled_tape.sizes)
        self.element_count = first_element
        self.bit_shapes = [
            (execution.compiled_tape.row_count, execution.shots, execution.group.measured_circuit.circuit.qubit_count)
            for execution in self._executions
            if execution.group.has_raw_bits
        ]

    def check_differentiable(self) -> None:
        """Raise ``DeviceError`` if a tape returns raw shots, whose derivative would silently be zero."""
        if not all(compiled_tape.is_differentiable for compiled_tape in self._compiled_tapes):
            raise DeviceError(
                f"sample, counts, and probs of over {limits.MAX_PROBS_WIRES} wires have no derivative: "
                "take them from a QNode that is not differentiated"
            )

    def _stack_executions(
        self, flat_parameters: np.ndarray, measured_circuits: dict[int, MeasuredCircuit]
    ) -> list[_ExecutionStack]:
        """Stack the executions whose indices are the keys of ``measured_circuits``, by circuit and shot count."""
        if not np.isfinite(flat_parameters).all():
            raise InputError("a gate's parameter is NaN or infinite")
        indices_by_key: dict[tuple[MeasuredCircuit, ShotCount], list[int]] = {}
        for index, measured_circuit in measured_circuits.items():
            indices_by_key.setdefault((measured_circuit, self._executions[index].shots), []).append(index)
        stream = self._backend.create_stream()
        stacks = []
        for stack_index, ((measured_circuit, shots), execution_indices) in enumerate(indices_by_key.items()):
            angles = reduce_large_angles(
                np.concatenate([self._executions[index].compute_angles(flat_parameters) for index in execution_indices])
            )
            task = ExecutionTask(
                measured_circuit.circuit,
                angles,
                [],
                stream.derive_child(stack_index),
                approximation_rule=QNODE_SHOT_RULE,
            )
            stacks.append(_ExecutionStack(measured_circuit, shots, execution_indices, task))
        return stacks

    def _split_stack(self, stack: _ExecutionStack, rows: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        """Return pairs of each execution index of ``stack`` and its slice of ``rows``."""
        ends = np.cumsum([self._executions[index].compiled_tape.row_count for index in stack.execution_indices[:-1]])
        return zip(stack.execution_indices, np.split(rows, ends), strict=True)

    def _build_forward_task(self, stack: _ExecutionStack) -> ExecutionTask:
        group = self._executions[stack.execution_indices[0]].group
        spec = ExecutionSpec(stack.shots, None if group.has_raw_bits else stack.measured_circuit.observables)
        return stack.task._replace(
            specs=[spec], approximation_rule=COUNTABLE_SHOT_RULE if group.is_countable else QNODE_SHOT_RULE
        )

    def compute_values(self, flat_parameters: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        """Return the value vector at ``flat_parameters``, and the raw shots of each group that returns them."""
        stacks = self._stack_executions(
            flat_parameters,
            {index: execution.group.measured_circuit for index, execution in enumerate(self._executions)},
        )
        values = np.concatenate(
            [
                np.broadcast_to(compiled_tape.readout_plan.constants, compiled_tape.shape).ravel()
                for compiled_tape in self._compiled_tapes
            ]
        )
        sample_variances = np.zeros_like(values)
        bits: dict[int, np.ndarray] = {}
        tasks = list(map(self._build_forward_task, stacks))
        results = self._backend.run_tasks(tasks)
        self._update_tracker(tasks, False)
        for stack, (result,) in zip(stacks, results, strict=True):
            if not isinstance(result, ShotMoments):
                bits.update(self._split_stack(stack, result))
                result = estimate_moments(compute_power_sums(result, stack.measured_circuit.observables), stack.shots)
            for index, means in self._split_stack(stack, result.mean):
                values[self._executions[index].value_indices] += means
            if not stack.shots:
                continue
            for index, variances in self._split_stack(stack, result.variance):
                sample_variances[self._executions[index].value_indices] = variances * float(stack.shots - 1)
        for compiled_tape, value_indices in zip(self._compiled_tapes, self._value_indices, strict=True):
            tape_values = values[value_indices]
            compiled_tape.apply_sample_variances(tape_values, sample_variances[value_indices])
            values[value_indices] = tape_values
        return values, [bits[index] for index in sorted(bits)]

    def _select_differentiated_circuits(self, parameter_mask: np.ndarray) -> dict[int, MeasuredCircuit]:
        """Map execution indices to their measured circuits, if these depend on a parameter in ``parameter_mask``."""
        self.check_differentiable()
        measured_circuits = {
            index: select_trainable_columns(
                execution.group.measured_circuit,
                parameter_mask[execution.first_parameter + execution.compiled_tape.structure.parameter_indices],
            )
            for index, execution in enumerate(self._executions)
        }
        return {
            index: measured_circuit
            for index, measured_circuit in measured_circuits.items()
            if len(measured_circuit.jacobian_entries.observable_indices)
        }

    def _list_hessians(
        self, derivative_masks: DerivativeMasks
    ) -> Iterator[tuple[_GroupExecution, MeasuredCircuit, SparseHessian]]:
        """Yield each differentiated execution with its measured circuit and its Hessian."""
        has_shots = any(execution.shots for execution in self._executions)
        if len(derivative_masks) > 2 or has_shots or not self._backend.capabilities.has_exact_derivatives:
            raise NotImplementedError(HIGHER_ORDER_MESSAGE)
        for index, measured_circuit in self._select_differentiated_circuits(derivative_masks[0]).items():
            execution = self._executions[index]
            parameter_indices = execution.first_parameter + execution.compiled_tape.structure.parameter_indices
            column_mask = derivative_masks[1][parameter_indices]
            yield execution, measured_circuit, build_hessian(measured_circuit, column_mask.tobytes())

    def compute_sparsity_pattern(self, derivative_masks: DerivativeMasks) -> tuple[np.ndarray, np.ndarray]:
        """Return the row and the column of each entry of the derivative by ``derivative_masks``.

        A row indexes the values, or the entries of the next lower derivative. A column indexes the flat vector.
        """
        rows, columns = [np.zeros(0, int)], [np.zeros(0, int)]
        if len(derivative_masks) == 1:
            for index, measured_circuit in self._select_differentiated_circuits(derivative_masks[0]).items():
                execution = self._executions[index]
                rows.append(execution.value_indices[:, measured_circuit.jacobian_entries.observable_indices].ravel())
                columns.append(execution.get_element_indices(measured_circuit.jacobian_entries.columns))
            return np.concatenate(rows), np.concatenate(columns)

        first_entry = 0
        for execution, measured_circuit, hessian in self._list_hessians(derivative_masks):
            entries = first_entry + np.arange(
                execution.compiled_tape.row_count * len(measured_circuit.jacobian_entries.observable_indices)
            )
            rows.append(entries.reshape(execution.compiled_tape.row_count, -1)[:, hessian.entries].ravel())
            columns.append(execution.get_element_indices(hessian.columns))
            first_entry += len(entries)
        return np.concatenate(rows), np.concatenate(columns)

    def _compute_second_derivative(self, flat_parameters: np.ndarray, derivative_masks: DerivativeMasks) -> np.ndarray:
        entries = [np.zeros(0)]
        for execution, measured_circuit, hessian in self._list_hessians(derivative_masks):
            factors = execution.compiled_tape.structure.factors
            angle_derivatives = hessian.compute_entries(
                self._backend, reduce_large_angles(execution.compute_angles(flat_parameters))
            )
            entries.append(
                (
                    angle_derivatives
                    * factors[measured_circuit.jacobian_entries.columns[hessian.entries]]
                    * factors[hessian.columns]
                ).ravel()
            )
        return np.concatenate(entries)

    def _compute_angle_derivatives(self, stacks: list[_ExecutionStack]) -> list[np.ndarray]:
        """Return each stack's derivatives by its angles. No other method runs shifted circuits with shots."""
        backend = self._backend
        if backend.capabilities.has_exact_derivatives and not any(stack.shots for stack in stacks):
            return [backend.compute_derivatives(stack.measured_circuit, stack.task.angles)[1] for stack in stacks]
        tasks = [
            stack.task._replace(specs=gradients.build_shift_specs(stack.measured_circuit, stack.shots))
            for stack in stacks
        ]
        results = backend.run_tasks(tasks) if tasks else []
        self._update_tracker(tasks, True)
        return [
            gradients.combine_shift_results(stack.measured_circuit, shifted, len(stack.task.angles)).mean
            for stack, shifted in zip(stacks, results, strict=True)
        ]

    def compute_derivative(self, flat_parameters: np.ndarray, derivative_masks: DerivativeMasks) -> np.ndarray:
        """Return the derivative's entries, in the order of ``compute_sparsity_pattern(derivative_masks)``."""
        if len(derivative_masks) > 1:
            return self._compute_second_derivative(flat_parameters, derivative_masks)
        stacks = self._stack_executions(flat_parameters, self._select_differentiated_circuits(derivative_masks[0]))
        entries = {}
        for stack, derivatives in zip(stacks, self._compute_angle_derivatives(stacks), strict=True):
            angle_columns = stack.measured_circuit.jacobian_entries.columns
            for index, rows in self._split_stack(stack, derivatives):
                entries[index] = (rows * self._executions[index].compiled_tape.structure.factors[angle_columns]).ravel()
        return np.concatenate([np.zeros(0), *(entries[index] for index in sorted(entries))])

    def build_results(self, values: Tensor, bits: Sequence[Tensor]) -> tuple[Result, ...]:
        """Return each tape's result from the ``values`` and ``bits`` of ``compute_values``, in any framework."""
        results = []
        first_value = first_bits = 0
        for compiled_tape, value_indices in zip(self._compiled_tapes, self._value_indices, strict=True):
            tape_values = qml.math.reshape(values[first_value : first_value + value_indices.size], compiled_tape.shape)
            bit_array_count = len(compiled_tape.shots) * len(compiled_tape.bit_groups)
            results.append(compiled_tape.build_results(tape_values, bits[first_bits : first_bits + bit_array_count]))
            first_value += value_indices.size
            first_bits += bit_array_count
        return tuple(results)
