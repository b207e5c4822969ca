"""Escaping and formatting of user text for terminals, plots and spreadsheets."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pandas import DataFrame

_CONTROL_CHARACTER_PATTERN = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
"""Control characters, bidirectional overrides, and surrogates, which cannot be encoded."""

_NON_FORMULA_PATTERN = re.compile(r"[-+](\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|[-+]+", re.ASCII)
"""A signed number, or signs alone. A spreadsheet evaluates neither."""

MAX_LABEL_LENGTH = 60
"""The maximum length of an axis label, in characters."""


def escape_control_characters(text: object) -> str:
    """Return ``text`` with control characters, which a terminal would interpret, as escape sequences."""
    return _CONTROL_CHARACTER_PATTERN.sub(lambda control: control[0].encode("unicode_escape").decode(), str(text))


def format_plot_label(text: object) -> str:
    """Truncate ``text`` and escape its dollar signs, which Matplotlib parses as math delimiters."""
    label = " ".join(escape_control_characters(text).split())
    if len(label) > MAX_LABEL_LENGTH:
        label = label[: MAX_LABEL_LENGTH - 3] + "..."
    return label.replace("$", r"\$")


def escape_formula(value: object) -> object:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""
    if not isinstance(value, str) or _NON_FORMULA_PATTERN.fullmatch(value):
        return value
    return f"'{value}" if value.lstrip().startswith(("=", "+", "-", "@")) else value


def format_count(value: float) -> str:
    """Format ``value`` with thousands separators, or in scientific notation from 1e10."""
    return f"{value:,.0f}" if abs(value) < 1e10 else f"{value:.2e}"


def format_csv(table: DataFrame) -> str:
    """Format ``table`` as CSV, escaping text that a spreadsheet would evaluate as a formula."""
    return table.map(escape_formula).rename(columns=escape_formula).to_csv(index=False)


def format_names(names: Sequence[str], max_count: int = 12) -> str:
    """Join the first ``max_count`` of ``names``, quoted, with an ellipsis for the rest."""
    return ", ".join(map(repr, names[:max_count])) + (", ..." if len(names) > max_count else "")
