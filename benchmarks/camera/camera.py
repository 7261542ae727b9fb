"""The Python API of a camera model: load it, push frames, and read the score, the alarm and the health."""

import logging
import math
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vadbench.benchmarks.camera.events import EventDetector
from vadbench.benchmarks.camera.health import HealthStatus
from vadbench.benchmarks.camera.model import CameraModel
from vadbench.benchmarks.camera.scorer import FrameResult, VideoScorer
from vadbench.datamodules.video.frames import ArrayFrame
from vadbench.datamodules.video.reader import validate_fps
from vadbench.errors import InvalidValueError

logger = logging.getLogger("vadbench")


class Camera:
    """Scores the frames of one video.

    Args:
        path: The model's checkpoint.
        fps: The video's frame rate, if it differs from that of the training videos.
        method: `module:Class` of a method that is not part of vadbench.
    """

    def __init__(self, path: str | Path, fps: float | None = None, method: str | None = None) -> None:
        validate_fps(fps)
        model = CameraModel.load(Path(path), method)
        self.fps = fps or model.fps
        self.threshold = model.calibration.alarm.threshold if model.calibration else math.inf
        self.latest: FrameResult | None = None  # of the newest frame that has a score
        self._has_intensity_range = model.preprocessor is not None and model.preprocessor.intensity_range is not None
        self._scorer = VideoScorer(model, self.fps, logger.warning)
        self._event_detector = (
            EventDetector[FrameResult](model.calibration.alarm, self.fps) if model.calibration else None
        )
        self._seconds = -1 / self.fps

    def push(self, frame: NDArray[Any], seconds: float | None = None) -> float:
        """Add a frame and return the newest score, which is NaN until there is one.

        The score trails `frame` by up to 8 frames, and by up to 6 seconds while a camera failure is suspected. A
        plain module's first score needs a whole clip.

        Args:
            frame: Gray [height, width] or RGB [height, width, 3], of any size. It is uint8, or uint16 or float if
                the model was fitted on high-bit-depth video.
            seconds: The frame's timestamp. Give it if frames may be dropped.
        """
        pixels = self._copy_pixels(frame)
        if seconds is not None and not math.isfinite(seconds):
            raise InvalidValueError(f"seconds must be finite, got {seconds}")
        self._seconds = self._seconds + 1 / self.fps if seconds is None else seconds
        for result in self._scorer.push([ArrayFrame(pixels, self._seconds)]):
            self.latest = result
            if self._event_detector is not None:
                self._event_detector.push(result, is_monitored=result.status is HealthStatus.HEALTHY)
        return self.latest.score if self.latest else math.nan

    @property
    def health(self) -> HealthStatus:
        """The status of the newest frame that has a score. A failure takes up to 3 seconds to be confirmed."""
        return self.latest.status if self.latest else HealthStatus.HEALTHY

    @property
    def alarm(self) -> bool:
        """Whether an event is in progress. It is False unless `health` is `HEALTHY`."""
        return bool(self._event_detector and self._event_detector.is_active)

    def _copy_pixels(self, frame: NDArray[Any]) -> NDArray[Any]:
        """Validate `frame` and return a copy, [height, width, channels], so that the caller may reuse its buffer."""
        pixels = np.atleast_3d(frame)
        is_float = pixels.dtype.kind == "f"
        if self._has_intensity_range:
            expected_dtype, is_valid_dtype = "uint16 or float", is_float or pixels.dtype == np.uint16
        else:
            expected_dtype, is_valid_dtype = "uint8", pixels.dtype == np.uint8
        if not is_valid_dtype or pixels.ndim != 3 or pixels.shape[2] not in (1, 3) or not pixels.size:
            raise InvalidValueError(
                f"a frame must be {expected_dtype} [height, width] or [height, width, 3] for this model, "
                f"not {pixels.dtype} {pixels.shape}"
            )
        return pixels.astype(np.float32 if is_float else pixels.dtype)
