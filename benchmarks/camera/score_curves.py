"""The scores of the input videos of `fit`, with a thumbnail for each second."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, groupby
from pathlib import Path

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from vadbench.benchmarks.camera.events import compute_min_frame_count
from vadbench.benchmarks.camera.health import HealthStatus
from vadbench.benchmarks.camera.model import CameraModel
from vadbench.benchmarks.camera.scorer import FrameResult, VideoScorer
from vadbench.benchmarks.camera.thumbnails import encode_thumbnail
from vadbench.datamodules.video.frames import TimedFrame

BOX_COLOR = (255, 40, 40)


@dataclass(frozen=True)
class Segment:
    """The frames `start` (inclusive) to `end` (exclusive) of one video."""

    video_index: int
    start: int
    end: int

    @property
    def frames(self) -> slice:
        return slice(self.start, self.end)


@dataclass(frozen=True)
class Thumbnail:
    seconds: float
    data_uri: str


@dataclass(frozen=True)
class ScoreCurve:
    """The results for one input video. Every array has the shape [frame_count]."""

    name: str
    fps: float
    seconds: NDArray[np.float64]  # in the source video
    scores: NDArray[np.float32]
    statuses: NDArray[np.object_]  # of HealthStatus
    is_held_out: NDArray[np.bool_]
    thumbnail_path: Path  # a line for each second: the index of its highest-scoring frame, and that frame's data URI

    def compute_sustained_scores(
        self, exclusion_mask: NDArray[np.bool_], min_duration_seconds: float
    ) -> NDArray[np.float64]:
        """Return for each frame the highest threshold at which an event would start there.

        That is the minimum score over the next `min_duration_seconds`. It is NaN if this window extends beyond the
        video or contains a frame of `exclusion_mask`.
        """
        window_length = compute_min_frame_count(min_duration_seconds, self.fps)
        scores = np.where(exclusion_mask, np.nan, self.scores.astype(np.float64))
        padded_scores = np.pad(scores, (0, window_length - 1), constant_values=np.nan)
        return np.asarray(sliding_window_view(padded_scores, window_length).min(axis=1))

    def load_thumbnail(self, frame_index: int) -> Thumbnail:
        """Return the thumbnail that is nearest to `frame_index`."""
        with self.thumbnail_path.open(encoding="ascii") as file:
            index, data_uri = min(map(str.split, file), key=lambda fields: abs(int(fields[0]) - frame_index))
        return Thumbnail(float(self.seconds[int(index)]), data_uri)


def compute_score_curve(
    model: CameraModel, name: str, fps: float, frames: Iterable[tuple[TimedFrame, bool]], thumbnail_path: Path
) -> ScoreCurve:
    """Score a video as `score` would.

    Args:
        model: The trained method with its preprocessor.
        name: The name of the video.
        fps: The rate of `frames`.
        frames: Preprocessed frames, each with whether it is held out.
        thumbnail_path: The file in which to store the thumbnails, so that memory does not grow with the video.
    """
    holdout_flags = []

    def record_holdout_flags() -> Iterator[TimedFrame]:
        for frame, is_held_out in frames:
            holdout_flags.append(is_held_out)
            yield frame

    scorer = VideoScorer(model, fps, lambda message: None)
    results = chain.from_iterable(scorer.score_batches(record_holdout_flags()))
    seconds: list[float] = []
    scores: list[float] = []
    statuses: list[HealthStatus] = []
    with thumbnail_path.open("w", encoding="ascii") as file:
        for _, group in groupby(results, lambda result: (int(result.seconds), result.status)):
            block = list(group)
            block_scores = [result.score for result in block]
            peak_index = int(np.argmax(block_scores))
            file.write(f"{len(scores) + peak_index} {_render_thumbnail(block[peak_index])}\n")
            scores += block_scores
            seconds += [result.seconds for result in block]
            statuses += [result.status for result in block]
    return ScoreCurve(
        name=name,
        fps=fps,
        seconds=np.array(seconds),
        scores=np.array(scores, np.float32),
        statuses=np.array(statuses, object),
        is_held_out=np.array(holdout_flags),
        thumbnail_path=thumbnail_path,
    )


def _render_thumbnail(result: FrameResult) -> str:
    image = result.source_frame.to_array(result.source_frame.size, gray=False).copy()
    if result.status is HealthStatus.HEALTHY and (box := result.box) is not None:
        cv2.rectangle(image, box[:2], box[2:], BOX_COLOR, 2)
    return encode_thumbnail(image)
