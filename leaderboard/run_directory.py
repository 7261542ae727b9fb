"""The directory of a run, `OUT/SUITE/DATASET/ROW/seed-N`: its name, and how its files are replaced without loss."""

import hashlib
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import astuple, dataclass
from itertools import count
from pathlib import Path
from typing import Self

from vadbench.errors import InputError
from vadbench.filesystem import TEMPORARY_PREFIX, write_directory_atomically
from vadbench.leaderboard.records import (
    PIXEL_SCORES_FILE,
    RECORD_FILE,
    REGIONS_FILE,
    SCORES_FILE,
    SUPERSEDED_DIRECTORY,
    ClassificationRecord,
    DatasetMetadata,
    RunRecord,
    read_record,
)

LOCK_DIRECTORY = ".locks"
LOG_DIRECTORY = "training"
WORK_DIRECTORY_PREFIX = ".training-"
MAX_NAME_BYTES = 120
RUN_DEPTH = 4  # directory levels from the output directory to a run
# Other files in a run directory are the user's. The record is first, so it is moved before the files it describes.
RUN_FILE_PATTERNS = (
    RECORD_FILE,
    SCORES_FILE,
    REGIONS_FILE,
    PIXEL_SCORES_FILE,
    "model.ckpt",
    LOG_DIRECTORY,
    "fold-[0-9]*",
)
# What a training writes in its work directory, or in a fold's subdirectory of that.
TRAINING_FILE_PATTERNS = (
    "last.ckpt",
    "resume-*.ckpt",
    "training.json",
    "version_*/hparams.yaml",
    "version_*/metrics.csv",
    "version_0/checkpoints",
    f"{TEMPORARY_PREFIX}*",
    f"version_*/{TEMPORARY_PREFIX}*",
)


@dataclass(frozen=True)
class RunKey:
    """The identity of a run in an output directory. A run supersedes only a run with an equal key."""

    suite: str
    dataset: str
    is_partial: bool
    label_set: str | None  # None for the dataset's default labels
    protocol: str | None  # None for an anomaly run
    row: str
    seed: int

    @classmethod
    def from_names(cls, suite: str, dataset: DatasetMetadata, protocol: str | None, row: str, seed: int) -> Self:
        label_set = None if dataset.default_labels else dataset.label_set
        return cls(suite, dataset.name, dataset.partial, label_set, protocol, row, seed)

    @classmethod
    def from_record(cls, record: RunRecord) -> Self:
        protocol = record.protocol if isinstance(record, ClassificationRecord) else None
        return cls.from_names(record.suite, record.dataset, protocol, record.row, record.seed)

    @property
    def default_path(self) -> Path:
        """`SUITE/DATASET/ROW/seed-N`. Different keys may share it, for example on a case-insensitive file system."""
        dataset_parts = [self.dataset, "partial" if self.is_partial else None, self.label_set, self.protocol]
        dataset_name = "-".join(filter(None, dataset_parts))
        return Path(self.suite, dataset_name, format_row_directory_name(self.row), f"seed-{self.seed}")

    def get_lock_path(self, output_directory: Path) -> Path:
        """Return the lock file for `select_run_directory` and `write_run`. Keys that may collide share it."""
        normalized_path = re.sub(r"[. ]+/", "/", self.default_path.as_posix().casefold())
        return output_directory / LOCK_DIRECTORY / compute_name_digest(normalized_path)


def compute_name_digest(text: str) -> str:
    """Return a short digest that distinguishes names after they have been shortened or normalized."""
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:10]


def format_row_directory_name(row: str) -> str:
    """Return a portable file name of bounded length: "lu-2013 (height=64)" gives "lu-2013_height=64"."""
    name = row.replace(":", ".")
    if "=" in name:  # only the values of --set can hold arbitrary characters
        name = re.sub(r"[^\w.=+-]+", "_", name).rstrip("_.")
    if len(name.encode()) > MAX_NAME_BYTES:
        prefix = name.encode()[:MAX_NAME_BYTES].decode(errors="ignore")
        name = f"{prefix}-{compute_name_digest(row)}"
    return name


