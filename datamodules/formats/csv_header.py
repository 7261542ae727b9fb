"""Detection of a CSV file's separator and header, and of the columns that the header names."""

import csv
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from vadbench.errors import InputError

MAX_HEADER_LINE_NUMBER = 50
SEPARATORS = ";\t|, "  # by priority: a comma may also be a decimal mark
NUMBER_PATTERN = re.compile(r"[-+]?(?:[0-9]+[.,]?[0-9]*|[.,][0-9]+)(?:[eE][-+]?[0-9]+)?")
MIN_UNKNOWN_HEADER_CELL_COUNT = 4  # a line with fewer cells is a title


@dataclass(frozen=True)
class CsvSchema:
    """The columns of a file format.

    Attributes:
        layouts: The alternative lists of required columns. The first one that the header satisfies is used.
        aliases: Each column's other names, by priority, in the form that `normalize_column_name` returns.
        positional_columns: The columns of a file without a header. If empty, a header is required.
        header_description: The expected header, for error messages. Defaults to the first layout.
        placeholder: The value of an unused column, which a row may have beyond the last column of the header.
    """

    layouts: Sequence[Sequence[str]]
    aliases: Mapping[str, Sequence[str]] = field(default_factory=dict)
    positional_columns: Sequence[str] = ()
    header_description: str = ""
    placeholder: str = ""

    def describe_header(self) -> str:
        return self.header_description or ",".join(self.layouts[0])

    def find_column_name(self, column: str, header_names: Sequence[str]) -> str | None:
        """Return the name under which `column` appears in `header_names`, if it does."""
        return next((name for name in (column, *self.aliases.get(column, ())) if name in header_names), None)


@dataclass(frozen=True)
class CsvHeader:
    line_count: int  # of the lines above the first data row
    separator: str
    names: list[str]  # normalized, one for each column of the file
    column_indices: dict[str, int]  # of the required columns, in the order of their layout
    first_cell: str = ""  # as written in the file


def create_line_error(path: Path, line_number: int, message: str) -> InputError:
    return InputError(f"{path}, line {line_number}: {message}")


def normalize_column_name(name: str) -> str:
    """Convert a column name to snake case: "Start (s)" gives "start_s"."""
    return re.sub(r"[\W_]+", "_", name.casefold()).strip("_")


def strip_cells(row: Sequence[str]) -> list[str]:
    """Remove the whitespace around each cell, and the empty cells at the end of the row."""
    cells = list(map(str.strip, row))
    while cells and not cells[-1]:
        cells.pop()
    return cells


def split_line(line: str, separator: str) -> list[str]:
    """Return the stripped cells of a single line."""
    if separator == " ":
        line = line.replace("\t", " ")
    reader = csv.reader([line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True)
    return strip_cells(next(reader, []))


def find_header(path: Path, lines: Sequence[str], schema: CsvSchema) -> CsvHeader:
    """Return the header among the first `lines` of the file, or the positional one if the schema allows that."""
    for line_index, line in enumerate(lines):
        if header := _parse_header(path, line_index, line, schema):
            return header
        if schema.positional_columns and (header := _create_positional_header(line_index, line, schema)):
            _reject_unknown_header(path, lines[:line_index], header, schema)
            return header
    line_type = "row" if schema.positional_columns else "header"
    raise InputError(
        f"{path} has no {line_type} with the required columns in its first {MAX_HEADER_LINE_NUMBER} lines. "
        f"It must be CSV text, and needs the header {schema.describe_header()}"
    )


def _parse_header(path: Path, line_index: int, line: str, schema: CsvSchema) -> CsvHeader | None:
    for separator in SEPARATORS:
        cells = split_line(line.lstrip("#"), separator)
        names = [normalize_column_name(cell) for cell in cells]
        for layout in schema.layouts:
            matched_names = [name for column in layout if (name := schema.find_column_name(column, names))]
            if len(matched_names) < len(layout):
                continue
            for name in matched_names:
                if names.count(name) > 1:
                    raise create_line_error(path, line_index + 1, f"the header has the column {name!r} twice")
            column_indices = dict(zip(layout, map(names.index, matched_names), strict=True))
            return CsvHeader(line_index + 1, separator, names, column_indices, cells[0])
    return None


def _create_positional_header(line_index: int, line: str, schema: CsvSchema) -> CsvHeader | None:
    """Return the header of a file whose first data row is `line`, or None if `line` is not a row of numbers."""
    if line.startswith("#"):
        return None
    numeric_masks = {
        separator: [NUMBER_PATTERN.fullmatch(cell) is not None for cell in split_line(line, separator)]
        for separator in SEPARATORS
    }
    separator = max(SEPARATORS, key=lambda separator: sum(numeric_masks[separator]))
    numeric_mask = numeric_masks[separator]
    columns = list(schema.positional_columns)
    if numeric_mask[:2] != [True, True] and sum(numeric_mask) <= len(columns) / 2:
        return None
    names = columns + [""] * (len(numeric_mask) - len(columns))
    layout = next(layout for layout in schema.layouts if set(layout) <= set(columns))
    return CsvHeader(line_index, separator, names, {column: columns.index(column) for column in layout})


def _reject_unknown_header(path: Path, title_lines: Sequence[str], header: CsvHeader, schema: CsvSchema) -> None:
    """Raise if a line above the data is a header that matches no layout, since its columns may mean anything."""
    for line_number, line in enumerate(title_lines, 1):
        for separator in SEPARATORS:
            names = [normalize_column_name(cell) for cell in split_line(line.lstrip("#"), separator)]
            if len(names) < MIN_UNKNOWN_HEADER_CELL_COUNT:
                continue
            recognized_count = sum(
                schema.find_column_name(column, names) is not None for column in schema.positional_columns
            )
            is_prose = separator == " " or line.startswith("#")
            has_data_width = len(names) == len(header.names)
            if recognized_count > 1 or (separator == header.separator and (has_data_width or not is_prose)):
                raise create_line_error(
                    path,
                    line_number,
                    f"the header {line.strip()[:200]!r} is not recognized. Name the columns {schema.describe_header()}"
                    f", or remove the header if they are {','.join(schema.positional_columns)} in that order",
                )
