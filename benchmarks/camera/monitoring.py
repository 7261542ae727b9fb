"""Per-frame monitoring of one camera: image correction, stream resets and the suspected health status."""

import math
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from vadbench.benchmarks.camera.cover_detection import CoverDetector
from vadbench.benchmarks.camera.debouncing import SuspectedStatus
from vadbench.benchmarks.camera.freeze_detection import FreezeDetector
from vadbench.benchmarks.camera.health import HealthStatus
from vadbench.benchmarks.camera.preprocessing import EXPOSURE_TOLERANCE, FramePreprocessor, apply_lookup_table
from vadbench.benchmarks.camera.scene_matching import SceneMatch, SceneMatcher
from vadbench.benchmarks.camera.stabilization import ImageStabilizer
from vadbench.datamodules.types import Frame

DISTURBANCE_TIMEOUT_SECONDS = 3  # global changes that are closer than this are one disturbance
MAX_RESET_COUNT = 3  # per disturbance
EXPOSURE_CHECK_INTERVAL_SECONDS = 2
SCENE_CHECK_INTERVAL_SECONDS = 1
SUSPECT_SCENE_CHECK_INTERVAL_SECONDS = 0.15
CHANGE_LAG_SECONDS = 0.6
CHANGE_CHECK_INTERVAL_SECONDS = 0.09
LARGE_CHANGE_LEVEL, LARGE_CHANGE_RATIO = 20, 0.15  # gray levels, and the fraction of the image that exceeds them
LARGE_TRANSLATION_PIXELS = 0.7  # at half size
SUSPECT_FLAT_RATIO = 0.12  # of the scene's tiles; a vehicle or a person adds texture, a cover removes it
MAX_TRANSITION_SECONDS = 2
RECOVERY_SECONDS = 0.5  # without evidence, after which a suspicion ends

WarningCallback = Callable[[str], None]


class FrameCheck(NamedTuple):
    image: Frame  # the method's input, corrected for exposure and shake
    should_reset: bool  # whether the method must start a new stream with this image
    suspected_status: SuspectedStatus


