"""The frame-level metrics of each scene of a dataset that has several."""

from collections.abc import Mapping

import numpy as np
from pydantic import BaseModel

from vadbench.datamodules.datasets.manifest import Labels
from vadbench.datamodules.scenes import group_by_scene
from vadbench.leaderboard.evaluation.field_types import Fraction
from vadbench.leaderboard.evaluation.frame_metrics import compute_auc, compute_average_precision, has_both_classes
from vadbench.leaderboard.evaluation.protocols import PRIMARY_PROTOCOL, PROTOCOLS, ScoreArray


class SceneMetrics(BaseModel):
    """The metrics of one scene's pooled test frames. They are None with only one class.

    Attributes:
        videos: The number of test videos.
        auc: The area under the ROC curve.
        ap: The average precision.
    """

    videos: int
    auc: Fraction | None
    ap: Fraction | None


def evaluate_scenes(
    raw_scores: Mapping[str, ScoreArray], dataset_name: str, labels: Labels, protocol: str = PRIMARY_PROTOCOL
) -> dict[str, SceneMetrics] | None:
    """Return the metrics of `raw_scores` under `protocol` by scene, or None for a single-scene dataset."""
    names_by_scene = group_by_scene(dataset_name, labels)
    if not names_by_scene:
        return None
    apply_protocol = PROTOCOLS[protocol]
    metrics = {}
    for scene, names in names_by_scene.items():
        scene_scores = np.concatenate([apply_protocol(np.asarray(raw_scores[name], np.float64)) for name in names])
        scene_labels = np.concatenate([labels[name] for name in names])
        is_defined = has_both_classes(scene_labels)
        metrics[scene] = SceneMetrics(
            videos=len(names),
            auc=compute_auc(scene_scores, scene_labels) if is_defined else None,
            ap=compute_average_precision(scene_scores, scene_labels) if is_defined else None,
        )
    return metrics
