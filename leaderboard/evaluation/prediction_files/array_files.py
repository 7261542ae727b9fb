"""Loading of all arrays in a NumPy, MATLAB, JSON or text file, or in a directory of them. Nothing is unpickled."""

__lazy_modules__ = ["scipy.io"]

import json
import re
import struct
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.io import loadmat

from vadbench.datamodules.formats import text
from vadbench.datamodules.formats.csv import CsvTable, parse_frame_index
from vadbench.datamodules.formats.csv_header import NUMBER_PATTERN, CsvSchema, create_line_error, normalize_column_name
from vadbench.errors import InputError
from vadbench.filesystem import list_visible_paths
from vadbench.leaderboard.evaluation.prediction_files.pickles import create_pickle_error, is_pickle
from vadbench.leaderboard.evaluation.prediction_files.scores import SCHEMA

type KeyPath = tuple[str | int, ...]  # the file names, keys and list indices that lead to an array
type KeyedArray = tuple[KeyPath, NDArray[Any]]

MAX_ARRAY_COUNT = 20_000
MAT_HEADER_BYTES = 128
MAT_COMPRESSED_TYPE = 15
TEXT_SUFFIXES = (".txt", ".csv", ".tsv")
FRAME_TABLE_SCHEMA = CsvSchema([("frame", "score")], SCHEMA.aliases)
NON_FINITE_PATTERN = re.compile(r"[-+]?(?:nan|inf|infinity)", re.IGNORECASE)


class PickledArrayError(Exception):
    """A NumPy file contains an object array."""


def is_array_source(path: Path) -> bool:
    """Return True if `path` is an input of `load_arrays`, and False if it is a `video,frame,score` table."""
    if path.is_dir() or path.suffix.lower() in LOADERS_BY_SUFFIX or is_pickle(path):
        return True
    lines = _list_data_lines(text.read_text(path), max_count=4)
    return bool(lines) and all(NUMBER_PATTERN.fullmatch(line) for _, line in lines[-2:])


def load_arrays(source_path: Path, skipped_frame_count: int) -> list[KeyedArray]:
    """Return the numeric and string arrays of a file, or of a directory's files under the stem of each.

    The first frame index of a `frame,score` table must agree with `skipped_frame_count`.
    """
    load_text = partial(_load_text, skipped_frame_count=skipped_frame_count)
    is_directory = source_path.is_dir()
    paths = _list_score_files(source_path) if is_directory else [source_path]
    _validate_size(source_path, sum(path.stat().st_size for path in paths))
    arrays: list[KeyedArray] = []
    byte_count = 0
    for path in paths:
        if is_pickle(path):
            raise create_pickle_error(path, source_path)
        try:
            content = LOADERS_BY_SUFFIX.get(path.suffix.lower(), load_text)(path)
            for key_path, array in _flatten_content(path, content, (path.stem,) if is_directory else ()):
                arrays.append((key_path, array))
                byte_count += array.nbytes
                _validate_size(source_path, byte_count)
                if len(arrays) > MAX_ARRAY_COUNT:
                    raise InputError(
                        f"{source_path} has more than {MAX_ARRAY_COUNT:,} entries. It needs one array for each video; "
                        "save a record for each frame as CSV with the columns video,frame,score"
                    )
        except PickledArrayError:
            raise create_pickle_error(path, source_path) from None
        except (InputError, PermissionError):
            raise
        except Exception as error:  # the libraries raise many exception types for a corrupt file
            raise InputError(f"{path} is not a valid {path.suffix} file: {error}") from None
    return arrays


def _list_score_files(directory: Path) -> list[Path]:
    suffixes = (*LOADERS_BY_SUFFIX, *TEXT_SUFFIXES)
    paths = [path for path in list_visible_paths(directory) if path.is_file() and path.stem.lower() != "readme"]
    score_paths = [path for path in paths if path.suffix.lower() in suffixes] or list(filter(is_pickle, paths))
    if not score_paths:
        raise InputError(f"{directory} has no score files. It needs one for each video, in {', '.join(suffixes)}")
    return score_paths


def _validate_size(path: Path, byte_count: int) -> None:
    if byte_count > text.MAX_FILE_BYTES:
        raise InputError(f"{path} is larger than the limit of {text.MAX_FILE_BYTES // 10**6} MB, when uncompressed")


def _load_numpy(path: Path) -> Any:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            _validate_size(path, sum(member.file_size for member in archive.infolist()))
    try:
        with path.open("rb") as file:
            content = np.load(file, allow_pickle=False)
            return content if isinstance(content, np.ndarray) else dict(content)
    except ValueError as error:
        if "Object arrays" in str(error):
            raise PickledArrayError from None
        if "allow_pickle" in str(error):  # NumPy takes any file without its signature for a pickle
            raise ValueError("the NumPy signature is missing") from None
        raise


def _load_mat(path: Path) -> Any:
    content = path.read_bytes()
    if content.startswith(b"MATLAB 7.3"):
        raise InputError(f"{path} is in MATLAB's HDF5 format, -v7.3. Save it again with the option -v7")
    _validate_mat_size(path, content)
    return {name: value for name, value in loadmat(path).items() if not name.startswith("__")}


