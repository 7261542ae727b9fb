"""The frame cache: each video is decoded once, into a file of raw or JPEG frames that allows random access."""

import hashlib
import json
import shutil
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np
from filelock import FileLock

from vadbench.datamodules.feature_cache import FeatureCache
from vadbench.datamodules.jpeg_cache import JpegFrames, JpegSource
from vadbench.datamodules.memory_map import BoundedMemoryMap
from vadbench.datamodules.types import Frames, Video
from vadbench.datamodules.video.sources import DamageCallback, VideoSource, log_replaced_frame
from vadbench.errors import InputError
from vadbench.filesystem import compute_checksum, get_file_fingerprints, write_atomically, write_text

CACHE_VERSION = 1
INVALID_ENTRY_ERRORS = OSError, ValueError, KeyError, TypeError


@dataclass(frozen=True)
class CachedVideo:
    video: Video
    pixel_digest: str
    replaced: list[str]  # names of the image files that could not be decoded


def load_video(source: VideoSource, cache_directory: Path) -> CachedVideo:
    """Open the cache entry of `source`. A missing or corrupt entry is decoded first."""
    entry_path = _get_entry_path(source, cache_directory)
    entry_path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(entry_path.with_suffix(".lock")):
        with suppress(*INVALID_ENTRY_ERRORS):
            metadata = _read_metadata(entry_path)
            if metadata["checksum"] == compute_checksum(entry_path.with_suffix(".raw")):
                return _open_entry(source, entry_path, metadata)
        return _open_entry(source, entry_path, _write_entry(source, entry_path))


def find_replaced_frames(source: VideoSource, cache_directory: Path) -> list[str]:
    """Return the names of the image files of `source` that cannot be decoded. An uncached video is decoded first."""
    entry_path = _get_entry_path(source, cache_directory)
    entry_path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(entry_path.with_suffix(".lock")):
        with suppress(*INVALID_ENTRY_ERRORS):
            return list(_read_metadata(entry_path)["replaced"])
        return list(_write_entry(source, entry_path)["replaced"])


def validate_free_space(sources: Iterable[VideoSource], cache_directory: Path) -> None:
    """Raise `InputError` if the disk has no room for those of `sources` that are cached as JPEG and have no entry."""
    required_bytes = sum(
        source.estimate_cache_bytes()
        for source in sources
        if isinstance(source, JpegSource) and not _get_entry_path(source, cache_directory).with_suffix(".json").exists()
    )
    if not required_bytes:
        return
    cache_directory.mkdir(parents=True, exist_ok=True)
    free_bytes = shutil.disk_usage(cache_directory).free
    if required_bytes > free_bytes:
        raise InputError(
            f"the frame cache needs up to {required_bytes / 1e9:.1f} GB, but {cache_directory} has "
            f"{free_bytes / 1e9:.1f} GB free. Free some space, or set VADBENCH_CACHE to a directory on another disk"
        )


def _get_entry_path(source: VideoSource, cache_directory: Path) -> Path:
    """Return the path, without a suffix, of the entry's `.raw`, `.json` and `.lock` files."""
    key = json.dumps([CACHE_VERSION, source.decoding_key, get_file_fingerprints(source.files)])
    return cache_directory / "frames" / hashlib.sha256(key.encode()).hexdigest()[:32]


def _read_metadata(entry_path: Path) -> Any:
    return json.loads(entry_path.with_suffix(".json").read_bytes())


def _open_entry(source: VideoSource, entry_path: Path, metadata: dict[str, Any]) -> CachedVideo:
    shape = (source.length, *metadata["frame_shape"])
    if isinstance(source, JpegSource):
        frames = cast(Frames, JpegFrames(entry_path.with_suffix(".raw"), metadata["byte_counts"], source.frame_size))
    else:
        frames = BoundedMemoryMap.from_array(np.memmap(entry_path.with_suffix(".raw"), np.uint8, "r", shape=shape))
    for path in source.files:
        if path.name in metadata["replaced"]:
            log_replaced_frame(path)
    feature_directory_name = f"{metadata['pixel_digest'][:32]}-{'x'.join(map(str, shape))}"
    feature_cache = FeatureCache(entry_path.parents[1] / "cues" / feature_directory_name)
    video = Video(source.name, frames, source.fps, feature_cache)
    return CachedVideo(video, metadata["pixel_digest"], metadata["replaced"])


def _serialize_frames(source: VideoSource, on_damage: DamageCallback) -> Iterable[tuple[bytes, tuple[int, ...]]]:
    """Return the stored bytes and the shape of each frame."""
    if isinstance(source, JpegSource):
        return ((content, (*source.frame_size, 3)) for content in source.encode_frames(on_damage))
    return ((frame.tobytes(), frame.shape) for frame in source.read(on_damage))


def _write_entry(source: VideoSource, entry_path: Path) -> dict[str, Any]:
    """Decode `source` into the entry, and return the entry's metadata."""
    digest = hashlib.sha256()
    replaced_files: list[Path] = []
    byte_counts = []
    with write_atomically(entry_path.with_suffix(".raw")) as temporary_path, temporary_path.open("wb") as file:
        for content, frame_shape in _serialize_frames(source, replaced_files.append):  # noqa: B007
            digest.update(content)
            byte_counts.append(file.write(content))
    metadata = {
        "frame_shape": frame_shape,
        "byte_counts": byte_counts if isinstance(source, JpegSource) else None,
        "checksum": compute_checksum(entry_path.with_suffix(".raw")),
        "pixel_digest": digest.hexdigest(),
        "replaced": [path.name for path in replaced_files],
    }
    write_text(entry_path.with_suffix(".json"), json.dumps(metadata))
    return metadata
