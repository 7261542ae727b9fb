"""Downloading one file over HTTP, with retries and range requests."""

import logging
import time
from http import HTTPStatus
from pathlib import Path

import requests
from tqdm import tqdm

from vadbench.errors import InputError
from vadbench.filesystem import attach_path_to_disk_full_errors

RETRY_DELAYS_SECONDS = (1, 2, 4, 8, 16)
READ_TIMEOUT_SECONDS = 60
CHUNK_BYTES = 2**16
logger = logging.getLogger("vadbench")


def download_file(url: str, path: Path) -> None:
    """Download `url` to `path`, which exists only once it is complete.

    Bytes accumulate in `path` + ".part", from which a retry or a later call resumes. The caller must validate the
    result, because the remote file may have changed in between. The retry count restarts whenever there is progress.
    """
    logger.info("Downloading %s", path.name)
    partial_path = path.with_name(f"{path.name}.part")
    max_byte_count = _get_file_size(partial_path)
    retry_count = 0
    while True:
        try:
            _download_remaining_bytes(url, partial_path)
            break
        except requests.RequestException as error:
            byte_count = _get_file_size(partial_path)
            if byte_count > max_byte_count:
                max_byte_count = byte_count
                retry_count = 0
            if not _is_transient(error) or retry_count == len(RETRY_DELAYS_SECONDS):
                hint = f"; run the command again to resume after {byte_count:,} bytes" if byte_count else ""
                raise InputError(f"cannot download {url}: {error}{hint}") from error
            delay_seconds = RETRY_DELAYS_SECONDS[retry_count]
            logger.warning(
                "Downloading %s failed (%s); retrying in %s s", path.name, type(error).__name__, delay_seconds
            )
            time.sleep(delay_seconds)
            retry_count += 1
    partial_path.replace(path)


def _download_remaining_bytes(url: str, partial_path: Path) -> None:
    offset = _get_file_size(partial_path)
    # Byte ranges refer to the encoded body, so compression would invalidate the offset.
    headers = {"Accept-Encoding": "identity"}
    if offset:
        headers["Range"] = f"bytes={offset}-"
    with requests.get(url, headers=headers, stream=True, timeout=READ_TIMEOUT_SECONDS) as response:
        if offset and response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return  # no bytes remain
        response.raise_for_status()
        if response.status_code != HTTPStatus.PARTIAL_CONTENT:
            offset = 0  # the server sends the entire file
        content_length = response.headers.get("Content-Length", "")
        progress_bar = tqdm(
            total=offset + int(content_length) if content_length.isdecimal() else None,
            initial=offset,
            unit="B",
            unit_scale=True,
            leave=False,
            disable=None,  # shown only on a terminal
        )
        with (
            progress_bar,
            attach_path_to_disk_full_errors(partial_path),
            partial_path.open("ab" if offset else "wb") as file,
        ):
            for chunk in response.iter_content(CHUNK_BYTES):
                file.write(chunk)
                progress_bar.update(len(chunk))


def _is_transient(error: requests.RequestException) -> bool:
    if isinstance(error, requests.HTTPError) and error.response is not None:
        status_code = error.response.status_code
        is_server_error = status_code >= HTTPStatus.INTERNAL_SERVER_ERROR
        return is_server_error or status_code in (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)
    return isinstance(error, requests.ConnectionError | requests.Timeout | requests.exceptions.ChunkedEncodingError)


def _get_file_size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
