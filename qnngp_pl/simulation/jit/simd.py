"""A SIMD type of 16 floats for numba, which LLVM maps to the processor's vector registers.

``load`` and ``store`` take one number from a 1-D array and a whole row from an array of shape (n, LANE_COUNT), so the
same kernel source serves a single state vector and 16 of them. Neither checks its index.

In a kernel, lanes take ``+``, ``-``, ``*`` and ``/`` with each other and with floats. The other operations take their
operands as one tuple, as in ``compare_less((a, b))``. A product and a sum may be fused, so regrouping changes the
last bit.

Each ``@intrinsic`` runs while numba compiles. It receives the types of its arguments, and returns a signature and a
function that emits the LLVM instructions.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.base import BaseContext
from numba.core.datamodel import DataModelManager
from numba.core.typing import Context, Signature
from numba.extending import intrinsic, models, overload, register_model

from qnngp_pl.simulation.jit.decorators import JitFunction, jit_no_refcount
from qnngp_pl.utils.rng import SPLITMIX_ROUNDS, SPLITMIX_STEP

LANE_COUNT = 16
"""Rows per SIMD value. They fill a few vector registers, and a bit per lane fits a ``uint16``."""

TILE_COLUMN_COUNT = 128
"""Columns that are moved between rows and lanes at a time, so that both sides stay in the first-level cache."""

FRACTION_BITS = 52
"""Bits in the fraction of a double, and so in a uniform random number."""

DISCARDED_BITS = 64 - FRACTION_BITS
"""The low bits of a random word that do not fit in the fraction of a uniform number."""

_BITS_OF_ONE = 0x3FF << FRACTION_BITS
"""The double 1.0. With a random fraction it is uniform in [1, 2)."""

_DOUBLE_BYTES = 8
"""The size of a double or a word, and all the alignment that loads and stores may assume."""

_DOUBLES_PER_CACHE_LINE = 8
"""Doubles in a cache line of 64 bytes."""

_DOUBLE_VECTOR = ir.VectorType(ir.DoubleType(), LANE_COUNT)
"""LLVM's type for a float per lane."""

_WORD_VECTOR = ir.VectorType(ir.IntType(64), LANE_COUNT)
"""LLVM's type for a 64-bit integer per lane."""

type Lanes = Any
"""A float per lane. The value exists only inside compiled code, so Python has no type for it."""

type _Values = Sequence[ir.Value]
type _Definition = tuple[Signature, Callable[[BaseContext, ir.IRBuilder, Signature, _Values], ir.Value | None]]


_LAST_TAYLOR_TERM = 10
"""The Taylor series of sine and cosine end at the angle's 20th or 21st power. The rest is below rounding up to π/2."""

_SINE_COEFFICIENTS = tuple((-1) ** k / math.factorial(2 * k + 1) for k in range(_LAST_TAYLOR_TERM + 1))
"""The coefficients of sin(a) / a, in powers of a²."""

_COSINE_COEFFICIENTS = tuple((-1) ** k / math.factorial(2 * k) for k in range(_LAST_TAYLOR_TERM + 1))
"""The coefficients of cos(a), in powers of a²."""

_TWO_PI_ROUNDING_ERROR = 2.4492935982947064e-16
"""The true 2π minus the nearest double."""

_TWO_PI_HIGH = float(np.float32(2 * math.pi))
"""The first 24 bits of 2π, few enough that their product with an integer period count is exact."""

_TWO_PI_LOW = (2 * math.pi - _TWO_PI_HIGH) + _TWO_PI_ROUNDING_ERROR
"""The rest of 2π."""


class _LanesType(types.Type):
    """numba's type for a float per lane."""

    def __init__(self) -> None:
        super().__init__(name="Lanes")


_LANES_TYPE = _LanesType()
"""The one instance of that type."""


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    """The rule by which numba holds lanes as one LLVM vector."""

    def __init__(self, manager: DataModelManager, numba_type: types.Type) -> None:
        super().__init__(manager, numba_type, _DOUBLE_VECTOR)


def _broadcast_to_vector(builder: ir.IRBuilder, value: ir.Value, vector: ir.VectorType = _DOUBLE_VECTOR) -> ir.Value:
    """Return ``value`` if it is a vector, or else broadcast it to every lane."""
    if isinstance(value.type, ir.VectorType):
        return value
    in_first_lane = builder.insert_element(vector(ir.Undefined), value, ir.IntType(32)(0))
    all_from_first = ir.VectorType(ir.IntType(32), LANE_COUNT)(None)
    return builder.shuffle_vector(in_first_lane, in_first_lane, all_from_first)


