"""W&B export. Every test uses offline mode or mocks, so nothing reaches the service."""

import json
import os
from pathlib import Path
from unittest.mock import MagicMock, patch

import numpy as np
import pytest
import torch
import wandb

from vadbench.benchmarks.tracking import client
from vadbench.benchmarks.tracking.dashboard import GROUP_KEYS, build_workspace
from vadbench.benchmarks.tracking.run_config import build_run_config
from vadbench.benchmarks.tracking.samples import predict_frame
from vadbench.datamodules.types import Video
from vadbench.leaderboard.records import read_record
from vadbench.lightning_modules.frame_difference import FrameDifference

from helpers.miniature import TINY_SETTINGS
from helpers.wandb_runs import iterate_log_records, list_export_markers, read_offline_runs


@pytest.fixture
def run_benchmark(run_cli, ped2, med, suite):
    rows = {
        "annealing-vrnn": {"settings": TINY_SETTINGS["annealing-vrnn"] | {"steps": 20}},
        "majority-class": {"protocols": "paper"},
    }
    suite.write_text(json.dumps({"datasets": ["ucsd-ped2", "med"], "rows": rows}))
    return lambda *arguments: run_cli("bench", "--suite", suite, "--methods", *rows, "--seeds", 0, *arguments)


@pytest.fixture
def run_baseline(run_cli, ped2, suite):
    return lambda *arguments: run_cli(
        "bench", "--suite", suite, "--methods", "frame-difference", "--seeds", 0, *arguments
    )


@pytest.fixture
def mock_service(monkeypatch):
    """Replace every function that could contact the service. By default the login succeeds and runs are online."""
    service = MagicMock()
    service.run = service.init.return_value
    service.run.configure_mock(disabled=False, offline=False, entity="entity", id="id", project="vadbench", dir=".")
    service.build_workspace.return_value.save.return_value.url = "dashboard-url"
    for name in ("setup", "login", "init"):
        monkeypatch.setattr(wandb, name, getattr(service, name))
    monkeypatch.setattr(client, "build_workspace", service.build_workspace)
    return service


@pytest.mark.slow
def test_wandb_is_disabled_by_default(run_baseline):
    run_baseline()
    assert not list(Path().rglob("*wandb*"))


@pytest.mark.slow
def test_offline_runs_match_the_records(run_benchmark):
    run_benchmark("--wandb", "offline")
    runs = {run.metadata.display_name: run for run in read_offline_runs()}
    assert len(runs) == 3

    run = runs["small/ucsd-ped2/annealing-vrnn/seed-0"]
    record = read_record(Path("runs", run.metadata.display_name, "record.json"))
    config = {item.key: json.loads(item.value_json) for item in run.metadata.config.update}
    assert run.metadata.run_group == "small/ucsd-ped2/annealing-vrnn"
    assert config["settings"] == record.settings
    assert [row["train/step"] for row in run.history if "train/kl" in row] == [9, 19]
    assert run.history[-1]["auc/standard"] == record.metrics["standard"].auc
    assert len(list(run.files_directory.glob("media/images/samples*.png"))) == 3
    roc_points = json.loads(next(run.files_directory.rglob("roc*.json")).read_text())["data"]
    assert [point[1] for point in roc_points] == record.metrics["standard"].roc

    run = runs["small/med-paper/majority-class/seed-0"]
    assert run.history[-1]["kappa"] == pytest.approx(0)
    assert len(list(run.files_directory.rglob("plots*.png"))) == 1

    tables = [json.loads(path.read_text()) for path in runs["leaderboard"].files_directory.rglob("leaderboard*.json")]
    assert {row[2] for table in tables for row in table["data"]} == {"annealing-vrnn", "majority-class"}


@pytest.mark.slow
def test_finished_run_is_exported_once(run_baseline):
    run_baseline()
    run_baseline("--wandb", "offline")
    run_baseline("--wandb", "offline")
    assert [run.metadata.job_type for run in read_offline_runs()].count("run") == 1


@pytest.mark.slow
def test_every_run_and_rerun_has_a_unique_id_despite_wandb_run_id(run_baseline, monkeypatch):
    monkeypatch.setenv("WANDB_RUN_ID", "shared")
    run_baseline("--wandb", "offline")
    run_baseline("--wandb", "offline", "--force")
    assert len({run.metadata.run_id for run in read_offline_runs()}) == 4


@pytest.mark.slow
def test_offline_tables_are_staged_in_the_output_directory(run_baseline):
    run_baseline("--wandb", "offline")
    records = [record for path in Path("runs/wandb").glob("offline-*/*.wandb") for record in iterate_log_records(path)]
    staged_paths = [Path(entry.local_path) for record in records for entry in record.artifact.manifest.contents]
    assert staged_paths
    assert [path for path in staged_paths if not path.is_relative_to(Path("runs").resolve())] == []


@pytest.mark.slow
def test_nothing_is_printed_after_the_last_line_of_the_command(run_baseline, capsys):
    run_baseline("--wandb", "offline")
    assert "WANDB_SERVICE" not in os.environ  # the background process has exited
    wandb.teardown()
    assert capsys.readouterr() == ("", "")