class CameraMonitor:
    """Checks the frames of one video, in order.

    A global change resets the method's stream. After `MAX_RESET_COUNT` changes in one disturbance, further ones are
    compensated instead, because repeated resets would suppress all detections.

    Args:
        preprocessor: It must have a background.
        has_fitted_background: False if the background is only the video's first frame. `MOVED` is then not reported.
        on_warning: Receives a message for each disturbance.
    """

    def __init__(
        self, preprocessor: FramePreprocessor, has_fitted_background: bool, on_warning: WarningCallback
    ) -> None:
        self.preprocessor = preprocessor
        self._has_fitted_background = has_fitted_background
        self._on_warning = on_warning
        self._scene_matcher = SceneMatcher(preprocessor)
        self._cover_detector = CoverDetector(preprocessor)
        self._freeze_detector = FreezeDetector(preprocessor.background_gray)
        self._stabilizer: ImageStabilizer | None = None
        self._exposure_table: NDArray[np.uint8] | None = None
        self._previous_gray: Frame | None = None
        self._previous_image: Frame | None = None
        self._undisturbed_image: Frame | None = None  # the last corrected image before the current disturbance
        self._recent_grays: deque[tuple[float, Frame]] = deque(maxlen=64)  # corrected, with their times
        self._scene_match = SceneMatch.SAME
        self._scene_status = HealthStatus.HEALTHY
        self._global_change_count = 0  # in the current disturbance
        self._is_translating = False
        self._is_scene_unusable = False
        # The time of the latest occurrence of each.
        self._disturbance_seconds = self._large_change_seconds = self._evidence_seconds = -math.inf
        self._exposure_check_seconds = self._scene_check_seconds = self._change_check_seconds = -math.inf
        self._stable_seconds = -math.inf

    def check_frame(self, image: Frame, gray: Frame, seconds: float, should_reset: bool) -> FrameCheck:
        """Check a preprocessed `image` and its half-size `gray`. `should_reset` is True after a gap in time."""
        previous_gray, self._previous_gray = self._previous_gray, gray
        is_disturbed = previous_gray is not None and self.preprocessor.detect_global_change(previous_gray, gray)
        should_reset |= self._update_disturbance(is_disturbed and not should_reset, seconds)
        is_frozen = self._freeze_detector.check_frame(gray, seconds, is_disturbed)

        if self._stabilizer is None:
            should_reset = self._update_exposure(gray, seconds, should_reset)
        compensated_image = self._correct_image(image, seconds)
        corrected_image = image if compensated_image is None else compensated_image
        if should_reset:
            self._change_check_seconds = -math.inf
        self._update_large_change(corrected_image, gray if corrected_image is image else None, seconds)
        self._cover_detector.add_frame(gray, seconds)
        self._update_scene_status(gray, previous_gray, seconds)

        status: SuspectedStatus = self._scene_status
        if status is HealthStatus.HEALTHY and compensated_image is None:
            status = HealthStatus.UNMONITORED
        if status is not HealthStatus.HEALTHY:
            self._is_scene_unusable = True
            self._evidence_seconds = self._stable_seconds = seconds
        elif self._update_transition(seconds):
            status = None
        elif self._is_scene_unusable:
            # The stream and the corrections still refer to the unusable images.
            self._is_scene_unusable = False
            self._stabilizer = None
            self._global_change_count = 0
            self._recent_grays.clear()
            should_reset = self._update_exposure(gray, seconds, should_reset=True)
            corrected_image = self._correct_exposure(image)
        if is_frozen and status in (HealthStatus.HEALTHY, None):
            status = HealthStatus.FROZEN
        self._previous_image = corrected_image
        return FrameCheck(corrected_image, should_reset, status)

    def _update_disturbance(self, is_disturbed: bool, seconds: float) -> bool:
        """Start or stop the stabilizer, and return True if the stream must be reset."""
        was_stabilized = self._stabilizer is not None
        if seconds > self._disturbance_seconds + DISTURBANCE_TIMEOUT_SECONDS:
            self._stabilizer = None
            self._global_change_count = 0
            if is_disturbed:
                self._scene_check_seconds = -math.inf
                self._on_warning(f"global image change at {format_timestamp(seconds)} (camera shake or lighting)")
        if is_disturbed:
            self._disturbance_seconds = seconds
            self._global_change_count += 1
            if self._global_change_count == 1:
                self._undisturbed_image = self._previous_image
        if self._stabilizer is not None:
            return False
        if self._global_change_count > MAX_RESET_COUNT:
            assert self._undisturbed_image is not None
            self._stabilizer = ImageStabilizer(self.preprocessor, self._undisturbed_image, seconds)
        return is_disturbed or was_stabilized

    def _update_exposure(self, gray: Frame, seconds: float, should_reset: bool) -> bool:
        """Renew the exposure table at a reset, and return True for a reset, which gradual drift also causes."""
        if seconds >= self._exposure_check_seconds + EXPOSURE_CHECK_INTERVAL_SECONDS:
            self._exposure_check_seconds = seconds
            target_gray = apply_lookup_table(self.preprocessor.compute_exposure_table(gray), gray)
            drift = cv2.absdiff(apply_lookup_table(self._exposure_table, gray), target_gray).mean()
            should_reset |= bool(drift > 2 * EXPOSURE_TOLERANCE)
        if should_reset:
            self._exposure_table = self.preprocessor.compute_exposure_table(gray)
        return should_reset

    def _correct_image(self, image: Frame, seconds: float) -> Frame | None:
        if self._stabilizer is not None:
            return self._stabilizer.stabilize_image(image, seconds)
        return self._correct_exposure(image)

    def _correct_exposure(self, image: Frame) -> Frame:
        if self._exposure_table is None:
            return image
        return self.preprocessor.apply_ignore_mask(apply_lookup_table(self._exposure_table, image))

    def _update_large_change(self, corrected_image: Frame, corrected_gray: Frame | None, seconds: float) -> None:
        """Compare with the image of `CHANGE_LAG_SECONDS` ago. `corrected_gray` is computed if it is None."""
        if seconds < self._change_check_seconds + CHANGE_CHECK_INTERVAL_SECONDS:
            return
        self._change_check_seconds = seconds
        if corrected_gray is None:
            corrected_gray = self.preprocessor.downsample_to_gray(corrected_image)
        self._recent_grays.append((seconds, corrected_gray))
        while len(self._recent_grays) > 1 and self._recent_grays[1][0] <= seconds - CHANGE_LAG_SECONDS:
            self._recent_grays.popleft()
        earlier_gray = self._recent_grays[0][1]
        change = np.abs(self.preprocessor.subtract_samples(corrected_gray, earlier_gray))
        translation = self.preprocessor.estimate_translation(earlier_gray, corrected_gray)
        self._is_translating = translation > LARGE_TRANSLATION_PIXELS
        if self._is_translating or np.count_nonzero(change > LARGE_CHANGE_LEVEL) >= LARGE_CHANGE_RATIO * len(change):
            self._large_change_seconds = seconds

    def _update_transition(self, seconds: float) -> bool:
        """Return True if the camera may be in the process of being covered or turned, or of recovering."""
        is_being_covered = (
            self._scene_matcher.flat_ratio >= SUSPECT_FLAT_RATIO
            and seconds <= self._large_change_seconds + CHANGE_LAG_SECONDS
        )
        if self._is_translating or is_being_covered or self._scene_match in (SceneMatch.OCCLUDED, SceneMatch.SHIFTING):
            return seconds <= self._stable_seconds + MAX_TRANSITION_SECONDS
        self._stable_seconds = seconds
        return seconds < self._evidence_seconds + RECOVERY_SECONDS

    def _update_scene_status(self, gray: Frame, previous_gray: Frame | None, seconds: float) -> None:
        change_seconds = max(self._large_change_seconds, self._disturbance_seconds)
        is_suspect = self._scene_match is not SceneMatch.SAME or seconds <= change_seconds + MAX_TRANSITION_SECONDS
        check_interval = SUSPECT_SCENE_CHECK_INTERVAL_SECONDS if is_suspect else SCENE_CHECK_INTERVAL_SECONDS
        if seconds >= self._scene_check_seconds + check_interval:
            self._scene_check_seconds = seconds
            self._scene_status = self._classify_scene(gray, previous_gray, seconds)

    def _classify_scene(self, gray: Frame, previous_gray: Frame | None, seconds: float) -> HealthStatus:
        match = self._scene_match = self._scene_matcher.classify_frame(gray, seconds)
        if match is SceneMatch.OCCLUDED:
            return self._scene_status
        if match in (SceneMatch.SAME, SceneMatch.SHIFTING, SceneMatch.DIFFERENT):
            self._cover_detector.record_texture(seconds, self._scene_matcher.flat_ratio < SUSPECT_FLAT_RATIO)
            is_moved = match is SceneMatch.DIFFERENT and self._has_fitted_background
            return HealthStatus.MOVED if is_moved else HealthStatus.HEALTHY
        is_covered = self._cover_detector.is_covered(gray, previous_gray, seconds, match is SceneMatch.PARTLY_FLAT)
        return HealthStatus.COVERED if is_covered else HealthStatus.HEALTHY


def format_timestamp(seconds: float) -> str:
    """Return `[h:]m:ss.s`."""
    total_minutes, tenths = divmod(round(10 * seconds), 600)
    hours, minutes = divmod(total_minutes, 60)
    prefix = f"{hours}:{minutes:02d}" if hours else str(minutes)
    return f"{prefix}:{tenths / 10:04.1f}"
