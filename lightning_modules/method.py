"""The base class of anomaly detection methods."""

import math
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from itertools import batched, islice
from typing import Any, ClassVar

import numpy as np
from torch import Tensor

from vadbench.datamodules.types import Boxes, Frame, Task, Video
from vadbench.errors import InvalidValueError
from vadbench.lightning_modules.base import Detections, Method
from vadbench.lightning_modules.stream import MapMode, Scores, Stream

MAX_LOOKAHEAD = 8  # frames


class AnomalyMethod(Method):
    """A method that trains on normal videos and computes a raw anomaly score for every frame.

    A subclass implements `score_frames`. A trainable one also implements `training_step` and
    `configure_optimizers`, or `calibrate`.

    Attributes:
        history: The number of preceding frames that a score needs. The first `history` frames of a video get a copy
            of the first computed score.
        lookahead: The number of later frames that a score may depend on.
        imports_boxes: Whether the videos must come with imported bounding boxes.
        models_one_scene: Whether it learns per-location statistics, and so needs a model for each scene of a dataset.
        fitted_scene: The scene that such a method was fitted on. The DataModule sets and checks it.
        uses_color: If False, camera frames are converted to grayscale before scoring, which is faster.
        min_alarm_threshold: The lower bound of a camera model's calibrated threshold.
        paper_protocol: The evaluation protocol of the metrics in the method's paper.
    """

    task: Task = "anomaly"
    history: int = 0
    lookahead: int = 0
    imports_boxes: bool = False
    models_one_scene: bool = False
    fitted_scene: str | None = None
    uses_color: ClassVar[bool] = True
    min_alarm_threshold: ClassVar[float] = -math.inf
    paper_protocol: ClassVar[str | None] = None

    @abstractmethod
    def score_frames(self, frames: Tensor, state: Any) -> tuple[Scores, Any]:
        """Score the next chunk of a video.

        Args:
            frames: uint8 [time, height, width, channels]. The first chunk has more than `history` frames, and its
                first `history` frames get no score.
            state: The state that the previous call returned, or None for the first chunk. All per-video data must
                be stored in it, not in the module.

        Returns:
            The scores, whose anomaly maps may have any resolution, and the state for the next call.
        """

    def score_boxes(self, frames: Tensor, boxes: Sequence[Boxes], state: Any) -> tuple[Scores, Any]:
        """Score a chunk that was pushed with a [box, 5] array for each frame. Otherwise like `score_frames`."""
        raise InvalidValueError(f"{type(self).__name__} does not accept boxes")

    def flush_scores(self, state: Any) -> Scores:
        """Return the scores that are still waiting for lookahead frames at the end of the video."""
        return Scores.concatenate([])

    def get_detections(self, video: Video) -> Detections:
        """Return the boxes to push with the video's frames: imported boxes, or cached detector output."""
        return Detections()

    def adapt_to_frame_rate(self, ratio: float) -> "AnomalyMethod | None":
        """Return a method for videos with `ratio` times the training frame rate, or None if it cannot adapt."""
        return None

    def start(self, maps: MapMode = False) -> Stream:
        """Return a new stream for one video.

        Args:
            maps: Whether and at which resolution the scores include anomaly maps. See `MapMode`.
        """
        self.validate_latency()
        self.eval()
        self._apply_memory_format()
        return Stream(self, maps)

    def validate_latency(self) -> None:
        """Raise an `InvalidValueError` if a score could depend on more than `MAX_LOOKAHEAD` later frames."""
        if self.lookahead > MAX_LOOKAHEAD:
            raise InvalidValueError(f"lookahead must be at most {MAX_LOOKAHEAD} frames, got {self.lookahead}")

    def score_video(self, frames: Iterable[Frame], maps: bool = False, boxes: Iterable[Boxes] | None = None) -> Scores:
        """Return the scores of all frames of a video.

        Args:
            frames: uint8 [height, width, channels] arrays, grayscale or RGB.
            maps: Whether to include anomaly maps at the resolution of `frames`.
            boxes: A [box, 5] array for each frame, for a method that accepts boxes.
        """
        return Scores.concatenate(self.score_chunks(frames, maps, boxes))

    def score_chunks(
        self, frames: Iterable[Frame], maps: bool = False, boxes: Iterable[Boxes] | None = None
    ) -> Iterator[Scores]:
        """Yield the scores of a video as they become available. The arguments are those of `score_video`."""
        stream = self.start(maps)
        box_iterator = None if boxes is None else iter(boxes)
        for chunk_frames in batched(frames, self.execution.chunk):
            chunk_boxes = None if box_iterator is None else list(islice(box_iterator, len(chunk_frames)))
            yield stream.push(np.stack(chunk_frames), chunk_boxes)
        yield stream.finish()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        if self.fitted_scene is not None:
            checkpoint["vadbench"]["scene"] = self.fitted_scene

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        self.fitted_scene = checkpoint["vadbench"].get("scene")

    def predict_step(self, video: Video, batch_index: int = 0) -> Scores:
        with self.disable_autocast():
            return self.score_video(video.frames, boxes=self.get_detections(video).boxes)

    def test_step(self, video: Video, batch_index: int = 0) -> Tensor:
        return self.predict_step(video).frames

    def _compute_frame_losses(self, video: Video) -> Tensor:
        """A validation video is normal, so its anomaly scores are its losses."""
        return self.predict_step(video).frames
