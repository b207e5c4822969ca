"""Numeric encoding of an estimator's data frame, and validation of its values."""

import numpy as np
import pandas as pd
from pandas.api import types

from qnngp_pl import limits
from qnngp_pl.exceptions import InputError
from qnngp_pl.utils.columns import encode_one_hot

MAX_MAGNITUDE = 1e150
"""Squares of larger values overflow."""

DATE_TYPES = ("date", "datetime", "datetime64")
"""The results of ``pandas.api.types.infer_dtype`` for a column of dates."""


def check_magnitude(name: str, values: np.ndarray) -> np.ndarray:
    """Return ``values``, or raise an ``InputError`` if one is beyond ``MAX_MAGNITUDE``."""
    magnitude = max(values.max(), -values.min())
    if magnitude > MAX_MAGNITUDE:
        raise InputError(f"{name} contains {magnitude:g}; expected magnitudes up to {MAX_MAGNITUDE:g}")
    return values


def _find_categories(column: pd.Series) -> pd.Index | None:
    """Return the categories of a column, or None if it holds numbers or times."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.cat.categories
    if not (types.is_object_dtype(column) or types.is_string_dtype(column)) or types.infer_dtype(column) in DATE_TYPES:
        return None
    values = column.dropna()
    is_number = pd.to_numeric(values, errors="coerce").notna()
    if is_number.all():
        return None
    if is_number.mean() > 0.5:
        raise InputError(
            f"column {column.name!r} of X holds numbers and also {values[~is_number].iloc[0]!r}: "
            "correct that value, or give the column the dtype 'category'"
        )
    return pd.Index(sorted(values.unique(), key=str))


def _encode_column(column: pd.Series, categories: pd.Index | None) -> np.ndarray:
    """Return ``column`` as floats: one-hot if it has ``categories``, and in seconds if it holds times."""
    if column.isna().any():
        raise InputError(f"column {column.name!r} of X has a missing value (NaN) in row {column.isna().idxmax()!r}")
    if categories is not None:
        indices = categories.get_indexer(column)
        if (indices < 0).any():
            unseen = column[indices < 0].iloc[0]
            raise InputError(f"column {column.name!r} of X has the category {unseen!r}, unseen in fit")
        return encode_one_hot(indices, len(categories))
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.start_time
    if types.infer_dtype(column) in DATE_TYPES:
        column = pd.to_datetime(column, utc=True) - pd.Timestamp(0, tz="UTC")
    if types.is_timedelta64_dtype(column):
        column = column.dt.total_seconds()
    return column.to_numpy(float)


def find_frame_categories(table: object) -> list[pd.Index | None]:
    """Return each column's categories, or an empty list unless ``table`` is a data frame with a non-numeric column."""
    if not isinstance(table, pd.DataFrame) or all(map(types.is_numeric_dtype, table.dtypes)):
        return []
    frame_categories = [_find_categories(column) for _, column in table.items()]
    for name, categories in zip(table.columns, frame_categories, strict=True):
        if categories is not None:
            limits.check_limit(f"categories in column {name!r} of X", len(categories), limits.MAX_CLASSES)
    return frame_categories


def encode_frame(frame: pd.DataFrame, frame_categories: list[pd.Index | None]) -> np.ndarray:
    """Encode each categorical column as one 0/1 column per category, and times as seconds."""
    columns = (column for _, column in frame.items())
    return np.column_stack(list(map(_encode_column, columns, frame_categories, strict=True)))
