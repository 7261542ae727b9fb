"""The callback that makes `Trainer.test` log the benchmark's metrics."""

# Every method imports this module, and only `Trainer.test` needs the datasets and the evaluator.
__lazy_modules__ = [
    "vadbench.datamodules.crowd_module",
    "vadbench.datamodules.modules",
    "vadbench.leaderboard.evaluation.score_arrays",
]

import logging
from typing import Any

import pytorch_lightning as pl
import torch
from torch import Tensor

from vadbench.datamodules.crowd_module import CrowdDataModule
from vadbench.datamodules.modules import AnomalyDataModule
from vadbench.datamodules.types import CrowdVideo, Video
from vadbench.errors import InvalidValueError
from vadbench.leaderboard.evaluation.score_arrays import evaluate_scores, get_test_labels
from vadbench.lightning_modules.plain_module import parse_probabilities, parse_scores

LOGGED_METRICS = {
    "anomaly": ("auc", "macro_auc", "ap", "eer"),
    "classification": ("accuracy", "mean_class_accuracy", "kappa"),
}
logger = logging.getLogger("vadbench")

type FrameOutputs = dict[int, Any]  # a score or a list of class probabilities, by frame index


class EvaluationCallback(pl.Callback):
    """Evaluates what `test_step` returns, and logs the metrics that `vadbench bench` records.

    It logs `test/auc`, `test/macro_auc`, `test/ap` and `test/eer` under the `standard` protocol, or on a crowd dataset
    `test/accuracy`, `test/mean_class_accuracy` and `test/kappa` of the DataModule's fold. If a Trainer limit leaves
    test frames without a score, it logs a warning and no metric.

    For a batch of clips, `test_step` returns [B] scores, (scores, maps) or [B, class] probabilities of each clip's
    last frame. For a whole video, it returns those of every frame.
    """

    def __init__(self) -> None:
        self._data: Any = None  # None while this callback is inactive
        self._frame_counts: dict[str, int] = {}  # in the order of `test_videos`
        self._outputs: dict[str, FrameOutputs] = {}

    def on_test_epoch_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._data = None
        self._outputs = {}
        callbacks = trainer.callbacks  # type: ignore[attr-defined]
        if self is not next(callback for callback in callbacks if isinstance(callback, EvaluationCallback)):
            return
        # `trainer.datamodule` would be that of an earlier call if this one was given `dataloaders`.
        data = trainer.test_loop._data_source.instance
        if not isinstance(data, AnomalyDataModule | CrowdDataModule):
            logger.warning("no test metrics: the labels need `trainer.test(model, datamodule=...)` with our DataModule")
            return
        self._data = data
        labels = get_test_labels(data)
        self._frame_counts = {video.name: len(labels[video.name]) for video in data.test_videos}

    def on_test_batch_end(
        self,
        trainer: pl.Trainer,
        pl_module: pl.LightningModule,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        if self._data is None:
            return
        if isinstance(batch, Video | CrowdVideo):
            frame_keys = [(batch.name, frame_index) for frame_index in range(self._frame_counts[batch.name])]
        elif hasattr(batch, "video_index") and hasattr(batch, "frame_index"):
            test_names = list(self._frame_counts)
            video_names = [test_names[video_index] for video_index in batch.video_index.tolist()]
            frame_keys = list(zip(video_names, batch.frame_index.tolist(), strict=True))
        else:
            raise InvalidValueError(
                f"EvaluationCallback needs batches with video_index and frame_index, got a {type(batch).__name__}"
            )
        step_name = f"{type(pl_module).__name__}.test_step"
        if self._data.task == "anomaly":
            values = parse_scores(outputs, len(frame_keys), step_name).frames
        else:
            values = parse_probabilities(outputs, len(frame_keys), step_name)
        for (video, frame_index), value in zip(frame_keys, values.tolist(), strict=True):
            self._outputs.setdefault(video, {})[frame_index] = value

    def on_test_epoch_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        data = self._data
        if data is None:
            return
        outputs = self._gather_outputs(trainer)
        self._data = None
        self._outputs = {}
        scores = {
            video: _backfill_outputs(outputs.get(video, {}), frame_count, data.clip_options.clip_length)
            for video, frame_count in self._frame_counts.items()
        }
        complete_scores = {video: values for video, values in scores.items() if values is not None}
        if len(complete_scores) < len(scores):
            if trainer.is_global_zero:
                logger.warning(
                    "no test metrics: only %d of %d test videos were scored completely, "
                    "as under limit_test_batches or fast_dev_run",
                    len(complete_scores),
                    len(scores),
                )
            return
        metrics = evaluate_scores(complete_scores, data)
        for name in LOGGED_METRICS[data.task]:
            if (value := getattr(metrics, name)) is not None:
                pl_module.log(f"test/{name}", value, sync_dist=True, reduce_fx="max")  # equal in all processes

    def _gather_outputs(self, trainer: pl.Trainer) -> dict[str, FrameOutputs]:
        """Merge the outputs of all processes. A frame that a distributed sampler repeated counts once."""
        outputs: dict[str, FrameOutputs] = {}
        for rank in range(trainer.world_size):
            for video, frame_outputs in trainer.strategy.broadcast(self._outputs, src=rank).items():
                outputs.setdefault(video, {}).update(frame_outputs)
        return outputs


def _backfill_outputs(outputs: FrameOutputs, frame_count: int, clip_length: int) -> Tensor | None:
    """Return a value for every frame, or None if a clip is missing. Frames before the first clip copy its value."""
    first_index = min(clip_length, frame_count) - 1
    if any(frame_index not in outputs for frame_index in range(first_index, frame_count)):
        return None
    values = [outputs.get(frame_index, outputs[first_index]) for frame_index in range(frame_count)]
    return torch.tensor(values, dtype=torch.float32)
