"""The health status of each frame, for camera failures and for healthy video that resembles them."""

from dataclasses import replace
from itertools import groupby

import cv2
import numpy as np
import pytest

from vadbench.benchmarks.camera.camera import Camera
from vadbench.benchmarks.camera.events import EventDetector
from vadbench.benchmarks.camera.health import HealthStatus
from vadbench.benchmarks.camera.model import CameraModel
from vadbench.benchmarks.camera.scorer import VideoScorer
from vadbench.datamodules.video.frames import ArrayFrame
from vadbench.errors import InputError, InvalidValueError

from helpers.scenes import HEIGHT, WIDTH, generate_speed_anomaly, generate_texture, generate_video, write_video

FPS = 10
ONSET_INDEX = 30
FRAME_COUNT = 100
FRAME_INDICES = np.arange(FRAME_COUNT)[:, None, None, None]
ANOMALY_START = pytest.approx(3.4, abs=0.6)  # seconds


@pytest.fixture(scope="module")
def model(camera_checkpoint):
    return CameraModel.load(camera_checkpoint)


@pytest.fixture(scope="module")
def normal_images():
    return generate_video(FRAME_COUNT, seed=5)


@pytest.fixture(scope="module")
def anomaly_images():
    return generate_speed_anomaly()


def convert_to_uint8(images):
    return np.asarray(images).round().clip(0, 255).astype(np.uint8)


def add_noise(images, std):
    return convert_to_uint8(images + np.random.default_rng(0).normal(0, std, images.shape))


def compress_images(images):
    capture = cv2.VideoCapture(write_video("compressed.mp4", convert_to_uint8(images)))
    return np.array([capture.read()[1][..., :1] for _ in images])


def shift_images(images, offsets):
    """Translate each image by its (x, y) offset."""
    transforms = [np.float32([[1, 0, x], [0, 1, y]]) for x, y in offsets]
    shifted_images = [
        cv2.warpAffine(image, transform, (WIDTH, HEIGHT), borderMode=cv2.BORDER_REFLECT)
        for image, transform in zip(images, transforms, strict=True)
    ]
    return np.array(shifted_images)[..., None]


def replace_after_onset(images, replacement):
    return np.where(FRAME_INDICES >= ONSET_INDEX, replacement, images)


def freeze_with_clock(images):
    images = replace_after_onset(images, images[ONSET_INDEX])
    for index, image in enumerate(images):
        cv2.putText(image, f"12:00:{index // FPS:02d}", (4, 12), cv2.FONT_HERSHEY_SIMPLEX, 0.4, 255)
    return compress_images(images)


def cover_from_left(images, max_width):
    covered_widths = np.minimum((FRAME_INDICES - ONSET_INDEX) * 20, max_width)
    return add_noise(np.where(np.arange(WIDTH)[:, None] < covered_widths, 50, images), 1)


def pan_after_onset(images, pixels_per_frame):
    offsets = [(np.clip((index - ONSET_INDEX) * pixels_per_frame, 0, 40), 0) for index in range(FRAME_COUNT)]
    return shift_images(images, offsets)


