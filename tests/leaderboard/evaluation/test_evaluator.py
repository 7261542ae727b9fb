"""Frame-level metrics and protocols, against brute-force implementations of their definitions."""

import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import brentq

from vadbench.errors import InputError
from vadbench.leaderboard.evaluation.evaluator import evaluate_protocol
from vadbench.leaderboard.evaluation.frame_metrics import (
    compute_auc,
    compute_auc_interval,
    compute_average_precision,
    compute_roc,
)
from vadbench.leaderboard.evaluation.protocols import PROTOCOLS

from helpers.reference_metrics import compute_pairwise_auc

EXAMPLE_SCORES = {"Test001": [1, 2], "Test004": [4, 3], "Test005": [5, 6]}
EXAMPLE_LABELS = {"Test001": np.array([False, True]), "Test004": np.array([False, True]), "Test005": np.ones(2, bool)}
SCORE_ARRAYS = st.lists(st.floats(-100, 100), min_size=1, max_size=40).map(np.array)


@st.composite
def generate_scores_and_labels(draw):
    """Generate scores with many ties, and labels of both classes."""
    labels = draw(st.lists(st.booleans(), min_size=2, max_size=60).filter(lambda values: len(set(values)) == 2))
    scores = draw(st.lists(st.integers(-4, 4) | st.floats(-1e6, 1e6), min_size=len(labels), max_size=len(labels)))
    return np.array(scores, float), np.array(labels)


def compute_roc_by_threshold_sweep(scores, labels):
    thresholds = [np.inf, *sorted(set(scores), reverse=True)]
    false_positive_rates = [np.mean(scores[~labels] >= threshold) for threshold in thresholds]
    true_positive_rates = [np.mean(scores[labels] >= threshold) for threshold in thresholds]
    return false_positive_rates, true_positive_rates


@pytest.mark.slow
@given(generate_scores_and_labels())
def test_roc_matches_a_threshold_sweep(scores_and_labels):
    np.testing.assert_allclose(compute_roc(*scores_and_labels), compute_roc_by_threshold_sweep(*scores_and_labels))


@pytest.mark.slow
@given(generate_scores_and_labels())
def test_auc_is_the_fraction_of_correctly_ordered_pairs(scores_and_labels):
    assert compute_auc(*scores_and_labels) == pytest.approx(compute_pairwise_auc(*scores_and_labels))


@pytest.mark.slow
@given(generate_scores_and_labels())
def test_average_precision_is_the_mean_precision_at_the_anomalous_frames(scores_and_labels):
    scores, labels = scores_and_labels
    precisions = [labels[scores >= threshold].mean() for threshold in scores[labels]]
    assert compute_average_precision(scores, labels) == pytest.approx(np.mean(precisions))


@pytest.mark.slow
@given(generate_scores_and_labels())
def test_equal_error_rate_is_where_both_error_rates_cross(scores_and_labels):
    false_positive_rates, true_positive_rates = compute_roc_by_threshold_sweep(*scores_and_labels)
    expected_rate = brentq(lambda rate: 1 - rate - np.interp(rate, false_positive_rates, true_positive_rates), 0, 1)
    assert compute_roc(*scores_and_labels).compute_equal_error_rate() == pytest.approx(expected_rate, abs=1e-6)


def test_auc_preserves_the_order_of_scores_outside_the_unit_range():
    assert compute_auc(np.linspace(25, 40, 20), np.arange(20) >= 10) == 1


def test_auc_interval_matches_explicit_resampling_of_the_videos(rng):
    labels = np.array([rng.random(30) < anomalous_fraction for anomalous_fraction in (0.3, 0.5, 1, 0.6, 0, 0.4)])
    scores = np.array([(rng.normal(index / 3, 1, 30) + labels[index]).round(1) for index in range(6)])
    sample_aucs = []
    for video_counts in np.random.default_rng(0).multinomial(6, [1 / 6] * 6, 200):
        video_indices = np.repeat(range(6), video_counts)
        sample_aucs.append(compute_pairwise_auc(scores[video_indices].ravel(), labels[video_indices].ravel()))
    expected_interval = np.quantile(sample_aucs, [0.025, 0.975])
    assert compute_auc_interval(scores, labels, sample_count=200) == pytest.approx(expected_interval)


@given(SCORE_ARRAYS)
def test_standard_protocol_is_a_gaussian_filter_with_edge_padding(scores):
    kernel = np.exp(-(np.arange(-12, 13) ** 2) / (2 * 3**2))
    expected_scores = np.convolve(np.pad(scores, 12, "edge"), kernel / kernel.sum(), "valid")
    assert PROTOCOLS["standard"](scores) == pytest.approx(expected_scores, abs=1e-9)


@given(SCORE_ARRAYS)
def test_median_protocol_is_a_running_median_with_edge_padding(scores):
    padded_scores = np.pad(scores, 8, "edge")
    expected_scores = [np.median(padded_scores[index : index + 17]) for index in range(len(scores))]
    assert PROTOCOLS["median-17"](scores).tolist() == expected_scores


def test_per_video_protocol_scales_to_the_unit_range():
    assert PROTOCOLS["per-video"](np.array([-30.0, -20, -40])).tolist() == [0.5, 1, 0]


def test_per_video_protocol_maps_constant_scores_to_zero():
    assert PROTOCOLS["per-video"](np.array([7.0, 7])).tolist() == [0, 0]


@pytest.mark.parametrize(
    ("protocol", "metric", "expected_value"),
    [
        ("raw", "auc", 6 / 8),
        ("raw", "macro_auc", 0.5),
        ("raw", "macro_videos", 2),
        ("raw", "even_auc", 0),
        ("per-video", "auc", 0.5),
    ],
)
def test_metrics_match_a_hand_computed_example(protocol, metric, expected_value):
    assert getattr(evaluate_protocol(EXAMPLE_SCORES, EXAMPLE_LABELS, protocol), metric) == expected_value


def test_labels_of_one_class_are_rejected():
    with pytest.raises(InputError, match="no AUC"):
        evaluate_protocol({"a": [1, 2]}, {"a": np.ones(2, bool)}, "raw")


@pytest.mark.slow
@pytest.mark.skipif(sys.version_info < (3, 15), reason="lazy imports need Python 3.15")
def test_bootstrap_of_stored_counts_does_not_import_scikit_learn():
    script = """
import sys
from vadbench.leaderboard.evaluation import classification, frame_metrics, recompute
frame_metrics.VideoPairs(anomalous=[1], normal=[1], points=[[2]]).bootstrap_auc()
classification.bootstrap_kappa([[1] * 25])
assert "sklearn" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
