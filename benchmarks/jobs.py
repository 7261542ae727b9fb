"""A suite, validated and expanded into one job for each run."""

import hashlib
import json
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, cast

import pytorch_lightning as pl
import torch

from vadbench.benchmarks.checkpoints import restore_module
from vadbench.benchmarks.job_options import find_changed_options, resolve_options, select_recorded_data_options
from vadbench.benchmarks.overrides import format_row_name
from vadbench.benchmarks.settings import build_module
from vadbench.benchmarks.suites import BUILT_IN_SUITES, CUSTOM_PREFIX, Recipe, Suite
from vadbench.benchmarks.sweeps import iterate_grid_points, validate_grids
from vadbench.datamodules.clip_options import ClipOptions, read_clip_options
from vadbench.datamodules.crowd_module import CrowdDataModule
from vadbench.datamodules.datasets.crowd_splits import CrowdProtocol
from vadbench.datamodules.registry import get_dataset
from vadbench.datamodules.types import Task
from vadbench.errors import InputError, InvalidValueError
from vadbench.leaderboard.records import SweepMetadata, qualify_options
from vadbench.lightning_modules import code_identity
from vadbench.lightning_modules.base import Method
from vadbench.lightning_modules.classifier import Classifier
from vadbench.lightning_modules.execution import select_device
from vadbench.lightning_modules.file_identity import get_file_identity
from vadbench.lightning_modules.method import AnomalyMethod
from vadbench.lightning_modules.registry import CLASSIFIER_VARIANTS, get_method_class
from vadbench.lightning_modules.sliding_window import create_stream_method, detect_task

DIGEST_LENGTH = 16
logger = logging.getLogger("vadbench")


class ImportedCheckpoint(NamedTuple):
    """The file of a model that was trained elsewhere."""

    path: Path
    digest: str  # SHA-256


