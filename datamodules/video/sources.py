"""A dataset's videos: a `VideoReader`'s frames as arrays, with a known length that the labels rely on."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from vadbench.datamodules.types import Frame
from vadbench.datamodules.video.frames import ArrayFrame
from vadbench.datamodules.video.reader import ImageSequenceReader, VideoFileReader
from vadbench.errors import InputError

DamageCallback = Callable[[Path], None]


def log_replaced_frame(path: Path) -> None:
    logging.getLogger("vadbench").warning("%s cannot be decoded; the neighboring frame is used instead", path)


@dataclass(frozen=True)
class VideoSource(ABC):
    """The files of one video of `length` frames."""

    name: str
    files: tuple[Path, ...]
    length: int
    fps: float
    is_gray: bool

    @property
    def decoding_key(self) -> Any:
        """Everything besides the files that determines the pixels, as a JSON value."""
        return self.is_gray

    @abstractmethod
    def read(self, on_damage: DamageCallback = log_replaced_frame) -> Iterator[Frame]:
        """Yield exactly `length` frames of one size, or raise `InputError`.

        Args:
            on_damage: Called with each corrupt image file that a neighboring frame replaced.
        """


class ImageSequenceSource(VideoSource):
    """One image file for each frame."""

    def read(self, on_damage: DamageCallback = log_replaced_frame) -> Iterator[Frame]:
        reader = ImageSequenceReader(self.name, self.files)
        for frame in reader.read_frames(self.fps):
            yield frame.to_array(frame.size, self.is_gray)
        for path in reader.replaced_files:
            on_damage(path)


class VideoFileSource(VideoSource):
    """A container file, at its stored size, to which a dataset's masks and boxes refer."""

    def read(self, on_damage: DamageCallback = log_replaced_frame) -> Iterator[Frame]:
        reader = VideoFileReader(self.name, self.files, use_aspect_ratio=False)
        size = None
        frame_count = lost_count = 0
        for frame in reader.read_frames(self.fps):
            size = size or frame.size
            frame_count += 1
            lost_count += frame.dropped_frame_count
            if frame_count <= self.length:
                # Gray is derived from RGB, as methods derive it. The luma plane differs from that by rounding.
                yield ArrayFrame(frame.to_array(size, gray=False), frame.seconds).to_array(size, self.is_gray)
        if frame_count != self.length:
            raise InputError(f"{self.files[0]} decodes to {frame_count} frames, but should have {self.length}")
        if lost_count:
            raise InputError(f"{self.files[0]}: {'; '.join(reader.errors)}")


def prefetch_frames(frames: Iterator[Frame], size: int = 32) -> Iterator[Frame]:
    """Yield `frames`, while another thread decodes the next `size` of them."""
    with ThreadPoolExecutor(1) as executor:
        next_batch = executor.submit(list, islice(frames, size))
        while batch := next_batch.result():
            next_batch = executor.submit(list, islice(frames, size))
            yield from batch
