"""Symbolic replacements for NumPy's floats and arrays that record arithmetic in a graph.

They hold no values, so a function cannot depend on its input in a way that the graph misses: an ``if`` forks the
recording, and a conversion to a number aborts it.
"""

import operator
from collections.abc import Callable
from functools import partial
from numbers import Real
from typing import Any, NoReturn, override

import autoray
import numpy as np

from qnngp_pl.circuits.expression_graph import PREDICATES, UFUNCS
from qnngp_pl.importers.graph_builder import GraphBuilder, UnrecordableError

_ALIASES = {"fabs": "absolute", "radians": "deg2rad", "degrees": "rad2deg", "float_power": "power"}

_BOOLEAN_ALIASES = {"bitwise_and": "logical_and", "bitwise_or": "logical_or", "bitwise_xor": "logical_xor"}
_BOOLEAN_ALIASES |= {"invert": "logical_not", "multiply": "logical_and"}
"""What these ufuncs mean if all their operands are boolean."""

_ARRAY_METHODS = frozenset(
    ("sum", "prod", "mean", "std", "var", "min", "max", "all", "any", "clip", "round", "reshape", "flatten", "ravel")
)
"""The methods that NumPy's scalars share with its arrays."""


def _define_operator(name: str, is_reflected: bool = False) -> Callable[..., Any]:
    def apply_operator(*operands: Any) -> Any:
        return _apply_elementwise(name, *(reversed(operands) if is_reflected else operands))

    return apply_operator


def _define_operator_pair(name: str) -> tuple[Callable[..., Any], Callable[..., Any]]:
    return _define_operator(name), _define_operator(name, is_reflected=True)


class Symbol:
    """A ``np.float64``, or with ``is_boolean`` a ``np.bool``, whose value is ``node`` of the graph in ``builder``."""

    __slots__ = ("builder", "is_boolean", "node")
    shape = ()
    ndim = 0
    size = 1
    imag = 0.0

    def __init__(self, builder: GraphBuilder, node: int, is_boolean: bool = False) -> None:
        self.builder = builder
        self.node = node
        self.is_boolean = is_boolean

    __add__, __radd__ = _define_operator_pair("add")
    __sub__, __rsub__ = _define_operator_pair("subtract")
    __mul__, __rmul__ = _define_operator_pair("multiply")
    __truediv__, __rtruediv__ = _define_operator_pair("divide")
    __floordiv__, __rfloordiv__ = _define_operator_pair("floor_divide")
    __mod__, __rmod__ = _define_operator_pair("remainder")
    __pow__, __rpow__ = _define_operator_pair("power")
    __and__, __rand__ = _define_operator_pair("bitwise_and")
    __or__, __ror__ = _define_operator_pair("bitwise_or")
    __xor__, __rxor__ = _define_operator_pair("bitwise_xor")
    __lt__, __gt__ = _define_operator_pair("less")
    __le__, __ge__ = _define_operator_pair("less_equal")
    __eq__ = _define_operator("equal")
    __ne__ = _define_operator("not_equal")
    __neg__ = _define_operator("negative")
    __pos__ = _define_operator("positive")
    __abs__ = _define_operator("absolute")
    __invert__ = _define_operator("invert")
    __floor__ = _define_operator("floor")
    __ceil__ = _define_operator("ceil")

    def __bool__(self) -> bool:
        return bool(float(self)) if self.builder.is_closed else self.builder.decide_condition(self.node)

    def __float__(self) -> float:
        if not self.builder.is_closed:
            self.builder.abort_recording("it converts x to a Python number, a string or a key")
        return self.builder.evaluate_node(self.node)

    def __int__(self) -> int:
        return int(float(self))

    def __round__(self, digits: int | None = None) -> float:
        return round(float(self), digits)

    @override
    def __hash__(self) -> int:
        return hash(float(self))

    @override
    def __format__(self, format_spec: str) -> str:
        return format(float(self), format_spec)

    @override
    def __repr__(self) -> str:
        return repr(float(self))

    @override
    def __reduce__(self) -> NoReturn:
        raise UnrecordableError("it pickles x")

    @property
    def dtype(self) -> np.dtype:
        """The dtype of the NumPy scalar that this symbol represents."""
        return np.dtype(bool if self.is_boolean else float)

    @property
    def real(self) -> Symbol:
        """The real part, which is the symbol itself."""
        return self

    def copy(self, *_: object) -> Symbol:
        """Return this symbol, which is immutable."""
        return self

    __copy__ = __deepcopy__ = item = copy

    def astype(self, dtype: Any, **_: object) -> Symbol:
        """Return a float symbol of the same node. A ``dtype`` other than float or object aborts the recording."""
        if np.dtype(dtype) not in (float, object):
            self.builder.abort_recording(f"it converts x to {np.dtype(dtype)}")
        return type(self)(self.builder, self.node)

    def __getattr__(self, name: str) -> Any:
        # For an array of objects, NumPy calls the method of each element that has the ufunc's name.
        if name in UFUNCS or name in _ALIASES or name == "conjugate":
            return partial(_apply_elementwise, name, self)
        if name in _ARRAY_METHODS:
            return getattr(_wrap_result(np.array(self, object), keeps_array=True), name)
        raise AttributeError(name)

    def __array_function__(self, function: Callable[..., Any], types: Any, args: Any, kwargs: Any) -> Any:
        return _dispatch_function(function, args, kwargs)


