"""Run records as a pandas DataFrame, from which every table is grouped."""

import hashlib
import json
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from vadbench.errors import InputError
from vadbench.leaderboard.evaluation.protocols import PRIMARY_PROTOCOL, PROTOCOLS
from vadbench.leaderboard.records import (
    DATA_PREFIX,
    EXTERNAL_SUITE,
    TRAINER_PREFIX,
    AnomalyRecord,
    ClassificationRecord,
    DatasetMetadata,
    ModelSize,
    RunRecord,
    read_records,
)

FRAME_METRICS = ("auc", "even_auc", "macro_auc", "ap", "eer", "padded_macro_auc", "video_mean_auc")
LOCALIZATION_METRICS = ("pixel_auc", "constant_map_auc", "rbdc", "tbdc")
CLASSIFICATION_METRICS = ("accuracy", "mean_class_accuracy", "kappa")
SETTING_PREFIX = "settings."
LOGGED_PREFIX = "logged."
VALIDATION_PREFIX = "validation."
IMPORTED_MARK = "trained elsewhere"


def get_metric_column(metric: str, protocol: str) -> str:
    """Return the column of a frame metric: "auc" under the primary protocol, and "raw.auc" under `raw`."""
    return metric if protocol == PRIMARY_PROTOCOL else f"{protocol}.{metric}"


IDENTITY_COLUMNS = (
    *("task", "suite", "dataset", "row", "name", "method", "protocol", "seed", "is_external"),
    *("is_partial", "label_set", "has_default_labels", "label_digest", "train_videos_digest", "pixel_digest"),
    *("boxes_digest", "code_digest", "pretrained_digest", "updated_at", "paper_protocol", "settings"),
    *("data_options", "trainer_options", "checkpoint_digest"),
    *("sweep_row", "swept_settings"),
)
METRIC_COLUMNS = (
    "primary_metric",
    *(get_metric_column(metric, protocol) for protocol in PROTOCOLS for metric in FRAME_METRICS),
    *LOCALIZATION_METRICS,
    *CLASSIFICATION_METRICS,
)
COST_COLUMNS = ("frames_per_second", "training_seconds", "training_steps", *ModelSize.model_fields)


class RowKey(NamedTuple):
    """What the runs of one table row have in common. The fields are columns of the results."""

    name: str
    protocol: str
    method: str
    settings: str
    data_options: str
    trainer_options: str
    checkpoint_digest: str
    pixel_digest: str
    boxes_digest: str
    code_digest: str
    pretrained_digest: str


def load_results(directory: str | Path) -> pd.DataFrame:
    """Load the runs below `directory`, of both tasks. Superseded and unfinished runs are ignored.

    Metrics are fractions, not percentages. A metric that a run does not have is NaN.

    Args:
        directory: An output directory of `vadbench bench`, or any directory inside one.

    Returns:
        A DataFrame with one line for each run, in path order, and these columns:

        - `task`: "anomaly" or "classification".
        - `suite`, `dataset`, `row`, `method`, `seed`: the identity of the run. A row is a method with settings.
        - `is_external`: True for a score file that `vadbench grade --enter` added.
        - `name`: `row`, followed by " (outside)" if `is_external`, or by " (trained elsewhere)".
        - `checkpoint_digest`: the SHA-256 of the file that `bench --checkpoint` evaluated, or "" for another run.
        - `sweep_row`, `swept_settings`: the row that a sweep varied and a tuple of the swept names, or "" and `()`.
        - `protocol`, `primary_metric`: what ranks the run, which is the AUC under `standard` or a classifier's Kappa.
        - `paper_protocol`: the protocol of the AUC that the method's paper reports.
        - `is_partial`, `label_set`, `has_default_labels`: the part of the dataset and its labels.
        - `label_digest`, `train_videos_digest`, `pixel_digest`, `boxes_digest`, `code_digest`, `pretrained_digest`:
          digests of the inputs, or "" for an absent one. Average only runs whose digests and options are equal.
        - `updated_at`: when the run was made, in UTC. NaT in records of release 0.3.0 and earlier.
        - `auc`, `even_auc`, `macro_auc`, `ap`, `eer`, `padded_macro_auc`, `video_mean_auc`: frame-level metrics under
          `standard`. Those under another protocol have its name as a prefix, as in `per-video.auc`.
        - `pixel_auc`, `constant_map_auc`, `rbdc`, `tbdc`: localization metrics.
        - `accuracy`, `mean_class_accuracy`, `kappa`: classification metrics.
        - `frames_per_second`: the inference speed, from video files to scores.
        - `training_seconds`, `training_steps`: the cost of training.
        - `parameter_count`, `buffer_value_count`, `flops_per_frame`: the model's size and cost, without its detector.
        - `detector_parameter_count`, `detector_flops_per_frame`: those of the detector that computed the run's boxes.
        - `settings`: all hyperparameters as one JSON string. `settings.NAME` holds the value of each.
        - `data_options`, `trainer_options`: likewise, with the values in `data.NAME` and `trainer.NAME`.
        - `validation.NAME`: each value that the last validation logged, as in `validation.val/loss`.
        - `logged.NAME`: the mean of each logged value over the last tenth of the training.
        - `run_directory`: the `Path` of the directory with the run's record, scores and checkpoint.

    Raises:
        InputError: If `directory` does not exist, or a record cannot be read.
    """
    results_directory = Path(directory).expanduser()
    if not results_directory.is_dir():
        raise InputError(f"directory must be an existing directory, got {results_directory}")
    records = read_records(results_directory)
    return build_results(records.values()).assign(run_directory=pd.Series(list(records), dtype=object))


