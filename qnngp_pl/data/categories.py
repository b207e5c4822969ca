"""Categorical columns: a categorical feature, or a target of classes."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from qnngp_pl import limits
from qnngp_pl.data.numbers import Cell, CellTable, format_cell, is_missing
from qnngp_pl.utils import formatting
from qnngp_pl.utils.columns import normalize_column_name
from qnngp_pl.utils.text_files import LocatedInputError

MISSING_INDEX = -1

_NUMBER_PATTERN = re.compile(r"[-+]?\d+(\.\d*)?", re.ASCII)


def normalize_name(cell: Cell) -> str:
    """Return the category that ``cell`` names, in Unicode's composed form."""
    return unicodedata.normalize("NFC", format_cell(cell))


def _get_spelling_key(name: str) -> str | float:
    """Return a key that is equal for alternative spellings of one category, such as 1 and 1.0, or Up and up."""
    number = name.removeprefix("'")
    if _NUMBER_PATTERN.fullmatch(number):
        return float(number)
    return normalize_column_name(unicodedata.normalize("NFKC", name)).rstrip(".")


def list_names(column: CellTable) -> list[str]:
    """Return the distinct names in ``column`` without missing values. Beside "+", "-" is a name."""
    names = dict.fromkeys(normalize_name(cell) for (cell,) in column.rows)
    return [name for name in names if not is_missing(name) or (name == "-" and "+" in names)]


def infer_categories(column: CellTable, key: str) -> list[str]:
    """Return the sorted names in ``column``. Errors refer to the config's ``key``, which can list them instead."""
    names = list_names(column)
    limits.check_limit(f"the distinct values of {column.names[0]!r} in {column.path}", len(names), limits.MAX_CLASSES)
    first_spellings: dict[str | float, str] = {}
    for name in names:
        if (original := first_spellings.setdefault(_get_spelling_key(name), name)) != name:
            row_index = [normalize_name(cell) for (cell,) in column.rows].index(name)
            raise LocatedInputError(
                f"{column.describe_cell(row_index)} differs from {original!r} only in its spelling. "
                "List the column's values "
                f"in {key}: one of the two to join them, or both to keep them apart"
            )
    are_integers = all(map(str.isdigit, names))
    return sorted(names, key=lambda name: (len(name) if are_integers else 0, name))


def find_category_indices(column: CellTable, categories: Sequence[str], noun: str = "categories") -> np.ndarray:
    """Return each cell's index in ``categories``, or ``MISSING_INDEX``. Raise for any other name."""
    names = [normalize_name(cell) for (cell,) in column.rows]
    # A run's own CSV files escape names that start like a formula.
    indices = {formatting.escape_formula(name): index for index, name in enumerate(categories)}
    indices |= {name: index for index, name in enumerate(categories)}
    keys = list(map(_get_spelling_key, categories))
    for name in dict.fromkeys(names):
        if name in indices:
            continue
        if is_missing(name):
            indices[name] = MISSING_INDEX
        elif keys.count(key := _get_spelling_key(name)) == 1:
            indices[name] = keys.index(key)
        else:
            raise LocatedInputError(
                f"{column.describe_cell(names.index(name))} is not one of the {noun} {', '.join(categories[:20])}"
            )
    return np.array([indices[name] for name in names], np.int64)
