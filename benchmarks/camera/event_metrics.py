"""Metrics of scores and events against labels. Only healthy frames count."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from vadbench.benchmarks.camera.results import VideoResult, format_health_totals
from vadbench.datamodules.datasets.manifest import Labels
from vadbench.leaderboard.evaluation.evaluator import evaluate_protocol
from vadbench.leaderboard.evaluation.frame_metrics import find_segments, has_both_classes
from vadbench.leaderboard.evaluation.protocols import PRIMARY_PROTOCOL, PROTOCOLS, ScoreArray


class EventCounts(NamedTuple):
    labeled_count: int  # runs of anomalous frames that have a healthy frame
    detected_count: int  # those that an event overlaps
    false_alarm_count: int  # events that overlap no anomalous frame
    normal_seconds: float  # healthy time that is labelled normal
    excluded_count: int  # runs of anomalous frames that have no healthy frame


def count_dataset_events(results: Sequence[VideoResult], labels: Labels) -> EventCounts:
    """Count events against a dataset's labels, which are indexed by the source's frame index."""
    return count_events(results, {result.name: labels[result.name][result.get_frame_indices()] for result in results})


def count_events(results: Sequence[VideoResult], labels: Labels) -> EventCounts:
    """Count events against `labels`, which hold one label for each scored frame."""
    labeled_count = detected_count = false_alarm_count = excluded_count = 0
    normal_seconds = 0.0
    for result in results:
        is_anomalous = labels[result.name]
        is_healthy = result.get_healthy_mask()
        frame_indices = result.get_frame_indices()
        is_in_event = np.zeros(result.frame_count, bool)
        for event in result.events:
            start, end = frame_indices.searchsorted([event.start_frame, event.end_frame + 1])
            is_in_event[start:end] = is_healthy[start:end]
            if not is_anomalous[start:end].any():
                false_alarm_count += 1
        for start, end in find_segments(is_anomalous):
            if is_healthy[start:end].any():
                labeled_count += 1
            else:
                excluded_count += 1
            if is_in_event[start:end].any():
                detected_count += 1
        if is_healthy.any():
            normal_seconds += result.healthy_seconds * float(np.mean(~is_anomalous[is_healthy]))
    return EventCounts(labeled_count, detected_count, false_alarm_count, normal_seconds, excluded_count)


def format_metrics(results: Sequence[VideoResult], labels: Labels) -> Mapping[str, str]:
    """Return each metric's name and text. `results` have kept their scores, and `labels` has one for each score."""
    metrics = _format_frame_metrics(results, labels)
    counts = count_events(results, labels)
    metrics["Events caught"] = f"{counts.detected_count} of {counts.labeled_count}"
    metrics["False alarms"] = (
        f"{counts.false_alarm_count} in {counts.normal_seconds / 60:.1f} minutes of normal footage"
    )
    if excluded_time := format_health_totals(results):
        if counts.excluded_count:
            excluded_time += f"; labelled events entirely within that time: {counts.excluded_count}"
        metrics["Left out of the metrics"] = excluded_time
    return metrics


def _format_frame_metrics(results: Sequence[VideoResult], labels: Labels) -> dict[str, str]:
    healthy_labels = {result.name: labels[result.name][result.get_healthy_mask()] for result in results}
    if not has_both_classes(np.concatenate(list(healthy_labels.values()))):
        return {}
    scores = {result.name: _smooth_healthy_scores(result) for result in results if len(healthy_labels[result.name])}
    frame_metrics = evaluate_protocol(scores, {name: healthy_labels[name] for name in scores}, "raw")
    return {
        f"AUC under {PRIMARY_PROTOCOL}": f"{frame_metrics.auc:.2%}",
        "AP": f"{frame_metrics.ap:.2%}",
        "EER": f"{frame_metrics.eer:.2%}",
    }


def _smooth_healthy_scores(result: VideoResult) -> ScoreArray:
    """Apply the primary protocol to each run of healthy frames, so that no other frame affects their scores."""
    scores = np.array(result.scores)
    healthy_runs = find_segments(result.get_healthy_mask())
    return np.concatenate([PROTOCOLS[PRIMARY_PROTOCOL](scores[start:end]) for start, end in healthy_runs])
