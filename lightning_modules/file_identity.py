"""Detecting that the weights in a file or directory have been replaced."""

import os
from pathlib import Path


def get_file_identity(name: str) -> str:
    """Return the name, size and modification time of a file, or of each file in a directory, as one string.

    The result is empty if `name` is not an existing path, for example if it names a hub model.
    """
    path = Path(os.path.expanduser(name))  # noqa: PTH111 (Path.expanduser raises for an unknown user)
    if not name or not os.path.exists(path):  # noqa: PTH110 (Path.exists raises for an invalid path)
        return ""
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    return str([(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files if file.is_file()])
