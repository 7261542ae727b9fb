"""Checks that a command replaces neither one of its inputs nor a file that vadbench did not write."""

import json
import logging
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import chain, count
from pathlib import Path

from pydantic import BaseModel

from vadbench.errors import InputError

HEADER_BYTE_COUNT = 4096
MAX_JSON_BYTE_COUNT = 10_000_000
# How each table file begins, by suffix. Every release has written these, so they must not change.
TABLE_SIGNATURES = {
    ".md": r"# Leaderboard\s+Made by `vadbench leaderboard`",
    ".tex": r"% Made by vadbench leaderboard\.",
    ".csv": r"suite,dataset,method,protocol,seeds,.*,frames_per_second,label_digest,pixel_digest",
    ".html": r"(?s)\s*<!doctype html>.*<title>vadbench leaderboard</title>",
}
logger = logging.getLogger("vadbench")


def ensure_replaceable(path: Path, is_own_file: Callable[[Path], bool]) -> None:
    """Raise `InputError` if `path` exists and is not a regular file that `is_own_file` recognizes."""
    if not _is_replaceable(path, is_own_file):
        raise InputError(
            f"{path} is not an earlier output of this command and will not be replaced; move it, or use another --out"
        )


def select_output_path(path: Path, is_own_file: Callable[[Path], bool]) -> Path:
    """Return `path`, or `STEM-vadbench.SUFFIX` beside it if `path` exists and `is_own_file(path)` is false."""
    stem = f"{path.stem}-vadbench"
    numbered_paths = (path.with_stem(f"{stem}-{number}") for number in count(2))
    candidates = chain([path, path.with_stem(stem)], numbered_paths)
    output_path = next(candidate for candidate in candidates if _is_replaceable(candidate, is_own_file))
    if output_path != path:
        logger.warning("%s was not written by vadbench and stays as it is; using %s instead", path, output_path)
    return output_path


def ensure_not_inputs(output_paths: Iterable[Path], input_paths: Iterable[Path]) -> None:
    """Raise `InputError` if an output path is an input file, directly or through a symbolic or hard link."""
    outputs_by_identity = {_get_file_identity(path): path for path in output_paths if path.exists()}
    if not outputs_by_identity:
        return
    for input_path in filter(Path.exists, input_paths):
        if output_path := outputs_by_identity.get(_get_file_identity(input_path)):
            raise InputError(
                f"the input {input_path} is also this command's output {output_path}; move it, or use another --out"
            )


def is_regular_file(path: Path) -> bool:
    """Return True for a file that is not a symbolic link. vadbench writes no links."""
    return path.is_file() and not path.is_symlink()


def read_header(path: Path) -> str:
    """Return the first `HEADER_BYTE_COUNT` bytes of a regular file as text, or "" for any other path."""
    if not is_regular_file(path):
        return ""
    with path.open("rb") as file:
        return file.read(HEADER_BYTE_COUNT).decode("utf-8", errors="replace")


def is_json_of_model(model_class: type[BaseModel], path: Path) -> bool:
    """Return True if `path` holds a serialized `model_class` and no other keys."""
    if path.stat().st_size > MAX_JSON_BYTE_COUNT:
        return False
    try:
        model_class.model_validate(json.loads(path.read_bytes()), extra="forbid")
    except ValueError:
        return False
    return True


def is_table_file(path: Path) -> bool:
    """Return True if `path` is a table file that vadbench wrote."""
    with suppress(OSError):
        return re.match(TABLE_SIGNATURES[path.suffix], read_header(path)) is not None
    return False


def _is_replaceable(path: Path, is_own_file: Callable[[Path], bool]) -> bool:
    return not path.exists(follow_symlinks=False) or (is_regular_file(path) and is_own_file(path))


def _get_file_identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino
