"""The samples and batches of the standard clip loader."""

import mmap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset, get_worker_info

from vadbench.datamodules.clip_transforms import ClipTransform
from vadbench.datamodules.memory_map import BoundedMemoryMap
from vadbench.datamodules.types import UNLABELED, Classes, Frame, Frames, Video
from vadbench.datamodules.video.frames import ArrayFrame

type ClipAnnotation = tuple[int, int, int | None]  # the video index, the frame index and the label


class ClipBatch(NamedTuple):
    """A batch of clips of consecutive frames.

    Attributes:
        frames: float32 in 0..1, shape [batch, time, channels, height, width].
        video_index: int64 [batch], an index into the DataModule's `train_videos`, `val_videos` or `test_videos`.
        frame_index: int64 [batch], the index of each clip's last frame in its video.
        labels: int64 [batch], the behavior class of each clip's last frame in the training and validation batches
            of a crowd dataset. None in all other batches.
    """

    frames: Tensor
    video_index: Tensor
    frame_index: Tensor
    labels: Tensor | None = None


class Clip(NamedTuple):
    """One sample of a `ClipBatch`, whose `frames` are still uint8 [time, height, width, channels]."""

    frames: Frames
    video_index: int
    frame_index: int
    label: int | None


class ClipDataset(Dataset[Clip]):
    """The clips that end at each frame from index `clip_length - 1`, in video order.

    A shorter video gives one clip, which is padded at its start with copies of the first frame.

    Args:
        videos: The videos. The dataset's memory does not depend on their lengths unless it has `labels`.
        clip_length: The number of frames in a clip.
        labels: The class of each frame of each video. A clip whose last frame is `UNLABELED` is not a sample.
        pad_start: Also give a padded clip for each frame before index `clip_length - 1`.
    """

    def __init__(
        self,
        videos: Sequence[Video],
        clip_length: int,
        labels: Sequence[Classes] | None = None,
        *,
        pad_start: bool = False,
    ) -> None:
        self.videos = list(videos)
        self.clip_length = clip_length
        self.labels = labels
        self._frame_indices: list[Sequence[int]] = [
            range(0 if pad_start else max(min(clip_length, len(video)) - 1, 0), len(video)) for video in videos
        ]
        if labels is not None:
            self._frame_indices = [
                [frame_index for frame_index in frame_indices if video_labels[frame_index] != UNLABELED]
                for frame_indices, video_labels in zip(self._frame_indices, labels, strict=True)
            ]
        self._start_indices = np.cumsum([0, *map(len, self._frame_indices)])

    def __len__(self) -> int:
        return int(self._start_indices[-1])

    def __getitem__(self, index: int) -> Clip:
        index = range(len(self))[index]  # resolves a negative index, and raises IndexError
        video_index = int(self._start_indices.searchsorted(index, side="right")) - 1
        frame_index = self._frame_indices[video_index][index - int(self._start_indices[video_index])]
        start_index = frame_index + 1 - self.clip_length
        rows = (
            slice(start_index, frame_index + 1) if start_index >= 0 else np.arange(start_index, frame_index + 1).clip(0)
        )
        label = None if self.labels is None else int(self.labels[video_index][frame_index])
        return Clip(self.videos[video_index].frames[rows], video_index, frame_index, label)


@dataclass(frozen=True)
class ClipCollator:
    """The `collate_fn` of a `ClipDataset`. It converts each clip directly into the batch's tensor.

    Attributes:
        image_size: The height and width of the frames, or None for the videos' own.
        channels: 1 for grayscale or 3 for RGB, or None for the videos' own.
        transform: Applied to each converted clip, float32 [time, channels, height, width].
    """

    image_size: tuple[int, int] | None = None
    channels: int | None = None
    transform: ClipTransform | None = None

    def __call__(self, clips: Sequence[Clip]) -> ClipBatch:
        arrays = [_prepare_frames(clip.frames, self.image_size, self.channels) for clip in clips]
        annotations = [(clip.video_index, clip.frame_index, clip.label) for clip in clips]
        if self.transform is None and get_worker_info() is not None:
            for clip in clips:
                clip.frames.reshape(-1)[:: mmap.PAGESIZE].max()  # loads its pages from the disk
            return cast(ClipBatch, _DeferredBatch(arrays, annotations))
        batch = _build_batch(arrays, annotations)
        if self.transform is None:
            return batch
        return batch._replace(frames=torch.stack([self.transform(clip_frames) for clip_frames in batch.frames]))


def convert_frames(frames: Frames | Tensor, image_size: tuple[int, int] | None, channels: int | None) -> Tensor:
    """Convert frames to a model's input, with the same values as the clip loader.

    Args:
        frames: uint8 [time, height, width, 1 (gray) or 3 (RGB)].
        image_size: The output height and width, or None for the input's. Frames are resized by area averaging.
        channels: 1 for grayscale or 3 for RGB, or None for the input's channel count.

    Returns:
        float32 in 0..1, shape [time, channels, height, width]. It is on the device of `frames`.
    """
    array = frames.cpu().numpy() if isinstance(frames, Tensor) else frames
    converted_frames = _scale_clips([_prepare_frames(array, image_size, channels)])[0]
    return converted_frames.to(frames.device) if isinstance(frames, Tensor) else converted_frames


def resize_frame(frame: Frame, image_size: tuple[int, int], is_gray: bool) -> Frame:
    """Return `frame` at `image_size` (height, width), with one channel if `is_gray` or if it has only one."""
    return ArrayFrame(frame, 0).to_array((image_size[1], image_size[0]), is_gray or frame.shape[2] == 1)


def _prepare_frames(frames: Frames, image_size: tuple[int, int] | None, channels: int | None) -> Frames:
    """Return uint8 [time, channels, height, width]. It is a view of `frames` unless they must be converted."""
    frames = np.asarray(frames)
    frame_count, height, width, source_channels = frames.shape
    image_size, channels = image_size or (height, width), channels or source_channels
    if not frame_count:
        return np.empty((0, channels, *image_size), np.uint8)
    if tuple(image_size) != (height, width) or channels < source_channels:
        frames = np.stack([resize_frame(frame, image_size, channels == 1) for frame in frames])
    return np.broadcast_to(frames.transpose(0, 3, 1, 2), (frame_count, channels, *image_size))


def _scale_clips(clips: Sequence[Frames]) -> Tensor:
    """Scale uint8 clips of one shape to 0..1, and return them as one contiguous float32 tensor."""
    batch = np.empty((len(clips), *clips[0].shape), np.float32)  # unlike torch, NumPy requests huge pages
    for clip, output in zip(clips, batch, strict=True):
        np.divide(np.asarray(clip), np.float32(255), out=output)
    return torch.from_numpy(batch)


def _build_batch(clips: Sequence[Frames], annotations: Sequence[ClipAnnotation]) -> ClipBatch:
    video_indices, frame_indices, labels = zip(*annotations, strict=True)
    label_tensor = None if labels[0] is None else torch.tensor(labels)
    return ClipBatch(_scale_clips(clips), torch.tensor(video_indices), torch.tensor(frame_indices), label_tensor)


@dataclass(frozen=True)
class _DeferredBatch:
    """A worker's uint8 clips, which become a `ClipBatch` when the main process unpickles them.

    Sending float32 frames through shared memory costs ten times as much as scaling them. Clips of the frame cache are
    sent as references to its files, and are not copied at all.
    """

    clips: Sequence[Frames]
    annotations: Sequence[ClipAnnotation]

    def __reduce__(self) -> tuple[Any, ...]:
        return _build_batch, ([clip.view(BoundedMemoryMap) for clip in self.clips], self.annotations)
