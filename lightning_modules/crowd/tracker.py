"""Person tracking after Deep SORT: a Kalman filter and an appearance model per track, and one assignment per frame.

Constants are in seconds and body heights, so they hold for any frame rate and frame size.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from vadbench.datamodules.types import Boxes, Frame

POSITION_STD = 0.05  # measurement noise of a box's center, in body heights
LOG_HEIGHT_STD = 0.2
COLOR_STD = 25.0  # in 8-bit levels
INITIAL_VELOCITY_STD = 0.7  # in body heights per second
PROCESS_NOISE_DENSITY = 0.1  # velocity variance added per second
MAX_MATCH_COST = 7.0
UNMATCHED_COST_PER_SECOND = 1.5  # favors recently matched tracks, like Deep SORT's matching cascade
MAX_UNMATCHED_SECONDS = 1.5
APPEARANCE_TIME_CONSTANT_SECONDS = 0.5  # of the moving averages of height and color
STRIPE_COUNT = 4
STRIPE_GRID_SIZE = 4  # a stripe's color is the mean over a square grid of pixels with this side
TRACK_DTYPE = np.dtype(
    [
        ("id", "i8"),
        ("center", "f8", 2),  # pixels
        ("velocity", "f8", 2),  # pixels per second
        # Position variance, position-velocity covariance and velocity variance, in body heights; equal for x and y.
        ("covariance", "f8", 3),
        ("height", "f8"),  # pixels
        ("colors", "f8", 3 * STRIPE_COUNT),
        ("unmatched_seconds", "f8"),
    ]
)

type TrackArray = NDArray[np.void]  # of TRACK_DTYPE


class Tracker:
    """Assigns track ids to the boxes of one video at `fps` frames per second."""

    def __init__(self, fps: float) -> None:
        self.tracks = np.zeros(0, TRACK_DTYPE)
        self._frame_seconds = 1 / fps
        self._next_track_id = 0

    def assign_track_ids(self, boxes: Boxes, frame: Frame | None = None) -> NDArray[np.int64]:
        """Advance by one frame, and return the track id of each box. An unmatched box starts a track.

        Args:
            boxes: [box, 5], corners in pixels and confidence.
            frame: uint8 [height, width, channels]. Without it, only motion and height are compared.
        """
        detections = _create_tracks(boxes, frame)
        self._predict_tracks()
        track_indices, detection_indices = self._match_detections(detections)
        self.tracks[track_indices] = _correct_tracks(self.tracks[track_indices], detections[detection_indices])
        detections["id"][detection_indices] = self.tracks["id"][track_indices]

        unmatched_mask = np.ones(len(detections), bool)
        unmatched_mask[detection_indices] = False
        new_track_count = len(detections) - len(detection_indices)
        detections["id"][unmatched_mask] = self._next_track_id + np.arange(new_track_count)
        self._next_track_id += new_track_count

        active_tracks = self.tracks[self.tracks["unmatched_seconds"] <= MAX_UNMATCHED_SECONDS]
        self.tracks = np.concatenate([active_tracks, detections[unmatched_mask]], dtype=TRACK_DTYPE)
        return detections["id"]

    def _predict_tracks(self) -> None:
        """Apply the prediction step of a constant-velocity Kalman filter."""
        seconds = self._frame_seconds
        self.tracks["center"] += seconds * self.tracks["velocity"]
        self.tracks["unmatched_seconds"] += seconds
        # F P Fᵀ + Q, on the three distinct elements of P.
        covariance_transition = np.array([[1, 0, 0], [2 * seconds, 1, 0], [seconds**2, seconds, 1]])
        process_noise = PROCESS_NOISE_DENSITY * np.array([seconds**3 / 3, seconds**2 / 2, seconds])
        self.tracks["covariance"] = self.tracks["covariance"] @ covariance_transition + process_noise

    def _match_detections(self, detections: TrackArray) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """Return the track indices and detection indices of the pairs that cost less than `MAX_MATCH_COST`."""
        costs = self._compute_costs(detections)
        track_indices, detection_indices = linear_sum_assignment(costs.clip(max=MAX_MATCH_COST))
        accepted_mask = costs[track_indices, detection_indices] < MAX_MATCH_COST
        return track_indices[accepted_mask], detection_indices[accepted_mask]

    def _compute_costs(self, detections: TrackArray) -> NDArray[np.float64]:
        """Return the approximate negative log-likelihood of each match, [track, detection]."""
        tracks = self.tracks[:, None]
        innovation_variances = tracks["covariance"][..., 0] + POSITION_STD**2
        squared_distances = np.square(detections["center"] - tracks["center"]).sum(axis=2)
        motion_errors = squared_distances / (tracks["height"] ** 2 * innovation_variances)
        height_errors = np.square(np.log(detections["height"] / tracks["height"]) / LOG_HEIGHT_STD)
        color_errors = np.square(detections["colors"] - tracks["colors"]).mean(axis=2) / COLOR_STD**2
        # Occlusions cause outliers, so each term has the heavy tail of a Student's t-distribution.
        costs = 3 * np.log1p(motion_errors / 4) + 2 * np.log1p(height_errors / 3) + 3 * np.log1p(color_errors / 2)
        return costs + UNMATCHED_COST_PER_SECOND * (tracks["unmatched_seconds"] - self._frame_seconds)


def _create_tracks(boxes: Boxes, frame: Frame | None) -> TrackArray:
    """Return the initial track state of each box, without an id."""
    tracks = np.zeros(len(boxes), TRACK_DTYPE)
    tracks["center"] = (boxes[:, :2] + boxes[:, 2:4]) / 2
    tracks["height"] = (boxes[:, 3] - boxes[:, 1]).clip(min=1)
    tracks["covariance"] = (POSITION_STD**2, 0, INITIAL_VELOCITY_STD**2)
    if frame is not None:
        tracks["colors"] = _compute_stripe_colors(boxes, frame)
    return tracks


def _correct_tracks(tracks: TrackArray, detections: TrackArray) -> TrackArray:
    """Apply the Kalman correction and the appearance update in place, and return `tracks`."""
    covariances = tracks["covariance"]
    innovations = detections["center"] - tracks["center"]
    gains = covariances[:, :2] / (covariances[:, :1] + POSITION_STD**2)  # for position and velocity
    tracks["center"] += gains[:, :1] * innovations
    tracks["velocity"] += gains[:, 1:] * innovations
    covariances -= gains[:, [0, 0, 1]] * covariances[:, [0, 1, 1]]  # P - K H P

    update_rates = 1 - np.exp(-tracks["unmatched_seconds"] / APPEARANCE_TIME_CONSTANT_SECONDS)
    tracks["height"] += update_rates * (detections["height"] - tracks["height"])
    tracks["colors"] += update_rates[:, None] * (detections["colors"] - tracks["colors"])
    tracks["unmatched_seconds"] = 0
    return tracks


def _compute_stripe_colors(boxes: Boxes, frame: Frame) -> NDArray[np.float64]:
    """Return the mean RGB color of horizontal stripes in the central part of each box, [box, 3 * STRIPE_COUNT]."""
    frame_height, frame_width, channel_count = frame.shape
    y_fractions = np.linspace(0.1, 0.9, STRIPE_GRID_SIZE * STRIPE_COUNT)
    x_fractions = np.linspace(0.3, 0.7, STRIPE_GRID_SIZE)
    rows = (boxes[:, 1:2] + (boxes[:, 3:4] - boxes[:, 1:2]) * y_fractions).astype(int).clip(0, frame_height - 1)
    columns = (boxes[:, :1] + (boxes[:, 2:3] - boxes[:, :1]) * x_fractions).astype(int).clip(0, frame_width - 1)
    pixels = frame[rows[:, :, None], columns[:, None]]
    colors = pixels.reshape(len(boxes), STRIPE_COUNT, STRIPE_GRID_SIZE**2, channel_count).mean(axis=2)
    return np.broadcast_to(colors, (len(boxes), STRIPE_COUNT, 3)).reshape(len(boxes), 3 * STRIPE_COUNT)
