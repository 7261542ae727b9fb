"""The evaluation protocols: named post-processing of one video's raw scores, applied before any metric."""

__lazy_modules__ = ["scipy.ndimage"]

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter1d, median_filter

type ScoreArray = NDArray[np.float64]  # one score for each frame of a video

GAUSSIAN_SIGMA_FRAMES = 3
WIDE_GAUSSIAN_SIGMA_FRAMES = 10
MEDIAN_WINDOW_FRAMES = 17


def apply_gaussian_filter(scores: ScoreArray, sigma_frames: float = GAUSSIAN_SIGMA_FRAMES) -> ScoreArray:
    """Smooth `scores` over time, padding with the edge values."""
    return gaussian_filter1d(scores, sigma=sigma_frames, mode="nearest")


def apply_median_filter(scores: ScoreArray) -> ScoreArray:
    """Take a running median, padding with the edge values: zero padding would depend on the scores' offset."""
    return median_filter(scores, size=MEDIAN_WINDOW_FRAMES, mode="nearest")


def normalize_min_max(scores: ScoreArray) -> ScoreArray:
    """Scale `scores` to 0..1. Constant scores become 0."""
    score_range = np.ptp(scores)
    if score_range == 0:
        return np.zeros_like(scores)
    return (scores - scores.min()) / score_range


PROTOCOLS: dict[str, Callable[[ScoreArray], ScoreArray]] = {
    "standard": apply_gaussian_filter,
    "raw": lambda scores: scores,
    "per-video": normalize_min_max,
    "median-17": apply_median_filter,
    "per-video-smoothed": lambda scores: apply_gaussian_filter(normalize_min_max(scores)),
    "gaussian-10": partial(apply_gaussian_filter, sigma_frames=WIDE_GAUSSIAN_SIGMA_FRAMES),
}
REQUIRED_PROTOCOLS = ("standard", "raw", "per-video", "median-17")  # records of release 0.3.0 have only these
PRIMARY_PROTOCOL = "standard"