@dataclass(frozen=True)
class Job:
    """One run to execute: a row of a suite, on one dataset, under one protocol, with one seed."""

    suite: str
    dataset: str  # a registered name, or the path of a labeled directory
    row: str  # with the values that --set has changed, and those of its grid point
    seed: int
    method: str
    settings: dict[str, Any]  # every constructor argument, as JSON values
    imports_boxes: bool
    protocol: CrowdProtocol | None = None  # of a classifier; an anomaly method's scores serve every protocol
    is_dataset_optional: bool = False  # whether it is skipped if its dataset is missing or incomplete
    process_count: int = 1  # of DDP
    use_localization: bool = True  # whether localization is evaluated
    suite_file: Path | None = None  # None for a built-in suite
    is_overridden: bool = False  # whether --set or a sweep has changed its options
    data_options: ClipOptions = field(default_factory=ClipOptions)
    trainer_options: dict[str, Any] = field(default_factory=dict)  # Trainer arguments, as JSON values
    task: Task = "anomaly"
    checkpoint: ImportedCheckpoint | None = None  # scored instead of a model that the job trains
    sweep: SweepMetadata | None = None

    @staticmethod
    def from_method(method: str, values: dict[str, Any]) -> "Job":
        """Return a job for `method` outside any suite and dataset.

        Args:
            method: A registry name or a `module:Class` path.
            values: Settings, `data.*` and `trainer.*` options, by qualified name.
        """
        with prefix_errors(method):
            options = resolve_options(get_method_class(method), values)
            job = Job(suite="", dataset="", row=method, seed=0, method=method, imports_boxes=False, **options._asdict())
            task = _detect_task(job.build_module(), job.data_options) or "anomaly"
        return replace(job, task=task)

    def __str__(self) -> str:
        protocol = f" under {self.protocol}" if self.protocol else ""
        return f"{self.row} on {self.dataset}{protocol}, seed {self.seed}"

    @property
    def method_class(self) -> type[pl.LightningModule]:
        """A subclass of `Method`, or a plain LightningModule."""
        return get_method_class(self.method)

    @property
    def uses_gpu(self) -> bool:
        return self.method_class.uses_gpu if issubclass(self.method_class, Method) else True

    @property
    def scoring_settings(self) -> tuple[str, ...]:
        """The names of the settings that do not affect training."""
        return self.method_class.scoring_settings if issubclass(self.method_class, Method) else ()

    @property
    def recorded_data_options(self) -> dict[str, Any]:
        return select_recorded_data_options(self.method_class, self.data_options)

    @property
    def recorded_options(self) -> dict[str, Any]:
        """The value of `RunRecord.options` for this job."""
        return qualify_options(self.settings, self.recorded_data_options, self.trainer_options)

    @property
    def record_fields(self) -> dict[str, Any]:
        names = "suite", "row", "method", "settings", "trainer_options", "seed", "sweep"
        return {name: getattr(self, name) for name in names} | {
            "data_options": self.recorded_data_options,
            "checkpoint_digest": self.checkpoint.digest if self.checkpoint else None,
        }

    def select_device(self) -> torch.device:
        """Return the device on which the job trains and scores."""
        return self.method_class.select_device() if issubclass(self.method_class, Method) else select_device()

    def build_module(self) -> pl.LightningModule:
        """Return a new, untrained LightningModule with the job's settings."""
        return build_module(self.method_class, self.settings)

    def build_method(self) -> Method:
        """Return the stream method of a new, untrained module: a plain module in a sliding window, or a `Method`."""
        return create_stream_method(self.build_module(), self.data_options, self.task)

    def load_method[MethodType: Method](
        self, checkpoint_path: Path, base_class: Callable[..., MethodType]
    ) -> MethodType:
        """Load the method onto its best device. `base_class` gives the static type of the result."""
        if issubclass(self.method_class, Method):
            method = self.method_class.load_from_checkpoint(checkpoint_path, map_location="cpu", weights_only=True)
        else:  # its constructor need not call save_hyperparameters()
            checkpoint = torch.load(checkpoint_path, map_location="cpu", weights_only=True)
            module = restore_module(self.method_class, checkpoint_path, checkpoint, self.settings)
            # The options of an imported checkpoint's job already include the stored ones.
            stored_options = None if self.checkpoint else read_clip_options(checkpoint)
            method = create_stream_method(module, stored_options or self.data_options, self.task)
        return cast(MethodType, method.to(self.select_device()))

    def with_ddp(self, process_count: int) -> "Job":
        """Return a copy that trains in `process_count` processes, or in one if its method cannot split batches."""
        splits_batches = self.method_class.splits_batches if issubclass(self.method_class, Method) else True
        return replace(self, process_count=process_count if splits_batches else 1)

    def compute_code_digest(self) -> str:
        """Return a digest of the method's code, which for a plain module includes the sliding window that scores."""
        digest = code_identity.compute_code_digest(self.method_class.__module__)
        if issubclass(self.method_class, Method):
            return digest[:DIGEST_LENGTH]
        return _compute_json_digest([digest, code_identity.compute_code_digest(create_stream_method.__module__)])

    def compute_training_digest(self, *training_inputs: str | None) -> str:
        """Return a digest that is equal for two jobs that train the same weights on equal `training_inputs`."""
        settings = {name: value for name, value in self.settings.items() if name not in self.scoring_settings}
        parts = [self.method, self.compute_code_digest(), settings, self.seed, self.process_count, training_inputs]
        parts += [self.recorded_data_options, self.trainer_options]
        return _compute_json_digest(parts + self._list_pretrained_identities(settings))

    def compute_pretrained_digest(self) -> str | None:
        """Return a digest of the files and hub models that any setting names, or None if there is none."""
        identities = self._list_pretrained_identities(self.settings)
        return _compute_json_digest(identities) if identities else None

    def _list_pretrained_identities(self, settings: dict[str, Any]) -> list[str]:
        file_identities = filter(None, map(get_file_identity, _iterate_strings(settings)))
        return [*file_identities, *self.build_method().list_pretrained_identities()]


def _compute_json_digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:DIGEST_LENGTH]


def _iterate_strings(value: Any) -> Iterator[str]:
    """Yield the strings in a JSON value, at any depth, without the keys of objects."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for element in value.values() if isinstance(value, dict) else value:
            yield from _iterate_strings(element)


def expand_suite(suite: Suite) -> list[Job]:
    """Return the jobs of `suite`. Every error in it is raised here, before anything is trained."""
    validate_grids(suite)
    required_datasets = [get_dataset(name).name for name in suite.datasets]
    optional_datasets = [get_dataset(name).name for name in suite.optional_datasets]
    jobs_by_key: dict[tuple[str, str, str | None, int], Job] = {}
    for dataset in dict.fromkeys(required_datasets + optional_datasets):
        for row, recipe in suite.rows.items():
            for point, point_recipe in iterate_grid_points(recipe):
                with prefix_errors(f"{row} with {point}" if point else row):
                    for job in _generate_row_jobs(suite, dataset, row, point_recipe):
                        # --set and sweeps can make two rows equal, and they then have one name.
                        key = dataset, job.row, job.protocol, job.seed
                        jobs_by_key[key] = replace(job, is_dataset_optional=dataset not in required_datasets)
    jobs = list(jobs_by_key.values())
    if suite.name in BUILT_IN_SUITES and any(job.is_overridden for job in jobs):  # it is no longer the built-in suite
        return [replace(job, suite=CUSTOM_PREFIX + suite.name) for job in jobs]
    return jobs


@contextmanager
def prefix_errors(row: str) -> Iterator[None]:
    """Name `row` in an `InputError`. Any other exception, such as a bug in a constructor, keeps its traceback."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{row}: {error}") from error


