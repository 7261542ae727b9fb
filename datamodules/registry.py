"""The datasets, by name."""

__lazy_modules__ = ["vadbench.datamodules.datasets.directory"]

from itertools import chain
from pathlib import Path

from vadbench.datamodules.datasets import avenue, shanghaitech, ucsd
from vadbench.datamodules.datasets.base import AnomalyDatasetSpec
from vadbench.datamodules.datasets.crowd_splits import CrowdManifest
from vadbench.datamodules.datasets.directory import LabeledDirectory
from vadbench.datamodules.datasets.manifest import DatasetManifest
from vadbench.datamodules.datasets.med import Med
from vadbench.datamodules.datasets.synthetic_anomaly import Synthetic
from vadbench.datamodules.datasets.synthetic_crowd import SyntheticCrowd
from vadbench.errors import InputError
from vadbench.filesystem import get_data_directory, iterate_subdirectories

DATASETS: dict[str, AnomalyDatasetSpec | Med] = {
    "ucsd-ped1": ucsd.PED1,
    "ucsd-ped2": ucsd.PED2,
    "avenue": avenue.AVENUE,
    "shanghaitech": shanghaitech.SHANGHAITECH,
    "med": Med(),
    "synthetic": Synthetic(),
    "synthetic-crowd": SyntheticCrowd(),
}


def get_dataset(name: str) -> AnomalyDatasetSpec | Med:
    """Return the dataset of this name, or the labeled directory at this path."""
    if name.lower() in DATASETS:
        return DATASETS[name.lower()]
    directory = Path(name).expanduser()
    if not directory.is_dir():
        raise InputError(f"unknown dataset {name!r}; choose from {', '.join(DATASETS)}, or name a labeled directory")
    return LabeledDirectory(directory, directory.resolve().name.lower() in DATASETS)


def resolve_record_dataset(
    name: str, label_set: str, data_directory: Path | None, dataset_directory: Path | None = None
) -> DatasetManifest | CrowdManifest:
    """Return the manifest of the dataset that a record names. A built-in anomaly dataset needs only its label files.

    Args:
        name: The record's dataset name, which may be qualified with a parent directory, as in `gate@siteB`.
        label_set: The record's label set.
        data_directory: Where datasets are searched. A labeled directory is also searched in the working directory.
        dataset_directory: The path of a labeled directory, if it is known.
    """
    if name not in DATASETS:
        name = str(dataset_directory or _find_labeled_directory(name, data_directory) or name)
    dataset = get_dataset(name)
    find_manifest = dataset.find if isinstance(dataset, Med) else dataset.find_labels
    return find_manifest(data_directory, label_set=label_set)


def _find_labeled_directory(name: str, data_directory: Path | None) -> Path | None:
    for directory in chain([Path(name)], iterate_subdirectories(get_data_directory(data_directory))):
        short_names = directory.name, f"{directory.name}-folder"
        qualified_names = (f"{short_name}@{directory.parent.name}" for short_name in short_names)
        if name in (*short_names, *qualified_names) and directory.is_dir():
            return directory.resolve()
    return None
