"""A read-only array of frames or masks that are read from disk on each access."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
from numpy.typing import DTypeLike, NDArray


class LazyArray(ABC):
    """Supports `len`, `shape`, iteration, `np.asarray` and indexing, which returns a NumPy array. It retains no data.

    Args:
        shape: The frame count, followed by the shape of a frame.
    """

    dtype: ClassVar[np.dtype[Any]]

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape = shape
        self.ndim = len(shape)

    @abstractmethod
    def read_frame(self, frame_index: int) -> NDArray[Any]:
        """Return the frame at a non-negative index."""

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[NDArray[Any]]:
        return map(self.read_frame, range(len(self)))

    def __getitem__(self, index: Any) -> NDArray[Any]:
        time_index, *other_indices = index if isinstance(index, tuple) else (index,)
        if time_index is Ellipsis or time_index is None:
            return np.asarray(self[:][index])
        frame_indices = np.arange(len(self))[time_index]
        frames = np.empty((frame_indices.size, *self.shape[1:]), self.dtype)
        for position, frame_index in enumerate(frame_indices.flat):
            frames[position] = self.read_frame(int(frame_index))
        if not isinstance(time_index, slice):  # an integer or array index is broadcast with the other indices
            return np.asarray(frames[np.arange(len(frames)).reshape(frame_indices.shape), *other_indices])
        return np.asarray(frames[:, *other_indices])

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self[:], dtype)
