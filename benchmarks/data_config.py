"""The datasets of a list of jobs. All are opened first, so that a missing one is reported before any training."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

from vadbench.benchmarks.dry_run import validate_plain_module
from vadbench.benchmarks.jobs import Job, prefix_errors
from vadbench.datamodules.crowd_module import CrowdDataModule
from vadbench.datamodules.datasets.base import DatasetNotFoundError
from vadbench.datamodules.datasets.manifest import IncompleteDatasetError
from vadbench.datamodules.modules import AnomalyDataModule
from vadbench.datamodules.registry import get_dataset
from vadbench.errors import InputError
from vadbench.filesystem import find_child_path
from vadbench.lightning_modules.base import Method
from vadbench.lightning_modules.sliding_window import SlidingWindow

BenchmarkDataModule = AnomalyDataModule | CrowdDataModule
SKIP_REASONS = {DatasetNotFoundError: "it was not found", IncompleteDatasetError: "its copy is incomplete"}
logger = logging.getLogger("vadbench")


@dataclass(frozen=True)
class DataConfig:
    """Where the inputs of a benchmark are.

    Attributes:
        data: The directory of the datasets. None selects the default.
        cache: The cache directory. None selects the default.
        allow_partial: Whether an incomplete copy of a dataset is accepted.
        boxes: The directory of imported MOTChallenge files.
        labels: The label set, for datasets that have several.
    """

    data: Path | None = None
    cache: Path | None = None
    allow_partial: bool = False
    boxes: Path | None = None
    labels: str | None = None

    def open(self, jobs: list[Job]) -> list[tuple[Job, BenchmarkDataModule]]:
        """Return the jobs that can run, each with a DataModule that has its options.

        The job of a plain module gets the channel count and the default image size of its dataset.

        Raises:
            InputError: A required dataset is missing, or a job fails on a sample of its data.
        """
        importing_rows = dict.fromkeys(job.row for job in jobs if job.imports_boxes)
        if self.boxes is None and importing_rows:
            logger.warning(
                "Not run without imported boxes (name their directory with --boxes): %s", ", ".join(importing_rows)
            )
            jobs = [job for job in jobs if not job.imports_boxes]
        has_anomaly_boxes = any(job.imports_boxes for job in jobs)
        jobs_by_input = {(job.dataset, job.imports_boxes): job for job in jobs}
        datamodules = {key: self._open_or_skip(job, has_anomaly_boxes) for key, job in jobs_by_input.items()}
        jobs_with_data = [
            _apply_options(job, data) for job in jobs if (data := datamodules[job.dataset, job.imports_boxes])
        ]
        if not jobs_with_data:
            raise InputError("none of these rows can run on these datasets")
        for job, data in {(job.row, job.dataset, job.protocol): (job, data) for job, data in jobs_with_data}.values():
            _validate_on_data(job, data)
        return jobs_with_data

    def _open_or_skip(self, job: Job, has_anomaly_boxes: bool) -> BenchmarkDataModule | None:
        """Return None, with a warning, if the job's dataset is optional and cannot be opened."""
        try:
            return self._open_dataset(job, has_anomaly_boxes)
        except InputError as error:
            if not job.is_dataset_optional:
                raise
            reason = SKIP_REASONS.get(type(error), str(error))
            logger.warning("Not run on %s: %s. `--datasets %s` says what is needed", job.dataset, reason, job.dataset)
            return None

    def _open_dataset(self, job: Job, has_anomaly_boxes: bool) -> BenchmarkDataModule:
        name = job.dataset
        if job.protocol is None:
            label_set = self.labels if get_dataset(name).label_sets else None
            boxes_directory = self.boxes if job.imports_boxes else None
            anomaly_data = AnomalyDataModule(
                name, self.data, self.cache, label_set, self.allow_partial, boxes_directory
            )
            anomaly_data.validate_files()
            return anomaly_data
        # Boxes that anomaly rows import serve a crowd dataset only if they have a subdirectory for it.
        boxes_directory = self.boxes if find_child_path(self.boxes, name) or not has_anomaly_boxes else None
        data = CrowdDataModule(name, self.data, self.cache, allow_partial=self.allow_partial, boxes=boxes_directory)
        data.prepare_data()
        logger.info("People in %s: %s", name, f"boxes from {data.boxes_directory}" if data.boxes else "by a detector")
        return data


def _apply_options(job: Job, data: BenchmarkDataModule) -> tuple[Job, BenchmarkDataModule]:
    data = data.with_options(job.data_options)
    if issubclass(job.method_class, Method):
        return job, data
    return replace(job, data_options=data.resolved_clip_options), data


def _validate_on_data(job: Job, data: BenchmarkDataModule) -> None:
    with prefix_errors(f"{job.row} on {job.dataset}"):
        if job.data_options.val_fraction:
            _ = data.val_videos  # raises if no training video would remain
        if issubclass(job.method_class, Method):
            return
        if job.checkpoint is None:
            validate_plain_module(job.build_module, data, job.trainer_options)
        else:
            method = job.load_method(job.checkpoint.path, SlidingWindow)
            validate_plain_module(lambda: method.module, data, use_training=False)
