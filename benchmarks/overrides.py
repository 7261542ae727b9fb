"""`--set`: settings from the command line that override a suite's, and the row names that show them."""

import inspect
import json
import re
from collections.abc import Sequence
from typing import Any

import pytorch_lightning as pl

from vadbench.benchmarks.job_options import explain_ignored_option, is_setting_name
from vadbench.benchmarks.suites import Recipe, Suite
from vadbench.datamodules.clip_options import ClipOptions
from vadbench.datamodules.formats.yaml import read_yaml
from vadbench.errors import InputError
from vadbench.leaderboard.records import DATA_PREFIX, TRAINER_PREFIX
from vadbench.leaderboard.run_directory import compute_name_digest
from vadbench.lightning_modules.migrations import reject_renamed_hyperparameters
from vadbench.lightning_modules.registry import get_method_class

MAX_VALUE_LENGTH = 48  # characters of one value in a row's name
# For these, 1 is one batch and 1.0 is all of them.
COUNT_OR_FRACTION_OPTIONS = ("trainer.limit_train_batches", "trainer.limit_val_batches", "trainer.val_check_interval")
UNQUOTED_STRING_PATTERN = re.compile(r"(?!(true|false|null)$)[A-Za-z_/.~][\w./~-]*")


def parse_override(option: str, text: str) -> tuple[str, Any]:
    """Parse `NAME=VALUE`, where the value is YAML. `option` is named in errors."""
    name, _, value = (part.strip() for part in text.partition("="))
    if not (name and value):
        raise InputError(f"{option} takes NAME=VALUE, not {text!r}")
    return name, read_yaml(value, f"{option} {text}")


def apply_overrides(suite: Suite, overrides: Sequence[str]) -> Suite:
    """Apply `NAME=VALUE` to every row that takes the option, and `ROW.NAME=VALUE` to that row or method alone.

    `NAME` is a setting, `data.NAME` or `trainer.NAME`.
    """
    rows = dict(suite.rows)
    for override in overrides:
        target, value = parse_override("--set", override)
        name, matching_rows = find_target_rows(rows, target, f"--set {override}")
        for row in matching_rows:
            rows[row] = rows[row].with_option(name, value)
    return suite.model_copy(update={"rows": rows, "original_rows": suite.original_rows | suite.rows})


def find_target_rows(rows: dict[str, Recipe], target: str, argument: str) -> tuple[str, list[str]]:
    """Return the qualified name in `[ROW.]NAME`, and the rows that take it. `argument` is named in errors."""
    scope, name = split_target(target)
    try:
        return name, _find_rows_with_option(rows, scope, name)
    except InputError as error:
        raise InputError(f"{argument}: {error}") from error


def split_target(target: str) -> tuple[str, str]:
    """Split `[ROW.]NAME` into the row, which may be "" or contain dots, and the option's qualified name."""
    scope, _, name = target.rpartition(".")
    row, _, section = scope.rpartition(".")
    return (scope, name) if is_setting_name(f"{section}.") else (row, f"{section}.{name}")


def _find_rows_with_option(rows: dict[str, Recipe], scope: str, name: str) -> list[str]:
    """Return the rows in `scope` (a row, a method, or "" for all) that take the option, or raise `InputError`."""
    method_classes = {
        row: get_method_class(recipe.method or row)
        for row, recipe in rows.items()
        if scope.lower() in ("", row.lower(), (recipe.method or row).lower())
    }
    subject = f"no row named {scope}" if scope else "no row"
    if not is_setting_name(name):
        reasons = {row: explain_ignored_option(method_class, name) for row, method_class in method_classes.items()}
        if all(reasons.values()):
            details = "".join(f"\n  {row}: {reason}" for row, reason in reasons.items())
            raise InputError(f"{subject} takes the option {name!r}{details}")
        return [row for row, reason in reasons.items() if reason is None]
    matching_rows = [
        row for row, method_class in method_classes.items() if name in inspect.signature(method_class).parameters
    ]
    if matching_rows:
        return matching_rows
    for method_class in method_classes.values():
        reject_renamed_hyperparameters(method_class, [name])
    hint = ""
    if name in ClipOptions.model_fields:
        hint = f"; the clip loader's option is {DATA_PREFIX}{name}"
    elif name in inspect.signature(pl.Trainer).parameters:
        hint = f"; the Trainer's option is {TRAINER_PREFIX}{name}"
    raise InputError(f"{subject} has the setting {name!r}{hint}")


def format_row_name(base_name: str, settings: dict[str, Any]) -> str:
    """Return "lu-2013 (blur=0.5, height=64)" for these JSON values, or `base_name` if there is none."""
    assignments = ", ".join(f"{name}={_format_value(name, value)}" for name, value in sorted(settings.items()))
    return f"{base_name} ({assignments})" if settings else base_name


def _format_value(name: str, value: Any) -> str:
    """Return printable text of bounded length, which differs for different values."""
    if isinstance(value, str) and UNQUOTED_STRING_PATTERN.fullmatch(value):
        text = value
    elif isinstance(value, float) and name not in COUNT_OR_FRACTION_OPTIONS:
        text = repr(value).removesuffix(".0")
    else:
        text = json.dumps(value, separators=(",", ":"), sort_keys=True)
    if len(text) > MAX_VALUE_LENGTH:
        return f"{text[:MAX_VALUE_LENGTH]}...{compute_name_digest(text)}"
    return text
