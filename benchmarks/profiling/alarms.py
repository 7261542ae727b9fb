"""The detected events and false alarms of `fit` and `score`, with default options, on labelled datasets."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vadbench.benchmarks.camera.calibration import AlarmOptions
from vadbench.benchmarks.camera.event_metrics import count_dataset_events
from vadbench.benchmarks.camera.session import ScoringSession, score_videos
from vadbench.benchmarks.camera.training_split import TrainingVideoSplit
from vadbench.benchmarks.camera_fitting import fit_and_save_model, validate_anomaly_job
from vadbench.benchmarks.jobs import Job
from vadbench.benchmarks.overrides import format_row_name
from vadbench.benchmarks.profiling.report import ProfilingReport
from vadbench.datamodules.datasets.manifest import DatasetManifest, Split
from vadbench.datamodules.modules import AnomalyDataModule
from vadbench.datamodules.video.reader import ImageSequenceReader, VideoFileReader, VideoReader
from vadbench.filesystem import create_temporary_directory
from vadbench.leaderboard.reports.formats import TableRow


@dataclass(frozen=True)
class AlarmMeasurement:
    dataset: str
    threshold: float
    detected_event_count: int
    labeled_event_count: int
    false_alarm_count: int
    normal_seconds: float

    def format_row(self) -> TableRow:
        return {
            "Dataset": self.dataset,
            "Threshold": f"{self.threshold:.3g}",
            "Events caught": f"{self.detected_event_count} of {self.labeled_event_count}",
            "False alarms": f"{self.false_alarm_count} in {self.normal_seconds:.0f} normal seconds",
        }


def measure_alarms(
    method_name: str, overrides: dict[str, Any], dataset_names: Sequence[str], data_directory: Path | None
) -> ProfilingReport:
    """Fit a camera model on each dataset's training videos, and count its events on the test videos."""
    job = Job.from_method(method_name, overrides)
    validate_anomaly_job(job)
    options = AlarmOptions()
    # All datasets are opened first, so that a missing one is reported before any training.
    manifests = [AnomalyDataModule(name, data_directory).manifest for name in dataset_names]
    measurements = [_measure_dataset(job, manifest, options) for manifest in manifests]
    note = f"{format_row_name(method_name, overrides)}, fitted for {options.false_alarms:g} false alarm an hour."
    return ProfilingReport.from_measurements(measurements, note)


def _measure_dataset(job: Job, manifest: DatasetManifest, options: AlarmOptions) -> AlarmMeasurement:
    with create_temporary_directory() as temporary_directory:
        split = TrainingVideoSplit(_create_readers(manifest.train), options.min_duration)
        model = fit_and_save_model(job, split, options, temporary_directory / "model.ckpt")
        assert model.calibration is not None
        alarm = model.calibration.alarm
        session = ScoringSession(model, alarm, temporary_directory)
        counts = count_dataset_events(score_videos(session, _create_readers(manifest.test)), manifest.labels)
    return AlarmMeasurement(
        dataset=manifest.name,
        threshold=alarm.threshold,
        detected_event_count=counts.detected_count,
        labeled_event_count=counts.labeled_count,
        false_alarm_count=counts.false_alarm_count,
        normal_seconds=counts.normal_seconds,
    )


def _create_readers(split: Split) -> list[VideoReader]:
    readers: list[VideoReader] = []
    for video in split.videos:
        reader_class = ImageSequenceReader if len(video.files) > 1 else VideoFileReader
        readers.append(reader_class(video.name, video.files, video.fps))
    return readers
