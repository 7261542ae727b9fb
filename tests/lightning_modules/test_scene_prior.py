"""The flow, the tracker, the prior and the sampling of scene-prior, on generated scenes."""

import re

import cv2
import numpy as np
import pytest

from vadbench.datamodules.modules import TrainOnlyDataModule
from vadbench.datamodules.types import Video
from vadbench.errors import InvalidValueError
from vadbench.lightning_modules.scene_prior.flow import compute_sparse_flow
from vadbench.lightning_modules.scene_prior.module import ScenePrior
from vadbench.lightning_modules.scene_prior.prior import COLUMN_COUNT, LOCATION_COUNT, Prior
from vadbench.lightning_modules.scene_prior.sampling import SamplingConfig, estimate_sampling_config
from vadbench.lightning_modules.scene_prior.tracking import FlowTracker, MovingCellFeatures

from helpers.miniature import create_trainer
from helpers.scenes import generate_texture, generate_video


def fit_scene_prior(frames):
    method = ScenePrior()
    create_trainer().fit(method, datamodule=TrainOnlyDataModule([Video("normal", frames, fps=10)]))
    return method


@pytest.fixture(scope="module")
def fitted_method():
    return fit_scene_prior(generate_video(250))


def generate_shifted_frame(shift_x, shift_y):
    """Return a 120x80 texture whose central rectangle is translated."""
    texture = generate_texture(seed=0, height=80, width=120, low=20, high=230)
    translated = cv2.warpAffine(texture, np.array([[1.0, 0, shift_x], [0, 1, shift_y]]), (120, 80))
    texture[20:60, 30:90] = translated[20:60, 30:90]
    return texture.clip(0, 255).astype(np.uint8)


def track_horizontal_shifts(shifts):
    """Return the features of the last step."""
    config = SamplingConfig(width=120, height=80, frame_stride=1, step_seconds=0.1, motion_threshold=3)
    tracker = FlowTracker(config, velocity_time_constant=0.3, appearance_time_constant=1)
    steps = [tracker.push_frame(generate_shifted_frame(shift, 0)) for shift in shifts]
    return steps[-1].features


@pytest.mark.parametrize("velocity", [(0.5, 0), (-1.5, 1), (3, -2)])
def test_flow_recovers_a_known_translation(velocity):
    flow = compute_sparse_flow(generate_shifted_frame(0, 0), generate_shifted_frame(*velocity), motion_threshold=3)
    assert np.median(flow.select_matched_velocities(), axis=0) == pytest.approx(velocity, abs=0.15)


def test_oscillation_raises_the_jitter_and_not_the_mean_velocity():
    constant = track_horizontal_shifts(np.arange(15) * 1.5)
    oscillating = track_horizontal_shifts(np.cumsum([2.25, 0.75] * 8)[:15])
    assert np.median(constant.velocity_x) == pytest.approx(1.5, abs=0.15)
    assert np.median(oscillating.velocity_x) == pytest.approx(1.6, abs=0.15)
    assert np.median(oscillating.jitter) > 2 * np.median(constant.jitter)


def test_prior_learns_rightward_motion_whose_speed_depends_on_the_row(rng):
    location_indices = rng.integers(LOCATION_COUNT, size=200_000)
    ones = np.ones(len(location_indices))
    features = MovingCellFeatures(
        cell_indices=location_indices,
        velocity_x=1 + location_indices // COLUMN_COUNT / 16,
        velocity_y=np.zeros_like(ones),
        track_confidence=ones,
        jitter=ones,
        log_edge_ratio=ones,
    )
    prior = Prior.from_features(features, location_indices)
    probe_indices = np.array([12, 24, 36]) * COLUMN_COUNT + 30
    assert prior.mean_speed[probe_indices, 0] == pytest.approx([1.75, 2.5, 3.25], rel=0.05)
    assert prior.direction_probabilities[:, 0].min() > 0.9


def test_all_cues_are_enabled_by_default():
    assert ScenePrior().hparams.cues == ["speed", "direction", "place", "rigidity", "shape", "change"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("row", "speed", "expected_reason"),
    [(50, 3, r"^(2\.[7-9]|3\.[0-2]) times the usual speed here"), (50, -1, "moving left"), (2, 1, "seldom any")],
)
def test_anomaly_is_localized_and_explained(fitted_method, row, speed, expected_reason):
    scores = fitted_method.score_video(generate_video(70, (row, speed), (25, 70), seed=3), maps=True)
    peak_index = 35 + int(scores.frames[35:].argmax())
    assert scores.frames[peak_index] > 3 * scores.frames[:20].max()
    assert row - 6 <= scores.maps[peak_index].amax(dim=1).argmax() <= row + 30
    assert re.search(expected_reason, scores.reasons[peak_index])


@pytest.mark.parametrize(("fps", "expected_stride"), [(10, 1), (30, 3)])
def test_frame_stride_follows_the_frame_rate(fps, expected_stride):
    config = estimate_sampling_config([Video("normal", generate_video(40, speed_factor=10 / fps), fps)])
    assert (config.width, config.height) == (160, 120)
    assert config.frame_stride == expected_stride


@pytest.mark.slow
def test_scene_with_large_fast_objects_is_downscaled():
    frames = np.array([cv2.resize(frame, (400, 300)) for frame in generate_video(40)])[..., None]
    assert 160 <= estimate_sampling_config([Video("normal", frames, fps=10)]).width < 300


@pytest.mark.slow
def test_frame_rate_adaptation_lowers_the_scores_of_normal_video(fitted_method):
    half_rate_frames = generate_video(50, seed=3, speed_factor=2)
    unadapted_scores = fitted_method.score_video(half_rate_frames).frames
    adapted_scores = fitted_method.adapt_to_frame_rate(0.5).score_video(half_rate_frames).frames
    assert adapted_scores.median() < unadapted_scores.median() / 4


def test_frame_rate_adaptation_returns_none_for_an_unsupported_ratio(fitted_method):
    assert fitted_method.adapt_to_frame_rate(0.2) is None


@pytest.mark.slow
def test_any_motion_is_anomalous_after_fitting_on_a_static_scene():
    static_frames = generate_video(40, speed_factor=0)
    method = fit_scene_prior(static_frames)
    assert method.score_video(static_frames).frames.max() < 0.1
    assert method.score_video(generate_video(30)).frames[-1] > 1


def test_scoring_before_fitting_is_rejected():
    with pytest.raises(InvalidValueError, match="must be fitted"):
        ScenePrior().score_video(generate_video(3))
