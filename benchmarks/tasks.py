"""What differs between an anomaly run and a classification run: the folds, the inputs and the evaluation."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vadbench.benchmarks import machine
from vadbench.benchmarks.inference import classify_files, score_files
from vadbench.benchmarks.jobs import Job
from vadbench.benchmarks.localization import compute_localization
from vadbench.benchmarks.model_size import measure_model_size
from vadbench.benchmarks.precision import measure_precision
from vadbench.benchmarks.scene_checkpoints import get_scene_directory
from vadbench.benchmarks.training import CHECKPOINT_FILE
from vadbench.datamodules.crowd_module import CrowdDataModule
from vadbench.datamodules.datasets.crowd_splits import CrowdProtocol, select_test_labels
from vadbench.datamodules.datasets.manifest import compute_label_digest
from vadbench.datamodules.formats.mot import compute_boxes_digest
from vadbench.datamodules.modules import AnomalyDataModule
from vadbench.datamodules.registry import DATASETS
from vadbench.datamodules.scenes import models_one_scene
from vadbench.errors import InputError
from vadbench.leaderboard.evaluation.grading import (
    build_dataset_metadata,
    compute_anomaly_metrics,
    compute_classification_metrics,
)
from vadbench.leaderboard.evaluation.prediction_files.classes import write_classes
from vadbench.leaderboard.evaluation.prediction_files.scores import write_scores
from vadbench.leaderboard.evaluation.recompute import find_metric_mismatches
from vadbench.leaderboard.records import (
    SCORES_FILE,
    AnomalyRecord,
    ClassificationRecord,
    DatasetMetadata,
    FeatureGraph,
    TrainingSummary,
    get_fold_directory,
)
from vadbench.lightning_modules.base import Detections
from vadbench.lightning_modules.classifier import Classifier
from vadbench.lightning_modules.execution import Execution
from vadbench.lightning_modules.method import AnomalyMethod
from vadbench.progress import track_progress


@dataclass(frozen=True)
class BenchmarkTask[DataModule: AnomalyDataModule | CrowdDataModule](ABC):
    """One job on its data. The runner trains a model for each fold, and the task evaluates them together."""

    job: Job
    data: DataModule

    @abstractmethod
    def get_folds(self) -> dict[Path, DataModule]:
        """Return the data of each fold, by the directory of its checkpoint relative to the run's."""

    @abstractmethod
    def describe_dataset(self) -> DatasetMetadata:
        """Return the dataset metadata for the record. This may decode the videos."""

    @abstractmethod
    def list_training_inputs(self, dataset: DatasetMetadata) -> list[str | None]:
        """Return what the weights depend on, apart from the job and the device."""

    @abstractmethod
    def evaluate(
        self, run_directory: Path, training: TrainingSummary | None, **record_fields: Any
    ) -> AnomalyRecord | ClassificationRecord:
        """Score with the checkpoints in `run_directory`, write the score files there, and return the record.

        `training` is None for an imported checkpoint, which only the anomaly task accepts.
        """

    @abstractmethod
    def is_evaluation_current(self, run_directory: Path, record: AnomalyRecord | ClassificationRecord) -> bool:
        """Return True if the stored scores give the metrics of `record`. Unreadable scores raise `InputError`."""


class AnomalyTask(BenchmarkTask[AnomalyDataModule]):
    """Frame-level anomaly detection, with one fold, or one for each scene if the method models only one."""

    def get_folds(self) -> dict[Path, AnomalyDataModule]:
        if not (self.data.scenes and models_one_scene(self.job.build_module())):
            return {Path(): self.data}
        if self.job.checkpoint is not None:
            raise InputError(
                f"{self.job.method} needs a model for each scene of {self.job.dataset}, but --checkpoint gives one. "
                "Train it with `vadbench bench`, or write each scene's scores and use `vadbench grade`"
            )
        return {get_scene_directory(Path(), scene): self.data.with_scene(scene) for scene in self.data.scenes}

    def describe_dataset(self) -> DatasetMetadata:
        data = self.data
        return build_dataset_metadata(
            data.manifest,
            pixel_digest=data.pixel_digest,
            boxes_digest=compute_boxes_digest(data.train_boxes, data.test_boxes) if data.test_boxes else None,
            replaced_frames=[f"{entry.video.name}/{name}" for entry in data.cached for name in entry.replaced],
        )

    def list_training_inputs(self, dataset: DatasetMetadata) -> list[str | None]:
        training_inputs = [dataset.pixel_digest, dataset.boxes_digest]
        if self.job.dataset not in DATASETS:
            # In a labeled directory, a video's split and frame rate can change while the pixel digest does not.
            for split in (self.data.manifest.train, self.data.manifest.test):
                training_inputs.append(str([round(video.fps, 2) for video in split.videos]))
        if Path() not in self.get_folds():  # a scoring setting can decide this
            training_inputs.append("one model for each scene")
        return training_inputs

    def evaluate(self, run_directory: Path, training: TrainingSummary | None, **record_fields: Any) -> AnomalyRecord:
        folds = [
            (self.job.load_method(run_directory / fold_path / CHECKPOINT_FILE, AnomalyMethod), fold_data)
            for fold_path, fold_data in self.get_folds().items()
        ]
        detections: dict[str, Detections] = {}
        scores: dict[str, NDArray[np.float32]] = {}
        seconds = 0.0
        for method, fold_data in folds:
            videos = fold_data.test_videos
            fold_detections = {
                video.name: method.get_detections(video) for video in track_progress(videos, "Detecting", "videos")
            }
            fold_scores, fold_seconds = score_files(method, fold_data.manifest.test.videos, fold_detections)
            detections |= fold_detections
            scores |= fold_scores
            seconds += fold_seconds
        write_scores(run_directory / SCORES_FILE, scores)
        training_precision = training.precision if training else None
        precision = measure_precision(method, videos[0], detections[videos[0].name].boxes, training_precision)
        tracks = compute_localization(folds, detections, run_directory) if self.job.use_localization else {}
        return AnomalyRecord(
            **record_fields,
            **compute_anomaly_metrics(run_directory, self.data.manifest.name, self.data.manifest.labels, tracks),
            training=training,
            environment=machine.describe_environment(method.device, precision),
            masked_videos=self._count_masked_videos(),
            model_size=measure_model_size(method, videos[0], detections[videos[0].name]),
            paper_protocol=getattr(self.job.method_class, "paper_protocol", None),
            scoring_seconds=round(seconds, 6),
        )

    def is_evaluation_current(self, run_directory: Path, record: AnomalyRecord | ClassificationRecord) -> bool:
        if not isinstance(record, AnomalyRecord) or record.masked_videos != self._count_masked_videos():
            return False
        frame_level_record = record.model_copy(update={"localisation": None})  # localization takes seconds to check
        return not find_metric_mismatches(run_directory, frame_level_record, self.data.manifest.labels, {})

    def _count_masked_videos(self) -> int | None:
        return len(self.data.manifest.masks) if self.job.use_localization else None