def build_results(records: Collection[RunRecord]) -> pd.DataFrame:
    """Return the columns of `load_results`, except `run_directory`. The index is the position in `records`."""
    identities = pd.DataFrame([_extract_identity(record) for record in records], columns=list(IDENTITY_COLUMNS))
    identities["updated_at"] = pd.to_datetime(
        pd.Series([record.updated_at for record in records], dtype=object), utc=True
    )
    metrics = pd.DataFrame(
        [_extract_metrics(record) for record in records], columns=[*METRIC_COLUMNS, *COST_COLUMNS], dtype=float
    )
    trainings = [record.training for record in records]
    values_by_prefix: dict[str, list[dict[str, Any]]] = {
        SETTING_PREFIX: [record.settings for record in records],
        DATA_PREFIX: [record.data_options for record in records],
        TRAINER_PREFIX: [record.trainer_options for record in records],
        LOGGED_PREFIX: [training.logged if training else {} for training in trainings],
        VALIDATION_PREFIX: [training.validation if training else {} for training in trainings],
    }
    prefixed_columns = [pd.DataFrame(values).add_prefix(prefix) for prefix, values in values_by_prefix.items()]
    return pd.concat([identities, metrics, *prefixed_columns], axis="columns")


def get_row_key(record: RunRecord) -> RowKey:
    """Return a key that is equal for two records of one table only if they may be averaged."""
    protocol, _ = record.primary_metric
    return RowKey(
        name=_format_name(record),
        protocol=protocol,
        method=record.method,
        settings=json.dumps(record.settings, sort_keys=True),
        data_options=json.dumps(record.data_options, sort_keys=True),
        trainer_options=json.dumps(record.trainer_options, sort_keys=True),
        checkpoint_digest=record.checkpoint_digest or "",
        pixel_digest=record.dataset.pixel_digest,
        boxes_digest=record.dataset.boxes_digest or "",
        code_digest=record.code_digest or "",
        pretrained_digest=record.pretrained_digest or "",
    )


def _format_name(record: RunRecord) -> str:
    if record.is_external:
        return f"{record.row} ({EXTERNAL_SUITE})"
    return f"{record.row} ({IMPORTED_MARK})" if record.checkpoint_digest else record.row


def _extract_identity(record: RunRecord) -> dict[str, Any]:
    dataset = record.dataset
    return get_row_key(record)._asdict() | {
        "task": "anomaly" if isinstance(record, AnomalyRecord) else "classification",
        "suite": record.suite,
        "dataset": dataset.name,
        "row": record.row,
        "seed": record.seed,
        "sweep_row": record.sweep.row if record.sweep else "",
        "swept_settings": tuple(record.sweep.settings) if record.sweep else (),
        "is_external": record.is_external,
        "is_partial": dataset.partial,
        "label_set": dataset.label_set,
        "has_default_labels": dataset.default_labels,
        "label_digest": dataset.label_digest,
        "train_videos_digest": _compute_train_videos_digest(dataset),
        "paper_protocol": record.paper_protocol if isinstance(record, AnomalyRecord) else None,
    }


def _compute_train_videos_digest(dataset: DatasetMetadata) -> str:
    return hashlib.sha256(json.dumps(dataset.train_videos, sort_keys=True).encode()).hexdigest()[:16]


def _extract_metrics(record: RunRecord) -> dict[str, float | None]:
    _, primary_metric = record.primary_metric
    values = {"primary_metric": primary_metric, "frames_per_second": record.frames_per_second or None}
    if record.model_size:
        values |= record.model_size.model_dump()
    if record.training:
        values["training_seconds"] = record.training.seconds
        values["training_steps"] = record.training.steps
    if isinstance(record, ClassificationRecord):
        values |= {metric: getattr(record.figures, metric) for metric in CLASSIFICATION_METRICS}
    elif isinstance(record, AnomalyRecord):
        for protocol, frame_metrics in record.metrics.items():
            for metric in FRAME_METRICS:
                values[get_metric_column(metric, protocol)] = getattr(frame_metrics, metric)
        if record.localisation:
            values |= {metric: getattr(record.localisation, metric) for metric in LOCALIZATION_METRICS}
    return values
