"""`vadbench score` for an anomaly model: from recordings or a live source to a complete output directory."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from vadbench.benchmarks.camera.calibration import AlarmOptions
from vadbench.benchmarks.camera.event_metrics import format_metrics
from vadbench.benchmarks.camera.events import AlarmParameters
from vadbench.benchmarks.camera.live_session import LiveSession, stop_on_signals
from vadbench.benchmarks.camera.model import CameraModel
from vadbench.benchmarks.camera.report import render_report
from vadbench.benchmarks.camera.result_directory import REPORT_FILE, lock_result_directory
from vadbench.benchmarks.camera.results import VideoResult
from vadbench.benchmarks.camera.session import ScoringSession, score_videos
from vadbench.benchmarks.camera.writers import ChangeCallback
from vadbench.datamodules.formats.interval_labels import IntervalLabels
from vadbench.datamodules.video.discovery import find_videos
from vadbench.datamodules.video.live import LiveSource
from vadbench.errors import InputError
from vadbench.filesystem import write_text

logger = logging.getLogger("vadbench")


@dataclass(frozen=True)
class ScoringSummary:
    results: Sequence[VideoResult]  # of the videos with at least one scored frame
    metrics: Mapping[str, str]
    error_messages: Sequence[str]


@dataclass(frozen=True)
class ScoringJob:
    """One invocation of `score`. `model_path` is protected as an input, and the report quotes the description."""

    session: ScoringSession
    model_path: Path
    threshold_description: str

    def score_recordings(self, paths: Sequence[Path], fps: float | None, labels_path: Path | None) -> ScoringSummary:
        """Score the videos at `paths`. The output directory changes only when all of them are finished."""
        videos, error_messages = find_videos(paths, fps)
        if not videos:
            raise InputError("; ".join(error_messages))
        video_names = [video.name for video in videos]
        input_paths = [self.model_path, *(path for video in videos for path in video.files)]
        if labels_path:
            input_paths.append(labels_path)
        output_names = self.session.list_output_names(video_names)
        interval_labels = None
        if labels_path:
            interval_labels = IntervalLabels(labels_path, video_names, video_paths=[video.path for video in videos])
        with (
            lock_result_directory(self.session.output_directory, output_names, input_paths) as directory,
            directory.replace_results() as staging_directory,
        ):
            staging_session = replace(self.session, output_directory=staging_directory)
            results = score_videos(staging_session, videos, keep_scores=interval_labels is not None)
            return self._write_report(staging_directory, results, interval_labels, error_messages)

    def score_live_source(
        self, source: LiveSource, max_seconds: float | None, on_change: ChangeCallback
    ) -> ScoringSummary:
        """Score `source` until it ends, a signal arrives or `max_seconds` have passed. See `LiveSession`."""
        output_names = self.session.list_output_names([source.name])
        with (
            lock_result_directory(self.session.output_directory, output_names, [self.model_path]) as directory,
            stop_on_signals(source),
        ):
            result = LiveSession(self.session, source, directory, on_change).run(max_seconds)
            return self._write_report(directory.path, [result], None, [])

    def _write_report(
        self,
        directory: Path,
        results: Sequence[VideoResult],
        interval_labels: IntervalLabels | None,
        discovery_errors: Sequence[str],
    ) -> ScoringSummary:
        error_messages = list(discovery_errors)
        error_messages += [f"{result.name}: {message}" for result in results for message in result.error_messages]
        scored_results = [result for result in results if result.frame_count]
        labels = {}
        if interval_labels is not None:
            for result in scored_results:
                try:
                    labels[result.name] = interval_labels.create_frame_labels(
                        result.name,
                        np.array(result.timestamps),
                        is_truncated=bool(result.error_messages),
                        frame_indices=result.get_frame_indices(),
                    )
                except InputError as error:
                    error_messages.append(f"{error}. The metrics are without this video")
        labeled_results = [result for result in scored_results if result.name in labels]
        metrics = format_metrics(labeled_results, labels) if labels else {}
        page = render_report(
            scored_results, self.session.alarm, self.threshold_description, error_messages, metrics, labels
        )
        write_text(directory / REPORT_FILE, page)
        return ScoringSummary(scored_results, metrics, error_messages)


def select_alarm_parameters(model: CameraModel, threshold: float | None) -> tuple[AlarmParameters | None, str]:
    """Return the model's alarm parameters, with `threshold` if it is given, and a description of the threshold."""
    if threshold is None:
        if model.calibration:
            return model.calibration.alarm, model.calibration.threshold_description
        description = "This model has no threshold, so there are no events. Give --threshold, or use vadbench fit."
        logger.warning(description)
        return None, description
    if not math.isfinite(threshold):
        raise InputError(f"--threshold must be a finite number, got {threshold}")
    description = f"The threshold is {threshold:g}, as given."
    if model.calibration:
        return model.calibration.alarm.model_copy(update={"threshold": threshold}), description
    defaults = AlarmOptions()
    alarm = AlarmParameters(
        threshold=threshold,
        median_score=threshold,
        min_duration_seconds=defaults.min_duration,
        merge_seconds=defaults.merge_seconds,
    )
    return alarm, description
