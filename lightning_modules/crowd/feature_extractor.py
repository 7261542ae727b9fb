"""The feature extraction of one video: detection, tracking, ground plane projection and crowd features."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray

from vadbench.datamodules.types import Boxes
from vadbench.errors import InvalidValueError
from vadbench.lightning_modules.classifier import Chunk
from vadbench.lightning_modules.components.boxes import compute_areas
from vadbench.lightning_modules.components.detector import Detector
from vadbench.lightning_modules.crowd.features import compute_features
from vadbench.lightning_modules.crowd.people import GroundPlaneProjector, PersonStates
from vadbench.lightning_modules.crowd.tracker import Tracker

MAX_PERSON_COUNT = 300  # per frame; the cost of the features is quadratic in it


@dataclass(frozen=True)
class CrowdFeatureConfig:
    """The hyperparameters that the crowd features depend on."""

    detector: Detector
    min_confidence: float
    speed_tolerance: float | None  # see `compute_group_mask`

    @classmethod
    def from_hyperparameters(
        cls, detector: str, detector_height: int, confidence: float, speed_tolerance: float | None
    ) -> Self:
        """Create the configuration from the `CausalCrowd` arguments of the same names."""
        return cls(Detector(detector, detector_height, "person"), confidence, speed_tolerance)


class CrowdFeatureExtractor:
    """Computes the crowd features of one video, whose chunks must arrive in order.

    Args:
        config: The detector and the thresholds.
        fps: The video's frames per second.
        device: The device of the detector.
    """

    def __init__(self, config: CrowdFeatureConfig, fps: float, device: torch.device) -> None:
        self._config = config
        self._device = device
        self._tracker = Tracker(fps)
        self._projector = GroundPlaneProjector(fps)

    def __call__(self, chunk: Chunk) -> NDArray[np.float32]:
        """Return the features, [frame, column], in the order of `features.COLUMNS`."""
        return compute_features(self.track_people(chunk), self._config.speed_tolerance).astype(np.float32)

    def track_people(self, chunk: Chunk) -> list[PersonStates]:
        """Return the people in each frame. The chunk's boxes replace the detector, and its track ids the tracker."""
        frame_states = []
        for frame_index in range(chunk.length):
            frame = None if chunk.frames is None else chunk.frames[frame_index]
            if chunk.boxes is not None:
                boxes = np.asarray(chunk.boxes[frame_index], np.float32).reshape(-1, 5)
            else:
                assert frame is not None
                boxes = self._config.detector.detect(frame, self._device)
            box_indices = self._select_box_indices(boxes)
            selected_boxes = boxes[box_indices]
            if chunk.identities is None:
                track_ids = self._tracker.assign_track_ids(selected_boxes, frame)
            else:
                track_ids = np.asarray(chunk.identities[frame_index])[box_indices]
            frame_states.append(self._projector.project(selected_boxes, track_ids))
        return frame_states

    def _select_box_indices(self, boxes: Boxes) -> NDArray[np.intp]:
        """Select the non-empty boxes with at least `min_confidence`, up to the `MAX_PERSON_COUNT` most confident."""
        if not np.isfinite(boxes).all():
            raise InvalidValueError(f"box values must be finite numbers, got {boxes[~np.isfinite(boxes)][0]}")
        confidences = boxes[:, 4]
        indices = np.flatnonzero((confidences >= self._config.min_confidence) & (compute_areas(boxes) > 0))
        if len(indices) <= MAX_PERSON_COUNT:
            return indices
        return indices[np.argsort(-confidences[indices], kind="stable")[:MAX_PERSON_COUNT]]
