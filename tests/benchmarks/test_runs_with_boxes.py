"""Runs of a method with training stages, cached features and imported boxes."""

import json
import shutil
from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest
import yaml

from vadbench.benchmarks import training
from vadbench.leaderboard.evaluation.prediction_files.scores import read_scores
from vadbench.leaderboard.records import read_record
from vadbench.lightning_modules.components.cubes import CubeExtractor
from vadbench.lightning_modules.components.detector import Detector
from vadbench.lightning_modules.sp_mlmegan.module import SPMLMEGAN

from helpers.miniature import PED2, TINY_SETTINGS, generate_frames, write_image

RUN_DIRECTORY = Path("runs/mine/ucsd-ped2/sp-mlmegan/seed-0")
RECORD_PATH = RUN_DIRECTORY / "record.json"
SCORES_PATH = RUN_DIRECTORY / "scores.csv"
TRAINING_STEP_COUNT = 6
HISTORY_FRAME_COUNT = 7  # the first frames of a video, on which the detector does not run
DETECTED_TEST_FRAME_COUNT = sum(length - HISTORY_FRAME_COUNT for length in PED2.test.values())
DETECTED_FRAME_COUNT = sum(length - HISTORY_FRAME_COUNT for length in (PED2.train | PED2.test).values())


@pytest.fixture
def run_bench(run_cli, ped2):
    """Return a function that runs sp-mlmegan, with its keyword arguments as settings."""

    def run_with_settings(*arguments, command="bench", expect_failure=False, **settings):
        rows = {"sp-mlmegan": {"settings": TINY_SETTINGS["sp-mlmegan"] | settings}}
        Path("mine.yaml").write_text(yaml.safe_dump({"datasets": "ucsd-ped2", "rows": rows}))
        options = "--suite", "mine.yaml", "--methods", "sp-mlmegan", *arguments
        return run_cli(command, *options, expect_failure=expect_failure)

    return run_with_settings


@pytest.fixture
def record_calls(monkeypatch):
    """Return a function that patches a method, and returns the list of its calls. Call numbers start at 1."""

    def patch_method(owner_class, method_name, failing_call_number=None):
        original_method = getattr(owner_class, method_name)
        calls = []

        def record_call(*arguments):
            calls.append(arguments)
            if len(calls) == failing_call_number:
                raise OSError("interrupted")
            return original_method(*arguments)

        monkeypatch.setattr(owner_class, method_name, record_call)
        return calls

    return patch_method


@pytest.mark.slow
@pytest.mark.parametrize("step_number", [3, 4, 6], ids=["stage one", "between", "stage two"])
def test_run_resumes_in_any_stage_to_the_same_scores(run_bench, record_calls, monkeypatch, step_number):
    run_bench("--out", "expected")
    monkeypatch.setattr(training, "CHECKPOINT_INTERVAL", timedelta(microseconds=1))
    step_calls = record_calls(SPMLMEGAN, "training_step", failing_call_number=step_number)
    run_bench(expect_failure=True)
    run_bench()
    assert len(step_calls) == TRAINING_STEP_COUNT + 1
    assert SCORES_PATH.read_text() == Path("expected", SCORES_PATH.relative_to("runs")).read_text()


@pytest.mark.slow
def test_run_that_fails_in_the_calibration_resumes_to_the_same_scores(run_bench, record_calls, monkeypatch):
    run_bench("--out", "expected")
    monkeypatch.setattr(training, "CHECKPOINT_INTERVAL", timedelta(microseconds=1))
    step_calls = record_calls(SPMLMEGAN, "training_step")
    record_calls(SPMLMEGAN, "calibrate", failing_call_number=1)
    run_bench(expect_failure=True)
    run_bench()
    assert len(step_calls) == TRAINING_STEP_COUNT + 1  # the last resume checkpoint precedes the last step
    assert SCORES_PATH.read_text() == Path("expected", SCORES_PATH.relative_to("runs")).read_text()


