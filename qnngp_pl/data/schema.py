"""The column types of a data file (numbers, dates, categories, classes) and their numeric encoding."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from qnngp_pl.data import dates
from qnngp_pl.data.categories import MISSING_INDEX, find_category_indices
from qnngp_pl.data.numbers import CellTable, is_missing
from qnngp_pl.estimators.classification import encode_classes
from qnngp_pl.exceptions import InputError
from qnngp_pl.utils.columns import Table, encode_one_hot, get_column_names, select_named_columns
from qnngp_pl.utils.files import Json
from qnngp_pl.utils.text_files import LocatedInputError


@dataclass(frozen=True)
class Schema:
    """The columns that a run uses.

    Attributes:
        features: The names of the feature columns.
        targets: The names of the target columns.
        classes: The ordered classes of the single target. Empty for a regression.
        dates: The features that hold dates.
        day_first: Whether 01/02/2024 is in February, or None if no date determines that.
        categories: The categories of each categorical feature, in the order of its 0/1 input columns.
        decimal_comma: Whether the training file may have used a decimal comma.
        dotted_month_first: Whether 01.02.2024 is in January, according to the config or the training file.
    """

    features: list[str]
    targets: list[str]
    classes: list[str] = field(default_factory=list)
    dates: list[str] = field(default_factory=list)
    day_first: bool | None = None
    categories: dict[str, list[str]] = field(default_factory=dict)
    decimal_comma: bool = False
    dotted_month_first: bool = False

    def to_json(self) -> Json:
        """Return the schema as stored in a run directory."""
        return {
            "features": self.features,
            "targets": self.targets,
            "classes": self.classes,
            "dates": self.dates,
            "day_first": self.day_first,
            "categories": self.categories,
            "decimal_comma": self.decimal_comma,
            "dotted_month_first": self.dotted_month_first,
        }

    @classmethod
    def from_json(cls, stored: Json) -> Self:
        """Read what ``to_json`` wrote. Formats 1 and 2 lack some of its keys."""
        return cls(
            features=stored["features"],
            targets=stored["targets"],
            classes=stored.get("classes", []),
            dates=stored.get("dates", []),
            day_first=stored.get("day_first"),
            categories=stored.get("categories", {}),
            decimal_comma=stored.get("decimal_comma", False),
            dotted_month_first=stored.get("dotted_month_first", False),
        )

    @property
    def label_names(self) -> list[str]:
        """The name of each output. Two classes have a single output, named after the second."""
        classes = self.classes[1:] if len(self.classes) == 2 else self.classes
        return [f"{self.targets[0]} is {name}" for name in classes] or self.targets

    @property
    def input_features(self) -> list[str]:
        """The feature of each input column. A categorical feature has a column per category."""
        return [name for name in self.features for _ in self.categories.get(name, [name])]

    def parse_table(self, cells: CellTable, decimal: str | None) -> np.ndarray:
        """Parse the inputs of ``cells`` and, if it has the targets too, the labels. Missing values become NaN."""
        numeric = self.select_numeric_columns(cells)
        columns = dict(zip(numeric.names, numeric.parse_numbers(decimal).T, strict=True))
        return np.column_stack(
            [
                columns[name] if name in columns else self._parse_column(cells.select_columns([name]))
                for name in cells.names
            ]
        )

    def select_numeric_columns(self, cells: CellTable) -> CellTable:
        """Return the columns of ``cells`` that hold plain numbers."""
        excluded = {*self.dates, *self.categories, *(self.targets if self.classes else ())}
        numeric = cells.select_columns([name for name in cells.names if name not in excluded])
        return replace(numeric, allows_decimal_comma=cells.allows_decimal_comma or self.decimal_comma)

    def _parse_column(self, column: CellTable) -> np.ndarray:
        """Parse one column of dates, categories or classes, in shape (rows, its numeric columns)."""
        (name,) = column.names
        if name in self.dates:
            return self._parse_dates(column)[:, None]
        if name in self.categories:
            indices = find_category_indices(column, self.categories[name])
            values = encode_one_hot(indices, len(self.categories[name]))
        else:
            indices = find_category_indices(column, self.classes, "classes")
            values = encode_classes(indices, len(self.classes))
        return np.where(indices[:, None] == MISSING_INDEX, np.nan, values)

    def _parse_dates(self, column: CellTable) -> np.ndarray:
        years = np.full(len(column.rows), np.nan)
        is_present = [not is_missing(cell) for (cell,) in column.rows]
        if any(is_present):
            present = column.select_rows(is_present)
            # That 1/31/2024 has the month first says nothing of 01.02.2024.
            is_dotted = str(present.rows[0][0])[:3].count(".") == 1
            day_first = None if is_dotted and not self.dotted_month_first else self.day_first
            candidates = dates.parse_column(present, day_first)
            years[is_present] = candidates[dates.select_format(present, candidates)]
        return years

    def check_complete(self, cells: CellTable, table: np.ndarray, hint: str) -> None:
        """Raise at the first missing value in ``table``, which was parsed from ``cells``, and append ``hint``."""
        input_features = self.input_features
        missing_indices = np.argwhere(np.isnan(table))
        if len(missing_indices):
            row_index, column_index = missing_indices[0]
            label_columns = self.targets * len(self.label_names)
            name = [*input_features, *label_columns][column_index]
            column = cells.select_columns([name])
            if column.rows[row_index][0] == "":
                raise LocatedInputError(f"{column.describe_cell(row_index)} is empty{hint}")
            if name in self.categories or (self.classes and name in self.targets):
                noun, key = ("category", "categories") if name in self.categories else ("class", "classes")
                cause = f"marks a missing {noun}, unless data.{key} lists it with the column's other values"
            else:
                cause = f"is not a {'date' if name in self.dates else 'plain number'} but a missing value"
            raise LocatedInputError(f"{column.describe_cell(row_index)} {cause}{hint}")

    def decode_features(self, inputs: np.ndarray) -> dict[str, list]:
        """Return each feature's column as a file would hold it."""
        input_features = np.array(self.input_features, dtype=object)
        columns: dict[str, list] = {}
        for name in self.features:
            values = inputs[:, input_features == name]
            if name in self.categories:
                columns[name] = [self.categories[name][index] for index in values.argmax(axis=1)]
            else:
                columns[name] = dates.format_dates(values[:, 0]) if name in self.dates else values[:, 0].tolist()
        return columns

    def encode_inputs(self, table: Table) -> Table:
        """Return the inputs of an array or a data frame, with dates as years and categories as 0/1 columns."""
        if (self.dates or self.categories) and get_column_names(table) is None:
            table = self._name_columns(table)
        return select_named_columns(table, self.features, self._convert_column)

    def _name_columns(self, table: Table) -> Table:
        """Return an unnamed array with a column per feature as a mapping, and any other table unchanged."""
        is_named_row = isinstance(table, dict) or any(isinstance(key, str) for key in _get_row_labels(table))
        if is_named_row and len(self.features) > 1:
            return table
        array = np.asarray(table, dtype=None if hasattr(table, "dtype") else object)
        if array.ndim < 2:
            array = array.reshape((-1, 1) if len(self.features) == 1 else (1, -1))
        if array.ndim != 2 or array.shape[1] != len(self.features):
            return table
        return dict(zip(self.features, array.T, strict=True))

    def _convert_column(self, name: str, values: np.ndarray) -> np.ndarray:
        import pandas as pd

        if values.ndim != 1:
            raise InputError(f"the column {name!r} has shape {values.shape}; expected one value per row")
        is_absent = pd.isna(values)
        if values.dtype == object and name not in self.categories:
            values = pd.Series(values).infer_objects().to_numpy()
        if is_absent.any():
            row_index = int(is_absent.argmax())
            raise InputError(f"the column {name!r} has a missing value at index {row_index}")
        if name not in self.categories and (name not in self.dates or values.dtype.kind in "iuf"):
            return values
        rows = [[float(value) if isinstance(value, float | np.floating) else str(value).strip()] for value in values]
        column = CellTable("the inputs", [name], list(range(1, len(rows) + 1)), rows)
        converted = self._parse_column(column)
        is_nan = np.isnan(converted[:, 0])
        if is_nan.any():
            row_index = int(is_nan.argmax())
            raise InputError(f"{column.describe_cell(row_index)} is a missing value")
        return converted


def _get_row_labels(table: Table) -> list[Any]:
    """Return the index of a series, which holds the column names if it is one row of a data frame."""
    return list(table.index) if hasattr(table, "iloc") and table.ndim == 1 else []
