"""A copy of a crowd dataset, and how each protocol splits it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple, get_args

import numpy as np

from vadbench.datamodules.datasets.manifest import Split, raise_incomplete_dataset
from vadbench.datamodules.types import UNLABELED, Classes
from vadbench.errors import InputError, format_truncated_list

CrowdProtocol = Literal["held-out", "paper"]
CROWD_PROTOCOLS: tuple[CrowdProtocol, ...] = get_args(CrowdProtocol)
type ClassLabels = dict[str, Classes]  # by video


class Fold(NamedTuple):
    protocol: CrowdProtocol
    train: ClassLabels  # frames that must not be trained on are UNLABELED
    test: list[str]
    seed: int = 0  # of the `paper` split, which also determines its validation and test frames


@dataclass
class CrowdManifest:
    """The manifest of a crowd dataset."""

    name: str
    layout: str  # "official" or "generated"
    groups: Sequence[Sequence[str]]  # the test videos of each fold of `held-out`
    detections: Path | None  # a directory of MOTChallenge files that came with the videos
    split: Split = field(default_factory=Split)  # the complete videos
    labels: ClassLabels = field(default_factory=dict)
    emotions: ClassLabels = field(default_factory=dict)
    file_digests: dict[str, str] = field(default_factory=dict)
    label_set: str = "annotation"

    @property
    def missing(self) -> list[str]:
        return [f"video {message}" for message in self.split.missing]

    @property
    def lengths(self) -> dict[str, int]:
        return {video.name: video.length for video in self.split.videos}

    @property
    def frame_rates(self) -> list[float]:
        return sorted({round(video.fps, 2) for video in self.split.videos})

    def validate_completeness(self, *, allow_partial: bool) -> None:
        if self.missing and not (allow_partial and self.labels):
            raise_incomplete_dataset(self.name, self.missing)

    def create_folds(self, protocol: CrowdProtocol, seed: int) -> list[Fold]:
        """Return the folds of `protocol`. `seed` determines the random split of `paper`."""
        if protocol == "paper":
            return [Fold(protocol, _select_random_deciles(self.labels, seed, range(8)), list(self.labels), seed)]
        groups = ([video for video in group if video in self.labels] for group in self.groups)
        return [
            self.create_held_out_fold([video for video in self.labels if video not in test], test)
            for test in groups
            if test
        ]

    def create_held_out_fold(self, train: Sequence[str], test: Sequence[str]) -> Fold:
        """Return the `held-out` fold with these videos, or raise `InputError` if it is empty or leaks."""
        if unknown_videos := [video for video in (*train, *test) if video not in self.labels]:
            raise InputError(
                f"{self.name} has no video {format_truncated_list(unknown_videos)}; "
                f"it has {format_truncated_list(list(self.labels), 4)}"
            )
        train_digests = {self.file_digests[video] for video in train}  # by content, which also detects a renamed copy
        if shared_videos := [video for video in test if self.file_digests[video] in train_digests]:
            raise InputError(
                f"under held-out no video may be on both sides of a split, but these are: "
                f"{format_truncated_list(shared_videos)}"
            )
        if not (train and test):
            raise InputError(f"held-out needs videos of {self.name} to train on, and others to test on")
        return Fold("held-out", {video: self.labels[video] for video in train}, list(test))


def parse_crowd_protocol(name: str) -> CrowdProtocol:
    for protocol in CROWD_PROTOCOLS:
        if protocol == name.lower():
            return protocol
    raise InputError(f"unknown protocol {name!r} for a crowd dataset; choose from {', '.join(CROWD_PROTOCOLS)}")


def select_test_labels(labels: ClassLabels, protocol: CrowdProtocol, seed: int) -> ClassLabels:
    """Return the labels of the frames that `protocol` tests. Every other frame is `UNLABELED`."""
    return labels if protocol == "held-out" else _select_random_deciles(labels, seed, [9])


def select_validation_labels(labels: ClassLabels, seed: int) -> ClassLabels:
    """Return the labels of the validation frames of `paper`. Every other frame is `UNLABELED`."""
    return _select_random_deciles(labels, seed, [8])


def _select_random_deciles(labels: Mapping[str, Classes], seed: int, decile_indices: Sequence[int]) -> ClassLabels:
    """Split the labeled frames at random into ten parts, for the paper's 8:1:1, and keep `decile_indices`."""
    pooled_labels = np.concatenate([labels[video] for video in sorted(labels)])
    shuffled_indices = np.random.default_rng(seed).permutation(np.flatnonzero(pooled_labels != UNLABELED))
    pooled_labels[shuffled_indices[~np.isin(np.arange(len(shuffled_indices)) % 10, decile_indices)]] = UNLABELED
    end_indices = np.cumsum([len(labels[video]) for video in sorted(labels)])
    return dict(zip(sorted(labels), np.split(pooled_labels, end_indices[:-1]), strict=True))
