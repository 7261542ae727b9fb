"""One run, for either task: it is skipped, evaluated from existing weights, or trained fold by fold."""

import logging
import shutil
import statistics
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

from vadbench.benchmarks.checkpoints import is_valid_checkpoint, save_checkpoint
from vadbench.benchmarks.imported_checkpoints import copy_imported_checkpoint
from vadbench.benchmarks.jobs import Job
from vadbench.benchmarks.precision import select_lowest_precision
from vadbench.benchmarks.tasks import BenchmarkTask
from vadbench.benchmarks.training import CHECKPOINT_FILE, train
from vadbench.benchmarks.training_statistics import round_curve_value
from vadbench.errors import InputError
from vadbench.leaderboard.evaluation.recompute import add_missing_metrics
from vadbench.leaderboard.records import (
    RECORD_FILE,
    AnomalyRecord,
    ClassificationRecord,
    TrainingSummary,
    read_record,
    write_record,
)
from vadbench.leaderboard.run_directory import LOG_DIRECTORY, get_work_directory, remove_training_files, write_run

if TYPE_CHECKING:
    from vadbench.benchmarks.tracking.tracker import LiveRun

logger = logging.getLogger("vadbench")


class FinishedRun(NamedTuple):
    run_directory: Path
    record: AnomalyRecord | ClassificationRecord
    superseded_directory: Path | None = None  # where the run that it replaced has moved


class _FoldFiles(NamedTuple):
    checkpoint_path: Path
    log_directory: Path


class _TrainedModels(NamedTuple):
    folds: dict[Path, _FoldFiles]  # by fold path, relative to the run directory
    training: TrainingSummary | None  # None for an imported checkpoint


def execute_job(
    task: BenchmarkTask[Any],
    output_directory: Path,
    run_directory: Path,
    forced_at_ns: int | None,
    live_run: "LiveRun | None" = None,
) -> FinishedRun:
    """Bring the run in `run_directory` up to date. The caller holds its lock.

    Args:
        task: The job and its data.
        output_directory: Where runs with reusable weights are searched.
        run_directory: The run's directory. A previous run there stays untouched until the new one has succeeded.
        forced_at_ns: With --force, the file system time before which no run is reused.
        live_run: With --wandb, receives the logs if the job trains.
    """
    job = task.job
    code_digest = job.compute_code_digest()
    pretrained_digest = job.compute_pretrained_digest()
    dataset = task.describe_dataset()
    device = job.select_device()
    configured_precision = job.build_method().to(device).execution.precision
    if job.checkpoint is None:
        digest = job.compute_training_digest(*task.list_training_inputs(dataset), device.type, configured_precision)
    else:
        digest = job.checkpoint.digest
    work_directory = get_work_directory(run_directory, digest if forced_at_ns is None else f"{digest}-{forced_at_ns}")
    fold_paths = list(task.get_folds())

    record = _read_reusable_record(run_directory, fold_paths, digest, forced_at_ns)
    scoring_inputs = job.recorded_options, dataset, code_digest, pretrained_digest
    if record and (record.options, record.dataset, record.code_digest, record.pretrained_digest) == scoring_inputs:
        with suppress(InputError, OSError):  # damaged scores are computed again
            if task.is_evaluation_current(run_directory, record):
                if isinstance(record, AnomalyRecord):
                    record = add_missing_metrics(run_directory, record, task.data.manifest.labels)
                logger.info("  finished earlier, in %s", run_directory)
                remove_training_files(work_directory)
                return FinishedRun(run_directory, record)

    models: _TrainedModels | None = _TrainedModels(folds={}, training=None)
    if job.checkpoint is None:
        models = _find_reusable_models(output_directory, run_directory, fold_paths, digest, forced_at_ns)
    if models is None:
        models = _train_folds(task, work_directory, digest, live_run)
    superseded_directories: list[Path] = []
    with write_run(run_directory, superseded_directories.append, work_directory) as staging_directory:
        # The metrics come from the stored checkpoints and scores, so anyone who loads those gets the same.
        if job.checkpoint is not None:
            copy_imported_checkpoint(job, staging_directory / CHECKPOINT_FILE)
        for fold_path, fold_files in models.folds.items():
            _stage_fold(job, fold_files, staging_directory / fold_path)
        record = task.evaluate(
            staging_directory, models.training, **job.record_fields, dataset=dataset, code_digest=code_digest
        )
        record.pretrained_digest = pretrained_digest
        record.updated_at = datetime.now(UTC)
        write_record(staging_directory, record)
    remove_training_files(work_directory)
    return FinishedRun(run_directory, record, *superseded_directories)


