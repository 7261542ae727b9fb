"""`bench` and `score` construct the same module from a checkpoint."""

from enum import Enum
from pathlib import Path

import pytest
import pytorch_lightning as pl
import torch

from vadbench import AnomalyMethod, FrameDifference
from vadbench.benchmarks.checkpoints import load_method_checkpoint
from vadbench.benchmarks.jobs import Job
from vadbench.datamodules.clip_options import ClipOptions
from vadbench.migrations import FORMAT_VERSION


class Reduction(Enum):
    MEAN = "mean"
    MAX = "max"


class TypedModule(pl.LightningModule):
    def __init__(self, reduction: Reduction = Reduction.MEAN, kernel_size=(3, 3)) -> None:
        super().__init__()
        self.arguments = reduction, kernel_size

    def predict_step(self, batch, batch_idx):
        return batch.frames.flatten(1).mean(dim=1)


class CustomLoader:
    @classmethod
    def load_from_checkpoint(cls, *arguments, **options):
        module = super().load_from_checkpoint(*arguments, **options)
        module.has_used_custom_loader = True
        return module


class PlainModuleWithLoader(CustomLoader, TypedModule):
    pass


class MethodWithLoader(CustomLoader, FrameDifference):
    pass


def save_and_restore(module_class, settings, command):
    """Write a checkpoint with JSON settings, as training does, and return the module that `command` loads."""
    job = Job.from_method(f"{__name__}:{module_class.__name__}", settings)
    path = Path("model.ckpt")
    checkpoint = {
        "pytorch-lightning_version": pl.__version__,
        "state_dict": job.build_module().state_dict(),
        "hyper_parameters": job.settings,
        "vadbench": {"format_version": FORMAT_VERSION, "method": job.method, "batches_done": 0, "draw_seed": 0},
        "AnomalyDataModule": ClipOptions(channels=1).model_dump(mode="json"),
    }
    torch.save(checkpoint, path)
    method = job.load_method(path, AnomalyMethod) if command == "bench" else load_method_checkpoint(path, job.method)[0]
    return getattr(method, "module", method)


@pytest.mark.parametrize("command", ["bench", "score"])
@pytest.mark.parametrize(
    ("settings", "expected_arguments"),
    [({}, (Reduction.MEAN, (3, 3))), ({"reduction": "max", "kernel_size": [1, 5]}, (Reduction.MAX, (1, 5)))],
)
def test_the_constructor_gets_its_declared_types(command, settings, expected_arguments):
    assert save_and_restore(TypedModule, settings, command).arguments == expected_arguments


@pytest.mark.parametrize("command", ["bench", "score"])
@pytest.mark.parametrize("module_class", [PlainModuleWithLoader, MethodWithLoader])
def test_an_override_of_load_from_checkpoint_is_called(command, module_class):
    assert save_and_restore(module_class, {}, command).has_used_custom_loader
