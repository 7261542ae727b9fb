"""Score files: CSV with the columns `video,frame,score`, and exactly one finite score for every frame."""

import csv
import io
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vadbench.datamodules.datasets.frame_directories import parse_trailing_number
from vadbench.datamodules.formats.csv import CsvTable, escape_formula, parse_frame_index
from vadbench.datamodules.formats.csv_header import CsvSchema
from vadbench.datamodules.formats.video_names import (
    VIDEO_COLUMN_ALIASES,
    format_unknown_video_message,
    match_video_name,
)
from vadbench.errors import InputError, format_frame_ranges, format_truncated_list
from vadbench.filesystem import write_text
from vadbench.leaderboard.evaluation.protocols import ScoreArray

COLUMNS = ("video", "frame", "score")
FRAME_COLUMN_ALIASES = {"video": VIDEO_COLUMN_ALIASES, "frame": ("frame_index", "frame_idx", "frame_id")}
SCHEMA = CsvSchema([COLUMNS], {**FRAME_COLUMN_ALIASES, "score": ("anomaly_score",)})
VIDEO_NUMBER_PATTERN = re.compile(r"(?:test)?[ _-]?([0-9]{1,9})(?:\.0|\.avi|\.mp4)?", re.IGNORECASE)
MAX_ABSOLUTE_SCORE = 1e300  # smoothing and scaling would overflow above it


def write_scores(path: Path, scores: Mapping[str, NDArray[np.floating[Any]]]) -> None:
    """Write each score with the fewest digits that restore it in its own precision."""
    rows = (
        (video, frame_index, str(score))
        for video, video_scores in scores.items()
        for frame_index, score in enumerate(video_scores)
    )
    write_csv(path, COLUMNS, rows)


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    write_text(path, format_csv(header, rows))


def format_csv(header: Sequence[str], rows: Iterable[Iterable[object]]) -> str:
    return format_csv_rows(chain([header], rows))


def format_csv_rows(rows: Iterable[Iterable[object]]) -> str:
    """Format `rows` as CSV, with every cell escaped that a spreadsheet would evaluate as a formula."""
    buffer = io.StringIO()
    escaped_rows = ([escape_formula(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    csv.writer(buffer, lineterminator="\n").writerows(escaped_rows)
    return buffer.getvalue()


def read_scores(path: Path, frame_counts: Mapping[str, int]) -> dict[str, ScoreArray]:
    """Return the scores of the videos in `frame_counts`. Reject missing, repeated, surplus and non-finite scores."""
    scores = read_sparse_scores(path, frame_counts, SCHEMA)
    missing_masks = {video: np.isnan(video_scores) for video, video_scores in scores.items()}
    validate_frame_coverage(path, missing_masks, "Every frame needs one, from 0")
    return scores


def read_sparse_scores(path: Path, frame_counts: Mapping[str, int], schema: CsvSchema) -> dict[str, ScoreArray]:
    """Return the scores in the third column of `schema`, with NaN for each frame that has no row."""
    table = CsvTable(path, schema)
    scores = {video: np.full(frame_count, np.nan) for video, frame_count in frame_counts.items()}
    for line_number, video, frame_index, (cell,) in iterate_frame_rows(table, frame_counts):
        score = table.parse_number(line_number, cell)
        if score is None or abs(score) > MAX_ABSOLUTE_SCORE:
            raise table.create_error(
                line_number, f"{video} frame {frame_index} has the score {cell!r}, not a finite number"
            )
        scores[video][frame_index] = score
    return scores


def iterate_frame_rows(
    table: CsvTable, frame_counts: Mapping[str, int], allow_repeats: bool = False
) -> Iterator[tuple[int, str, int, list[str]]]:
    """Yield the line number, video, frame index and remaining cells of each row of a `video,frame,...` table.

    Raises:
        InputError: For an unknown video, a frame past its end, or a repeated frame unless `allow_repeats`.
    """
    match_video = cache(lambda cell: match_test_video(cell, frame_counts))
    visited_masks = {video: bytearray(frame_count) for video, frame_count in frame_counts.items()}
    for line_number, (video_cell, frame_cell, *cells) in table.iterate_rows(frame_counts):
        video = match_video(video_cell)
        if video is None:
            message = format_unknown_video_message(video_cell, frame_counts, "test videos")
            raise table.create_error(line_number, message)
        frame_index = parse_frame_index(frame_cell)
        if frame_index is None:
            raise table.create_error(
                line_number, f"{video} has the frame {frame_cell!r}, which is not a whole number from 0"
            )
        visited_mask = visited_masks[video]
        if frame_index >= len(visited_mask):
            hint = ": frames count from 0, not from 1" if frame_index == len(visited_mask) else ""
            raise table.create_error(
                line_number, f"{video} frame {frame_index} is past its last frame, {len(visited_mask) - 1}{hint}"
            )
        if visited_mask[frame_index] and not allow_repeats:
            raise table.create_error(line_number, f"{video} frame {frame_index} is repeated")
        visited_mask[frame_index] = True
        yield line_number, video, frame_index, cells


def validate_frame_coverage(path: Path, missing_masks: Mapping[str, NDArray[np.bool_]], requirement: str) -> None:
    """Raise an error that lists the frames in `missing_masks` and ends with `requirement`, if there are any."""
    descriptions = [
        f"{video} frame {format_frame_ranges(np.flatnonzero(mask).tolist())}"
        for video, mask in missing_masks.items()
        if mask.any()
    ]
    if descriptions:
        raise InputError(f"{path}: scores are missing for {format_truncated_list(descriptions)}. {requirement}")


def match_test_video(cell: str, video_names: Collection[str]) -> str | None:
    """Match by name, else by a unique number: the repackaged layout names Test008 `08`, and a spreadsheet `8`."""
    if video := match_video_name(cell, video_names):
        return video
    number_match = VIDEO_NUMBER_PATTERN.fullmatch(cell)
    if number_match is None:
        return None
    matches = [name for name in video_names if parse_trailing_number(name) == int(number_match[1])]
    return matches[0] if len(matches) == 1 else None
