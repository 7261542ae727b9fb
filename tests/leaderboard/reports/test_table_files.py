"""Tables and plots beside a user's own files, damaged records and records of other code."""

import shutil
from datetime import UTC, datetime
from pathlib import Path

import pytest
from PIL import Image

from vadbench.benchmarks.output_files import is_table_file
from vadbench.leaderboard.records import read_record
from vadbench.leaderboard.reports.board import Leaderboard
from vadbench.leaderboard.reports.markdown_blocks import fill_blocks
from vadbench.leaderboard.reports.plots import is_plot_file

ROOT = Path(__file__).parents[3]
RELEASED_RUNS = ROOT / "tests/compatibility/0.3.0/runs"
ANOMALY_RECORD = Path("runs/released/synthetic/lu-2013/seed-0/record.json")
CROWD_RUN = Path("runs/released/synthetic-crowd-held-out/majority-class/seed-0")
BENCH = "bench", "--datasets", "ucsd-ped2", "--methods", "frame-difference"
TABLE_FILES = ["leaderboard.md", "leaderboard.csv", "leaderboard-crowd.csv", "leaderboard.tex", "leaderboard.html"]


@pytest.fixture(autouse=True)
def released_runs(tmp_path, ped2):
    """Records of release 0.3.0 in ./runs. Their dataset is renamed, so that no page generates it."""
    shutil.copytree(RELEASED_RUNS, tmp_path / "runs", ignore=shutil.ignore_patterns("*.ckpt", "leaderboard*"))
    for path in (tmp_path / "runs").rglob("record.json"):
        path.write_text(path.read_text().replace('"synthetic"', '"absent"'))


@pytest.mark.slow
@pytest.mark.parametrize("command", [BENCH, ["leaderboard"]], ids=["bench", "leaderboard"])
def test_users_files_are_not_replaced_by_tables(run_cli, command):
    for name in TABLE_FILES:
        Path("runs", name).write_text("mine")
    run_cli(*command)
    output = run_cli(*command)
    assert {Path("runs", name).read_text() for name in TABLE_FILES} == {"mine"}
    assert len(list(Path("runs").glob("leaderboard*-vadbench.*"))) == len(TABLE_FILES)
    assert "leaderboard-vadbench.html" in output
    run_cli("leaderboard", "--check")


@pytest.mark.slow
def test_own_tables_are_replaced(run_cli):
    run_cli("leaderboard")
    run_cli(*BENCH)
    assert sorted(path.name for path in Path("runs").glob("leaderboard*")) == sorted(TABLE_FILES)


@pytest.mark.parametrize("name", TABLE_FILES[:-1])
def test_committed_table_is_recognized(name):
    assert is_table_file(ROOT / "leaderboard/results" / name)


def test_committed_plot_is_recognized():
    assert is_plot_file(ROOT / "docs/pictures/med-held-out-causal-crowd-seed-0.png")


@pytest.mark.slow
def test_plot_does_not_replace_a_users_image(run_cli):
    plot_path = Path(run_cli("plot", CROWD_RUN).strip())
    Image.new("L", (3, 2)).save(plot_path)
    new_path = Path(run_cli("plot", CROWD_RUN).strip())
    assert Image.open(plot_path).size == (3, 2)
    assert is_plot_file(new_path)


@pytest.mark.slow
def test_bench_names_a_damaged_record_and_writes_the_other_rows(run_cli, caplog):
    ANOMALY_RECORD.write_text("{")
    run_cli(*BENCH)
    assert str(ANOMALY_RECORD) in caplog.text
    assert "| scene-prior " in Path("runs/leaderboard.md").read_text()


def test_leaderboard_fails_on_a_damaged_record_after_writing_the_other_rows(run_cli):
    ANOMALY_RECORD.write_text("{")
    assert str(ANOMALY_RECORD) in run_cli("leaderboard", expect_failure=True)
    assert "| scene-prior " in Path("runs/leaderboard.md").read_text()


@pytest.mark.slow
def test_bench_names_a_copied_run_and_writes_the_tables(run_cli, caplog):
    shutil.copytree(CROWD_RUN, CROWD_RUN.with_name("seed-0 backup"))
    run_cli(*BENCH)
    assert "seed-0 backup" in caplog.text
    assert Path("runs/leaderboard.md").exists()


@pytest.mark.parametrize(
    ("changes", "expected_labels"),
    [
        ({"seed": 1}, ["lu-2013", "lu-2013 (outdated)"]),
        ({"row": "variant"}, ["variant", "lu-2013 (outdated)"]),
        ({"row": "other", "method": "other"}, ["lu-2013", "other"]),
    ],
)
def test_released_record_is_outdated_by_a_new_run_of_its_method(changes, expected_labels):
    released_record = read_record(ANOMALY_RECORD)
    new_record = released_record.model_copy(update={"code_digest": "aa", "updated_at": datetime.now(UTC)} | changes)
    (ranking,) = Leaderboard([released_record, new_record]).rankings
    assert ranking.rows["label"].tolist() == expected_labels


def test_table_of_earlier_labels_is_titled_as_outdated():
    released_record = read_record(ANOMALY_RECORD)
    dataset = released_record.dataset.model_copy(update={"label_digest": "aa"})
    new_record = released_record.model_copy(update={"dataset": dataset, "updated_at": datetime.now(UTC)})
    titles = [ranking.title for ranking in Leaderboard([released_record, new_record]).rankings]
    assert titles == ["released: absent", "released: absent (outdated)"]


def fill_block(request, records):
    return fill_blocks(f"<!-- vadbench: {request} -->\n<!-- end -->", Leaderboard(records), Path("runs"))


@pytest.mark.parametrize(
    ("block_type", "record_path"),
    [("summary", ANOMALY_RECORD), ("overview", ANOMALY_RECORD), ("kappa", CROWD_RUN / "record.json")],
)
def test_block_keeps_an_outdated_row_that_it_names(block_type, record_path):
    record = read_record(record_path)
    variant = record.model_copy(update={"row": "variant", "code_digest": "aa", "updated_at": datetime.now(UTC)})
    assert f"| {record.row} (outdated) " in fill_block(f"{block_type} released variant,{record.row}", [record, variant])


def test_block_marks_the_rows_of_an_outdated_table():
    released_record = read_record(ANOMALY_RECORD)
    dataset = released_record.dataset.model_copy(update={"label_digest": "aa"})
    new_record = released_record.model_copy(update={"dataset": dataset, "updated_at": datetime.now(UTC)})
    assert fill_block("summary released lu-2013", [released_record, new_record]).count("(outdated)") == 1


def test_block_names_a_sweep_point_by_its_directory():
    record = read_record(ANOMALY_RECORD).model_copy(update={"row": "lu-2013 (height=64)"})
    assert "| lu-2013 (height=64) " in fill_block("summary released lu-2013_height=64", [record])


def test_symbolic_link_is_not_replaced_by_a_table(run_cli):
    Path("runs/leaderboard.md").symlink_to("absent.md")
    run_cli("leaderboard")
    assert Path("runs/leaderboard.md").is_symlink()
