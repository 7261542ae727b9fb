"""Boxes in MOTChallenge text files, one for each video: `frame (from 1), id, left, top, width, height, confidence`."""

import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from vadbench.datamodules.formats.box_columns import (
    BOX_COLUMN_ALIASES,
    BOX_LAYOUTS,
    SIZE_COLUMNS,
    convert_to_corners,
    validate_pixel_coordinates,
)
from vadbench.datamodules.formats.csv import CsvTable
from vadbench.datamodules.formats.csv_header import CsvSchema
from vadbench.datamodules.types import Boxes
from vadbench.errors import InputError, format_truncated_list
from vadbench.filesystem import find_child_path, write_text

COLUMNS = ("frame", "id", *SIZE_COLUMNS, "confidence")
COLUMN_ALIASES = {
    **BOX_COLUMN_ALIASES,
    "frame": ("frame_id", "frame_number", "frame_no", "f"),
    "id": ("track_id", "object_id", "track", "i"),
    "confidence": ("conf", "score", "probability", "c"),
}
MAX_ABSOLUTE_VALUE = 1e6
MAX_BOXES_PER_FRAME = 1000
MAX_CACHED_CELL_COUNT = 200_000


def find_boxes_directory(dataset: str, boxes: Path) -> Path:
    """Return the subdirectory of `boxes` that is named `dataset`, or else `boxes` itself."""
    return find_child_path(boxes.expanduser(), dataset) or boxes.expanduser()


def read_splits(
    directory: Path, train_frame_counts: Mapping[str, int], test_frame_counts: Mapping[str, int]
) -> list[dict[str, list[Boxes]]]:
    """Return the boxes of the training and the test videos, from `directory` or its `train` and `test`."""
    train_directory = find_child_path(directory, "train") or directory
    test_directory = find_child_path(directory, "test") or directory
    if directory in (train_directory, test_directory) and train_frame_counts.keys() & test_frame_counts.keys():
        raise InputError(f"training and test videos share names here: put their boxes in {directory}/train and /test")
    return [
        read_boxes_directory(train_directory, train_frame_counts),
        read_boxes_directory(test_directory, test_frame_counts),
    ]


def read_boxes_directory(directory: Path, frame_counts: Mapping[str, int]) -> dict[str, list[Boxes]]:
    """Return the boxes of each video in `frame_counts`, from the file `<video>.txt` in `directory`."""
    paths = {video: path for video in frame_counts if (path := find_child_path(directory, f"{video}.txt"))}
    if missing_names := [f"{video}.txt" for video in frame_counts if video not in paths]:
        raise InputError(
            f"{directory} lacks the box files {format_truncated_list(missing_names)}; "
            "a video with no box needs an empty file"
        )
    return {video: read_boxes(path, frame_counts[video]) for video, path in paths.items()}


def read_boxes(path: Path, frame_count: int) -> list[Boxes]:
    """Return each frame's boxes, shape [N, 5]. The format marks a box to ignore with a confidence of 0."""
    return [np.ascontiguousarray(rows[:, :5]) for rows in _read_frames(path, frame_count, use_track_ids=False)]


def read_tracks(path: Path, frame_count: int) -> tuple[list[Boxes], list[NDArray[np.int64]]]:
    """Return each frame's boxes, shape [N, 5], and their track ids, shape [N]."""
    frames = _read_frames(path, frame_count, use_track_ids=True)
    return [rows[:, :5] for rows in frames], [rows[:, 5].astype(np.int64) for rows in frames]


def write_boxes(path: Path, frames: Sequence[Boxes]) -> None:
    lines = (
        f"{frame_number},-1,{left:.1f},{top:.1f},{right - left:.1f},{bottom - top:.1f},{confidence:.2f},-1,-1,-1\n"
        for frame_number, boxes in enumerate(frames, 1)
        for left, top, right, bottom, confidence in boxes.tolist()
    )
    write_text(path, "".join(lines))


def _create_schema(use_track_ids: bool) -> CsvSchema:
    id_columns = ("id",) if use_track_ids else ()
    layouts = [("frame", *box, "confidence", *id_columns) for box in BOX_LAYOUTS]
    header_description = f"{','.join(COLUMNS)} (or right,bottom for width,height)"
    return CsvSchema(layouts, COLUMN_ALIASES, COLUMNS, header_description, placeholder="-1")


def _read_frames(path: Path, frame_count: int, use_track_ids: bool) -> list[NDArray[np.float32]]:
    """Return each frame's rows of left, top, right, bottom, confidence and, if `use_track_ids`, the track id."""
    table = CsvTable(path, _create_schema(use_track_ids))
    box_columns = tuple(table.columns[1:5])
    rows_by_frame: list[list[tuple[float, ...]]] = [[] for _ in range(frame_count)]
    cached_values: dict[str, float] = {}  # most cells repeat an earlier one

    def parse_cell(line_number: int, column: str, cell: str) -> float:
        value = table.parse_number(line_number, cell)
        if value is None or abs(value) > MAX_ABSOLUTE_VALUE:
            raise table.create_error(line_number, f"{column} is {cell!r}, not a number up to {MAX_ABSOLUTE_VALUE:,.0f}")
        if len(cached_values) < MAX_CACHED_CELL_COUNT:
            cached_values[cell] = value
        return value

    for line_number, cells in table.iterate_rows():
        values = [
            cached_values[cell] if cell in cached_values else parse_cell(line_number, column, cell)
            for column, cell in zip(table.columns, cells, strict=True)
        ]
        frame_number = values[0]
        if not (frame_number.is_integer() and 1 <= frame_number <= frame_count):
            raise table.create_error(
                line_number, f"frame {cells[0]} is not in this video, whose frames count from 1 to {frame_count}"
            )
        left, top, right, bottom = convert_to_corners(box_columns, values[1:5])
        if right < left or bottom < top:
            raise table.create_error(line_number, "a box cannot have a negative width or height")
        frame_rows = rows_by_frame[int(frame_number) - 1]
        if len(frame_rows) == MAX_BOXES_PER_FRAME:
            raise table.create_error(
                line_number, f"frame {cells[0]} has more boxes than the limit of {MAX_BOXES_PER_FRAME:,}"
            )
        confidence = values[5]
        if confidence != 0:
            frame_rows.append((left, top, right, bottom, *values[5:]))
    column_count = len(table.columns) - 1
    frames = [np.array(sorted(rows), np.float32).reshape(-1, column_count) for rows in rows_by_frame]
    validate_pixel_coordinates(path, frames)
    return frames


def compute_boxes_digest(*splits: Mapping[str, Sequence[Boxes]]) -> str:
    """Return a hash of the boxes, and of the video and frame that each belongs to."""
    digest = hashlib.sha256()
    for split in splits:
        for video, frames in sorted(split.items()):
            for boxes in frames:
                digest.update(f"{video}:{len(boxes)}:".encode() + boxes.tobytes())
    return digest.hexdigest()[:16]


def find_truncated_detections(videos: Mapping[str, Sequence[Boxes]]) -> list[str]:
    """Return the videos whose boxes all lie in their first half, as for boxes detected at a lower frame rate."""
    truncated_videos = []
    for video, frames in videos.items():
        has_boxes = [len(boxes) > 0 for boxes in frames]
        if any(has_boxes) and not any(has_boxes[(len(frames) + 1) // 2 :]):
            truncated_videos.append(video)
    return truncated_videos
