from pathlib import Path

import numpy as np
import pytest

from vadbench.datamodules.formats.matlab import read_mat, read_script
from vadbench.datamodules.formats.trajectories import read_group_pairs, read_trajectories
from vadbench.datamodules.formats.yaml import read_yaml
from vadbench.errors import InputError
from vadbench.leaderboard.evaluation.prediction_files.scores import read_scores

from helpers.miniature import write_cell_array

FRAME_COUNTS = {"a": 5, "b": 5}


def write_file(text):
    Path("input.txt").write_text(text, encoding="utf-8")
    return Path("input.txt")


@pytest.mark.parametrize(
    "script",
    [
        "x{2}.gt_frame = [4:5];\nx{1}.gt_frame = [1, 2];\n",
        "x{end+1}.gt_frame = 1:2;\nx{end+1}.gt_frame = 4:5\n",
        "x{end+1}.gt_frame = [1, ... first\n 2]; x{end+1}.gt_frame = [4:5];\n",
        "%{\nx{end+1}.gt_frame = [3];\n%}\nx{end+1}.gt_frame = [1:2];\nx{end+1}.gt_frame = [4:5]; % van\n",
    ],
    ids=["explicit indices", "no brackets", "line continuation", "block comment"],
)
def test_label_script_is_read_as_matlab_runs_it(script):
    labels = read_script(write_file(script), FRAME_COUNTS)
    assert {video: np.flatnonzero(mask).tolist() for video, mask in labels.items()} == {"a": [0, 1], "b": [3, 4]}


@pytest.mark.parametrize(
    ("script", "expected_message"),
    [
        ("x{1}.gt_frame = [1];\nx{1}.gt_frame = [2];\n", "video 1 twice"),
        ("x{1}.gt_frame = [1];\nx{3}.gt_frame = [2];\n", "does not assign gt_frame of video 2"),
        ("x{1}.gt_frame = [1:2] + 1;\nx{2}.gt_frame = [2];\n", "not a list of frame ranges"),
    ],
)
def test_ambiguous_label_script_is_rejected(script, expected_message):
    with pytest.raises(InputError, match=expected_message):
        read_script(write_file(script), FRAME_COUNTS)


def test_mat_file_with_nan_is_rejected():
    write_cell_array(Path("labels.mat"), "gt", [np.array([[1.0], [np.nan]])])
    with pytest.raises(InputError, match="2xN array"):
        read_mat(Path("labels.mat"), {"a": 5})


@pytest.mark.parametrize(
    "text",
    [
        "   1.0e+00   2.0e+00   3.5e+00   0   4   5   0   6\n",
        "1\t2 3.5\t0 4 5 0 6\n",
        "1;2;3,5;0;4;5;0;6\n",
        "frame,id,x,y,z,vx,vy,vz\n1,2,3.5,4,0,5,6,0\n",
    ],
)
def test_trajectories_are_read_with_any_separator_and_by_column_names(text):
    (frame,) = read_trajectories(write_file(text))
    assert [array.tolist() for array in frame] == [[2], [[3.5, 4]], [[5, 6]]]


def test_group_members_may_be_separated_by_commas():
    assert read_group_pairs(write_file("3, 1\n\n4;5\n")) == {(1, 3), (4, 5)}


def test_invalid_group_member_is_rejected_with_its_line_number():
    with pytest.raises(InputError, match="line 2: 'x' is not a person id"):
        read_group_pairs(write_file("1 2\n3 x\n"))


@pytest.mark.parametrize("value", ["010", "1:30"])
def test_yaml_number_in_another_base_is_rejected(value):
    with pytest.raises(InputError, match=f"{value} is ambiguous"):
        read_yaml(f"steps: {value}", "suite.yaml")


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [("rows:\n\ta: 1\n", "Line 2 has a tab"), ("a: 1\nb:\xa02\nc: 3\n", "Line 2 has a no-break space")],
)
def test_yaml_error_names_invalid_whitespace(text, expected_message):
    with pytest.raises(InputError, match=expected_message):
        read_yaml(text, "suite.yaml")


def test_video_number_shared_by_two_videos_is_rejected():
    with pytest.raises(InputError, match="'1' is none of the test videos"):
        read_scores(write_file("video,frame,score\n1,0,0.5\n"), {"north_01": 1, "south_01": 1})
