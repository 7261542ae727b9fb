"""Outlier detection on simulated scores."""

import numpy as np
import pytest

from vadbench.benchmarks.camera.outliers import find_outliers
from vadbench.benchmarks.camera.score_curves import Segment

FPS = 10


def generate_scores(*peaks):
    """Return two minutes of scores within 0 to 1. Each peak is (start index, frame count, score)."""
    scores = np.random.default_rng(0).uniform(size=120 * FPS)
    for start, frame_count, score in peaks:
        scores[start : start + frame_count] = score
    return scores


def test_normal_scores_have_no_outliers():
    assert find_outliers([generate_scores()], FPS) == []


def test_constant_scores_have_no_outliers():
    assert find_outliers([np.zeros(100)], FPS) == []


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-6, 0), (1e4, 0), (1, -40), (0.01, 1000)])
def test_outliers_do_not_depend_on_scale_or_offset(scale, offset):
    scores = scale * generate_scores((300, 30, 10)) + offset
    assert find_outliers([scores], FPS) == [Segment(0, 300, 330)]


@pytest.mark.parametrize(("frame_count", "expected_count"), [(3, 1), (20, 0), (60, 1)])
def test_moderate_peak_is_an_outlier_only_if_short_or_long(frame_count, expected_count):
    assert len(find_outliers([generate_scores((300, frame_count, 2))], FPS)) == expected_count


def test_two_outliers_do_not_conceal_each_other():
    curves = [generate_scores((300, 30, 10)), generate_scores((50, 30, 9))]
    assert find_outliers(curves, FPS) == [Segment(0, 300, 330), Segment(1, 50, 80)]


def test_recurring_activity_is_retained():
    assert find_outliers([generate_scores((100, 30, 10), (500, 30, 9), (900, 30, 8))], FPS) == []


def test_repeated_moderate_short_peak_is_retained():
    scores = generate_scores((100, 3, 2), (900, 3, 2))
    scores[300:700] = 0.5
    assert find_outliers([scores], FPS) == []


def test_activity_in_a_third_of_the_video_is_retained():
    assert find_outliers([generate_scores((100, 400, 10))], FPS) == []


def test_only_activity_of_an_empty_scene_is_retained():
    assert find_outliers([generate_scores((300, 80, 10))], FPS, motion_ratio=80 / 1200) == []


def test_single_short_peak_in_an_empty_scene_is_an_outlier():
    assert find_outliers([generate_scores((300, 3, 10))], FPS, motion_ratio=0) == [Segment(0, 300, 303)]


def test_peak_far_below_the_minimum_threshold_is_retained():
    assert find_outliers([generate_scores((300, 30, 10))], FPS, min_threshold=100) == []


def test_previous_outliers_count_toward_the_limit():
    previous_outliers = [Segment(1, start, start + 5) for start in (0, 100, 200)]
    assert find_outliers([generate_scores((300, 30, 10))], FPS, previous_outliers=previous_outliers) == []
