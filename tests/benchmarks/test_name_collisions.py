"""Datasets, suites and rows whose names would give their runs the same directory."""

import json
import re
import shutil
from pathlib import Path

import pytest

from vadbench.leaderboard.records import read_record, read_records

from helpers.scenes import generate_video, write_video

BASELINE = {"method": "frame-difference"}


@pytest.fixture
def run_on_sites(run_cli):
    """Two labeled directories named `gate`, which differ only in their pixels."""
    for seed, site in enumerate(["siteA", "siteB"]):
        for split in ("train", "test"):
            write_video(f"{site}/gate/{split}/a.mp4", generate_video(12, seed=seed))
        Path(site, "gate/labels.csv").write_text("video,start_frame,end_frame\na,3,6")
    return lambda *datasets: run_cli("bench", "--methods", "frame-difference", "--datasets", *datasets)


def read_table_titles():
    tables = Path("runs/leaderboard.md").read_text()
    return re.findall(r"^## (?!Overview|Published|Localisation|Further metrics)(.*)", tables, re.M)


def write_suite(path, rows):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(json.dumps({"datasets": "ucsd-ped2", "rows": rows}))
    return path


@pytest.mark.slow
def test_datasets_of_one_name_in_one_command_are_both_qualified(run_on_sites):
    run_on_sites("siteA/gate", "siteB/gate")
    assert read_table_titles() == ["demo: gate@siteA", "demo: gate@siteB"]


@pytest.mark.slow
def test_datasets_of_one_name_in_two_commands_keep_their_names(run_on_sites):
    for datasets in (["siteA/gate"], ["siteB/gate"], ["siteB/gate", "siteA/gate"]):
        run_on_sites(*datasets)
    assert read_table_titles() == ["demo: gate", "demo: gate@siteB"]
    assert not Path("runs/superseded").exists()


@pytest.mark.slow
def test_video_moved_from_training_to_test_retrains(run_on_sites):
    """The concatenated pixels of both splits are the same after the move."""
    write_video("siteA/gate/train/b.mp4", generate_video(12, seed=2))
    run_on_sites("siteA/gate")
    Path("siteA/gate/train/b.mp4").rename("siteA/gate/test/0.mp4")
    run_on_sites("siteA/gate")
    assert len({read_record(path).training.digest for path in Path("runs").rglob("record.json")}) == 2


@pytest.mark.slow
def test_recompute_and_plot_find_each_dataset(run_on_sites, run_cli):
    Path("siteB/gate/labels.csv").write_text("video,start_frame,end_frame\na,1,2")
    run_on_sites("siteA/gate")
    run_on_sites("siteB/gate")
    assert "and the records match their scores" in run_cli("leaderboard", "--recompute")
    assert len({run_cli("plot", run_directory) for run_directory in read_records(Path("runs"))}) == 2


@pytest.mark.slow
def test_moved_dataset_keeps_its_runs(run_on_sites, caplog):
    run_on_sites("siteA/gate")
    shutil.move("siteA", "archive")
    run_on_sites("archive/gate")
    assert "finished earlier" in caplog.text


@pytest.mark.slow
def test_run_of_unknown_source_is_not_replaced_by_other_labels(run_on_sites):
    run_on_sites("siteA/gate")
    Path("runs/.sources.json").unlink()  # release 0.3.0 wrote none
    Path("siteB/gate/labels.csv").write_text("video,start_frame,end_frame\na,1,2")
    run_on_sites("siteB/gate")
    assert read_table_titles() == ["demo: gate", "demo: gate@siteB"]


@pytest.mark.slow
def test_suite_files_of_one_name_have_separate_tables(run_cli, ped2):
    for path in ("first/mine.yaml", "second/mine.yaml", "first/mine.yaml"):
        run_cli("bench", "--suite", write_suite(path, {}))
    assert read_table_titles() == ["mine: ucsd-ped2", "mine@second: ucsd-ped2"]


@pytest.mark.slow
def test_suite_and_row_named_superseded_are_in_the_tables(run_cli, ped2):
    run_cli("bench", "--suite", write_suite("superseded.yaml", {"superseded": BASELINE}), "--methods", "superseded")
    assert list(read_records(Path("runs"))) == [Path("runs/custom-superseded/ucsd-ped2/superseded/seed-0")]


@pytest.mark.slow
def test_rows_with_one_directory_name_are_both_kept(run_cli, ped2):
    for _ in range(2):
        run_cli("bench", "--suite", write_suite("mine.yaml", {"a:b": BASELINE, "a.b": BASELINE}))
    assert sorted(record.row for record in read_records(Path("runs")).values()) == ["a.b", "a:b", "frame-difference"]
    assert not Path("runs/superseded").exists()


@pytest.mark.slow
def test_rows_that_differ_in_case_are_both_kept_on_a_case_insensitive_file_system(run_cli, ped2):
    run_cli("bench", "--suite", write_suite("mine.yaml", {"row": BASELINE}), "--methods", "row")
    alias_path = Path("runs/mine/ucsd-ped2/ROW")
    if not alias_path.exists():
        alias_path.symlink_to("row")
    run_cli("bench", "--suite", write_suite("mine.yaml", {"ROW": BASELINE}), "--methods", "ROW")
    assert sorted(record.row for record in read_records(Path("runs")).values()) == ["ROW", "row"]
