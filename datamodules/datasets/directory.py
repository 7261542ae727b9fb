"""A user's labeled directory as a dataset: `train/` with normal videos, `test/`, and `labels.csv`."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vadbench.datamodules.datasets.base import AnomalyDatasetSpec
from vadbench.datamodules.datasets.manifest import DatasetManifest, Split
from vadbench.datamodules.feature_cache import FeatureCache
from vadbench.datamodules.formats.interval_labels import IntervalLabels
from vadbench.datamodules.types import Frame
from vadbench.datamodules.video.discovery import find_videos
from vadbench.datamodules.video.frames import (
    IntensityRange,
    Size,
    TimedFrame,
    compute_working_size,
    estimate_intensity_range,
)
from vadbench.datamodules.video.reader import ImageSequenceReader, VideoReader
from vadbench.datamodules.video.sources import DamageCallback, VideoSource, log_replaced_frame
from vadbench.errors import InputError
from vadbench.filesystem import find_child_path, get_file_fingerprints
from vadbench.progress import track_progress

TRAIN_DIRECTORY_NAMES = "train", "training", "normal"
TEST_DIRECTORY_NAMES = "test", "testing"
LABEL_FILE = "labels.csv"
MAX_FPS_RATIO = 1.1
READER_VERSION = 2  # part of the cache keys; increment it when the reader's times or pixels change


@dataclass(frozen=True)
class ResizedSource(VideoSource):
    """A user's video at `size`. Each lost frame is replaced by the next one, so that frame indices are preserved."""

    reader: VideoReader
    size: Size
    intensity_range: IntensityRange | None = None

    @property
    def decoding_key(self) -> Any:
        return [self.is_gray, self.size, self.intensity_range, self.fps, READER_VERSION]

    def read(self, on_damage: DamageCallback = log_replaced_frame) -> Iterator[Frame]:
        for frame in self.reader.read_frames(self.fps):
            image = frame.to_array(self.size, self.is_gray, self.intensity_range)
            yield from [image] * (frame.dropped_frame_count + 1)


class LabeledDirectory(AnomalyDatasetSpec):
    """`name` is the directory's path. The manifest, and so each record, has only the directory's name.

    Args:
        directory: The dataset's root.
        is_name_taken: Whether a built-in dataset has the directory's name, which then gets a suffix.
    """

    def __init__(self, directory: Path, is_name_taken: bool) -> None:
        directory = directory.resolve()
        self.name = str(directory)
        self._manifest_name = f"{directory.name}-folder" if is_name_taken else directory.name

    def describe_layout(self) -> str:
        return f"  train/ with normal videos\n  test/ with other videos\n  {LABEL_FILE} with video,start,end"

    def prepare_root(self, data_directory: Path, cache_directory: Path) -> Path:
        return Path(self.name)

    def read_manifest(self, directory: Path, label_set: str | None, cache_directory: Path) -> DatasetManifest:
        train_directory = _find_first_child(directory, TRAIN_DIRECTORY_NAMES)
        test_directory = _find_first_child(directory, TEST_DIRECTORY_NAMES)
        label_path = find_child_path(directory, LABEL_FILE) or find_child_path(test_directory, LABEL_FILE)
        if not (train_directory and test_directory and label_path):
            raise InputError(f"as a dataset, {directory} must hold:\n{self.describe_layout()}")
        train_readers, train_errors = find_videos([train_directory], None)
        test_readers, test_errors = find_videos([test_directory], None)
        if train_errors or test_errors:
            raise InputError("; ".join(train_errors + test_errors))
        labels = _read_labels(label_path, test_readers)
        metadata_cache = FeatureCache(cache_directory / "cues" / "times")
        intensity_range = _get_intensity_range(train_readers, metadata_cache)
        manifest = DatasetManifest(self._manifest_name, "folder", Split(), Split(), {}, "intervals")
        videos = [(reader, manifest.train) for reader in train_readers]
        videos += [(reader, manifest.test) for reader in test_readers]
        size = None
        for reader, split in track_progress(videos, "Counting", "videos"):
            try:
                fps = reader.require_fps()
                key = ["times", READER_VERSION, fps, get_file_fingerprints(reader.files)]
                times = metadata_cache(key, partial(_read_frame_times, reader, fps)).values
                size = size or compute_working_size(next(reader.read_frames(fps)).size)
            except InputError as error:
                split.exclude_video(reader.name, str(error))
                continue
            split.videos.append(
                ResizedSource(reader.name, reader.files, len(times), fps, False, reader, size, intensity_range)
            )
            if split is manifest.test:
                manifest.labels[reader.name] = labels.create_frame_labels(reader.name, times)
        _validate_frame_rates(directory, [video.fps for video in manifest.train.videos + manifest.test.videos])
        return manifest


def _find_first_child(directory: Path, names: Sequence[str]) -> Path | None:
    return next(filter(None, (find_child_path(directory, name) for name in names)), None)


def _read_labels(label_path: Path, readers: Sequence[VideoReader]) -> IntervalLabels:
    labels = IntervalLabels(label_path, [reader.name for reader in readers], [reader.path for reader in readers])
    if not labels.uses_frame_indices and any(isinstance(reader, ImageSequenceReader) for reader in readers):
        raise InputError(f"frame directories have no times, so {label_path} must have start_frame,end_frame")
    return labels


def _read_frame_times(reader: VideoReader, fps: float) -> NDArray[np.float64]:
    """Return each frame's time in seconds, or raise `InputError` if the video is damaged."""
    times = np.fromiter((frame.seconds for frame in reader.read_frames(fps)), np.float64)
    if reader.errors:
        raise InputError("; ".join(reader.errors))
    return times


def _get_intensity_range(train_readers: Sequence[VideoReader], cache: FeatureCache) -> IntensityRange | None:
    """Return the intensity range of the training videos, or None if they have 8 bits."""
    key = ["intensity range", READER_VERSION, [get_file_fingerprints(reader.files) for reader in train_readers]]
    cached_range = cache(
        key, lambda: np.array(estimate_intensity_range(_read_high_bit_depth_frames(train_readers)) or ())
    )
    bounds = cached_range.values.tolist()
    return (bounds[0], bounds[1]) if bounds else None


def _read_high_bit_depth_frames(readers: Sequence[VideoReader]) -> Iterator[TimedFrame]:
    for reader in readers:
        with suppress(InputError):  # `read_manifest` reports the video
            yield from takewhile(attrgetter("has_high_bit_depth"), reader.read_frames(reader.require_fps()))


def _validate_frame_rates(directory: Path, frame_rates: Sequence[float]) -> None:
    if frame_rates and max(frame_rates) > MAX_FPS_RATIO * min(frame_rates):
        raise InputError(
            f"the videos in {directory} have from {min(frame_rates):g} to {max(frame_rates):g} frames a second, "
            "not one rate"
        )
