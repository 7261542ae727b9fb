"""The crowd features of section 1, as named columns. All are finite for any number and arrangement of people."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.special import entr

from vadbench.lightning_modules.crowd.groups import MAX_LINK_DISTANCE_METERS, compute_group_mask
from vadbench.lightning_modules.crowd.people import (
    FloatArray,
    Mask,
    PaddedPersonStates,
    PersonStates,
    compute_masked_mean,
    compute_pairwise_angles,
    compute_pairwise_distances,
    create_pair_mask,
)

type Columns = dict[str, FloatArray]  # each value is [frame]

COLUMNS_BY_FAMILY = {
    "physical": ("mean_speed", "motion_entropy", "speed_variance", "direction_chaos", "density"),
    "social": (
        "groups",
        "grouped",
        "ungrouped",
        "group_distance",
        "group_speed_gap",
        "group_angle",
        "cohesion",
        "socialisation",
        "collectivity",
        "isolation",
    ),
    "culture": ("power_distance", "individualism", "long_term_orientation", "masculinity", "indulgence"),
    "extra": (
        "people",
        "untracked",
        "still",
        "top_speed",
        "spread",
        "knot",
        "knot_speed",
        "knot_shape",
        "approach",
        "shape",
        "height_spread",
    ),
}
COLUMNS = tuple(name for family_columns in COLUMNS_BY_FAMILY.values() for name in family_columns)

SPEED_BIN_EDGES = (0.3, 0.6, 1.0, 1.5, 2.0, 3.0, 4.0)  # m/s
DIRECTION_SECTOR_COUNT = 8
MAX_CELL_RADIUS_METERS = 2.0  # Voronoi cells at the boundary of the crowd are unbounded
MIN_CELL_AREA = 0.1  # m²
VORONOI_RAY_COUNT = 32
SOCIAL_DISTANCE_METERS = 3.6  # the limit of Hall's social zone
COHESION_SCALE = 10  # w of equation 5, in degrees, and gamma of equation 6, in m/s
SIMILARITY_DECAY = 0.3  # beta of equation 8
MAX_COHESION = 2 + np.log(10)  # equation 4 for ten people with equal velocities
MAX_SPEED = 4.0  # m/s
CLUSTER_SIGMA_METERS = MAX_LINK_DISTANCE_METERS
CLUSTER_RADIUS_METERS = 1.5 * CLUSTER_SIGMA_METERS


def compute_features(frame_states: Sequence[PersonStates], speed_tolerance: float | None = None) -> FloatArray:
    """Return the features of each frame, [frame, column], in the order of `COLUMNS`.

    Args:
        frame_states: The people in each frame.
        speed_tolerance: See `compute_group_mask`.
    """
    people = PaddedPersonStates(frame_states)
    columns = _compute_physical_features(people)
    columns |= _compute_group_features(people, compute_group_mask(people, speed_tolerance))
    columns |= {"socialisation": _compute_socialization(people), "isolation": _compute_isolation(people)}
    columns |= _compute_culture_features(columns)
    columns |= _compute_extra_features(people) | _compute_cluster_features(people)
    return np.column_stack([columns[name] for name in COLUMNS])


def compute_voronoi_areas(people: PaddedPersonStates) -> FloatArray:
    """Approximate each person's Voronoi area, [frame, person] in m², by casting rays to the nearest bisector.

    Unlike a triangulation, this is vectorized over frames and has no special case for two or collinear people.
    """
    ray_angles = (np.arange(VORONOI_RAY_COUNT) + 0.5) * 2 * np.pi / VORONOI_RAY_COUNT
    ray_directions = np.stack([np.cos(ray_angles), np.sin(ray_angles)])
    projections = (people.positions @ ray_directions).astype(np.float32)  # [frame, person, ray]
    # A ray with direction u meets the bisector to a neighbor at offset d after a length of |d|² / (2 u·d).
    squared_distances = np.square(people.distances).clip(min=1e-4)
    bisector_factors = np.where(people.pair_mask, 2 / squared_distances, 0).astype(np.float32)
    inverse_lengths = np.full_like(projections, 1 / MAX_CELL_RADIUS_METERS)
    for neighbor_index in range(projections.shape[1]):
        projected_offsets = projections[:, neighbor_index, None] - projections
        projected_offsets *= bisector_factors[:, neighbor_index, :, None]
        np.maximum(inverse_lengths, projected_offsets, out=inverse_lengths)
    return np.pi * np.square(1 / inverse_lengths).mean(axis=2, dtype=np.float64)


def _compute_physical_features(people: PaddedPersonStates) -> Columns:
    """Section 1.1."""
    mean_speed = compute_masked_mean(people.speeds, people.tracked_mask)
    speed_bins = np.digitize(people.speeds, SPEED_BIN_EDGES)
    directions = np.arctan2(people.velocities[..., 1], people.velocities[..., 0])
    sectors = np.round(directions * DIRECTION_SECTOR_COUNT / (2 * np.pi)) % DIRECTION_SECTOR_COUNT
    return {
        "mean_speed": mean_speed,
        "motion_entropy": _compute_entropy(speed_bins, len(SPEED_BIN_EDGES) + 1, people.tracked_mask),
        "speed_variance": compute_masked_mean(np.square(people.speeds - mean_speed[:, None]), people.tracked_mask),
        "direction_chaos": _compute_entropy(sectors, DIRECTION_SECTOR_COUNT, people.moving_mask),
        "density": compute_masked_mean(1 / compute_voronoi_areas(people).clip(min=MIN_CELL_AREA), people.present_mask),
    }


def _compute_entropy(bin_indices: NDArray[np.generic], bin_count: int, mask: Mask) -> FloatArray:
    """Return each frame's entropy, in bits, of the `bin_indices`, [frame, person], that `mask` selects."""
    counts = ((bin_indices[..., None] == np.arange(bin_count)) & mask[..., None]).sum(axis=1)
    probabilities = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    return entr(probabilities).sum(axis=1) / np.log(2)


