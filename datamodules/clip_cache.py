"""Frame cache entries at the clip loader's size, so that each frame is resized once instead of once per clip."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vadbench.datamodules.cache import load_video
from vadbench.datamodules.clip_dataset import resize_frame
from vadbench.datamodules.types import Frame, Video
from vadbench.datamodules.video.sources import DamageCallback, VideoSource, log_replaced_frame


@dataclass(frozen=True)
class _ClipFrameSource(VideoSource):
    original_key: Any
    read_original: Callable[[], Iterable[Frame]]
    image_size: tuple[int, int]

    @property
    def decoding_key(self) -> Any:
        return [self.original_key, self.is_gray, self.image_size]

    def read(self, on_damage: DamageCallback = log_replaced_frame) -> Iterator[Frame]:
        return (resize_frame(frame, self.image_size, self.is_gray) for frame in self.read_original())


def load_resized_video(
    source: VideoSource,
    read_frames: Callable[[], Iterable[Frame]],
    image_size: tuple[int, int],
    is_gray: bool,
    cache_directory: Path,
) -> Video:
    """Open the cache entry of `source` at `image_size` (height, width). On a miss, `read_frames` is called."""
    resized_source = _ClipFrameSource(
        source.name, source.files, source.length, source.fps, is_gray, source.decoding_key, read_frames, image_size
    )
    return load_video(resized_source, cache_directory).video
