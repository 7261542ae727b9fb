"""Datasets with undecodable frames, and labeled directories with unusual videos."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from vadbench.datamodules.datasets.manifest import IncompleteDatasetError
from vadbench.datamodules.datasets.synthetic_anomaly import Synthetic
from vadbench.datamodules.modules import AnomalyDataModule
from vadbench.datamodules.registry import get_dataset

from helpers.indexed_videos import FPS, generate_image, overwrite_packets, write_indexed_video

TIMES = np.arange(60) / FPS


def truncate_frame_files(directory, frame_count):
    for path in sorted(directory.glob("*.tif"))[:frame_count]:
        path.write_bytes(b"")


@pytest.fixture
def damaged_ped2(ped2):
    truncate_frame_files(ped2 / "Test" / "Test001", 6)
    return ped2


@pytest.fixture
def labeled_directory():
    Path("site").mkdir()
    Path("site/labels.csv").write_text("video,start_frame,end_frame\ngate,1,2\n")
    return Path("site")


def test_datamodule_rejects_many_replaced_frames(damaged_ped2):
    for _ in range(2):  # the second attempt reads the frame cache
        with pytest.raises(IncompleteDatasetError, match=r"Test001: 6 of the 12 frames .* cannot be decoded"):
            AnomalyDataModule("ucsd-ped2").prepare_data()


def test_partial_dataset_excludes_the_damaged_video(damaged_ped2):
    data = AnomalyDataModule("ucsd-ped2", allow_partial=True)
    assert [video.name for video in data.test_videos] == ["Test002", "Test003"]
    assert list(data.manifest.labels) == ["Test002", "Test003"]
    assert list(data.manifest.masks) == ["Test002"]


@pytest.mark.parametrize(
    "command", [("data", "verify", "ucsd-ped2"), ("bench", "--datasets", "ucsd-ped2", "--methods", "frame-difference")]
)
def test_commands_reject_many_replaced_frames(run_cli, damaged_ped2, command):
    assert "Test001: 6 of the 12 frames" in run_cli(*command, expect_failure=True)


def test_few_replaced_frames_in_many_videos_make_the_dataset_incomplete(ped2):
    for name in ("Train/Train001", "Train/Train002", "Test/Test001", "Test/Test002"):
        truncate_frame_files(ped2 / name, 3)
    with pytest.raises(IncompleteDatasetError):
        AnomalyDataModule("ucsd-ped2").prepare_data()


def test_one_replaced_frame_is_accepted(run_cli, ped2):
    truncate_frame_files(ped2 / "Test" / "Test001", 1)
    assert AnomalyDataModule("ucsd-ped2").manifest.missing == []
    assert "nothing is missing" in run_cli("data", "verify", "ucsd-ped2")


def test_labeled_directory_uses_the_intensity_range_of_its_training_videos(labeled_directory):
    for name, offset in (("train/normal", 7400), ("test/gate", 7430)):
        (labeled_directory / name).mkdir(parents=True)
        for index in range(1, 5):
            values = generate_image(index).astype(np.uint16) + offset
            Image.fromarray(values).save(labeled_directory / name / f"{index}.png")
    image = AnomalyDataModule("site").test_videos[0].frames[0]
    assert image[..., 0] == pytest.approx(62.5 + generate_image(1) / 1.5, abs=1)


def test_labeled_directory_excludes_a_video_with_lost_frames(labeled_directory):
    write_indexed_video(labeled_directory / "train/normal.mkv", TIMES)
    overwrite_packets(write_indexed_video(labeled_directory / "test/gate.mkv", TIMES), 20, 23)
    assert "gate: it is damaged" in get_dataset("site").find().missing[0]


def test_labeled_directory_excludes_a_video_without_a_rate(labeled_directory):
    write_indexed_video(labeled_directory / "train/normal.mjpeg", TIMES, "mjpeg")
    write_indexed_video(labeled_directory / "test/gate.mkv", TIMES)
    assert "normal.mjpeg states no frame rate" in get_dataset("site").find().missing[0]


def test_interrupted_generation_leaves_no_files(monkeypatch):
    def interrupt(*arguments, **options):
        raise KeyboardInterrupt

    monkeypatch.setattr(np, "savez_compressed", interrupt)
    with pytest.raises(KeyboardInterrupt):
        Synthetic(train_videos=1, test_videos=1, length=8).find()
    assert list(Path("cache").rglob("*.png")) == []
