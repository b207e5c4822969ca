"""Reading of selected columns from a CSV file or a workbook.

A row is read in full, named in an error, or named in a note.
"""

import csv
import difflib
import io
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from qnngp_pl import limits
from qnngp_pl.data.numbers import CellTable, format_cell, is_number_like
from qnngp_pl.data.row_filter import Row, RowFilter
from qnngp_pl.data.workbook import UncomputedFormula, Workbook
from qnngp_pl.utils.columns import find_column_indices
from qnngp_pl.utils.text_files import LocatedInputError, read_text

DELIMITERS = ",;\t| "

MAX_HEADER_LINES = 100
"""The header must start within this many lines. Those above it are titles."""

MAX_HEADER_CHARACTERS = 100_000
"""The number of characters searched for a header, which may have line breaks within its cells."""

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")


type _HeaderCandidate = tuple[Row, str]
"""A row that may be the header, with the delimiter that split it or the name of its sheet."""


def _count_matches(row: Row, names: Sequence[str]) -> int:
    return sum(bool(find_column_indices(name, row.cells)) for name in names)


def _split_rows(lines: Sequence[str], first_line: int, delimiter: str, path: Path) -> Iterator[Row]:
    source = (line.strip() + "\n" for line in lines) if delimiter == " " else lines
    reader = csv.reader(source, delimiter=delimiter, skipinitialspace=True)
    line = first_line
    try:
        for cells in reader:
            last_line = first_line + reader.line_num - 1
            yield Row(line, last_line, [cell.strip() for cell in cells])
            line = last_line + 1
    except csv.Error as error:
        raise LocatedInputError(f"{path}, line {line}: {error}") from None


def _check_name_unique(name: str, count: int, header: Row, path: Path) -> None:
    if count > 1:
        raise LocatedInputError(f"{path}, line {header.line}: {count} columns are named {name!r}; rename all but one")


def _select_header(candidates: Iterable[_HeaderCandidate], names: Sequence[str], path: Path) -> _HeaderCandidate:
    """Return the best candidate that has all ``names``, or raise an error that describes the closest one."""

    def score_candidate(candidate: _HeaderCandidate) -> tuple[int, bool, int]:
        row, delimiter_or_sheet = candidate
        match_count = _count_matches(row, names)
        nonempty_count = sum(cell != "" for cell in row.cells)
        # One name alone may also be a title, so a row with others beside it comes first.
        return (
            match_count,
            delimiter_or_sheet != " ",
            min(nonempty_count, 2) if match_count == len(names) else nonempty_count,
        )

    header, delimiter_or_sheet = max(candidates, key=score_candidate, default=(Row(1, 1, []), ","))
    for name in names:
        count = len(find_column_indices(name, header.cells))
        _check_name_unique(name, count, header, path)
        if count == 0:
            hint = _format_missing_column_hint(name, list(map(str, header.cells)))
            raise LocatedInputError(f"{path}, line {header.line}: there is no column {name!r}; {hint}")
    return header, delimiter_or_sheet


def _format_missing_column_hint(name: str, cells: list[str]) -> str:
    words = [word for cell in cells for word in cell.split()]
    if words and sum(map(is_number_like, words)) >= len(words) / 2:
        return "this line holds numbers, so the file has no header. Add a line of column names above it"
    if close_matches := difflib.get_close_matches(name, cells, 1):
        return f"did you mean {close_matches[0]!r}?"
    return f"its header has {', '.join(map(repr, cells[:30])) or 'no columns'}"


def _read_text_rows(path: Path, names: Sequence[str], decimal_comma: bool) -> tuple[Row, str, list[Row]]:
    """Return the header, the delimiter and the rows below the header."""
    lines = list(io.StringIO(read_text(path, limits.MAX_DATA_BYTES), newline=""))
    candidates = []
    for start in range(min(MAX_HEADER_LINES, len(lines))):
        text = "".join(line[:MAX_HEADER_CHARACTERS] for line in lines[start : start + MAX_HEADER_LINES])[
            :MAX_HEADER_CHARACTERS
        ]
        # NumPy writes its header as a comment.
        first_lines = list(io.StringIO(text.removeprefix("# "), newline="")) or [""]
        candidates += [
            (next(_split_rows(first_lines, start + 1, delimiter, path)), delimiter) for delimiter in DELIMITERS
        ]
    header, delimiter = _select_header(candidates, names, path)
    if decimal_comma and len(header.cells) == 1:
        # A file of one column has no delimiter, so its commas are decimal marks.
        delimiter = ";"
    return header, delimiter, list(_split_rows(lines[header.last_line :], header.last_line + 1, delimiter, path))


