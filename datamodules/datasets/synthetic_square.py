"""A seeded top-down rendering of a town square, with a simulated crowd for each of MED's behavior classes."""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from vadbench.datamodules.types import Boxes, Frame

SQUARE_SIZE_METERS = np.array([16.0, 9.0])
PIXELS_PER_METER = 16
BODY_SIZE_METERS = np.array([0.6, 1.7])
MISS_RATE = 0.05  # of the simulated detector
Points = NDArray[np.float64]


def render_video(
    rng: np.random.Generator, behaviors: Sequence[str], fps: float, person_count: int
) -> Iterator[tuple[Frame, Boxes]]:
    """Yield a frame for each of `behaviors`, with simulated detections that have noise and misses."""
    width, height = (SQUARE_SIZE_METERS * PIXELS_PER_METER).astype(int)
    background = cv2.GaussianBlur(rng.normal(150, 25, (height, width, 1)).repeat(3, 2), (0, 0), 2).astype(np.uint8)
    clothing_colors = rng.integers(0, 256, (person_count, 2, 3)).tolist()
    for behavior, (positions, focus) in zip(behaviors, simulate_crowd(rng, behaviors, fps, person_count), strict=True):
        frame = background.copy()
        boxes = compute_boxes(positions)
        if behavior == "obstacle":
            cv2.circle(
                frame, (focus * PIXELS_PER_METER).astype(int).tolist(), PIXELS_PER_METER // 2, (30, 30, 30), cv2.FILLED
            )
        for person_index in positions[:, 1].argsort():
            left, top, right, bottom = boxes[person_index, :4].round().astype(int).tolist()
            for color, start in zip(clothing_colors[person_index], (top, (top + bottom) // 2), strict=True):
                cv2.rectangle(frame, (left + 1, start), (right - 1, bottom), color, cv2.FILLED)
        boxes[:, :4] += rng.normal(0, 0.6, (person_count, 4))
        yield frame, boxes[rng.random(person_count) > MISS_RATE]


def compute_boxes(positions: Points) -> Boxes:
    """Return the boxes in pixels of people at `positions` in meters."""
    corners = np.hstack([positions - BODY_SIZE_METERS / 2, positions + BODY_SIZE_METERS / 2]) * PIXELS_PER_METER
    return np.column_stack([corners, np.ones(len(corners))]).astype(np.float32)


def simulate_crowd(
    rng: np.random.Generator, behaviors: Sequence[str], fps: float, person_count: int
) -> Iterator[tuple[Points, Points]]:
    """Yield each frame's positions [person, 2] and the crowd's point of attraction, in meters. People walk in pairs."""
    pair_indices = np.arange(person_count) // 2
    focus = rng.uniform(0.35, 0.65, 2) * SQUARE_SIZE_METERS
    positions = (rng.uniform(0.1, 0.9, (person_count, 2)) * SQUARE_SIZE_METERS)[pair_indices] + rng.normal(
        0, 0.3, (person_count, 2)
    )
    velocities = np.zeros((person_count, 2))
    goals = rng.random((person_count, 2)) * SQUARE_SIZE_METERS
    speeds = rng.uniform(0.8, 1.4, (person_count, 1))[pair_indices]
    for behavior in behaviors:
        arrived_pairs = pair_indices[np.linalg.norm(goals[pair_indices] - positions, axis=1) < 1.5]
        goals[arrived_pairs] = rng.random((len(arrived_pairs), 2)) * SQUARE_SIZE_METERS
        goal_directions = _normalize_vectors(goals[pair_indices] - positions)
        focus_directions = _normalize_vectors(focus - positions)
        distance = np.linalg.norm(focus - positions, axis=1, keepdims=True)
        target_velocities = {
            "neutral": goal_directions * speeds,
            "panic": goal_directions * speeds * 3.2,
            "fight": focus_directions * (distance - 1).clip(0, 2)
            + rng.normal(0, 2.5, (person_count, 2)) * (distance < 2.5),
            "congestion": focus_directions * (distance - 1).clip(0, 1.5),
            "obstacle": focus_directions * (distance - 3.5).clip(-1.5, 1.5),
        }[behavior]
        offsets = positions[:, None] - positions
        repulsion = (
            _normalize_vectors(offsets) * (0.7 - np.linalg.norm(offsets, axis=2, keepdims=True)).clip(min=0)
        ).sum(axis=1)
        velocities += (target_velocities + 2 * repulsion - velocities) * (1 - np.exp(-2.5 / fps))
        positions = (positions + velocities / fps).clip(BODY_SIZE_METERS / 2, SQUARE_SIZE_METERS - BODY_SIZE_METERS / 2)
        yield positions, focus


def _normalize_vectors(vectors: Points) -> Points:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(min=1e-9)
