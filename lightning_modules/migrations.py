"""The migration of checkpoints from format version 1, which releases 0.1.0 to 0.3.0 wrote."""

import copy
import inspect
from collections import OrderedDict
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import torch
from pydantic import TypeAdapter

from vadbench.errors import InvalidValueError
from vadbench.lightning_modules.registry import METHODS, get_method_name
from vadbench.migrations import ADDED_HYPERPARAMETERS, FORMAT_VERSION, RENAMED_HYPERPARAMETERS, VERSION_1_METHOD_NAMES

# The current name of each state-dict key prefix that changed, by built-in method.
RENAMED_STATE_KEYS = {
    "annealing-vrnn": {
        "network.place": "network.position_embedding",
        "network.frame_terms": "network.frame_projection",
        "network.trunk": "network.decoder_stem",
        "network.narrow": "network.decoder_projections",
        "network.refine": "network.decoder",
    },
    "coding-length": {
        "learnt": "online_state",
        "learnt.usual": "online_state.gradient_normalizer",
        "learnt.dictionary.code_sums": "online_state.dictionary.code_covariance",
        "learnt.dictionary.sample_sums": "online_state.dictionary.cross_covariance",
        "learnt.dictionary.adopted": "online_state.dictionary.initialized_atom_count",
        "learnt.rarity.seen": "online_state.rarity.frame_count",
    },
    "frame-difference": {"white": "max_pixel_value"},
    "lu-2013": {"combinations.counts": "combinations.usage_counts"},
    "scene-prior": {
        "learnt_pace": "sampling_values",
        "most_change": "change_threshold",
        "speed": "mean_speed",
        "heading": "direction_probabilities",
        "visits": "occupancy",
        "rigidity": "mean_rigidity",
        "flatness": "mean_log_edge_ratio",
        "spreads": "stds",
    },
    "sp-mlmegan": {
        "first": "first_stage",
        "first.narrow": "first_stage.decoder_projections",
        "second": "second_stage",
        "second.narrow": "second_stage.decoder_projections",
        "scale": "error_scaler",
        "scale.spreads": "error_scaler.std",
    },
    "sparse-combination": {
        "centre": "code_mean",
        "gains": "stream_scales",
        "usual": "gradient_normalizer",
        "usual_error": "error_normalizer",
        "combinations.counts": "combinations.usage_counts",
    },
    "causal-crowd": {
        "pad": "emotion_pad",
        "mean": "feature_mean",
        "spread": "feature_std",
        "feature_graph.edges": "feature_graph.edge_logits",
        "feature_graph.allowed": "feature_graph.parent_mask",
        "time_graph.edges": "time_graph.edge_logits",
        "time_graph.allowed": "time_graph.parent_mask",
    },
    "crowd-forest": {
        "pad": "emotion_pad",
        "branches": "child_indices",
        "questions": "statistic_indices",
        "shares": "class_probabilities",
        "depth": "max_depth",
    },
}
# The built-in methods that used manual optimization, and took their last step for calibration.
MANUALLY_OPTIMIZED_METHODS = ("3dcnn-svm", "sp-mlmegan", "sparse-combination")


def get_format_version(checkpoint: Any, source_name: str = "the file") -> int:
    """Return the format version of a loaded checkpoint.

    Raises:
        InvalidValueError: No vadbench method wrote the checkpoint, or its format is newer than `FORMAT_VERSION`.
            The message starts with `source_name`.
    """
    match checkpoint:
        case {"vadbench": {"format_version": int(version)}} if version > FORMAT_VERSION:
            raise InvalidValueError(
                f"{source_name} needs a newer vadbench: it has checkpoint format version {version}, "
                f"and this release reads versions 1 to {FORMAT_VERSION}"
            )
        case {"vadbench": {"format_version": int(version), "method": str()}} if version >= 1:
            return version
    raise InvalidValueError(f"{source_name} is not a checkpoint of vadbench")


