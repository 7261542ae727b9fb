"""Thresholds on simulated scores."""

from types import SimpleNamespace

import numpy as np
import pytest

from vadbench.benchmarks.camera.events import AlarmParameters, EventDetector
from vadbench.benchmarks.camera.threshold import compute_threshold

FPS = 2
NO_SCORES = np.empty(0)


def generate_scores(rng, seconds):
    return rng.exponential(size=seconds).repeat(FPS)


def estimate_threshold(held_out_scores, training_scores=NO_SCORES, rate=1, **options):
    seconds = len(held_out_scores) / FPS
    return compute_threshold(held_out_scores, training_scores, FPS, rate, held_out_seconds=seconds, **options)


def count_events(scores, threshold):
    detector = EventDetector(
        AlarmParameters(threshold=threshold, median_score=0, min_duration_seconds=0.3, merge_seconds=2), FPS
    )
    events = [detector.push(SimpleNamespace(seconds=index / FPS, score=score)) for index, score in enumerate(scores)]
    return sum(event is not None for event in [*events, detector.finish()])


def test_long_video_gives_at_most_the_requested_rate(rng):
    estimate = estimate_threshold(generate_scores(rng, 10 * 3600), rate=10)
    assert 5 < count_events(generate_scores(rng, 20 * 3600), estimate.threshold) / 20 <= 10
    assert estimate.max_false_alarms_per_hour <= 10


def test_short_video_gives_a_conservative_threshold(rng):
    samples = [(generate_scores(rng, 15), generate_scores(rng, 45)) for _ in range(200)]
    thresholds = np.array([estimate_threshold(*sample).threshold for sample in samples])
    true_rate = 3600 * np.exp(-np.median(thresholds))
    assert (thresholds > [np.concatenate(sample).max() for sample in samples]).all()
    assert 0.2 < true_rate <= 1


def test_short_video_gives_no_bound(rng):
    assert estimate_threshold(generate_scores(rng, 600)).max_false_alarms_per_hour is None


def test_threshold_exceeds_training_scores_when_held_out_video_is_inactive():
    assert estimate_threshold(np.zeros(10), np.repeat([0.0, 2, 0], 4)).threshold > 2


def test_threshold_exceeds_constant_scores():
    assert estimate_threshold(np.zeros(10)).threshold > 0


@pytest.mark.parametrize("seconds", [20, 7200])
def test_lower_rate_never_lowers_threshold(rng, seconds):
    scores = generate_scores(rng, seconds)
    thresholds = [estimate_threshold(scores, rate=rate).threshold for rate in (1e5, 100, 10, 1, 0.01)]
    assert thresholds == sorted(thresholds)


def test_bound_counts_excluded_outliers_as_false_alarms(rng):
    scores = generate_scores(rng, 10 * 3600)
    with_outliers = estimate_threshold(np.concatenate([[100.0] * 8, scores]), rate=2)
    without_outliers = estimate_threshold(scores, rate=2, excluded_alarm_count=2)
    assert without_outliers.threshold == with_outliers.threshold


def test_bound_exceeds_requested_rate_when_outliers_are_too_frequent(rng):
    estimate = estimate_threshold(generate_scores(rng, 4 * 3600), excluded_alarm_count=3)
    assert estimate.max_false_alarms_per_hour == pytest.approx(7.754 / 4, rel=1e-3)
