"""Default directories, path lookup, and the atomic writes for files and for directories."""

__lazy_modules__ = ["filelock"]

import errno
import os
import shutil
import unicodedata
import uuid
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from operator import attrgetter
from pathlib import Path

import platformdirs
from filelock import FileLock

TEMPORARY_PREFIX = ".vadbench-scratch-"
DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
CHECKSUM_BLOCK_BYTES = 2**20


def get_data_directory(override: str | Path | None = None) -> Path:
    """Return `override`, else $VADBENCH_DATA, else ./data."""
    return Path(override or os.environ.get("VADBENCH_DATA") or "data").expanduser()


def get_cache_directory(override: str | Path | None = None) -> Path:
    """Return `override`, else $VADBENCH_CACHE, else the platform's user cache directory."""
    directory = override or os.environ.get("VADBENCH_CACHE") or platformdirs.user_cache_dir("vadbench")
    return Path(directory).expanduser()


def list_visible_paths(directory: Path | None) -> list[Path]:
    """Return the children of `directory` by name, without hidden files. A missing directory has none."""
    if directory is None or not directory.is_dir():
        return []
    paths = (path for path in directory.iterdir() if not path.name.startswith((".", "__MACOSX")))
    return sorted(paths, key=attrgetter("name"))


def find_child_path(directory: Path | None, *names: str) -> Path | None:
    """Return `directory / names[0] / names[1] ...`, or None if it does not exist.

    Letter case and Unicode normalization form are ignored, but an exact match is preferred.
    """
    path = directory
    for name in names:
        matches = {
            child.name: child for child in list_visible_paths(path) if _fold_name(child.name) == _fold_name(name)
        }
        path = matches.get(name) or next(iter(matches.values()), None)
    return path


def _fold_name(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def iterate_subdirectories(root: Path, max_depth: int = 3) -> Iterator[Path]:
    """Yield `root` and its subdirectories down to `max_depth`, breadth first."""
    directories = [root.resolve()]
    yield from directories
    for _ in range(max_depth):
        readable_directories = (directory for directory in directories if os.access(directory, os.R_OK | os.X_OK))
        directories = [path for parent in readable_directories for path in list_visible_paths(parent) if path.is_dir()]
        yield from directories


def compute_checksum(path: Path) -> int:
    """Return the CRC-32 of the file's contents."""
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(CHECKSUM_BLOCK_BYTES):
            checksum = zlib.crc32(block, checksum)
    return checksum


def get_file_fingerprints(paths: Iterable[Path]) -> list[tuple[str, int, int]]:
    """Return each file's path, size and modification time, which change when it is moved, replaced or edited."""
    fingerprints = []
    for path in paths:
        status = path.stat()
        fingerprints.append((str(path), status.st_size, status.st_mtime_ns))
    return fingerprints


def ensure_writable(directory: Path) -> None:
    """Create `directory` if necessary, and raise `PermissionError` if it is read-only."""
    directory.mkdir(parents=True, exist_ok=True)
    if not os.access(directory, os.W_OK):
        raise PermissionError(f"cannot write in {directory}: the directory is read-only")


@contextmanager
def attach_path_to_disk_full_errors(path: Path) -> Iterator[None]:
    """Name `path` in a disk-full error that has no filename, as is the case for a failed `write` call."""
    try:
        yield
    except OSError as error:
        if error.errno in DISK_FULL_ERRNOS and error.filename is None:
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise


@contextmanager
def create_temporary_directory(parent: Path | None = None, *, target: Path | None = None) -> Iterator[Path]:
    """Yield a hidden directory that is removed on exit, and remove those that killed processes left in `parent`.

    Args:
        parent: Where to create it. Defaults to a subdirectory of the cache.
        target: The path that a disk-full error names. Defaults to `parent`.
    """
    parent = parent or get_cache_directory() / "scratch"
    ensure_writable(parent)
    for lock_path in parent.glob(f"{TEMPORARY_PREFIX}*.lock"):
        # Acquiring fails if the directory is in use or belongs to another user.
        with suppress(OSError), _lock_and_remove(lock_path.with_suffix(""), blocking=False):
            pass
    directory = parent / f"{TEMPORARY_PREFIX}{uuid.uuid4().hex}"
    with _lock_and_remove(directory, blocking=True), attach_path_to_disk_full_errors(target or parent):
        directory.mkdir(mode=0o700)
        yield directory


@contextmanager
def _lock_and_remove(directory: Path, blocking: bool) -> Iterator[None]:
    """Hold the lock of `directory`, and on exit remove the directory and then the released lock file."""
    lock_path = directory.with_suffix(".lock")
    lock = FileLock(lock_path)
    lock.acquire(blocking=blocking)
    try:
        yield
    finally:
        shutil.rmtree(directory, ignore_errors=True)
        lock.release()
        with suppress(OSError):
            lock_path.unlink()


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` only if the block succeeds."""
    with create_temporary_directory(path.parent, target=path) as temporary_directory:
        temporary_path = temporary_directory / f"new{path.suffix}"
        yield temporary_path
        temporary_path.replace(path)


@contextmanager
def write_directory_atomically(
    directory: Path,
    *,
    marker_name: str | None = None,
    before_commit: Callable[[], object] | None = None,
    temporary_parent: Path | None = None,
) -> Iterator[Path]:
    """Yield an empty staging directory whose contents move into `directory` only if the block succeeds.

    A staged file replaces the file of the same name. Other files in `directory` are left alone, and a subdirectory
    that does not exist yet arrives in one rename.

    Args:
        directory: The destination, which is created if necessary.
        marker_name: The staged file whose presence tells readers that the others are complete. The previous one is
            removed first and the new one is moved last, so it never stands beside the files of another write.
        before_commit: Called after the block and before the first move, for example to archive previous contents.
        temporary_parent: Where to stage, on the same file system. Defaults to `directory`.
    """
    with create_temporary_directory(temporary_parent or directory, target=directory) as staging_directory:
        yield staging_directory
        if before_commit is not None:
            before_commit()
        directory.mkdir(parents=True, exist_ok=True)
        if marker_name is not None:
            (directory / marker_name).unlink(missing_ok=True)
        for path in sorted(staging_directory.iterdir(), key=lambda path: (path.name == marker_name, path.name)):
            _merge_path(path, directory / path.name)


def _merge_path(source: Path, destination: Path) -> None:
    if source.is_dir() and destination.is_dir():
        for child in sorted(source.iterdir()):
            _merge_path(child, destination / child.name)
    elif source.stat().st_dev != destination.parent.stat().st_dev:  # a subdirectory is linked to another disk
        shutil.move(source, destination)
    else:
        source.replace(destination)


def write_text(path: Path, text: str) -> None:
    """Write `text` atomically, as UTF-8 with LF line endings."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8", newline="\n")
