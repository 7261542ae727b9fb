"""`bench --checkpoint`: jobs that score a model which was trained elsewhere, instead of training one."""

import hashlib
import inspect
import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytorch_lightning as pl

from vadbench.benchmarks.camera.model import CAMERA_KEY
from vadbench.benchmarks.checkpoints import load_method_checkpoint, read_checkpoint, save_checkpoint
from vadbench.benchmarks.job_options import WORKER_COUNT_OPTION, find_changed_options, resolve_options
from vadbench.benchmarks.jobs import ImportedCheckpoint, Job
from vadbench.benchmarks.overrides import format_row_name, parse_override, split_target
from vadbench.benchmarks.settings import list_setting_names
from vadbench.benchmarks.suites import Suite
from vadbench.datamodules.clip_options import ClipOptions, read_clip_options
from vadbench.datamodules.modules import AnomalyDataModule
from vadbench.datamodules.registry import get_dataset
from vadbench.errors import InputError
from vadbench.leaderboard.records import DATA_PREFIX, TRAINER_PREFIX, qualify_options
from vadbench.lightning_modules.base import Method
from vadbench.lightning_modules.method import AnomalyMethod
from vadbench.lightning_modules.migrations import get_format_version, get_stored_method_name, migrate_checkpoint
from vadbench.lightning_modules.registry import METHODS, get_method_class
from vadbench.migrations import FORMAT_VERSION

SHOWN_DIGEST_LENGTH = 8  # characters in the row's name
CLASSIFIER_REFUSAL = (
    "--checkpoint cannot evaluate a classifier: Kappa is pooled over folds that each need a model trained without "
    "their test videos, and a checkpoint does not prove which videos it was trained on. Train the folds with "
    "vadbench bench, or enter your own predictions with vadbench grade --enter"
)
logger = logging.getLogger("vadbench")


def create_checkpoint_jobs(
    suite: Suite, checkpoint_path: Path, method_names: Sequence[str] | None, overrides: Sequence[str]
) -> list[Job]:
    """Return one job for each anomaly dataset of `suite`. Every error is raised here, before anything is scored.

    An option comes from `overrides`, else from the checkpoint, else from the suite's row of a plain module.

    Args:
        suite: The suite, with the selected datasets and all of its rows.
        checkpoint_path: The checkpoint file.
        method_names: The value of `--methods`, which a built-in method's checkpoint does not need.
        overrides: The values of `--set`.
    """
    imported_checkpoint = ImportedCheckpoint(checkpoint_path.absolute(), _compute_file_digest(checkpoint_path))
    checkpoint = read_checkpoint(checkpoint_path)
    if CAMERA_KEY in checkpoint:
        raise InputError(
            f"{checkpoint_path} is a camera model, which includes preprocessing that bench does not apply; "
            "evaluate it with vadbench score --labels"
        )
    row = _select_row(checkpoint, checkpoint_path, method_names)
    recipe = suite.rows.get(row)
    method_name = (recipe.method if recipe else None) or row
    module_class = get_method_class(method_name)
    stored_values = _read_options(checkpoint, checkpoint_path, method_name)
    override_values = _parse_overrides(overrides, row, method_name)
    required_datasets = [get_dataset(name).name for name in suite.datasets]
    jobs = []
    for dataset in dict.fromkeys([*required_datasets, *(get_dataset(name).name for name in suite.optional_datasets)]):
        if get_dataset(dataset).task != "anomaly":
            continue
        values = stored_values
        if recipe and not issubclass(module_class, Method):
            values = _remove_training_options(recipe.get_options(dataset, None)) | stored_values
        if not issubclass(module_class, Method) and f"{DATA_PREFIX}clip_length" not in values | override_values:
            raise InputError(
                f"{checkpoint_path} was not saved with a DataModule of vadbench, so it does not say which clips "
                "the module takes. Add --set data.clip_length=N, and data.image_size=[HEIGHT,WIDTH] and "
                "data.channels=N unless those are the dataset's own"
            )
        job = _create_job(row, method_name, values, override_values, imported_checkpoint)
        is_optional = dataset not in required_datasets
        jobs.append(
            replace(job, suite=suite.name, suite_file=suite.file, dataset=dataset, is_dataset_optional=is_optional)
        )
    if not jobs:
        raise InputError(CLASSIFIER_REFUSAL)
    return jobs


def copy_imported_checkpoint(job: Job, target_path: Path) -> None:
    """Write the job's checkpoint to `target_path`, in the current format and with the job's options."""
    assert job.checkpoint is not None
    checkpoint = read_checkpoint(job.checkpoint.path)
    if _compute_file_digest(job.checkpoint.path) != job.checkpoint.digest:
        raise InputError(f"{job.checkpoint.path} has changed since the command started; run it again")
    if not issubclass(job.method_class, Method):
        for state in checkpoint.values():
            if isinstance(state, dict) and state.keys() == ClipOptions.model_fields.keys():
                state.update(job.data_options.model_dump(mode="json"))
        if read_clip_options(checkpoint) is None:
            checkpoint[AnomalyDataModule.__qualname__] = job.data_options.model_dump(mode="json")
    elif get_format_version(checkpoint) < FORMAT_VERSION:
        checkpoint = migrate_checkpoint(checkpoint, job.method_class)
    checkpoint["hyper_parameters"] = checkpoint.get("hyper_parameters", {}) | job.settings
    save_checkpoint(checkpoint, target_path)


