"""The runs of one page, and the dataset that they share."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from vadbench.datamodules.datasets.base import AnomalyDatasetSpec, DatasetNotFoundError
from vadbench.datamodules.datasets.crowd_splits import CrowdManifest
from vadbench.datamodules.datasets.manifest import DatasetManifest, Split
from vadbench.datamodules.formats.video_names import format_unknown_video_message, match_video_name
from vadbench.datamodules.registry import DATASETS, resolve_record_dataset
from vadbench.errors import InputError
from vadbench.leaderboard.records import RECORD_FILE, AnomalyRecord, ClassificationRecord, read_record
from vadbench.leaderboard.source_names import find_dataset_directory


@dataclass(frozen=True)
class InspectedRun:
    directory: Path
    record: AnomalyRecord | ClassificationRecord
    name: str  # in the page: the row, or "A" or "B" in a comparison


def load_runs(run_directories: Sequence[Path]) -> list[InspectedRun]:
    """Read the records of one or two runs. Raise `InputError` unless both were tested on the same labeled frames."""
    runs = []
    for letter, directory in zip("AB", run_directories, strict=False):
        if not (directory / RECORD_FILE).is_file():
            raise InputError(f"{directory} holds no {RECORD_FILE}; expected runs/SUITE/DATASET/ROW/seed-N")
        record = read_record(directory / RECORD_FILE)
        runs.append(InspectedRun(directory, record, letter if len(run_directories) > 1 else record.row))
    if difference := _describe_test_set_difference(runs[0].record, runs[-1].record):
        raise InputError(f"{runs[0].directory} and {runs[-1].directory} cannot be compared: {difference}")
    return runs


def load_manifest(run: InspectedRun, data_directory: Path | None) -> DatasetManifest | CrowdManifest:
    """Return the manifest of the run's dataset. It has no test videos if only the labels are complete."""
    dataset = run.record.dataset
    if isinstance(spec := DATASETS.get(dataset.name), AnomalyDatasetSpec):
        with suppress(DatasetNotFoundError):
            manifest = spec.find(data_directory, label_set=dataset.label_set)
            if manifest.labels.keys() >= dataset.test_videos.keys():
                return manifest
        return replace(spec.find_labels(data_directory, label_set=dataset.label_set), test=Split(), masks={})
    dataset_directory = find_dataset_directory(run.directory, dataset.name)
    return resolve_record_dataset(dataset.name, dataset.label_set, data_directory, dataset_directory)


def select_videos(run: InspectedRun, video_names: Sequence[str]) -> list[str]:
    """Return the test videos that `video_names` match, or all test videos if it is empty."""
    test_videos = run.record.dataset.test_videos
    matches = {name: match_video_name(name, test_videos) for name in video_names}
    for name, video in matches.items():
        if video is None:
            raise InputError(f"--video: {format_unknown_video_message(name, test_videos, 'test videos')}")
    return [video for video in test_videos if not matches or video in matches.values()]


def _describe_test_set_difference(
    first: AnomalyRecord | ClassificationRecord, second: AnomalyRecord | ClassificationRecord
) -> str | None:
    if first.task != second.task or first.dataset.name != second.dataset.name:
        return f"their datasets are {first.dataset.name} and {second.dataset.name}"
    if first.dataset.test_videos != second.dataset.test_videos:
        return "their test videos differ"
    if first.dataset.label_digest != second.dataset.label_digest:
        return "their test labels differ"
    if isinstance(first, ClassificationRecord) and isinstance(second, ClassificationRecord):
        if first.protocol != second.protocol:
            return f"their protocols are {first.protocol} and {second.protocol}"
        if first.protocol == "paper" and first.seed != second.seed:
            return f"under the paper protocol, seeds {first.seed} and {second.seed} have different test frames"
    return None
