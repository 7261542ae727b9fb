"""UCSD Ped1 and Ped2 (Mahadevan, Li, Bhalodia and Vasconcelos, CVPR 2010)."""

from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from vadbench.datamodules.datasets.base import AnomalyDatasetSpec, Archive
from vadbench.datamodules.datasets.frame_directories import find_split, list_numbered_images
from vadbench.datamodules.datasets.layouts import (
    describe_repackaged_layout,
    has_repackaged_layout,
    read_repackaged_manifest,
)
from vadbench.datamodules.datasets.manifest import DatasetManifest, MaskReader
from vadbench.datamodules.formats import matlab
from vadbench.datamodules.video.sources import ImageSequenceSource, VideoSource
from vadbench.errors import InputError
from vadbench.filesystem import find_child_path

FPS = 10.0


class UCSD(AnomalyDatasetSpec):
    archives = (
        Archive(
            "http://www.svcl.ucsd.edu/projects/anomaly/UCSD_Anomaly_Dataset.tar.gz",
            "2329af326951f5097fdd114c50e853957d3e569493a49d22fc082a9fd791915b",
        ),
    )

    def __init__(self, short_name: str, train_lengths: Sequence[int], test_lengths: Sequence[int]) -> None:
        self.name = f"ucsd-{short_name}"
        self.short_name = short_name
        self.scene = f"UCSD{short_name}"
        self.train = {f"Train{number:03d}": length for number, length in enumerate(train_lengths, 1)}
        self.test = {f"Test{number:03d}": length for number, length in enumerate(test_lengths, 1)}

    def describe_layout(self) -> str:
        return (
            f"  UCSD_Anomaly_Dataset.v1p2/{self.scene}/Train/Train001/001.tif\n"
            f"  UCSD_Anomaly_Dataset.v1p2/{self.scene}/Test/Test001/001.tif\n"
            f"  UCSD_Anomaly_Dataset.v1p2/{self.scene}/Test/{self.scene}.m\n"
            f"or, repackaged:\n{describe_repackaged_layout(self.short_name)}"
        )

    def read_manifest(self, directory: Path, label_set: str | None, cache_directory: Path) -> DatasetManifest | None:
        test_directory = find_child_path(directory, "Test")
        label_path = find_child_path(test_directory, f"{self.scene}.m")
        if label_path:
            return self._read_official(directory, label_path)
        if test_directory and directory.name.lower() == self.scene.lower():
            raise InputError(f"the frame labels are missing: {test_directory / self.scene}.m")
        if has_repackaged_layout(directory, self.short_name):
            return read_repackaged_manifest(
                directory, self.name, self.short_name, self.train, self.test, FPS, is_gray=True
            )
        return None

    def describe_label_files(self) -> str:
        return f"{self.scene}.m or {self.short_name}.mat"

    def read_labels(self, directory: Path, label_set: str | None, cache_directory: Path) -> DatasetManifest | None:
        create_manifest = partial(DatasetManifest.from_labels, self.name, train_frame_counts=self.train)
        script_name = f"{self.scene}.m"
        if label_path := find_child_path(directory, "Test", script_name) or find_child_path(directory, script_name):
            manifest = create_manifest(matlab.read_script(label_path, self.test), "intervals")
            manifest.masks = _find_masks(label_path.parent, manifest.test.videos)
            return manifest
        if label_path := find_child_path(directory, f"{self.short_name}.mat"):
            return create_manifest(matlab.read_mat(label_path, self.test), "intervals", layout="repackaged")
        return None

    def _read_official(self, directory: Path, label_path: Path) -> DatasetManifest:
        # Frame labels never come from the masks: 26 of Ped1's 36 test videos have none.
        all_labels = matlab.read_script(label_path, self.test)
        train = find_split(find_child_path(directory, "Train"), self.train, first_number=1, fps=FPS, is_gray=True)
        test = find_split(label_path.parent, self.test, first_number=1, fps=FPS, is_gray=True)
        masks = _find_masks(label_path.parent, test.videos)
        labels = {video.name: all_labels[video.name] for video in test.videos}
        return DatasetManifest(self.name, "official", train, test, labels, "intervals", masks)


def _find_masks(test_directory: Path, videos: Iterable[VideoSource]) -> dict[str, MaskReader]:
    masks: dict[str, MaskReader] = {}
    for video in videos:
        paths = tuple(path for _, path in list_numbered_images(find_child_path(test_directory, f"{video.name}_gt")))
        if len(paths) == video.length:
            masks[video.name] = partial(
                _read_masks, ImageSequenceSource(video.name, paths, len(paths), FPS, is_gray=True)
            )
    return masks


def _read_masks(source: ImageSequenceSource) -> NDArray[np.bool_]:
    return np.stack([mask[..., 0] > 0 for mask in source.read()])


PED1 = UCSD("ped1", [200] * 34, [200] * 36)
PED2 = UCSD(
    "ped2",
    [120, 150, 150, 180, 180, 150, 150, 120, 180, 180, 180, 180, 180, 150, 150, 150],
    [180, 180, 150, 180, 150, 180, 180, 180, 120, 150, 180, 180],
)