def get_stored_method_name(checkpoint: Mapping[str, Any]) -> str:
    """Return the registry name of the built-in method that wrote `checkpoint`, or the path of a user's class."""
    stored_name = checkpoint["vadbench"]["method"]
    return VERSION_1_METHOD_NAMES.get(stored_name, stored_name)


def migrate_checkpoint(checkpoint: Mapping[str, Any], method_class: type) -> dict[str, Any]:
    """Return a version 1 `checkpoint` in the current format, without modifying it.

    Hyperparameters and state keys change only if `method_class` is a built-in method or a subclass of one.
    """
    migrated = dict(checkpoint)
    migrated["vadbench"] = checkpoint["vadbench"] | {
        "format_version": FORMAT_VERSION,
        "method": get_stored_method_name(checkpoint),
    }
    built_in_class = _find_built_in_base(method_class)
    if built_in_class is None:
        return migrated
    if "hyper_parameters" in checkpoint:
        new_names = find_renamed_hyperparameters(method_class)
        added_values = _find_added_hyperparameters(method_class, built_in_class)
        migrated["vadbench"]["added_hyperparameters"] = list(added_values)
        migrated["hyper_parameters"] = added_values | {
            new_names.get(name, name): value for name, value in checkpoint["hyper_parameters"].items()
        }
    method_name = get_method_name(built_in_class)
    state_dict = _rename_state_keys(checkpoint["state_dict"], RENAMED_STATE_KEYS.get(method_name, {}))
    is_resumable = bool(checkpoint.get("optimizer_states"))
    if method_name == "3dcnn-svm":  # `head` was the CNN's training head, until the SVM replaced it
        for key in ("head.weight", "head.bias"):
            state_dict[f"training_{key}"] = (
                state_dict[key].clone() if is_resumable else torch.zeros_like(state_dict[key])
            )
    migrated["state_dict"] = state_dict
    if method_name in MANUALLY_OPTIMIZED_METHODS and is_resumable:
        migrated["optimizer_states"] = [_merge_optimizer_states(checkpoint["optimizer_states"])]
        migrated["loops"] = _convert_to_automatic_optimization(
            checkpoint["loops"], checkpoint["vadbench"]["batches_done"]
        )
    return migrated


