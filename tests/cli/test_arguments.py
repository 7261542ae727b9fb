"""The parser: help texts, `--version`, and the keyword arguments that each command receives."""

import inspect
import pkgutil
from importlib.metadata import version
from pathlib import Path

import pytest

from vadbench.benchmarks.arguments import create_parser, iterate_commands
from vadbench.benchmarks.cli import main

from helpers.scenes import generate_video, write_video

COMMAND_PARSERS = dict(iterate_commands(create_parser()))


def test_version_prints_the_installed_version(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out == f"vadbench {version('vadbench')}\n"


@pytest.mark.parametrize("command_name", COMMAND_PARSERS)
def test_every_argument_has_a_help_text(command_name):
    parser = COMMAND_PARSERS[command_name]
    assert [action.dest for action in parser._actions if not action.help] == []
    assert command_name in parser.format_help()


@pytest.mark.parametrize("command_name", COMMAND_PARSERS)
def test_destinations_match_the_command_function(command_name):
    parser = COMMAND_PARSERS[command_name]
    function = pkgutil.resolve_name(f"vadbench.benchmarks.commands.{parser.get_default('command')}")
    destinations = {action.dest for action in parser._actions} - {"help", "debug"}
    inspect.signature(function).bind(**dict.fromkeys(destinations))


def test_options_can_be_abbreviated():
    arguments = create_parser().parse_args(["bench", "--meth", "a", "--dataset", "b", "--seed", "1", "--o", "c"])
    assert arguments.method_names == ["a"]
    assert arguments.dataset_names == ["b"]
    assert arguments.seeds == [1]
    assert arguments.output_directory == Path("c")


@pytest.mark.slow
def test_fit_calibrates_with_min_duration(run_cli):
    video_path = write_video("normal.mp4", generate_video(150))
    run_cli("fit", video_path, "--out", "model.ckpt", "--method", "frame-difference", "--min-duration", "0.6")
    assert "sustained for 0.6 s" in Path("model.html").read_text(encoding="utf-8")
