"""Score files, and the `grade` command."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vadbench.errors import InputError
from vadbench.leaderboard.evaluation.prediction_files.scores import read_scores, write_scores

from helpers.miniature import PED2, get_frame_labels
from helpers.reference_metrics import compute_pairwise_auc

GRADE_COMMAND = ("grade", "mine.csv", "--dataset", "ucsd-ped2", "--protocol", "raw")
FRAME_COUNTS = {"Test001": 2, "Test002": 1}
VALID_CSV = "video,frame,score\nTest001,0,-1.5\nTest001,1,2.25\nTest002,0,3e-2\n"


def parse_scores(tmp_path, text):
    (tmp_path / "scores.csv").write_bytes(text.encode())
    return {
        video: video_scores.tolist()
        for video, video_scores in read_scores(tmp_path / "scores.csv", FRAME_COUNTS).items()
    }


@pytest.mark.parametrize(
    "text",
    [
        VALID_CSV,
        VALID_CSV.upper(),
        "\ufeff" + VALID_CSV.replace("\n", "\r\n"),
        VALID_CSV.replace("\n", "\r"),
        VALID_CSV.replace(",", "\t"),
        VALID_CSV.replace(",", "   "),
        VALID_CSV.replace(",", " , "),
        VALID_CSV.replace(",", ";").replace(".", ","),
        VALID_CSV.replace("\n", ",,\n,,,,\n\n"),
        VALID_CSV.replace("Test00", "0"),
        VALID_CSV.replace(",1,", ",1.0,"),
        VALID_CSV.replace(",1,", ",1.000000,"),
        VALID_CSV.replace(",1,", ",1.000000000000000000e+00,"),
        VALID_CSV.replace("-1", "\N{MINUS SIGN}1"),
        re.sub(r"[^,\n]+", r'"\g<0>"', VALID_CSV),
        f'My "best scores, by video and frame\n\n{VALID_CSV}',
        f"sep=,\n{VALID_CSV}",
        f"# {VALID_CSV}",
        ",score,note,frame,video\n0,0.03,,0,2\n1,2.25,x,1,1\n2,-1.5,,0,1",
    ],
)
def test_formatting_variants_give_the_same_scores(tmp_path, text):
    assert parse_scores(tmp_path, text) == {"Test001": [-1.5, 2.25], "Test002": [0.03]}


@pytest.mark.parametrize(
    ("old", "new", "expected_message"),
    [
        ("Test001,1,2.25\n", "", "missing for Test001 frame 1"),
        ("Test002,0,3e-2\n", "", "missing for Test002 frame 0"),
        ("Test001,1", "Test001,0", "line 3: Test001 frame 0 is repeated"),
        ("Test002", "01", "Test001 frame 0 is repeated"),
        *(("2.25", cell, "Test001 frame 1 has the score") for cell in ("NaN", "-inf", "", "high", "1e999", "1_0")),
        ("Test001,1", "Test001,2", "count from 0"),
        *(("Test001,1", f"Test001,{cell}", "not a whole number") for cell in ("-1", "0.5", "1.000", "")),
        ("Test002", "Train002", "'Train002' is none of the test videos"),
        ("2.25", "2,25", "4 cells where the file has 3 columns"),
        ("2.25", '"2,250"', "ambiguous"),
        ("2.25", '"2,25"', "ambiguous"),
        ("score", "value", "no header"),
        ("score", "score,Score", "twice"),
    ],
)
def test_invalid_file_is_rejected_by_video_and_frame(tmp_path, old, new, expected_message):
    with pytest.raises(InputError, match=expected_message):
        parse_scores(tmp_path, VALID_CSV.replace(old, new))


def test_oversized_file_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr("vadbench.datamodules.formats.text.MAX_FILE_BYTES", 10)
    with pytest.raises(InputError, match="limit"):
        parse_scores(tmp_path, VALID_CSV)


@pytest.mark.slow
@given(st.lists(st.floats(width=32, allow_nan=False, allow_infinity=False), min_size=1, max_size=20))
def test_written_scores_round_trip_exactly(tmp_path_factory, values):
    path, video_scores = tmp_path_factory.mktemp("scores") / "scores.csv", np.array(values, np.float32)
    write_scores(path, {'a "clip", 门': video_scores})
    (restored_scores,) = read_scores(path, {'a "clip", 门': len(video_scores)}).values()
    assert np.array_equal(restored_scores.astype(np.float32), video_scores)


@given(st.integers(0, len(VALID_CSV)), st.integers(0, 4), st.text(',;"\n\r\t\0 .-e0159#Test²', max_size=6))
def test_mutated_file_gives_finite_scores_or_an_input_error(tmp_path_factory, start_index, deleted_count, noise):
    try:
        scores = parse_scores(
            tmp_path_factory.mktemp("scores"),
            VALID_CSV[:start_index] + noise + VALID_CSV[start_index + deleted_count :],
        )
    except InputError as error:
        assert "scores.csv" in str(error)
    else:
        assert np.isfinite(scores["Test001"] + scores["Test002"]).sum() == 3


@pytest.fixture
def ped2_scores(ped2, rng):
    """Noisy scores for the miniature Ped2, which are also written to mine.csv."""
    scores = {video: rng.random(frame_count) + get_frame_labels(video) / 2 for video, frame_count in PED2.test.items()}
    write_scores(Path("mine.csv"), scores)
    return scores


def test_json_output_has_the_reference_auc(run_cli, ped2_scores):
    labels = np.concatenate([get_frame_labels(video) for video in ped2_scores])
    expected_auc = compute_pairwise_auc(np.concatenate(list(ped2_scores.values())), labels)
    assert json.loads(run_cli(*GRADE_COMMAND, "--json"))["auc"] == pytest.approx(expected_auc)


def test_json_output_has_the_secondary_metrics(run_cli, ped2_scores):
    assert {"macro_auc", "ap", "eer"} < json.loads(run_cli(*GRADE_COMMAND, "--json")).keys()


def test_output_states_the_video_count_of_the_macro_auc(run_cli, ped2_scores):
    assert "over the 2 videos" in run_cli(*GRADE_COMMAND)


@pytest.mark.parametrize(
    ("option", "value", "expected_message"),
    [("--labels", "masks", "not masks"), ("--protocol", "best", "unknown protocol")],
)
def test_invalid_option_is_rejected(run_cli, ped2_scores, option, value, expected_message):
    assert expected_message in run_cli(*GRADE_COMMAND, option, value, expect_failure=True)


def test_missing_score_file_is_reported(run_cli, ped2):
    assert "absent.csv" in run_cli("grade", "absent.csv", "--dataset", "ucsd-ped2", expect_failure=True)


def test_scores_of_an_incomplete_dataset_require_allow_partial(run_cli, ped2, ped2_scores):
    (ped2 / "Test" / "Test003" / "002.tif").unlink()
    write_scores(Path("mine.csv"), {video: ped2_scores[video] for video in ("Test001", "Test002")})
    assert "missing for the test videos Test003" in run_cli(*GRADE_COMMAND, expect_failure=True)
    assert "partial copy" in run_cli(*GRADE_COMMAND, "--allow-partial")
