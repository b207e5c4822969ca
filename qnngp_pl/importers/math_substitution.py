"""Copies of a user's functions in which ``float`` and the ``math`` module accept symbols, so that they can be recorded.

The originals and their modules are not modified.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial, update_wrapper
from types import BuiltinFunctionType, CellType, FunctionType, MethodType, SimpleNamespace
from typing import Any

import numpy as np

from qnngp_pl.importers.signatures import FunctionAdapter
from qnngp_pl.importers.source_state import get_referenced_globals, is_user_function
from qnngp_pl.importers.symbolic import Symbol

_UFUNC_NAMES = (
    *("sin", "cos", "tan", "asin", "acos", "atan", "atan2", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh", "exp"),
    *("exp2", "expm1", "log2", "log10", "log1p", "sqrt", "cbrt", "pow", "fabs", "fmod", "copysign", "trunc"),
    *("radians", "degrees", "isnan", "isinf", "isfinite"),
)
"""The functions of ``math`` that have a ufunc of the same name, arguments and meaning."""


def _accept_symbols(original: Callable[..., Any], symbolic: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args: (symbolic if any(isinstance(arg, Symbol) for arg in args) else original)(*args)


_MATH_FUNCTIONS = {name: _accept_symbols(getattr(math, name), getattr(np, name)) for name in _UFUNC_NAMES} | {
    "log": _accept_symbols(math.log, lambda x, base=math.e: np.log(x) / np.log(base)),
    "hypot": _accept_symbols(math.hypot, lambda x, y: np.hypot(x, y)),
}


class _SymbolicFloat:
    """Replaces ``float``. As a dtype, in ``np.asarray(x, float)``, it keeps the symbols."""

    dtype = np.dtype(object)

    def __call__(self, value: Any) -> Any:
        return value.astype(float) if isinstance(value, Symbol) else float(value)


def _copy_function(function: FunctionType, copies: dict[FunctionType, FunctionType]) -> FunctionType:
    namespace = {"float": _SymbolicFloat()} | function.__globals__
    cells = tuple(CellType() for _ in function.__closure__ or ())
    copy = copies[function] = FunctionType(function.__code__, namespace, None, function.__defaults__, cells)
    copy.__kwdefaults__ = function.__kwdefaults__
    update_wrapper(copy, function)
    for name, value in get_referenced_globals(function).items():
        namespace[name] = _substitute_value(value, copies)
    for cell, original in zip(cells, function.__closure__ or (), strict=True):
        cell.cell_contents = _substitute_value(original.cell_contents, copies)
    return copy


def _substitute_value(value: Any, copies: dict[FunctionType, FunctionType]) -> Any:
    match value:
        case _ if value is math:
            return SimpleNamespace(vars(math) | _MATH_FUNCTIONS)
        case BuiltinFunctionType() if value.__self__ is math:
            return _MATH_FUNCTIONS.get(value.__name__, value)
        case FunctionType() if is_user_function(value):
            return copies.get(value) or _copy_function(value, copies)
        case MethodType():
            return MethodType(_substitute_value(value.__func__, copies), value.__self__)
        case partial():
            return partial(_substitute_value(value.func, copies), *value.args, **value.keywords)
        case FunctionAdapter():
            return replace(value, function=_substitute_value(value.function, copies))
    return value


def substitute_math(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return a copy of ``function``, and of the user's functions that it names, that can convert symbols."""
    return _substitute_value(function, {})
