"""Pickling tasks for a worker process, with read-only memory maps sent as references to their files."""

import io
import pickle
from typing import Any

from vadbench.datamodules.memory_map import reduce_to_file_reference


def pickle_tasks(tasks: object) -> bytes:
    """Return the data for `pickle.loads`. Its size does not depend on that of the memory maps in `tasks`."""
    buffer = io.BytesIO()
    _MemoryMapPickler(buffer, pickle.HIGHEST_PROTOCOL).dump(tasks)
    return buffer.getvalue()


class _MemoryMapPickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        return reduce_to_file_reference(value) or NotImplemented
