"""The evaluator of anomaly methods: all frame-level metrics from raw scores and labels."""

from collections.abc import Mapping

import numpy as np
from pydantic import BaseModel, Field

from vadbench.datamodules.datasets.frame_directories import parse_trailing_number
from vadbench.datamodules.datasets.manifest import Labels
from vadbench.errors import InputError
from vadbench.leaderboard.evaluation.field_types import Fraction
from vadbench.leaderboard.evaluation.frame_metrics import (
    LabelArray,
    VideoPairs,
    compute_auc,
    compute_auc_interval,
    compute_average_precision,
    compute_padded_auc,
    compute_roc,
    compute_video_mean_auc,
    has_both_classes,
)
from vadbench.leaderboard.evaluation.protocols import PRIMARY_PROTOCOL, PROTOCOLS, ScoreArray

ROC_POINT_COUNT = 51
STORED_DECIMAL_COUNT = 4  # of `video_aucs` and `roc`


class FrameMetrics(BaseModel):
    """The metrics of one run under one protocol, as fractions. A metric is None if the labels leave it undefined.

    Attributes:
        auc: The area under the ROC curve, pooled over all test frames.
        auc_interval: Its 95% bootstrap interval over videos.
        even_auc: The pooled AUC of the even-numbered videos, which are held out from the choice of settings.
        macro_auc: The mean of the per-video AUCs.
        macro_videos: The number of videos in that mean: those with both normal and anomalous frames.
        video_aucs: The AUC of each of those videos.
        ap: The pooled average precision.
        eer: The pooled equal error rate.
        roc: True positive rates at evenly spaced false positive rates from 0 to 1.
        padded_macro_auc: The mean AUC of all videos, each padded with a normal frame below all its scores and an
            anomalous frame above them. None in records of release 0.3.0.
        video_mean_auc: The pooled AUC with each video's scores replaced by their mean. None in those records too.
    """

    auc: Fraction
    auc_interval: tuple[Fraction, Fraction] | None
    even_auc: Fraction | None
    macro_auc: Fraction | None
    macro_videos: int
    video_aucs: dict[str, Fraction]
    ap: Fraction
    eer: Fraction
    roc: list[Fraction] = Field(min_length=2)
    padded_macro_auc: Fraction | None = None
    video_mean_auc: Fraction | None = None


def evaluate_protocol(raw_scores: Mapping[str, ScoreArray], labels: Labels, protocol: str) -> FrameMetrics:
    """Return the metrics of `raw_scores` after the post-processing of `protocol`.

    Args:
        raw_scores: Scores of shape [frames] for each video in `labels`. Higher means more anomalous.
        labels: Frame labels of shape [frames], by test video.
        protocol: A key of `PROTOCOLS`.

    Raises:
        InputError: If all frames have the same label.
    """
    scores = _apply_protocol(protocol, raw_scores, labels)
    pooled_scores = np.concatenate(list(scores.values()))
    pooled_labels = np.concatenate(list(labels.values()))
    if not has_both_classes(pooled_labels):
        raise InputError("the test videos have no AUC: their labels must contain both normal and anomalous frames")
    roc = compute_roc(pooled_scores, pooled_labels)
    video_aucs = {
        video: compute_auc(scores[video], video_labels)
        for video, video_labels in labels.items()
        if has_both_classes(video_labels)
    }
    padded_aucs = [compute_padded_auc(video_aucs.get(video, 1), video_labels) for video, video_labels in labels.items()]
    even_mask = _create_even_video_mask(labels)
    even_labels = pooled_labels[even_mask]
    return FrameMetrics(
        auc=roc.compute_area(),
        auc_interval=compute_auc_interval(list(scores.values()), list(labels.values())),
        even_auc=compute_auc(pooled_scores[even_mask], even_labels) if has_both_classes(even_labels) else None,
        macro_auc=float(np.mean(list(video_aucs.values()))) if video_aucs else None,
        macro_videos=len(video_aucs),
        video_aucs={video: round(auc, STORED_DECIMAL_COUNT) for video, auc in video_aucs.items()},
        ap=compute_average_precision(pooled_scores, pooled_labels),
        eer=roc.compute_equal_error_rate(),
        roc=roc.resample(ROC_POINT_COUNT).round(STORED_DECIMAL_COUNT).tolist(),
        padded_macro_auc=float(np.mean(padded_aucs)),
        video_mean_auc=compute_video_mean_auc(list(scores.values()), list(labels.values())),
    )


def evaluate_all_protocols(raw_scores: Mapping[str, ScoreArray], labels: Labels) -> dict[str, FrameMetrics]:
    """Return the result of `evaluate_protocol` for each protocol, by name."""
    return {protocol: evaluate_protocol(raw_scores, labels, protocol) for protocol in PROTOCOLS}


def compute_video_pairs(raw_scores: Mapping[str, ScoreArray], labels: Labels) -> VideoPairs:
    """Return the counts from which the AUC under the primary protocol is bootstrapped."""
    scores = _apply_protocol(PRIMARY_PROTOCOL, raw_scores, labels)
    return VideoPairs.from_scores(list(scores.values()), list(labels.values()))


def _apply_protocol(protocol: str, raw_scores: Mapping[str, ScoreArray], labels: Labels) -> dict[str, ScoreArray]:
    """Return the post-processed scores of the videos in `labels`, in that order."""
    return {video: PROTOCOLS[protocol](np.asarray(raw_scores[video], np.float64)) for video in labels}


def _create_even_video_mask(labels: Labels) -> LabelArray:
    """Return True for each frame of an even-numbered video. A video without a number is numbered by its position."""
    video_numbers = np.array([parse_trailing_number(video) or position for position, video in enumerate(labels, 1)])
    return np.repeat(video_numbers % 2 == 0, [len(video_labels) for video_labels in labels.values()])
