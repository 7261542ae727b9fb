"""Timing a run's checkpoint from files to scores, in the optimized and the reference mode, each in a new process."""

import logging
from collections.abc import Sequence
from functools import partial
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vadbench.benchmarks.data_config import DataConfig
from vadbench.benchmarks.inference import score_files
from vadbench.benchmarks.jobs import Job
from vadbench.benchmarks.model_size import count_flops
from vadbench.benchmarks.parallel import run_in_subprocess
from vadbench.benchmarks.precision import measure_precision
from vadbench.benchmarks.profiling import lower_bounds, plain_bounds
from vadbench.benchmarks.runner import Run, run_jobs
from vadbench.benchmarks.tasks import ClassificationTask, create_task
from vadbench.benchmarks.training import CHECKPOINT_FILE
from vadbench.datamodules.crowd_module import CrowdDataModule
from vadbench.datamodules.datasets import synthetic_square
from vadbench.datamodules.datasets.crowd_splits import select_test_labels
from vadbench.datamodules.types import BEHAVIOURS
from vadbench.datamodules.video.sources import VideoSource
from vadbench.leaderboard.evaluation.classification import evaluate_classes
from vadbench.leaderboard.evaluation.evaluator import evaluate_protocol
from vadbench.leaderboard.evaluation.protocols import PRIMARY_PROTOCOL
from vadbench.leaderboard.records import get_fold_directory
from vadbench.leaderboard.reports.speed_reports import ExecutionModeSpeed, MethodSpeed, SpeedBounds, SpeedReport
from vadbench.lightning_modules.base import Detections, Method
from vadbench.lightning_modules.classifier import Classifier
from vadbench.lightning_modules.crowd.people_classifier import PeopleClassifier
from vadbench.lightning_modules.execution import REFERENCE_EXECUTION, Execution
from vadbench.lightning_modules.method import AnomalyMethod
from vadbench.lightning_modules.sliding_window import SlidingWindow

MAX_SCORE_DIFFERENCE = 0.02  # of the range of the reference mode's scores
MAX_METRIC_DIFFERENCE = 0.005  # in AUC or Kappa
TRACKED_PERSON_COUNT = 30
TRACKED_FRAME_COUNT = 3200
TRACKED_FPS = 30

logger = logging.getLogger("vadbench")


def measure_suite_speeds(jobs: Sequence[Job], output_directory: Path, data_config: DataConfig) -> SpeedReport:
    """Time each row on each dataset. A classifier is timed under its first protocol only.

    Finished runs in `output_directory` are reused, and the others are trained there first.
    """
    first_job_by_row: dict[tuple[str, str], Job] = {}
    for job in jobs:
        first_job_by_row.setdefault((job.dataset, job.row), job)
    suite_result = run_jobs(list(first_job_by_row.values()), output_directory, data_config)
    suite_result.raise_failures()
    speeds = [_measure_run(run) for run in suite_result.runs]
    return SpeedReport(
        suite=suite_result.runs[0].record.suite, hardware=lower_bounds.describe_hardware_with_rates(), methods=speeds
    )


def _measure_run(run: Run) -> MethodSpeed:
    logger.info("Timing %s", run.job)
    optimized, optimized_scores = _time_execution_mode(run, None)
    reference, reference_scores = _time_execution_mode(run, REFERENCE_EXECUTION)
    score_difference = compute_score_difference(optimized_scores, reference_scores)
    metric_difference = _get_primary_metric(optimized) - _get_primary_metric(reference)
    training = run.record.training
    assert training is not None
    has_training = bool(training.logged or training.frames) and training.seconds > 0
    return MethodSpeed(
        method=run.job.row,
        dataset=f"{run.job.dataset}, {run.job.protocol}" if run.job.protocol else run.job.dataset,
        frames=len(reference_scores),
        tuned=optimized,
        plain=reference,
        speedup=optimized.frames_per_second / reference.frames_per_second,
        score_difference=score_difference,
        agree=score_difference <= MAX_SCORE_DIFFERENCE and abs(metric_difference) <= MAX_METRIC_DIFFERENCE,
        training_steps_per_second=training.steps / training.seconds if has_training else None,
        training_frames_per_second=training.frames / training.seconds if has_training and training.frames else None,
        training_seconds=training.seconds if has_training else None,
        training_peak_memory_mb=training.peak_memory_mb if has_training else None,
        tracks_frames_per_second=_measure_track_rate(run),
        limits=_measure_lower_bounds(run),
    )


def _get_primary_metric(speed: ExecutionModeSpeed) -> float:
    """Return the AUC of an anomaly method or the Kappa of a classifier, or 0 if it is undefined."""
    metric = speed.kappa if speed.auc is None else speed.auc
    return 0.0 if metric is None else metric


def _load_first_fold(run: Run) -> tuple[Any, Any]:
    """Return the trained method and the DataModule of the run's first fold."""
    fold_path, fold_data = next(iter(create_task(run.job, run.data).get_folds().items()))
    return run.job.load_method(run.directory / fold_path / CHECKPOINT_FILE, Method), fold_data


