"""Decomposition of PennyLane operations into native ones, independently of the values of their angles.

PennyLane's rules may read an angle: they skip a rotation by zero, or rebuild a controlled gate from its matrix. The
circuit then has the correct value and an incorrect derivative. This module therefore implements the rules for controls,
adjoints, powers and exponentials, and never uses PennyLane's decomposition graph.
"""

import copy
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import combinations

import numpy as np
import pennylane as qml
from pennylane.exceptions import DecompositionUndefinedError, DeviceError, PowUndefinedError
from pennylane.operation import Operator
from pennylane.ops import Adjoint, ChangeOpBasis, Controlled, Exp, Pow, Prod, SProd
from pennylane.ops.functions import bind_new_parameters

from qnngp_pl import limits
from qnngp_pl.circuits.pennylane_export import build_pauli_rotation
from qnngp_pl.importers.controls import build_controlled_x, decompose_controlled_matrix, decompose_controlled_rotation
from qnngp_pl.importers.operator_terms import (
    StateVectorRequiredError,
    remove_trainability,
    split_scaled_terms,
    to_pauli_sentence,
)
from qnngp_pl.importers.pennylane_gates import NO_OP_TYPES, get_generator_terms, is_native, is_rotation
from qnngp_pl.utils.arrays import Tensor, is_traced, to_numpy

ARRAY_DEFINED_OPERATIONS = (
    *(qml.operation.StatePrepBase, qml.MottonenStatePreparation, qml.MultiplexerStatePreparation),
    *(qml.QROMStatePreparation, qml.MPSPrep, qml.Superposition, qml.SumOfSlatersPrep),
    *(qml.QubitUnitary, qml.DiagonalQubitUnitary, qml.SpecialUnitary, qml.BasisRotation, qml.QuantumMonteCarlo),
    *(qml.BlockEncode, qml.FABLE, qml.PrepSelPrep, qml.Qubitization, qml.QDrift),
)
"""Operations given by a matrix or by amplitudes, from which their angles follow by functions with singularities."""

_VALUE_INDEPENDENT_MODULES = (
    "pennylane.ops.qubit.parametric_ops",
    "pennylane.ops.qubit.qchem_ops",
    "pennylane.templates.embeddings",
    "pennylane.templates.layers",
)
"""The modules whose decompositions never read an angle's value and support batched angles."""

_MULTI_CONTROLLED_GATES = (qml.Toffoli, qml.MultiControlledX, qml.CCZ, qml.CSWAP)
"""Controlled gates without parameters for which PennyLane's decomposition is used."""

UNITARY_TOLERANCE = 1e-6
"""Absolute tolerance of the unitarity checks, large enough for a matrix in single precision."""


class UnbatchableError(DeviceError):
    """Raised for an operation with batched parameters whose rows must be decomposed separately."""


