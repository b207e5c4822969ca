"""The instructions of a Qiskit circuit, recorded with their definitions and control flow unrolled."""

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import pennylane as qml
from qiskit import QuantumCircuit, transpile
from qiskit.circuit import (
    CASE_DEFAULT,
    BoxOp,
    CircuitInstruction,
    ClassicalRegister,
    Clbit,
    ForLoopOp,
    Gate,
    IfElseOp,
    Instruction,
    Measure,
    Operation,
    Parameter,
    Reset,
    Store,
    SwitchCaseOp,
)
from qiskit.circuit.classical import expr, types
from qiskit.circuit.library import get_standard_gate_name_mapping
from qiskit.quantum_info import Operator
from qiskit.transpiler import TranspilerError

from qnngp_pl import limits
from qnngp_pl.circuits.gates import GateKind, build_fixed_kind
from qnngp_pl.exceptions import InputError
from qnngp_pl.importers.qiskit.angle_expressions import Angle, convert_angle
from qnngp_pl.importers.qiskit.circuit_recorder import CircuitRecorder, ClassicalValue, combine_values
from qnngp_pl.importers.qiskit.gate_templates import GateCall
from qnngp_pl.utils.progress import log_progress

ROTATION_GATES = {
    **{"rx": qml.RX, "ry": qml.RY, "rz": qml.RZ, "p": qml.PhaseShift, "u": qml.U3},
    **{"rxx": qml.IsingXX, "ryy": qml.IsingYY, "rzz": qml.IsingZZ, "cp": qml.ControlledPhaseShift},
    **{"crx": qml.CRX, "cry": qml.CRY, "crz": qml.CRZ},
}
"""Qiskit's standard gates that PennyLane has with the same parameters. All others are expanded by definition."""

STANDARD_GATES = get_standard_gate_name_mapping()

_CLASSICAL_OPERATORS: dict[str, Callable[..., int]] = {
    **{"BIT_AND": operator.and_, "BIT_OR": operator.or_, "BIT_XOR": operator.xor},
    **{"LOGIC_AND": operator.and_, "LOGIC_OR": operator.or_},
    "BIT_NOT": operator.invert,
    "LOGIC_NOT": operator.not_,
    **{"EQUAL": operator.eq, "NOT_EQUAL": operator.ne, "LESS": operator.lt, "LESS_EQUAL": operator.le},
    **{"GREATER": operator.gt, "GREATER_EQUAL": operator.ge, "SHIFT_LEFT": operator.lshift},
    **{"SHIFT_RIGHT": operator.rshift, "ADD": operator.add, "SUB": operator.sub, "MUL": operator.mul},
}


def _convert_matrix(gate: Operation) -> GateKind:
    return build_fixed_kind(Operator(gate).reverse_qargs().data)


@cache
def _convert_named_gate(name: str) -> GateKind:
    return _convert_matrix(STANDARD_GATES[name])


def expand_standard_gate(name: str, angles: Sequence[Angle], qubits: Sequence[int]) -> list[GateCall]:
    """Return the calls whose product is Qiskit's standard gate ``name``, with its global phase."""
    if name in ROTATION_GATES:
        return [GateCall(ROTATION_GATES[name], tuple(angles), tuple(qubits))]
    if not angles and len(qubits) <= 2:
        return [GateCall(_convert_named_gate(name), (), tuple(qubits))]
    gate = STANDARD_GATES[name]
    bindings = dict(zip(gate.params, angles, strict=True))
    definition = gate.definition
    phase = convert_angle(-definition.global_phase, bindings)
    calls = [GateCall(qml.GlobalPhase, (phase,), ())] if phase else []
    for instruction in definition.data:
        inner_angles = [convert_angle(value, bindings) for value in instruction.params]
        inner_qubits = [qubits[definition.find_bit(qubit).index] for qubit in instruction.qubits]
        calls += expand_standard_gate(instruction.name, inner_angles, inner_qubits)
    return calls


