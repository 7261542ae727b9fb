"""`vadbench leaderboard --pages`."""

from pathlib import Path

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter1d

from vadbench.leaderboard.records import read_record
from vadbench.leaderboard.reports.board import Leaderboard
from vadbench.leaderboard.reports.markdown_blocks import fill_blocks

from helpers.reference_metrics import compute_pairwise_auc

MED_RUNS = Path(__file__).parents[3] / "leaderboard/results/cpu"
PAGE = Path("page.md")
COMMAND = "leaderboard", "--pages", PAGE


def write_block(request):
    PAGE.write_text(f"Before\n<!-- vadbench: {request} -->\nold\n<!-- end -->\nAfter\n")


@pytest.fixture
def fill_table(run_cli, parse_table):
    def fill(request):
        write_block(request)
        run_cli(*COMMAND)
        return parse_table(PAGE.read_text(encoding="utf-8"))

    return fill


def test_check_fails_on_a_missing_table_and_writes_nothing(run_cli, store_run):
    store_run("a")
    write_block("summary cpu *")
    assert "leaderboard.md" in run_cli(*COMMAND, "--check", expect_failure=True)
    assert not Path("runs/leaderboard.md").exists()


@pytest.mark.slow
def test_check_fails_only_after_a_block_is_edited(run_cli, store_run, fill_table):
    store_run("a", auc=0.9)
    fill_table("summary cpu *")
    run_cli(*COMMAND, "--check")
    PAGE.write_text(PAGE.read_text().replace("90.0", "99.0"))
    assert "page.md" in run_cli(*COMMAND, "--check", expect_failure=True)


@pytest.mark.slow
def test_text_around_a_block_is_unchanged(store_run, fill_table):
    store_run("a")
    fill_table("summary cpu *")
    assert PAGE.read_text().startswith("Before\n")
    assert PAGE.read_text().endswith("|\n<!-- end -->\nAfter\n")


@pytest.mark.slow
def test_summary_shows_the_auc_and_logged_values(store_run, fill_table):
    store_run("a", seed=2, auc=0.9)
    (row,) = fill_table("summary cpu * kl absent")
    assert row["AUC"] == "90.0"
    assert row["`kl`"] == "2.00"
    assert row["`absent`"] == "-"


@pytest.mark.parametrize(
    "page", ["<!-- vadbench: summary cpu * -->\nold\n", "<!--vadbench: summary cpu *-->\n<!-- end -->"]
)
def test_malformed_marker_is_an_error(run_cli, store_run, page):
    store_run("a")
    PAGE.write_text(page)
    assert "<!-- end -->" in run_cli(*COMMAND, expect_failure=True)


@pytest.mark.parametrize(
    ("block_request", "expected_message"),
    [
        ("summary cpu annealing-vrnn,anealing", "no row matches 'anealing'. The rows are annealing-vrnn"),
        ("summary gpu *", "the suite has no runs"),
        ("sumary cpu *", "use `summary SUITE"),
        ("", "use `summary SUITE"),
    ],
)
def test_misspelled_name_is_an_error(run_cli, store_run, block_request, expected_message):
    store_run("a")
    write_block(block_request)
    assert expected_message in run_cli(*COMMAND, expect_failure=True)


def test_extra_block_receives_its_arguments(store_run):
    page = "<!-- vadbench: join a b -->\n<!-- end -->"
    filled_page = fill_blocks(page, Leaderboard([store_run("a")]), Path("runs"), {"join": "+".join})
    assert filled_page == "<!-- vadbench: join a b -->\na+b\n<!-- end -->"


@pytest.mark.slow
def test_ped2_has_an_empty_held_out_cell_beside_ped1(store_run, fill_table):
    store_run("a", dataset={"name": "ucsd-ped1"})
    store_run("b")
    ped1_row, ped2_row = fill_table("summary cpu *")
    assert ped1_row["Held-out AUC"] != "-"
    assert ped2_row["Held-out AUC"] == "-"


def test_kappa_overview_shows_both_protocols_in_one_row(parse_table):
    held_out, paper = (
        read_record(MED_RUNS / f"med-{protocol}/causal-crowd/seed-0/record.json") for protocol in ("held-out", "paper")
    )
    page = "<!-- vadbench: kappa-overview cpu causal-crowd -->\n<!-- end -->"
    (row,) = parse_table(fill_blocks(page, Leaderboard([held_out, paper]), MED_RUNS))
    assert row == {
        "Method": "causal-crowd",
        "Held-out Kappa": f"{held_out.figures.kappa:.3f}",
        "Held-out mean class accuracy": f"{100 * held_out.figures.mean_class_accuracy:.1f}",
        "`paper` Kappa": f"{paper.figures.kappa:.3f}",
    }


@pytest.mark.slow
def test_gap_terms_add_up_to_the_published_auc(store_run, fill_table):
    store_run("a", auc=0.8, per_video_auc=0.85)
    store_run("b", suite="larger", auc=0.1, per_video_auc=0.87)
    (row,) = fill_table("shortfall cpu * larger")
    assert list(row.values())[2:7] == ["80.0", "+5.0 (per-video)", "+2.0", "+9.6", "96.56"]


@pytest.mark.slow
def test_overview_lists_the_best_row_first(store_run, fill_table):
    store_run("a", auc=0.7)
    store_run("b", row="other", auc=0.9)
    rows = fill_table("overview cpu annealing-vrnn,other")
    assert list(rows[0])[:2] == ["Method", "ucsd-ped2"]
    assert [(row["Method"], row["ucsd-ped2"]) for row in rows] == [("other", "90.0"), ("annealing-vrnn", "70.0")]


@pytest.mark.slow
def test_videos_block_lists_the_auc_of_each_video_with_both_classes(store_run, fill_table, frame_labels):
    store_run("a")
    store_run("b", row="other", seed=1)
    rows = fill_table("videos cpu annealing-vrnn,other")
    assert list(rows[0]) == ["Dataset", "Video", "annealing-vrnn", "other"]
    assert [row["Video"] for row in rows] == ["Test001", "Test002"]  # every frame of Test003 is anomalous
    smoothed_scores = gaussian_filter1d(np.random.default_rng(1).random(10), 3, mode="nearest")
    assert rows[1]["other"] == f"{100 * compute_pairwise_auc(smoothed_scores, frame_labels['Test002']):.1f}"
