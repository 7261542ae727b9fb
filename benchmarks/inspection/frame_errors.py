"""Each frame's contribution to 1 - AUC, and the frames that are misclassified at the equal error rate."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from vadbench.datamodules.datasets.manifest import Labels
from vadbench.leaderboard.evaluation.frame_metrics import LabelArray, compute_auc, has_both_classes
from vadbench.leaderboard.evaluation.protocols import PRIMARY_PROTOCOL, PROTOCOLS, ScoreArray


class VideoCost(NamedTuple):
    """A video's part of 1 - AUC."""

    miss_cost: float  # of its anomalous frames
    false_alarm_cost: float  # of its normal frames

    @property
    def total(self) -> float:
        return self.miss_cost + self.false_alarm_cost


@dataclass(frozen=True)
class FrameErrors:
    """The errors of one run. Each dictionary has an array of shape [frames] for each test video.

    1 - AUC is the fraction of (anomalous, normal) frame pairs that are misordered, where a tie counts as half. Each
    pair's contribution is divided equally between its two frames, so `costs` sums to 1 - AUC.

    Attributes:
        labels: True for each anomalous frame.
        raw_scores: The stored scores.
        scores: The scores under the primary protocol.
        costs: Each frame's part of 1 - AUC.
        threshold: The score from which a frame is an alarm. Its false positive and false negative rates are closest.
    """

    labels: Labels
    raw_scores: Mapping[str, ScoreArray]
    scores: dict[str, ScoreArray]
    costs: dict[str, ScoreArray]
    threshold: float

    @classmethod
    def from_scores(cls, raw_scores: Mapping[str, ScoreArray], labels: Labels) -> Self:
        """Compute the errors of `raw_scores`. `labels` must contain both classes."""
        scores = {video: PROTOCOLS[PRIMARY_PROTOCOL](raw_scores[video]) for video in labels}
        pooled_scores = np.concatenate(list(scores.values()))
        pooled_labels = np.concatenate(list(labels.values()))
        anomalous_scores = np.sort(pooled_scores[pooled_labels])
        normal_scores = np.sort(pooled_scores[~pooled_labels])
        pair_count = len(anomalous_scores) * len(normal_scores)
        costs = {}
        for video, video_scores in scores.items():
            higher_normal_counts = len(normal_scores) - _count_lower_scores(normal_scores, video_scores)
            lower_anomalous_counts = _count_lower_scores(anomalous_scores, video_scores)
            costs[video] = np.where(labels[video], higher_normal_counts, lower_anomalous_counts) / (2 * pair_count)
        false_negative_rates = anomalous_scores.searchsorted(pooled_scores) / len(anomalous_scores)
        false_positive_rates = 1 - normal_scores.searchsorted(pooled_scores) / len(normal_scores)
        threshold = pooled_scores[np.abs(false_positive_rates - false_negative_rates).argmin()]
        return cls(labels, raw_scores, scores, costs, float(threshold))

    @property
    def auc(self) -> float:
        return 1 - sum(float(costs.sum()) for costs in self.costs.values())

    def compute_video_cost(self, video: str) -> VideoCost:
        costs = self.costs[video]
        return VideoCost(float(costs[self.labels[video]].sum()), float(costs[~self.labels[video]].sum()))

    def compute_video_auc(self, video: str) -> float | None:
        """Return the AUC of the video's own frames, or None if they have only one class."""
        return compute_auc(self.scores[video], self.labels[video]) if has_both_classes(self.labels[video]) else None

    def compute_error_mask(self, video: str) -> LabelArray:
        """Return True for each frame that is a miss or a false alarm at `threshold`."""
        return np.not_equal(self.scores[video] >= self.threshold, self.labels[video])


def _count_lower_scores(sorted_scores: ScoreArray, scores: ScoreArray) -> ScoreArray:
    """Return the number of `sorted_scores` below each of `scores`, where a tie counts as half."""
    return (sorted_scores.searchsorted(scores, side="left") + sorted_scores.searchsorted(scores, side="right")) / 2
