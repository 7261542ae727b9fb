"""The base class of crowd behavior classifiers, and their stream."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import batched
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from vadbench.datamodules.types import BEHAVIOURS, UNLABELED, Boxes, Classes, CrowdVideo, Frame, Task
from vadbench.errors import InvalidValueError
from vadbench.lightning_modules.base import Detections, Method
from vadbench.lightning_modules.execution import Execution
from vadbench.lightning_modules.stream import BaseStream

MAX_FPS = 1000
MIN_PROBABILITY = 1e-6  # keeps the cross-entropy of a hard prediction finite


class Chunk(NamedTuple):
    """Consecutive frames of a video, with their per-frame inputs.

    Attributes:
        length: The number of frames.
        frames: uint8 [height, width, channels] arrays, or None if only tracks were pushed.
        boxes: A [box, 5] array of person boxes for each frame.
        emotions: The annotated emotion class of each frame, [time].
        identities: The track ID of each box of each frame, if the caller has already tracked the people.
    """

    length: int
    frames: Sequence[Frame] | None
    boxes: Sequence[Boxes] | None = None
    emotions: Classes | None = None
    identities: Sequence[NDArray[np.int64]] | None = None


class Classifier(Method):
    """A method that trains on labeled videos and predicts the probability of each of `BEHAVIOURS` for every frame.

    A prediction depends on no later frame. A subclass implements `classify_chunk` and the training hooks.

    Attributes:
        needs_emotions: Whether annotated emotions are an input, which only the `paper` protocol allows.
        uses_boxes: Whether person boxes are an input.
        protocols: The protocols that the method runs under if a suite names none.
    """

    task: Task = "classification"
    needs_emotions: bool = False
    uses_boxes: bool = False
    protocols: ClassVar[tuple[str, ...]] = ("held-out", "paper")

    @abstractmethod
    def classify_chunk(self, chunk: Chunk, fps: float, state: Any) -> tuple[Tensor, Any]:
        """Classify the next chunk of a video.

        Args:
            chunk: At least one frame, with its inputs.
            fps: The video's frame rate.
            state: The state that the previous call returned, or None for the first chunk.

        Returns:
            The probabilities, [time, class], and the state for the next call.
        """

    def get_detections(self, video: CrowdVideo) -> Detections:
        """Return the boxes to push with the video's frames: imported boxes, or cached detector output."""
        return Detections()

    def get_learned_graph(self) -> tuple[list[str], list[list[float]]] | None:
        """Return the feature names and the weighted adjacency matrix, or None if the method learns no graph."""
        return None

    def start(self, fps: float) -> "ClassStream":
        """Return a new stream for one video with `fps` frames per second."""
        if not 0 < fps <= MAX_FPS:
            raise InvalidValueError(f"fps must be > 0 and <= {MAX_FPS}, got {fps}")
        self.eval()
        return ClassStream(self, fps)

    def iterate_chunks(self, video: CrowdVideo, boxes: Sequence[Boxes] | None) -> Iterator[Chunk]:
        """Decode `video`, and yield it in chunks with the matching slices of `boxes` and of its emotions."""
        start_index = 0
        for frames in batched(video.read(), self.execution.chunk):
            frame_slice = slice(start_index, start_index + len(frames))
            start_index = frame_slice.stop
            yield Chunk(
                length=len(frames),
                frames=list(frames),
                boxes=None if boxes is None else boxes[frame_slice],
                emotions=None if video.emotions is None else video.emotions[frame_slice],
            )

    def classify_video(self, video: CrowdVideo, boxes: Sequence[Boxes] | None = None) -> Tensor:
        """Return the probabilities of all frames, [time, class]. `boxes` defaults to the video's imported boxes."""
        stream = self.start(video.fps)
        # Python floats, because keeping a small tensor from every chunk fragments glibc's heap.
        probabilities: list[list[float]] = []
        for chunk in self.iterate_chunks(video, video.boxes if boxes is None else boxes):
            probabilities.extend(stream.push(chunk.frames or [], chunk.boxes, chunk.emotions).tolist())
        return torch.cat([torch.tensor(probabilities, dtype=torch.float32), stream.finish()])

    def predict_step(self, video: CrowdVideo, batch_index: int = 0) -> Tensor:
        with self.disable_autocast():
            return self.classify_video(video, self.get_detections(video).boxes)

    def test_step(self, video: CrowdVideo, batch_index: int = 0) -> Tensor:
        return self.predict_step(video)

    def _compute_frame_losses(self, video: CrowdVideo) -> Tensor:
        """Return the cross-entropy of each labeled frame."""
        labels = torch.tensor(video.behaviors, dtype=torch.int64)
        is_labeled = labels != UNLABELED
        probabilities = self.predict_step(video)[is_labeled].gather(1, labels[is_labeled, None])[:, 0]
        return -probabilities.clamp(min=MIN_PROBABILITY).log()

    def create_optimized_execution(self) -> Execution:
        """The networks are too small to gain from bfloat16, and longer chunks amortize the per-call overhead."""
        return replace(super().create_optimized_execution(), bfloat16=False, chunk=32)


class ClassStream(BaseStream):
    """Incremental classification of one video. Create it with `Classifier.start`."""

    def __init__(self, method: Classifier, fps: float) -> None:
        super().__init__()
        self._method = method
        self._fps = fps

    def push(
        self, frames: Sequence[Frame], boxes: Sequence[Boxes] | None = None, emotions: Classes | None = None
    ) -> Tensor:
        """Return the probabilities of the next frames, [time, class], on the CPU.

        Args:
            frames: uint8 [height, width, channels] arrays, grayscale or RGB.
            boxes: A [box, 5] array of person boxes for each frame.
            emotions: The annotated emotion class of each frame, [time], for a method that `needs_emotions`.
        """
        for frame in frames:
            self._validate_frames(frame[None])
        return self._classify_chunk(Chunk(length=len(frames), frames=frames, boxes=boxes, emotions=emotions))

    def push_tracks(
        self, boxes: Sequence[Boxes], identities: Sequence[NDArray[np.int64]], emotions: Classes | None = None
    ) -> Tensor:
        """Like `push`, for people that the caller has tracked. `identities` has each frame's track IDs, [box]."""
        has_matching_counts = list(map(len, boxes)) == list(map(len, identities))
        has_duplicates = any(len(set(track_ids)) < len(track_ids) for track_ids in identities)
        if not has_matching_counts or has_duplicates:
            raise InvalidValueError("identities must have one track ID per box, which no other box of its frame has")
        chunk = Chunk(length=len(boxes), frames=None, boxes=boxes, emotions=emotions, identities=identities)
        return self._classify_chunk(chunk)

    def finish(self) -> Tensor:
        """End the video. The result has no rows, because a classifier has no lookahead."""
        self._is_finished = True
        return torch.empty(0, len(BEHAVIOURS))

    def _classify_chunk(self, chunk: Chunk) -> Tensor:
        self._validate_push(chunk.length, boxes=chunk.boxes, emotions=chunk.emotions)
        if self._method.needs_emotions and chunk.emotions is None:
            raise InvalidValueError(
                "this model takes annotated emotions as an input, which only the paper protocol provides"
            )
        if not chunk.length:
            return torch.empty(0, len(BEHAVIOURS))
        with torch.inference_mode():
            probabilities, self._state = self._method.classify_chunk(chunk, self._fps, self._state)
        return probabilities.float().cpu()
