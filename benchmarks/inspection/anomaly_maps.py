"""Recomputing the anomaly maps of selected frames from a run's checkpoint."""

import logging
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from vadbench.benchmarks.checkpoints import load_method_checkpoint, read_checkpoint, restore_module
from vadbench.benchmarks.inspection.runs import InspectedRun
from vadbench.benchmarks.scene_checkpoints import find_video_checkpoint
from vadbench.datamodules.cache import load_video
from vadbench.datamodules.clip_options import ClipOptions
from vadbench.datamodules.datasets.manifest import DatasetManifest
from vadbench.datamodules.stores import BoxesByVideo, read_imported_boxes
from vadbench.datamodules.types import Boxes, Video
from vadbench.datamodules.video.sources import VideoSource
from vadbench.errors import InputError, format_truncated_list
from vadbench.filesystem import get_cache_directory
from vadbench.leaderboard.evaluation.protocols import ScoreArray
from vadbench.lightning_modules.base import Method
from vadbench.lightning_modules.method import AnomalyMethod
from vadbench.lightning_modules.registry import METHODS, get_method_class
from vadbench.lightning_modules.sliding_window import create_stream_method
from vadbench.progress import track_progress

type AnomalyMap = NDArray[np.float32]  # [height, width]

# Of a stored score, plus the same fraction of all scores' standard deviation. It allows for another device.
SCORE_TOLERANCE = 0.02
logger = logging.getLogger("vadbench")


@dataclass
class RunMaps:
    maps: dict[tuple[str, int], AnomalyMap] = field(default_factory=dict)  # by video and frame index
    note: str | None = None  # why maps are missing


@dataclass(frozen=True)
class MapLoader:
    """Streams videos through a run's model.

    Attributes:
        manifest: The dataset.
        trusted_methods: The `module:Class` paths that may be imported.
        boxes_directory: The MOTChallenge files, for a method that imports boxes.
    """

    manifest: DatasetManifest
    trusted_methods: Collection[str]
    boxes_directory: Path | None

    @cached_property
    def imported_test_boxes(self) -> BoxesByVideo:
        """The boxes in `boxes_directory`, in the pixels of the frames that a method receives."""
        if self.boxes_directory is None:
            raise InputError("the method uses imported boxes. Name their directory with `--boxes`")
        _, test_boxes = read_imported_boxes(self.manifest, self.boxes_directory)
        return test_boxes

    def compute_maps(
        self, run: InspectedRun, raw_scores: Mapping[str, ScoreArray], key_frames: Mapping[str, set[int]]
    ) -> RunMaps:
        """Return the maps of those `key_frames` for which the model reproduces the stored `raw_scores`."""
        try:
            run_maps = self._compute_verified_maps(run, raw_scores, key_frames)
        except InputError as error:
            run_maps = RunMaps(note=f"No heat maps: {str(error).rstrip('.')}.")
        if run_maps.note:
            logger.warning("%s: %s", run.directory, run_maps.note)
        return run_maps

    def _compute_verified_maps(
        self, run: InspectedRun, raw_scores: Mapping[str, ScoreArray], key_frames: Mapping[str, set[int]]
    ) -> RunMaps:
        if run.record.is_external:
            raise InputError("this entry is a graded score file, which has no model")
        load_method = lru_cache(maxsize=1)(lambda checkpoint_path: self._load_method(run, checkpoint_path))
        absolute_tolerance = SCORE_TOLERANCE * np.concatenate(list(raw_scores.values())).std()
        sources = [source for source in self.manifest.test.videos if source.name in key_frames]
        run_maps = RunMaps()
        mismatches = []
        for source in track_progress(sources, "Computing heat maps", "videos"):
            method = load_method(find_video_checkpoint(run.directory, run.record.dataset.name, source.name))
            for frame_index, score, anomaly_map in self._stream_key_frames(method, source, key_frames[source.name]):
                stored_score = raw_scores[source.name][frame_index]
                if np.isclose(score, stored_score, SCORE_TOLERANCE, absolute_tolerance):
                    run_maps.maps[source.name, frame_index] = anomaly_map
                else:
                    mismatches.append(f"{source.name} frame {frame_index} ({score:.4g}, stored {stored_score:.4g})")
        if mismatches:
            run_maps.note = (
                f"No heat map where the checkpoint does not reproduce the stored score: "
                f"{format_truncated_list(mismatches, 3)}. The code, the videos or the precision differ from the run's."
            )
        return run_maps

    def _load_method(self, run: InspectedRun, checkpoint_path: Path) -> AnomalyMethod:
        record = run.record
        if not checkpoint_path.is_file():
            raise InputError(
                f"the run has no checkpoint, {checkpoint_path.relative_to(run.directory).as_posix()}. "
                "Train it with `vadbench bench`, and inspect that run"
            )
        if record.method not in METHODS and record.method not in self.trusted_methods:
            raise InputError(f"its class is not built in. If you trust it, pass `--method {record.method}`")
        method_class = get_method_class(record.method)
        if issubclass(method_class, Method):
            method, _ = load_method_checkpoint(checkpoint_path, record.method)
        else:  # a plain module need not store its constructor arguments
            checkpoint = read_checkpoint(checkpoint_path)
            try:
                module = restore_module(method_class, checkpoint_path, checkpoint, record.settings)
            except (KeyError, RuntimeError, TypeError, ValueError) as error:
                raise InputError(f"{checkpoint_path} does not load as {record.method}: {error}") from error
            method = create_stream_method(module, ClipOptions.from_arguments(**record.data_options), "anomaly")
            method.to(method.select_device())
        if not isinstance(method, AnomalyMethod):
            raise InputError(f"{record.method} is not an anomaly method")
        return method

    def _stream_key_frames(
        self, method: AnomalyMethod, source: VideoSource, frame_indices: set[int]
    ) -> Iterator[tuple[int, float, AnomalyMap]]:
        """Yield each frame's index, score and map. Scoring starts at frame 0, because a method may have state."""
        frame_count = min(max(*frame_indices, method.history) + method.lookahead + 1, source.length)
        boxes = self._load_boxes(method, source, frame_count)
        frames = islice(source.read(on_damage=lambda path: None), frame_count)
        start_index = 0
        for scores in method.score_chunks(frames, maps=True, boxes=boxes):
            for chunk_index, score in enumerate(scores.frames.tolist()):
                if scores.maps is None:
                    raise InputError("the method returns frame scores only, without anomaly maps")
                if (frame_index := start_index + chunk_index) in frame_indices:
                    anomaly_map = scores.maps[chunk_index].numpy().copy()  # a view would retain the whole chunk
                    if not np.isfinite(anomaly_map).all():
                        raise InputError(f"the map of {source.name} frame {frame_index} is not finite")
                    yield frame_index, score, anomaly_map
            start_index += len(scores.frames)

    def _load_boxes(self, method: AnomalyMethod, source: VideoSource, frame_count: int) -> Sequence[Boxes] | None:
        """Return the imported or detected boxes of the first `frame_count` frames, if the method uses any."""
        if type(method).get_detections is AnomalyMethod.get_detections:
            return None
        imported_boxes = self.imported_test_boxes[source.name][:frame_count] if method.imports_boxes else None
        video = load_video(source, get_cache_directory()).video
        prefix = Video(video.name, video.frames[:frame_count], video.fps, video.feature_cache, boxes=imported_boxes)
        return method.get_detections(prefix).boxes
