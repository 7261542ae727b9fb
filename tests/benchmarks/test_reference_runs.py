"""`--reference`: the runs of another directory in the tables of new runs."""

import shutil
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

BENCH_ARGUMENTS = "bench", "--datasets", "ucsd-ped2", "--methods", "frame-difference"
REFERENCE_ROW = "frame-difference (reference: cpu)"


def read_files(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


@pytest.fixture(autouse=True)
def reference_directory(run_cli, ped2):
    run_cli(*BENCH_ARGUMENTS, "--suite", "cpu", "--seeds", 0, 1, "--out", "leaderboard/results")
    return Path("leaderboard/results")


@pytest.mark.parametrize("suite_name", ["demo", "cpu"])
def test_reference_rows_join_the_table_and_are_not_averaged(run_cli, reference_directory, suite_name):
    output = run_cli(*BENCH_ARGUMENTS, "--suite", suite_name, "--seeds", 0, "--reference", reference_directory)
    output = " ".join(output.split())
    assert output.count("| Method | Seeds |") == 1
    assert f"| {REFERENCE_ROW} | 2 |" in output
    assert "| frame-difference | 1 |" in output


def test_leaderboard_writes_only_to_the_directory_of_the_new_runs(run_cli, reference_directory):
    run_cli(*BENCH_ARGUMENTS)
    expected_files = read_files(reference_directory)
    run_cli("leaderboard", "--reference", reference_directory)
    assert REFERENCE_ROW in Path("runs/leaderboard.md").read_text()
    assert 'href="../leaderboard/results/cpu/ucsd-ped2/' in Path("runs/leaderboard.html").read_text()
    assert read_files(reference_directory) == expected_files


def test_newer_code_does_not_outdate_a_reference_row(run_cli, reference_directory):
    for path in reference_directory.rglob("record.json"):
        path.write_text(path.read_text().replace('"code_digest": "', '"code_digest": "earlier'))
    assert "outdated" not in run_cli(*BENCH_ARGUMENTS, "--reference", reference_directory)


def test_compare_finds_a_reference_row(run_cli, reference_directory):
    run_cli(*BENCH_ARGUMENTS)
    output = run_cli("compare", "frame-difference", REFERENCE_ROW, "--reference", reference_directory)
    assert "0.0 (0.0 to 0.0)" in output


def test_reference_run_on_other_videos_is_omitted_with_a_warning(run_cli, reference_directory, ped2, caplog):
    shutil.rmtree(ped2 / "Train" / "Train002")
    assert REFERENCE_ROW not in run_cli(*BENCH_ARGUMENTS, "--allow-partial", "--reference", reference_directory)
    assert "has the videos and labels of demo: ucsd-ped2 (partial copy)" in caplog.text


def test_reference_inside_the_directory_of_the_runs_is_rejected(run_cli, reference_directory):
    arguments = "--runs", reference_directory, "--reference", reference_directory / "cpu"
    assert "has no runs outside" in run_cli("leaderboard", *arguments, expect_failure=True)
