"""`vadbench data download` and `vadbench data verify`."""

from functools import partial
from pathlib import Path

from vadbench.datamodules.datasets.base import DatasetNotFoundError
from vadbench.datamodules.datasets.download import install_archives
from vadbench.datamodules.datasets.shanghaitech import ShanghaiTech
from vadbench.datamodules.datasets.verify import verify_dataset
from vadbench.datamodules.registry import get_dataset
from vadbench.errors import InputError
from vadbench.filesystem import get_data_directory


def run_download(*, dataset_name: str, data_directory: Path | None, mirror_url: str | None) -> None:
    """Download and verify a dataset, unless the data directory has a complete copy."""
    dataset_spec = get_dataset(dataset_name)
    is_installed = partial(_is_installed, dataset_name, data_directory)
    if is_installed():
        print(f"{dataset_spec.name} is ready; nothing to download")
        return
    if isinstance(dataset_spec, ShanghaiTech):
        raise InputError(dataset_spec.describe_manual_download(get_data_directory(data_directory)))
    install_archives(dataset_spec.archives, get_data_directory(data_directory), mirror_url, is_installed)
    run_verify(dataset_name=dataset_name, data_directory=data_directory, label_set=None, allow_partial=False)


def run_verify(*, dataset_name: str, data_directory: Path | None, label_set: str | None, allow_partial: bool) -> None:
    """Decode a dataset and print its contents. An incomplete copy is an error without `allow_partial`."""
    manifest = get_dataset(dataset_name).find(data_directory, label_set=label_set)
    print(verify_dataset(manifest))
    if manifest.missing and not allow_partial:
        raise InputError(f"this copy of {manifest.name} is incomplete; other commands accept it with --allow-partial")


def _is_installed(dataset_name: str, data_directory: Path | None) -> bool:
    """Return True for a complete copy and False for none. Raise `InputError` for an incomplete one."""
    dataset_spec = get_dataset(dataset_name)
    try:
        missing_items = dataset_spec.find(data_directory).missing
    except DatasetNotFoundError:
        return False
    if missing_items:
        raise InputError(
            f"{get_data_directory(data_directory)} contains an incomplete copy of {dataset_spec.name} "
            f"({missing_items[0]}). It was not modified: move it, or choose another directory with --data"
        )
    return True
