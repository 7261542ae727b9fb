"""ShanghaiTech: its layout, its JPEG cache, and one model for each scene."""

import json
import pickle
import shutil
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import pytorch_lightning as pl
from sklearn.metrics import roc_auc_score

from vadbench import AnomalyDataModule, InputError, Lu2013, ShanghaiTechDataModule
from vadbench.benchmarks.inspection.anomaly_maps import MapLoader
from vadbench.benchmarks.jobs import expand_suite
from vadbench.benchmarks.profiling import execution_modes
from vadbench.benchmarks.scene_checkpoints import find_video_checkpoint
from vadbench.benchmarks.suites import load_suite
from vadbench.datamodules.datasets.shanghaitech import TEST_NAMES, ShanghaiTech
from vadbench.datamodules.datasets.synthetic_videos import write_shanghaitech
from vadbench.datamodules.registry import DATASETS
from vadbench.leaderboard.evaluation.prediction_files.regions import read_regions
from vadbench.leaderboard.evaluation.prediction_files.scores import read_scores
from vadbench.leaderboard.evaluation.protocols import PROTOCOLS
from vadbench.leaderboard.records import read_records, write_record
from vadbench.leaderboard.reports.board import Leaderboard
from vadbench.leaderboard.reports.scene_tables import build_scene_rows

from helpers.miniature import list_method_names

pytestmark = pytest.mark.slow

NAMES = ("01_0014", "01_0015", "03_0031")
SPEC = ShanghaiTech((48, 64), 2, NAMES)
LU_SETTINGS = {"region_rows": 1, "region_columns": 2, "components": 4, "vectors": 2, "motion_threshold": 1}


@pytest.fixture(scope="module")
def generated_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("shanghaitech")
    write_shanghaitech(directory, 2, NAMES, lengths=(24, 40), size=(128, 96))
    return directory


@pytest.fixture
def root(generated_directory, tmp_path, monkeypatch):
    monkeypatch.setitem(DATASETS, "shanghaitech", SPEC)
    return shutil.copytree(generated_directory / "shanghaitech", tmp_path / "data" / "shanghaitech")


@pytest.fixture
def data(root, tmp_path):
    return AnomalyDataModule("shanghaitech", root, tmp_path / "cache")


def create_trainer():
    return pl.Trainer(accelerator="cpu", logger=False, enable_checkpointing=False, enable_progress_bar=False)


def test_official_test_set_has_107_videos():
    assert len(set(TEST_NAMES)) == 107


@pytest.mark.parametrize("suite_name", ["cpu", "paper"])
def test_every_anomaly_method_has_an_optional_recipe(suite_name):
    jobs = [job for job in expand_suite(load_suite(suite_name)) if job.dataset == "shanghaitech"]
    assert {job.method for job in jobs if job.is_dataset_optional} == set(list_method_names("anomaly"))


def test_verify_counts_videos_frames_and_masks(root, run_cli):
    output = run_cli("data", "verify", "shanghaitech", "--data", root)
    for expected_text in ("2 videos, 48 frames", "3 videos, 120 frames", "3 videos with masks", "nothing is missing"):
        assert expected_text in output


def test_missing_files_are_reported(root):
    (root / "training/videos/03_002.avi").unlink()
    (root / "testing/frames/01_0014/007.jpg").unlink()
    (root / "testing/test_frame_mask/01_0015.npy").unlink()
    training_message, frame_message, label_message = SPEC.find(root).missing
    assert "1 in training/videos, expected 2" in training_message
    assert "lacks frames 7" in frame_message
    assert "01_0015.npy not found" in label_message


def test_download_explains_how_to_obtain_the_dataset(run_cli, tmp_path):
    assert "authors' page" in run_cli("data", "download", "shanghaitech", "--data", tmp_path, expect_failure=True)


def test_labels_are_read_without_videos(root):
    shutil.rmtree(root / "training")
    shutil.rmtree(root / "testing/frames")
    assert tuple(SPEC.find_labels(root).labels) == NAMES


def test_pixel_masks_are_boolean_at_the_source_size(root):
    path = root / "testing/test_pixel_mask/01_0014.npy"
    expected_masks = np.load(path)
    np.save(path, expected_masks * 255)
    masks = np.asarray(SPEC.find(root).masks["01_0014"]())
    np.testing.assert_array_equal(masks, expected_masks.astype(bool), strict=True)


