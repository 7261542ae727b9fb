"""`vadbench leaderboard --latex`."""

import shutil
import subprocess
from pathlib import Path

import pytest

from vadbench.errors import InputError
from vadbench.leaderboard.reports.board import Leaderboard
from vadbench.leaderboard.reports.publication_table import TableRequest, format_publication_table


def format_table(records, **options):
    suite_datasets = {"cpu": ["ucsd-ped2", "shanghaitech", "med"]}
    return format_publication_table(Leaderboard(records).rows, TableRequest(**options), suite_datasets)


def parse_body(table):
    lines = table.split("\\midrule\n")[1].split("\\bottomrule")[0].splitlines()
    return [line.removesuffix(r" \\").split(" & ") for line in lines]


def test_values_that_print_alike_are_all_bold(store_run):
    records = [store_run(row, row=row, auc=auc) for row, auc in [("a", 0.9001), ("b", 0.8), ("c", 0.9004)]]
    assert parse_body(format_table(records, row_patterns=["c", "b", "a"])) == [
        ["c", r"\textbf{90.0}"],
        ["b", "80.0"],
        ["a", r"\textbf{90.0}"],
    ]


def test_lowest_eer_is_bold(store_run):
    records = [store_run(row, row=row) for row in "ab"]
    records[0].metrics["standard"].eer = 0.1
    records[1].metrics["standard"].eer = 0.2
    assert parse_body(format_table(records, metrics=["eer"])) == [["a", r"\textbf{10.0}"], ["b", "20.0"]]


def test_protocol_selects_the_values_and_is_in_the_caption(store_run):
    table = format_table([store_run("a", auc=0.5, per_video_auc=0.7)], protocol="per-video")
    assert parse_body(table) == [["annealing-vrnn", r"\textbf{70.0}"]]
    assert r"\caption{AUC (\%) under the \texttt{per-video} protocol." in table


def test_dataset_without_runs_says_not_run(store_run):
    table = format_table([store_run("a", auc=0.5)], datasets=["shanghaitech", "ucsd-ped2"])
    assert parse_body(table) == [["annealing-vrnn", "not run", r"\textbf{50.0}"]]


def test_suites_are_combined_only_on_request(store_run):
    records = [store_run("a", row="a"), store_run("b", row="b", suite="paper")]
    with pytest.raises(InputError, match="a is in cpu; b is in paper"):
        format_table(records, row_patterns=["a", "b"])
    table = format_table(records, row_patterns=["a", "b"], suites=["cpu", "paper"])
    assert [cells[0] for cells in parse_body(table)] == ["a (cpu)", "b (paper)"]


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"row_patterns": ["x"]}, "no row matches 'x'. The rows are annealing-vrnn"),
        ({"datasets": ["x"]}, "--datasets has the unknown value 'x'; choose from ucsd-ped2"),
        ({"metrics": ["x"]}, "--metrics has the unknown value 'x'; choose from auc"),
        ({"suites": ["x"]}, "--suites has the unknown value 'x'; choose from cpu"),
        ({"protocol": "x"}, "--protocol has the unknown value 'x'; choose from standard"),
        ({"label": "a}b"}, "--label may contain only"),
        ({"metrics": ["auc", "kappa"]}, "a table holds one task"),
        ({"metrics": ["rbdc"]}, "no selected run has the metric rbdc"),
        ({"datasets": ["shanghaitech"]}, "no runs on the selected datasets"),
    ],
)
def test_invalid_choice_is_an_error(store_run, options, expected_message):
    with pytest.raises(InputError, match=expected_message):
        format_table([store_run("a")], **options)


def test_command_prints_only_the_table_and_writes_nothing(run_cli, store_run):
    store_run("a")
    output = run_cli("leaderboard", "--latex", "--label", "tab:mine")
    assert output.startswith("% ")
    assert output.endswith("\\end{table}\n")
    assert r"\label{tab:mine}" in output
    assert [path.name for path in Path("runs").iterdir()] == ["a"]


def test_table_option_without_latex_is_an_error(run_cli):
    assert "need --latex" in run_cli("leaderboard", "--rows", "a", expect_failure=True)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_table_with_special_characters_compiles(store_run):
    table = format_table([store_run("a", row=r"[a]_b&c%d$e#{f}\undefined^~")], metrics=["auc", "eer"])
    preamble = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    Path("paper.tex").write_text(f"{preamble}\n{table}\n\\end{{document}}\n", encoding="utf-8")
    process = subprocess.run(["pdflatex", "-interaction=nonstopmode", "paper.tex"], capture_output=True, text=True)
    assert process.returncode == 0, process.stdout


def test_caption_of_a_sweep_mentions_the_test_labels(store_run):
    record = store_run(
        "a", row="lu-2013 (blur=1)", sweep={"row": "lu-2013", "settings": ["blur"]}, settings={"blur": 1}
    )
    assert "uses the test labels" in format_table([record])


def test_default_rows_omit_the_ablations_of_a_reference(store_run):
    reference_records = [store_run(suite, suite=suite, auc=0.8) for suite in ("cpu", "ablations")]
    rows = Leaderboard([store_run("a", row="mine", auc=0.9)], reference_records).rows
    table = format_publication_table(rows, TableRequest(), {})
    assert [cells[0] for cells in parse_body(table)] == ["annealing-vrnn (reference: cpu)", "mine"]
