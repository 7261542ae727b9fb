"""Reading users' videos, directories and labels."""

from pathlib import Path

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from vadbench.datamodules.formats.interval_labels import IntervalLabels
from vadbench.datamodules.video.discovery import FRAME_SUFFIXES, find_videos
from vadbench.datamodules.video.writer import VideoWriter
from vadbench.errors import InputError

from helpers.scenes import generate_video, write_video

FRAMES = generate_video(40)


def read_video(path, fps=None):
    (reader,), _ = find_videos([Path(path)], fps)
    return reader, list(reader.read_frames(reader.fps or 25))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "codec"),
    [
        ("a.mp4", "libx264"),
        ("b.MKV", "libx264"),
        ("c.ts", "libx264"),
        ("d.avi", "mpeg4"),
        ("reordered.avi", "libx264"),
        ("e.webm", "libvpx"),
        ("http: %d 门.mov", "libx264"),
    ],
)
def test_containers_give_the_same_images_and_times(name, codec):
    reader, frames = read_video(write_video(name, FRAMES, 12.5, codec))
    assert reader.name == Path(name).stem
    assert reader.fps == pytest.approx(12.5)
    assert reader.estimate_frame_count() == 40
    assert reader.errors == []
    assert [frame.seconds for frame in frames] == pytest.approx(np.arange(40) / 12.5, abs=1e-3)
    for is_gray in (True, False):
        assert np.abs(frames[9].to_array((160, 120), is_gray).astype(int) - FRAMES[9]).mean() < 3


@pytest.mark.parametrize(("name", "codec"), [("a.mp4", "libx264"), ("a.mkv", "mpeg4"), ("a.avi", "mpeg4")])
def test_a_truncated_file_gives_both_counts(name, codec):
    content = Path(write_video(name, FRAMES, codec=codec)).read_bytes()
    Path(name).write_bytes(content[: len(content) * 4 // 5])
    reader, frames = read_video(name)
    assert 0 < len(frames) < 40
    assert reader.errors == [f"it is truncated: it should have 40 frames, but decodes to {len(frames)}"]


@pytest.mark.parametrize(("name", "codec"), [("a.mp4", "libx264"), ("a.avi", "mpeg4")])
def test_times_come_from_the_timestamps_unless_a_rate_is_given(name, codec):
    times = np.r_[0:20, 50:70] / 10
    with VideoWriter(Path(name), 10, codec) as writer:
        for frame, seconds in zip(FRAMES, times, strict=True):
            writer.write(frame, seconds)
    reader, frames = read_video(name)
    assert reader.fps == pytest.approx(10)
    assert reader.errors == []
    assert [frame.seconds for frame in frames] == pytest.approx(times)
    assert read_video(name, fps=4)[1][-1].seconds == 39 / 4


def test_rotation_tag_is_applied():
    with av.open(write_video("a.mp4", FRAMES)) as input_container, av.open("b.mp4", "w") as output_container:
        stream = output_container.add_stream_from_template(input_container.streams.video[0])
        stream.set_display_rotation(90)
        for packet in filter(lambda packet: packet.size, input_container.demux()):
            packet.stream = stream
            output_container.mux(packet)
    frame = read_video("b.mp4")[1][0]
    assert np.abs(frame.to_array(frame.size, True).astype(int) - np.rot90(FRAMES[0])).mean() < 3


def test_directories_are_searched_and_names_are_unique():
    for name in ("in/mon/cam.mp4", "in/tue/cam.mp4", "in/tue/x.mp4", "in/tue/x.mkv"):
        write_video(name, FRAMES[:2])
    for directory in ("in/day.1", "in/day.1_gt"):
        Path(directory).mkdir()
        for number in range(20, 0, -1):
            Image.new("L", (8, 8), number).save(f"{directory}/Shot {number}.PNG")
    Path("in/tue/notes.txt").write_text("no video")
    Path("empty").mkdir()
    readers, error_messages = find_videos([Path(name) for name in ("in", "in/tue/x.mp4", "empty", "absent")], None)
    assert sorted(reader.name for reader in readers) == ["day.1", "mon/cam.mp4", "tue/cam.mp4", "x.mkv", "x.mp4"]
    assert [frame.to_array((8, 8), True).max() for frame in readers[0].read_frames(25)] == list(range(1, 21))
    assert len(error_messages) == 2


@pytest.mark.parametrize("suffix", sorted(FRAME_SUFFIXES))
def test_every_frame_suffix_can_be_decoded(suffix):
    Image.fromarray(FRAMES[0, ..., 0]).save(name := f"0{suffix}", quality=100)
    assert read_video(name)[1][0].to_array((160, 120), True) == pytest.approx(FRAMES[0].astype(int), abs=3)


def test_frames_of_16_bits_are_scaled():
    Image.fromarray(FRAMES[0, ..., 0].astype(np.uint16) * 257).save("0.png")
    assert (read_video("0.png")[1][0].to_array((160, 120), True) == FRAMES[0]).all()


def read_anomalous_frames(text, videos=("gate", "08")):
    Path("labels.csv").write_text(text, encoding="utf-8")
    return np.flatnonzero(
        IntervalLabels(Path("labels.csv"), videos).create_frame_labels("gate", np.arange(200) / 2)
    ).tolist()


@pytest.mark.parametrize(
    "text",
    [
        "video,start,end\ngate,61.5,63\n8,1,2\n",
        "Monday\n\nFile;Start (s);End (s);Note\nC:\\clips\\Gate.mp4;61,5;63;ran\n;;\n",
        "video\tfrom\tto\ngate\t1:01.5\t0:01:03\n08\t\t\n",
        "end_frame,video,start_frame\n126,gate,123\n",
        "video,start_s,end_s,start_frame,end_frame,peak\ngate,61.500,63.000,123,126,4\n",
    ],
)
def test_label_file_dialects_are_read(text):
    assert read_anomalous_frames(text) == [123, 124, 125, 126]


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("gate,1,2", "needs the header"),
        ("start,end\n1,2", "needs a video column"),
        ("video,start,end\ndoor,1,2", "'door' is none of the videos"),
        ("video,start,end\ngate,3,2", "before it starts"),
        ("video,start,end\ngate,3,", "neither seconds"),
        ("video,start,end\ngate,14:03:10,14:03:20", "past the end of gate"),
        ("video,start,end\ngate,123,126", "start_frame,end_frame"),
        ("video,start_frame,end_frame\ngate,1.5,3", "not a whole number"),
    ],
)
def test_invalid_labels_are_reported(text, expected_message):
    with pytest.raises(InputError, match=expected_message):
        read_anomalous_frames(text)


@pytest.fixture(scope="module")
def label_file(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz") / "labels.csv"


@given(st.sampled_from(["start,end", "video;start_frame;end_frame"]), st.text('019:.,;-es"\n\0 gate', max_size=30))
def test_malformed_label_file_raises_only_input_error(label_file, header, text):
    label_file.write_text(f"{header}\n{text}")
    try:
        assert IntervalLabels(label_file, ["gate"]).create_frame_labels("gate", np.arange(50.0)).shape == (50,)
    except InputError as error:
        assert "labels.csv" in str(error)
