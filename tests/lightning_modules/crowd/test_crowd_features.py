"""The crowd features and the group rule, against worked examples and SciPy."""

from math import acos, cos, exp, log, log2, nan, pi, radians, sin, sqrt

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import ConvexHull, Voronoi

from vadbench.datamodules.types import EMOTIONS
from vadbench.lightning_modules.crowd.emotion import FINAL_PAD
from vadbench.lightning_modules.crowd.features import COLUMNS, compute_features, compute_voronoi_areas
from vadbench.lightning_modules.crowd.groups import PAPER_SPEED_TOLERANCE, compute_group_mask
from vadbench.lightning_modules.crowd.people import PaddedPersonStates, PersonStates


def create_people(*rows):
    """Each row is x, y, velocity_x and velocity_y."""
    table = np.array(rows, float).reshape(-1, 4)
    return PersonStates(positions=table[:, :2], velocities=table[:, 2:], sizes=np.tile([0.6, 1.7], (len(table), 1)))


def compute_named_features(people):
    return dict(zip(COLUMNS, compute_features([people])[0], strict=True))


def test_paper_features_match_worked_example():
    """A pair walks east at 1 and 1.2 m/s, a pair 10 m away walks north at 2 m/s, and a distant person stands."""
    people = create_people((0, 0, 1, 0), (0, 1, 1.2, 0), (10, 0, 0, 2), (10, 1, 0, 2), (30, 30, 0, 0))
    # A disk of radius 2 m, without the segment beyond a chord 0.5 m from its center.
    pair_cell_area = 4 * pi - (4 * acos(0.25) - 0.5 * sqrt(3.75))
    # The omega of equation 8: within each pair, and then for the eight pairs of people with orthogonal headings.
    dissimilarities = [0.2, 0, *(speed_difference + pi / 2 for speed_difference in (1, 1, 0.8, 0.8, 1, 1.2, 2, 2))]
    cohesion = 2 + log(2) - (0.1 / 10 + 0) / 2
    expected = {
        "mean_speed": 1.24,
        "motion_entropy": -2 * 0.4 * log2(0.4) - 0.2 * log2(0.2),
        "speed_variance": (1 + 1.44 + 4 + 4) / 5 - 1.24**2,
        "direction_chaos": 1,
        "groups": 2,
        "grouped": 4,
        "ungrouped": 1,
        "group_distance": 10,
        "group_speed_gap": 0.9,
        "group_angle": 90,
        "cohesion": cohesion,
        "socialisation": (5 + 2 * sum(exp(-0.3 * omega**2) for omega in dissimilarities)) / 25,
        "collectivity": 0.8,
        "isolation": (4 / 3.6 + 1) / 5,
        "power_distance": 1,
        "individualism": 20,
        "long_term_orientation": 50,
        "masculinity": (100 * cohesion / (2 + log(10)) + 50) / 2,
        "indulgence": (100 * 1.24 / 4 + 80) / 2,
    }
    actual = compute_named_features(people)
    assert {name: actual[name] for name in expected} == pytest.approx(expected)
    assert actual["density"] == pytest.approx((4 / pair_cell_area + 1 / (4 * pi)) / 5, rel=0.01)


def test_extra_features_match_worked_example():
    """Two people approach a third from opposite sides. A distant fourth has no velocity yet."""
    people = create_people((0, 0, 0, 0), (-1.2, 0, 1, 0), (1.2, 0, -2, 0), (0, 100, nan, nan))
    people.sizes[3] = (1.3, 1.3)
    expected = {
        "people": 4,
        "untracked": 0.25,
        "still": 1 / 3,
        "top_speed": (17 / 3) ** 0.25,
        "spread": 304.8 / 6,
        "knot": 1 + 2 * exp(-0.5),
        "knot_speed": 1,
        "knot_shape": 6 / 17,
        "approach": 1,
        "shape": (18 / 17 + 1) / 4,
        "height_spread": sqrt(0.03),
    }
    actual = compute_named_features(people)
    assert {name: actual[name] for name in expected} == pytest.approx(expected, rel=1e-4)


