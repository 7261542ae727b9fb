"""The expansion of `--sweep` and of a row's `sweep:` key into jobs."""

from pathlib import Path

import pytest

from vadbench.benchmarks.jobs import expand_suite
from vadbench.benchmarks.overrides import apply_overrides
from vadbench.benchmarks.suites import load_suite
from vadbench.benchmarks.sweep_reuse import find_weight_reusing_indices
from vadbench.benchmarks.sweeps import apply_sweeps, parse_sweep
from vadbench.errors import InputError
from vadbench.leaderboard.records import SweepMetadata

from helpers.miniature import TINY_SETTINGS

VRNN_ROW = f"annealing-vrnn: {{settings: {TINY_SETTINGS['annealing-vrnn']}}}"


def expand_rows(rows, *sweeps, overrides=()):
    """Return the jobs of a suite with these YAML rows, without the baselines."""
    Path("own.yaml").write_text(f"datasets: ucsd-ped2\nrows: {{{rows}}}")
    suite = apply_sweeps(apply_overrides(load_suite("own.yaml"), overrides), sweeps, overrides)
    return [job for job in expand_suite(suite) if job.method in ("lu-2013", "annealing-vrnn")]


def list_row_names(*arguments, **options):
    return [job.row for job in expand_rows(*arguments, **options)]


@pytest.mark.parametrize(
    ("text", "expected_values"),
    [
        ("a=1,2.5", [1, 2.5]),
        ("a = 1, 2,", [1, 2]),
        ("a=0,0.05,100", [0, 0.05, 100]),
        ("a=[8,16],[16,32]", [[8, 16], [16, 32]]),
        ("a=null,true,x,'y,z'", [None, True, "x", "y,z"]),
    ],
)
def test_values_are_parsed_as_yaml(text, expected_values):
    assert parse_sweep(text) == ("a", expected_values)


def test_each_combination_is_a_row_with_its_values():
    jobs = expand_rows(VRNN_ROW, "widths=[4,4],[8,8]", "annealing-vrnn.trainer.max_steps=1,2")
    assert {job.row: (job.settings["widths"], job.trainer_options["max_steps"]) for job in jobs} == {
        "annealing-vrnn (trainer.max_steps=1, widths=[4,4])": ([4, 4], 1),
        "annealing-vrnn (trainer.max_steps=2, widths=[4,4])": ([4, 4], 2),
        "annealing-vrnn (trainer.max_steps=1, widths=[8,8])": ([8, 8], 1),
        "annealing-vrnn (trainer.max_steps=2, widths=[8,8])": ([8, 8], 2),
    }


def test_overridden_setting_is_in_the_name_but_is_not_swept():
    (job,) = expand_rows("lu-2013: ", "vectors=5", overrides=["components=60"])
    assert job.row == "lu-2013 (components=60, vectors=5)"
    assert job.sweep == SweepMetadata(row="lu-2013", settings=["vectors"])


def test_equal_values_give_one_row():
    assert list_row_names("lu-2013: ", "error_bound=0.3,3e-1,0.30") == ["lu-2013 (error_bound=0.3)"]


def test_batch_count_and_batch_fraction_give_different_rows():
    assert len(expand_rows(VRNN_ROW, "trainer.limit_train_batches=1,1.0")) == 2


def test_sweep_key_overrides_the_settings_of_a_dataset():
    row = "mine: {method: lu-2013, per_dataset: {ucsd-ped2: {vectors: 9}}, sweep: {vectors: [3, 4]}}"
    assert {job.row: job.settings["vectors"] for job in expand_rows(row)} == {
        "mine (vectors=3)": 3,
        "mine (vectors=4)": 4,
    }


def test_sweep_key_accepts_sections():
    assert list_row_names("lu-2013: {sweep: {data: {val_fraction: [0, 0.5]}}}") == [
        "lu-2013 (data.val_fraction=0)",
        "lu-2013 (data.val_fraction=0.5)",
    ]


def test_command_line_replaces_the_values_of_the_sweep_key():
    assert list_row_names("lu-2013: {sweep: {vectors: [3, 4]}}", "vectors=5") == ["lu-2013 (vectors=5)"]


def test_override_selects_one_point_of_the_sweep_key():
    row = "lu-2013: {sweep: {vectors: [3, 4]}}"
    assert expand_rows(row, overrides=["vectors=4"]) == expand_rows(row)[1:]


def test_variant_that_the_swept_setting_defines_joins_its_method():
    rows = "lu-2013: , small: {method: lu-2013, settings: {vectors: 3}}"
    assert list_row_names(rows, "vectors=3,4") == ["lu-2013 (vectors=3)", "lu-2013 (vectors=4)"]


def test_swept_built_in_suite_is_renamed():
    suite = load_suite("cpu").apply_selection(["lu-2013"], ["ucsd-ped2"], [0])
    assert {job.suite for job in expand_suite(apply_sweeps(suite, ["vectors=3,4"]))} == {"custom-cpu"}


def test_only_points_with_other_scoring_settings_reuse_weights():
    assert find_weight_reusing_indices(expand_rows("lu-2013: ", "vectors=3,4", "smoothing_frames=1,3")) == {1, 3}


@pytest.mark.parametrize(
    ("sweeps", "expected_message"),
    [
        (["vectors"], "takes NAME=A,B"),
        (["vectors=3,,4"], "--sweep vectors=3,,4 is not valid YAML"),
        (["vectors=1,000,2,000"], "thousands separators"),
        (["vectors=3,many"], "lu-2013 with {'vectors': 'many'}: vectors"),
        (["vektors=3,4"], "no row has the setting 'vektors'"),
        (["vectors=3,4", "lu-2013.vectors=5"], "both set vectors of lu-2013"),
        (["components=50,70"], "--set components=60 and --sweep components=50,70"),
        (["data.num_workers=0,1"], "changes no result"),
        ([f"{name}={','.join(map(str, range(1000)))}" for name in ("vectors", "height")], "1,000,000 grid points"),
    ],
)
def test_invalid_sweep_is_rejected(sweeps, expected_message):
    with pytest.raises(InputError, match=expected_message):
        expand_rows("lu-2013: ", *sweeps, overrides=["components=60"])


@pytest.mark.parametrize("values", ["3", "'3,4'", "[]", "null"])
def test_sweep_key_needs_lists(values):
    with pytest.raises(InputError, match="vectors needs a list of values"):
        expand_rows(f"lu-2013: {{sweep: {{vectors: {values}}}}}")
