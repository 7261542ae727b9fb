"""The page of one or two classifier runs."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vadbench.benchmarks.camera.thumbnails import encode_thumbnail
from vadbench.benchmarks.inspection import charts
from vadbench.benchmarks.inspection.error_events import ErrorEvent, collect_key_frames, find_confusions
from vadbench.benchmarks.inspection.images import read_key_frames
from vadbench.benchmarks.inspection.runs import InspectedRun
from vadbench.benchmarks.output_files import read_header
from vadbench.datamodules.datasets.crowd_splits import CrowdManifest, select_test_labels
from vadbench.datamodules.formats.csv import CsvTable
from vadbench.datamodules.formats.csv_header import CsvSchema
from vadbench.datamodules.types import BEHAVIOURS, UNLABELED, Classes
from vadbench.leaderboard.evaluation.classification import compute_video_confusions
from vadbench.leaderboard.evaluation.frame_metrics import LabelArray
from vadbench.leaderboard.evaluation.prediction_files.classes import read_classes
from vadbench.leaderboard.evaluation.prediction_files.scores import FRAME_COLUMN_ALIASES, iterate_frame_rows
from vadbench.leaderboard.evaluation.recompute import select_record_labels
from vadbench.leaderboard.records import SCORES_FILE, ClassificationRecord
from vadbench.leaderboard.reports.html.templates import render_template

MAX_EXAMPLE_COUNT = 12  # of a page, divided between its sections
PROBABILITY_COLUMNS = tuple(f"p_{name}" for name in BEHAVIOURS)


class RunView(NamedTuple):
    """Each dictionary has an array of shape [frames] for each video."""

    run: InspectedRun
    predictions: dict[str, Classes]
    confidences: dict[str, NDArray[np.float64]]  # the highest probability, or 0 if the run stores none
    error_masks: dict[str, LabelArray]
    confusion: NDArray[np.int64]  # [true class, predicted class], of the page's videos


def render_classification_page(runs: Sequence[InspectedRun], videos: Sequence[str], manifest: CrowdManifest) -> str:
    """Return the page of `videos`."""
    record = runs[0].record
    assert isinstance(record, ClassificationRecord)
    labels = select_record_labels(runs[0].directory, record, manifest.labels)
    test_labels = select_test_labels(labels, record.protocol, record.seed)
    views = [_load_view(run, test_labels, videos) for run in runs]
    sections = _build_sections(views, labels)
    key_frames = collect_key_frames([event for events in sections.values() for event in events])
    error_counts = {video: [int(view.error_masks[video].sum()) for view in views] for video in videos}
    ranking_keys = {
        video: counts[0] if len(runs) == 1 else abs(counts[1] - counts[0]) for video, counts in error_counts.items()
    }
    return render_template(
        __package__,
        "classification.html",
        runs=runs,
        views=views,
        protocol=record.protocol,
        videos=sorted(videos, key=ranking_keys.__getitem__, reverse=True),
        labels=labels,
        test_frame_counts={video: int(np.sum(test_labels[video] != UNLABELED)) for video in videos},
        error_counts=error_counts,
        sections=sections,
        frames={
            key: encode_thumbnail(frame) for key, frame in read_key_frames(manifest.split.videos, key_frames).items()
        },
        class_names=BEHAVIOURS,
        charts=charts,
    )


def _load_view(run: InspectedRun, test_labels: Mapping[str, Classes], videos: Sequence[str]) -> RunView:
    scores_path = run.directory / SCORES_FILE
    predictions = read_classes(scores_path, test_labels)
    error_masks = {
        video: (test_labels[video] != UNLABELED) & (predictions[video] != test_labels[video]) for video in videos
    }
    video_confusions = compute_video_confusions(predictions, {video: test_labels[video] for video in videos})
    confusion = np.sum(video_confusions, axis=0).reshape(len(BEHAVIOURS), -1)
    confidences = _read_confidences(scores_path, run.record.dataset.test_videos)
    return RunView(run, predictions, confidences, error_masks, confusion)


def _read_confidences(path: Path, frame_counts: Mapping[str, int]) -> dict[str, NDArray[np.float64]]:
    confidences = {video: np.zeros(frame_count) for video, frame_count in frame_counts.items()}
    header = read_header(path)
    if all(column in header for column in PROBABILITY_COLUMNS):
        table = CsvTable(path, CsvSchema([("video", "frame", *PROBABILITY_COLUMNS)], FRAME_COLUMN_ALIASES))
        for line_number, video, frame_index, cells in iterate_frame_rows(table, frame_counts):
            confidences[video][frame_index] = max(table.parse_number(line_number, cell) or 0 for cell in cells)
    return confidences


def _build_sections(views: Sequence[RunView], labels: Mapping[str, Classes]) -> dict[str, list[ErrorEvent]]:
    """Return the examples by section title."""
    selections = [("Most confident confusions", views[0], views[0].error_masks)]
    if len(views) > 1:
        selections = [
            (
                f"Most confident confusions of {view.run.name} only",
                view,
                {video: mask & ~other_view.error_masks[video] for video, mask in view.error_masks.items()},
            )
            for view, other_view in (views, views[::-1])
        ]
    return {
        title: find_confusions(view.predictions, view.confidences, labels, masks)[: MAX_EXAMPLE_COUNT // len(views)]
        for title, view, masks in selections
    }
