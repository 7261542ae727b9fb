"""`vadbench leaderboard`: which runs are averaged and ranked together, and which records are rejected."""

import json
import subprocess
import sys
from datetime import UTC, datetime
from functools import reduce
from operator import getitem
from pathlib import Path

import pytest

from vadbench.errors import InputError
from vadbench.leaderboard.reports.board import Leaderboard

from helpers.scenes import read_csv_rows

FORMAT_1_DIRECTORY = Path(__file__).parents[2] / "compatibility/format-1"


def read_leaderboard_csv(protocol="standard"):
    return [row for row in read_csv_rows("runs/leaderboard.csv") if row["protocol"] == protocol]


@pytest.fixture
def two_rows(store_run):
    for seed, auc in enumerate([0.90, 0.92, 0.94]):
        store_run(f"b{seed}", seed=seed, auc=auc, per_video_auc=auc / 2)
    store_run("a", row="a-worse-one", auc=0.5, per_video_auc=0.25)


@pytest.mark.slow
def test_table_shows_mean_std_and_published_auc_best_first(run_cli, parse_table, two_rows):
    best, worse = parse_table(run_cli("leaderboard"))
    assert list(best)[:5] == ["Method", "Seeds", "AUC", "`per-video` AUC", "Published"]
    assert "Macro AUC (2 videos)" in best
    assert list(best.values())[:5] == ["annealing-vrnn", "3", "92.0 ± 2.0", "46.0 ± 1.0", "96.56"]
    assert best["Frames/s"] == "300"
    assert list(worse.values())[:5] == ["a-worse-one", "1", "50.0", "25.0", "-"]


@pytest.mark.parametrize(("dataset_name", "is_held_out"), [("ucsd-ped1", True), ("ucsd-ped2", False)])
def test_only_ped1_has_a_held_out_column(run_cli, store_run, parse_table, dataset_name, is_held_out):
    store_run("a", dataset={"name": dataset_name})
    (row,) = parse_table(run_cli("leaderboard"))
    assert ("Held-out AUC" in row) == is_held_out
    assert read_leaderboard_csv()[0]["even_auc"] != ""


def test_latex_needs_no_unicode_engine_for_the_headings(store_run):
    document = Leaderboard([store_run("a")]).format_files()["leaderboard.tex"]
    assert document.isascii()
    assert "XeLaTeX" not in document


@pytest.mark.slow
def test_csv_holds_fractions_and_the_published_auc_under_its_protocol(run_cli, two_rows):
    run_cli("leaderboard")
    best = read_leaderboard_csv()[0]
    assert best["auc"] == "0.92000"
    assert best["auc_std"] == "0.02000"
    assert best["published_auc"] == ""
    assert read_leaderboard_csv("per-video")[0]["published_auc"] == "0.9656"


@pytest.mark.parametrize("dataset", [{"label_digest": "bb"}, {"train_videos": {"Train001": 9}}, {"partial": True}])
def test_different_videos_or_labels_are_ranked_separately(run_cli, store_run, dataset):
    store_run("a")
    store_run("b", seed=1, dataset=dataset)
    assert run_cli("leaderboard").count("## cpu") == 2


@pytest.mark.parametrize(
    "fields",
    [
        {"settings": {"steps": 2}},
        {"code_digest": "bb"},
        {"pretrained_digest": "bb"},
        {"dataset": {"pixel_digest": "bb"}},
        {"dataset": {"boxes_digest": "bb"}},
    ],
)
def test_runs_with_different_inputs_are_not_averaged(run_cli, store_run, fields):
    store_run("a")
    store_run("b", seed=1, **fields)
    assert run_cli("leaderboard").count("## cpu") == 1
    assert sorted(row["method"] for row in read_leaderboard_csv()) == ["annealing-vrnn (1)", "annealing-vrnn (2)"]


def test_later_run_with_other_settings_outdates_a_better_row(store_run):
    earlier = store_run("a", auc=0.9, updated_at=datetime(2026, 1, 1, tzinfo=UTC))
    later = store_run("b", auc=0.6, settings={"steps": 2}, updated_at=datetime(2026, 1, 2, tzinfo=UTC))
    assert Leaderboard([earlier, later]).rows["label"].tolist() == ["annealing-vrnn", "annealing-vrnn (outdated)"]


