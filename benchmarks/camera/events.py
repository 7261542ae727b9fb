"""Event detection: hysteresis thresholding of a stream of scores."""

import math
from dataclasses import dataclass, replace
from typing import Protocol

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, NonNegativeFloat

HYSTERESIS_RATIO = 0.7  # of the distance from the median normal score to the threshold
MERGE_TOLERANCE_INTERVAL_COUNT = 1.5  # frame intervals: one between adjacent frames, and a half for jitter
MAX_STEP_INTERVAL_COUNT = 3  # frame intervals that one sample can add to the duration above the threshold


class TimedScore(Protocol):
    @property
    def seconds(self) -> float: ...

    @property
    def score(self) -> float: ...


class AlarmParameters(BaseModel):
    """When scores form an event. The aliases are the keys in a checkpoint."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    threshold: FiniteFloat
    median_score: FiniteFloat = Field(validation_alias="usual", serialization_alias="usual")  # of normal video
    min_duration_seconds: NonNegativeFloat = Field(  # at or above the threshold
        validation_alias="least_seconds", serialization_alias="least_seconds"
    )
    merge_seconds: NonNegativeFloat  # the maximum gap within one event

    @property
    def hysteresis_threshold(self) -> float:
        """The score below which an event ends."""
        return min(self.median_score + HYSTERESIS_RATIO * (self.threshold - self.median_score), self.threshold)


@dataclass
class Span[T: TimedScore]:
    """The first, the last and the highest sample of a time range."""

    start: T
    end: T
    peak: T

    def extend(self, later_span: "Span[T]") -> None:
        self.end = later_span.end
        if later_span.peak.score > self.peak.score:
            self.peak = later_span.peak


class EventDetector[T: TimedScore]:
    """Finds runs above the hysteresis threshold in which the score stays above the threshold for the minimum duration.

    Attributes:
        open_span: The event that is in progress, or that a later run may still be merged into.
        is_active: Whether the last sample is part of an event.
    """

    def __init__(self, alarm: AlarmParameters, fps: float) -> None:
        self.open_span: Span[T] | None = None
        self.is_active = False
        self._threshold = alarm.threshold
        self._hysteresis_threshold = alarm.hysteresis_threshold
        self._max_gap_seconds = alarm.merge_seconds + MERGE_TOLERANCE_INTERVAL_COUNT / fps
        self._frame_seconds = 1 / fps
        # Durations come from timestamps, since the frame rate may change. Half a frame allows for their rounding.
        self._min_duration_seconds = (compute_min_frame_count(alarm.min_duration_seconds, fps) - 0.5) / fps
        self._above_threshold_seconds = 0.0
        self._current_run: Span[T] | None = None

    def push(self, sample: T, is_monitored: bool = True) -> Span[T] | None:
        """Add the next sample, and return the event that it shows to have ended, if any.

        A sample that is not monitored counts as a normal score, so it neither starts nor prolongs an event.
        """
        is_elevated = is_monitored and sample.score >= self._hysteresis_threshold
        if not is_elevated or (self._current_run and not self._is_within_merge_gap(self._current_run, sample)):
            self._reset_run()
        if is_elevated:
            self._extend_run(sample)

        finished_span = None
        run = self._current_run
        if self.open_span and not self._is_within_merge_gap(self.open_span, run.start if run else sample):
            finished_span = self.open_span
            self.open_span = None
        if self.is_active and run:
            self.open_span = self.open_span or replace(run)
            self.open_span.extend(run)
        return finished_span

    def finish(self) -> Span[T] | None:
        """End and return the open event, if any. Later samples start a new one."""
        finished_span = self.open_span
        self.open_span = None
        self._reset_run()
        return finished_span

    def _extend_run(self, sample: T) -> None:
        if sample.score < self._threshold:
            self._above_threshold_seconds = 0.0
        elif self._current_run and self._above_threshold_seconds:
            step_seconds = sample.seconds - self._current_run.end.seconds
            self._above_threshold_seconds += min(step_seconds, MAX_STEP_INTERVAL_COUNT * self._frame_seconds)
        else:
            self._above_threshold_seconds = self._frame_seconds
        sample_span = Span(sample, sample, sample)
        self._current_run = self._current_run or sample_span
        self._current_run.extend(sample_span)
        if self._above_threshold_seconds >= self._min_duration_seconds:
            self.is_active = True

    def _reset_run(self) -> None:
        self._current_run = None
        self._above_threshold_seconds = 0.0
        self.is_active = False

    def _is_within_merge_gap(self, span: Span[T], sample: T) -> bool:
        return sample.seconds - span.end.seconds <= self._max_gap_seconds


def compute_min_frame_count(seconds: float, fps: float) -> int:
    """Return the minimum number of frames, at least 1, that last `seconds`."""
    return max(math.ceil(seconds * fps - 1e-3), 1)
