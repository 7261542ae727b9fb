from pathlib import Path

import pytest

from vadbench.errors import InputError
from vadbench.leaderboard.records import read_record
from vadbench.leaderboard.regression import (
    Status,
    compare_to_baselines,
    compute_tolerance,
    create_baselines,
    read_baselines,
)

REPOSITORY_ROOT = Path(__file__).parents[2]
RECORD_PATH = REPOSITORY_ROOT / "tests/compatibility/format-1/anomaly-record-1.json"


def create_records(auc_values):
    """Return a record for each of the seeds 0, 1, ... with these AUC values."""
    records = []
    for seed, auc in enumerate(auc_values):
        record = read_record(RECORD_PATH)
        record.seed = seed
        record.metrics["standard"].auc = auc
        records.append(record)
    return records


@pytest.mark.parametrize(
    ("metric", "seed_values", "expected_tolerance"),
    [
        ("AUC", [0.9, 0.9, 0.9], 0.005),
        ("AUC", [0.9, 0.9001, 0.9], 0.01),
        ("AUC", [0.9, 0.904, 0.908], 0.012),
        ("AUC", [0.6, 0.7, 0.8], 0.02),
        ("Pixel AUC", [0.6, 0.7, 0.8], 0.02),
        ("Kappa", [0.3, 0.4, 0.5], 0.03),
    ],
)
def test_tolerance_follows_the_standard_deviation_within_limits(metric, seed_values, expected_tolerance):
    assert compute_tolerance(metric, seed_values) == pytest.approx(expected_tolerance)


@pytest.mark.parametrize(
    ("new_values", "expected_status"),
    [
        ([0.65], Status.PASSED),
        ([0.63], Status.DECREASED),  # equal to the baseline's mean, but not to its seed 0
        ([0.69], Status.INCREASED),
        ([0.60, 0.66, 0.63], Status.PASSED),
        ([0.635, 0.575, 0.605], Status.DECREASED),
        ([0.685, 0.625, 0.655], Status.INCREASED),
        ([0.63, 0.63], Status.DECREASED),
    ],
)
def test_first_seed_is_compared_with_first_seed_and_mean_with_mean(new_values, expected_status):
    baselines = create_baselines(create_records([0.66, 0.60, 0.63]))
    assert compare_to_baselines(baselines, create_records(new_values))[0].status is expected_status


def test_baseline_needs_all_seeds():
    with pytest.raises(InputError, match="needs the seeds"):
        create_baselines(create_records([0.6, 0.6]))


@pytest.mark.parametrize("suite", ["ci", "demo"])
def test_committed_baselines_allow_at_most_two_auc_points_or_three_kappa_points(suite):
    max_tolerances = {"AUC": 0.02, "Kappa": 0.03}
    for baseline in read_baselines(REPOSITORY_ROOT / f"leaderboard/results/baselines/{suite}.json"):
        assert compute_tolerance(baseline.metric, baseline.values) <= max_tolerances[baseline.metric]