class ClassificationTask(BenchmarkTask[CrowdDataModule]):
    """Crowd behavior classification, with the folds of the job's protocol."""

    @property
    def protocol(self) -> CrowdProtocol:
        assert self.job.protocol is not None
        return self.job.protocol

    def get_folds(self) -> dict[Path, CrowdDataModule]:
        folds = self.data.manifest.create_folds(self.protocol, self.job.seed)
        return {get_fold_directory(Path(), number): self.data.with_fold(fold) for number, fold in enumerate(folds, 1)}

    def describe_dataset(self) -> DatasetMetadata:
        uses_imported_boxes = self.data.boxes and getattr(self.job.build_method(), "uses_boxes", False)
        return build_dataset_metadata(
            self.data.manifest,
            pixel_digest=self.data.pixel_digest,
            boxes_digest=compute_boxes_digest(self.data.boxes) if uses_imported_boxes else None,
        )

    def list_training_inputs(self, dataset: DatasetMetadata) -> list[str | None]:
        split_digests = [compute_label_digest(fold_data.fold.train) for fold_data in self.get_folds().values()]
        label_digests = [dataset.label_digest, compute_label_digest(self.data.manifest.emotions), *split_digests]
        return [dataset.pixel_digest, dataset.boxes_digest, self.protocol, *label_digests]

    def evaluate(
        self, run_directory: Path, training: TrainingSummary | None, **record_fields: Any
    ) -> ClassificationRecord:
        assert training is not None
        probabilities, seconds = self.classify_folds(run_directory, None)
        labels = select_test_labels(self.data.manifest.labels, self.protocol, self.job.seed)
        write_classes(run_directory / SCORES_FILE, {video: probabilities[video] for video in labels}, labels)
        fold_path, fold_data = next(iter(self.get_folds().items()))
        method = self.job.load_method(run_directory / fold_path / CHECKPOINT_FILE, Classifier)
        video = fold_data.test_videos[0]
        detections = method.get_detections(video)
        precision = measure_precision(method, video, detections.boxes, training.precision)
        graph = None
        if learned_graph := method.get_learned_graph():
            features, weights = learned_graph
            graph = FeatureGraph(features=features, weights=np.round(weights, 3).tolist())
        return ClassificationRecord(
            **record_fields,
            **compute_classification_metrics(run_directory, labels),
            training=training,
            environment=machine.describe_environment(method.device, precision),
            protocol=self.protocol,
            frame_rates=self.data.manifest.frame_rates,
            scoring_seconds=round(seconds, 6),
            graph=graph,
            model_size=measure_model_size(method, video, detections),
        )

    def is_evaluation_current(self, run_directory: Path, record: AnomalyRecord | ClassificationRecord) -> bool:
        return not find_metric_mismatches(run_directory, record, self.data.manifest.labels, {})

    def classify_folds(
        self, run_directory: Path, execution: Execution | None
    ) -> tuple[dict[str, NDArray[np.float32]], float]:
        """Return each video's [frames, classes] probabilities from its fold's model, and the total seconds.

        The seconds include the detector. `execution` is None for the optimized mode.
        """
        inputs = []
        detection_seconds = 0.0
        for fold_path, fold_data in self.get_folds().items():
            method = self.job.load_method(run_directory / fold_path / CHECKPOINT_FILE, Classifier)
            method.execution = execution
            for video in fold_data.test_videos:
                detections = method.get_detections(video)
                inputs.append((method, video, detections.boxes))
                detection_seconds += detections.seconds
        probabilities, classification_seconds = classify_files(inputs)
        return probabilities, detection_seconds + classification_seconds


def create_task(job: Job, data: AnomalyDataModule | CrowdDataModule) -> BenchmarkTask[Any]:
    return ClassificationTask(job, data) if isinstance(data, CrowdDataModule) else AnomalyTask(job, data)