def _read_workbook_rows(path: Path, names: Sequence[str], sheet: str | None) -> tuple[Row, str, list[Row]]:
    """Return the header, an empty delimiter and the rows below the header."""
    workbook = Workbook(path)
    if sheet is not None and sheet not in workbook.sheet_names:
        raise LocatedInputError(
            f"{path} has no sheet {sheet!r}; its sheets are {', '.join(map(repr, workbook.sheet_names))}"
        )
    # A column may be named by a number, such as a year.
    candidates = [
        (Row(line, line, list(map(format_cell, cells))), name)
        for name in (workbook.sheet_names if sheet is None else [sheet])
        for line, cells in workbook.read_rows(name, MAX_HEADER_LINES).items()
    ]
    matching_sheets = list(dict.fromkeys(name for row, name in candidates if _count_matches(row, names) == len(names)))
    if len(matching_sheets) > 1:
        raise LocatedInputError(
            f"{path}: the sheets {', '.join(map(repr, matching_sheets))} all have these columns; "
            "set data.sheet, data.test_sheet or --sheet"
        )
    header, sheet = _select_header(candidates, names, path)
    rows = workbook.read_rows(sheet, column_count=header.width)
    return header, "", [Row(line, line, cells) for line, cells in rows.items() if line > header.line]


def _describe_length_mismatch(row: Row, width: int, is_first: bool) -> str:
    if is_first and len(row.cells) == width + 1:
        return (
            f"{len(row.cells)} fields, but the header has {width}. If the first are row names, as R writes them, add a "
            "name for them to the header; if a number holds a comma, put it in quotes"
        )
    return f"{len(row.cells)} fields, but the header has {width}; fix or remove the line"


def _check_no_commented_rows(rows: list[Row], path: Path) -> None:
    """Raise if only some rows start with "# ", since such a cell may be a label or a commented-out row."""
    commented = [row for row in rows if row.cells and str(row.cells[0]).startswith("# ")]
    if 0 < len(commented) < len(rows):
        raise LocatedInputError(
            f"{path}, line {commented[0].line}: this starts like a comment, but holds data; remove the line or its '#'"
        )


def _list_other_names(header: Row, names: Sequence[str], path: Path) -> list[str]:
    """Return the nonempty column names of ``header`` other than ``names``."""
    used_indices = [find_column_indices(name, header.cells)[0] for name in names]
    other_names = [str(cell) for index, cell in enumerate(header.cells) if cell != "" and index not in used_indices]
    for name, count in Counter(other_names).most_common(1):
        _check_name_unique(name, count, header, path)
    return other_names


def _check_formulas(cells: CellTable) -> None:
    for index, cell in enumerate(cell for row in cells.rows for cell in row):
        if isinstance(cell, UncomputedFormula):
            raise LocatedInputError(
                f"{cells.describe_cell(index)} is a formula without a stored value; "
                "open the workbook in a spreadsheet program "
                "and save it"
            )


def read_cells(
    path: Path,
    names: Sequence[str],
    sheet: str | None = None,
    include_other_columns: bool = False,
    *,
    keep_empty_rows: bool = False,
    decimal_comma: bool = False,
) -> tuple[CellTable, list[str]]:
    """Read the columns ``names``, and return them with notes on the lines that were left out.

    Args:
        path: A text file or a workbook.
        names: The columns to read.
        sheet: The sheet of a workbook.
        include_other_columns: Whether to put every other named column before ``names``.
        keep_empty_rows: Whether a row without values is a row of missing values, which keeps predictions aligned.
        decimal_comma: Whether the numbers are expected to have a decimal comma.
    """
    is_workbook = path.suffix.lower() in WORKBOOK_SUFFIXES
    header, delimiter, rows = (
        _read_workbook_rows(path, names, sheet) if is_workbook else _read_text_rows(path, names, decimal_comma)
    )
    if include_other_columns:
        names = [*_list_other_names(header, names, path), *names]
    indices = [find_column_indices(name, header.cells)[0] for name in names]
    width = header.width
    for row in rows:
        if row.last_line > row.line and _has_rows_within_quotes(row, delimiter, indices):
            raise LocatedInputError(
                f"{path}, line {row.line}: a quotation mark swallows the lines up to {row.last_line}; close or remove "
                f"it"
            )
    row_filter = RowFilter(header, indices, is_workbook, keep_empty_rows)
    rows, notes = row_filter.select_data_rows(rows)
    if not rows:
        raise LocatedInputError(f"{path} has no rows of data below its header, in line {header.line}")
    for row in rows:
        if not is_workbook and row.cells and (row.width > width or len(row.cells) < width):
            raise LocatedInputError(f"{path}, line {row.line}: {_describe_length_mismatch(row, width, row is rows[0])}")
    _check_no_commented_rows(rows, path)
    values = [[row.get_cell(index) for index in indices] for row in rows]
    cells = CellTable(path, list(names), [row.line for row in rows], values, delimiter == ";")
    _check_formulas(cells)
    return cells, [f"{path.name}: {note}" for note in notes]


def _has_rows_within_quotes(row: Row, delimiter: str, indices: Sequence[int]) -> bool:
    """Return whether a multiline cell of ``row`` contains data rows, which indicates an unclosed quotation mark."""
    inner_lines = [line for cell in row.cells for line in str(cell).splitlines()[1:]]
    for line in inner_lines:
        fields = [field.strip(' "') for field in line.split(None if delimiter == " " else delimiter)]
        # A column of text cannot tell rows from prose, but a line with the whole row's fields can.
        has_all_fields = len(fields) >= max(len(row.cells), max(indices) + 1, 2) and delimiter != " "
        are_numbers = [is_number_like(fields[index]) for index in indices if index < len(fields)]
        if len(are_numbers) == len(indices) and (all(are_numbers) or (has_all_fields and any(are_numbers))):
            return True
    return False