def test_video_with_truncated_pixel_masks_keeps_its_frame_labels(root, caplog):
    (root / "testing/test_pixel_mask/01_0014.npy").write_bytes(b"\x93NUMPY")
    manifest = SPEC.find(root)
    assert (tuple(manifest.labels), tuple(manifest.masks)) == (NAMES, NAMES[1:])
    assert "01_0014.npy is not a valid .npy file" in caplog.text


def test_cached_frames_equal_the_scored_frames(data):
    frames = pickle.loads(pickle.dumps(data.test_videos[0])).frames
    np.testing.assert_array_equal(frames, np.stack(list(data.manifest.test.videos[0].read())), strict=True)


def test_cached_frames_are_downscaled_rgb(root, tmp_path):
    cv2.imwrite(str(root / "testing/frames/01_0014/000.jpg"), np.full((96, 128, 3), (10, 100, 200), np.uint8))
    frame = AnomalyDataModule("shanghaitech", root, tmp_path / "cache").test_videos[0].frames[0]
    np.testing.assert_allclose(frame, np.full((48, 64, 3), (200, 100, 10)), atol=3)


def test_cached_frames_are_indexed_like_an_array(data):
    frames = data.train_videos[0].frames
    expected_frames = np.stack(list(frames))
    for index in (-1, np.s_[2:9:3], np.s_[5:5], [0, 0, 3], np.s_[1, ::2, :, 0], np.s_[..., 0], np.s_[[1, 2], :, :, 0]):
        np.testing.assert_array_equal(frames[index], expected_frames[index], strict=True)


def test_image_size_adds_no_cache_entry(root, tmp_path):
    data = AnomalyDataModule("shanghaitech", root, tmp_path / "cache", image_size=(16, 24), batch_size=2)
    assert next(iter(data.train_dataloader())).frames.shape == (2, 5, 3, 16, 24)
    assert len(list(tmp_path.glob("cache/frames/*.raw"))) == 5


def test_full_disk_is_reported_before_decoding(data, tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1000))
    with pytest.raises(InputError, match="set VADBENCH_CACHE"):
        data.prepare_data()
    assert not list(tmp_path.glob("cache/frames/*"))


@pytest.fixture
def boxes_directory(tmp_path):
    (tmp_path / "boxes").mkdir()
    for name in (*NAMES, "01_001", "03_002"):
        (tmp_path / "boxes" / f"{name}.txt").write_text("1,-1,20,40,60,20,0.5,-1,-1,-1\n")
    return tmp_path / "boxes"


def test_imported_boxes_are_scaled_to_the_cached_frames(root, boxes_directory, tmp_path):
    data = AnomalyDataModule("shanghaitech", root, tmp_path / "cache", boxes=boxes_directory)
    np.testing.assert_allclose(data.test_videos[0].boxes[0], [[10, 20, 40, 30, 0.5]], atol=0.5)


def test_inspect_scales_imported_boxes_to_the_cached_frames(root, boxes_directory):
    boxes = MapLoader(SPEC.find(root), (), boxes_directory).imported_test_boxes["01_0014"]
    np.testing.assert_allclose(boxes[0], [[10, 20, 40, 30, 0.5]], atol=0.5)


def test_scene_argument_selects_videos_and_labels(root, tmp_path):
    data = ShanghaiTechDataModule(root, scene=3, frame_size=(24, 32), cache=tmp_path / "cache", allow_partial=True)
    assert [video.name for video in data.train_videos + data.test_videos] == ["03_002", "03_0031"]
    assert list(data.manifest.labels) == ["03_0031"]


@pytest.mark.parametrize("arguments", [{"scene": 14}, {"frame_size": (0, 5)}])
def test_invalid_argument_is_named(arguments):
    with pytest.raises(InputError, match=f"{next(iter(arguments))} must be"):
        ShanghaiTechDataModule(**arguments)


def test_trainer_refuses_a_single_scene_method_on_several_scenes(data):
    with pytest.raises(InputError, match="Lu2013 models one scene, but this DataModule has 2"):
        create_trainer().fit(Lu2013(**LU_SETTINGS), datamodule=data)


def test_checkpoint_of_one_scene_is_refused_on_another(data, tmp_path):
    trainer = create_trainer()
    trainer.fit(Lu2013(**LU_SETTINGS), datamodule=data.with_scene(1))
    trainer.save_checkpoint(tmp_path / "scene.ckpt")
    method = Lu2013.load_from_checkpoint(tmp_path / "scene.ckpt")
    with pytest.raises(InputError, match="fitted on scene 01, but the DataModule has scene 03"):
        create_trainer().test(method, datamodule=data.with_scene(3))


