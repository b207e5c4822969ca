"""Classification of the lines below a header as data, units, comments, footnotes or repeated headers."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from qnngp_pl.data.dates import is_date_like
from qnngp_pl.data.numbers import Cell, format_lines, is_missing, is_number_like
from qnngp_pl.data.workbook import UncomputedFormula

MAX_UNIT_ROWS = 2
"""Maximum number of unit rows. Data loggers write a row of units, and then a row of aggregation methods."""

_COMMENT_PATTERN = re.compile(r"#+(\s|$)")
_WORD_PATTERN = re.compile(r"[^\W\d]{2}")
_UNIT_PATTERN = re.compile(r"(?![-+]?inf(inity)?$)([(\[]|[%‰°$€£¥]|[^\W\d]|1/|10\^)", re.IGNORECASE)
"""The start of a unit, which a malformed number such as "<0.5" or "1.2.3" lacks."""


class Row(NamedTuple):
    """The ``cells`` that start at ``line``, counted from 1, and end at ``last_line``."""

    line: int
    last_line: int
    cells: list[Cell]

    @property
    def width(self) -> int:
        """The number of cells up to the last non-empty one."""
        return next((index for index in range(len(self.cells), 0, -1) if self.cells[index - 1] != ""), 0)

    def get_cell(self, index: int) -> Cell:
        """Return the cell at ``index``, which is empty past the end of the row."""
        return self.cells[index] if index < len(self.cells) else ""


def _is_value(cell: Cell) -> bool:
    """Return whether ``cell`` is a number, a date or a formula."""
    return is_number_like(cell) or is_date_like(cell) or isinstance(cell, UncomputedFormula)


@dataclass(frozen=True)
class RowFilter:
    """Selects the data among the rows of one file.

    Attributes:
        header: The row of column names.
        column_indices: The indices of the columns in use.
        is_workbook: Whether rows end at their last value, and not at a delimiter.
        keep_empty_rows: Whether a row without values is a row of missing values.
    """

    header: Row
    column_indices: list[int]
    is_workbook: bool
    keep_empty_rows: bool

    def select_data_rows(self, rows: list[Row]) -> tuple[list[Row], list[str]]:
        """Return the rows of data, and a note for each type of line that was skipped."""
        filled_rows = [row for row in rows if row.width]
        skipped = self._classify_rows(filled_rows)
        data_rows = [row for row in filled_rows if row.line not in skipped]
        if self.keep_empty_rows:
            data_rows = sorted([*data_rows, *self._find_empty_rows(rows, data_rows)], key=lambda row: row.line)
        lines_by_type = defaultdict(list)
        for line, row_type in sorted(skipped.items()):
            lines_by_type[row_type].append(line)
        notes = [
            f"left out {len(lines)} line(s) of {row_type}: {format_lines(lines)}."
            for row_type, lines in lines_by_type.items()
        ]
        return data_rows, notes

    def _find_empty_rows(self, rows: list[Row], data_rows: list[Row]) -> list[Row]:
        """Return the rows of empty fields, and the blank lines that are a row of one column or of a sheet."""
        empty_lines = {row.line for row in rows if not row.width and len(row.cells) >= self.header.width}
        if data_rows and (self.is_workbook or self.header.width == 1):
            filled_lines = {line for row in rows if row.width for line in range(row.line, row.last_line + 1)}
            empty_lines |= set(range(self.header.last_line + 1, data_rows[-1].line)) - filled_lines
        return [Row(line, line, []) for line in empty_lines]

    def _classify_rows(self, rows: list[Row]) -> dict[int, str]:
        """Return the type of each non-empty row that is not data, by line."""
        skipped = {row.line: "repeated column names" for row in rows if row.cells == self.header.cells}
        rows = [row for row in rows if row.line not in skipped]
        comment_lines = {row.line for row in rows if self._is_comment_like(row)}
        regular_rows = [row for row in rows if row.line not in comment_lines]
        value_counts = {index: Counter(row.get_cell(index) for row in rows) for index in self.column_indices}
        text_columns = {index for index, counts in value_counts.items() if not any(map(_is_value, counts))}
        for row in rows[:MAX_UNIT_ROWS]:
            if not self._is_unit_row(row, value_counts, text_columns):
                break
            skipped[row.line] = "units"
        last_line = regular_rows[-1].line if regular_rows else 0
        for row in rows:
            if row.line in comment_lines and not self._is_sparse_data(
                row, value_counts, text_columns, row.line < last_line
            ):
                skipped.setdefault(row.line, "text without numbers")
        return skipped

    def _is_comment_like(self, row: Row) -> bool:
        """Return whether ``row`` is a comment or one cell of prose, without a value in any column in use."""
        if any(_is_value(row.get_cell(index)) for index in self.column_indices):
            return False
        texts = [str(cell) for cell in row.cells if cell != ""]
        is_prose = len(texts) == 1 and not is_missing(texts[0]) and _WORD_PATTERN.search(texts[0]) is not None
        return is_prose or _COMMENT_PATTERN.match(texts[0]) is not None

    def _is_sparse_data(
        self, row: Row, value_counts: dict[int, Counter[Cell]], text_columns: set[int], precedes_data: bool
    ) -> bool:
        """Return whether a row that looks like a comment is a category, or a row whose other values are missing."""
        index, cell = next((index, cell) for index, cell in enumerate(row.cells) if cell != "")
        if _COMMENT_PATTERN.match(str(cell)) or not (self.is_workbook or len(row.cells) >= self.header.width):
            return False
        if index not in self.column_indices:
            return self.keep_empty_rows and precedes_data
        is_only_column = len(self.column_indices) == 1
        if index in text_columns:
            return is_only_column or value_counts[index][cell] > 1
        return is_only_column and precedes_data

    def _is_unit_row(self, row: Row, value_counts: dict[int, Counter[Cell]], text_columns: set[int]) -> bool:
        """Return whether ``row`` has units above the numeric columns, and no value or known category anywhere."""
        if any(map(_is_value, row.cells)):
            return False
        cells = {index: str(row.get_cell(index)) for index in self.column_indices}
        texts = {index: cell for index, cell in cells.items() if not is_missing(cell)}
        if any(value_counts[index][cell] > 1 for index, cell in texts.items() if index in text_columns):
            return False
        if not texts:
            # A hyphen marks a dimensionless quantity.
            return "-" in cells.values() and not self.keep_empty_rows
        units = [cell for index, cell in texts.items() if index not in text_columns]
        # In a column of codes such as 2, 4 and "more", text recurs.
        is_recurring = any(value_counts[index][cell] > MAX_UNIT_ROWS for index, cell in texts.items())
        return bool(units) and all(map(_UNIT_PATTERN.match, units)) and not is_recurring