def _read_reusable_record(
    run_directory: Path, fold_paths: list[Path], digest: str, forced_at_ns: int | None
) -> AnomalyRecord | ClassificationRecord | None:
    """Return the run's record if its training or imported checkpoint has `digest`, and its checkpoints are valid."""
    record_path = run_directory / RECORD_FILE
    with suppress(InputError, OSError):
        if forced_at_ns is not None and record_path.stat().st_mtime_ns <= forced_at_ns:
            return None
        if digest.encode() not in record_path.read_bytes():  # much faster than parsing every record
            return None
        record = read_record(record_path)
        checkpoint_paths = (run_directory / fold_path / CHECKPOINT_FILE for fold_path in fold_paths)
        stored_digest = record.training.digest if record.training else record.checkpoint_digest
        if stored_digest == digest and all(map(is_valid_checkpoint, checkpoint_paths)):
            return record
    return None


def _find_reusable_models(
    output_directory: Path, run_directory: Path, fold_paths: list[Path], digest: str, forced_at_ns: int | None
) -> _TrainedModels | None:
    """Search all suites for a run that differs only in how it scores or, for an anomaly method, in its labels."""
    for directory in [run_directory, *sorted(output_directory.glob(f"*/*/*/{run_directory.name}"))]:
        record = _read_reusable_record(directory, fold_paths, digest, forced_at_ns)
        if record is not None and record.training is not None:
            logger.info("  using the weights trained in %s", directory)
            folds = {
                fold_path: _FoldFiles(directory / fold_path / CHECKPOINT_FILE, directory / fold_path / LOG_DIRECTORY)
                for fold_path in fold_paths
            }
            return _TrainedModels(folds, record.training)
    return None


def _train_folds(
    task: BenchmarkTask[Any], work_directory: Path, digest: str, live_run: "LiveRun | None"
) -> _TrainedModels:
    """Train each fold in `work_directory`, where an interrupted attempt has left its progress."""
    folds = {}
    trainings = []
    if live_run is not None:
        live_run.start(work_directory, digest)
    for fold_path, fold_data in task.get_folds().items():
        loggers, callbacks = live_run.create_loggers_and_callbacks(fold_path, fold_data) if live_run else ([], [])
        checkpoint_path, training = train(task.job, fold_data, work_directory / fold_path, digest, loggers, callbacks)
        folds[fold_path] = _FoldFiles(checkpoint_path, work_directory / fold_path)
        trainings.append(training)
    return _TrainedModels(folds, _combine_trainings(trainings))


def _stage_fold(job: Job, fold_files: _FoldFiles, fold_directory: Path) -> None:
    """Copy a fold's logs, and its checkpoint with the scoring settings of `job`, into `fold_directory`."""
    checkpoint = torch.load(fold_files.checkpoint_path, map_location="cpu", weights_only=True)
    for name in job.scoring_settings:
        checkpoint["hyper_parameters"][name] = job.settings[name]
    save_checkpoint(checkpoint, fold_directory / CHECKPOINT_FILE)
    for version_directory in fold_files.log_directory.glob("version_*/"):
        shutil.copytree(version_directory, fold_directory / LOG_DIRECTORY / version_directory.name)


def _combine_trainings(trainings: list[TrainingSummary]) -> TrainingSummary:
    """Return the sums of the folds' counts and times, and the means of their logged values."""
    first = trainings[0]
    losses_by_position = zip(*(training.loss_curve for training in trainings), strict=False)
    return TrainingSummary(
        digest=first.digest,
        steps=sum(training.steps for training in trainings),
        processes=first.processes,
        frames=sum(training.frames for training in trainings),
        seconds=round(sum(training.seconds for training in trainings), 2),
        peak_memory_mb=max(training.peak_memory_mb for training in trainings),
        logged=_average_by_name([training.logged for training in trainings]),
        validation=_average_by_name([training.validation for training in trainings]),
        loss_curve=[round(statistics.fmean(losses), 4) for losses in losses_by_position],
        metric_curves=_average_curves([training.metric_curves for training in trainings]),
        precision=select_lowest_precision(training.precision for training in trainings),
    )


def _average_curves(fold_curves: list[dict[str, list[float | None]]]) -> dict[str, list[float | None]]:
    """Return the pointwise mean of each curve of the first fold, over the folds that have a value at that point."""
    mean_curves: dict[str, list[float | None]] = {}
    for name in fold_curves[0]:
        points = zip(*(curves[name] for curves in fold_curves if name in curves), strict=False)
        logged_points = ([value for value in point if value is not None] for point in points)
        mean_curves[name] = [round_curve_value(statistics.fmean(point)) if point else None for point in logged_points]
    return mean_curves


def _average_by_name(fold_values: list[dict[str, float]]) -> dict[str, float]:
    """Return the mean of each value of the first fold, over the folds that have it."""
    return {
        name: round(statistics.fmean(values[name] for values in fold_values if name in values), 5)
        for name in fold_values[0]
    }
