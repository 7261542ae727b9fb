"""Validation of the tracker, the speed estimates and the group rule against annotated data."""

import statistics
from collections import Counter
from collections.abc import Sequence
from itertools import combinations, islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from vadbench.datamodules.formats import mot
from vadbench.datamodules.formats.trajectories import TrajectoryFrame, read_group_pairs, read_trajectories
from vadbench.datamodules.video.reader import VideoFileReader
from vadbench.errors import InputError
from vadbench.leaderboard.reports.people_checks import PeopleCheck, compute_idf1
from vadbench.lightning_modules.classifier import Chunk
from vadbench.lightning_modules.crowd.feature_extractor import CrowdFeatureExtractor
from vadbench.lightning_modules.crowd.groups import PAPER_SPEED_TOLERANCE, compute_group_mask
from vadbench.lightning_modules.crowd.module import CausalCrowd
from vadbench.lightning_modules.crowd.people import PaddedPersonStates, PersonStates
from vadbench.lightning_modules.crowd.tracker import Tracker

LOW_FPS = 2.14  # of the copy of MED that the committed records use
MAX_FRAME_COUNT = 100_000


def evaluate_tracking(directory: Path, fps: float) -> list[PeopleCheck]:
    """Track a MOTChallenge sequence's `det.txt` by motion alone, and return the IDF1 against its `gt.txt`."""
    true_boxes, true_track_ids = mot.read_tracks(directory / "gt.txt", MAX_FRAME_COUNT)
    frame_count = max((frame_number for frame_number, boxes in enumerate(true_boxes, 1) if len(boxes)), default=0)
    min_confidence = CausalCrowd().feature_config.min_confidence
    all_detections = mot.read_boxes(directory / "det.txt", MAX_FRAME_COUNT)[:frame_count]
    detections = [boxes[boxes[:, 4] >= min_confidence] for boxes in all_detections]
    checks = []
    for stride in (1, _compute_low_rate_stride(fps)):
        tracker = Tracker(fps / stride)
        sampled_detections = detections[::stride]
        track_ids = [tracker.assign_track_ids(boxes) for boxes in sampled_detections]
        ground_truth = (true_boxes[:frame_count:stride], true_track_ids[:frame_count:stride])
        value = compute_idf1(ground_truth, (sampled_detections, track_ids))
        checks.append(PeopleCheck(data=directory.name, measure=f"IDF1 at {fps / stride:.2f} frames/s", value=value))
    return checks


def evaluate_speeds(path: Path) -> list[PeopleCheck]:
    """Compare the speeds of the same boxes at the video's frame rate and at `LOW_FPS`.

    The boxes are read from the MOTChallenge file with the video's path and the suffix `.txt`.
    """
    video = VideoFileReader(path.stem, (path,))
    fps = video.fps
    if fps is None:
        raise InputError(f"{path} does not state its frame rate, so speeds cannot be measured in it")
    method = CausalCrowd()
    frame_count = sum(1 for _ in video.read_frames(fps))
    frame_boxes = mot.read_boxes(path.with_suffix(".txt"), frame_count)
    low_rate_stride = _compute_low_rate_stride(fps)

    def estimate_speeds(stride: int) -> list[NDArray[np.float64]]:
        """Return the speed of each box in every `stride`-th frame, in m/s, or NaN where it is unknown."""
        feature_extractor = CrowdFeatureExtractor(method.feature_config, fps / stride, method.device)
        frames = islice(video.read_frames(fps), 0, None, stride)
        frame_speeds = []
        for frame, boxes in zip(frames, frame_boxes[::stride], strict=True):
            chunk = Chunk(length=1, frames=[frame.to_array(frame.size, gray=False)], boxes=[boxes])
            (people,) = feature_extractor.track_people(chunk)
            frame_speeds.append(np.hypot(*people.velocities.T))
        return frame_speeds

    full_rate_speeds = estimate_speeds(1)[::low_rate_stride]
    low_rate_speeds = estimate_speeds(low_rate_stride)
    # Each of the following arrays has the full rate in row 0 and the low rate in row 1.
    speeds_by_frame = [np.array(pair) for pair in zip(full_rate_speeds, low_rate_speeds, strict=True)]
    person_speeds = np.concatenate(speeds_by_frame, axis=1)
    known_mask = ~np.isnan(person_speeds)
    paired_speeds = person_speeds[:, known_mask.all(axis=0)]
    paired_count = paired_speeds.shape[1]
    if paired_count < 2:
        raise InputError(f"too few people are tracked in {path} to compare their speeds")
    mean_speeds = np.array(
        [np.nanmean(pair, axis=1) for pair in speeds_by_frame if not np.isnan(pair).all(axis=1).any()]
    ).T
    values = {
        "Share of the speeds known at the full rate that the low rate has": paired_count / known_mask[0].sum(),
        "Median difference in a person's speed, m/s": np.median(np.abs(paired_speeds[0] - paired_speeds[1])),
        "Correlation of people's speeds": statistics.correlation(*paired_speeds.tolist()),
        "Correlation of the crowd's mean speed": statistics.correlation(*mean_speeds.tolist()),
        "Mean speed at the low rate over that at the full rate": mean_speeds[1].mean() / mean_speeds[0].mean(),
    }
    description = f"{path.name}, {fps / low_rate_stride:.2f} against {fps:.2f} frames/s"
    return [PeopleCheck(data=description, measure=measure, value=value) for measure, value in values.items()]


def evaluate_groups(directory: Path) -> list[PeopleCheck]:
    """Return the precision and recall of the group rule on the pairs in an ETH or UCY sequence."""
    frames = read_trajectories(directory / "obsmat.txt")
    true_pairs = read_group_pairs(directory / "groups.txt")
    checks = []
    for variant, speed_tolerance in (("without", None), ("with", PAPER_SPEED_TOLERANCE)):
        predicted_pairs = _predict_group_pairs(frames, speed_tolerance)
        true_positive_count = len(predicted_pairs & true_pairs)
        for metric, pairs in (("Precision", predicted_pairs), ("Recall", true_pairs)):
            measure = f"{metric} of pairs, {variant} the speed test"
            checks.append(
                PeopleCheck(data=directory.name, measure=measure, value=true_positive_count / max(len(pairs), 1))
            )
    return checks


def _predict_group_pairs(frames: Sequence[TrajectoryFrame], speed_tolerance: float | None) -> set[tuple[int, int]]:
    """Return the pairs of person ids that the rule groups in at least half of the frames that contain both."""
    vote_margins: Counter[tuple[int, int]] = Counter()
    for frame in frames:
        people = PersonStates(frame.positions, frame.velocities, sizes=np.ones_like(frame.positions))
        group_mask = compute_group_mask(PaddedPersonStates([people]), speed_tolerance)[0]
        for first_index, second_index in combinations(frame.person_ids.argsort(), 2):
            pair = (frame.person_ids[first_index], frame.person_ids[second_index])
            vote_margins[pair] += 1 if group_mask[first_index, second_index] else -1
    return {pair for pair, margin in vote_margins.items() if margin >= 0}


def _compute_low_rate_stride(fps: float) -> int:
    return max(round(fps / LOW_FPS), 1)
