"""The accuracy of person tracking and grouping against annotations, and its table."""

__lazy_modules__ = ["scipy.optimize"]

from collections import Counter

import numpy as np
from pydantic import BaseModel, FiniteFloat
from scipy.optimize import linear_sum_assignment

from vadbench.leaderboard.evaluation.regions import Tracks, compute_iou
from vadbench.leaderboard.reports import markdown

MIN_MATCH_IOU = 0.5


class PeopleCheck(BaseModel):
    """The `value` of the metric named `measure` on the annotated sequence named `data`."""

    data: str
    measure: str
    value: FiniteFloat


class PeopleReport(BaseModel):
    """The stored result of `vadbench check-people`."""

    checks: list[PeopleCheck]

    def format_markdown(self) -> str:
        """Return the checks as a Markdown table."""
        return markdown.format_table(
            [{"Data": check.data, "Measure": check.measure, "Value": f"{check.value:.2f}"} for check in self.checks]
        )


def compute_idf1(ground_truth: Tracks, predictions: Tracks) -> float:
    """Return IDF1 (Ristani et al., 2016): the F1 score of boxes under the best one-to-one assignment of tracks.

    Args:
        ground_truth: The annotated boxes and their track IDs, for each frame.
        predictions: The tracker's boxes and their track IDs, for the same frames.
    """
    match_counts: Counter[tuple[int, int]] = Counter()
    box_count = 0
    for true_boxes, true_ids, predicted_boxes, predicted_ids in zip(*ground_truth, *predictions, strict=True):
        box_count += len(true_boxes) + len(predicted_boxes)
        for true_index, predicted_index in np.argwhere(compute_iou(true_boxes, predicted_boxes) >= MIN_MATCH_IOU):
            match_counts[true_ids[true_index], predicted_ids[predicted_index]] += 1
    if not match_counts:
        return 0.0
    rows, columns = (np.unique(track_ids, return_inverse=True)[1] for track_ids in zip(*match_counts, strict=True))
    count_matrix = np.zeros((rows.max() + 1, columns.max() + 1))
    count_matrix[rows, columns] = list(match_counts.values())
    true_positive_count = count_matrix[linear_sum_assignment(count_matrix, maximize=True)].sum()
    return 2 * true_positive_count / box_count
