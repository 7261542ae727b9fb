"""ShanghaiTech Campus (Luo, Liu and Gao, ICCV 2017): 13 scenes, of which the first 12 have test videos."""

import logging
import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from vadbench.datamodules.datasets.base import AnomalyDatasetSpec
from vadbench.datamodules.datasets.frame_directories import describe_numbering_error, list_numbered_images
from vadbench.datamodules.datasets.manifest import DatasetManifest, Labels, MaskReader, Split
from vadbench.datamodules.jpeg_cache import JpegSource
from vadbench.datamodules.lazy_array import LazyArray
from vadbench.datamodules.types import Frame
from vadbench.datamodules.video.reader import VideoFileReader
from vadbench.datamodules.video.sources import DamageCallback, ImageSequenceSource, VideoSource, log_replaced_frame
from vadbench.errors import InputError
from vadbench.filesystem import find_child_path, list_visible_paths

FPS = 24.0
SITE_URL = "https://svip-lab.github.io/dataset/campus_dataset.html"
WORKING_FRAME_SIZE = 240, 428  # height and width: half of the source's
SCENES = tuple(f"{number:02d}" for number in range(1, 14))
TRAINING_VIDEO_COUNT = 330
TRAINING_FILE_PATTERN = re.compile(r"\d\d_\d+\.avi", re.IGNORECASE)
MAX_UNDECODED_FRAME_COUNT = 3  # of a training video's packets
TEST_NUMBERS_BY_SCENE = {
    "01": "14 15 16 25 26 27 28 29 30 51 52 53 54 55 56 63 64 73 76 129 130 131 132 133 134 135 136 138 139 140 141 "
    "162 163 177",
    "02": "128 161 164",
    "03": "31 32 33 35 36 39 41 59 60 61",
    "04": "1 3 4 10 11 12 13 46 50",
    "05": "17 18 19 20 21 22 23 24",
    "06": "144 145 147 150 153 155",
    "07": "5 6 7 8 9 47 48 49",
    "08": "44 58 77 78 79 80 156 157 158 159 178 179",
    "09": "57",
    "10": "37 38 42 74 75",
    "11": "176",
    "12": "142 143 148 149 151 152 154 173 174 175",
}
TEST_NAMES = tuple(
    f"{scene}_{int(number):04d}" for scene, numbers in TEST_NUMBERS_BY_SCENE.items() for number in numbers.split()
)
logger = logging.getLogger("vadbench")


class ShanghaiTech(AnomalyDatasetSpec):
    """ShanghaiTech Campus.

    Args:
        frame_size: The working height and width, at which videos are cached and scored.
        training_video_count: The number of training videos of a complete copy.
        test_names: The test videos of a complete copy.
    """

    name = "shanghaitech"

    def __init__(
        self,
        frame_size: tuple[int, int] = WORKING_FRAME_SIZE,
        training_video_count: int = TRAINING_VIDEO_COUNT,
        test_names: Sequence[str] = TEST_NAMES,
    ) -> None:
        self.frame_size = frame_size
        self.training_video_count = training_video_count
        self.test_names = test_names

    def describe_layout(self) -> str:
        return (
            "  shanghaitech/training/videos/01_001.avi\n  shanghaitech/testing/frames/01_0014/000.jpg\n"
            "  shanghaitech/testing/test_frame_mask/01_0014.npy\n  shanghaitech/testing/test_pixel_mask/01_0014.npy"
        )

    def describe_manual_download(self, data_directory: Path) -> str:
        return (
            f"{self.name} cannot be downloaded automatically. Get its archive from the authors' page, {SITE_URL}, "
            f"and extract it into {data_directory}:\n{self.describe_layout()}\n"
            f"Then run: vadbench data verify {self.name}"
        )

    def read_manifest(self, directory: Path, label_set: str | None, cache_directory: Path) -> DatasetManifest | None:
        testing_directory = find_child_path(directory, "testing")
        frame_directories = {
            path.name: path for path in list_visible_paths(find_child_path(testing_directory, "frames"))
        }
        if frame_directories.keys().isdisjoint(self.test_names):  # other datasets are repackaged in this layout
            return None
        labels = self.read_frame_labels(directory) or {}
        test = Split()
        for name in self.test_names:
            images = list_numbered_images(frame_directories.get(name))
            if not images:
                test.exclude_video(name, "not found")
            elif name not in labels:
                test.exclude_video(name, f"{directory / 'testing' / 'test_frame_mask' / name}.npy not found")
            elif message := describe_numbering_error([number for number, _ in images], 0, len(labels[name])):
                test.exclude_video(name, f"{frame_directories[name]} {message}")
            else:
                source = ImageSequenceSource(name, tuple(path for _, path in images), len(images), FPS, is_gray=False)
                test.videos.append(JpegSource.from_source(source, self.frame_size))
        labels = {video.name: labels[video.name] for video in test.videos}
        masks = _find_pixel_masks(find_child_path(testing_directory, "test_pixel_mask"), labels)
        train = self._find_training_videos(find_child_path(directory, "training", "videos"))
        return DatasetManifest(self.name, "official", train, test, labels, "masks", masks)

    def describe_label_files(self) -> str:
        return "test_frame_mask/01_0014.npy and so on"

    def read_labels(self, directory: Path, label_set: str | None, cache_directory: Path) -> DatasetManifest | None:
        labels = self.read_frame_labels(directory)
        if labels is None:
            return None
        manifest = DatasetManifest.from_labels(self.name, labels, "masks", expected_videos=self.test_names)
        mask_directory = find_child_path(find_child_path(directory, "testing") or directory, "test_pixel_mask")
        manifest.masks = _find_pixel_masks(mask_directory, labels)
        return manifest

    def read_frame_labels(self, directory: Path) -> Labels | None:
        """Return the labels in `directory`, its `test_frame_mask` or its `testing/test_frame_mask`, or else None."""
        label_directory = (
            directory
            if directory.name.lower() == "test_frame_mask"
            else find_child_path(find_child_path(directory, "testing") or directory, "test_frame_mask")
        )
        paths = {path.name: path for path in list_visible_paths(label_directory)}
        labels = {
            name: np.asarray(_open_array(paths[f"{name}.npy"], dimension_count=1) != 0)
            for name in self.test_names
            if f"{name}.npy" in paths
        }
        return labels or None

    def _find_training_videos(self, directory: Path | None) -> Split:
        """The authors publish no list of the training videos or their lengths, so only their number is checked."""
        paths = [path for path in list_visible_paths(directory) if TRAINING_FILE_PATTERN.fullmatch(path.name)]
        split = Split()
        for path in paths:
            try:
                length = VideoFileReader(path.stem, (path,)).estimate_frame_count()
            except InputError as error:
                split.exclude_video(path.stem, str(error))
                continue
            source = _TrainingVideoSource(path.stem, (path,), length, FPS, is_gray=False)
            split.videos.append(JpegSource.from_source(source, self.frame_size))
        if len(paths) != self.training_video_count:
            split.missing.append(f"count: {len(paths)} in training/videos, expected {self.training_video_count}")
        return split


