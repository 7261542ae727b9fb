"""Videos for the camera tests: textured blocks that cross a textured, noisy scene."""

import csv
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from vadbench.datamodules.datasets import synthetic_videos

HEIGHT, WIDTH = 120, 160
BLOCK_HEIGHT, BLOCK_WIDTH = 24, 14


def generate_texture(seed, height, width, low, high):
    coarse = np.random.default_rng(seed).uniform(low, high, (height // 5 + 1, width // 5 + 1))
    return cv2.resize(coarse.astype(np.float32), (width, height), interpolation=cv2.INTER_CUBIC)


class MovingBlock(NamedTuple):
    row: int
    start_column: float
    speed: float  # pixels per frame, positive to the right
    frame_indices: range


def generate_video(frame_count, anomaly=None, anomaly_range=(0, 0), seed=0, speed_factor=1.0, scene=0):
    """Return gray frames, uint8 [frame_count, HEIGHT, WIDTH, 1], of blocks that move right in two lanes.

    Args:
        frame_count: The video's length.
        anomaly: The row and speed of one additional block.
        anomaly_range: The first frame of that block, and the frame after its last.
        seed: Decides the blocks' positions and speeds, and the noise.
        speed_factor: Multiplies every speed.
        scene: The seed of the background.
    """
    rng = np.random.default_rng(seed)
    background = generate_texture(scene, HEIGHT, WIDTH, 90, 190)
    blocks = [
        MovingBlock(row, rng.uniform(0, WIDTH), rng.uniform(0.9, 1.1), range(frame_count)) for row in (50, 80) * 2
    ]
    if anomaly:
        row, speed = anomaly
        blocks.append(MovingBlock(row, 10 if speed > 0 else WIDTH - 10, speed, range(*anomaly_range)))
    sprites = [
        np.dstack([generate_texture(index + 9, BLOCK_HEIGHT, BLOCK_WIDTH, 0, 90), np.ones((BLOCK_HEIGHT, BLOCK_WIDTH))])
        for index in range(len(blocks))
    ]
    frames = np.empty((frame_count, HEIGHT, WIDTH, 1), np.uint8)
    for frame_index in range(frame_count):
        image = background + rng.normal(0, 1, background.shape)
        for block, sprite in zip(blocks, sprites, strict=True):
            if frame_index in block.frame_indices:
                distance = speed_factor * block.speed * (frame_index - block.frame_indices.start)
                left = (block.start_column + distance) % (WIDTH + BLOCK_WIDTH) - BLOCK_WIDTH
                layers = cv2.warpAffine(sprite, np.array([[1, 0, left], [0, 1, block.row]]), (WIDTH, HEIGHT))
                image = image * (1 - layers[..., 1]) + layers[..., 0]
        frames[frame_index, ..., 0] = image.clip(0, 255)
    return frames


def generate_speed_anomaly(**options):
    """Frames 30 to 64 hold a block at 3.5 times the others' speed."""
    return generate_video(100, (50, 3.5), (30, 65), seed=7, **options)


def write_video(path, frames, fps=10, codec="libx264"):
    synthetic_videos.write_video(Path(path), frames, fps, codec)
    return path


def read_csv_rows(path):
    with Path(path).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def read_report_scores():
    return np.array([float(row["score"]) for row in read_csv_rows("report/scores.csv")])


def is_speed_anomaly_event(events, stride=1):
    """Return True if `events` is exactly the event of `generate_speed_anomaly`, at `stride` times its frame rate."""
    if len(events) != 1:
        return False
    _, start_frame, end_frame = events[0]
    return 28 <= start_frame / stride <= 40 and 58 <= end_frame / stride <= 68
