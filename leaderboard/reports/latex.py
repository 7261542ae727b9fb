"""Rendering tables as LaTeX, for a paper."""

import re
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import NamedTuple

from vadbench.errors import InputError
from vadbench.leaderboard.reports.formats import FormattedTable, render_inline_code

ESCAPE_TABLE = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "|": r"\textbar{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "[": "{[}",
        "]": "{]}",
        "*": "{*}",
        "±": r"$\pm$",
        "≈": r"$\approx$",
        "Δ": r"$\Delta$",
    }
)
WHITESPACE_PATTERN = re.compile(r"\s+")
MINUS_SIGN_PATTERN = re.compile(r"(?<![^ (])-(?=\d)")
LAST_LATIN_CHARACTER = "\u017f"  # the end of Latin Extended-A, which pdfLaTeX supports
MIN_SCALED_COLUMN_COUNT = 6  # a table with at least this many columns is scaled to the line width
LABEL_PATTERN = re.compile(r"[A-Za-z0-9:._+/-]+")
DIRECTION_ARROWS = {"max": r" $\uparrow$", "min": r" $\downarrow$", None: ""}
# Widths in digits of a 10 pt font: one column of a two-column paper, the text of `article`, and the column padding.
COLUMN_WIDTH = 46
PAGE_WIDTH = 68
PADDING_WIDTH = 2.4


class Column(NamedTuple):
    """A column of plain-text cells below the heading `group`. `best` is "max", "min" or None."""

    group: str
    heading: str
    best: str | None
    cells: list[str]
    is_bold: list[bool]


def format_document(tables: Iterable[FormattedTable], legends: Iterable[str]) -> str:
    """Return a fragment for `\\input`, with one `table*` environment for each table, followed by the legends."""
    body = "\n".join([*map(_format_table, tables), *map(_format_legend, legends)])
    return _prepend_comments(r"Made by vadbench leaderboard. It needs \usepackage{booktabs,graphicx}.", body)


def format_grouped_table(
    row_names: Sequence[str], columns: Sequence[Column], caption: str, label: str, suites: Sequence[str]
) -> str:
    """Return one table whose adjacent columns of a group share a heading. It is scaled down if it is too wide.

    Raises:
        InputError: If `label` has a character that is not safe in `\\label`.
    """
    if not LABEL_PATTERN.fullmatch(label):
        raise InputError(f"--label may contain only ASCII letters, digits and : . _ + / -, got {label!r}")
    has_subheadings = len({column.heading for column in columns}) > 1
    body_columns = [list(map(_escape_text, row_names)), *map(_format_cells, columns)]
    lines = [
        rf"\begin{{tabular}}{{l{'c' * len(columns)}}}",
        r"\toprule",
        *_format_header(columns, has_subheadings),
        r"\midrule",
        *map(_join_cells, zip(*body_columns, strict=True)),
        r"\bottomrule",
        r"\end{tabular}",
    ]
    tabular = "\n".join(lines)
    texts = [[column.heading if has_subheadings else column.group, *column.cells] for column in columns]
    width = sum(max(map(len, column_texts)) + PADDING_WIDTH for column_texts in [row_names, *texts])
    packages = "booktabs"
    if width > PAGE_WIDTH:
        tabular = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%" + f"\n{tabular}}}"
        packages += ",graphicx"
    environment = "table*" if width > COLUMN_WIDTH else "table"
    lines = [
        rf"\begin{{{environment}}}[t]",
        r"\centering",
        rf"\caption{{{_format_prose(caption)}}}",
        rf"\label{{{label}}}",
        r"\smallskip",
        tabular,
        rf"\end{{{environment}}}",
    ]
    comment = rf"Runs of the suite {_escape_text(', '.join(suites))}. It needs \usepackage{{{packages}}}."
    return _prepend_comments(comment, "\n".join(lines))


def _format_header(columns: Sequence[Column], has_subheadings: bool) -> list[str]:
    if not has_subheadings:
        return [_join_cells(["Method", *(_escape_text(column.group) for column in columns)])]
    group_cells = []
    rules = []
    first_column = 2  # LaTeX counts from 1, and the names come first
    for group, group_columns in groupby(columns, key=lambda column: column.group):
        column_count = len(list(group_columns))
        group_cells.append(rf"\multicolumn{{{column_count}}}{{c}}{{{_escape_text(group)}}}")
        rules.append(rf"\cmidrule(lr){{{first_column}-{first_column + column_count - 1}}}")
        first_column += column_count
    headings = [_escape_text(column.heading) + DIRECTION_ARROWS[column.best] for column in columns]
    return [_join_cells(["", *group_cells]), " ".join(rules), _join_cells(["Method", *headings])]


def _format_cells(column: Column) -> list[str]:
    return [
        rf"\textbf{{{_escape_text(cell)}}}" if is_bold else _escape_text(cell)
        for cell, is_bold in zip(column.cells, column.is_bold, strict=True)
    ]


def _prepend_comments(first_comment: str, body: str) -> str:
    comments = [f"% {first_comment}"]
    if any(character.isalpha() and character > LAST_LATIN_CHARACTER for character in set(body)):
        comments.append("% Some names are not in Latin letters: use XeLaTeX or LuaLaTeX, with a font that has them.")
    return "\n".join([*comments, body])


def _format_table(table: FormattedTable) -> str:
    headings = [_format_prose(heading) for heading in table.rows[0]]
    alignment = "l" + "r" * (len(headings) - 1)
    tabular = "\n".join(
        [
            rf"\begin{{tabular}}{{{alignment}}}",
            r"\toprule",
            _join_cells(headings),
            r"\midrule",
            *(_join_cells(map(_escape_text, row.values())) for row in table.rows),
            r"\bottomrule",
            r"\end{tabular}",
        ]
    )
    if len(headings) >= MIN_SCALED_COLUMN_COUNT:
        tabular = "\\resizebox{\\linewidth}{!}{%\n" + tabular + "}"
    caption = ". ".join([_escape_text(table.title), *map(_format_prose, table.notes)])
    return "\n".join([r"\begin{table*}", r"\centering", rf"\caption{{{caption}.}}", tabular, r"\end{table*}", ""])


def _join_cells(cells: Iterable[str]) -> str:
    return " & ".join(cells) + r" \\"


def _format_legend(legend: str) -> str:
    return rf"\par{{\footnotesize {_format_prose(legend)}\par}}"


def _escape_text(text: str) -> str:
    escaped_text = WHITESPACE_PATTERN.sub(" ", text).translate(ESCAPE_TABLE)
    # The empty group prevents the ligature that turns "--" into a dash.
    return MINUS_SIGN_PATTERN.sub("$-$", escaped_text).replace("--", "-{}-")


def _format_prose(text: str) -> str:
    return render_inline_code(text, _escape_text, lambda code: rf"\texttt{{{_escape_text(code)}}}")
