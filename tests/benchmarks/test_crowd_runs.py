"""Crowd classifiers through the command line: runs, grading, tables, plots and scoring of new videos."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from PIL import Image
from torchmetrics.functional.classification import (
    multiclass_accuracy,
    multiclass_cohen_kappa,
    multiclass_confusion_matrix,
)

from vadbench.benchmarks import job_execution, training
from vadbench.benchmarks.profiling import execution_modes
from vadbench.datamodules.crowd_module import CrowdDataModule
from vadbench.datamodules.types import BEHAVIOURS, UNLABELED
from vadbench.leaderboard.evaluation.classification import evaluate_classes
from vadbench.leaderboard.records import read_record
from vadbench.lightning_modules.crowd.features import COLUMNS

from helpers.miniature import TINY_SETTINGS
from helpers.scenes import read_csv_rows

pytestmark = pytest.mark.slow

HELD_OUT_RUN = Path("runs/small/med-held-out/causal-crowd/seed-0")
PAPER_RUN = Path("runs/small/med-paper/causal-crowd/seed-0")
MAJORITY_CLASS_RUN = Path("runs/small/med-held-out/majority-class/seed-0")
CHECKPOINT = Path("fold-1/model.ckpt")
CLASS_COUNT = len(BEHAVIOURS)


@pytest.fixture
def run_suite(run_cli, med):
    """Run a command on a suite of `causal-crowd`, with `settings`, and `emotion-lookup`."""

    def run(*arguments, command="bench", expect_failure=False, **settings):
        row = {
            "settings": TINY_SETTINGS["causal-crowd"] | settings,
            "per_protocol": {"Paper": {"emotion": "annotated"}},
        }
        suite = {"datasets": "med", "rows": {"causal-crowd": row, "emotion-lookup": None}}
        Path("small.yaml").write_text(json.dumps(suite))
        return run_cli(command, "--suite", "small.yaml", *arguments, expect_failure=expect_failure)

    return run


@pytest.fixture(scope="module")
def shared_runs_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("crowd") / "runs"


@pytest.fixture
def causal_crowd_runs(run_suite, shared_runs_directory):
    """Create `HELD_OUT_RUN` and `PAPER_RUN`. The first test trains them, and later tests get a copy."""
    if shared_runs_directory.exists():
        shutil.copytree(shared_runs_directory, "runs")
    else:
        run_suite("--methods", "causal-crowd")
        shutil.copytree("runs", shared_runs_directory)


@pytest.fixture
def video_arguments(med):
    """The arguments for a copy of the first video and its boxes, under a name that a CSV file must escape."""
    shutil.copyfile(med / "001.avi", "=new video.avi")
    shutil.copyfile(med / "detections" / "001.txt", "=new video.txt")
    return ["=new video.avi", "--boxes", "."]


def parse_table(text):
    """Return the cells of the first Markdown table by method and column heading."""
    table = next(paragraph for paragraph in text.split("\n\n") if "\n| ---" in paragraph)
    lines = [line for line in table.splitlines() if line.startswith("| ")]
    header, _, *rows = ([cell.strip() for cell in line.strip("|").split("|")] for line in lines)
    return {row[0]: dict(zip(header, row, strict=True)) for row in rows}


def get_label_names(score_rows):
    labels = CrowdDataModule("med").manifest.labels
    return [BEHAVIOURS[labels[row["video"]][int(row["frame"])]] for row in score_rows]


def write_spreadsheet_predictions(last_line):
    """Write the true classes and `last_line`, with a BOM, a title, semicolons, CRLF and a blank line."""
    lines = [
        f"{int(video_name)};{frame_index};{BEHAVIOURS[label].title()}"
        for video_name, labels in CrowdDataModule("med").manifest.labels.items()
        for frame_index, label in enumerate(labels)
    ]
    path = Path("predictions.csv")
    path.write_text("\r\n".join(["My model", "Video;Frame;Prediction", *lines[:-1], "", last_line]), "utf-8-sig")
    return path


@given(st.lists(st.tuples(st.integers(UNLABELED, 4), st.integers(0, 4)), min_size=4, max_size=60))
def test_classification_metrics_match_torchmetrics(label_prediction_pairs):
    labels, predictions = np.array(label_prediction_pairs).T
    target = torch.tensor(labels[labels != UNLABELED])
    preds = torch.tensor(predictions[labels != UNLABELED])
    assume(len(target.unique()) > 1)
    metrics = evaluate_classes({"a": predictions[:2], "b": predictions[2:]}, {"a": labels[:2], "b": labels[2:]})
    class_accuracies = multiclass_accuracy(preds, target, CLASS_COUNT, average="none")[target.unique()]
    assert metrics.accuracy == pytest.approx(multiclass_accuracy(preds, target, CLASS_COUNT, average="micro").item())
    assert metrics.mean_class_accuracy == pytest.approx(class_accuracies.mean().item())
    assert metrics.kappa == pytest.approx(multiclass_cohen_kappa(preds, target, CLASS_COUNT).item(), abs=1e-6)
    assert metrics.confusion == multiclass_confusion_matrix(preds, target, CLASS_COUNT).tolist()


def test_bench_prints_one_table_for_both_protocols(run_suite):
    table = parse_table(run_suite())
    assert table["majority-class"]["Held-out class accuracy"] == "20.0"
    assert table["majority-class"]["Held-out Kappa"] == "0.000"
    # `emotion-lookup` has no value in the five `held-out` columns, which follow the name and the seed count.
    assert list(table["emotion-lookup"].values())[2:7] == ["-"] * 5
    assert table["emotion-lookup"]["`paper` accuracy"] != "-"
    assert len(read_csv_rows("runs/leaderboard-crowd.csv")) == 5


def test_run_stores_scores_and_record_of_all_folds(causal_crowd_runs):
    score_rows = read_csv_rows(HELD_OUT_RUN / "scores.csv")
    assert list(score_rows[0]) == ["video", "frame", "prediction", *(f"p_{name}" for name in BEHAVIOURS)]
    assert len(score_rows) == 240
    record = read_record(HELD_OUT_RUN / "record.json")
    preds = torch.tensor([BEHAVIOURS.index(row["prediction"]) for row in score_rows])
    target = torch.tensor([BEHAVIOURS.index(name) for name in get_label_names(score_rows)])
    assert record.figures.kappa == pytest.approx(multiclass_cohen_kappa(preds, target, CLASS_COUNT).item(), abs=1e-6)
    assert record.training.steps == 12
    assert len(record.training.loss_curve) == 4
    assert len(record.graph.weights) == 23


def test_grade_evaluates_the_test_frames_of_each_protocol(causal_crowd_runs, run_cli):
    metrics = json.loads(run_cli("grade", HELD_OUT_RUN / "scores.csv", "--dataset", "med", "--json"))
    assert metrics["kappa"] == read_record(HELD_OUT_RUN / "record.json").figures.kappa
    paper_arguments = ["grade", PAPER_RUN / "scores.csv", "--dataset", "med", "--protocol", "paper"]
    assert "24 frames" in run_cli(*paper_arguments)
    assert "scores are missing" in run_cli(*paper_arguments, "--seed", 1, expect_failure=True)


def test_plot_draws_a_classification_run(causal_crowd_runs, run_cli):
    with Image.open(run_cli("plot", HELD_OUT_RUN).strip()) as image:
        assert image.width > 1000


def test_kappa_block_lists_methods_in_pattern_order(run_suite, run_cli):
    run_suite()
    page_path = Path("page.md")
    page_path.write_text("<!-- vadbench: kappa small major*,causal-crowd -->\n<!-- end -->\n")
    run_cli("leaderboard", "--recompute", "--pages", page_path)
    assert list(parse_table(page_path.read_text())) == ["majority-class", "causal-crowd"]


def test_recompute_detects_modified_predictions(causal_crowd_runs, run_cli):
    score_rows = read_csv_rows(HELD_OUT_RUN / "scores.csv")
    lines = [
        f"{row['video']},{row['frame']},{label_name}\n"
        for row, label_name in zip(score_rows, get_label_names(score_rows), strict=True)
    ]
    (HELD_OUT_RUN / "scores.csv").write_text("video,frame,prediction\n" + "".join(lines))
    assert "figures kappa differs" in run_cli("leaderboard", "--recompute", expect_failure=True)


def test_finished_folds_are_reused_until_the_boxes_change(run_suite, med, monkeypatch):
    trained_folds = []  # identified by their first test video
    max_fold_count = 2

    def train_with_limit(job, data, directory, *arguments):
        if job.protocol == "held-out" and not (directory / training.FINAL_CHECKPOINT_FILE).exists():
            if len(trained_folds) == max_fold_count:
                raise OSError("interrupted")
            trained_folds.append(data.fold.test[0])
        return training.train(job, data, directory, *arguments)

    monkeypatch.setattr(job_execution, "train", train_with_limit)
    assert "interrupted" in run_suite("--methods", "causal-crowd", expect_failure=True)
    max_fold_count = None
    for _ in range(2):
        run_suite("--methods", "causal-crowd")
        assert trained_folds == ["001", "003", "005"]
    (med / "detections" / "001.txt").write_text("")
    run_suite("--methods", "causal-crowd")
    assert len(trained_folds) == 6


def test_held_out_protocol_rejects_annotated_emotions(run_suite):
    assert "no annotation is an input" in run_suite(emotion="annotated", expect_failure=True)


def test_run_uses_the_detector_without_imported_boxes(run_suite, med, detector_directory):
    shutil.rmtree(med / "detections")
    run_suite("--methods", "causal-crowd", detector=str(detector_directory), detector_height=32)
    assert read_record(HELD_OUT_RUN / "record.json").dataset.boxes_digest is None


def test_speed_measures_classifiers(run_suite, monkeypatch):
    monkeypatch.setattr(execution_modes, "run_in_subprocess", lambda function, *arguments: (function(*arguments), 1))
    (measurement,) = json.loads(run_suite("--methods", "causal-crowd", "--json", command="speed"))["methods"]
    assert measurement["tuned"]["kappa"] == read_record(HELD_OUT_RUN / "record.json").figures.kappa
    assert measurement["tracks_frames_per_second"] > 0


def test_score_reproduces_the_benchmark_predictions(causal_crowd_runs, run_cli, video_arguments):
    run_cli("score", HELD_OUT_RUN / CHECKPOINT, *video_arguments, "--out", "report")
    expected = [row | {"video": "'=new video"} for row in read_csv_rows(HELD_OUT_RUN / "scores.csv")[:40]]
    assert read_csv_rows("report/scores.csv") == expected


def test_score_rejects_invalid_checkpoints_and_videos(causal_crowd_runs, run_cli, video_arguments):
    Path("invalid.yaml").write_text("datasets: med\n")
    for arguments, expected_message in [
        (["invalid.yaml", *video_arguments], "not a checkpoint"),
        ([PAPER_RUN / CHECKPOINT, *video_arguments], "only the paper protocol"),
        ([HELD_OUT_RUN / CHECKPOINT, "invalid.yaml"], "cannot be decoded"),
    ]:
        assert expected_message in run_cli("score", *arguments, "--out", "report", expect_failure=True)


def test_features_exports_a_row_for_each_frame(run_cli, video_arguments):
    run_cli("features", *video_arguments, "--out", "features.csv")
    rows = read_csv_rows("features.csv")
    assert list(rows[0])[3:] == list(COLUMNS)
    assert len(rows) == 40
    assert rows[5]["seconds"] == "2.000"
    assert 0.5 < float(rows[5]["mean_speed"]) < 2


def test_features_with_a_model_appends_emotion_columns(causal_crowd_runs, run_cli, video_arguments):
    run_cli("features", *video_arguments, "--out", "features.csv")
    row_without_model = read_csv_rows("features.csv")[5]
    run_cli("features", *video_arguments, "--out", "features.csv", "--model", HELD_OUT_RUN / CHECKPOINT)
    row_with_model = read_csv_rows("features.csv")[5]
    assert list(row_with_model)[-3:] == ["pleasure", "arousal", "dominance"]
    assert row_without_model.items() <= row_with_model.items()


@pytest.mark.parametrize(
    ("arguments", "csv_path"),
    [
        (["score", MAJORITY_CLASS_RUN / CHECKPOINT, "truncated.avi", "--out", "report"], "report/scores.csv"),
        (["features", "truncated.avi", "--out", "features.csv"], "features.csv"),
    ],
    ids=["score", "features"],
)
def test_truncated_video_is_processed_and_reported(run_suite, run_cli, med, arguments, csv_path):
    run_suite("--methods", "majority-class")
    video_bytes = (med / "001.avi").read_bytes()
    Path("truncated.avi").write_bytes(video_bytes[: len(video_bytes) // 2])
    Path("truncated.txt").touch()
    output = run_cli(*arguments, "--boxes", ".", expect_failure=True)
    assert f"should have 40 frames, but decodes to {len(read_csv_rows(csv_path))}" in output


def test_grade_reads_a_spreadsheet_export(run_cli, med):
    path = write_spreadsheet_predictions(last_line="6;39;Abnormal Object")
    assert f"{239 / 240:.2%}" in run_cli("grade", path, "--dataset", "MED")


@pytest.mark.parametrize(
    ("last_line", "expected_message"), [("6;39;riot", "none of panic"), ("6;38;panic", "repeated")]
)
def test_grade_rejects_an_invalid_prediction_row(run_cli, med, last_line, expected_message):
    path = write_spreadsheet_predictions(last_line)
    assert expected_message in run_cli("grade", path, "--dataset", "MED", expect_failure=True)
