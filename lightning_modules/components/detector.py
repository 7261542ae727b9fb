"""An object detector from the Hugging Face hub or a directory."""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field

from vadbench.datamodules.types import Boxes, CachedArray, FeatureStore, Frame
from vadbench.errors import InvalidValueError
from vadbench.lightning_modules.execution import get_device_key
from vadbench.lightning_modules.file_identity import get_file_identity

MIN_CONFIDENCE = 0.1  # of a cached box, so that one pass serves any higher threshold
DETR = "facebook/detr-resnet-50"
DETR_REVISION = "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b"
# Detections take minutes to hours, so their key has this number in place of a code digest. Increment it with any
# change of the boxes that `detect` returns, which includes a change of MIN_CONFIDENCE or DETR_REVISION.
DETECTIONS_VERSION = 1
Confidence = Annotated[float, Field(ge=MIN_CONFIDENCE, le=1)]
DetectorHeight = Annotated[int, Field(ge=32, le=2160)]
_LOAD_LOCK = threading.Lock()


@dataclass(frozen=True)
class Detector:
    """A pretrained object detector. Its weights are loaded on first use, once for each process and device.

    Attributes:
        name: A directory, or a hub model as NAME or NAME@REVISION.
        height: The height in pixels that frames are resized to.
        class_name: The lowercase name of the only class to keep, or None for all classes.
    """

    name: str
    height: int
    class_name: str | None = None

    def require_extra(self) -> None:
        """Raise an `InvalidValueError` if the packages of the `detector` extra are not installed."""
        if missing_packages := [package for package in ("transformers", "timm") if find_spec(package) is None]:
            raise InvalidValueError(
                f"a detector needs {' and '.join(missing_packages)}: run pip install '.[detector]' in a checkout of "
                "vadbench, or use imported boxes, or for an anomaly method set boxes to motion"
            )

    def detect(self, frame: Frame, device: torch.device) -> Boxes:
        """Return a frame's boxes in source pixels. Batching and autocast would change them and are not used."""
        processor, model = self._get_model(device)
        image = torch.tensor(frame).permute(2, 0, 1).expand(3, -1, -1)
        size = self._compute_input_size(frame, model.config)
        with torch.inference_mode(), torch.autocast(device.type, enabled=False):
            inputs = processor(image, size=size, input_data_format="channels_first", return_tensors="pt")
            output = model(pixel_values=inputs["pixel_values"].to(device, memory_format=torch.channels_last))
            (detections,) = processor.post_process_object_detection(output, MIN_CONFIDENCE, [frame.shape[:2]])
        boxes = np.asarray(torch.column_stack([detections["boxes"], detections["scores"]]).cpu(), np.float32)
        if self.class_name is None:
            return boxes
        class_ids = [class_id for class_id, name in model.config.id2label.items() if name.lower() == self.class_name]
        if not class_ids:
            raise InvalidValueError(f"the detector {self.name!r} has no class named {self.class_name!r}")
        return boxes[np.isin(detections["labels"].cpu(), class_ids)]

    def detect_cached(
        self, feature_cache: FeatureStore, frame_index: int, frame: Frame, device: torch.device
    ) -> CachedArray:
        """Return one frame's boxes through the cache. An entry for each frame lets an interrupted pass resume."""
        self._get_model(device)  # the entry's computation time must not include loading
        return feature_cache([*self.key, get_device_key(device), frame_index], lambda: self.detect(frame, device))

    @property
    def key(self) -> list[Any]:
        """The cache key of everything that the boxes depend on, other than the frame and the device."""
        # The name of the default model implies its pinned revision.
        is_default_model = self.name == DETR and self.weights_identity == DETR_REVISION
        identity = "" if is_default_model else self.weights_identity
        class_names = [self.class_name] if self.class_name else []
        return ["detections", DETECTIONS_VERSION, self.name, identity, self.height, *class_names]

    @cached_property
    def weights_identity(self) -> str:
        """The sizes and modification times of a directory's files, or the commit of a hub model."""
        if identity := get_file_identity(self.name):
            return identity
        if self.name == DETR:
            return DETR_REVISION
        self.require_extra()
        return _resolve_hub_commit(self.name)

    def _get_model(self, device: torch.device) -> tuple[Any, Any]:
        self.require_extra()
        with _LOAD_LOCK:
            return _load_model(self.name, self.weights_identity, device)

    def _compute_input_size(self, frame: Frame, config: Any) -> dict[str, int]:
        """Scale to `height`, and round up to the stride of a model with a feature pyramid, such as RT-DETR."""
        stride = max(getattr(config, "feat_strides", [1]))
        width = max(round(frame.shape[1] * self.height / frame.shape[0]), 1)
        return {"height": math.ceil(self.height / stride) * stride, "width": math.ceil(width / stride) * stride}


@cache
def _resolve_hub_commit(name: str) -> str:
    """Return the commit of a hub model, once for each process. Offline, it is the commit that was downloaded last."""
    from transformers.utils import cached_file

    repository, _, revision = name.partition("@")
    with _convert_load_errors(name):
        config_path = cached_file(repository, "config.json", revision=revision or None)
    return Path(str(config_path)).parent.name  # the hub's cache stores snapshots/COMMIT/FILE


@cache
def _load_model(name: str, weights_identity: str, device: torch.device) -> tuple[Any, Any]:
    """Return the image processor and the model."""
    from transformers import AutoImageProcessor, AutoModelForObjectDetection, logging

    if get_file_identity(name):
        location = str(Path(name).expanduser())
        revision = "main"
    else:
        location = name.partition("@")[0]
        revision = weights_identity
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()  # its report lists harmless unused weights; missing ones are rejected below
    try:
        # Loading consumes random numbers, and a run's random state must not depend on whether the model is cached.
        with _convert_load_errors(name), torch.inference_mode(False), torch.random.fork_rng([]):
            loaded: Any = AutoModelForObjectDetection.from_pretrained(
                location, revision=revision, output_loading_info=True
            )
            model, loading_report = loaded
            if loading_report["missing_keys"]:
                raise InvalidValueError(f"it has no weights for {min(loading_report['missing_keys'])}")
            processor = AutoImageProcessor.from_pretrained(location, revision=revision)
            return processor, model.to(device, memory_format=torch.channels_last).eval()
    finally:
        logging.set_verbosity(verbosity)


@contextmanager
def _convert_load_errors(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the hub, the file formats and each architecture raise their own types
        first_line = str(error).strip().partition("\n")[0]
        raise InvalidValueError(
            f"the detector {name!r} cannot be loaded: {first_line}\n"
            "Name an object detector on the Hugging Face hub, or download one with "
            "`hf download NAME --local-dir DIRECTORY` and name that directory."
        ) from error
