"""The sweeps of a table, rebuilt from its records, and the note that the table shows for them."""

import json
import statistics
from collections import defaultdict
from typing import Any, NamedTuple

import pandas as pd

from vadbench.datamodules.clip_options import ClipOptions
from vadbench.leaderboard.records import ClassificationRecord, RunRecord, qualify_options

VALIDATION_LOSS_NAMES = ("val/loss", "val_loss")
SELECTION_NOTE = (
    "Choosing a value of a swept setting by this table uses the test labels, so the chosen row's metrics are optimistic"
)


class SweepPoint(NamedTuple):
    """One grid point, which is one row of a table."""

    label: str
    options: dict[str, Any]  # by qualified name
    records: list[RunRecord]  # one for each seed

    @property
    def metric_values(self) -> list[float]:
        """The primary metric of each seed."""
        return [record.primary_metric[1] for record in self.records]

    @property
    def validation_losses(self) -> list[float]:
        """The last validation loss of each seed that logged one."""
        return [loss for record in self.records if (loss := _get_validation_loss(record)) is not None]


class Sweep(NamedTuple):
    """All grid points of one row in one table, whichever commands have run them."""

    row: str
    table_title: str
    protocol: str | None  # of a classifier
    settings: list[str]  # the swept names
    points: list[SweepPoint]

    @property
    def title(self) -> str:
        protocol = f", {self.protocol}" if self.protocol else ""
        return f"Sweep of {self.row} in {self.table_title}{protocol}"

    def list_varying_names(self) -> list[str]:
        """Return the options that differ between the points: the swept ones, then those that `--set` changed."""
        names = dict.fromkeys([*self.settings, *(name for point in self.points for name in point.options)])
        return [name for name in names if len({format_option(point.options.get(name)) for point in self.points}) > 1]


class SweepImage(NamedTuple):
    """The plot of a sweep, for the HTML page."""

    title: str
    file_name: str
    png_base64: str


def format_option(value: Any) -> str:
    """Return a JSON value as text, with a string unquoted."""
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), sort_keys=True)


def collect_sweeps(rows: pd.DataFrame) -> list[Sweep]:
    """Return the sweeps among the rows of one table, without outdated and reference rows."""
    swept_rows = rows[(rows["sweep_row"] != "") & ~rows["is_outdated"] & (rows["reference_suite"] == "")]
    points_by_sweep = defaultdict(list)
    # The record of a built-in method omits the clip options that have their defaults.
    default_options = qualify_options({}, ClipOptions().model_dump(mode="json"), {})
    for row in swept_rows.sort_values("label").to_dict("records"):
        record = row["records"][0]
        protocol = record.protocol if isinstance(record, ClassificationRecord) else None
        point = SweepPoint(row["label"], default_options | record.options, row["records"])
        points_by_sweep[row["sweep_row"], row["title"], protocol, record.method].append(point)
    sweeps = []
    for (row_name, title, protocol, _), points in points_by_sweep.items():
        names = {name for point in points for record in point.records if record.sweep for name in record.sweep.settings}
        sweeps.append(Sweep(row_name, title, protocol, sorted(names), points))
    return sweeps


def format_sweep_notes(rows: pd.DataFrame) -> list[str]:
    """Return the notes on the sweeps among the rows of one table, or none if it has no sweep."""
    if (rows["sweep_row"] == "").all():
        return []
    return [SELECTION_NOTE, *filter(None, map(_format_validation_note, collect_sweeps(rows)))]


def _format_validation_note(sweep: Sweep) -> str | None:
    """Name the point with the lowest validation loss, unless that loss does not distinguish the points."""
    losses = {
        point.label: statistics.fmean(point.validation_losses) for point in sweep.points if point.validation_losses
    }
    if len(set(losses.values())) < 2:
        return None
    min_loss = min(losses.values())
    labels = " and ".join(label for label, loss in losses.items() if loss == min_loss)
    protocol = f" under {sweep.protocol}" if sweep.protocol else ""
    return (
        f"The validation loss uses no test labels. Of the {len(losses)} rows of {sweep.row} that have one{protocol}, "
        f"it is lowest for {labels}, at {min_loss:g}. It is comparable only between rows with the same loss function "
        "and validation data"
    )


def _get_validation_loss(record: RunRecord) -> float | None:
    validation = record.training.validation if record.training else {}
    return next((validation[name] for name in VALIDATION_LOSS_NAMES if name in validation), None)
