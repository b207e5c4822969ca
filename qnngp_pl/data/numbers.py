"""Parsing of cells as numbers. A file has one decimal mark, and is rejected if that is ambiguous."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import Self

import numpy as np

from qnngp_pl.utils.text_files import LocatedInputError

type Cell = str | float
"""Text, or a number that a workbook held as one."""

MAX_MAGNITUDE = 1e100
"""Squares and sums of larger numbers would overflow."""

MISSING_MARKERS = frozenset(
    {"", "na", "n/a", "n.a.", "<na>", "nan", "nat", "null", "?", "-", "--", "\u2013", "\u2014", ".", ".."}
    | {"#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"}
)
"""What files write for a missing value, and the error values of spreadsheets, in lower case."""

MAX_LISTED_LINES = 5

_SYMBOL_PATTERN = re.compile(r"(?:(?<=^)|(?<=^[-+\u2212]))[$€£¥]\s?|\s?[$€£¥%]$")
"""A currency or percent sign, as a spreadsheet's number format writes it."""

_GROUP_SEPARATORS = " \u00a0\u202f'\u2019"
"""The thousands separators, besides whichever of period and comma is not the decimal mark."""


def _compile_number_pattern(mark: str, other_mark: str) -> re.Pattern[str]:
    integer_part = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{other_mark}{_GROUP_SEPARATORS}]\d{{3}})+)"
    return re.compile(rf"[-+\u2212]?(?:{integer_part}(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?", re.ASCII)


_NUMBER_PATTERNS = {".": _compile_number_pattern(".", ","), ",": _compile_number_pattern(",", ".")}
_TRANSLATION_TABLES = {
    mark: str.maketrans({**dict.fromkeys(".," + _GROUP_SEPARATORS), mark: ".", "\u2212": "-"})
    for mark in _NUMBER_PATTERNS
}


def _is_number(cell: Cell, mark: str) -> bool:
    if isinstance(cell, float):
        return cell == cell
    return bool(
        _NUMBER_PATTERNS[mark].fullmatch(cell)
        or _NUMBER_PATTERNS[mark].fullmatch(_SYMBOL_PATTERN.sub("", cell, count=1))
    )


def _parse_number(cell: Cell, mark: str) -> float:
    if isinstance(cell, float):
        return cell
    value = float(_SYMBOL_PATTERN.sub("", cell).translate(_TRANSLATION_TABLES[mark]))
    return value / 100 if cell.endswith("%") else value


def is_missing(cell: Cell) -> bool:
    """Return whether ``cell`` is empty or a marker of a missing value."""
    return isinstance(cell, str) and cell.casefold() in MISSING_MARKERS


def format_lines(lines: Sequence[int]) -> str:
    """Format the first few line numbers for a message."""
    return "line " + ", ".join(map(str, lines[:MAX_LISTED_LINES])) + (", ..." if len(lines) > MAX_LISTED_LINES else "")


def format_cell(cell: Cell) -> str:
    """Return ``cell`` as text without a trailing ".0", so that a workbook's 1.0 is "1"."""
    return f"{cell:.15g}" if isinstance(cell, float) else cell


def is_number_like(cell: Cell) -> bool:
    """Return whether ``cell`` is a number under either decimal mark."""
    return _is_number(cell, ".") or _is_number(cell, ",")


@dataclass(frozen=True)
class CellTable:
    """The unparsed cells of selected columns of a file.

    Attributes:
        path: The file, or a description of another source.
        names: The column names.
        lines: The 1-based line number of each row.
        rows: The rows, each with one cell per column.
        allows_decimal_comma: Whether the file's delimiter, or the run's training file, suggests a decimal comma.
    """

    path: Path | str
    names: list[str]
    lines: list[int]
    rows: list[list[Cell]]
    allows_decimal_comma: bool = False

    def select_columns(self, names: list[str]) -> Self:
        """Return a table of the columns ``names``, in that order."""
        if names == self.names:
            return self
        indices = [self.names.index(name) for name in names]
        return replace(self, names=names, rows=[[row[index] for index in indices] for row in self.rows])

    def select_rows(self, is_selected: Sequence[bool] | np.ndarray) -> Self:
        """Return the rows for which ``is_selected`` is true."""
        return replace(self, lines=list(compress(self.lines, is_selected)), rows=list(compress(self.rows, is_selected)))

    def describe_cell(self, index: int) -> str:
        """Return the file, line, column and text of the cell at the row-major ``index``, for an error message."""
        row, column = divmod(index, len(self.names))
        return (
            f"{self.path}, line {self.lines[row]}, column {self.names[column]!r}: {str(self.rows[row][column])[:40]!r}"
        )

    def find_decimal_marks(self, decimal: str | None = None) -> list[str]:
        """Return the decimal marks under which every cell is a number or missing. ``decimal`` excludes the other."""
        cells = [cell for row in self.rows for cell in row]
        has_commas = self.allows_decimal_comma or any(isinstance(cell, str) and "," in cell for cell in cells)
        marks = [decimal] if decimal else [".", ","][: 2 if has_commas else 1]

        def find_invalid_index(mark: str) -> int:
            is_valid = (_is_number(cell, mark) or is_missing(cell) for cell in cells)
            return next((index for index, valid in enumerate(is_valid) if not valid), len(cells))

        invalid_indices = {mark: find_invalid_index(mark) for mark in marks}
        if (index := max(invalid_indices.values())) < len(cells):
            is_number = is_number_like(cells[index])
            cause = "has another decimal mark than the rest" if is_number else "is not a plain number"
            raise LocatedInputError(f"{self.describe_cell(index)} {cause}; correct it or remove the row")
        return [mark for mark in marks if invalid_indices[mark] == len(cells)]

    def _check_symbols(self) -> None:
        """Raise if a column mixes currencies, or percentages and plain numbers."""
        first_symbols: dict[int, str] = {}
        for index, cell in enumerate(cell for row in self.rows for cell in row):
            if isinstance(cell, str) and not is_missing(cell):
                symbol = "".join(_SYMBOL_PATTERN.findall(cell)).strip()
                if first_symbols.setdefault(index % len(self.names), symbol) != symbol:
                    raise LocatedInputError(
                        f"{self.describe_cell(index)} has another unit than the cells above it; use one unit"
                    )

    def parse_numbers(self, decimal: str | None = None) -> np.ndarray:
        """Parse the cells in shape (rows, names), with NaN for missing values, under ``decimal`` if it is given."""
        cells = [cell for row in self.rows for cell in row]
        candidates = [
            np.array([np.nan if is_missing(cell) else _parse_number(cell, mark) for cell in cells])
            for mark in self.find_decimal_marks(decimal)
        ]
        self._check_symbols()
        values, alternative = candidates[0], candidates[-1]
        is_ambiguous = (values != alternative) & ~np.isnan(values)
        if is_ambiguous.any():
            index = int(is_ambiguous.argmax())
            raise LocatedInputError(
                f"{self.describe_cell(index)} could be {values[index]:g} or {alternative[index]:g}; "
                "set data.decimal, or "
                f"predict's --decimal, to '.' or ','"
            )
        is_too_large = np.abs(values) > MAX_MAGNITUDE
        if is_too_large.any():
            index = int(is_too_large.argmax())
            raise LocatedInputError(
                f"{self.describe_cell(index)} is too large (over {MAX_MAGNITUDE:g}); correct it or remove the row"
            )
        return values.reshape(len(self.rows), len(self.names))
