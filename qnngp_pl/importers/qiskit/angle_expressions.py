"""Symbolic angles of a Qiskit or OpenQASM circuit, and their decomposition into terms linear in the weights."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from qiskit.circuit import Parameter, ParameterExpression

from qnngp_pl.circuits.expression_graph import ExpressionGraph
from qnngp_pl.exceptions import InputError
from qnngp_pl.importers.graph_builder import GraphBuilder

_BINARY_FUNCTIONS = {"ADD": "add", "SUB": "subtract", "MUL": "multiply", "DIV": "divide", "POW": "power"}
_REFLECTED_FUNCTIONS = {"RSUB": "subtract", "RDIV": "divide", "RPOW": "power"}
_UNARY_FUNCTIONS = {
    **{name.upper(): name for name in ("sin", "cos", "tan", "exp", "log", "sign")},
    **{"ASIN": "arcsin", "ACOS": "arccos", "ATAN": "arctan", "ABS": "absolute"},
}
"""The NumPy function of each of Qiskit's operation codes."""


@dataclass(frozen=True, eq=False, slots=True, repr=False)
class Expression:
    """The NumPy ``function`` of ``operands``. Without operands, ``function`` is the name of a circuit parameter."""

    function: str
    operands: tuple[Angle, ...] = ()


type Angle = Expression | float


class LinearForm(NamedTuple):
    """``offset`` plus each weight times its entry in ``factors``, by flat index. Neither depends on a weight."""

    offset: Angle
    factors: dict[int, Angle]


def apply_function(function: str, *operands: Angle) -> Angle:
    """Return the NumPy ``function`` of ``operands``, with constants folded and identities removed."""
    constants = [float(operand) for operand in operands if not isinstance(operand, Expression)]
    if len(constants) == len(operands):
        with np.errstate(all="ignore"):
            return float(getattr(np, function)(*constants))
    match function, *operands:
        case ("add" | "subtract", _, 0) | ("multiply" | "divide" | "power", _, 1):
            return operands[0]
        case ("add", 0, _) | ("multiply", 1, _):
            return operands[1]
        case ("multiply" | "divide", 0, _) | ("multiply", _, 0):
            return 0.0
    return Expression(function, operands)


def convert_angle(value: ParameterExpression | complex, bindings: Mapping[Parameter, Angle]) -> Angle:
    """Convert a gate's parameter. A ``Parameter`` in ``bindings`` is replaced by its value there.

    It replays the postfix program by which Qiskit serializes an expression. Qiskit has no public form that is exact:
    its conversion to SymPy swaps operands, and its text can drop parentheses.
    """
    if isinstance(value, Parameter):
        return bindings[value] if value in bindings else Expression(value.name)
    if not isinstance(value, ParameterExpression):
        if value.imag:
            raise InputError(f"an angle must be real, but it contains the number {value}")
        return float(value.real)
    stack: list[Angle] = []
    for step in value._qpy_replay:
        stack.extend(convert_angle(operand, bindings) for operand in (step.lhs, step.rhs) if operand is not None)
        code = str(step.op).removeprefix("OpCode.")
        if code in _BINARY_FUNCTIONS:
            stack[-2:] = [apply_function(_BINARY_FUNCTIONS[code], stack[-2], stack[-1])]
        elif code in _REFLECTED_FUNCTIONS:
            stack[-2:] = [apply_function(_REFLECTED_FUNCTIONS[code], stack[-1], stack[-2])]
        elif code in _UNARY_FUNCTIONS:
            stack[-1] = apply_function(_UNARY_FUNCTIONS[code], stack[-1])
        elif code != "CONJ":
            raise InputError(f"the angle {value} uses the operation {code}, which is not supported")
    return stack[-1]


def sort_topologically(angles: Iterable[Angle]) -> list[Expression]:
    """Return each distinct subexpression of ``angles``, after its operands. It does not recurse: sums can be deep."""
    ordered: dict[Expression, None] = {}
    stack = [(angle, False) for angle in angles]
    while stack:
        angle, is_expanded = stack.pop()
        if not isinstance(angle, Expression) or angle in ordered:
            continue
        if is_expanded:
            ordered[angle] = None
        else:
            stack.append((angle, True))
            stack.extend((operand, False) for operand in reversed(angle.operands))
    return list(ordered)


def _combine_forms(function: str, forms: list[LinearForm]) -> LinearForm | None:
    """Return ``function`` of ``forms``, of which one or more have weights, or None if that is not linear."""
    if len(forms) != 2:
        return None
    left, right = forms
    if function in ("add", "subtract"):
        factors = left.factors | {
            index: apply_function(function, left.factors.get(index, 0.0), factor)
            for index, factor in right.factors.items()
        }
    elif function in ("multiply", "divide") and not right.factors:
        factors = {index: apply_function(function, factor, right.offset) for index, factor in left.factors.items()}
    elif function == "multiply" and not left.factors:
        factors = {index: apply_function(function, left.offset, factor) for index, factor in right.factors.items()}
    else:
        return None
    nonzero_factors = {index: factor for index, factor in factors.items() if factor != 0}
    return LinearForm(apply_function(function, left.offset, right.offset), nonzero_factors)


def linearize_angles(angles: list[Angle], weight_indices: Mapping[str, int]) -> list[LinearForm | None]:
    """Return each angle's linear form in the parameters named in ``weight_indices``, or None if it has none."""
    forms: dict[Expression, LinearForm | None] = {}

    def get_form(angle: Angle) -> LinearForm | None:
        return forms[angle] if isinstance(angle, Expression) else LinearForm(angle, {})

    for expression in sort_topologically(angles):
        operand_forms = [form for form in map(get_form, expression.operands) if form is not None]
        if not expression.operands:
            index = weight_indices.get(expression.function)
            forms[expression] = LinearForm(expression, {}) if index is None else LinearForm(0.0, {index: 1.0})
        elif len(operand_forms) < len(expression.operands):
            forms[expression] = None
        elif any(form.factors for form in operand_forms):
            forms[expression] = _combine_forms(expression.function, operand_forms)
        else:
            offset = apply_function(expression.function, *(form.offset for form in operand_forms))
            forms[expression] = LinearForm(offset, {})
    return list(map(get_form, angles))


def compile_graph(angles: Sequence[Angle], feature_names: Sequence[str]) -> ExpressionGraph:
    """Return the graph of ``angles``, whose only parameters are ``feature_names``. Equal operations share a node."""
    builder = GraphBuilder(len(feature_names), max_nodes=np.inf)
    feature_nodes = {name: node for node, name in enumerate(feature_names)}
    nodes: dict[Expression, int] = {}

    def get_node(angle: Angle) -> int:
        return nodes[angle] if isinstance(angle, Expression) else builder.add_constant(angle)

    for expression in sort_topologically(angles):
        if expression.operands:
            nodes[expression] = builder.add_operation(expression.function, *map(get_node, expression.operands))
        else:
            nodes[expression] = feature_nodes[expression.function]
    return builder.build_graph(list(map(get_node, angles)))
