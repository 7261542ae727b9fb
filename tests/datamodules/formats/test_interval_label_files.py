from pathlib import Path

import numpy as np
import pytest

from vadbench.datamodules.formats.interval_labels import IntervalLabels
from vadbench.errors import InputError


def load_labels(text, videos=("a",), video_paths=None):
    Path("labels.csv").write_text(text, encoding="utf-8")
    return IntervalLabels(Path("labels.csv"), videos, video_paths)


def get_anomalous_frames(labels, video="a"):
    """Return the anomalous frame indices of a video with 10 frames at 1 frame per second."""
    return np.flatnonzero(labels.create_frame_labels(video, np.arange(10.0))).tolist()


@pytest.fixture
def camera_paths():
    paths = [Path("cam1/a.mp4").absolute(), Path("cam2/a.mp4").absolute()]
    for path in paths:
        path.parent.mkdir()
        path.touch()
    return paths


def test_camera_column_selects_each_videos_rows():
    labels = load_labels("camera,start,end\na,1,2\nb,4,5\n", ["a", "b"])
    assert get_anomalous_frames(labels) == [1, 2]


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("camera,start,end\na,1,2\nb,4,5\n", "line 3: 'b' is none of the videos"),
        ("Kamera,start,end\nb,4,5\n", "line 2: .* 'kamera' may name another video"),
        ("start,end,Ort\n4,5,b\n", "line 2: .* 'ort' may name another video"),
        ("video,start,end\ncam1/a.mp4,1,2\ncam2/a.mp4,4,5\n", "line 3: .* are different videos"),
        ("video,start,end\na.mp4,1,2\ncam1\\a,1,2\ncam2\\a,4,5\n", "line 4: .* are different videos"),
        ("video,start,end\na.mp4,1,2\na.avi,4,5\n", "line 3: .* are different videos"),
        ("camera,video,start,end\ncam1,a.mp4,1,2\ncam2,a.mp4,4,5\n", "line 3: .* are different videos"),
    ],
)
def test_rows_of_another_video_are_rejected(text, expected_message):
    with pytest.raises(InputError, match=expected_message):
        load_labels(text)


@pytest.mark.parametrize("cell", ["cam2/a.mp4", "cam2/a"])
def test_row_of_an_equally_named_file_is_rejected(camera_paths, cell):
    with pytest.raises(InputError, match=r"line 2: .* is none of the videos"):
        load_labels(f"video,start,end\n{cell},4,5\n", ["a"], camera_paths[:1])


def test_path_from_another_machine_matches_by_file_name(camera_paths):
    labels = load_labels("video,start,end\nD:\\export\\a.mp4,4,5\n", ["a"], camera_paths[:1])
    assert get_anomalous_frames(labels) == [4, 5]


@pytest.mark.parametrize(
    "text",
    [
        "video,start,end\ncam1/a.mp4,1,2\ncam2/a.mp4,4,5\n",
        "video,start,end\nD:\\site\\cam1\\a.mp4,1,2\n./cam2/a,4,5\n",
        "camera,file,start,end\ncam1,a.mp4,1,2\ncam2,a.mp4,4,5\n",
    ],
)
def test_equally_named_videos_get_their_own_rows(camera_paths, text):
    videos = ["cam1/a.mp4", "cam2/a.mp4"]
    labels = load_labels(text, videos, camera_paths)
    assert [get_anomalous_frames(labels, video) for video in videos] == [[1, 2], [4, 5]]


def test_single_video_needs_no_video_column():
    assert get_anomalous_frames(load_labels("start,end,note\n1,2,cyclist\n")) == [1, 2]


@pytest.mark.parametrize(
    "text",
    [
        'video,start,end,note\na,,,"quiet day\na,1,2,cyclist\n',
        'video,start,end,note\na,,,"quiet day\na,1,2,"cyclist"\n',
        'video,start,end,note\na,4,5,"quiet day',
        'note,video,start,end\n"van,a,4,5\n"cyclist",a,1,2\n',
        'video,start,end,note\na,,,"quiet day\n' + "a,1,2,cyclist\n" * 20_000,
    ],
    ids=["to the end", "to the next quote", "in the last row", "in the first column", "in a large file"],
)
def test_unclosed_quote_is_rejected_with_its_line_number(text):
    with pytest.raises(InputError, match=r"line 2: .*quote"):
        load_labels(text)


def test_quoted_note_may_span_lines():
    labels = load_labels('video,start,end,note\na,1,2,"a van,\nthen 2 bikes"\na,4,5,\n')
    assert get_anomalous_frames(labels) == [1, 2, 4, 5]


def test_row_above_the_header_is_rejected():
    with pytest.raises(InputError, match="line 1: this row is above the header"):
        load_labels("a,1,2\nvideo,start,end\na,4,5\n")


def test_row_labeled_normal_is_not_an_anomaly():
    assert get_anomalous_frames(load_labels("video,start,end,label\na,0,3,Normal\na,4,5,bike\n")) == [4, 5]


def test_row_with_a_negative_label_is_rejected():
    with pytest.raises(InputError, match="line 2: anomaly is '0'"):
        load_labels("video,start,end,anomaly\na,0,3,0\na,4,5,1\n")


@pytest.mark.parametrize("header", ["start_frame,end_frame", "start,end"])
@pytest.mark.parametrize(("interval", "expected_frames"), [("7,8", [7, 8]), ("1,6", [1, 2, 6]), ("3,5", [])])
def test_labels_follow_frame_indices_across_dropped_frames(header, interval, expected_frames):
    frame_indices = np.array([0, 1, 2, 6, 7, 8, 9])
    labels = load_labels(f"{header}\n{interval}\n").create_frame_labels(
        "a", frame_indices.astype(float), frame_indices=frame_indices
    )
    assert frame_indices[labels].tolist() == expected_frames


def test_interval_between_consecutive_frames_labels_the_second():
    assert get_anomalous_frames(load_labels("start,end\n1.2,1.4\n")) == [2]


def test_interval_past_the_end_of_a_truncated_video_labels_its_remaining_frames():
    labels = load_labels("start,end\n8,50\n60,70\n").create_frame_labels("a", np.arange(10.0), is_truncated=True)
    assert np.flatnonzero(labels).tolist() == [8, 9]