def test_cohesion_decreases_with_heading_deviation_in_degrees():
    people = create_people((0, 0, 1, 0), (1, 0, cos(radians(10)), sin(radians(10))))
    assert compute_named_features(people)["cohesion"] == pytest.approx(2 - 5 / 10 + log(2))


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        pytest.param([(0, 0, 1, 0), (1, 0, cos(radians(10)), sin(radians(10)))], 100, id="one group"),
        pytest.param([(0, 0, 1, 0), (0, 1, 1, 0), (9, 0, -1, 1), (9, 1, -1, 1)], 75, id="groups at 135 degrees"),
    ],
)
def test_long_term_orientation_is_reflected_below_50_percent(rows, expected):
    assert compute_named_features(create_people(*rows))["long_term_orientation"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("second_person", "speed_tolerance", "is_linked"),
    [
        pytest.param((1.19, 0, 1, 0.26), None, True, id="within distance and angle"),
        pytest.param((1.21, 0, 1, 0), None, False, id="distance exceeded"),
        pytest.param((1, 0, 1, 0.28), None, False, id="angle exceeded"),
        pytest.param((1, 0, 0.1, 0), None, False, id="stationary"),
        pytest.param((1, 0, 1.05, 0), PAPER_SPEED_TOLERANCE, True, id="within speed tolerance"),
        pytest.param((1, 0, 1.06, 0), PAPER_SPEED_TOLERANCE, False, id="speed tolerance exceeded"),
        pytest.param((1, 0, nan, nan), None, False, id="unknown velocity"),
    ],
)
def test_group_rule_applies_each_threshold(second_person, speed_tolerance, is_linked):
    people = PaddedPersonStates([create_people((0, 0, 1, 0), second_person)])
    assert compute_group_mask(people, speed_tolerance)[0, 0, 1] == is_linked


@pytest.mark.parametrize("speed", [0, 1], ids=["stationary", "moving"])
def test_pairs_with_a_common_member_form_one_group(speed):
    actual = compute_named_features(create_people(*((x, 0, 0, speed) for x in (0, 1, 2, 5))))
    assert actual["groups"] == 1
    assert actual["grouped"] == 3
    assert actual["power_distance"] == pytest.approx(4 / 3)


def test_voronoi_areas_match_scipy(rng):
    positions = rng.uniform(0, 8, (150, 2))
    people = create_people(*np.hstack([positions, np.zeros_like(positions)]))
    areas = compute_voronoi_areas(PaddedPersonStates([people]))[0]
    diagram = Voronoi(positions)
    interior_indices = np.flatnonzero((np.abs(positions - 4) < 2.5).all(axis=1))
    cells = [diagram.vertices[diagram.regions[diagram.point_region[index]]] for index in interior_indices]
    np.testing.assert_allclose(areas[interior_indices], [ConvexHull(cell).volume for cell in cells], rtol=0.06)


@pytest.mark.parametrize(
    "rows",
    [
        pytest.param([], id="empty"),
        pytest.param([(1, 1, 1, 0)], id="one person"),
        pytest.param([(x, 0, 1, 0) for x in range(5)], id="collinear"),
        pytest.param([(2, 2, 0, 0)] * 3, id="coincident"),
        pytest.param([(0, 0, nan, nan)], id="unknown velocity"),
    ],
)
def test_features_are_finite_for_degenerate_arrangements(rows):
    with np.errstate(divide="raise", invalid="raise"):
        assert np.isfinite(compute_features([create_people(*rows)])).all()


@pytest.mark.slow
@given(seed=st.integers(0, 1000), person_counts=st.lists(st.integers(0, 12), min_size=1, max_size=4))
def test_features_are_independent_of_person_order_and_batching(seed, person_counts):
    rng = np.random.default_rng(seed)
    frame_rows = [rng.normal(0, [1.5, 1.5, 1, 0.2], (person_count, 4)) for person_count in person_counts]
    batched = compute_features([create_people(*rows) for rows in frame_rows])
    permuted = [compute_features([create_people(*rng.permutation(rows))]) for rows in frame_rows]
    np.testing.assert_allclose(batched, np.concatenate(permuted), atol=1e-4)


def test_final_pad_adds_personality_to_emotion():
    # Fear is (-0.64, 0.60, -0.43), with openness, extraversion and stability at -0.5.
    expected = [-0.64 - (0.21 + 0.19) / 2, 0.60 - (0.15 - 0.57) / 2, -0.43 - (0.25 + 0.60) / 2]
    assert FINAL_PAD[EMOTIONS.index("scared")].tolist() == pytest.approx(expected)


def test_final_pad_of_neutral_is_zero():
    assert FINAL_PAD[EMOTIONS.index("neutral")].tolist() == [0, 0, 0]
