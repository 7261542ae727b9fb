"""The `trainer:` options of a suite's row, and the Trainer arguments that they stand for."""

import inspect
import pkgutil
from pathlib import Path
from typing import Annotated, Any, Literal

import pytorch_lightning as pl
from pydantic import BaseModel, ConfigDict, Field, JsonValue, StrictBool, StrictInt, ValidationError
from pytorch_lightning.callbacks import ModelCheckpoint
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from vadbench.errors import InputError

# Beside the first CSV log, so that it is kept with the run. A resumed ModelCheckpoint needs an unchanged directory.
CHECKPOINT_DIRECTORY = "version_0/checkpoints"

Count = Annotated[StrictInt, Field(ge=0)]
PositiveCount = Annotated[StrictInt, Field(ge=1)]
Limit = Annotated[StrictInt, Field(ge=-1)]  # -1 means no limit
Fraction = Annotated[float, Field(ge=0, le=1, strict=True)]


class _CallbackOptions(BaseModel):
    """A callback in the form of LightningCLI. The name of one of Lightning's own callbacks needs no module."""

    model_config = ConfigDict(extra="forbid")

    class_path: str
    init_args: dict[str, JsonValue] = {}


class TrainerOptions(BaseModel):
    """The Trainer arguments that a row may set. None stands for Lightning's default."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    max_epochs: Limit | None = None
    min_epochs: Count | None = None
    max_steps: Limit | None = None
    min_steps: Count | None = None
    limit_train_batches: Count | Fraction | None = None
    limit_val_batches: Count | Fraction | None = None
    val_check_interval: PositiveCount | Annotated[Fraction, Field(gt=0)] | None = None
    check_val_every_n_epoch: PositiveCount | None = None
    num_sanity_val_steps: Limit | None = None
    log_every_n_steps: PositiveCount | None = None
    precision: Literal["32-true", "bf16-mixed", "16-mixed", "32", 32] | None = None
    accumulate_grad_batches: PositiveCount | None = None
    gradient_clip_val: Annotated[float, Field(ge=0)] | None = None
    gradient_clip_algorithm: Literal["norm", "value"] | None = None
    sync_batchnorm: StrictBool | None = None
    detect_anomaly: StrictBool | None = None
    callbacks: list[_CallbackOptions] | None = None


def validate_trainer_options(options: dict[str, Any]) -> dict[str, Any]:
    """Return `options` as JSON values, without those that are None.

    Raises:
        InputError: An option is unknown, is set by the runner, or has an invalid value.
    """
    for name in options.keys() - TrainerOptions.model_fields.keys():
        is_trainer_argument = name in inspect.signature(pl.Trainer).parameters
        problem = "is set by vadbench and cannot be changed" if is_trainer_argument else "is not a Trainer argument"
        raise InputError(f"trainer.{name} {problem}; the options are {', '.join(TrainerOptions.model_fields)}")
    try:
        parsed_options = TrainerOptions.model_validate(options)
    except ValidationError as error:
        name = str(error.errors()[0]["loc"][0])
        messages = dict.fromkeys(details["msg"] for details in error.errors() if details["loc"][0] == name)
        raise InputError(f"trainer.{name}={options[name]!r} is invalid: {'; '.join(messages)}") from error
    json_options = {name: value for name, value in parsed_options.model_dump(mode="json").items() if value is not None}
    callbacks = create_trainer_arguments(json_options, Path())["callbacks"]
    has_no_limit = json_options.get("max_epochs") == -1 and json_options.get("max_steps", -1) == -1
    if has_no_limit and not callbacks:
        raise InputError("trainer.max_epochs=-1 would never end: add trainer.max_steps or an EarlyStopping callback")
    return json_options


def has_training_limit(options: dict[str, Any]) -> bool:
    """Return True if `options` say how long to train."""
    return "max_epochs" in options or options.get("max_steps", -1) != -1


def create_trainer_arguments(options: dict[str, Any], output_directory: Path) -> dict[str, Any]:
    """Return the Trainer arguments of validated `options`, with new `callbacks`. Without a limit, one epoch is run."""
    default_arguments = {} if has_training_limit(options) else {"max_epochs": max(options.get("min_epochs", 1), 1)}
    callbacks = [_create_callback(output_directory, **callback) for callback in options.get("callbacks", [])]
    return default_arguments | options | {"callbacks": callbacks}


def _create_callback(output_directory: Path, class_path: str, init_args: dict[str, Any]) -> pl.Callback:
    is_qualified = "." in class_path or ":" in class_path
    if class_path.startswith("lightning.pytorch."):
        raise InputError(f"trainer.callbacks: write pytorch_lightning instead of lightning.pytorch in {class_path}")
    try:
        callback_class = pkgutil.resolve_name(
            class_path if is_qualified else f"pytorch_lightning.callbacks:{class_path}"
        )
    except (AttributeError, ImportError, ValueError) as error:
        raise InputError(f"trainer.callbacks: cannot import {class_path}: {error}") from error
    if not (isinstance(callback_class, type) and issubclass(callback_class, pl.Callback)):
        raise InputError(f"trainer.callbacks: {class_path} is not a subclass of pytorch_lightning.Callback")
    if issubclass(callback_class, ModelCheckpoint):
        if "dirpath" in init_args:
            raise InputError(f"trainer.callbacks: the dirpath of {class_path} is set by vadbench for each run")
        init_args = init_args | {"dirpath": output_directory / CHECKPOINT_DIRECTORY}
    try:
        return callback_class(**init_args)
    except (MisconfigurationException, TypeError, ValueError) as error:
        raise InputError(f"trainer.callbacks: invalid init_args of {class_path}: {error}") from error
