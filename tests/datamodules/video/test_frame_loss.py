"""Frame indices in damaged video files."""

import numpy as np
import pytest

from vadbench.datamodules.datasets.directory import ResizedSource
from vadbench.datamodules.video.sources import VideoFileSource
from vadbench.errors import InputError

from helpers.indexed_videos import FPS, SIZE, decode_frame_index, overwrite_packets, read_video, write_indexed_video

FRAME_COUNT = 96
TIMES = np.arange(FRAME_COUNT) / FPS
ENCODINGS = [
    (suffix, codec, b_frame_count)
    for suffix in ("avi", "mkv", "ts", "mp4")
    for codec, b_frame_count in (("libx264", 0), ("libx264", 3), ("mpeg4", 2))
]


def write_damaged_video(suffix, codec="libx264", b_frame_count=0):
    path = write_indexed_video(f"damaged.{suffix}", TIMES, codec, b_frame_count=b_frame_count)
    overwrite_packets(path, 40, 45)
    return path


@pytest.mark.parametrize(("suffix", "codec", "b_frame_count"), ENCODINGS)
def test_frames_after_a_loss_keep_their_indices_and_times(suffix, codec, b_frame_count):
    reader, frames = read_video(write_damaged_video(suffix, codec, b_frame_count))
    assert len(frames) < FRAME_COUNT
    assert sum(frame.dropped_frame_count + 1 for frame in frames) == FRAME_COUNT
    assert decode_frame_index(frames[-5].to_array(SIZE, gray=True)) == FRAME_COUNT - 5
    assert frames[-5].seconds == pytest.approx(TIMES[-5])
    assert [frame.is_discontinuous for frame in frames] == [frame.dropped_frame_count > 0 for frame in frames]
    assert f"it is damaged: it should have 96 frames, but decodes to {len(frames)}" in reader.errors[0]


@pytest.mark.parametrize(("suffix", "codec", "b_frame_count"), ENCODINGS)
def test_gap_in_an_intact_file_is_not_a_loss(suffix, codec, b_frame_count):
    times = np.r_[0:40, 60:100] / FPS
    reader, frames = read_video(write_indexed_video(f"gap.{suffix}", times, codec, b_frame_count=b_frame_count))
    assert [frame.dropped_frame_count for frame in frames] == [0] * 80
    assert reader.errors == []


def test_loss_of_the_first_keyframe_is_counted():
    path = write_indexed_video("damaged.mp4", TIMES)
    overwrite_packets(path, 0, 3)
    _, frames = read_video(path)
    assert frames[0].dropped_frame_count == decode_frame_index(frames[0].to_array(SIZE, gray=True)) == 12


def test_loss_is_a_gap_in_time_at_a_given_rate():
    _, frames = read_video(write_damaged_video("mkv"), fps=5)
    assert frames[-1].seconds == pytest.approx((FRAME_COUNT - 1) / 5)


@pytest.mark.parametrize("suffix", ["avi", "mkv", "ts"])
def test_resized_source_fills_lost_frames(suffix):
    reader, _ = read_video(write_damaged_video(suffix))
    source = ResizedSource(reader.name, reader.files, reader.estimate_frame_count(), FPS, True, reader, SIZE)
    images = list(source.read())
    assert len(images) == source.length == FRAME_COUNT
    assert decode_frame_index(images[80]) == 80


def test_dataset_video_with_lost_frames_is_an_error():
    reader, frames = read_video(write_damaged_video("mkv"))
    with pytest.raises(InputError, match="lost frames"):
        list(VideoFileSource(reader.name, reader.files, len(frames), FPS, is_gray=False).read())