@pytest.mark.slow
def test_failed_export_keeps_the_result_and_is_retried(run_baseline, caplog):
    with patch.object(wandb, "init", side_effect=ConnectionError):
        assert "frame-difference" in run_baseline("--wandb", "offline")
    assert caplog.text.count("Cannot export") == 3  # the live run, its export, and the leaderboard
    run_baseline("--wandb", "offline")
    assert len(read_offline_runs()) == 2


@pytest.mark.slow
def test_login_precedes_the_first_run_and_has_a_timeout(run_baseline, mock_service):
    checkpoints_at_login = []

    def record_checkpoints(**arguments):
        checkpoints_at_login.extend(Path().rglob("*.ckpt"))
        return True

    mock_service.login.side_effect = record_checkpoints
    run_baseline("--wandb", "online")
    assert checkpoints_at_login == []
    assert mock_service.login.call_args.kwargs["timeout"] > 0
    assert len(list_export_markers()) == 1


@pytest.mark.slow
@pytest.mark.parametrize("login_outcome", [False, wandb.errors.UsageError("no API key")])
def test_failed_login_marks_no_run_as_exported(run_baseline, mock_service, caplog, login_outcome):
    mock_service.login.side_effect = [login_outcome]
    assert "frame-difference" in run_baseline("--wandb", "online")
    assert "check `wandb login`" in caplog.text
    assert list_export_markers() == []
    mock_service.init.assert_not_called()


@pytest.mark.slow
@pytest.mark.parametrize("fallback_mode", ["disabled", "offline"])
def test_run_in_a_fallback_mode_is_not_marked_as_exported(run_baseline, mock_service, fallback_mode):
    setattr(mock_service.run, fallback_mode, True)
    run_baseline("--wandb", "online")
    assert list_export_markers() == []


@pytest.mark.slow
def test_dashboard_is_saved_once(run_baseline, mock_service):
    run_baseline("--wandb", "online")
    run_baseline("--wandb", "online")
    mock_service.build_workspace.assert_called_once_with("entity", "vadbench")


@pytest.mark.slow
def test_dashboard_plots_the_logged_keys():
    specification = build_workspace("entity", "vadbench")._to_model().spec.model_dump_json()
    expected_keys = ("auc/standard", "kappa", "frames_per_second", "train/kl", "val/loss", "val/samples", "samples")
    assert [key for key in expected_keys if key not in specification] == []


@pytest.mark.slow
def test_dashboard_groups_only_runs_that_differ_in_seed(run_cli, med, suite):
    run_cli("bench", "--suite", suite, "--datasets", "med", "--methods", "majority-class", "--seeds", 0)
    record = read_record(next(Path("runs").glob("*/med-paper/*/*/record.json")))
    group_keys = [key.name for key in build_workspace("entity", "vadbench").runset_settings.groupby]
    assert group_keys == list(GROUP_KEYS)

    def get_group(**changes):
        config = build_run_config(record.model_copy(update=changes))
        return [config[key] for key in group_keys]

    assert get_group(seed=1) == get_group()
    assert get_group(protocol="held-out") != get_group()
    assert get_group(suite="other") != get_group()
    assert get_group(code_digest="other") != get_group()
    assert get_group(settings={"steps": 1}) != get_group()
    assert get_group(dataset=record.dataset.model_copy(update={"label_digest": "other"})) != get_group()


class DetectionCounter(FrameDifference):
    detected_frame_count = 0

    def get_detections(self, video):
        self.detected_frame_count += len(video)
        return super().get_detections(video)


@pytest.fixture
def noise_video(rng):
    return Video("noise", rng.integers(0, 256, (100, 16, 16, 1), np.uint8), fps=10)


def test_sample_map_runs_the_detector_on_a_minimal_clip(noise_video):
    method = DetectionCounter()
    predict_frame(method, noise_video, frame_index=50)
    assert method.detected_frame_count == method.history + 1


@pytest.mark.parametrize("method_class", [FrameDifference, DetectionCounter])
@pytest.mark.parametrize("frame_index", [0, 50, 99])
def test_sample_map_equals_the_map_from_the_entire_video(noise_video, method_class, frame_index):
    method = method_class()
    expected_map = method.score_video(noise_video.frames, maps=True).maps[frame_index]
    torch.testing.assert_close(predict_frame(method, noise_video, frame_index).anomaly_map, expected_map.numpy())


@pytest.mark.slow
def test_points_of_a_sweep_share_a_group(run_cli, ped2, suite):
    arguments = "--methods", "annealing-vrnn", "--seeds", 0, "--sweep", "steps=1,2", "--wandb", "offline"
    run_cli("bench", "--suite", suite, *arguments)
    groups = {run.metadata.display_name: run.metadata.run_group for run in read_offline_runs()}
    for steps in (1, 2):
        assert groups[f"small/ucsd-ped2/annealing-vrnn_steps={steps}/seed-0"] == "small/ucsd-ped2/annealing-vrnn/sweep"
