"""The base class of anomaly methods and classifiers: execution and checkpoints."""

import io
from abc import ABC
from collections.abc import Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import torch
from pytorch_lightning import Callback
from pytorch_lightning.core import saving
from pytorch_lightning.utilities.model_helpers import _restricted_classmethod

from vadbench.datamodules.types import Boxes, Task
from vadbench.lightning_modules.callbacks import EvaluationCallback
from vadbench.lightning_modules.execution import Execution, create_optimized_execution, select_device
from vadbench.lightning_modules.migrations import (
    get_format_version,
    migrate_checkpoint,
    reject_renamed_hyperparameters,
    validate_added_hyperparameters,
)
from vadbench.lightning_modules.recipe import RecipeModule
from vadbench.lightning_modules.registry import get_method_name
from vadbench.migrations import FORMAT_VERSION


class Detections(NamedTuple):
    """The bounding boxes of a video, computed or imported before it is streamed.

    Attributes:
        boxes: A [box, 5] array for each frame, or None if the method needs no boxes.
        seconds: The time that the detector took, which is added to every speed measurement.
    """

    boxes: Sequence[Boxes] | None = None
    seconds: float = 0.0


class Method(RecipeModule, ABC):
    """The common base of `AnomalyMethod` and `Classifier`.

    A subclass declares its settings as typed constructor arguments and calls `save_hyperparameters()`.

    Attributes:
        task: The task of the datasets that the method runs on.
        frames_per_batch: The number of frames or crops in a training batch, used to report throughput.
        scoring_settings: The constructor arguments that do not affect training. Runs that differ only in these
            reuse one checkpoint.
        uses_gpu: If False, the commands keep the method on the CPU, where videos are scored in parallel.
    """

    if TYPE_CHECKING:
        hparams: Any  # Lightning's own annotation forbids attribute access

    task: Task
    frames_per_batch: int = 0
    scoring_settings: ClassVar[tuple[str, ...]] = ()
    uses_gpu: ClassVar[bool] = True

    def __init__(self) -> None:
        super().__init__()
        self._execution: Execution | None = None

    @classmethod
    def select_device(cls) -> torch.device:
        """Return the device on which the commands run this method."""
        return select_device() if cls.uses_gpu else torch.device("cpu")

    def list_pretrained_identities(self) -> list[str]:
        """Return an identity, such as a hub commit, for each pretrained model that a setting names.

        They belong to a run's identity, so a run is outdated when one of these models changes.
        """
        return []

    @property
    def execution(self) -> Execution:
        """The execution options. Unless they are assigned, they are optimized for the method's current device."""
        return self._execution or self.create_optimized_execution()

    @execution.setter
    def execution(self, execution: Execution | None) -> None:
        self._execution = execution

    def create_optimized_execution(self) -> Execution:
        """Return the fastest execution options for the current device."""
        return create_optimized_execution(self.device)

    def autocast(self) -> torch.autocast:
        """Return the mixed-precision context for the network. Compute errors and scores outside it.

        In a step of a Trainer with mixed precision, that precision applies instead of `execution.bfloat16`.
        """
        if torch.is_autocast_enabled(self.device.type):
            return torch.autocast(self.device.type, torch.get_autocast_dtype(self.device.type))
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.execution.bfloat16)

    def _apply_memory_format(self) -> None:
        # Module.to(memory_format=...) fails on any 5-dimensional tensor, and under Trainer.predict it
        # would turn the weights into inference tensors that can no longer be trained.
        with torch.inference_mode(False):
            for weight in self.parameters():
                if weight.ndim == 4:
                    weight.data = weight.data.to(memory_format=self.execution.memory_format)

    def configure_callbacks(self) -> Sequence[Callback] | Callback:
        return [EvaluationCallback()]

    def on_fit_start(self) -> None:
        super().on_fit_start()
        self._apply_memory_format()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint["vadbench"] = {
            "format_version": FORMAT_VERSION,
            "method": get_method_name(type(self)),
            "batches_done": self.consumed_batch_count,
            "draw_seed": self.draw_seed,
        }

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if get_format_version(checkpoint) < FORMAT_VERSION:  # a Trainer's `ckpt_path` bypasses load_from_checkpoint
            checkpoint.update(migrate_checkpoint(checkpoint, type(self)))
        validate_added_hyperparameters(checkpoint, self.hparams)
        super().on_load_checkpoint(checkpoint)
        self.consumed_batch_count = checkpoint["vadbench"]["batches_done"]
        self.draw_seed = checkpoint["vadbench"]["draw_seed"]

    @_restricted_classmethod
    def load_from_checkpoint(
        cls,
        checkpoint_path: str | Path | IO[Any],
        map_location: Any = None,
        hparams_file: str | Path | None = None,
        strict: bool | None = None,
        weights_only: bool | None = None,
        **kwargs: Any,
    ) -> Self:
        """Load a checkpoint of any released format. The arguments are those of `LightningModule`'s method.

        An older format is migrated here, because `on_load_checkpoint` runs after the constructor.

        Raises:
            InvalidValueError: The format is unknown, or `kwargs` or `hparams_file` has a hyperparameter name that
                was renamed. Lightning would ignore that name and silently use the stored or default value.
        """
        reject_renamed_hyperparameters(cls, [*kwargs, *_list_hyperparameter_names(hparams_file)])
        is_path = isinstance(checkpoint_path, str | Path)
        start_offset = 0 if isinstance(checkpoint_path, str | Path) else checkpoint_path.tell()
        checkpoint = saving.pl_load(checkpoint_path, map_location or saving._default_map_location, weights_only)
        if get_format_version(checkpoint, str(checkpoint_path) if is_path else "the file") < FORMAT_VERSION:
            checkpoint_path = io.BytesIO()
            torch.save(migrate_checkpoint(checkpoint, cls), checkpoint_path)
            start_offset = 0
            map_location = None  # already applied
        del checkpoint  # Lightning loads its own copy
        if not isinstance(checkpoint_path, str | Path):
            checkpoint_path.seek(start_offset)
        return super().load_from_checkpoint(checkpoint_path, map_location, hparams_file, strict, weights_only, **kwargs)


def _list_hyperparameter_names(hparams_file: str | Path | None) -> list[str]:
    """Return the keys of an `hparams_file`. Lightning reports an unsupported file extension itself."""
    if hparams_file is None:
        return []
    match Path(hparams_file).suffix.lower():
        case ".csv":
            return list(saving.load_hparams_from_tags_csv(hparams_file))
        case ".yaml" | ".yml":
            return list(saving.load_hparams_from_yaml(hparams_file))
    return []