def _count_gates(circuit: QuantumCircuit, definition_sizes: dict[tuple[str, int, int], int]) -> int:
    """Count the instructions that unrolling ``circuit`` would give, visiting each named definition once."""
    gate_count = 0
    for instruction in circuit.data:
        operation = None if instruction.is_standard_gate() else instruction.operation
        if instruction.is_control_flow():
            iteration_count = len(_get_loop_values(operation)) if isinstance(operation, ForLoopOp) else 1
            block_sizes = [_count_gates(block, definition_sizes) for block in instruction.operation.blocks]
            gate_count += iteration_count * max(sum(block_sizes), 1)
        elif (definition := getattr(operation, "definition", None)) is not None:
            key = (instruction.name, definition.num_qubits, len(definition.data))
            if key not in definition_sizes:
                definition_sizes[key] = max(_count_gates(definition, definition_sizes), 1)
            gate_count += definition_sizes[key]
        else:
            gate_count += 1
    return gate_count


def _get_loop_values(loop: ForLoopOp) -> Sequence[int]:
    values, variable, _ = loop.params
    if not isinstance(values, Sequence) or not isinstance(variable, Parameter | None):
        raise InputError(f"a for_loop must run a Parameter over constant integers, got {variable} in {values}")
    return values


def _synthesize_operation(operation: Operation, qubits: list[int]) -> QuantumCircuit:
    circuit = QuantumCircuit(len(qubits))
    circuit.append(operation, range(len(qubits)))
    try:
        return transpile(circuit, basis_gates=["u", "cx"], optimization_level=0, qubits_initially_zero=False)
    except TranspilerError:
        raise InputError(f"{operation.name} on qubits {qubits} has no definition") from None


class _Scope(NamedTuple):
    """The index in the outermost circuit of each qubit and bit of a block, and the values of loop parameters."""

    indices: Mapping[Any, int]
    bindings: Mapping[Parameter, Angle]


