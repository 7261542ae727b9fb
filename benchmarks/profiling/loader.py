"""The throughput and memory of the standard clip loader on Ped2."""

import logging
import math
import time
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil
import torch
from PIL import Image

from vadbench.benchmarks import machine, parallel
from vadbench.benchmarks.profiling.report import ProfilingReport
from vadbench.datamodules.base import VideoDataModule
from vadbench.datamodules.clip_options import DEFAULT_OPTIONS, ClipOptions
from vadbench.datamodules.datasets.base import DatasetNotFoundError
from vadbench.datamodules.datasets.ucsd import UCSD
from vadbench.datamodules.memory_map import BoundedMemoryMap
from vadbench.datamodules.modules import AnomalyDataModule, TrainOnlyDataModule
from vadbench.datamodules.registry import get_dataset
from vadbench.datamodules.types import Video
from vadbench.filesystem import create_temporary_directory
from vadbench.leaderboard.reports.formats import TableRow

PED2_FRAME_SIZE = 240, 360  # height, width
RESIZED_FRAME_SIZE = 128, 192
OPTIONS = (
    *(ClipOptions(num_workers=worker_count) for worker_count in (0, 2, 4)),
    *(ClipOptions(num_workers=worker_count, image_size=RESIZED_FRAME_SIZE) for worker_count in (0, 2)),
)
LARGE_DATASET_OPTIONS = tuple(ClipOptions(num_workers=worker_count) for worker_count in (0, 2))
LARGE_DATASET_COPY_COUNT = 8
MIN_TIMED_CLIP_COUNT = 7000
MEMORY_SAMPLE_COUNT = 5
logger = logging.getLogger("vadbench")


@dataclass(frozen=True)
class LoaderMeasurement:
    """One loader configuration. The memory values are None on systems other than Linux."""

    frame_count: int
    frame_size: tuple[int, int]  # height, width
    worker_count: int
    clips_per_second: float
    main_process_mb: float | None
    memory_per_worker_mb: float | None

    def format_row(self) -> TableRow:
        return {
            "Training frames": f"{self.frame_count:,}",
            "Frame size": f"{self.frame_size[1]}x{self.frame_size[0]}",
            "Workers": str(self.worker_count),
            "Clips/s": f"{self.clips_per_second:,.0f}",
            "Main process, MB": "-" if self.main_process_mb is None else f"{self.main_process_mb:,.0f}",
            "Each worker, MB": "-" if self.memory_per_worker_mb is None else f"{self.memory_per_worker_mb:,.0f}",
        }


def measure_loader(data_directory: Path | None) -> ProfilingReport:
    """Measure each configuration in a new process, on Ped2 if `data_directory` has it, else on generated frames."""
    with create_temporary_directory() as temporary_directory:
        data = AnomalyDataModule("ucsd-ped2", data_directory)
        data_description = "UCSD Ped2"
        try:
            data.prepare_data()
        except DatasetNotFoundError:
            logger.info("Ped2 was not found, so frames of its size are generated")
            _write_generated_ped2(temporary_directory / "data")
            data = AnomalyDataModule("ucsd-ped2", temporary_directory / "data", temporary_directory / "cache")
            data_description = "Generated frames of Ped2's size"
        large_data = TrainOnlyDataModule(_copy_videos(data.train_videos, temporary_directory))
        datamodules = [*map(data.with_options, OPTIONS), *map(large_data.with_options, LARGE_DATASET_OPTIONS)]
        for datamodule in datamodules:
            datamodule.setup("fit")
        measurements = [parallel.run_in_subprocess(_measure_datamodule, datamodule)[0] for datamodule in datamodules]
    note = (
        f"{data_description}, in shuffled float32 batches of {DEFAULT_OPTIONS.batch_size} clips of "
        f"{DEFAULT_OPTIONS.clip_length} frames. Hardware: {machine.describe_hardware(torch.device('cpu'))}."
    )
    return ProfilingReport.from_measurements(measurements, note)


def _measure_datamodule(data: VideoDataModule) -> LoaderMeasurement:
    """Sample the memory during one epoch, which also fills the page cache, and then time further epochs."""
    warnings.filterwarnings("ignore", "This DataLoader will create")  # more workers than cores, on purpose
    loader = data.train_dataloader()
    sample_interval = max(len(loader) // MEMORY_SAMPLE_COUNT, 1)
    memory_samples = [
        _measure_memory() for batch_index, _ in enumerate(loader) if psutil.LINUX and batch_index % sample_interval == 0
    ]
    epoch_count = math.ceil(MIN_TIMED_CLIP_COUNT / len(data.create_clip_dataset("train")))
    start_time = time.perf_counter()
    batch_shapes = [batch.frames.shape for _ in range(epoch_count) for batch in loader]
    elapsed_seconds = time.perf_counter() - start_time
    return LoaderMeasurement(
        frame_count=sum(map(len, data.train_videos)),
        frame_size=(batch_shapes[0][-2], batch_shapes[0][-1]),
        worker_count=data.clip_options.num_workers,
        clips_per_second=sum(shape[0] for shape in batch_shapes) / elapsed_seconds,
        main_process_mb=max((main_mb for main_mb, _ in memory_samples), default=None),
        memory_per_worker_mb=max((mb for _, worker_mbs in memory_samples for mb in worker_mbs), default=None),
    )


def _measure_memory() -> tuple[float, list[float]]:
    """Return this process's anonymous memory, and the memory that each worker does not share with it, in megabytes.

    Both exclude mapped files, whose pages are the operating system's page cache.
    """
    process = psutil.Process()
    worker_mbs = [
        sum(min(region.private_dirty, region.anonymous) for region in worker.memory_maps(grouped=False)) / 1e6
        for worker in process.children()
    ]
    return sum(region.anonymous for region in process.memory_maps()) / 1e6, worker_mbs


def _copy_videos(videos: list[Video], output_directory: Path) -> list[Video]:
    """Return `LARGE_DATASET_COPY_COUNT` copies of each video, each mapped from a file of its own."""
    copies = []
    for index, video in enumerate(videos * LARGE_DATASET_COPY_COUNT):
        path = output_directory / f"{index}.raw"
        path.write_bytes(video.frames.data)
        frames = BoundedMemoryMap.from_array(np.memmap(path, np.uint8, "r", shape=video.frames.shape))
        copies.append(Video(path.stem, frames, video.fps))
    return copies


def _write_generated_ped2(data_directory: Path) -> None:
    """Write noise images in Ped2's official layout, with its video lengths and frame size."""
    ped2 = get_dataset("ucsd-ped2")
    assert isinstance(ped2, UCSD)
    rng = np.random.default_rng(0)
    for split_name, lengths in (("Train", ped2.train), ("Test", ped2.test)):
        for video_name, length in lengths.items():
            video_directory = data_directory / ped2.scene / split_name / video_name
            video_directory.mkdir(parents=True)
            for frame_number in range(1, length + 1):
                image = Image.fromarray(rng.integers(256, size=PED2_FRAME_SIZE, dtype=np.uint8))
                image.save(video_directory / f"{frame_number:03d}.tif")
    label_script = "TestVideoFile{end+1}.gt_frame = [1:1];\n" * len(ped2.test)
    (data_directory / ped2.scene / "Test" / f"{ped2.scene}.m").write_text(label_script)
