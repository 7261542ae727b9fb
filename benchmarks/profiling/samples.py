"""Generated H.264 videos for timing. No hyperparameter was tuned on them."""

from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path

import cv2
import numpy as np

from vadbench.datamodules.datasets import synthetic_square, synthetic_videos
from vadbench.datamodules.formats import mot
from vadbench.datamodules.types import BEHAVIOURS, Boxes
from vadbench.datamodules.video.frames import Size

FPS = 25
# A video repeats one loop of `synthetic_videos.LOOP_FRAME_COUNT` frames.
MINUTE_LOOP_COUNT = 6  # about one minute
AVENUE_LOOP_COUNT = 64  # about as many frames as all of Avenue's test videos
TRAINING_VIDEO_INDEX = 0
TEST_VIDEO_INDEX = 1
LOOP_FILE = ".loop.mp4"  # hidden, so that video discovery skips it


@dataclass(frozen=True)
class VideoSample:
    """A set of identical generated videos, which are named 0.mp4, 1.mp4 and so on."""

    size: Size  # width and height
    person_count: int
    loop_count: int = MINUTE_LOOP_COUNT  # in each video
    video_count: int = 1

    @property
    def frames_per_video(self) -> int:
        return self.loop_count * synthetic_videos.LOOP_FRAME_COUNT

    @property
    def frame_count(self) -> int:
        return self.video_count * self.frames_per_video

    def __str__(self) -> str:
        description = f"{format_size(self.size)}, {self.person_count} people, {self.frame_count:,} frames"
        return f"{description} in {self.video_count} videos" if self.video_count > 1 else description

    def write_walkway_videos(self, parent_directory: Path, video_index: int = TEST_VIDEO_INDEX) -> Path:
        """Write videos of the anomaly scene, unless they exist, and return their directory.

        Args:
            parent_directory: Where the directory is created.
            video_index: Selects the random pedestrians of the loop.
        """
        directory = self._get_directory(parent_directory, f"walkway-{video_index}")
        if not directory.exists():
            directory.mkdir(parents=True)
            frames = synthetic_videos.generate_looping_frames(
                video_index, synthetic_videos.LOOP_FRAME_COUNT, self.size, walkers=self.person_count
            )[0]
            synthetic_videos.write_video(directory / LOOP_FILE, frames, FPS)
            self._repeat_loop(directory)
        return directory

    def write_crowd_videos(self, parent_directory: Path) -> Path:
        """Write videos of the crowd scene, unless they exist, and return their directory.

        The crowd shows each behavior in turn. Its boxes are written to `get_boxes_directory(directory)`.
        """
        directory = self._get_directory(parent_directory, "crowd")
        if not directory.exists():
            directory.mkdir(parents=True)
            loop_boxes = self._write_crowd_loop(directory / LOOP_FILE)
            self._repeat_loop(directory)
            video_boxes = list(islice(cycle(loop_boxes), self.frames_per_video))
            for video_index in range(self.video_count):
                mot.write_boxes(get_boxes_directory(directory) / f"{video_index}.txt", video_boxes)
        return directory

    def _get_directory(self, parent_directory: Path, scene_name: str) -> Path:
        name = f"{format_size(self.size)}-{self.person_count}-{self.loop_count}-{self.video_count}-{scene_name}"
        return parent_directory / name

    def _write_crowd_loop(self, loop_path: Path) -> list[Boxes]:
        """Write one loop at `size`, and return each frame's boxes in its pixel coordinates."""
        behavior_sequence = np.repeat(BEHAVIOURS, synthetic_videos.LOOP_FRAME_COUNT // len(BEHAVIOURS)).tolist()
        rendered = synthetic_square.render_video(np.random.default_rng(0), behavior_sequence, FPS, self.person_count)
        frames, frame_boxes = zip(*rendered, strict=True)
        synthetic_videos.write_video(loop_path, (cv2.resize(frame, self.size) for frame in frames), FPS)
        width, height = self.size
        scale_x = width / frames[0].shape[1]
        scale_y = height / frames[0].shape[0]
        box_scale = np.array([scale_x, scale_y, scale_x, scale_y, 1], np.float32)  # the last column is the confidence
        return [boxes * box_scale for boxes in frame_boxes]

    def _repeat_loop(self, directory: Path) -> None:
        for video_index in range(self.video_count):
            synthetic_videos.repeat_video(directory / LOOP_FILE, directory / f"{video_index}.mp4", self.loop_count)


def get_boxes_directory(video_directory: Path) -> Path:
    return video_directory.with_name(f"{video_directory.name}-boxes")


def format_size(size: Size) -> str:
    width, height = size
    return f"{width}x{height}"
