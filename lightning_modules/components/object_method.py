"""The base class of the methods that score every object of a frame."""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from vadbench.datamodules.types import Boxes, Video
from vadbench.lightning_modules.base import Detections
from vadbench.lightning_modules.components.boxes import NO_BOXES
from vadbench.lightning_modules.components.cubes import CUBE_LENGTH, CubeExtractor, Cubes, CubeStreamState
from vadbench.lightning_modules.components.sample_cache import SampleCache
from vadbench.lightning_modules.method import AnomalyMethod
from vadbench.lightning_modules.stream import MapMode, Scores, Stream


class ObjectMethod(AnomalyMethod):
    """Scores the cube of every box. A frame's score is the maximum over its boxes, which are returned as `regions`.

    Args:
        cube_extractor: Selects the boxes and extracts their cubes.
        training_frame_stride: Stride, in frames, at which training cubes are extracted.
    """

    history = CUBE_LENGTH - 1
    uses_color = False

    def __init__(self, cube_extractor: CubeExtractor, training_frame_stride: int) -> None:
        super().__init__()
        self.cube_extractor = cube_extractor
        self.training_frame_stride = training_frame_stride
        self.imports_boxes = cube_extractor.box_proposer.source == "imported"
        self._sample_cache: SampleCache[list[Cubes]] = SampleCache()

    @abstractmethod
    def score_cubes(self, cubes: Cubes) -> Tensor:
        """Return a non-negative score for every cube, [N]. N may be 0."""

    def extract_blocks(self, videos: Sequence[Video]) -> list[Cubes]:
        """Return the training cubes of `videos`. All epochs and the calibration of a fit share one extraction."""
        return self._sample_cache.get_samples(
            videos, lambda: self.cube_extractor.extract_training_cubes(videos, self.training_frame_stride, self.device)
        )

    def teardown(self, stage: str) -> None:
        super().teardown(stage)
        self._sample_cache.clear()

    def list_pretrained_identities(self) -> list[str]:
        detector = self.cube_extractor.detector
        return [] if detector is None else [detector.weights_identity]

    def get_detections(self, video: Video) -> Detections:
        detector = self.cube_extractor.detector
        if detector is None:
            return Detections(video.boxes if self.imports_boxes else None)
        # Frames without a cube need no detection, but a video shorter than a cube is scored by its last frame.
        first_index = min(self.history, len(video) - 1)
        cache_entries = [
            detector.detect_cached(video.feature_cache, index, video.frames[index], self.device)
            for index in range(first_index, len(video))
        ]
        boxes = [NO_BOXES] * first_index + [entry.values for entry in cache_entries]
        return Detections(boxes, sum(entry.seconds for entry in cache_entries))

    def start(self, maps: MapMode = False) -> Stream:
        if self.cube_extractor.detector is not None:
            self.cube_extractor.detector.require_extra()
        return super().start(maps)

    def score_frames(self, frames: Tensor, state: CubeStreamState | None) -> tuple[Scores, CubeStreamState]:
        return self.score_boxes(frames, None, state)

    def score_boxes(
        self, frames: Tensor, boxes: Sequence[Boxes] | None, state: CubeStreamState | None
    ) -> tuple[Scores, CubeStreamState]:
        cubes, cube_boxes, state = self.cube_extractor.extract_cubes(frames.cpu().numpy(), boxes, state, self.device)
        scores_by_frame = self.score_cubes(cubes).cpu().split([len(frame_boxes) for frame_boxes in cube_boxes])
        regions = [
            np.column_stack([frame_boxes[:, :4], box_scores])
            for frame_boxes, box_scores in zip(cube_boxes, scores_by_frame, strict=True)
        ]
        # Scores are non-negative, so a frame without a box ranks below all others.
        frame_scores = torch.tensor([frame_regions[:, 4].max(initial=0) for frame_regions in regions])
        return Scores(frame_scores, regions=regions), state
