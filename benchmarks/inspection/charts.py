"""The axes and SVG paths of a page's charts. In a path, x is a frame index and y a percentage of the height."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np
from matplotlib.ticker import MaxNLocator

from vadbench.leaderboard.evaluation.frame_metrics import LabelArray, find_segments
from vadbench.leaderboard.evaluation.protocols import ScoreArray

MARGIN_PERCENT = 6
MAX_SCORE_INTERVAL_COUNT = 4
MAX_FRAME_INTERVAL_COUNT = 10
TICK_STEPS = (1, 2, 5, 10)


class ScoreAxis(NamedTuple):
    """The vertical axis that all charts of a run share."""

    min_score: float
    max_score: float

    @classmethod
    def from_scores(cls, scores: Iterable[ScoreArray]) -> Self:
        pooled_scores = np.concatenate(list(scores))
        return cls(float(pooled_scores.min()), float(pooled_scores.max()))

    def compute_y(self, score: float) -> float:
        fraction = (score - self.min_score) / (self.max_score - self.min_score or 1)
        return round(100 - MARGIN_PERCENT - (100 - 2 * MARGIN_PERCENT) * fraction, 1)

    def compute_ticks(self) -> list[float]:
        ticks = MaxNLocator(MAX_SCORE_INTERVAL_COUNT, steps=TICK_STEPS).tick_values(self.min_score, self.max_score)
        return [float(tick) for tick in ticks if self.min_score <= tick <= self.max_score]

    def format_curve_path(self, scores: ScoreArray) -> str:
        """Return a path through the center of each frame's interval."""
        return "M" + " ".join(f"{index}.5,{self.compute_y(score):g}" for index, score in enumerate(scores.tolist()))


def compute_frame_ticks(frame_count: int) -> list[int]:
    ticks = MaxNLocator(MAX_FRAME_INTERVAL_COUNT, steps=TICK_STEPS, integer=True).tick_values(0, frame_count)
    return [int(tick) for tick in ticks if tick < frame_count]


def format_band_path(mask: LabelArray, top_percent: int = 0) -> str:
    """Return a path with a rectangle from `top_percent` to the bottom for each run of True values in `mask`."""
    return "".join(f"M{start},{top_percent}H{end}V100H{start}z" for start, end in find_segments(mask))
