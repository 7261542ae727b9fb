"""Parsing of hand-written YAML."""

import re
from typing import Any

import yaml

from vadbench.datamodules.formats.text import decode_text
from vadbench.errors import InputError

MAX_NODE_COUNT = 100_000  # with every alias expanded
NUMBER_TAGS = ("tag:yaml.org,2002:int", "tag:yaml.org,2002:float")
# YAML 1.1 reads 010 as octal, which is 8, and 1:30 as base 60, which is 90.
NON_DECIMAL_PATTERN = re.compile(r"[-+]?0+[1-7][0-7]+|.*:.*")


def read_yaml(content: str | bytes, origin: str) -> Any:
    """Parse one YAML document. `origin` names it in an error message."""
    text = decode_text(content, origin) if isinstance(content, bytes) else content
    try:
        if root := yaml.compose(text, yaml.SafeLoader):
            _validate_nodes(root)
        return yaml.safe_load(text)
    except RecursionError as error:
        raise InputError(f"{origin} is nested too deeply") from error
    except Exception as error:  # PyYAML raises many exception types for an invalid date, number or tag
        raise InputError(f"{origin} is not valid YAML: {error}{_describe_invalid_whitespace(text)}") from error


def _describe_invalid_whitespace(text: str) -> str:
    """Return a line that names the first tab or no-break space, which looks like a space in an editor, or ""."""
    match = re.search("[\t\N{NO-BREAK SPACE}]", text)
    if match is None:
        return ""
    line_number = text.count("\n", 0, match.start()) + 1
    character_name = "tab" if match[0] == "\t" else "no-break space"
    return f"\nLine {line_number} has a {character_name}; use ordinary spaces"


def _validate_nodes(root: yaml.Node) -> None:
    """Reject what PyYAML would silently misread, and documents whose aliases expand without bound."""
    nodes = [root]
    for node in nodes:
        if isinstance(node, yaml.SequenceNode):
            nodes += node.value
        elif isinstance(node, yaml.MappingNode):
            _validate_keys(node)
            nodes += [value for _, value in node.value]
        elif node.tag in NUMBER_TAGS and NON_DECIMAL_PATTERN.fullmatch(node.value):
            problem = f"{node.value} is ambiguous: write a decimal number without leading zeros, or quote it"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)
        if len(nodes) > MAX_NODE_COUNT:
            raise yaml.YAMLError(f"it has more values than the limit of {MAX_NODE_COUNT:,}")


def _validate_keys(mapping: yaml.MappingNode) -> None:
    """Reject a duplicate key, which would replace the earlier row or setting."""
    names = set()
    for key, _ in mapping.value:
        if not isinstance(key, yaml.ScalarNode):
            raise yaml.MarkedYAMLError(problem="a key must be a name", problem_mark=key.start_mark)
        if key.value in names:
            raise yaml.MarkedYAMLError(problem=f"{key.value!r} is given twice", problem_mark=key.start_mark)
        names.add(key.value)
