"""The code and the commands of docs/adding-a-method.md run as they are printed, on miniature datasets."""

import re
import runpy
import shlex
import sys
from pathlib import Path

import pytest

from vadbench import load_results

from helpers.scenes import generate_video, read_csv_rows, write_video

pytestmark = pytest.mark.slow

TUTORIAL = (Path(__file__).parents[1] / "docs" / "adding-a-method.md").read_text(encoding="utf-8")
PYTHON_BLOCKS = re.findall(r"```python\n(.*?)```", TUTORIAL, re.DOTALL)
SHELL_BLOCKS = re.findall(r"```sh\n(.*?)```", TUTORIAL, re.DOTALL)


@pytest.fixture(autouse=True)
def write_tutorial_files():
    Path("my_file.py").write_text("\n\n".join(block for block in PYTHON_BLOCKS if "\nclass " in block))
    Path("train.py").write_text(next(block for block in PYTHON_BLOCKS if "__main__" in block))
    yield
    sys.modules.pop("my_file", None)


@pytest.fixture
def run_shell_block(run_cli):
    """Run the commands of the block that contains `marker`, and return the last one's output."""

    def run(marker):
        (block,) = [block for block in SHELL_BLOCKS if marker in block]
        outputs = [run_cli(*shlex.split(line)[1:]) for line in block.replace("\\\n", " ").splitlines()]
        return outputs[-1]

    return run


@pytest.fixture
def reference_runs(run_cli, ped2):
    """Stands for the committed records, which are of the real Ped2."""
    run_cli("bench", "--datasets", "ucsd-ped2", "--methods", "frame-difference", "--out", "leaderboard/results/cpu")


def test_checkpoint_row_has_the_auc_that_the_script_logged(run_shell_block, reference_runs, monkeypatch, tmp_path):
    with monkeypatch.context() as patch:
        patch.syspath_prepend(tmp_path)  # as `python train.py` does
        trainer = runpy.run_path("train.py", run_name="__main__")["trainer"]
    run_shell_block("--checkpoint")
    (recorded_auc,) = load_results("runs").query("method == 'my_file:Predictor'")["auc"]
    assert recorded_auc == pytest.approx(float(trainer.callback_metrics["test/auc"]), abs=1e-6)


def test_trained_row_is_beside_the_reference_row(run_shell_block, reference_runs):
    output = run_shell_block("--seeds 0 1")
    assert re.search(r"^\| my\\_file:Predictor .*\| 2 ", output, re.MULTILINE)
    assert "frame-difference (reference: " in output


def test_camera_commands_score_every_frame(run_shell_block):
    write_video(Path("normal.mp4"), generate_video(300))
    write_video(Path("today.mp4"), generate_video(40))
    run_shell_block("vadbench fit")
    assert len(read_csv_rows("report/scores.csv")) == 40


def test_stateful_method_and_classifier_run_on_their_own_tasks(run_shell_block, ped2, med):
    run_shell_block("RunningBackground")
    runs = load_results("runs").query("method.str.startswith('my_file')")
    assert set(zip(runs["method"], runs["dataset"], strict=True)) == {
        ("my_file:RunningBackground", "ucsd-ped2"),
        ("my_file:MotionClassifier", "med"),
    }
