import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from vadbench.datamodules.formats import mot
from vadbench.datamodules.modules import AnomalyDataModule
from vadbench.errors import InputError

from helpers.miniature import AVENUE, write_avenue

VALID_TEXT = "1,-1,10.5,20,5,8,0.75,-1,-1,-1\n3,-1,1,2,3,4,1,-1,-1,-1\n3,7,9,9,9,9,0,-1,-1,-1\n"
EXPECTED_BOXES = [[[10.5, 20, 15.5, 28, 0.75]], [], [[1, 2, 4, 6, 1]], []]


@pytest.fixture
def parse_boxes(tmp_path):
    def parse(text, frame_count=4):
        (tmp_path / "boxes.txt").write_bytes(text.encode())
        return [boxes.tolist() for boxes in mot.read_boxes(tmp_path / "boxes.txt", frame_count)]

    return parse


@pytest.mark.parametrize(
    "text",
    [
        VALID_TEXT,
        "\ufeff" + VALID_TEXT.replace("\n", "\r\n\r\n"),
        VALID_TEXT.replace(",", ";").replace(".", ","),
        VALID_TEXT.replace(",", "\t"),
        VALID_TEXT.replace(",", "  "),
        VALID_TEXT.replace(",", ", "),
        VALID_TEXT.replace(",-1,-1,-1", ""),
        VALID_TEXT.replace("3,-1", "3.0,"),
        f"2024 detections, camera 2\n\nFrame,ID,BB_Left,BB_Top,BB_Width,BB_Height,Conf,x,y,z\n{VALID_TEXT}",
        f"f,i,x,y,w,h,c\n{VALID_TEXT}",
        "id,frame,width,height,left,top,confidence\n,3,3,4,1,2,1\n,1,5,8,10.5,20,0.75",
    ],
)
def test_formatting_variants_give_the_same_boxes(parse_boxes, text):
    assert parse_boxes(text) == EXPECTED_BOXES


@pytest.mark.parametrize("text", ["", "\n\n", "frame,id,left,top,width,height,confidence\n"])
def test_file_without_rows_gives_no_boxes(parse_boxes, text):
    assert parse_boxes(text) == [[]] * 4


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("0,-1,1,2,3,4,1", "line 1: frame 0 .* count from 1 to 4"),
        (f"{VALID_TEXT}5,-1,1,2,3,4,1", "line 4: frame 5"),
        ("1.5,-1,1,2,3,4,1", "frame 1.5"),
        (f"1,-1,nan,2,3,4,1\n{VALID_TEXT}", "line 1: left is 'nan'"),
        ("1,-1,1,2,-3,4,1", "negative"),
        ("1,-1,1,2,3e9,4,1", "width is '3e9'"),
        ("1,-1,1,2,3,4", "confidence is ''"),
        ("no boxes here", "has no row"),
        (f"top,left,frame,id,breite,hoehe,c\n{VALID_TEXT}", "line 1: .* in that order"),
        ("1,-1,1,2,3,4,1\n" * 1001, "limit of 1,000"),
    ],
    ids=lambda value: value[:30],
)
def test_invalid_file_is_rejected_with_its_cause(parse_boxes, text, expected_message):
    with pytest.raises(InputError, match=expected_message):
        parse_boxes(text)


@pytest.mark.slow
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(st.integers(1, 4), *[st.integers(4, 2000)] * 5)), st.sampled_from(",;\t "))
def test_boxes_round_trip(parse_boxes, rows, separator):
    lines = [separator.join(map(str, [frame, -1, *(value / 4 for value in box)])) for frame, *box in rows]
    expected = [
        sorted(
            [left / 4, top / 4, (left + width) / 4, (top + height) / 4, confidence / 4]
            for box_frame, left, top, width, height, confidence in rows
            if box_frame == frame
        )
        for frame in range(1, 5)
    ]
    assert parse_boxes("\n".join(lines)) == expected


def test_every_video_needs_a_file(tmp_path):
    (tmp_path / "A.TXT").write_text(VALID_TEXT)
    assert len(mot.read_boxes_directory(tmp_path, {"a": 4})["a"]) == 4
    with pytest.raises(InputError, match=r"lacks the box files b\.txt"):
        mot.read_boxes_directory(tmp_path, {"a": 4, "b": 4})


def test_videos_that_share_a_name_across_splits_need_split_directories(tmp_path):
    write_avenue(tmp_path / "data")
    for name, frame in (("Train/01", 9), ("Test/01", 1), ("Test/02", 2)):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / f"{name}.txt").write_text(f"{frame},-1,1,2,3,4,1")
    data = AnomalyDataModule(AVENUE, boxes=tmp_path)
    assert [list(map(len, video.boxes)).index(1) for video in data.train_videos + data.test_videos] == [8, 0, 1]
    with pytest.raises(InputError, match="share names"):
        AnomalyDataModule(AVENUE, boxes=tmp_path / "Test").prepare_data()


def test_digest_depends_on_the_frame_index_of_a_box():
    box = np.ones((1, 5), np.float32)
    no_boxes = np.ones((0, 5), np.float32)
    assert mot.compute_boxes_digest({"a": [box, no_boxes]}) != mot.compute_boxes_digest({"a": [no_boxes, box]})
