"""Unique names for the suite files and labeled directories whose runs share an output directory.

Both are named for their file name, which two of them may share. An index in the output directory binds each name to one
path, and a later source of the same name is qualified with its parent directory: `gate`, then `gate@siteB`.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain, count
from pathlib import Path
from typing import Literal

from filelock import FileLock
from pydantic import BaseModel

from vadbench.errors import InputError
from vadbench.filesystem import ensure_writable, write_text
from vadbench.leaderboard.records import DatasetMetadata, format_json, read_json, scan_records
from vadbench.leaderboard.run_directory import LOCK_DIRECTORY, RUN_DEPTH

INDEX_FILE = ".sources.json"
BUILT_IN_SOURCE = "."  # stands for a built-in suite, which has no path of its own


class SourceIndex(BaseModel):
    """Paths by name. They are relative to the output directory, so a project can be moved or copied as a whole."""

    suites: dict[str, str] = {}
    datasets: dict[str, str] = {}


def assign_suite_name(output_directory: Path, name: str, suite_file: Path | None) -> str:
    """Return the name of this suite in `output_directory`. `suite_file` is None for a built-in suite."""
    return _assign_name(output_directory, "suites", name, suite_file, lambda candidate: True)


def assign_dataset_name(
    output_directory: Path, dataset: DatasetMetadata, dataset_directory: Path, is_ambiguous: bool = False
) -> str:
    """Return the name of this labeled directory in `output_directory`.

    Args:
        output_directory: The directory of the runs.
        dataset: Its metadata, under its unqualified name.
        dataset_directory: The labeled directory.
        is_ambiguous: True if the same command names another directory of this name, so that both are qualified.
    """

    def is_usable(candidate: str) -> bool:
        if is_ambiguous and candidate == dataset.name:
            return False
        # Records whose source is unknown or has moved keep their name unless they have these videos and labels.
        records, _ = scan_records(output_directory)
        same_name_datasets = [record.dataset for record in records.values() if record.dataset.name == candidate]
        return not same_name_datasets or any(
            stored_dataset.label_digest == dataset.label_digest and stored_dataset.train_videos == dataset.train_videos
            for stored_dataset in same_name_datasets
        )

    return _assign_name(output_directory, "datasets", dataset.name, dataset_directory, is_usable)


def find_dataset_directory(run_directory: Path, name: str) -> Path | None:
    """Return the labeled directory that `name` stands for in this run's output directory, if it still exists."""
    for output_directory in run_directory.absolute().parents[: RUN_DEPTH + 1]:  # a superseded run is one level deeper
        source = _read_index(output_directory).datasets.get(name)
        if source is not None and (output_directory / source).is_dir():
            return (output_directory / source).resolve()
    return None


def _assign_name(
    output_directory: Path,
    section: Literal["suites", "datasets"],
    name: str,
    path: Path | None,
    is_usable: Callable[[str], bool],
) -> str:
    ensure_writable(output_directory / LOCK_DIRECTORY)
    source = BUILT_IN_SOURCE if path is None else _format_source(path, output_directory)
    with FileLock(output_directory / LOCK_DIRECTORY / "sources"):
        index = _read_index(output_directory)
        sources: dict[str, str] = getattr(index, section)
        for assigned_name, assigned_source in sources.items():
            if assigned_source == source and f"{assigned_name}@".startswith(f"{name}@"):
                return assigned_name
        reserved_names = {
            assigned_name.casefold()
            for assigned_name, assigned_source in sources.items()
            if (output_directory / assigned_source).exists()
        }
        new_name = next(
            candidate
            for candidate in _generate_candidate_names(name, path)
            if candidate.casefold() not in reserved_names and is_usable(candidate)
        )
        sources[new_name] = source
        write_text(output_directory / INDEX_FILE, format_json(index))
        return new_name


def _generate_candidate_names(name: str, path: Path | None) -> Iterator[str]:
    qualified_name = f"{name}@{'built-in' if path is None else path.resolve().parent.name}"
    return chain([name, qualified_name], (f"{qualified_name}-{number}" for number in count(2)))


def _format_source(path: Path, output_directory: Path) -> str:
    with suppress(ValueError):  # they are on different drives
        return path.resolve().relative_to(output_directory.resolve(), walk_up=True).as_posix()
    return path.resolve().as_posix()


def _read_index(output_directory: Path) -> SourceIndex:
    """A missing or damaged index is empty: names are then assigned again, and no run is lost."""
    with suppress(InputError, OSError):
        return read_json(output_directory / INDEX_FILE, SourceIndex)
    return SourceIndex()