def _merge_optimizer_states(optimizer_states: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    """Return the state of one optimizer that has the parameter groups of all `optimizer_states`.

    Version 1 has no scheduler state. It needs none, because a method sets its scheduler from the global step.
    """
    parameter_states: dict[int, Any] = {}
    parameter_groups: list[dict[str, Any]] = []
    for optimizer_state in optimizer_states:
        offset = sum(len(group["params"]) for group in parameter_groups)
        parameter_states |= {offset + index: state for index, state in optimizer_state["state"].items()}
        parameter_groups += [
            group | {"params": [offset + index for index in group["params"]]}
            for group in optimizer_state["param_groups"]
        ]
    return {"state": parameter_states, "param_groups": parameter_groups}


def _convert_to_automatic_optimization(loops: Mapping[str, Any], step_count: int) -> Mapping[str, Any]:
    """Return a copy of Lightning's loop states in which the global step of automatic optimization is `step_count`."""
    loops = copy.deepcopy(loops)
    step_progress = loops["fit_loop"]["epoch_loop.automatic_optimization.optim_progress"]["optimizer"]["step"]
    for scope in ("total", "current"):
        step_progress[scope] = {"ready": step_count, "completed": step_count}
    # An epoch is now one batch shorter. Lightning would repeat it if its new last batch were stored as incomplete.
    batch_progress = loops["fit_loop"]["epoch_loop.batch_progress"]
    if not batch_progress["is_last_batch"]:
        for scope in ("total", "current"):
            batch_progress[scope]["completed"] = batch_progress[scope]["processed"]
    return loops


def find_renamed_hyperparameters(method_class: type) -> dict[str, str]:
    """Return the current name for each version 1 hyperparameter name that `method_class` no longer accepts.

    A name that the constructor of a user's class declares belongs to that class and is not included.
    """
    built_in_class = _find_built_in_base(method_class)
    if built_in_class is None:
        return {}
    declared_names = _find_declared_names(method_class, built_in_class)
    new_names = RENAMED_HYPERPARAMETERS.get(get_method_name(built_in_class), {})
    return {old_name: new_name for old_name, new_name in new_names.items() if old_name not in declared_names}


def reject_renamed_hyperparameters(method_class: type, names: Iterable[str]) -> None:
    """Raise an `InvalidValueError` with the current name of each version 1 hyperparameter name in `names`."""
    new_names = find_renamed_hyperparameters(method_class)
    messages = [f"the setting {name!r} was renamed to {new_names[name]!r}" for name in names if name in new_names]
    if messages:
        raise InvalidValueError("; ".join(messages))


def validate_added_hyperparameters(checkpoint: Mapping[str, Any], hyperparameters: Mapping[str, Any]) -> None:
    """Raise an `InvalidValueError` if a method's `hyperparameters` differ from those that a migration added.

    The constructor does not receive them with a Trainer's `ckpt_path`, or in a subclass that does not forward them.
    """
    expected_values = {
        name: checkpoint["hyper_parameters"][name]
        for name in checkpoint["vadbench"].get("added_hyperparameters", ())
        if name in checkpoint["hyper_parameters"] and name in hyperparameters
    }
    to_json_value = partial(TypeAdapter(Any).dump_python, mode="json")  # makes a tuple equal to a list
    arguments = [
        f"{name}={value!r}"
        for name, value in expected_values.items()
        if to_json_value(hyperparameters[name]) != to_json_value(value)
    ]
    if arguments:
        raise InvalidValueError(
            f"the checkpoint has format version 1: pass {', '.join(arguments)} to the built-in method's constructor"
        )


def _find_added_hyperparameters(method_class: type, built_in_class: type) -> dict[str, Any]:
    """Return the version 1 value of each added hyperparameter whose name no user's constructor declares."""
    declared_names = _find_declared_names(method_class, built_in_class)
    added_values = ADDED_HYPERPARAMETERS.get(get_method_name(built_in_class), {})
    return {name: value for name, value in added_values.items() if name not in declared_names}


def _find_declared_names(method_class: type, built_in_class: type) -> set[str]:
    """Return the constructor parameter names of the user's classes among `method_class` and its bases."""
    return {
        name
        for user_class in method_class.__mro__
        if user_class not in built_in_class.__mro__ and "__init__" in vars(user_class)
        for name in inspect.signature(vars(user_class)["__init__"]).parameters
    }


def _find_built_in_base(method_class: type) -> type | None:
    """Return the first registered class in the method resolution order of `method_class`."""
    return next((base_class for base_class in method_class.__mro__ if get_method_name(base_class) in METHODS), None)


def _rename_state_keys(state_dict: Mapping[str, Any], renamed_prefixes: Mapping[str, str]) -> OrderedDict[str, Any]:
    renamed = OrderedDict((_rename_state_key(key, renamed_prefixes), value) for key, value in state_dict.items())
    # torch stores each submodule's version in this attribute, and loads a submodule without one as a legacy version.
    if module_metadata := getattr(state_dict, "_metadata", None):
        renamed._metadata = _rename_state_keys(module_metadata, renamed_prefixes)  # type: ignore[attr-defined]
    return renamed


def _rename_state_key(key: str, renamed_prefixes: Mapping[str, str]) -> str:
    """Replace the longest listed prefix of whole dot-separated components."""
    for prefix in sorted(renamed_prefixes, key=len, reverse=True):
        if f"{key}.".startswith(f"{prefix}."):
            return renamed_prefixes[prefix] + key.removeprefix(prefix)
    return key
