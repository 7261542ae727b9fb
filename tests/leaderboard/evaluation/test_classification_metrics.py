"""Classification metrics, against torchmetrics."""

import numpy as np
import pytest
import torch
from torchmetrics.functional.classification import (
    multiclass_accuracy,
    multiclass_cohen_kappa,
    multiclass_confusion_matrix,
)

from vadbench.datamodules.types import UNLABELED
from vadbench.errors import InputError
from vadbench.leaderboard.evaluation.classification import CLASS_COUNT, evaluate_classes


@pytest.fixture
def labels(rng):
    """Two partly labeled videos, and one without any label."""
    partial_labels = {video: rng.integers(UNLABELED, CLASS_COUNT, 80) for video in "ab"}
    return partial_labels | {"c": np.full(10, UNLABELED)}


@pytest.fixture
def predictions(rng, labels):
    """The label in about half of the frames, and a random class in the others."""
    predictions = {}
    for video, video_labels in labels.items():
        use_label = (video_labels != UNLABELED) & (rng.random(len(video_labels)) < 0.5)
        predictions[video] = np.where(use_label, video_labels, rng.integers(0, CLASS_COUNT, len(video_labels)))
    return predictions


@pytest.mark.parametrize(
    ("metric", "reference_function", "options"),
    [
        ("accuracy", multiclass_accuracy, {"average": "micro"}),
        ("mean_class_accuracy", multiclass_accuracy, {"average": "macro"}),
        ("kappa", multiclass_cohen_kappa, {}),
        ("confusion", multiclass_confusion_matrix, {}),
    ],
)
def test_metric_matches_torchmetrics(predictions, labels, metric, reference_function, options):
    pooled_predictions = torch.from_numpy(np.concatenate(list(predictions.values())))
    pooled_labels = torch.from_numpy(np.concatenate(list(labels.values())))
    expected = reference_function(pooled_predictions, pooled_labels, CLASS_COUNT, ignore_index=UNLABELED, **options)
    np.testing.assert_allclose(getattr(evaluate_classes(predictions, labels), metric), expected, atol=1e-6)


def test_constant_prediction_has_a_kappa_of_exactly_zero(labels):
    predictions = {video: np.zeros_like(video_labels) for video, video_labels in labels.items()}
    assert evaluate_classes(predictions, labels).kappa == 0


def test_absent_class_is_excluded_from_the_mean_class_accuracy():
    metrics = evaluate_classes({"a": np.array([0, 4, 1])}, {"a": np.array([0, 0, 1])})
    assert metrics.mean_class_accuracy == 0.75


def test_labels_of_one_class_are_rejected():
    with pytest.raises(InputError, match=r"at least 2 classes .* got 1"):
        evaluate_classes({"a": np.array([0, 1])}, {"a": np.array([0, 0])})
