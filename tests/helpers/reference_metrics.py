"""Brute-force metrics that are independent of scikit-learn, on which the evaluator is built."""

import numpy as np


def compute_pairwise_auc(scores, labels):
    """Return the fraction of (anomalous, normal) frame pairs that are ordered correctly. A tie counts as half."""
    anomalous_scores = scores[labels][:, None]
    normal_scores = scores[~labels]
    return np.mean(anomalous_scores > normal_scores) + np.mean(anomalous_scores == normal_scores) / 2
