"""Frame labels given as 1-based inclusive ranges, in MATLAB scripts and `.mat` files."""

__lazy_modules__ = ["scipy.io"]

import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.io import loadmat

from vadbench.datamodules.datasets.manifest import Labels
from vadbench.datamodules.formats.text import read_text
from vadbench.errors import InputError

FrameRanges = list[tuple[int, int]]

BLOCK_COMMENT_PATTERN = re.compile(r"^[ \t]*%\{[ \t]*$.*?^[ \t]*%\}[ \t]*$", re.MULTILINE | re.DOTALL)
LINE_COMMENT_PATTERN = re.compile(r"\.\.\..*\n|[%#].*")  # the first alternative is a line continuation
ASSIGNMENT_PATTERN = re.compile(
    r"(?:[{(]\s*(?P<number>[0-9]{1,9})\s*[})]\s*\.\s*)?gt_frame\s*=\s*(?P<value>\[[^\]]*\][^;,\n]*|[^;\n]*)",
    re.IGNORECASE,
)
RANGE_PATTERN = re.compile(r"([0-9]{1,9})(?::([0-9]{1,9}))?")


def read_script(path: Path, frame_counts: Mapping[str, int]) -> Labels:
    """Read UCSD's format: a statement such as `TestVideoFile{end+1}.gt_frame = [5:90, 140:200];` for each video.

    An explicit index, as in `TestVideoFile{3}`, is the video's position in `frame_counts`, from 1.
    """
    code = LINE_COMMENT_PATTERN.sub(" ", BLOCK_COMMENT_PATTERN.sub("", read_text(path)))
    ranges_by_number: dict[int, FrameRanges] = {}
    for match in ASSIGNMENT_PATTERN.finditer(code):
        video_number = int(match["number"]) if match["number"] else max(ranges_by_number, default=0) + 1
        if video_number in ranges_by_number:
            raise InputError(f"{path} assigns gt_frame of video {video_number} twice")
        ranges_by_number[video_number] = _parse_ranges(path, match["value"].strip())
    video_numbers = range(1, len(ranges_by_number) + 1)
    if missing_numbers := [number for number in video_numbers if number not in ranges_by_number]:
        raise InputError(f"{path} does not assign gt_frame of video {missing_numbers[0]}")
    return _convert_to_labels(path, [ranges_by_number[number] for number in video_numbers], frame_counts)


def read_mat(path: Path, frame_counts: Mapping[str, int]) -> Labels:
    """Read the repackaged format: `gt` is a cell array with a 2xN array of first and last frames for each video."""
    ranges_by_video = []
    for cell in read_cells(path, "gt"):
        has_valid_shape = cell.ndim == 2 and len(cell) == 2
        if cell.size and not (has_valid_shape and cell.dtype.kind in "iuf" and np.isfinite(cell.astype(float)).all()):
            raise InputError(f"{path}: each cell of `gt` must be a 2xN array of first and last frames")
        ranges_by_video.append([(int(first), int(last)) for first, last in cell.reshape(2, -1).T])
    return _convert_to_labels(path, ranges_by_video, frame_counts)


def read_cells(path: Path, variable: str) -> list[NDArray[np.generic]]:
    """Return the elements of the cell array `variable` in a `.mat` file."""
    try:
        return [np.asarray(cell) for cell in loadmat(path)[variable].ravel()]
    except Exception as error:  # SciPy raises many exception types for a corrupt file
        raise InputError(f"{path} is not a MATLAB file with a cell named `{variable}` ({error})") from error


def _parse_ranges(path: Path, expression: str) -> FrameRanges:
    is_bracketed = expression.startswith("[") and expression.endswith("]")
    items = re.findall(r"[^\s,;]+", re.sub(r"\s*:\s*", ":", expression[1:-1] if is_bracketed else expression))
    matches = [match for item in items if (match := RANGE_PATTERN.fullmatch(item))]
    if len(matches) < len(items) or not expression:
        raise InputError(f"{path}: {expression[:200]!r} is not a list of frame ranges such as [5:90, 140:200]")
    return [(int(match[1]), int(match[2] or match[1])) for match in matches]


def _convert_to_labels(path: Path, ranges_by_video: list[FrameRanges], frame_counts: Mapping[str, int]) -> Labels:
    if len(ranges_by_video) != len(frame_counts):
        raise InputError(
            f"{path} labels {len(ranges_by_video)} videos, but the dataset has {len(frame_counts)} test videos"
        )
    labels = {}
    for (video, frame_count), ranges in zip(frame_counts.items(), ranges_by_video, strict=True):
        labels[video] = np.zeros(frame_count, dtype=bool)
        for first, last in ranges:
            if not 1 <= first <= last <= frame_count:
                raise InputError(f"{path}: the range {first}:{last} does not fit {video}'s frames 1:{frame_count}")
            labels[video][first - 1 : last] = True
    return labels
