"""Reuse of finished runs and trained weights among the grid points of sweeps."""

import json
from collections.abc import Hashable, Sequence
from dataclasses import replace
from pathlib import Path

from vadbench.benchmarks.jobs import Job
from vadbench.leaderboard.records import ClassificationRecord, scan_records


def adopt_stored_row_names(jobs: Sequence[Job], dataset_names: Sequence[str], output_directory: Path) -> list[Job]:
    """Return `jobs`, with each grid point that an earlier sweep has run under the name that it had then.

    Adding `b=1,2` to a sweep of `a` would otherwise repeat each `ROW (a=A)` as `ROW (a=A, b=1)`, if 1 is the recipe's.

    Args:
        jobs: The jobs, with the suite names that they have in `output_directory`.
        dataset_names: The name of each job's dataset in its record.
        output_directory: Where the earlier runs are.
    """
    stored_names: dict[Hashable, set[str]] = {}
    for suite in {job.suite for job in jobs if job.sweep}:
        records, _ = scan_records(output_directory / suite)
        for record in records.values():
            if record.sweep:
                protocol = record.protocol if isinstance(record, ClassificationRecord) else None
                options = json.dumps(record.options, sort_keys=True)
                stored_key = suite, record.dataset.name, protocol, record.method, record.sweep.row, options
                stored_names.setdefault(stored_key, set()).add(record.row)
    requested_names = {job.row for job in jobs}
    renamed_jobs = list(jobs)
    for index, (job, dataset_name) in enumerate(zip(jobs, dataset_names, strict=True)):
        if job.sweep:
            options = json.dumps(job.recorded_options, sort_keys=True)
            names = stored_names.get((job.suite, dataset_name, job.protocol, job.method, job.sweep.row, options), set())
            if job.row not in names:
                renamed_jobs[index] = replace(job, row=min(names - requested_names, default=job.row))
    return renamed_jobs


def find_weight_reusing_indices(jobs: Sequence[Job]) -> set[int]:
    """Return the indices of the grid points that differ from an earlier job only in scoring settings."""
    training_keys = set()
    indices = set()
    for index, job in enumerate(jobs):
        options = {name: value for name, value in job.recorded_options.items() if name not in job.scoring_settings}
        key = job.dataset, job.protocol, job.method, job.seed, json.dumps(options, sort_keys=True)
        if job.sweep and key in training_keys:
            indices.add(index)
        training_keys.add(key)
    return indices
