"""The commands and options of `vadbench`. This package imports only the standard library, so that help is fast.

Each command stores `module:function` in `command`. That function, in `vadbench.benchmarks.commands`, receives the
other destinations as keyword arguments.
"""

import argparse
import re
from collections.abc import Iterator
from typing import Any, NoReturn

from vadbench.benchmarks.arguments.benchmarking import add_benchmarking_commands
from vadbench.benchmarks.arguments.camera import add_camera_commands
from vadbench.benchmarks.arguments.common import add_debug_option
from vadbench.benchmarks.arguments.profiling import add_profiling_commands

CREDENTIAL_PATTERN = r"\b(?:rtsps?|rtmps?|srt):/+[^\s/,]\S*|[^\s/:]+:[^\s/]\S*@|\?[\w-]+=\S*"


def create_parser() -> argparse.ArgumentParser:
    """Return the parser of the whole command line."""
    parser = _RedactingParser(
        prog="vadbench", description="A benchmark suite for video anomaly detection and crowd behaviour recognition."
    )
    parser.add_argument(
        "--version", action=_VersionAction, nargs=0, default=argparse.SUPPRESS, help="print the version and exit"
    )
    add_debug_option(parser)
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    add_camera_commands(subparsers)
    add_benchmarking_commands(subparsers)
    add_profiling_commands(subparsers)
    return parser


def iterate_commands(
    parser: argparse.ArgumentParser, name: str = "vadbench"
) -> Iterator[tuple[str, argparse.ArgumentParser]]:
    """Yield the full name and the parser of each command that has no subcommands, such as `vadbench data verify`."""
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for subcommand, subparser in action.choices.items():
                yield from iterate_commands(subparser, f"{name} {subcommand}")
            return
    yield name, parser


def redact_credentials(message: str) -> str:
    """Hide stream URLs, `user:password@` and query strings, which a message may quote from a misplaced argument."""
    return re.sub(CREDENTIAL_PATTERN, "[hidden]", message)


class _RedactingParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(redact_credentials(message))


class _VersionAction(argparse.Action):
    """Reads the version only when it is requested. argparse's own action needs it when the parser is created."""

    def __call__(self, parser: argparse.ArgumentParser, *arguments: Any, **options: Any) -> NoReturn:
        from vadbench import __version__

        print(f"{parser.prog} {__version__}")
        parser.exit()
