"""`grade` on released arrays, with only a dataset's label files."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy.io import savemat

from vadbench.datamodules.datasets.med import Med
from vadbench.datamodules.registry import DATASETS
from vadbench.datamodules.types import BEHAVIOURS
from vadbench.leaderboard.evaluation.prediction_files.scores import read_scores, write_csv
from vadbench.leaderboard.records import read_records

from helpers.miniature import AVENUE, PED2, get_frame_labels, write_avenue, write_repackaged_layout

PED2_COMMAND = ("grade", "psnr.npy", "--dataset", "ucsd-ped2", "--protocol", "raw")


def copy_to_label_directory(*paths):
    Path("labels").mkdir()
    for path in paths:
        shutil.copy(path, "labels")


@pytest.fixture
def psnr(ped2):
    """Perfect scores on the miniature Ped2, higher for normal frames, which are also written to psnr.npy."""
    scores = {video: 30.0 - get_frame_labels(video) for video in PED2.test}
    np.save("psnr.npy", np.concatenate(list(scores.values())))
    return scores


@pytest.mark.parametrize("label_name", ["UCSDped2.m", "ped2.mat"])
def test_ucsd_needs_only_its_label_file(run_cli, psnr, label_name):
    write_repackaged_layout(Path("data"))
    copy_to_label_directory(next(Path("data").rglob(label_name)))
    assert json.loads(run_cli(*PED2_COMMAND, "--data", "labels", "--higher-is-normal", "--json"))["auc"] == 1


def test_missing_labels_name_the_sufficient_files(run_cli, psnr):
    assert "UCSDped2.m or ped2.mat" in run_cli(*PED2_COMMAND, "--data", "absent", expect_failure=True)


def test_inverted_scores_suggest_the_option(run_cli, psnr):
    assert "pass --higher-is-normal" in run_cli(*PED2_COMMAND)


def test_wrongly_negated_scores_suggest_omitting_the_option(run_cli, psnr):
    np.save("psnr.npy", -np.load("psnr.npy"))
    assert "Omit --higher-is-normal" in run_cli(*PED2_COMMAND, "--higher-is-normal")


@pytest.mark.slow
def test_entry_stores_the_converted_scores(run_cli, psnr):
    np.save("psnr.npy", np.concatenate([values[1:] for values in psnr.values()]))
    run_cli(*PED2_COMMAND, "--higher-is-normal", "--skip-first", 1, "--enter", "mine")
    (run_directory,) = read_records(Path("runs"))
    stored_scores = read_scores(run_directory / "scores.csv", PED2.test)
    assert stored_scores["Test001"].tolist() == [-29, *-psnr["Test001"][1:]]


@pytest.mark.slow
def test_entry_without_videos_is_ranked_with_entries_on_the_full_dataset(entry_without_videos):
    (record,) = read_records(Path("runs")).values()
    assert record.dataset.train_videos == {video.name: video.length for video in PED2.find("data").train.videos}


@pytest.mark.slow
def test_partial_entry_is_ranked_with_the_runs_on_the_partial_copy(run_cli, ped2, psnr):
    shutil.rmtree(ped2 / "Test" / "Test003")
    shutil.rmtree(ped2 / "Train" / "Train002")
    np.savez("psnr.npz", Test001=-psnr["Test001"], Test002=-psnr["Test002"])
    run_cli("grade", "psnr.npz", "--dataset", "ucsd-ped2", "--allow-partial", "--enter", "mine")
    (record,) = read_records(Path("runs")).values()
    assert list(record.dataset.train_videos) == ["Train001"]


def test_text_output_has_the_padded_macro_auc_and_the_video_mean_auc(run_cli, psnr):
    video_mean_auc = json.loads(run_cli(*PED2_COMMAND, "--higher-is-normal", "--json"))["video_mean_auc"]
    output = run_cli(*PED2_COMMAND, "--higher-is-normal")
    assert "padded macro AUC  100.00% over all videos" in output
    assert f"video-mean AUC    {video_mean_auc:.2%}" in output


@pytest.fixture
def entry_without_videos(run_cli, ped2, psnr):
    """The run directory of an outside entry. The directory `labels` has only the label file of its dataset."""
    copy_to_label_directory(ped2 / "Test" / "UCSDped2.m")
    run_cli(*PED2_COMMAND, "--higher-is-normal", "--data", "labels", "--enter", "mine")
    (run_directory,) = read_records(Path("runs"))
    return run_directory


@pytest.mark.slow
def test_plot_needs_only_the_labels(run_cli, entry_without_videos):
    run_cli("plot", entry_without_videos, "--data", "labels", "--out", "plots")
    assert len(list(Path("plots").glob("*.png"))) == 1


@pytest.mark.slow
def test_recompute_needs_only_the_labels(run_cli, entry_without_videos):
    assert "the records match their scores" in run_cli("leaderboard", "--recompute", "--data", "labels")


@pytest.mark.slow
def test_score_curves_of_the_html_page_need_only_the_labels(entry_without_videos):
    assert "Test001" in Path("runs/leaderboard.html").read_text(encoding="utf-8")


@pytest.fixture
def grade_avenue(run_cli, monkeypatch):
    """Grade scores that are perfect for the masks of the miniature Avenue, with only the files of `pattern`."""
    monkeypatch.setitem(DATASETS, "avenue", AVENUE)
    write_avenue(Path("data"))
    np.savez("scores.npz", *(np.isin(range(length), (2, 3)) * 1.0 for length in AVENUE.test.values()))

    def grade(pattern, *arguments, **options):
        copy_to_label_directory(*Path("data").rglob(pattern))
        command = ("grade", "scores.npz", "--dataset", "avenue", "--data", "labels", "--protocol", "raw", "--json")
        return run_cli(*command, *arguments, **options)

    return grade


def test_avenue_needs_only_its_masks(grade_avenue):
    assert json.loads(grade_avenue("*_label.mat"))["auc"] == 1


def test_avenue_needs_only_its_intervals(grade_avenue):
    assert json.loads(grade_avenue("avenue.mat", "--labels", "intervals"))["auc"] == pytest.approx(5 / 6)


def test_avenue_intervals_are_not_used_unless_requested(grade_avenue):
    assert "--labels intervals" in grade_avenue("avenue.mat", expect_failure=True)


def test_scores_of_videos_without_masks_are_ignored_on_a_partial_copy(grade_avenue):
    assert json.loads(grade_avenue("2_label.mat", "--allow-partial"))["video_aucs"] == {"02": 1}


@pytest.fixture
def grade_med(run_cli, monkeypatch):
    """Grade correct predictions of the annotated frames in `frame_slice`, given only annotation.mat."""
    monkeypatch.setitem(DATASETS, "med", Med([(1,), (2,)]))
    annotation = [np.arange(length) // 7 % 5 + 1 for length in (200, 230)]
    Path("data").mkdir()
    savemat("data/annotation.mat", dict.fromkeys(["behavelabels", "emotionlabels"], np.fromiter(annotation, object)))

    def grade(frame_slice, *arguments, **options):
        rows = [
            (f"{number:03d}", frame_index, BEHAVIOURS[label - 1])
            for number, labels in enumerate(annotation, 1)
            for frame_index, label in enumerate(labels[frame_slice])
        ]
        write_csv(Path("classes.csv"), ["video", "frame", "prediction"], rows)
        return run_cli("grade", "classes.csv", "--dataset", "med", *arguments, **options)

    return grade


@pytest.mark.parametrize("frame_slice", [np.s_[:], np.s_[:-2], np.s_[::14], np.s_[:-2:11]])
def test_med_needs_only_its_annotation_at_an_integer_stride(grade_med, frame_slice):
    assert json.loads(grade_med(frame_slice, "--json"))["accuracy"] == 1


def test_med_without_videos_rejects_an_unknown_frame_rate(grade_med):
    assert "frame rate of classes.csv is ambiguous" in grade_med(np.s_[:170], expect_failure=True)


def test_score_options_are_rejected_for_classes(grade_med):
    assert "apply to anomaly scores" in grade_med(np.s_[:], "--skip-first", 1, expect_failure=True)