def _compute_group_features(people: PaddedPersonStates, group_mask: Mask) -> Columns:
    """Section 1.2, and the power distance of section 1.4. A group's values are stored at each of its members."""
    group_sizes = group_mask.sum(axis=2)
    grouped_mask = group_sizes > 1
    # The member with the lowest index represents its group in a mean over groups.
    representative_mask = grouped_mask & (group_mask.argmax(axis=2) == np.arange(group_sizes.shape[1]))
    group_pair_mask = create_pair_mask(representative_mask)
    member_weights = np.where(group_mask, 1 / np.maximum(group_sizes, 1)[..., None], 0)  # [frame, person, member]

    def average_over_groups(member_values: FloatArray) -> FloatArray:
        return compute_masked_mean((member_weights @ member_values[..., None])[..., 0], representative_mask)

    group_centers = member_weights @ people.positions
    group_speeds = member_weights @ people.speeds[..., None]
    group_headings = member_weights @ people.headings
    group_headings /= np.linalg.norm(group_headings, axis=2, keepdims=True).clip(min=1e-12)

    heading_deviations = np.degrees(np.arccos((group_headings * people.headings).sum(axis=2).clip(-1, 1)))
    speed_deviations = np.abs(group_speeds[..., 0] - people.speeds)
    # The sum of equations 5, 6 and 7.
    member_cohesion = 2 - (heading_deviations + speed_deviations) / COHESION_SCALE + np.log(np.maximum(group_sizes, 1))
    # The factor n / (n - 1) excludes a member's zero distance to itself from the mean.
    member_distances = (member_weights * people.distances).sum(axis=2) * group_sizes / np.maximum(group_sizes - 1, 1)
    return {
        "groups": representative_mask.sum(axis=1),
        "grouped": grouped_mask.sum(axis=1),
        "ungrouped": (people.tracked_mask & ~grouped_mask).sum(axis=1),
        # Equations 1 to 3. As printed they count each pair twice; these are the means.
        "group_distance": compute_masked_mean(compute_pairwise_distances(group_centers), group_pair_mask),
        "group_speed_gap": compute_masked_mean(np.abs(group_speeds - group_speeds.mT), group_pair_mask),
        "group_angle": np.degrees(compute_masked_mean(compute_pairwise_angles(group_headings), group_pair_mask)),
        "cohesion": average_over_groups(member_cohesion),  # equation 4
        "collectivity": compute_masked_mean(grouped_mask, people.tracked_mask),
        "power_distance": average_over_groups(member_distances),
    }