class UfuncSymbol(Symbol):
    """A symbol that intercepts ufuncs, so that ``np.maximum`` does not fork. PennyLane's tensors cannot hold one."""

    __slots__ = ()

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        return _dispatch_ufunc(ufunc, method, operands, options)

    def unwrap(self) -> np.ndarray:
        """Return a plain array. PennyLane's tensors call this on the other operand of a ufunc."""
        return np.array(self, object)


# PennyLane's math module then treats a symbol as a NumPy scalar.
autoray.register_backend(Symbol, "numpy")
autoray.register_backend(UfuncSymbol, "numpy")


class SymbolicArray(np.ndarray):
    """An array of symbols and numbers. Unlike a plain array of objects, it compares and selects without forking."""

    @override
    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        return _dispatch_ufunc(ufunc, method, operands, options)

    @override
    def __array_function__(self, func: Callable[..., Any], types: Any, args: Any, kwargs: Any) -> Any:
        return _dispatch_function(func, args, kwargs)

    @override
    def astype(self, dtype: Any, *args: Any, **kwargs: Any) -> Any:
        if np.dtype(dtype) not in (float, object):
            return np.asarray(self).astype(dtype, *args, **kwargs)
        return _apply_elementwise("multiply", self, 1.0)

    @override
    def round(self, decimals: Any = 0, out: Any = None) -> Any:
        return np.round(self, decimals, **({} if out is None else {"out": out}))

    @override
    def mean(self, *args: Any, **kwargs: Any) -> Any:
        return np.mean(self, *args, **kwargs)

    @override
    def var(self, *args: Any, **kwargs: Any) -> Any:
        return np.var(self, *args, **kwargs)

    @override
    def std(self, *args: Any, **kwargs: Any) -> Any:
        return np.std(self, *args, **kwargs)

    def unwrap(self) -> np.ndarray:
        """Return a plain array. PennyLane's tensors call this on the other operand of a ufunc."""
        return np.asarray(self)


def create_input(builder: GraphBuilder, symbol_type: type[Symbol]) -> SymbolicArray:
    """Return the input x, of shape (features,), of the graph in ``builder``."""
    return np.array([symbol_type(builder, node) for node in range(builder.feature_count)], object).view(SymbolicArray)


