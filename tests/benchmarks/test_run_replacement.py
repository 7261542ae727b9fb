"""When `bench` trains a run again, and what becomes of the run that it replaces."""

import csv
import json
import shutil
import sys
from pathlib import Path

import pytest

from vadbench.benchmarks import job_execution
from vadbench.leaderboard.records import read_record, read_records
from vadbench.lightning_modules.frame_difference import FrameDifference

from helpers.miniature import TINY_SETTINGS

RUN_DIRECTORY = Path("runs/own/ucsd-ped2/own/seed-0")
SUPERSEDED_DIRECTORY = Path("runs/superseded/own/ucsd-ped2/own/seed-0.1")
RELEASED_RUNS = Path(__file__).parents[1] / "compatibility/0.3.0/runs"
METHOD_SOURCE = """
from scale_helper import get_scale
from vadbench.lightning_modules.frame_difference import FrameDifference

class Scaled(FrameDifference):
    scoring_settings = ('scoring_weights',)

    def __init__(self, offset: float = 0, weights: str | list[str] = '', scoring_weights: str = ''):
        super().__init__()
        self.save_hyperparameters()
        if offset < 0:
            raise ValueError("a bug in the constructor")

    def score_frames(self, frames, state):
        scores, state = super().score_frames(frames, state)
        scores.frames.mul_(get_scale()).add_(self.hparams.offset)
        return scores, state
"""


@pytest.fixture
def edit_helper(tmp_path, monkeypatch):
    """Return a function that rewrites the helper module of a user's method, as if before a new process."""

    def unload_modules():
        for name in ("scale_helper", "scaled_method"):
            sys.modules.pop(name, None)

    def write_helper(expression):
        Path("scale_helper.py").write_text(f"def get_scale():\n    return {expression}\n")
        unload_modules()

    Path("scaled_method.py").write_text(METHOD_SOURCE)
    write_helper("1")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.syspath_prepend(tmp_path)
    yield write_helper
    unload_modules()


@pytest.fixture
def run_bench(run_cli, ped2, edit_helper):
    Path("own.yaml").write_text("datasets: ucsd-ped2\nrows:\n  own: {method: 'scaled_method:Scaled'}")

    def run(*arguments, **options):
        return run_cli("bench", "--suite", "own.yaml", "--methods", "own", *arguments, **options)

    return run


def read_files(directory):
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def read_table_rows():
    """Return each row's name and seed count, in the order of the table."""
    with Path("runs/leaderboard.csv").open(encoding="utf-8") as file:
        return [(line["method"], int(line["seeds"])) for line in csv.DictReader(file) if line["protocol"] == "standard"]


@pytest.mark.slow
def test_edited_helper_module_retrains(run_bench, edit_helper):
    run_bench()
    previous_auc = read_record(RUN_DIRECTORY / "record.json").metrics["raw"].auc
    edit_helper("-1")
    run_bench()
    assert read_record(RUN_DIRECTORY / "record.json").metrics["raw"].auc == pytest.approx(1 - previous_auc)


@pytest.mark.slow
@pytest.mark.parametrize("cause", ["code", "force", "suite file", "labels", "damaged record"])
def test_replaced_run_moves_to_superseded(run_bench, edit_helper, ped2, caplog, cause):
    run_bench()
    label_path = ped2 / "Test" / "UCSDped2.m"
    match cause:
        case "code":
            edit_helper("2")
        case "suite file":
            Path("own.yaml").write_text(Path("own.yaml").read_text().replace("}", ", settings: {offset: 1}}"))
        case "labels":
            label_path.write_text(label_path.read_text().replace("[1:4]", "[6:9]"))
        case "damaged record":
            (RUN_DIRECTORY / "record.json").write_text("{")
    previous_files = read_files(RUN_DIRECTORY)
    output = run_bench(*(["--force"] if cause == "force" else []))
    assert read_files(SUPERSEDED_DIRECTORY) == previous_files
    assert str(SUPERSEDED_DIRECTORY) in caplog.text
    assert str(Path("runs/superseded")) in output
    assert read_table_rows() == [("own", 1)]


