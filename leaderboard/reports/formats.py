"""A table of formatted cells, before it is rendered as Markdown, LaTeX or HTML. This module imports no pandas."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from vadbench.leaderboard.records import RunRecord

EMPTY_CELL = "-"
NOT_RUN = "not run"
INLINE_CODE_PATTERN = re.compile(r"`([\w ./:+-]+)`")
TableRow = dict[str, str]  # cells by heading
type TableColumns = dict[str, list[str]]  # the cells of each column, by heading


@dataclass(frozen=True)
class FormattedTable:
    """A table of plain text. In headings and notes, but not in cells, `backticks` mark inline code.

    Attributes:
        title: The caption.
        rows: The cells of each row, by heading.
        notes: Sentences below the table, without a final period.
        records: The records that each row summarizes, if there are any.
    """

    title: str
    rows: list[TableRow]
    notes: Sequence[str] = ()
    records: Sequence[Sequence[RunRecord]] = ()


def transpose_columns(columns: Mapping[str, Iterable[str]]) -> list[TableRow]:
    """Convert columns of equal length to rows."""
    return [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]


def render_inline_code(text: str, render_plain: Callable[[str], str], render_code: Callable[[str], str]) -> str:
    """Apply `render_code` to the spans of `text` between backticks, and `render_plain` to the others."""
    spans = INLINE_CODE_PATTERN.split(text)
    return "".join(render_code(span) if index % 2 else render_plain(span) for index, span in enumerate(spans))
