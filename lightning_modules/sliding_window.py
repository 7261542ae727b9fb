"""The stream of a plain LightningModule: its `predict_step` on the clip that ends at each frame."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import batched, product
from typing import Any, NamedTuple, cast

import numpy as np
import pytorch_lightning as pl
import torch
from torch import Tensor

from vadbench.datamodules.clip_dataset import ClipBatch, convert_frames
from vadbench.datamodules.clip_options import ClipOptions
from vadbench.datamodules.types import BEHAVIOURS, Frames, Task
from vadbench.errors import InputError, InvalidValueError
from vadbench.lightning_modules.base import Method
from vadbench.lightning_modules.classifier import Chunk, Classifier
from vadbench.lightning_modules.execution import Execution, create_optimized_execution
from vadbench.lightning_modules.method import AnomalyMethod
from vadbench.lightning_modules.plain_module import (
    call_predict_step,
    parse_probabilities,
    parse_scores,
    validate_predict_step,
)
from vadbench.lightning_modules.stream import Scores

PROBE_CLIP_COUNT = 2
PROBE_IMAGE_SIZES = ((64, 64), (240, 360))  # for `detect_task`, if the options leave the size to the dataset


class WindowState(NamedTuple):
    """The converted [C, H, W] frames that the next clips start with, and the first one's index in the video."""

    frames: tuple[Tensor, ...]
    start_index: int


class SlidingWindow(Method):
    """The common base of the two wrappers. They are for inference: the plain module itself is trained and saved.

    Attributes:
        module: The plain module.
        clip_options: How frames are converted, and grouped into clips and batches.
    """

    def __init__(self, module: pl.LightningModule, clip_options: ClipOptions) -> None:
        super().__init__()
        validate_predict_step(type(module))
        self.module = module
        self.clip_options = clip_options
        self.to(module.device)

    @property
    def step_name(self) -> str:
        return f"{type(self.module).__name__}.predict_step"

    def create_optimized_execution(self) -> Execution:
        """The module runs as under a default Trainer, in float32 and contiguous memory, on chunks of whole batches."""
        execution = create_optimized_execution(self.device)
        batch_size = self.clip_options.batch_size
        chunk = batch_size * math.ceil(execution.chunk / batch_size)
        return replace(execution, bfloat16=False, channels_last=False, chunk=chunk)

    def _convert_frames(self, frames: Frames | Tensor) -> tuple[Tensor, ...]:
        options = self.clip_options
        return convert_frames(frames, options.image_size, options.channels).to(self.device).unbind()

    def _predict_clips(self, window: WindowState) -> Iterator[tuple[Any, int]]:
        """Yield the module's output and the clip count for each batch of the clips in `window`."""
        clip_length = self.clip_options.clip_length
        batch_size = self.clip_options.batch_size
        for offsets in batched(range(len(window.frames) - clip_length + 1), batch_size):
            # A copy, not a view of overlapping clips, because the module may modify its batch in place.
            frames = torch.stack(
                [frame for offset in offsets for frame in window.frames[offset : offset + clip_length]]
            )
            frame_indices = torch.tensor(offsets, device=self.device) + (window.start_index + clip_length - 1)
            batch = ClipBatch(frames.unflatten(0, (-1, clip_length)), torch.zeros_like(frame_indices), frame_indices)
            batch_index = max(window.start_index + offsets[0], 0) // batch_size
            yield call_predict_step(self.module, batch, batch_index), len(offsets)

    def _advance_window(self, window: WindowState) -> WindowState:
        """Drop the frames that no later clip contains."""
        clip_count = len(window.frames) - self.clip_options.clip_length + 1
        return WindowState(window.frames[clip_count:], window.start_index + clip_count)


