"""The cache of arrays that methods derive from a video, such as boxes and flow, keyed by its pixel digest."""

import hashlib
import io
import json
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vadbench.datamodules.memory_map import BoundedMemoryMap
from vadbench.datamodules.types import CachedArray
from vadbench.filesystem import compute_checksum, write_directory_atomically

MIN_MEMORY_MAP_BYTES = 2**20  # a memory map holds a file descriptor, so the many small entries are read into memory


@dataclass(frozen=True)
class FeatureCache:
    """An entry is an array file, and a JSON file with its computation time in seconds and its checksum."""

    directory: Path

    def __call__(self, key: Any, compute: Callable[[], NDArray[Any]]) -> CachedArray:
        """Return the entry for `key`, calling `compute` if it is missing or damaged.

        `key` is JSON-serializable, and contains everything that the array depends on other than the video's pixels.
        """
        path = self.directory / f"{hashlib.sha256(json.dumps(key).encode()).hexdigest()[:32]}.npy"
        with suppress(OSError, ValueError, EOFError, TypeError):
            return _read_entry(path)
        start_time = time.perf_counter()
        values = compute()
        elapsed_seconds = time.perf_counter() - start_time
        # Staging lists its parent directory, so that must not be the one with thousands of entries.
        with write_directory_atomically(self.directory, temporary_parent=self.directory / "scratch") as staging_path:
            _write_entry(staging_path / path.name, values, elapsed_seconds)
        return CachedArray(_load_array(path), elapsed_seconds)


def _write_entry(path: Path, values: NDArray[Any], elapsed_seconds: float) -> None:
    content = io.BytesIO()  # numpy's own file writer reports a full disk without an errno
    np.save(content, values)
    path.write_bytes(content.getbuffer())
    path.with_suffix(".json").write_text(json.dumps([elapsed_seconds, compute_checksum(path)]))


def _read_entry(path: Path) -> CachedArray:
    elapsed_seconds, expected_checksum = json.loads(path.with_suffix(".json").read_bytes())
    if compute_checksum(path) != expected_checksum:
        raise ValueError(f"{path} does not match its checksum")
    return CachedArray(_load_array(path), float(elapsed_seconds))


def _load_array(path: Path) -> NDArray[Any]:
    use_memory_map = path.stat().st_size >= MIN_MEMORY_MAP_BYTES
    return BoundedMemoryMap.from_array(np.load(path, mmap_mode="r" if use_memory_map else None))
