"""Videos that are too large for the raw frame cache: their frames are downscaled and stored as JPEG images."""

__lazy_modules__ = ["cv2"]

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import cv2
import numpy as np

from vadbench.datamodules.lazy_array import LazyArray
from vadbench.datamodules.types import Boxes, Frame
from vadbench.datamodules.video.frames import resize_image
from vadbench.datamodules.video.sources import DamageCallback, VideoSource, log_replaced_frame

JPEG_QUALITY = 95
MAX_EXPECTED_BYTES_PER_PIXEL = 0.4  # ShanghaiTech's videos take about 0.3


@dataclass(frozen=True)
class JpegSource(VideoSource):
    """A color video at a working resolution. `read` includes the JPEG round trip, and so gives the cached pixels.

    Attributes:
        original: The video at its source resolution, to which masks and imported boxes refer.
        frame_size: The working height and width.
    """

    original: VideoSource
    frame_size: tuple[int, int]

    @classmethod
    def from_source(cls, source: VideoSource, frame_size: tuple[int, int]) -> Self:
        return cls(source.name, source.files, source.length, source.fps, False, source, frame_size)

    @property
    def decoding_key(self) -> Any:
        return ["jpeg", JPEG_QUALITY, self.frame_size, self.length]

    def estimate_cache_bytes(self) -> float:
        return self.length * self.frame_size[0] * self.frame_size[1] * MAX_EXPECTED_BYTES_PER_PIXEL

    def read(self, on_damage: DamageCallback = log_replaced_frame) -> Iterator[Frame]:
        return map(_decode_jpeg, self.encode_frames(on_damage))

    def encode_frames(self, on_damage: DamageCallback) -> Iterator[bytes]:
        """Yield each frame as a JPEG image of `frame_size`."""
        for frame in self.original.read(on_damage):
            image = cv2.cvtColor(resize_image(frame, self.frame_size[::-1]), cv2.COLOR_RGB2BGR)
            yield cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])[1].tobytes()

    def scale_boxes(self, boxes_by_frame: Sequence[Boxes]) -> list[Boxes]:
        """Convert boxes from source pixels to the working resolution."""
        source_shape = next(self.original.read(lambda path: None)).shape
        scale_y, scale_x = np.divide(self.frame_size, source_shape[:2])
        box_scale = np.array([scale_x, scale_y, scale_x, scale_y, 1], np.float32)
        return [boxes * box_scale for boxes in boxes_by_frame]


class JpegFrames(LazyArray):
    """uint8 [time, height, width, 3], from a file of concatenated JPEG images that have `byte_counts`."""

    dtype = np.dtype(np.uint8)

    def __init__(self, path: Path, byte_counts: Sequence[int], frame_size: tuple[int, int]) -> None:
        super().__init__((len(byte_counts), *frame_size, 3))
        self._path = path
        self._offsets = np.cumsum([0, *byte_counts])

    def read_frame(self, frame_index: int) -> Frame:
        start_offset, end_offset = self._offsets[frame_index : frame_index + 2].tolist()
        with self._path.open("rb") as file:
            file.seek(start_offset)
            return _decode_jpeg(file.read(end_offset - start_offset))


def _decode_jpeg(content: bytes) -> Frame:
    return np.asarray(cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_COLOR_RGB), np.uint8)
