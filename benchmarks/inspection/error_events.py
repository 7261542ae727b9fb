"""Grouping misclassified frames into events, so that the examples of a page are not neighboring frames."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vadbench.benchmarks.inspection.frame_errors import FrameErrors
from vadbench.leaderboard.evaluation.frame_metrics import LabelArray

MAX_FALSE_ALARM_GAP_FRAMES = 25


class ErrorEvent(NamedTuple):
    video: str
    frame_indices: NDArray[np.intp]  # of its misclassified frames, ascending
    key_frame_index: int  # the frame that is shown
    severity: float  # the AUC cost of the frames, or a classifier's confidence at the key frame


def group_frames(mask: LabelArray, labels: NDArray[Any], max_gap_frames: float = np.inf) -> list[NDArray[np.intp]]:
    """Split the indices of `mask` at each change of `labels`, and at each gap of more than `max_gap_frames`."""
    frame_indices = np.flatnonzero(mask)
    if not len(frame_indices):
        return []
    segment_indices = np.cumsum(np.append(False, labels[1:] != labels[:-1]))[frame_indices]
    is_boundary = (np.diff(segment_indices) > 0) | (np.diff(frame_indices) - 1 > max_gap_frames)
    return np.split(frame_indices, np.flatnonzero(is_boundary) + 1)


def find_misses(errors: FrameErrors, masks: Mapping[str, LabelArray]) -> list[ErrorEvent]:
    """Return an event for each labeled anomaly with frames in `masks`, by descending cost."""
    return _find_events(errors, {video: mask & errors.labels[video] for video, mask in masks.items()}, np.inf)


def find_false_alarms(errors: FrameErrors, masks: Mapping[str, LabelArray]) -> list[ErrorEvent]:
    """Return an event for each cluster of normal frames in `masks`, by descending cost."""
    normal_masks = {video: mask & ~errors.labels[video] for video, mask in masks.items()}
    return _find_events(errors, normal_masks, MAX_FALSE_ALARM_GAP_FRAMES)


def _find_events(errors: FrameErrors, masks: Mapping[str, LabelArray], max_gap_frames: float) -> list[ErrorEvent]:
    """The key frame has the median score. The extreme score is usually at a label boundary, which explains little."""
    events = []
    for video, mask in masks.items():
        for indices in group_frames(mask, errors.labels[video], max_gap_frames):
            median_index = indices[errors.scores[video][indices].argsort(kind="stable")[len(indices) // 2]]
            events.append(ErrorEvent(video, indices, int(median_index), float(errors.costs[video][indices].sum())))
    return _sort_events(events)


def find_confusions(
    predictions: Mapping[str, NDArray[Any]],
    confidences: Mapping[str, NDArray[np.float64]],
    labels: Mapping[str, NDArray[Any]],
    masks: Mapping[str, LabelArray],
) -> list[ErrorEvent]:
    """Return an event for each labeled segment and class that is predicted in `masks`, by descending confidence.

    The key frame is the middle one of the frames with the event's highest confidence.
    """
    events = []
    for video, mask in masks.items():
        for class_index in np.unique(predictions[video][mask]):
            for indices in group_frames(mask & (predictions[video] == class_index), labels[video]):
                confidence = confidences[video][indices].max()
                peak_indices = indices[confidences[video][indices] == confidence]
                events.append(ErrorEvent(video, indices, int(peak_indices[len(peak_indices) // 2]), confidence))
    return _sort_events(events)


def collect_key_frames(events: Sequence[ErrorEvent]) -> dict[str, set[int]]:
    """Return the key frame indices of `events`, by video."""
    indices_by_video: dict[str, set[int]] = {}
    for event in events:
        indices_by_video.setdefault(event.video, set()).add(event.key_frame_index)
    return indices_by_video


def _sort_events(events: Sequence[ErrorEvent]) -> list[ErrorEvent]:
    return sorted(events, key=lambda event: (event.severity, len(event.frame_indices)), reverse=True)