def _emit_address(
    context: BaseContext, builder: ir.IRBuilder, array_type: types.Array, array: ir.Value, index: ir.Value
) -> ir.Value:
    """Emit a pointer to entry ``index`` of a 1-D array, or to that row of a C-contiguous (n, LANE_COUNT) array."""
    data = context.make_array(array_type)(context, builder, array).data
    if array_type.ndim == 1:
        return builder.gep(data, [index])
    row_start = builder.gep(data, [builder.mul(index, index.type(LANE_COUNT))])
    return builder.bitcast(row_start, _DOUBLE_VECTOR.as_pointer())


@intrinsic
def load(_: Context, array: types.Array, index: types.Integer) -> _Definition:
    """Return ``array[index]``: a float from a 1-D array, or lanes from a 2-D array."""

    def build(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: _Values) -> ir.Value:
        return builder.load(_emit_address(context, builder, array, *args), align=_DOUBLE_BYTES)

    result = types.float64 if array.ndim == 1 else _LANES_TYPE
    return result(array, types.int64), build


@intrinsic
def store(_: Context, array: types.Array, index: types.Integer, value: types.Type) -> _Definition:
    """Set ``array[index] = value``. A float that is stored in a row is broadcast to every lane."""

    def build(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: _Values) -> None:
        target, position, stored = args
        if array.ndim > 1:
            stored = _broadcast_to_vector(builder, stored)
        builder.store(stored, _emit_address(context, builder, array, target, position), align=_DOUBLE_BYTES)

    return types.void(array, types.int64, value), build


def _define_operation(emit: Callable[..., ir.Value], result: types.Type = _LANES_TYPE) -> JitFunction:
    """Return an intrinsic that passes a tuple of lanes and floats to ``emit(builder, ...)`` as vectors."""

    @intrinsic
    def operation(_: Context, operands: types.BaseTuple) -> _Definition:
        def build(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: _Values) -> ir.Value:
            vectors = [_broadcast_to_vector(builder, value) for value in cgutils.unpack_tuple(builder, args[0])]
            return emit(builder, *vectors)

        return result(operands), build

    return operation


def _overload_operator(python_operator: Callable[[float, float], float], instruction: str) -> None:
    """Overload ``python_operator`` for lanes on either side, with the LLVM ``instruction``."""

    def emit(builder: ir.IRBuilder, left: ir.Value, right: ir.Value) -> ir.Value:
        return getattr(builder, instruction)(left, right, flags=["contract"])

    operation = _define_operation(emit)

    # numba requires that both functions have the same parameters, down to their annotations.
    @overload(python_operator)
    def implementation(left, right):  # type: ignore[no-untyped-def]
        if _LANES_TYPE not in (left, right):
            return None
        return lambda left, right: operation((left, right))


_overload_operator(operator.add, "fadd")
_overload_operator(operator.sub, "fsub")
_overload_operator(operator.mul, "fmul")
_overload_operator(operator.truediv, "fdiv")


