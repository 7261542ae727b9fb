"""Classifying a user's recordings with a crowd model, and exporting their crowd features."""

import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from vadbench.benchmarks.camera.result_directory import lock_result_directory
from vadbench.benchmarks.inference import ScoreArray, classify_file
from vadbench.benchmarks.output_files import ensure_replaceable, read_header
from vadbench.benchmarks.parallel import map_in_processes
from vadbench.datamodules.datasets.directory import ResizedSource
from vadbench.datamodules.formats import mot
from vadbench.datamodules.types import Boxes, CrowdVideo
from vadbench.datamodules.video.discovery import find_videos
from vadbench.datamodules.video.reader import VideoReader
from vadbench.errors import InputError, raise_collected_errors
from vadbench.filesystem import list_visible_paths
from vadbench.leaderboard.evaluation.prediction_files.classes import write_classes
from vadbench.leaderboard.evaluation.prediction_files.scores import write_csv
from vadbench.leaderboard.records import SCORES_FILE
from vadbench.lightning_modules.classifier import Classifier
from vadbench.lightning_modules.crowd import emotion, features
from vadbench.lightning_modules.crowd.module import CausalCrowd
from vadbench.progress import track_progress

FEATURE_FILE_COLUMNS = ("video", "frame", "seconds", *features.COLUMNS)

logger = logging.getLogger("vadbench")


def classify_recordings(
    method: Classifier,
    paths: Sequence[Path],
    output_directory: Path,
    boxes_directory: Path | None,
    fps: float | None,
    model_path: Path | None,
) -> list[str]:
    """Write each frame's class probabilities to `SCORES_FILE`, and return the error messages of invalid videos.

    Raises:
        InputError: If no video can be classified. The output directory is then unchanged.
    """
    readers, error_messages = find_videos(paths, fps)
    input_paths = [*(path for reader in readers for path in reader.files), *list_visible_paths(boxes_directory)]
    if model_path:
        input_paths.append(model_path)
    with lock_result_directory(output_directory, [SCORES_FILE], input_paths) as directory:
        tasks = {}
        for reader in readers:
            try:
                video = _open_crowd_video(reader, boxes_directory)
                tasks[reader.name] = partial(_classify_video, method, reader, video, method.get_detections(video).boxes)
            except InputError as error:
                error_messages.append(str(error))
        probabilities_by_video = {}
        for name, (probabilities, video_errors) in map_in_processes(tasks, method.execution.videos).items():
            error_messages += video_errors
            if probabilities is not None:
                probabilities_by_video[name] = probabilities
        if not probabilities_by_video:
            raise_collected_errors(error_messages)
        with directory.replace_results() as staging_directory:
            write_classes(staging_directory / SCORES_FILE, probabilities_by_video)
    return error_messages


def export_features(
    method: CausalCrowd, paths: Sequence[Path], output_path: Path, boxes_directory: Path | None, fps: float | None
) -> list[str]:
    """Write each frame's features, with its emotion if `method` predicts one, and return the decoding errors."""
    ensure_replaceable(output_path, _is_feature_file)
    readers, error_messages = find_videos(paths, fps)
    if error_messages:
        raise InputError("; ".join(error_messages))
    videos = [_open_crowd_video(reader, boxes_directory) for reader in readers]
    rows = (
        (video.name, frame_index, f"{frame_index / video.fps:.3f}", *(f"{value:.5g}" for value in values))
        for video in track_progress(videos, "Extracting features", "videos")
        for frame_index, values in enumerate(method.export_features(video))
    )
    emotion_columns = () if method.emotion_model is None else emotion.COLUMNS
    write_csv(output_path, [*FEATURE_FILE_COLUMNS, *emotion_columns], rows)
    return [message for reader in readers for message in _list_decoding_errors(reader)]


def _is_feature_file(path: Path) -> bool:
    header = read_header(path).partition("\n")[0]
    return tuple(header.split(",")) in (FEATURE_FILE_COLUMNS, (*FEATURE_FILE_COLUMNS, *emotion.COLUMNS))


def _classify_video(
    method: Classifier, reader: VideoReader, video: CrowdVideo, boxes: Sequence[Boxes] | None
) -> tuple[ScoreArray | None, list[str]]:
    """Return the probabilities, [frame, class], or None after an error, and the errors that decoding revealed."""
    try:
        return classify_file(method, video, boxes), _list_decoding_errors(reader)
    except InputError as error:
        return None, [str(error)]


def _list_decoding_errors(reader: VideoReader) -> list[str]:
    return [f"{reader.name}: {message}" for message in reader.errors]


def _open_crowd_video(reader: VideoReader, boxes_directory: Path | None) -> CrowdVideo:
    fps = reader.fps
    if fps is None:
        raise InputError(f"{reader.name} states no frame rate, so it must be given with --fps")
    size = next(reader.read_frames(fps)).size
    frame_count = reader.estimate_frame_count()
    boxes_by_video = mot.read_boxes_directory(boxes_directory, {reader.name: frame_count}) if boxes_directory else {}
    if mot.find_truncated_detections(boxes_by_video):
        logger.warning("%s has no box in its second half. Are they for another frame rate?", reader.name)
    source = ResizedSource(reader.name, reader.files, frame_count, fps, False, reader, size)
    return CrowdVideo(reader.name, source.read, fps, boxes=boxes_by_video.get(reader.name))
