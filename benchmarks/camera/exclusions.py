"""Which frames of the input videos `fit` excludes, and why."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from vadbench.benchmarks.camera.health import HealthStatus
from vadbench.benchmarks.camera.outliers import PADDING_SECONDS
from vadbench.benchmarks.camera.score_curves import ScoreCurve, Segment

OUTLIER_REASON = "outlying score"
STATUS_REASONS = {
    HealthStatus.FROZEN: "frozen image",
    HealthStatus.COVERED: "covered camera",
    HealthStatus.MOVED: "another scene or a moved camera",
    HealthStatus.OFFLINE: "offline camera",
    HealthStatus.UNMONITORED: "not scored, because of its frame rate or a change of the whole image",
}


@dataclass(frozen=True)
class Exclusion:
    segment: Segment
    status: HealthStatus  # HEALTHY for an outlier

    @property
    def is_outlier(self) -> bool:
        return self.status is HealthStatus.HEALTHY

    @property
    def reason(self) -> str:
        return OUTLIER_REASON if self.is_outlier else STATUS_REASONS[self.status]


def create_outlier_exclusion(segment: Segment, curve: ScoreCurve, min_duration_seconds: float) -> Exclusion:
    """Pad a segment of sustained scores. A held-out outlier is not padded into training frames."""
    start = max(segment.start - math.ceil(PADDING_SECONDS * curve.fps), 0)
    end = min(segment.end + math.ceil(max(PADDING_SECONDS, min_duration_seconds) * curve.fps), len(curve.scores))
    if curve.is_held_out[segment.frames].all():
        training_indices = np.flatnonzero(~curve.is_held_out)
        start = int(training_indices[training_indices < segment.start].max(initial=start - 1)) + 1
        end = int(training_indices[training_indices >= segment.end].min(initial=end))
    return Exclusion(Segment(segment.video_index, start, end), HealthStatus.HEALTHY)


def create_exclusion_masks(curves: Sequence[ScoreCurve], exclusions: Sequence[Exclusion]) -> list[NDArray[np.bool_]]:
    """Return for each video a [frame_count] mask that is True within `exclusions`."""
    masks = [np.zeros(len(curve.scores), bool) for curve in curves]
    for exclusion in exclusions:
        masks[exclusion.segment.video_index][exclusion.segment.frames] = True
    return masks


def find_unhealthy_segments(curves: Sequence[ScoreCurve], exclusions: Sequence[Exclusion]) -> list[Exclusion]:
    """Return the runs of frames with a status other than `HEALTHY` that `exclusions` does not cover yet."""
    unhealthy_segments = []
    for video_index, (curve, mask) in enumerate(zip(curves, create_exclusion_masks(curves, exclusions), strict=True)):
        statuses = curve.statuses.copy()
        statuses[mask] = [HealthStatus.HEALTHY]
        start = 0
        for status, run in groupby(statuses):
            end = start + len(list(run))
            if status != HealthStatus.HEALTHY:
                unhealthy_segments.append(Exclusion(Segment(video_index, start, end), HealthStatus(status)))
            start = end
    return unhealthy_segments


def compute_retained_scores(
    curves: Sequence[ScoreCurve], exclusions: Sequence[Exclusion], min_duration_seconds: float
) -> list[NDArray[np.float64]]:
    """Return each video's sustained scores, [frame_count], with NaN within `exclusions`."""
    masks = create_exclusion_masks(curves, exclusions)
    return [
        curve.compute_sustained_scores(mask, min_duration_seconds) for curve, mask in zip(curves, masks, strict=True)
    ]
