"""Spatio-temporal cubes: the content of one box in a frame and in the seven frames before it."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from numpy.typing import NDArray

from vadbench.datamodules.types import Boxes, Frames, Video
from vadbench.errors import InvalidValueError
from vadbench.lightning_modules.code_identity import compute_code_digest
from vadbench.lightning_modules.components.box_proposals import BoxProposer
from vadbench.lightning_modules.components.boxes import NO_BOXES
from vadbench.lightning_modules.components.detector import Detector
from vadbench.lightning_modules.components.optical_flow import FlowAlgorithm, compute_optical_flow
from vadbench.lightning_modules.components.tensor_ops import to_gray_array
from vadbench.lightning_modules.execution import get_device_key
from vadbench.lightning_modules.file_identity import get_file_identity
from vadbench.progress import track_progress

CUBE_LENGTH = 8  # in frames
CUBE_SIZE = 32  # height and width in pixels
FLOW_COUNT = 3  # flow fields into frames 5, 6 and 7; none is computed from frame 8, the target
FRAMES_PER_CACHE_BLOCK = 128
CUBE_DTYPE = np.dtype(
    [
        ("frames", np.uint8, (CUBE_LENGTH, CUBE_SIZE, CUBE_SIZE)),
        ("flow", np.float16, (2 * FLOW_COUNT, CUBE_SIZE, CUBE_SIZE)),
        ("center_y", np.float32),
    ]
)

type Cubes = NDArray[np.void]  # [N] of CUBE_DTYPE
type FlowCache = dict[int, NDArray[np.float16]]  # flow fields [2, H, W] by the index of the frame that they end in


class CubeStreamState(NamedTuple):
    """What cube extraction keeps between the chunks of a video."""

    gray_frames: NDArray[np.uint8]  # the last seven
    flow_cache: FlowCache  # indexed like `gray_frames`


@dataclass(frozen=True)
class CubeExtractor:
    """Extracts a cube for every object of a frame.

    Attributes:
        box_proposer: Selects the frame's objects from its detected or imported boxes and its motion.
        detector: The object detector, if `box_proposer` uses one.
        flow_algorithm: The optical flow algorithm.
        raft_weights: Path of the weights for the `raft` algorithm.
    """

    box_proposer: BoxProposer
    detector: Detector | None
    flow_algorithm: FlowAlgorithm
    raft_weights: str | None

    def extract_cubes(
        self, frames: Frames, input_boxes: Sequence[Boxes] | None, state: CubeStreamState | None, device: torch.device
    ) -> tuple[Cubes, list[Boxes], CubeStreamState]:
        """Extract the cubes of a video's next frames. The first seven frames of a video have none.

        Args:
            frames: uint8 [T, H, W, C].
            input_boxes: Imported or already detected boxes for every frame, or None to run the detector, if any.
            state: From the previous call, or None at the start of a video.
            device: Where the detector and a flow network run.

        Returns:
            The cubes, their boxes grouped by frame, and the state for the next call.
        """
        if input_boxes is None and self.box_proposer.source == "imported":
            raise InvalidValueError("boxes is 'imported', but the frames were passed without imported boxes")
        if input_boxes is not None and len(input_boxes) != len(frames):
            raise InvalidValueError(
                f"boxes must be passed for all frames or for none, got {len(input_boxes)} for {len(frames)} frames"
            )
        gray_frames = to_gray_array(frames)
        flow_cache: FlowCache = {}
        if state is not None:
            gray_frames = np.concatenate([state.gray_frames, gray_frames])
            flow_cache.update(state.flow_cache)
        history_length = len(gray_frames) - len(frames)
        cubes = []
        boxes_by_frame = []
        for target_index in range(CUBE_LENGTH - 1, len(gray_frames)):
            chunk_index = target_index - history_length
            if input_boxes is not None:
                detections = input_boxes[chunk_index]
            elif self.detector is not None:
                detections = self.detector.detect(frames[chunk_index], device)
            else:
                detections = NO_BOXES
            boxes = self.box_proposer(gray_frames[: target_index + 1], detections)
            boxes_by_frame.append(boxes)
            cubes.append(self._crop_cubes(gray_frames, target_index, boxes, flow_cache, device))
        dropped_frame_count = len(gray_frames) - (CUBE_LENGTH - 1)
        reusable_flows = {
            index - dropped_frame_count: flow
            for index, flow in flow_cache.items()
            if index >= len(gray_frames) - FLOW_COUNT
        }
        next_state = CubeStreamState(gray_frames=gray_frames[dropped_frame_count:].copy(), flow_cache=reusable_flows)
        return np.concatenate(cubes), boxes_by_frame, next_state

    def extract_training_cubes(self, videos: Sequence[Video], frame_stride: int, device: torch.device) -> list[Cubes]:
        """Extract the cubes of one frame in `frame_stride`, as blocks that are entries of their video's cache."""
        uses_network = self.detector is not None or self.flow_algorithm == "raft"
        extractor_key = [
            compute_code_digest(__name__),
            asdict(self),
            self.detector.key if self.detector is not None else None,
            get_file_identity(self.raft_weights) if self.raft_weights else None,
            get_device_key(device) if uses_network else None,
            frame_stride,
        ]
        block_starts = [
            (video, start)
            for video in videos
            for start in range(CUBE_LENGTH - 1, len(video), FRAMES_PER_CACHE_BLOCK * frame_stride)
        ]
        blocks = []
        for video, start in track_progress(block_starts, "Extracting cubes", "blocks"):
            target_indices = range(start, len(video), frame_stride)[:FRAMES_PER_CACHE_BLOCK]
            imported_boxes = []
            if self.box_proposer.source == "imported":
                imported_boxes = [_get_imported_boxes(video)[index].tolist() for index in target_indices]
            extract_block = partial(self._extract_block, video, target_indices, device)
            blocks.append(video.feature_cache([extractor_key, start, imported_boxes], extract_block).values)
        return blocks

    def _extract_block(self, video: Video, target_indices: range, device: torch.device) -> Cubes:
        """Extract the cubes that end in the frames `target_indices`."""
        frame_stride = target_indices.step
        flow_cache: FlowCache = {}
        cubes = []
        for index in target_indices:
            if self.box_proposer.source == "imported":
                detections = _get_imported_boxes(video)[index]
            elif self.detector is not None:
                detections = self.detector.detect_cached(video.feature_cache, index, video.frames[index], device).values
            else:
                detections = NO_BOXES
            gray_frames = to_gray_array(video.frames[index + 1 - CUBE_LENGTH : index + 1])
            boxes = self.box_proposer(gray_frames, detections)
            cubes.append(self._crop_cubes(gray_frames, CUBE_LENGTH - 1, boxes, flow_cache, device))
            flow_cache = {key - frame_stride: flow for key, flow in flow_cache.items() if key >= frame_stride}
        return np.concatenate(cubes)

    def _crop_cubes(
        self,
        gray_frames: NDArray[np.uint8],
        target_index: int,
        boxes: Boxes,
        flow_cache: FlowCache,
        device: torch.device,
    ) -> Cubes:
        """Crop a cube for every box of frame `target_index`. Newly computed flow is added to `flow_cache`."""
        cubes = np.empty(len(boxes), CUBE_DTYPE)
        if len(boxes) == 0:
            return cubes
        flow_indices = range(target_index - FLOW_COUNT, target_index)
        for index in flow_indices:
            if index not in flow_cache:
                flow_cache[index] = self._compute_flow(gray_frames[index - 1], gray_frames[index], device)
        frames = gray_frames[target_index + 1 - CUBE_LENGTH : target_index + 1]
        flow = np.concatenate([flow_cache[index] for index in flow_indices])
        cubes["center_y"] = (boxes[:, 1] + boxes[:, 3]) / 2 / gray_frames.shape[1]
        rounded_boxes = (boxes[:, :4] + 0.5).astype(int).tolist()
        for cube, (left, top, right, bottom) in zip(cubes, rounded_boxes, strict=True):
            cube["frames"] = _resize_to_cube(frames[:, top:bottom, left:right])
            cube["flow"] = _resize_to_cube(flow[:, top:bottom, left:right])
        return cubes

    def _compute_flow(
        self, previous_frame: NDArray[np.uint8], current_frame: NDArray[np.uint8], device: torch.device
    ) -> NDArray[np.float16]:
        flow = compute_optical_flow(previous_frame, current_frame, self.flow_algorithm, self.raft_weights, device)
        return torch.from_numpy(flow).half().permute(2, 0, 1).contiguous().numpy()


def count_training_cubes(blocks: Sequence[Cubes]) -> int:
    """Return the number of cubes in `blocks`, and raise an `InvalidValueError` if it is 0."""
    cube_count = sum(map(len, blocks))
    if cube_count == 0:
        raise InvalidValueError(
            f"no box was found in the training videos: they need at least {CUBE_LENGTH} frames and an object"
        )
    return cube_count


def _get_imported_boxes(video: Video) -> Sequence[Boxes]:
    if video.boxes is None:
        raise InvalidValueError(f"boxes is 'imported', but the video {video.name} was loaded without imported boxes")
    return video.boxes


def _resize_to_cube(images: NDArray[Any]) -> NDArray[Any]:
    """Resize [T, H, W] bilinearly to [T, CUBE_SIZE, CUBE_SIZE]."""
    if images.shape[1:] == (CUBE_SIZE, CUBE_SIZE):
        return images
    dtype = np.uint8 if images.dtype == np.uint8 else np.float32  # cv2.resize does not support float16
    channels_last = np.ascontiguousarray(images.transpose(1, 2, 0), dtype)
    return cv2.resize(channels_last, (CUBE_SIZE, CUBE_SIZE)).transpose(2, 0, 1)
