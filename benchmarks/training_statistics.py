"""The Lightning callback that collects the training summary of a record, and stops at a non-finite loss."""

import math
import time
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from torch import Tensor

from vadbench.benchmarks.precision import PrecisionObserver, select_lowest_precision
from vadbench.datamodules.clip_dataset import ClipBatch
from vadbench.errors import InputError
from vadbench.leaderboard.records import TrainingSummary
from vadbench.lightning_modules.base import Method

CURVE_POINT_COUNT = 50
FINAL_METRICS_START_FRACTION = 0.9


class TrainingStatistics(pl.Callback):
    """Stop at a non-finite loss, and collect the training summary of the record.

    Reading a value from a GPU waits for all queued work, so the metrics of several steps are read together: at logging
    steps, and before a validation or a checkpoint. A non-finite loss is therefore never saved.

    Attributes:
        metric_history: The value of each training metric at each step that has been read, or NaN if it had none.
        validation_history: The validation metrics by `global_step`.
    """

    STATE_FIELDS = ("step_count", "frame_count", "elapsed_seconds", "validation_history", "precision")

    def __init__(self) -> None:
        self.step_count = 0
        self.frame_count = 0
        self.elapsed_seconds = 0.0
        self.metric_history: dict[str, list[float]] = {}
        self.validation_history: dict[int, dict[str, float]] = {}
        self.precision: str | None = None
        self._pending_steps: list[tuple[Tensor | None, dict[str, Tensor]]] = []  # the returned loss and the metrics
        self._training_metric_names: set[str] = set()
        self._observer: PrecisionObserver | None = None
        self._observer_context = ExitStack()

    def on_train_start(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        self._previous_time = time.perf_counter()
        # A checkpoint has no metrics, but a scheduler of a resumed run may monitor those of the last validation.
        trainer.callback_metrics.update({name: torch.tensor(value) for name, value in self._last_validation.items()})

    def on_train_batch_start(self, trainer: pl.Trainer, module: pl.LightningModule, *_: Any) -> None:
        # Without parameters, one step is often the whole fit, which observing would slow. Its scoring is observed.
        if self.step_count == 0 and self._observer is None and list(module.parameters()):
            self._observer = self._observer_context.enter_context(PrecisionObserver())

    def on_train_batch_end(
        self, trainer: pl.Trainer, module: pl.LightningModule, outputs: Any, batch: Any, batch_index: int
    ) -> None:
        if self.step_count == 0 and self._observer is not None:
            self._observer_context.close()
            self.precision = select_lowest_precision(self._observer.precisions)
        loss = outputs.get("loss") if isinstance(outputs, Mapping) else None
        if loss is not None:
            loss = loss.detach().mean() * trainer.accumulate_grad_batches  # Lightning has divided by it
        self._pending_steps.append((loss, self._select_training_metrics(trainer)))
        self.step_count += 1
        if isinstance(batch, ClipBatch):
            self.frame_count += math.prod(batch.frames.shape[:2]) * trainer.world_size
        elif isinstance(module, Method):
            self.frame_count += module.frames_per_batch
        if len(self._pending_steps) >= trainer.log_every_n_steps:  # type: ignore[attr-defined]
            self._read_pending_steps()
        self._update_elapsed_seconds()

    def on_validation_start(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        self._read_pending_steps()
        self._training_metric_names = set(self._select_training_metrics(trainer))

    def on_validation_end(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        if not trainer.sanity_checking:
            self.validation_history[trainer.global_step] = {
                name: float(value)
                for name, value in trainer.callback_metrics.items()
                if name not in self._training_metric_names
            }

    def on_train_epoch_end(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        self._read_pending_steps()

    def on_train_end(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        self._observer_context.close()
        if isinstance(module, Method):
            module.update_calibration()  # its duration is part of the training's
        self._update_elapsed_seconds()

    def on_exception(self, trainer: pl.Trainer, module: pl.LightningModule, exception: BaseException) -> None:
        self._observer_context.close()

    def _update_elapsed_seconds(self) -> None:
        current_time = time.perf_counter()
        self.elapsed_seconds += current_time - self._previous_time
        self._previous_time = current_time

    @property
    def _last_validation(self) -> dict[str, float]:
        return next(reversed(self.validation_history.values()), {})

    def _select_training_metrics(self, trainer: pl.Trainer) -> dict[str, Tensor]:
        return {name: value for name, value in trainer.callback_metrics.items() if name not in self._last_validation}

    def _read_pending_steps(self) -> None:
        """Move the pending steps to `metric_history`. If a step returned no loss, all its metrics must be finite."""
        first_step = self.step_count - len(self._pending_steps)
        for step, (loss, tensors) in enumerate(self._pending_steps, first_step):
            metrics = {name: float(value) for name, value in tensors.items()}
            losses = list(metrics.values()) if loss is None else [float(loss)]
            if not all(map(math.isfinite, losses)):
                raise InputError(f"the loss is not finite at step {step}; lower the learning rate")
            if loss is not None:
                metrics.setdefault("loss", losses[0])
            for name in metrics:
                if name not in self.metric_history:
                    self.metric_history[name] = [math.nan] * step
            for name, values in self.metric_history.items():
                values.append(metrics.get(name, math.nan))
        self._pending_steps.clear()

    def build_summary(self, module: pl.LightningModule, global_step: int) -> TrainingSummary:
        """Return the summary without its digest and peak memory, which only the launching process has.

        Args:
            module: The trained module.
            global_step: The step of the final checkpoint. The summary has the last validation up to it.
        """
        final_start_index = int(FINAL_METRICS_START_FRACTION * self.step_count)
        logged = {
            name: _compute_finite_mean(values[final_start_index:]) for name, values in self.metric_history.items()
        }
        logged |= module.calibration_metrics if isinstance(module, Method) else {}
        validations = [metrics for step, metrics in self.validation_history.items() if step <= global_step]
        curves = {name: _compute_curve(values) for name, values in self.metric_history.items()}
        loss_curve = curves.pop("loss", [])
        return TrainingSummary(
            digest="",
            steps=self.step_count,
            frames=self.frame_count,
            seconds=round(self.elapsed_seconds, 2),
            peak_memory_mb=0,
            logged=_round_finite_metrics(logged),
            validation=_round_finite_metrics(validations[-1] if validations else {}),
            loss_curve=[round(loss, 4) for loss in loss_curve if math.isfinite(loss)],
            metric_curves={name: list(map(round_curve_value, curve)) for name, curve in curves.items()},
            precision=self.precision,
        )

    def state_dict(self) -> dict[str, Any]:
        self._read_pending_steps()
        history = {name: torch.tensor(values, dtype=torch.float64) for name, values in self.metric_history.items()}
        return {name: getattr(self, name) for name in self.STATE_FIELDS} | {"metric_history": history}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        vars(self).update(state_dict)
        self.metric_history = {name: values.tolist() for name, values in state_dict["metric_history"].items()}


def round_curve_value(value: float) -> float | None:
    """Return `value` with four significant digits, or None if it is not finite."""
    return float(f"{value:.4g}") if math.isfinite(value) else None


def _compute_curve(values: list[float]) -> list[float]:
    """Return the means of the finite per-step `values` over at most `CURVE_POINT_COUNT` equal parts."""
    bins: dict[int, list[float]] = {}
    for step, value in enumerate(values):
        bins.setdefault(step * CURVE_POINT_COUNT // len(values), []).append(value)
    return list(map(_compute_finite_mean, bins.values()))


def _compute_finite_mean(values: list[float]) -> float:
    """Return the mean of the finite values, or NaN if there is none."""
    finite_values = [value for value in values if math.isfinite(value)]
    return float(np.mean(finite_values)) if finite_values else math.nan


def _round_finite_metrics(metrics: dict[str, float]) -> dict[str, float]:
    return {name: round(value, 5) for name, value in metrics.items() if math.isfinite(value)}
