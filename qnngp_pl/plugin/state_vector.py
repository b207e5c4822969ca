"""The fallback to default.qubit, for circuits that need the full state vector."""

from collections.abc import Iterable, Iterator
from functools import reduce
from operator import add

import numpy as np
import pennylane as qml
from autograd.tracer import getval
from pennylane.devices.qubit import apply_operation
from pennylane.exceptions import DeviceError
from pennylane.measurements import ExpectationMP, MeasurementProcess, StateMP, VarianceMP
from pennylane.operation import Operator, StatePrepBase
from pennylane.ops import Adjoint, Controlled, Exp, Pow, Prod, SProd, Sum
from pennylane.ops.qubit.special_unitary import pauli_basis_matrices
from pennylane.tape import QuantumScript
from pennylane.typing import Result
from pennylane.wires import Wires

from qnngp_pl import limits
from qnngp_pl.importers.decomposition import (
    ARRAY_DEFINED_OPERATIONS,
    UNITARY_TOLERANCE,
    UnbatchableError,
    decompose_operations,
)
from qnngp_pl.importers.operator_terms import StateVectorRequiredError, has_traced_data
from qnngp_pl.plugin.parameters import copy_parameters
from qnngp_pl.plugin.preprocessing import assign_measurement_wires
from qnngp_pl.utils.arrays import Tensor, get_framework, is_traced

SINGULAR_AT_ZERO = (
    *(qml.StatePrep, qml.MottonenStatePreparation, qml.MultiplexerStatePreparation, qml.Superposition),
    *(qml.FABLE, qml.PrepSelPrep, qml.Qubitization),
)
"""Operations whose decomposition takes the absolute value of each entry, or omits the gates of zero entries."""

TAYLOR_ORDER = 18
"""The Taylor series of a matrix exponential reaches double precision at this order if the norm is at most 1."""

EXPONENTIAL_MATRIX_COUNT = 64
"""An estimate of the matrices that reverse-mode differentiation stores for one matrix exponential."""

MIN_SQRT_EIGENVALUE = 1e-8
SQRT_ITERATION_COUNT = 32
"""The Newton-Schulz iteration multiplies a small eigenvalue by 9/4 in each step, and then converges quadratically."""


def _compute_complement(matrix: Tensor) -> Tensor:
    """Compute ``sqrt(I - M M†)`` by the Newton-Schulz iteration.

    PennyLane diagonalizes, and the derivative of eigenvectors is not finite at a repeated eigenvalue.
    """
    identity = inverse_root = np.eye(matrix.shape[0])
    root = identity - matrix @ qml.math.conj(matrix.T)
    if not qml.math.is_abstract(root) and np.linalg.eigvalsh(qml.math.unwrap([root])[0]).min() < MIN_SQRT_EIGENVALUE:
        raise DeviceError("BlockEncode is not differentiable where its matrix has a singular value of 1")
    for _ in range(SQRT_ITERATION_COUNT):
        correction = (3 * identity - inverse_root @ root) / 2
        root, inverse_root = root @ correction, correction @ inverse_root
    return root


def _compute_block_encoding(op: qml.BlockEncode) -> Tensor:
    """Compute ``op.matrix()``, with a derivative that is finite at repeated singular values."""
    matrix = op.data[0]
    if get_framework(matrix) == "torch":
        raise DeviceError("BlockEncode is not differentiable in torch: its constructor detaches the matrix")
    adjoint = qml.math.conj(matrix.T)
    block_rows = ([matrix, _compute_complement(matrix)], [_compute_complement(adjoint), -adjoint])
    unitary = qml.math.concatenate([qml.math.concatenate(row, axis=1) for row in block_rows])
    embedding = np.eye(2 ** len(op.wires), sum(matrix.shape))
    padding = np.eye(len(embedding)) - embedding @ embedding.T
    return embedding @ unitary @ embedding.T + padding


