"""The HTML report: each video's score curve, camera health and event thumbnails."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple
from urllib.parse import quote

import numpy as np

from vadbench.benchmarks.camera.events import AlarmParameters
from vadbench.benchmarks.camera.health import HealthStatus
from vadbench.benchmarks.camera.monitoring import format_timestamp
from vadbench.benchmarks.camera.results import TimeRange, VideoResult, format_health_totals
from vadbench.datamodules.datasets.manifest import Labels
from vadbench.leaderboard.evaluation.frame_metrics import find_segments
from vadbench.leaderboard.reports.html.templates import render_template

# Chart coordinates are percentages of the width and the height.
CHART_MARGIN = 3
MIN_BAND_WIDTH = 0.2
TICK_COUNT = 5

STATUS_DESCRIPTIONS = {
    HealthStatus.FROZEN: "the camera repeated one image",
    HealthStatus.COVERED: "the image showed no scene",
    HealthStatus.MOVED: "the image showed another scene than the model's",
    HealthStatus.OFFLINE: "no frames arrived",
    HealthStatus.UNMONITORED: "frames were missing, or the method could not score them",
}


class Band(NamedTuple):
    left: float
    width: float


@dataclass(frozen=True)
class VideoChart:
    """Maps one video's times and scores to chart coordinates. All charts of a report share the score range."""

    result: VideoResult
    min_score: float
    max_score: float
    labeled_ranges: Sequence[TimeRange]

    def compute_x(self, seconds: float) -> float:
        return round(100 * seconds / self.result.duration_seconds, 2)

    def compute_y(self, score: float) -> float:
        fraction = (score - self.min_score) / (self.max_score - self.min_score or 1)
        return round(100 - CHART_MARGIN - (100 - 2 * CHART_MARGIN) * fraction, 1)

    def compute_band(self, time_range: TimeRange) -> Band:
        width = max(self.compute_x(time_range.duration_seconds), MIN_BAND_WIDTH)
        return Band(self.compute_x(time_range.start_seconds), width)

    def format_curve_path(self) -> str:
        """Return the SVG path of the scores, which is interrupted at each health interval."""
        interval_starts = np.sort([interval.start_seconds for interval in self.result.health_intervals])
        commands = []
        previous_segment_index = None
        for score, seconds in self.result.curve:
            segment_index = interval_starts.searchsorted(seconds, side="right")
            point = f"{self.compute_x(seconds):g},{self.compute_y(score):g}"
            # The empty line `h0` makes a segment of one point visible.
            commands.append(f"L{point}" if segment_index == previous_segment_index else f"M{point}h0")
            previous_segment_index = segment_index
        return "".join(commands)

    def format_ticks(self) -> list[str]:
        return [format_timestamp(seconds) for seconds in np.linspace(0, self.result.duration_seconds, TICK_COUNT)]


def render_report(
    results: Sequence[VideoResult],
    alarm: AlarmParameters | None,
    threshold_description: str,
    error_messages: Sequence[str],
    metrics: Mapping[str, str],
    labels: Labels,
) -> str:
    """Return the page for `results`. `labels` holds one label for each scored frame of the labelled videos."""
    plotted_scores = [score for result in results for score, _ in result.curve]
    if alarm:
        plotted_scores.append(alarm.threshold)
    min_score = min(plotted_scores, default=0.0)
    max_score = max(plotted_scores, default=0.0)
    return render_template(
        __package__,
        "report.html",
        charts=[VideoChart(result, min_score, max_score, _find_labeled_ranges(result, labels)) for result in results],
        event_count=sum(len(result.events) for result in results),
        alarm=alarm,
        threshold_description=threshold_description,
        health_totals=format_health_totals(results),
        has_failure=any(result.has_monitoring_failure for result in results),
        status_descriptions=STATUS_DESCRIPTIONS,
        error_messages=error_messages,
        metrics=metrics,
        format_timestamp=format_timestamp,
        quote_url=quote,
    )


def _find_labeled_ranges(result: VideoResult, labels: Labels) -> list[TimeRange]:
    if result.name not in labels:
        return []
    timestamps = result.timestamps
    return [TimeRange(timestamps[start], timestamps[end - 1]) for start, end in find_segments(labels[result.name])]
