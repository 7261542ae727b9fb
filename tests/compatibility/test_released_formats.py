"""Records, checkpoint layouts and camera fields of format version 1 open without loss."""

import json
import shutil
from pathlib import Path

import pytest
import torch

from vadbench.benchmarks.camera.model import CameraModel
from vadbench.benchmarks.checkpoints import load_method_checkpoint
from vadbench.leaderboard.records import read_record
from vadbench.migrations import migrate_hyperparameters

FIXTURE_DIRECTORY = Path(__file__).parent / "format-1"


@pytest.mark.parametrize("path", sorted(FIXTURE_DIRECTORY.glob("*record*.json")), ids=lambda path: path.stem)
def test_released_record_keeps_every_value_and_has_a_table_row(run_cli, path):
    stored = json.loads(path.read_text())
    assert read_record(path).model_dump(mode="json", exclude_unset=True) == stored | {
        "format_version": 2,
        "settings": migrate_hyperparameters(stored["method"], stored["settings"]),
    }
    Path("runs/old").mkdir(parents=True)
    shutil.copyfile(path, "runs/old/record.json")
    assert f"| {stored['row']} " in run_cli("leaderboard")


@pytest.mark.slow
@pytest.mark.parametrize(
    "layout",
    list(map(json.loads, (FIXTURE_DIRECTORY / "checkpoints-1.jsonl").read_text().splitlines())),
    ids=lambda layout: layout["vadbench"]["method"].partition(":")[2],
)
def test_checkpoint_with_released_hyperparameters_and_tensors_loads(layout):
    weights = {name: torch.ones(shape) for name, shape in layout["shapes"].items()}
    torch.save(layout | {"state_dict": weights}, "old.ckpt")
    method, _ = load_method_checkpoint(Path("old.ckpt"))
    expected = migrate_hyperparameters(layout["vadbench"]["method"], layout.get("hyper_parameters", {}))
    assert expected.items() <= dict(method.hparams).items()
    assert sum(bool((tensor == 1).all()) for tensor in method.state_dict().values()) == len(weights)


def test_released_camera_model_keeps_its_calibration_and_preprocessor(camera_checkpoint):
    stored = json.loads((FIXTURE_DIRECTORY / "camera-1.json").read_text())
    images = {"background": torch.full((120, 160, 1), 7, dtype=torch.uint8), "hidden": torch.eye(120, 160).bool()}
    torch.save(torch.load(camera_checkpoint) | {"camera": stored | images}, "old.ckpt")
    model = CameraModel.load(Path("old.ckpt"))
    assert model.calibration.model_dump(mode="json") | {"grey": model.preprocessor.use_gray} == stored
    assert model.preprocessor.size == (160, 120)
    assert model.preprocessor.ignore_mask.sum() == 120
    assert model.preprocessor.background.max() == 7
