"""The preprocessed frames that `fit` trains on, stored on disk so that a retraining does not decode them again."""

import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from vadbench.benchmarks.camera.preprocessing import FramePreprocessor
from vadbench.benchmarks.camera.training_split import MIN_PART_FRAME_COUNT, TrainingVideoSplit
from vadbench.datamodules.feature_cache import FeatureCache
from vadbench.datamodules.memory_map import BoundedMemoryMap
from vadbench.datamodules.types import Video
from vadbench.datamodules.video.frames import ArrayFrame
from vadbench.datamodules.video.reader import GAP_INTERVAL_RATIO
from vadbench.errors import InputError
from vadbench.progress import track_progress

BACKGROUND_SAMPLE_COUNT = 50
MIN_BACKGROUND_CONTRAST_RATIO = 0.2  # of the highest contrast; a covered lens must not become the background
MAX_GLOBAL_CHANGE_RATIO = 0.1  # of the frames; beyond it, global changes do not split the training videos
MOTION_THRESHOLD = 16  # gray levels by which some pixel of the downsampled frame must change

logger = logging.getLogger("vadbench")


@dataclass(frozen=True)
class StoredFrameInfo:
    video_index: int
    frame_index: int  # among the frames of `SplitVideo.read_frames`
    seconds: float
    is_discontinuous: bool


@dataclass(frozen=True)
class TrainingSet:
    videos: list[Video]  # without a gap, an exclusion or a global change inside any of them
    preprocessor: FramePreprocessor  # with the background of these videos
    motion_ratio: float  # the fraction of frames in which something moves


class TrainingFrameStore:
    """Reads the training parts of `split` into a memory-mapped file in `temporary_directory`."""

    def __init__(self, split: TrainingVideoSplit, preprocessor: FramePreprocessor, temporary_directory: Path) -> None:
        self._split = split
        self._preprocessor = preprocessor
        self._directory = temporary_directory
        self._frame_infos: list[StoredFrameInfo] = []
        self._rows_by_video: list[dict[int, int]] = [{} for _ in split.videos]  # frame index -> row of `_images`
        path = temporary_directory / "frames"
        with path.open("wb") as file:
            for video_index, video in enumerate(track_progress(split.videos, "Reading", "videos")):
                if all(video.holdout_flags):
                    continue
                for frame_index, (frame, is_held_out) in enumerate(video.read_frames()):
                    if not is_held_out:
                        file.write(preprocessor.preprocess_frame(frame).tobytes())
                        self._rows_by_video[video_index][frame_index] = len(self._frame_infos)
                        info = StoredFrameInfo(video_index, frame_index, frame.seconds, frame.is_discontinuous)
                        self._frame_infos.append(info)
        width, height = preprocessor.size
        shape = (len(self._frame_infos), height, width, 1 if preprocessor.use_gray else 3)
        self._images = BoundedMemoryMap.from_array(np.memmap(path, np.uint8, "r", shape=shape))

    def read_frames(self, video_index: int) -> Iterator[tuple[ArrayFrame, bool]]:
        """Yield every preprocessed frame of a video, with whether it is held out."""
        video = self._split.videos[video_index]
        rows = self._rows_by_video[video_index]
        if not any(video.holdout_flags):
            for row in rows.values():
                info = self._frame_infos[row]
                yield ArrayFrame(self._images[row], info.seconds, is_discontinuous=info.is_discontinuous), False
            return
        for frame_index, (frame, is_held_out) in enumerate(video.read_frames()):
            image = (
                self._images[rows[frame_index]] if frame_index in rows else self._preprocessor.preprocess_frame(frame)
            )
            yield ArrayFrame(image, frame.seconds, is_discontinuous=frame.is_discontinuous), is_held_out

    def create_training_set(self, exclusion_masks: Sequence[NDArray[np.bool_]] | None = None) -> TrainingSet:
        """Return the stored frames as videos.

        Args:
            exclusion_masks: For each input video, [frame_count], True for the frames to omit.
        """
        rows = [
            row
            for row, info in enumerate(self._frame_infos)
            if exclusion_masks is None or not exclusion_masks[info.video_index][info.frame_index]
        ]
        if len(rows) < MIN_PART_FRAME_COUNT // 2:
            raise InputError(f"only {len(rows)} training frames can be decoded and show a working camera")
        preprocessor = self._estimate_background(rows)
        gap_positions = {0}  # positions in `rows` at which a video must start
        global_change_positions = set()
        motion_count = 0
        downsampled_frames = (preprocessor.downsample_to_gray(self._images[row]) for row in rows)
        for position, (previous_frame, current_frame) in enumerate(pairwise(downsampled_frames), start=1):
            if not self._is_continuous(rows[position - 1], rows[position]):
                gap_positions.add(position)
            elif preprocessor.detect_global_change(previous_frame, current_frame):
                global_change_positions.add(position)
            elif cv2.norm(previous_frame, current_frame, cv2.NORM_INF) >= MOTION_THRESHOLD:
                motion_count += 1
        if len(global_change_positions) > MAX_GLOBAL_CHANGE_RATIO * len(rows):
            logger.warning("The whole image changes in many frames. The methods need a fixed camera and steady light")
            global_change_positions.clear()
        boundaries = sorted(gap_positions | global_change_positions | {len(rows)})
        videos = [
            self._create_video(rows[start], rows[end - 1] + 1) for start, end in pairwise(boundaries) if end - start > 1
        ]
        if not videos:
            raise InputError(f"no two training frames are consecutive at {self._split.fps:.4g} frames/s; check --fps")
        return TrainingSet(videos, preprocessor, motion_count / len(rows))

    def _estimate_background(self, rows: list[int]) -> FramePreprocessor:
        images = [self._images[row] for row in rows[:: math.ceil(len(rows) / BACKGROUND_SAMPLE_COUNT)]]
        visible_mask = ... if self._preprocessor.ignore_mask is None else ~self._preprocessor.ignore_mask[::4, ::4]
        contrasts = np.array([image[::4, ::4][visible_mask].std() for image in images])
        is_flat = contrasts < MIN_BACKGROUND_CONTRAST_RATIO * contrasts.max()
        return self._preprocessor.with_background([images[index] for index in np.flatnonzero(~is_flat)])

    def _is_continuous(self, previous_row: int, row: int) -> bool:
        previous, current = self._frame_infos[previous_row], self._frame_infos[row]
        return (
            (current.video_index, current.frame_index) == (previous.video_index, previous.frame_index + 1)
            and not current.is_discontinuous
            and current.seconds - previous.seconds <= GAP_INTERVAL_RATIO / self._split.fps
        )

    def _create_video(self, start_row: int, end_row: int) -> Video:
        name = self._split.videos[self._frame_infos[start_row].video_index].name
        feature_cache = FeatureCache(self._directory / f"features-{start_row}-{end_row}")
        return Video(
            name, BoundedMemoryMap.slice_array(self._images, start_row, end_row), self._split.fps, feature_cache
        )
