"""Localization metrics, against brute-force threshold sweeps and through the commands."""

import json
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision.ops import box_iou

from vadbench.leaderboard.evaluation.localization import compute_pixel_score, evaluate_localization
from vadbench.leaderboard.evaluation.regions import extract_ground_truth_tracks, extract_peak_boxes
from vadbench.leaderboard.records import read_record
from vadbench.lightning_modules.frame_difference import FrameDifference
from vadbench.lightning_modules.stream import Scores

from helpers.miniature import generate_frames, get_frame_labels
from helpers.reference_metrics import compute_pairwise_auc

RUN_DIRECTORY = Path("runs/small/ucsd-ped2/frame-difference/seed-0")
MASKED_VIDEOS = ("Test001", "Test002")
SEEDS = st.integers(0, 10**6)


def create_boxes(*rows):
    return np.array(rows, np.float32).reshape(-1, 5)


def generate_boxes(rng, max_box_count):
    """Return up to `max_box_count` random boxes that often overlap and have tied scores."""
    box_count = rng.integers(max_box_count + 1)
    top_left = rng.integers(0, 12, (box_count, 2))
    bottom_right = top_left + rng.integers(1, 7, (box_count, 2))
    return np.column_stack([top_left, bottom_right, rng.integers(0, 5, box_count)]).astype(np.float32)


def generate_video_boxes(seed, frame_count, max_detection_count):
    """Return random detections and ground-truth tracks for one video."""
    rng = np.random.default_rng(seed)
    true_boxes = [generate_boxes(rng, 2) for _ in range(frame_count)]
    detections = [generate_boxes(rng, max_detection_count) for _ in range(frame_count)]
    track_ids = [rng.permutation(3)[: len(boxes)] for boxes in true_boxes]
    return detections, (true_boxes, track_ids)


def has_true_boxes(video_boxes):
    _, (true_boxes, _) = video_boxes
    return any(len(boxes) > 0 for boxes in true_boxes)


VIDEO_BOXES = st.builds(generate_video_boxes, SEEDS, st.integers(1, 25), st.integers(1, 6)).filter(has_true_boxes)


def evaluate_video(detections, ground_truth):
    return evaluate_localization({}, None, {"a": detections}, {"a": ground_truth})


def compute_criteria_by_threshold_sweep(detections, ground_truth):
    """Return RBDC and TBDC by matching the boxes again at each threshold, and integrating by the midpoint rule."""
    false_positive_rates = [0]
    region_rates = [0]
    track_rates = [0]
    for threshold in sorted({box[4] for boxes in detections for box in boxes}, reverse=True):
        false_positive_count = 0
        matches_by_track = defaultdict(list)
        for detected_boxes, true_boxes, track_ids in zip(detections, *ground_truth, strict=True):
            selected_boxes = torch.tensor(detected_boxes[detected_boxes[:, 4] >= threshold, :4]).double()
            is_match = box_iou(torch.tensor(true_boxes[:, :4]).double(), selected_boxes) >= 0.1
            false_positive_count += int((~is_match.any(dim=0)).sum())
            for track_id, is_detected in zip(track_ids, is_match.any(dim=1).tolist(), strict=True):
                matches_by_track[track_id].append(is_detected)
        false_positive_rates.append(false_positive_count / len(detections))
        region_rates.append(np.mean(np.concatenate(list(matches_by_track.values()))))
        track_rates.append(np.mean([10 * sum(matches) >= len(matches) for matches in matches_by_track.values()]))
    interval_count = 100 * len(detections)
    midpoints = (np.arange(interval_count) + 0.5) / interval_count
    return [np.interp(midpoints, false_positive_rates, rates).mean() for rates in (region_rates, track_rates)]


@pytest.mark.slow
@given(VIDEO_BOXES)
def test_detection_criteria_match_a_threshold_sweep(video_boxes):
    expected_rbdc, expected_tbdc = compute_criteria_by_threshold_sweep(*video_boxes)
    metrics = evaluate_video(*video_boxes)
    assert metrics.rbdc == pytest.approx(expected_rbdc)
    assert metrics.tbdc == pytest.approx(expected_tbdc)


@pytest.mark.slow
@given(VIDEO_BOXES, SEEDS)
def test_detection_criteria_do_not_depend_on_the_order_of_detections(video_boxes, seed):
    detections, ground_truth = video_boxes
    rng = np.random.default_rng(seed)
    shuffled_detections = [rng.permutation(boxes) for boxes in detections]
    assert evaluate_video(shuffled_detections, ground_truth) == evaluate_video(detections, ground_truth)


@pytest.mark.parametrize(
    ("detection_width", "expected_rbdc", "expected_tbdc"), [(10, 0.1, 1), (9, 0, 0)], ids=["IoU 0.1", "IoU 0.09"]
)
def test_track_is_detected_by_ten_percent_of_its_regions_at_the_min_iou(detection_width, expected_rbdc, expected_tbdc):
    true_boxes = [create_boxes((0, 0, 10, 10, 1))] * 10
    track_ids = [np.array([0])] * 10
    detections = [create_boxes((0, 0, detection_width, 1, 5))] + [create_boxes()] * 9
    metrics = evaluate_video(detections, (true_boxes, track_ids))
    assert metrics.rbdc == pytest.approx(expected_rbdc)
    assert metrics.tbdc == expected_tbdc


@given(SEEDS)
def test_pixel_score_is_the_highest_threshold_that_covers_40_percent_of_the_mask(seed):
    rng = np.random.default_rng(seed)
    anomaly_map = rng.integers(0, 30, (5, 6)).astype(np.float32)
    mask = rng.random((5, 6)) < rng.random()
    expected_score = max(
        threshold for threshold in anomaly_map.ravel() if 10 * (anomaly_map[mask] >= threshold).sum() >= 4 * mask.sum()
    )
    assert compute_pixel_score(anomaly_map, mask) == expected_score


