"""Localization metrics: the pixel-level AUC, and the region- and track-based detection criteria (RBDC and TBDC)."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, FiniteFloat

from vadbench.datamodules.types import Boxes
from vadbench.leaderboard.evaluation.frame_metrics import LabelArray, compute_auc, has_both_classes
from vadbench.leaderboard.evaluation.protocols import ScoreArray
from vadbench.leaderboard.evaluation.regions import Tracks, compute_iou

MIN_MASK_COVERAGE_PERCENT = 40  # of a mask's pixels, for its frame to be a true positive
MIN_IOU = 0.1  # with a ground-truth region, for that region to be detected
MIN_TRACK_COVERAGE_PERCENT = 10  # of a track's regions, for the track to be detected
MAX_FALSE_POSITIVES_PER_FRAME = 1  # the upper limit of the RBDC and TBDC integrals


class LocalizationMetrics(BaseModel):
    """Metrics of raw scores on the test videos that have masks. A metric is None if the masks leave it undefined.

    Attributes:
        videos: The number of videos with masks.
        pixel_auc: The pixel-level AUC.
        constant_map_auc: A control: the pixel-level AUC of maps in which every pixel has its frame's score.
        rbdc: The region-based detection criterion.
        tbdc: The track-based detection criterion.
    """

    videos: int
    pixel_auc: FiniteFloat | None
    constant_map_auc: FiniteFloat | None
    rbdc: FiniteFloat | None
    tbdc: FiniteFloat | None


class _FrameMatches(NamedTuple):
    region_scores: NDArray[np.float64]  # the highest matching score of each ground-truth region; -inf if none matches
    false_positive_scores: NDArray[np.float64]


def compute_pixel_score(anomaly_map: NDArray[np.float32], mask: NDArray[np.bool_]) -> float:
    """Return the highest threshold at which a frame is a positive under the pixel-level criterion.

    A normal frame is a positive if any pixel reaches the threshold. An anomalous frame is one if
    `MIN_MASK_COVERAGE_PERCENT` of its mask does.

    Args:
        anomaly_map: Pixel scores, shape [height, width].
        mask: True for anomalous pixels, shape [height, width].
    """
    if mask.any():
        return _compute_upper_quantile(anomaly_map[mask], MIN_MASK_COVERAGE_PERCENT)
    return float(anomaly_map.max())


def evaluate_localization(
    scores: Mapping[str, ScoreArray],
    pixel_scores: Mapping[str, ScoreArray] | None,
    detections: Mapping[str, Sequence[Boxes]],
    ground_truth: Mapping[str, Tracks],
) -> LocalizationMetrics:
    """Return the localization metrics of the videos in `ground_truth`.

    Args:
        scores: Raw frame scores of shape [frames], by video.
        pixel_scores: Each frame's `compute_pixel_score`, by video. None for a method without anomaly maps.
        detections: Each frame's scored boxes, by video.
        ground_truth: Each frame's anomalous regions and their track ids, by video.
    """
    frame_labels: list[bool] = []
    region_scores: list[float] = []
    track_scores: list[float] = []
    false_positive_arrays = []
    for video, (true_boxes, track_ids) in ground_truth.items():
        matches = [_match_detections(*boxes) for boxes in zip(true_boxes, detections[video], strict=True)]
        video_region_scores = np.concatenate([frame_matches.region_scores for frame_matches in matches])
        frame_labels += [len(boxes) > 0 for boxes in true_boxes]
        region_scores += video_region_scores.tolist()
        track_scores += _compute_track_scores(video_region_scores, np.concatenate(track_ids))
        false_positive_arrays += [frame_matches.false_positive_scores for frame_matches in matches]
    labels = np.array(frame_labels)
    false_positive_scores = np.concatenate(false_positive_arrays)
    return LocalizationMetrics(
        videos=len(ground_truth),
        pixel_auc=_compute_pooled_auc(pixel_scores, list(ground_truth), labels),
        constant_map_auc=_compute_pooled_auc(scores, list(ground_truth), labels),
        rbdc=_compute_detection_criterion(np.array(region_scores), false_positive_scores, len(labels)),
        tbdc=_compute_detection_criterion(np.array(track_scores), false_positive_scores, len(labels)),
    )


def _compute_pooled_auc(
    scores: Mapping[str, ScoreArray] | None, videos: Sequence[str], pooled_labels: LabelArray
) -> float | None:
    if not scores or not has_both_classes(pooled_labels):
        return None
    return compute_auc(np.concatenate([scores[video] for video in videos]), pooled_labels)


def _compute_upper_quantile(values: NDArray[Any], percent: int) -> float:
    """Return the highest threshold that at least `percent` percent of `values` reach."""
    index = len(values) * (100 - percent) // 100
    return float(np.partition(values, index)[index])


def _match_detections(true_boxes: Boxes, detected_boxes: Boxes) -> _FrameMatches:
    is_match = compute_iou(true_boxes, detected_boxes) >= MIN_IOU
    scores = detected_boxes[:, 4].astype(np.float64)
    return _FrameMatches(
        region_scores=np.where(is_match, scores, -np.inf).max(axis=1, initial=-np.inf),
        false_positive_scores=scores[~is_match.any(axis=0)],
    )


def _compute_track_scores(region_scores: NDArray[np.float64], track_ids: NDArray[np.int64]) -> list[float]:
    """Return the highest threshold at which each track is detected. Both arguments have shape [regions]."""
    return [
        _compute_upper_quantile(region_scores[track_ids == track_id], MIN_TRACK_COVERAGE_PERCENT)
        for track_id in np.unique(track_ids)
    ]


def _compute_detection_criterion(
    target_scores: NDArray[np.float64], false_positive_scores: NDArray[np.float64], frame_count: int
) -> float | None:
    """Return the area under the detection rate, from 0 to 1 false positives per frame, or None without targets.

    Args:
        target_scores: The highest threshold at which each ground-truth region or track is detected, or -inf.
        false_positive_scores: The scores of the detections that match no region.
        frame_count: The number of evaluated frames.
    """
    if len(target_scores) == 0:
        return None
    detected_scores = target_scores[np.isfinite(target_scores)]
    thresholds = np.unique(np.concatenate([detected_scores, false_positive_scores, [np.inf]]))[::-1]
    detection_rates = _count_at_or_above(target_scores, thresholds) / len(target_scores)
    false_positive_rates = _count_at_or_above(false_positive_scores, thresholds) / frame_count

    # Truncate the curve at the limit, interpolating between the points on either side of it.
    point_count = np.count_nonzero(false_positive_rates <= MAX_FALSE_POSITIVES_PER_FRAME)
    boundary = slice(point_count - 1, point_count + 1)
    final_rate = np.interp(MAX_FALSE_POSITIVES_PER_FRAME, false_positive_rates[boundary], detection_rates[boundary])
    detection_rates = np.append(detection_rates[:point_count], final_rate)
    false_positive_rates = np.append(false_positive_rates[:point_count], MAX_FALSE_POSITIVES_PER_FRAME)
    return float(np.trapezoid(detection_rates, false_positive_rates))


def _count_at_or_above(scores: NDArray[np.float64], thresholds: NDArray[np.float64]) -> NDArray[np.intp]:
    return len(scores) - np.sort(scores).searchsorted(thresholds)