def _compute_socialization(people: PaddedPersonStates) -> FloatArray:
    """Equation 8, with angles in radians."""
    similarities = np.exp(-SIMILARITY_DECAY * np.square(people.speed_differences + people.angles))
    return compute_masked_mean(similarities, people.tracked_mask[:, :, None] & people.tracked_mask[:, None])


def _compute_isolation(people: PaddedPersonStates) -> FloatArray:
    """Return the mean distance to neighbors over `SOCIAL_DISTANCE_METERS`. Section 1.2 gives no formula."""
    neighbor_mask = people.pair_mask & (people.distances <= SOCIAL_DISTANCE_METERS)
    neighbor_counts = neighbor_mask.sum(axis=2)
    distance_sums = np.where(neighbor_mask, people.distances, 0).sum(axis=2)
    relative_distances = distance_sums / SOCIAL_DISTANCE_METERS / np.maximum(neighbor_counts, 1)
    isolation = np.where(neighbor_counts == 0, 1, relative_distances)
    return compute_masked_mean(isolation, people.present_mask)


def _compute_culture_features(columns: Columns) -> Columns:
    """Section 1.4, in percent, from the physical and group features in `columns`."""
    angle_percent = 100 * columns["group_angle"] / 180
    cohesion_percent = 100 * (columns["cohesion"] / MAX_COHESION).clip(0, 1)
    speed_percent = 100 * (columns["mean_speed"] / MAX_SPEED).clip(max=1)
    long_term_orientation = np.maximum(angle_percent, 100 - angle_percent)  # equation 12
    return {
        "individualism": 100 * columns["ungrouped"] / np.maximum(columns["grouped"] + columns["ungrouped"], 1),
        "long_term_orientation": long_term_orientation,
        "masculinity": (cohesion_percent + long_term_orientation) / 2,  # equation 13
        "indulgence": (speed_percent + 100 * columns["collectivity"]) / 2,  # equation 14
    }


def _compute_extra_features(people: PaddedPersonStates) -> Columns:
    """Statistics of the whole crowd that are not in the paper."""
    heights = people.sizes[..., 1]
    height_deviations = heights - compute_masked_mean(heights, people.present_mask)[:, None]
    return {
        "people": people.present_mask.sum(axis=1, dtype=np.float64),
        "untracked": compute_masked_mean(~people.tracked_mask, people.present_mask),
        "still": compute_masked_mean(~people.moving_mask, people.tracked_mask),
        "top_speed": compute_masked_mean(people.speeds**4, people.tracked_mask) ** 0.25,
        "spread": compute_masked_mean(people.distances, people.pair_mask),
        "shape": compute_masked_mean(people.aspect_ratios, people.present_mask),
        "height_spread": compute_masked_mean(np.square(height_deviations), people.present_mask) ** 0.5,
    }


def _compute_cluster_features(people: PaddedPersonStates) -> Columns:
    """Statistics of the cluster around the person with the highest kernel density. They are not in the paper."""
    kernel_values = np.exp(-np.square(people.distances / CLUSTER_SIGMA_METERS) / 2)
    both_present_mask = people.present_mask[:, :, None] & people.present_mask[:, None]
    densities = np.where(both_present_mask, kernel_values, 0).sum(axis=2)
    # Ties are broken by position, so that the result does not depend on the order of the people.
    tie_breakers = (1e-9 * people.positions) @ (1, np.pi)
    center_indices = (densities - tie_breakers).argmax(axis=1)

    frame_indices = np.arange(len(densities))
    center_distances = people.distances[frame_indices, center_indices]
    center_offsets = people.positions[frame_indices, center_indices, None] - people.positions
    cluster_mask = people.present_mask & (center_distances <= CLUSTER_RADIUS_METERS)
    approach_speeds = (center_offsets * people.velocities).sum(axis=2) / center_distances.clip(min=CLUSTER_SIGMA_METERS)
    return {
        "knot": densities.max(axis=1),
        "knot_speed": compute_masked_mean(people.speeds, cluster_mask & people.tracked_mask),
        "knot_shape": compute_masked_mean(people.aspect_ratios, cluster_mask),
        "approach": compute_masked_mean(approach_speeds, people.tracked_mask),
    }
