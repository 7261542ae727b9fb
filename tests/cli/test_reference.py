"""The generated hyperparameter tables and command reference."""

import pytest

from vadbench.benchmarks import reference
from vadbench.errors import InputError


class DocumentedMethod:
    """A method.

    Args:
        size: Height and width,
            in pixels: `a|b`.
        mode: How boxes are found.

        limit (int | None): Maximum count.

    Attributes:
        size: Not an argument.
    """

    def __init__(self, size=(4, 6), mode="motion", limit=None):
        pass


class PartlyDocumentedMethod(DocumentedMethod):
    def __init__(self, mode="motion", steps=1):
        pass


def test_hyperparameter_table_has_defaults_and_descriptions(monkeypatch):
    monkeypatch.setattr(reference, "get_method_class", lambda name: DocumentedMethod)
    assert reference.format_hyperparameters(["name"]).splitlines()[2:] == [
        r"| `size` | `[4, 6]` | Height and width, in pixels: `a\|b`. |",
        "| `mode` | `motion` | How boxes are found. |",
        "| `limit` | `null` | Maximum count. |",
    ]


def test_missing_hyperparameter_description_is_an_error(monkeypatch):
    monkeypatch.setattr(reference, "get_method_class", lambda name: PartlyDocumentedMethod)
    with pytest.raises(InputError, match=r"does not describe steps$"):
        reference.format_hyperparameters(["name"])


def test_method_without_hyperparameters_has_no_table():
    assert reference.format_hyperparameters(["frame-difference"]) == "This method has no hyperparameters."


@pytest.mark.parametrize(
    ("format_block", "arguments"), [(reference.format_hyperparameters, []), (reference.format_commands, ["fit"])]
)
def test_wrong_block_argument_count_is_an_error(format_block, arguments):
    with pytest.raises(InputError, match="block takes"):
        format_block(arguments)


@pytest.mark.parametrize(
    "expected_text",
    [
        "### `vadbench data verify`",
        "vadbench fit VIDEO ... --out MODEL.ckpt [OPTIONS]",
        r"| `--labels masks\|intervals` |",
        "| `--version` |",
    ],
)
def test_command_reference_lists_commands_and_options(expected_text):
    assert expected_text in reference.format_commands([])
