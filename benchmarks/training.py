"""Training one run: resumable, logged to CSV, and stopped by a loss that is not finite."""

import logging
import multiprocessing
import os
import signal
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import timedelta
from functools import partial
from multiprocessing.queues import SimpleQueue
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.callbacks import ModelCheckpoint
from pytorch_lightning.loggers import CSVLogger, Logger
from pytorch_lightning.plugins import TorchCheckpointIO
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.strategies import DDPStrategy
from pytorch_lightning.utilities.exceptions import MisconfigurationException, SIGTERMException

from vadbench.benchmarks.checkpoints import is_valid_checkpoint, read_checkpoint, restore_module, save_checkpoint
from vadbench.benchmarks.jobs import Job
from vadbench.benchmarks.machine import PeakMemory
from vadbench.benchmarks.prediction_checks import validate_restored_module
from vadbench.benchmarks.trainer_options import create_trainer_arguments, has_training_limit
from vadbench.benchmarks.training_callbacks import (
    RestoreSigtermHandler,
    SeedEveryStep,
    TimedCheckpoint,
    TrainingProgressBar,
    ValidateCheckpointMonitor,
)
from vadbench.benchmarks.training_statistics import TrainingStatistics
from vadbench.datamodules.base import VideoDataModule
from vadbench.errors import InputError, format_user_error
from vadbench.filesystem import attach_path_to_disk_full_errors, write_text
from vadbench.leaderboard.records import TrainingSummary, format_json, read_json
from vadbench.lightning_modules.base import Method
from vadbench.lightning_modules.checkpoint_entry import store_method_name

CHECKPOINT_FILE = "model.ckpt"
FINAL_CHECKPOINT_FILE = "last.ckpt"
TRAINING_FILE = "training.json"
CHECKPOINT_INTERVAL = timedelta(seconds=60)
LOG_INTERVAL_STEPS = 10
TRAINING_STATE_KEYS = ("callbacks", "optimizer_states", "lr_schedulers")  # of a checkpoint
MISSING_MONITOR_PREFIX = "Early stopping conditioned on metric"  # of the RuntimeError of EarlyStopping
logger = logging.getLogger("vadbench")


def train(
    job: Job,
    data: VideoDataModule,
    directory: Path,
    digest: str,
    loggers: Sequence[Logger] = (),
    callbacks: Sequence[pl.Callback] = (),
) -> tuple[Path, TrainingSummary]:
    """Train `job` in `directory`, and return the path of the final checkpoint and the training summary.

    `digest` identifies the training, and each digest needs its own `directory`. A finished training is returned and an
    interrupted one is resumed. Only the resume checkpoint is ever deleted, once the final one exists. The
    final checkpoint has the last weights, or the best ones if the job has a ModelCheckpoint with a `monitor`.
    `loggers` and `callbacks` are added to the Trainer's.
    """
    resume_path = directory / f"resume-{digest}.ckpt"
    final_path = directory / FINAL_CHECKPOINT_FILE
    if training := _read_finished_training(final_path, digest):
        resume_path.unlink(missing_ok=True)
        return final_path, training
    _validate_training(job, data)
    if not _has_training_step(job):
        job = replace(job, process_count=1)
    fit_arguments = job, data, resume_path, final_path, CHECKPOINT_INTERVAL, loggers, callbacks
    with PeakMemory(job.select_device()) as memory:
        if job.process_count > 1:
            _run_ddp_processes(partial(_fit, *fit_arguments), job.process_count)
        else:
            _fit(*fit_arguments)
    launcher_fields = {"digest": digest, "processes": job.process_count, "peak_memory_mb": memory.megabytes}
    training = read_json(directory / TRAINING_FILE, TrainingSummary).model_copy(update=launcher_fields)
    write_text(directory / TRAINING_FILE, format_json(training))
    resume_path.unlink(missing_ok=True)
    return final_path, training


def _has_training_step(job: Job) -> bool:
    return job.method_class.training_step is not pl.LightningModule.training_step


