"""Orthogonal matching pursuit, online dictionary learning, and the rarity of atoms."""

import copy
from math import log

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import orthogonal_mp
from torch.nn import functional

from vadbench.errors import InvalidValueError
from vadbench.lightning_modules.coding_length.dictionary import Dictionary, IdentityPriorDictionary, solve_batch_omp
from vadbench.lightning_modules.coding_length.histograms import HALF_WEIGHT_DIFFERENCE, compute_histograms
from vadbench.lightning_modules.coding_length.module import CodingLength
from vadbench.lightning_modules.coding_length.rarity import Rarity, compute_coding_lengths, compute_energies
from vadbench.lightning_modules.components.patch_sampling.sampler import DEFAULT_CONTRAST, Patches

EXAMPLE_ACTIVITY = [1 / 2, 1 / 4, 1 / 8, 1 / 8]
EXAMPLE_ENERGIES = [0, 0.11875, 0.44063, 0.44063]
# The absolute codes of three frames, of which the second uses no atom.
EXAMPLE_CODES = [torch.tensor([[1.0, 1, 0], [2, 0, 0]]), torch.zeros(2, 3), torch.tensor([[0.0, 0, 5]])]


def compute_example_rarities(rarity):
    return [rarity(codes) for codes in EXAMPLE_CODES]


def score_recurring_pattern(time_constant_frames):
    """Return the scores of an atom that is unused for 2000 frames and then used in each of 60 frames."""
    rarity = Rarity(16, time_constant_frames, "instantaneous")
    common_codes, novel_code = torch.eye(16).split([15, 1])
    for _ in range(2000):
        rarity(common_codes)
    return [float(novel_code @ rarity(torch.cat([common_codes, novel_code, novel_code]))) for _ in range(60)]


@pytest.mark.slow
@given(seed=st.integers(0, 1000), nonzero_count=st.integers(1, 10))
def test_omp_matches_scikit_learn(seed, nonzero_count):
    rng = np.random.default_rng(seed)
    atoms = functional.normalize(torch.tensor(rng.normal(size=(40, 20))))
    samples = rng.normal(size=(6, 20))
    expected = orthogonal_mp(atoms.numpy().T, samples.T, n_nonzero_coefs=nonzero_count).T
    actual = solve_batch_omp(torch.tensor(samples) @ atoms.T, atoms @ atoms.T, nonzero_count)
    np.testing.assert_allclose(actual, expected, atol=1e-9)


def test_omp_handles_duplicate_atoms_and_zero_residuals():
    atoms = torch.eye(3)[[0, 0, 1, 1]]
    samples = torch.tensor([[0.0, 0, 0], [2, 0, 0], [1, -3, 5]])
    codes = solve_batch_omp(samples @ atoms.T, atoms @ atoms.T, nonzero_count=4)
    assert (codes @ atoms).tolist() == [[0, 0, 0], [2, 0, 0], [1, -3, 0]]
    assert codes.abs().sum(dim=1).tolist() == [0, 2, 4]


@pytest.mark.slow
def test_dictionary_recovers_the_generating_atoms():
    torch.manual_seed(0)
    true_atoms = functional.normalize(torch.randn(8, 24))
    dictionary = Dictionary(atom_count=16, feature_count=24)
    for _ in range(300):
        coefficients = torch.randn(32, 8)
        support_mask = torch.rand(32, 8).argsort() < 2
        samples = torch.where(support_mask, coefficients, 0) @ true_atoms
        dictionary.update_atoms(samples, dictionary(samples, nonzero_count=2), decay=0.9)
    assert (true_atoms @ dictionary.atoms.T).abs().amax(dim=1).min() > 0.98
    torch.testing.assert_close(dictionary.atoms.norm(dim=1), torch.ones(16))


def test_coding_lengths_match_a_worked_example():
    # The entropy is 1.75 log 2, and -log q is 1, 2, 3 and 3 times log 2.
    expected = [-0.25 * log(2) - 0.5, 0.75 * log(2) - 0.25, 1.625 * log(2) - 0.125, 1.625 * log(2) - 0.125]
    assert compute_coding_lengths(torch.tensor(EXAMPLE_ACTIVITY)).tolist() == pytest.approx(expected)


def test_energies_match_a_worked_example():
    assert compute_energies(torch.tensor(EXAMPLE_ACTIVITY)).tolist() == pytest.approx(EXAMPLE_ENERGIES, abs=1e-4)


