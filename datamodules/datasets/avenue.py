"""CUHK Avenue (Lu, Shi and Jia, ICCV 2013), with the two sets of frame labels that are in use."""

import functools
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from vadbench.datamodules.datasets.base import AnomalyDatasetSpec, Archive
from vadbench.datamodules.datasets.layouts import (
    describe_repackaged_layout,
    has_repackaged_layout,
    read_repackaged_manifest,
)
from vadbench.datamodules.datasets.manifest import DatasetManifest, Labels, MaskReader, Split
from vadbench.datamodules.feature_cache import FeatureCache
from vadbench.datamodules.formats import matlab
from vadbench.datamodules.video.sources import VideoFileSource
from vadbench.errors import InputError
from vadbench.filesystem import find_child_path, get_file_fingerprints, list_visible_paths

FPS = 25.0
SITE_URL = "http://www.cse.cuhk.edu.hk/leojia/projects/detectabnormal"
TRAIN_LENGTHS = "1364 1511 1487 1511 815 1511 1099 1017 1391 1223 781 145 366 510 353 244"
TEST_LENGTHS = "1439 1211 923 947 1007 1283 605 36 1175 841 472 1271 549 507 1001 740 426 294 248 273 76"


class Avenue(AnomalyDatasetSpec):
    """CUHK Avenue. `train_lengths` and `test_lengths` are the videos' frame counts, separated by spaces."""

    name = "avenue"
    label_sets = ("masks", "intervals")
    archives = (
        Archive(f"{SITE_URL}/Avenue_Dataset.zip", "fc9cb8432a11ca79c18aa180c72524011411b69d3b0ff27c8816e41c0de61531"),
        Archive(
            f"{SITE_URL}/ground_truth_demo.zip",
            "60fec1728ec8f73a58aad3aeb5729d70a805a47e0b8eb4bf91ab67ef06386d77",
        ),
    )

    def __init__(self, train_lengths: str = TRAIN_LENGTHS, test_lengths: str = TEST_LENGTHS) -> None:
        self.train = _parse_frame_counts(train_lengths)
        self.test = _parse_frame_counts(test_lengths)

    def describe_layout(self) -> str:
        return (
            "  Avenue Dataset/training_videos/01.avi\n  Avenue Dataset/testing_videos/01.avi\n"
            "  ground_truth_demo/testing_label_mask/1_label.mat\n"
            f"or, repackaged:\n{describe_repackaged_layout(self.name)}"
        )

    def read_manifest(self, directory: Path, label_set: str | None, cache_directory: Path) -> DatasetManifest | None:
        if find_child_path(directory, "testing_videos"):
            train = _find_videos(find_child_path(directory, "training_videos"), self.train)
            test = _find_videos(find_child_path(directory, "testing_videos"), self.test)
            manifest = DatasetManifest(self.name, "official", train, test, {}, "intervals")
            if label_set == "intervals":
                manifest.labels = self._read_interval_labels(directory, test)
        elif has_repackaged_layout(directory, self.name):
            manifest = read_repackaged_manifest(
                directory, self.name, self.name, self.train, self.test, FPS, is_gray=False
            )
        else:
            return None
        if label_set != "intervals":
            _add_mask_labels(manifest, _find_mask_directory(directory), cache_directory)
        return manifest

    def describe_label_files(self) -> str:
        return "the masks 1_label.mat, 2_label.mat and so on, or avenue.mat with --labels intervals"

    def read_labels(self, directory: Path, label_set: str | None, cache_directory: Path) -> DatasetManifest | None:
        if label_set == "intervals":
            label_path = find_child_path(directory, "avenue.mat")
            if label_path is None:
                return None
            layout = "repackaged" if has_repackaged_layout(directory, self.name) else "official"
            labels = matlab.read_mat(label_path, self.test)
            return DatasetManifest.from_labels(
                self.name, labels, label_set, train_frame_counts=self.train, layout=layout
            )
        mask_names = {f"{int(video)}_label.mat" for video in self.test}
        if not any(path.name.lower() in mask_names for path in list_visible_paths(directory)):
            return None
        train, test = Split.from_frame_counts(self.train), Split.from_frame_counts(self.test)
        manifest = DatasetManifest(self.name, "official", train, test, {}, "masks")
        _add_mask_labels(manifest, directory, cache_directory)
        manifest.unlabeled_frame_counts = {
            name: count for name, count in self.test.items() if name not in manifest.labels
        }
        return manifest

    def _read_interval_labels(self, directory: Path, test: Split) -> Labels:
        label_path = find_child_path(directory, "avenue.mat") or find_child_path(directory.parent, "avenue.mat")
        if label_path is None:
            raise InputError(f"interval labels need {directory / 'avenue.mat'}, which the official download lacks")
        labels = matlab.read_mat(label_path, self.test)
        return {video.name: labels[video.name] for video in test.videos}


def _parse_frame_counts(text: str) -> dict[str, int]:
    return {f"{number:02d}": int(frame_count) for number, frame_count in enumerate(text.split(), 1)}


def _find_videos(parent: Path | None, lengths: Mapping[str, int]) -> Split:
    split = Split()
    for name, length in lengths.items():
        if path := find_child_path(parent, f"{name}.avi"):
            split.videos.append(VideoFileSource(name, (path,), length, FPS, is_gray=False))
        else:
            split.exclude_video(name, "not found")
    return split


def _find_mask_directory(directory: Path) -> Path:
    candidates = (
        find_child_path(parent, "ground_truth_demo", "testing_label_mask") for parent in (directory, directory.parent)
    )
    mask_directory = next(filter(None, candidates), None)
    if mask_directory is None:
        raise InputError(
            f"Avenue's masks are missing: {directory.parent / 'ground_truth_demo' / 'testing_label_mask'}. "
            "Add them, or use the labels of avenue.mat with --labels intervals"
        )
    return mask_directory


def _add_mask_labels(manifest: DatasetManifest, mask_directory: Path, cache_directory: Path) -> None:
    cache = FeatureCache(cache_directory / "cues" / "labels")
    manifest.labels = {}
    manifest.label_set = "masks"
    for video in manifest.test.videos:
        name = f"{int(video.name)}_label.mat"
        if path := find_child_path(mask_directory, name):
            reader: MaskReader = functools.partial(_read_masks, path, video.length)
            manifest.masks[video.name] = reader
            manifest.labels[video.name] = _compute_frame_labels(
                reader, [get_file_fingerprints([path]), video.length], cache
            )
        else:
            manifest.test.exclude_video(video.name, f"{mask_directory / name} not found")


def _compute_frame_labels(read_masks: MaskReader, key: object, cache: FeatureCache) -> NDArray[np.bool_]:
    """Cached, because the masks decompress to gigabytes. Grading must also work with a read-only cache."""
    compute_labels = functools.cache(lambda: np.asarray(read_masks().any(axis=(1, 2))))
    try:
        return np.array(cache(key, compute_labels).values)
    except OSError:
        return compute_labels()


def _read_masks(path: Path, length: int) -> NDArray[np.bool_]:
    cells = matlab.read_cells(path, "volLabel")
    if len(cells) != length:
        raise InputError(f"{path} holds {len(cells)} masks, but its video has {length} frames")
    masks = np.empty((length, *cells[0].shape), bool)
    for frame_index in reversed(range(length)):
        cell = cells.pop()  # frees each mask as it is copied
        if cell.ndim != 2 or cell.shape != masks.shape[1:]:
            raise InputError(f"{path}: mask {frame_index + 1} is not an image of the same size as the first")
        masks[frame_index] = cell
    return masks


AVENUE = Avenue()
