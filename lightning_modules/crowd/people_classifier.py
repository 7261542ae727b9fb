"""The base class of classifiers whose input is the crowd features of section 1."""

from contextlib import suppress
from dataclasses import asdict
from hashlib import sha256
from typing import Any, Literal

import torch
from torch import Tensor

from vadbench.datamodules.types import EMOTIONS, UNLABELED, CrowdVideo
from vadbench.errors import InvalidValueError
from vadbench.lightning_modules.base import Detections
from vadbench.lightning_modules.crowd.emotion import FINAL_PAD
from vadbench.lightning_modules.crowd.feature_extractor import CrowdFeatureConfig, CrowdFeatureExtractor
from vadbench.lightning_modules.crowd.features import COLUMNS, COLUMNS_BY_FAMILY
from vadbench.lightning_modules.crowd.window_classifier import FeatureExtractor, WindowClassifier
from vadbench.lightning_modules.execution import get_device_key
from vadbench.progress import track_progress

FeatureFamily = Literal["physical", "social", "culture", "extra"]


class PeopleClassifier(WindowClassifier):
    """Classifies windows of crowd features. People come from a video's imported boxes, or else from the detector.

    Args:
        window_seconds: Duration of a window, in seconds.
        timestep_count: Number of frames sampled from a window.
        feature_config: The detector and the thresholds of the feature extraction.
        families: The feature families that the model reads. All families are extracted and cached.
    """

    uses_boxes = True
    emotion_pad: Tensor  # [emotion, 3]: pleasure, arousal and dominance

    def __init__(
        self,
        window_seconds: float,
        timestep_count: int,
        feature_config: CrowdFeatureConfig,
        families: list[FeatureFamily],
    ) -> None:
        super().__init__(window_seconds, timestep_count)
        self.feature_config = feature_config
        self.feature_names = [
            name for family, names in COLUMNS_BY_FAMILY.items() if family in families for name in names
        ]
        self.column_indices = [COLUMNS.index(name) for name in self.feature_names]
        self.register_buffer("emotion_pad", torch.tensor(FINAL_PAD))

    def create_feature_extractor(self, fps: float) -> FeatureExtractor:
        return CrowdFeatureExtractor(self.feature_config, fps, self.device)

    def get_feature_cache_key(self, video: CrowdVideo) -> Any:
        if video.boxes is None:
            boxes_key = [*self.feature_config.detector.key, get_device_key(self.device)]
        else:
            boxes_key = [sha256(b"|".join(frame_boxes.tobytes() for frame_boxes in video.boxes)).hexdigest()]
        return [asdict(self.feature_config), boxes_key]

    def list_pretrained_identities(self) -> list[str]:
        # Videos with imported boxes need no detector. For other videos, loading the detector raises this error.
        with suppress(InvalidValueError):
            return [self.feature_config.detector.weights_identity]
        return []

    def get_detections(self, video: CrowdVideo) -> Detections:
        if video.boxes is not None:
            return Detections(video.boxes)
        detector = self.feature_config.detector
        frames = track_progress(video.read(), f"Detecting people in {video.name}", "frames")
        cache_entries = [
            detector.detect_cached(video.feature_cache, frame_index, frame, self.device)
            for frame_index, frame in enumerate(frames)
        ]
        return Detections([entry.values for entry in cache_entries], sum(entry.seconds for entry in cache_entries))

    def convert_emotions_to_pad(self, emotions: Tensor) -> Tensor:
        """Map emotion indices, [...], to pleasure, arousal and dominance, [..., 3]. `UNLABELED` counts as neutral."""
        return self.emotion_pad[emotions.masked_fill(emotions == UNLABELED, EMOTIONS.index("neutral"))]
