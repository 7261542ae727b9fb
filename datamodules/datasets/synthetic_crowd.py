"""The `synthetic-crowd` dataset: the generated square, written to the cache in MED's layout on first use."""

__lazy_modules__ = ["cv2", "scipy.io", "vadbench.datamodules.datasets.synthetic_square"]

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from filelock import FileLock
from numpy.typing import NDArray
from scipy.io import savemat

from vadbench.datamodules.datasets.base import replace_generated_directory
from vadbench.datamodules.datasets.med import ANNOTATED_FPS, ANNOTATION_FILE, Med
from vadbench.datamodules.datasets.synthetic_square import render_video
from vadbench.datamodules.formats import mot
from vadbench.datamodules.types import BEHAVIOURS, EMOTIONS
from vadbench.progress import track_progress

VERSION = 1  # increment it when the images change
# The (behavior, emotion) segments of a fold's two videos. As in MED, the emotion predicts the behavior only in part.
SEGMENT_SEQUENCES = (
    (("neutral", "neutral"), ("fight", "angry"), ("neutral", "happy"), ("panic", "scared")),
    (("neutral", "neutral"), ("obstacle", "excited"), ("neutral", "neutral"), ("congestion", "angry")),
)


class SyntheticCrowd(Med):
    """A generated crowd dataset with all behavior classes and simulated detections.

    Args:
        seed: The seed of the videos.
        folds: The number of folds, each with two videos.
        seconds: The duration of each video.
        fps: The frame rate, in frames per second.
    """

    name = "synthetic-crowd"
    layout = "generated"
    suffix = ".avi"
    archives = ()

    def __init__(self, seed: int = 0, folds: int = 5, seconds: float = 32, fps: float = 4) -> None:
        super().__init__([(2 * fold_index + 1, 2 * fold_index + 2) for fold_index in range(folds)])
        self.seed = seed
        self.seconds = seconds
        self.fps = fps
        self.key = f"v{VERSION}-seed{seed}-{folds}-{seconds}-{fps}"

    def prepare_root(self, data_directory: Path, cache_directory: Path) -> Path:
        directory = cache_directory / self.name / self.key
        directory.parent.mkdir(parents=True, exist_ok=True)
        file_names = [ANNOTATION_FILE]
        for video in self.videos:
            file_names += [video + self.suffix, f"detections/{video}.txt"]
        with FileLock(f"{directory}.lock"):
            if not all((directory / name).exists() for name in file_names):
                with replace_generated_directory(directory, ANNOTATION_FILE) as staging_directory:
                    self._generate_files(staging_directory)
        return directory

    def _generate_files(self, directory: Path) -> None:
        behavior_cells = np.empty((1, len(self.videos)), object)
        emotion_cells = np.empty((1, len(self.videos)), object)
        for video_index, video in enumerate(track_progress(self.videos, "Generating the square", "videos")):
            rng = np.random.default_rng([self.seed, video_index])
            behaviors, emotions = zip(*SEGMENT_SEQUENCES[video_index % 2], strict=True)
            segment_count = len(behaviors)
            boundaries = np.arange(1, segment_count) + rng.uniform(-0.2, 0.2, segment_count - 1)
            boundary_seconds = boundaries * self.seconds / segment_count
            frame_segments, annotation_segments = (
                np.digitize(np.arange(0, self.seconds, 1 / fps), boundary_seconds) for fps in (self.fps, ANNOTATED_FPS)
            )
            behavior_cells[0, video_index] = _encode_classes(behaviors, BEHAVIOURS)[annotation_segments]
            emotion_cells[0, video_index] = _encode_classes(emotions, EMOTIONS)[annotation_segments]
            self._write_video(directory, video, [behaviors[segment] for segment in frame_segments], rng)
        savemat(directory / ANNOTATION_FILE, {"behavelabels": behavior_cells, "emotionlabels": emotion_cells})

    def _write_video(self, directory: Path, video: str, behaviors: list[str], rng: np.random.Generator) -> None:
        """Write a video with one frame for each of `behaviors`, and its detections."""
        frames, boxes = zip(*render_video(rng, behaviors, self.fps, int(rng.integers(12, 23))), strict=True)
        path = directory / (video + self.suffix)
        writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), self.fps, frames[0].shape[1::-1])
        for frame in frames:
            writer.write(frame)
        writer.release()
        mot.write_boxes(directory / "detections" / f"{video}.txt", boxes)


def _encode_classes(names: Sequence[str], class_names: Sequence[str]) -> NDArray[np.uint8]:
    """Return MED's class numbers, which count from 1."""
    return np.array([class_names.index(name) + 1 for name in names], np.uint8)
