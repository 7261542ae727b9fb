"""Options that several commands have."""

import argparse
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

DEFAULT_RUNS_DIRECTORY = Path("runs")
DEFAULT_CAMERA_METHOD = "scene-prior"
# For an option that takes several values and may be repeated.
REPEATABLE: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}

type Subparsers = argparse._SubParsersAction[Any]


def add_command(subparsers: Subparsers, name: str, function_path: str, summary: str) -> ArgumentParser:
    """Add a command that calls `function_path`, a `module:function` in `vadbench.benchmarks.commands`."""
    parser: ArgumentParser = subparsers.add_parser(name, help=summary, description=summary)
    parser.set_defaults(command=function_path)
    add_debug_option(parser)
    return parser


def add_path_option(parser: ArgumentParser, flag: str, dest: str, metavar: str, help: str, **options: Any) -> None:
    """Add an option whose value is a `Path`. The arguments are those of `add_argument`."""
    parser.add_argument(flag, type=Path, dest=dest, metavar=metavar, help=help, **options)


def add_flag(parser: argparse._ActionsContainer, flag: str, dest: str, help: str) -> None:
    """Add an option that takes no value and stores True."""
    parser.add_argument(flag, action="store_true", dest=dest, help=help)


def add_debug_option(parser: ArgumentParser) -> None:
    # Without a default, a command's parser does not reset a --debug that precedes the command.
    parser.add_argument(
        "--debug", action="store_true", default=argparse.SUPPRESS, help="print the traceback of every error"
    )


def add_data_option(parser: ArgumentParser, dest: str = "data_directory") -> None:
    add_path_option(parser, "--data", dest, "DIR", "directory of the datasets (default: $VADBENCH_DATA, else ./data)")


def add_allow_partial_option(parser: ArgumentParser) -> None:
    add_flag(parser, "--allow-partial", "allow_partial", "accept an incomplete copy of a dataset")


def add_json_option(parser: ArgumentParser) -> None:
    add_flag(parser, "--json", "use_json", "print the results as one JSON object")


def add_suite_option(parser: ArgumentParser, default: str) -> None:
    parser.add_argument(
        "--suite",
        default=default,
        dest="suite_name",
        metavar="NAME|FILE",
        help=f"built-in suite (demo, ci, cpu, ablations or paper) or YAML suite file (default: {default})",
    )


def add_methods_option(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--methods",
        nargs="+",
        dest="method_names",
        metavar="NAME",
        help="rows of the suite, methods or module:Class paths to run (default: all rows)",
    )


def add_datasets_option(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--datasets",
        nargs="+",
        dest="dataset_names",
        metavar="NAME",
        help="dataset names or labelled directories (default: the suite's datasets)",
    )


def add_suite_run_options(parser: ArgumentParser) -> None:
    """Add the options that select a suite's runs, their input data and their output directory."""
    add_suite_option(parser, "demo")
    add_methods_option(parser)
    add_datasets_option(parser)
    parser.add_argument(
        "--set",
        **REPEATABLE,
        dest="overrides",
        metavar="[ROW.]NAME=VALUE",
        help="override a hyperparameter, data.NAME or trainer.NAME, in one row or in every row that takes it",
    )
    add_path_option(
        parser,
        "--out",
        "output_directory",
        "DIR",
        f"output directory of the runs (default: {DEFAULT_RUNS_DIRECTORY})",
        default=DEFAULT_RUNS_DIRECTORY,
    )
    add_data_option(parser)
    add_path_option(
        parser, "--boxes", "boxes_directory", "DIR", "directory of MOTChallenge files, for rows that import boxes"
    )
    add_allow_partial_option(parser)


def add_camera_method_option(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--method",
        default=DEFAULT_CAMERA_METHOD,
        dest="method_name",
        metavar="NAME",
        help=f"anomaly method or module:Class path (default: {DEFAULT_CAMERA_METHOD})",
    )
