"""The name, the config and the final metrics of a W&B run."""

import hashlib
import json
from pathlib import Path
from typing import Any

from vadbench.benchmarks.jobs import Job
from vadbench.leaderboard.evaluation.protocols import PRIMARY_PROTOCOL
from vadbench.leaderboard.records import AnomalyRecord, ClassificationRecord, SweepMetadata
from vadbench.leaderboard.reports.dataframe import get_row_key

SHARED_FIELDS = ("suite", "row", "method", "settings", "seed", "task")  # of a job and of its record
CONFIG_KEYS = (*SHARED_FIELDS, "data", "trainer", "dataset", "protocol", "environment", "variant", "sweep")


def compute_text_digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def build_run_names(suite: str, run_directory: Path, sweep: SweepMetadata | None) -> dict[str, str]:
    """Return the `wandb.init` arguments that name a run, and group it with its other seeds or with its whole sweep."""
    dataset, row, seed = run_directory.parts[-3:]
    group = f"{suite}/{dataset}/{sweep.row}/sweep" if sweep else f"{suite}/{dataset}/{row}"
    return {"name": f"{suite}/{dataset}/{row}/{seed}", "group": group, "job_type": "run"}


def build_job_config(job: Job, dataset_name: str) -> dict[str, Any]:
    """Return the part of `build_run_config` that is known before training."""
    return {name: getattr(job, name) for name in SHARED_FIELDS} | {
        "data": job.recorded_data_options,
        "trainer": job.trainer_options,
        "dataset": dataset_name,
        "protocol": job.protocol or PRIMARY_PROTOCOL,
        "sweep": job.sweep.model_dump() if job.sweep else None,
    }


def build_run_config(record: AnomalyRecord | ClassificationRecord) -> dict[str, Any]:
    """Return the W&B config of a run. Its `variant` is equal for runs that one table row averages."""
    protocol, _ = record.primary_metric
    variant = json.dumps([get_row_key(record), record.dataset.ranking_key])
    return record.model_dump(include={*SHARED_FIELDS, "environment", "sweep"}) | {
        "data": record.data_options,
        "trainer": record.trainer_options,
        "dataset": record.dataset.name,
        "protocol": protocol,
        "variant": compute_text_digest(variant)[:8],
    }


def collect_final_metrics(record: AnomalyRecord | ClassificationRecord) -> dict[str, Any]:
    """Return the test metrics and the scoring speed by their W&B keys."""
    if isinstance(record, ClassificationRecord):
        metrics = record.figures.model_dump(include={"accuracy", "mean_class_accuracy", "kappa"})
    else:
        metrics = {f"auc/{protocol}": frame_metrics.auc for protocol, frame_metrics in record.metrics.items()}
        if record.localisation:
            metrics |= record.localisation.model_dump(exclude={"videos"})
    return metrics | {"frames_per_second": record.frames_per_second}