class SlidingWindowMethod(SlidingWindow, AnomalyMethod):
    """Streams a module whose `predict_step` returns [B] scores, or (scores, [B, H, W] maps)."""

    def __init__(self, module: pl.LightningModule, clip_options: ClipOptions) -> None:
        super().__init__(module, clip_options)
        self.history = clip_options.clip_length - 1

    def score_frames(self, frames: Tensor, state: WindowState | None) -> tuple[Scores, WindowState]:
        state = state or WindowState((), start_index=0)
        window = state._replace(frames=state.frames + self._convert_frames(frames))
        batches = [parse_scores(output, count, self.step_name) for output, count in self._predict_clips(window)]
        scores = batches[0]
        if len(batches) > 1:
            maps = [batch.maps for batch in batches if batch.maps is not None]
            scores = Scores(torch.cat([batch.frames for batch in batches]), torch.cat(maps) if maps else None)
        return scores, self._advance_window(window)


class SlidingWindowClassifier(SlidingWindow, Classifier):
    """Streams a module whose `predict_step` returns [B, class] probabilities.

    The first clips of a video are padded with its first frame, so that no prediction depends on a later frame.
    """

    def classify_chunk(self, chunk: Chunk, fps: float, state: WindowState | None) -> tuple[Tensor, WindowState]:
        if chunk.frames is None:
            raise InvalidValueError(f"{type(self.module).__name__} classifies frames: call push, not push_tracks")
        converted_frames = self._convert_frames(np.stack(chunk.frames))
        if state is None:
            padding_count = self.clip_options.clip_length - 1
            state = WindowState(converted_frames[:1] * padding_count, start_index=-padding_count)
        window = state._replace(frames=state.frames + converted_frames)
        batches = [parse_probabilities(output, count, self.step_name) for output, count in self._predict_clips(window)]
        return torch.cat(batches), self._advance_window(window)


def create_stream_method(
    module: pl.LightningModule, clip_options: ClipOptions, task: Task
) -> AnomalyMethod | Classifier:
    """Return `module` if it has a stream of its own, and otherwise its sliding-window wrapper for `task`."""
    if isinstance(module, AnomalyMethod | Classifier):
        return module
    wrapper_class = SlidingWindowMethod if task == "anomaly" else SlidingWindowClassifier
    return wrapper_class(module, clip_options)


def detect_task(module: pl.LightningModule, clip_options: ClipOptions) -> Task | None:
    """Return the task of `module`. Unless its class declares `task`, the output shape on random clips gives it.

    Returns:
        None if the module accepts none of the tried frame shapes, or if its output fits neither task. It may still
        work on a dataset's own frames, where an error is reported with their shape.
    """
    if isinstance(module, Method):
        return module.task
    validate_predict_step(type(module))
    if (declared_task := getattr(type(module), "task", None)) in ("anomaly", "classification"):
        return cast(Task, declared_task)
    image_sizes = [clip_options.image_size] if clip_options.image_size else PROBE_IMAGE_SIZES
    channel_counts = [clip_options.channels] if clip_options.channels else [1, 3]
    training_modes = {submodule: submodule.training for submodule in module.modules()}
    module.eval()
    try:
        for image_size, channel_count in product(image_sizes, channel_counts):
            if task := _probe_task(module, (clip_options.clip_length, channel_count, *image_size)):
                return task
        return None
    finally:
        for submodule, is_training in training_modes.items():
            submodule.training = is_training


def _probe_task(module: pl.LightningModule, clip_shape: tuple[int, ...]) -> Task | None:
    frames = torch.rand(PROBE_CLIP_COUNT, *clip_shape, generator=torch.Generator().manual_seed(0)).to(module.device)
    indices = torch.arange(PROBE_CLIP_COUNT, device=module.device)
    try:
        with torch.no_grad():
            output = call_predict_step(module, ClipBatch(frames, torch.zeros_like(indices), indices, None))
    except InputError:
        return None
    scores = output[0] if isinstance(output, tuple | list) and output else output
    tasks_by_shape: dict[tuple[int, ...], Task] = {
        (PROBE_CLIP_COUNT,): "anomaly",
        (PROBE_CLIP_COUNT, 1): "anomaly",
        (PROBE_CLIP_COUNT, len(BEHAVIOURS)): "classification",
    }
    return tasks_by_shape.get(tuple(getattr(scores, "shape", ())))
