import json
from pathlib import Path

import numpy as np
import pytest

from vadbench.leaderboard.evaluation.evaluator import evaluate_protocol
from vadbench.leaderboard.evaluation.prediction_files.scores import write_scores
from vadbench.leaderboard.evaluation.score_checks import find_score_defect
from vadbench.leaderboard.records import read_records

from helpers.miniature import PED2, get_frame_labels


@pytest.fixture
def run_grade(run_cli, ped2):
    """Grade the scores `offset + gain * label` on the miniature Ped2."""

    def run(*arguments, gain, offset=0.25, **options):
        write_scores(Path("scores.csv"), {video: offset + gain * get_frame_labels(video) for video in PED2.test})
        return run_cli("grade", "scores.csv", "--dataset", "ucsd-ped2", *arguments, **options)

    return run


@pytest.mark.parametrize(("gain", "expected_message"), [(0, "are constant"), (-1, "are inverted")])
class TestDefectiveScores:
    def test_output_names_the_defect(self, run_grade, gain, expected_message):
        assert expected_message in run_grade(gain=gain)

    def test_json_output_names_the_defect(self, run_grade, gain, expected_message):
        assert expected_message in json.loads(run_grade("--json", gain=gain))["defect"]

    def test_entry_is_rejected(self, run_grade, gain, expected_message):
        assert expected_message in run_grade("--enter", "mine", gain=gain, expect_failure=True)
        assert not Path("runs").exists()


def test_valid_scores_have_no_defect(run_grade):
    assert json.loads(run_grade("--json", gain=1))["defect"] is None


@pytest.mark.parametrize("gain", [-0.05, 0, 0.05])
@pytest.mark.parametrize("seed", range(3))
def test_scores_near_chance_have_no_defect(seed, gain):
    rng = np.random.default_rng(seed)
    labels = {f"Test{number:03d}": np.arange(150) > 60 for number in range(1, 13)}
    scores = {video: gain * mask + rng.normal(size=len(mask)) for video, mask in labels.items()}
    assert find_score_defect(scores, evaluate_protocol(scores, labels, "standard")) is None


@pytest.mark.parametrize(("video_count", "is_inverted"), [(1, False), (3, False), (12, True)])
def test_moderately_low_auc_is_inverted_only_with_enough_videos(rng, video_count, is_inverted):
    labels = {f"Test{number:03d}": np.arange(1000) > 500 for number in range(video_count)}
    scores = {video: rng.normal(size=len(mask)) - mask for video, mask in labels.items()}
    assert (find_score_defect(scores, evaluate_protocol(scores, labels, "raw")) is not None) == is_inverted


@pytest.mark.slow
def test_entering_again_keeps_the_earlier_entry(run_grade):
    run_grade("--enter", "mine", gain=1)
    earlier_scores = Path("scores.csv").read_text()
    output = run_grade("--enter", "mine", gain=2)
    (superseded_path,) = Path("runs/superseded").rglob("scores.csv")
    assert superseded_path.read_text() == earlier_scores
    assert str(superseded_path.parent) in output


@pytest.mark.slow
def test_entering_again_replaces_the_row_in_the_tables(run_grade):
    run_grade("--enter", "mine", gain=1)
    run_grade("--enter", "mine", gain=2)
    (run_directory,) = read_records(Path("runs"))
    assert (run_directory / "scores.csv").read_text() == Path("scores.csv").read_text()


def test_regions_as_fractions_of_the_frame_are_rejected(run_grade):
    Path("regions.csv").write_text("video,frame,left,top,right,bottom,score\nTest001,1,0.1,0.2,0.5,0.6,3\n")
    assert "give them in pixels" in run_grade("--regions", "regions.csv", gain=1, expect_failure=True)
