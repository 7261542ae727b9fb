"""A DataLoader whose batches depend only on a seed, the epoch and the batch index."""

import random
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from pytorch_lightning.trainer.states import RunningStage
from pytorch_lightning.utilities.seed import isolate_rng
from torch.utils.data import DataLoader, Dataset, IterableDataset

# Forked workers share the memory-mapped videos and start at once. Other start methods pickle the dataset.
WORKER_START_METHOD = "fork" if sys.platform == "linux" else None


class ResumableLoader(DataLoader[Any]):
    """A DataLoader that continues at the Trainer's batch index when a run is resumed.

    The order of the samples and their random transforms depend neither on the number of workers nor on earlier
    batches. Under DDP, Lightning replaces the sampler as it does for any DataLoader. A dataset that has a `set_epoch`
    method is told each epoch. The samples of an `IterableDataset` are not seeded.

    Args:
        dataset: The samples, or ready batches if `batch_size` is None.
        seed: The seed of the order and of the random transforms. A checkpoint restores it.
        trainer: The Trainer that provides the epoch and the batch index. Without one, each iteration is a new epoch.
        **options: The other arguments of `DataLoader`.
    """

    def __init__(self, dataset: Any, *, seed: int, trainer: pl.Trainer | None, **options: Any) -> None:
        super().__init__(dataset, **options)
        self.seed = seed
        self.trainer = trainer
        self._iteration_count = 0

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        # A generator, because Lightning may call iter() before it has restored the position from a checkpoint.
        epoch, start_index = self._get_position()
        self._iteration_count += 1
        if hasattr(self.dataset, "set_epoch"):
            self.dataset.set_epoch(epoch)
        if isinstance(self.dataset, IterableDataset):
            yield from islice(super().__iter__(), start_index, None)
            return
        with _seed_temporarily(self.seed, epoch):
            batch_keys = list(self.sampler if self.batch_sampler is None else self.batch_sampler)
        rank = self.trainer.global_rank if self.trainer else 0
        requests = [((self.seed, epoch, rank, index + 1), key) for index, key in enumerate(batch_keys)]
        yield from DataLoader(
            _SeededBatches(self.dataset, self.collate_fn, is_batched=self.batch_sampler is not None),
            batch_size=None,
            sampler=requests[start_index:],
            collate_fn=_return_unchanged,
            num_workers=self.num_workers,
            pin_memory=self.pin_memory,
            worker_init_fn=self.worker_init_fn,
            prefetch_factor=self.prefetch_factor,
            multiprocessing_context=(self.multiprocessing_context or WORKER_START_METHOD) if self.num_workers else None,
            generator=torch.Generator(),  # otherwise each epoch would draw from the global generator
        )

    def _get_position(self) -> tuple[int, int]:
        """Return the epoch, and the index of the first batch to load."""
        if self.trainer is not None and self.trainer.state.stage in (
            RunningStage.SANITY_CHECKING,
            RunningStage.VALIDATING,
        ):
            return 0, 0  # validation losses are comparable only on equal samples
        if self.trainer is None or not self.trainer.training:
            return self._iteration_count, 0
        fit_loop = self.trainer.fit_loop
        is_train_loader = fit_loop._combined_loader is not None and self in fit_loop._combined_loader.flattened
        may_resume = is_train_loader and self._iteration_count == 0
        return self.trainer.current_epoch, fit_loop.epoch_loop.batch_progress.current.ready if may_resume else 0

    def state_dict(self) -> dict[str, int]:
        return {"seed": self.seed}

    def load_state_dict(self, state_dict: dict[str, int]) -> None:
        self.seed = state_dict["seed"]


class _SeededBatches(Dataset[Any]):
    """Loads the batch of a request, which is a pair of the seed components and the sampler's output."""

    def __init__(self, dataset: Any, collate_fn: Callable[[Any], Any], is_batched: bool) -> None:
        self.dataset = dataset
        self.collate_fn = collate_fn
        self.is_batched = is_batched

    def __getitem__(self, request: tuple[tuple[int, ...], Any]) -> Any:
        seed_components, key = request
        with _seed_temporarily(*seed_components):
            if not self.is_batched:
                return self.collate_fn(self.dataset[key])
            if hasattr(self.dataset, "__getitems__"):
                return self.collate_fn(self.dataset.__getitems__(key))
            return self.collate_fn([self.dataset[index] for index in key])


def _return_unchanged(batch: Any) -> Any:
    return batch


@contextmanager
def _seed_temporarily(*seed_components: int) -> Iterator[None]:
    """Seed the CPU generators of torch, NumPy and Python, and restore their states afterwards."""
    seed = int(np.random.SeedSequence(seed_components).generate_state(1)[0])
    with isolate_rng(include_cuda=False):
        torch.default_generator.manual_seed(seed)
        np.random.seed(seed)
        random.seed(seed)
        yield
