"""`vadbench score`."""

__lazy_modules__ = ["vadbench.benchmarks.camera.crowd_scoring"]  # only crowd models need it

import time
from pathlib import Path

from vadbench.benchmarks import machine
from vadbench.benchmarks.camera.crowd_scoring import classify_recordings
from vadbench.benchmarks.camera.model import CameraModel
from vadbench.benchmarks.camera.monitoring import format_timestamp
from vadbench.benchmarks.camera.result_directory import HEALTH_FILE, REPORT_FILE
from vadbench.benchmarks.camera.results import Event, HealthInterval, VideoResult, format_health_totals
from vadbench.benchmarks.camera.scoring import ScoringJob, ScoringSummary, select_alarm_parameters
from vadbench.benchmarks.camera.session import ScoringSession
from vadbench.benchmarks.checkpoints import load_method_checkpoint
from vadbench.datamodules.video.live import LiveSource, is_live_source
from vadbench.errors import InputError, raise_collected_errors
from vadbench.leaderboard.records import SCORES_FILE
from vadbench.lightning_modules.classifier import Classifier
from vadbench.lightning_modules.method import AnomalyMethod

MONITORING_FAILURE_EXIT_CODE = 3
MAX_PRINTED_INTERVAL_COUNT = 10  # for each recording


def run_score(
    *,
    checkpoint_path: Path,
    video_sources: list[str],
    output_directory: Path,
    labels_path: Path | None,
    fps: float | None,
    threshold: float | None,
    use_overlay: bool,
    max_seconds: float | None,
    method_name: str | None,
    boxes_directory: Path | None,
) -> int:
    """Score recordings or a live source. Return `MONITORING_FAILURE_EXIT_CODE` after a monitoring failure, else 0."""
    method, checkpoint = load_method_checkpoint(checkpoint_path, method_name)
    has_live_source = any(map(is_live_source, video_sources))
    video_paths = list(map(Path, video_sources))
    if isinstance(method, Classifier):
        if has_live_source or labels_path or use_overlay or threshold is not None:
            raise InputError("a crowd model classifies recordings, and takes no --labels, --threshold or --overlay")
        error_messages = classify_recordings(
            method, video_paths, output_directory, boxes_directory, fps, checkpoint_path
        )
        print(output_directory / SCORES_FILE)
        raise_collected_errors(error_messages)
        return 0

    assert isinstance(method, AnomalyMethod)
    if boxes_directory:
        raise InputError("--boxes is for crowd models")
    if has_live_source and (labels_path or len(video_sources) > 1):
        raise InputError("a live source must be the only input, and takes no --labels")
    camera_model = CameraModel.from_checkpoint(method, checkpoint, checkpoint_path)
    alarm, threshold_description = select_alarm_parameters(camera_model, threshold)
    session = ScoringSession(camera_model, alarm, output_directory, use_overlay)
    job = ScoringJob(session, checkpoint_path, threshold_description)
    machine.keep_freed_memory()
    if has_live_source:
        summary = job.score_live_source(LiveSource(video_sources[0], fps), max_seconds, _print_live_change)
    else:
        summary = job.score_recordings(video_paths, fps, labels_path)
        for result in summary.results:
            _print_video_result(result)
    _print_summary(summary, output_directory)
    raise_collected_errors(summary.error_messages, "all that could be scored is in the results, but")
    return MONITORING_FAILURE_EXIT_CODE if any(result.has_monitoring_failure for result in summary.results) else 0


def _print_live_change(time_range: Event | HealthInterval, has_ended: bool) -> None:
    if has_ended:
        change = f"ended: {time_range.format_times()}"
    else:
        change = f"began at {format_timestamp(time_range.start_seconds)}"
    if isinstance(time_range, Event):
        message = f"event {change}, {time_range.format_details()}"
    else:
        message = f"camera {time_range.status}, {change}"
    print(f"{time.strftime('%H:%M:%S')} {message}", flush=True)


def _print_video_result(result: VideoResult) -> None:
    for event in result.events:
        print(f"{result.name}: {event.format_times()}, {event.format_details()}")
    for interval in result.health_intervals[:MAX_PRINTED_INTERVAL_COUNT]:
        print(f"{result.name}: {interval.format_times()}, camera {interval.status}")
    omitted_count = len(result.health_intervals) - MAX_PRINTED_INTERVAL_COUNT
    if omitted_count > 0:
        print(f"{result.name}: and {omitted_count:,} more in {HEALTH_FILE}")


def _print_summary(summary: ScoringSummary, output_directory: Path) -> None:
    for name, value in summary.metrics.items():
        print(f"{name}: {value}")
    if health_totals := format_health_totals(summary.results):
        print(f"Camera health: {health_totals}. No event can be detected in that time.")
    event_count = sum(len(result.events) for result in summary.results)
    frame_count = sum(result.frame_count for result in summary.results)
    print(f"Events: {event_count:,}, in {frame_count:,} frames. The report is {output_directory / REPORT_FILE}.")