def select_run_directory(output_directory: Path, key: RunKey) -> Path:
    """Return the default directory of `key`, or one with a digest in the row's name if another run occupies that."""
    default_directory = output_directory / key.default_path
    row_directory = default_directory.parent
    digest = compute_name_digest(repr(astuple(key)[:-1]))  # without the seed
    alternative_directory = row_directory.with_name(f"{row_directory.name}-{digest}") / default_directory.name
    if alternative_directory.exists():
        return alternative_directory
    with suppress(InputError, OSError):  # without a readable record, the default directory is this run's
        if RunKey.from_record(read_record(default_directory / RECORD_FILE)) != key:
            return alternative_directory
    return default_directory


def get_work_directory(run_directory: Path, training_id: str) -> Path:
    """Return where an unfinished training keeps its checkpoints and logs, apart from the run that it will replace."""
    return run_directory / f"{WORK_DIRECTORY_PREFIX}{training_id}"


def remove_training_files(work_directory: Path) -> None:
    """Remove what a training wrote in `work_directory`, then each empty directory. Any other file stays."""
    for directory in [work_directory, *work_directory.glob("fold-[0-9]*/")]:
        for path in [path for pattern in TRAINING_FILE_PATTERNS for path in directory.glob(pattern)]:
            if path.is_dir():
                shutil.rmtree(path, ignore_errors=True)
            else:
                path.unlink()
    for directory, _, _ in work_directory.walk(top_down=False):
        with suppress(OSError):  # it is not empty
            directory.rmdir()


@contextmanager
def write_run(
    run_directory: Path, on_superseded: Callable[[Path], object], work_directory: Path | None = None
) -> Iterator[Path]:
    """Yield a staging directory whose files become the run if the block succeeds. The block must write a record.

    The previous run, complete or damaged, then moves to `OUT/superseded/`. The user's own files stay.

    Args:
        run_directory: The result of `select_run_directory`.
        on_superseded: Called with the new directory of the previous run, if there was one.
        work_directory: The new run's own work directory, which holds the staging directory and is not superseded.
    """

    def supersede_previous_run() -> None:
        if paths := _collect_previous_paths(run_directory, work_directory):
            archive_directory = _select_archive_directory(run_directory, paths)
            archive_directory.mkdir(parents=True, exist_ok=True)
            for path in paths:
                shutil.move(path, archive_directory / path.name)
            on_superseded(archive_directory)

    with write_directory_atomically(
        run_directory, marker_name=RECORD_FILE, before_commit=supersede_previous_run, temporary_parent=work_directory
    ) as staging_directory:
        yield staging_directory


def _collect_previous_paths(run_directory: Path, work_directory: Path | None) -> list[Path]:
    """Return the previous run's files and the interrupted trainings. Remove those that never saved a checkpoint."""
    paths = [path for pattern in RUN_FILE_PATTERNS for path in sorted(run_directory.glob(pattern))]
    for directory in sorted(run_directory.glob(f"{WORK_DIRECTORY_PREFIX}*")):
        if directory == work_directory:
            continue
        if not any(directory.rglob("*.ckpt")):
            remove_training_files(directory)
        if directory.exists():
            paths.append(directory)
    return paths


def _select_archive_directory(run_directory: Path, paths: list[Path]) -> Path:
    """Return `OUT/superseded/SUITE/DATASET/ROW/seed-N.VERSION` for `paths`, with the first unused version from 1.

    If a process was killed while it moved a run, `paths` are the remainder of that run, and they join its record.
    """
    output_directory = run_directory.parents[RUN_DEPTH - 1]
    row_directory = output_directory / SUPERSEDED_DIRECTORY / run_directory.parent.relative_to(output_directory)
    version = next(version for version in count(1) if not (row_directory / f"{run_directory.name}.{version}").exists())
    latest_directory = row_directory / f"{run_directory.name}.{version - 1}"
    has_run_files = any(not path.name.startswith(WORK_DIRECTORY_PREFIX) for path in paths)
    has_name_conflict = any((latest_directory / path.name).exists() for path in paths)
    if has_run_files and (latest_directory / RECORD_FILE).exists() and not has_name_conflict:
        return latest_directory
    return row_directory / f"{run_directory.name}.{version}"