def _wrap_llvm_function(name: str) -> JitFunction:
    """Return an intrinsic that applies the unary LLVM function ``name`` to each lane."""

    def emit(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
        function_type = ir.FunctionType(_DOUBLE_VECTOR, [_DOUBLE_VECTOR])
        function = cgutils.get_or_insert_function(builder.module, function_type, f"llvm.{name}.v{LANE_COUNT}f64")
        return builder.call(function, [value])

    return _define_operation(emit)


def _emit_where_less(
    builder: ir.IRBuilder, left: ir.Value, right: ir.Value, if_true: ir.Value, if_false: ir.Value
) -> ir.Value:
    return builder.select(builder.fcmp_ordered("<", left, right), if_true, if_false)


def _emit_less(builder: ir.IRBuilder, left: ir.Value, right: ir.Value) -> ir.Value:
    bit_per_lane = builder.bitcast(builder.fcmp_ordered("<", left, right), ir.IntType(LANE_COUNT))
    return builder.zext(bit_per_lane, ir.IntType(64))


sqrt = _wrap_llvm_function("sqrt")
"""``sqrt((a,))`` is the square root of each lane."""

rint = _wrap_llvm_function("rint")
"""``rint((a,))`` rounds each lane to the nearest integer, as a float."""

broadcast = _define_operation(lambda builder, value: value)
"""``broadcast((a,))`` has the float ``a`` in every lane."""

select_where_less = _define_operation(_emit_where_less)
"""``select_where_less((a, b, x, y))`` has ``x`` in the lanes where ``a < b``, and ``y`` in the others."""

compare_less = _define_operation(_emit_less, types.int64)
"""``compare_less((a, b))`` is an integer with bit k set if ``a < b`` in lane k."""


@intrinsic
def draw_uniform(_: Context, seeds: types.Array, draw_index: types.Integer) -> _Definition:
    """Return uniform number ``draw_index``, in [0, 1), of the SplitMix64 stream of each lane's seed."""

    def build(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: _Values) -> ir.Value:
        def constant(value: int) -> ir.Value:
            return _WORD_VECTOR([value] * LANE_COUNT)

        seed_array, index = args
        data = context.make_array(seeds)(context, builder, seed_array).data
        increment = _broadcast_to_vector(builder, builder.mul(index, index.type(SPLITMIX_STEP)), _WORD_VECTOR)
        starts = builder.load(builder.bitcast(data, _WORD_VECTOR.as_pointer()), align=_DOUBLE_BYTES)
        words = builder.add(starts, increment)
        for shift, factor in SPLITMIX_ROUNDS:
            mixed = builder.xor(words, builder.lshr(words, constant(shift)))
            words = builder.mul(mixed, constant(factor))
        fractions = builder.lshr(words, constant(DISCARDED_BITS))
        one_to_two = builder.bitcast(builder.or_(fractions, constant(_BITS_OF_ONE)), _DOUBLE_VECTOR)
        return builder.fsub(one_to_two, _DOUBLE_VECTOR([1.0] * LANE_COUNT))

    return _LANES_TYPE(seeds, types.int64), build


@intrinsic
def compute_parity_sign(_: Context, bits: types.Integer) -> _Definition:
    """Return +1.0 if ``bits`` has an even number of set bits, else -1.0."""

    def build(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: _Values) -> ir.Value:
        is_odd = builder.trunc(builder.ctpop(args[0]), ir.IntType(1))
        return builder.select(is_odd, ir.DoubleType()(-1), ir.DoubleType()(1))

    return types.float64(types.int64), build


def allocate_lanes(row_count: int) -> np.ndarray:
    """Return zeros of shape (row_count, LANE_COUNT), aligned to a cache line."""
    padded = np.zeros(row_count * LANE_COUNT + _DOUBLES_PER_CACHE_LINE)
    address_in_doubles = padded.ctypes.data // _DOUBLE_BYTES
    start = -address_in_doubles % _DOUBLES_PER_CACHE_LINE
    return padded[start : start + row_count * LANE_COUNT].reshape(row_count, LANE_COUNT)


def count_blocks(item_count: int) -> int:
    """Return the number of blocks of ``LANE_COUNT`` lanes that hold ``item_count`` items."""
    return (item_count + LANE_COUNT - 1) // LANE_COUNT


@intrinsic
def count_set_bits(_: Context, word: types.Integer) -> _Definition:
    """Return the number of set bits in the 64-bit integer ``word``."""

    def build(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: _Values) -> ir.Value:
        return builder.ctpop(args[0])

    return types.int64(word), build


@jit_no_refcount
def fill_trig_table(table: np.ndarray, angles: np.ndarray, rows: np.ndarray, is_half_angle: bool) -> None:
    """Write the cosine and sine of column c of ``angles[rows]`` to rows 2c and 2c + 1 of ``table``.

    They come from Taylor series, since the C library's functions take one angle at a time.

    Args:
        table: Shape (at least 2 * columns, LANE_COUNT).
        angles: Shape (rows, columns).
        rows: The row of each lane; shape (LANE_COUNT,).
        is_half_angle: Whether to halve the angles. Results are then exact up to a common sign, a global phase.
    """
    column_count = angles.shape[1]
    for start in range(0, column_count, TILE_COLUMN_COUNT):
        stop = min(start + TILE_COLUMN_COUNT, column_count)
        # Each angle is stored temporarily in the row of its cosine.
        for lane in range(LANE_COUNT):
            row = rows[lane]
            for column in range(np.uint64(start), np.uint64(stop)):
                table[np.uint64(2) * column, lane] = angles[row, column]
        for column in range(start, stop):
            angle = load(table, 2 * column)
            period_count = rint((angle * (0.5 / math.pi),))
            half_angle = (angle - period_count * _TWO_PI_HIGH - period_count * _TWO_PI_LOW) * 0.5
            square = half_angle * half_angle
            sine = broadcast((_SINE_COEFFICIENTS[_LAST_TAYLOR_TERM],))
            cosine = broadcast((_COSINE_COEFFICIENTS[_LAST_TAYLOR_TERM],))
            for power in range(_LAST_TAYLOR_TERM - 1, -1, -1):
                sine = sine * square + _SINE_COEFFICIENTS[power]
                cosine = cosine * square + _COSINE_COEFFICIENTS[power]
            sine = sine * half_angle
            if not is_half_angle:
                sine, cosine = 2.0 * sine * cosine, 1.0 - 2.0 * sine * sine
            store(table, 2 * column, cosine)
            store(table, 2 * column + 1, sine)
