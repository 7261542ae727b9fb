"""The migration of hyperparameters from format version 1, shared by records and checkpoints."""

from collections.abc import Mapping
from typing import Any

FORMAT_VERSION = 2

# Format version 1 identifies a built-in method by this path in checkpoints, and optionally in records.
VERSION_1_METHOD_NAMES = {
    "vadbench.lightning_modules.crowd.cnn_svm:CnnSvm": "3dcnn-svm",
    "vadbench.lightning_modules.annealing_vrnn.module:AnnealingVRNN": "annealing-vrnn",
    "vadbench.lightning_modules.crowd.module:CausalCrowd": "causal-crowd",
    "vadbench.lightning_modules.coding_length.module:CodingLength": "coding-length",
    "vadbench.lightning_modules.crowd.forest:CrowdForest": "crowd-forest",
    "vadbench.lightning_modules.crowd.counting:EmotionLookup": "emotion-lookup",
    "vadbench.lightning_modules.frame_difference:FrameDifference": "frame-difference",
    "vadbench.lightning_modules.sparse_combination.lu:Lu2013": "lu-2013",
    "vadbench.lightning_modules.crowd.counting:MajorityClass": "majority-class",
    "vadbench.lightning_modules.scene_prior.module:ScenePrior": "scene-prior",
    "vadbench.lightning_modules.sp_mlmegan.module:SPMLMEGAN": "sp-mlmegan",
    "vadbench.lightning_modules.sparse_combination.module:SparseCombination": "sparse-combination",
}
RENAMED_HYPERPARAMETERS = {
    "coding-length": {
        "least_change": "motion_threshold",
        "side": "cuboid_size",
        "least_contrast": "contrast_floor",
        "by_place": "normalize_by_location",
        "quiet": "smoothing_pseudocount",
    },
    "lu-2013": {
        "least_change": "motion_threshold",
        "bound": "error_bound",
        "most_combinations": "max_combinations",
        "quiet": "smoothing_pseudocount",
    },
    "scene-prior": {"memory": "velocity_time_constant", "long_memory": "appearance_time_constant"},
    "sp-mlmegan": {
        "least_area": "min_box_area",
        "least_contrast": "contrast_floor",
        "by_row": "normalize_errors_by_row",
    },
    "sparse-combination": {
        "least_share": "min_foreground_ratio",
        "least_contrast": "contrast_floor",
        "by_place": "normalize_by_location",
        "errors_by_place": "normalize_errors_by_location",
        "most_steps": "max_steps",
        "bound": "error_bound",
        "most_combinations": "max_combinations",
        "confident": "update_threshold",
        "quiet": "smoothing_pseudocount",
    },
    "3dcnn-svm": {"seconds": "window_seconds", "times": "timestep_count", "penalty": "svm_c"},
    "causal-crowd": {"seconds": "window_seconds", "times": "timestep_count"},
    "crowd-forest": {"seconds": "window_seconds", "times": "timestep_count", "least_in_leaf": "min_samples_leaf"},
}
# The hyperparameters that version 1 does not store, each with the JSON value that gives the behavior of version 1.
ADDED_HYPERPARAMETERS: dict[str, dict[str, Any]] = {
    "annealing-vrnn": {
        "architecture": "residual",
        "reconstruction_reduction": "mean",
        "kl_reduction": "mean",
        "frame_stride": 1,
        "perspective_ratio": 1.0,
    },
    "causal-crowd": {"aggregation": "weighted-mean"},
    "coding-length": {"descriptor": "gradients", "prior_weight": 0.0},
    "lu-2013": {"early_exit_bound": None, "keep_magnitudes": False, "normalize_errors_by_location": False},
    "sp-mlmegan": {"memory_bottleneck": False, "flow_weight": 0.0},
    "sparse-combination": {"residual": "projected"},
}


def migrate_hyperparameters(method: str, hyperparameters: Mapping[str, Any]) -> dict[str, Any]:
    """Return version 1 `hyperparameters` under their current names, with the `ADDED_HYPERPARAMETERS`.

    Only those of built-in methods change. An external entry has no hyperparameters, and gets none.

    Args:
        method: A registry name or a `module:Class` path.
        hyperparameters: The stored constructor arguments.
    """
    if not hyperparameters:
        return {}
    method_name = VERSION_1_METHOD_NAMES.get(method, method.lower())
    new_names = RENAMED_HYPERPARAMETERS.get(method_name, {})
    added_values = ADDED_HYPERPARAMETERS.get(method_name, {})
    return added_values | {new_names.get(name, name): value for name, value in hyperparameters.items()}