def _measure_lower_bounds(run: Run) -> SpeedBounds:
    """Return the decoding and compute bounds. FLOPs are counted on the first test video of the first fold."""
    sources = run.data.manifest.split.videos if isinstance(run.data, CrowdDataModule) else run.data.manifest.test.videos
    fold_count = len(create_task(run.job, run.data).get_folds())
    method, fold_data = _load_first_fold(run)
    video = fold_data.test_videos[0]
    frame_count = next(source.length for source in sources if source.name == video.name)
    flops_per_frame = count_flops(partial(method.predict_step, video)) / frame_count
    forward_frames_per_second = None
    training_flops: float
    if isinstance(method, SlidingWindow):
        assert run.record.training is not None
        training_flops = run.record.training.steps * plain_bounds.count_step_flops(run.job, fold_data)
        forward_frames_per_second = plain_bounds.measure_forward_rate(method, fold_data, sources)
    else:
        training_flops = fold_count * lower_bounds.estimate_training_flops(run.job.build_method(), fold_data)
    decoding_seconds = lower_bounds.measure_decoding_seconds({source.name: source.read for source in sources}, method)
    compute_seconds_per_frame = lower_bounds.estimate_compute_seconds(method, flops_per_frame)
    return SpeedBounds(
        decoding_frames_per_second=sum(source.length for source in sources) / decoding_seconds,
        arithmetic_frames_per_second=1 / compute_seconds_per_frame if flops_per_frame else None,
        forward_frames_per_second=forward_frames_per_second,
        training_arithmetic_seconds=lower_bounds.estimate_compute_seconds(method, training_flops),
    )


def compute_score_difference(scores: NDArray[np.float64], reference: NDArray[np.float64]) -> float:
    """Return the largest absolute difference, as a fraction of the range of `reference`."""
    max_difference = float(np.abs(scores - reference).max())
    reference_range = float(np.ptp(reference))
    return max_difference / reference_range if reference_range else max_difference


def _time_execution_mode(run: Run, execution: Execution | None) -> tuple[ExecutionModeSpeed, NDArray[np.float64]]:
    """Return the speed and the concatenated scores. `execution` is None for the optimized mode."""
    job = run.job
    data = run.data
    if isinstance(data, CrowdDataModule):
        task = ClassificationTask(job, data)
        (scores, seconds), peak_memory_mb = run_in_subprocess(task.classify_folds, run.directory, execution)
        predictions = {video: probabilities.argmax(axis=1) for video, probabilities in scores.items()}
        test_labels = select_test_labels(data.manifest.labels, task.protocol, job.seed)
        metrics = {"kappa": evaluate_classes(predictions, test_labels).kappa}
    else:
        # Only imported boxes are passed, so that a method's detector runs without its cache and is timed.
        imported_detections = {video: Detections(boxes) for video, boxes in data.test_boxes.items()}
        sources_by_checkpoint = {
            run.directory / fold_path / CHECKPOINT_FILE: fold_data.manifest.test.videos
            for fold_path, fold_data in create_task(job, data).get_folds().items()
        }
        (scores, seconds), peak_memory_mb = run_in_subprocess(
            _score_checkpoints, job, sources_by_checkpoint, imported_detections, execution
        )
        float64_scores = {video: video_scores.astype(np.float64) for video, video_scores in scores.items()}
        metrics = {"auc": evaluate_protocol(float64_scores, data.manifest.labels, PRIMARY_PROTOCOL).auc}
    all_scores = np.concatenate(list(scores.values()), dtype=np.float64)
    speed = ExecutionModeSpeed(
        precision=_measure_mode_precision(run, execution),
        frames_per_second=len(all_scores) / seconds,
        peak_memory_mb=peak_memory_mb,
        **metrics,
    )
    return speed, all_scores


def _measure_mode_precision(run: Run, execution: Execution | None) -> str:
    method, fold_data = _load_first_fold(run)
    video = fold_data.test_videos[0]
    boxes = method.get_detections(video).boxes
    method.execution = execution
    return measure_precision(method, video, boxes)


def _score_checkpoints(
    job: Job,
    sources_by_checkpoint: dict[Path, Sequence[VideoSource]],
    imported_detections: dict[str, Detections],
    execution: Execution | None,
) -> tuple[dict[str, NDArray[np.float32]], float]:
    """Return the scores by video, and the seconds from files to scores."""
    scores: dict[str, NDArray[np.float32]] = {}
    seconds = 0.0
    for checkpoint_path, sources in sources_by_checkpoint.items():
        method = job.load_method(checkpoint_path, AnomalyMethod)
        method.execution = execution
        fold_scores, fold_seconds = score_files(method, sources, imported_detections)
        scores |= fold_scores
        seconds += fold_seconds
    return scores, seconds


def _measure_track_rate(run: Run) -> float | None:
    """Return the frames/s from generated tracks to classes, or None if the method does not classify tracks alone."""
    if not issubclass(run.job.method_class, PeopleClassifier):
        return None
    method = run.job.load_method(get_fold_directory(run.directory) / CHECKPOINT_FILE, Classifier)
    if method.needs_emotions:
        return None
    behavior_sequence = np.repeat(BEHAVIOURS, TRACKED_FRAME_COUNT // len(BEHAVIOURS)).tolist()
    simulation = synthetic_square.simulate_crowd(
        np.random.default_rng(0), behavior_sequence, TRACKED_FPS, TRACKED_PERSON_COUNT
    )
    frame_boxes = [synthetic_square.compute_boxes(positions) for positions, _ in simulation]
    track_ids = np.arange(TRACKED_PERSON_COUNT)
    stream = method.start(TRACKED_FPS)
    seconds = sum(
        lower_bounds.measure_seconds(stream.push_tracks, list(chunk), [track_ids] * len(chunk))
        for chunk in batched(frame_boxes, method.execution.chunk)
    )
    return len(frame_boxes) / seconds
