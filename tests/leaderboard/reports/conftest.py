from pathlib import Path

import numpy as np
import pytest

from vadbench.datamodules.datasets.manifest import compute_label_digest
from vadbench.leaderboard.evaluation.evaluator import evaluate_all_protocols
from vadbench.leaderboard.evaluation.prediction_files.scores import write_scores
from vadbench.leaderboard.records import AnomalyRecord, write_record

from helpers.miniature import PED2, get_frame_labels


@pytest.fixture
def frame_labels():
    """The labels of the miniature Ped2, by test video."""
    return {video: get_frame_labels(video) for video in PED2.test}


@pytest.fixture
def store_run(frame_labels):
    """Write a run with random scores to runs/NAME, and return its record.

    `auc` replaces the AUC under `standard`, and `per_video_auc` that under `per-video`. `dataset` and the remaining
    keyword arguments replace fields of the dataset metadata and of the record.
    """

    def store(name, row="annealing-vrnn", seed=0, auc=None, per_video_auc=None, dataset=None, **fields):
        scores = {video: np.random.default_rng(seed).random(frame_count) for video, frame_count in PED2.test.items()}
        metrics = evaluate_all_protocols(scores, frame_labels)
        if auc is not None:
            metrics["standard"].auc = auc
        if per_video_auc is not None:
            metrics["per-video"].auc = per_video_auc
        default_dataset = {
            "name": "ucsd-ped2",
            "layout": "official",
            "partial": False,
            "label_set": "intervals",
            "replaced_frames": [],
            "train_videos": PED2.train,
            "test_videos": PED2.test,
            "label_digest": compute_label_digest(frame_labels),
            "pixel_digest": "aa",
        }
        training = {"digest": "", "steps": 1, "frames": 1, "seconds": 1, "peak_memory_mb": 1, "logged": {"kl": seed}}
        default_fields = {
            "suite": "cpu",
            "method": row,
            "settings": {},
            "paper_protocol": "per-video",
            "environment": {"commit": None, "libraries": {}, "hardware": "A chip", "precision": "float32"},
            "training": training,
            "scoring_seconds": 0.1,
        }
        record = AnomalyRecord(
            row=row, seed=seed, metrics=metrics, dataset=default_dataset | (dataset or {}), **default_fields | fields
        )
        write_record(Path("runs", name), record)
        write_scores(Path("runs", name, "scores.csv"), scores)
        return record

    return store


@pytest.fixture
def parse_table():
    """Parse the first table of a Markdown text to one dict of cells for each row."""

    def parse(text):
        table = next(paragraph for paragraph in text.split("\n\n") if "\n| ---" in paragraph)
        lines = [line for line in table.splitlines() if line.startswith("|")]
        headings, _, *rows = ([cell.strip() for cell in line[1:-1].split(" | ")] for line in lines)
        return [dict(zip(headings, cells, strict=True)) for cells in rows]

    return parse
