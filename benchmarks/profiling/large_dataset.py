"""The time and peak memory of whole runs on generated videos with the size of Avenue or ShanghaiTech."""

import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from vadbench.benchmarks import machine, parallel
from vadbench.benchmarks.data_config import DataConfig
from vadbench.benchmarks.jobs import Job, expand_suite
from vadbench.benchmarks.profiling.report import ProfilingReport
from vadbench.benchmarks.runner import run_jobs
from vadbench.benchmarks.suites import load_suite
from vadbench.datamodules.datasets import shanghaitech, synthetic_videos
from vadbench.datamodules.datasets.avenue import Avenue
from vadbench.datamodules.registry import get_dataset
from vadbench.errors import InputError
from vadbench.filesystem import create_temporary_directory
from vadbench.leaderboard.records import AnomalyRecord
from vadbench.leaderboard.reports.formats import TableRow
from vadbench.lightning_modules.execution import select_device

logger = logging.getLogger("vadbench")


@dataclass(frozen=True)
class SizeMeasurement:
    method: str
    run_seconds: float
    training_seconds: float
    frames_per_second: float | None
    peak_memory_mb: float
    cache_mb: float  # after the run, including what earlier runs have cached

    def format_row(self) -> TableRow:
        return {
            "Method": self.method,
            "Whole run, s": f"{self.run_seconds:,.0f}",
            "Training, s": f"{self.training_seconds:,.0f}",
            "Frames/s": f"{self.frames_per_second:,.0f}",
            "Peak MB": f"{self.peak_memory_mb:,.0f}",
            "Cache MB": f"{self.cache_mb:,.0f}",
        }


def select_size_jobs(suite_name: str, method_names: list[str] | None, dataset_name: str) -> list[Job]:
    """Return the job on the dataset, with seed 0, of each method's first row in the suite."""
    first_job_by_method: dict[str, Job] = {}
    for job in expand_suite(load_suite(suite_name).apply_selection(method_names, [dataset_name], [0])):
        first_job_by_method.setdefault(job.method, job)
    if not first_job_by_method:
        raise InputError(f"none of these rows runs on {dataset_name}")
    return list(first_job_by_method.values())


def measure_job_sizes(jobs: Sequence[Job], fraction: float) -> list[SizeMeasurement]:
    """Run each job in a new process, on one generated copy of their dataset that has `fraction` of its videos."""
    measurements = []
    with create_temporary_directory() as temporary_directory:
        _write_dataset(temporary_directory, jobs[0].dataset, fraction)
        for job in jobs:
            (record, run_seconds), peak_memory_mb = parallel.run_in_subprocess(_run_timed_job, job, temporary_directory)
            assert record.training is not None
            measurements.append(
                SizeMeasurement(
                    method=job.row,
                    run_seconds=run_seconds,
                    training_seconds=record.training.seconds,
                    frames_per_second=record.frames_per_second,
                    peak_memory_mb=peak_memory_mb,
                    cache_mb=_measure_directory_bytes(temporary_directory / "cache") / 1e6,
                )
            )
            logger.info("  %.0f s, %.0f MB", run_seconds, peak_memory_mb)
    return measurements


def create_size_report(measurements: Sequence[SizeMeasurement], job: Job, fraction: float) -> ProfilingReport:
    note = (
        f"Suite: {job.suite}. Generated videos: {100 * fraction:g}% of {job.dataset}. "
        f"Hardware: {machine.describe_hardware(select_device())}."
    )
    return ProfilingReport.from_measurements(measurements, note)


def _write_dataset(data_directory: Path, dataset_name: str, fraction: float) -> None:
    dataset_spec = get_dataset(dataset_name)
    if isinstance(dataset_spec, Avenue):
        lengths = (
            _select_fraction(list(split.values()), fraction) for split in (dataset_spec.train, dataset_spec.test)
        )
        synthetic_videos.write_avenue(data_directory, Avenue(*(" ".join(map(str, counts)) for counts in lengths)))
        return
    training_indices = _select_fraction(range(shanghaitech.TRAINING_VIDEO_COUNT), fraction)
    test_names = _select_fraction(shanghaitech.TEST_NAMES, fraction)
    synthetic_videos.write_shanghaitech(data_directory, len(training_indices), test_names)


def _select_fraction[Item](items: Sequence[Item], fraction: float) -> Sequence[Item]:
    """Return the first `fraction` of `items`, and at least one."""
    return items[: max(round(fraction * len(items)), 1)]


def _measure_directory_bytes(directory: Path) -> int:
    return sum(path.stat().st_size for path in directory.rglob("*") if path.is_file())


def _run_timed_job(job: Job, temporary_directory: Path) -> tuple[AnomalyRecord, float]:
    """Return the job's record and its duration in seconds."""
    start_time = time.perf_counter()
    data_config = DataConfig(temporary_directory, temporary_directory / "cache", allow_partial=True)
    suite_result = run_jobs([job], temporary_directory / "runs", data_config)
    suite_result.raise_failures()
    record = suite_result.runs[0].record
    assert isinstance(record, AnomalyRecord)
    return record, time.perf_counter() - start_time
