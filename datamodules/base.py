"""The base DataModule: its options, its loaders and its entry in a checkpoint."""

import copy
import logging
import warnings
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Literal, Self

import pytorch_lightning as pl
import torch
from torch.utils.data import DataLoader

from vadbench.datamodules import method_loaders
from vadbench.datamodules.clip_dataset import ClipCollator, ClipDataset, convert_frames
from vadbench.datamodules.clip_options import TRANSFORM_KEY, ClipOptions
from vadbench.datamodules.clip_transforms import ClipTransform, remove_random_steps
from vadbench.datamodules.resumable_loader import WORKER_START_METHOD
from vadbench.datamodules.types import BatchProvider, Task
from vadbench.errors import InputError

type SplitName = Literal["train", "val", "test"]

SPLITS_BY_STAGE: dict[str | None, tuple[SplitName, ...]] = {
    None: ("train", "val", "test"),
    "fit": ("train", "val"),
    "validate": ("val",),
    "test": ("test",),
    "predict": ("test",),
}
logger = logging.getLogger("vadbench")


class VideoDataModule(pl.LightningDataModule, ABC):
    """Training, validation and test videos, served as `ClipBatch`es unless the module has its own samples.

    The constructor reads no file. Data is loaded by `prepare_data` and `setup`, or else on first use.

    Args:
        clip_options: The options of the clips and their batches.
        transform: Applied to each clip, float32 [time, channels, height, width]. Its random steps are applied only
            in training, and its other steps in all loaders.
    """

    task: Task
    clip_options: ClipOptions
    default_image_size: tuple[int, int] | None = None  # replaces `image_size=None`

    def __init__(self, clip_options: ClipOptions, transform: ClipTransform | None) -> None:
        super().__init__()
        self.transform = transform
        self._set_options(clip_options)

    @property
    @abstractmethod
    def train_videos(self) -> Sequence[Any]:
        """The training videos, without those that are held out for validation."""

    @property
    @abstractmethod
    def val_videos(self) -> Sequence[Any]:
        """The held-out training videos. There are none if `val_fraction` is 0."""

    @property
    @abstractmethod
    def test_videos(self) -> Sequence[Any]:
        """The test videos, without their labels."""

    @abstractmethod
    def _count_source_channels(self) -> int:
        """Return 1 for a grayscale dataset and 3 for a color one."""

    @abstractmethod
    def create_clip_dataset(self, split: SplitName) -> ClipDataset:
        """Return the clips of a split. Frames that are missing from the cache are written to it first."""

    @property
    def channel_count(self) -> int:
        """The number of channels of the clips."""
        return self.clip_options.channels or self._count_source_channels()

    @property
    def resolved_clip_options(self) -> ClipOptions:
        """The options with `channels` set, which describe the model's input without reference to the dataset."""
        return self.clip_options.model_copy(update={"channels": self.channel_count})

    @property
    def batch_size(self) -> int:
        """The batch size. It is assignable, as Lightning's `Tuner.scale_batch_size` requires."""
        return self.clip_options.batch_size

    @batch_size.setter
    def batch_size(self, batch_size: int) -> None:
        self.clip_options = ClipOptions.from_arguments(**self.clip_options.model_dump() | {"batch_size": batch_size})

    def with_options(self, clip_options: ClipOptions) -> Self:
        """Return a DataModule with other options, which shares this one's loaded data."""
        datamodule = copy.copy(self)
        datamodule._set_options(clip_options)
        return datamodule

    def _set_options(self, clip_options: ClipOptions) -> None:
        image_size = clip_options.image_size or self.default_image_size
        self.clip_options = clip_options.model_copy(update={"image_size": image_size})

    def __getstate__(self) -> dict[str, Any]:
        """Omit the trainer from copies and pickles."""
        return vars(self) | {"trainer": None}

    def setup(self, stage: str | None = None) -> None:
        """Cache the frames of the clips that `stage` uses. A module with its own samples does not need them."""
        if stage == "validate" and not self.clip_options.val_fraction:
            raise InputError("there are no validation videos; pass val_fraction > 0 to the DataModule")
        if not isinstance(self._module, BatchProvider):
            for split in SPLITS_BY_STAGE[stage]:
                self.create_clip_dataset(split)

    def train_dataloader(self) -> DataLoader[Any]:
        """Return the module's own training batches, or else shuffled clips."""
        if (loader := method_loaders.create_train_loader(self, self._module)) is not None:
            if self.transform is not None:
                logger.warning("%s samples its own batches, so `transform` is not applied", type(self._module).__name__)
            return loader
        dataset = self.create_clip_dataset("train")
        if not len(dataset):
            raise InputError(f"the training videos have no clip of clip_length={self.clip_options.clip_length} frames")
        if self._create_evaluation_transform() and isinstance(self._module, BatchProvider):
            raise InputError(
                f"{type(self._module).__name__} scores whole videos, to which `transform` is not applied. "
                "Move the transform's deterministic steps into the module"
            )
        return method_loaders.create_shuffled_loader(dataset, self, self._module, self._create_collator(self.transform))

    def val_dataloader(self) -> DataLoader[Any] | list[DataLoader[Any]]:
        """Return the validation loader. Without a split it is an empty list, for which Lightning skips validation."""
        if not self.clip_options.val_fraction:
            warnings.filterwarnings("ignore", "Total length of `list` across ranks is zero")
            return []
        loader = method_loaders.create_val_loader(self, self._module)
        return self._create_sequential_loader("val") if loader is None else loader

    def test_dataloader(self) -> DataLoader[Any]:
        """Return whole videos for a streaming method, or else all clips in video order."""
        loader = method_loaders.create_test_loader(self, self._module)
        return self._create_sequential_loader("test") if loader is None else loader

    def predict_dataloader(self) -> DataLoader[Any]:
        """Return the test loader."""
        return self.test_dataloader()

    def state_dict(self) -> dict[str, Any]:
        """Return the JSON values that describe the model's input. `read_clip_options` reads them from a checkpoint."""
        state = self.resolved_clip_options.model_dump(mode="json")
        if not isinstance(self._module, BatchProvider) and (transform := self._create_evaluation_transform()):
            state[TRANSFORM_KEY] = " ".join(repr(transform).split())
        return state

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Warn if a checkpoint's model was trained on other clips. The constructor's arguments stay in effect."""
        state = self.resolved_clip_options.model_dump(mode="json")
        for name in ("clip_length", "image_size", "channels"):
            if state_dict[name] != state[name]:
                logger.warning(
                    "The checkpoint has %s=%s, but the DataModule has %s", name, state_dict[name], state[name]
                )

    @property
    def _module(self) -> Any:
        return None if self.trainer is None else self.trainer.lightning_module

    def _create_sequential_loader(self, split: SplitName) -> DataLoader[Any]:
        return DataLoader(
            self.create_clip_dataset(split),
            batch_size=self.clip_options.batch_size,
            num_workers=self.clip_options.num_workers,
            collate_fn=self._create_collator(self._create_evaluation_transform()),
            pin_memory=self.trainer is not None and self.trainer.strategy.root_device.type == "cuda",
            multiprocessing_context=WORKER_START_METHOD if self.clip_options.num_workers else None,
            generator=torch.Generator(),  # otherwise each iteration would draw from the training's random state
        )

    def _create_collator(self, transform: ClipTransform | None) -> ClipCollator:
        # `self.log` infers the correct batch size from `frames`, but warns because `labels` is None.
        warnings.filterwarnings("ignore", "Trying to infer the `batch_size` from an ambiguous collection")
        return ClipCollator(self.clip_options.image_size, self.channel_count, transform)

    def _create_evaluation_transform(self) -> ClipTransform | None:
        if self.transform is None:
            return None
        frames = self.create_clip_dataset("train")[0].frames
        clip = convert_frames(frames, self.clip_options.image_size, self.channel_count)
        return remove_random_steps(self.transform, clip)