def _validate_training(job: Job, data: VideoDataModule) -> None:
    """Raise an `InputError` for what would fail during the training, and log the defaults of a plain module."""
    if not _has_training_step(job):
        logger.info("%s has no training_step, so it is evaluated with its initial weights", job.method)
        return
    if job.method_class.configure_optimizers is pl.LightningModule.configure_optimizers:
        raise InputError(
            f"{job.method} has a training_step but no configure_optimizers: add one that returns an optimizer, "
            "or None if the module needs no gradients"
        )
    if not issubclass(job.method_class, Method) and not has_training_limit(job.trainer_options):
        logger.info("%s trains for one epoch; set trainer.max_epochs or trainer.max_steps to change that", job.row)
    for callback in job.trainer_options.get("callbacks", []):
        monitor = str(callback["init_args"].get("monitor"))
        if monitor.startswith("val") and not data.val_videos:
            raise InputError(
                f"{callback['class_path']} monitors {monitor}, but there is no validation split: set data.val_fraction"
            )


def _read_finished_training(checkpoint_path: Path, digest: str) -> TrainingSummary | None:
    """Return the summary beside the checkpoint, if the checkpoint is valid and comes from the training `digest`."""
    with suppress(InputError, OSError):
        training = read_json(checkpoint_path.with_name(TRAINING_FILE), TrainingSummary)
        if training.digest == digest and is_valid_checkpoint(checkpoint_path):
            return training
    return None


@contextmanager
def suppress_lightning_warnings() -> Iterator[None]:
    """Suppress Lightning's warnings, which concern Trainer options that are chosen here deliberately."""
    for logger_name in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(logger_name).setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="pytorch_lightning")
        yield


class _AtomicCheckpointIO(TorchCheckpointIO):
    """Lightning's own writer stages in the system's temporary directory, and its disk-full error has no path.

    A plain module's checkpoint also gets the `vadbench` entry, and the job's settings as its hyperparameters. Those
    load with `weights_only=True`, and do not depend on a call of `save_hyperparameters`.
    """

    def __init__(self, job: Job) -> None:
        self.job = job

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        if not issubclass(self.job.method_class, Method):
            store_method_name(checkpoint, self.job.method_class)
            checkpoint[pl.LightningModule.CHECKPOINT_HYPER_PARAMS_KEY] = self.job.settings
            checkpoint.pop(pl.LightningModule.CHECKPOINT_HYPER_PARAMS_NAME, None)
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        save_checkpoint(checkpoint, Path(path))


class _PathReportingCSVLogger(CSVLogger):
    """A CSVLogger whose disk-full errors name the log directory."""

    def log_hyperparams(self, *arguments: Any, **options: Any) -> None:
        with attach_path_to_disk_full_errors(Path(self.log_dir)):
            super().log_hyperparams(*arguments, **options)

    def save(self) -> None:
        with attach_path_to_disk_full_errors(Path(self.log_dir)):
            super().save()


