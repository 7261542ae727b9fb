"""`vadbench check-size`."""

from pathlib import Path

from vadbench.benchmarks.profiling.large_dataset import create_size_report, measure_job_sizes, select_size_jobs
from vadbench.benchmarks.profiling.report import validate_report_path, write_report
from vadbench.errors import InputError

MAX_MEMORY_MEGABYTES = 4000


def run_check_size(
    *, suite_name: str, method_names: list[str] | None, dataset_name: str, fraction: float, output_path: Path | None
) -> None:
    """Print each method's time, peak memory and cache size, and fail if one reaches `MAX_MEMORY_MEGABYTES`."""
    if not 0 < fraction <= 1:
        raise InputError(f"--fraction must be more than 0 and at most 1, got {fraction:g}")
    if output_path is not None:
        validate_report_path(output_path)
    jobs = select_size_jobs(suite_name, method_names, dataset_name)
    measurements = measure_job_sizes(jobs, fraction)
    report = create_size_report(measurements, jobs[0], fraction)
    print(report.format_markdown())
    if output_path is not None:
        write_report(report, output_path)
    oversized_rows = [
        measurement.method for measurement in measurements if measurement.peak_memory_mb >= MAX_MEMORY_MEGABYTES
    ]
    if oversized_rows:
        raise InputError(f"more than {MAX_MEMORY_MEGABYTES:,} MB are needed by {', '.join(oversized_rows)}")
