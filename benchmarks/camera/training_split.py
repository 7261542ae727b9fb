"""The input videos of `fit`: their common frame rate, and which frames are trained on or held out."""

import logging
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from vadbench.benchmarks.camera.freeze_detection import DuplicateFrameDetector
from vadbench.benchmarks.camera.preprocessing import FramePreprocessor
from vadbench.benchmarks.camera.scorer import FRAME_RATE_TOLERANCE
from vadbench.datamodules.video.frames import (
    IntensityRange,
    Size,
    TimedFrame,
    compute_working_size,
    estimate_intensity_range,
)
from vadbench.datamodules.video.reader import DEFAULT_FPS, VideoReader
from vadbench.errors import InputError, format_truncated_list, raise_collected_errors

TARGET_PART_COUNT = 12
MAX_PART_SECONDS = 30
MIN_PART_FRAME_COUNT = 16
HOLDOUT_PERIOD = 4  # one part in this many is held out
MAX_TRAINING_FRAME_COUNT = 18_000  # the remaining frames are held out too
MAX_FPS = 32  # faster video is subsampled
MIN_SIDE_PIXELS = 32
PROBE_FRAME_COUNT = 48
INTENSITY_SAMPLE_FRAME_COUNT = 200
# A frame that follows its predecessor by this fraction of the sampling interval or more is never skipped.
MIN_UNSAMPLED_INTERVAL_RATIO = 0.6

logger = logging.getLogger("vadbench")


@dataclass(frozen=True)
class VideoMetadata:
    reader: VideoReader
    size: Size
    frame_count: int  # estimated, without decoding
    fps: float
    distinct_fps: float  # lower than `fps` if the recorder repeats every frame
    has_high_bit_depth: bool

    def get_stride(self, model_fps: float) -> int:
        """Return the subsampling factor that brings the video closest to `model_fps`."""
        return max(round(self.fps / model_fps), 1)

    def matches_rate(self, model_fps: float) -> bool:
        """Return True if `fps` is `model_fps` or an integer multiple of it."""
        return abs(self.fps / self.get_stride(model_fps) / model_fps - 1) <= FRAME_RATE_TOLERANCE


