"""Frame-level metrics of anomaly scores. Tied scores cross a threshold together."""

# Importing scikit-learn takes about a second, and commands that only read records never use it.
__lazy_modules__ = ["sklearn", "sklearn.metrics"]

from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import cache
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, model_validator
from sklearn import config_context
from sklearn.metrics import auc, average_precision_score, roc_curve

from vadbench.errors import InvalidValueError
from vadbench.leaderboard.evaluation.field_types import Count
from vadbench.leaderboard.evaluation.protocols import ScoreArray

type LabelArray = NDArray[np.bool_]  # True for each anomalous frame

BOOTSTRAP_SAMPLE_COUNT = 2000
BOOTSTRAP_SEED = 0
INTERVAL_QUANTILES = (0.025, 0.975)


class RocCurve(NamedTuple):
    """A receiver operating characteristic from (0, 0) to (1, 1), with a point for each distinct score."""

    false_positive_rates: NDArray[np.float64]
    true_positive_rates: NDArray[np.float64]

    def compute_area(self) -> float:
        """Return the area under the linearly interpolated curve."""
        return float(auc(self.false_positive_rates, self.true_positive_rates))

    def compute_equal_error_rate(self) -> float:
        """Return the false positive rate at which it equals the false negative rate, by linear interpolation."""
        rate_sums = self.false_positive_rates + self.true_positive_rates
        return float(np.interp(1.0, rate_sums, self.false_positive_rates))

    def resample(self, point_count: int) -> NDArray[np.float64]:
        """Return the true positive rates at `point_count` evenly spaced false positive rates."""
        return np.interp(np.linspace(0, 1, point_count), self.false_positive_rates, self.true_positive_rates)


def has_both_classes(labels: LabelArray) -> bool:
    """Return True if `labels` has both normal and anomalous frames."""
    return bool(labels.any() and not labels.all())


def find_segments(labels: LabelArray) -> NDArray[np.intp]:
    """Return the start index and the exclusive end index of each run of True values, shape [segments, 2]."""
    return np.flatnonzero(np.diff(labels, prepend=False, append=False)).reshape(-1, 2)


def compute_roc(scores: ScoreArray, labels: LabelArray) -> RocCurve:
    """Return the ROC curve of `scores` against `labels`, both of shape [frames]."""
    _validate_both_classes(labels)
    with _skip_input_validation():
        false_positive_rates, true_positive_rates, _ = roc_curve(labels, scores, drop_intermediate=False)
    return RocCurve(false_positive_rates, true_positive_rates)


def compute_auc(scores: ScoreArray, labels: LabelArray) -> float:
    """Return the area under the ROC curve of `scores` against `labels`, both of shape [frames]."""
    return compute_roc(scores, labels).compute_area()


def compute_padded_auc(video_auc: float, labels: LabelArray) -> float:
    """Return a video's AUC after adding a normal frame below all its scores and an anomalous frame above them.

    Args:
        video_auc: The AUC without the two frames. It has no effect if `labels` has one class, which gives 1.
        labels: The video's labels, shape [frames].
    """
    anomalous_count = int(labels.sum())
    normal_count = len(labels) - anomalous_count
    # Every pair with an added frame is ordered correctly.
    discordant_pair_count = (1 - video_auc) * anomalous_count * normal_count
    return 1 - discordant_pair_count / ((anomalous_count + 1) * (normal_count + 1))


def compute_video_mean_auc(scores: Sequence[ScoreArray], labels: Sequence[LabelArray]) -> float:
    """Return the pooled AUC after replacing each video's scores, shape [frames], by their mean."""
    # Clipping removes the rounding error that would break the tie between constant videos of different lengths.
    means = [video_scores.mean().clip(video_scores.min(), video_scores.max()) for video_scores in scores]
    return compute_auc(np.repeat(means, list(map(len, labels))), np.concatenate(labels))


def compute_average_precision(scores: ScoreArray, labels: LabelArray) -> float:
    """Return the average precision, without interpolation, of `scores` against `labels`, both of shape [frames]."""
    _validate_both_classes(labels)
    with _skip_input_validation():
        return float(average_precision_score(labels, scores))


def _skip_input_validation() -> AbstractContextManager[None]:
    """Disable scikit-learn's checks, which cost more than the metric itself on the frames of one video."""
    return config_context(assume_finite=True, skip_parameter_validation=True)


def _validate_both_classes(labels: LabelArray) -> None:
    if not has_both_classes(labels):
        raise InvalidValueError("labels must contain both normal and anomalous frames")


