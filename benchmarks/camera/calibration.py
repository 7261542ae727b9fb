"""Fitting a method and its alarm threshold to a camera's normal video."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from vadbench.benchmarks.camera.events import AlarmParameters
from vadbench.benchmarks.camera.exclusions import (
    Exclusion,
    compute_retained_scores,
    create_exclusion_masks,
    create_outlier_exclusion,
    find_unhealthy_segments,
)
from vadbench.benchmarks.camera.health import HealthStatus
from vadbench.benchmarks.camera.model import CameraCalibration, CameraModel
from vadbench.benchmarks.camera.monitoring import format_timestamp
from vadbench.benchmarks.camera.outliers import find_outliers
from vadbench.benchmarks.camera.preprocessing import FramePreprocessor, read_ignore_mask
from vadbench.benchmarks.camera.score_curves import ScoreCurve, compute_score_curve
from vadbench.benchmarks.camera.threshold import (
    CONFIDENCE,
    ThresholdEstimate,
    compute_required_hours,
    compute_threshold,
)
from vadbench.benchmarks.camera.training_frames import TrainingFrameStore
from vadbench.benchmarks.camera.training_split import TrainingVideoSplit
from vadbench.datamodules.types import Video
from vadbench.datamodules.video.frames import compute_working_size
from vadbench.lightning_modules.method import AnomalyMethod
from vadbench.progress import track_progress

MAX_RETRAINING_COUNT = 3
MIN_HELD_OUT_SECONDS = 1  # that must remain after outliers are excluded
TrainFunction = Callable[[list[Video]], tuple[AnomalyMethod, Path]]  # returns a new method and its checkpoint

logger = logging.getLogger("vadbench")


@dataclass(frozen=True)
class AlarmOptions:
    false_alarms: float = 1.0  # per hour
    min_duration: float = 0.3  # the minimum duration of an event
    merge_seconds: float = 2.0  # the maximum gap within an event


@dataclass(frozen=True)
class FitResult:
    """The checkpoint and the thumbnails of `curves` are in the temporary directory of `fit_camera_model`."""

    model: CameraModel
    method_checkpoint: Path
    curves: list[ScoreCurve]  # of the final method
    exclusions: list[Exclusion]
    estimate: ThresholdEstimate


def fit_camera_model(
    split: TrainingVideoSplit,
    train_method: TrainFunction,
    options: AlarmOptions,
    temporary_directory: Path,
    *,
    use_gray: bool,
    ignore_regions: list[str],
) -> FitResult:
    """Train a method, retrain it without unhealthy and outlying segments, and compute its threshold.

    Args:
        split: The input videos.
        train_method: Called once, and again whenever frames that it was trained on are excluded.
        options: The requested alarm behavior.
        temporary_directory: Receives the training frames and thumbnails.
        use_gray: Whether the method takes grayscale frames.
        ignore_regions: The values of `--ignore`.
    """
    size = compute_working_size(split.source_size)
    ignore_mask = read_ignore_mask(ignore_regions, split.source_size, size)
    preprocessor = FramePreprocessor(size, use_gray, ignore_mask, intensity_range=split.intensity_range)
    store = TrainingFrameStore(split, preprocessor, temporary_directory)
    training_set = store.create_training_set()
    exclusions: list[Exclusion] = []
    for retraining_count in range(MAX_RETRAINING_COUNT + 1):
        method, method_checkpoint = train_method(training_set.videos)
        model = CameraModel(method, training_set.preprocessor)
        curves = _score_videos(model, split, store, temporary_directory)
        previous_count = len(exclusions)
        exclusions += find_unhealthy_segments(curves, exclusions)
        if retraining_count == MAX_RETRAINING_COUNT:
            break
        # Outliers are searched only in the scores of a method that was not trained on any excluded frame.
        while not (needs_retraining := _contains_training_frames(exclusions[previous_count:], curves)):
            segments = find_outliers(
                compute_retained_scores(curves, exclusions, options.min_duration),
                split.fps,
                motion_ratio=training_set.motion_ratio,
                min_threshold=method.min_alarm_threshold,
                previous_outliers=[exclusion.segment for exclusion in exclusions if exclusion.is_outlier],
            )
            outliers = [
                create_outlier_exclusion(segment, curves[segment.video_index], options.min_duration)
                for segment in segments
            ]
            # If all held-out video scores high, the method is overfitted, and these scores are the realistic ones.
            if not outliers or _compute_held_out_seconds(curves, exclusions + outliers) < MIN_HELD_OUT_SECONDS:
                break
            exclusions += outliers
        if not needs_retraining:
            break
        logger.info("Retraining without the excluded segments")
        training_set = store.create_training_set(create_exclusion_masks(curves, exclusions))
    calibration, estimate = _calibrate_alarm(split, curves, exclusions, options, method.min_alarm_threshold)
    exclusions.sort(key=lambda exclusion: (exclusion.segment.video_index, exclusion.segment.start))
    return FitResult(replace(model, calibration=calibration), method_checkpoint, curves, exclusions, estimate)


def _score_videos(
    model: CameraModel, split: TrainingVideoSplit, store: TrainingFrameStore, temporary_directory: Path
) -> list[ScoreCurve]:
    assert model.preprocessor is not None
    # The store yields 8-bit frames. The scorer needs a calibration for its frame rate only.
    unused_alarm = AlarmParameters(threshold=0, median_score=0, min_duration_seconds=0, merge_seconds=0)
    calibration = CameraCalibration(
        source_size=split.source_size, fps=split.fps, alarm=unused_alarm, threshold_description=""
    )
    model = CameraModel(model.method, replace(model.preprocessor, intensity_range=None), calibration)
    return [
        compute_score_curve(
            model, video.name, video.fps, store.read_frames(index), temporary_directory / f"thumbnails-{index}"
        )
        for index, video in enumerate(track_progress(split.videos, "Calibrating", "videos"))
    ]


def _contains_training_frames(exclusions: Sequence[Exclusion], curves: list[ScoreCurve]) -> bool:
    """Return True if `exclusions` contains training frames with an outlier or a camera failure."""
    return any(
        not curves[exclusion.segment.video_index].is_held_out[exclusion.segment.frames].all()
        for exclusion in exclusions
        if exclusion.status is not HealthStatus.UNMONITORED
    )


def _compute_held_out_seconds(curves: list[ScoreCurve], exclusions: list[Exclusion]) -> float:
    masks = create_exclusion_masks(curves, exclusions)
    return float(
        sum(np.count_nonzero(curve.is_held_out & ~mask) / curve.fps for curve, mask in zip(curves, masks, strict=True))
    )


def _calibrate_alarm(
    split: TrainingVideoSplit,
    curves: list[ScoreCurve],
    exclusions: list[Exclusion],
    options: AlarmOptions,
    min_threshold: float,
) -> tuple[CameraCalibration, ThresholdEstimate]:
    sustained_scores = np.concatenate(compute_retained_scores(curves, exclusions, options.min_duration))
    is_valid = ~np.isnan(sustained_scores)
    is_held_out = np.concatenate([curve.is_held_out for curve in curves])
    is_calibration_frame = is_held_out & ~np.concatenate(create_exclusion_masks(curves, exclusions))
    held_out_seconds = _compute_held_out_seconds(curves, exclusions)
    excluded_alarm_count = sum(
        bool(curves[exclusion.segment.video_index].is_held_out[exclusion.segment.frames].any())
        for exclusion in exclusions
        if exclusion.is_outlier
    )
    estimate = compute_threshold(
        sustained_scores[is_valid & is_held_out],
        sustained_scores[is_valid & ~is_held_out],
        split.fps,
        options.false_alarms,
        held_out_seconds=held_out_seconds,
        excluded_alarm_count=excluded_alarm_count,
    )
    alarm = AlarmParameters(
        threshold=max(estimate.threshold, min_threshold),
        median_score=float(np.median(np.concatenate([curve.scores for curve in curves])[is_calibration_frame])),
        min_duration_seconds=options.min_duration,
        merge_seconds=options.merge_seconds,
    )
    description = _describe_threshold(alarm.threshold, estimate, options, held_out_seconds, excluded_alarm_count)
    return CameraCalibration(
        source_size=split.source_size, fps=split.fps, alarm=alarm, threshold_description=description
    ), estimate


def _describe_threshold(
    threshold: float,
    estimate: ThresholdEstimate,
    options: AlarmOptions,
    held_out_seconds: float,
    excluded_alarm_count: int,
) -> str:
    sentences = [
        f"The threshold is {threshold:.4g}, for a requested false-alarm rate of {options.false_alarms:g} per hour, "
        f"from {format_timestamp(held_out_seconds)} of held-out video."
    ]
    if estimate.max_false_alarms_per_hour is None:
        sentences.append(
            f"That is too short to bound the rate, which takes {compute_required_hours(options.false_alarms):.2g} "
            "hours, so the threshold is a conservative estimate above every score that was not excluded."
        )
    else:
        sentences.append(
            f"On similar video, the rate is at most {estimate.max_false_alarms_per_hour:.3g} per hour "
            f"with {CONFIDENCE:.0%} confidence."
        )
        if excluded_alarm_count:
            sentences.append(f"This bound counts the excluded outliers ({excluded_alarm_count}) as false alarms.")
    if threshold > estimate.threshold:
        sentences.append("It is the lowest threshold that the method allows.")
    return " ".join(sentences)