@pytest.fixture
def masks():
    """A region that moves left in all four frames, and one in the top left corner of frames 1 and 3."""
    masks = np.zeros((4, 20, 40), bool)
    for frame_index, mask in enumerate(masks):
        mask[2:8, 30 - 2 * frame_index : 36 - 2 * frame_index] = True
    masks[[1, 3], 0:5, 0:4] = True
    return masks


def test_ground_truth_regions_bound_the_connected_components(masks):
    boxes, _ = extract_ground_truth_tracks(masks)
    assert boxes[1][:, :4].tolist() == [[0, 0, 4, 5], [28, 2, 34, 8]]


def test_moving_region_keeps_its_track_id(masks):
    _, track_ids = extract_ground_truth_tracks(masks)
    assert len({frame_track_ids[-1] for frame_track_ids in track_ids}) == 1


def test_region_that_reappears_starts_a_new_track(masks):
    _, track_ids = extract_ground_truth_tracks(masks)
    assert len(set(np.concatenate(track_ids))) == 3


def test_constant_map_has_no_peak_boxes():
    assert len(extract_peak_boxes(np.full((64, 96), 2, np.float32))) == 0


def test_connected_peaks_get_one_box():
    anomaly_map = np.full((64, 96), 2, np.float32)
    anomaly_map[8:20, 10:30] = 8  # a plateau with two peaks
    anomaly_map[10:12, 12:14] = 10
    anomaly_map[16:18, 26:28] = 9
    anomaly_map[40:50, 60:70] = 4
    assert extract_peak_boxes(anomaly_map).tolist() == [[10, 8, 30, 20, 10], [60, 40, 70, 50, 4]]


@pytest.fixture
def run_bench(run_cli, ped2, suite, monkeypatch):
    """Run `frame-difference` on the miniature Ped2, with its scores replaced by `compute_scores(frames)` if set."""

    def run(compute_scores=None):
        if compute_scores is not None:
            monkeypatch.setattr(FrameDifference, "history", 0)
            monkeypatch.setattr(
                FrameDifference, "score_frames", lambda self, frames, state: (compute_scores(frames), None)
            )
        return run_cli("bench", "--suite", suite, "--methods", "frame-difference", "--seeds", 0)

    return run


def compute_constant_maps(frames):
    scores = frames[:, 0, 0, 0].float()
    return Scores(scores, scores[:, None, None])


@pytest.mark.slow
def test_constant_maps_get_the_control_auc_on_the_masked_videos(run_bench):
    output = run_bench(compute_constant_maps)
    scores = np.concatenate([generate_frames(video)[:, 0, 0] for video in MASKED_VIDEOS])
    labels = np.concatenate([get_frame_labels(video) for video in MASKED_VIDEOS])
    expected_auc = compute_pairwise_auc(scores, labels)
    metrics = read_record(RUN_DIRECTORY / "record.json").localisation
    assert "Constant map" in output
    assert metrics.videos == len(MASKED_VIDEOS)
    assert metrics.rbdc == 0
    assert metrics.constant_map_auc == pytest.approx(expected_auc)
    assert metrics.pixel_auc == pytest.approx(expected_auc, abs=0.05)


@pytest.mark.slow
def test_recompute_detects_a_modified_region_file(run_bench, run_cli):
    run_bench(compute_constant_maps)
    run_cli("leaderboard", "--recompute")
    with (RUN_DIRECTORY / "regions.csv").open("a") as file:
        file.write("Test002,0,0,0,48,32,1\n")
    assert "localisation rbdc differs" in run_cli("leaderboard", "--recompute", expect_failure=True)


@pytest.mark.slow
@pytest.mark.parametrize("map_value", [None, -np.inf], ids=["no maps", "infinite maps"])
def test_localization_is_skipped_without_finite_maps(run_bench, map_value):
    def compute_scores(frames):
        maps = None if map_value is None else torch.full(frames.shape[:3], map_value)
        return Scores(torch.ones(len(frames)), maps)

    assert "RBDC" not in run_bench(compute_scores)
    file_names = sorted(path.name for path in RUN_DIRECTORY.iterdir())
    assert file_names == ["model.ckpt", "record.json", "scores.csv", "training"]


@pytest.fixture
def grade_regions(run_bench, run_cli):
    """Grade a region file with the content `text`, together with the frame scores of a run."""
    run_bench()

    def run(text, **options):
        Path("regions.csv").write_text(text)
        arguments = ("--dataset", "ucsd-ped2", "--regions", "regions.csv", "--json")
        return run_cli("grade", RUN_DIRECTORY / "scores.csv", *arguments, **options)

    return run


@pytest.mark.slow
def test_grade_evaluates_an_external_region_file(grade_regions):
    rows = "".join(f"2;{frame_index};0,5;0;0;40;30\n" for frame_index in range(4))
    metrics = json.loads(grade_regions(f"Video;Frame;Score;Left;Top;Right;Bottom\n{rows}"))
    assert metrics["rbdc"] == pytest.approx(4 / 12)
    assert metrics["tbdc"] == pytest.approx(1 / 3)


@pytest.mark.slow
def test_grade_rejects_a_box_size_in_the_corner_columns(grade_regions):
    output = grade_regions("video,frame,left,top,right,bottom,score\n2,0,30,20,5,5,1\n", expect_failure=True)
    assert "line 2: right and bottom are a corner" in output
