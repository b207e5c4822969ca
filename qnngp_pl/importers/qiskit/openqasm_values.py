"""The values of OpenQASM 3 expressions: numbers, symbolic angles, arrays, registers and measured bits."""

import math
import operator
from collections import ChainMap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from openqasm3 import ast

from qnngp_pl.exceptions import InputError
from qnngp_pl.importers.qiskit.angle_expressions import Angle, Expression, apply_function
from qnngp_pl.importers.qiskit.circuit_recorder import CircuitRecorder, ClassicalValue, MeasuredValue, combine_values

type Scope = ChainMap[str, Any]

CONSTANTS = {"pi": math.pi, "π": math.pi, "tau": math.tau, "τ": math.tau, "euler": math.e, "ℇ": math.e}

_FUNCTIONS = {
    **{name: name for name in ("sin", "cos", "tan", "arcsin", "arccos", "arctan", "exp", "log", "sqrt", "floor")},
    **{"ceiling": "ceil", "asin": "arcsin", "acos": "arccos", "atan": "arctan", "abs": "absolute", "sign": "sign"},
}
"""The NumPy name of each function of one real number: those of the language, and those that Qiskit exports."""

_REAL_OPERATORS = {"+": "add", "-": "subtract", "*": "multiply", "/": "divide", "**": "power", "%": "fmod"}
_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_COMPARISONS |= {"==": operator.eq, "!=": operator.ne}

MAX_INTEGER_BITS = 1024
"""The bit length above which an integer overflows, as a float does."""


def _divide_integers(dividend: int, divisor: int) -> int:
    """Return the quotient, truncated toward zero."""
    return abs(dividend) // abs(divisor) * (1 if (dividend < 0) == (divisor < 0) else -1)


def _compute_integer_power(base: int, exponent: int) -> int:
    math.pow(base, exponent)  # Raises OverflowError before a huge integer is built.
    return int(base**exponent)


_INTEGER_OPERATORS: dict[str, Callable[[int, int], int]] = {
    **{"+": operator.add, "-": operator.sub, "*": operator.mul, "/": _divide_integers, "**": _compute_integer_power},
    **{"&": operator.and_, "|": operator.or_, "^": operator.xor, ">>": operator.rshift},
    "<<": lambda value, shift: value * _compute_integer_power(2, shift),
    "%": lambda dividend, divisor: dividend - divisor * _divide_integers(dividend, divisor),
    "&&": lambda left, right: bool(left and right),
    "||": lambda left, right: bool(left or right),
    **_COMPARISONS,
}


@dataclass(frozen=True)
class Register:
    """Qubits or classical bits, by their ``indices`` in the circuit. A scalar is one that cannot be indexed."""

    indices: Sequence[int]
    is_quantum: bool
    is_scalar: bool = False


def apply_operator(symbol: str, left: Any, right: Any, is_real: bool) -> Any:
    """Apply the binary operator ``symbol``. ``is_real`` says whether the result is used as an angle or a float."""
    if isinstance(left, int | MeasuredValue) and isinstance(right, int | MeasuredValue):
        if symbol == "/" and is_real and isinstance(left, int) and isinstance(right, int) and left % right:
            raise InputError(
                f"{left}/{right} divides integers, which OpenQASM 3 rounds and OpenQASM 2 and Qiskit do not; "
                f"write {left}.0/{right}, or the rounded number"
            )
        if not (symbol == "**" and isinstance(right, int) and right < 0):
            result = combine_values(_INTEGER_OPERATORS[symbol], left, right)
            if isinstance(result, int) and result.bit_length() > MAX_INTEGER_BITS:
                raise OverflowError("integer overflow")
            return result
    left, right = check_angle(left), check_angle(right)
    if symbol in _REAL_OPERATORS:
        return apply_function(_REAL_OPERATORS[symbol], left, right)
    if symbol in _COMPARISONS and isinstance(left, float) and isinstance(right, float):
        return int(_COMPARISONS[symbol](left, right))
    raise InputError(f"the operator {symbol} needs constants or measured bits: gates must not depend on an input")


def _describe_value(value: Any) -> str:
    descriptions = {
        Expression: "a value that depends on an input",
        MeasuredValue: "a value that depends on a measurement",
        Register: "a register",
        list: "an array",
    }
    return descriptions.get(type(value)) or (repr(value) if isinstance(value, int | float) else "no value")


def check_angle(value: Any) -> Angle:
    """Return ``value`` as a real number or a symbolic angle."""
    if not isinstance(value, int | float | Expression):
        raise InputError(f"expected a number or an input, got {_describe_value(value)}")
    return value if isinstance(value, Expression) else float(value)


def check_integer(value: Any) -> int:
    """Return ``value``, which must be a constant integer."""
    if not isinstance(value, int):
        raise InputError(f"expected a constant integer, got {_describe_value(value)}")
    return int(value)


