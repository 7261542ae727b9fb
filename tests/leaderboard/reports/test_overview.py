"""The overview of the leaderboard, the comparison tables of the papers, and the gap tables' protocol range."""

from pathlib import Path

import pytest

from vadbench.errors import InputError
from vadbench.leaderboard.evaluation.protocols import PROTOCOLS
from vadbench.leaderboard.reports.board import Leaderboard
from vadbench.leaderboard.reports.markdown_blocks import fill_blocks
from vadbench.leaderboard.reports.sweeps import SELECTION_NOTE
from vadbench.leaderboard.reports.tables import format_ranking


def fill_block(request, records):
    return fill_blocks(f"<!-- vadbench: {request} -->\n<!-- end -->", Leaderboard(records), Path("runs"))


def list_overview_methods(records):
    return [row["Method"] for row in Leaderboard(records).overview_table.rows]


@pytest.mark.slow
def test_files_open_on_the_overview_with_the_suites_datasets(run_cli, store_run, parse_table):
    store_run("a", auc=0.9, per_video_auc=0.95)
    run_cli("leaderboard")
    (row,) = parse_table(Path("runs/leaderboard.md").read_text(encoding="utf-8"))
    assert row["ucsd-ped2 AUC"] == "90.0"
    assert row["ucsd-ped2 published"] == "96.56 (ours: 95.0 per-video)"
    assert row["shanghaitech AUC"] == "not run"
    assert Path("runs/leaderboard.html").read_text(encoding="utf-8").split("<h2")[1].startswith(' id="Overview"')


def test_overview_omits_variants_and_ablations(store_run):
    records = [
        store_run("a"),
        store_run("b", row="variant", method="annealing-vrnn"),
        store_run("c", row="lu-2013", suite="ablations"),
    ]
    assert list_overview_methods(records) == ["annealing-vrnn"]


def test_overview_keeps_a_row_that_is_not_named_for_its_method(store_run):
    assert list_overview_methods([store_run("a"), store_run("b", row="mine", method="file:Class", auc=1)]) == [
        "mine",
        "annealing-vrnn",
    ]


def test_overview_does_not_show_a_partial_copy_as_the_dataset(store_run):
    records = [store_run("a"), store_run("b", dataset={"name": "avenue", "partial": True})]
    assert Leaderboard(records).overview_table.rows[0]["avenue AUC"] == "not run"


def test_overview_gives_different_labels_different_columns(store_run):
    records = [store_run("a"), store_run("b", suite="paper", dataset={"label_digest": "bb"})]
    assert {"ucsd-ped2 (1) AUC", "ucsd-ped2 (2) AUC"} <= set(Leaderboard(records).overview_table.rows[0])


def test_comparison_shows_a_compared_method_once_it_has_runs(store_run, parse_table):
    record = store_run("a", row="future-frame-prediction", auc=0.8, per_video_auc=0.85)
    rows = {row["Row"]: row for row in parse_table(fill_block("comparison annealing-vrnn cpu ucsd-ped2", [record]))}
    assert rows["future-frame-prediction"]["ucsd-ped2 ours"] == "80.0; 85.0 per-video"
    assert rows["annealing-vrnn"]["ucsd-ped2 ours"] == "not run"


def test_comparison_cites_each_published_value_and_marks_unknown_ones(store_run, parse_table):
    block = fill_block("comparison sparse-combination cpu ucsd-ped1", [store_run("a")])
    rows = {row["Row"]: row for row in parse_table(block)}
    assert rows["conv-ae"]["ucsd-ped1 published"] == "81.0 (note 2)"
    assert "\n2. Source: Table 3 of Vu et al." in block
    assert rows["lu-2013"]["ucsd-ped1 published"] == "not known"


def test_comparison_rejects_an_unknown_paper(store_run):
    with pytest.raises(InputError, match="unknown paper 'other'; choose from annealing-vrnn"):
        fill_block("comparison other cpu ucsd-ped2", [store_run("a")])


def test_gap_table_shows_the_range_over_all_protocols(store_run, parse_table):
    record = store_run("a", auc=0.01, per_video_auc=0.99)
    assert all(0.01 <= record.metrics[protocol].auc <= 0.99 for protocol in PROTOCOLS)
    block = fill_block("shortfall cpu * larger", [record])
    assert parse_table(block)[0]["All protocols"] == "1.0 to 99.0 (per-video)"
    assert "not a reproduction" in block


def test_model_size_is_in_the_table_of_further_metrics(store_run):
    (ranking,) = Leaderboard([store_run("a")]).rankings
    rows = ranking.rows.assign(parameter_count=1_250_000, flops_per_frame=3e8)
    main_table, further_table = format_ranking(ranking._replace(rows=rows))
    assert "Parameters (M)" not in main_table.rows[0]
    assert further_table.rows[0]["Parameters (M)"] == "1.250"
    assert further_table.rows[0]["GFLOPs/frame"] == "0.300"


def test_scene_table_has_a_line_for_each_row_with_scenes(store_run):
    record = store_run("a")
    record.by_scene = {"01": record.metrics["standard"].model_copy(update={"auc": 0.75})}
    (tables,) = Leaderboard([record, store_run("b", row="other")]).ranking_tables
    assert tables[-1].rows == [{"Method": "annealing-vrnn", "01": "75.0", "Mean": "75.0"}]


@pytest.mark.parametrize("has_other_row", [True, False])
def test_overview_shows_a_sweep_only_if_it_is_alone_and_then_with_a_note(store_run, has_other_row):
    sweep = {"row": "lu-2013", "settings": ["blur"]}
    records = [store_run("a", row="lu-2013 (blur=1)", sweep=sweep, settings={"blur": 1})]
    if has_other_row:
        records.append(store_run("b"))
    assert list_overview_methods(records) == ["annealing-vrnn" if has_other_row else "lu-2013 (blur=1)"]
    assert (SELECTION_NOTE in Leaderboard(records).overview_table.notes) != has_other_row
