"""Streaming inference, which all scoring uses: start a video, push chunks of frames, finish."""

from collections.abc import Iterable, Sequence, Sized
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from vadbench.datamodules.types import Boxes, Frames
from vadbench.errors import InvalidValueError

if TYPE_CHECKING:
    from vadbench.lightning_modules.method import AnomalyMethod

# False: no anomaly maps. True: maps at the frame resolution, rasterized from the regions if the method has no map.
# NATIVE_RESOLUTION: only the maps that the method computes, without resizing.
type MapMode = bool | Literal["native"]
NATIVE_RESOLUTION = "native"


class Scores(NamedTuple):
    """The anomaly scores of consecutive frames. A higher score is more anomalous.

    Attributes:
        frames: The frame scores, [time].
        maps: The anomaly maps, [time, height, width].
        regions: The scored boxes of each frame, as [box, 5] arrays.
        reasons: A short explanation of each frame's highest-scoring location.
    """

    frames: Tensor
    maps: Tensor | None = None
    regions: list[Boxes] | None = None
    reasons: list[str] | None = None

    @staticmethod
    def concatenate(chunks: Iterable["Scores"]) -> "Scores":
        """Concatenate `chunks` along time. No chunks give empty scores."""
        # Python floats, because keeping a small tensor from every chunk fragments glibc's heap.
        frame_scores: list[float] = []
        maps: list[Tensor] = []
        regions: list[Boxes] = []
        reasons: list[str] = []
        for chunk in chunks:
            frame_scores.extend(chunk.frames.tolist())
            if chunk.maps is not None:
                maps.append(chunk.maps)
            regions.extend(chunk.regions or [])
            reasons.extend(chunk.reasons or [])
        return Scores(
            frames=torch.tensor(frame_scores, dtype=torch.float32),
            maps=torch.cat(maps) if maps else None,
            regions=regions or None,
            reasons=reasons or None,
        )


class BaseStream:
    """The per-video state and the input validation that anomaly and classification streams share."""

    def __init__(self) -> None:
        self._state: Any = None
        self._frame_shape: tuple[int, ...] = ()
        self._is_finished = False

    def _validate_push(self, frame_count: int, **per_frame_inputs: Sized | None) -> None:
        """Check that the stream is open, and that each input has `frame_count` entries."""
        if self._is_finished:
            raise InvalidValueError("this stream is finished; call start() for the next video")
        for name, values in per_frame_inputs.items():
            if values is not None and len(values) != frame_count:
                raise InvalidValueError(
                    f"{name} must have one entry per frame, got {len(values)} for {frame_count} frames"
                )

    def _validate_frames(self, frames: Frames) -> None:
        """Check the dtype and the shape, which must equal that of the first pushed frame."""
        if frames.dtype != np.uint8 or frames.ndim != 4 or frames.shape[3] not in (1, 3):
            raise InvalidValueError(
                f"frames must be uint8 [time, height, width, 1 or 3], got {frames.dtype} {frames.shape}"
            )
        if not self._frame_shape:
            self._frame_shape = frames.shape[1:]
        if frames.shape[1:] != self._frame_shape:
            raise InvalidValueError(
                f"the frame shape changed within a video from {self._frame_shape} to {frames.shape[1:]}"
            )


