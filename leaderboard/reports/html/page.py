"""The leaderboard as one self-contained HTML page."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import numpy as np

from vadbench.datamodules.datasets.manifest import Labels
from vadbench.errors import InputError
from vadbench.leaderboard.evaluation.classification import normalize_rows
from vadbench.leaderboard.evaluation.prediction_files.scores import read_scores
from vadbench.leaderboard.evaluation.recompute import select_record_labels
from vadbench.leaderboard.records import RECORD_FILE, SCORES_FILE, RunRecord
from vadbench.leaderboard.reports.board import Leaderboard
from vadbench.leaderboard.reports.formats import FormattedTable
from vadbench.leaderboard.reports.html import charts
from vadbench.leaderboard.reports.html.templates import render_template
from vadbench.leaderboard.reports.rankings import Ranking
from vadbench.leaderboard.reports.sweeps import SweepImage

PAGE_FILE = "leaderboard.html"
MAX_PLOTTED_ROW_COUNT = 10  # the template has one color for each


class RunCurves(NamedTuple):
    """The score curves of the first seed of one row."""

    label: str
    seed: int
    curves: list[charts.ScoreCurve]


class AnomalySection(NamedTuple):
    """The tables and charts of one anomaly ranking. `is_truncated` is True if the charts omit some rows."""

    tables: Sequence[FormattedTable]
    charts: list[charts.Chart]
    runs: list[RunCurves]
    is_truncated: bool


class ConfusionMatrix(NamedTuple):
    """The confusion of one row over all seeds. `fractions` is [true class, predicted class], normalized by row."""

    title: str
    classes: list[str]
    fractions: list[list[float]]


class ClassificationSection(NamedTuple):
    """The table and the confusion matrices of one classification ranking."""

    tables: Sequence[FormattedTable]
    matrices: list[ConfusionMatrix]


def render_leaderboard_page(
    leaderboard: Leaderboard,
    records: Mapping[Path, RunRecord],
    runs_directory: Path,
    labels: Mapping[tuple[str, str], Labels],
    sweep_images: Sequence[SweepImage] = (),
) -> str:
    """Return the HTML of the page.

    Args:
        leaderboard: The leaderboard of `records`.
        records: The records by run directory.
        runs_directory: Where the page will be stored.
        labels: Frame labels by dataset name and label set. A table without labels has no score curves.
        sweep_images: The plots of the sweeps.
    """
    run_directories = {id(record): run_directory for run_directory, record in records.items()}

    def get_record_url(record: RunRecord) -> str:
        record_path = run_directories[id(record)] / RECORD_FILE
        try:
            return quote(Path(os.path.relpath(record_path, runs_directory)).as_posix())
        except ValueError:  # a reference run on another drive
            return record_path.absolute().as_uri()

    anomaly_sections = []
    classification_sections = []
    for ranking, tables in zip(leaderboard.rankings, leaderboard.ranking_tables, strict=True):
        if ranking.task == "anomaly":
            anomaly_sections.append(_build_anomaly_section(ranking, tables, run_directories, labels))
        else:
            classification_sections.append(ClassificationSection(tables, _build_confusion_matrices(ranking)))
    return render_template(
        __package__,
        "leaderboard.html",
        leaderboard=leaderboard,
        anomaly_sections=anomaly_sections,
        classification_sections=classification_sections,
        sweep_images=sweep_images,
        get_record_url=get_record_url,
    )


def _build_anomaly_section(
    ranking: Ranking,
    tables: Sequence[FormattedTable],
    run_directories: Mapping[int, Path],
    labels: Mapping[tuple[str, str], Labels],
) -> AnomalySection:
    rows = ranking.rows.iloc[:MAX_PLOTTED_ROW_COUNT]
    row_labels = rows["label"].tolist()
    row_records = rows["records"].tolist()
    section_charts = [charts.build_roc_chart(row_labels, row_records)]
    if speed_chart := charts.build_speed_chart(row_labels, rows["auc"].tolist(), rows["frames_per_second"].tolist()):
        section_charts.append(speed_chart)
    runs = []
    for row_label, (record, *_) in zip(row_labels, row_records, strict=True):
        dataset = record.dataset
        if (dataset_labels := labels.get((dataset.name, dataset.label_set))) is None:
            continue
        run_directory = run_directories[id(record)]
        with suppress(KeyError, InputError, OSError):  # the labels differ, or the scores are unreadable
            frame_labels = select_record_labels(run_directory, record, dataset_labels)
            scores = read_scores(run_directory / SCORES_FILE, dataset.test_videos)
            runs.append(RunCurves(row_label, record.seed, charts.build_score_curves(scores, frame_labels)))
    return AnomalySection(tables, section_charts, runs, is_truncated=len(rows) < len(ranking.rows))


def _build_confusion_matrices(ranking: Ranking) -> list[ConfusionMatrix]:
    rows = ranking.rows.sort_values("protocol", kind="stable")
    matrices = []
    for label, protocol, records in zip(rows["label"], rows["protocol"], rows["records"], strict=True):
        counts = np.sum([record.figures.confusion for record in records], axis=0)
        fractions = normalize_rows(counts).tolist()
        matrices.append(ConfusionMatrix(f"{label}, {protocol}", records[0].figures.classes, fractions))
    return matrices
