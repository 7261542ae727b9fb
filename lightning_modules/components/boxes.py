"""Bounding box geometry. A `Boxes` row is left, top, right and bottom in pixels, and a score."""

import math
from itertools import product

import numpy as np
from numpy.typing import NDArray

from vadbench.datamodules.types import Boxes

NO_BOXES: Boxes = np.empty((0, 5), np.float32)


def compute_areas(boxes: Boxes) -> NDArray[np.float32]:
    """Return the area of each box in square pixels, [box]. An inverted box has area 0."""
    return (boxes[:, 2:4] - boxes[:, :2]).clip(min=0).prod(axis=1)


def clip_boxes(boxes: Boxes, height: int, width: int) -> Boxes:
    """Clip `boxes` to the frame, and drop those that become less than one pixel wide or high."""
    max_coordinates = np.array([width, height, width, height], np.float32)
    clipped = np.hstack([boxes[:, :4].clip(0, max_coordinates), boxes[:, 4:]])
    sizes = clipped[:, 2:4] - clipped[:, :2]
    return clipped[(sizes >= 1).all(axis=1)]


def suppress_covered_boxes(boxes: Boxes, max_coverage: float) -> Boxes:
    """Apply greedy non-maximum suppression by area, and return the remaining boxes in descending order of area.

    A box is dropped if a larger remaining box covers more than the fraction `max_coverage` of its area.
    """
    boxes = boxes[np.argsort(-compute_areas(boxes), kind="stable")]
    overlap_sizes = np.minimum(boxes[:, None, 2:4], boxes[:, 2:4]) - np.maximum(boxes[:, None, :2], boxes[:, :2])
    intersection_areas = overlap_sizes.clip(min=0).prod(axis=2)  # [covering box, covered box]
    is_coverage_allowed = intersection_areas <= max_coverage * compute_areas(boxes)
    keep_mask = np.ones(len(boxes), bool)
    for index in range(len(boxes)):
        if keep_mask[index]:
            keep_mask[index + 1 :] &= is_coverage_allowed[index, index + 1 :]
    return boxes[keep_mask]


def tile_boxes(boxes: Boxes, tile_size: int, height: int, width: int) -> Boxes:
    """Cover each box with the minimum number of square tiles, which inherit its score.

    The tiles are centered on equal subdivisions of the box and then shifted into the frame. Their side is `tile_size`
    pixels, limited to the frame's `height` and `width`.
    """
    tile_width = min(tile_size, width)
    tile_height = min(tile_size, height)
    tiles: list[tuple[float, ...]] = []
    for left, top, right, bottom, score in boxes.tolist():
        x_offsets = _compute_tile_offsets(left, right, tile_width, width)
        y_offsets = _compute_tile_offsets(top, bottom, tile_height, height)
        tiles.extend((x, y, x + tile_width, y + tile_height, score) for x, y in product(x_offsets, y_offsets))
    return np.array(tiles, np.float32).reshape(-1, 5)


def _compute_tile_offsets(start: float, stop: float, tile_size: int, frame_size: int) -> list[int]:
    """Return the first pixel of each tile that covers the interval from `start` to `stop` on one axis."""
    tile_count = math.ceil((stop - start) / tile_size)
    centers = (start + (index + 0.5) * (stop - start) / tile_count for index in range(tile_count))
    return [min(max(math.floor(center - tile_size / 2 + 0.5), 0), frame_size - tile_size) for center in centers]
