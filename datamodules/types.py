"""The video and batch types: the only part of this package that a method may import."""

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from torch.utils.data import DataLoader, Dataset
from vadbench.datamodules.memory_map import BoundedMemoryMap, reduce_to_file_reference

type Task = Literal["anomaly", "classification"]
type Frame = NDArray[np.uint8]  # [height, width, 1 (gray) or 3 (RGB)]
type Frames = NDArray[np.uint8]  # [time, height, width, channels]
type Boxes = NDArray[np.float32]  # [boxes, 5]: left, top, right and bottom in source pixels, and a score
type Classes = NDArray[np.int64]  # [time]: an index into BEHAVIOURS or EMOTIONS, or UNLABELED

BEHAVIOURS = ("panic", "fight", "congestion", "obstacle", "neutral")
EMOTIONS = ("angry", "happy", "excited", "scared", "sad", "neutral")
UNLABELED = -1


class CachedArray(NamedTuple):
    """An array that a method derived from a video, such as detections or optical flow."""

    values: NDArray[Any]
    seconds: float  # the duration of the original computation


# Takes a JSON-serializable key, and a function that computes the array on a cache miss.
type FeatureStore = Callable[[Any, Callable[[], NDArray[Any]]], CachedArray]


def compute_uncached(key: Any, compute: Callable[[], NDArray[Any]]) -> CachedArray:
    """The `FeatureStore` of a video without a cache: ignore `key` and call `compute`."""
    return CachedArray(values=compute(), seconds=0.0)


class Video:
    """A decoded video without labels, and the batch type of `test_step` and `predict_step`.

    It is not a dataclass, because Lightning would traverse a dataclass and move its fields to the device.

    Args:
        name: The video's name in its dataset split.
        frames: Shape [time, height, width, channels]. Usually a read-only memory map of the frame cache.
        fps: The frame rate, in frames per second.
        feature_cache: Stores arrays that methods derive from this video.
        boxes: Imported detections for each frame, if there are any.
    """

    def __init__(
        self,
        name: str,
        frames: Frames,
        fps: float,
        feature_cache: FeatureStore = compute_uncached,
        boxes: Sequence[Boxes] | None = None,
    ) -> None:
        self.name = name
        self.frames = frames
        self.fps = fps
        self.feature_cache = feature_cache
        self.boxes = boxes

    def __len__(self) -> int:
        return len(self.frames)

    def __getstate__(self) -> dict[str, Any]:
        """Pickle memory-mapped frames as a reference to their file, even if they are a plain slice of the map."""
        is_mapped = reduce_to_file_reference(self.frames) is not None
        return vars(self) | {"frames": self.frames.view(BoundedMemoryMap) if is_mapped else self.frames}


class CrowdVideo:
    """A video that is decoded sequentially on each use, because MED's decoded frames would take 54 GB.

    Args:
        name: The video's name in its dataset.
        read: Returns an iterator over the frames, from the first.
        fps: The frame rate, in frames per second.
        feature_cache: Stores arrays that methods derive from this video.
        boxes: Imported detections for each frame, if there are any.
        emotions: Indices into `EMOTIONS`, shape [time]. A test video has them only under the `paper` protocol.
        behaviors: Indices into `BEHAVIOURS`, shape [time]. None for a test video.
    """

    def __init__(
        self,
        name: str,
        read: Callable[[], Iterator[Frame]],
        fps: float,
        feature_cache: FeatureStore = compute_uncached,
        boxes: Sequence[Boxes] | None = None,
        emotions: Classes | None = None,
        behaviors: Classes | None = None,
    ) -> None:
        self.name = name
        self.read = read
        self.fps = fps
        self.feature_cache = feature_cache
        self.boxes = boxes
        self.emotions = emotions
        self.behaviors = behaviors


class Batches(Protocol):
    """The ready batches of an epoch, indexed by step. Indexing is deterministic, so a run can be resumed.

    An optional `set_epoch(epoch)` method lets later epochs have other batches.
    """

    def __len__(self) -> int: ...

    def __getitem__(self, step: int, /) -> Any: ...


type TrainingBatches = Batches | Dataset[Any] | DataLoader[Any]


@runtime_checkable
class BatchProvider(Protocol):
    """The interface through which a DataModule gets batches from a method."""

    task: Task
    draw_seed: int

    @property
    def has_validation_step(self) -> bool: ...

    def training_batches(self, videos: Sequence[Any]) -> TrainingBatches | None: ...
