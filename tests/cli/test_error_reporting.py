"""Which errors the command line prints as a message, and which with a traceback."""

import subprocess
import sys
from pathlib import Path

import pytest

from helpers.miniature import TINY_SETTINGS
from helpers.scenes import generate_video, write_video

BUGGY_METHOD_SOURCE = """
from vadbench.lightning_modules.method import AnomalyMethod

class BuggyMethod(AnomalyMethod):
    def score_frames(self, frames, state):
        {statement}
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("module_name", "statement"), [("value_bug", "int('not a number')"), ("file_bug", "open('absent.bin')")]
)
def test_bug_in_user_method_prints_its_traceback(run_cli, monkeypatch, tmp_path, module_name, statement):
    Path(f"{module_name}.py").write_text(BUGGY_METHOD_SOURCE.format(statement=statement))
    monkeypatch.syspath_prepend(tmp_path)
    output = run_cli(
        "fit",
        write_video("a.mp4", generate_video(64)),
        "--out",
        "m.ckpt",
        "--method",
        f"{module_name}:BuggyMethod",
        expect_failure=True,
    )
    assert f'{module_name}.py", line 6, in score_frames' in output


def test_input_error_prints_no_traceback(run_cli):
    assert "Traceback" not in run_cli("bench", "--suite", "absent.yaml", expect_failure=True)


@pytest.mark.parametrize("arguments", [("--debug", "bench"), ("bench", "--debug")])
def test_debug_prints_traceback_of_input_error(run_cli, arguments):
    assert "Traceback" in run_cli(*arguments, "--suite", "absent.yaml", expect_failure=True)


def test_debug_traceback_hides_credentials(run_cli):
    assert "secret" not in run_cli("bench", "--debug", "--suite", "rtsp://user:secret@127.0.0.1/a", expect_failure=True)


@pytest.mark.slow
def test_no_library_prints_after_the_last_line_of_a_command():
    settings = [f"--set={name}={value}" for name, value in TINY_SETTINGS["annealing-vrnn"].items()]
    arguments = [
        "fit",
        write_video("a.mp4", generate_video(64)),
        "--out",
        "m.ckpt",
        "--method",
        "annealing-vrnn",
        *settings,
    ]
    output = subprocess.run(
        [sys.executable, "-u", "-m", "vadbench.benchmarks", *arguments],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=True,
    ).stdout
    assert "m.ckpt" in output.splitlines()[-1]