def _compute_expm(matrix: Tensor) -> Tensor:
    """Compute the differentiable exponential of ``matrix``. autograd has none, so use scaling and squaring there."""
    if get_framework(matrix) != "autograd":
        return qml.math.expm(matrix)
    norm = np.abs(getval(matrix)).sum(axis=-1).max()
    squaring_count = int(np.ceil(np.log2(max(norm, 1))))
    scaled = matrix / 2**squaring_count
    result = identity = np.eye(matrix.shape[-1], dtype=complex)
    for order in range(TAYLOR_ORDER, 0, -1):
        result = identity + scaled @ result / order
    for _ in range(squaring_count):
        result = result @ result
    return result


def _compute_exponent(op: Exp) -> Tensor:
    """Compute the matrix whose exponential is ``op``. ``Exp.matrix`` is incorrect for autograd's trainable tensors."""
    limits.check_memory(f"differentiating {op.name}", 16.0 * 4 ** len(op.wires) * EXPONENTIAL_MATRIX_COUNT)
    generator = qml.matrix(op.base, wire_order=op.wires)
    coefficient = qml.math.reshape(op.coeff, (-1, 1, 1)) if qml.math.ndim(op.coeff) else op.coeff
    if "torch" in map(get_framework, (generator, coefficient)):
        generator, coefficient = qml.math.coerce([generator, coefficient], like="torch")
    return coefficient * generator


def _convert_to_unitary(op: Exp) -> Operator:
    exponent = _compute_exponent(op)
    if not qml.math.is_abstract(exponent):
        hermitian_part = exponent + qml.math.conj(qml.math.swapaxes(exponent, -1, -2))
        if qml.math.max(qml.math.abs(hermitian_part)) > UNITARY_TOLERANCE * (1 + qml.math.max(qml.math.abs(exponent))):
            raise DeviceError(f"{op.name} on wires {op.wires.tolist()} is not unitary")
    return qml.QubitUnitary(_compute_expm(exponent), op.wires)


def _find_trainable_values(op: Operator | None) -> list[Tensor]:
    """Return the trainable values in ``op``. Unlike ``op.data``, they include an Evolution's coefficients."""
    values, _ = qml.pytrees.flatten(op)
    return [value for value in values if is_traced(value) or getattr(value, "requires_grad", False)]


def _is_applied_directly(op: Operator) -> bool:
    """Return whether ``op`` is constant, or has a matrix that default.qubit differentiates correctly."""
    is_elementary = isinstance(op, ARRAY_DEFINED_OPERATIONS) or type(op).__module__.startswith("pennylane.ops.qubit")
    return (is_elementary and op.has_matrix) or not _find_trainable_values(op)


def _decompose_one_level(op: Operator) -> Iterable[Operator]:
    if isinstance(op, Controlled):
        return [Controlled(part, op.control_wires, op.control_values) for part in _expand_operations([op.base])]
    if isinstance(op, Adjoint):
        return [Adjoint(part) for part in reversed(list(_expand_operations([op.base])))]
    if isinstance(op, Pow) and isinstance(op.base, Exp):
        return [_convert_to_unitary(Exp(op.base.base, op.base.coeff * op.z))]
    if isinstance(op, Exp):
        return [_convert_to_unitary(op)]
    if isinstance(op, Pow) and isinstance(op.z, int):
        return list(_expand_operations([op.base if op.z > 0 else Adjoint(op.base)])) * abs(op.z)
    if not op.has_decomposition:
        return [op]
    parts = op.decomposition()
    if has_traced_data(op) and not any(map(_find_trainable_values, parts)):
        raise DeviceError(f"the decomposition of {op.name} on wires {op.wires.tolist()} is not differentiable")
    return _expand_operations(parts)


def _check_nonzero_entries(op: Operator) -> None:
    """Raise ``DeviceError`` if default.qubit would give a zero or NaN derivative for a zero entry of ``op``."""
    for value in filter(is_traced, op.data):
        if not qml.math.is_abstract(value) and qml.math.any(value == 0):
            raise DeviceError(
                f"{op.name} on wires {op.wires.tolist()} is not differentiable where a trainable entry is zero. "
                "A StatePrep at the start of the circuit and a QubitUnitary are"
            )


