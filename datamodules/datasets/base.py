"""The base classes of dataset specifications, and the search for a dataset on disk."""

import shutil
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from vadbench.datamodules.datasets.manifest import DatasetManifest
from vadbench.datamodules.types import Task
from vadbench.errors import InputError
from vadbench.filesystem import (
    get_cache_directory,
    get_data_directory,
    iterate_subdirectories,
    write_directory_atomically,
)


@dataclass(frozen=True)
class Archive:
    """A file to download."""

    url: str
    sha256: str | None  # None if no checksum is published
    subdirectory: str = ""  # where it is extracted, relative to the data directory


class DatasetNotFoundError(InputError):
    """No directory has one of the dataset's layouts."""


class DatasetSpec(ABC):
    """A dataset's name, task, downloads and directory layouts."""

    name: str
    task: Task
    archives: tuple[Archive, ...] = ()
    label_sets: tuple[str, ...] = ()  # if there is a choice; the default is first

    @abstractmethod
    def describe_layout(self) -> str:
        """Return example paths, for the error message about a wrong directory."""

    def prepare_root(self, data_directory: Path, cache_directory: Path) -> Path:
        """Return the directory where the search starts. A synthetic dataset generates it if necessary."""
        return data_directory

    def create_not_found_error(self, root: Path) -> DatasetNotFoundError:
        detail = "" if root.is_dir() else ", which is not a directory"
        return DatasetNotFoundError(
            f"{self.name} was not found in {root}{detail}. Expected there:\n{self.describe_layout()}\n"
            f"Name its directory with --data or VADBENCH_DATA, or run: vadbench data download {self.name}"
        )


class AnomalyDatasetSpec(DatasetSpec):
    """A dataset with normal training videos and frame-labeled test videos."""

    task: Task = "anomaly"

    @abstractmethod
    def read_manifest(self, directory: Path, label_set: str | None, cache_directory: Path) -> DatasetManifest | None:
        """Return the manifest of the dataset rooted at `directory`, or None if that has none of its layouts."""

    def read_labels(self, directory: Path, label_set: str | None, cache_directory: Path) -> DatasetManifest | None:
        """Return a manifest without video files if `directory` has label files. By default, the videos are required."""
        return None

    def describe_label_files(self) -> str | None:
        """Return the files that `read_labels` accepts, for the error message about a wrong directory."""
        return None

    def find_labels(
        self, data: str | Path | None = None, cache: str | Path | None = None, label_set: str | None = None
    ) -> DatasetManifest:
        """Return a manifest of the labels in or nearest below the data directory. Its videos may not be readable."""
        cache_directory = get_cache_directory(cache)
        for directory in iterate_subdirectories(self.prepare_root(get_data_directory(data), cache_directory)):
            if manifest := self.read_labels(directory, label_set, cache_directory):
                return self._validate_label_set(manifest, label_set)
        try:
            return self.find(data, cache, label_set)
        except DatasetNotFoundError as error:
            if label_files := self.describe_label_files():
                raise DatasetNotFoundError(f"{error}\nThe labels alone are sufficient: {label_files}") from error
            raise

    def find(
        self, data: str | Path | None = None, cache: str | Path | None = None, label_set: str | None = None
    ) -> DatasetManifest:
        """Return the manifest of the dataset in or nearest below the data directory, even if it is incomplete."""
        cache_directory = get_cache_directory(cache)
        root = self.prepare_root(get_data_directory(data), cache_directory)
        for directory in iterate_subdirectories(root):
            if manifest := self.read_manifest(directory, label_set, cache_directory):
                return self._validate_label_set(manifest, label_set)
        raise self.create_not_found_error(root)

    def _validate_label_set(self, manifest: DatasetManifest, label_set: str | None) -> DatasetManifest:
        if label_set not in (None, manifest.label_set):
            raise InputError(f"this copy of {self.name} has frame labels from {manifest.label_set}, not {label_set}")
        return manifest


def replace_generated_directory(directory: Path, marker_name: str) -> AbstractContextManager[Path]:
    """Stage the files of a synthetic dataset. They replace all of `directory`, and `marker_name` arrives last."""
    return write_directory_atomically(
        directory,
        marker_name=marker_name,
        before_commit=partial(shutil.rmtree, directory, ignore_errors=True),
        temporary_parent=directory.parent,
    )
