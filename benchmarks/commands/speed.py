"""`vadbench speed`."""

from pathlib import Path

from vadbench.benchmarks.arguments.common import DEFAULT_CAMERA_METHOD
from vadbench.benchmarks.data_config import DataConfig
from vadbench.benchmarks.jobs import Job, expand_suite
from vadbench.benchmarks.overrides import apply_overrides
from vadbench.benchmarks.profiling.commands import measure_commands
from vadbench.benchmarks.profiling.execution_modes import measure_suite_speeds
from vadbench.benchmarks.profiling.loader import measure_loader
from vadbench.benchmarks.profiling.report import ProfilingReport
from vadbench.benchmarks.profiling.videos import measure_video_speeds
from vadbench.benchmarks.suites import load_suite
from vadbench.errors import InputError
from vadbench.leaderboard.records import format_json
from vadbench.leaderboard.reports.speed_reports import SpeedReport

SYNTHETIC_DATASETS = ["synthetic", "synthetic-crowd"]  # one for each task, so that every row has a job


def run_speed(
    *,
    suite_name: str,
    method_names: list[str] | None,
    dataset_names: list[str] | None,
    overrides: list[str],
    output_directory: Path,
    data_directory: Path | None,
    boxes_directory: Path | None,
    allow_partial: bool,
    use_generated_videos: bool,
    should_time_commands: bool,
    should_time_loader: bool,
    use_json: bool,
) -> None:
    """Print the timings of the commands, the loader, methods on generated videos, or by default methods on datasets."""
    if should_time_commands:
        if any([method_names, dataset_names, overrides, data_directory, boxes_directory, allow_partial]):
            raise InputError("--commands takes only --suite and --json; name a data directory in VADBENCH_DATA")
        _print_report(measure_commands(suite_name), use_json)
        return
    if should_time_loader:
        if any([method_names, dataset_names, overrides, boxes_directory, allow_partial]):
            raise InputError("--loader takes only --data and --json")
        _print_report(measure_loader(data_directory), use_json)
        return
    if use_generated_videos:
        jobs = _select_jobs(suite_name, method_names or [DEFAULT_CAMERA_METHOD], SYNTHETIC_DATASETS, overrides)
        _print_report(measure_video_speeds(jobs), use_json)
        return
    jobs = _select_jobs(suite_name, method_names, dataset_names, overrides)
    data_config = DataConfig(data_directory, None, allow_partial, boxes_directory)
    report = measure_suite_speeds(jobs, output_directory, data_config)
    _print_report(report, use_json)
    if differing_methods := [speed.method for speed in report.methods if not speed.agree]:
        raise InputError(f"the optimized and the reference mode disagree for {', '.join(differing_methods)}")


def _select_jobs(
    suite_name: str, method_names: list[str] | None, dataset_names: list[str] | None, overrides: list[str]
) -> list[Job]:
    """Return the selected jobs of the suite's first seed."""
    suite = load_suite(suite_name)
    return expand_suite(apply_overrides(suite.apply_selection(method_names, dataset_names, suite.seeds[:1]), overrides))


def _print_report(report: ProfilingReport | SpeedReport, use_json: bool) -> None:
    print(format_json(report).rstrip() if use_json else report.format_markdown())
