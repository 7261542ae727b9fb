import unicodedata
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vadbench.datamodules.formats.interval_labels import IntervalLabels
from vadbench.datamodules.formats.matlab import read_script
from vadbench.datamodules.formats.mot import read_boxes
from vadbench.datamodules.formats.text import decode_text
from vadbench.datamodules.formats.trajectories import read_group_pairs, read_trajectories
from vadbench.datamodules.formats.yaml import read_yaml
from vadbench.datamodules.types import BEHAVIOURS
from vadbench.errors import InputError
from vadbench.leaderboard.evaluation.prediction_files.classes import read_classes
from vadbench.leaderboard.evaluation.prediction_files.regions import read_regions
from vadbench.leaderboard.evaluation.prediction_files.scores import read_scores

# For each format: a file, a function that reads one value from it, and the expected value.
FORMATS = {
    "labels": (
        "video,start,end\ncafé,1,1\n",
        lambda path: IntervalLabels(path, ["café"]).create_frame_labels("café", np.arange(2.0)).tolist(),
        [False, True],
    ),
    "scores": ("video,frame,score\ncafé,0,2\n", lambda path: read_scores(path, {"café": 1})["café"][0], 2),
    "classes": (
        "video,frame,prediction\ncafé,0,panic\n",
        lambda path: BEHAVIOURS[read_classes(path, {"café": np.zeros(1, int)})["café"][0]],
        "panic",
    ),
    "regions": (
        "video,frame,left,top,right,bottom,score\ncafé,0,1,2,3,4,5\n",
        lambda path: read_regions(path, {"café": 1})["café"][0].tolist(),
        [[1, 2, 3, 4, 5]],
    ),
    "boxes": ("# café\n1,-1,1,2,3,4,1\n", lambda path: read_boxes(path, 1)[0].tolist(), [[1, 2, 4, 6, 1]]),
    "trajectories": ("# café\n1 2 3 0 4 5 0 6\n", lambda path: read_trajectories(path)[0].positions.tolist(), [[3, 4]]),
    "groups": ("# café\n1 2\n", read_group_pairs, {(1, 2)}),
    "script": ("% café\nx.gt_frame = [2:2];\n", lambda path: read_script(path, {"a": 2})["a"].tolist(), [False, True]),
    "suite": ("datasets: café\n", lambda path: read_yaml(path.read_bytes(), "suite"), {"datasets": "café"}),
}


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("format_name", FORMATS)
def test_every_format_is_read_in_every_encoding(format_name, encoding, newline):
    text, read_value, expected_value = FORMATS[format_name]
    Path("input.txt").write_text(text, encoding=encoding, newline=newline)
    assert read_value(Path("input.txt")) == expected_value


@pytest.mark.parametrize("format_name", ["labels", "scores", "classes", "regions"])
def test_decomposed_video_name_matches_composed_name(format_name):
    text, read_value, expected_value = FORMATS[format_name]
    Path("input.txt").write_text(unicodedata.normalize("NFD", text), encoding="utf-8")
    assert read_value(Path("input.txt")) == expected_value


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("name", ["niño", "Tür Süd", "estação", "à côté", "Køkken", "œuvre", "€"])
def test_short_file_with_accented_name_is_decoded_exactly(name, encoding):
    text = f"video,start,end\n{name},1,2\n"
    assert decode_text(text.encode(encoding), "labels.csv") == text


@pytest.mark.slow
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@given(text=st.text(st.characters(codec="utf-8", exclude_characters="\0\r\ufeff")))
def test_unicode_text_is_never_decoded_as_another_encoding(text, encoding):
    assert decode_text(text.encode(encoding), "labels.csv") == text


def test_binary_content_is_rejected_by_name():
    with pytest.raises(InputError, match=r"labels\.xlsx is not text"):
        decode_text(bytes(range(256)), "labels.xlsx")


@pytest.mark.parametrize(("name", "encoding"), [("ворота", "cp1251"), ("正門", "shift_jis"), ("玄関", "shift_jis")])
@pytest.mark.parametrize("format_name", ["labels", "scores", "classes", "regions"])
def test_error_for_an_unsupported_encoding_names_the_cause(format_name, name, encoding):
    text, read_value, _ = FORMATS[format_name]
    Path("input.txt").write_text(text.replace("café", name), encoding=encoding)
    with pytest.raises(InputError, match="save it as UTF-8"):
        read_value(Path("input.txt"))
