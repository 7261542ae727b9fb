"""Matching of the video names and paths in a table to the videos that are being processed."""

import unicodedata
from collections.abc import Callable, Collection, Sequence
from pathlib import Path, PurePosixPath

from vadbench.datamodules.formats.csv import escape_formula
from vadbench.errors import InputError, format_truncated_list

VIDEO_COLUMN_ALIASES = (
    *("video_name", "videoname", "video_file", "video_path", "video_id"),
    *("file", "filename", "file_name", "file_path", "filepath", "path"),
    *("clip", "clip_name", "clip_id", "recording", "sequence"),
)


def normalize_name(name: str) -> str:
    """Return a key that is equal for names that differ only in letter case or Unicode normalization form."""
    return unicodedata.normalize("NFC", name).casefold()


# From the strictest to the loosest. A spreadsheet saves the name 08 as 8.
NAME_KEY_FUNCTIONS: list[Callable[[str], str]] = [
    str,
    lambda name: unicodedata.normalize("NFC", name),
    normalize_name,
    lambda name: normalize_name(name).lstrip("'0"),
]


def match_video_name(cell: str, video_names: Collection[str]) -> str | None:
    """Return the only video that `cell` names under the strictest comparison that has a unique match."""
    if not cell:
        return None
    for compute_key in NAME_KEY_FUNCTIONS:
        cell_key = compute_key(cell)
        for format_name in (escape_formula, str):
            matches = [name for name in video_names if compute_key(format_name(name).strip()) == cell_key]
            if len(matches) == 1:
                return matches[0]
    return None


def format_unknown_video_message(cell: str, video_names: Collection[str], description: str = "videos") -> str:
    """Return the error message for a `cell` that names none of `video_names`, which `description` stands for."""
    message = f"{cell!r} is none of the {description} ({format_truncated_list(list(video_names), 4)})"
    if cell.isascii():
        return message
    # Text in Windows-1251 or Shift-JIS usually decodes as Windows-1252, to other characters.
    return f"{message}. If the name is garbled, the file's encoding is not supported; save it as UTF-8"


class VideoResolver:
    """Resolves names and paths to videos, and never resolves the paths of two different files to one video.

    Args:
        video_names: The names of the videos.
        video_paths: The file or frame directory of each video, if known.
        base_directory: The directory of the table, in which relative paths are looked up besides the current one.
    """

    def __init__(self, video_names: Sequence[str], video_paths: Sequence[Path] | None, base_directory: Path) -> None:
        self._video_names = video_names
        self._video_paths = {} if video_paths is None else dict(zip(video_names, video_paths, strict=True))
        self._base_directory = base_directory
        self._resolved_paths: dict[str, set[PurePosixPath]] = {name: set() for name in video_names}

    def resolve_video(self, cell: str, camera: str = "") -> str:
        """Return the name of the video in `cell`. `camera` is the row's camera or directory, if it has one."""
        path = PurePosixPath(camera.replace("\\", "/"), cell.removeprefix("'").replace("\\", "/"))
        if not camera and (video := match_video_name(cell, self._video_names)):
            return video
        video = self._match_path(path) if cell else None
        if video is None:
            raise InputError(format_unknown_video_message(cell, self._video_names))
        for previous_path in self._resolved_paths[video]:
            if not _can_be_same_file(path, previous_path):
                raise InputError(
                    f"'{path}' and '{previous_path}' are different videos, but both match {video!r}. "
                    "Remove the rows of the video that is not being scored"
                )
        if self._is_another_file(path, video):
            raise InputError(f"'{path}' is none of the videos: {video!r} is the file {self._video_paths[video]}")
        self._resolved_paths[video].add(path)
        return video

    def _match_path(self, path: PurePosixPath) -> str | None:
        """Match by the longest trailing part of `path` that is a video's name, else by the videos' own paths."""
        for start_index in range(len(path.parts)):
            name = "/".join(path.parts[start_index:])
            for candidate in (name, name.removesuffix(path.suffix)):
                if video := match_video_name(candidate, self._video_names):
                    return video
        matches = [
            name
            for name in self._video_names
            if _can_be_same_file(path, PurePosixPath(self._video_paths.get(name, Path(name)).as_posix()))
        ]
        return matches[0] if len(matches) == 1 else None

    def _is_another_file(self, path: PurePosixPath, video: str) -> bool:
        """Return True if `path` has a directory that is not the video's, and a file exists under that path."""
        if video not in self._video_paths or len(path.parts) < 2:
            return False
        video_path = self._video_paths[video].absolute()
        if _can_be_same_file(path, PurePosixPath(video_path.as_posix())):
            return False
        directories = (self._base_directory, Path(), video_path.parent.parent)
        candidates = [directory / path for directory in directories]
        if not path.suffix:
            candidates += [candidate.with_name(video_path.name) for candidate in candidates]
        existing_paths = [candidate for candidate in candidates if candidate.exists()]
        return bool(existing_paths) and not any(candidate.samefile(video_path) for candidate in existing_paths)


def _can_be_same_file(first: PurePosixPath, second: PurePosixPath) -> bool:
    """Return True if one path ends with the other. The suffix is compared only if both paths have one."""
    first_parts = [normalize_name(part) for part in (*first.parent.parts, first.stem)]
    second_parts = [normalize_name(part) for part in (*second.parent.parts, second.stem)]
    if first.suffix and second.suffix and first.suffix.lower() != second.suffix.lower():
        return normalize_name(first.name) == second_parts[-1] or normalize_name(second.name) == first_parts[-1]
    shared_count = min(len(first_parts), len(second_parts))
    return first_parts[-shared_count:] == second_parts[-shared_count:]
