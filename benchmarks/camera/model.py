"""A method's checkpoint, extended with what `fit` learned about the camera."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt, ValidationError

from vadbench.benchmarks.camera.events import AlarmParameters
from vadbench.benchmarks.camera.preprocessing import FramePreprocessor
from vadbench.benchmarks.checkpoints import is_valid_checkpoint, load_method_checkpoint, save_checkpoint
from vadbench.datamodules.video.reader import DEFAULT_FPS
from vadbench.errors import InputError
from vadbench.lightning_modules.method import AnomalyMethod

CAMERA_KEY = "camera"


class CameraCalibration(BaseModel):
    """The size, frame rate and alarm parameters of the training video. The aliases are the keys in a checkpoint."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    format_version: Literal[1] = 1
    source_size: tuple[PositiveInt, PositiveInt] = Field(validation_alias="source", serialization_alias="source")
    fps: PositiveFloat
    alarm: AlarmParameters
    threshold_description: str = Field(validation_alias="basis", serialization_alias="basis")


@dataclass(frozen=True)
class CameraModel:
    """A method with its preprocessor and calibration. A benchmark run's model has neither."""

    method: AnomalyMethod
    preprocessor: FramePreprocessor | None = None
    calibration: CameraCalibration | None = None

    @property
    def fps(self) -> float:
        """The frame rate to assume for a video that does not state one."""
        return self.calibration.fps if self.calibration else DEFAULT_FPS

    @staticmethod
    def load(path: Path, method_name: str | None = None) -> "CameraModel":
        """Load a checkpoint. `method_name` is required for a class that is not in the registry."""
        method, checkpoint = load_method_checkpoint(path, method_name)
        if not isinstance(method, AnomalyMethod):
            raise InputError(f"{path} holds a classifier, not an anomaly method")
        return CameraModel.from_checkpoint(method, checkpoint, path)

    @staticmethod
    def from_checkpoint(method: AnomalyMethod, checkpoint: dict[str, Any], path: Path) -> "CameraModel":
        """Create the model from a loaded `checkpoint`. `path` is used in error messages."""
        if method.imports_boxes:
            raise InputError(f"{path} was trained on imported boxes, so it cannot score other videos")
        if CAMERA_KEY not in checkpoint:
            return CameraModel(method)
        camera_fields = checkpoint[CAMERA_KEY]
        try:
            calibration = CameraCalibration.model_validate(camera_fields)
        except ValidationError as error:
            raise InputError(f"{path} needs a newer vadbench") from error
        background = camera_fields["background"].numpy()
        ignore_mask = camera_fields["hidden"].numpy()
        preprocessor = FramePreprocessor(
            size=background.shape[1::-1],
            use_gray=camera_fields["grey"],
            ignore_mask=ignore_mask if ignore_mask.any() else None,
            background=background,
            intensity_range=camera_fields.get("intensity_range"),
        )
        return CameraModel(method, preprocessor, calibration)

    def save(self, method_checkpoint: Path, path: Path) -> None:
        """Write the contents of `method_checkpoint` and the camera fields to `path`, atomically."""
        assert self.preprocessor is not None
        assert self.calibration is not None
        ignore_mask = self.preprocessor.ignore_mask
        if ignore_mask is None:
            ignore_mask = np.zeros(self.preprocessor.size[::-1], bool)
        camera_fields = self.calibration.model_dump() | {
            "grey": self.preprocessor.use_gray,
            "background": torch.tensor(self.preprocessor.background),
            "hidden": torch.as_tensor(ignore_mask),
            "intensity_range": self.preprocessor.intensity_range,
        }
        checkpoint = torch.load(method_checkpoint, map_location="cpu", weights_only=True)
        save_checkpoint(checkpoint | {CAMERA_KEY: camera_fields}, path)


def is_camera_model(path: Path) -> bool:
    """Return True if the file is an undamaged checkpoint that `fit` wrote."""
    if not is_valid_checkpoint(path):
        return False
    checkpoint = torch.load(path, map_location="meta", weights_only=True)
    return isinstance(checkpoint, dict) and "vadbench" in checkpoint and CAMERA_KEY in checkpoint
