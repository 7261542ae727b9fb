"""The anomaly datasets, on miniature copies in each layout."""

import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vadbench.datamodules.datasets import synthetic_walkway
from vadbench.datamodules.datasets.manifest import compute_label_digest
from vadbench.datamodules.datasets.synthetic_anomaly import Synthetic
from vadbench.datamodules.datasets.verify import verify_dataset
from vadbench.datamodules.formats import matlab
from vadbench.errors import InputError

from helpers.miniature import (
    AVENUE,
    PED2,
    generate_frames,
    get_frame_labels,
    write_avenue,
    write_avenue_video,
    write_image,
    write_repackaged_layout,
)


def test_official_layout_gives_frames_labels_and_masks(ped2):
    manifest = PED2.find()
    assert not manifest.missing
    for source in manifest.train.videos + manifest.test.videos:
        assert np.array_equal(np.stack(list(source.read()))[..., 0], generate_frames(source.name))
    assert np.flatnonzero(manifest.labels["Test001"]).tolist() == [1, 2, 6, 7, 8, 9, 10, 11]
    assert manifest.labels["Test003"].all()  # it has no masks, and the labels in the .m~ backup file differ
    assert list(manifest.masks) == ["Test001", "Test002"]
    assert np.array_equal(manifest.masks["Test002"]().any(axis=(1, 2)), get_frame_labels("Test002"))


def test_repackaged_layout_is_the_same_dataset(ped2, tmp_path):
    write_repackaged_layout(tmp_path / "other")
    manifest = PED2.find(tmp_path / "other")
    assert manifest.layout == "repackaged"
    assert manifest.missing == []
    assert compute_label_digest(manifest.labels) == compute_label_digest(PED2.find().labels)
    frames = np.stack(list(manifest.test.videos[1].read()))
    assert frames.shape == (10, 32, 48, 1)
    assert np.abs(frames[..., 0] - generate_frames("Test002").astype(int)).mean() < 3


def test_search_is_recursive_and_case_insensitive(ped2):
    (ped2 / "Test" / "Test001" / "001.tif").rename(ped2 / "Test" / "Test001" / "001.TIF")
    (ped2 / "Test").rename(ped2 / "test")
    assert [PED2.find(directory).missing for directory in (ped2, *ped2.parents[:2])] == [[]] * 3


def test_search_starts_at_the_data_environment_variable(ped2, monkeypatch):
    monkeypatch.setenv("VADBENCH_DATA", "nowhere")
    with pytest.raises(InputError, match="nowhere"):
        PED2.find()


def test_wrong_directory_prints_both_layouts(run_cli, tmp_path):
    message = run_cli("data", "verify", "ucsd-ped1", "--data", tmp_path, expect_failure=True)
    assert "UCSDped1/Train/Train001/001.tif" in message
    assert "ped1/training/frames/01/000.jpg" in message


def test_verify_reports_video_and_frame_counts(run_cli, ped2):
    report = run_cli("data", "verify", "ucsd-ped2")
    assert "training: 2 videos, 19 frames" in report
    assert "test: 3 videos, 30 frames, 20 anomalous" in report


@pytest.mark.parametrize(
    ("deleted_stems", "expected_ranges"), [(["001"], "1"), (["012"], "12"), (["004", "005", "009"], "4-5, 9")]
)
def test_a_video_with_a_gap_is_reported_and_excluded(run_cli, ped2, deleted_stems, expected_ranges):
    for stem in deleted_stems:
        (ped2 / "Test" / "Test001" / f"{stem}.tif").unlink()
    shutil.rmtree(ped2 / "Train" / "Train002")
    report = run_cli("data", "verify", "ucsd-ped2", expect_failure=True)
    assert f"Test001 lacks frames {expected_ranges}\n" in report
    assert "Train002: not found" in report
    assert list(PED2.find().labels) == ["Test002", "Test003"]


def test_a_surplus_frame_is_reported(ped2):
    write_image(generate_frames("Test002")[0], ped2 / "Test" / "Test002" / "003.png")
    assert "has surplus frames 3" in PED2.find().missing[0]


