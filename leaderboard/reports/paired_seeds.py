"""The comparison of classification rows with a reference row, paired by seed."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import stdtrit

from vadbench.errors import InputError
from vadbench.leaderboard.reports import cells
from vadbench.leaderboard.reports.formats import EMPTY_CELL, TableRow, transpose_columns

CONFIDENCE_LEVEL = 0.95


def compute_mean_interval(values: NDArray[np.float64]) -> tuple[float, float]:
    """Return the bounds of Student's t interval for the mean of at least two `values`, [seed]."""
    quantile = stdtrit(len(values) - 1, (1 + CONFIDENCE_LEVEL) / 2)
    margin = quantile * values.std(ddof=1) / np.sqrt(len(values))
    return float(values.mean() - margin), float(values.mean() + margin)


def format_paired_differences(rows: pd.DataFrame) -> list[TableRow]:
    """Return the accuracy and Kappa of each row, and their mean differences from the first row with 95% intervals.

    Args:
        rows: Classification rows of `summarize_runs`, from one table and one protocol.

    Raises:
        InputError: If there is only one row or one seed, or if two rows differ in their seeds.
    """
    seeds_by_label = {
        label: [record.seed for record in records]
        for label, records in zip(rows["label"], rows["records"], strict=True)
    }
    seed_sets = set(map(tuple, seeds_by_label.values()))
    if len(rows) < 2 or len(seed_sets) > 1 or rows["seed_count"].min() < 2:
        raise InputError(f"paired differences need at least 2 rows with the same 2 or more seeds, got {seeds_by_label}")
    columns = {
        "Method": rows["label"].tolist(),
        "Seeds": [str(seed_count) for seed_count in rows["seed_count"]],
        "Accuracy": cells.format_percentages(rows, "accuracy"),
        "Δ accuracy (95% interval)": _format_differences(100 * _collect_metric(rows, "accuracy"), "+.2f"),
        "Kappa": cells.format_kappas(rows),
        "Δ Kappa (95% interval)": _format_differences(_collect_metric(rows, "kappa"), "+.4f"),
    }
    return transpose_columns(columns)


def _collect_metric(rows: pd.DataFrame, metric: str) -> NDArray[np.float64]:
    """Return the metric of every run, [row, seed]."""
    return np.array([[getattr(record.figures, metric) for record in records] for records in rows["records"]], float)


def _format_differences(values: NDArray[np.float64], format_spec: str) -> list[str]:
    """Format the difference of each row of `values`, [row, seed], from row 0, whose own cell is empty."""
    formatted_cells = [EMPTY_CELL]
    for differences in values[1:] - values[0]:
        low, high = compute_mean_interval(differences)
        formatted_cells.append(f"{differences.mean():{format_spec}} ({low:{format_spec}} to {high:{format_spec}})")
    return formatted_cells