class Decomposer:
    """Decomposes operations recursively until ``is_supported`` accepts them.

    Args:
        is_supported: Returns whether an operation needs no decomposition. It must accept every native operation.
        is_variable: Returns whether a parameter may be differentiated, so that the gates must not depend on its value.
    """

    def __init__(
        self, is_supported: Callable[[Operator], bool] = is_native, is_variable: Callable[[Tensor], bool] = is_traced
    ) -> None:
        self._is_supported = is_supported
        self._is_variable = is_variable

    def __call__(self, operations: Iterable[Operator]) -> list[Operator]:
        """Return ``operations`` decomposed into supported ones, without queuing them."""
        with qml.QueuingManager.stop_recording():
            try:
                return list(self._expand_operations(operations))
            except RecursionError:
                raise DeviceError("an operation's decomposition never ends: it contains the operation itself") from None

    def _expand_operations(self, operations: Iterable[Operator]) -> Iterator[Operator]:
        for op in operations:
            if self._is_supported(op):
                yield op
            else:
                yield from self._expand_operations(self._decompose_one_level(op))

    def _is_constant(self, op: Operator) -> bool:
        return not any(map(self._is_variable, op.data))

    def _decompose_one_level(self, op: Operator) -> list[Operator]:
        """Return simpler operations whose product is ``op``, including the global phase, which a control exposes."""
        if type(op) is qml.IQP:
            return _decompose_iqp(op)
        if not op.data and op.has_matrix and 1 <= len(op.wires) <= 2 and not is_traced(matrix := op.matrix()):
            return [qml.QubitUnitary(to_numpy(matrix), op.wires)]
        if isinstance(op, Controlled) and type(op) not in _MULTI_CONTROLLED_GATES:
            return self._decompose_controlled(op)
        if isinstance(op, Adjoint):
            return self._decompose_adjoint(op.base)
        if isinstance(op, Pow):
            return self._decompose_power(op)
        if isinstance(op, Exp):
            return self._decompose_exponential(op)
        if type(op) is qml.U3:
            # PennyLane's own rule uses one angle twice, which an imported weight may not be.
            theta, phi, delta = op.data
            rotations = [qml.RZ(delta, op.wires), qml.RY(theta, op.wires), qml.RZ(phi, op.wires)]
            return [*rotations, qml.GlobalPhase(-(phi + delta) / 2)]
        if isinstance(op, ARRAY_DEFINED_OPERATIONS) and not isinstance(op, qml.BasisState):
            return self._decompose_array_defined(op)
        if not op.has_decomposition:
            return self._decompose_without_rule(op)
        if not isinstance(op, Prod | ChangeOpBasis) and not type(op).__module__.startswith(_VALUE_INDEPENDENT_MODULES):
            _check_unbatched(op)
            self._check_value_independence(op)
        return list(op.decomposition())

    def _check_value_independence(self, op: Operator) -> None:
        """Raise ``DeviceError`` if ``op`` is variable and its decomposition depends on its parameter values."""
        if self._is_constant(op) or isinstance(op, qml.BasisState):
            return
        rng = np.random.default_rng(0)
        random_values = [
            rng.uniform(0.3, 1, qml.math.shape(value)) if self._is_variable(value) else value for value in op.data
        ]
        actual_gates = op.decomposition()
        try:
            probe_gates = _bind_values(op, random_values).decomposition()
        except TypeError, ValueError:
            probe_gates = []
        has_same_gates = [(type(part), part.wires) for part in actual_gates] == [
            (type(part), part.wires) for part in probe_gates
        ]
        if not has_same_gates or (actual_gates and all(map(self._is_constant, actual_gates))):
            # default.qubit would drop the same gates, so falling back to it does not help.
            raise DeviceError(
                f"{op.name} on wires {op.wires.tolist()} has trainable parameters whose values decide its "
                "decomposition, which would lose their derivatives"
            )

    def _compute_constant_matrix(self, op: Operator) -> np.ndarray:
        """Return the matrix of ``op``. Raise ``DeviceError`` unless it is constant, unbatched and unitary."""
        _check_unbatched(op)
        limits.check_memory(f"the matrix of {op.name}", 16.0 * 4 ** len(op.wires))
        try:
            matrix = remove_trainability(op).matrix() if op.has_matrix else op.sparse_matrix().toarray()
        except ValueError as error:
            raise DeviceError(
                f"{op.name} on wires {op.wires.tolist()} has no matrix for these parameters: {error}"
            ) from None
        if not self._is_constant(op) or is_traced(matrix):
            raise _build_state_vector_error(op, "has trainable or traced entries")
        matrix = to_numpy(matrix).astype(complex)
        if matrix.ndim > 2:
            raise _build_unbatchable_error(op)
        if not np.allclose(matrix @ matrix.conj().T, np.eye(len(matrix)), rtol=0, atol=UNITARY_TOLERANCE):
            raise DeviceError(f"{op.name} on wires {op.wires.tolist()} is not unitary")
        return matrix

    def _decompose_array_defined(self, op: Operator) -> list[Operator]:
        if not self._is_constant(op):
            raise _build_state_vector_error(op, "has trainable or traced entries")
        _check_unbatched(op)
        if type(op) is qml.QubitUnitary:
            return list(qml.QubitUnitary(self._compute_constant_matrix(op), op.wires).decomposition())
        if (op.has_matrix and len(op.wires) <= 2) or not op.has_decomposition:
            return self._decompose_without_rule(op)
        values = [value if qml.math.get_interface(value) == "scipy" else to_numpy(value) for value in op.data]
        return list(bind_new_parameters(op, values).decomposition())

    def _decompose_without_rule(self, op: Operator) -> list[Operator]:
        if len(op.data) == 1 and op.has_generator:
            return self._decompose_exponential(qml.exp(op.generator(), 1j * op.data[0]))
        if not op.has_matrix and not op.has_sparse_matrix:
            raise DeviceError(f"Operator {op.name} not supported on this device, and it has no decomposition")
        return [qml.QubitUnitary(self._compute_constant_matrix(op), op.wires)]

    def _decompose_controlled(self, op: Controlled) -> list[Operator]:
        base = op.base
        control_values = dict(zip(op.control_wires, op.control_values, strict=True))
        while isinstance(base, Controlled):
            control_values |= dict(zip(base.control_wires, base.control_values, strict=True))
            base = base.base
        flips = [qml.X(wire) for wire, bit in control_values.items() if not bit]
        return [*flips, *self._apply_controls(base, list(control_values)), *flips]

    def _apply_controls(self, base: Operator, controls: list) -> list[Operator]:
        if type(base) is qml.PauliX:
            return [build_controlled_x(controls, base.wires[0])]
        if type(base) is qml.GlobalPhase:
            return decompose_controlled_rotation(2 * base.data[0], "", [], controls)
        if type(base) in NO_OP_TYPES:
            return []
        if is_rotation(base):
            return [
                part
                for axis, wire_indices, factor in get_generator_terms(base)
                for part in decompose_controlled_rotation(
                    factor * base.data[0], axis, [base.wires[index] for index in wire_indices], controls
                )
            ]
        if is_native(base) or type(base) is qml.QubitUnitary:
            return decompose_controlled_matrix(self._compute_constant_matrix(base), list(base.wires), controls)
        return [Controlled(part, controls) for part in self._decompose_one_level(base)]

    def _decompose_adjoint(self, op: Operator) -> list[Operator]:
        if isinstance(op, Adjoint):
            return [op.base]
        if type(op) is qml.GlobalPhase or is_rotation(op):
            return [bind_new_parameters(op, [-op.data[0]])]
        if type(op) in (*NO_OP_TYPES, *_MULTI_CONTROLLED_GATES, qml.PauliX, qml.Hadamard, qml.CNOT, qml.CZ):
            return [op]
        if is_native(op) or type(op) is qml.QubitUnitary:
            return [qml.QubitUnitary(self._compute_constant_matrix(op).conj().T, op.wires)]
        return [Adjoint(part) for part in reversed(self._decompose_one_level(op))]

    def _decompose_power(self, op: Pow) -> list[Operator]:
        base, exponent = op.base, op.z
        is_integer = not is_traced(exponent) and float(exponent).is_integer()
        if not is_integer and op.has_matrix and not any(map(qml.math.requires_grad, op.data)) and self._is_constant(op):
            return self._decompose_principal_power(op)
        if isinstance(base, Exp):
            return [Exp(base.base, base.coeff * exponent)]
        if type(base) is qml.GlobalPhase or is_rotation(base):
            return [bind_new_parameters(base, [base.data[0] * exponent])]
        if is_integer:
            limits.check_limit("gates", abs(exponent), limits.MAX_GATES)
            return [base if exponent > 0 else Adjoint(base)] * abs(int(exponent))
        try:
            return list(base.pow(exponent))
        except PowUndefinedError, DecompositionUndefinedError:
            raise _build_state_vector_error(op, "is a fractional power that has no decomposition") from None

    def _decompose_principal_power(self, op: Pow) -> list[Operator]:
        """Decompose a constant fractional power as the principal power of the matrix, as default.qubit does."""
        if is_traced(op.z):
            raise _build_state_vector_error(op, "has a traced exponent")
        matrix = self._compute_constant_matrix(op)
        if is_rotation(op.base):
            scaled = bind_new_parameters(op.base, [op.base.data[0] * op.z])
            if np.allclose(to_numpy(scaled.matrix()), matrix, rtol=0, atol=UNITARY_TOLERANCE):
                return [scaled]
        return [qml.QubitUnitary(matrix, op.wires)]

    def _decompose_exponential(self, op: Exp) -> list[Operator]:
        """Decompose ``exp(c H)`` into one rotation for each Pauli word of H, if the words commute."""
        if isinstance(op.base, SProd) and qml.math.ndim(op.base.scalar):
            raise _build_unbatchable_error(op)
        terms = [
            (word, op.coeff * coefficient * complex(value))
            for coefficient, operator in split_scaled_terms(op.base)
            for word, value in to_pauli_sentence(operator).items()
        ]
        if not all(first.commutes_with(second) for (first, _), (second, _) in combinations(terms, 2)):
            is_constant = not any(self._is_variable(exponent) for _, exponent in terms)
            if is_constant and len(op.wires) <= limits.MAX_MATRIX_WIRES:
                return [qml.QubitUnitary(self._compute_constant_matrix(op), op.wires)]
            raise StateVectorRequiredError("the terms of this evolution do not commute", "Use qml.TrotterProduct")
        rotations = []
        for word, exponent in terms:
            real_part = qml.math.real(exponent)
            if not qml.math.is_abstract(real_part) and qml.math.any(qml.math.abs(real_part) > UNITARY_TOLERANCE):
                raise DeviceError(f"{op.name} on wires {op.wires.tolist()} is not unitary")
            rotations.append(build_pauli_rotation(-2 * qml.math.imag(exponent), "".join(word.values()), list(word)))
        return rotations


