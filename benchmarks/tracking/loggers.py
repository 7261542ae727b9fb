"""The Lightning loggers of `--wandb`, and the names of the logged values in W&B."""

import csv
import os
from argparse import Namespace
from collections.abc import Mapping
from functools import partial
from numbers import Real
from pathlib import Path
from typing import Any

from pytorch_lightning.loggers import WandbLogger

from vadbench.benchmarks.tracking.guard import CallGuard, GuardedProxy
from vadbench.benchmarks.tracking.run_config import CONFIG_KEYS
from vadbench.leaderboard.records import get_fold_directory

STEP_KEY = "train/step"


def is_first_fold(fold_path: Path) -> bool:
    """Return True for the first fold of a classifier, and for the only fold of an anomaly run."""
    return fold_path in (Path(), get_fold_directory(Path()))


def format_logged_name(name: str, value: Any, fold_path: Path) -> str:
    """Return the W&B key of a logged value.

    A number whose name has no section goes into `train/`, apart from the final metrics. Every fold after the first
    has a section of its own, as in `fold-2/train/loss`.
    """
    if isinstance(value, Real) and "/" not in name and not name.startswith(("train", "val")):
        name = f"train/{name}"
    return name if is_first_fold(fold_path) else f"{fold_path.name}/{name}"


def format_history_row(metrics: Mapping[str, Any], step: int | None, fold_path: Path) -> dict[str, Any]:
    """Return `metrics` by their W&B keys, with the step if there is one."""
    row = {format_logged_name(name, value, fold_path): value for name, value in metrics.items()}
    return row if step is None else row | {STEP_KEY: step}


def read_history_rows(log_directory: Path, fold_path: Path) -> list[dict[str, Any]]:
    """Return a fold's CSV logs as W&B rows. A resumed run has several log files, and the newest takes precedence."""
    metrics_by_step: dict[int, dict[str, float]] = {}
    for path in sorted(log_directory.glob("version_*/metrics.csv"), key=os.path.getmtime):
        for row in csv.DictReader(path.read_text(encoding="utf-8").splitlines()):
            metrics = {name: float(value) for name, value in row.items() if value}
            if "step" in metrics:  # a killed process may have left an incomplete last line
                metrics_by_step.setdefault(int(metrics.pop("step")), {}).update(metrics)
    return [format_history_row(metrics_by_step[step], step, fold_path) for step in sorted(metrics_by_step)]


class GuardedWandbLogger(WandbLogger):
    """Logs one fold to an open W&B run. None of its methods raises an exception of W&B, or blocks without a timeout.

    Args:
        wandb_run: The open `wandb.Run`.
        guard: Makes every call to W&B.
        fold_path: The fold's directory relative to the run's.
    """

    def __init__(self, wandb_run: Any, guard: CallGuard, fold_path: Path) -> None:
        experiment: Any = GuardedProxy(wandb_run, guard)
        super().__init__(experiment=experiment, id=wandb_run.id, project=wandb_run.project, save_dir=wandb_run.dir)
        self._guard = guard
        self._fold_path = fold_path

    def __getstate__(self) -> dict[str, Any]:
        # The base class drops the proxy. A pickled `wandb.Run` attaches itself on first use, and so inside the guard.
        return vars(self)

    @property
    def version(self) -> str | None:
        return self._id

    def log_hyperparams(self, params: dict[str, Any] | Namespace) -> None:
        values = vars(params) if isinstance(params, Namespace) else params
        # A hyperparameter such as `seed` or `method` must not replace the key by which the dashboard groups runs.
        super().log_hyperparams({name: value for name, value in values.items() if name not in CONFIG_KEYS})

    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        super().log_metrics(format_history_row(metrics, step, self._fold_path), step)

    def log_table(self, *arguments: Any, **options: Any) -> None:
        self._guard.call(partial(super().log_table, *arguments, **options))

    def log_image(self, *arguments: Any, **options: Any) -> None:
        self._guard.call(partial(super().log_image, *arguments, **options))

    def log_audio(self, *arguments: Any, **options: Any) -> None:
        self._guard.call(partial(super().log_audio, *arguments, **options))

    def log_video(self, *arguments: Any, **options: Any) -> None:
        self._guard.call(partial(super().log_video, *arguments, **options))
