"""Calling a LightningModule without a vadbench base class, and validating what it returns."""

import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from pytorch_lightning.utilities.signature_utils import is_param_in_hook_signature
from torch import Tensor

from vadbench.datamodules.clip_dataset import ClipBatch
from vadbench.datamodules.types import BEHAVIOURS
from vadbench.errors import InputError, InvalidValueError, is_user_file
from vadbench.lightning_modules.stream import Scores

PROBABILITY_SUM_TOLERANCE = 0.02  # covers the rounding of bfloat16
BATCH_HINT = "Take the clips from `batch.frames`, and a classifier's training targets from `batch.labels`"
# What to change, by a pattern in the message of the exception that a step raised. The first match applies.
ERROR_HINTS = {
    r"values to unpack|tuple indices must be|ClipBatch": BATCH_HINT,
    r"input to conv2d|expected 4D input": (
        "A 2D layer takes [B, C, H, W]: merge time into the channels with `batch.frames.flatten(1, 2)`, "
        "or select a frame with `batch.frames[:, -1]`"
    ),
    r"to have \d+ channels, but got": (
        "Change the layer's input channels, or set data.channels (1 or 3) and data.clip_length to match it. "
        "A 3D layer takes `batch.frames.transpose(1, 2)`"
    ),
    r"[Ss]izes? of tensors?|shapes cannot be multiplied|invalid for input of size": (
        "If the network needs a certain frame size or clip length, set data.image_size or data.clip_length"
    ),
    r"not attached to a `Trainer`": (
        "Scoring runs without a Trainer, so it cannot use `self.trainer`. "
        "Replace `self.trainer.training` with `self.training`"
    ),
}


def validate_predict_step(module_class: type[pl.LightningModule]) -> None:
    """Raise an `InvalidValueError` if `module_class` does not define `predict_step`."""
    if module_class.predict_step is pl.LightningModule.predict_step:
        raise InvalidValueError(
            f"{module_class.__name__} has no predict_step: add `predict_step(self, batch, batch_idx)`, which returns "
            f"[B] anomaly scores or [B, {len(BEHAVIOURS)}] class probabilities for the last frames of `batch.frames`"
        )


def call_predict_step(module: pl.LightningModule, batch: ClipBatch, batch_index: int = 0) -> Any:
    """Return the output of `predict_step`, called as a Trainer calls it. `self.log` does nothing during the call."""
    has_batch_index = is_param_in_hook_signature(module.predict_step, "batch_idx", min_args=2)
    vars(module)["log"] = _discard_logged_value
    try:
        with explain_step_errors(f"{type(module).__name__}.predict_step", batch.frames.shape):
            batch = module.on_after_batch_transfer(module.on_before_batch_transfer(batch, 0), 0)
            return module.predict_step(batch, batch_index) if has_batch_index else module.predict_step(batch)
    finally:
        vars(module).pop("log", None)


def _discard_logged_value(*arguments: Any, **options: Any) -> None:
    """Replace `LightningModule.log`, which needs a Trainer."""


@contextmanager
def explain_step_errors(step_name: str, frames_shape: tuple[int, ...]) -> Iterator[None]:
    """Raise an exception of a step as an `InputError` with the user's traceback lines, the batch shape and a hint."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        user_frames = [
            summary
            for summary, (frame, _) in zip(
                traceback.extract_tb(error.__traceback__), traceback.walk_tb(error.__traceback__), strict=True
            )
            if is_user_file(summary.filename) and not frame.f_globals.get("__name__", "").startswith("vadbench.")
        ]
        hint = next((f" {hint}." for pattern, hint in ERROR_HINTS.items() if re.search(pattern, str(error))), "")
        raise InputError(
            f"{step_name} failed:\n{''.join(traceback.format_list(user_frames))}{type(error).__name__}: {error}\n"
            f"`batch.frames` is float32 [B, T, C, H, W] = {list(frames_shape)}.{hint}"
        ) from error


def parse_scores(output: Any, clip_count: int, step_name: str) -> Scores:
    """Return the [B] scores and the optional [B, H, W] maps in a step's `output`. Axes of size 1 may differ.

    Raises:
        InvalidValueError: `output` has another type or shape, or a score is not finite.
    """
    requirement = f"[B] = [{clip_count}] scores, one for each clip's last frame, or (scores, [B, H, W] maps)"
    is_pair = isinstance(output, tuple | list) and len(output) == 2
    scores = _convert_output(output[0] if is_pair else output, step_name, requirement)
    if scores.numel() != clip_count or (scores.ndim and len(scores) != clip_count):
        raise InvalidValueError(
            f"{step_name} returned scores of shape {list(scores.shape)}, but must return {requirement}. "
            "Reduce over every axis but the first, as in `errors.flatten(1).mean(dim=1)`"
        )
    _validate_finite(scores, step_name)
    if not is_pair or output[1] is None:
        return Scores(scores.reshape(clip_count))
    maps = _convert_output(output[1], step_name, requirement)
    leading_shape = tuple(maps.shape[:-2])
    if leading_shape not in ((clip_count,), (clip_count, 1)) and not (maps.ndim == 2 and clip_count == 1):
        raise InvalidValueError(
            f"{step_name} returned maps of shape {list(maps.shape)}, but must return {requirement}. "
            "Reduce the channels, as in `errors.mean(dim=1)`"
        )
    return Scores(scores.reshape(clip_count), maps.reshape(clip_count, *maps.shape[-2:]))


def parse_probabilities(output: Any, clip_count: int, step_name: str) -> Tensor:
    """Return the [B, class] probabilities in a step's `output`.

    Raises:
        InvalidValueError: `output` has another type or shape, or its rows are not distributions, as logits are not.
    """
    expected_shape = [clip_count, len(BEHAVIOURS)]
    requirement = f"[B, classes] = {expected_shape} probabilities of {', '.join(BEHAVIOURS)}"
    probabilities = torch.atleast_2d(_convert_output(output, step_name, requirement))
    if list(probabilities.shape) != expected_shape:
        raise InvalidValueError(f"{step_name} returned the shape {list(output.shape)}, but must return {requirement}")
    _validate_finite(probabilities, step_name)
    if probabilities.min() < 0 or (probabilities.sum(dim=1) - 1).abs().max() > PROBABILITY_SUM_TOLERANCE:
        raise InvalidValueError(
            f"{step_name} must return probabilities, which are >= 0 and sum to 1 for each clip. "
            "If these are logits, return `logits.softmax(dim=1)`"
        )
    return probabilities


def _convert_output(output: Any, step_name: str, requirement: str) -> Tensor:
    if not isinstance(output, Tensor | np.ndarray):
        type_name = "None" if output is None else f"a {type(output).__name__}"
        raise InvalidValueError(f"{step_name} returned {type_name}, but must return a tensor: {requirement}")
    return torch.as_tensor(output).detach().float()


def _validate_finite(values: Tensor, step_name: str) -> None:
    if not values.isfinite().all():
        raise InvalidValueError(
            f"{step_name} returned NaN or infinity. Add an epsilon to each divisor and logarithm, "
            "and lower the learning rate if the training loss diverged"
        )