def check_condition(value: Any) -> ClassicalValue:
    """Return ``value``, which must be a constant integer or depend only on measurements."""
    return value if isinstance(value, MeasuredValue) else check_integer(value)


@dataclass(frozen=True, eq=False)
class ExpressionEvaluator:
    """Evaluates expressions. It reads bits from ``recorder``, and runs a subroutine through ``call_subroutine``."""

    recorder: CircuitRecorder
    call_subroutine: Callable[[ast.FunctionCall, Scope], Any]

    def evaluate(self, node: ast.QASMNode, scope: Scope, is_real: bool = False) -> Any:
        """Return the value of ``node``, with classical bits read as an integer."""
        value = self.resolve(node, scope, is_real)
        is_bit_register = isinstance(value, Register) and not value.is_quantum
        return self.recorder.read_bits(value.indices) if is_bit_register else value

    def evaluate_integer(self, node: ast.QASMNode, scope: Scope) -> int:
        """Return the value of ``node``, which must be a constant integer."""
        return check_integer(self.evaluate(node, scope))

    def evaluate_angle(self, node: ast.QASMNode, scope: Scope) -> Angle:
        """Return the value of ``node`` as an angle."""
        return check_angle(self.evaluate(node, scope, is_real=True))

    def resolve_register(self, node: ast.QASMNode, scope: Scope, is_quantum: bool = True) -> Register:
        """Return the qubits, or else the classical bits, that ``node`` names."""
        value = self.resolve(node, scope)
        if not isinstance(value, Register) or value.is_quantum != is_quantum:
            raise InputError(f"expected {'qubits' if is_quantum else 'bits'} as the operand")
        return value

    def resolve(self, node: ast.QASMNode, scope: Scope, is_real: bool = False) -> Any:
        """Return the value of ``node``. A register stays a ``Register``."""
        match node:
            case ast.Identifier(name=name) if name.startswith("$"):
                return Register([int(name[1:])], is_quantum=True, is_scalar=True)
            case ast.Identifier(name=name):
                if name not in scope:
                    raise InputError(f"{name} is not declared")
                return scope[name]
            case ast.IntegerLiteral() | ast.FloatLiteral() | ast.BooleanLiteral() | ast.BitstringLiteral():
                return node.value
            case ast.IndexedIdentifier():
                return self._apply_indices(self.resolve(node.name, scope), node.indices, scope)
            case ast.IndexExpression():
                return self._apply_indices(self.resolve(node.collection, scope), [node.index], scope)
            case ast.BinaryExpression():
                return self._evaluate_binary(node, scope, is_real)
            case ast.UnaryExpression():
                return self._evaluate_unary(node, scope, is_real)
            case ast.FunctionCall():
                return self._call_function(node, scope, is_real)
            case ast.Cast():
                return self.evaluate_as(node.argument, node.type, scope)
            case ast.ArrayLiteral() | ast.DiscreteSet():
                return [self.evaluate(element, scope, is_real) for element in node.values]
            case ast.RangeDefinition(start=ast.Expression(), end=ast.Expression()):
                return self._evaluate_range(node, scope)
            case ast.SizeOf():
                dimension = self.evaluate_integer(node.index, scope) if node.index else 0
                return len(
                    self._apply_indices(self.resolve(node.target, scope), [[ast.IntegerLiteral(0)]] * dimension, scope)
                )
            case ast.Concatenation():
                left, right = self.resolve(node.lhs, scope), self.resolve(node.rhs, scope)
                if isinstance(left, Register) and isinstance(right, Register) and left.is_quantum == right.is_quantum:
                    return Register([*left.indices, *right.indices], left.is_quantum)
        raise InputError(f"an expression of type {type(node).__name__} is not supported here")

    def evaluate_as(self, node: ast.QASMNode, value_type: ast.ClassicalType, scope: Scope) -> Any:
        """Return the value of ``node``, converted to ``value_type``."""
        element_type = getattr(value_type, "base_type", value_type)
        source = self.resolve(node, scope, is_real=isinstance(element_type, ast.FloatType | ast.AngleType))
        if isinstance(source, Register) and not source.is_quantum:
            source = self.recorder.read_bits(source.indices)
        return self.convert_value(source, value_type, scope)

    def convert_value(self, value: Any, value_type: ast.ClassicalType, scope: Scope) -> Any:
        """Convert ``value`` to ``value_type``. Integers and constant angles wrap around at the type's size."""
        if isinstance(value_type, ast.ArrayType | ast.ArrayReferenceType):
            if not isinstance(value, list):
                raise InputError(f"expected an array, got {_describe_value(value)}")
            return [
                self.convert_value(item, value_type if isinstance(item, list) else value_type.base_type, scope)
                for item in value
            ]
        size_node = getattr(value_type, "size", None)
        size = min(self.evaluate_integer(size_node, scope), MAX_INTEGER_BITS - 1) if size_node else 0
        match value_type:
            case ast.AngleType() if isinstance(value, int | float):
                step = math.tau / 2**size
                return (round(value / step) * step if size else value) % math.tau
            case ast.FloatType() | ast.AngleType():
                return check_angle(value)
            case ast.BoolType():
                return combine_values(bool, value != 0 if isinstance(value, float) else check_condition(value))
            case ast.IntType() | ast.UintType() | ast.BitType():
                value = int(value) if isinstance(value, float) else check_condition(value)
                min_value = -(2 ** (size - 1)) if isinstance(value_type, ast.IntType) else 0
                return (
                    combine_values(lambda number: (number - min_value) % 2**size + min_value, value) if size else value
                )
        raise InputError(f"the type {type(value_type).__name__} is not supported")

    def _evaluate_binary(self, node: ast.BinaryExpression, scope: Scope, is_real: bool) -> Any:
        """Evaluate a chain of operators from its left end. It does not recurse there, since sums can be long."""
        chain = [node]
        while isinstance(chain[-1].lhs, ast.BinaryExpression):
            chain.append(chain[-1].lhs)
        value = self.evaluate(chain[-1].lhs, scope, is_real)
        for link in reversed(chain):
            value = apply_operator(link.op.name, value, self.evaluate(link.rhs, scope, is_real), is_real)
        return value

    def _evaluate_unary(self, node: ast.UnaryExpression, scope: Scope, is_real: bool) -> Any:
        if node.op.name == "~":
            bits = self.resolve_register(node.expression, scope, is_quantum=False).indices
            return combine_values(operator.xor, self.recorder.read_bits(bits), 2 ** len(bits) - 1)
        value = self.evaluate(node.expression, scope, is_real)
        if node.op.name == "!":
            return combine_values(operator.not_, check_condition(value))
        return apply_operator("*", -1, value, is_real)

    def _call_function(self, node: ast.FunctionCall, scope: Scope, is_real: bool) -> Any:
        name = node.name.name
        if isinstance(scope.get(name), ast.SubroutineDefinition):
            return self.call_subroutine(node, scope)
        match name, node.arguments:
            case "pow" | "mod", [left, right]:
                operands = (self.evaluate(left, scope, is_real), self.evaluate(right, scope, is_real))
                return apply_operator("**" if name == "pow" else "%", *operands, is_real)
            case "conj", [argument]:
                return self.evaluate_angle(argument, scope)
            case _, [argument] if name in _FUNCTIONS:
                return apply_function(_FUNCTIONS[name], self.evaluate_angle(argument, scope))
        raise InputError(f"the function {name} with {len(node.arguments)} arguments is not declared, or not supported")

    def _evaluate_range(self, node: ast.RangeDefinition, scope: Scope, length: int | None = None) -> range:
        """Return the values of a range, which includes its end. As an index, it applies to ``length`` elements."""
        step = self.evaluate_integer(node.step, scope) if node.step else 1
        default_start, default_end = (0, -1) if step > 0 else (-1, 0)
        start = self.evaluate_integer(node.start, scope) if node.start else default_start
        end = self.evaluate_integer(node.end, scope) if node.end else default_end
        if length is not None:
            start, end = _check_index(start, length), _check_index(end, length)
        return range(start, end + (1 if step > 0 else -1), step)

    def _apply_indices(self, value: Any, brackets: Sequence[ast.IndexElement], scope: Scope) -> Any:
        """Index ``value`` by the contents of consecutive pairs of ``brackets``."""
        for bracket in brackets:
            selectors: Sequence[ast.QASMNode] = bracket if isinstance(bracket, list) else [bracket]
            if any(isinstance(selector, ast.RangeDefinition) for selector in selectors[:-1]):
                raise InputError("a range is supported only as the last index of an array")
            for selector in selectors:
                value = self._select_elements(value, selector, scope)
        return value

    def _select_elements(self, value: Any, selector: ast.QASMNode, scope: Scope) -> Any:
        elements = value.indices if isinstance(value, Register) and not value.is_scalar else value
        if not isinstance(elements, list | range):
            raise InputError(f"only registers and arrays can be indexed, got {_describe_value(value)}")
        is_scalar = not isinstance(selector, ast.RangeDefinition | ast.DiscreteSet)
        if isinstance(selector, ast.RangeDefinition):
            indices: Sequence[int] = self._evaluate_range(selector, scope, len(elements))
        else:
            indices = [self.evaluate(selector, scope)] if is_scalar else self.evaluate(selector, scope)
        selected = [elements[_check_index(check_integer(index), len(elements))] for index in indices]
        if isinstance(value, Register):
            return Register(selected, value.is_quantum, is_scalar)
        return selected[0] if is_scalar else selected


def _check_index(index: int, length: int) -> int:
    """Return ``index`` counted from the start. A negative one counts from the end."""
    if not -length <= index < length:
        raise InputError(f"index {index} is out of range for {length} elements")
    return index % length
