"""The size of an OpenQASM 3 program, counted without unrolling it."""

from collections import ChainMap
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import fields
from typing import Any

from openqasm3 import ast

from qnngp_pl import limits
from qnngp_pl.importers.qiskit.circuit_recorder import CircuitRecorder
from qnngp_pl.importers.qiskit.openqasm_values import CONSTANTS, ExpressionEvaluator, Register, Scope


def _has_early_exit(node: object) -> bool:
    """Return whether the statement or statements ``node`` contain a break or a return."""
    if isinstance(node, list | tuple):
        return any(map(_has_early_exit, node))
    if isinstance(node, ast.BreakStatement | ast.ReturnStatement):
        return True
    return isinstance(node, ast.Statement) and _has_early_exit([getattr(node, field.name) for field in fields(node)])


def count_iterations(loop: ast.ForInLoop, values: range | list) -> int:
    """Return a lower bound on the iterations of ``loop`` over ``values``, which may be too long for ``len``."""
    if not values or _has_early_exit(loop.block):
        return int(bool(values))
    return values.index(values[-1]) + 1 if isinstance(values, range) else len(values)


class _GateCounter:
    """Estimates the gates that statements unroll into. A count known only at run time is taken as 1."""

    def __init__(self) -> None:
        self._evaluator = ExpressionEvaluator(CircuitRecorder(), lambda call, scope: None)
        self._definition_sizes: dict[str, int] = {}

    def _resolve_constant(self, node: ast.QASMNode | None, scope: Scope, expected_type: Any, default: Any) -> Any:
        """Return the value of ``node`` if it is a constant of ``expected_type``, and otherwise ``default``."""
        with suppress(ValueError, ArithmeticError, TypeError):
            if node is not None and isinstance(value := self._evaluator.resolve(node, scope), expected_type):
                return value
        return default

    def count_block(self, statements: Iterable[ast.QASMNode], scope: Scope) -> int:
        inner_scope = scope.new_child()
        return max(sum(self._count_statement(statement, inner_scope) for statement in statements), 1)

    def _count_statement(self, node: ast.QASMNode, scope: Scope) -> int:
        match node:
            case ast.QuantumGate():
                return self._count_call(node, scope)
            case ast.ConstantDeclaration():
                scope[node.identifier.name] = self._resolve_constant(node.init_expression, scope, int, None)
            case ast.QubitDeclaration():
                qubit_count = self._resolve_constant(node.size, scope, int, 1)
                limits.check_limit("qubits", qubit_count, limits.MAX_QUBITS)
                scope[node.qubit.name] = Register(range(qubit_count), is_quantum=True)
            case ast.QuantumGateDefinition() | ast.SubroutineDefinition():
                arguments = [*node.arguments, *getattr(node, "qubits", [])]
                names = [getattr(argument.name, "name", argument.name) for argument in arguments]
                body_scope = scope.new_child(dict.fromkeys(names))
                self._definition_sizes[node.name.name] = self.count_block(node.body, body_scope)
            case ast.ExpressionStatement(expression=ast.FunctionCall(name=name)):
                return self._definition_sizes.get(name.name, 1)
            case ast.ForInLoop():
                values = self._resolve_constant(node.set_declaration, scope, range | list, None) or [None]
                iteration_count = count_iterations(node, values)
                # The middle iteration has the mean size if the bounds of an inner loop are linear in the variable.
                body_scope = scope.new_child({node.identifier.name: values[iteration_count // 2]})
                return iteration_count * self.count_block(node.block, body_scope)
            case ast.BranchingStatement():
                condition = self._resolve_constant(node.condition, scope, int, None)
                blocks = [node.if_block, node.else_block]
                sizes = [self.count_block(block, scope) for block in blocks]
                return sum(sizes) if condition is None else sizes[not condition]
            case ast.Box():
                return self.count_block(node.body, scope)
            case ast.CompoundStatement():
                return self.count_block(node.statements, scope)
        return 0

    def _count_call(self, node: ast.QuantumGate, scope: Scope) -> int:
        registers = [self._resolve_constant(operand, scope, Register, None) for operand in node.qubits]
        broadcast_size = max((len(register.indices) for register in registers if register), default=1)
        gate_count = self._definition_sizes.get(node.name.name, 1)
        for modifier in node.modifiers:
            if modifier.modifier is ast.GateModifierName.pow and gate_count > 1:
                gate_count *= max(abs(self._resolve_constant(modifier.argument, scope, int, 1)), 1)
        return broadcast_size * gate_count


def count_gates(statements: Iterable[ast.QASMNode]) -> int:
    """Estimate the gates of a program. A register past the limit on qubits raises ``LimitError``."""
    return _GateCounter().count_block(statements, ChainMap(dict(CONSTANTS)))
