"""Read-only memory-mapped arrays that limit the resident memory of the process."""

import mmap
from typing import Any, ClassVar, SupportsIndex
from weakref import WeakSet

import numpy as np
from numpy.typing import NDArray

MAX_RESIDENT_BYTES = 2**30


class BoundedMemoryMap(np.ndarray[Any, Any]):
    """A view of a memory map that periodically releases the pages that have been read.

    A mapped page counts toward the resident set from its first access, and Avenue's frames take 21 GB. If the open
    maps together exceed `MAX_RESIDENT_BYTES`, all their pages are released each time that a quarter of that size has
    been read. The pages stay in the operating system's page cache.

    It is pickled as a reference to its file, so loader workers share its pages.
    """

    _open_maps: ClassVar[WeakSet[mmap.mmap]] = WeakSet()
    _bytes_read_since_release: ClassVar[int] = 0

    @staticmethod
    def from_array(array: NDArray[Any]) -> NDArray[Any]:
        """Return a bounded view of `array`, or a plain array if it is not memory-mapped."""
        if not isinstance(array.base, mmap.mmap):
            return np.asarray(array)
        if hasattr(mmap, "MADV_DONTNEED"):
            BoundedMemoryMap._open_maps.add(array.base)
        return array.view(BoundedMemoryMap)

    @staticmethod
    def slice_array(array: NDArray[Any], start_index: int, end_index: int) -> NDArray[Any]:
        """Return `array[start_index:end_index]` with its type preserved. Indexing returns a plain, unbounded array."""
        return np.asarray(array)[start_index:end_index].view(type(array))

    def __getitem__(self, index: Any) -> Any:
        values = self.view(np.ndarray)[index]
        BoundedMemoryMap._bytes_read_since_release += values.nbytes
        if BoundedMemoryMap._bytes_read_since_release > MAX_RESIDENT_BYTES // 4:
            BoundedMemoryMap._release_pages()
        return values

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        return reduce_to_file_reference(self) or super().__reduce_ex__(protocol)

    @classmethod
    def _release_pages(cls) -> None:
        cls._bytes_read_since_release = 0
        if sum(map(len, cls._open_maps)) > MAX_RESIDENT_BYTES:
            for memory_map in cls._open_maps:
                memory_map.madvise(mmap.MADV_DONTNEED)


def reduce_to_file_reference(value: Any) -> tuple[Any, ...] | None:
    """Return the `__reduce__` value that reopens a view of a read-only memory map, or None for any other value."""
    memory_map = _find_memory_map(value)
    if memory_map is None or memory_map.mode != "r" or memory_map.filename is None:
        return None
    file_offset = memory_map.offset + value.ctypes.data - memory_map.ctypes.data
    return _reopen_array, (memory_map.filename, file_offset, value.shape, value.strides, value.dtype, type(value))


def _find_memory_map(value: object) -> np.memmap[Any, Any] | None:
    """Return the memory map of which `value` is a view, or None if there is none."""
    while isinstance(value, np.ndarray):
        if isinstance(value, np.memmap) and isinstance(value.base, mmap.mmap):
            return value
        value = value.base
    return None


def _reopen_array(
    filename: str,
    file_offset: int,
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    dtype: np.dtype[Any],
    array_class: type[NDArray[Any]],
) -> NDArray[Any]:
    file_bytes = BoundedMemoryMap.from_array(np.memmap(filename, np.uint8, "r"))
    return np.ndarray(shape, dtype, file_bytes, file_offset, strides).view(array_class)