def _validate_mat_size(path: Path, content: bytes) -> None:
    """Check the uncompressed size of the variables, which SciPy would decompress without a limit."""
    tag_format = struct.Struct(">II" if content[MAT_HEADER_BYTES - 2 : MAT_HEADER_BYTES] == b"MI" else "<II")
    offset = MAT_HEADER_BYTES
    byte_count = 0
    while content.startswith(b"MATLAB") and offset + tag_format.size <= len(content):
        element_type, element_bytes = tag_format.unpack_from(content, offset)
        offset += tag_format.size
        if element_type == MAT_COMPRESSED_TYPE:
            element = content[offset : offset + element_bytes]
            byte_count += len(zlib.decompressobj().decompress(element, text.MAX_FILE_BYTES + 1))
            _validate_size(path, byte_count)
        offset += element_bytes


def _load_json(path: Path) -> Any:
    def create_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if repeated_keys := [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]:
            raise InputError(f"{path} has the key {repeated_keys[0]!r} twice")
        return dict(pairs)

    return json.loads(text.read_text(path), object_pairs_hook=create_object)


def _load_text(path: Path, skipped_frame_count: int) -> Any:
    """Read a `frame,score` table, one row of numbers, or one column of numbers below an optional header."""
    lines = _list_data_lines(text.read_text(path))
    if any(re.search("frame.*score|score.*frame", line, re.IGNORECASE) for _, line in lines[:2]):
        return _read_frame_table(path, skipped_frame_count)
    if len(lines) == 1:
        line_number, line = lines[0]
        separator = r"[\s;]+" if re.search(r"[0-9][\s;]", line) else r",\s*"
        lines = [(line_number, cell) for cell in re.split(separator, line)]
    elif lines and lines[0][1][0].isalpha() and not NON_FINITE_PATTERN.fullmatch(lines[0][1]):
        line_number, header = lines.pop(0)
        if SCHEMA.find_column_name("frame", [normalize_column_name(header)]):
            raise create_line_error(path, line_number, f"the only column is {header!r}, so there are no scores")
    for line_number, cell in lines:
        if "," in cell or not (NUMBER_PATTERN.fullmatch(cell) or NON_FINITE_PATTERN.fullmatch(cell)):
            raise create_line_error(
                path,
                line_number,
                f"{cell[:40]!r} is not one number with a decimal point. "
                "Several columns or decimal commas need a table with the header frame,score",
            )
    return np.array([float(cell) for _, cell in lines])


def _list_data_lines(content: str, max_count: int | None = None) -> list[tuple[int, str]]:
    """Return the number and text of each line that is neither empty nor a comment, without padding cells."""
    lines = []
    for line_number, line in enumerate(content.split("\n"), 1):
        stripped_line = line.replace("\N{MINUS SIGN}", "-").strip().rstrip(",;").strip('" ')
        if stripped_line and not stripped_line.startswith("#"):
            lines.append((line_number, stripped_line))
        if len(lines) == max_count:
            break
    return lines


def _read_frame_table(path: Path, skipped_frame_count: int) -> NDArray[np.float64]:
    """Frames may count from 0 or from 1, at the start of the video or at its first score."""
    table = CsvTable(path, FRAME_TABLE_SCHEMA)
    scores: dict[int, float] = {}
    for line_number, (frame_cell, score_cell) in table.iterate_rows():
        frame_index = parse_frame_index(frame_cell)
        score = table.parse_number(line_number, score_cell)
        if frame_index is None or frame_index in scores or score is None:
            raise table.create_error(
                line_number, f"expected a unique frame index and a finite score, got {frame_cell!r} and {score_cell!r}"
            )
        scores[frame_index] = score
    if scores and max(scores) - min(scores) + 1 != len(scores):
        raise InputError(f"{path}: some frames between {min(scores)} and {max(scores)} have no score")
    if (first_index := min(scores, default=0)) not in (0, 1, skipped_frame_count, skipped_frame_count + 1):
        raise InputError(
            f"{path} starts at frame {first_index}. If its frames count from 0, pass --skip-first {first_index}"
        )
    return np.array([scores[frame_index] for frame_index in sorted(scores)])


def _flatten_content(path: Path, value: Any, key_path: KeyPath) -> Iterator[KeyedArray]:
    """Yield the arrays in nested dicts, lists, MATLAB structs and cell arrays."""
    if isinstance(value, np.ndarray) and value.dtype.names:
        value = {name: value[name] for name in value.dtype.names}
    elif isinstance(value, np.ndarray) and value.dtype == object:
        if value.squeeze().ndim > 1:
            raise InputError(f"{path} has a cell array of shape {list(value.shape)}. Save one row or column of cells")
        value = value.item() if value.size == 1 else list(value.ravel())
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _flatten_content(path, item, (*key_path, key))
    elif isinstance(value, np.ndarray) and (value.dtype == object or value.dtype.names):
        yield from _flatten_content(path, value, key_path)
    elif isinstance(value, list) and all(map(_is_scalar, value)):
        yield key_path, np.array([np.nan if item is None else np.ravel(item)[0] for item in value])
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _flatten_content(path, item, (*key_path, index))
    else:
        yield key_path, np.asarray(value)


def _is_scalar(value: Any) -> bool:
    """Return True for a number, a string or None, also as the only element of a list or an array."""
    if isinstance(value, np.ndarray):
        return value.size == 1 and value.dtype.kind in "biufU"
    if isinstance(value, list):
        return len(value) == 1 and isinstance(value[0], int | float)
    return not isinstance(value, dict)


LOADERS_BY_SUFFIX: dict[str, Callable[[Path], Any]] = {
    ".npy": _load_numpy,
    ".npz": _load_numpy,
    ".mat": _load_mat,
    ".json": _load_json,
}
