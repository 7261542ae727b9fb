"""The decomposition of 1 - AUC, and the grouping of misclassified frames into events."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter1d
from sklearn.metrics import roc_auc_score

from vadbench.benchmarks.inspection.error_events import find_confusions, find_false_alarms, find_misses
from vadbench.benchmarks.inspection.frame_errors import FrameErrors
from vadbench.benchmarks.inspection.images import ColorScale


@pytest.fixture
def errors(rng):
    """Videos with both classes, with one class, and with tied scores."""
    labels = {"mixed": np.arange(40) > 24, "normal": np.zeros(30, bool), "anomalous": np.ones(9, bool)}
    scores = {video: rng.normal(0.2 * video_labels) for video, video_labels in labels.items()}
    return FrameErrors.from_scores(scores | {"tied": np.zeros(12)}, labels | {"tied": np.arange(12) < 5})


def list_frames(errors):
    return [
        (video, score, is_anomalous)
        for video, scores in errors.raw_scores.items()
        for score, is_anomalous in zip(gaussian_filter1d(scores, 3, mode="nearest"), errors.labels[video], strict=True)
    ]


def create_mask(length, *ranges):
    return np.isin(np.arange(length), [index for start, end in ranges for index in range(start, end)])


def test_video_costs_equal_a_count_of_all_frame_pairs(errors):
    frames = list_frames(errors)
    pairs = [(anomalous, normal) for anomalous in frames if anomalous[2] for normal in frames if not normal[2]]
    expected = {video: [0, 0] for video in errors.labels}
    for (anomalous_video, anomalous_score, _), (normal_video, normal_score, _) in pairs:
        pair_cost = (np.sign(normal_score - anomalous_score) + 1) / 2 / len(pairs)
        expected[anomalous_video][0] += pair_cost / 2
        expected[normal_video][1] += pair_cost / 2
    for video, expected_costs in expected.items():
        assert list(errors.compute_video_cost(video)) == pytest.approx(expected_costs, abs=1e-12)


def test_video_costs_sum_to_one_minus_auc(errors):
    _, scores, labels = zip(*list_frames(errors), strict=True)
    total_cost = sum(errors.compute_video_cost(video).total for video in errors.labels)
    assert total_cost == pytest.approx(1 - roc_auc_score(labels, scores), abs=1e-12)


def test_threshold_has_the_closest_error_rates(errors):
    _, scores, labels = map(np.array, zip(*list_frames(errors), strict=True))
    gaps = {score: abs(np.mean(scores[labels] < score) - np.mean(scores[~labels] >= score)) for score in scores}
    assert gaps[errors.threshold] == pytest.approx(min(gaps.values()))


def test_separable_scores_have_no_errors():
    labels = {"normal": np.zeros(5, bool), "anomalous": np.ones(5, bool)}
    errors = FrameErrors.from_scores({"normal": np.zeros(5), "anomalous": np.ones(5)}, labels)
    assert errors.auc == 1
    assert not any(errors.compute_error_mask(video).any() for video in labels)


def test_misses_of_one_labeled_anomaly_are_one_event():
    errors = FrameErrors.from_scores({"video": -np.arange(200.0)}, {"video": create_mask(200, (10, 100), (105, 120))})
    events = find_misses(errors, {"video": create_mask(200, (0, 12), (90, 93), (110, 111))})
    assert [event.frame_indices.tolist() for event in events] == [[10, 11, 90, 91, 92], [110]]
    assert [event.key_frame_index for event in events] == [90, 110]


def test_false_alarms_are_split_at_long_gaps_and_ranked_by_cost():
    errors = FrameErrors.from_scores({"video": np.arange(200.0)}, {"video": create_mask(200, (0, 10))})
    events = find_false_alarms(errors, {"video": create_mask(200, (5, 11), (100, 102), (127, 128), (154, 156))})
    assert [event.frame_indices.tolist() for event in events] == [[100, 101, 127], [154, 155], [10]]


def test_confusions_are_one_for_each_segment_and_class_by_confidence():
    labels = np.array([0, 0, 0, 0, 1, 1])
    predictions = np.array([2, 0, 2, 3, 2, 1])
    confidences = np.array([0.5, 1, 0.7, 0.6, 0.9, 1])
    events = find_confusions(*({"video": array} for array in (predictions, confidences, labels, predictions != labels)))
    assert [(event.key_frame_index, event.severity) for event in events] == [(4, 0.9), (2, 0.7), (3, 0.6)]


def test_color_scale_covers_all_maps():
    assert ColorScale.from_maps([np.full((4, 4), -1, np.float32), np.full((4, 4), 3, np.float32)]) == (-1, 3)


def test_color_scale_of_a_sparse_map_ends_at_its_maximum():
    anomaly_map = np.zeros((100, 100), np.float32)
    anomaly_map[0, 0] = 2
    assert ColorScale.from_maps([anomaly_map]) == (0, 2)