def _generate_row_jobs(suite: Suite, dataset: str, row: str, recipe: Recipe) -> Iterator[Job]:
    """Yield nothing if the row excludes `dataset`, or if that belongs to the other task. `recipe` is one grid point."""
    method_name = recipe.method or row
    if get_dataset(dataset).task == "classification":
        method_name = CLASSIFIER_VARIANTS.get(method_name.lower(), method_name)
    method_class = get_method_class(method_name)
    recipe.get_options(dataset, None)  # validates the names of datasets, whatever the row runs on
    excluded_datasets = {get_dataset(name).name for name in recipe.exclude_datasets}
    task = get_dataset(dataset).task
    if dataset in excluded_datasets or (issubclass(method_class, Method) and method_class.task != task):
        return
    protocols: Sequence[CrowdProtocol | None] = [None]
    if task == "classification":
        classifier_class = method_class if issubclass(method_class, Classifier) else Classifier
        protocols = recipe.protocols or cast(Sequence[CrowdProtocol], classifier_class.protocols)
    for protocol in dict.fromkeys(protocols):
        options = resolve_options(method_class, recipe.get_options(dataset, protocol))
        method = build_module(method_class, options.settings)
        if not isinstance(method, Method):
            if _detect_task(method, options.data_options) not in (task, None):
                continue
        elif isinstance(method, AnomalyMethod):
            method.start()
        elif method.needs_emotions and protocol == "held-out":
            raise InvalidValueError(
                "under held-out no annotation is an input: change `emotion`, or give `protocols: paper`"
            )
        base_name, shown_names = _select_row_name_parts(suite, row, recipe, dataset, protocol)
        row_name = format_row_name(base_name, {name: options.get_value(name) for name in shown_names})
        if base_name != row:
            logger.info("A setting that defines %s has changed, so on %s it runs as %s", row, dataset, row_name)
        for seed in dict.fromkeys(suite.get_seeds(recipe)):
            yield Job(
                suite=suite.name,
                dataset=dataset,
                row=row_name,
                seed=seed,
                method=method_name,
                **options._asdict(),
                imports_boxes=isinstance(method, AnomalyMethod) and method.imports_boxes,
                protocol=protocol,
                task=task,
                suite_file=suite.file,
                is_overridden=row_name != row,
                sweep=SweepMetadata(row=base_name, settings=sorted(recipe.sweep)) if recipe.sweep else None,
            )


def _detect_task(module: pl.LightningModule, options: ClipOptions) -> Task | None:
    """Like `detect_task`, but it also tries the image size that a crowd dataset has by default."""
    task = detect_task(module, options)
    if task is None and options.image_size is None:
        return detect_task(module, options.model_copy(update={"image_size": CrowdDataModule.default_image_size}))
    return task


def _select_row_name_parts(
    suite: Suite, row: str, recipe: Recipe, dataset: str, protocol: CrowdProtocol | None
) -> tuple[str, set[str]]:
    """Return the base name of `row`, and the options that its name shows: the swept ones and those that --set changed.

    The name of a variant, such as `coding-length-from-nothing`, stands for its differences from its method's own row.
    If the command line changes one of those, the variant is named for its method, with every remaining difference.
    """
    original_recipe = suite.original_rows.get(row, recipe)
    swept_names = set(recipe.sweep)
    if original_recipe == recipe:
        return row, swept_names
    method_name = recipe.method or row
    method_class = get_method_class(method_name)
    settings = recipe.get_options(dataset, protocol)
    original_settings = original_recipe.get_options(dataset, protocol)
    shown_names = find_changed_options(method_class, settings, original_settings) | swept_names
    if method_name.lower() != row.lower():
        method_row, method_recipe = suite.find_method_row(method_name)
        method_settings = method_recipe.get_options(dataset, protocol)
        defining_names = find_changed_options(method_class, original_settings, method_settings)
        if (shown_names - original_recipe.sweep.keys()) & defining_names:
            return method_row, find_changed_options(method_class, settings, method_settings) | swept_names
    return row, shown_names
