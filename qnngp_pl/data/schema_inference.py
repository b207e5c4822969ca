"""The schema of a training file, from its cells and the config's ``data`` section."""

import re
from dataclasses import replace
from itertools import compress

import numpy as np

from qnngp_pl import limits
from qnngp_pl.config.sections import DataConfig
from qnngp_pl.data import dates
from qnngp_pl.data.categories import infer_categories, list_names, normalize_name
from qnngp_pl.data.numbers import CellTable, format_cell, is_missing, is_number_like
from qnngp_pl.data.schema import Schema
from qnngp_pl.estimators.classification import decode_classes, encode_classes
from qnngp_pl.exceptions import InputError
from qnngp_pl.utils.columns import find_column_indices
from qnngp_pl.utils.formatting import format_names
from qnngp_pl.utils.text_files import LocatedInputError

MAX_NUMBER_LIKE_CATEGORIES = 20
"""Above this count, distinct texts that start with a digit are measurements, not categories such as "10-19"."""

_NUMBER_PREFIX_PATTERN = re.compile(r"\W*\d")
_YEAR_PATTERN = re.compile(r"(?<!\d)(19|20)\d\d(?!\d)")


def _drop_missing(column: CellTable) -> CellTable:
    return column.select_rows([not is_missing(cell) for (cell,) in column.rows])


def _has_numbers(column: CellTable) -> bool:
    return any(is_number_like(cell) for (cell,) in column.rows)


def _check_numeric(column: CellTable, hint: str) -> None:
    """Raise at the first text in a column that has numbers. It is more often a typo than a category."""
    for row_index, (cell,) in enumerate(column.rows):
        if not is_number_like(cell) and not is_missing(cell):
            raise LocatedInputError(f"{column.describe_cell(row_index)} is not a plain number; correct it, or {hint}")


def _check_not_measurements(column: CellTable) -> None:
    """Raise if text such as "5 kg", or a date in an unknown format, would lose its order as a category."""
    names = list_names(column)
    has_many_values = len(names) > min(MAX_NUMBER_LIKE_CATEGORIES, len(column.rows) / 2)
    suspects = [
        name for name in names if _YEAR_PATTERN.search(name) or (has_many_values and _NUMBER_PREFIX_PATTERN.match(name))
    ]
    if 2 * len(suspects) > len(names):
        row_index = [normalize_name(cell) for (cell,) in column.rows].index(suspects[0])
        raise LocatedInputError(
            f"{column.describe_cell(row_index)} is not a plain number or a date in a known format, "
            "such as 2024-01-31. Rewrite the column, list data.features without it, "
            "or name it in data.categories if it holds categories"
        )


def find_exclusion_reason(column: CellTable) -> str | None:
    """Return why ``column`` is not a feature by default, or None if it is one."""
    texts = [format_cell(cell) for (cell,) in column.rows]
    # In a sorted file, row numbers would leak the labels.
    if any(texts == list(map(str, range(first, first + len(texts)))) for first in (0, 1)):
        return "only numbers the rows"
    names = set(list_names(column))
    present = column.select_rows([normalize_name(text) in names for text in texts])
    if 2 * len(present.rows) < len(texts):
        return "is mostly empty"
    number_count = sum(is_number_like(cell) for (cell,) in present.rows)
    if 2 * number_count > len(present.rows) or dates.is_date_column(present):
        return None
    is_unique = len(names) == len(texts) and not all(map(_NUMBER_PREFIX_PATTERN.match, names))
    max_name_count = min(max(len(texts) / 2, MAX_NUMBER_LIKE_CATEGORIES), limits.MAX_CLASSES)
    return "has too many distinct texts for categories" if is_unique or len(names) > max_name_count else None


def get_declared_categories(data_config: DataConfig, features: list[str]) -> dict[str, list[str] | None]:
    """Return the features that ``data.categories`` names, each with its categories if they are listed."""
    declared = (
        data_config.categories
        if isinstance(data_config.categories, dict)
        else dict.fromkeys(data_config.categories or ())
    )
    by_feature: dict[str, list[str] | None] = {}
    for name, values in declared.items():
        indices = find_column_indices(name, features)
        if len(indices) != 1 or features[indices[0]] in by_feature:
            raise InputError(
                f"categories names {name!r}; expected each to be one of the features {format_names(features)}"
            )
        categories = None if values is None else list(map(normalize_name, values))
        if categories is not None and not 0 < len(set(categories)) == len(categories) <= limits.MAX_CLASSES:
            raise InputError(
                f"categories of {name!r} is [{format_names(categories)}]; "
                f"expected 1 to {limits.MAX_CLASSES} different names"
            )
        by_feature[features[indices[0]]] = categories
    return by_feature


