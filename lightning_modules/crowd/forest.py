"""A random forest on the features of `causal-crowd`, as a baseline for its network."""

__lazy_modules__ = ["sklearn.ensemble"]  # only training needs it

from collections.abc import Sequence
from typing import Annotated, Any, Literal

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveInt, validate_call
from sklearn.ensemble import RandomForestClassifier
from torch import Tensor

from vadbench.datamodules.types import BEHAVIOURS, CrowdVideo
from vadbench.lightning_modules.components.detector import DETR, Confidence, DetectorHeight
from vadbench.lightning_modules.crowd.feature_extractor import CrowdFeatureConfig
from vadbench.lightning_modules.crowd.people_classifier import FeatureFamily, PeopleClassifier
from vadbench.lightning_modules.crowd.windows import PAPER_WINDOW_SECONDS, Windows

MAX_TRAINING_WINDOW_COUNT = 20_000


def round_down_to_float32(thresholds: Tensor) -> Tensor:
    """Return float32 thresholds, on the CPU, with which `value > threshold` is unchanged for every float32 value.

    scikit-learn's thresholds are float64, which MPS does not support.
    """
    thresholds = thresholds.cpu()
    nearest = thresholds.float()
    return torch.where(nearest > thresholds, nearest.nextafter(torch.tensor(-torch.inf)), nearest)


def _convert_float64_thresholds(module: torch.nn.Module, state_dict: dict[str, Tensor], prefix: str, *_: Any) -> None:
    """Checkpoints of 0.3.0 have float64 thresholds, which loading would round to the nearest float32."""
    key = f"{prefix}thresholds"
    if key in state_dict:
        state_dict[key] = round_down_to_float32(state_dict[key])


class CrowdForest(PeopleClassifier):
    """A random forest on the mean, standard deviation and last value of each crowd feature in a window.

    scikit-learn fits the trees. They are stored and evaluated as tensors, so a checkpoint loads with `weights_only`.

    Args:
        detector: Hugging Face id or local directory of the person detector, for videos without imported boxes.
        detector_height: Height in pixels to which frames are resized for the detector.
        confidence: Minimum confidence of a box.
        speed_tolerance: Maximum speed difference of two linked group members, as a fraction of the higher speed.
            The default disables the test.
        families: Feature families to use, from `physical`, `social`, `culture` and `extra`.
        emotion: Source of the emotion features: `annotated` labels, or `none`.
        window_seconds: Duration of a window, in seconds.
        timestep_count: Number of frames sampled from a window.
        trees: Number of trees.
        leaves: Maximum number of leaves per tree.
        min_samples_leaf: Minimum number of training windows per leaf.
    """

    child_indices: Tensor  # [tree, node, 2], left and right; both children of a leaf are the leaf itself
    statistic_indices: Tensor  # [tree, node], the statistic that a node splits on
    thresholds: Tensor  # [tree, node]
    class_probabilities: Tensor  # [tree, node, class]
    max_depth: Tensor  # scalar

    @validate_call
    def __init__(
        self,
        detector: str = DETR,
        detector_height: DetectorHeight = 480,
        confidence: Confidence = 0.3,
        speed_tolerance: NonNegativeFloat | None = None,
        families: Annotated[list[FeatureFamily], Field(min_length=1)] = ["physical", "social", "culture"],  # noqa: B006
        emotion: Literal["annotated", "none"] = "none",
        window_seconds: Annotated[float, Field(gt=0, le=600)] = PAPER_WINDOW_SECONDS,
        timestep_count: Annotated[int, Field(ge=2)] = 6,
        trees: PositiveInt = 100,
        leaves: Annotated[int, Field(ge=2)] = 256,
        min_samples_leaf: PositiveInt = 10,
    ) -> None:
        feature_config = CrowdFeatureConfig.from_hyperparameters(detector, detector_height, confidence, speed_tolerance)
        super().__init__(window_seconds, timestep_count, feature_config, families)
        self.save_hyperparameters()
        self.needs_emotions = emotion == "annotated"
        node_count = 2 * leaves - 1
        class_count = len(BEHAVIOURS)
        self.register_buffer("child_indices", torch.zeros(trees, node_count, 2, dtype=torch.long))
        self.register_buffer("statistic_indices", torch.zeros(trees, node_count, dtype=torch.long))
        self.register_buffer("thresholds", torch.zeros(trees, node_count))
        self.register_buffer("class_probabilities", torch.full((trees, node_count, class_count), 1 / class_count))
        self.register_buffer("max_depth", torch.tensor(0))
        self.register_load_state_dict_pre_hook(_convert_float64_thresholds)

    def compute_statistics(self, windows: Windows) -> Tensor:
        """Return the input of the trees, [window, 3 * feature]: all means, standard deviations and last values."""
        features = windows.features[..., self.column_indices]
        if self.needs_emotions:
            features = torch.cat([features, self.convert_emotions_to_pad(windows.emotions)], dim=2)
        return torch.cat([features.mean(dim=1), features.std(dim=1), features[:, -1]], dim=1)

    def classify_windows(self, windows: Windows) -> Tensor:
        statistics = self.compute_statistics(windows)
        tree_indices = torch.arange(self.hparams.trees, device=self.device)
        node_indices = self.child_indices.new_zeros(len(statistics), len(tree_indices))  # [window, tree]
        for _ in range(int(self.max_depth)):
            split_values = statistics.gather(1, self.statistic_indices[tree_indices, node_indices])
            is_right_child = split_values > self.thresholds[tree_indices, node_indices]
            node_indices = self.child_indices[tree_indices, node_indices, is_right_child.long()]
        return self.class_probabilities[tree_indices, node_indices].mean(dim=1)

    def calibrate(self, videos: Sequence[CrowdVideo]) -> None:
        """Fit the forest."""
        windows = self.create_labeled_windows(videos).select_evenly_spaced(MAX_TRAINING_WINDOW_COUNT)
        assert windows.behaviors is not None
        forest = RandomForestClassifier(
            n_estimators=self.hparams.trees,
            max_leaf_nodes=self.hparams.leaves,
            min_samples_leaf=self.hparams.min_samples_leaf,
            class_weight="balanced",
            random_state=self.draw_seed,
        )
        statistics = self.compute_statistics(
            Windows(windows.features.to(self.device), windows.emotions.to(self.device))
        )
        forest.fit(statistics.cpu().numpy(), windows.behaviors.numpy())
        self._store_forest(forest)

    def _store_forest(self, forest: RandomForestClassifier) -> None:
        """Copy the fitted trees to the buffers."""
        class_indices = forest.classes_.tolist()
        for buffer in (self.child_indices, self.statistic_indices, self.thresholds, self.class_probabilities):
            buffer.zero_()
        for tree_index, estimator in enumerate(forest.estimators_):
            tree = estimator.tree_
            nodes = slice(tree.node_count)
            # At a leaf, scikit-learn's child and feature indices are negative.
            child_indices = np.column_stack([tree.children_left, tree.children_right])
            child_indices = np.where(child_indices < 0, np.arange(tree.node_count)[:, None], child_indices)
            self.child_indices[tree_index, nodes] = torch.tensor(child_indices)
            self.statistic_indices[tree_index, nodes] = torch.tensor(tree.feature.clip(min=0))
            self.thresholds[tree_index, nodes] = round_down_to_float32(torch.tensor(tree.threshold))
            probabilities = self.class_probabilities.new_tensor(tree.value[:, 0])
            self.class_probabilities[tree_index, nodes, class_indices] = probabilities
        self.max_depth.fill_(max(estimator.get_depth() for estimator in forest.estimators_))
