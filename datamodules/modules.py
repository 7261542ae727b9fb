"""The DataModules of the anomaly task."""

import copy
import hashlib
from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, Self

from vadbench.datamodules.base import SplitName, VideoDataModule
from vadbench.datamodules.cache import CachedVideo
from vadbench.datamodules.clip_dataset import ClipDataset
from vadbench.datamodules.clip_options import DEFAULT_OPTIONS, ClipOptions
from vadbench.datamodules.clip_transforms import ClipTransform
from vadbench.datamodules.datasets.base import AnomalyDatasetSpec
from vadbench.datamodules.datasets.manifest import DatasetManifest
from vadbench.datamodules.registry import get_dataset
from vadbench.datamodules.scenes import bind_module_to_scene, group_by_scene
from vadbench.datamodules.stores import AnomalyStore, BoxesByVideo
from vadbench.datamodules.types import Task, Video
from vadbench.datamodules.validation_split import select_validation_indices
from vadbench.errors import InputError


class _NormalVideosDataModule(VideoDataModule):
    """Divides normal videos into training and validation videos."""

    task: Task = "anomaly"

    @property
    @abstractmethod
    def _normal_videos(self) -> Sequence[Video]: ...

    @property
    def train_videos(self) -> list[Video]:
        videos = self._normal_videos
        val_indices = select_validation_indices(len(videos), self.clip_options.val_fraction)
        return [video for index, video in enumerate(videos) if index not in val_indices]

    @property
    def val_videos(self) -> list[Video]:
        videos = self._normal_videos
        return [videos[index] for index in select_validation_indices(len(videos), self.clip_options.val_fraction)]

    def _count_source_channels(self) -> int:
        """Compare the channels of each normal video's first, middle and last frame, since gray may be stored as RGB."""
        frames = (
            video.frames[frame_index]
            for video in self._normal_videos
            if len(video)
            for frame_index in (0, len(video) // 2, -1)
        )
        return 3 if any((frame[..., 1:] != frame[..., :1]).any() for frame in frames) else 1

    def create_clip_dataset(self, split: SplitName) -> ClipDataset:
        videos = getattr(self, f"{split}_videos")
        if self.clip_options.image_size is None and len(sizes := {video.frames.shape[1:3] for video in videos}) > 1:
            raise InputError(f"the {split} videos have different frame sizes, {sorted(sizes)}; set image_size")
        return ClipDataset(self._prepare_clip_videos(videos), self.clip_options.clip_length)

    def _prepare_clip_videos(self, videos: Sequence[Video]) -> Sequence[Video]:
        """Return the videos that clips are read from. The collator does any conversion that is not done here."""
        return videos


class TrainOnlyDataModule(_NormalVideosDataModule):
    """Normal videos to train and validate on, and none to test. The other arguments are `AnomalyDataModule`'s."""

    def __init__(
        self,
        videos: Sequence[Video],
        *,
        clip_length: int = DEFAULT_OPTIONS.clip_length,
        image_size: tuple[int, int] | None = None,
        channels: Literal[1, 3] | None = None,
        batch_size: int = DEFAULT_OPTIONS.batch_size,
        num_workers: int = DEFAULT_OPTIONS.num_workers,
        val_fraction: float = DEFAULT_OPTIONS.val_fraction,
        transform: ClipTransform | None = None,
    ) -> None:
        clip_options = ClipOptions.from_arguments(
            clip_length=clip_length,
            image_size=image_size,
            channels=channels,
            batch_size=batch_size,
            num_workers=num_workers,
            val_fraction=val_fraction,
        )
        super().__init__(clip_options, transform)
        self._videos = videos

    @property
    def _normal_videos(self) -> Sequence[Video]:
        return self._videos

    @property
    def test_videos(self) -> list[Video]:
        return []


class AnomalyDataModule(_NormalVideosDataModule):
    """Normal training videos and test videos. The test labels are in `manifest.labels`, and never in a batch.

    Args:
        dataset: The name of an anomaly dataset, the path of a labeled directory, or a dataset specification.
        data: The directory in which the dataset is searched. Defaults to `VADBENCH_DATA` or `./data`.
        cache: The cache directory. Defaults to `VADBENCH_CACHE` or the user's cache directory.
        labels: The label set, `intervals` or `masks`. Defaults to the dataset's first.
        allow_partial: Use the complete videos of an incomplete dataset instead of raising an error.
        boxes: A directory with a MOTChallenge file for each video, in it or in a subdirectory named for the dataset.
        clip_length: The number of consecutive frames in a clip.
        image_size: The height and width that frames are resized to. Defaults to their native size.
        channels: 1 for grayscale or 3 for RGB. Defaults to the dataset's own channel count.
        batch_size: The number of clips in a batch of one process.
        num_workers: The number of loader processes.
        val_fraction: The fraction of the training videos that is held out for validation.
        transform: Applied to each clip, float32 [time, channels, height, width]. Its random steps are applied only
            in training, and its other steps in all loaders.
    """

    def __init__(
        self,
        dataset: str | AnomalyDatasetSpec,
        data: str | Path | None = None,
        cache: str | Path | None = None,
        labels: str | None = None,
        allow_partial: bool = False,
        boxes: str | Path | None = None,
        *,
        clip_length: int = DEFAULT_OPTIONS.clip_length,
        image_size: tuple[int, int] | None = None,
        channels: Literal[1, 3] | None = None,
        batch_size: int = DEFAULT_OPTIONS.batch_size,
        num_workers: int = DEFAULT_OPTIONS.num_workers,
        val_fraction: float = DEFAULT_OPTIONS.val_fraction,
        transform: ClipTransform | None = None,
    ) -> None:
        clip_options = ClipOptions.from_arguments(
            clip_length=clip_length,
            image_size=image_size,
            channels=channels,
            batch_size=batch_size,
            num_workers=num_workers,
            val_fraction=val_fraction,
        )
        super().__init__(clip_options, transform)
        dataset_spec = get_dataset(dataset) if isinstance(dataset, str) else dataset
        if not isinstance(dataset_spec, AnomalyDatasetSpec):
            raise InputError(f"{dataset_spec.name} is not an anomaly dataset; use CrowdDataModule")
        self._store = AnomalyStore(dataset_spec, data, cache, labels, allow_partial, boxes)
        self.cache = self._store.cache_directory

    def validate_files(self) -> None:
        """Raise `InputError` if the dataset or its imported boxes are missing or incomplete."""
        _ = self._store.boxes

    def prepare_data(self) -> None:
        """Find the dataset and decode it into the cache. Nothing is downloaded."""
        self._bind_module(is_fitting=False)  # before minutes of decoding
        _ = self._store.cached

    def setup(self, stage: str | None = None) -> None:
        """Also raise `InputError` if a module that models one scene would get the videos of another."""
        self._bind_module(is_fitting=stage == "fit")
        super().setup(stage)

    def _bind_module(self, is_fitting: bool) -> None:
        bind_module_to_scene(self._module, self.manifest, is_fitting)

    @property
    def scenes(self) -> list[str]:
        """The scenes that have test videos, such as `01`. The list is empty for a single-scene dataset."""
        return list(group_by_scene(self.manifest.name, self.manifest.labels))

    def with_scene(self, scene: int | str) -> Self:
        """Return a DataModule with the videos and labels of one scene."""
        datamodule = copy.copy(self)
        datamodule._store = self._store.with_scene(str(scene).zfill(2))
        return datamodule

    @property
    def manifest(self) -> DatasetManifest:
        return self._store.manifest

    @property
    def train_boxes(self) -> BoxesByVideo:
        return self._store.boxes[0]

    @property
    def test_boxes(self) -> BoxesByVideo:
        return self._store.boxes[1]

    @property
    def cached(self) -> list[CachedVideo]:
        """The cache entries of the training and validation videos, then of the test videos."""
        return self._store.cached

    @property
    def _normal_videos(self) -> list[Video]:
        return [entry.video for entry in self.cached[: len(self.manifest.train.videos)]]

    @property
    def test_videos(self) -> list[Video]:
        return [entry.video for entry in self.cached[len(self.manifest.train.videos) :]]

    @property
    def pixel_digest(self) -> str:
        return hashlib.sha256("".join(entry.pixel_digest for entry in self.cached).encode()).hexdigest()[:16]

    def _prepare_clip_videos(self, videos: Sequence[Video]) -> Sequence[Video]:
        image_size = self.clip_options.image_size
        if image_size is None or all(video.frames.shape[1:3] == image_size for video in videos):
            return videos
        return self._store.resize_videos(videos, image_size, is_gray=self.channel_count == 1)
