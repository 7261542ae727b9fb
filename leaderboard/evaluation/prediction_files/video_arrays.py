"""Selection of the scores among a file's arrays, and their assignment to the test videos."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray

from vadbench.datamodules.formats.video_names import format_unknown_video_message, match_video_name
from vadbench.errors import InputError, format_truncated_list
from vadbench.leaderboard.evaluation.prediction_files.array_files import KeyedArray, KeyPath
from vadbench.leaderboard.evaluation.prediction_files.scores import match_test_video

VIDEO_ID = r"(?:(?:test|video|clip)[ _-]?)?[0-9]{1,9}(?:_[0-9]{1,9})?"
VIDEO_ID_PATTERN = re.compile(VIDEO_ID, re.IGNORECASE)
AFFIXED_ID_PATTERN = re.compile(rf"(?:(.*?)[ _/\\-])??({VIDEO_ID})(?:[ _.-]([a-z].*))?", re.IGNORECASE)
POSITIONAL_KEY_PATTERN = re.compile(r"arr_([0-9]{1,9})")  # the default keys of `numpy.savez`
MEDIA_SUFFIX_PATTERN = re.compile(r"\.(?:avi|mp4|npy)$", re.IGNORECASE)


class VideoArray(NamedTuple):
    video_id: str | int | None  # a name, an index from 0, or None for concatenated videos
    values: NDArray[Any]


def select_score_arrays(
    path: Path, arrays: Sequence[KeyedArray], video_names: Collection[str], key: str | None
) -> list[VideoArray]:
    """Return the one-dimensional arrays under `key`, which may be None if the file has only one candidate."""
    key_parts = [part for name in key.split("/") for part in _split_key(name, ())] if key else []
    candidates: dict[str, list[VideoArray]] = defaultdict(list)
    name_lists: dict[str, list[str]] = defaultdict(list)
    available_keys: dict[str, None] = {}
    for key_path, values in arrays:
        parts = [part for name in key_path for part in _split_key(name, video_names)]
        video_id, field = _extract_video_id(parts, video_names)
        if values.dtype.kind == "U":
            if isinstance(video_id, str) and values.size > 1 and field == "/".join(map(str, key_parts)):
                raise InputError(f"{path}: the scores of {video_id} contain strings. Each must be a number")
            name_lists[field] += [name.strip() for name in values.ravel().tolist()]
        elif values.dtype.kind in "biuf" and values.size > 1:
            available_keys[field] = None
            if not Counter(key_parts) - Counter(parts):
                for part in key_parts:
                    parts.remove(part)
                video_id, field = _extract_video_id(parts, video_names)
                candidates[field].append(VideoArray(video_id, values.squeeze()))
    if not available_keys:
        raise InputError(f"{path} has no array of numbers. It needs one for each video, or one for all videos")
    key_list = format_truncated_list([repr(name) for name in available_keys if name], 12)
    if not candidates:
        raise InputError(
            f"{path} has no array under --key {key!r}; " + (f"it has {key_list}" if key_list else "omit it")
        )
    if len(candidates) > 1 and not (key and "" in candidates):
        hint = f"choose one with --key: {key_list}"
        if "" in candidates:
            hint = f"the names of the test videos, and {key_list}. Remove the arrays that are not scores"
        raise InputError(f"{path} has arrays under several keys; {hint}")
    selected_arrays = candidates[min(candidates, key=len)]
    for array in selected_arrays:
        if array.values.ndim > 1:
            raise InputError(
                f"{path} has an array of shape {list(array.values.shape)}, in which the axis of the frames is "
                "ambiguous. Save one score for each frame: a vector for each video, or one for all videos"
            )
    if len(selected_arrays) == 1 and not isinstance(selected_arrays[0].video_id, str):
        return [VideoArray(None, selected_arrays[0].values)]
    return _apply_name_list(path, selected_arrays, list(name_lists.values()), video_names)


def assign_videos(path: Path, arrays: Sequence[VideoArray], frame_counts: Mapping[str, int]) -> dict[str, NDArray[Any]]:
    """Return `arrays` by test video. Indices and numbers follow the order of `frame_counts`."""
    videos = list(frame_counts)
    video_ids = [str(array.video_id) for array in arrays]
    if any(array.video_id is None for array in arrays):
        raise InputError(f"{path} has several arrays under one key, and not all of them name a video")
    if all(isinstance(array.video_id, int) for array in arrays):
        if sorted(map(int, video_ids)) != list(range(len(videos))):
            raise InputError(
                f"{path} has {len(arrays)} arrays without video names, with indices up to {max(map(int, video_ids))}, "
                f"but there are {len(videos)} test videos. Give one array for each, or name them, as in {videos[0]!r}"
            )
        names = [videos[int(video_id)] for video_id in video_ids]
    elif all(video_id.isdecimal() for video_id in video_ids) and not set(video_ids) <= set(videos):
        names = _match_numbers(path, list(map(int, video_ids)), videos)
    else:
        names = [_match_name(path, video_id, videos) for video_id in video_ids]
    if repeated_names := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{path} has several arrays for {format_truncated_list(repeated_names)}")
    return {name: array.values for name, array in zip(names, arrays, strict=True)}


def _split_key(key: str | int, video_names: Collection[str]) -> KeyPath:
    """Separate a video's identifier from the rest of a key: `psnr_01` gives `psnr` and `01`."""
    if isinstance(key, int) or match_video_name(key, video_names):
        return (key,)
    if match := POSITIONAL_KEY_PATTERN.fullmatch(key):
        return (int(match[1]),)
    key = MEDIA_SUFFIX_PATTERN.sub("", key.strip())
    match = AFFIXED_ID_PATTERN.fullmatch(key)
    return tuple(filter(None, match.groups())) if match else (key,)