def test_missing_label_file_is_reported(ped2):
    (ped2 / "Test" / "UCSDped2.m").unlink()
    with pytest.raises(InputError, match=r"labels are missing: .*UCSDped2\.m"):
        PED2.find()


@given(st.lists(st.booleans(), min_size=1, max_size=30), st.sampled_from([", ", " ", ",", ";"]), st.booleans())
def test_label_script_round_trip(tmp_path_factory, labels, separator, use_windows_format):
    segments = np.flatnonzero(np.diff([0, *labels, 0])).reshape(-1, 2)
    ranges = separator.join(f"{start + 1} : {end}" if end > start + 1 else str(end) for start, end in segments)
    path = tmp_path_factory.mktemp("script") / "labels.m"
    text = f"% x.gt_frame = [1:1];\nTestVideoFile{{end+1}}.gt_frame = [{ranges}];\n"
    path.write_text(
        text, encoding="utf-8-sig" if use_windows_format else "utf-8", newline="\r\n" if use_windows_format else "\n"
    )
    assert matlab.read_script(path, {"only": len(labels)})["only"].tolist() == labels


@pytest.mark.parametrize(
    ("ranges", "expected_message"),
    [(["0:3"], "does not fit"), (["2:9"], "does not fit"), (["1:2:5"], "not a list"), (["1:2", "1:2"], "2 videos")],
)
def test_invalid_label_script_is_rejected(tmp_path, ranges, expected_message):
    (tmp_path / "labels.m").write_text("".join(f"x.gt_frame = [{frame_range}];\n" for frame_range in ranges))
    with pytest.raises(InputError, match=expected_message):
        matlab.read_script(tmp_path / "labels.m", {"only": 8})


def test_damaged_mat_file_is_rejected(tmp_path):
    (write_repackaged_layout(tmp_path) / "ped2.mat").write_bytes(b"not MATLAB")
    with pytest.raises(InputError, match="not a MATLAB file"):
        PED2.find(tmp_path)


@pytest.mark.parametrize(("label_set", "expected_indices"), [(None, [2, 3]), ("intervals", [2, 3, 4])])
def test_avenue_labels_follow_the_label_set(tmp_path, label_set, expected_indices):
    write_avenue(tmp_path)
    assert np.flatnonzero(AVENUE.find(tmp_path, label_set=label_set).labels["02"]).tolist() == expected_indices


def test_avenue_frames_are_rgb(tmp_path):
    write_avenue(tmp_path)
    assert np.allclose(next(AVENUE.find(tmp_path).test.videos[0].read())[0, 0], (200, 0, 0), atol=4)


def test_a_video_that_ends_early_is_reported_with_both_counts(tmp_path):
    write_avenue_video(write_avenue(tmp_path) / "testing_videos" / "01.avi", 5)
    assert "decodes to 5 frames, but should have 8" in verify_dataset(AVENUE.find(tmp_path))


def test_walkway_is_seeded():
    frames, same_seed_frames, other_seed_frames = (
        synthetic_walkway.render_video(seed, 1, 4, None)[0] for seed in (0, 0, 1)
    )
    assert np.array_equal(frames, same_seed_frames)
    assert not np.array_equal(frames, other_seed_frames)


@pytest.mark.parametrize("anomaly", ["speed", "direction", "shape"])
def test_walkway_masks_cover_what_the_anomaly_changes(anomaly):
    frames, masks = synthetic_walkway.render_video(0, 2, 40, anomaly)
    normal_frames, normal_masks = synthetic_walkway.render_video(0, 2, 40, None)
    assert not normal_masks.any()
    assert not masks[:10].any()
    change = np.abs(frames.astype(int) - normal_frames)[..., 0]
    assert change[masks].mean() > 5 * change[~masks].mean()


def test_synthetic_is_generated_again_when_files_are_lost():
    dataset = Synthetic(train_videos=1, test_videos=1, length=8)
    deleted_path = dataset.find().test.videos[0].files[3]
    content = deleted_path.read_bytes()
    deleted_path.unlink()
    assert not dataset.find().missing
    assert deleted_path.read_bytes() == content
