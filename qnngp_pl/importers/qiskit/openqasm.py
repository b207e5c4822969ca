"""An interpreter that records the gates of an OpenQASM 3 program.

Qiskit's converter is not used: it binds a gate's arguments in alphabetical order, drops small coefficients, and has no
constants, arrays or functions, so it cannot read all that Qiskit exports.
"""

import math
import operator
import sys
from collections import ChainMap
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import pennylane as qml
from openqasm3 import ast

from qnngp_pl import limits
from qnngp_pl.exceptions import InputError
from qnngp_pl.importers.qiskit.angle_expressions import Angle, Expression
from qnngp_pl.importers.qiskit.circuit_recorder import X_GATE, CircuitRecorder, combine_values
from qnngp_pl.importers.qiskit.gate_templates import GateCall, raise_to_power
from qnngp_pl.importers.qiskit.instructions import STANDARD_GATES, expand_standard_gate
from qnngp_pl.importers.qiskit.openqasm_parser import parse_statements
from qnngp_pl.importers.qiskit.openqasm_size import count_gates, count_iterations
from qnngp_pl.importers.qiskit.openqasm_values import (
    CONSTANTS,
    ExpressionEvaluator,
    Register,
    Scope,
    apply_operator,
    check_condition,
    check_integer,
)
from qnngp_pl.utils.progress import log_progress

STDGATES = {
    **{name: name for name in ("p", "x", "y", "z", "h", "s", "sdg", "t", "tdg", "sx", "rx", "ry", "rz", "id", "swap")},
    **{name: name for name in ("cx", "cy", "cz", "cp", "crx", "cry", "crz", "ch", "ccx", "cswap", "cu", "u2")},
    **{"CX": "cx", "phase": "p", "cphase": "cp", "u1": "p", "u3": "u"},
}
"""Qiskit's name for each gate of stdgates.inc."""

_TYPE_PREFIX = "type of "
"""A scope holds the declared type of each assignable variable, under its name with this prefix."""

_NO_OP_STATEMENTS = (ast.QuantumBarrier, ast.DelayInstruction, ast.QuantumNop, ast.Pragma)


class _ControlFlowJump(Exception):
    """Unwinds to the target of ``statement``, which is a break, continue or return, with the returned ``value``."""

    def __init__(self, statement: ast.Statement, value: Any = None) -> None:
        self.statement = statement
        self.value = value


