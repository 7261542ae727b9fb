"""Bounding boxes of moving regions, from three-frame differencing."""

import cv2
import numpy as np
from numpy.typing import NDArray

from vadbench.datamodules.types import Boxes
from vadbench.lightning_modules.components.boxes import compute_areas

MARGIN_PIXELS = 2
MARGIN_OFFSETS = np.array([-MARGIN_PIXELS, -MARGIN_PIXELS, MARGIN_PIXELS, MARGIN_PIXELS])  # left, top, right, bottom
MAX_ASPECT_RATIO = 10
BLUR_KERNEL_SIZE = (5, 5)


def detect_motion_boxes(
    frames: NDArray[np.uint8], excluded_boxes: Boxes, threshold: float, min_box_area: float
) -> Boxes:
    """Return a box with score 1 and a margin around each connected moving region. It may extend beyond the frame.

    Args:
        frames: Three consecutive grayscale frames, [3, height, width].
        excluded_boxes: Boxes in which, and in whose margin, motion is ignored.
        threshold: A pixel is moving if the sum of its two absolute frame differences exceeds this many gray levels.
        min_box_area: The minimum area of a box without its margin, in square pixels.
    """
    first, second, third = (cv2.GaussianBlur(frame, BLUR_KERNEL_SIZE, 0) for frame in frames)
    difference = cv2.add(cv2.absdiff(first, second), cv2.absdiff(second, third))
    motion_mask = (difference > threshold).view(np.uint8)
    for left, top, right, bottom in (excluded_boxes[:, :4] + MARGIN_OFFSETS).round().clip(min=0).astype(int):
        motion_mask[top:bottom, left:right] = 0
    contours, _ = cv2.findContours(motion_mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    rectangles = np.array([cv2.boundingRect(contour) for contour in contours], np.float32).reshape(-1, 4)
    origins = rectangles[:, :2]
    sizes = rectangles[:, 2:]
    boxes = np.hstack([origins, origins + sizes, np.ones((len(rectangles), 1), np.float32)])
    is_elongated = sizes.max(axis=1) >= MAX_ASPECT_RATIO * sizes.min(axis=1)
    boxes = boxes[(compute_areas(boxes) >= min_box_area) & ~is_elongated]
    boxes[:, :4] += MARGIN_OFFSETS
    return boxes
