"""Sweeps: the grids that `--sweep` and a row's `sweep:` key define."""

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

from vadbench.benchmarks.job_options import WORKER_COUNT_OPTION
from vadbench.benchmarks.overrides import find_target_rows, parse_override
from vadbench.benchmarks.suites import Recipe, Suite
from vadbench.datamodules.formats.yaml import read_yaml
from vadbench.errors import InputError
from vadbench.leaderboard.records import DATA_PREFIX

MAX_GRID_POINT_COUNT = 500  # over all rows of a suite
THOUSANDS_SEPARATOR_PATTERN = re.compile(r"\d,0\d\d(?![\w.])")


def parse_sweep(text: str) -> tuple[str, list[Any]]:
    """Parse `NAME=A,B`, where the values are the elements of a YAML flow sequence."""
    target, _, values_text = (part.strip() for part in text.partition("="))
    if not (target and values_text):
        raise InputError(f"--sweep takes NAME=A,B without spaces, not {text!r}")
    if THOUSANDS_SEPARATOR_PATTERN.search(values_text):
        raise InputError(f"--sweep {text}: a comma separates values, so write numbers without thousands separators")
    values = read_yaml(f"[{values_text}]", f"--sweep {text}")
    if not (isinstance(values, list) and values):
        raise InputError(f"--sweep takes NAME=A,B, not {text!r}")
    return target, values


def apply_sweeps(suite: Suite, sweeps: Sequence[str], overrides: Sequence[str] = ()) -> Suite:
    """Add each `[ROW.]NAME=A,B` to the grid of the rows that take the option. It replaces the suite's values.

    Args:
        suite: The suite, after `apply_overrides`.
        sweeps: The arguments of `--sweep`.
        overrides: The arguments of `--set`, which must not name a swept option of the same row.
    """
    rows = dict(suite.rows)
    arguments_by_option: dict[tuple[str, str], str] = {}
    for override in overrides:
        argument = f"--set {override}"
        name, matching_rows = find_target_rows(rows, parse_override("--set", override)[0], argument)
        arguments_by_option |= {(row, name): argument for row in matching_rows}
    for sweep in sweeps:
        argument = f"--sweep {sweep}"
        target, values = parse_sweep(sweep)
        name, matching_rows = find_target_rows(rows, target, argument)
        for row in matching_rows:
            if previous_argument := arguments_by_option.get((row, name)):
                raise InputError(f"{previous_argument} and {argument} both set {name} of {row}; give only one of them")
            arguments_by_option[row, name] = argument
            rows[row] = rows[row].model_copy(update={"sweep": rows[row].sweep | {name: values}})
    return suite.model_copy(update={"rows": rows})


def validate_grids(suite: Suite) -> None:
    """Raise `InputError` if the grids of `suite` are too large or vary the worker count. No grid is expanded."""
    grids = {row: recipe.sweep for row, recipe in suite.rows.items() if recipe.sweep}
    for row, grid in grids.items():
        if (name := DATA_PREFIX + WORKER_COUNT_OPTION) in grid:
            raise InputError(f"{row}: {name} changes no result, so it cannot be swept; use --set {name}=N")
    point_count = sum(math.prod(map(len, grid.values())) for grid in grids.values())
    if point_count > MAX_GRID_POINT_COUNT:
        sizes = "".join(
            f"\n  {row}: {' x '.join(f'{len(values)} {name}' for name, values in grid.items())}"
            for row, grid in grids.items()
        )
        raise InputError(
            f"the sweep has {point_count:,} grid points, more than the limit of {MAX_GRID_POINT_COUNT}; "
            f"give fewer values, or select rows with --methods{sizes}"
        )


def iterate_grid_points(recipe: Recipe) -> Iterator[tuple[dict[str, Any], Recipe]]:
    """Yield the swept values and the recipe of each grid point. A recipe without a sweep has one point."""
    for values in itertools.product(*recipe.sweep.values()):
        point = dict(zip(recipe.sweep, values, strict=True))
        point_recipe = recipe
        for name, value in point.items():
            point_recipe = point_recipe.with_option(name, value)
        yield point, point_recipe
