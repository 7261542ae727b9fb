"""Finding the few segments of normal video whose scores are far above all others.

A height is a score minus the median score, and only ratios of heights are compared, so neither the offset nor the
scale of a method's scores matters.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from vadbench.benchmarks.camera.score_curves import Segment
from vadbench.benchmarks.camera.threshold import MAX_MARGIN_RATIO, compute_block_maxima

# An outlier's height is at least this multiple of the highest peak that is retained.
EXTREME_HEIGHT_RATIO = 6
MODERATE_HEIGHT_RATIO = 2  # suffices for a single short peak, and for a long one
# Between these durations the extreme ratio applies: one normal object that passes quickly can reach the moderate one.
MAX_SHORT_PEAK_SECONDS = 1.5
MIN_LONG_PEAK_SECONDS = 2.5

MAX_EXCLUDED_RATIO = 0.25  # of the duration in which something moves
MAX_SIMILAR_OUTLIER_COUNT = 2  # more peaks of a similar height are recurring activity
SECONDS_PER_ADDITIONAL_OUTLIER = 1800
PADDING_SECONDS = 1  # excluded on each side of an outlier, since scores lag behind their cause


@dataclass(frozen=True)
class Peak:
    segment: Segment  # including the padding
    height: float
    duration_seconds: float  # at half of the height or more

    @property
    def is_short(self) -> bool:
        return self.duration_seconds <= MAX_SHORT_PEAK_SECONDS

    @property
    def min_outlier_ratio(self) -> float:
        if self.is_short or self.duration_seconds >= MIN_LONG_PEAK_SECONDS:
            return MODERATE_HEIGHT_RATIO
        return EXTREME_HEIGHT_RATIO


def find_outliers(
    curves: Sequence[NDArray[np.float64]],
    fps: float,
    *,
    motion_ratio: float = 1.0,
    min_threshold: float = -math.inf,
    previous_outliers: Sequence[Segment] = (),
) -> list[Segment]:
    """Return the segments to exclude, the highest first. Each spans the scores above the highest retained peak.

    Args:
        curves: The sustained scores of each video, [frame_count], with NaN for the frames that are already excluded.
        fps: Their frame rate.
        motion_ratio: The fraction of frames in which something moves. The only activity in an otherwise empty scene
            is not an outlier, unless it is a single short peak.
        min_threshold: The method's lowest threshold. A peak that cannot raise the threshold above it is retained.
        previous_outliers: The results of earlier calls, which count toward the limits.
    """
    scores = np.concatenate(curves)
    scores = scores[~np.isnan(scores)]
    if not len(scores):
        return []
    median = float(np.median(scores))
    base_height = float(np.quantile(compute_block_maxima(scores, fps), 1 - MAX_EXCLUDED_RATIO, method="lower")) - median
    base_height = max(base_height, 0)
    peaks = [
        peak for index, curve in enumerate(curves) for peak in _find_peaks(index, curve - median, base_height, fps)
    ]
    peaks.sort(key=lambda peak: peak.height, reverse=True)
    heights = [peak.height for peak in peaks] + [base_height]

    previous_frame_count = _count_frames(previous_outliers)
    total_frame_count = len(scores) + previous_frame_count
    max_count = MAX_SIMILAR_OUTLIER_COUNT + int(total_frame_count / fps / SECONDS_PER_ADDITIONAL_OUTLIER)
    # One more is allowed in total, since an extreme outlier can conceal a smaller one until the method is retrained.
    max_count = min(max_count, max_count + 1 - len(previous_outliers), len(peaks))
    for count in range(max_count, 0, -1):
        candidates = peaks[:count]
        if not _are_outliers(candidates, retained_height=heights[count]):
            continue
        segments = [_trim_segment(peak.segment, curves, median + heights[count]) for peak in candidates]
        padded_frame_count = _count_frames(segments) + 2 * PADDING_SECONDS * fps * count
        is_single_short_peak = count == 1 and candidates[0].is_short
        max_frame_count = MAX_EXCLUDED_RATIO * total_frame_count * (1 if is_single_short_peak else motion_ratio)
        raises_threshold = median + (1 + MAX_MARGIN_RATIO) * candidates[-1].height > min_threshold
        if raises_threshold and previous_frame_count + padded_frame_count <= max_frame_count:
            return segments
    return []


def _trim_segment(segment: Segment, curves: Sequence[NDArray[np.float64]], retained_score: float) -> Segment:
    scores = curves[segment.video_index][segment.frames]
    indices = segment.start + np.flatnonzero((scores > retained_score) | (scores == np.nanmax(scores)))
    return Segment(segment.video_index, int(indices[0]), int(indices[-1]) + 1)


def _are_outliers(candidates: list[Peak], retained_height: float) -> bool:
    moderate_short_peaks = [
        peak for peak in candidates if peak.is_short and peak.height < EXTREME_HEIGHT_RATIO * retained_height
    ]
    exceed_ratio = all(peak.height >= peak.min_outlier_ratio * retained_height for peak in candidates)
    return exceed_ratio and len(moderate_short_peaks) <= 1


def _find_peaks(video_index: int, heights: NDArray[np.float64], base_height: float, fps: float) -> list[Peak]:
    """Return the runs above `base_height`, padded. Runs whose padding touches are one peak."""
    padding_length = math.ceil(PADDING_SECONDS * fps)
    padded_mask = ndimage.maximum_filter1d(heights > base_height, 2 * padding_length + 1)
    peaks = []
    for (frames,) in ndimage.find_objects(ndimage.label(padded_mask)[0]):
        height = float(np.nanmax(heights[frames]))
        duration_seconds = np.count_nonzero(heights[frames] >= height / 2) / fps
        peaks.append(Peak(Segment(video_index, frames.start, frames.stop), height, float(duration_seconds)))
    return peaks


def _count_frames(segments: Sequence[Segment]) -> int:
    return sum(segment.end - segment.start for segment in segments)
