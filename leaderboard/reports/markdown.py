"""Rendering tables as Markdown, with aligned columns so that they are also readable in a terminal."""

import re
from collections.abc import Sequence

from vadbench.leaderboard.reports.formats import FormattedTable, TableRow, render_inline_code

WHITESPACE_PATTERN = re.compile(r"\s+")
ESCAPE_TABLE = str.maketrans({character: f"\\{character}" for character in "\\`*_[]<>|&"})
MIN_COLUMN_WIDTH = 3


def escape_text(text: str) -> str:
    """Escape Markdown and HTML syntax, and replace each run of whitespace by one space."""
    return WHITESPACE_PATTERN.sub(" ", text).translate(ESCAPE_TABLE)


def format_prose(text: str) -> str:
    """Escape `text`, except for its inline code."""
    return render_inline_code(text, escape_text, "`{}`".format)


def format_table(rows: Sequence[TableRow]) -> str:
    """Render at least one row of plain-text cells. The keys of the first row are the headings."""
    columns = []
    for heading in rows[0]:
        header_cell = format_prose(heading)
        cells = [escape_text(row[heading]) for row in rows]
        width = max(MIN_COLUMN_WIDTH, len(header_cell), *map(len, cells))
        columns.append([cell.ljust(width) for cell in (header_cell, "-" * width, *cells)])
    return "\n".join(f"| {' | '.join(cells)} |" for cells in zip(*columns, strict=True))


def format_section(table: FormattedTable) -> str:
    """Render a table with its title as a heading and its notes as a list."""
    paragraphs = [f"## {escape_text(table.title)}", format_table(table.rows)]
    if table.notes:
        paragraphs.append("\n".join(f"- {format_prose(note)}" for note in table.notes))
    return "\n\n".join(paragraphs)
