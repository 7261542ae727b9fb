"""A copy of a dataset as found on disk: its videos, its labels and what is missing."""

import hashlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn, Self

import numpy as np
from numpy.typing import NDArray

from vadbench.datamodules.types import Frame
from vadbench.datamodules.video.sources import DamageCallback, VideoSource, log_replaced_frame
from vadbench.errors import InputError, format_truncated_list
from vadbench.progress import track_progress

type Labels = dict[str, NDArray[np.bool_]]  # by test video: True for each anomalous frame
type MaskReader = Callable[[], NDArray[np.bool_]]  # [time, height, width]

MAX_REPLACED_FRAMES_PER_VIDEO = 3
MAX_REPLACED_FRAMES_PER_DATASET = 10


class IncompleteDatasetError(InputError):
    """A dataset lacks some of its videos."""


class LabelOnlySource(VideoSource):
    """A video of which only the name and the frame count are known."""

    def read(self, on_damage: DamageCallback = log_replaced_frame) -> Iterator[Frame]:
        raise InputError(f"the frames of {self.name} are not available: only the dataset's labels were read")


@dataclass
class Split:
    """The complete videos of one split. Every other video is excluded and has a message in `missing`."""

    videos: list[VideoSource] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)

    @classmethod
    def from_frame_counts(cls, frame_counts: Mapping[str, int], fps: float = 0.0) -> Self:
        """Return a split of videos without files. `fps` is 0 if it is unknown."""
        return cls([LabelOnlySource(name, (), count, fps, is_gray=False) for name, count in frame_counts.items()])

    def exclude_video(self, name: str, reason: str) -> None:
        self.videos = [video for video in self.videos if video.name != name]
        self.missing.append(f"{name}: {reason}")


@dataclass
class DatasetManifest:
    """The manifest of an anomaly dataset."""

    name: str
    layout: str  # "official", "repackaged", "generated" or "folder"
    train: Split
    test: Split
    labels: Labels
    label_set: str  # "intervals" or "masks"
    masks: dict[str, MaskReader] = field(default_factory=dict)  # for the test videos that have them
    unlabeled_frame_counts: dict[str, int] = field(default_factory=dict)  # of test videos whose label file is absent

    @classmethod
    def from_labels(
        cls,
        name: str,
        labels: Labels,
        label_set: str,
        *,
        expected_videos: Iterable[str] = (),
        train_frame_counts: Mapping[str, int] | None = None,
        layout: str = "official",
    ) -> Self:
        """Return a manifest without video files, which is sufficient for grading.

        Args:
            name: The dataset's name.
            labels: The frame labels that were found.
            label_set: Their label set.
            expected_videos: The names of all test videos. Those without labels are reported as missing.
            train_frame_counts: The official training videos, which determine the table of an outside entry.
            layout: The layout to which the label files belong.
        """
        test = Split.from_frame_counts({video: len(video_labels) for video, video_labels in labels.items()})
        test.missing = [f"{video}: its label file was not found" for video in expected_videos if video not in labels]
        return cls(name, layout, Split.from_frame_counts(train_frame_counts or {}), test, labels, label_set)

    def select_test_videos(self, names: Collection[str], reason: str) -> Self:
        """Return a copy in which every test video that is not in `names` is missing for `reason`."""
        test = Split(list(self.test.videos), list(self.test.missing))
        for video in self.test.videos:
            if video.name not in names:
                test.exclude_video(video.name, reason)
        labels = {name: labels for name, labels in self.labels.items() if name in names}
        masks = {name: read_masks for name, read_masks in self.masks.items() if name in names}
        return replace(self, test=test, labels=labels, masks=masks)

    @property
    def missing(self) -> list[str]:
        training_messages = [f"training video {message}" for message in self.train.missing]
        return training_messages + [f"test video {message}" for message in self.test.missing]

    def validate_completeness(self, *, allow_partial: bool, training: bool = True) -> None:
        """Raise `IncompleteDatasetError` if a split is empty, or if videos are missing without `allow_partial`.

        Grading passes `training=False`, because it needs only the test videos.
        """
        splits = {"test": self.test, "training": self.train} if training else {"test": self.test}
        for split_name, split in splits.items():
            if not split.videos:
                raise IncompleteDatasetError(
                    f"{self.name} has no complete {split_name} video:{_indent_lines(split.missing)}"
                )
        missing = self.missing if training else self.test.missing
        if missing and not allow_partial:
            raise_incomplete_dataset(self.name, missing)

    def exclude_damaged_videos(self, find_replaced_frames: Callable[[VideoSource], Sequence[str]]) -> None:
        """Exclude, with their labels and masks, the videos that fail to decode or have too many replaced frames.

        Args:
            find_replaced_frames: Returns the names of a video's corrupt image files, or raises `InputError`.
        """
        damaged_videos = []
        videos = [(split, video) for split in (self.train, self.test) for video in split.videos]
        for split, video in track_progress(videos, f"Decoding {self.name}", "videos"):
            try:
                file_names = find_replaced_frames(video)
            except InputError as error:
                split.exclude_video(video.name, str(error))
                continue
            if len(file_names) > MAX_REPLACED_FRAMES_PER_VIDEO:
                split.exclude_video(video.name, _describe_replaced_frames(video, file_names))
            elif file_names:
                damaged_videos.append((split, video, file_names))
        if sum(len(file_names) for _, _, file_names in damaged_videos) > MAX_REPLACED_FRAMES_PER_DATASET:
            for split, video, file_names in damaged_videos:
                split.exclude_video(video.name, _describe_replaced_frames(video, file_names))
        test_names = {video.name for video in self.test.videos}
        self.labels = {name: labels for name, labels in self.labels.items() if name in test_names}
        self.masks = {name: read_masks for name, read_masks in self.masks.items() if name in test_names}


def raise_incomplete_dataset(dataset_name: str, missing: list[str]) -> NoReturn:
    raise IncompleteDatasetError(
        f"this copy of {dataset_name} is incomplete:{_indent_lines(missing)}\n"
        "Pass --allow-partial to use only the complete videos; their results go in a separate table."
    )


def compute_label_digest(labels: Mapping[str, NDArray[Any]]) -> str:
    """Return a hash of the video names and their frame labels."""
    digest = hashlib.sha256()
    for name, frame_labels in sorted(labels.items()):
        digest.update(f"{name}:{len(frame_labels)}:".encode() + frame_labels.astype(np.uint8).tobytes())
    return digest.hexdigest()[:16]


def _describe_replaced_frames(video: VideoSource, file_names: Sequence[str]) -> str:
    return (
        f"{len(file_names)} of the {video.length} frames in {video.files[0].parent} cannot be decoded "
        f"({format_truncated_list(file_names, 3)})"
    )


def _indent_lines(lines: list[str]) -> str:
    return "".join(f"\n  {line}" for line in lines)
