"""Checkpoints and records that release 0.3.0 wrote give the scores that release 0.3.0 computed.

The files in `0.3.0/` were made by commit dca96d6 from generated data. They must never be regenerated. Every
hyperparameter that was renamed later has a distinct, non-default value, so a migration that swaps two keys fails.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest

from vadbench.benchmarks.camera.camera import Camera
from vadbench.benchmarks.checkpoints import load_method_checkpoint
from vadbench.lightning_modules.execution import REFERENCE_EXECUTION
from vadbench.lightning_modules.registry import get_method_class

FIXTURE_DIRECTORY = Path(__file__).parent / "0.3.0"
RUNS_DIRECTORY = FIXTURE_DIRECTORY / "runs"
CHECKPOINT_PATHS = {path.relative_to(RUNS_DIRECTORY).parts[2]: path for path in RUNS_DIRECTORY.rglob("model.ckpt")}
INPUTS = dict(np.load(FIXTURE_DIRECTORY / "inputs.npz"))
EXPECTED = dict(np.load(FIXTURE_DIRECTORY / "expected.npz"))
METHOD_NAMES = sorted(name for name in EXPECTED if not name.startswith("camera-"))


def compute_scores(method):
    method.execution = REFERENCE_EXECUTION
    if method.task == "anomaly":
        return method.score_video(INPUTS["anomaly_frames"]).frames.numpy()
    boxes = np.split(INPUTS["crowd_boxes"], INPUTS["crowd_box_counts"].cumsum()[:-1])
    emotions = INPUTS["crowd_emotions"] if method.needs_emotions else None
    return method.start(float(INPUTS["crowd_fps"])).push(list(INPUTS["crowd_frames"]), boxes, emotions).numpy()


@pytest.mark.slow
@pytest.mark.parametrize("method_name", METHOD_NAMES)
def test_command_line_loader_reproduces_released_scores(method_name):
    method, _ = load_method_checkpoint(CHECKPOINT_PATHS[method_name])
    np.testing.assert_allclose(compute_scores(method.cpu()), EXPECTED[method_name], rtol=1e-4, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("method_name", METHOD_NAMES)
def test_load_from_checkpoint_reproduces_released_scores(method_name):
    method = get_method_class(method_name).load_from_checkpoint(
        CHECKPOINT_PATHS[method_name], map_location="cpu", weights_only=True
    )
    np.testing.assert_allclose(compute_scores(method), EXPECTED[method_name], rtol=1e-4, atol=1e-6)


@pytest.mark.slow
def test_camera_model_reproduces_released_scores_and_alarms():
    camera = Camera(FIXTURE_DIRECTORY / "camera.ckpt")
    scores, alarms = zip(*((camera.push(frame), camera.alarm) for frame in INPUTS["camera_frames"]), strict=True)
    assert camera.threshold == EXPECTED["camera-threshold"]
    np.testing.assert_allclose(scores, EXPECTED["camera-scores"], rtol=1e-4)
    np.testing.assert_array_equal(alarms, EXPECTED["camera-alarms"])


@pytest.mark.slow
def test_leaderboard_has_a_row_for_every_released_record(run_cli):
    shutil.copytree(RUNS_DIRECTORY, "runs")
    output = run_cli("leaderboard")
    assert [name for name in METHOD_NAMES if f"| {name} " not in output] == []
