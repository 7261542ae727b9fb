"""Lower bounds on run time on this machine: video decoding alone, and FLOPs at the device's peak rate."""

import time
from collections.abc import Callable, Iterable, Mapping
from functools import cache, partial
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from torch.utils.data import DataLoader

from vadbench.benchmarks import machine
from vadbench.benchmarks.model_size import count_flops
from vadbench.benchmarks.parallel import map_and_time
from vadbench.benchmarks.training import suppress_lightning_warnings
from vadbench.datamodules.base import VideoDataModule
from vadbench.lightning_modules.base import Method
from vadbench.lightning_modules.execution import create_optimized_execution, select_device

MAX_SAMPLED_STEP_COUNT = 20
PEAK_RATE_REPEAT_COUNT = 5
PEAK_RATE_CHANNEL_COUNT = 256

type FrameReader = Callable[[], Iterable[object]]


def measure_seconds(function: Callable[..., object], *arguments: object) -> float:
    """Return the wall time of `function(*arguments)`, including the GPU work that it queues."""
    start_time = _read_synchronized_clock()
    function(*arguments)
    return _read_synchronized_clock() - start_time


def _read_synchronized_clock() -> float:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def measure_decoding_seconds(frame_readers: Mapping[str, FrameReader], method: Method) -> float:
    """Return the time to decode all videos, which are keyed by name, with as many workers as `method` scores with."""
    tasks = {name: partial(_count_frames, read_frames) for name, read_frames in frame_readers.items()}
    _, seconds = map_and_time(tasks, method.execution.videos, "Decoding")
    return seconds


def _count_frames(read_frames: FrameReader) -> int:
    return sum(1 for _ in read_frames())


@cache
def measure_peak_flop_rate(dtype: torch.dtype, device: torch.device) -> float:
    """Return the FLOP/s of a large matrix product or a wide convolution, whichever is faster."""
    matrix_size = 8192 if device.type == "cuda" else 1024
    image_size = matrix_size // 32
    create_ones = partial(torch.ones, dtype=dtype, device=device)
    # Both are NCHW views of channels-last memory.
    images = create_ones(2, image_size, image_size, PEAK_RATE_CHANNEL_COUNT).permute(0, 3, 1, 2)
    filters = create_ones(PEAK_RATE_CHANNEL_COUNT, 3, 3, PEAK_RATE_CHANNEL_COUNT).permute(0, 3, 1, 2)
    workloads = [
        partial(torch.mm, create_ones(matrix_size, matrix_size), create_ones(matrix_size, matrix_size)),
        partial(torch.conv2d, images, filters, padding=1),
    ]
    return max(
        count_flops(workload) / measure_seconds(workload)
        for workload in workloads
        for _ in range(PEAK_RATE_REPEAT_COUNT)
    )


def estimate_compute_seconds(method: Method, flop_count: float) -> float:
    """Return the time of `flop_count` operations at the peak rate. A method without parameters runs in float32."""
    dtype = method.execution.dtype if list(method.parameters()) else torch.float32
    return flop_count / measure_peak_flop_rate(dtype, method.device)


def describe_hardware_with_rates() -> str:
    """Return the hardware description, followed by the peak FLOP rate in each dtype that methods use."""
    device = select_device()
    dtypes = dict.fromkeys([torch.float32, create_optimized_execution(device).dtype])
    rates = [
        f"{measure_peak_flop_rate(dtype, device) / 1e9:,.0f} GFLOP/s in {str(dtype).removeprefix('torch.')}"
        for dtype in dtypes
    ]
    return f"{machine.describe_hardware(device)}; {', '.join(rates)}"


def estimate_training_flops(method: Method, datamodule: VideoDataModule) -> float:
    """Return the FLOPs of the recipe's steps, extrapolated from evenly spaced ones. Calibration is excluded.

    A method divides any number of steps among its training stages in the recipe's proportions.
    """
    batches: Any = method.training_batches(datamodule.train_videos)
    if isinstance(batches, DataLoader):
        batches = batches.dataset
    step_count = len(batches)
    sample_count = min(MAX_SAMPLED_STEP_COUNT, step_count)
    step_indices = ((np.arange(sample_count) + 0.5) * step_count / sample_count).astype(int).tolist()
    sampled_batches: Any = [batches[step_index] for step_index in step_indices]
    loader: DataLoader[Any] = DataLoader(sampled_batches, batch_size=None)
    with suppress_lightning_warnings(), method.defer_calibration():
        trainer = pl.Trainer(
            accelerator=method.select_device().type,
            devices=1,
            barebones=True,
            max_epochs=1,
        )
        return count_flops(partial(trainer.fit, method, loader)) * step_count / sample_count