class VideoPairs(BaseModel):
    """Counts of correctly ordered (anomalous, normal) frame pairs, for each pair of videos.

    The AUC is the fraction of such pairs in which the anomalous frame scores higher, so these counts give the AUC of
    any bootstrap sample of the videos without the scores.

    Attributes:
        anomalous: The anomalous frame count of each video.
        normal: The normal frame count of each video.
        points: Concordance counts, indexed by [video of the anomalous frame, video of the normal frame]. A correctly
            ordered pair adds 2 and a tie adds 1.
    """

    anomalous: list[Count]
    normal: list[Count]
    points: list[list[Count]]

    @model_validator(mode="after")
    def _validate_counts(self) -> Self:
        video_count = len(self.anomalous)
        if {len(self.normal), len(self.points), *map(len, self.points)} != {video_count}:
            raise InvalidValueError(f"normal, points and each row of points must have length {video_count}")
        if not (any(self.anomalous) and any(self.normal)):
            raise InvalidValueError("anomalous and normal must each have a nonzero count")
        return self

    @classmethod
    def from_scores(cls, scores: Sequence[ScoreArray], labels: Sequence[LabelArray]) -> Self:
        """Count the frame pairs. `scores` and `labels` have an array of shape [frames] for each video."""
        videos = list(zip(scores, labels, strict=True))
        anomalous_scores = np.concatenate([video_scores[video_labels] for video_scores, video_labels in videos])
        anomalous_counts = [int(video_labels.sum()) for video_labels in labels]
        video_indices = np.repeat(np.arange(len(videos)), anomalous_counts)
        normal_counts = []
        concordance_columns = []
        for video_scores, video_labels in videos:
            normal_scores = np.sort(video_scores[~video_labels])
            lower_counts = normal_scores.searchsorted(anomalous_scores, side="left")
            lower_or_equal_counts = normal_scores.searchsorted(anomalous_scores, side="right")
            column = np.bincount(video_indices, weights=lower_counts + lower_or_equal_counts, minlength=len(videos))
            concordance_columns.append(column.astype(np.int64))
            normal_counts.append(len(normal_scores))
        return cls(anomalous=anomalous_counts, normal=normal_counts, points=np.transpose(concordance_columns).tolist())

    def bootstrap_auc(self, sample_count: int = BOOTSTRAP_SAMPLE_COUNT) -> NDArray[np.float64]:
        """Return the pooled AUC of each bootstrap sample, shape [samples]. It is NaN if a sample has only one class."""
        weights = sample_bootstrap_weights(len(self.points), sample_count)
        pair_counts = (weights @ self.anomalous) * (weights @ self.normal)
        concordance_counts = np.einsum("ij,ij->i", weights @ np.array(self.points, np.float64), weights)
        return concordance_counts / np.where(pair_counts > 0, 2 * pair_counts, np.nan)


def compute_auc_interval(
    scores: Sequence[ScoreArray], labels: Sequence[LabelArray], sample_count: int = BOOTSTRAP_SAMPLE_COUNT
) -> tuple[float, float] | None:
    """Return the 95% bootstrap interval of the pooled AUC, or None for a single video.

    Args:
        scores: Each video's scores, shape [frames].
        labels: Each video's labels, shape [frames].
        sample_count: The number of bootstrap samples of the videos.
    """
    if len(scores) < 2:
        return None
    return compute_percentile_interval(VideoPairs.from_scores(scores, labels).bootstrap_auc(sample_count))


@cache
def sample_bootstrap_weights(video_count: int, sample_count: int = BOOTSTRAP_SAMPLE_COUNT) -> NDArray[np.float64]:
    """Return how often each video occurs in each bootstrap sample, shape [samples, videos].

    The seed is fixed, so all methods are evaluated on the same samples and their differences are paired.
    """
    probabilities = [1 / video_count] * video_count
    rng = np.random.default_rng(BOOTSTRAP_SEED)
    return rng.multinomial(video_count, probabilities, sample_count).astype(np.float64)


def compute_percentile_interval(samples: NDArray[np.float64]) -> tuple[float, float]:
    """Return the 2.5th and 97.5th percentiles of `samples`, ignoring NaN."""
    # Equal to np.nanquantile, which is several times slower. A leaderboard computes hundreds of intervals.
    sorted_samples = np.sort(samples[~np.isnan(samples)])
    fractional_indices = np.array(INTERVAL_QUANTILES) * (len(sorted_samples) - 1)
    lower_bound, upper_bound = np.interp(fractional_indices, np.arange(len(sorted_samples)), sorted_samples)
    return float(lower_bound), float(upper_bound)
