"""MED's reader and protocols, on a generated copy in its layout."""

import shutil

import numpy as np
import pytest
from scipy.io import loadmat, savemat

from vadbench.datamodules.crowd_module import CrowdDataModule
from vadbench.datamodules.datasets.crowd_splits import select_test_labels
from vadbench.datamodules.datasets.med import FOLDS
from vadbench.datamodules.datasets.synthetic_crowd import SyntheticCrowd
from vadbench.datamodules.modules import AnomalyDataModule
from vadbench.datamodules.types import UNLABELED
from vadbench.errors import InputError

from helpers.miniature import SMALL_CROWD_DATASET


def test_the_folds_hold_each_video_once():
    assert sorted(video for fold in FOLDS for video in fold) == list(range(1, 32))


@pytest.mark.slow
@pytest.mark.parametrize("frame_stride", [1, 14])
def test_labels_are_matched_by_time(frame_stride):
    dataset = SyntheticCrowd(folds=1, seconds=4, fps=29.97 / frame_stride)
    manifest = dataset.find()
    annotation = loadmat(manifest.split.videos[0].files[0].with_name("annotation.mat"))
    for labels, variable in ((manifest.labels, "behavelabels"), (manifest.emotions, "emotionlabels")):
        assert (labels["002"] + 1).tolist() == annotation[variable][0, 1].ravel()[::frame_stride].tolist()


def test_files_are_found_in_any_subdirectory_and_case(run_cli, med):
    expected = run_cli("data", "verify", "med")
    assert "6 videos, 240 frames at 2.5 a second" in expected
    for path in list(med.glob("00*.avi")):
        (med / "Videos").mkdir(exist_ok=True)
        path.rename(med / "Videos" / path.name.upper())
    (med / "a").mkdir()
    (med / "a" / "001.avi").write_text("a stray file")
    (med / "annotation.mat").rename(med / "a" / "Annotation.mat")
    assert run_cli("data", "verify", "med") == expected


def test_a_missing_truncated_or_corrupt_video_is_reported(run_cli, med):
    (med / "001.avi").unlink()
    (med / "002.avi").write_bytes((med / "002.avi").read_bytes()[:40000])
    (med / "003.avi").write_bytes(b"")
    report = run_cli("data", "verify", "med", expect_failure=True)
    assert "001: not found" in report
    assert "003.avi decodes to 0.0 s" in report
    assert report.count("s are annotated") == 2
    with pytest.raises(InputError, match="allow-partial"):
        CrowdDataModule("med").prepare_data()
    assert CrowdDataModule("med", allow_partial=True).fold.test == ["004"]


@pytest.mark.parametrize(
    ("value", "video_count", "expected_message"), [(9, 6, "number from 0 to 5"), (1, 2, "labels 2 videos")]
)
def test_an_invalid_annotation_is_rejected(run_cli, med, value, video_count, expected_message):
    cells = np.empty((1, video_count), object)
    cells[0] = [np.full(3 + video_index, value) for video_index in range(video_count)]
    savemat(med / "annotation.mat", {"behavelabels": cells, "emotionlabels": cells})
    assert expected_message in run_cli("data", "verify", "med", expect_failure=True)


def test_a_wrong_directory_prints_the_expected_layout(run_cli, med):
    output = run_cli("data", "verify", "med", "--data", "nowhere", expect_failure=True)
    assert "Motion_Emotion_Dataset/annotation.mat" in output


@pytest.mark.parametrize("fold", [1, 2, 3])
def test_held_out_fold_partitions_the_videos(med, fold):
    datamodule = CrowdDataModule("med", fold=fold)
    video_names = [video.name for video in datamodule.train_videos + datamodule.test_videos]
    assert sorted(video_names) == SMALL_CROWD_DATASET.videos


@pytest.mark.slow
@pytest.mark.parametrize("fold", [1, 2, 3])
def test_held_out_test_videos_have_no_annotation(med, fold):
    test_videos = CrowdDataModule("med", fold=fold).test_videos
    assert [video.behaviors for video in test_videos] == [None, None]
    assert [video.emotions for video in test_videos] == [None, None]


def test_held_out_tests_each_video_once(med):
    test_names = [name for fold in (1, 2, 3) for name in CrowdDataModule("med", fold=fold).fold.test]
    assert test_names == SMALL_CROWD_DATASET.videos


def test_training_videos_default_to_the_complement_of_the_test_videos(med):
    assert list(CrowdDataModule("med", test=["001", "004"]).fold.train) == ["002", "003", "005", "006"]


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"train": ["002", "003"], "test": ["003", "004"]}, "both sides.*003"),
        ({"test": ["7"]}, "no video 7"),
        ({"test": ["002"], "protocol": "paper"}, "splits windows"),
        ({"protocol": "standard"}, "unknown protocol"),
        ({"protocol": "paper", "fold": 2}, "no fold 2"),
    ],
)
def test_an_invalid_split_is_rejected(med, options, expected_message):
    with pytest.raises(InputError, match=expected_message):
        CrowdDataModule("med", **options).prepare_data()


def test_a_renamed_copy_of_a_training_video_is_rejected_as_a_test_video(med):
    shutil.copyfile(med / "001.avi", med / "005.avi")
    with pytest.raises(InputError, match=r"both sides.*005"):
        CrowdDataModule("med", train=["001"], test=["005"]).prepare_data()


def test_anomaly_datamodule_rejects_a_crowd_dataset(med):
    with pytest.raises(InputError, match="use CrowdDataModule"):
        AnomalyDataModule("med")


def test_boxes_for_another_frame_rate_are_rejected(med):
    for path in (med / "detections").iterdir():
        path.write_text("1,-1,5,5,10,20,1\n20,-1,5,5,10,20,1\n")
    with pytest.raises(InputError, match="another frame rate"):
        CrowdDataModule("med").test_videos  # noqa: B018


def create_labeled_mask(labels):
    """Return True for each labeled frame of the concatenated videos."""
    return np.concatenate(list(labels.values())) != UNLABELED


def test_paper_protocol_splits_the_labeled_frames_eight_one_one(med):
    manifest = CrowdDataModule("med").manifest
    manifest.labels["003"][:] = UNLABELED  # frames 80 to 119
    train_mask = create_labeled_mask(manifest.create_folds("paper", 0)[0].train)
    test_mask = create_labeled_mask(select_test_labels(manifest.labels, "paper", 0))
    assert train_mask.sum() == 160
    assert test_mask.sum() == 20
    assert not (train_mask & test_mask).any()
    assert not (train_mask | test_mask)[80:120].any()


def test_paper_split_depends_on_the_seed(med):
    labels = CrowdDataModule("med").manifest.labels
    first_mask, second_mask = (create_labeled_mask(select_test_labels(labels, "paper", seed)) for seed in (0, 1))
    assert (first_mask != second_mask).any()


def test_paper_test_videos_have_no_behavior_labels(med):
    assert all(video.behaviors is None for video in CrowdDataModule("med", protocol="Paper").test_videos)
