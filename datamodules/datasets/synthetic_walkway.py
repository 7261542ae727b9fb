"""A seeded rendering of a walkway: textured walkers in two lanes, perspective, noise, and one anomaly."""

from dataclasses import dataclass
from typing import Literal

import cv2
import numpy as np
from numpy.typing import NDArray

from vadbench.datamodules.types import Frames

Anomaly = Literal["speed", "direction", "shape"]
FloatImage = NDArray[np.float32]

HEIGHT = 128
WIDTH = 192
FAR_ROW, MIDDLE_ROW, NEAR_ROW = 48, 84, 122  # rows of the feet; the far lane walks left, the near lane right
SPRITE_SIZE = 64  # pixels; an agent is drawn on a square sprite and stands on its bottom edge
WALKING_SPEED = 0.045  # body heights per frame


@dataclass
class Agent:
    x: float  # of the feet
    y: float
    speed: float  # body heights per frame, positive to the right
    texture: FloatImage
    phase: float
    start_frame: int = 0
    is_cart: bool = False
    is_anomalous: bool = False


def render_video(
    seed: int, video_index: int, length: int, anomaly: Anomaly | None, walker_count: int | None = None
) -> tuple[Frames, NDArray[np.bool_]]:
    """Render video `video_index` of scene `seed`. Return frames [T, H, W, 1] and anomaly masks [T, H, W]."""
    background = _render_background(np.random.default_rng(seed))
    rng = np.random.default_rng([seed, video_index])
    agents = [_create_walker(rng) for _ in range(rng.integers(4, 11) if walker_count is None else walker_count)]
    if anomaly:
        agents.append(_create_anomalous_agent(rng, anomaly, length))
    frames = np.empty((length, HEIGHT, WIDTH, 1), np.uint8)
    masks = np.zeros((length, HEIGHT, WIDTH), bool)
    noise_std = rng.uniform(1.5, 2.5)
    brightness_phase = rng.uniform(0, 2 * np.pi)
    for frame_index in range(length):
        image = background.copy()
        for agent in sorted(agents, key=lambda agent: agent.y):
            if frame_index >= agent.start_frame:
                _draw_agent(agent, frame_index, image, masks[frame_index])
                _move_agent(agent)
        image *= 1 + 0.03 * np.sin(brightness_phase + frame_index / 40)
        image += noise_std * rng.standard_normal(image.shape, np.float32)
        frames[frame_index, ..., 0] = image.round().clip(0, 255)
    return frames, masks


def _compute_body_height(y: float) -> float:
    return 14 + 22 * (y - FAR_ROW) / (NEAR_ROW - FAR_ROW)


def _generate_smooth_noise(rng: np.random.Generator, height: int, width: int, sigma: float) -> FloatImage:
    field = cv2.GaussianBlur(rng.standard_normal((height, width), np.float32), (0, 0), sigma)
    return np.asarray(field / field.std(), np.float32)


def _render_background(rng: np.random.Generator) -> FloatImage:
    image = 165 + 4 * _generate_smooth_noise(rng, HEIGHT, WIDTH, 2.5)
    grass_height = FAR_ROW - 6
    image[:grass_height] = 85 + 18 * _generate_smooth_noise(rng, grass_height, WIDTH, 1.2)
    for x in range(-WIDTH, 2 * WIDTH, 48):  # paving joints that run towards the vanishing point
        cv2.line(image, (WIDTH // 2 + (x - WIDTH // 2) * 2 // 5, grass_height), (x, HEIGHT), (145,))
    return np.asarray(cv2.GaussianBlur(image, (0, 0), 0.6), np.float32)


def _create_walker(rng: np.random.Generator) -> Agent:
    y = rng.uniform(FAR_ROW, NEAR_ROW)
    texture = rng.uniform(30, 110) + 16 * _generate_smooth_noise(rng, SPRITE_SIZE, SPRITE_SIZE, 3)
    texture[12:36] += rng.uniform(-15, 60)  # the shirt
    speed = WALKING_SPEED * rng.uniform(0.8, 1.2) * (1 if y > MIDDLE_ROW else -1)
    return Agent(rng.uniform(0, WIDTH), y, speed, texture, rng.uniform(0, 2 * np.pi))


def _create_anomalous_agent(rng: np.random.Generator, anomaly: Anomaly, length: int) -> Agent:
    agent = _create_walker(rng)
    agent.speed *= {"speed": 2.6, "direction": -1, "shape": 1}[anomaly]
    agent.is_cart = anomaly == "shape"
    agent.is_anomalous = True
    agent.start_frame = int(rng.integers(length // 4, length // 2))
    agent.x = WIDTH / 2 - np.sign(agent.speed) * (WIDTH / 2 + _compute_body_height(agent.y) / 3)
    return agent


def _move_agent(agent: Agent) -> None:
    agent.x += agent.speed * _compute_body_height(agent.y)
    if not agent.is_anomalous:  # normal agents wrap around the frame
        agent.x = (agent.x + 12) % (WIDTH + 24) - 12


def _draw_agent(agent: Agent, frame_index: int, image: FloatImage, mask: NDArray[np.bool_]) -> None:
    body_height = _compute_body_height(agent.y)
    top = max(int(agent.y - body_height) - 1, 0)
    left = max(int(agent.x - body_height / 2) - 1, 0)
    region = np.s_[top : top + int(body_height) + 3, left : left + int(body_height) + 3]
    if not image[region].size:
        return
    scale = body_height / SPRITE_SIZE
    transform = np.array([[scale, 0, agent.x - body_height / 2 - left], [0, scale, agent.y - body_height - top]])
    layers = np.dstack([agent.texture, _draw_silhouette(agent, frame_index) / np.float32(255)])
    warped_layers = cv2.warpAffine(cv2.GaussianBlur(layers, (5, 5), 0.4 / scale), transform, image[region].shape[::-1])
    texture = warped_layers[..., 0]
    alpha = warped_layers[..., 1]
    image[region] += alpha * (texture - image[region])
    mask[region][alpha > 0.5] = agent.is_anomalous


def _draw_silhouette(agent: Agent, frame_index: int) -> NDArray[np.uint8]:
    silhouette = np.zeros((SPRITE_SIZE, SPRITE_SIZE), np.uint8)
    if agent.is_cart:
        cv2.rectangle(silhouette, (3, 24), (60, 52), (255,), cv2.FILLED)
        for x in (15, 48):
            cv2.circle(silhouette, (x, 55), 7, (255,), cv2.FILLED, cv2.LINE_AA)
    else:
        stride = round(9 * np.sin(agent.phase + frame_index * 9 * abs(agent.speed)))
        cv2.circle(silhouette, (32, 7), 5, (255,), cv2.FILLED, cv2.LINE_AA)
        cv2.ellipse(silhouette, (32, 26), (8, 14), 0, 0, 360, (255,), cv2.FILLED, cv2.LINE_AA)
        for direction in (-1, 1):
            cv2.line(silhouette, (32, 38), (32 + direction * stride, 60), (255,), 5, cv2.LINE_AA)
    return silhouette
