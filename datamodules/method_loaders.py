"""The loaders of a module that samples its own batches or scores whole videos, and the shuffled training loader."""

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, cast

import pytorch_lightning as pl
import torch
from torch.utils.data import DataLoader, Dataset, DistributedSampler, IterableDataset

from vadbench.datamodules.resumable_loader import ResumableLoader
from vadbench.datamodules.types import BatchProvider
from vadbench.errors import InputError

if TYPE_CHECKING:
    from vadbench.datamodules.base import VideoDataModule

MAX_VALIDATION_BATCH_COUNT = 20  # of ready batches, whose number is otherwise that of the training steps


def create_train_loader(data: "VideoDataModule", module: pl.LightningModule | None) -> DataLoader[Any] | None:
    """Return a loader of the module's `training_batches`, or None if the module trains on the standard clips."""
    if module is None or not hasattr(module, "training_batches"):
        return None
    if isinstance(module, BatchProvider) and module.task != data.task:
        raise InputError(f"this dataset is for the {data.task} task, the method for {module.task}")
    batches = cast(BatchProvider, module).training_batches(data.train_videos)
    if batches is None:
        return None
    if isinstance(batches, DataLoader):
        return _convert_loader(batches, data, module)
    if isinstance(batches, Dataset):
        return create_shuffled_loader(batches, data, module)
    return _create_loader(batches, data, module, batch_size=None, sampler=_ReplicatedSampler(len(batches)))


def create_val_loader(data: "VideoDataModule", module: pl.LightningModule | None) -> DataLoader[Any] | None:
    """Return the validation loader of a method, or None if the module validates on the standard clips.

    A method with its own `validation_step` gets its `training_batches` of the validation videos, and of ready batches
    always the same ones. Any other method gets the whole videos.
    """
    if not hasattr(module, "training_batches") or not data.val_videos:
        return None
    if isinstance(module, BatchProvider) and not module.has_validation_step:
        return _create_video_loader(data.val_videos)
    batches: Any = cast(BatchProvider, module).training_batches(data.val_videos)
    if batches is None:
        return None
    if isinstance(batches, DataLoader):
        if batches.batch_sampler is not None or isinstance(batches.dataset, IterableDataset):
            return batches
        batches = batches.dataset
    elif isinstance(batches, Dataset):
        return _create_loader(batches, data, module, batch_size=data.clip_options.batch_size)
    sampler = _ReplicatedSampler(min(len(batches), MAX_VALIDATION_BATCH_COUNT))
    loaded_batches: Any = [batches[index] for index in sampler]
    return DataLoader(loaded_batches, batch_size=None, sampler=sampler)


def create_test_loader(data: "VideoDataModule", module: pl.LightningModule | None) -> DataLoader[Any] | None:
    """Return a loader of whole test videos for a method, or None if the module scores the standard clips."""
    return _create_video_loader(data.test_videos) if isinstance(module, BatchProvider) else None


def create_shuffled_loader(
    dataset: Dataset[Any],
    data: "VideoDataModule",
    module: pl.LightningModule | None,
    collate_fn: Callable[[Any], Any] | None = None,
) -> DataLoader[Any]:
    """Return a training loader of `dataset` with the batch size and workers of `data`.

    Its order is a function of the epoch and of a method's `draw_seed`, or else of torch's global seed.
    """
    shuffle = not isinstance(dataset, IterableDataset)
    batch_size = data.clip_options.batch_size
    return _create_loader(dataset, data, module, batch_size=batch_size, shuffle=shuffle, collate_fn=collate_fn)


def _convert_loader(loader: DataLoader[Any], data: "VideoDataModule", module: pl.LightningModule) -> DataLoader[Any]:
    """Return a resumable loader with the samples of `loader`, and with its workers if it has any."""
    options: dict[str, Any] = {"collate_fn": loader.collate_fn, "worker_init_fn": loader.worker_init_fn}
    if loader.num_workers:
        worker_option_names = "num_workers", "prefetch_factor", "multiprocessing_context"
        options |= {name: getattr(loader, name) for name in worker_option_names}
    if loader.batch_size is None and loader.batch_sampler is not None:
        options["batch_sampler"] = loader.batch_sampler
    else:
        sampler = None if isinstance(loader.dataset, IterableDataset) else loader.sampler
        options |= {"batch_size": loader.batch_size, "drop_last": loader.drop_last, "sampler": sampler}
    return _create_loader(loader.dataset, data, module, **options)


def _create_loader(
    dataset: Any, data: "VideoDataModule", module: pl.LightningModule | None, **options: Any
) -> DataLoader[Any]:
    """Return a `ResumableLoader`. `options` override the defaults that follow from `data` and `module`."""
    # A list is already loaded, and each worker would yield all samples of an IterableDataset.
    can_use_workers = not isinstance(dataset, list | IterableDataset)
    default_options: dict[str, Any] = {
        "seed": module.draw_seed if isinstance(module, BatchProvider) else torch.initial_seed(),
        "trainer": None if module is None else module._trainer,
        "num_workers": data.clip_options.num_workers if can_use_workers else 0,
        "pin_memory": data.trainer is not None and data.trainer.strategy.root_device.type == "cuda",
    }
    return ResumableLoader(dataset, **default_options | options)


def _create_video_loader(videos: Sequence[Any]) -> DataLoader[Any]:
    dataset: Any = videos
    return DataLoader(dataset, batch_size=None, sampler=_ReplicatedSampler(len(videos)))


class _ReplicatedSampler(DistributedSampler[int]):
    """Gives every DDP process all indices in order. Lightning replaces any sampler but a `DistributedSampler`."""

    def __init__(self, index_count: int) -> None:
        self.index_count = index_count

    def __len__(self) -> int:
        return self.index_count

    def __iter__(self) -> Iterator[int]:
        return iter(range(self.index_count))