def fill_with_crowd(images):
    rng = np.random.default_rng(0)
    canvas = np.pad(images, [(0, 0), (24, 24), (14, 14), (0, 0)])
    for person_index in range(300):
        left, top, speed = rng.uniform(0, WIDTH), rng.integers(0, HEIGHT + 24), rng.uniform(-1.5, 1.5)
        person = generate_texture(person_index, 24, 14, 20, 220).clip(0, 255)[..., None]
        for index in range(person_index // 10, FRAME_COUNT):
            x = int(left + speed * index) % (WIDTH + 14)
            canvas[index, top : top + 24, x : x + 14] = person
    return canvas[:, 24:-24, 14:-14]


def create_frames(images, indices=None, fps=FPS):
    images = convert_to_uint8(images)
    return [ArrayFrame(images[index], index / fps) for index in (range(len(images)) if indices is None else indices)]


def score_frames(model, frames, fps=FPS):
    scorer = VideoScorer(model, fps, lambda message: None)
    return [result for batch in scorer.score_batches(frames) for result in batch]


def get_status_changes(results):
    """Return the status and the start time of each run of equal statuses."""
    return [(status, next(run).seconds) for status, run in groupby(results, lambda result: result.status)]


def get_event_starts(model, results):
    detector = EventDetector(model.calibration.alarm, FPS)
    spans = [detector.push(result, is_monitored=result.status is HealthStatus.HEALTHY) for result in results]
    return [span.start.seconds for span in [*spans, detector.finish()] if span]


FAILURES = {
    "frozen": (HealthStatus.FROZEN, lambda images: replace_after_onset(images, images[ONSET_INDEX])),
    "frozen with a clock": (HealthStatus.FROZEN, freeze_with_clock),
    "black": (HealthStatus.COVERED, lambda images: replace_after_onset(images, 0)),
    "white": (HealthStatus.COVERED, lambda images: replace_after_onset(images, 255)),
    "noisy lens cap": (HealthStatus.COVERED, lambda images: add_noise(replace_after_onset(images, 10), 3)),
    "hand": (HealthStatus.COVERED, lambda images: cover_from_left(images, WIDTH)),
    "partial cover": (HealthStatus.COVERED, lambda images: cover_from_left(images, 0.7 * WIDTH)),
    "other scene": (
        HealthStatus.MOVED,
        lambda images: replace_after_onset(images, generate_video(FRAME_COUNT, scene=1)),
    ),
    "shift": (HealthStatus.MOVED, lambda images: pan_after_onset(images, 40)),
    "pan": (HealthStatus.MOVED, lambda images: pan_after_onset(images, 3)),
    "slow pan": (HealthStatus.MOVED, lambda images: pan_after_onset(images, 0.7)),
}
HEALTHY_VARIATIONS = {
    "still scene": lambda images: add_noise(images[[0] * FRAME_COUNT], 2),
    "still scene with faint noise": lambda images: add_noise(images[[0] * 350], 0.25),
    "compressed still scene": lambda images: compress_images(add_noise(images[[0] * 400], 1)),
    "empty night": lambda images: add_noise(images[[0] * FRAME_COUNT] * 0.1, 2),
    "total darkness": lambda images: add_noise(np.full(images.shape, 8), 3),
    "compressed total darkness": lambda images: compress_images(add_noise(np.full(images.shape, 12), 3)),
    "dusk to total darkness": lambda images: add_noise(
        6 + images[[0] * 200] * np.linspace(1, -0.3, 200).clip(0)[:, None, None, None], 2
    ),
    "dusk": lambda images: add_noise(images * np.linspace(1, 0.1, FRAME_COUNT)[:, None, None, None], 1),
    "infrared": lambda images: add_noise(replace_after_onset(images, 255 * (images / 255) ** 0.5), 3),
    "crowd": fill_with_crowd,
    "small shift": lambda images: replace_after_onset(images, np.roll(images, 3, axis=2)),
    "brief blackout": lambda images: np.where(abs(FRAME_INDICES - ONSET_INDEX) < 3, 0, images),
}
DISTURBANCES = {
    "shake": lambda images: shift_images(images, np.random.default_rng(0).uniform(-2, 2, (FRAME_COUNT, 2))),
    "blinking light": lambda images: images * np.where(FRAME_INDICES // 5 % 2, 0.6, 1),
    "flicker": lambda images: images + np.where(FRAME_INDICES % 2, 25, 0),
}
RETAINED_INDICES = {
    "every fifth frame dropped": [index for index in range(FRAME_COUNT) if index % 5 != 4],
    "two in seven frames dropped": [index for index in range(FRAME_COUNT) if index % 7 < 5],
    "rate halves": [index for index in range(FRAME_COUNT) if index < 20 or index % 2 == 0],
    "long gap": [index for index in range(FRAME_COUNT) if not 10 < index < 25],
}


@pytest.mark.slow
@pytest.mark.parametrize("failure", FAILURES)
def test_failure_is_reported_from_its_onset_without_an_event(model, normal_images, failure):
    expected_status, apply_failure = FAILURES[failure]
    results = score_frames(model, create_frames(apply_failure(normal_images)))
    assert get_status_changes(results) == [(HealthStatus.HEALTHY, 0), (expected_status, pytest.approx(3, abs=0.7))]
    assert get_event_starts(model, results) == []
    assert [result.frame for result in results] == list(range(FRAME_COUNT))
    assert np.isfinite([result.score for result in results]).all()


@pytest.mark.parametrize("failure", ["frozen", "black", "shift"])
def test_status_recovers_when_the_failure_ends(model, normal_images, failure):
    expected_status, apply_failure = FAILURES[failure]
    images = np.where(FRAME_INDICES < 70, apply_failure(normal_images), normal_images)
    results = score_frames(model, create_frames(images))
    assert get_status_changes(results)[1:] == [
        (expected_status, pytest.approx(3, abs=0.7)),
        (HealthStatus.HEALTHY, pytest.approx(7.5, abs=0.7)),
    ]
    assert get_event_starts(model, results) == []


@pytest.mark.slow
@pytest.mark.parametrize("variation", HEALTHY_VARIATIONS)
def test_healthy_video_has_no_health_event(model, normal_images, variation):
    results = score_frames(model, create_frames(HEALTHY_VARIATIONS[variation](normal_images)))
    assert get_status_changes(results) == [(HealthStatus.HEALTHY, 0)]


def test_freeze_of_an_empty_scene_is_detected_by_the_loss_of_noise(model, normal_images):
    images = add_noise(normal_images[[0] * FRAME_COUNT], 2)
    results = score_frames(model, create_frames(replace_after_onset(images, images[ONSET_INDEX])))
    assert get_status_changes(results)[1:] == [(HealthStatus.FROZEN, pytest.approx(3, abs=0.5))]


def test_video_that_starts_frozen_is_reported_after_30_seconds(model, normal_images):
    results = score_frames(model, create_frames(normal_images[[0] * 350]))
    assert get_status_changes(results)[1:] == [(HealthStatus.FROZEN, pytest.approx(30, abs=0.5))]


@pytest.mark.parametrize("level", [0, 16])
def test_video_that_starts_blank_is_covered(model, level):
    results = score_frames(model, create_frames(np.full((40, HEIGHT, WIDTH, 1), level)))
    assert get_status_changes(results) == [(HealthStatus.COVERED, 0)]


@pytest.mark.slow
def test_slow_dark_cover_is_not_night(model, normal_images):
    images = np.concatenate([normal_images, normal_images[::-1]])
    covered_widths = (np.arange(len(images))[:, None, None, None] - ONSET_INDEX) * WIDTH / FRAME_COUNT
    images = add_noise(np.where(np.arange(WIDTH)[:, None] < covered_widths, 10, images), 1)
    results = score_frames(model, create_frames(images))
    assert [status for status, _ in get_status_changes(results)] == ["healthy", "covered"]


def test_abrupt_cover_of_a_dim_scene_is_not_night(model, normal_images):
    results = score_frames(model, create_frames(add_noise(replace_after_onset(0.2 * normal_images, 3), 1)))
    assert get_status_changes(results)[1:] == [(HealthStatus.COVERED, pytest.approx(3, abs=0.7))]


def test_short_video_of_another_scene_is_moved(model):
    assert get_status_changes(score_frames(model, create_frames(generate_video(5, scene=1)))) == [
        (HealthStatus.MOVED, 0)
    ]


@pytest.mark.slow
def test_saturating_flare_is_unmonitored(model, normal_images):
    gains = np.where(abs(FRAME_INDICES - 40) <= 10, 1.8 + 0.1 * (FRAME_INDICES % 2), 1)
    results = score_frames(model, create_frames(normal_images * gains))
    assert [status for status, _ in get_status_changes(results)] == ["healthy", "unmonitored", "healthy"]
    assert get_event_starts(model, results) == []


@pytest.mark.slow
@pytest.mark.parametrize("disturbance", DISTURBANCES)
def test_anomaly_is_the_only_event_during_a_lasting_disturbance(model, anomaly_images, disturbance):
    results = score_frames(model, create_frames(DISTURBANCES[disturbance](anomaly_images)))
    assert get_event_starts(model, results) == [ANOMALY_START]
    assert get_status_changes(results) == [(HealthStatus.HEALTHY, 0)]


@pytest.mark.slow
@pytest.mark.parametrize("pattern", RETAINED_INDICES)
def test_anomaly_is_the_only_event_when_frames_are_missing(model, anomaly_images, pattern):
    results = score_frames(model, create_frames(anomaly_images, RETAINED_INDICES[pattern]))
    assert get_event_starts(model, results) == [ANOMALY_START]
    assert get_status_changes(results) == [(HealthStatus.HEALTHY, 0)]
    assert len(results) == len(RETAINED_INDICES[pattern])


def test_short_segments_between_long_gaps_are_unmonitored(model, normal_images):
    indices = [index for index in range(FRAME_COUNT) if index % 10 < 3]
    result = score_frames(model, create_frames(normal_images, indices))[-1]
    assert result.status is HealthStatus.UNMONITORED
    assert not result.has_unsupported_rate


def test_unsupported_frame_rate_is_unmonitored(model, normal_images):
    results = score_frames(model, create_frames(normal_images[::10], fps=1), fps=1)
    assert get_status_changes(results) == [(HealthStatus.UNMONITORED, 0)]
    assert all(result.has_unsupported_rate for result in results)


@pytest.mark.slow
def test_results_do_not_depend_on_the_batch_size(model, normal_images):
    frames = create_frames(cover_from_left(normal_images, WIDTH))
    scorer = VideoScorer(model, FPS, lambda message: None)
    results = [result for frame in frames for result in scorer.push([frame])] + scorer.finish()
    assert get_status_changes(results) == get_status_changes(score_frames(model, frames))


def test_scorer_continues_after_finish(model, normal_images):
    frames = create_frames(normal_images[:20])
    scorer = VideoScorer(model, FPS, lambda message: None)
    results = scorer.push(frames[:10]) + scorer.finish() + scorer.push(frames[10:]) + scorer.finish()
    assert [result.frame for result in results] == list(range(20))


@pytest.mark.slow
def test_camera_reports_a_cover_and_clears_its_alarm(camera_checkpoint, anomaly_images):
    camera = Camera(camera_checkpoint)
    for image in anomaly_images[:50]:
        camera.push(image)
    assert camera.health is HealthStatus.HEALTHY
    assert camera.alarm
    for _ in range(30):
        camera.push(np.zeros((HEIGHT, WIDTH), np.uint8))
    assert camera.health is HealthStatus.COVERED
    assert not camera.alarm


@pytest.fixture
def thermal_model(model):
    return replace(model, preprocessor=replace(model.preprocessor, intensity_range=(7000.0, 7510.0)))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.uint16, np.float32, np.float64])
