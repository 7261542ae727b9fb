"""A classifier's score file: CSV with `video,frame,prediction`, and a `p_<class>` column for each class."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vadbench.datamodules.formats.csv import CsvTable
from vadbench.datamodules.formats.csv_header import CsvSchema
from vadbench.datamodules.types import BEHAVIOURS, UNLABELED, Classes
from vadbench.leaderboard.evaluation.prediction_files.scores import (
    FRAME_COLUMN_ALIASES,
    iterate_frame_rows,
    validate_frame_coverage,
    write_csv,
)

COLUMNS = ("video", "frame", "prediction")
SCHEMA = CsvSchema([COLUMNS], {**FRAME_COLUMN_ALIASES, "prediction": ("predicted", "predicted_class", "pred")})
CLASS_ALIASES = {"abnormal object": "obstacle", "obstacle or abnormal object": "obstacle"}  # as MED names it


def write_classes(
    path: Path, probabilities: Mapping[str, NDArray[np.floating[Any]]], test_labels: Mapping[str, Classes] | None = None
) -> None:
    """Write `probabilities` by video, shape [frames, classes]: only labeled frames if `test_labels` is set."""
    rows = (
        (video, frame_index, BEHAVIOURS[frame_probabilities.argmax()], *map("{:.3f}".format, frame_probabilities))
        for video, video_probabilities in probabilities.items()
        for frame_index, frame_probabilities in enumerate(video_probabilities)
        if test_labels is None or test_labels[video][frame_index] != UNLABELED
    )
    write_csv(path, [*COLUMNS, *(f"p_{name}" for name in BEHAVIOURS)], rows)


def read_classes(path: Path, test_labels: Mapping[str, Classes]) -> dict[str, Classes]:
    """Return each frame's predicted class index. Only the frames that are labeled in `test_labels` need one."""
    predictions = read_sparse_classes(path, {video: len(labels) for video, labels in test_labels.items()})
    missing_masks = {
        video: (predictions[video] == UNLABELED) & (labels != UNLABELED) for video, labels in test_labels.items()
    }
    validate_frame_coverage(path, missing_masks, "Every frame that the protocol tests needs one, from 0")
    return predictions


def read_sparse_classes(path: Path, frame_counts: Mapping[str, int]) -> dict[str, Classes]:
    """Return each frame's predicted class index, or `UNLABELED` if it has no row."""
    table = CsvTable(path, SCHEMA)
    predictions = {video: np.full(frame_count, UNLABELED) for video, frame_count in frame_counts.items()}
    for line_number, video, frame_index, (cell,) in iterate_frame_rows(table, frame_counts):
        class_name = CLASS_ALIASES.get(cell.lower(), cell.lower())
        if class_name not in BEHAVIOURS:
            raise table.create_error(
                line_number, f"{video} frame {frame_index} has the prediction {cell!r}, none of {', '.join(BEHAVIOURS)}"
            )
        predictions[video][frame_index] = BEHAVIOURS.index(class_name)
    return predictions
