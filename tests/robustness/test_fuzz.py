"""For any input, a parser returns a valid result or raises an InputError that names the input."""

import json
from contextlib import contextmanager
from functools import reduce
from operator import getitem
from pathlib import Path

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from vadbench.benchmarks.camera.preprocessing import read_ignore_mask
from vadbench.benchmarks.jobs import expand_suite
from vadbench.benchmarks.overrides import apply_overrides
from vadbench.benchmarks.suites import load_suite
from vadbench.datamodules.formats import mot, trajectories
from vadbench.datamodules.formats.interval_labels import IntervalLabels
from vadbench.datamodules.formats.matlab import read_script
from vadbench.errors import InputError
from vadbench.leaderboard.evaluation.prediction_files.classes import read_classes
from vadbench.leaderboard.evaluation.prediction_files.regions import read_regions
from vadbench.leaderboard.evaluation.prediction_files.scores import read_scores, write_csv, write_scores
from vadbench.leaderboard.records import read_record
from vadbench.leaderboard.reports.board import Leaderboard
from vadbench.leaderboard.reports.markdown_blocks import fill_blocks

RESULTS_DIRECTORY = Path(__file__).parents[2] / "leaderboard" / "results"
MUTATION_TOKENS = [
    *",;|\"'\n\r\t\0 .-+:#%e019[]{}*&!?=<>\\/²٣门\ufeff\x85\u2028\udcff",
    "nan",
    "inf",
    "1e999",
    "9" * 5000,
]
YAML_TOKENS = [
    *("[" * 600, "2020-13-45", "0x_", "&a [*a]", "<<: ", "? [1]: ", "~", "\n---\n", "{1: 2}", ": ", "- ", "\n  "),
    *(f"!!{tag} " for tag in ("set", "map", "int", "bool", "float", "binary", "timestamp", "python/name:os.getcwd")),
]
NESTED_ALIASES = "[&n0 [0, 0], " + ", ".join(f"&n{level + 1} [*n{level}, *n{level}]" for level in range(40)) + "]"
SUITE_PREFIX = "datasets: synthetic\nseeds: [0, 1]\nrows:\n  a:\n    method: scene-prior\n"


def apply_edit(text, edit):
    start_index, deleted_count, inserted_text = edit
    return text[:start_index] + inserted_text + text[start_index + deleted_count :]


def mutate_text(valid_text, tokens=MUTATION_TOKENS):
    """Return a strategy for `valid_text` with up to three substrings replaced by `tokens`."""
    insertions = st.lists(st.sampled_from(tokens), max_size=2).map("".join)
    edit = st.tuples(st.sampled_from(range(len(valid_text) + 1)), st.integers(0, 5), insertions)
    return st.lists(edit, max_size=3).map(lambda edits: reduce(apply_edit, edits, valid_text))


def write_input(text, name="fuzzed-input"):
    Path(name).write_bytes(text.encode(errors="surrogateescape"))
    return Path(name)


@contextmanager
def allow_input_error(expected_name="fuzzed-input"):
    try:
        yield
    except InputError as error:
        assert expected_name in str(error)


@given(mutate_text("video,frame,score\na,0,-1.5\na,1,2e3\n"))
def test_score_reader_returns_finite_scores(text):
    with allow_input_error():
        assert np.isfinite(read_scores(write_input(text), {"a": 2})["a"]).tolist() == [True, True]


@given(mutate_text("video;frame;prediction\na;0;Panic\na;1;abnormal object\n"))
def test_class_reader_returns_valid_classes(text):
    with allow_input_error():
        assert read_classes(write_input(text), {"a": np.array([0, 0])})["a"].min() >= 0


def assert_valid_boxes(frames):
    boxes = np.concatenate(frames)
    assert len(frames) == 2
    assert np.isfinite(boxes).all()
    assert (boxes[:, 2:4] >= boxes[:, :2]).all()


@given(mutate_text("video,frame,left,top,right,bottom,score\na,0,1,2,3.5,4,0.5\na,1,1,2,3,4,7\n"))
def test_region_reader_returns_valid_boxes(text):
    with allow_input_error():
        assert_valid_boxes(read_regions(write_input(text), {"a": 2})["a"])


@given(mutate_text("1,3,10,20.5,5,8,0.9,-1,-1,-1\n2,4,11,21,5,8,1,-1,-1,-1\n"))
def test_mot_reader_returns_valid_boxes(text):
    with allow_input_error():
        assert_valid_boxes(mot.read_boxes(write_input(text), 2))
        assert_valid_boxes(mot.read_tracks(write_input(text), 2)[0])


@given(mutate_text("video,start,end\na,1.5,0:03\n") | mutate_text("start_frame;end_frame\n2;4\n"))
def test_interval_reader_labels_every_frame(text):
    with allow_input_error():
        assert IntervalLabels(write_input(text), ["a"]).create_frame_labels("a", np.arange(9.0)).shape == (9,)


@pytest.mark.parametrize("cell", ["#N/A", "#REF!", "#DIV/0!", "#NAME?"])
def test_spreadsheet_error_cell_is_not_a_comment(cell):
    with pytest.raises(InputError, match="line 3"):
        IntervalLabels(write_input(f"video,start,end\n#b,1,2\n{cell},1,2"), ["b"])
    with pytest.raises(InputError, match="line 2"):
        mot.read_boxes(write_input(f"1,1,1,1,1,1,1\n{cell},1,1,1,1,1,1"), 1)