@pytest.mark.slow
def test_each_forced_run_is_trained_and_kept(run_bench, trained_rows):
    run_bench()
    run_bench("--force")
    run_bench("--force")
    assert len(trained_rows) == 3
    assert sorted(path.name for path in SUPERSEDED_DIRECTORY.parent.iterdir()) == ["seed-0.1", "seed-0.2"]


@pytest.mark.slow
def test_forced_rows_share_only_the_new_training(run_cli, ped2, trained_rows):
    settings = TINY_SETTINGS["annealing-vrnn"]
    rows = {
        "first": {"method": "annealing-vrnn", "settings": settings},
        "second": {"method": "annealing-vrnn", "settings": settings | {"score": "loss"}},
    }
    Path("pair.yaml").write_text(json.dumps({"datasets": "ucsd-ped2", "rows": rows}))
    command = "bench", "--suite", "pair.yaml", "--methods", "annealing-vrnn"
    run_cli(*command)
    run_cli(*command, "--force")
    assert trained_rows == ["first", "first"]


@pytest.mark.slow
def test_failed_replacement_leaves_the_previous_run(run_bench, edit_helper):
    run_bench()
    previous_files = read_files(RUN_DIRECTORY)
    edit_helper("1 / 0")
    run_bench(expect_failure=True)
    assert previous_files.items() <= read_files(RUN_DIRECTORY).items()
    assert not Path("runs/superseded").exists()


@pytest.mark.slow
def test_interrupted_training_of_other_code_is_kept(run_bench, edit_helper):
    edit_helper("1 / 0")
    run_bench(expect_failure=True)
    edit_helper("1")
    run_bench()
    assert list(SUPERSEDED_DIRECTORY.rglob("*.ckpt"))


@pytest.mark.slow
def test_classification_run_is_superseded_with_its_folds(run_cli, med):
    command = "bench", "--datasets", "med", "--methods", "majority-class"
    run_path = Path("demo/med-held-out/majority-class")
    run_cli(*command)
    previous_files = read_files("runs" / run_path / "seed-0")
    run_cli(*command, "--force")
    assert read_files("runs/superseded" / run_path / "seed-0.1") == previous_files


@pytest.mark.slow
def test_user_file_stays_in_a_replaced_run(run_bench):
    run_bench()
    (RUN_DIRECTORY / "notes.txt").write_text("mine")
    run_bench("--force")
    assert (RUN_DIRECTORY / "notes.txt").read_text() == "mine"


@pytest.mark.slow
def test_seeds_of_earlier_code_are_a_separate_outdated_row(run_bench, edit_helper):
    run_bench("--seeds", 0, 1, 2)
    edit_helper("-1")
    run_bench("--seeds", 0)
    assert read_table_rows() == [("own", 1), ("own (outdated)", 2)]


@pytest.mark.slow
@pytest.mark.parametrize("override", ["weights=a.pt", "weights=[a.pt]", "scoring_weights=a.pt"])
def test_seeds_of_a_replaced_weights_file_are_a_separate_outdated_row(run_bench, override):
    Path("a.pt").write_text("first")
    run_bench("--set", override, "--seeds", 0, 1)
    Path("a.pt").write_text("the second")
    run_bench("--set", override, "--seeds", 0)
    assert [(name.endswith("(outdated)"), count) for name, count in read_table_rows()] == [(False, 1), (True, 1)]


@pytest.mark.slow
@pytest.mark.parametrize("expression", ["1", "2"], ids=["resumed", "other code"])
@pytest.mark.parametrize("has_checkpoint", [False, True])
def test_user_file_in_a_work_directory_is_kept(run_bench, edit_helper, monkeypatch, expression, has_checkpoint):
    with monkeypatch.context() as patch:
        patch.setattr(job_execution, "write_record", None)
        run_bench(expect_failure=True)
    (work_directory,) = RUN_DIRECTORY.glob(".training-*")
    (work_directory / "notes.txt").write_text("mine")
    if not has_checkpoint:
        (work_directory / "last.ckpt").unlink()
    edit_helper(expression)
    run_bench()
    assert [path.read_text() for path in Path("runs").rglob("notes.txt")] == ["mine"]


