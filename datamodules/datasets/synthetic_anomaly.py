"""The `synthetic` dataset: the generated walkway, written to the cache directory on first use."""

__lazy_modules__ = ["PIL", "vadbench.datamodules.datasets.synthetic_walkway"]

from functools import partial
from pathlib import Path

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray
from PIL import Image

from vadbench.datamodules.datasets.base import AnomalyDatasetSpec, replace_generated_directory
from vadbench.datamodules.datasets.frame_directories import find_split
from vadbench.datamodules.datasets.manifest import DatasetManifest, MaskReader
from vadbench.datamodules.datasets.synthetic_walkway import Anomaly, render_video
from vadbench.progress import track_progress

VERSION = 1  # increment it when the images change
MASKS_FILE = "masks.npz"
FPS = 10.0


class Synthetic(AnomalyDatasetSpec):
    """A generated anomaly dataset with masks.

    Args:
        seed: The seed of the scene and its videos.
        train_videos: The number of training videos.
        test_videos: The number of test videos, each with one anomaly.
        length: The frame count of each video.
    """

    name = "synthetic"

    def __init__(self, seed: int = 0, train_videos: int = 10, test_videos: int = 12, length: int = 120) -> None:
        self.seed = seed
        self.key = f"v{VERSION}-seed{seed}-{train_videos}-{test_videos}-{length}"
        self.train = {f"Train{number:03d}": length for number in range(1, train_videos + 1)}
        self.test = {f"Test{number:03d}": length for number in range(1, test_videos + 1)}

    def describe_layout(self) -> str:
        return f"  Train/Train001/000.png\n  Test/Test001/000.png\n  {MASKS_FILE}"

    def prepare_root(self, data_directory: Path, cache_directory: Path) -> Path:
        directory = cache_directory / self.name / self.key
        directory.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(directory.with_suffix(".lock")):
            manifest = self.read_manifest(directory, None, cache_directory)
            if manifest is None or manifest.missing:
                with replace_generated_directory(directory, MASKS_FILE) as staging_directory:
                    self._generate_files(staging_directory)
        return directory

    def read_manifest(self, directory: Path, label_set: str | None, cache_directory: Path) -> DatasetManifest | None:
        try:
            with np.load(directory / MASKS_FILE) as arrays:
                labels = {name: arrays[f"{name}_labels"] for name in self.test}
        except Exception:  # the file is missing or corrupt, so `prepare_root` generates it again
            return None
        train = find_split(directory / "Train", self.train, first_number=0, fps=FPS, is_gray=True)
        test = find_split(directory / "Test", self.test, first_number=0, fps=FPS, is_gray=True)
        masks: dict[str, MaskReader] = {name: partial(_read_masks, directory, name) for name in self.test}
        return DatasetManifest(self.name, "generated", train, test, labels, "masks", masks)

    def _generate_files(self, directory: Path) -> None:
        anomalies: list[Anomaly] = ["speed", "direction", "shape"]
        ground_truth: dict[str, NDArray[np.bool_]] = {}
        videos = track_progress((self.train | self.test).items(), "Generating the walkway", "videos")
        for video_index, (name, length) in enumerate(videos):
            anomaly = anomalies[(video_index - len(self.train)) % len(anomalies)] if name in self.test else None
            frames, masks = render_video(self.seed, video_index, length, anomaly)
            video_directory = directory / ("Test" if anomaly else "Train") / name
            video_directory.mkdir(parents=True)
            for frame_index, frame in enumerate(frames):
                Image.fromarray(frame[..., 0]).save(video_directory / f"{frame_index:03d}.png", compress_level=1)
            if anomaly:
                ground_truth |= {name: masks, f"{name}_labels": np.asarray(masks.any(axis=(1, 2)))}
        np.savez_compressed(directory / MASKS_FILE, allow_pickle=False, **ground_truth)


def _read_masks(directory: Path, name: str) -> NDArray[np.bool_]:
    with np.load(directory / MASKS_FILE) as arrays:
        return arrays[name]