def _decompose_iqp(op: qml.IQP) -> list[Operator]:
    """Return the rotations of ``op``. PennyLane keeps its weights out of ``op.data``, and has only a graph rule."""
    options = op.hyperparameters
    rotations = (
        [build_pauli_rotation(np.pi / 2, "Y".ljust(len(op.wires), "X"), op.wires)] if options["spin_sym"] else []
    )
    for weight, words in zip(options["weights"], options["pattern"], strict=True):
        rotations += [build_pauli_rotation(2 * weight, "X" * len(word), op.wires.subset(word)) for word in words]
    return rotations


def _build_state_vector_error(op: Operator, reason: str) -> StateVectorRequiredError:
    return StateVectorRequiredError(f"{op.name} on wires {op.wires.tolist()} {reason}", "Write it with rotations")


def _bind_values(op: Operator, values: list[Tensor]) -> Operator:
    try:
        return bind_new_parameters(op, values)
    except RuntimeError:
        # PennyLane copies some templates deeply, which torch refuses for a computed tensor.
        copied = copy.copy(op)
        copied.data = tuple(values)
        return copied


def _compute_batch_mask(op: Operator) -> list[bool]:
    """Return whether each of ``op.data`` has a batch axis. Without ``ndim_params``, scalars are assumed."""
    dimensions = getattr(op, "ndim_params", None) or [0] * len(op.data)
    return [
        qml.math.ndim(value) == unbatched_ndim + 1 for value, unbatched_ndim in zip(op.data, dimensions, strict=True)
    ]