class _InstructionReader:
    """Reads instructions into ``recorder``, and collects the ``loop_parameters``, which are not weights."""

    def __init__(self, recorder: CircuitRecorder) -> None:
        self.recorder = recorder
        self.loop_parameters: set[Parameter] = set()
        self._variables: dict[expr.Expr, ClassicalValue] = {}

    def read_block(
        self, block: QuantumCircuit, qubits: Iterable[int], bits: Iterable[int], bindings: Mapping[Parameter, Angle]
    ) -> None:
        indices = dict(zip(block.qubits, qubits, strict=True)) | dict(zip(block.clbits, bits, strict=False))
        scope = _Scope(indices, bindings)
        for instruction in log_progress(block.data, "Importing the circuit"):
            self._read_instruction(instruction, scope)

    def _read_instruction(self, instruction: CircuitInstruction, scope: _Scope) -> None:
        qubits = [scope.indices[qubit] for qubit in instruction.qubits]
        if instruction.is_standard_gate():
            angles = [convert_angle(value, scope.bindings) for value in instruction.params]
            if qubits:
                for call in expand_standard_gate(instruction.name, angles, qubits):
                    self.recorder.apply_gate(call)
            return
        operation = instruction.operation
        bits = [scope.indices[bit] for bit in instruction.clbits]
        read_block = partial(self.read_block, qubits=qubits, bits=bits, bindings=scope.bindings)
        if isinstance(operation, Store) and isinstance(operation.lvalue, expr.Var):
            self._store_variable(operation, scope)
        elif not qubits or (operation.name in ("barrier", "delay") and not isinstance(operation, Gate)):
            return
        elif isinstance(operation, Measure):
            self.recorder.measure_qubit(qubits[0], bits[0])
        elif isinstance(operation, Reset):
            self.recorder.reset_qubit(qubits[0])
        elif isinstance(operation, BoxOp):
            read_block(operation.body)
        elif isinstance(operation, ForLoopOp):
            _, variable, body = operation.params
            self.loop_parameters.add(variable)
            for value in _get_loop_values(operation):
                read_block(body, bindings={**scope.bindings, variable: float(value)})
        elif isinstance(operation, IfElseOp | SwitchCaseOp):
            for condition, block in self._evaluate_branches(operation, scope):
                self.recorder.record_branch(condition, partial(read_block, block))
        elif operation.name == "unitary" and len(qubits) <= 2 and hasattr(operation, "__array__"):
            self.recorder.apply_gate(GateCall(_convert_matrix(operation), (), tuple(qubits)))
        elif getattr(operation, "definition", None) is not None:
            read_block(operation.definition)
        elif isinstance(operation, Gate) or not isinstance(operation, Instruction):
            read_block(_synthesize_operation(operation, qubits))
        else:
            raise InputError(f"{operation.name} on qubits {qubits} cannot be written with unitary gates")

    def _store_variable(self, store: Store, scope: _Scope) -> None:
        if self.recorder.is_conditional or not store.lvalue.standalone:
            raise InputError(f"a store to {store.lvalue} must be unconditional, and to a variable rather than a bit")
        self._variables[store.lvalue] = self._evaluate_expression(store.rvalue, scope)

    def _evaluate_branches(
        self, operation: IfElseOp | SwitchCaseOp, scope: _Scope
    ) -> list[tuple[ClassicalValue, QuantumCircuit]]:
        """Return each block of ``operation`` with the condition under which it runs."""
        if isinstance(operation, IfElseOp):
            condition = self._evaluate_expression(operation.condition, scope)
            return list(zip([condition, combine_values(operator.not_, condition)], operation.blocks, strict=False))
        target = self._evaluate_expression(operation.target, scope)
        cases = list(operation.cases_specifier())
        listed_labels = {label for labels, _ in cases for label in labels}

        def is_selected(labels: tuple, value: int) -> bool:
            return (value if value in listed_labels else CASE_DEFAULT) in labels

        return [(combine_values(partial(is_selected, labels), target), block) for labels, block in cases]

    def _evaluate_expression(self, node: Any, scope: _Scope) -> ClassicalValue:
        """Evaluate a condition, a register or a classical expression."""
        evaluate = partial(self._evaluate_expression, scope=scope)
        match node:
            case Clbit():
                return self.recorder.read_bits([scope.indices[node]])
            case ClassicalRegister():
                return self.recorder.read_bits([scope.indices[bit] for bit in node])
            case (target, expected):
                return combine_values(operator.eq, evaluate(target), int(expected))
            case expr.Var() if not node.standalone:
                return evaluate(node.var)
            case expr.Var() if node in self._variables:
                return self._variables[node]
            case expr.Value(value=int()):
                return int(node.value)
            case expr.Index():
                return combine_values(
                    lambda value, index: value >> index & 1, *map(evaluate, (node.target, node.index))
                )
            case expr.Cast():
                value = evaluate(node.operand)
                return combine_values(bool, value) if node.type.kind is types.Bool else _wrap_value(value, node.type)
            case expr.Unary() | expr.Binary() if (name := str(node.op).rpartition(".")[2]) in _CLASSICAL_OPERATORS:
                operands = [node.operand] if isinstance(node, expr.Unary) else [node.left, node.right]
                return _wrap_value(combine_values(_CLASSICAL_OPERATORS[name], *map(evaluate, operands)), node.type)
        raise InputError(f"the classical expression {node} is not supported in a condition")


def _wrap_value(value: ClassicalValue, value_type: types.Type) -> ClassicalValue:
    """Reduce ``value`` to the width of ``value_type``."""
    return combine_values(operator.mod, value, 2 ** getattr(value_type, "width", 1))


def record_circuit(circuit: QuantumCircuit, recorder: CircuitRecorder) -> list[str]:
    """Read ``circuit`` into ``recorder``, and return the names of its parameters."""
    limits.check_limit("qubits", circuit.num_qubits, limits.MAX_QUBITS)
    limits.check_limit("gates", _count_gates(circuit, {}), limits.MAX_GATES)
    reader = _InstructionReader(recorder)
    reader.read_block(circuit, range(circuit.num_qubits), range(circuit.num_clbits), {})
    return [parameter.name for parameter in circuit.parameters if parameter not in reader.loop_parameters]
