"""Event detection, compared with a slow reference implementation."""

from itertools import groupby
from typing import NamedTuple

import pytest
from hypothesis import given
from hypothesis import strategies as st

from vadbench.benchmarks.camera.events import AlarmParameters, EventDetector

THRESHOLD = 10
HYSTERESIS_THRESHOLD = 7


class TimedScore(NamedTuple):
    seconds: float
    score: float


def detect_events(scores, min_duration, merge_gap):
    alarm = AlarmParameters(
        threshold=THRESHOLD, median_score=0, min_duration_seconds=min_duration, merge_seconds=merge_gap
    )
    detector = EventDetector(alarm, fps=1)
    events = [detector.push(TimedScore(index, score)) for index, score in enumerate(scores)]
    events.append(detector.finish())
    return [[event.start.seconds, event.end.seconds, event.peak.score] for event in events if event]


@pytest.mark.slow
@given(st.lists(st.sampled_from([0, 6, 7, 10, 12]), max_size=60), st.integers(1, 3), st.integers(0, 4))
def test_events_have_hysteresis_a_minimum_duration_and_a_merge_gap(scores, min_duration, merge_gap):
    expected = []
    for is_active, run in groupby(range(len(scores)), lambda index: scores[index] >= HYSTERESIS_THRESHOLD):
        indices = list(run)
        threshold_flags = "".join(str(int(scores[index] >= THRESHOLD)) for index in indices)
        if is_active and "1" * min_duration in threshold_flags:
            peak = max(scores[index] for index in indices)
            if expected and indices[0] - expected[-1][1] - 1 <= merge_gap:
                expected[-1][1:] = indices[-1], max(peak, expected[-1][2])
            else:
                expected.append([indices[0], indices[-1], peak])
    assert detect_events(scores, min_duration, merge_gap) == expected
