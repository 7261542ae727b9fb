"""The page that explains a threshold: the score distribution, the exclusions and the peaks that determined it."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from vadbench.benchmarks.camera.calibration import FitResult
from vadbench.benchmarks.camera.events import AlarmParameters, compute_min_frame_count
from vadbench.benchmarks.camera.exclusions import Exclusion, compute_retained_scores, create_exclusion_masks
from vadbench.benchmarks.camera.monitoring import format_timestamp
from vadbench.benchmarks.camera.score_curves import ScoreCurve, Thumbnail
from vadbench.benchmarks.camera.threshold import BLOCK_SECONDS
from vadbench.benchmarks.output_files import read_header
from vadbench.leaderboard.reports.html.templates import render_template

GENERATOR_TAG = '<meta name="generator" content="vadbench fit">'
HISTOGRAM_BIN_COUNT = 80
AXIS_TICK_COUNT = 5
MAX_REFERENCE_PEAK_COUNT = 3
MAX_EXCLUSION_THUMBNAIL_COUNT = 60


@dataclass(frozen=True)
class Figure:
    title: str
    caption: str
    thumbnail: Thumbnail | None


def is_calibration_report(path: Path) -> bool:
    """Return True if `fit` wrote the file."""
    return GENERATOR_TAG in read_header(path)


def format_exclusion(exclusion: Exclusion, curves: list[ScoreCurve]) -> str:
    """Return the video and the time range, such as "gate, 0:09.4 to 0:18.0"."""
    curve = curves[exclusion.segment.video_index]
    seconds = curve.seconds[exclusion.segment.frames]
    return f"{curve.name}, {format_timestamp(seconds[0])} to {format_timestamp(seconds[-1] + 1 / curve.fps)}"


def render_calibration_report(result: FitResult, model_name: str, warnings: list[str]) -> str:
    """Return a self-contained HTML page."""
    calibration = result.model.calibration
    assert calibration is not None
    return render_template(
        __package__,
        "calibration_report.html",
        model_name=model_name,
        description=calibration.threshold_description,
        alarm=calibration.alarm,
        warnings=warnings,
        histogram=_compute_histogram(result, calibration.alarm),
        exclusions=_create_exclusion_figures(result),
        reference_peaks=_create_reference_figures(result, calibration.alarm),
        is_bounded=result.estimate.max_false_alarms_per_hour is not None,
        format_timestamp=format_timestamp,
    )


def _compute_histogram(result: FitResult, alarm: AlarmParameters) -> dict[str, Any]:
    """Return the template's values. Positions and heights are percentages, and heights are logarithmic."""
    outlier_masks = create_exclusion_masks(result.curves, [item for item in result.exclusions if item.is_outlier])
    unhealthy_segments = [item for item in result.exclusions if not item.is_outlier]
    scores = np.concatenate(compute_retained_scores(result.curves, unhealthy_segments, alarm.min_duration_seconds))
    is_valid = ~np.isnan(scores)
    is_outlier = np.concatenate(outlier_masks)
    is_held_out = np.concatenate([curve.is_held_out for curve in result.curves])
    minimum = float(np.nanmin(scores))
    span = 1.05 * (max(float(np.nanmax(scores)), alarm.threshold) - minimum)
    masks = {"Trained on": ~is_held_out & ~is_outlier, "Held out": is_held_out & ~is_outlier, "Outliers": is_outlier}
    counts = {
        label: np.histogram((scores[mask & is_valid] - minimum) / span, HISTOGRAM_BIN_COUNT, (0, 1))[0]
        for label, mask in masks.items()
    }
    max_log_count = math.log1p(max(bin_counts.max() for bin_counts in counts.values()))
    return {
        "series": [
            {
                "label": label,
                "frame_count": int(np.count_nonzero(masks[label])),
                "heights": (100 * np.log1p(bin_counts) / max_log_count).round(1).tolist(),
            }
            for label, bin_counts in counts.items()
            if bin_counts.any()
        ],
        "threshold_position": round(100 * (alarm.threshold - minimum) / span, 2),
        "ticks": np.linspace(minimum, minimum + span, AXIS_TICK_COUNT).tolist(),
    }


def _create_exclusion_figures(result: FitResult) -> list[Figure]:
    by_priority = sorted(
        result.exclusions, key=lambda item: (not item.is_outlier, item.segment.start - item.segment.end)
    )
    illustrated_exclusions = set(by_priority[:MAX_EXCLUSION_THUMBNAIL_COUNT])
    figures = []
    for exclusion in result.exclusions:
        segment = exclusion.segment
        curve = result.curves[segment.video_index]
        caption = exclusion.reason
        frame_index = (segment.start + segment.end) // 2
        if exclusion.is_outlier:
            frame_index = segment.start + int(np.nan_to_num(curve.scores[segment.frames], nan=-np.inf).argmax())
            caption += f" of {curve.scores[frame_index]:.3g}"
        thumbnail = curve.load_thumbnail(frame_index) if exclusion in illustrated_exclusions else None
        figures.append(Figure(format_exclusion(exclusion, result.curves), caption, thumbnail))
    return figures


def _create_reference_figures(result: FitResult, alarm: AlarmParameters) -> list[Figure]:
    """Return the peak at the bound's rank, or else the highest retained peaks, from which the tail is extrapolated."""
    is_bounded = result.estimate.max_false_alarms_per_hour is not None
    candidates = compute_retained_scores(result.curves, result.exclusions, alarm.min_duration_seconds)
    for curve, scores in zip(result.curves, candidates, strict=True):
        scores[~(scores <= result.estimate.reference_score)] = -np.inf
        if is_bounded:
            scores[~curve.is_held_out] = -np.inf
    figures = []
    for _ in range(1 if is_bounded else MAX_REFERENCE_PEAK_COUNT):
        curve, scores = max(zip(result.curves, candidates, strict=True), key=lambda pair: pair[1].max())
        start = int(scores.argmax())
        if scores[start] == -np.inf:
            break
        window = curve.scores[start : start + compute_min_frame_count(alarm.min_duration_seconds, curve.fps)]
        figures.append(
            Figure(
                title=f"{curve.name}, {format_timestamp(curve.seconds[start])}",
                caption=f"score {scores[start]:.3g}, {'held out' if curve.is_held_out[start] else 'trained on'}",
                thumbnail=curve.load_thumbnail(start + int(window.argmax())),
            )
        )
        scores[np.abs(curve.seconds - curve.seconds[start]) <= BLOCK_SECONDS] = -np.inf
    return figures
