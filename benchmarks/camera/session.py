"""Scoring recordings with a camera model, into the files of an output directory."""

import logging
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TextIO

from vadbench.benchmarks.camera.events import AlarmParameters
from vadbench.benchmarks.camera.model import CameraModel
from vadbench.benchmarks.camera.result_directory import (
    EVENTS_FILE,
    HEALTH_FILE,
    OVERLAY_COMMENT,
    REPORT_FILE,
    get_overlay_name,
    write_events_and_health,
)
from vadbench.benchmarks.camera.results import VideoResult
from vadbench.benchmarks.camera.scorer import VideoScorer
from vadbench.benchmarks.camera.writers import ChangeCallback, ResultWriter
from vadbench.benchmarks.parallel import map_in_processes
from vadbench.datamodules.video.reader import ImageSequenceReader, VideoReader
from vadbench.datamodules.video.writer import VideoWriter
from vadbench.errors import InputError, raise_collected_errors
from vadbench.filesystem import DISK_FULL_ERRNOS, create_temporary_directory
from vadbench.leaderboard.evaluation.prediction_files.scores import COLUMNS, format_csv_rows
from vadbench.leaderboard.records import SCORES_FILE
from vadbench.progress import track_progress

MAX_NOTE_COUNT = 50  # for each video

logger = logging.getLogger("vadbench")


@dataclass(frozen=True)
class ScoringSession:
    """A model, its alarm parameters (None to detect no events), and where to write."""

    model: CameraModel
    alarm: AlarmParameters | None
    output_directory: Path
    has_overlay: bool = False

    def list_output_names(self, video_names: Sequence[str]) -> list[str]:
        """Return the relative paths of all files that scoring these videos produces."""
        overlay_names = [get_overlay_name(name) for name in video_names] if self.has_overlay else []
        return [SCORES_FILE, EVENTS_FILE, HEALTH_FILE, REPORT_FILE, *overlay_names]

    def score_recording(self, video: VideoReader, scores_path: Path, keep_scores: bool) -> VideoResult:
        """Score one recording, and write its score rows, without a header, to `scores_path`.

        An error in the video is stored in the result, with the frames before it. A full disk raises.
        """
        result = VideoResult(video.name)
        with scores_path.open("w", encoding="utf-8", newline="") as scores_file:
            try:
                result.fps = self._select_fps(video)
                with self.open_pipeline(result, scores_file, keep_scores=keep_scores) as (scorer, writer):
                    frames = track_progress(video.read_frames(result.fps), video.name, "frames")
                    for frame_results in scorer.score_batches(frames):
                        writer.add_frames(frame_results)
                result.error_messages += video.errors
            except (InputError, OSError) as error:
                if isinstance(error, OSError) and error.errno in DISK_FULL_ERRNOS:
                    raise
                result.error_messages.append(str(error))
        return result

    @contextmanager
    def open_pipeline(
        self,
        result: VideoResult,
        scores_file: TextIO,
        *,
        keep_scores: bool = False,
        has_exact_timestamps: bool = True,
        is_live: bool = False,
        on_change: ChangeCallback = lambda time_range, has_ended: None,
    ) -> Iterator[tuple[VideoScorer, ResultWriter]]:
        """Yield a scorer, and a writer that updates `result` and is finished on exit. See `ResultWriter`."""
        with ExitStack() as stack:
            overlay_writer = None
            if self.has_overlay:
                result.overlay_path = get_overlay_name(result.name)
                path = self.output_directory / result.overlay_path
                overlay_writer = VideoWriter(path, result.fps, is_fragmented=is_live, comment=OVERLAY_COMMENT)
                stack.enter_context(overlay_writer)
            scorer = VideoScorer(self.model, result.fps, partial(add_note, result), has_exact_timestamps)
            intensity_range = self.model.preprocessor.intensity_range if self.model.preprocessor else None
            writer = ResultWriter(
                result, self.alarm, scores_file, overlay_writer, intensity_range, keep_scores, on_change
            )
            stack.callback(writer.finish)
            yield scorer, writer
        if scorer.gap_count:
            add_note(result, f"no frames are compared across its gaps in time ({scorer.gap_count:,} in total)")

    def _select_fps(self, video: VideoReader) -> float:
        """Return the video's frame rate. An image sequence defaults to the model's; a raw stream needs --fps."""
        if video.fps is not None:
            return video.fps
        if isinstance(video, ImageSequenceReader):
            return self.model.fps
        hint = f" (the model's rate is {self.model.fps:.4g})" if self.model.calibration else ""
        raise InputError(f"{video.path} states no frame rate; specify it with --fps{hint}")


def add_note(result: VideoResult, text: str) -> None:
    """Log `text` and store it for the report, unless the video already has `MAX_NOTE_COUNT` notes."""
    if len(result.notes) < MAX_NOTE_COUNT:
        logger.warning("%s: %s", result.name, text)
        result.notes.append(text)


def score_videos(
    session: ScoringSession, videos: Sequence[VideoReader], keep_scores: bool = False
) -> list[VideoResult]:
    """Score `videos` in parallel, and write the CSV files and overlays. Raise `InputError` if no frame is scored."""
    with create_temporary_directory(session.output_directory) as temporary_directory:
        part_paths = [temporary_directory / str(index) for index in range(len(videos))]
        tasks = {
            str(part_path): partial(session.score_recording, video, part_path, keep_scores)
            for video, part_path in zip(videos, part_paths, strict=True)
        }
        results = list(map_in_processes(tasks, session.model.method.execution.videos).values())
        if not any(result.frame_count for result in results):
            error_messages = [message for result in results for message in result.error_messages]
            raise_collected_errors(error_messages, "nothing was scored")
        with (session.output_directory / SCORES_FILE).open("wb") as scores_file:
            scores_file.write(format_csv_rows([COLUMNS]).encode())
            for part_path in part_paths:
                with part_path.open("rb") as part_file:
                    shutil.copyfileobj(part_file, scores_file)
    write_events_and_health(session.output_directory, results)
    return results
