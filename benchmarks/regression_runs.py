"""Retraining a suite to check its metrics against stored baselines, or to replace those."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from vadbench.benchmarks.data_config import DataConfig
from vadbench.benchmarks.jobs import Job, expand_suite
from vadbench.benchmarks.runner import Run, SuiteResult, run_jobs
from vadbench.benchmarks.suites import Suite
from vadbench.leaderboard.regression import (
    LOCALIZATION_METRICS,
    SEEDS,
    Baseline,
    RegressionResult,
    RowKey,
    compare_to_baselines,
    create_baselines,
)

logger = logging.getLogger("vadbench")


@dataclass(frozen=True)
class RegressionSelection:
    """The part of a suite that is retrained. Baselines outside it are neither checked nor replaced."""

    suite: Suite  # restricted to the selected rows and datasets, with the seeds `SEEDS`
    has_method_filter: bool
    has_dataset_filter: bool

    def select_baselines(
        self, baselines: Sequence[Baseline], jobs: Sequence[Job], runs: Sequence[Run]
    ) -> list[Baseline]:
        # A job has a labelled directory's path, but its record and its baseline have only a short name.
        dataset_names = {job.dataset for job in jobs} | {run.record.dataset.name for run in runs}
        return [
            baseline
            for baseline in baselines
            if (not self.has_dataset_filter or baseline.dataset in dataset_names)
            and (not self.has_method_filter or baseline.row in self.suite.rows)
        ]


def train_baselines(
    selection: RegressionSelection, stored_baselines: Sequence[Baseline], data_directory: Path | None
) -> list[Baseline]:
    """Train every seed, and return `stored_baselines` with the selected ones replaced by the new results."""
    jobs = expand_suite(selection.suite)
    with TemporaryDirectory(prefix="vadbench-") as temporary_directory:
        suite_result = _run_isolated_jobs(jobs, data_directory, Path(temporary_directory))
    suite_result.raise_failures()
    replaced_baselines = selection.select_baselines(stored_baselines, jobs, suite_result.runs)
    retained_baselines = [baseline for baseline in stored_baselines if baseline not in replaced_baselines]
    return [*retained_baselines, *create_baselines(run.record for run in suite_result.runs)]


def check_baselines(
    selection: RegressionSelection, stored_baselines: Sequence[Baseline], data_directory: Path | None
) -> tuple[list[RegressionResult], list[str]]:
    """Train the first seed, and the other seeds of each row that is outside its tolerance.

    Returns:
        The result for each metric, and an error message for each run that failed.
    """
    jobs = expand_suite(selection.suite)
    with TemporaryDirectory(prefix="vadbench-") as temporary_directory:
        first_seed_jobs = _select_first_seed_jobs(jobs, stored_baselines)
        suite_result = _run_isolated_jobs(first_seed_jobs, data_directory, Path(temporary_directory))
        baselines = selection.select_baselines(stored_baselines, jobs, suite_result.runs)
        records = [run.record for run in suite_result.runs]
        failures = list(suite_result.failures)
        if retry_jobs := _select_retry_jobs(suite_result.runs, compare_to_baselines(baselines, records)):
            logger.info("Training the other seeds of each row that is outside its tolerance")
            retry_result = _run_isolated_jobs(retry_jobs, data_directory, Path(temporary_directory))
            records += [run.record for run in retry_result.runs]
            failures += retry_result.failures
    return compare_to_baselines(baselines, records), failures


def _run_isolated_jobs(jobs: list[Job], data_directory: Path | None, temporary_directory: Path) -> SuiteResult:
    """Run `jobs` with temporary run and cache directories, so that no earlier result can hide a change."""
    return run_jobs(jobs, temporary_directory / "runs", DataConfig(data_directory, temporary_directory / "cache"))


def _select_first_seed_jobs(jobs: Sequence[Job], baselines: Sequence[Baseline]) -> list[Job]:
    """Return the jobs of the first seed. Localisation takes a second pass, so only rows that store it compute it."""
    localized_rows = {baseline.row for baseline in baselines if baseline.localization is not None}
    return [replace(job, use_localization=job.row in localized_rows) for job in jobs if job.seed == SEEDS[0]]


def _select_retry_jobs(runs: Sequence[Run], results: Sequence[RegressionResult]) -> list[Job]:
    """Return the jobs of the other seeds, for each run that has a metric outside its tolerance."""
    jobs = []
    for run in runs:
        key = RowKey.from_record(run.record)
        metrics = {result.metric for result in results if result.key == key and result.is_outside_tolerance}
        if metrics:
            needs_localization = not metrics.isdisjoint(LOCALIZATION_METRICS.values())
            jobs += [replace(run.job, seed=seed, use_localization=needs_localization) for seed in SEEDS[1:]]
    return jobs
