"""The video reader, for a video file or an image sequence."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from vadbench.datamodules.video.frame_names import compute_frame_offsets
from vadbench.datamodules.video.frames import ArrayFrame, TimedFrame
from vadbench.datamodules.video.images import decode_image
from vadbench.datamodules.video.timestamps import DEFAULT_FPS as DEFAULT_FPS
from vadbench.datamodules.video.timestamps import MAX_FPS, FrameTiming
from vadbench.errors import InputError, format_truncated_list

if TYPE_CHECKING:
    from vadbench.datamodules.video.decoder import VideoDecoder

GAP_INTERVAL_RATIO = 1.75  # a step of more than this many frame intervals is a gap in time


@dataclass
class VideoReader(ABC):
    """A recorded video, which can be read any number of times.

    Attributes:
        name: The video's name in results.
        files: The video file, or the images in temporal order.
        fps_override: A frame rate that overrides the video's timestamps.
        errors: The damage that the last complete `read_frames` found.
    """

    name: str
    files: tuple[Path, ...]
    fps_override: float | None = None
    errors: list[str] = field(default_factory=list)

    @property
    @abstractmethod
    def fps(self) -> float | None:
        """The nominal frame rate, or None if it is neither given nor stated by the video."""

    @property
    def path(self) -> Path:
        """The video file, or the directory of the images."""
        return self.files[0]

    def require_fps(self) -> float:
        """Return `fps`, or the default for this type of video. Raise `InputError` if there is neither."""
        if self.fps is None:
            raise InputError(
                f"{self.path} states no frame rate; give it with --fps, or copy the stream into a container: "
                f"ffmpeg -r FPS -i {self.path.name} -c copy {self.path.stem}.mkv"
            )
        return self.fps

    @abstractmethod
    def estimate_frame_count(self) -> int:
        """Return the approximate number of frames, including lost ones, without decoding them."""

    @abstractmethod
    def read_frames(self, fps: float) -> Iterator[TimedFrame]:
        """Yield all frames that can be decoded, and raise `InputError` if there is none.

        Args:
            fps: The `fps` property, or the rate to assume if that is None.
        """


@dataclass
class ImageSequenceReader(VideoReader):
    """One image file for each frame. A gap in the numbers of the file names is a gap in time.

    Attributes:
        replaced_files: The corrupt images that the last `read_frames` replaced with the previous frame, or with the
            next one at the start of the video.
    """

    replaced_files: list[Path] = field(default_factory=list)

    @property
    def fps(self) -> float | None:
        return self.fps_override

    @property
    def path(self) -> Path:
        return self.files[0].parent

    def require_fps(self) -> float:
        return self.fps_override or DEFAULT_FPS

    def estimate_frame_count(self) -> int:
        return len(self.files)

    @cached_property
    def _frame_offsets(self) -> list[int]:
        return compute_frame_offsets(self.files)

    def read_frames(self, fps: float) -> Iterator[TimedFrame]:
        self.errors = []
        self.replaced_files = []
        for offset, image in zip(self._frame_offsets, self._decode_images(), strict=True):
            yield ArrayFrame(image, offset / fps)
        if self.replaced_files:
            names = format_truncated_list([path.name for path in self.replaced_files], 3)
            self.errors = [f"{names} cannot be decoded; the neighboring frame is used instead"]

    def _decode_images(self) -> Iterator[NDArray[Any]]:
        previous_image = None
        pending_count = 0
        for path in self.files:
            pending_count += 1
            image = decode_image(path)
            if image is None:
                self.replaced_files.append(path)
                image = previous_image
            elif previous_image is not None and image.shape[:2] != previous_image.shape[:2]:
                raise InputError(
                    f"{path} is {_format_size(image)}, but the frames before it are {_format_size(previous_image)}"
                )
            if image is not None:
                yield from [image] * pending_count
                previous_image = image
                pending_count = 0
        if pending_count:
            raise InputError(f"no frame in {self.path} can be decoded")


@dataclass
class VideoFileReader(VideoReader):
    """A container file or a raw stream.

    Attributes:
        use_aspect_ratio: If False, frames with non-square pixels keep their stored size.
    """

    use_aspect_ratio: bool = True

    @property
    def fps(self) -> float | None:
        if self.fps_override:
            return self.fps_override
        return self._timing.fps if self._timing else None

    def estimate_frame_count(self) -> int:
        with self._open_decoder() as decoder:
            return decoder.count_frames(self._timing)

    def read_frames(self, fps: float) -> Iterator[TimedFrame]:
        with self._open_decoder() as decoder:
            yield from decoder.decode_frames(
                self._timing, fps, use_timestamps=not self.fps_override, use_aspect_ratio=self.use_aspect_ratio
            )
            self.errors = decoder.errors

    @cached_property
    def _timing(self) -> FrameTiming | None:
        with self._open_decoder() as decoder:
            return decoder.probe_timing()

    def _open_decoder(self) -> AbstractContextManager["VideoDecoder"]:
        from vadbench.datamodules.video.decoder import open_decoder  # image sequences must work without PyAV

        return open_decoder(self.path)


def validate_fps(fps: float | None) -> None:
    """Raise `InputError` unless `fps` is None or a plausible frame rate."""
    if fps is not None and not 0 < fps <= MAX_FPS:
        raise InputError(f"a frame rate must be more than 0 and at most {MAX_FPS:,}, got {fps:g}")


def _format_size(image: NDArray[Any]) -> str:
    return f"{image.shape[1]}x{image.shape[0]}"
