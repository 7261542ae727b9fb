"""Video encoding. With the defaults, an `.mp4` file plays in a browser."""

from fractions import Fraction
from pathlib import Path
from typing import Any, Self

import av
import numpy as np

from vadbench.datamodules.types import Frame

DEFAULT_TIME_BASE = Fraction(1, 60_000)  # seconds
FASTSTART_OPTIONS = {"movflags": "+faststart"}
FRAGMENTED_OPTIONS = {
    "movflags": "+empty_moov+default_base_moof",
    "frag_duration": "500000",  # microseconds
    "flush_packets": "1",
}


class VideoWriter:
    """A context manager that encodes frames with their timestamps.

    Args:
        path: The output file, whose suffix selects the container.
        fps: The nominal frame rate.
        codec: The name of an FFmpeg encoder.
        is_fragmented: Write a fragmented H.264 MP4, which plays up to its last fragment if the process is killed.
        comment: The value of the container's `comment` tag.
    """

    def __init__(
        self, path: Path, fps: float, codec: str = "libx264", *, is_fragmented: bool = False, comment: str = ""
    ) -> None:
        container_options = FASTSTART_OPTIONS if path.suffix == ".mp4" else {}
        codec_options = {"preset": "veryfast"} if codec == "libx264" else {"b": "2M"}
        if is_fragmented:
            container_options = FRAGMENTED_OPTIONS
            codec_options["tune"] = "zerolatency"  # otherwise the encoder buffers tens of frames

        path.parent.mkdir(parents=True, exist_ok=True)
        self._container = av.open(f"file:{path.resolve()}", "w", options=container_options)
        if comment:
            self._container.metadata["comment"] = comment
        frame_rate = Fraction(fps).limit_denominator(1001)
        self._time_base = 1 / frame_rate if path.suffix == ".avi" else DEFAULT_TIME_BASE
        stream: Any = self._container.add_stream(codec, frame_rate, options=codec_options)
        stream.codec_context.pix_fmt = "yuv420p"
        stream.codec_context.time_base = self._time_base
        self._stream = stream
        self._last_pts = -1

    def write(self, frame: Frame, seconds: float) -> None:
        """Encode a uint8 [height, width, 1 or 3] frame. It is cropped to the even dimensions that yuv420p needs."""
        height = frame.shape[0] // 2 * 2
        width = frame.shape[1] // 2 * 2
        if self._last_pts < 0:
            self._stream.codec_context.height = height
            self._stream.codec_context.width = width
        rgb_frame = np.broadcast_to(frame[:height, :width], (height, width, 3))
        video_frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(rgb_frame))
        self._last_pts = max(round(seconds / self._time_base), self._last_pts + 1)
        video_frame.pts = self._last_pts
        video_frame.time_base = self._time_base
        self._container.mux(self._stream.encode(video_frame))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        with self._container:
            if self._last_pts >= 0:
                self._container.mux(self._stream.encode())
