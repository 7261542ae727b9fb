"""The members, order and times of a frame directory."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from vadbench.datamodules.video.discovery import find_videos
from vadbench.datamodules.video.frame_names import compute_frame_offsets, sort_naturally, split_into_series

from helpers.indexed_videos import FPS, read_video

FRAME_NAMES = [f"{index:04d}.png" for index in range(20)]


def write_images(names, directory="frames"):
    Path(directory).mkdir(parents=True, exist_ok=True)
    for name in names:
        Image.new("L", (8, 8)).save(Path(directory, name))
    return Path(directory)


def create_paths(stems):
    return [Path(f"{stem}.jpg") for stem in stems]


@pytest.mark.parametrize(
    "stems",
    [
        pytest.param([1700000000 + index * 0.0400014 for index in range(60)], id="epoch seconds"),
        pytest.param([f"t_{index / 4:g}" for index in range(60)], id="seconds"),
        pytest.param([f"{video}.{frame}" for video in (1, 2) for frame in range(30)], id="two counters"),
        pytest.param([f"12.30.{second}" for second in range(30)], id="time of day"),
    ],
)
def test_names_are_sorted_by_time(stems):
    paths = create_paths(stems)
    assert sort_naturally(reversed(paths)) == paths


@pytest.mark.parametrize(
    ("stems", "expected"),
    [
        ([1, 2, 3, 4, 8, 9], [0, 1, 2, 3, 7, 8]),
        ([0, 5, 10, 15], [0, 1, 2, 3]),
        ([f"cam2_{number}" for number in (0, 5, 10, 15, 30)], [0, 1, 2, 3, 6]),
        ([0, 1, 3, 4, 6, 7, 9], [0, 1, 2, 3, 4, 5, 6]),
        ([120057, 120058, 120059, 120100, 120101], [0, 1, 2, 3, 4]),
        ([120059880, 120059920, 120059960, 120100000, 120100040], [0, 1, 2, 3, 4]),
        ([1700000000000 + 40 * index for index in (0, 1, 2, 3, 9)], [0, 1, 2, 3, 9]),
        (["1_8", "1_9", "2_0", "2_1"], [0, 1, 2, 3]),
        (["a", "b"], [0, 1]),
    ],
)
def test_frame_offsets_follow_the_numbers(stems, expected):
    assert compute_frame_offsets(create_paths(stems)) == expected


def test_missing_files_are_a_gap_in_time():
    reader, frames = read_video(write_images(FRAME_NAMES[:10] + FRAME_NAMES[15:]))
    assert [frame.seconds for frame in frames] == pytest.approx(np.r_[0:10, 15:20] / FPS)
    assert reader.errors == []


def test_frame_directory_has_a_default_rate():
    reader, _ = read_video(write_images(FRAME_NAMES))
    assert reader.fps is None
    assert reader.require_fps() == 25


@pytest.mark.parametrize(
    "templates",
    [("{}.jpg", "{}m.jpg"), ("{}.jpg", "{}.png"), ("rgb_{}.png", "ir_{}.png"), ("cam1_{}.png", "cam2_{}.png")],
)
def test_two_series_are_named_in_an_error(templates):
    readers, error_messages = find_videos(
        [write_images(template.format(index) for template in templates for index in range(5))], None
    )
    assert readers == []
    for template in templates:
        assert f"{template.format(0)} to {template.format(4)}" in error_messages[0]


@pytest.mark.parametrize("stray_name", ["preview.gif", "background.png", "plot1.png", "0003 (copy).png"])
def test_stray_file_is_ignored(stray_name):
    reader, _ = read_video(write_images([*FRAME_NAMES, stray_name]))
    assert [path.name for path in reader.files] == FRAME_NAMES


@pytest.mark.parametrize("stems", [["1", "2", "3_fall", "4_fall", "5"], ["first", "second", "third"]])
def test_irregular_names_without_overlap_are_one_series(stems):
    assert split_into_series(create_paths(stems)) == [create_paths(stems)]


def test_video_file_does_not_hide_an_image_sequence():
    directory = write_images(FRAME_NAMES)
    (directory / "preview.mp4").touch()
    assert [reader.name for reader in find_videos([directory], None)[0]] == ["preview", "frames"]


def test_thumbnails_are_not_a_video():
    directory = write_images(FRAME_NAMES)
    for name in FRAME_NAMES:
        (directory / name).with_suffix(".mp4").touch()
    assert {reader.path.suffix for reader in find_videos([directory], None)[0]} == {".mp4"}


def test_overlays_of_earlier_results_are_not_searched():
    directory = write_images(FRAME_NAMES)
    (directory / "report" / "overlays").mkdir(parents=True)
    for name in ("scores.csv", "events.csv", "overlays/input.mp4"):
        (directory / "report" / name).touch()
    assert [reader.name for reader in find_videos([directory], None)[0]] == ["frames"]


@pytest.mark.slow
def test_image_sequence_dataset_is_read_without_pyav(ped2):
    program = (
        "import sys; sys.modules['av'] = None; sys.set_lazy_imports_filter(lambda *_: False)\n"
        "from vadbench.datamodules.datasets.ucsd import UCSD\n"
        "print(len(list(UCSD('ped2', [], [12, 10, 8]).find().test.videos[0].read())))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "12\n"
