"""The Motion Emotion Dataset (Rabiee et al., AVSS 2016), at any frame rate."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from vadbench.datamodules.datasets.base import Archive, DatasetSpec
from vadbench.datamodules.datasets.crowd_splits import CrowdManifest
from vadbench.datamodules.feature_cache import FeatureCache
from vadbench.datamodules.formats.matlab import read_cells
from vadbench.datamodules.types import BEHAVIOURS, EMOTIONS, Classes, Task
from vadbench.datamodules.video.reader import VideoFileReader
from vadbench.datamodules.video.sources import VideoFileSource
from vadbench.errors import InputError
from vadbench.filesystem import (
    find_child_path,
    get_cache_directory,
    get_data_directory,
    iterate_subdirectories,
    list_visible_paths,
)
from vadbench.progress import track_progress

DIRECTORY_NAME = "Motion_Emotion_Dataset"
ANNOTATION_FILE = "annotation.mat"
PROBE_CACHE_KEY = ["frame counts and rate", 2]
ANNOTATED_FPS = 30000 / 1001
DURATION_TOLERANCE_SECONDS = 0.5  # between a video and its annotation, in addition to one frame
FOLDS = (  # each contains every class
    (1, 3, 5, 17, 21, 25),
    (2, 7, 15, 19, 24, 27),
    (4, 10, 13, 14, 18, 28, 29),
    (6, 9, 16, 22, 26, 30),
    (8, 11, 12, 20, 23, 31),
)


class Med(DatasetSpec):
    """MED. `folds` has the numbers of the test videos of each `held-out` fold."""

    name = "med"
    layout = "official"
    suffix = ".mp4"
    task: Task = "classification"
    archives: tuple[Archive, ...] = (
        Archive(f"https://www.dropbox.com/s/kgb6wqeuxud7r5t/{DIRECTORY_NAME}.zip?dl=1", None, DIRECTORY_NAME),
        Archive(
            f"https://raw.githubusercontent.com/hosseinm/med/9731fe0f89b45aec48491f4d3315d250399084ab/{ANNOTATION_FILE}",
            "a5d006fc01554f4b7cfcfcd9e8f65a0f1070122fe82275686a3aaebfbf2961e9",
            DIRECTORY_NAME,
        ),
    )

    def __init__(self, folds: Sequence[Sequence[int]] = FOLDS) -> None:
        self.groups = [[f"{number:03d}" for number in fold] for fold in folds]
        self.videos = sorted(video for group in self.groups for video in group)

    def describe_layout(self) -> str:
        return (
            f"  {DIRECTORY_NAME}/001{self.suffix}\n  {DIRECTORY_NAME}/{ANNOTATION_FILE}\n"
            f"or both in any subdirectories of {DIRECTORY_NAME}"
        )

    def find(
        self, data: str | Path | None = None, cache: str | Path | None = None, label_set: str | None = None
    ) -> CrowdManifest:
        """Return the manifest of MED in or below the data directory. Each video is decoded once to count its frames."""
        if label_set not in (None, "annotation"):
            raise InputError(f"{self.name} has only the label set 'annotation', got {label_set!r}")
        cache_directory = get_cache_directory(cache)
        return self._read_manifest(*self._find_annotation(data, cache_directory), cache_directory)

    def read_behaviors(self, data: str | Path | None = None) -> dict[str, Classes]:
        """Return the behavior of each frame at `ANNOTATED_FPS`, by video. The videos are not needed."""
        _, annotation_path = self._find_annotation(data, get_cache_directory())
        return self._read_annotation(annotation_path, "behavelabels", len(BEHAVIOURS))

    def _find_annotation(self, data: str | Path | None, cache_directory: Path) -> tuple[list[Path], Path]:
        """Return the dataset's directories and the path of its annotation file."""
        root = self.prepare_root(get_data_directory(data), cache_directory)
        directory_names = DIRECTORY_NAME.lower(), self.name
        named_roots = [path for path in iterate_subdirectories(root) if path.name.lower() in directory_names]
        for dataset_root in (*named_roots, root):
            directories = list(iterate_subdirectories(dataset_root))
            if annotation_path := _find_first_file(directories, ANNOTATION_FILE):
                return directories, annotation_path
        raise self.create_not_found_error(root)

    def _read_manifest(self, directories: list[Path], annotation_path: Path, cache_directory: Path) -> CrowdManifest:
        video_directories = self._rank_video_directories(directories)
        behaviors = self._read_annotation(annotation_path, "behavelabels", len(BEHAVIOURS))
        emotions = self._read_annotation(annotation_path, "emotionlabels", len(EMOTIONS))
        detections_directory = next((path for path in directories if path.name.lower() == "detections"), None)
        manifest = CrowdManifest(self.name, self.layout, self.groups, detections_directory)
        for name in track_progress(self.videos, f"Decoding {self.name}", "videos"):
            path = _find_first_file(video_directories, name + self.suffix)
            if path is None:
                manifest.split.exclude_video(name, "not found")
                continue
            with path.open("rb") as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()
            probe = open_feature_cache(cache_directory, digest)(PROBE_CACHE_KEY, partial(_probe_video, path))
            frame_count, lost_count, fps = probe.values.tolist()
            seconds = frame_count / fps if frame_count else 0
            annotated_seconds = len(behaviors[name]) / ANNOTATED_FPS
            if not frame_count or abs(seconds - annotated_seconds) > DURATION_TOLERANCE_SECONDS + 1 / fps:
                reason = f"{path} decodes to {seconds:.1f} s, but {annotated_seconds:.1f} s are annotated"
                manifest.split.exclude_video(name, reason)
                continue
            if lost_count:
                manifest.split.exclude_video(name, f"{path} is damaged: {lost_count:.0f} frames cannot be decoded")
                continue
            manifest.split.videos.append(VideoFileSource(name, (path,), int(frame_count), fps, is_gray=False))
            annotation_indices = np.round(np.arange(frame_count) / fps * ANNOTATED_FPS).astype(int)
            manifest.labels[name] = behaviors[name].take(annotation_indices, mode="clip")
            manifest.emotions[name] = emotions[name].take(annotation_indices, mode="clip")
            manifest.file_digests[name] = digest
        return manifest

    def _rank_video_directories(self, directories: list[Path]) -> list[Path]:
        """Return the directories that hold any of the videos, those with the most first."""
        file_names = {video + self.suffix for video in self.videos}
        video_counts = Counter(
            directory
            for directory in directories
            for path in list_visible_paths(directory)
            if path.name.lower() in file_names
        )
        return [directory for directory, _ in video_counts.most_common()]

    def _read_annotation(self, path: Path, variable: str, class_count: int) -> dict[str, Classes]:
        """Return class indices by video. The file counts classes from 1, and has 0 for an unlabeled frame."""
        cells = [cell.ravel() for cell in read_cells(path, variable)]
        if len(cells) != len(self.videos):
            raise InputError(f"{path}: `{variable}` labels {len(cells)} videos, but there are {len(self.videos)}")
        for cell in cells:
            if not (cell.size and cell.dtype.kind in "iuf" and np.isin(cell, range(class_count + 1)).all()):
                raise InputError(f"{path}: `{variable}` must hold a number from 0 to {class_count} for each frame")
        return {video: cell.astype(np.int64) - 1 for video, cell in zip(self.videos, cells, strict=True)}


def open_feature_cache(cache_directory: Path, file_digest: str) -> FeatureCache:
    """Return the feature cache of the video file with this SHA-256 digest."""
    return FeatureCache(cache_directory / "cues" / file_digest[:32])


def _find_first_file(directories: Sequence[Path], file_name: str) -> Path | None:
    return next(filter(None, (find_child_path(directory, file_name) for directory in directories)), None)


def _probe_video(path: Path) -> NDArray[np.float64]:
    """Return the decoded frame count, the lost frame count and the frame rate. All are 0 for an unreadable file."""
    reader = VideoFileReader(path.stem, (path,))
    try:
        fps = reader.require_fps()
        lost_counts = [frame.dropped_frame_count for frame in reader.read_frames(fps)]
    except InputError:
        return np.zeros(3)
    return np.array([len(lost_counts), sum(lost_counts), fps], np.float64)
