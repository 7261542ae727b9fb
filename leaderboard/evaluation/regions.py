"""Boxes for localization: ground-truth regions and tracks from masks, and detections from anomaly maps."""

__lazy_modules__ = ["cv2", "scipy.optimize"]

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from vadbench.datamodules.types import Boxes

type Tracks = tuple[Sequence[Boxes], Sequence[NDArray[np.int64]]]  # each frame's boxes, and their track ids

MIN_UNION_AREA = 1e-9  # avoids 0 / 0 for two empty boxes
MAX_GRID_ROWS = 32  # an anomaly map is downsampled to this height before peak detection
MAX_PEAK_COUNT = 10
MAX_CANDIDATE_COUNT = 20
RESIZE_RELATIVE_TOLERANCE = 1e-5  # rounding in cv2.resize must not create peaks in a constant map
FLOOD_FILL_VALUE = 2  # distinct from the 0 and 1 of a binary mask


def compute_iou(first_boxes: Boxes, second_boxes: Boxes) -> NDArray[np.float64]:
    """Return the pairwise intersection over union of boxes of shapes [N, 5] and [M, 5], shape [N, M]."""
    first_corners = first_boxes[:, None, :4].astype(np.float64)
    second_corners = second_boxes[:, :4].astype(np.float64)
    top_left = np.maximum(first_corners[..., :2], second_corners[:, :2])
    bottom_right = np.minimum(first_corners[..., 2:], second_corners[:, 2:])
    intersection_areas = (bottom_right - top_left).clip(min=0).prod(axis=2)
    union_areas = _compute_areas(first_corners) + _compute_areas(second_corners) - intersection_areas
    return intersection_areas / union_areas.clip(min=MIN_UNION_AREA)


def extract_ground_truth_tracks(masks: NDArray[np.bool_]) -> Tracks:
    """Return the regions and tracks of a video's `masks`, shape [frames, height, width].

    A region is the bounding box of a connected component. Regions of consecutive frames are paired so as to maximize
    the total IoU, and a region continues the track of its partner if they overlap.
    """
    frame_boxes = []
    frame_track_ids = []
    previous_boxes = np.empty((0, 5), np.float32)
    previous_track_ids = np.empty(0, np.int64)
    next_track_id = 0
    for mask in masks:
        boxes = _extract_component_boxes(mask)
        track_ids = next_track_id + np.arange(len(boxes))
        next_track_id += len(boxes)
        iou = compute_iou(previous_boxes, boxes)
        for previous_index, index in zip(*linear_sum_assignment(iou, maximize=True), strict=True):
            if iou[previous_index, index] > 0:
                track_ids[index] = previous_track_ids[previous_index]
        frame_boxes.append(boxes)
        frame_track_ids.append(track_ids)
        previous_boxes = boxes
        previous_track_ids = track_ids
    return frame_boxes, frame_track_ids


def extract_peak_boxes(anomaly_map: NDArray[np.float32]) -> Boxes:
    """Return a box for each of the highest peaks of `anomaly_map`, shape [height, width].

    A peak's box bounds the connected area above its half maximum, measured from the map's median. A peak whose area
    contains a higher value is suppressed.

    Returns:
        Left, top, right and bottom in map pixels, and the peak's value, shape [peaks, 5], in descending order of value.
    """
    map_height, map_width = anomaly_map.shape[:2]
    row_count = min(MAX_GRID_ROWS, map_height)
    column_count = max(round(map_width * row_count / map_height), 1)
    grid = cv2.resize(anomaly_map, (column_count, row_count), interpolation=cv2.INTER_AREA)
    median = float(np.median(grid))
    is_local_maximum = grid >= cv2.dilate(grid, np.ones((3, 3), np.uint8))
    is_above_median = grid > median + RESIZE_RELATIVE_TOLERANCE * abs(median)
    candidates = np.where(is_local_maximum & is_above_median, grid, -np.inf)

    grid_boxes: list[tuple[float, ...]] = []
    for _ in range(MAX_CANDIDATE_COUNT):
        row, column = divmod(int(candidates.argmax()), column_count)
        peak_value = float(candidates[row, column])
        if peak_value == -np.inf or len(grid_boxes) == MAX_PEAK_COUNT:
            break
        half_maximum_mask = (grid >= (peak_value + median) / 2).astype(np.uint8)
        *_, rectangle = cv2.floodFill(half_maximum_mask, None, (column, row), (FLOOD_FILL_VALUE,), flags=8)
        peak_mask = half_maximum_mask == FLOOD_FILL_VALUE
        candidates[peak_mask] = -np.inf
        if grid[peak_mask].max() == peak_value:
            left, top, width, height = rectangle
            grid_boxes.append((left, top, left + width, top + height, peak_value))
    scale_x = map_width / column_count
    scale_y = map_height / row_count
    return (np.reshape(grid_boxes, (-1, 5)) * [scale_x, scale_y, scale_x, scale_y, 1]).astype(np.float32)


def _compute_areas(corners: NDArray[np.float64]) -> NDArray[np.float64]:
    return (corners[..., 2:] - corners[..., :2]).prod(axis=-1)


def _extract_component_boxes(mask: NDArray[np.bool_]) -> Boxes:
    """Return the corners and the pixel count of each connected component of `mask`, shape [components, 5]."""
    if not mask.any():
        return np.empty((0, 5), np.float32)
    _, _, statistics, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
    boxes = statistics[1:].astype(np.float32)  # component 0 is the background
    boxes[:, 2:4] += boxes[:, :2]
    return boxes