class Stream(BaseStream):
    """Incremental scoring of one video. Create it with `AnomalyMethod.start`.

    The results of all `push` calls and of `finish` together have one score per frame, in order, on the CPU.
    """

    def __init__(self, method: "AnomalyMethod", map_mode: MapMode) -> None:
        super().__init__()
        self._method = method
        self._map_mode = map_mode
        self._warmup_buffer: list[Frames] | None = []  # None once more than `history` frames have been pushed
        self._pending_boxes: list[Boxes] = []  # of the frames that have not been passed to the method yet
        self._backfill_count = method.history  # the leading frames that get a copy of the first computed score

    def push(self, frames: Frames, boxes: Sequence[Boxes] | None = None) -> Scores:
        """Add the next frames, and return the scores that have become available, which may be none.

        Args:
            frames: uint8 [time, height, width, channels], grayscale or RGB. The caller may reuse the array.
            boxes: A [box, 5] array for each frame, for a method that accepts boxes.
        """
        self._validate_push(len(frames), boxes=boxes)
        self._validate_frames(frames)
        if boxes is not None:
            self._pending_boxes += [np.array(frame_boxes, np.float32).reshape(-1, 5) for frame_boxes in boxes]
        if not len(frames):
            return Scores.concatenate([])
        if self._warmup_buffer is not None:
            self._warmup_buffer.append(frames.copy())
            if sum(map(len, self._warmup_buffer)) <= self._method.history:
                return Scores.concatenate([])
            frames = np.concatenate(self._warmup_buffer)
            self._warmup_buffer = None
        return self._postprocess_scores(self._score_chunk(frames))

    def finish(self) -> Scores:
        """End the video and return the remaining scores. Further calls return empty scores."""
        chunks = []
        if self._warmup_buffer:
            chunks.append(self._score_short_video(np.concatenate(self._warmup_buffer)))
        if self._warmup_buffer is None and not self._is_finished:
            with torch.inference_mode():
                chunks.append(self._postprocess_scores(self._method.flush_scores(self._state)))
        self._is_finished = True
        return Scores.concatenate(chunks)

    @torch.inference_mode()
    def _score_chunk(self, frames: Frames) -> Scores:
        # A copy, because the method may keep frames in its state while the caller reuses the array.
        chunk = torch.from_numpy(np.array(frames, order="C")).to(self._method.device)
        boxes = self._pending_boxes
        self._pending_boxes = []
        if boxes:
            scores, self._state = self._method.score_boxes(chunk, boxes, self._state)
        else:
            scores, self._state = self._method.score_frames(chunk, self._state)
        return scores

    def _score_short_video(self, frames: Frames) -> Scores:
        """Score a video of at most `history` frames, padded at its start with copies of its first frame."""
        padding_count = self._method.history + 1 - len(frames)
        self._backfill_count -= padding_count
        self._warmup_buffer = None
        self._pending_boxes = self._pending_boxes[:1] * padding_count + self._pending_boxes
        padded_frames = np.concatenate([frames[:1]] * padding_count + [frames])
        return self._postprocess_scores(self._score_chunk(padded_frames))

    def _postprocess_scores(self, scores: Scores) -> Scores:
        """Backfill the frames without history, prepare the requested maps, and move the results to the CPU."""
        if not len(scores.frames):
            return Scores.concatenate([])
        source_indices = [0] * self._backfill_count + list(range(len(scores.frames)))
        self._backfill_count = 0
        regions = [scores.regions[index] for index in source_indices] if scores.regions else scores.regions
        reasons = [scores.reasons[index] for index in source_indices] if scores.reasons else scores.reasons
        maps = self._prepare_maps(scores.maps, regions, source_indices) if self._map_mode else None
        return Scores(scores.frames.float().cpu()[source_indices], maps, regions, reasons)

    def _prepare_maps(
        self, maps: Tensor | None, regions: list[Boxes] | None, source_indices: list[int]
    ) -> Tensor | None:
        """Return a map for each of `source_indices`. `regions` has already been backfilled, and `maps` has not."""
        use_frame_resolution = self._map_mode != NATIVE_RESOLUTION
        frame_size = self._frame_shape[:2]
        if maps is None:
            if use_frame_resolution and regions:
                return torch.stack([_rasterize_regions(frame_regions, frame_size) for frame_regions in regions])
            return None
        maps = maps.float()
        if use_frame_resolution:
            maps = functional.interpolate(maps[:, None], frame_size, mode="bilinear")[:, 0]
        maps = maps.cpu()
        return maps[source_indices] if len(source_indices) > len(maps) else maps  # indexing copies


def _rasterize_regions(regions: Boxes, size: tuple[int, ...]) -> Tensor:
    """Return a map of `size` in which each pixel has the highest score of the regions that contain it, or 0."""
    anomaly_map = torch.zeros(size)
    for *coordinates, score in regions[regions[:, 4].argsort()].tolist():
        left, top, right, bottom = (max(round(coordinate), 0) for coordinate in coordinates)
        anomaly_map[top:bottom, left:right] = score
    return anomaly_map
