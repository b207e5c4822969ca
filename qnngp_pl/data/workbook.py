"""The rows of an .xlsx workbook, streamed so that empty cells cost no memory."""

import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

from qnngp_pl import limits
from qnngp_pl.data.numbers import Cell
from qnngp_pl.exceptions import InputError
from qnngp_pl.utils.text_files import LocatedInputError, read_bytes

MAX_SHEET_ROWS = 2**20
"""The limit of the file format."""


class UncomputedFormula(str):
    """The text of a formula whose value the workbook does not store."""


class Workbook:
    """A workbook that is opened twice, since openpyxl reads either formulas or their stored values."""

    def __init__(self, path: Path) -> None:
        from openpyxl import load_workbook

        self._path = path
        content = read_bytes(path, limits.MAX_DATA_BYTES)
        with self._translate_errors(), zipfile.ZipFile(io.BytesIO(content)) as archive:
            unpacked_size = sum(member.file_size for member in archive.infolist())
            limits.check_limit(f"unpacked bytes of {path}", unpacked_size, limits.MAX_WORKBOOK_BYTES)
            self._values = load_workbook(io.BytesIO(content), read_only=True, data_only=True)
            self._formulas = load_workbook(io.BytesIO(content), read_only=True)
            # XlsxWriter stores 0 for each formula, and sets this flag. openpyxl's own attribute defaults to true.
            settings = b"".join(archive.read(name) for name in archive.namelist() if name.endswith("workbook.xml"))
            self._has_placeholder_zeros = re.search(rb'fullCalcOnLoad="(1|true)"', settings) is not None
        self.sheet_names = [sheet.title for sheet in self._values.worksheets]

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            with warnings.catch_warnings(action="ignore", category=UserWarning):  # about styles and extensions
                yield
        except InputError:
            raise
        except Exception as error:  # a damaged archive or sheet raises many kinds
            raise LocatedInputError(f"{self._path} is not a readable .xlsx workbook: {error}") from None

    def _convert_cell(self, stored: Any, source: Any) -> Cell:
        value = stored.value
        is_absent = value is None and stored.data_type != "str"
        if source.data_type == "f" and (is_absent or (value == 0 and self._has_placeholder_zeros)):
            return UncomputedFormula(getattr(source.value, "text", source.value))
        if isinstance(value, int | float) and not isinstance(value, bool):
            return float(value)
        return "" if value is None else str(value).strip()

    def read_rows(
        self, sheet_name: str, row_count: int = MAX_SHEET_ROWS, column_count: int | None = None
    ) -> dict[int, list[Cell]]:
        """Return the non-empty rows among the first ``row_count`` by line, cut to ``column_count`` cells."""
        sheets = self._values[sheet_name], self._formulas[sheet_name]
        rows = {}
        with self._translate_errors():
            for sheet in sheets:
                # The declared dimensions may be wrong, and each row would be padded to them.
                sheet.reset_dimensions()
            pairs = zip(*(sheet.iter_rows() for sheet in sheets), strict=True)
            for line, (stored, source) in enumerate(islice(pairs, row_count), 1):
                cells = list(map(self._convert_cell, stored[:column_count], source, strict=False))
                if cells.count("") < len(cells):
                    rows[line] = cells
        return rows
