"""Region files: CSV with a row for each scored box, in source pixels. A frame may have any number of rows."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from vadbench.datamodules.formats.box_columns import (
    BOX_COLUMN_ALIASES,
    BOX_LAYOUTS,
    CORNER_COLUMNS,
    convert_to_corners,
)
from vadbench.datamodules.formats.csv import CsvTable
from vadbench.datamodules.formats.csv_header import CsvSchema
from vadbench.datamodules.types import Boxes
from vadbench.leaderboard.evaluation.prediction_files.scores import FRAME_COLUMN_ALIASES, iterate_frame_rows, write_csv

COLUMNS = ("video", "frame", *CORNER_COLUMNS, "score")
SCHEMA = CsvSchema(
    layouts=[("video", "frame", *box, "score") for box in BOX_LAYOUTS],
    aliases={**FRAME_COLUMN_ALIASES, **BOX_COLUMN_ALIASES, "score": ("anomaly_score",)},
)
MAX_ABSOLUTE_VALUE = float(np.finfo(np.float32).max)


def write_regions(path: Path, regions: Mapping[str, Sequence[Boxes]]) -> None:
    rows = (
        (video, frame_index, *map(str, box))
        for video, frames in regions.items()
        for frame_index, boxes in enumerate(frames)
        for box in boxes
    )
    write_csv(path, COLUMNS, rows)


def read_regions(path: Path, frame_counts: Mapping[str, int]) -> dict[str, list[Boxes]]:
    """Return each frame's regions as rows of left, top, right, bottom and score, shape [N, 5]."""
    table = CsvTable(path, SCHEMA)
    box_columns = tuple(table.columns[2:6])
    regions: dict[str, list[list[tuple[float, ...]]]] = {
        video: [[] for _ in range(frame_count)] for video, frame_count in frame_counts.items()
    }
    value_columns = table.columns[2:]
    for line_number, video, frame_index, cells in iterate_frame_rows(table, frame_counts, allow_repeats=True):
        values = []
        for column, cell in zip(value_columns, cells, strict=True):
            value = table.parse_number(line_number, cell)
            if value is None or abs(value) > MAX_ABSOLUTE_VALUE:
                raise table.create_error(line_number, f"{column} is {cell!r}, but it must be a finite number")
            values.append(value)
        left, top, right, bottom = convert_to_corners(box_columns, values[:4])
        if max(-left, -top, right, bottom) > MAX_ABSOLUTE_VALUE:
            raise table.create_error(line_number, "each corner of the box must be a finite number")
        if right < left or bottom < top:
            raise table.create_error(
                line_number, "right and bottom are a corner, not a size; this box has a negative width or height"
            )
        regions[video][frame_index].append((left, top, right, bottom, values[4]))
    return {video: [np.array(rows, np.float32).reshape(-1, 5) for rows in frames] for video, frames in regions.items()}