def _infer_classes(cells: CellTable, data_config: DataConfig) -> list[str]:
    column = cells.select_columns(data_config.targets[:1])
    if len(data_config.targets) > 1 and data_config.classes:
        raise InputError(f"classes need a single target, got {format_names(data_config.targets)}")
    if len(data_config.targets) > 1 or data_config.classes is False:
        return []
    if data_config.classes is None and _has_numbers(column):
        _check_numeric(column, "if the column holds classes set data.classes to true")
        return []
    if isinstance(data_config.classes, list):
        classes = list(map(normalize_name, data_config.classes))
    else:
        classes = infer_categories(column, "data.classes")
    if len(set(classes)) < max(len(classes), 2):
        raise InputError(f"{data_config.targets[0]!r} needs two or more different classes, got {', '.join(classes)}")
    return classes


def _infer_date_order(schema: Schema, cells: CellTable) -> Schema:
    """Return ``schema`` with the order of day and month that any of its date columns shows."""
    if schema.day_first is not None:
        return replace(schema, dotted_month_first=not schema.day_first)
    for name in schema.dates:
        formats = list(dates.parse_column(_drop_missing(cells.select_columns([name])), None))
        orders = set(map(dates.is_day_first, formats))
        if orders in ({True}, {False}):
            return replace(schema, day_first=orders.pop(), dotted_month_first=formats[0].startswith("%m."))
    return schema


def infer_schema(cells: CellTable, data_config: DataConfig) -> Schema:
    """Infer the schema of ``cells``, whose last columns are the targets."""
    features = cells.names[: -len(data_config.targets)]
    declared = get_declared_categories(data_config, features)
    date_features = []
    categories = {}
    for name in features:
        column = cells.select_columns([name])
        if not declared.get(name) and not list_names(column):
            raise LocatedInputError(
                f"{column.describe_cell(0)} is missing, as are all values below it; list data.features without it"
            )
        if name in declared:
            categories[name] = declared[name] or infer_categories(column, "data.categories")
        elif dates.is_date_column(_drop_missing(column)):
            date_features.append(name)
        elif _has_numbers(column):
            _check_numeric(column, "list data.features without the column, or name it in data.categories")
        else:
            _check_not_measurements(column)
            categories[name] = infer_categories(column, "data.categories")
    schema = Schema(
        features,
        data_config.targets,
        _infer_classes(cells, data_config),
        date_features,
        data_config.day_first,
        categories,
    )
    decimal_marks = schema.select_numeric_columns(cells).find_decimal_marks(data_config.decimal)
    return replace(_infer_date_order(schema, cells), decimal_comma="," in decimal_marks)


def remove_unused_names(schema: Schema, table: np.ndarray, data_config: DataConfig) -> tuple[Schema, np.ndarray]:
    """Remove the inferred categories and classes that only dropped rows had, from ``schema`` and its ``table``."""
    input_features = np.array(schema.input_features, dtype=object)
    inputs, labels = np.hsplit(table, [len(input_features)])
    declared = get_declared_categories(data_config, schema.features)
    is_inferred = np.isin(input_features, [name for name in schema.categories if not declared.get(name)])
    is_used = inputs.any(axis=0) | ~is_inferred
    categories = {
        name: list(compress(names, is_used[input_features == name])) for name, names in schema.categories.items()
    }
    classes = schema.classes
    if classes and not isinstance(data_config.classes, list):
        used_indices, class_indices = np.unique(decode_classes(labels), return_inverse=True)
        if len(used_indices) > 1:
            classes = [classes[index] for index in used_indices]
            labels = encode_classes(class_indices, len(classes))
    return replace(schema, categories=categories, classes=classes), np.hstack([inputs[:, is_used], labels])
