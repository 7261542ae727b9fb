"""Avenue in the suites: it is optional, has two label sets, and runs in bounded memory."""

import json
import mmap
import re
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import pytest

from vadbench.benchmarks import parallel
from vadbench.benchmarks.jobs import expand_suite
from vadbench.benchmarks.suites import load_suite
from vadbench.datamodules import memory_map
from vadbench.datamodules.datasets.avenue import Avenue
from vadbench.datamodules.registry import DATASETS
from vadbench.leaderboard.records import read_records

from helpers.miniature import AVENUE, list_method_names, write_avenue


@pytest.fixture
def run_bench(run_cli, ped2, suite, monkeypatch):
    monkeypatch.setitem(DATASETS, "avenue", AVENUE)
    suite.write_text("datasets: ucsd-ped2\noptional_datasets: avenue\nrows: {}")
    return partial(run_cli, "bench", "--suite", suite)


@pytest.mark.slow
@pytest.mark.parametrize("suite_name", ["cpu", "paper"])
def test_every_anomaly_method_has_a_recipe(suite_name):
    methods = {job.method for job in expand_suite(load_suite(suite_name)) if job.dataset == "avenue"}
    assert methods == set(list_method_names("anomaly"))


@pytest.mark.slow
def test_missing_optional_dataset_is_skipped_with_a_warning(run_bench, caplog):
    assert "avenue" not in run_bench()
    assert "Not run on avenue: it was not found" in caplog.text


def test_missing_optional_dataset_is_an_error_when_requested(run_bench):
    assert "was not found" in run_bench("--datasets", "avenue", expect_failure=True)


@pytest.mark.slow
def test_tables_show_not_run_until_the_complete_dataset_has_run(run_bench, run_cli, tmp_path):
    (write_avenue(tmp_path / "data") / "testing_videos" / "02.avi").unlink()
    assert "avenue" not in run_bench()
    assert "small: avenue (partial copy)" in run_bench("--allow-partial")
    Path("page.md").write_text("<!-- vadbench: headline small * -->\n<!-- end -->\n")
    output = run_cli("leaderboard", "--pages", "page.md")
    assert re.search(r"## small: avenue\n.*frame-difference \| not run", output, re.S)
    assert re.search(r"avenue +\| all +\| not run.*--suite SUITE --datasets avenue", Path("page.md").read_text(), re.S)
    write_avenue(tmp_path / "data")
    run_bench()
    assert "not run" not in run_cli("leaderboard")


@pytest.mark.slow
def test_each_label_set_has_its_own_runs_and_table(run_bench, tmp_path):
    write_avenue(tmp_path / "data")
    run_bench()
    shutil.rmtree(tmp_path / "data" / "ground_truth_demo")
    assert "## small: avenue (labels from intervals)" in run_bench("--labels", "intervals")
    anomalous_counts = {
        run_directory.parts[2]: record.by_video.anomalous
        for run_directory, record in read_records(Path("runs")).items()
        if "avenue" in str(run_directory)
    }
    assert anomalous_counts == {"avenue": [2, 2], "avenue-intervals": [3, 3]}


@pytest.mark.slow
def test_check_size_fails_above_the_memory_limit(run_cli, monkeypatch):
    monkeypatch.setitem(DATASETS, "avenue", Avenue("9", "20"))
    monkeypatch.setattr(parallel, "run_in_subprocess", lambda function, *arguments: (function(*arguments), 4001))
    output = run_cli("check-size", "--methods", "frame-difference", "--out", "size.json", expect_failure=True)
    assert "more than 4,000 MB are needed by frame-difference" in output
    assert json.loads(Path("size.json").read_text())["lines"][0]["Peak MB"] == "4,001"


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(mmap, "MADV_DONTNEED"), reason="the system cannot release mapped pages")
def test_reading_a_large_memory_map_keeps_few_pages_resident(tmp_path, monkeypatch):
    monkeypatch.setattr(memory_map, "MAX_RESIDENT_BYTES", 2**23)
    np.repeat(np.arange(100, dtype=np.uint8), 2**20).tofile(tmp_path / "large")
    frames = memory_map.BoundedMemoryMap.from_array(np.memmap(tmp_path / "large", np.uint8, "r", shape=(100, 2**20)))
    initial_resident_bytes = psutil.Process().memory_info().rss
    assert [frame.max() for frame in frames] == list(range(100))
    assert psutil.Process().memory_info().rss - initial_resident_bytes < 30 * 2**20
