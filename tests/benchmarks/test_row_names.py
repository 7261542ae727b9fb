"""The names of rows whose settings `--set` has changed."""

import re

import pytest

from vadbench.benchmarks.jobs import expand_suite
from vadbench.benchmarks.overrides import apply_overrides, format_row_name
from vadbench.benchmarks.suites import load_suite
from vadbench.leaderboard.run_directory import format_row_directory_name

SETTING_VALUES = [
    None,
    "null",
    1,
    "1",
    True,
    [1, 2],
    {"a": "b"},
    "../../up",
    "a\nb\0",
    "门" * 500,
    "x" * 500,
    "x" * 501,
]


def expand_with_overrides(method, *overrides):
    return expand_suite(apply_overrides(load_suite("cpu").apply_selection([method], ["ucsd-ped2"], [0]), overrides))


@pytest.mark.parametrize(
    ("method", "overrides", "expected_rows"),
    [
        (
            "coding-length",
            ["atoms=64"],
            ["coding-length (atoms=64)", "coding-length-prior (atoms=64)", "coding-length-from-nothing (atoms=64)"],
        ),
        (
            "coding-length",
            ["warm_up_steps=50"],
            ["coding-length (warm_up_steps=50)", "coding-length-prior (warm_up_steps=50)"],
        ),
        (
            "coding-length",
            ["warm_up_steps=0"],
            ["coding-length (warm_up_steps=0)", "coding-length-prior (warm_up_steps=0)", "coding-length-from-nothing"],
        ),
        ("coding-length-prior", ["prior_weight=3"], ["coding-length (prior_weight=3)"]),
        ("coding-length-from-nothing", ["warm_up_steps=50"], ["coding-length (warm_up_steps=50)"]),
        ("annealing-vrnn", ["steps=3", "height=64"], ["annealing-vrnn (height=64, steps=3)"]),
        ("annealing-vrnn", ["height=64", "steps=9", "steps='3'"], ["annealing-vrnn (height=64, steps=3)"]),
        ("sp-mlmegan-flow-score", ["flow_weight=0"], ["sp-mlmegan"]),
    ],
)
def test_row_name_shows_the_changed_values(method, overrides, expected_rows):
    assert [job.row for job in expand_with_overrides(method, *overrides)] == expected_rows


def test_override_with_the_recipes_value_changes_no_job():
    assert expand_with_overrides("coding-length", "atoms=32") == expand_with_overrides("coding-length")


@pytest.mark.parametrize("value", SETTING_VALUES, ids=range(len(SETTING_VALUES)))
def test_directory_name_is_portable_and_bounded(value):
    row = format_row_name("my:Method", {f"setting_{index}": value for index in range(20)})
    assert re.fullmatch(r"[\w.=+-]{1,140}", format_row_directory_name(row), re.ASCII)


def test_different_values_give_different_row_names():
    assert len({format_row_name("method", {"setting": value}) for value in SETTING_VALUES}) == len(SETTING_VALUES)
