"""Errors that the user can correct, and their presentation on the command line."""

import re
import sys
import sysconfig
import traceback
from collections.abc import Sequence

# torch, OpenCV and `threading` report a failed allocation with a generic exception type.
OUT_OF_MEMORY_PATTERN = re.compile(
    r"can(no|')t allocate memory|(out of|not enough|insufficient) memory|bad_alloc|can't start new thread", re.I
)


class InputError(Exception):
    """An invalid file, option or setting. The command line prints its message without a traceback."""


class InvalidValueError(InputError, ValueError):
    """An invalid argument of a Python call, such as a hyperparameter that does not fit the videos."""


def raise_collected_errors(error_messages: Sequence[str], summary: str = "") -> None:
    """Raise one `InputError` with `summary` and a line for each message. Do nothing if there is no message."""
    if not error_messages:
        return
    header = [f"{summary}:"] if summary else []
    raise InputError("\n  ".join([*header, *error_messages]))


def format_user_error(error: BaseException) -> str | None:
    """Return a message that explains `error` fully, or None if it is a programming error that needs its traceback."""
    cause: BaseException | None = error
    while cause is not None:
        if _is_out_of_memory(cause):
            return "out of memory; close other programs, or use smaller settings or fewer videos"
        cause = cause.__cause__
    if isinstance(error, InputError) or (isinstance(error, OSError) and not _has_user_code_frame(error)):
        return str(error)
    return None


def _is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, InputError):
        return False
    return isinstance(error, MemoryError) or OUT_OF_MEMORY_PATTERN.search(str(error)) is not None


def _has_user_code_frame(error: BaseException) -> bool:
    """Return True if the traceback passes through code outside vadbench, the standard library and site-packages."""
    return any(
        not frame.f_globals.get("__name__", "").startswith("vadbench.") and is_user_file(frame.f_code.co_filename)
        for frame, _ in traceback.walk_tb(error.__traceback__)
    )


def is_user_file(filename: str) -> bool:
    """Return True for a source file outside the standard library and site-packages."""
    if filename.startswith("<") or not filename.endswith(".py"):
        return False
    library_directories = [path for path in sys.path if path.endswith(("site-packages", "dist-packages"))]
    return not filename.startswith((sysconfig.get_path("stdlib"), *library_directories))


def format_truncated_list(items: Sequence[str], max_count: int = 8) -> str:
    """Join the first `max_count` items with commas, and state how many are omitted."""
    suffix = f" and {len(items) - max_count} more" if len(items) > max_count else ""
    return ", ".join(items[:max_count]) + suffix


def format_frame_ranges(frame_indices: Sequence[int]) -> str:
    """Format ascending frame indices as ranges: [1, 2, 3, 7] gives "1-3, 7"."""
    ranges: list[list[int]] = []
    for frame_index in frame_indices:
        if ranges and frame_index == ranges[-1][1] + 1:
            ranges[-1][1] = frame_index
        else:
            ranges.append([frame_index, frame_index])
    return format_truncated_list([str(first) if first == last else f"{first}-{last}" for first, last in ranges])
