"""The calls to the `wandb` library. Any of them may fail or block, so each goes through a `CallGuard`."""

import csv
import io
import logging
import os
import uuid
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal

import wandb

from vadbench.benchmarks.runner import Run
from vadbench.benchmarks.tracking.dashboard import GROUP_KEYS, MEDIA_KEYS, build_workspace
from vadbench.benchmarks.tracking.loggers import STEP_KEY
from vadbench.benchmarks.tracking.media import build_media
from vadbench.benchmarks.tracking.run_config import collect_final_metrics, compute_text_digest
from vadbench.errors import InputError
from vadbench.filesystem import write_text

LOGIN_TIMEOUT_SECONDS = 60
# By default W&B also collects the command line, the host name, the code and the console output.
PRIVACY_SETTINGS: dict[str, Any] = {
    "console": "off",
    "disable_git": True,
    "host": "vadbench",
    "save_code": False,
    "x_disable_meta": True,
    "x_disable_stats": True,
    "x_save_requirements": False,
}
# These select one existing W&B run, but each benchmark run has its own.
RUN_IDENTITY_VARIABLES = ("WANDB_RUN_ID", "WANDB_RESUME", "WANDB_RESUME_FROM", "WANDB_FORK_FROM", "WANDB_SWEEP_ID")
TEXT_COLUMNS = {"suite", "dataset", "method", "protocol", "label_digest", "pixel_digest"}
logger = logging.getLogger("vadbench")


class WandbClient:
    """Starts W&B's service process for this process. `close` stops it.

    Args:
        mode: "offline" only writes files, for a later `wandb sync`.
        project: The W&B project.
        output_directory: The benchmark's output directory. W&B's files go into its `wandb` subdirectory.
        upload_timeout_seconds: How long the end of a run waits for its uploads.
    """

    def __init__(
        self, mode: Literal["online", "offline"], project: str, output_directory: Path, upload_timeout_seconds: float
    ) -> None:
        self._mode = mode
        self._project = project
        self._output_directory = output_directory
        self._upload_timeout_seconds = upload_timeout_seconds
        self._wandb_directory = output_directory.resolve() / "wandb"
        self._configure_environment()
        wandb.setup(wandb.Settings(mode=mode, silent=mode == "offline"))

    def log_in(self) -> None:
        """Verify the credentials of an online client, and prompt for them if there are none."""
        if self._mode == "online" and not wandb.login(timeout=LOGIN_TIMEOUT_SECONDS, verify=True):
            raise InputError("not logged in; run `wandb login`, or use --wandb offline")

    def open_run(self, run_id: str | None, **init_arguments: Any) -> Any:
        """Return the resumed `wandb.Run` with `run_id`, or a new one if `run_id` is None."""
        settings = wandb.Settings(
            finish_timeout=self._upload_timeout_seconds,
            finish_timeout_raises=True,
            login_timeout=LOGIN_TIMEOUT_SECONDS,
            **PRIVACY_SETTINGS,
        )
        wandb_run = wandb.init(
            id=run_id or uuid.uuid4().hex[:16],
            resume="allow" if run_id else None,
            project=self._project,
            mode=self._mode,
            dir=self._output_directory,
            settings=settings,
            **init_arguments,
        )
        # Instead of failing, `wandb.init` falls back to a disabled or offline run if it has no credentials.
        if wandb_run.disabled or wandb_run.offline != (self._mode == "offline"):
            raise InputError(f"W&B is not in {self._mode} mode")
        wandb_run.define_metric(STEP_KEY)
        wandb_run.define_metric("*", step_metric=STEP_KEY)
        return wandb_run

    def build_results(self, run: Run) -> dict[str, Any]:
        """Return the final metrics, charts and images of `run` by their W&B keys."""
        return collect_final_metrics(run.record) | build_media(run)

    def upload_leaderboard(self, files: Mapping[str, str]) -> None:
        """Upload the CSV tables among `files` (content by name) as a W&B run, and save the dashboard."""
        tables = {Path(name).stem: _parse_table(content) for name, content in files.items() if name.endswith(".csv")}
        wandb_run = self.open_run(None, name="leaderboard", job_type="leaderboard")
        wandb_run.log(tables)
        entity = wandb_run.entity
        wandb_run.finish()
        if self._mode == "online":
            self._save_dashboard(entity)

    def close(self) -> None:
        """Stop the service process, so that it prints nothing later. An unfinished run is marked as failed."""
        wandb.teardown(exit_code=1)

    def _configure_environment(self) -> None:
        """Set the options that W&B reads only from the environment."""
        os.environ["WANDB_ERROR_REPORTING"] = "false"
        # Tables are staged here until they are uploaded. The default is in the home directory, which may be purged,
        # or absent on the machine that runs `wandb sync`.
        os.environ["WANDB_DATA_DIR"] = str(self._wandb_directory / "data")
        # An inherited WANDB_SERVICE names the service of another process, which may stop it or be on another machine.
        for variable in (*RUN_IDENTITY_VARIABLES, "WANDB_SERVICE"):
            os.environ.pop(variable, None)

    def _save_dashboard(self, entity: str) -> None:
        """Save the dashboard once for each project, grouping and set of image panels."""
        dashboard_digest = compute_text_digest(f"{entity}/{self._project}/{GROUP_KEYS}/{MEDIA_KEYS}")
        marker_path = self._wandb_directory / f"dashboard-{dashboard_digest[:8]}"
        if not marker_path.exists():
            url = build_workspace(entity, self._project).save().url
            write_text(marker_path, url)
            logger.info("The dashboard is at %s", url)


def _parse_table(csv_text: str) -> wandb.Table:
    header, *rows = csv.reader(io.StringIO(csv_text))
    cells: list[Iterable[Any]] = [
        [_parse_cell(column, text) for column, text in zip(header, row, strict=True)] for row in rows
    ]
    return wandb.Table(list(header), cells)


def _parse_cell(column: str, text: str) -> str | float | None:
    if column in TEXT_COLUMNS:
        return text
    return float(text) if text else None
