"""Selection of columns by name, in files and data frames."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from qnngp_pl.exceptions import InputError
from qnngp_pl.utils.validation import check_unmasked

type Table = Any
"""An array, or anything with named columns: a data frame or series, a mapping, or a structured array."""

CONSTANT_TOLERANCE = 1e-12
"""The range of a column, relative to its magnitude, up to which it is rounding error."""


def is_constant(values: np.ndarray) -> np.ndarray:
    """Return whether each column of ``values`` varies by rounding error at most.

    That includes a fractional value beside its own copy that went through float32.
    """
    lower, upper = values.min(axis=0), values.max(axis=0)
    with np.errstate(over="ignore"):
        is_float32_copy = (lower.astype(np.float32) == upper) | (upper.astype(np.float32) == lower)
    has_two_values = ((values == lower) | (values == upper)).all(axis=0)
    is_fractional = (lower % 1 != 0) & (upper % 1 != 0)
    is_rounding = upper - lower <= CONSTANT_TOLERANCE * np.abs(upper)
    return is_rounding | (is_float32_copy & has_two_values & is_fractional)


def encode_one_hot(category_indices: np.ndarray, category_count: int) -> np.ndarray:
    """Return one 0/1 column per category, in shape (rows, category_count)."""
    return np.equal.outer(category_indices, np.arange(category_count)).astype(float)


def normalize_column_name(name: object) -> str:
    """Return ``name`` case-folded, with single spaces for whitespace and underscores, and no leading # or '."""
    return " ".join(str(name).replace("_", " ").lstrip("#' ").casefold().split())


def find_column_indices(requested_name: str, names: Sequence[object]) -> list[int]:
    """Return the indices of the ``names`` that match ``requested_name``.

    Normalized names are compared only if there is no exact match.
    """
    exact_indices = [index for index, name in enumerate(names) if name == requested_name]
    return exact_indices or [
        index
        for index, name in enumerate(names)
        if normalize_column_name(name) == normalize_column_name(requested_name)
    ]


def _get_column_keys(table: Table) -> list | None:
    if isinstance(table, Mapping):
        return list(table)
    if isinstance(table, np.ndarray):
        return list(table.dtype.names) if table.dtype.names else None
    if hasattr(table, "columns"):
        return list(table.columns)
    # One row of a data frame is a series, with the names as its index.
    is_row = hasattr(table, "iloc") and any(isinstance(label, str) for label in table.index)
    return list(table.index) if is_row else None


def get_column_names(table: Table) -> list[str] | None:
    """Return the column names of ``table``, or None if it has no string keys."""
    keys = _get_column_keys(table)
    has_names = keys and any(isinstance(key, str) for key in keys)
    return list(map(str, keys)) if keys and has_names and getattr(table, "ndim", 2) == 2 else None


def select_named_columns(
    table: Table,
    names: Sequence[str] | None,
    convert: Callable[[str, np.ndarray], np.ndarray] = lambda _, column: column,
) -> Table:
    """Return the columns ``names`` of ``table`` in that order, each transformed by ``convert``.

    A table without column names is returned unchanged.
    """
    keys = _get_column_keys(table)
    if names is None or keys is None:
        return table
    indices = [find_column_indices(name, keys) for name in names]
    is_numbered = not any(isinstance(key, str) for key in keys)
    is_one_column = len(names) == 1 and hasattr(table, "iloc") and table.ndim == 1
    if not any(indices) and (is_numbered or is_one_column):
        return table
    for name, matches in zip(names, indices, strict=True):
        if len(matches) != 1:
            raise InputError(f"the inputs need one column named {name!r}, and have {', '.join(map(repr, keys[:30]))}")
    for name, (index,) in zip(names, indices, strict=True):
        check_unmasked(f"the column {name!r}", table[keys[index]])
    columns = [convert(name, np.atleast_1d(table[keys[index]])) for name, (index,) in zip(names, indices, strict=True)]
    if len({len(column) for column in columns}) > 1:
        raise InputError(f"the columns {', '.join(map(repr, names))} differ in length")
    return np.column_stack(columns)