def _get_batch_size(op: Operator) -> int | None:
    if hasattr(op, "batch_size"):
        return op.batch_size
    return next(
        (len(value) for value, is_batched in zip(op.data, _compute_batch_mask(op), strict=True) if is_batched), None
    )


def _select_batch_row(op: Operator, index: int) -> Operator:
    """Return row ``index`` of the batched ``op``, or ``op`` itself if it is unbatched."""
    if _get_batch_size(op) is None:
        return op
    values = [
        value[index] if is_batched else value
        for value, is_batched in zip(op.data, _compute_batch_mask(op), strict=True)
    ]
    with qml.QueuingManager.stop_recording(), suppress(IndexError):
        # PennyLane cannot rebind an Evolution, and rebuilds a ChangeOpBasis with its operands reversed.
        if qml.equal(bind_new_parameters(op, op.data), op):
            return bind_new_parameters(op, values)
    raise _build_unbatchable_error(op)


def _build_unbatchable_error(op: Operator) -> UnbatchableError:
    return UnbatchableError(f"{op.name} on wires {op.wires.tolist()} takes no batch of parameters here")


def _check_unbatched(op: Operator) -> None:
    if _get_batch_size(op) is not None:
        raise _build_unbatchable_error(op)


decompose_operations = Decomposer()
"""Decomposes operations into native ones, treating only traced parameters as variable."""


def apply_decomposer(tape: qml.tape.QuantumScript, decomposer: Decomposer) -> tuple[list, Callable]:
    """Apply ``decomposer`` as a tape transform. A batch stays in one tape if its rows have the same gates."""
    try:
        operations = decomposer(tape.operations)
    except UnbatchableError:
        batch_size = next(filter(None, map(_get_batch_size, tape.operations)), None)
        if batch_size is None:
            raise
        rows = [[_select_batch_row(op, index) for op in tape.operations] for index in range(batch_size)]
        # broadcast_expand fails on some operations, so only its postprocessing function is used.
        with qml.QueuingManager.stop_recording():
            _, join_rows = qml.transforms.broadcast_expand(
                tape.copy(operations=[qml.GlobalPhase(np.zeros(batch_size))])
            )
        return [tape.copy(operations=decomposer(row)) for row in rows], join_rows
    if len(operations) == len(tape.operations) and all(
        new is old for new, old in zip(operations, tape.operations, strict=True)
    ):
        return [tape], qml.devices.preprocess.null_postprocessing
    expanded = tape.copy(operations=operations)
    if tape.batch_size is not None and expanded.batch_size is None:
        # The batched operation decomposed into no gates, and the results must keep the batch axis.
        with qml.QueuingManager.stop_recording():
            expanded = tape.copy(operations=[*operations, qml.GlobalPhase(np.zeros(tape.batch_size))])
    return [expanded], qml.devices.preprocess.null_postprocessing
