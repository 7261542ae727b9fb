"""Parsing of CSV files as people and spreadsheets save them."""

import csv
import io
import re
from collections.abc import Collection, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

from vadbench.datamodules.formats.csv_header import (
    MAX_HEADER_LINE_NUMBER,
    NUMBER_PATTERN,
    CsvSchema,
    create_line_error,
    find_header,
    normalize_column_name,
    split_line,
    strip_cells,
)
from vadbench.datamodules.formats.text import read_text
from vadbench.errors import InputError

FORMULA_PATTERN = re.compile(r"[\s']*[-=+@]")
SPREADSHEET_ERROR_PATTERN = re.compile(r"#N/A|#[A-Z/0]+[!?]")
NUMBER_OR_TIME_PATTERN = re.compile(r"[-+]?[0-9][0-9:]*(?:[.,][0-9]*)?(?:[eE][-+]?[0-9]+| ?s)?")
THOUSANDS_PATTERN = re.compile(r"[-+]?[1-9][0-9]{0,2},[0-9]{3}")
# A table of floats stores 12 as 12.0, 12.000000 or 1.2e+01, but 1.000 may be one thousand.
FLOAT_INDEX_PATTERN = re.compile(r"\+?[0-9]+(?:[.,](?:0{1,2}|0{4,})|(?:[.,][0-9]+)?[eE]\+?[0-9]+)?")
MAX_FRAME_INDEX = 10**12
UNCLOSED_QUOTE_MESSAGE = 'a cell opens a quote (") that is not closed in this row; close it or remove it'


class CsvTable:
    """The columns of `schema` in a file, in any order and letter case, below any title and among empty rows.

    Attributes:
        columns: The layout of the schema that the file has.
    """

    def __init__(self, path: Path, schema: CsvSchema) -> None:
        self.path = path
        self._text = read_text(path)
        self._placeholder = schema.placeholder
        self._decimal_mark: str | None = None
        if schema.positional_columns and not self._text.strip():  # an empty file is a table without rows
            self._text = ",".join(schema.layouts[0])
        first_lines = self._text.split("\n", MAX_HEADER_LINE_NUMBER)[:MAX_HEADER_LINE_NUMBER]
        self.header = find_header(path, first_lines, schema)
        self.columns = list(self.header.column_indices)
        for line_number, line in enumerate(first_lines[: self.header.line_count], 1):
            if not line.startswith("#") and self._is_data_row(line):
                raise self.create_error(line_number, "this row is above the header; move the header to the top")

    def iterate_rows(
        self, video_names: Collection[str] = (), extra_indices: Sequence[int] = ()
    ) -> Iterator[tuple[int, list[str]]]:
        """Yield each data row's line number and its cells, in the order of `columns`.

        Args:
            video_names: A row that starts with one of these is data, even if it starts with the comment sign.
            extra_indices: The indices in `header.names` of other columns, whose cells are appended.
        """
        data_prefixes = tuple(name.strip().lower() for name in video_names if name.strip().startswith("#"))
        indices = [*self.header.column_indices.values(), *extra_indices]
        header_names = self.header.names
        first_header_cell = self.header.first_cell.lower()
        for line_number, cells in self._iterate_records():
            first_cell = cells[0]
            is_comment = first_cell.startswith("#") and not SPREADSHEET_ERROR_PATTERN.fullmatch(first_cell)
            if is_comment and not first_cell.lower().startswith(data_prefixes):
                continue
            if first_cell.lower() == first_header_cell and list(map(normalize_column_name, cells)) == header_names:
                continue  # concatenated files repeat the header
            if len(cells) != len(header_names):
                if any(cell != self._placeholder for cell in cells[len(header_names) :]):
                    raise self.create_error(
                        line_number,
                        f"{len(cells)} cells where the file has {len(header_names)} columns. Quote a cell that "
                        "contains the separator. With a decimal comma, separate the columns with semicolons",
                    )
                cells += [""] * (len(header_names) - len(cells))
            yield line_number, [cells[index] for index in indices]

    def parse_number(self, line_number: int, cell: str) -> float | None:
        """Return the value of `cell`, or None if it is not a number. A file must use only one decimal mark."""
        text = cell.replace("\N{MINUS SIGN}", "-")
        if not NUMBER_PATTERN.fullmatch(text):
            return None
        if "," in text:
            if self.header.separator == "," and THOUSANDS_PATTERN.fullmatch(text):
                raise self.create_error(
                    line_number, f"{cell!r} is ambiguous: write a decimal point, and no thousands separator"
                )
            decimal_mark = ","
        elif "." in text:
            decimal_mark = "."
        else:
            return float(text)
        if self._decimal_mark not in (None, decimal_mark):
            raise self.create_error(
                line_number, f"{cell!r} is ambiguous: earlier numbers have the decimal mark {self._decimal_mark!r}"
            )
        self._decimal_mark = decimal_mark
        return float(text.replace(",", "."))

    def create_error(self, line_number: int, message: str) -> InputError:
        return create_line_error(self.path, line_number, message)

    def _iterate_records(self) -> Iterator[tuple[int, list[str]]]:
        """Yield the first line number and the stripped cells of each non-empty record below the header."""
        separator = self.header.separator
        text = self._text.replace("\t", " ") if separator == " " else self._text
        header_line_count = self.header.line_count
        line_count = text.count("\n") + (0 if text.endswith("\n") else 1)
        # Only a record with an unclosed quote extends into the appended empty line.
        lines = chain(islice(io.StringIO(text), header_line_count, None), ["\n"])
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        line_number = header_line_count + 1
        try:
            for row in reader:
                last_line_number = header_line_count + reader.line_num
                if last_line_number > line_number and (last_line_number > line_count or self._contains_data_row(row)):
                    raise self.create_error(line_number, UNCLOSED_QUOTE_MESSAGE)
                if cells := strip_cells(row):
                    yield line_number, cells
                line_number = last_line_number + 1
        except csv.Error as error:
            raise self.create_error(line_number, f"{error}; check this row for an unclosed quote") from error

    def _contains_data_row(self, row: Sequence[str]) -> bool:
        """Return True if a multi-line cell contains a data row, which happens between two unmatched quotes."""
        for column_index, cell in enumerate(row):
            aligned_cell = self.header.separator * column_index + cell
            if "\n" in cell and any(self._is_data_row(line) for line in aligned_cell.split("\n")):
                return True
        return False

    def _is_data_row(self, line: str) -> bool:
        """Return True if `line` has a number or a time in two or more of the required columns."""
        cells = split_line(line, self.header.separator)
        required_cells = [cells[index] for index in self.header.column_indices.values() if index < len(cells)]
        return sum(NUMBER_OR_TIME_PATTERN.fullmatch(cell) is not None for cell in required_cells) >= 2


def parse_frame_index(cell: str) -> int | None:
    """Return the non-negative integer in `cell`, or None if it holds anything else."""
    if not ((cell.isascii() and cell.isdigit()) or FLOAT_INDEX_PATTERN.fullmatch(cell)):
        return None
    value = float(cell.replace(",", "."))
    return int(value) if value <= MAX_FRAME_INDEX and value.is_integer() else None


def escape_formula(cell: str) -> str:
    """Prefix an apostrophe to a cell that a spreadsheet would evaluate as a formula."""
    if not FORMULA_PATTERN.match(cell) or cell == "-inf" or NUMBER_PATTERN.fullmatch(cell):
        return cell
    return f"'{cell}"
