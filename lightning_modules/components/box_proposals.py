"""Object proposals for a frame: detections combined with motion boxes, or imported boxes."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from vadbench.datamodules.types import Boxes
from vadbench.lightning_modules.components.boxes import (
    NO_BOXES,
    clip_boxes,
    compute_areas,
    suppress_covered_boxes,
    tile_boxes,
)
from vadbench.lightning_modules.components.motion_boxes import detect_motion_boxes

BoxSource = Literal["motion", "detector", "imported"]
MAX_COVERAGE = 0.6  # the fraction of a box's area that a larger box may cover


@dataclass(frozen=True)
class BoxProposer:
    """Selects the regions of a frame that an object-centric method scores.

    Attributes:
        source: With "imported", the input boxes are only clipped to the frame. Otherwise they are filtered, and
            motion boxes are added outside them.
        confidence: The minimum score of a detection.
        min_box_area: The minimum area of a detection or a motion box, in square pixels.
        motion_threshold: The threshold of `detect_motion_boxes`, in gray levels.
        tile: The side length in pixels of the square tiles that replace each box, or None to keep the boxes.
    """

    source: BoxSource
    confidence: float
    min_box_area: float
    motion_threshold: float
    tile: int | None = None

    def __call__(self, frames: NDArray[np.uint8], detections: Boxes = NO_BOXES) -> Boxes:
        """Return the proposals for the last of `frames`.

        Args:
            frames: At least three consecutive grayscale frames, [time, height, width].
            detections: The detected or imported boxes of the last frame.
        """
        height, width = frames.shape[1:]
        boxes = clip_boxes(detections, height, width)
        if self.source != "imported":
            boxes = self._filter_detections(boxes)
            motion_boxes = detect_motion_boxes(frames[-3:], boxes, self.motion_threshold, self.min_box_area)
            boxes = np.concatenate([boxes, clip_boxes(motion_boxes, height, width)])
        if self.tile:
            boxes = suppress_covered_boxes(tile_boxes(boxes, self.tile, height, width), MAX_COVERAGE)
        return boxes

    def _filter_detections(self, boxes: Boxes) -> Boxes:
        keep_mask = (boxes[:, 4] >= self.confidence) & (compute_areas(boxes) >= self.min_box_area)
        return suppress_covered_boxes(boxes[keep_mask], MAX_COVERAGE)
