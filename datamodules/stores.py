"""The lazily loaded files of a dataset, which all copies of its DataModule share."""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

from vadbench.datamodules.cache import CachedVideo, find_replaced_frames, load_video, validate_free_space
from vadbench.datamodules.clip_cache import load_resized_video
from vadbench.datamodules.datasets.base import AnomalyDatasetSpec
from vadbench.datamodules.datasets.crowd_splits import CrowdManifest
from vadbench.datamodules.datasets.manifest import DatasetManifest
from vadbench.datamodules.datasets.med import Med
from vadbench.datamodules.formats import mot
from vadbench.datamodules.jpeg_cache import JpegSource
from vadbench.datamodules.scenes import get_scene, select_scene
from vadbench.datamodules.types import Boxes, Frame, Video
from vadbench.datamodules.video.sources import ImageSequenceSource, VideoSource
from vadbench.errors import InputError
from vadbench.filesystem import get_cache_directory, get_data_directory
from vadbench.progress import track_progress

type BoxesByVideo = dict[str, list[Boxes]]


def read_imported_boxes(manifest: DatasetManifest, boxes_path: Path) -> tuple[BoxesByVideo, BoxesByVideo]:
    """Return the boxes of the training videos and of the test videos, in the pixels of the cached frames."""
    train_lengths = {video.name: video.length for video in manifest.train.videos}
    test_lengths = {video.name: video.length for video in manifest.test.videos}
    boxes_directory = mot.find_boxes_directory(manifest.name, boxes_path)
    train_boxes, test_boxes = mot.read_splits(boxes_directory, train_lengths, test_lengths)
    for split, boxes in ((manifest.train, train_boxes), (manifest.test, test_boxes)):
        for source in split.videos:
            if isinstance(source, JpegSource):
                boxes[source.name] = source.scale_boxes(boxes[source.name])
    return train_boxes, test_boxes


class DatasetStore:
    """The location of a dataset, and its open frame cache entries. The arguments are those of the DataModule."""

    def __init__(
        self, data: str | Path | None, cache: str | Path | None, allow_partial: bool, boxes: str | Path | None
    ) -> None:
        self.data_directory = get_data_directory(data)
        self.cache_directory = get_cache_directory(cache)
        self.allow_partial = allow_partial
        self.boxes_path = None if boxes is None else Path(boxes)

    def __getstate__(self) -> dict[str, Any]:
        """Omit the cache entries, which the receiving process opens and verifies itself."""
        return {name: value for name, value in vars(self).items() if name not in ("cached", "_resized_videos")}

    @cached_property
    def _resized_videos(self) -> dict[tuple[Any, ...], Video]:
        return {}

    def load_resized_videos(
        self,
        sources: Sequence[tuple[VideoSource, Callable[[], Iterable[Frame]]]],
        image_size: tuple[int, int],
        is_gray: bool,
    ) -> list[Video]:
        """Return videos at `image_size` (height, width). Each source comes with a function that reads its frames."""
        sources_by_key = {(source.files, image_size, is_gray): (source, read) for source, read in sources}
        if missing_keys := [key for key in sources_by_key if key not in self._resized_videos]:
            for key in track_progress(missing_keys, f"Caching frames at {image_size[0]}x{image_size[1]}", "videos"):
                source, read = sources_by_key[key]
                self._resized_videos[key] = load_resized_video(source, read, image_size, is_gray, self.cache_directory)
        return [self._resized_videos[source.files, image_size, is_gray] for source, _ in sources]


