"""The evaluator of classifiers: all metrics come from one confusion matrix, pooled over the test frames."""

__lazy_modules__ = ["sklearn.metrics"]

from collections.abc import Mapping, Sequence
from typing import Annotated, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field
from sklearn.metrics import cohen_kappa_score, confusion_matrix

from vadbench.datamodules.types import BEHAVIOURS, UNLABELED, Classes
from vadbench.errors import InputError
from vadbench.leaderboard.evaluation.field_types import Count, Fraction, Kappa
from vadbench.leaderboard.evaluation.frame_metrics import compute_percentile_interval, sample_bootstrap_weights

CLASS_COUNT = len(BEHAVIOURS)
MIN_KAPPA_CLASS_COUNT = 2
ONE_PER_CLASS = Field(min_length=CLASS_COUNT, max_length=CLASS_COUNT)

# A confusion matrix in row-major order, with a row for each true class.
FlatConfusionMatrix = Annotated[list[Count], Field(min_length=CLASS_COUNT**2, max_length=CLASS_COUNT**2)]


class ClassificationMetrics(BaseModel):
    """The metrics of one classifier run.

    Attributes:
        accuracy: The fraction of test frames that are classified correctly.
        mean_class_accuracy: The mean recall of the classes that occur in the test labels.
        kappa: Cohen's Kappa.
        kappa_interval: Its 95% bootstrap interval over videos. None for a single video.
        classes: The class names, in the order of `confusion`.
        confusion: Frame counts, indexed by [true class, predicted class].
    """

    accuracy: Fraction
    mean_class_accuracy: Fraction
    kappa: Kappa
    kappa_interval: tuple[Kappa, Kappa] | None
    classes: Annotated[list[str], ONE_PER_CLASS]
    confusion: Annotated[list[Annotated[list[Count], ONE_PER_CLASS]], ONE_PER_CLASS]

    @classmethod
    def from_video_confusions(cls, video_confusions: Sequence[FlatConfusionMatrix]) -> Self:
        """Pool the videos' confusion matrices. Raise `InputError` if the labels have fewer than two classes."""
        confusion = np.sum(video_confusions, axis=0).reshape(CLASS_COUNT, CLASS_COUNT)
        is_class_present = confusion.sum(axis=1) > 0
        if is_class_present.sum() < MIN_KAPPA_CLASS_COUNT:
            raise InputError(
                f"Kappa needs at least {MIN_KAPPA_CLASS_COUNT} classes in the test labels, got {is_class_present.sum()}"
            )
        kappa_interval = None
        if len(video_confusions) > 1:
            kappa_interval = compute_percentile_interval(bootstrap_kappa(video_confusions))
        return cls(
            accuracy=confusion.trace() / confusion.sum(),
            mean_class_accuracy=normalize_rows(confusion).diagonal()[is_class_present].mean(),
            kappa=_compute_kappa(confusion),
            kappa_interval=kappa_interval,
            classes=list(BEHAVIOURS),
            confusion=confusion.tolist(),
        )


def evaluate_classes(predictions: Mapping[str, Classes], test_labels: Mapping[str, Classes]) -> ClassificationMetrics:
    """Return the metrics of `predictions`.

    Args:
        predictions: Class indices of shape [frames] for each video in `test_labels`.
        test_labels: Class indices of shape [frames], by test video. `UNLABELED` frames are ignored.
    """
    return ClassificationMetrics.from_video_confusions(compute_video_confusions(predictions, test_labels))


def compute_video_confusions(
    predictions: Mapping[str, Classes], test_labels: Mapping[str, Classes]
) -> list[FlatConfusionMatrix]:
    """Return the flattened confusion matrix of each video in `test_labels`."""
    return [_compute_confusion(predictions[video], labels).ravel().tolist() for video, labels in test_labels.items()]


def bootstrap_kappa(video_confusions: Sequence[FlatConfusionMatrix]) -> NDArray[np.float64]:
    """Return the Kappa of each bootstrap sample, shape [samples]. It is NaN if a sample has only one true class."""
    weights = sample_bootstrap_weights(len(video_confusions))
    confusions = (weights @ np.array(video_confusions)).reshape(-1, CLASS_COUNT, CLASS_COUNT)
    present_class_counts = np.count_nonzero(np.einsum("...ij->...i", confusions), axis=1)
    confusions[present_class_counts < MIN_KAPPA_CLASS_COUNT] = np.nan
    return _compute_batched_kappa(confusions)


def normalize_rows(confusion: NDArray[np.int64]) -> NDArray[np.float64]:
    """Return the distribution of predictions for each true class. The row of an absent class is zero."""
    return confusion / confusion.sum(axis=1, keepdims=True).clip(min=1)


def _compute_confusion(predictions: Classes, labels: Classes) -> NDArray[np.int64]:
    is_labeled = labels != UNLABELED
    if not is_labeled.any():  # scikit-learn rejects empty input
        return np.zeros((CLASS_COUNT, CLASS_COUNT), np.int64)
    return confusion_matrix(labels[is_labeled], predictions[is_labeled], labels=np.arange(CLASS_COUNT))


def _compute_kappa(confusion: NDArray[np.int64]) -> float:
    """Return Cohen's Kappa, by passing each cell of `confusion` as one sample that is weighted by its count."""
    true_classes, predicted_classes = np.indices(confusion.shape).reshape(2, -1)
    return float(cohen_kappa_score(true_classes, predicted_classes, sample_weight=confusion.ravel()))


def _compute_batched_kappa(confusions: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return Cohen's Kappa of each matrix in `confusions`, shape [..., true class, predicted class].

    scikit-learn has no batched form, and a leaderboard needs thousands of values for each record.
    """
    # einsum is several times faster than sum over such short axes.
    true_counts = np.einsum("...ij->...i", confusions)
    predicted_counts = np.einsum("...ij->...j", confusions)
    frame_counts = np.einsum("...i->...", true_counts)
    observed_agreement = np.einsum("...ii", confusions) / frame_counts
    chance_agreement = np.einsum("...i,...i", true_counts / frame_counts[..., None], predicted_counts) / frame_counts
    return (observed_agreement - chance_agreement) / (1 - chance_agreement)