def test_unused_atom_has_the_highest_finite_energy():
    energies = compute_energies(torch.tensor([0.9, 0.1, 0]))
    assert int(energies.argmax()) == 2
    assert float(energies.sum()) == pytest.approx(1)


def test_energies_are_zero_without_a_positive_coding_length():
    assert compute_energies(torch.tensor([0.5, 0.5])).tolist() == [0, 0]


@pytest.mark.parametrize(
    ("time_constant_frames", "expected"), [(None, [0.375, 0.125, 0.5]), (2, [13 / 48, 7 / 48, 28 / 48])]
)
def test_activity_is_a_running_mean_of_the_activity_ratios(time_constant_frames, expected):
    rarity = Rarity(3, time_constant_frames, "instantaneous")
    compute_example_rarities(rarity)
    assert rarity.activity.tolist() == pytest.approx(expected)


@pytest.mark.parametrize("time_constant_frames", [None, 2])
def test_frame_with_zero_codes_does_not_change_the_rarity(time_constant_frames):
    first_rarity, second_rarity, _ = compute_example_rarities(Rarity(3, time_constant_frames, "instantaneous"))
    torch.testing.assert_close(second_rarity, first_rarity)


@pytest.mark.parametrize(
    ("time_constant_frames", "first_weight", "initial_term"), [(None, 1 / 2, 0), (2, 1 / 4, 1 / 12)]
)
def test_averaged_rarity_is_a_running_mean_of_the_energies(time_constant_frames, first_weight, initial_term):
    first_energy, _, last_energy = compute_example_rarities(Rarity(3, time_constant_frames, "instantaneous"))
    actual = compute_example_rarities(Rarity(3, time_constant_frames, "averaged"))[-1]
    torch.testing.assert_close(actual, last_energy / 2 + first_weight * first_energy + initial_term)


@pytest.mark.slow
def test_recurring_pattern_stops_scoring_high_with_constant_alpha():
    scores = score_recurring_pattern(time_constant_frames=10)
    assert scores[0] > 0.3
    assert scores[-1] == 0


@pytest.mark.slow
def test_recurring_pattern_keeps_scoring_high_with_decreasing_alpha():
    assert score_recurring_pattern(time_constant_frames=None)[-1] > 0.3


def test_calibration_without_warm_up_uses_no_video():
    method = CodingLength(warm_up_steps=0)
    initial_state = copy.deepcopy(method.state_dict())
    method.calibrate([])
    torch.testing.assert_close(method.state_dict(), initial_state, rtol=0, atol=0)


@pytest.mark.slow
def test_stream_learns_online_without_modifying_the_method(anomaly_datamodule):
    method = CodingLength(warm_up_steps=0, descriptor="gradients", nonzeros=10)
    frames = anomaly_datamodule.test_videos[0].frames
    initial_state = copy.deepcopy(method.state_dict())
    cuboids = Patches.concatenate(method.create_sampler().push_frames(torch.tensor(frames)))
    features = cuboids.compute_temporal_gradients(contrast_floor=4).flatten(1)
    stream = method.start()
    reconstruction_errors = []
    for _ in range(5):
        stream.push(np.concatenate([frames, frames[::-1]]))
        dictionary = stream._state.online_state.dictionary
        reconstruction_errors.append((dictionary(features, 10) @ dictionary.atoms - features).norm())
    assert reconstruction_errors[-1] < 0.99 * reconstruction_errors[0]
    torch.testing.assert_close(method.state_dict(), initial_state, rtol=0, atol=0)


def test_cuboid_score_is_the_absolute_code_times_the_rarity():
    method = CodingLength(
        descriptor="gradients",
        cuboid_size=2,
        atoms=4,
        nonzeros=2,
        contrast_floor=None,
        normalize_by_location=False,
        rarity="instantaneous",
    )
    state = method.online_state
    state.dictionary.atoms = torch.eye(4)
    state.rarity.activity = torch.tensor(EXAMPLE_ACTIVITY)
    state.rarity.frame_count += 10**9  # makes alpha negligible
    differences = DEFAULT_CONTRAST * torch.tensor([[5.0, 0, 0, 0], [0, 2, -1, 0]]).view(2, 1, 2, 2)
    cuboids = Patches(pixels=torch.cat([torch.zeros_like(differences), differences], dim=1), positions=torch.rand(2, 2))
    expected = [0, 2 * EXAMPLE_ENERGIES[1] + EXAMPLE_ENERGIES[2]]
    assert method.score_and_update(cuboids, state).tolist() == pytest.approx(expected, abs=1e-4)