class _Interpreter:
    """Runs statements. ``line`` is that of the innermost one that is running, within its top-level statement."""

    def __init__(self, recorder: CircuitRecorder) -> None:
        self.parameter_names: list[str] = []
        self.qubit_count = 0
        self.line = 1
        self.global_scope: Scope = ChainMap(dict(CONSTANTS))
        self._recorder = recorder
        self._evaluator = ExpressionEvaluator(recorder, self._call_subroutine)
        self._gates: dict[str, str | ast.QuantumGateDefinition] = {"U": "u"}
        self._apply_gate: Callable[[GateCall], None] = recorder.apply_gate
        self._bit_count = 0
        self._iteration_count = 0
        self._definition_depth = 0
        self._has_physical_qubits = False

    def _run_block(self, statements: Iterable[ast.QASMNode], scope: Scope) -> None:
        inner_scope = scope.new_child()
        for statement in statements:
            self.run_statement(statement, inner_scope)

    def run_statement(self, node: ast.QASMNode, scope: Scope) -> None:
        if node.span and not self._definition_depth:
            self.line = node.span.start_line
        match node:
            case ast.QuantumGate() | ast.QuantumPhase():
                self._run_gate(node, scope)
            case ast.QuantumMeasurementStatement(measure=ast.QuantumMeasurement() as measurement, target=bits):
                target = self._evaluator.resolve_register(bits, scope, is_quantum=False) if bits else None
                self._run_measurement(measurement, target, scope)
            case ast.QuantumReset():
                for qubit in self._resolve_qubits(node.qubits, scope).indices:
                    self._recorder.reset_qubit(qubit)
            case ast.ClassicalAssignment():
                self._run_assignment(node, scope)
            case ast.ExpressionStatement():
                self._evaluator.resolve(node.expression, scope)
            case ast.Box():
                self._run_block(node.body, scope)
            case ast.CompoundStatement():
                self._run_block(node.statements, scope)
            case ast.BranchingStatement() | ast.SwitchStatement():
                self._run_branches(node, scope)
            case ast.ForInLoop() | ast.WhileLoop():
                self._run_loop(node, scope)
            case ast.BreakStatement() | ast.ContinueStatement() | ast.ReturnStatement():
                self._raise_jump(node, scope)
            case _ if not isinstance(node, _NO_OP_STATEMENTS):
                self._run_declaration(node, scope)

    def _run_declaration(self, node: ast.QASMNode, scope: Scope) -> None:
        match node:
            case ast.Include():
                if node.filename != "stdgates.inc":
                    raise InputError(f"only stdgates.inc can be included, got {node.filename!r}")
                for name, qiskit_name in STDGATES.items():
                    self._define_gate(name, qiskit_name)
            case ast.QuantumGateDefinition():
                self._define_gate(node.name.name, node)
            case ast.SubroutineDefinition():
                _declare_name(scope, node.name, node)
            case ast.AliasStatement():
                _declare_name(scope, node.target, self._evaluator.resolve(node.value, scope))
            case ast.QubitDeclaration():
                first_qubit = self.qubit_count
                self.qubit_count += self._evaluate_size(node.size, scope)
                limits.check_limit("qubits", self.qubit_count, limits.MAX_QUBITS)
                _declare_name(
                    scope, node.qubit, Register(range(first_qubit, self.qubit_count), True, node.size is None)
                )
            case ast.IODeclaration(io_identifier=ast.IOKeyword.input):
                _declare_name(scope, node.identifier, self._create_input(node.identifier.name, node.type, scope))
            case ast.ConstantDeclaration() | ast.ClassicalDeclaration() | ast.IODeclaration():
                self._declare_variable(node, scope)
            case _:
                raise InputError(f"a statement of type {type(node).__name__} is not supported")

    def _define_gate(self, name: str, definition: str | ast.QuantumGateDefinition) -> None:
        if name in self._gates:
            raise InputError(f"the gate {name} is already defined")
        self._gates[name] = definition

    def _evaluate_size(self, node: ast.Expression | None, scope: Scope) -> int:
        size = 1 if node is None else self._evaluator.evaluate_integer(node, scope)
        if size < 0:
            raise InputError(f"a size must not be negative, got {size}")
        return size

    def _create_array(self, name: str, array_type: ast.ArrayType, scope: Scope, create: Callable[[str], Any]) -> Any:
        """Return nested lists of what ``create`` returns for the name of each element."""
        shape = [self._evaluate_size(dimension, scope) for dimension in array_type.dimensions]
        element_count = math.prod(max(size, 1) for size in shape)
        limits.check_limit("inputs and array elements", len(self.parameter_names) + element_count, limits.MAX_GATES)

        def create_rows(prefix: str, sizes: list[int]) -> Any:
            if not sizes:
                return create(prefix)
            return [create_rows(f"{prefix}[{index}]", sizes[1:]) for index in range(sizes[0])]

        return create_rows(name, shape)

    def _create_input(self, name: str, input_type: ast.ClassicalType, scope: Scope) -> Any:
        if isinstance(input_type, ast.ArrayType):
            create_element = partial(self._create_input, input_type=input_type.base_type, scope=scope)
            return self._create_array(name, input_type, scope, create_element)
        if not isinstance(input_type, ast.FloatType | ast.AngleType):
            raise InputError(f"the input {name} must be a float or an angle, got {type(input_type).__name__}")
        self.parameter_names.append(name)
        return Expression(name)

    def _allocate_bits(self, bit_count: int, is_scalar: bool = False) -> Register:
        self._bit_count += bit_count
        limits.check_limit("classical bits", self._bit_count, limits.MAX_GATES)
        return Register(range(self._bit_count - bit_count, self._bit_count), False, is_scalar)

    def _declare_variable(
        self, node: ast.ConstantDeclaration | ast.ClassicalDeclaration | ast.IODeclaration, scope: Scope
    ) -> None:
        initializer = getattr(node, "init_expression", None)
        value: Any = None
        if isinstance(node.type, ast.BitType):
            value = self._allocate_bits(self._evaluate_size(node.type.size, scope), node.type.size is None)
            if initializer is not None:
                self._write_bits(value, initializer, scope)
        elif isinstance(node.type, ast.DurationType | ast.StretchType):
            pass  # Only delays and boxes read these, and their timing has no effect.
        elif initializer is not None:
            value = self._evaluator.evaluate_as(initializer, node.type, scope)
        elif isinstance(node.type, ast.ArrayType):
            value = self._create_array(node.identifier.name, node.type, scope, lambda name: None)
        _declare_name(scope, node.identifier, value)
        scope[_TYPE_PREFIX + node.identifier.name] = None if isinstance(node, ast.ConstantDeclaration) else node.type

    def _write_bits(self, target: Register, source: ast.QASMNode, scope: Scope) -> None:
        if isinstance(source, ast.QuantumMeasurement):
            self._run_measurement(source, target, scope)
        else:
            self._recorder.write_bits(target.indices, self._evaluator.evaluate_integer(source, scope))

    def _run_assignment(self, node: ast.ClassicalAssignment, scope: Scope) -> None:
        name = node.lvalue.name.name if isinstance(node.lvalue, ast.IndexedIdentifier) else node.lvalue.name
        current_value = self._evaluator.resolve(node.lvalue, scope)
        declaring_scope = next(variables for variables in scope.maps if name in variables)
        variable_type = declaring_scope.get(_TYPE_PREFIX + name)
        if self._recorder.is_conditional:
            raise InputError(f"the assignment to {name} depends on a measurement, which is not supported")
        if variable_type is None:
            raise InputError(f"{name} cannot be assigned: it is not a variable")
        if isinstance(current_value, Register) and node.op.name == "=":
            self._write_bits(current_value, node.rvalue, scope)
            return
        is_real = isinstance(getattr(variable_type, "base_type", variable_type), ast.FloatType | ast.AngleType)
        value = self._evaluator.evaluate(node.rvalue, scope, is_real)
        if node.op.name != "=":
            value = apply_operator(node.op.name.removesuffix("="), current_value, value, is_real)
        if isinstance(node.lvalue, ast.Identifier):
            declaring_scope[name] = self._evaluator.convert_value(value, variable_type, scope)
            return
        selectors = [selector for bracket in node.lvalue.indices for selector in bracket]  # type: ignore[union-attr]
        *outer_indices, last_index = (self._evaluator.evaluate_integer(selector, scope) for selector in selectors)
        row = declaring_scope[name]
        for index in outer_indices:
            row = row[index]
        row[last_index] = self._evaluator.convert_value(value, variable_type.base_type, scope)

    def _resolve_qubits(self, node: ast.QASMNode, scope: Scope) -> Register:
        register = self._evaluator.resolve_register(node, scope)
        if isinstance(node, ast.Identifier) and node.name.startswith("$"):
            limits.check_limit("qubits", register.indices[0], limits.MAX_QUBITS)
            self._has_physical_qubits = True
        if self._has_physical_qubits and self.qubit_count:
            raise InputError("a program must use either declared qubits or physical ones such as $0, not both")
        return register

    def _run_measurement(self, node: ast.QuantumMeasurement, target: Register | None, scope: Scope) -> Register:
        qubits = self._resolve_qubits(node.qubit, scope).indices
        target = target or self._allocate_bits(len(qubits))
        if len(target.indices) != len(qubits):
            raise InputError(f"{len(qubits)} qubits cannot be measured into {len(target.indices)} bits")
        for qubit, bit in zip(qubits, target.indices, strict=True):
            self._recorder.measure_qubit(qubit, bit)
        return target

    def _run_branches(self, node: ast.BranchingStatement | ast.SwitchStatement, scope: Scope) -> None:
        if isinstance(node, ast.BranchingStatement):
            condition = check_condition(self._evaluator.evaluate(node.condition, scope))
            branches = [(condition, node.if_block), (combine_values(operator.not_, condition), node.else_block)]
        else:
            target = check_condition(self._evaluator.evaluate(node.target, scope))
            is_default = combine_values(lambda _: 1, target)
            branches = []
            for label_nodes, block in node.cases:
                labels = {self._evaluator.evaluate_integer(label, scope) for label in label_nodes}
                condition = combine_values(partial(operator.contains, labels), target)
                is_default = combine_values(operator.gt, is_default, condition)
                branches.append((condition, block.statements))
            branches.append((is_default, node.default.statements if node.default else []))
        for condition, statements in branches:
            self._recorder.record_branch(condition, partial(self._run_block, statements, scope))

    def _count_iteration(self) -> None:
        """Enforce the limit on gates where ``count_gates`` could not, as in a while loop."""
        self._iteration_count += 1
        limits.check_limit("loop iterations and calls", self._iteration_count, 2 * limits.MAX_GATES)

    def _run_loop(self, node: ast.ForInLoop | ast.WhileLoop, scope: Scope) -> None:
        if isinstance(node, ast.WhileLoop):
            values: Iterable = iter(lambda: bool(self._evaluator.evaluate_integer(node.while_condition, scope)), False)
        else:
            values = self._evaluator.resolve(node.set_declaration, scope, isinstance(node.type, ast.FloatType))
            if not isinstance(values, range | list):
                raise InputError("a for loop must run over a range, a set or an array")
            limits.check_limit("loop iterations", min(count_iterations(node, values), sys.maxsize), limits.MAX_GATES)
        for value in values:
            self._count_iteration()
            variables = {}
            if isinstance(node, ast.ForInLoop):
                variables[node.identifier.name] = self._evaluator.convert_value(value, node.type, scope)
            try:
                self._run_block(node.block, scope.new_child(variables))
            except _ControlFlowJump as jump:
                if isinstance(jump.statement, ast.ReturnStatement):
                    raise
                if isinstance(jump.statement, ast.BreakStatement):
                    break

    def _raise_jump(self, node: ast.Statement, scope: Scope) -> None:
        if self._recorder.is_conditional:
            raise InputError("a break, continue or return that depends on a measurement is not supported")
        expression = getattr(node, "expression", None)
        if isinstance(expression, ast.QuantumMeasurement):
            raise _ControlFlowJump(node, self._run_measurement(expression, None, scope))
        raise _ControlFlowJump(node, expression and self._evaluator.resolve(expression, scope, is_real=True))

    def _run_definition(self, body: Sequence[ast.QASMNode], arguments: dict[str, Any]) -> None:
        self._count_iteration()
        self._definition_depth += 1
        try:
            self._run_block(body, self.global_scope.new_child(arguments))
        finally:
            self._definition_depth -= 1

    def _call_subroutine(self, call: ast.FunctionCall, scope: Scope) -> Any:
        definition: ast.SubroutineDefinition = scope[call.name.name]
        _check_count(call.name.name, "arguments", len(definition.arguments), len(call.arguments))
        arguments = {
            formal.name.name: self._resolve_qubits(actual, scope)
            if isinstance(formal, ast.QuantumArgument)
            else self._evaluator.evaluate_as(actual, formal.type, scope)
            for formal, actual in zip(definition.arguments, call.arguments, strict=True)
        }
        try:
            self._run_definition(definition.body, arguments)
        except _ControlFlowJump as jump:
            if definition.return_type is None or isinstance(jump.value, Register):
                return jump.value
            return self._evaluator.convert_value(jump.value, definition.return_type, scope)
        return None

    def _run_gate(self, node: ast.QuantumGate | ast.QuantumPhase, scope: Scope) -> None:
        name, arguments = (
            (node.name.name, node.arguments) if isinstance(node, ast.QuantumGate) else ("", [node.argument])
        )
        angles = [self._evaluator.evaluate_angle(argument, scope) for argument in arguments]
        modifiers = [(modifier.modifier.name, self._evaluate_modifier(modifier, scope)) for modifier in node.modifiers]
        registers = [self._resolve_qubits(operand, scope) for operand in node.qubits]
        sizes = {len(register.indices) for register in registers if not register.is_scalar}
        if len(sizes) > 1:
            raise InputError(f"the registers of one gate must have the same size, got sizes {sorted(sizes)}")
        for index in range(max(sizes, default=1)):
            qubits = [register.indices[0 if register.is_scalar else index] for register in registers]
            if len(set(qubits)) < len(qubits):
                raise InputError(f"the qubits of {name or 'gphase'} must be different, got {qubits}")
            self._apply_modified_gate(name, angles, qubits, modifiers)

    def _evaluate_modifier(self, modifier: ast.QuantumGateModifier, scope: Scope) -> float:
        """Return the exponent of inv or pow, or the number of controls."""
        if modifier.argument is None:
            return -1 if modifier.modifier is ast.GateModifierName.inv else 1
        value = self._evaluator.evaluate(modifier.argument, scope, is_real=True)
        is_exponent = modifier.modifier is ast.GateModifierName.pow
        return value if is_exponent and isinstance(value, float) else check_integer(value)

    def _apply_modified_gate(
        self, name: str, angles: list[Angle], qubits: list[int], modifiers: list[tuple[str, float]]
    ) -> None:
        if not modifiers:
            self._apply_named_gate(name, angles, qubits)
            return
        (modifier, amount), *inner_modifiers = modifiers
        control_count = int(amount) if modifier in ("ctrl", "negctrl") else 0
        if not 0 <= control_count <= len(qubits):
            raise InputError(f"{modifier}({control_count}) does not fit the {len(qubits)} qubits that are given")
        calls: list[GateCall] = []
        apply_gate, self._apply_gate = self._apply_gate, calls.append
        self._apply_modified_gate(name, angles, qubits[control_count:], inner_modifiers)
        self._apply_gate = apply_gate
        if modifier in ("inv", "pow"):
            calls = raise_to_power(calls, float(amount))
        controls = tuple(qubits[:control_count])
        flips = [GateCall(X_GATE, (), (qubit,)) for qubit in controls if modifier == "negctrl"]
        for call in (*flips, *(call._replace(controls=controls + call.controls) for call in calls), *flips):
            apply_gate(call)

    def _apply_named_gate(self, name: str, angles: list[Angle], qubits: list[int]) -> None:
        """Apply a gate without modifiers. The empty name is gphase."""
        if not name:
            self._apply_gate(GateCall(qml.GlobalPhase, (apply_operator("*", -1, angles[0], is_real=True),), ()))
            return
        if name not in self._gates:
            raise InputError(f"the gate {name} is not defined")
        definition = self._gates[name]
        if isinstance(definition, str):
            _check_count(name, "arguments", len(STANDARD_GATES[definition].params), len(angles))
            _check_count(name, "qubits", STANDARD_GATES[definition].num_qubits, len(qubits))
            for call in expand_standard_gate(definition, angles, qubits):
                self._apply_gate(call)
            return
        _check_count(name, "arguments", len(definition.arguments), len(angles))
        _check_count(name, "qubits", len(definition.qubits), len(qubits))
        names = [identifier.name for identifier in (*definition.arguments, *definition.qubits)]
        values = [*angles, *(Register([qubit], is_quantum=True, is_scalar=True) for qubit in qubits)]
        self._run_definition(definition.body, dict(zip(names, values, strict=True)))


