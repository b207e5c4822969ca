"""Argument validators shared by the public functions.

Each returns its argument as a built-in or NumPy type, or raises an ``InputError`` that refers to it as ``name``.
"""

import reprlib
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from qnngp_pl.exceptions import InputError

MAX_UNREDUCED_ANGLE = 1e6
"""The magnitude in radians up to which an angle's rounding error is about 1e-10 at most."""

GLOBAL_SEED_COUNT = 2**31
"""The number of seeds drawn from NumPy's global generator: the range of its default integer on every platform."""

GENERATOR_SEED_COUNT = 2**63
"""The number of seeds drawn from any other generator: the non-negative range of a signed 64-bit integer."""

type Seed = int | Sequence[int] | np.random.SeedSequence | np.random.BitGenerator | np.random.Generator | None
"""Any seed that ``numpy.random.default_rng`` accepts."""


def check_unmasked(name: str, values: object) -> None:
    """Raise an ``InputError`` if ``values``, or an array nested in it, has masked entries. NumPy would use them."""
    if isinstance(values, list | tuple):
        for item in values:
            if not isinstance(item, float | int):
                check_unmasked(name, item)
    elif isinstance(values, np.ma.MaskedArray) and values.dtype.names:
        check_unmasked(name, [values[field] for field in values.dtype.names])
    elif isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        index = np.argwhere(np.ma.getmaskarray(values))[0].tolist()
        raise InputError(f"{name} has masked entries, the first at index {index}; drop or fill them")


def _convert_to_float(values: object) -> np.ndarray:
    """Return ``values`` as a new float array, or raise a ``TypeError`` if an entry is no real number."""
    array = np.asarray(values)
    if array.dtype != object:
        return array.astype(float, casting="same_kind")
    for index, entry in np.ndenumerate(array):
        if not isinstance(entry, Real | np.bool_):
            raise TypeError(f"got {reprlib.repr(entry)}" + (f" at index {list(index)}" if index else ""))
    return array.astype(float)


def check_finite(name: str, values: object) -> np.ndarray:
    """Return ``values`` as a new float array. Entries that are masked, None, complex, NaN or infinite are refused."""
    check_unmasked(name, values)
    try:
        array = _convert_to_float(values)
    except (TypeError, ValueError, OverflowError, RuntimeError) as error:
        raise InputError(f"{name} must be an array of real numbers ({error})") from None
    if not np.isfinite(array).all():
        index = np.argwhere(~np.isfinite(array))[0]
        raise InputError(f"{name} holds {array[tuple(index)]} at index {index.tolist()}; every entry must be finite")
    return array


def check_integer(name: str, value: object, minimum: int = 1) -> int:
    """Return ``value`` as an int of at least ``minimum``. A float such as 1e3 is accepted, and a bool is not."""
    if isinstance(value, bool) or not isinstance(value, Real) or value % 1 != 0 or value < minimum:
        raise InputError(f"{name} must be a whole number of at least {minimum}, got {value!r}")
    return int(value)  # type: ignore[call-overload]


def check_positive(name: str, value: object, upper_bound: float = np.inf) -> float:
    """Return ``value`` as a float strictly between 0 and ``upper_bound``. A bool is rejected."""
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < upper_bound:
        upper_limit = f" and below {upper_bound:g}" if upper_bound < np.inf else ""
        raise InputError(f"{name} must be a number above 0{upper_limit}, got {value!r}")
    return float(value)


def convert_seed(seed: Any) -> int | None:
    """Convert any ``seed`` that PennyLane's devices accept to an integer. None, for fresh entropy, stays None."""
    if seed is None:
        return None
    if isinstance(seed, Real):
        return check_integer("seed", seed, minimum=0)
    if isinstance(seed, str) and seed == "global":
        return int(np.random.randint(GLOBAL_SEED_COUNT))  # noqa: NPY002 - this is what "global" means
    try:
        if type(seed).__module__.startswith("jax"):
            from jax.random import key_data

            seed = np.asarray(key_data(seed))
        return int(np.random.default_rng(seed).integers(GENERATOR_SEED_COUNT))
    except TypeError, ValueError:
        raise InputError(f'seed must be a whole number, "global" or a NumPy Generator, got {seed!r}') from None


def resolve_seed(seed: Seed) -> int:
    """Return ``seed`` as an integer, drawn from the operating system's entropy if ``seed`` is None."""
    number = convert_seed(seed)
    return int(np.random.default_rng().integers(GENERATOR_SEED_COUNT)) if number is None else number


def reduce_large_angles(angles: np.ndarray) -> np.ndarray:
    """Return ``angles`` with those above ``MAX_UNREDUCED_ANGLE`` in magnitude reduced modulo 4π.

    The compiled simulators reduce an angle with limited precision, and a shift by π/2 would be lost in the rounding
    error of a large angle.
    """
    is_large = np.abs(angles) > MAX_UNREDUCED_ANGLE
    if not is_large.any():
        return angles
    # A rotation depends on half its angle, so reducing that half keeps even the sign of its matrix.
    reduced = 2 * np.arctan2(np.sin(angles / 2), np.cos(angles / 2))
    return np.where(is_large, reduced, angles)


def check_labels(Y: ArrayLike, input_count: int, output_count: int) -> np.ndarray:
    """Validate ``Y`` and return it as a flat float array in input-major order.

    Its shape must be (input_count, output_count), or (input_count,) if ``output_count`` is 1.
    """
    array = check_finite("Y", Y)
    if array.shape == (input_count, output_count) or (output_count == 1 and array.shape == (input_count,)):
        return array.ravel()
    expected = (
        f"({input_count},), one label" if output_count == 1 else f"({input_count}, {output_count}), a row of labels"
    )
    is_split_needed = output_count == 1 and array.ndim == 2 and len(array) == input_count
    hint = f". For several labels, use ansatz.with_outputs({array.shape[1]})" if is_split_needed else ""
    raise InputError(f"Y must have shape {expected} per training input, got {array.shape}{hint}")
