"""Markdown reference tables that are generated from the code: hyperparameters, and commands with their options."""

__lazy_modules__ = ["vadbench.lightning_modules.registry"]  # it imports torch

import argparse
import inspect
import json
import re
from collections.abc import Sequence

from vadbench.benchmarks.arguments import create_parser, iterate_commands
from vadbench.errors import InputError
from vadbench.lightning_modules.registry import get_method_class

ARGS_SECTION_PATTERN = re.compile(r"^Args:\n((?:(?: +.*)?(?:\n|\Z))*)", re.MULTILINE)
ARGS_ENTRY_PATTERN = re.compile(r"^    (\w+)(?: \(.*?\))?:(.*(?:\n     .*)*)", re.MULTILINE)
GLOBAL_OPTIONS = {"--help", "--debug"}  # every command has them, so they are listed once


def format_hyperparameters(arguments: Sequence[str]) -> str:
    """Return a table of a method's constructor arguments, with their defaults and descriptions.

    Args:
        arguments: One element, the method's registry name or `module:Class` path.

    Raises:
        InputError: The `Args:` section of the class docstring lacks a constructor argument.
    """
    if len(arguments) != 1:
        raise InputError(f"a hyperparameters block takes one method name, got {list(arguments)}")
    method_class = get_method_class(arguments[0])
    parameters = [
        parameter
        for parameter in inspect.signature(method_class).parameters.values()
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    ]
    if not parameters:
        return "This method has no hyperparameters."
    descriptions = _parse_args_section(inspect.getdoc(method_class) or "")
    if missing_names := [parameter.name for parameter in parameters if not descriptions.get(parameter.name)]:
        raise InputError(
            f"the Args section of {method_class.__name__}'s docstring does not describe {', '.join(missing_names)}"
        )
    rows = [
        [f"`{parameter.name}`", _format_default(parameter), descriptions[parameter.name]] for parameter in parameters
    ]
    return _format_table(["Name", "Default", "Description"], rows)


def format_commands(arguments: Sequence[str]) -> str:
    """Return a table of the global options, then a section with the usage and the options of each command.

    Args:
        arguments: Must be empty.
    """
    if arguments:
        raise InputError(f"a commands block takes no arguments, got {list(arguments)}")
    root_parser = create_parser()
    global_actions = [action for action in root_parser._actions if action.option_strings]
    sections = [_format_actions(global_actions)]
    for name, parser in iterate_commands(root_parser):
        actions = [action for action in parser._actions if GLOBAL_OPTIONS.isdisjoint(action.option_strings)]
        required_arguments = [_format_invocation(action) for action in actions if action.required]
        sections += [
            f"### `{name}`",
            f"{_capitalize(parser.description or '')}.",
            f"```sh\n{' '.join([name, *required_arguments, '[OPTIONS]'])}\n```",
            _format_actions(actions),
        ]
    return "\n\n".join(sections)


def _parse_args_section(docstring: str) -> dict[str, str]:
    """Return the description of each argument in a dedented Google-style docstring, on one line."""
    section = ARGS_SECTION_PATTERN.search(docstring)
    if section is None:
        return {}
    return {name: " ".join(description.split()) for name, description in ARGS_ENTRY_PATTERN.findall(section[1])}


def _format_default(parameter: inspect.Parameter) -> str:
    """Format the default as `--set` and suite files accept it."""
    if parameter.default is parameter.empty:
        return "required"
    if isinstance(parameter.default, str) and parameter.default:
        return f"`{parameter.default}`"
    return f"`{json.dumps(parameter.default, default=str)}`"


def _format_actions(actions: Sequence[argparse.Action]) -> str:
    rows = [[f"`{_format_invocation(action)}`", _capitalize(action.help or "")] for action in actions]
    return _format_table(["Argument", "Description"], rows)


def _format_invocation(action: argparse.Action) -> str:
    """Return the argument as it is typed, such as `--seeds N ...`."""
    words = list(action.option_strings[-1:])
    if action.nargs != 0:
        words.append("|".join(action.choices) if action.choices else str(action.metavar))
    if action.nargs == "+":
        words.append("...")
    return " ".join(words)


def _capitalize(text: str) -> str:
    return text[:1].upper() + text[1:]


def _format_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Format cells that are already Markdown."""
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines)
