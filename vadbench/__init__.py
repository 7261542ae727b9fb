"""A PyTorch Lightning benchmark suite for video anomaly detection and crowd behavior recognition.

This module is the public API. Each name is imported on first access, so `import vadbench` loads no library.
Laziness uses a module `__getattr__`, because Python 3.12 ignores `__lazy_modules__`.
"""

import importlib
from typing import TYPE_CHECKING

# The module that defines each public name. The imports below repeat this table for type checkers.
EXPORT_MODULES = {
    "AnnealingVRNN": "vadbench.lightning_modules.annealing_vrnn.module",
    "AnomalyDataModule": "vadbench.datamodules.modules",
    "AnomalyMethod": "vadbench.lightning_modules.method",
    "AvenueDataModule": "vadbench.datamodules.named_modules",
    "Camera": "vadbench.benchmarks.camera.camera",
    "CausalCrowd": "vadbench.lightning_modules.crowd.module",
    "Classifier": "vadbench.lightning_modules.classifier",
    "ClipBatch": "vadbench.datamodules.clip_dataset",
    "ClipBatches": "vadbench.lightning_modules.clips",
    "CnnSvm": "vadbench.lightning_modules.crowd.cnn_svm",
    "CodingLength": "vadbench.lightning_modules.coding_length.module",
    "ConvAE": "vadbench.lightning_modules.baselines.conv_ae",
    "CrowdDataModule": "vadbench.datamodules.crowd_module",
    "CrowdForest": "vadbench.lightning_modules.crowd.forest",
    "EmotionLookup": "vadbench.lightning_modules.crowd.counting",
    "EvaluationCallback": "vadbench.lightning_modules.callbacks",
    "FrameDifference": "vadbench.lightning_modules.frame_difference",
    "FrameIndex": "vadbench.lightning_modules.frame_index",
    "FrameIndexClassifier": "vadbench.lightning_modules.frame_index",
    "FutureFramePrediction": "vadbench.lightning_modules.baselines.future_frame_prediction",
    "InputError": "vadbench.errors",
    "InvalidValueError": "vadbench.errors",
    "Lu2013": "vadbench.lightning_modules.sparse_combination.lu",
    "MEDDataModule": "vadbench.datamodules.named_modules",
    "MNAD": "vadbench.lightning_modules.baselines.mnad",
    "MajorityClass": "vadbench.lightning_modules.crowd.counting",
    "ObjectFlowPCA": "vadbench.lightning_modules.baselines.object_flow_pca",
    "SPMLMEGAN": "vadbench.lightning_modules.sp_mlmegan.module",
    "ScenePrior": "vadbench.lightning_modules.scene_prior.module",
    "Scores": "vadbench.lightning_modules.stream",
    "ShanghaiTechDataModule": "vadbench.datamodules.named_modules",
    "SparseCombination": "vadbench.lightning_modules.sparse_combination.module",
    "UCSDDataModule": "vadbench.datamodules.named_modules",
    "evaluate_scores": "vadbench.leaderboard.evaluation.score_arrays",
    "load_results": "vadbench.leaderboard.reports.dataframe",
}

if TYPE_CHECKING:
    from vadbench.benchmarks.camera.camera import Camera as Camera
    from vadbench.datamodules.clip_dataset import ClipBatch as ClipBatch
    from vadbench.datamodules.crowd_module import CrowdDataModule as CrowdDataModule
    from vadbench.datamodules.modules import AnomalyDataModule as AnomalyDataModule
    from vadbench.datamodules.named_modules import AvenueDataModule as AvenueDataModule
    from vadbench.datamodules.named_modules import MEDDataModule as MEDDataModule
    from vadbench.datamodules.named_modules import ShanghaiTechDataModule as ShanghaiTechDataModule
    from vadbench.datamodules.named_modules import UCSDDataModule as UCSDDataModule
    from vadbench.errors import InputError as InputError
    from vadbench.errors import InvalidValueError as InvalidValueError
    from vadbench.leaderboard.evaluation.score_arrays import evaluate_scores as evaluate_scores
    from vadbench.leaderboard.reports.dataframe import load_results as load_results
    from vadbench.lightning_modules.annealing_vrnn.module import AnnealingVRNN as AnnealingVRNN
    from vadbench.lightning_modules.baselines.conv_ae import ConvAE as ConvAE
    from vadbench.lightning_modules.baselines.future_frame_prediction import (
        FutureFramePrediction as FutureFramePrediction,
    )
    from vadbench.lightning_modules.baselines.mnad import MNAD as MNAD
    from vadbench.lightning_modules.baselines.object_flow_pca import ObjectFlowPCA as ObjectFlowPCA
    from vadbench.lightning_modules.callbacks import EvaluationCallback as EvaluationCallback
    from vadbench.lightning_modules.classifier import Classifier as Classifier
    from vadbench.lightning_modules.clips import ClipBatches as ClipBatches
    from vadbench.lightning_modules.coding_length.module import CodingLength as CodingLength
    from vadbench.lightning_modules.crowd.cnn_svm import CnnSvm as CnnSvm
    from vadbench.lightning_modules.crowd.counting import EmotionLookup as EmotionLookup
    from vadbench.lightning_modules.crowd.counting import MajorityClass as MajorityClass
    from vadbench.lightning_modules.crowd.forest import CrowdForest as CrowdForest
    from vadbench.lightning_modules.crowd.module import CausalCrowd as CausalCrowd
    from vadbench.lightning_modules.frame_difference import FrameDifference as FrameDifference
    from vadbench.lightning_modules.frame_index import FrameIndex as FrameIndex
    from vadbench.lightning_modules.frame_index import FrameIndexClassifier as FrameIndexClassifier
    from vadbench.lightning_modules.method import AnomalyMethod as AnomalyMethod
    from vadbench.lightning_modules.scene_prior.module import ScenePrior as ScenePrior
    from vadbench.lightning_modules.sp_mlmegan.module import SPMLMEGAN as SPMLMEGAN
    from vadbench.lightning_modules.sparse_combination.lu import Lu2013 as Lu2013
    from vadbench.lightning_modules.sparse_combination.module import SparseCombination as SparseCombination
    from vadbench.lightning_modules.stream import Scores as Scores

    __version__: str
else:  # hidden from type checkers, which would otherwise accept any misspelled name
    __all__ = sorted(EXPORT_MODULES)

    def __getattr__(name: str) -> object:
        if name == "__version__":
            value = importlib.import_module("vadbench.version").read_version()
        elif name in EXPORT_MODULES:
            value = getattr(importlib.import_module(EXPORT_MODULES[name]), name)
        else:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = value
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *EXPORT_MODULES, "__version__"})
