"""Selection of the resolution and frame stride at which the objects of a scene move about one pixel per step."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import cv2
import numpy as np

from vadbench.datamodules.types import Video
from vadbench.errors import InvalidValueError
from vadbench.lightning_modules.components.tensor_ops import to_gray_array
from vadbench.lightning_modules.scene_prior.flow import (
    CELL_SIZE,
    DEFAULT_PYRAMID_LEVELS,
    GrayImage,
    compute_sparse_flow,
)

MAX_FRAME_PAIR_COUNT = 150  # used to estimate the contrast and the speeds
FRAME_RATE_TOLERANCE = 0.1  # relative, between training videos

MAX_PIXEL_COUNT = 480 * 270
MIN_FRAME_SIZE = 4 * CELL_SIZE  # pixels
# Frames are downscaled until the median speed is within both limits.
MAX_PIXELS_PER_FRAME = 1.6
MAX_PIXELS_PER_TARGET_STEP = 2.5
MIN_DOWNSCALED_SIZE = 120  # pixels of the shorter side, at which that downscaling stops
MIN_DOWNSCALE_FACTOR = 1.2  # a smaller factor does not justify resizing

TARGET_STEP_SECONDS = 0.1  # longer steps undersample the gait cycle
TARGET_PIXELS_PER_STEP = 1.5
MAX_FRAME_STRIDE = 4
# If the 90th percentile of the speed is below this value, one pyramid level covers 4 times that speed.
SINGLE_LEVEL_MAX_PIXELS_PER_STEP = 2

# Limits for adapting to another frame rate.
MIN_VELOCITY_SCALE = 0.32
MAX_VELOCITY_SCALE = 1.51
EXTRA_LEVEL_VELOCITY_SCALE = 0.8  # below this value, the longer steps need another pyramid level


@dataclass(frozen=True, kw_only=True)
class SamplingConfig:
    """The spatial and temporal sampling of a video. A step is the interval between two sampled frames.

    Attributes:
        width: Width of the resized frames, in pixels.
        height: Height of the resized frames, in pixels.
        frame_stride: Number of frames per step.
        step_seconds: Duration of a step.
        motion_threshold: Minimum change of a moving cell, in gray levels.
        pyramid_levels: Number of Lucas-Kanade pyramid levels above the base image.
        velocity_scale: Factor that converts pixels per step to pixels per step of the training videos.
    """

    width: int
    height: int
    frame_stride: int
    step_seconds: float
    motion_threshold: float
    pyramid_levels: int = DEFAULT_PYRAMID_LEVELS
    velocity_scale: float = 1

    @classmethod
    def from_values(cls, values: Sequence[float]) -> Self:
        """Invert `to_values`."""
        width, height, frame_stride, step_seconds, motion_threshold, pyramid_levels = values
        return cls(
            width=int(width),
            height=int(height),
            frame_stride=int(frame_stride),
            step_seconds=step_seconds,
            motion_threshold=motion_threshold,
            pyramid_levels=int(pyramid_levels),
        )

    def to_values(self) -> list[float]:
        """Return the fields that a checkpoint stores, in their stored order."""
        return [
            self.width,
            self.height,
            self.frame_stride,
            self.step_seconds,
            self.motion_threshold,
            self.pyramid_levels,
        ]

    @property
    def grid_shape(self) -> tuple[int, int]:
        """The number of rows and columns of cells."""
        return self.height // CELL_SIZE, self.width // CELL_SIZE

    def resize_frame(self, frame: GrayImage) -> GrayImage:
        """Return `frame` at the configured resolution, without a copy if it already has that resolution."""
        if frame.shape == (self.height, self.width):
            return frame
        return np.asarray(cv2.resize(frame, (self.width, self.height), interpolation=cv2.INTER_AREA), np.uint8)

    def adapt_to_frame_rate(self, ratio: float) -> Self | None:
        """Return the configuration for `ratio` times the frame rate, or None if no stride gives a similar step."""
        frame_stride = min(max(round(self.frame_stride * ratio), 1), MAX_FRAME_STRIDE)
        velocity_scale = self.frame_stride * ratio / frame_stride
        if not MIN_VELOCITY_SCALE < velocity_scale < MAX_VELOCITY_SCALE:
            return None
        pyramid_levels = self.pyramid_levels
        if velocity_scale < EXTRA_LEVEL_VELOCITY_SCALE:
            pyramid_levels += 1
        return replace(
            self,
            frame_stride=frame_stride,
            step_seconds=self.step_seconds / velocity_scale,
            pyramid_levels=pyramid_levels,
            velocity_scale=velocity_scale,
        )


def estimate_sampling_config(videos: Sequence[Video]) -> SamplingConfig:
    """Select the sampling from the contrast and the speeds in evenly spaced frame pairs of `videos`.

    Raises:
        InvalidValueError: If no video has 2 frames, or the frame rates differ by more than `FRAME_RATE_TOLERANCE`.
    """
    pair_starts = [(video, frame_index) for video in videos for frame_index in range(len(video) - 1)]
    if not pair_starts:
        raise InvalidValueError("training needs a video of at least 2 frames")
    fps = videos[0].fps
    for video in videos:
        if abs(video.fps / fps - 1) > FRAME_RATE_TOLERANCE:
            raise InvalidValueError(f"the training videos differ in frame rate: {fps:g} and {video.fps:g} fps")

    height, width = videos[0].frames.shape[1:3]
    size_divisor = math.ceil(math.sqrt(height * width / MAX_PIXEL_COUNT))
    config = SamplingConfig(
        width=max(width // size_divisor, MIN_FRAME_SIZE),
        height=max(height // size_divisor, MIN_FRAME_SIZE),
        frame_stride=1,
        step_seconds=1 / fps,
        motion_threshold=0,
    )
    frame_pairs = [
        [config.resize_frame(frame) for frame in to_gray_array(video.frames[start : start + 2])]
        for video, start in pair_starts[:: math.ceil(len(pair_starts) / MAX_FRAME_PAIR_COUNT)]
    ]
    contrast = np.mean([current_frame.std() for _, current_frame in frame_pairs])
    config = replace(config, motion_threshold=float(np.clip(contrast / 12, 1, 3)))
    median_speed, high_speed = _estimate_speed_quantiles(frame_pairs, config.motion_threshold)

    downscale_factor = min(
        max(median_speed / MAX_PIXELS_PER_FRAME, median_speed * fps * TARGET_STEP_SECONDS / MAX_PIXELS_PER_TARGET_STEP),
        min(config.width, config.height) / MIN_DOWNSCALED_SIZE,
    )
    if downscale_factor > MIN_DOWNSCALE_FACTOR:
        config = replace(
            config, width=round(config.width / downscale_factor), height=round(config.height / downscale_factor)
        )
        median_speed /= downscale_factor
        high_speed /= downscale_factor

    stride_for_speed = round(TARGET_PIXELS_PER_STEP / (median_speed + 1e-6))
    stride_for_duration = math.ceil(fps * TARGET_STEP_SECONDS - 0.01)
    frame_stride = max(min(stride_for_speed, stride_for_duration, MAX_FRAME_STRIDE), 1)
    is_slow_scene = high_speed * frame_stride < SINGLE_LEVEL_MAX_PIXELS_PER_STEP
    return replace(
        config,
        frame_stride=frame_stride,
        step_seconds=frame_stride / fps,
        pyramid_levels=1 if is_slow_scene else DEFAULT_PYRAMID_LEVELS,
    )


def _estimate_speed_quantiles(frame_pairs: list[list[GrayImage]], motion_threshold: float) -> tuple[float, float]:
    """Return the median and the 90th percentile of the speed in pixels per frame, or (0, inf) without motion."""
    velocities = np.concatenate(
        [
            compute_sparse_flow(previous_frame, current_frame, motion_threshold).select_matched_velocities()
            for previous_frame, current_frame in frame_pairs
        ]
    )
    if not len(velocities):
        return 0, math.inf
    median_speed, high_speed = np.quantile(np.hypot(velocities[:, 0], velocities[:, 1]), [0.5, 0.9]).tolist()
    return median_speed, high_speed
