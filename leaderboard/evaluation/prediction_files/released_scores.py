"""Frame scores in the forms in which other methods release them, converted to one score for every frame."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vadbench.datamodules.formats.csv_header import normalize_column_name
from vadbench.errors import InputError, format_frame_ranges, format_truncated_list
from vadbench.leaderboard.evaluation.prediction_files.array_files import is_array_source, load_arrays
from vadbench.leaderboard.evaluation.prediction_files.scores import (
    MAX_ABSOLUTE_SCORE,
    SCHEMA,
    read_sparse_scores,
    validate_frame_coverage,
)
from vadbench.leaderboard.evaluation.prediction_files.video_arrays import assign_videos, select_score_arrays
from vadbench.leaderboard.evaluation.protocols import ScoreArray


@dataclass(frozen=True)
class ScoreFormat:
    """How to interpret a score file.

    Attributes:
        key: The key, variable or column that has the scores. None if the file has only one candidate.
        skipped_frame_count: The number of frames at the start of each video that have no score.
        is_higher_normal: Whether the scores must be negated, like a PSNR.
    """

    key: str | None = None
    skipped_frame_count: int = 0
    is_higher_normal: bool = False


def read_released_scores(
    path: Path, frame_counts: Mapping[str, int], score_format: ScoreFormat
) -> dict[str, ScoreArray]:
    """Return the [frames] scores, higher for more anomalous frames, of those videos of `frame_counts` that `path` has.

    Skipped frames get a copy of the video's first score.
    """
    skipped_count = score_format.skipped_frame_count
    if not 0 <= skipped_count < min(frame_counts.values()):
        raise InputError(
            f"--skip-first must be from 0 to {min(frame_counts.values()) - 1}, so that the shortest test video has a "
            f"score; got {skipped_count}"
        )
    if is_array_source(path):
        arrays = select_score_arrays(path, load_arrays(path, skipped_count), frame_counts, score_format.key)
        if len(arrays) == 1 and arrays[0].video_id is None:
            video_arrays = _split_concatenated_scores(path, arrays[0].values, frame_counts, skipped_count)
        else:
            video_arrays = assign_videos(path, arrays, frame_counts)
    else:
        video_arrays = _read_table(path, frame_counts, score_format.key)
    _validate_lengths(path, video_arrays, frame_counts, skipped_count)
    scores = {}
    for video in filter(video_arrays.__contains__, frame_counts):
        values = video_arrays[video].astype(np.float64)
        if invalid_indices := (np.flatnonzero(~(np.abs(values) <= MAX_ABSOLUTE_SCORE)) + skipped_count).tolist():
            raise InputError(f"{path}: the score of {video} frame {format_frame_ranges(invalid_indices)} is not finite")
        scores[video] = np.pad(-values if score_format.is_higher_normal else values, (skipped_count, 0), mode="edge")
    return scores


def _read_table(path: Path, frame_counts: Mapping[str, int], column: str | None) -> dict[str, NDArray[Any]]:
    """Return the scores of each video that has rows. A table may omit the first frames, or renumber the rest from 0."""
    schema = replace(SCHEMA, layouts=[("video", "frame", normalize_column_name(column))]) if column else SCHEMA
    if column and schema.layouts[0][2] in ("video", "frame"):
        raise InputError(f"--key must name the column of the scores, got {column!r}")
    try:
        sparse_scores = read_sparse_scores(path, frame_counts, schema)
    except InputError as error:
        if "has no header" not in str(error) or column:
            raise
        raise InputError(f"{error}. If the score column has another name, pass it with --key") from error
    missing_masks = {video: np.isnan(scores) for video, scores in sparse_scores.items() if not np.isnan(scores).all()}
    if not missing_masks:
        raise InputError(f"{path} has no rows")
    missing_count = min(int(mask.sum()) for mask in missing_masks.values())
    if not any(
        all(mask.sum() == mask[::step][:missing_count].sum() == missing_count for mask in missing_masks.values())
        for step in (1, -1)
    ):
        validate_frame_coverage(path, missing_masks, "Every frame needs one, from 0")
    return {video: sparse_scores[video][~mask] for video, mask in missing_masks.items()}


def _split_concatenated_scores(
    path: Path, values: NDArray[Any], frame_counts: Mapping[str, int], skipped_count: int
) -> dict[str, NDArray[Any]]:
    lengths = np.array(list(frame_counts.values())) - skipped_count
    if len(values) != lengths.sum():
        total_count = sum(frame_counts.values())
        missing_count, remainder = divmod(total_count - len(values), len(frame_counts))
        hint = _suggest_skip_option(None if remainder else missing_count, frame_counts)
        raise InputError(
            f"{path} has {len(values):,} scores in one array, but the {len(frame_counts)} test videos have "
            f"{lengths.sum():,} frames{_describe_skip_option(skipped_count)}. {hint}"
        )
    return dict(zip(frame_counts, np.split(values, np.cumsum(lengths)[:-1]), strict=True))


def _validate_lengths(
    path: Path, arrays: Mapping[str, NDArray[Any]], frame_counts: Mapping[str, int], skipped_count: int
) -> None:
    mismatches = [
        f"{video} has {len(values):,} scores for {frame_counts[video] - skipped_count:,} frames"
        for video, values in arrays.items()
        if len(values) != frame_counts[video] - skipped_count
    ]
    if mismatches:
        missing_counts = {frame_counts[video] - len(values) for video, values in arrays.items()}
        hint = _suggest_skip_option(missing_counts.pop() if len(missing_counts) == 1 else None, frame_counts)
        raise InputError(
            f"{path}: {format_truncated_list(mismatches, 3)}{_describe_skip_option(skipped_count)}. {hint}"
        )


def _describe_skip_option(skipped_count: int) -> str:
    return f" after --skip-first {skipped_count}" if skipped_count else ""


def _suggest_skip_option(missing_count: int | None, frame_counts: Mapping[str, int]) -> str:
    """`missing_count` is the number of scores that each video lacks, or None if no single number fits."""
    if missing_count == 0:
        return "Every frame has a score, so omit --skip-first"
    if missing_count is not None and 0 < missing_count < min(frame_counts.values()):
        return f"If each video's first {missing_count} frames have no score, pass --skip-first {missing_count}"
    return "No value of --skip-first fits; check --dataset, --key and the order of the videos"
