"""One table for a paper, from a choice of rows, datasets and metrics."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

import pandas as pd

from vadbench.datamodules.datasets.crowd_splits import CROWD_PROTOCOLS
from vadbench.errors import InputError
from vadbench.leaderboard.evaluation.protocols import PRIMARY_PROTOCOL, PROTOCOLS
from vadbench.leaderboard.reports import latex, selection
from vadbench.leaderboard.reports.dataframe import LOCALIZATION_METRICS
from vadbench.leaderboard.reports.formats import NOT_RUN
from vadbench.leaderboard.reports.metric_formats import (
    METRIC_FORMATS,
    PERCENT_SCALE,
    find_best_values,
    format_metric,
    has_metric,
)
from vadbench.leaderboard.reports.notes import FURTHER_METRIC_NOTES
from vadbench.leaderboard.reports.tables import HELD_OUT_PROTOCOL

DEFAULT_METRICS = {"anomaly": "auc", "classification": "kappa"}
DEFAULT_PROTOCOLS = {"anomaly": PRIMARY_PROTOCOL, "classification": HELD_OUT_PROTOCOL}
PROTOCOL_TASKS = dict.fromkeys(PROTOCOLS, "anomaly") | dict.fromkeys(CROWD_PROTOCOLS, "classification")
CAPTION_NOTE_METRICS = ("parameter_count", "flops_per_frame")
DEFAULT_LABEL = "tab:results"
DATASET_TITLES = {
    "ucsd-ped1": "UCSD Ped1",
    "ucsd-ped2": "UCSD Ped2",
    "avenue": "CUHK Avenue",
    "shanghaitech": "ShanghaiTech",
    "med": "MED",
}


@dataclass(frozen=True)
class TableRequest:
    """The options of `leaderboard --latex`. An empty one takes its default.

    Attributes:
        row_patterns: Row names or globs, in table order. By default, every row that is not a variant.
        datasets: Dataset labels, in column order. By default, those with runs.
        metrics: Keys of `METRIC_FORMATS`. By default, the task's primary metric.
        suites: By default, the suite with the most runs among those that have the rows and datasets.
        protocol: By default, the task's primary protocol.
        label: The argument of `\\label`.
    """

    row_patterns: Sequence[str] = ()
    datasets: Sequence[str] = ()
    metrics: Sequence[str] = ()
    suites: Sequence[str] = ()
    protocol: str | None = None
    label: str | None = None


def format_publication_table(
    all_rows: pd.DataFrame, request: TableRequest, suite_datasets: selection.SuiteDatasets
) -> str:
    """Return one `booktabs` table of the current rows of `summarize_runs`.

    Raises:
        InputError: If a choice is unknown, if the choices belong to different tasks, or if they select no value.
    """
    rows = selection.select_current_rows(all_rows)
    _validate_choices("--metrics", request.metrics, METRIC_FORMATS)
    _validate_choices("--protocol", [request.protocol] if request.protocol else [], PROTOCOL_TASKS)
    _validate_choices("--suites", request.suites, selection.rank_suites(rows))
    suites = list(dict.fromkeys(request.suites)) or [_select_suite(rows, request)]
    rows = selection.assign_dataset_headings(rows[rows["suite"].isin(suites)])
    dataset_tasks = dict(zip(rows["dataset_heading"], rows["task"], strict=True))
    dataset_tasks |= selection.find_suite_datasets(all_rows, suites, suite_datasets)
    _validate_choices("--datasets", request.datasets, dataset_tasks)
    if request.row_patterns:
        rows = selection.match_rows(rows, request.row_patterns)
    elif not set(suites) <= set(selection.VARIANT_SUITES):
        rows = selection.exclude_variants(rows)

    task = _select_task(rows, request, dataset_tasks)
    protocol = request.protocol or DEFAULT_PROTOCOLS[task]
    is_selected = rows["protocol"] == (PRIMARY_PROTOCOL if task == "anomaly" else protocol)
    if request.datasets:
        is_selected &= rows["dataset_heading"].isin(request.datasets)
    if not is_selected.any():
        raise InputError(f"the selected rows have no runs on the selected datasets under the {protocol} protocol")
    if len(suites) > 1:
        rows = rows.assign(label=rows["label"].where(rows["is_external"], rows["label"] + " (" + rows["suite"] + ")"))
    runs = rows[is_selected].drop_duplicates(["label", "dataset_heading"])
    if not request.datasets:
        runs = selection.exclude_if_possible(runs, runs["is_partial"])
    if request.row_patterns:
        labels = rows["label"][rows["task"] == task].unique().tolist()
    else:  # papers list the best method last
        labels = runs.groupby("label")["primary_metric"].mean().sort_values(kind="stable").index.tolist()
    datasets = list(dict.fromkeys(request.datasets or runs.sort_values("table_id")["dataset_heading"]))
    metrics = list(dict.fromkeys(request.metrics)) or [DEFAULT_METRICS[task]]
    for metric in metrics:
        if not has_metric(runs, metric, protocol):
            raise InputError(f"no selected run has the metric {metric} under the {protocol} protocol")
    columns = [_format_column(runs, labels, dataset, metric, protocol) for dataset in datasets for metric in metrics]
    caption = _format_caption(metrics, protocol, runs)
    return latex.format_grouped_table(labels, columns, caption, request.label or DEFAULT_LABEL, suites)


def _validate_choices(option: str, values: Iterable[str], choices: Collection[str]) -> None:
    for value in values:
        if value not in choices:
            raise InputError(f"{option} has the unknown value {value!r}; choose from {', '.join(choices)}")


def _select_suite(rows: pd.DataFrame, request: TableRequest) -> str:
    """Return the first suite of `rank_suites` with all requested rows and the most requested datasets."""
    selection.match_rows(rows, request.row_patterns)  # raises for a row that no suite has
    dataset_counts = {}
    for suite in selection.rank_suites(rows):
        suite_rows = rows[rows["suite"] == suite]
        if all(selection.find_matching_positions(suite_rows, pattern) for pattern in request.row_patterns):
            dataset_counts[suite] = len(set(request.datasets) & set(suite_rows["dataset_label"]))
    if not dataset_counts:
        locations = "; ".join(
            f"{pattern} is in {', '.join(selection.match_rows(rows, [pattern])['suite'].unique())}"
            for pattern in request.row_patterns
        )
        raise InputError(f"no suite has all of --rows ({locations}). To combine suites, name them with --suites")
    return max(dataset_counts, key=dataset_counts.__getitem__)


def _select_task(rows: pd.DataFrame, request: TableRequest, dataset_tasks: dict[str, str]) -> str:
    """Return the task that the choices imply, or else the first one that has rows."""
    tasks = {dataset: dataset_tasks[dataset] for dataset in request.datasets}
    tasks |= {metric: task for metric in request.metrics if (task := METRIC_FORMATS[metric].task)}
    if request.protocol:
        tasks[request.protocol] = PROTOCOL_TASKS[request.protocol]
    for pattern in request.row_patterns:
        row_tasks = set(selection.match_rows(rows, [pattern])["task"])
        if len(row_tasks) == 1:
            tasks[pattern] = row_tasks.pop()
    if len(set(tasks.values())) > 1:
        choices = ", ".join(f"{choice} ({task})" for choice, task in tasks.items())
        raise InputError(f"a table holds one task, but the choices belong to two: {choices}")
    return next(iter(tasks.values()), min(rows["task"]))


def _format_column(runs: pd.DataFrame, labels: list[str], dataset: str, metric: str, protocol: str) -> latex.Column:
    values = runs[runs["dataset_heading"] == dataset].set_index("label").reindex(labels)
    metric_cells = zip(format_metric(values, metric, protocol), values["seed_count"].notna(), strict=True)
    return latex.Column(
        group=DATASET_TITLES.get(dataset, dataset),
        heading=METRIC_FORMATS[metric].heading,
        best=METRIC_FORMATS[metric].best,
        cells=[cell if has_runs else NOT_RUN for cell, has_runs in metric_cells],
        is_bold=find_best_values(values, metric, protocol),
    )


def _format_caption(metrics: Sequence[str], protocol: str, runs: pd.DataFrame) -> str:
    formats = [METRIC_FORMATS[metric] for metric in metrics]
    names = ", ".join(metric.heading + (" (%)" if metric.scale == PERCENT_SCALE else "") for metric in formats)
    sentences = [f"{names} under the `{protocol}` protocol."]
    if set(metrics) & set(LOCALIZATION_METRICS):
        sentences.append("Localization uses raw scores.")
    sentences += [f"{FURTHER_METRIC_NOTES[metric]}." for metric in metrics if metric in CAPTION_NOTE_METRICS]
    seed_counts = runs["seed_count"].tolist()
    if max(seed_counts) > 1:
        seed_range = " to ".join(map(str, sorted({min(seed_counts), max(seed_counts)})))
        sentences.append(f"Mean ± standard deviation over {seed_range} seeds.")
    if any(metric.best for metric in formats):
        sentences.append("Best in bold.")
    if (runs["sweep_row"] != "").any():
        sentences.append("Choosing a setting by these values uses the test labels.")
    return " ".join(sentences)
