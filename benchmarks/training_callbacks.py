"""The Lightning callbacks of a training run: progress, seeding, checkpoints and signal handling."""

import math
import os
import signal
import sys
import threading
import time
from contextlib import nullcontext
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np
import pytorch_lightning as pl
from pytorch_lightning.callbacks import ModelCheckpoint, ProgressBar
from pytorch_lightning.callbacks.progress.tqdm_progress import Tqdm, TQDMProgressBar

from vadbench.benchmarks.training_statistics import TrainingStatistics
from vadbench.errors import InputError
from vadbench.lightning_modules.base import Method
from vadbench.progress import LOG_FILE_REFRESH_SECONDS, TERMINAL_REFRESH_SECONDS


class RestoreSigtermHandler(pl.Callback):
    """Restore submitit's handler, which ignores SIGTERM and requeues on the next signal. Lightning's would exit."""

    def __init__(self) -> None:
        self.handler = signal.getsignal(signal.SIGTERM) if "SUBMITIT_EXECUTOR" in os.environ else None

    def on_train_start(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        if self.handler and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, self.handler)


class SeedEveryStep(pl.Callback):
    """Seed each step of a plain module, as a `Method` does, because Lightning's checkpoints have no random state."""

    def __init__(self, seed: int) -> None:
        self.seed = seed

    def on_train_batch_start(self, trainer: pl.Trainer, module: pl.LightningModule, *_: Any) -> None:
        if not isinstance(module, Method):
            sequence = np.random.SeedSequence([self.seed, trainer.global_rank, trainer.fit_loop.total_batch_idx])
            pl.seed_everything(int(sequence.generate_state(1)[0]), verbose=False)


class ValidateCheckpointMonitor(pl.Callback):
    """Reject a ModelCheckpoint whose `monitor` an epoch has not logged. Without validation, Lightning only warns."""

    def __init__(self, has_validation_split: bool) -> None:
        self._has_validation_split = has_validation_split
        self._has_finished_epoch = False

    def on_train_epoch_end(self, *_: Any) -> None:
        self._has_finished_epoch = True  # the module's own hook runs later, and may log the metric

    def on_train_epoch_start(self, trainer: pl.Trainer, *_: Any) -> None:
        self._validate_monitors(trainer)

    def on_train_end(self, trainer: pl.Trainer, *_: Any) -> None:
        self._validate_monitors(trainer)

    def _validate_monitors(self, trainer: pl.Trainer) -> None:
        if (self._has_validation_split and trainer.enable_validation) or not self._has_finished_epoch:
            return
        metric_names = [*trainer.callback_metrics, "epoch", "step"]
        for callback in trainer.checkpoint_callbacks:
            if isinstance(callback, ModelCheckpoint) and callback.monitor not in (None, *metric_names):
                raise InputError(
                    f"ModelCheckpoint has monitor={callback.monitor!r}, but the logged metrics are "
                    f"{', '.join(metric_names)}. A validation metric needs a validation_step and data.val_fraction"
                )


class TrainingProgressBar(ProgressBar):
    """One bar for all epochs, on standard error, erased at the end, and redrawn by time instead of at every step."""

    def __init__(self, training_statistics: TrainingStatistics) -> None:
        super().__init__()
        self._training_statistics = training_statistics
        self._is_enabled = True
        self._bar: Tqdm | None = None

    def enable(self) -> None:
        self._is_enabled = True

    def disable(self) -> None:
        self._is_enabled = False

    def on_train_start(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        refresh_seconds = TERMINAL_REFRESH_SECONDS if sys.stderr.isatty() else LOG_FILE_REFRESH_SECONDS
        disable_option = {} if self._is_enabled else {"disable": True}  # an explicit False would override TQDM_DISABLE
        step_count = trainer.estimated_stepping_batches
        self._bar = Tqdm(
            desc=self.train_description,
            total=step_count if 0 < step_count < math.inf else None,
            initial=self._get_completed_step_count(trainer),
            unit=" steps",
            bar_format=TQDMProgressBar.BAR_FORMAT,
            file=sys.stderr,
            leave=False,
            delay=refresh_seconds,
            mininterval=refresh_seconds,
            **disable_option,
        )

    def on_train_batch_end(self, trainer: pl.Trainer, *_: Any) -> None:
        assert self._bar is not None
        losses = self._training_statistics.metric_history.get("loss")
        self._bar.set_postfix(({"loss": losses[-1]} if losses else {}) | trainer.progress_bar_metrics, refresh=False)
        self._bar.update(self._get_completed_step_count(trainer) - self._bar.n)

    def on_train_end(self, *_: Any) -> None:
        if self._bar is not None:
            self._bar.close()

    def on_exception(self, *_: Any) -> None:
        self.on_train_end()

    def _get_completed_step_count(self, trainer: pl.Trainer) -> int:
        """Count batches under manual optimization, where `global_step` and `max_steps` count every optimizer."""
        uses_global_step = trainer.lightning_module.automatic_optimization or trainer.max_steps != -1
        return trainer.global_step if uses_global_step else self._training_statistics.step_count


class TimedCheckpoint(pl.Callback):
    """Save the full state to `path` every `interval`, at the next step from which Lightning resumes exactly.

    Lightning's ModelCheckpoint ignores its time interval under manual optimization, and saves at any step.
    """

    def __init__(self, path: Path, interval: timedelta) -> None:
        self.path = path
        self.interval_seconds = interval.total_seconds()
        self._last_save_time = time.monotonic()

    def on_train_batch_end(self, trainer: pl.Trainer, module: pl.LightningModule, *_: Any) -> None:
        # In a resumed epoch Lightning skips the step of ReduceLROnPlateau, although its validation is still to come.
        trainer.fit_loop._restarting = False
        is_due = time.monotonic() - self._last_save_time >= self.interval_seconds
        if trainer.strategy.reduce_boolean_decision(is_due and _can_resume_exactly(trainer)):
            with module.defer_calibration() if isinstance(module, Method) else nullcontext():
                trainer.save_checkpoint(self.path, weights_only=False)
            self._last_save_time = time.monotonic()


def _can_resume_exactly(trainer: pl.Trainer) -> bool:
    """Return False if resuming after this step would lose accumulated gradients, a validation or an epoch's end."""
    epoch_loop = trainer.fit_loop.epoch_loop
    data_fetcher: Any = trainer.fit_loop._data_fetcher
    return not (
        trainer.should_stop
        or epoch_loop._is_training_done
        or epoch_loop._should_accumulate()
        or epoch_loop._should_check_val_fx(data_fetcher)
    )