class AnomalyStore(DatasetStore):
    """The manifest, imported boxes and decoded frames of an anomaly dataset."""

    def __init__(
        self,
        spec: AnomalyDatasetSpec,
        data: str | Path | None,
        cache: str | Path | None,
        label_set: str | None,
        allow_partial: bool,
        boxes: str | Path | None,
    ) -> None:
        super().__init__(data, cache, allow_partial, boxes)
        self.spec = spec
        self.label_set = label_set
        self.scene: str | None = None  # None for all scenes

    def with_scene(self, scene: str) -> Self:
        """Return a store of one scene, which shares the cache entries that this one has already opened."""
        store = copy.copy(self)
        store.scene = scene
        store.manifest = select_scene(self.manifest, scene)
        vars(store).pop("boxes", None)
        if "cached" in vars(self):
            store.cached = [entry for entry in self.cached if get_scene(self.spec.name, entry.video.name) == scene]
        return store

    @cached_property
    def manifest(self) -> DatasetManifest:
        manifest = self.spec.find(self.data_directory, self.cache_directory, self.label_set)
        manifest.validate_completeness(allow_partial=self.allow_partial)  # before anything is decoded
        if self.scene is not None:
            manifest = select_scene(manifest, self.scene)
        validate_free_space(manifest.train.videos + manifest.test.videos, self.cache_directory)
        manifest.exclude_damaged_videos(self._find_replaced_frames)
        if self.scene is None or manifest.missing:  # a scene need not have test videos
            manifest.validate_completeness(allow_partial=self.allow_partial)
        return manifest

    @cached_property
    def boxes(self) -> tuple[BoxesByVideo, BoxesByVideo]:
        """The imported boxes of the training videos and of the test videos."""
        manifest = self.manifest
        return ({}, {}) if self.boxes_path is None else read_imported_boxes(manifest, self.boxes_path)

    @cached_property
    def cached(self) -> list[CachedVideo]:
        """The training videos, then the test videos."""
        splits = zip((self.manifest.train, self.manifest.test), self.boxes, strict=True)
        sources = [(source, boxes.get(source.name)) for split, boxes in splits for source in split.videos]
        entries = []
        for source, boxes in track_progress(sources, f"Loading {self.manifest.name}", "videos"):
            entry = load_video(source, self.cache_directory)
            entry.video.boxes = boxes
            entries.append(entry)
        return entries

    def resize_videos(self, videos: Sequence[Video], image_size: tuple[int, int], is_gray: bool) -> list[Video]:
        """Return videos of `cached` at `image_size` (height, width), resized from their cached frames.

        Videos that are cached as JPEG are returned unchanged, because a raw copy at any usual size is too large.
        """
        all_sources = self.manifest.train.videos + self.manifest.test.videos
        if isinstance(all_sources[0], JpegSource):
            return list(videos)
        sources = {entry.video: source for entry, source in zip(self.cached, all_sources, strict=True)}
        readers = [(sources[video], partial(map, video.frames.__getitem__, range(len(video)))) for video in videos]
        return self.load_resized_videos(readers, image_size, is_gray)

    def _find_replaced_frames(self, source: VideoSource) -> list[str]:
        """Only image sequences have replaced frames, so video files are not decoded until they are used."""
        original = source.original if isinstance(source, JpegSource) else source
        return find_replaced_frames(source, self.cache_directory) if isinstance(original, ImageSequenceSource) else []


class CrowdStore(DatasetStore):
    """The manifest and imported boxes of a crowd dataset."""

    def __init__(
        self,
        spec: Med,
        data: str | Path | None,
        cache: str | Path | None,
        allow_partial: bool,
        boxes: str | Path | None,
    ) -> None:
        super().__init__(data, cache, allow_partial, boxes)
        self.spec = spec

    @cached_property
    def manifest(self) -> CrowdManifest:
        manifest = self.spec.find(self.data_directory, self.cache_directory)
        manifest.validate_completeness(allow_partial=self.allow_partial)
        return manifest

    @cached_property
    def sources(self) -> Mapping[str, VideoSource]:
        return {source.name: source for source in self.manifest.split.videos}

    @cached_property
    def boxes_directory(self) -> Path | None:
        manifest = self.manifest
        return mot.find_boxes_directory(manifest.name, self.boxes_path) if self.boxes_path else manifest.detections

    @cached_property
    def boxes(self) -> BoxesByVideo:
        boxes = mot.read_boxes_directory(self.boxes_directory, self.manifest.lengths) if self.boxes_directory else {}
        if 2 * len(mot.find_truncated_detections(boxes)) > len(boxes):
            raise InputError(
                f"the boxes in {self.boxes_directory} end early in most videos: they are for another frame rate"
            )
        return boxes
