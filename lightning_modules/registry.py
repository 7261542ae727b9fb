"""The built-in methods by name. A class that is not listed here is named by its import path."""

import pkgutil
import sys
from importlib.machinery import PathFinder
from pathlib import Path
from typing import TYPE_CHECKING

from vadbench.errors import InvalidValueError

if TYPE_CHECKING:
    from pytorch_lightning import LightningModule

LIGHTNING_PACKAGE_HINT = (
    "vadbench uses the `pytorch_lightning` package, which has the same API. "
    "Replace `import lightning as L` with `import pytorch_lightning as L`, "
    "and `lightning.pytorch` with `pytorch_lightning`"
)
METHODS = {
    "annealing-vrnn": "vadbench.lightning_modules.annealing_vrnn.module:AnnealingVRNN",
    "coding-length": "vadbench.lightning_modules.coding_length.module:CodingLength",
    "conv-ae": "vadbench.lightning_modules.baselines.conv_ae:ConvAE",
    "frame-difference": "vadbench.lightning_modules.frame_difference:FrameDifference",
    "frame-index": "vadbench.lightning_modules.frame_index:FrameIndex",
    "frame-index-classifier": "vadbench.lightning_modules.frame_index:FrameIndexClassifier",
    "future-frame-prediction": "vadbench.lightning_modules.baselines.future_frame_prediction:FutureFramePrediction",
    "lu-2013": "vadbench.lightning_modules.sparse_combination.lu:Lu2013",
    "mnad": "vadbench.lightning_modules.baselines.mnad:MNAD",
    "object-flow-pca": "vadbench.lightning_modules.baselines.object_flow_pca:ObjectFlowPCA",
    "scene-prior": "vadbench.lightning_modules.scene_prior.module:ScenePrior",
    "sp-mlmegan": "vadbench.lightning_modules.sp_mlmegan.module:SPMLMEGAN",
    "sparse-combination": "vadbench.lightning_modules.sparse_combination.module:SparseCombination",
    "3dcnn-svm": "vadbench.lightning_modules.crowd.cnn_svm:CnnSvm",
    "causal-crowd": "vadbench.lightning_modules.crowd.module:CausalCrowd",
    "crowd-forest": "vadbench.lightning_modules.crowd.forest:CrowdForest",
    "emotion-lookup": "vadbench.lightning_modules.crowd.counting:EmotionLookup",
    "majority-class": "vadbench.lightning_modules.crowd.counting:MajorityClass",
}
CLASSIFIER_VARIANTS = {"frame-index": "frame-index-classifier"}  # what these names select on a crowd dataset


def get_method_class(name: str) -> "type[LightningModule]":
    """Import the class of a method: a subclass of `AnomalyMethod` or `Classifier`, or a plain LightningModule.

    Args:
        name: A key of `METHODS` in any letter case, or an import path of the form `module:Class`. The module may be
            in the working directory.

    Raises:
        InvalidValueError: The name is unknown, its import fails, or it does not name a LightningModule.
    """
    from pytorch_lightning import LightningModule  # not at the top, because commands without torch read `METHODS`

    is_import_path = "." in name or ":" in name
    if name.lower() not in METHODS and not is_import_path:
        raise InvalidValueError(
            f"unknown method {name!r}; choose from {', '.join(METHODS)}, or give a module:Class path"
        )
    import_path = METHODS.get(name.lower(), name)
    module_name = import_path.partition(":")[0]
    if module_name.endswith(".py") or "/" in module_name:
        example = f"{Path(module_name).stem}:{import_path.partition(':')[2] or 'Class'}"
        raise InvalidValueError(f"{name} is a file path: give {example}, in the directory of that file")
    package_name = module_name.partition(".")[0]
    if name.lower() not in METHODS:
        _add_working_directory(package_name)
    try:
        method_class = pkgutil.resolve_name(import_path)
    except (ImportError, AttributeError, ValueError) as error:
        if isinstance(error, ValueError) and not str(error).startswith("invalid format"):
            raise  # from the code of the user's module
        raise InvalidValueError(
            f"cannot import the method {name!r} ({error}){_explain_import_error(error, package_name)}"
        ) from error
    if isinstance(method_class, type) and issubclass(method_class, LightningModule):
        return method_class
    if any(base.__module__.startswith("lightning.") for base in getattr(method_class, "__mro__", ())):
        raise InvalidValueError(f"{name} is built on `lightning.pytorch`; {LIGHTNING_PACKAGE_HINT}")
    raise InvalidValueError(f"{name} is not a subclass of pytorch_lightning.LightningModule")


def _add_working_directory(package_name: str) -> None:
    """Append the working directory to `sys.path` if it has `package_name`. As the last entry, it shadows no library."""
    working_directory = str(Path.cwd())
    PathFinder.invalidate_caches()
    if working_directory not in sys.path and PathFinder.find_spec(package_name, [working_directory]):
        sys.path.append(working_directory)


def _explain_import_error(error: Exception, package_name: str) -> str:
    """Return what to change, starting with "; ", or an empty string if `error` says it all."""
    missing_name = error.name if isinstance(error, ModuleNotFoundError) else None
    if missing_name == "lightning":
        return f"; {LIGHTNING_PACKAGE_HINT}"
    if missing_name == package_name:
        return "; run the command in the directory of its file, or put that directory on PYTHONPATH"
    local_spec = PathFinder.find_spec(package_name, [str(Path.cwd())])
    imported_spec = getattr(sys.modules.get(package_name), "__spec__", None)
    if local_spec and local_spec.origin and imported_spec and imported_spec.origin != local_spec.origin:
        return f"; rename {local_spec.origin}, because {package_name} is already the name of {imported_spec.origin}"
    return ""


def get_method_name(method_class: type) -> str:
    """Return the registry name of a built-in class, or the `module:Class` path of any other, such as a subclass."""
    import_path = f"{method_class.__module__}:{method_class.__qualname__}"
    return next((name for name, registered_path in METHODS.items() if registered_path == import_path), import_path)
