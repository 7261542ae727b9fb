"""What `vadbench speed --loader` measures. No test depends on a duration."""

import json

import pytest

from vadbench.benchmarks import parallel
from vadbench.benchmarks.profiling import loader


@pytest.fixture(autouse=True)
def measure_in_process(monkeypatch):
    monkeypatch.setattr(parallel, "run_in_subprocess", lambda function, *arguments: (function(*arguments), 0))
    monkeypatch.setattr(loader, "OPTIONS", (loader.OPTIONS[1], loader.OPTIONS[3]))
    monkeypatch.setattr(loader, "LARGE_DATASET_OPTIONS", loader.LARGE_DATASET_OPTIONS[:1])
    monkeypatch.setattr(loader, "MIN_TIMED_CLIP_COUNT", 1)
    monkeypatch.setattr(loader, "MEMORY_SAMPLE_COUNT", 1)


@pytest.mark.slow
def test_loader_report_covers_workers_frame_sizes_and_dataset_sizes(run_cli, ped2):
    report = json.loads(run_cli("speed", "--loader", "--json"))
    rows = report["measurements"]
    assert [(row["frame_count"], row["frame_size"], row["worker_count"]) for row in rows] == [
        (19, [32, 48], 2),
        (19, [128, 192], 0),
        (152, [32, 48], 0),
    ]
    assert all(row["clips_per_second"] > 0 for row in rows)
    assert rows[0]["memory_per_worker_mb"] > 0
    assert report["note"].startswith("UCSD Ped2")


@pytest.mark.slow
def test_loader_is_measured_on_generated_frames_without_ped2(run_cli, ped2):
    output = run_cli("speed", "--loader", "--data", "empty")
    assert "Generated frames" in output
    assert "360x240" in output


def test_loader_measurement_rejects_method_options(run_cli):
    assert "--loader takes only" in run_cli("speed", "--loader", "--methods", "lu-2013", expect_failure=True)
