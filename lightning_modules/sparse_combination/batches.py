"""The batch sequence of a sparse-combination training run."""

import math

import numpy as np
import torch

from vadbench.lightning_modules.components.patch_sampling.sampler import Patches


class BlockBatches:
    """A sequence of minibatches, in shuffled passes over the blocks.

    Args:
        blocks: All training blocks.
        batch_size: Number of blocks in a minibatch. The last one of a pass may be smaller.
        batch_count: Number of minibatches.
        seed: Determines the order of a pass together with its index, so that a resumed run gets the same batches.
    """

    def __init__(self, blocks: Patches, batch_size: int, batch_count: int, seed: int) -> None:
        self.blocks = blocks
        self.batch_size = batch_size
        self.batch_count = batch_count
        self.seed = seed
        self.epoch = 0

    def set_epoch(self, epoch: int) -> None:
        """Select the batches of the zero-based `epoch`."""
        self.epoch = epoch

    def __len__(self) -> int:
        return self.batch_count

    def __getitem__(self, step: int) -> Patches:
        if step >= self.batch_count:
            raise IndexError(step)
        global_step = self.epoch * self.batch_count + step
        pass_index, batch_index = divmod(global_step, math.ceil(self.blocks.size / self.batch_size))
        permutation = np.random.default_rng([self.seed, pass_index]).permutation(self.blocks.size)
        start = batch_index * self.batch_size
        block_indices = torch.from_numpy(permutation[start : start + self.batch_size])
        return self.blocks.select_subset(block_indices)
