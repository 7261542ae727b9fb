"""Fitting a camera model with the benchmark's training loop, which the `camera` package must not import."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from vadbench.benchmarks import machine
from vadbench.benchmarks.camera.calibration import AlarmOptions, FitResult, fit_camera_model
from vadbench.benchmarks.camera.calibration_report import is_calibration_report, render_calibration_report
from vadbench.benchmarks.camera.model import CameraModel, is_camera_model
from vadbench.benchmarks.camera.training_split import TrainingVideoSplit
from vadbench.benchmarks.dry_run import validate_plain_module
from vadbench.benchmarks.jobs import Job
from vadbench.benchmarks.output_files import ensure_replaceable
from vadbench.benchmarks.training import train
from vadbench.datamodules.modules import TrainOnlyDataModule
from vadbench.datamodules.types import Video
from vadbench.errors import InputError
from vadbench.filesystem import create_temporary_directory, write_atomically
from vadbench.lightning_modules.method import AnomalyMethod


@contextmanager
def fit_job(
    job: Job, split: TrainingVideoSplit, options: AlarmOptions, ignore_regions: list[str]
) -> Iterator[FitResult]:
    """Train the job's method and calibrate its threshold. The result's temporary files exist inside the block.

    Args:
        job: The method and its hyperparameters.
        split: The normal videos, divided into training and held-out frames.
        options: The target false alarm rate and the event durations.
        ignore_regions: The values of `--ignore`: mask image paths or rectangles.
    """
    validate_anomaly_job(job)
    method_class = job.method_class
    is_plain_module = not issubclass(method_class, AnomalyMethod)
    use_gray = (
        not method_class.uses_color if issubclass(method_class, AnomalyMethod) else job.data_options.channels == 1
    )
    machine.keep_freed_memory()
    training_indices = count()
    with create_temporary_directory() as temporary_directory:

        def train_method(videos: list[Video]) -> tuple[AnomalyMethod, Path]:
            training_directory = temporary_directory / f"training-{next(training_indices)}"
            data = TrainOnlyDataModule(videos).with_options(job.data_options)
            if is_plain_module:
                validate_plain_module(job.build_module, data, job.trainer_options)
            checkpoint_path, _ = train(job, data, training_directory, "fit")
            return job.load_method(checkpoint_path, AnomalyMethod), checkpoint_path

        yield fit_camera_model(
            split, train_method, options, temporary_directory, use_gray=use_gray, ignore_regions=ignore_regions
        )


def fit_and_save_model(
    job: Job, split: TrainingVideoSplit, options: AlarmOptions, checkpoint_path: Path
) -> CameraModel:
    """Fit a camera model for a measurement, and write it to `checkpoint_path` without a report."""
    with fit_job(job, split, options, ignore_regions=[]) as result:
        result.model.save(result.method_checkpoint, checkpoint_path)
    return result.model


def write_model_and_report(result: FitResult, warnings: list[str], checkpoint_path: Path) -> None:
    """Write both files. The report is staged first, so that a failure to write either leaves both previous files."""
    validate_model_paths(checkpoint_path)  # a file may have appeared during training
    report = render_calibration_report(result, checkpoint_path.name, warnings)
    with write_atomically(get_report_path(checkpoint_path)) as temporary_path:
        temporary_path.write_text(report, encoding="utf-8", errors="replace", newline="\n")
        result.model.save(result.method_checkpoint, checkpoint_path)


def get_report_path(checkpoint_path: Path) -> Path:
    return checkpoint_path.with_suffix(".html")


def validate_anomaly_job(job: Job) -> None:
    """Raise `InputError` if the job's method is a classifier."""
    if job.task != "anomaly":
        raise InputError(f"{job.method} is a classifier, which needs labelled videos: train it with vadbench bench")


def validate_model_paths(checkpoint_path: Path) -> None:
    """Raise `InputError` if writing the model and its report would replace any file but an earlier model or report."""
    if checkpoint_path.suffix.lower() != ".ckpt" or checkpoint_path.is_dir():
        raise InputError(f"--out must be a .ckpt file path, got {checkpoint_path}")
    ensure_replaceable(checkpoint_path, is_camera_model)
    ensure_replaceable(get_report_path(checkpoint_path), is_calibration_report)
