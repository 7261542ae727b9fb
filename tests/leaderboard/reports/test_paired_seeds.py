"""The `paired` block, which compares classification rows seed by seed."""

from pathlib import Path

import pytest
from scipy.stats import ttest_rel

from vadbench.errors import InputError
from vadbench.leaderboard.records import read_record
from vadbench.leaderboard.reports.board import Leaderboard
from vadbench.leaderboard.reports.markdown_blocks import fill_blocks

RUNS_DIRECTORY = Path(__file__).parents[2] / "compatibility/0.3.0/runs"
RECORD_PATH = RUNS_DIRECTORY / "released/synthetic-crowd-paper/emotion-lookup/seed-0/record.json"
FULL_KAPPAS = [0.90, 0.60, 0.75, 0.80]
ABLATED_KAPPAS = [0.87, 0.59, 0.70, 0.79]

pytestmark = pytest.mark.slow


def create_records(row, kappas, first_seed=0):
    """Return one record for each Kappa, whose accuracy is half of that Kappa."""
    record = read_record(RECORD_PATH)
    return [
        record.model_copy(
            update={
                "row": row,
                "seed": seed,
                "figures": record.figures.model_copy(update={"kappa": kappa, "accuracy": kappa / 2}),
            }
        )
        for seed, kappa in enumerate(kappas, first_seed)
    ]


def fill_paired_block(records, patterns="full,ablated"):
    page = f"<!-- vadbench: paired released {patterns} paper -->\n<!-- end -->"
    return fill_blocks(page, Leaderboard(records), RUNS_DIRECTORY)


def test_intervals_match_the_paired_t_test_of_scipy(parse_table):
    records = [*reversed(create_records("ablated", ABLATED_KAPPAS)), *create_records("full", FULL_KAPPAS)]
    full_row, ablated_row = parse_table(fill_paired_block(records))
    low, high = ttest_rel(ABLATED_KAPPAS, FULL_KAPPAS).confidence_interval()
    assert full_row["Δ Kappa (95% interval)"] == "-"
    assert ablated_row["Δ Kappa (95% interval)"] == f"-0.0250 ({low:+.4f} to {high:+.4f})"
    assert ablated_row["Δ accuracy (95% interval)"] == f"-1.25 ({50 * low:+.2f} to {50 * high:+.2f})"


def test_first_pattern_is_the_reference_even_if_its_kappa_is_lower(parse_table):
    records = [*create_records("full", FULL_KAPPAS), *create_records("ablated", ABLATED_KAPPAS)]
    _, full_row = parse_table(fill_paired_block(records, "ablated,full"))
    assert full_row["Δ Kappa (95% interval)"].startswith("+0.0250")


@pytest.mark.parametrize(("seed_count", "first_ablated_seed"), [(4, 1), (1, 0)], ids=["different-seeds", "one-seed"])
def test_rows_need_the_same_two_or_more_seeds(seed_count, first_ablated_seed):
    full_records = create_records("full", FULL_KAPPAS[:seed_count])
    ablated_records = create_records("ablated", ABLATED_KAPPAS[:seed_count], first_ablated_seed)
    with pytest.raises(InputError, match="the same 2 or more seeds"):
        fill_paired_block(full_records + ablated_records)