@dataclass(frozen=True)
class SplitVideo:
    """One input video, divided into parts of equal length."""

    metadata: VideoMetadata
    fps: float  # after subsampling
    holdout_flags: tuple[bool, ...]  # for each part, whether it is held out

    @property
    def name(self) -> str:
        return self.metadata.reader.name

    def read_frames(self) -> Iterator[tuple[TimedFrame, bool]]:
        """Yield each frame at `fps`, with whether it is held out. Every call yields the same frames.

        Subsampling is by timestamp, so that it stays correct after a gap or a change of the frame rate.
        """
        interval = 1 / self.fps
        part_count = len(self.holdout_flags)
        previous_seconds = sampled_seconds = -math.inf
        for frame_index, frame in enumerate(self.metadata.reader.read_frames(self.metadata.fps)):
            step = frame.seconds - previous_seconds
            previous_seconds = frame.seconds
            is_due = frame.seconds - sampled_seconds >= interval - step / 2
            if is_due or frame.is_discontinuous or step >= MIN_UNSAMPLED_INTERVAL_RATIO * interval:
                sampled_seconds = frame.seconds
                part_index = min(frame_index * part_count // self.metadata.frame_count, part_count - 1)
                yield frame, self.holdout_flags[part_index]


class TrainingVideoSplit:
    """Normal videos, divided into parts that are either trained on or held out for calibration.

    A video whose frame rate does not match the model's is held out entirely, since methods train at one rate.

    Args:
        readers: The input videos.
        min_duration_seconds: The minimum duration of an event, which every part must exceed.

    Attributes:
        fps: The frame rate of the model.
        source_size: The size that most frames have.
        intensity_range: The range of high-bit-depth values, or None for 8-bit video.

    Raises:
        InputError: If a video cannot be read, or the videos are too short or too small.
    """

    def __init__(self, readers: Sequence[VideoReader], min_duration_seconds: float) -> None:
        videos = _probe_videos(readers)
        self.fps = _select_model_fps(videos)
        frame_count_by_size = Counter[Size]()
        for video in videos:
            frame_count_by_size[video.size] += video.frame_count
        self.source_size = frame_count_by_size.most_common(1)[0][0]
        self.videos = self._split_videos(videos, min_duration_seconds)
        self.intensity_range = _estimate_common_intensity_range(videos)

    def get_decoding_warnings(self) -> list[str]:
        """Return a message for each kind of damage that the last reading of each video skipped."""
        return [f"{video.name}: {message}" for video in self.videos for message in video.metadata.reader.errors]

    def _split_videos(self, videos: list[VideoMetadata], min_duration_seconds: float) -> list[SplitVideo]:
        frame_counts = [
            video.frame_count / video.get_stride(self.fps) if video.matches_rate(self.fps) else 0 for video in videos
        ]
        total_frame_count = sum(map(int, frame_counts))
        if total_frame_count < 2 * MIN_PART_FRAME_COUNT or min(self.source_size) < MIN_SIDE_PIXELS:
            width, height = self.source_size
            raise InputError(
                f"fitting needs {2 * MIN_PART_FRAME_COUNT} frames of {MIN_SIDE_PIXELS}x{MIN_SIDE_PIXELS} or more, "
                f"got {total_frame_count} of {width}x{height}"
            )
        part_frame_count = max(
            min(total_frame_count / TARGET_PART_COUNT, MAX_PART_SECONDS * self.fps),
            MIN_PART_FRAME_COUNT,
            3 * min_duration_seconds * self.fps,
        )
        part_counts = [max(round(count / part_frame_count), 1) if count else 0 for count in frame_counts]
        if sum(part_counts) < 2:
            raise InputError(
                f"the videos must be at least five times as long as --min-duration, got {min_duration_seconds:g}"
            )
        holdout_flags = iter(_select_held_out_parts(sum(part_counts), total_frame_count))
        return [
            SplitVideo(video, video.fps / video.get_stride(self.fps), tuple(islice(holdout_flags, count)) or (True,))
            for video, count in zip(videos, part_counts, strict=True)
        ]


def _select_held_out_parts(part_count: int, frame_count: int) -> list[bool]:
    training_period = math.ceil(frame_count / MAX_TRAINING_FRAME_COUNT)
    if training_period > 1:
        return [index % training_period > 0 for index in range(part_count)]
    first_index = min(HOLDOUT_PERIOD, part_count) - 1
    return [index % HOLDOUT_PERIOD == first_index for index in range(part_count)]


def _select_model_fps(videos: list[VideoMetadata]) -> float:
    """Return the lowest of the rates at which the longest total duration can be trained on."""
    rates = sorted({video.distinct_fps / math.ceil(video.distinct_fps / MAX_FPS) for video in videos})
    return max(rates, key=lambda fps: sum(video.frame_count / video.fps for video in videos if video.matches_rate(fps)))


def _estimate_common_intensity_range(videos: list[VideoMetadata]) -> IntensityRange | None:
    high_depth_names = [video.reader.name for video in videos if video.has_high_bit_depth]
    low_depth_names = [video.reader.name for video in videos if not video.has_high_bit_depth]
    if not high_depth_names:
        return None
    if low_depth_names:
        raise InputError(
            f"all videos must have the same bit depth, got 8 bits in {format_truncated_list(low_depth_names)} "
            f"and more in {format_truncated_list(high_depth_names)}"
        )
    stride = math.ceil(sum(video.frame_count for video in videos) / INTENSITY_SAMPLE_FRAME_COUNT)
    return estimate_intensity_range(
        frame for video in videos for frame in islice(video.reader.read_frames(video.fps), 0, None, stride)
    )


def _probe_videos(readers: Sequence[VideoReader]) -> list[VideoMetadata]:
    videos = []
    error_messages = []
    for reader in readers:
        try:
            videos.append(_probe_video(reader))
        except (InputError, OSError) as error:
            error_messages.append(str(error))
    raise_collected_errors(error_messages, "no model was written, because not every input can be read")
    if any(reader.fps is None for reader in readers):
        logger.warning("Frame directories are assumed to have %g frames/s; use --fps for another rate", DEFAULT_FPS)
    return videos


def _probe_video(reader: VideoReader) -> VideoMetadata:
    fps = reader.require_fps()
    is_duplicate = DuplicateFrameDetector()
    distinct_indices = []
    preprocessor = None
    for frame_index, frame in enumerate(islice(reader.read_frames(fps), PROBE_FRAME_COUNT)):
        if preprocessor is None:
            size = compute_working_size(frame.size)
            preprocessor = FramePreprocessor(size, use_gray=True, intensity_range=estimate_intensity_range([frame]))
        if not is_duplicate(preprocessor.downsample_to_gray(preprocessor.preprocess_frame(frame))):
            distinct_indices.append(frame_index)
    run_lengths = np.diff(distinct_indices)[1:]
    repeat_count = int(np.median(run_lengths)) if len(run_lengths) > 10 else 1
    frame_count = reader.estimate_frame_count()
    return VideoMetadata(reader, frame.size, frame_count, fps, fps / repeat_count, frame.has_high_bit_depth)