@pytest.mark.slow
def test_cubes_are_cached_by_content_and_settings(run_bench, record_calls, ped2):
    extraction_calls = record_calls(CubeExtractor, "_extract_block")
    run_bench("--seeds", 0, 1)
    shutil.copytree("data", "copied-data")
    run_bench("--data", "copied-data", memory_levels=[], fuse_flow=False)
    assert len(extraction_calls) == 2
    write_image(np.zeros((32, 48), np.uint8), ped2 / "Train" / "Train001" / "002.tif")
    run_bench()
    assert len(extraction_calls) == 3
    run_bench(motion_threshold=20)
    assert len(extraction_calls) == 5


@pytest.mark.slow
def test_detector_runs_once_per_frame_and_its_time_counts_in_every_run(run_bench, record_calls, detector_directory):
    settings = {"boxes": "detector", "detector": str(detector_directory), "detector_height": 32, "tile": None}
    detector_calls = record_calls(Detector, "detect", failing_call_number=2)
    run_bench(expect_failure=True, **settings)
    run_bench("--seeds", 0, 1, **settings)
    seconds_per_frame = 100
    for path in Path("cache/cues").rglob("*.json"):
        _, checksum = json.loads(path.read_text())
        path.write_text(json.dumps([seconds_per_frame, checksum]))
    run_bench(confidence=0.6, **settings)
    run_count = 3  # each counts the FLOPs of one further call
    assert len(detector_calls) == DETECTED_FRAME_COUNT + 1 + run_count
    assert read_record(RECORD_PATH).scoring_seconds // seconds_per_frame == DETECTED_TEST_FRAME_COUNT

    method = SPMLMEGAN.load_from_checkpoint(RUN_DIRECTORY / "model.ckpt")
    uncached_scores = method.score_video(generate_frames("Test001")[..., None])
    assert np.allclose(uncached_scores.frames, read_scores(SCORES_PATH, PED2.test)["Test001"])
    assert uncached_scores.regions[-1][0, :4].tolist() == [12, 8, 36, 24]


@pytest.mark.slow
def test_replaced_detector_weights_invalidate_the_detections(run_bench, record_calls, detector_directory):
    shutil.copytree(detector_directory, "model")
    detector_calls = record_calls(Detector, "detect")
    for _ in range(2):
        run_bench(boxes="detector", detector="model", detector_height=32)
        shutil.copy(detector_directory / "model.safetensors", "model/new")
        Path("model/new").replace("model/model.safetensors")
    assert len(detector_calls) == 2 * (DETECTED_FRAME_COUNT + 1)  # one call counts the FLOPs


def test_missing_detector_fails_the_run_with_a_message(run_bench, tmp_path):
    assert "cannot be loaded" in run_bench(boxes="detector", detector=str(tmp_path / "absent"), expect_failure=True)
    assert not RECORD_PATH.exists()


def test_imported_boxes_require_the_boxes_option(run_bench):
    assert "--boxes" in run_bench(boxes="imported", expect_failure=True)


@pytest.mark.slow
def test_imported_boxes_determine_the_scores_the_digest_and_the_training(run_bench, tmp_path):
    boxes_directory = tmp_path / "boxes" / "ucsd-ped2"
    boxes_directory.mkdir(parents=True)
    for video_name in PED2.train | PED2.test:
        (boxes_directory / f"{video_name}.txt").write_text("8,-1,4,4,20,20,1\n")
    run_bench("--boxes", "boxes", boxes="imported")
    first_record = read_record(RECORD_PATH)
    assert (read_scores(SCORES_PATH, PED2.test)["Test001"] > 0).tolist() == [True] * 8 + [False] * 4

    (boxes_directory / "Train001.txt").write_text("9,-1,4,4,20,20,1\n")
    assert "yes, within" in run_bench("--boxes", boxes_directory, boxes="imported", command="speed")
    second_record = read_record(RECORD_PATH)
    assert first_record.dataset.boxes_digest != second_record.dataset.boxes_digest
    assert first_record.training.logged != second_record.training.logged
