"""The evaluator from Python: the metrics of scores that are held in memory."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vadbench.datamodules.datasets.crowd_splits import CrowdManifest, select_test_labels
from vadbench.datamodules.types import BEHAVIOURS
from vadbench.errors import InvalidValueError, format_frame_ranges, format_truncated_list
from vadbench.leaderboard.evaluation.classification import ClassificationMetrics, evaluate_classes
from vadbench.leaderboard.evaluation.evaluator import FrameMetrics, evaluate_protocol
from vadbench.leaderboard.evaluation.protocols import PRIMARY_PROTOCOL, PROTOCOLS

if TYPE_CHECKING:
    from vadbench.datamodules.crowd_module import CrowdDataModule
    from vadbench.datamodules.modules import AnomalyDataModule


@overload
def evaluate_scores(
    scores: Mapping[str, ArrayLike], data: "AnomalyDataModule", protocol: str | None = None
) -> FrameMetrics: ...
@overload
def evaluate_scores(scores: Mapping[str, ArrayLike], data: "CrowdDataModule") -> ClassificationMetrics: ...
def evaluate_scores(
    scores: Mapping[str, ArrayLike], data: Any, protocol: str | None = None
) -> FrameMetrics | ClassificationMetrics:
    """Return the metrics that `vadbench bench` records for `scores`.

    Args:
        scores: An array or tensor for each of `data.test_videos`, by name. On an anomaly dataset: [frames] raw scores,
            higher for more anomalous frames. On a crowd dataset: [frames, classes] probabilities or logits.
        data: The DataModule. A crowd dataset is evaluated on the test frames of its fold.
        protocol: The post-processing of anomaly scores: `standard` (the default), `raw`, `per-video`, `median-17`,
            `per-video-smoothed` or `gaussian-10`.

    Raises:
        InputError: A video is missing or unknown, or its scores have a wrong shape or are not finite.
    """
    labels = get_test_labels(data)
    if not isinstance(scores, Mapping):
        raise InvalidValueError(f"scores must be a dict by video name, got a {type(scores).__name__}")
    if unknown_videos := [repr(video) for video in scores if video not in labels]:
        raise InvalidValueError(
            f"scores has {format_truncated_list(unknown_videos, 4)}, "
            f"but the test videos are {format_truncated_list(list(map(repr, labels)), 4)}"
        )
    if missing_videos := [video for video in labels if video not in scores]:
        raise InvalidValueError(f"scores lacks the test videos {format_truncated_list(missing_videos)}")
    if isinstance(data.manifest, CrowdManifest):
        if protocol is not None:
            raise InvalidValueError("a crowd dataset's protocol is an argument of its DataModule: omit protocol")
        predictions = {
            video: _convert_scores(scores[video], video, (len(video_labels), len(BEHAVIOURS))).argmax(axis=1)
            for video, video_labels in labels.items()
        }
        return evaluate_classes(predictions, labels)
    if protocol is not None and protocol not in PROTOCOLS:
        raise InvalidValueError(f"unknown protocol {protocol!r}; choose from {', '.join(PROTOCOLS)}")
    # A score file stores each value's shortest decimal form, so the same conversion gives the same ties.
    frame_scores = {
        video: _convert_scores(scores[video], video, (len(video_labels),)).astype(str).astype(np.float64)
        for video, video_labels in labels.items()
    }
    return evaluate_protocol(frame_scores, labels, protocol or PRIMARY_PROTOCOL)


def get_test_labels(data: Any) -> Any:
    """Return the [frames] labels of each test video of a DataModule, by name."""
    if not isinstance(data.manifest, CrowdManifest):
        return data.manifest.labels
    labels = select_test_labels(data.manifest.labels, data.fold.protocol, data.fold.seed)
    return {video: labels[video] for video in data.fold.test}


def _convert_scores(values: Any, video: str, expected_shape: tuple[int, ...]) -> NDArray[np.floating[Any]]:
    if hasattr(values, "detach"):  # a tensor; this package does not import torch
        values = values.detach().cpu()
        values = (values.float() if values.element_size() < 4 else values).numpy()  # NumPy has no bfloat16
    array = np.asarray(values)
    if array.dtype != np.float32:
        array = array.astype(np.float64)
    if array.shape != expected_shape:
        raise InvalidValueError(
            f"the scores of {video} must have the shape {list(expected_shape)}, with an entry for every frame, "
            f"got {list(array.shape)}. Give the frames before the first whole clip a copy of its score"
        )
    if invalid_indices := np.unique(np.nonzero(~np.isfinite(array))[0]).tolist():
        raise InvalidValueError(f"the scores of {video} are not finite at frame {format_frame_ranges(invalid_indices)}")
    return array
