"""A finished run's plots and sample predictions as W&B media.

This may run on a login node under SLURM, so a method sees only a short clip per sample.
"""

from functools import cache
from itertools import islice
from typing import Any

import numpy as np
import wandb

from vadbench.benchmarks.runner import Run
from vadbench.benchmarks.scene_checkpoints import find_video_checkpoint
from vadbench.benchmarks.tracking.samples import SAMPLE_VIDEO_COUNT, overlay_map, predict_frame
from vadbench.datamodules.crowd_module import CrowdDataModule
from vadbench.datamodules.datasets.crowd_splits import select_test_labels
from vadbench.datamodules.modules import AnomalyDataModule
from vadbench.datamodules.types import BEHAVIOURS, UNLABELED
from vadbench.leaderboard.evaluation.prediction_files.classes import read_classes
from vadbench.leaderboard.evaluation.prediction_files.scores import read_scores
from vadbench.leaderboard.evaluation.protocols import PRIMARY_PROTOCOL
from vadbench.leaderboard.records import SCORES_FILE, AnomalyRecord, ClassificationRecord
from vadbench.leaderboard.reports import plots
from vadbench.lightning_modules.method import AnomalyMethod

ROC_COLUMNS = ("false positives", "true positives")


def build_media(run: Run) -> dict[str, Any]:
    """Return the run's W&B images and charts by key."""
    if isinstance(run.record, ClassificationRecord):
        assert isinstance(run.data, CrowdDataModule)
        return _build_classification_media(run, run.record, run.data)
    assert isinstance(run.data, AnomalyDataModule)
    return _build_anomaly_media(run, run.record, run.data)


def _build_anomaly_media(run: Run, record: AnomalyRecord, datamodule: AnomalyDataModule) -> dict[str, Any]:
    scores = read_scores(run.directory / SCORES_FILE, record.dataset.test_videos)
    labels = datamodule.manifest.labels
    load_method = cache(lambda checkpoint_path: run.job.load_method(checkpoint_path, AnomalyMethod))
    samples = []
    for video in datamodule.test_videos[:SAMPLE_VIDEO_COUNT]:
        method = load_method(find_video_checkpoint(run.directory, record.dataset.name, video.name))
        peak_index = int(scores[video.name].argmax())
        image = overlay_map(video.frames[peak_index], predict_frame(method, video, peak_index).anomaly_map)
        label = "anomalous" if labels[video.name][peak_index] else "normal"
        samples.append(wandb.Image(image, caption=f"{video.name}, top frame {peak_index} ({label})"))
    true_positive_rates = record.metrics[PRIMARY_PROTOCOL].roc
    false_positive_rates = np.linspace(0, 1, len(true_positive_rates))
    roc_table = wandb.Table(list(ROC_COLUMNS), np.column_stack([false_positive_rates, true_positive_rates]).tolist())
    return {
        "roc": wandb.plot.line(roc_table, *ROC_COLUMNS, title="ROC"),
        "plots": wandb.Image(plots.plot_score_curves(record, scores, labels)),
        "samples": samples,
    }


def _build_classification_media(run: Run, record: ClassificationRecord, datamodule: CrowdDataModule) -> dict[str, Any]:
    labels = select_test_labels(datamodule.manifest.labels, record.protocol, record.seed)
    predictions = read_classes(run.directory / SCORES_FILE, labels)
    samples = []
    for video in datamodule.manifest.split.videos[:SAMPLE_VIDEO_COUNT]:
        labeled_indices = np.flatnonzero(labels[video.name] != UNLABELED)
        if len(labeled_indices) == 0:
            continue
        frame_index = int(labeled_indices[-1])
        predicted_class = BEHAVIOURS[predictions[video.name][frame_index]]
        true_class = BEHAVIOURS[labels[video.name][frame_index]]
        image = next(islice(video.read(), frame_index, None))
        caption = f"{video.name}, frame {frame_index}: {predicted_class} ({true_class})"
        samples.append(wandb.Image(image, caption=caption))
    return {"plots": wandb.Image(plots.plot_classifier_report(record)), "samples": samples}
