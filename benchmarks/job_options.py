"""A job's options by qualified name: `NAME` is a setting, `data.NAME` a clip option, `trainer.NAME` a Trainer's."""

import inspect
from typing import Any, NamedTuple

import pytorch_lightning as pl

from vadbench.benchmarks.settings import find_changed_settings, normalize_value, resolve_settings
from vadbench.benchmarks.trainer_options import validate_trainer_options
from vadbench.datamodules.clip_options import ClipOptions
from vadbench.errors import InvalidValueError
from vadbench.leaderboard.records import DATA_PREFIX, TRAINER_PREFIX, qualify_options
from vadbench.lightning_modules.base import Method

WORKER_COUNT_OPTION = "num_workers"  # it changes no result, so it is in no row name, digest or record
TRAINING_LIMITS = ("trainer.max_epochs", "trainer.max_steps")
# The settings with which a `Method`, which samples its own batches, controls what each clip option controls.
EQUIVALENT_SETTINGS = {
    "clip_length": ("clip_length", "window", "window_seconds"),
    "image_size": ("image_size", "height"),
    "batch_size": ("batch_size",),
    "channels": ("channels",),
}


class JobOptions(NamedTuple):
    """Validated options, with their defaults."""

    settings: dict[str, Any]
    data_options: ClipOptions
    trainer_options: dict[str, Any]

    def get_value(self, name: str) -> Any:
        """Return the JSON value of the option with this qualified name, or None for an absent Trainer option."""
        return qualify_options(self.settings, self.data_options.model_dump(mode="json"), self.trainer_options).get(name)


def resolve_options(module_class: type[pl.LightningModule], values: dict[str, Any]) -> JobOptions:
    """Validate `values`, by qualified name. An option that `module_class` would ignore raises `InvalidValueError`."""
    values = _add_default_options(module_class, values)
    options = JobOptions(
        resolve_settings(module_class, _select_settings(values)),
        _validate_data_options(_select_section(values, DATA_PREFIX)),
        validate_trainer_options(_select_section(values, TRAINER_PREFIX)),
    )
    for name in values:
        if reason := explain_ignored_option(module_class, name):
            raise InvalidValueError(f"{name} would have no effect, because {reason}")
    return options


def _add_default_options(module_class: type[pl.LightningModule], values: dict[str, Any]) -> dict[str, Any]:
    """Complete `values` with the class's `default_options`. A training limit in `values` replaces the default one."""
    default_options: dict[str, Any] = getattr(module_class, "default_options", {})
    if any(values.get(name) is not None for name in TRAINING_LIMITS):
        default_options = {name: value for name, value in default_options.items() if name not in TRAINING_LIMITS}
    return default_options | values


def _validate_data_options(values: dict[str, Any]) -> ClipOptions:
    """Return the clip options with these unqualified `values`, or raise `InvalidValueError`."""
    if unknown_names := values.keys() - ClipOptions.model_fields.keys():
        valid_names = ", ".join(DATA_PREFIX + name for name in ClipOptions.model_fields)
        raise InvalidValueError(f"unknown option '{DATA_PREFIX}{min(unknown_names)}'; there are: {valid_names}")
    if not isinstance(image_size := values.get("image_size"), list | tuple | None):
        raise InvalidValueError(f"{DATA_PREFIX}image_size must be written as [HEIGHT,WIDTH], got {image_size!r}")
    return ClipOptions.from_arguments(**values)


def is_setting_name(name: str) -> bool:
    return not name.startswith((DATA_PREFIX, TRAINER_PREFIX))


def explain_ignored_option(module_class: type[pl.LightningModule], name: str) -> str | None:
    """Return why the `data.*` or `trainer.*` option `name` has no effect on `module_class`, or None if it has one."""
    if is_setting_name(name):
        return None
    has_training_steps = any(_overrides_hook(module_class, hook) for hook in ("training_batches", "training_step"))
    if name.startswith(TRAINER_PREFIX):
        return None if has_training_steps else "the method has no training steps"
    option = name.removeprefix(DATA_PREFIX)
    if option == "val_fraction" and not (has_training_steps or _overrides_hook(module_class, "calibrate")):
        return "the method does not use the training videos"
    if option not in EQUIVALENT_SETTINGS or not issubclass(module_class, Method):
        return None
    parameters = inspect.signature(module_class).parameters
    if setting_names := [setting for setting in EQUIVALENT_SETTINGS[option] if setting in parameters]:
        return f"the method does not use the clip loader; use its setting {' or '.join(setting_names)} instead"
    return f"the method does not use the clip loader; its settings are: {', '.join(parameters) or 'none'}"


def select_recorded_data_options(module_class: type[pl.LightningModule], options: ClipOptions) -> dict[str, Any]:
    """Return the clip options that determine the result, as JSON values. A `Method` has none by default."""
    return options.model_dump(
        mode="json", exclude={WORKER_COUNT_OPTION}, exclude_defaults=issubclass(module_class, Method)
    )


def find_changed_options(
    module_class: type[pl.LightningModule], first: dict[str, Any], second: dict[str, Any]
) -> set[str]:
    """Return the qualified names of the options that change the result and differ. Neither has to be valid."""
    trainer_names = {name for name in first | second if name.startswith(TRAINER_PREFIX)}
    first = _add_default_options(module_class, first)
    second = _add_default_options(module_class, second)
    changed_names = find_changed_settings(module_class, first, second)
    for option, field in ClipOptions.model_fields.items():
        name = DATA_PREFIX + option
        first_value, second_value = (
            normalize_value(field, values.get(name, field.default)) for values in (first, second)
        )
        if option != WORKER_COUNT_OPTION and first_value != second_value:
            changed_names.add(name)
    # `limit_train_batches` distinguishes the count 1 from the fraction 1.0.
    return changed_names | {name for name in trainer_names if repr(first.get(name)) != repr(second.get(name))}


def _overrides_hook(module_class: type[pl.LightningModule], hook_name: str) -> bool:
    base_class = Method if issubclass(module_class, Method) else pl.LightningModule
    return getattr(module_class, hook_name, None) is not getattr(base_class, hook_name, None)


def _select_settings(values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if is_setting_name(name)}


def _select_section(values: dict[str, Any], prefix: str) -> dict[str, Any]:
    return {name.removeprefix(prefix): value for name, value in values.items() if name.startswith(prefix)}
