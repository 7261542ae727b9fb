"""What `vadbench speed` measures and reports. No test depends on a duration."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

from vadbench.benchmarks import parallel
from vadbench.benchmarks.cli import main
from vadbench.benchmarks.model_size import count_flops
from vadbench.benchmarks.profiling import commands, execution_modes, lower_bounds, videos
from vadbench.benchmarks.profiling.alarms import AlarmMeasurement
from vadbench.benchmarks.profiling.report import ProfilingReport, write_report
from vadbench.benchmarks.profiling.samples import VideoSample
from vadbench.datamodules.registry import DATASETS
from vadbench.errors import InputError
from vadbench.leaderboard.records import read_json, read_records
from vadbench.leaderboard.reports.measurements import Measurements
from vadbench.leaderboard.reports.speed_reports import ExecutionModeSpeed

from helpers.miniature import SMALL_CROWD_DATASET, build_method

ALARM_MEASUREMENT = AlarmMeasurement(
    dataset="gate",
    threshold=1.23456,
    detected_event_count=2,
    labeled_event_count=3,
    false_alarm_count=0,
    normal_seconds=10.25,
)


@pytest.mark.slow
def test_speed_compares_both_execution_modes_on_the_run_checkpoint(run_cli, ped2, suite):
    (speed,) = json.loads(run_cli("speed", "--suite", suite, "--methods", "annealing-vrnn", "--json"))["methods"]
    (record,) = read_records(Path("runs")).values()
    assert speed["frames"] == 30
    assert speed["agree"]
    assert speed["plain"]["precision"] == "float32"
    assert speed["tuned"]["auc"] == pytest.approx(record.metrics["standard"].auc)
    assert speed["tuned"]["peak_memory_mb"] > 0
    assert speed["training_frames_per_second"] > 0
    assert speed["limits"].pop("forward_frames_per_second") is None  # only a plain module has this bound
    assert min(speed["limits"].values()) > 0


@pytest.mark.slow
def test_speed_fails_when_the_execution_modes_disagree(run_cli, ped2, suite, monkeypatch):
    def time_execution_mode(run, execution):
        speed = ExecutionModeSpeed(precision="", frames_per_second=1, peak_memory_mb=1, auc=0.5)
        return speed, np.array([0, 1, 0.5 if execution else 0.6])

    monkeypatch.setattr(execution_modes, "_time_execution_mode", time_execution_mode)
    output = run_cli("speed", "--suite", suite, "--methods", "frame-difference", expect_failure=True)
    assert "NO, within 10.00%" in output
    assert "disagree for frame-difference" in output


def test_flop_count_of_a_convolution_matches_the_formula():
    layer = torch.nn.Conv2d(2, 5, 3, padding=1)
    kernel_element_count = 2 * 3 * 3
    output_element_count = 5 * 4 * 6
    with torch.inference_mode():
        flop_count = count_flops(lambda: layer(torch.ones(1, 2, 4, 6)))
    assert flop_count == 2 * kernel_element_count * output_element_count


@pytest.mark.slow
def test_training_flop_estimate_samples_both_stages(anomaly_datamodule, monkeypatch):
    def estimate_flops(sampled_step_count):
        monkeypatch.setattr(lower_bounds, "MAX_SAMPLED_STEP_COUNT", sampled_step_count)
        method = build_method("sp-mlmegan", first_steps=6, second_steps=2)
        return lower_bounds.estimate_training_flops(method, anomaly_datamodule)

    exact_flop_count = estimate_flops(8)
    assert estimate_flops(4) == exact_flop_count
    assert exact_flop_count > 1.2 * estimate_flops(1)


@pytest.mark.slow
def test_generated_videos_are_timed_for_both_tasks(run_cli, monkeypatch):
    monkeypatch.setattr(parallel, "run_in_subprocess", lambda function, *arguments: (function(*arguments), 1))
    monkeypatch.setattr(videos, "VIDEO_SAMPLES", [VideoSample((96, 64), person_count=3, loop_count=1, video_count=2)])
    monkeypatch.setitem(DATASETS, "synthetic-crowd", SMALL_CROWD_DATASET)
    method_names = ["scene-prior", "majority-class"]
    report = json.loads(run_cli("speed", "--footage", "--json", "--methods", *method_names))
    assert [row["Method"] for row in report["lines"]] == method_names
    assert {row["Footage"] for row in report["lines"]} == {"96x64, 3 people, 480 frames in 2 videos"}
    assert {row["Arithmetic alone"] for row in report["lines"]} == {"-"}
    assert min(measurement["scoring_seconds"] for measurement in report["measurements"]) > 0


@pytest.mark.slow
def test_every_timed_command_succeeds_on_its_input(run_cli, ped2, monkeypatch):
    run_python = commands._run_python

    def run_without_slow_imports(arguments, cache_directory):
        interpreter_option, module_or_program, *command_arguments = map(str, arguments)
        if interpreter_option == "-m" and command_arguments != ["--help"]:
            assert main(command_arguments) == 0
        elif "lightning" not in module_or_program:
            return run_python(arguments, cache_directory)
        return commands.ProcessUsage(seconds=1, peak_memory_mb=1)

    Path("minimal.yaml").write_text("datasets: ucsd-ped2\nrows: {}")
    monkeypatch.setattr(commands, "_run_python", run_without_slow_imports)
    monkeypatch.setattr(commands, "RECORD_COUNTS", [6])
    for constant_name in ("DATASET_SAMPLES", "CAMERA_SAMPLES"):
        monkeypatch.setattr(commands, constant_name, [VideoSample((64, 48), person_count=3, loop_count=1)])
    table = run_cli("speed", "--commands", "--suite", "minimal.yaml")
    for command_name in ("bench", "leaderboard", "grade", "fit", "score", "features"):
        assert f"| {command_name} " in table


@pytest.mark.slow
def test_failure_of_a_timed_command_is_an_error():
    with pytest.raises(InputError, match="nowhere"):
        commands._run_python(["-m", "vadbench.benchmarks", "leaderboard", "--runs", "nowhere"], Path("cache"))


def test_report_file_has_unrounded_values_and_the_formatted_table():
    report = ProfilingReport.from_measurements([ALARM_MEASUREMENT], "A note.")
    write_report(report, Path("report.json"))
    contents = json.loads(Path("report.json").read_text())
    assert contents["measurements"][0]["threshold"] == 1.23456
    assert contents["lines"][0]["Threshold"] == "1.23"
    assert read_json(Path("report.json"), Measurements).format_markdown() == report.format_markdown()


@pytest.mark.parametrize("extra_fields", [{}, {"measurements": [{"threshold": 1}]}], ids=["0.3.0", "current"])
def test_report_replaces_an_earlier_report(extra_fields):
    Path("report.json").write_text(json.dumps({"lines": [{"Dataset": "old"}], "note": ""} | extra_fields))
    write_report(ProfilingReport.from_measurements([ALARM_MEASUREMENT], ""), Path("report.json"))
    assert "gate" in Path("report.json").read_text()