class _TrainingVideoSource(VideoSource):
    """A video whose `length` is its packet count. If a few packets give no frame, the last frame is repeated."""

    def read(self, on_damage: DamageCallback = log_replaced_frame) -> Iterator[Frame]:
        frame_count = 0
        size = None
        reader = VideoFileReader(self.name, self.files, use_aspect_ratio=False)
        for timed_frame in islice(reader.read_frames(self.fps), self.length):
            size = size or timed_frame.size
            frame = timed_frame.to_array(size, gray=False)
            frame_count += 1
            yield frame
        if not frame_count or self.length - frame_count > MAX_UNDECODED_FRAME_COUNT:
            raise InputError(f"{self.files[0]} decodes to {frame_count} frames, but should have {self.length}")
        yield from [frame] * (self.length - frame_count)


class _PixelMasks(LazyArray):
    """bool [time, height, width]. The file is mapped for one frame at a time, so no page stays resident."""

    dtype = np.dtype(bool)

    def __init__(self, path: Path) -> None:
        super().__init__(_open_array(path, dimension_count=3).shape)
        self._path = path

    def read_frame(self, frame_index: int) -> NDArray[np.bool_]:
        return np.ascontiguousarray(np.load(self._path, mmap_mode="r")[frame_index] != 0)


def _find_pixel_masks(directory: Path | None, labels: Labels) -> dict[str, MaskReader]:
    """A video without a valid mask file keeps its frame labels, and is left out of localization."""
    masks = {}
    for path in list_visible_paths(directory):
        if path.suffix != ".npy" or path.stem not in labels:
            continue
        try:
            mask_count = len(_PixelMasks(path))
            if mask_count != len(labels[path.stem]):
                raise InputError(f"{path} has {mask_count} masks, but its video has {len(labels[path.stem])} frames")
        except InputError as error:
            logger.warning("%s; the video is left out of localisation", error)
        else:
            masks[path.stem] = cast(MaskReader, partial(_PixelMasks, path))
    return masks


def _open_array(path: Path, dimension_count: int) -> NDArray[Any]:
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except (ValueError, EOFError) as error:
        raise InputError(f"{path} is not a valid .npy file: {error}") from error
    if array.ndim != dimension_count or array.dtype.kind not in "biuf":
        raise InputError(f"{path} is {array.dtype} of shape {array.shape}, expected {dimension_count}-D numbers")
    return array


SHANGHAITECH = ShanghaiTech()