def test_external_entry_joins_every_table_with_its_labels(store_run):
    records = [
        store_run("a"),
        store_run("b", suite="paper"),
        store_run("c", row="mine", suite="outside", training=None),
        store_run("d", row="mine", suite="outside", training=None, dataset={"label_digest": "bb"}),
    ]
    rows = Leaderboard(records).rows
    assert rows["suite"][rows["is_external"]].tolist() == ["paper", "cpu", "outside"]


def test_command_rejects_a_duplicate_seed(run_cli, store_run):
    store_run("a")
    store_run("copy of a")
    assert "2 records hold seed 0" in run_cli("leaderboard", expect_failure=True)


def test_leaderboard_rejects_a_duplicate_seed(store_run):
    with pytest.raises(InputError, match="2 records hold seed 0"):
        Leaderboard([store_run("a"), store_run("b")])


def test_row_name_is_escaped_in_markdown_and_csv(run_cli, store_run):
    store_run("a", row="=1+1|<script>")
    assert r"=1+1\|\<script\>" in run_cli("leaderboard")
    assert read_leaderboard_csv()[0]["method"] == "'=1+1|<script>"


@pytest.mark.parametrize(
    ("task", "key_path", "value"),
    [
        ("anomaly", ("metrics", "standard", "auc"), 1e308),
        ("anomaly", ("metrics", "standard", "roc"), []),
        ("anomaly", ("by_video",), {"anomalous": [0, 0], "normal": [1, 1], "points": [[0, 0]] * 2}),
        ("anomaly", ("by_video",), {"anomalous": [10**30], "normal": [1], "points": [[0]]}),
        ("class", ("figures", "confusion"), [[1]]),
        ("class", ("figures", "classes"), []),
        ("class", ("by_video",), [[10**30] * 25] * 2),
    ],
)
def test_error_names_the_field_with_an_invalid_value(run_cli, task, key_path, value):
    record = json.loads((FORMAT_1_DIRECTORY / f"{task}-record-1.json").read_text())
    reduce(getitem, key_path[:-1], record)[key_path[-1]] = value
    Path("runs").mkdir()
    Path("runs/record.json").write_text(json.dumps(record))
    assert f"record.json cannot be read: {'.'.join(key_path)}" in run_cli("leaderboard", expect_failure=True)


def test_recompute_accepts_an_unchanged_record(run_cli, store_run, ped2):
    store_run("a")
    run_cli("leaderboard", "--recompute")


@pytest.mark.parametrize(
    ("fields", "expected_message"),
    [
        ({"auc": 0.99}, "standard auc differs (recorded 0.99"),
        ({"dataset": {"label_digest": "bb"}}, "not those of this copy"),
    ],
)
def test_recompute_rejects_an_edited_record(run_cli, store_run, ped2, fields, expected_message):
    store_run("a", **fields)
    assert expected_message in run_cli("leaderboard", "--recompute", expect_failure=True)


def test_directory_without_records_is_an_error(run_cli):
    assert "no record.json" in run_cli("leaderboard", expect_failure=True)


@pytest.mark.parametrize(
    ("changes", "expected_message"),
    [({"format_version": 3}, "newer vadbench"), ({"metrics": {}}, "per-video, raw, standard"), ({"seed": "x"}, "seed")],
)
def test_error_names_an_unreadable_record(run_cli, store_run, changes, expected_message):
    store_run("a")
    path = Path("runs/a/record.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    message = run_cli("leaderboard", expect_failure=True)
    assert str(path) in message
    assert expected_message in message


@pytest.mark.slow
@pytest.mark.skipif(sys.version_info < (3, 15), reason="needs lazy imports")
def test_commands_without_a_leaderboard_do_not_import_pandas():
    modules = [f"vadbench.benchmarks.commands.{command}" for command in ("fit", "score", "grade")]
    program = f"import sys, {', '.join(modules)}; print('pandas' in sys.modules)"
    output = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert output.strip() == "False"