@pytest.mark.slow
def test_finished_run_has_no_work_directory(run_bench):
    run_bench()
    assert not list(RUN_DIRECTORY.glob(".training-*"))


@pytest.mark.slow
@pytest.mark.parametrize("moved_path_count", [1, 3])
def test_run_whose_move_was_interrupted_is_superseded_completely(run_bench, edit_helper, monkeypatch, moved_path_count):
    run_bench()
    previous_files = read_files(RUN_DIRECTORY)
    edit_helper("2")

    def move_until_interrupted(source, destination):
        source.rename(destination)
        if len(list(SUPERSEDED_DIRECTORY.iterdir())) == moved_path_count:
            raise OSError("interrupted")

    with monkeypatch.context() as patch:
        patch.setattr(shutil, "move", move_until_interrupted)
        run_bench(expect_failure=True)
    run_bench()
    assert read_files(SUPERSEDED_DIRECTORY) == previous_files


@pytest.mark.slow
def test_reverted_edit_makes_the_earlier_seeds_current(run_bench, edit_helper):
    run_bench("--seeds", 0, 1, 2)
    edit_helper("-1")
    run_bench("--seeds", 0)
    edit_helper("1")
    run_bench("--seeds", 1, 2)
    assert read_table_rows() == [("own", 2), ("own (outdated)", 1)]


@pytest.mark.slow
def test_released_run_is_superseded(run_cli, ped2):
    """The released run stands in the directory of the new one, with its dataset's name changed to match."""
    run_path = Path("released/ucsd-ped2/frame-difference")
    run_directory = shutil.copytree(RELEASED_RUNS / "released/synthetic/frame-difference", "runs" / run_path) / "seed-0"
    record_path = run_directory / "record.json"
    record_path.write_text(record_path.read_text().replace('"synthetic"', '"ucsd-ped2"'))
    previous_files = read_files(run_directory)
    Path("released.yaml").write_text("datasets: ucsd-ped2\nrows: {}")
    run_cli("bench", "--suite", "released.yaml")
    assert read_files("runs/superseded" / run_path / "seed-0.1") == previous_files


@pytest.mark.slow
def test_sweep_points_are_separate_rows(run_bench, run_cli):
    run_bench("--set", "offset=3")
    run_bench("--set", "offset=6")
    assert sorted(read_table_rows()) == [("own (offset=3)", 1), ("own (offset=6)", 1)]
    assert "own (offset=6)" in run_cli("compare", "own (offset=3)", "own_offset=6")


@pytest.mark.slow
def test_override_with_the_recipes_value_reuses_the_run(run_bench, trained_rows):
    run_bench()
    run_bench("--set", "offset=0")
    assert trained_rows == ["own"]
    assert list(read_records(Path("runs"))) == [RUN_DIRECTORY]


@pytest.mark.slow
def test_bug_in_a_users_scoring_code_is_logged_with_its_traceback(run_bench, edit_helper, caplog):
    edit_helper("int('x')")
    run_bench(expect_failure=True)
    assert 'scale_helper.py", line 2' in caplog.text


def test_bug_in_a_users_constructor_prints_its_traceback(run_bench):
    assert 'scaled_method.py", line' in run_bench("--set", "offset=-1", expect_failure=True)


@pytest.mark.slow
@pytest.mark.parametrize("is_debug", [False, True])
def test_only_debug_logs_the_traceback_of_an_input_error(run_bench, edit_helper, caplog, is_debug):
    edit_helper("float('nan')")
    run_bench(*(["--debug"] if is_debug else []), expect_failure=True)
    assert ("Traceback" in caplog.text) == is_debug


@pytest.mark.slow
def test_record_has_the_precision_that_was_used(run_bench, monkeypatch):
    execution = FrameDifference().execution
    monkeypatch.setattr(type(execution), "precision", "bfloat16")
    run_bench()
    assert read_record(RUN_DIRECTORY / "record.json").environment.precision == "float32"