def _expand_operations(operations: Iterable[Operator]) -> Iterator[Operator]:
    """Decompose trainable operations by value-independent rules, since PennyLane's can depend on the values."""
    for op in operations:
        if isinstance(op, SINGULAR_AT_ZERO):
            _check_nonzero_entries(op)
        if type(op) is qml.BlockEncode and has_traced_data(op):
            yield qml.QubitUnitary(_compute_block_encoding(op), op.wires)
        elif type(op) is qml.SpecialUnitary and get_framework(op.data[0]) == "autograd":
            limits.check_memory("the generators of SpecialUnitary", 16.0 * 16 ** len(op.wires))
            generator = qml.math.tensordot(op.data[0], pauli_basis_matrices(len(op.wires)), axes=1)
            yield qml.QubitUnitary(_compute_expm(1j * generator), op.wires)
        elif _is_applied_directly(op):
            yield op
        else:
            try:
                yield from decompose_operations([op])
            except StateVectorRequiredError, UnbatchableError:
                yield from _decompose_one_level(op)


def _apply_observable(op: Operator, state: Tensor, is_batched: bool) -> Tensor:
    """Multiply ``state``, which has one axis for each wire, by ``op``."""
    if isinstance(op, Sum):
        return reduce(add, (_apply_observable(operand, state, is_batched) for operand in op.operands))
    if isinstance(op, Prod):
        for operand in reversed(op.operands):
            state = _apply_observable(operand, state, is_batched)
        return state
    if isinstance(op, SProd):
        return _apply_observable(op.base, state, is_batched) * op.scalar
    if isinstance(op, Exp):
        op = qml.Hermitian(_compute_expm(_compute_exponent(op)), op.wires)
    return apply_operation(op, state, is_state_batched=is_batched)


def _measure_trainable_observable(measurement: MeasurementProcess, state: Tensor, wires: Wires) -> Tensor:
    """Compute an expval or var from ``state``. default.qubit would diagonalize, which loses the derivative."""
    if not isinstance(measurement, ExpectationMP | VarianceMP):
        raise DeviceError(f"{type(measurement).__name__} cannot be differentiated by the entries of its observable")
    if get_framework(state) == "numpy":
        state = qml.math.convert_like(state, _find_trainable_values(measurement.obs)[0])
    shape = tuple(qml.math.shape(state))
    observable = measurement.obs.map_wires({wire: index for index, wire in enumerate(wires)})
    state_tensor = qml.math.reshape(state, shape[:-1] + (2,) * len(wires))
    product = qml.math.reshape(_apply_observable(observable, state_tensor, len(shape) > 1), shape)
    mean = qml.math.real(qml.math.sum(qml.math.conj(state) * product, axis=-1))
    if isinstance(measurement, ExpectationMP):
        return mean
    return qml.math.real(qml.math.sum(qml.math.conj(product) * product, axis=-1)) - mean**2


def _has_traced_observable(measurement: MeasurementProcess) -> bool:
    return any(map(is_traced, _find_trainable_values(measurement.obs)))


def execute_state_vector(tape: QuantumScript) -> Result:
    """Execute ``tape`` on default.qubit with backpropagation."""
    (tape,), _ = assign_measurement_wires(copy_parameters(tape))
    preparation_count = int(any(isinstance(op, StatePrepBase) for op in tape.operations[:1]))
    operations = [*tape.operations[:preparation_count], *_expand_operations(tape.operations[preparation_count:])]
    measurements = [measurement for measurement in tape.measurements if not _has_traced_observable(measurement)]
    needs_state = len(measurements) < len(tape.measurements)
    if needs_state:
        measurements.append(StateMP(tape.wires))
    (result,) = qml.execute([QuantumScript(operations, measurements)], qml.device("default.qubit"), "backprop")
    if not needs_state:
        return result

    *other_results, state = result if len(measurements) > 1 else [result]
    results = tuple(
        _measure_trainable_observable(measurement, state, tape.wires)
        if _has_traced_observable(measurement)
        else other_results.pop(0)
        for measurement in tape.measurements
    )
    return results if len(results) > 1 else results[0]
