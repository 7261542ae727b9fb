"""`vadbench regression`."""

from collections.abc import Sequence
from pathlib import Path

from vadbench.benchmarks.regression_runs import RegressionSelection, check_baselines, train_baselines
from vadbench.benchmarks.suites import load_suite
from vadbench.errors import InputError, raise_collected_errors
from vadbench.leaderboard.regression import (
    SEEDS,
    RegressionResult,
    Status,
    format_results,
    read_baselines,
    write_baselines,
)


def run_regression(
    *,
    suite_name: str,
    method_names: list[str] | None,
    dataset_names: list[str] | None,
    baseline_directory: Path,
    should_accept: bool,
    data_directory: Path | None,
) -> None:
    """Retrain a suite and compare it with its baseline file, or with `should_accept` update that file."""
    suite = load_suite(suite_name).apply_selection(method_names, dataset_names, SEEDS)
    selection = RegressionSelection(suite, has_method_filter=bool(method_names), has_dataset_filter=bool(dataset_names))
    baseline_path = baseline_directory / f"{suite.name}.json"
    if not (should_accept or baseline_path.exists()):
        raise InputError(f"{baseline_path} does not exist; make it with --accept")
    stored_baselines = read_baselines(baseline_path) if baseline_path.exists() else []
    if should_accept:
        baselines = train_baselines(selection, stored_baselines, data_directory)
        write_baselines(baseline_path, baselines)
        print(f"{baseline_path} holds {len(baselines)} baselines.")
    else:
        results, run_failures = check_baselines(selection, stored_baselines, data_directory)
        _report_results(results, run_failures)


def _report_results(results: Sequence[RegressionResult], run_failures: Sequence[str]) -> None:
    """Print the table, and raise if a metric did not pass or a run failed."""
    if results:
        print(format_results(results))
    messages = [
        f"{' '.join(result.key)}, {result.metric}: {result.status}"
        for result in results
        if result.status is not Status.PASSED
    ]
    if any(result.status is Status.INCREASED for result in results):
        messages.append("Before you accept a rise, check that the method does not read the test labels")
    raise_collected_errors(
        [*messages, *run_failures], "the regression check failed. If the change is intended, run it with --accept"
    )