def _declare_name(scope: Scope, identifier: ast.Identifier, value: Any) -> None:
    if identifier.name in scope.maps[0]:
        raise InputError(f"{identifier.name} is already declared")
    scope[identifier.name] = value


def _check_count(name: str, item_name: str, expected: int, actual: int) -> None:
    if actual != expected:
        raise InputError(f"{name} takes {expected} {item_name}, got {actual}")


def record_program(text: str, recorder: CircuitRecorder) -> tuple[list[str], int]:
    """Run the OpenQASM 3 program ``text``, and record its gates in ``recorder``.

    Return the names of its inputs and its number of declared qubits, which is 0 if it uses physical qubits.
    """
    statements = parse_statements(text)
    limits.check_limit(
        "gates", min(count_gates(statement for statement, _ in statements), sys.maxsize), limits.MAX_GATES
    )
    interpreter = _Interpreter(recorder)
    for statement, line_offset in log_progress(statements, "Importing the circuit"):
        try:
            interpreter.run_statement(statement, interpreter.global_scope)
        except (ValueError, ArithmeticError, TypeError) as error:
            error_type = type(error) if isinstance(error, InputError) else InputError
            raise error_type(f"line {line_offset + interpreter.line}: {error}") from None
    return interpreter.parameter_names, interpreter.qubit_count
