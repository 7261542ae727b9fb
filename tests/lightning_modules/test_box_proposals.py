"""Box suppression, tiling and motion boxes."""

import math
from itertools import product

import numpy as np
import pytest
from hypothesis import given, strategies

from vadbench.lightning_modules.components.box_proposals import BoxProposer
from vadbench.lightning_modules.components.boxes import suppress_covered_boxes, tile_boxes

CONFIDENT_BOX = [80, 40, 100, 70, 0.75]
COVERED_BOX = [82, 42, 98, 60, 1]
SMALL_BOX = [50, 5, 55, 10, 1]
LOW_CONFIDENCE_BOX = [0, 0, 20, 20, 0.25]
OUT_OF_FRAME_BOX = [130, 0, 160, 30, 1]
TOP_LEFT_MOTION_BOX = [0, 0, 23, 23, 1]


def create_boxes(rows):
    return np.array(rows, np.float32).reshape(-1, 5)


def create_rectangle_strategy(max_value):
    """Return a strategy for (x, y, width, height)."""
    coordinates = strategies.integers(0, max_value)
    sizes = strategies.integers(1, max_value)
    return strategies.tuples(coordinates, coordinates, sizes, sizes)


def create_proposer(source, motion_threshold=18):
    return BoxProposer(source, confidence=0.5, min_box_area=100, motion_threshold=motion_threshold)


@pytest.fixture
def frames():
    """Three frames in which two blocks, a tiny square and a thin line change brightness."""
    frames = np.full((3, 80, 120), 100, np.uint8)
    frames[1, :20, :20] = 140
    frames[1, 40:70, 80:100] = 140
    frames[1, 40:42, 40:42] = 140
    frames[1, 76, 10:110] = 140
    return frames


@pytest.fixture
def detections():
    return create_boxes([COVERED_BOX, CONFIDENT_BOX, SMALL_BOX, LOW_CONFIDENCE_BOX, OUT_OF_FRAME_BOX])


@pytest.mark.slow
@given(strategies.lists(create_rectangle_strategy(8), max_size=8))
def test_suppression_matches_a_pixel_counting_reference(rectangles):
    rectangles = sorted(rectangles, key=lambda rectangle: math.prod(rectangle[2:]), reverse=True)
    pixel_sets = [set(product(range(x, x + width), range(y, y + height))) for x, y, width, height in rectangles]
    expected_indices = []
    for index, pixels in enumerate(pixel_sets):
        if all(len(pixels & pixel_sets[larger_index]) <= len(pixels) / 2 for larger_index in expected_indices):
            expected_indices.append(index)
    boxes = create_boxes([(x, y, x + width, y + height, 1) for x, y, width, height in rectangles])
    assert suppress_covered_boxes(boxes, 0.5).tolist() == boxes[expected_indices].tolist()


@given(rectangle=create_rectangle_strategy(30), tile_size=strategies.integers(4, 40), margin=strategies.integers(0, 5))
def test_tiles_are_a_minimal_cover_inside_the_frame(rectangle, tile_size, margin):
    x, y, width, height = rectangle
    coverage = np.zeros((y + height + margin, x + width + margin), bool)
    tiles = tile_boxes(create_boxes([(x, y, x + width, y + height, 1)]), tile_size, *coverage.shape)
    for left, top, right, bottom in tiles[:, :4].astype(int):
        assert coverage[top:bottom, left:right].shape == tuple(np.minimum(tile_size, coverage.shape))
        coverage[top:bottom, left:right] = True
    assert coverage[y : y + height, x : x + width].all()
    assert len(tiles) == math.ceil(width / tile_size) * math.ceil(height / tile_size)


def test_motion_boxes_enclose_large_moving_regions_within_the_frame(frames):
    assert sorted(create_proposer("motion")(frames).tolist()) == [TOP_LEFT_MOTION_BOX, [77, 37, 103, 73, 1]]


def test_motion_below_the_threshold_has_no_box(frames):
    assert len(create_proposer("motion", motion_threshold=81)(frames)) == 0


def test_detections_are_filtered_and_combined_with_motion_boxes(frames, detections):
    assert create_proposer("detector")(frames, detections).tolist() == [CONFIDENT_BOX, TOP_LEFT_MOTION_BOX]


def test_imported_boxes_are_only_clipped(frames, detections):
    expected = [COVERED_BOX, CONFIDENT_BOX, SMALL_BOX, LOW_CONFIDENCE_BOX]
    assert create_proposer("imported")(frames, detections).tolist() == expected
