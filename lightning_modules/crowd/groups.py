"""The small groups of section 1.2: connected components of people who are close and have similar headings."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from vadbench.lightning_modules.crowd.people import Mask, PaddedPersonStates, create_pair_mask

MAX_LINK_DISTANCE_METERS = 1.2
MAX_LINK_ANGLE_RADIANS = np.radians(15)
PAPER_SPEED_TOLERANCE = 0.05


def compute_group_mask(people: PaddedPersonStates, speed_tolerance: float | None) -> Mask:
    """Return [frame, person, person], true for two people in one group, and on the diagonal for a tracked person.

    Args:
        people: The people in each frame.
        speed_tolerance: Maximum speed difference of two linked people who move, as a fraction of the higher speed.
            None disables this test.
    """
    link_mask = (
        create_pair_mask(people.tracked_mask)
        & (people.distances <= MAX_LINK_DISTANCE_METERS)
        & (people.angles <= MAX_LINK_ANGLE_RADIANS)
    )
    if speed_tolerance is not None:
        max_speeds = np.maximum(people.speeds[:, :, None], people.speeds[:, None])
        link_mask &= (people.speed_differences <= speed_tolerance * max_speeds) | ~people.moving_mask[..., None]

    # One graph holds all frames, with a node for each frame and person.
    frame_indices, first_indices, second_indices = np.nonzero(link_mask)
    node_offsets = frame_indices * link_mask.shape[1]
    node_count = people.tracked_mask.size
    edges = (node_offsets + first_indices, node_offsets + second_indices)
    adjacency = coo_array((np.ones(len(frame_indices)), edges), shape=(node_count, node_count))
    _, component_ids = connected_components(adjacency, directed=False)
    group_ids = component_ids.reshape(people.tracked_mask.shape)
    return (group_ids[:, :, None] == group_ids[:, None]) & people.tracked_mask[..., None]
