"""`vadbench check-alarms`."""

from pathlib import Path

from vadbench.benchmarks.overrides import parse_override
from vadbench.benchmarks.profiling.alarms import measure_alarms
from vadbench.benchmarks.profiling.report import validate_report_path, write_report


def run_check_alarms(
    *,
    dataset_names: list[str],
    method_name: str,
    overrides: list[str],
    data_directory: Path | None,
    output_path: Path | None,
) -> None:
    """Print the detected events and the false alarms of a camera model on each dataset."""
    if output_path is not None:
        validate_report_path(output_path)
    options = dict(parse_override("--set", override) for override in overrides)
    report = measure_alarms(method_name, options, dataset_names, data_directory)
    print(report.format_markdown())
    if output_path is not None:
        write_report(report, output_path)