def _compute_file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _select_row(checkpoint: dict[str, Any], checkpoint_path: Path, method_names: Sequence[str] | None) -> str:
    """Return the one name of `--methods`, or else the built-in method that the checkpoint names."""
    if method_names and len(method_names) > 1:
        raise InputError(f"--checkpoint holds one model, so --methods takes one name, got {' '.join(method_names)}")
    if method_names:
        return method_names[0]
    if "vadbench" in checkpoint and (stored_name := get_stored_method_name(checkpoint)) in METHODS:
        return stored_name
    raise InputError(f"{checkpoint_path} does not hold a built-in method; name its class with --methods my_file:Class")


def _read_options(checkpoint: dict[str, Any], checkpoint_path: Path, method_name: str) -> dict[str, Any]:
    """Return the settings and clip options that the checkpoint stores, by qualified name."""
    module_class = get_method_class(method_name)
    data_options = {}
    if issubclass(module_class, Method):
        hyperparameters = load_method_checkpoint(checkpoint_path, method_name)[0].hparams
    else:
        hyperparameters = checkpoint.get("hyper_parameters", {})
        if clip_options := read_clip_options(checkpoint):
            data_options = clip_options.model_dump(mode="json", exclude={WORKER_COUNT_OPTION})
        _reject_variadic_hyperparameters(module_class, hyperparameters)
    settings = {name: hyperparameters[name] for name in list_setting_names(module_class) if name in hyperparameters}
    return qualify_options(settings, data_options, {})


def _reject_variadic_hyperparameters(module_class: type[pl.LightningModule], hyperparameters: dict[str, Any]) -> None:
    """Raise `InputError` for values that `**kwargs` received in training, since a job passes only its settings."""
    parameters = inspect.signature(module_class).parameters
    names = sorted(name for name in hyperparameters if name not in parameters and not name.startswith("_"))
    if names and any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        raise InputError(
            f"the checkpoint has the hyperparameters {', '.join(names)}: declare them as named arguments of "
            f"{module_class.__name__}.__init__, because **kwargs are not settings"
        )


def _parse_overrides(overrides: Sequence[str], row: str, method_name: str) -> dict[str, Any]:
    """Return the values of `--set` by qualified name. One that only training would use raises `InputError`."""
    module_class = get_method_class(method_name)
    values = {}
    for override in overrides:
        target, value = parse_override("--set", override)
        scope, name = split_target(target)
        if scope.lower() not in ("", row.lower(), method_name.lower()):
            raise InputError(f"--set {override}: the only row is {row}")
        is_training_setting = (
            issubclass(module_class, Method)
            and name in list_setting_names(module_class)
            and name not in module_class.scoring_settings
        )
        if is_training_setting or _is_training_option(name):
            raise InputError(f"--set {override}: {name} affects training, and --checkpoint trains nothing")
        values[name] = value
    return values


def _is_training_option(name: str) -> bool:
    return name.startswith(TRAINER_PREFIX) or name == f"{DATA_PREFIX}val_fraction"


def _remove_training_options(values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if not _is_training_option(name)}


def _create_job(
    row: str, method_name: str, values: dict[str, Any], override_values: dict[str, Any], checkpoint: ImportedCheckpoint
) -> Job:
    """Return a job outside any suite and dataset, named for the digest and for what `override_values` change."""
    job = Job.from_method(method_name, values | override_values)
    if job.task != "anomaly":
        raise InputError(CLASSIFIER_REFUSAL)
    try:
        method = job.load_method(checkpoint.path, AnomalyMethod)
    except (KeyError, RuntimeError) as error:
        raise InputError(
            f"{checkpoint.path} does not load as {method_name}: {error}\n"
            "If the constructor does not call save_hyperparameters(), give its arguments with --set NAME=VALUE"
        ) from error
    if missing_names := job.settings.keys() - values.keys() - override_values.keys():
        logger.warning("%s does not store %s, so the defaults apply", checkpoint.path, ", ".join(sorted(missing_names)))
    options = resolve_options(job.method_class, values | override_values)
    changed_names = find_changed_options(job.method_class, values, values | override_values)
    shown_values = {name: options.get_value(name) for name in changed_names}
    row_name = format_row_name(f"{row}@{checkpoint.digest[:SHOWN_DIGEST_LENGTH]}", shown_values)
    # The class's default Trainer options did not train this checkpoint.
    return replace(job, row=row_name, imports_boxes=method.imports_boxes, checkpoint=checkpoint, trainer_options={})
