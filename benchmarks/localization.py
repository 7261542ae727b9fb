"""A second, untimed pass over the test videos that have masks, for the method's maps and regions."""

import logging
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from vadbench.benchmarks.parallel import map_in_processes
from vadbench.datamodules.datasets.manifest import MaskReader
from vadbench.datamodules.modules import AnomalyDataModule
from vadbench.datamodules.types import Boxes, Video
from vadbench.errors import InputError, format_user_error
from vadbench.leaderboard.evaluation.localization import compute_pixel_score
from vadbench.leaderboard.evaluation.prediction_files.regions import write_regions
from vadbench.leaderboard.evaluation.prediction_files.scores import write_scores
from vadbench.leaderboard.evaluation.regions import Tracks, extract_ground_truth_tracks, extract_peak_boxes
from vadbench.leaderboard.records import PIXEL_SCORES_FILE, REGIONS_FILE
from vadbench.lightning_modules.base import Detections
from vadbench.lightning_modules.method import AnomalyMethod


class LocalizationOutput(NamedTuple):
    pixel_scores: list[float]  # for each frame
    regions: list[Boxes]  # for each frame, in mask pixels
    ground_truth: Tracks


def compute_localization(
    folds: Sequence[tuple[AnomalyMethod, AnomalyDataModule]],
    detections: Mapping[str, Detections],
    output_directory: Path,
) -> dict[str, Tracks]:
    """Write the regions and pixel scores into `output_directory`, and return each video's ground-truth tracks.

    Each of `folds` is a method with the data whose test videos it scores.

    Nothing is written or returned if the method has no maps or fails. A failure is logged, with its traceback if it
    is a programming error, and is not raised, so that the run keeps its frame scores.
    """
    tasks = {
        video.name: partial(
            _localize_video, method, video, detections[video.name].boxes, data.manifest.masks[video.name]
        )
        for method, data in folds
        for video in data.test_videos
        if video.name in data.manifest.masks
    }
    first_method, _ = folds[0]
    try:
        results = map_in_processes(tasks, first_method.execution.videos, "Locating")
    except Exception as error:
        logger = logging.getLogger("vadbench")
        message = format_user_error(error)
        use_traceback = message is None or logger.isEnabledFor(logging.DEBUG)
        logger.warning("  no localisation: %s", message or "the method raised an error", exc_info=use_traceback)
        return {}
    outputs = {name: output for name, output in results.items() if output is not None}
    if not outputs or len(outputs) < len(tasks):
        return {}
    pixel_scores = {name: np.array(output.pixel_scores, np.float32) for name, output in outputs.items()}
    write_regions(output_directory / REGIONS_FILE, {name: output.regions for name, output in outputs.items()})
    write_scores(output_directory / PIXEL_SCORES_FILE, pixel_scores)
    return {name: output.ground_truth for name, output in outputs.items()}


def _localize_video(
    method: AnomalyMethod, video: Video, boxes: Sequence[Boxes] | None, read_masks: MaskReader
) -> LocalizationOutput | None:
    """Return None if the method gives no maps."""
    masks = read_masks()
    height, width = masks.shape[1:]  # repackaged or downscaled frames have another size
    scale_x = width / video.frames.shape[2]
    scale_y = height / video.frames.shape[1]
    box_scale = np.array([scale_x, scale_y, scale_x, scale_y, 1], np.float32)
    pixel_scores: list[float] = []
    regions: list[Boxes] = []
    for scores in method.score_chunks(video.frames, maps=True, boxes=boxes):
        if not len(scores.frames):
            continue
        if scores.maps is None:
            return None
        for chunk_index, anomaly_map in enumerate(scores.maps.numpy()):
            frame_index = len(pixel_scores)
            frame_regions = np.asarray(scores.regions[chunk_index], np.float32) if scores.regions else None
            has_finite_regions = frame_regions is None or np.isfinite(frame_regions).all()
            if not (has_finite_regions and np.isfinite(anomaly_map).all()):
                raise InputError(f"{type(method).__name__} gave no finite map for {video.name} frame {frame_index}")
            if anomaly_map.shape != (height, width):
                anomaly_map = cv2.resize(anomaly_map, (width, height))
            pixel_scores.append(compute_pixel_score(anomaly_map, masks[frame_index]))
            regions.append(extract_peak_boxes(anomaly_map) if frame_regions is None else frame_regions * box_scale)
    return LocalizationOutput(pixel_scores, regions, extract_ground_truth_tracks(masks))
