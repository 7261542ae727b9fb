"""Finding numbered frame directories, and reporting their missing frames."""

import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from vadbench.datamodules.datasets.manifest import Split
from vadbench.datamodules.video.sources import ImageSequenceSource
from vadbench.errors import format_frame_ranges
from vadbench.filesystem import list_visible_paths

IMAGE_SUFFIXES = {".tif", ".tiff", ".jpg", ".jpeg", ".png", ".bmp"}


def parse_trailing_number(name: str) -> int | None:
    """Return the number at the end of `name`: 7 for `Test007`, `07` and `frame007`."""
    match = re.search(r"[0-9]+$", name)
    return int(match[0]) if match else None


def list_numbered_images(directory: Path | None) -> list[tuple[int, Path]]:
    """Return the images whose stem ends in a number, with that number, in its order."""
    images = (path for path in list_visible_paths(directory) if path.suffix.lower() in IMAGE_SUFFIXES)
    return sorted((number, path) for path in images if (number := parse_trailing_number(path.stem)) is not None)


def find_split(
    parent: Path | None, lengths: Mapping[str, int], *, first_number: int, fps: float, is_gray: bool
) -> Split:
    """Find the videos of one split.

    Args:
        parent: The directory with a numbered subdirectory for each video.
        lengths: The frame count of each video, by name. The name ends in the video's number.
        first_number: The number of a video's first frame in this layout, for error messages.
        fps: The videos' frame rate.
        is_gray: Whether to read the frames with one channel.
    """
    directories = [path for path in list_visible_paths(parent) if path.is_dir()]
    split = Split()
    for name, length in lengths.items():
        matches = [
            directory
            for directory in directories
            if parse_trailing_number(directory.name) == parse_trailing_number(name)
        ]
        if len(matches) != 1:
            split.exclude_video(name, f"found twice, as {matches[0]} and {matches[1]}" if matches else "not found")
            continue
        images = list_numbered_images(matches[0])
        if error_message := describe_numbering_error([number for number, _ in images], first_number, length):
            split.exclude_video(name, f"{matches[0]} {error_message}")
        else:
            split.videos.append(ImageSequenceSource(name, tuple(path for _, path in images), length, fps, is_gray))
    return split


def describe_numbering_error(numbers: list[int], first_number: int, length: int) -> str | None:
    """Return the missing and surplus frame numbers, or None if `numbers` are `length` numbers from 0 or 1."""
    if numbers in (list(range(length)), list(range(1, length + 1))):
        return None
    actual = Counter(numbers)
    expected = Counter(range(first_number, first_number + length))
    differences = {"lacks frames": expected - actual, "has surplus frames": actual - expected}
    return " and ".join(
        f"{description} {format_frame_ranges(sorted(difference))}"
        for description, difference in differences.items()
        if difference
    )