@pytest.fixture
def lu_arguments(root):
    """The arguments that select a tiny lu-2013, which has one model for each scene."""
    Path("suite.yaml").write_text(f"datasets: shanghaitech\nseeds: [0]\nrows:\n  lu-2013:\n    settings: {LU_SETTINGS}")
    return "--suite", "suite.yaml", "--data", root, "--methods", "lu-2013", "--out", "runs"


def test_speed_scores_each_video_with_the_model_of_its_scene(lu_arguments, run_cli, monkeypatch):
    monkeypatch.setattr(execution_modes, "run_in_subprocess", lambda function, *arguments: (function(*arguments), 1.0))
    (speed,) = json.loads(run_cli("speed", *lu_arguments, "--json"))["methods"]
    (record,) = read_records(Path("runs")).values()
    assert speed["frames"] == 120
    assert speed["tuned"]["auc"] == pytest.approx(record.metrics["standard"].auc)


def test_bench_scores_each_video_with_the_model_of_its_scene(data, lu_arguments, run_cli):
    run_cli("bench", *lu_arguments)
    run_directory = next(path for path, record in read_records(Path("runs")).items() if record.row == "lu-2013")
    scores = read_scores(run_directory / "scores.csv", dict.fromkeys(NAMES, 40))
    for video in data.test_videos:
        method = Lu2013.load_from_checkpoint(find_video_checkpoint(run_directory, "shanghaitech", video.name))
        assert method.fitted_scene == video.name[:2]
        np.testing.assert_allclose(scores[video.name], method.score_video(video.frames).frames, rtol=1e-4, atol=1e-7)


@pytest.fixture
def baseline_run(root, run_cli):
    selection = "--datasets", "shanghaitech", "--methods", "frame-difference", "--seeds", 0
    run_cli("bench", "--suite", "cpu", "--data", root, *selection)
    return next(run for run in read_records(Path("runs")).items() if run[1].row == "frame-difference")


def test_auc_by_scene_matches_scikit_learn(baseline_run, root):
    run_directory, record = baseline_run
    scores = read_scores(run_directory / "scores.csv", dict.fromkeys(NAMES, 40))
    expected_auc = roc_auc_score(
        np.concatenate([np.load(root / f"testing/test_frame_mask/{name}.npy") for name in NAMES[:2]]),
        np.concatenate([PROTOCOLS["standard"](scores[name].astype(np.float64)) for name in NAMES[:2]]),
    )
    assert record.by_scene["01"].auc == pytest.approx(expected_auc)
    assert build_scene_rows([record])[0]["01"] == f"{100 * expected_auc:.1f}"


def test_regions_are_in_source_pixels(baseline_run):
    regions = read_regions(baseline_run[0] / "regions.csv", dict.fromkeys(NAMES, 40))
    right_edges = np.concatenate([boxes[:, 2] for video_regions in regions.values() for boxes in video_regions])
    assert 64 < right_edges.max() <= 128


def test_recompute_verifies_the_metrics_by_scene(baseline_run, root, run_cli):
    run_directory, record = baseline_run
    record.by_scene["01"].auc /= 2
    write_record(run_directory, record)
    assert "by_scene 01 auc differs" in run_cli("leaderboard", "--recompute", "--data", root, expect_failure=True)


@pytest.fixture
def grade_from_labels(root, run_cli):
    """Grade scores that are perfect in scene 01 and inverted in scene 03, with only the frame labels."""
    shutil.copytree(root / "testing/test_frame_mask", "labels/test_frame_mask")
    signs = {"01": 1.0, "03": -1.0}
    np.savez("scores.npz", **{name: signs[name[:2]] * np.load(f"labels/test_frame_mask/{name}.npy") for name in NAMES})
    return lambda *arguments: run_cli(
        "grade", "scores.npz", "--dataset", "shanghaitech", "--data", "labels", "--protocol", "raw", *arguments
    )


def test_grade_reports_each_scene(grade_from_labels):
    assert "scene 01          AUC 100.00%, AP 100.00%" in grade_from_labels()
    assert json.loads(grade_from_labels("--json"))["by_scene"]["03"]["auc"] == 0


def test_entry_without_videos_joins_the_table_of_the_runs(baseline_run, grade_from_labels):
    grade_from_labels("--enter", "mine")
    (ranking,) = Leaderboard(read_records(Path("runs")).values()).rankings
    assert set(ranking.rows["row"]) == {"frame-difference", "mine"}
