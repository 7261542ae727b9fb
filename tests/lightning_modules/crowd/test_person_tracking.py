"""The tracker, the ground plane projection and `vadbench check-people`."""

import json
from pathlib import Path

import cv2
import numpy as np
import pytest

from vadbench.datamodules.datasets import synthetic_square
from vadbench.datamodules.formats import mot
from vadbench.leaderboard.reports.people_checks import compute_idf1
from vadbench.lightning_modules.crowd.people import GroundPlaneProjector
from vadbench.lightning_modules.crowd.tracker import INITIAL_VELOCITY_STD, POSITION_STD, PROCESS_NOISE_DENSITY, Tracker

BOX_HEIGHT = 34


def create_boxes(*left_edges, height=BOX_HEIGHT):
    """Return boxes in one row, each a third as wide as it is high."""
    return np.array([(left, 10, left + height / 3, 10 + height, 1) for left in left_edges], np.float32).reshape(-1, 5)


@pytest.fixture
def run_check_people(run_cli):
    def run(*arguments):
        run_cli("check-people", *arguments, "--out", "report.json")
        return [check["value"] for check in json.loads(Path("report.json").read_text())["checks"]]

    return run


def test_track_state_matches_matrix_kalman_filter(rng):
    seconds = 0.2
    left_edges = 3 * np.arange(12) + rng.normal(0, 1, 12)
    transition = np.array([[1, seconds], [0, 1]])
    process_noise = PROCESS_NOISE_DENSITY * np.array([[seconds**3 / 3, seconds**2 / 2], [seconds**2 / 2, seconds]])
    state = np.array([left_edges[0], 0])
    covariance = np.diag([POSITION_STD, INITIAL_VELOCITY_STD]) ** 2
    tracker = Tracker(fps=1 / seconds)
    tracker.assign_track_ids(create_boxes(left_edges[0]))
    for left in left_edges[1:]:
        state = transition @ state
        covariance = transition @ covariance @ transition.T + process_noise
        gain = covariance[:, 0] / (covariance[0, 0] + POSITION_STD**2)
        state = state + gain * (left - state[0])
        covariance = covariance - np.outer(gain, covariance[0])
        assert tracker.assign_track_ids(create_boxes(left)).tolist() == [0]
    (track,) = tracker.tracks
    assert track["center"][0] - BOX_HEIGHT / 6 == pytest.approx(state[0], abs=1e-3)
    assert track["velocity"][0] == pytest.approx(state[1], abs=1e-3)


@pytest.mark.parametrize("fps", [2.14, 30])
def test_track_ids_persist_through_crossing_and_occlusion(fps):
    tracker = Tracker(fps)
    assignments = set()
    for seconds in np.arange(0, 8, 1 / fps):
        is_occluded = 5 < seconds < 5.8
        left_edges = [25 * seconds] if is_occluded else [25 * seconds, 205 - 25 * seconds]
        assignments.add(tuple(tracker.assign_track_ids(create_boxes(*left_edges)).tolist()))
    assert assignments == {(0, 1), (0,)}


def test_color_resolves_ambiguous_motion():
    frame = np.zeros((60, 60, 3), np.uint8)
    frame[:, :26, 0] = 200
    frame[:, 26:, 2] = 200
    swapped_color_frame = frame[..., ::-1]
    tracker = Tracker(fps=2)
    tracker.assign_track_ids(create_boxes(14, 26), frame)
    assert tracker.assign_track_ids(create_boxes(14, 26), swapped_color_frame).tolist() == [1, 0]


def test_unmatched_tracks_expire_and_their_ids_are_not_reused():
    frame = np.zeros((60, 60, 3), np.uint8)
    tracker = Tracker(fps=2)
    tracker.assign_track_ids(create_boxes(14, 26), frame)
    for _ in range(4):
        tracker.assign_track_ids(create_boxes(), frame)
    assert len(tracker.tracks) == 0
    assert tracker.assign_track_ids(create_boxes(14), frame).tolist() == [2]


@pytest.mark.parametrize("fps", [2.14, 29.97])
@pytest.mark.parametrize("height", [34, 340])
def test_velocity_is_in_meters_per_second_at_any_frame_rate_and_box_size(fps, height):
    projector = GroundPlaneProjector(fps)
    pixels_per_second = 1.3 * height / 1.7
    frame_states = [
        projector.project(create_boxes(pixels_per_second * seconds, height=height), np.array([7]))
        for seconds in np.arange(0, 2, 1 / fps)
    ]
    assert np.isnan(frame_states[0].velocities).all()
    assert frame_states[-1].velocities[0].tolist() == pytest.approx([1.3, 0], abs=1e-3)


def test_idf1_matches_worked_example():
    ground_truth = ([create_boxes(0, 50)] * 4, [np.array([1, 2])] * 4)
    # The second track changes its id after one frame and misses the last: 4 + 2 matches among 8 and 7 boxes.
    boxes = [create_boxes(1, 50)] * 3 + [create_boxes(0)]
    track_ids = [np.array(frame_ids) for frame_ids in ([5, 6], [5, 7], [5, 7], [5])]
    assert compute_idf1(ground_truth, (boxes, track_ids)) == pytest.approx(2 * 6 / 15)


def test_idf1_is_zero_without_overlap():
    ground_truth = ([create_boxes(0, 50)] * 4, [np.array([1, 2])] * 4)
    assert compute_idf1(ground_truth, ([create_boxes(25)] * 4, [np.array([1])] * 4)) == 0


@pytest.mark.slow
def test_check_people_reports_idf1_at_both_frame_rates(run_check_people):
    mot.write_boxes(Path("det.txt"), [create_boxes(frame_index, 200 - frame_index) for frame_index in range(50)])
    Path("gt.txt").write_text("".join(f"{frame_index + 1},4,{frame_index},10,11.3,34,1\n" for frame_index in range(50)))
    assert run_check_people("--tracks", ".") == pytest.approx([2 / 3, 2 / 3])


@pytest.mark.slow
def test_check_people_reports_similar_mean_speed_at_both_frame_rates(run_check_people, rng):
    behaviors = ["neutral"] * 100 + ["congestion"] * 100
    frames, frame_boxes = zip(*synthetic_square.render_video(rng, behaviors, 25, 6), strict=True)
    height, width, _ = frames[0].shape
    writer = cv2.VideoWriter("walk.avi", cv2.VideoWriter_fourcc(*"MJPG"), 25, (width, height))
    for frame in frames:
        writer.write(frame)
    writer.release()
    mot.write_boxes(Path("walk.txt"), frame_boxes)
    *_, mean_speed_ratio = run_check_people("--speeds", "walk.avi")
    assert mean_speed_ratio == pytest.approx(1, abs=0.1)


def test_check_people_reports_group_precision_and_recall_without_and_with_speed_test(run_check_people):
    people = [(1, 0, 1), (2, 1, 1.2), (3, 5, 1), (4, 6, 1), (5, 20, 1)]
    Path("obsmat.txt").write_text("".join(f"1 {person_id} 0 0 {y} {speed} 0 0\n" for person_id, y, speed in people))
    Path("groups.txt").write_text(" 2 1 5\n")
    assert run_check_people("--groups", ".") == pytest.approx([1 / 2, 1 / 3, 0, 0])


def test_check_people_requires_an_input(run_cli):
    assert "--tracks, --speeds or --groups" in run_cli("check-people", expect_failure=True)
