"""Frame rates and times from raw streams and from irregular timestamps."""

from pathlib import Path

import numpy as np
import pytest

from vadbench.datamodules.video.timestamps import TimestampNormalizer, estimate_frame_timing
from vadbench.errors import InputError

from helpers.indexed_videos import FPS, read_video, write_indexed_video

INDICES = np.arange(150)
TRUE_TIMES = INDICES / FPS


def get_times(frames):
    return [frame.seconds for frame in frames]


def create_burst_times(burst_length, step_seconds):
    return INDICES // burst_length * burst_length / FPS + INDICES % burst_length * step_seconds


def test_raw_stream_has_its_stated_rate():
    reader, frames = read_video(write_indexed_video("raw.h264", np.arange(30) / 10, fps=10, b_frame_count=2))
    assert reader.fps == 10
    assert get_times(frames) == pytest.approx(np.arange(30) / 10)
    assert reader.errors == []


def test_raw_stream_without_rate_requires_fps():
    reader, _ = read_video(write_indexed_video("raw.mjpeg", np.arange(30) / 10, "mjpeg", fps=10))
    assert reader.fps is None
    with pytest.raises(InputError, match=r"raw\.mjpeg states no frame rate.*--fps"):
        reader.require_fps()


def test_raw_stream_without_rate_uses_the_assumed_rate():
    reader, _ = read_video(write_indexed_video("raw.mjpeg", np.arange(30) / 10, "mjpeg", fps=10))
    assert get_times(reader.read_frames(10)) == pytest.approx(np.arange(30) / 10)


@pytest.mark.parametrize(
    "timestamps",
    [
        pytest.param(create_burst_times(2, 0.002), id="bursts of 2"),
        pytest.param(create_burst_times(3, 0.002), id="bursts of 3"),
        pytest.param(create_burst_times(3, 0.01), id="slow bursts of 3"),
        pytest.param(create_burst_times(25, 0.0001), id="bursts of 25"),
        pytest.param(np.minimum(INDICES, 50) / FPS + INDICES / 60_000, id="stuck"),
        pytest.param(np.where(INDICES // 40 == 1, 40, INDICES) / FPS + INDICES / 60_000, id="stuck, then correct"),
    ],
)
def test_arrival_timestamps_give_capture_times(timestamps):
    reader, frames = read_video(write_indexed_video("input.mp4", timestamps))
    assert reader.fps == pytest.approx(FPS, rel=0.01)
    assert get_times(frames) == pytest.approx(TRUE_TIMES, abs=1 / FPS)


def test_jitter_is_smoothed_and_a_gap_is_preserved(rng):
    true_times = TRUE_TIMES + 3 * (INDICES >= 100)
    timestamps = np.sort(true_times + rng.uniform(0, 0.08, len(INDICES))) + INDICES / 60_000
    reader, frames = read_video(write_indexed_video("input.mp4", timestamps))
    assert reader.fps == pytest.approx(FPS, rel=0.02)
    assert np.delete(np.diff(get_times(frames)), 99) == pytest.approx(1 / FPS, rel=0.1)
    assert get_times(frames) == pytest.approx(true_times, abs=0.1)


@pytest.mark.parametrize("steps", [[0.04] * 75 + [0.08] * 60, [0.04, 0.04, 0.08] * 45, [0.04] * 130 + [0.02] * 20])
def test_exact_timestamps_are_preserved(steps):
    timestamps = np.cumsum([0, *steps])
    reader, frames = read_video(write_indexed_video("input.mp4", timestamps))
    assert reader.fps == pytest.approx(FPS)
    assert get_times(frames) == pytest.approx(timestamps)


@pytest.mark.parametrize("first_start_seconds", [10, 5000])
def test_clock_reset_takes_one_interval(first_start_seconds):
    first = write_indexed_video("first.ts", first_start_seconds + TRUE_TIMES[:75])
    second = write_indexed_video("second.ts", TRUE_TIMES[:75])
    Path("joined.ts").write_bytes(first.read_bytes() + second.read_bytes())
    reader, frames = read_video("joined.ts")
    assert get_times(frames) == pytest.approx(TRUE_TIMES)
    assert reader.errors == []


def test_clock_that_never_runs_gives_no_rate():
    assert estimate_frame_timing(np.arange(100) / 90_000, stated_fps=90_000) is None


def test_high_frame_rate_is_not_a_burst():
    assert estimate_frame_timing(np.arange(100) / 240, stated_fps=240).fps == 240


def test_gap_after_a_stuck_clock_is_preserved():
    normalizer = TimestampNormalizer(10)
    times = [normalizer.normalize(timestamp) for timestamp in [0.0] * 100 + [0.1, 0.2, 5.2]]
    assert times[-3:] == pytest.approx([10.0, 10.1, 15.1])