@given(mutate_text("TestVideoFile{end+1}.gt_frame = [2:3, 5];\n"))
def test_label_script_reader_labels_every_frame(text):
    with allow_input_error():
        assert read_script(write_input(text), {"a": 9})["a"].shape == (9,)


@pytest.mark.filterwarnings("error")
@given(mutate_text("1 2 0.5 0 1.5 1 0 1\n"))
@example("1 2 nan 0 1 1 0 1")
@example("")
def test_trajectory_reader_returns_finite_values(text):
    with allow_input_error():
        frames = trajectories.read_trajectories(write_input(text))
        assert frames
        assert all(np.isfinite(values).all() for frame in frames for values in frame)


@pytest.mark.filterwarnings("error")
@given(mutate_text("1 2 3\n4 5\n"))
@example("")
def test_group_reader_returns_ordered_pairs(text):
    with allow_input_error():
        assert all(first_id < second_id for first_id, second_id in trajectories.read_group_pairs(write_input(text)))


@pytest.mark.slow
@given(
    mutate_text(
        f"{SUITE_PREFIX}  b: {{method: causal-crowd, protocols: paper, settings: {{steps: 3}}}}\n",
        MUTATION_TOKENS + YAML_TOKENS,
    )
)
@example(f"{SUITE_PREFIX}    protocols: {NESTED_ALIASES}")
@example(f"{SUITE_PREFIX}    settings: {{a: 2020-13-45}}")
@example(f"{SUITE_PREFIX}    settings: !!map [1]")
def test_suite_expands_to_its_own_seeds(text):
    with allow_input_error(""):
        suite = load_suite(str(write_input(text, "fuzzed-input.yaml")))
        assert {job.seed for job in expand_suite(suite)} <= set(suite.seeds)


@pytest.mark.slow
@given(mutate_text("a.steps=[3, 4]", MUTATION_TOKENS + YAML_TOKENS))
@example("steps=" + "[" * 600)
@example("steps=!!bool x")
@example("steps={a: 1, a: 2}")
def test_override_changes_only_the_named_setting(text):
    suite = load_suite(str(write_input(SUITE_PREFIX.replace("scene-prior", "annealing-vrnn"), "fuzzed-input.yaml")))
    with allow_input_error("--set"):
        assert list(apply_overrides(suite, [text]).rows["a"].settings) == ["steps"]
        assert "a: 1, a: 2" not in text


@given(mutate_text("10,5,30,20"))
@example(f"0,0,{'9' * 5000},5")
def test_ignore_mask_covers_part_of_the_frame(text):
    with allow_input_error("--ignore"):
        assert 0 < read_ignore_mask([text], (64, 48), (32, 24)).mean() < 1


@pytest.fixture(scope="module")
def record_paths():
    rows = ("ucsd-ped2/scene-prior", "med-held-out/causal-crowd")
    return [RESULTS_DIRECTORY / "cpu" / row / "seed-0" / "record.json" for row in rows]


@pytest.fixture(scope="module")
def leaderboard(record_paths):
    return Leaderboard(list(map(read_record, record_paths)))


@pytest.mark.slow
@given(
    mutate_text(
        "<!-- vadbench: videos cpu scene-* -->\nold\n<!-- end -->\n", [*MUTATION_TOKENS, "<!-- end -->", "kappa"]
    )
)
def test_filling_blocks_is_idempotent_and_keeps_other_text(leaderboard, block):
    with allow_input_error(""):
        filled_text = fill_blocks(f"Before\n{block}\nAfter", leaderboard, RESULTS_DIRECTORY)
        assert filled_text.startswith("Before\n")
        assert filled_text.endswith("\nAfter")
        assert fill_blocks(filled_text, leaderboard, RESULTS_DIRECTORY) == filled_text


@pytest.mark.slow
@given(st.data(), st.sampled_from([None, True, -1, 0, 1e308, float("nan"), "", "<b>", [], [0], [[]], {}, {"a": 0}]))
def test_record_with_a_replaced_value_is_rendered_or_rejected(record_paths, data, value):
    record = json.loads(data.draw(st.sampled_from(record_paths)).read_text())
    key_path = []
    node = record
    while node and isinstance(node, dict | list) and (not key_path or data.draw(st.integers(0, 3))):
        key_path.append(data.draw(st.sampled_from(list(node) if isinstance(node, dict) else range(len(node)))))
        node = node[key_path[-1]]
    reduce(getitem, key_path[:-1], record)[key_path[-1]] = value
    with allow_input_error():
        assert Leaderboard([read_record(write_input(json.dumps(record)))]).format_files()


@pytest.mark.slow
@given(st.lists(st.text(" aA01#='\",;.门-", max_size=3).filter(str.strip), min_size=1, max_size=3, unique_by=str.strip))
@example(["#1", "a", "A"])
@example([" a", "b "])
@example(["=a", "'=a"])
def test_a_video_of_any_name_keeps_its_own_scores_and_labels(names):
    scores = {name: np.array([index], float) for index, name in enumerate(names)}
    write_scores(Path("fuzzed-input"), scores)
    assert read_scores(Path("fuzzed-input"), dict.fromkeys(names, 1)) == scores
    write_csv(
        Path("fuzzed-input"), ["video", "start", "end"], ([name, index, index] for index, name in enumerate(names))
    )
    labels = IntervalLabels(Path("fuzzed-input"), names)
    for index, name in enumerate(names):
        assert np.flatnonzero(labels.create_frame_labels(name, np.arange(3.0))).tolist() == [index]