def convert_to_node(builder: GraphBuilder, value: Any) -> int:
    """Return the node of a symbol or a real number, which may be wrapped in an array without axes."""
    if isinstance(value, np.ndarray) and not value.ndim:
        value = np.asarray(value).item()
    if isinstance(value, Symbol):
        if value.builder is not builder:
            builder.abort_recording("it keeps x from an earlier call")
        return value.node
    if not isinstance(value, float | Real | np.bool):
        builder.abort_recording(f"it combines x with a value of type {type(value).__name__}")
    return builder.add_constant(float(value))


def _is_boolean(value: Any) -> bool:
    return value.is_boolean if isinstance(value, Symbol) else isinstance(value, bool | np.bool)


def _is_expired(value: Any) -> bool:
    """Return whether ``value`` is a symbol, or an array of them, that the source has kept from a finished recording."""
    if isinstance(value, SymbolicArray):
        return any(map(_is_expired, np.asarray(value).flat[:1]))
    return isinstance(value, Symbol) and value.builder.is_closed


def _resolve_expired(values: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(np.asarray(value, float)[()] if _is_expired(value) else value for value in values)


def _apply_scalar(name: str, *operands: Any) -> Any:
    operands = _resolve_expired(operands)
    symbol = next((operand for operand in operands if isinstance(operand, Symbol)), None)
    if symbol is None:
        return np.asarray(getattr(np, name)(*operands))[()]
    builder = symbol.builder
    name = _ALIASES.get(name, name)
    if name in ("positive", "conjugate"):
        return operands[0]
    if name == "clip":
        return _apply_scalar("minimum", _apply_scalar("maximum", *operands[:2]), operands[2])
    nodes = [convert_to_node(builder, operand) for operand in operands]
    if name == "where":
        return type(symbol)(builder, builder.add_operation(name, *nodes), all(map(_is_boolean, operands[1:])))
    if all(map(_is_boolean, operands)):
        name = _BOOLEAN_ALIASES.get(name, name)
        if name not in PREDICATES:
            # The sum of two booleans is 1 in NumPy's operators, and 2 in its reductions.
            builder.abort_recording(f"it applies {name} to booleans")
    if name not in UFUNCS:
        builder.abort_recording(f"it applies {name} to x")
    return type(symbol)(builder, builder.add_operation(name, *nodes), name in PREDICATES)


def _unwrap_operand(value: Any) -> np.ndarray:
    return np.asarray(value, object)


def _wrap_result(value: Any, keeps_array: bool = False) -> Any:
    if isinstance(value, np.ndarray) and value.dtype == object:
        return value.view(SymbolicArray) if value.ndim or keeps_array else value.item()
    return value


def _apply_elementwise(name: str, *operands: Any) -> Any:
    if all(isinstance(operand, Symbol | float | int) for operand in operands):
        return _apply_scalar(name, *operands)
    return _wrap_result(np.frompyfunc(partial(_apply_scalar, name), len(operands), 1)(*map(_unwrap_operand, operands)))


def _dispatch_ufunc(ufunc: np.ufunc, method: str, operands: tuple[Any, ...], options: dict[str, Any]) -> Any:
    name = ufunc.__name__
    (out,) = options.pop("out", (None,))
    dtype = options.pop("dtype", None)
    if options.pop("where", True) is not True or method == "at" or dtype not in (None, float, object, bool):
        raise UnrecordableError(f"it calls {name}.{method} with unsupported options")
    arrays = [_unwrap_operand(operand) for operand in operands]
    if ufunc.signature:
        result = ufunc(*arrays, **options)
    elif method == "__call__":
        result = _apply_elementwise(name, *arrays)
    else:
        if name in ("add", "multiply") and method != "outer":
            arrays[0] = _unwrap_operand(_apply_elementwise("multiply", arrays[0], 1.0))
        # An identity of None marks the operation as reorderable, which a reduction over several axes needs.
        result = getattr(np.frompyfunc(partial(_apply_scalar, name), 2, 1, identity=None), method)(*arrays, **options)
    if out is None:
        return _wrap_result(result)
    out[...] = result
    return out


def _record_clip(a: Any, *bounds: Any, **options: Any) -> Any:
    options = {name.removeprefix("a_"): value for name, value in options.items()}
    return _wrap_result(_unwrap_operand(a), keeps_array=True).clip(*bounds, **options)


def _record_round(a: Any, decimals: int = 0) -> Any:
    scale = 10.0 ** abs(decimals)
    return np.rint(a * scale) / scale if decimals >= 0 else np.rint(a / scale) * scale


def _record_norm(x: Any, ord: int | None = None, axis: Any = None, keepdims: Any = False) -> Any:
    if ord is not None and (ord not in (1, 2) or (axis is None and np.ndim(x) > 1) or isinstance(axis, tuple)):
        raise UnrecordableError(f"it takes a norm of order {ord!r}")
    if ord == 1:
        return np.sum(np.abs(x), axis, keepdims=keepdims)
    return np.sqrt(np.sum(x * x, axis, keepdims=keepdims))


def _record_isclose(a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8) -> Any:
    return (np.abs(a - b) <= atol + rtol * np.abs(b)) & np.isfinite(b) | (a == b)


def _record_mean(a: Any, axis: Any = None, keepdims: Any = False) -> Any:
    return np.sum(a, axis, keepdims=keepdims) / np.size(a, axis)


def _record_variance(a: Any, axis: Any = None, *, ddof: int = 0, keepdims: Any = False) -> Any:
    squares = np.square(a - _record_mean(a, axis, keepdims=True))
    return np.sum(squares, axis, keepdims=keepdims) / (np.size(a, axis) - ddof)


_OVERRIDES: dict[Callable[..., Any], Callable[..., Any]] = {
    np.where: lambda condition, x, y: _apply_elementwise("where", condition, x, y),
    np.clip: _record_clip,
    np.round: _record_round,
    np.around: _record_round,
    np.linalg.norm: _record_norm,
    np.isclose: _record_isclose,
    np.allclose: lambda *args, **kwargs: np.all(_record_isclose(*args, **kwargs)),
    np.mean: _record_mean,
    np.var: _record_variance,
    np.std: lambda *args, **kwargs: np.sqrt(_record_variance(*args, **kwargs)),
    np.real: operator.pos,
    np.imag: lambda val: np.zeros(np.shape(val)),
}

_DTYPE_INDEPENDENT_FUNCTIONS = frozenset(
    (
        *(np.shape, np.ndim, np.size, np.reshape, np.ravel, np.transpose, np.swapaxes, np.moveaxis, np.squeeze),
        *(np.expand_dims, np.atleast_1d, np.atleast_2d, np.broadcast_to, np.copy, np.take, np.flip, np.roll, np.tile),
        *(np.repeat, np.resize, np.pad, np.append, np.insert, np.delete, np.concatenate, np.stack, np.hstack),
        *(np.vstack, np.column_stack, np.split, np.array_split, np.diag, np.diff, np.zeros_like, np.ones_like),
        *(np.empty_like, np.full_like, np.copyto, np.triu, np.tril, np.trace, np.diagonal, np.broadcast_arrays),
        *(np.sum, np.prod, np.cumsum, np.cumprod, np.min, np.max, np.amin, np.amax, np.ptp, np.all, np.any),
        *(np.dot, np.inner, np.outer, np.tensordot, np.einsum, np.kron, np.polyval, np.sort, np.argmax, np.argmin),
    )
)
"""NumPy functions that treat an array of objects as they treat floats. Others do not: ``nan_to_num`` skips it."""


def _dispatch_function(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if any(map(_is_expired, args)):
        return function(*_resolve_expired(args), **kwargs)
    if function in _OVERRIDES:
        return _OVERRIDES[function](*args, **kwargs)
    if function not in _DTYPE_INDEPENDENT_FUNCTIONS:
        raise UnrecordableError(f"it applies {function.__name__} to x")
    return _wrap_result(function._implementation(*args, **kwargs))
