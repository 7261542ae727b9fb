"""The results of a profiling command: numeric measurements, and the table that is formatted from them."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, Protocol, Self

from pydantic import JsonValue, TypeAdapter

from vadbench.benchmarks.output_files import ensure_replaceable, is_json_of_model
from vadbench.filesystem import ensure_writable, write_text
from vadbench.leaderboard.records import format_json
from vadbench.leaderboard.reports.formats import TableRow
from vadbench.leaderboard.reports.measurements import Measurements


class Measurement(Protocol):
    """A dataclass of unrounded values for one table row."""

    def format_row(self) -> TableRow: ...


class ProfilingReport(Measurements):
    """A formatted table with the values of each row. Files of release 0.3.0 and earlier have only the table."""

    measurements: list[dict[str, JsonValue]] = []  # noqa: RUF012, pydantic copies the default

    @classmethod
    def from_measurements(cls, measurements: Sequence[Measurement], note: str) -> Self:
        return cls(
            lines=[measurement.format_row() for measurement in measurements],
            note=note,
            measurements=TypeAdapter(list[Any]).dump_python(list(measurements), mode="json"),
        )


def validate_report_path(output_path: Path) -> None:
    """Raise `InputError` unless `output_path` is writable, and is new or an earlier report."""
    ensure_replaceable(output_path, partial(is_json_of_model, ProfilingReport))
    ensure_writable(output_path.parent)


def write_report(report: ProfilingReport, output_path: Path) -> None:
    validate_report_path(output_path)  # a file may have appeared during the measurement
    write_text(output_path, format_json(report))
