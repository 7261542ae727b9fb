"""Tests on the real datasets, which run if VADBENCH_TEST_DATA is the directory that contains them.

VADBENCH_TEST_SCORES is a directory with the scores released with AMMC-Net (Cai et al., AAAI 2021), as CSV and as
arrays. The expected metrics were computed from those scores outside vadbench.
"""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from vadbench.datamodules.registry import get_dataset
from vadbench.datamodules.types import BEHAVIOURS, UNLABELED

DATA_DIRECTORY = os.environ.get("VADBENCH_TEST_DATA")
SCORES_DIRECTORY = os.environ.get("VADBENCH_TEST_SCORES")
SCORE_FILE_NAMES = {"ucsd-ped2": "ammcnet-ucsd-ped2.csv", "avenue": "ammcnet-avenue-part.csv"}

pytestmark = pytest.mark.skipif(not DATA_DIRECTORY, reason="VADBENCH_TEST_DATA is not set")


@pytest.fixture
def med_manifest():
    return get_dataset("med").find(DATA_DIRECTORY)


@pytest.mark.parametrize(
    ("dataset", "expected_phrases"),
    [
        ("ucsd-ped1", ["6,800 frames", "7,200 frames, 4,045 anomalous", "10 videos with masks", "Test017/142.tif"]),
        ("ucsd-ped2", ["2,550 frames", "2,010 frames, 1,648 anomalous", "12 videos with masks"]),
        ("med", ["31 videos", "panic", "nothing is missing"]),
    ],
)
def test_verify_reports_the_dataset_contents(run_cli, dataset, expected_phrases):
    report = run_cli("data", "verify", dataset, "--data", DATA_DIRECTORY)
    for phrase in expected_phrases:
        assert phrase in report


def test_med_has_the_expected_fraction_of_neutral_frames(med_manifest):
    labels = np.concatenate(list(med_manifest.labels.values()))
    is_neutral = labels[labels != UNLABELED] == BEHAVIOURS.index("neutral")
    assert is_neutral.mean() == pytest.approx(0.651, abs=0.003)


def test_each_med_fold_tests_every_class(med_manifest):
    for fold in med_manifest.create_folds("held-out", 0):
        test_labels = np.concatenate([med_manifest.labels[video] for video in fold.test])
        assert set(test_labels) >= set(range(len(BEHAVIOURS)))


@pytest.mark.skipif(not SCORES_DIRECTORY, reason="VADBENCH_TEST_SCORES is not set")
@pytest.mark.parametrize(
    ("dataset", "label_set", "protocol", "auc", "macro_auc", "macro_video_count", "average_precision", "eer"),
    [
        ("ucsd-ped2", "intervals", "raw", 0.88235, 0.97935, 8, 0.97064, 0.178),
        ("ucsd-ped2", "intervals", "standard", 0.88499, 0.98971, 8, 0.97498, 0.163),
        ("ucsd-ped2", "intervals", "per-video", 0.95745, 0.97935, 8, 0.98812, 0.104),
        ("avenue", "masks", "per-video", 0.81143, 0.83755, 4, 0.94492, 0.242),
        ("avenue", "intervals", "per-video", 0.69390, 0.62062, 6, 0.83492, 0.336),
    ],
)
def test_released_scores_get_the_reference_metrics(
    run_cli, dataset, label_set, protocol, auc, macro_auc, macro_video_count, average_precision, eer
):
    scores_path = Path(SCORES_DIRECTORY, SCORE_FILE_NAMES[dataset])
    options = ("--dataset", dataset, "--data", DATA_DIRECTORY, "--labels", label_set, "--protocol", protocol)
    metrics = json.loads(run_cli("grade", scores_path, *options, "--allow-partial", "--json"))
    assert metrics["auc"] == pytest.approx(auc, abs=1e-5)
    assert metrics["macro_auc"] == pytest.approx(macro_auc, abs=1e-5)
    assert metrics["macro_videos"] == macro_video_count
    assert metrics["ap"] == pytest.approx(average_precision, abs=1e-5)
    assert metrics["eer"] == pytest.approx(eer, abs=1e-3)


@pytest.mark.skipif(not SCORES_DIRECTORY, reason="VADBENCH_TEST_SCORES is not set")
@pytest.mark.parametrize("protocol_index", range(3))
@pytest.mark.parametrize(
    ("dataset", "file_name", "options", "label_name", "expected_aucs"),
    [
        ("ucsd-ped2", "ucsd-ped2-psnr-skip4.npy", ["--skip-first", 4], "UCSDped2.m", [0.88235, 0.88499, 0.95745]),
        ("avenue", "avenue-psnr.npz", ["--labels", "intervals"], "avenue.mat", [0.86025, 0.86283, 0.86374]),
        ("shanghaitech", "shanghaitech-psnr.npz", [], "test_frame_mask", [0.61625, 0.61739, 0.73077]),
    ],
)
def test_released_arrays_get_the_reference_auc_from_the_labels_alone(
    run_cli, tmp_path, dataset, file_name, options, label_name, expected_aucs, protocol_index
):
    label_path = next(Path(DATA_DIRECTORY).rglob(label_name), None)
    if label_path is None:
        pytest.skip(f"VADBENCH_TEST_DATA has no {label_name}")
    (tmp_path / "data").mkdir()
    (shutil.copytree if label_path.is_dir() else shutil.copyfile)(label_path, tmp_path / "data" / label_name)
    protocol = ("raw", "standard", "per-video")[protocol_index]
    arguments = ["--dataset", dataset, "--protocol", protocol, "--higher-is-normal", *options, "--json"]
    metrics = json.loads(run_cli("grade", Path(SCORES_DIRECTORY, f"ammcnet-{file_name}"), *arguments))
    assert metrics["auc"] == pytest.approx(expected_aucs[protocol_index], abs=1e-5)