def test_more_nonzeros_than_atoms_are_rejected():
    with pytest.raises(InvalidValueError, match=r"nonzeros must be <= atoms \(4\), got 5"):
        CodingLength(atoms=4, nonzeros=5)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"atoms": 30}, "atoms must be a multiple of 4 and >= 8, got 30"),
        ({"atoms": 4}, "atoms must be a multiple of 4 and >= 8, got 4"),
        ({"cuboid_size": 2}, "cuboid_size must be >= 3, got 2"),
    ],
)
def test_settings_that_give_no_histogram_are_rejected(settings, message):
    with pytest.raises(InvalidValueError, match=message):
        CodingLength(**settings)


def create_moving_ramp(angle_degrees, speed, slope=16):
    """Return a cuboid [1, 2, 6, 6] of a linear ramp that moves by `speed` pixels along its gradient."""
    y, x = torch.meshgrid(torch.arange(6.0), torch.arange(6.0), indexing="ij")
    angle = np.radians(angle_degrees)
    distances = x * np.cos(angle) + y * np.sin(angle)
    return slope * torch.stack([distances, distances - speed])[None]


@pytest.mark.parametrize(
    ("angle_degrees", "speed", "gain", "expected_fractions"),
    [
        (0, 1, 1, {(0, 2): 1}),
        (180, -1, 1, {(0, 2): 1}),
        (90, 1, 2, {(2, 4): 1}),
        (45, 0.625, 1, {(1, 1): 0.75, (1, 2): 0.25}),
        (157.5, 1, 1, {(3, 2): 0.5, (0, 2): 0.5}),
        (-45, 9, 1, {(3, 7): 1}),
        (0, 0, 1, {}),
    ],
)
def test_histogram_of_a_moving_ramp_has_its_orientation_and_speed(angle_degrees, speed, gain, expected_fractions):
    expected = torch.zeros(4, 8)
    for bin_index, fraction in expected_fractions.items():
        expected[bin_index] = fraction * abs(16 * speed) / (abs(16 * speed) + HALF_WEIGHT_DIFFERENCE)
    actual = compute_histograms(create_moving_ramp(angle_degrees, speed), torch.tensor([gain]), 1e-3, speed_bin_count=8)
    torch.testing.assert_close(actual.view(4, 8), expected)


@pytest.mark.parametrize(("contrast_floor", "expected_bin"), [(12, 4), (None, 7)])
def test_contrast_floor_sets_the_divisor_of_the_speed(contrast_floor, expected_bin):
    # The temporal gradient is 40, and the divisor is hypot(16, 12) = 20 or DEFAULT_CONTRAST.
    histograms = compute_histograms(create_moving_ramp(0, 2.5), torch.ones(1), contrast_floor, speed_bin_count=8)
    assert histograms[0].nonzero().tolist() == [[expected_bin]]


def test_atom_with_a_prior_converges_to_the_normalized_ridge_solution():
    dictionary = IdentityPriorDictionary(atom_count=2, prior_weight=3)
    samples, codes = torch.tensor([[2.0, 1]]), torch.tensor([[2.0, 0]])
    for _ in range(3):
        dictionary.update_atoms(samples, codes, decay=0)
    # The minimizer of |(2, 1) - 2 a|² + 3 |a - (1, 0)|² is (7, 2) / 7. The unused atom does not move.
    torch.testing.assert_close(dictionary.atoms, functional.normalize(torch.tensor([[7.0, 2], [0, 1]])))


@pytest.mark.slow
@pytest.mark.parametrize(("rarity", "is_detected"), [("averaged", True), ("flat", False)])
def test_only_the_rarity_detects_an_unseen_orientation_at_normal_speed(rarity, is_detected):
    method = CodingLength(rarity=rarity)
    positions = torch.full((2, 2), 0.5)
    normal_cuboid, novel_cuboid = create_moving_ramp(0, 1), create_moving_ramp(90, 1)
    for _ in range(50):
        method.score_and_update(Patches(normal_cuboid, positions[:1]), method.online_state)
    cuboids = Patches(torch.cat([normal_cuboid, novel_cuboid]), positions)
    normal_score, novel_score = method.score_and_update(cuboids, method.online_state)
    assert bool(novel_score > 2 * normal_score) == is_detected


def test_default_dictionary_has_no_prior():
    assert CodingLength().online_state.dictionary.prior_weight == 0
