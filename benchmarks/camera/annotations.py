"""Frames with an event's box and a caption drawn in, for overlays and thumbnails."""

from dataclasses import dataclass

import cv2

from vadbench.benchmarks.camera.health import HealthStatus
from vadbench.benchmarks.camera.monitoring import format_timestamp
from vadbench.benchmarks.camera.scorer import FrameResult
from vadbench.benchmarks.camera.thumbnails import encode_thumbnail
from vadbench.datamodules.types import Frame
from vadbench.datamodules.video.frames import IntensityRange, Size

# Pixels along the longer side. The minimum leaves room for the box and the caption.
MIN_IMAGE_SIDE = 480
MAX_THUMBNAIL_SIDE = 640
MAX_OVERLAY_SIDE = 1280

BOX_PADDING = 3
CAPTION_HEIGHT = 22
CAPTION_MARGIN = 6
EVENT_COLOR = 235, 30, 30
HEALTH_COLOR = 90, 60, 170
NORMAL_COLOR = 0, 0, 0
TEXT_COLOR = 255, 255, 255


@dataclass
class FrameAnnotator:
    """Renders the frames of one video. `intensity_range` is the model's, for frames of more than 8 bits."""

    intensity_range: IntensityRange | None = None
    overlay_size: Size | None = None  # set by the first frame, since an encoder cannot change its size

    def render_thumbnail(self, frame_result: FrameResult, is_event: bool) -> str:
        """Return the frame as a data URI, with its box if it is part of an event."""
        size = _compute_display_size(frame_result.source_frame.size, MAX_THUMBNAIL_SIDE)
        return encode_thumbnail(self._draw_frame(frame_result, size, is_event))

    def render_overlay_frame(self, frame_result: FrameResult, is_event: bool) -> Frame:
        """Return the frame in RGB, with a caption of its time and its score or health status."""
        self.overlay_size = self.overlay_size or _compute_display_size(frame_result.source_frame.size, MAX_OVERLAY_SIDE)
        width, height = self.overlay_size
        image = self._draw_frame(frame_result, self.overlay_size, is_event)
        if frame_result.status is not HealthStatus.HEALTHY:
            color, text = HEALTH_COLOR, frame_result.status.value
        elif is_event:
            color, text = EVENT_COLOR, f"{frame_result.score:.3g}  {frame_result.reason}"
        else:
            color, text = NORMAL_COLOR, f"{frame_result.score:.3g}"
        caption = f"{format_timestamp(frame_result.seconds)}  {text}"
        origin = CAPTION_MARGIN, height - CAPTION_MARGIN
        cv2.rectangle(image, (0, height - CAPTION_HEIGHT), (width, height), color, cv2.FILLED)
        cv2.putText(image, caption, origin, cv2.FONT_HERSHEY_SIMPLEX, 0.5, TEXT_COLOR, 1, cv2.LINE_AA)
        return image

    def _draw_frame(self, frame_result: FrameResult, size: Size, is_event: bool) -> Frame:
        image = frame_result.source_frame.to_array(size, gray=False, intensity_range=self.intensity_range).copy()
        if is_event and (box := frame_result.box):
            source_width, source_height = frame_result.source_frame.size
            left, right = (round(x * size[0] / source_width) for x in box[0::2])
            top, bottom = (round(y * size[1] / source_height) for y in box[1::2])
            top_left = left - BOX_PADDING, top - BOX_PADDING
            bottom_right = right + BOX_PADDING, bottom + BOX_PADDING
            cv2.rectangle(image, top_left, bottom_right, EVENT_COLOR, thickness=2)
        return image


def _compute_display_size(size: Size, max_side: int) -> Size:
    """Scale `size` so that its longer side is between `MIN_IMAGE_SIDE` and `max_side`."""
    scale = min(max(*size, MIN_IMAGE_SIDE), max_side) / max(size)
    return max(round(size[0] * scale), 2), max(round(size[1] * scale), 2)
