"""Scoring and classifying videos from their files, in parallel."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from vadbench.benchmarks.parallel import count_workers, map_and_time
from vadbench.datamodules.types import BEHAVIOURS, Boxes, CrowdVideo
from vadbench.datamodules.video.sources import VideoSource, prefetch_frames
from vadbench.errors import InputError, format_frame_ranges
from vadbench.lightning_modules.base import Detections
from vadbench.lightning_modules.classifier import Classifier
from vadbench.lightning_modules.method import AnomalyMethod

ScoreArray = NDArray[np.float32]


def score_files(
    method: AnomalyMethod, sources: Sequence[VideoSource], detections: Mapping[str, Detections]
) -> tuple[dict[str, ScoreArray], float]:
    """Return each video's frame scores, and the seconds from files to scores, including those of `detections`."""
    worker_count = count_workers(method.execution.videos, len(sources))
    use_prefetch = method.execution.chunk > 1 and worker_count == 1  # several workers keep the cores busy already
    tasks = {}
    for source in sorted(sources, key=lambda source: -source.length):  # longest first, to balance the workers
        boxes = detections.get(source.name, Detections()).boxes
        tasks[source.name] = partial(_score_file, method, source, boxes, use_prefetch)
    scores, scoring_seconds = map_and_time(tasks, worker_count)
    detection_seconds = sum(video_detections.seconds for video_detections in detections.values())
    return {source.name: scores[source.name] for source in sources}, scoring_seconds + detection_seconds


def classify_files(
    inputs: Sequence[tuple[Classifier, CrowdVideo, Sequence[Boxes] | None]],
) -> tuple[dict[str, ScoreArray], float]:
    """Return the probabilities [time, class] of each (classifier, video, boxes) in `inputs`, and the seconds taken."""
    tasks = {video.name: partial(classify_file, method, video, boxes) for method, video, boxes in inputs}
    first_method, _, _ = inputs[0]
    return map_and_time(tasks, first_method.execution.videos)


def _score_file(
    method: AnomalyMethod, source: VideoSource, boxes: Sequence[Boxes] | None, use_prefetch: bool
) -> ScoreArray:
    frames = source.read(on_damage=lambda path: None)  # damaged frames were reported when the dataset was opened
    scores = method.score_video(prefetch_frames(frames) if use_prefetch else frames, boxes=boxes).frames.numpy()
    method_name = type(method).__name__
    if scores.shape != (source.length,):
        raise InputError(f"{method_name} gave {scores.size} scores for the {source.length} frames of {source.name}")
    if invalid_indices := np.flatnonzero(~np.isfinite(scores)).tolist():
        frame_ranges = format_frame_ranges(invalid_indices)
        raise InputError(f"{method_name} gave no finite score for {source.name} frame {frame_ranges}")
    return scores


def classify_file(method: Classifier, video: CrowdVideo, boxes: Sequence[Boxes] | None) -> ScoreArray:
    """Return the video's probabilities [time, class], checked for their shape and for finite values."""
    probabilities = method.classify_video(video, boxes).numpy()
    if probabilities.shape[1:] != (len(BEHAVIOURS),) or not np.isfinite(probabilities).all():
        raise InputError(f"{type(method).__name__} gave no finite probability for each class in {video.name}")
    return probabilities
