"""The LightningDataModule that serves every crowd dataset."""

import copy
import hashlib
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Literal, Self

from vadbench.datamodules.base import SplitName, VideoDataModule
from vadbench.datamodules.clip_dataset import ClipDataset
from vadbench.datamodules.clip_options import DEFAULT_OPTIONS, ClipOptions
from vadbench.datamodules.clip_transforms import ClipTransform
from vadbench.datamodules.datasets.crowd_splits import (
    ClassLabels,
    CrowdManifest,
    Fold,
    parse_crowd_protocol,
    select_validation_labels,
)
from vadbench.datamodules.datasets.med import Med, open_feature_cache
from vadbench.datamodules.registry import get_dataset
from vadbench.datamodules.stores import BoxesByVideo, CrowdStore
from vadbench.datamodules.types import Classes, CrowdVideo, Task
from vadbench.datamodules.validation_split import split_labeled_videos
from vadbench.errors import InputError


class CrowdDataModule(VideoDataModule):
    """One fold of a protocol: labeled training videos, and test videos without behavior labels.

    Args:
        dataset: The name of a crowd dataset, or its specification.
        data: The directory in which the dataset is searched. Defaults to `VADBENCH_DATA` or `./data`.
        cache: The cache directory. Defaults to `VADBENCH_CACHE` or the user's cache directory.
        protocol: `held-out` splits the videos, and `paper` splits the labeled windows at random.
        fold: The fold number, from 1.
        seed: The seed of the `paper` split.
        train: Under `held-out`, the training videos, instead of `fold`. Defaults to the videos not in `test`.
        test: Under `held-out`, the test videos, instead of `fold`. Defaults to the videos not in `train`.
        allow_partial: Use the complete videos of an incomplete dataset instead of raising an error.
        boxes: A directory of MOTChallenge files. Defaults to the dataset's `detections` directory, if it has one.
        clip_length: The number of consecutive frames in a clip.
        image_size: The height and width that frames are resized to. Defaults to (72, 128).
        channels: 1 for grayscale or 3 for RGB. Defaults to the dataset's own channel count.
        batch_size: The number of clips in a batch of one process.
        num_workers: The number of loader processes.
        val_fraction: Under `held-out`, the fraction of the training videos that is held out for validation. Under
            `paper`, any value above 0 selects the validation windows of the 8:1:1 split.
        transform: Applied to each clip, float32 [time, channels, height, width]. Its random steps are applied only
            in training, and its other steps in all loaders.
    """

    task: Task = "classification"
    default_image_size = (72, 128)  # MED's frames take 1.2 GB of cache at this size, and 54 GB at their own

    def __init__(
        self,
        dataset: str | Med = "med",
        data: str | Path | None = None,
        cache: str | Path | None = None,
        protocol: str = "held-out",
        fold: int = 1,
        seed: int = 0,
        train: Sequence[str] | None = None,
        test: Sequence[str] | None = None,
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
        if not isinstance(dataset_spec, Med):
            raise InputError(f"{dataset_spec.name} is not a crowd dataset; use AnomalyDataModule")
        self._protocol = parse_crowd_protocol(protocol)
        if self._protocol == "paper" and not (train is None and test is None):
            raise InputError("the paper protocol splits windows, not videos: omit train and test")
        self._fold_number = fold
        self._seed = seed
        self._train_names = train
        self._test_names = test
        self._store = CrowdStore(dataset_spec, data, cache, allow_partial, boxes)
        self.cache = self._store.cache_directory

    def prepare_data(self) -> None:
        """Find and check the videos, and split them. Nothing is downloaded."""
        _ = self.fold

    @property
    def manifest(self) -> CrowdManifest:
        return self._store.manifest

    @property
    def boxes_directory(self) -> Path | None:
        return self._store.boxes_directory

    @property
    def boxes(self) -> BoxesByVideo:
        return self._store.boxes

    @cached_property
    def fold(self) -> Fold:
        """The fold. Under `held-out`, its `train` includes the validation videos."""
        train, test = self._train_names, self._test_names
        if train is None and test is None:
            folds = self.manifest.create_folds(self._protocol, self._seed)
            if not 1 <= self._fold_number <= len(folds):
                raise InputError(
                    f"the folds of {self._protocol} count from 1 to {len(folds)}, "
                    f"so there is no fold {self._fold_number}"
                )
            return folds[self._fold_number - 1]
        remaining_videos = [video for video in self.manifest.labels if video not in (train or test or ())]
        return self.manifest.create_held_out_fold(
            remaining_videos if train is None else train, remaining_videos if test is None else test
        )

    def with_fold(self, fold: Fold) -> Self:
        """Return a DataModule for another fold of the same data."""
        datamodule = copy.copy(self)
        datamodule.fold = fold
        return datamodule

    @property
    def train_videos(self) -> list[CrowdVideo]:
        return [self._create_video(name, labels) for name, labels in self._split_labels()["train"].items()]

    @property
    def val_videos(self) -> list[CrowdVideo]:
        """Under `paper` these are the training videos again, with only the validation windows labeled."""
        return [self._create_video(name, labels) for name, labels in self._split_labels()["val"].items()]

    @property
    def test_videos(self) -> list[CrowdVideo]:
        return [self._create_video(name, None) for name in self.fold.test]

    @property
    def pixel_digest(self) -> str:
        """A digest of the video files, because their frames are not cached at their native size."""
        return hashlib.sha256("".join(self.manifest.file_digests.values()).encode()).hexdigest()[:16]

    def create_clip_dataset(self, split: SplitName) -> ClipDataset:
        labels = None if split == "test" else self._split_labels()[split]
        sources = [self._store.sources[name] for name in (self.fold.test if labels is None else labels)]
        videos = self._store.load_resized_videos(
            [(source, source.read) for source in sources],
            self.clip_options.image_size or self.default_image_size,
            is_gray=self.channel_count == 1,
        )
        video_labels = None if labels is None else list(labels.values())
        return ClipDataset(videos, self.clip_options.clip_length, video_labels, pad_start=True)

    def _count_source_channels(self) -> int:
        return 3

    def _split_labels(self) -> dict[SplitName, ClassLabels]:
        val_fraction = self.clip_options.val_fraction
        if self.fold.protocol == "paper" and val_fraction:
            return {"train": self.fold.train, "val": select_validation_labels(self.manifest.labels, self.fold.seed)}
        train_labels, val_labels = split_labeled_videos(self.fold.train, val_fraction)
        return {"train": train_labels, "val": val_labels}

    def _create_video(self, name: str, behaviors: Classes | None) -> CrowdVideo:
        source = self._store.sources[name]
        feature_cache = open_feature_cache(self.cache, self.manifest.file_digests[name])
        emotions = self.manifest.emotions[name] if behaviors is not None or self.fold.protocol == "paper" else None
        return CrowdVideo(name, source.read, source.fps, feature_cache, self.boxes.get(name), emotions, behaviors)