def test_camera_maps_high_bit_depth_frames_with_the_intensity_range(
    monkeypatch, model, thermal_model, anomaly_images, dtype
):
    monkeypatch.setattr(CameraModel, "load", lambda *arguments: thermal_model)
    camera = Camera("thermal.ckpt")
    for image in anomaly_images[:50]:
        camera.push(7000 + 2 * image.astype(dtype))
    expected_score = score_frames(model, create_frames(anomaly_images))[camera.latest.frame].score
    assert camera.latest.score == pytest.approx(expected_score, rel=0.05)


def test_camera_rejects_high_bit_depth_frames_without_an_intensity_range(camera_checkpoint):
    with pytest.raises(InvalidValueError, match="must be uint8"):
        Camera(camera_checkpoint).push(np.zeros((HEIGHT, WIDTH), np.uint16))


def test_scorer_rejects_narrow_high_bit_depth_frames_without_an_intensity_range(model, normal_images):
    with pytest.raises(InputError, match="no intensity range"):
        score_frames(model, [ArrayFrame(7000 + normal_images[0].astype(np.uint16), 0)])


def test_scorer_rejects_8_bit_frames_with_an_intensity_range(thermal_model, normal_images):
    with pytest.raises(InputError, match="8-bit"):
        score_frames(thermal_model, create_frames(normal_images[:1]))
