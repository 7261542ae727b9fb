"""Detection of score files whose metrics are meaningless because of a mistake in how they were produced."""

from collections.abc import Mapping

import numpy as np

from vadbench.leaderboard.evaluation.evaluator import FrameMetrics
from vadbench.leaderboard.evaluation.protocols import ScoreArray

# Weak methods reach an AUC of 0.40 on a small test set, so a value just below 0.5 does not indicate a wrong sign.
MAX_INVERTED_AUC = 0.35
# On a few videos, even random scores reach that value, and the bootstrap interval is unreliable.
MIN_BOOTSTRAP_VIDEO_COUNT = 5
MAX_INVERTED_AUC_FOR_FEW_VIDEOS = 0.1
CHANCE_AUC = 0.5


def find_score_defect(scores: Mapping[str, ScoreArray], metrics: FrameMetrics, is_negated: bool = False) -> str | None:
    """Return a description of the mistake if `scores` are constant or inverted, else None.

    `is_negated` is True if `--higher-is-normal` was applied to them.
    """
    all_scores = np.concatenate(list(scores.values()))
    if all_scores.min() == all_scores.max():
        return f"the scores are constant: every frame has {all_scores[0]:g}. Check which column was exported"
    if _is_inverted(metrics, len(scores)):
        advice = (
            "Omit --higher-is-normal" if is_negated else "If a higher score means more normal, pass --higher-is-normal"
        )
        return (
            f"the scores are inverted: normal frames score higher than anomalous ones (AUC {metrics.auc:.2%}). {advice}"
        )
    return None


def _is_inverted(metrics: FrameMetrics, video_count: int) -> bool:
    """Return True if the AUC is far below chance, significantly so, and below chance within the videos too."""
    max_auc = MAX_INVERTED_AUC if video_count >= MIN_BOOTSTRAP_VIDEO_COUNT else MAX_INVERTED_AUC_FOR_FEW_VIDEOS
    if metrics.auc > max_auc:
        return False
    if metrics.macro_auc is not None and metrics.macro_auc >= CHANCE_AUC:
        return False
    return metrics.auc_interval is None or metrics.auc_interval[1] < CHANCE_AUC
