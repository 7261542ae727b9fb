"""The embedded images of a page: frames, heat maps and masks, as `data:` URIs."""

from collections.abc import Collection, Mapping, Sequence
from itertools import islice
from typing import NamedTuple, Self

import cv2
import numpy as np
from matplotlib import colormaps
from numpy.typing import NDArray

from vadbench.benchmarks.camera.thumbnails import encode_thumbnail
from vadbench.datamodules.types import Frame
from vadbench.datamodules.video.sources import VideoSource
from vadbench.progress import track_progress

MAX_IMAGE_WIDTH = 480
COLORMAP = colormaps["inferno"]
SATURATION_QUANTILE = 0.999
MAP_OPACITY = 0.65
MASK_COLOR = (0, 255, 120)
MASK_OPACITY = 0.5


class ColorScale(NamedTuple):
    """The map values at both ends of the colormap."""

    min_value: float
    max_value: float

    @classmethod
    def from_maps(cls, anomaly_maps: Collection[NDArray[np.float32]]) -> Self:
        """Return a scale for all `anomaly_maps`. The highest values saturate, so that outliers do not hide the rest."""
        values = np.concatenate([anomaly_map.ravel() for anomaly_map in anomaly_maps])
        min_value = values.min()
        quantile = np.quantile(values, SATURATION_QUANTILE)
        return cls(float(min_value), float(quantile if quantile > min_value else values.max()))

    def encode_heat_map(self, frame: Frame, anomaly_map: NDArray[np.float32]) -> str:
        """Return `anomaly_map` [height, width] in color, over `frame` in gray."""
        fractions = (anomaly_map - self.min_value) / (self.max_value - self.min_value or 1)
        colors = _resize_image(np.ascontiguousarray(COLORMAP(fractions, bytes=True)[..., :3]), frame)
        image = MAP_OPACITY * colors + (1 - MAP_OPACITY) * frame.mean(axis=2, keepdims=True)
        return encode_thumbnail(image.astype(np.uint8))

    def encode_color_bar(self) -> str:
        return encode_thumbnail(COLORMAP(np.linspace(0, 1, COLORMAP.N)[None], bytes=True)[..., :3])


def read_key_frames(sources: Sequence[VideoSource], key_frames: Mapping[str, set[int]]) -> dict[tuple[str, int], Frame]:
    """Return `key_frames` by video and frame index, at most `MAX_IMAGE_WIDTH` pixels wide."""
    frames: dict[tuple[str, int], Frame] = {}
    for source in track_progress([source for source in sources if source.name in key_frames], "Reading", "videos"):
        frame_indices = key_frames[source.name]
        for frame_index, frame in enumerate(islice(source.read(), max(frame_indices) + 1)):
            if frame_index in frame_indices:
                scale = min(MAX_IMAGE_WIDTH / frame.shape[1], 1)
                thumbnail = cv2.resize(frame, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
                frames[source.name, frame_index] = np.atleast_3d(np.asarray(thumbnail, np.uint8))
    return frames


def encode_mask(frame: Frame, mask: NDArray[np.bool_]) -> str:
    """Return `frame` with the pixels of `mask` tinted. The two may have different sizes."""
    opacity = MASK_OPACITY * _resize_image(mask.astype(np.float32), frame)[..., None]
    return encode_thumbnail((opacity * MASK_COLOR + (1 - opacity) * frame).astype(np.uint8))


def _resize_image(image: NDArray[np.uint8] | NDArray[np.float32], frame: Frame) -> NDArray[np.float32]:
    return np.asarray(cv2.resize(image, (frame.shape[1], frame.shape[0]), interpolation=cv2.INTER_AREA), np.float32)
