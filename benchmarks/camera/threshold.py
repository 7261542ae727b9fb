"""The alarm threshold that gives a requested false-alarm rate."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaincinv

from vadbench.errors import InputError

BLOCK_SECONDS = 2  # at most one false alarm starts in each block
CONFIDENCE = 0.95
# The limits of an estimate's margin above the highest normal score, relative to that score minus the median.
MIN_MARGIN_RATIO = 0.25
MAX_MARGIN_RATIO = 1.2


@dataclass(frozen=True)
class ThresholdEstimate:
    threshold: float
    reference_score: float  # the sustained score that the threshold is derived from
    max_false_alarms_per_hour: float | None  # at `CONFIDENCE`; None if the held-out video is too short for a bound


def compute_required_hours(false_alarms_per_hour: float) -> float:
    """Return the duration without an alarm that bounds the rate at `CONFIDENCE`."""
    return -math.log(1 - CONFIDENCE) / false_alarms_per_hour


def compute_threshold(
    held_out_scores: NDArray[np.float64],
    training_scores: NDArray[np.float64],
    fps: float,
    false_alarms_per_hour: float,
    *,
    held_out_seconds: float,
    excluded_alarm_count: int = 0,
) -> ThresholdEstimate:
    """Compute the threshold from the sustained scores of normal video.

    With enough held-out video, the threshold admits as many alarms as a Poisson bound on the rate allows. Otherwise it
    extrapolates an exponential tail beyond the highest of all scores, since the held-out part may have been inactive.

    Args:
        held_out_scores: [frame_count], of the frames that the method was not trained on.
        training_scores: [frame_count], of the other frames.
        fps: Their frame rate.
        false_alarms_per_hour: The requested rate.
        held_out_seconds: The duration of `held_out_scores`.
        excluded_alarm_count: The outliers that were removed from `held_out_scores`. They may have been normal, so the
            bound counts them as false alarms.
    """
    if not len(held_out_scores):
        raise InputError("no usable held-out frames are left to compute a threshold from; provide more normal video")
    hours = held_out_seconds / 3600
    maxima = compute_block_maxima(held_out_scores, fps)
    # Element k is the upper confidence limit of the expected alarm count when k alarms are observed.
    upper_limits = gammaincinv(np.arange(1, len(maxima) // 2 + 2), CONFIDENCE)
    allowed_alarm_count = int(np.count_nonzero(upper_limits <= false_alarms_per_hour * hours)) - 1
    if allowed_alarm_count >= 0:
        rank = max(allowed_alarm_count - excluded_alarm_count, 0)
        max_rate = float(gammaincinv(rank + excluded_alarm_count + 1, CONFIDENCE)) / hours
        return ThresholdEstimate(_add_tolerance(maxima[rank]), float(maxima[rank]), max_rate)

    maxima = compute_block_maxima(np.concatenate([held_out_scores, training_scores]), fps)
    height = maxima[0] - np.median(held_out_scores)
    threshold = np.clip(
        _extrapolate_tail(maxima, false_alarms_per_hour),
        maxima[0] + MIN_MARGIN_RATIO * height,
        maxima[0] + MAX_MARGIN_RATIO * height,
    )
    return ThresholdEstimate(_add_tolerance(threshold), float(maxima[0]), None)


def compute_block_maxima(scores: NDArray[np.float64], fps: float) -> NDArray[np.float64]:
    """Return the maximum of each block of `BLOCK_SECONDS`, in descending order."""
    block_starts = np.arange(0, len(scores), math.ceil(BLOCK_SECONDS * fps))
    return np.sort(np.maximum.reduceat(scores, block_starts))[::-1]


def _extrapolate_tail(maxima: NDArray[np.float64], false_alarms_per_hour: float) -> float:
    """Fit an exponential distribution to the top quarter of `maxima`, and return its level for the rate."""
    tail_count = min(max(len(maxima) // 4, 4), len(maxima) - 1)
    if not tail_count:
        return math.inf
    tail_start = maxima[tail_count]
    scale = np.mean(maxima[:tail_count] - tail_start) * (1 + tail_count**-0.5)  # plus one standard error
    expected_alarm_count = false_alarms_per_hour * len(maxima) * BLOCK_SECONDS / 3600
    return float(tail_start + scale * math.log(tail_count / expected_alarm_count))


def _add_tolerance(score: float) -> float:
    """Return a threshold that `score` does not reach after rounding."""
    return float(score + 1e-5 * max(abs(score), 1e-3))
