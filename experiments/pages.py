"""Measured tables within Markdown pages, between the comments <!-- NAME --> and <!-- end -->."""

import re
from pathlib import Path

import pandas as pd


def format_markdown_tables(*tables: pd.DataFrame) -> str:
    """Return ``tables`` as Markdown, separated by blank lines."""

    def format_table(table: pd.DataFrame) -> str:
        rows = [table.columns, ["---"] * table.shape[1], *table.itertuples(False, None)]
        return "".join("| " + " | ".join(map(str, row)) + " |\n" for row in rows)

    return "\n".join(map(format_table, tables))


def build_block_pattern(name: str) -> re.Pattern[str]:
    """Return the pattern that matches the text between the marker ``name`` and the next end marker."""
    return re.compile(rf"(?<=<!-- {name} -->\n).*?(?=<!-- end -->)", re.DOTALL)


def rewrite_block(page: Path, name: str, text: str) -> None:
    # An empty block would match a second time, up to the end of the next block.
    """Replace the block ``name`` in the file ``page`` with ``text``."""
    page.write_text(
        build_block_pattern(name).sub(lambda _: text, page.read_text(encoding="utf-8"), count=1), encoding="utf-8"
    )
