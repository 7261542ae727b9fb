"""Randomly sampled training batches of cubes."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from vadbench.lightning_modules.components.cubes import Cubes, count_training_cubes


class CubeBatch(NamedTuple):
    """N cubes, with the fields of `CUBE_DTYPE` as tensors."""

    frames: Tensor  # uint8 [N, 8, 32, 32]
    flow: Tensor  # float16 [N, 6, 32, 32], in source pixels per frame
    center_y: Tensor  # [N], the box's vertical center as a fraction of the frame height

    @classmethod
    def from_cubes(cls, cubes: Cubes) -> Self:
        """Copy a structured array of cubes into contiguous tensors."""
        return cls(**{field: torch.from_numpy(cubes[field].copy()) for field in cls._fields})


class CubeBatches:
    """A sequence of batches, sampled uniformly with replacement. Each depends only on seed, epoch and index.

    Args:
        blocks: Arrays of cubes, which may be empty or memory-mapped.
        batch_count: Length of the sequence.
        batch_size: Number of cubes in a batch.
        seed: Seed of the sampling.

    Raises:
        InvalidValueError: If all blocks are empty.
    """

    def __init__(self, blocks: Sequence[Cubes], batch_count: int, batch_size: int, seed: int) -> None:
        self.blocks = blocks
        self.batch_count = batch_count
        self.batch_size = batch_size
        self.seed = seed
        self.epoch = 0
        self.block_offsets = np.cumsum([0, *map(len, blocks)])[:-1]
        self.cube_count = count_training_cubes(blocks)

    def set_epoch(self, epoch: int) -> None:
        """Select the batches of the zero-based `epoch`."""
        self.epoch = epoch

    def __len__(self) -> int:
        return self.batch_count

    def __getitem__(self, step: int) -> CubeBatch:
        if step >= self.batch_count:
            raise IndexError(step)
        rng = np.random.default_rng([self.seed, self.epoch * self.batch_count + step])
        cube_indices = np.sort(rng.integers(self.cube_count, size=self.batch_size))
        indices_by_block = np.split(cube_indices, cube_indices.searchsorted(self.block_offsets[1:]))
        sampled_cubes = [
            block[indices - offset]
            for block, indices, offset in zip(self.blocks, indices_by_block, self.block_offsets, strict=True)
            if len(indices) > 0
        ]
        return CubeBatch.from_cubes(np.concatenate(sampled_cubes))
