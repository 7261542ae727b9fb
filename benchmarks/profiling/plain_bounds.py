"""Lower bounds on the run time of a plain module: its own forward passes, and the FLOPs of its training steps."""

from collections.abc import Sequence
from functools import partial

import pytorch_lightning as pl
import torch
from pytorch_lightning.utilities import move_data_to_device
from pytorch_lightning.utilities.model_helpers import is_overridden

from vadbench.benchmarks.dry_run import run_first_training_step
from vadbench.benchmarks.jobs import Job
from vadbench.benchmarks.model_size import count_flops
from vadbench.benchmarks.parallel import map_and_time
from vadbench.benchmarks.prediction_checks import create_sample_batch
from vadbench.datamodules.base import VideoDataModule
from vadbench.datamodules.clip_dataset import ClipBatch
from vadbench.datamodules.video.sources import VideoSource
from vadbench.lightning_modules.plain_module import call_predict_step
from vadbench.lightning_modules.sliding_window import SlidingWindow


def measure_forward_rate(method: SlidingWindow, data: VideoDataModule, sources: Sequence[VideoSource]) -> float:
    """Return the frames/s of `predict_step` on a ready batch, for the clips of `sources` and with as many workers."""
    batch = move_data_to_device(create_sample_batch(data, method.clip_options.batch_size), method.device)
    history = getattr(method, "history", 0)
    module = method.module.eval()
    tasks = {
        source.name: partial(_repeat_forward_pass, module, batch, max(source.length - history, 1))
        for source in sorted(sources, key=lambda source: -source.length)
    }
    _, seconds = map_and_time(tasks, method.execution.videos, "Forward passes")
    return sum(source.length for source in sources) / seconds


@torch.inference_mode()
def _repeat_forward_pass(module: pl.LightningModule, batch: ClipBatch, clip_count: int) -> None:
    for start_index in range(0, clip_count, len(batch.frames)):
        rows = slice(clip_count - start_index)  # the last batch is smaller
        call_predict_step(module, ClipBatch(batch.frames[rows], batch.video_index[rows], batch.frame_index[rows]))
    if module.device.type == "cuda":
        torch.cuda.synchronize()


def count_step_flops(job: Job, data: VideoDataModule) -> int:
    """Return the FLOPs of one optimizer step of the job's plain module, or 0 if it does not train."""
    module = job.build_module()
    if not is_overridden("training_step", module):
        return 0
    batch_count: int = job.process_count * job.trainer_options.get("accumulate_grad_batches", 1)
    return batch_count * count_flops(
        partial(run_first_training_step, module, data, job.trainer_options, validation_step_count=0)
    )
