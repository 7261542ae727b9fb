"""Installing a dataset's archives: download, verify, extract, and move into the data directory once complete."""

import gzip
import hashlib
import logging
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Generator, Sequence
from contextlib import closing, suppress
from pathlib import Path, PurePosixPath
from typing import IO
from urllib.parse import urlsplit

from filelock import FileLock

from vadbench.datamodules.datasets.base import Archive
from vadbench.datamodules.datasets.http_transfer import download_file
from vadbench.errors import InputError
from vadbench.filesystem import ensure_writable, write_directory_atomically
from vadbench.progress import track_progress

DOWNLOAD_DIRECTORY_NAME = ".vadbench-download"
# Never deleted: Windows cannot unlink a held lock, and on POSIX a waiting process would lock the unlinked file.
LOCK_FILE_NAME = ".vadbench-download.lock"
CORRUPT_ARCHIVE_ERRORS = (zipfile.BadZipFile, tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError)
logger = logging.getLogger("vadbench")


def install_archives(
    archives: Sequence[Archive],
    data_directory: Path,
    mirror_url: str | None = None,
    is_installed: Callable[[], bool] = lambda: False,
) -> None:
    """Extract all of `archives` into `data_directory`, or none of them. No existing file is replaced.

    After a failure, partial and valid downloads stay in a hidden subdirectory, and the next call continues from them.

    Args:
        archives: The files to download.
        data_directory: The destination, which is created if necessary.
        mirror_url: A base URL that serves the archives under the same file names.
        is_installed: Called once the lock is held. True means that a concurrent process has done the work.
    """
    ensure_writable(data_directory)
    download_directory = data_directory / DOWNLOAD_DIRECTORY_NAME
    with FileLock(data_directory / LOCK_FILE_NAME):
        if is_installed():
            return
        download_directory.mkdir(exist_ok=True)
        try:
            archive_paths = [_download_archive(archive, download_directory, mirror_url) for archive in archives]
            with write_directory_atomically(data_directory) as staging_directory:
                for archive, archive_path in zip(archives, archive_paths, strict=True):
                    _extract_archive(archive_path, staging_directory / archive.subdirectory)
                _ensure_no_collision(staging_directory, data_directory)
            for archive_path in archive_paths:
                archive_path.unlink()
        finally:
            with suppress(OSError):  # it is not empty if a download can be resumed
                download_directory.rmdir()


def _download_archive(archive: Archive, download_directory: Path, mirror_url: str | None) -> Path:
    """Return the path of the verified file. A file with the wrong checksum is deleted."""
    file_name = PurePosixPath(urlsplit(archive.url).path).name
    url = f"{mirror_url.rstrip('/')}/{file_name}" if mirror_url else archive.url
    path = download_directory / file_name
    if not path.exists():
        download_file(url, path)
    with path.open("rb") as file:
        actual_checksum = hashlib.file_digest(file, "sha256").hexdigest()
    if archive.sha256 is None:
        logger.warning("No checksum is published for %s; the download's SHA-256 is %s", file_name, actual_checksum)
    elif actual_checksum != archive.sha256:
        path.unlink()
        raise InputError(f"{url} has the SHA-256 checksum {actual_checksum}, expected {archive.sha256}; it was deleted")
    return path


def _extract_archive(archive_path: Path, output_directory: Path) -> None:
    """Extract the archive. A corrupt or unsafe one is deleted, so that the next attempt downloads it again."""
    try:
        with closing(_iterate_regular_files(archive_path)) as members:
            for member_name, content in track_progress(members, f"Unpacking {archive_path.name}", "files"):
                with content:
                    _extract_member(member_name, content, output_directory)
    except (InputError, *CORRUPT_ARCHIVE_ERRORS) as error:
        archive_path.unlink()
        raise InputError(f"{archive_path.name} is not a valid archive ({error}); it was deleted") from error


def _extract_member(member_name: str, content: IO[bytes], output_directory: Path) -> None:
    relative_path = PurePosixPath(member_name.replace("\\", "/"))
    if relative_path.is_absolute() or ".." in relative_path.parts or ":" in member_name:
        raise InputError(f"the path {member_name!r} is outside the output directory")
    if str(relative_path).startswith((".", "__MACOSX")):  # top-level metadata of the archiver's platform
        return
    path = output_directory / relative_path
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        shutil.copyfileobj(content, file)


def _iterate_regular_files(archive_path: Path) -> Generator[tuple[str, IO[bytes]]]:
    """Yield each regular file's name and content. Links, devices and permission bits are never extracted."""
    if archive_path.suffix == ".mat":
        yield archive_path.name, archive_path.open("rb")
    elif archive_path.suffix == ".zip":
        with zipfile.ZipFile(archive_path) as zip_file:
            for zip_member in zip_file.infolist():
                if not zip_member.is_dir():
                    yield zip_member.filename, zip_file.open(zip_member)
    else:
        with tarfile.open(archive_path) as tar_file:
            for tar_member in tar_file:
                if tar_member.isfile() and (content := tar_file.extractfile(tar_member)):
                    yield tar_member.name, content


def _ensure_no_collision(staging_directory: Path, data_directory: Path) -> None:
    for staged_path in staging_directory.iterdir():
        destination = data_directory / staged_path.name
        if destination.exists(follow_symlinks=False):
            raise InputError(f"{destination} exists and was not modified; move it and run the command again")
