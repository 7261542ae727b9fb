"""The repackaged layout that frame-prediction codebases use, which is the same for every dataset."""

from collections.abc import Mapping
from pathlib import Path

from vadbench.datamodules.datasets.frame_directories import find_split
from vadbench.datamodules.datasets.manifest import DatasetManifest
from vadbench.datamodules.formats import matlab
from vadbench.errors import InputError
from vadbench.filesystem import find_child_path


def describe_repackaged_layout(short_name: str) -> str:
    paths = "training/frames/01/000.jpg", "testing/frames/01/000.jpg", f"{short_name}.mat"
    return "\n".join(f"  {short_name}/{path}" for path in paths)


def has_repackaged_layout(directory: Path, short_name: str) -> bool:
    has_name = directory.name.lower() in (short_name, f"ucsd{short_name}")
    has_labels = find_child_path(directory, f"{short_name}.mat") is not None
    return (has_name or has_labels) and find_child_path(directory, "testing", "frames") is not None


def read_repackaged_manifest(
    directory: Path,
    name: str,
    short_name: str,
    train_lengths: Mapping[str, int],
    test_lengths: Mapping[str, int],
    fps: float,
    is_gray: bool,
) -> DatasetManifest:
    """Read the dataset `name`, whose label file is `short_name`.mat. The lengths are frame counts by video."""
    file_name = f"{short_name}.mat"
    label_path = find_child_path(directory, file_name) or find_child_path(directory.parent, file_name)
    if label_path is None:
        raise InputError(f"the frame labels are missing: {directory / file_name}")
    all_labels = matlab.read_mat(label_path, test_lengths)
    train, test = (
        find_split(find_child_path(directory, split_name, "frames"), lengths, first_number=0, fps=fps, is_gray=is_gray)
        for split_name, lengths in (("training", train_lengths), ("testing", test_lengths))
    )
    labels = {video.name: all_labels[video.name] for video in test.videos}
    return DatasetManifest(name, "repackaged", train, test, labels, "intervals")
