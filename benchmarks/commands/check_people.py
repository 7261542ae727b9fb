"""`vadbench check-people`."""

from functools import partial
from pathlib import Path

from vadbench.benchmarks.output_files import ensure_replaceable, is_json_of_model
from vadbench.benchmarks.profiling import people_checks
from vadbench.datamodules.video.reader import validate_fps
from vadbench.errors import InputError
from vadbench.filesystem import write_text
from vadbench.leaderboard.records import format_json
from vadbench.leaderboard.reports.people_checks import PeopleReport


def run_check_people(
    *,
    tracking_directories: list[Path],
    speed_video_paths: list[Path],
    group_directories: list[Path],
    fps: float,
    output_path: Path | None,
) -> None:
    """Evaluate tracking, speeds and groups against annotations, and print the table."""
    if not (tracking_directories or speed_video_paths or group_directories):
        raise InputError("name something to check, with --tracks, --speeds or --groups")
    validate_fps(fps)
    if output_path is not None:
        ensure_replaceable(output_path, partial(is_json_of_model, PeopleReport))
    checks = []
    for directory in tracking_directories:
        checks += people_checks.evaluate_tracking(directory, fps)
    for video_path in speed_video_paths:
        checks += people_checks.evaluate_speeds(video_path)
    for directory in group_directories:
        checks += people_checks.evaluate_groups(directory)
    report = PeopleReport(checks=checks)
    print(report.format_markdown())
    if output_path is not None:
        write_text(output_path, format_json(report))