def _extract_video_id(parts: Sequence[str | int], video_names: Collection[str]) -> tuple[str | int | None, str]:
    """Return the part that identifies the video, preferring a name to an index, and the other parts as one key."""
    name_indices = [
        index
        for index, part in enumerate(parts)
        if isinstance(part, str) and (VIDEO_ID_PATTERN.fullmatch(part) or match_video_name(part, video_names))
    ]
    indices = name_indices or [index for index, part in enumerate(parts) if isinstance(part, int)]
    video_index = indices[-1] if indices else None
    field = "/".join(
        part if isinstance(part, str) else f"arr_{part}" for index, part in enumerate(parts) if index != video_index
    )
    return (None if video_index is None else parts[video_index]), field


def _apply_name_list(
    path: Path, arrays: list[VideoArray], name_lists: Sequence[list[str]], video_names: Collection[str]
) -> list[VideoArray]:
    """Replace indices by the video names that the file lists beside the arrays, if it does."""
    if not all(isinstance(array.video_id, int) for array in arrays):
        return arrays
    id_lists = {
        tuple(_extract_video_id(_split_key(name, video_names), video_names)[0] for name in names)
        for names in name_lists
    }
    id_lists = {video_ids for video_ids in id_lists if len(video_ids) > 1 and any(video_ids)}
    if not id_lists:
        return arrays
    video_ids = id_lists.pop()
    if id_lists or len(video_ids) != len(arrays):
        raise InputError(f"{path} lists video names that cannot be paired with its {len(arrays)} score arrays")
    sorted_arrays = sorted(arrays, key=lambda array: int(array.video_id or 0))
    return [VideoArray(video_id, array.values) for video_id, array in zip(video_ids, sorted_arrays, strict=True)]


def _match_numbers(path: Path, numbers: Sequence[int], videos: Sequence[str]) -> list[str]:
    """Return the videos at the positions `numbers`, if those show whether they count from 0 or from 1."""
    first_numbers = [first for first in (0, 1) if first <= min(numbers) and max(numbers) < len(videos) + first]
    if len(first_numbers) != 1:
        cause = "so they may count from 0 or from 1" if first_numbers else "which fits no count from 0 or from 1"
        raise InputError(
            f"{path} numbers its videos from {min(numbers)} to {max(numbers)} and there are {len(videos)} test videos, "
            f"{cause}. Use the videos' names, as in {videos[0]!r}"
        )
    return [videos[number - first_numbers[0]] for number in numbers]


def _match_name(path: Path, video_id: str, videos: Collection[str]) -> str:
    video = match_test_video(re.sub(r"(?i)^(?:video|clip)[ _-]?", "", video_id), videos)
    if video := match_video_name(video_id, videos) or video:
        return video
    raise InputError(f"{path}: {format_unknown_video_message(video_id, videos, 'test videos')}")
