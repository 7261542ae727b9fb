"""The progress bar of long-running loops."""

__lazy_modules__ = ["tqdm"]

import sys
from collections.abc import Iterable

from tqdm import tqdm

TERMINAL_REFRESH_SECONDS = 0.5
LOG_FILE_REFRESH_SECONDS = 15


def track_progress[T](items: Iterable[T], description: str, unit: str, initial_count: int = 0) -> "tqdm[T]":
    """Wrap `items` in a progress bar on standard error. It appears only after one refresh interval."""
    refresh_seconds = TERMINAL_REFRESH_SECONDS if sys.stderr.isatty() else LOG_FILE_REFRESH_SECONDS
    return tqdm(
        items,
        description,
        unit=f" {unit}",
        initial=initial_count,
        leave=False,
        delay=refresh_seconds,
        mininterval=refresh_seconds,
    )