def _fit(
    job: Job,
    data: VideoDataModule,
    resume_path: Path,
    final_path: Path,
    save_interval: timedelta,
    loggers: Sequence[Logger],
    callbacks: Sequence[pl.Callback],
) -> None:
    """Run the Trainer in this process, which under DDP is one of `job.process_count`."""
    checkpoint_path = resume_path if is_valid_checkpoint(resume_path) else None
    pl.seed_everything(job.seed % 2**32, verbose=False)
    module = job.build_module()
    directory = final_path.parent
    training_statistics = TrainingStatistics()
    arguments: dict[str, Any] = {"log_every_n_steps": LOG_INTERVAL_STEPS}
    arguments |= create_trainer_arguments(job.trainer_options, directory)
    job_callbacks = arguments.pop("callbacks")
    with suppress_lightning_warnings():
        try:
            trainer = pl.Trainer(
                accelerator=job.select_device().type,
                devices=job.process_count,
                strategy=DDPStrategy(find_unused_parameters=True) if job.process_count > 1 else "auto",
                # Lightning's SLURM environment would take the job's signals from submitit.
                plugins=[LightningEnvironment(), _AtomicCheckpointIO(job)],
                default_root_dir=directory,
                logger=[*loggers, _PathReportingCSVLogger(directory, name=None)],
                callbacks=[
                    SeedEveryStep(job.seed),
                    training_statistics,
                    *job_callbacks,
                    ValidateCheckpointMonitor(has_validation_split=data.clip_options.val_fraction > 0),
                    TimedCheckpoint(resume_path, save_interval),
                    RestoreSigtermHandler(),
                    TrainingProgressBar(training_statistics),
                    *callbacks,
                ],
                enable_checkpointing=any(isinstance(callback, ModelCheckpoint) for callback in job_callbacks),
                enable_model_summary=False,
                **arguments,
            )
            if _has_training_step(job):
                trainer.fit(module, datamodule=data, ckpt_path=checkpoint_path, weights_only=True)
            else:
                module.configure_model()
                trainer.strategy.connect(module)
                trainer.datamodule = data  # type: ignore[attr-defined]
        except SIGTERMException:  # a SystemExit with exit code 0
            raise SystemExit(128 + signal.SIGTERM) from None
        except (MisconfigurationException, RuntimeError) as error:
            if isinstance(error, RuntimeError) and not str(error).startswith(MISSING_MONITOR_PREFIX):
                raise
            raise InputError(f"the Trainer cannot train {job.method}: {error}") from error
        global_step = _save_final_checkpoint(trainer, final_path)
    if trainer.is_global_zero:
        if not isinstance(module, Method) and global_step == trainer.global_step:
            module.trainer = None
            restored_module = restore_module(job.method_class, final_path, read_checkpoint(final_path), job.settings)
            validate_restored_module(module, restored_module, data)
        write_text(directory / TRAINING_FILE, format_json(training_statistics.build_summary(module, global_step)))


def _save_final_checkpoint(trainer: pl.Trainer, path: Path) -> int:
    """Save the best weights of a ModelCheckpoint with a `monitor`, or else the last ones, and return their step."""
    for callback in trainer.checkpoint_callbacks:
        if isinstance(callback, ModelCheckpoint) and callback.monitor:
            if not callback.best_model_path:
                logger.warning("ModelCheckpoint has saved no best %s, so the last weights are used", callback.monitor)
                continue
            checkpoint = torch.load(callback.best_model_path, map_location="cpu", weights_only=True)
            if trainer.is_global_zero:
                save_checkpoint(
                    {key: value for key, value in checkpoint.items() if key not in TRAINING_STATE_KEYS}, path
                )
            return int(checkpoint["global_step"])
    trainer.save_checkpoint(path, weights_only=True)
    return trainer.global_step


def _run_ddp_processes(fit: Callable[[], None], process_count: int) -> None:
    """Call `fit` in `process_count` new processes. A user error is raised as `InputError`; others keep their traceback.

    torch passes on only the text of a process's traceback, so the processes classify their own errors.
    """
    error_messages = multiprocessing.get_context("spawn").SimpleQueue()
    arguments = fit, LightningEnvironment().main_port, error_messages
    try:
        torch.multiprocessing.spawn(_run_ddp_process, arguments, process_count)
    except torch.multiprocessing.ProcessRaisedException as error:
        if error_messages.empty():
            raise
        raise InputError(f"in a DDP process: {error_messages.get()}") from error


def _run_ddp_process(rank: int, fit: Callable[[], None], main_port: int, error_messages: "SimpleQueue[str]") -> None:
    # With LOCAL_RANK set, Lightning joins the process group and starts no process itself.
    os.environ.update(LOCAL_RANK=str(rank), MASTER_PORT=str(main_port))
    try:
        fit()
    except Exception as error:
        if message := format_user_error(error):
            error_messages.put(message)
        raise
