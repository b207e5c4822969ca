"""Dates as numbers of years, such as 1999.5. All years count as equally long, so equal times stay equally far apart.

pandas parses a whole column by one strict format, from the candidates listed here.
"""

import re
from collections.abc import Sequence

import numpy as np

from qnngp_pl.data.numbers import CellTable, format_cell
from qnngp_pl.utils.text_files import LocatedInputError

YEAR_MILLISECONDS = 365.2425 * 86_400_000
EPOCH_YEAR = 1970
"""The year of NumPy's epoch."""

ISO_FORMAT = "ISO8601"

_DATE_FORMATS = [
    template.replace("%Y", year)
    for template in (
        *(separator.join(fields) for separator in "/.-" for fields in (("%d", "%m", "%Y"), ("%m", "%d", "%Y"))),
        *("%d-%b-%Y", "%d-%B-%Y", "%d %b %Y", "%d %B %Y", "%d%b%Y", "%b-%Y"),
        *("%b %d, %Y", "%B %d, %Y", "%b %d %Y", "%B %d %Y", "%A, %B %d, %Y", "%A, %d %B %Y", "%a, %d %b %Y"),
    )
    for year in ("%Y", "%y")
] + ["%y-%m-%d", "%Y-%m-%d", "%Y/%m/%d", "%Y-%b-%d", "%b %Y", "%B %Y", "%m/%Y"]

_TIME_FORMATS = [
    template.replace("%M", minutes) + zone
    for template in ("%H:%M", "%I:%M %p", "%I:%M%p")
    for minutes in ("%M", "%M:%S", "%M:%S.%f")
    for zone in ("", "%z", " %z")
]

_IGNORED_TEXT_PATTERN = re.compile(r" ?(UTC|GMT)$|(?<=[a-z]{3})\.|(?<=sep)t\b\.?", re.IGNORECASE)
"""The default time zone, and the endings of abbreviated months that %b does not match."""

_MONTH_NAME_PATTERN = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE_PATTERN = re.compile(
    rf"([a-z]+, )?(\d+[-/:]\d|\d+\.\d\d?\.\d|(\d+[ -]?)?{_MONTH_NAME_PATTERN}[ -]?\d)", re.IGNORECASE
)

AMBIGUOUS_YEAR_RANGE = (2050, 2069)
"""The half-open range of years that pandas parses from two digits and that spreadsheets put a century earlier."""


def is_date_like(cell: object) -> bool:
    """Return whether ``cell`` has the shape of a date or a time. It may still be invalid."""
    return isinstance(cell, str) and _DATE_PATTERN.match(cell) is not None


def _parse_years(texts: Sequence[str], date_format: str, exact: bool = True) -> np.ndarray:
    """Parse ``texts`` as years in UTC, with NaN for those that do not match ``date_format``."""
    import pandas as pd

    options = {} if exact else {"exact": False}  # pandas rejects this option with ISO 8601
    times = pd.to_datetime(list(texts), format=date_format, errors="coerce", utc=True, **options)
    naive_times = times.as_unit("ms").tz_localize(None).to_numpy()
    return EPOCH_YEAR + (naive_times - np.datetime64(0, "ms")) / np.timedelta64(1, "ms") / YEAR_MILLISECONDS


def _normalize_texts(column: CellTable) -> list[str]:
    """Return the cells as pandas should parse them. It would accept "now" and 2024.5, so those become empty."""
    texts = (" ".join(format_cell(cell).split()) for (cell,) in column.rows)
    return [_IGNORED_TEXT_PATTERN.sub("", text) if is_date_like(text) else "" for text in texts]


def _find_formats(text: str) -> list[str]:
    """Return the candidate formats that match ``text``."""

    def is_match(date_format: str, exact: bool = True) -> bool:
        return not np.isnan(_parse_years([text], date_format, exact)[0])

    if not text:
        return []
    if is_match(ISO_FORMAT):
        return [ISO_FORMAT]
    if ":" not in text:
        return list(filter(is_match, _DATE_FORMATS))
    prefixes = [date + separator for date in _DATE_FORMATS for separator in (" ", ", ")]
    prefixes = ["", *(prefix for prefix in prefixes if is_match(prefix, exact=False))]
    return [prefix + time for prefix in prefixes for time in _TIME_FORMATS if is_match(prefix + time)]


def is_date_column(column: CellTable) -> bool:
    """Return whether most cells of ``column`` are dates in one format."""
    texts = _normalize_texts(column)
    if 2 * sum(map(bool, texts)) <= len(texts):
        return False
    formats = dict.fromkeys(_find_formats(texts[0]) + _find_formats(texts[len(texts) // 2]))
    return any(np.isfinite(_parse_years(texts, date_format)).mean() > 0.5 for date_format in formats)


def is_day_first(date_format: str) -> bool | None:
    """Return whether the day precedes a numeric month, or None if ``date_format`` starts with neither."""
    return {"%d%m": True, "%m%d": False}.get(date_format[:2] + date_format[3:5])


def parse_column(column: CellTable, day_first: bool | None) -> dict[str, np.ndarray]:
    """Return the years of ``column`` under each format that matches all cells and does not contradict ``day_first``."""
    texts = _normalize_texts(column)
    formats = _find_formats(texts[0])
    if day_first is not None:
        formats = [name for name in formats if is_day_first(name) in (None, day_first) and not name.startswith("%y")]
    candidates = {date_format: _parse_years(texts, date_format) for date_format in formats}
    complete = {date_format: years for date_format, years in candidates.items() if np.isfinite(years).all()}
    if not complete:
        row_index = max((int(np.isnan(years).argmax()) for years in candidates.values()), default=0)
        order = "" if day_first is None else f", with the {'day' if day_first else 'month'} first"
        raise LocatedInputError(
            f"{column.describe_cell(row_index)} is not a date like the rest{order}; write it as 2024-01-31, "
            "or remove the row"
        )
    return complete


def select_format(column: CellTable, candidates: dict[str, np.ndarray]) -> str:
    """Return the format of ``column`` among ``candidates``, or raise if they give different dates."""
    # Dates with periods have the day first wherever they are the convention.
    formats = [date_format for date_format in candidates if date_format.startswith("%d.")] or list(candidates)
    years = candidates[formats[0]]
    for other_format in formats[1:]:
        is_different = years != candidates[other_format]
        if is_different.any():
            row_index = int(is_different.argmax())
            raise LocatedInputError(
                f"{column.describe_cell(row_index)} could have its day or its month first; set data.day_first, "
                "or write 2024-01-31"
            )
    if "%y" in formats[0]:
        calendar_years = np.array([int(text[:4]) for text in format_dates(years)])
        is_ambiguous = np.isin(calendar_years, range(*AMBIGUOUS_YEAR_RANGE))
        if is_ambiguous.any():
            row_index = int(is_ambiguous.argmax())
            year = calendar_years[row_index]
            raise LocatedInputError(
                f"{column.describe_cell(row_index)} could be in {year - 100} or {year}; write years with four digits"
            )
    return formats[0]


def format_dates(years: np.ndarray) -> list[str]:
    """Format ``years`` as ISO 8601, from which ``parse_column`` gives the same years again."""
    times = np.round((years - EPOCH_YEAR) * YEAR_MILLISECONDS).astype(np.int64).astype("datetime64[ms]")
    return np.datetime_as_string(times, unit="auto").tolist()
