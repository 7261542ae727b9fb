"""Finding the videos in the paths that a user gives, and naming them."""

import logging
import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from vadbench.datamodules.datasets.frame_directories import IMAGE_SUFFIXES
from vadbench.datamodules.video.frame_names import sort_naturally, split_into_series
from vadbench.datamodules.video.reader import ImageSequenceReader, VideoFileReader, VideoReader, validate_fps
from vadbench.errors import format_truncated_list
from vadbench.filesystem import list_visible_paths

RAW_STREAM_SUFFIXES = {".264", ".265", ".h264", ".h265", ".hevc", ".mjpeg", ".mjpg", ".y4m"}
MPEG_SUFFIXES = {".3gp", ".m2ts", ".m4v", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".ts"}
OTHER_CONTAINER_SUFFIXES = {".asf", ".avi", ".dav", ".flv", ".gif", ".mkv", ".mxf", ".ogv", ".webm", ".wmv"}
VIDEO_SUFFIXES = RAW_STREAM_SUFFIXES | MPEG_SUFFIXES | OTHER_CONTAINER_SUFFIXES
FRAME_SUFFIXES = IMAGE_SUFFIXES | {".pgm", ".ppm", ".webp"}
MIN_SEQUENCE_LENGTH = 16  # among video files, fewer images than this for each video are thumbnails
SYSTEM_DIRECTORY_NAMES = ("lost+found", "System Volume Information")
logger = logging.getLogger("vadbench")


class VideoLocation(NamedTuple):
    """A video file, or a directory with its `images`."""

    path: Path
    images: tuple[Path, ...] = ()


def find_videos(paths: Sequence[Path], fps: float | None) -> tuple[list[VideoReader], list[str]]:
    """Return a reader for each video, and an error message for each path that gives none or is ambiguous.

    Args:
        paths: Video files, image files, and directories, which are searched recursively.
        fps: A frame rate that overrides the videos' timestamps.
    """
    validate_fps(fps)
    locations: dict[Path, VideoLocation] = {}
    images_by_directory = defaultdict(list)
    error_messages: list[str] = []
    visited_directories: set[Path] = set()
    for path in (Path(os.path.abspath(path)) for path in paths):  # noqa: PTH100 (a symlink keeps its own name)
        if path.is_dir():
            matches = _exclude_thumbnails(list(_search_directory(path, visited_directories, error_messages)))
            locations |= {location.path: location for location in matches}
            if not any(location_path.is_relative_to(path) for location_path in locations):
                error_messages.append(f"{path} holds no video and no images")
        elif not path.is_file():
            error_messages.append(f"{path} is not a file or a directory")
        elif path.suffix.lower() in FRAME_SUFFIXES:
            images_by_directory[path.parent].append(path)
        else:
            locations[path] = VideoLocation(path)
    for directory, images in images_by_directory.items():
        locations[directory] = VideoLocation(directory, tuple(set(images)))
    readers: list[VideoReader] = []
    for name, location in zip(_create_names(list(locations.values())), locations.values(), strict=True):
        if not location.images:
            readers.append(VideoFileReader(name, (location.path,), fps))
        elif frame_paths := _select_series(location, error_messages):
            readers.append(ImageSequenceReader(name, frame_paths, fps))
    return readers, error_messages


def _search_directory(
    directory: Path, visited_directories: set[Path], error_messages: list[str]
) -> Iterator[VideoLocation]:
    visited_directories.add(directory.resolve())
    try:
        children = sort_naturally(list_visible_paths(directory))
    except PermissionError:
        if directory.name not in SYSTEM_DIRECTORY_NAMES:
            error_messages.append(f"{directory} cannot be read")
        return
    videos = [path for path in children if path.suffix.lower() in VIDEO_SUFFIXES and path.is_file()]
    images = [path for path in children if path.suffix.lower() in FRAME_SUFFIXES and path.is_file()]
    gifs = [path for path in videos if path.suffix.lower() == ".gif"]
    is_sequence = len(images) > max(len(gifs), 1) and len(images) >= MIN_SEQUENCE_LENGTH * (len(videos) - len(gifs))
    if is_sequence:
        _log_ignored_files(gifs, "GIFs beside an image sequence")
        videos = [path for path in videos if path not in gifs]
    else:
        _log_ignored_files(images, "too few images for a video")
    yield from map(VideoLocation, videos)
    if is_sequence:
        yield VideoLocation(directory, tuple(images))
    for path in children:
        is_mask_directory = path.name.endswith("_gt") and (directory / path.name.removesuffix("_gt")).is_dir()  # UCSD
        if path.name == "overlays" and all((directory / name).is_file() for name in ("scores.csv", "events.csv")):
            _log_ignored_files([path], "the output of vadbench score")
        elif path.is_dir() and path.resolve() not in visited_directories and not is_mask_directory:
            yield from _search_directory(path, visited_directories, error_messages)


def _exclude_thumbnails(locations: list[VideoLocation]) -> list[VideoLocation]:
    """If there are video files, drop the directories with fewer than `MIN_SEQUENCE_LENGTH` images."""
    if all(location.images for location in locations):
        return locations
    videos = []
    for location in locations:
        if 0 < len(location.images) < MIN_SEQUENCE_LENGTH:
            _log_ignored_files(location.images, "too few images for a video")
        else:
            videos.append(location)
    return videos


def _select_series(location: VideoLocation, error_messages: list[str]) -> tuple[Path, ...]:
    """Return the frames in temporal order. If there are several series, add an error message and return none."""
    all_series = split_into_series(location.images)
    if len(all_series) > 1:
        descriptions = [f"{series[0].name} to {series[-1].name} ({len(series)} files)" for series in all_series]
        error_messages.append(
            f"{location.path} holds {len(all_series)} image series: {format_truncated_list(descriptions, 4)}. "
            "Put each in a directory of its own, or give the files of one series"
        )
        return ()
    _log_ignored_files(sorted(set(location.images) - set(all_series[0])), "not named like the frames")
    return tuple(all_series[0])


def _log_ignored_files(paths: Sequence[Path], reason: str) -> None:
    if paths:
        names = format_truncated_list([path.name for path in paths], 3)
        logger.info("Ignored in %s (%s): %s", paths[0].parent, reason, names)


def _create_names(locations: list[VideoLocation]) -> list[str]:
    """Name each video by its stem. Equal stems get their suffix, and then as many parent directories as necessary."""
    all_candidates = []
    for path, images in locations:
        path_suffixes = ["/".join(path.parts[-depth:]) for depth in range(1, len(path.parts))]
        all_candidates.append([path.name if images else path.stem, *path_suffixes])
    counts = Counter(name for candidates in all_candidates for name in set(candidates))
    names = [next((name for name in candidates if counts[name] == 1), candidates[-1]) for candidates in all_candidates]
    return [_escape_unprintable(name) for name in names]


def _escape_unprintable(text: str) -> str:
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
