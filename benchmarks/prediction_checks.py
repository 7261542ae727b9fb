"""Checks of a plain module's `predict_step` on a few training clips."""

import numpy as np
import pytorch_lightning as pl
import torch
from pytorch_lightning.utilities.seed import isolate_rng
from torch import Tensor

from vadbench.datamodules.base import VideoDataModule
from vadbench.datamodules.clip_dataset import ClipBatch, ClipCollator
from vadbench.datamodules.types import Task
from vadbench.errors import InputError
from vadbench.lightning_modules.execution import select_device
from vadbench.lightning_modules.plain_module import call_predict_step, parse_probabilities, parse_scores

SAMPLE_CLIP_COUNT = 4
RELATIVE_TOLERANCE = 1e-3


def create_sample_batch(data: VideoDataModule, clip_count: int) -> ClipBatch:
    """Return evenly spaced training clips as a prediction batch, which has no labels."""
    dataset = data.create_clip_dataset("train")
    if not len(dataset):
        raise InputError(f"the training videos have no clip of clip_length={data.clip_options.clip_length} frames")
    clips = [dataset[index] for index in np.linspace(0, len(dataset) - 1, clip_count, dtype=int).tolist()]
    return ClipCollator(data.clip_options.image_size, data.channel_count)(clips)._replace(labels=None)


def validate_predictions(module: pl.LightningModule, batch: ClipBatch, task: Task) -> None:
    """Check a batch and a single clip, and that replacing the last clip changes no other clip's output."""
    outputs = _predict_frames(module, batch, batch.frames, task)[:-1]
    _predict_frames(module, batch, batch.frames[:1], task)
    changed_frames = torch.cat([batch.frames[:-1], torch.rand_like(batch.frames[-1:])])
    changed_outputs = _predict_frames(module, batch, changed_frames, task)[:-1]
    if not _are_close(outputs, changed_outputs):
        raise InputError(
            f"{type(module).__name__}.predict_step gives a clip a result that depends on other clips, so the batch "
            "size and later frames would change it. Do not normalize over the batch or keep state between batches; "
            "the per-video protocol normalizes each video's scores"
        )


def validate_restored_module(
    trained_module: pl.LightningModule, restored_module: pl.LightningModule, data: VideoDataModule
) -> None:
    """Raise `InputError` if `restored_module`, which is the one that gets scored, predicts other values."""
    batch = create_sample_batch(data, SAMPLE_CLIP_COUNT)
    device = select_device()
    with isolate_rng():
        expected_outputs = _predict_frames(trained_module.to(device).eval(), batch, batch.frames, data.task)
        trained_module.cpu()
        restored_outputs = _predict_frames(restored_module.to(device).eval(), batch, batch.frames, data.task)
    if not _are_close(expected_outputs, restored_outputs):
        raise InputError(
            f"{type(trained_module).__name__}.predict_step gives other results after its checkpoint is loaded, so it "
            "uses a fitted or random value that the checkpoint lacks. Store that value with `self.register_buffer`, "
            "or in on_save_checkpoint and on_load_checkpoint"
        )


def _are_close(expected_outputs: Tensor, outputs: Tensor) -> bool:
    return bool((expected_outputs - outputs).abs().max() <= RELATIVE_TOLERANCE * expected_outputs.abs().max())


@torch.inference_mode()
def _predict_frames(module: pl.LightningModule, batch: ClipBatch, frames: Tensor, task: Task) -> Tensor:
    """Return the validated output for `frames`, with the indices of `batch` and a fixed seed."""
    clip_count = len(frames)
    tensors = frames, batch.video_index[:clip_count], batch.frame_index[:clip_count]
    torch.manual_seed(0)
    output = call_predict_step(module, ClipBatch(*(tensor.to(module.device, copy=True) for tensor in tensors)))
    step_name = f"{type(module).__name__}.predict_step"
    if task == "anomaly":
        return parse_scores(output, clip_count, step_name).frames.clone()
    return parse_probabilities(output, clip_count, step_name).clone()
