"""The output directory of `vadbench score`: locking it, recognizing earlier results, and archiving them.

Results are recognized by their contents, so those of every release are, also after the directory is copied.
"""

import hashlib
import itertools
import logging
import re
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

import av
from filelock import FileLock, Timeout

from vadbench.benchmarks.camera.results import EVENT_COLUMNS, HEALTH_COLUMNS, VideoResult
from vadbench.benchmarks.output_files import ensure_not_inputs, ensure_replaceable, is_regular_file, read_header
from vadbench.datamodules.types import BEHAVIOURS
from vadbench.errors import InputError
from vadbench.filesystem import ensure_writable, list_visible_paths, write_directory_atomically
from vadbench.leaderboard.evaluation.prediction_files import classes as class_files
from vadbench.leaderboard.evaluation.prediction_files import scores as score_files
from vadbench.leaderboard.records import RECORD_FILE, SCORES_FILE

EVENTS_FILE = "events.csv"
HEALTH_FILE = "health.csv"
REPORT_FILE = "report.html"
LOCK_FILE = ".vadbench-score.lock"
OVERLAY_DIRECTORY = "overlays"
ARCHIVE_DIRECTORY = "superseded"

OVERLAY_COMMENT = "vadbench overlay"
REPORT_TITLE = "<title>vadbench report</title>"
CLASS_SCORE_COLUMNS = (*class_files.COLUMNS, *(f"p_{name}" for name in BEHAVIOURS))
MAX_OVERLAY_STEM_LENGTH = 60

logger = logging.getLogger("vadbench")


@dataclass(frozen=True)
class ResultDirectory:
    """An output directory that `lock_result_directory` has validated and locked.

    Attributes:
        output_names: The paths, relative to `path`, that the command writes.
        input_paths: The files that the command reads.
    """

    path: Path
    output_names: Sequence[str]
    input_paths: Sequence[Path]

    @contextmanager
    def replace_results(self) -> Iterator[Path]:
        """Yield a staging directory. If the block succeeds, earlier results are archived and its files move in."""
        with write_directory_atomically(
            self.path, marker_name=REPORT_FILE, before_commit=self._archive_earlier_results
        ) as staging_directory:
            yield staging_directory

    def validate_contents(self) -> list[Path]:
        """Return the earlier results. Raise `InputError` if any other file, or an input, would be replaced or moved."""
        if (self.path / RECORD_FILE).exists():
            raise InputError(f"{self.path} holds a benchmark run ({self.path / RECORD_FILE}); use another --out")
        earlier_paths = _find_earlier_results(self.path)
        output_paths = [self.path / name for name in self.output_names]
        ensure_not_inputs([*output_paths, *earlier_paths], self.input_paths)
        for output_path in output_paths:
            ensure_replaceable(output_path, earlier_paths.__contains__)
        required_directories = {output_path.parent for output_path in output_paths}
        if earlier_paths:
            required_directories.add(self.path / ARCHIVE_DIRECTORY)
        for directory in required_directories:
            if not directory.is_dir():
                ensure_replaceable(directory, is_own_file=lambda path: False)
        return earlier_paths

    def _archive_earlier_results(self) -> None:
        # Validated again, since a file may have appeared while the videos were scored.
        earlier_paths = self.validate_contents()
        if not earlier_paths:
            return
        modified_time = time.localtime(max(path.stat().st_mtime for path in earlier_paths))
        base_name = time.strftime("%Y%m%d-%H%M%S", modified_time)
        names = itertools.chain([base_name], (f"{base_name}-{index}" for index in itertools.count(2)))
        candidates = (self.path / ARCHIVE_DIRECTORY / name for name in names)
        archive_directory = next(candidate for candidate in candidates if not candidate.exists())
        for path in earlier_paths:
            archived_path = archive_directory / path.relative_to(self.path)
            archived_path.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(path, archived_path)
        logger.info("The earlier results in %s were moved to %s", self.path, archive_directory)


@contextmanager
def lock_result_directory(
    path: Path, output_names: Sequence[str], input_paths: Sequence[Path]
) -> Iterator[ResultDirectory]:
    """Reserve `path` for one command. Raise `InputError` if it is in use or if writing there would lose a file."""
    result_directory = ResultDirectory(path, output_names, input_paths)
    result_directory.validate_contents()
    ensure_writable(path)
    try:
        lock = FileLock(path / LOCK_FILE).acquire(blocking=False)
    except Timeout as error:
        raise InputError(f"another vadbench score is writing to {path}; wait for it, or use another --out") from error
    with lock:
        yield result_directory


def get_overlay_name(video_name: str) -> str:
    """Return the overlay's path relative to the output directory. A hash keeps sanitized names distinct."""
    stem = re.sub(r"[^\w. -]", "_", video_name)[:MAX_OVERLAY_STEM_LENGTH]
    if stem != video_name:
        stem += f"-{hashlib.sha256(video_name.encode()).hexdigest()[:6]}"
    return f"{OVERLAY_DIRECTORY}/{stem}.mp4"


def write_events_and_health(directory: Path, results: Sequence[VideoResult]) -> None:
    """Write `EVENTS_FILE` and `HEALTH_FILE`, each atomically."""
    event_rows = (event.to_row(result.name) for result in results for event in result.events)
    score_files.write_csv(directory / EVENTS_FILE, EVENT_COLUMNS, event_rows)
    health_rows = (interval.to_row(result.name) for result in results for interval in result.health_intervals)
    score_files.write_csv(directory / HEALTH_FILE, HEALTH_COLUMNS, health_rows)


def _find_earlier_results(directory: Path) -> list[Path]:
    """Return the files in `directory` that `score` wrote.

    A file comes before those that identify it, so the rest is still recognized if archiving is interrupted.
    """
    report_path = directory / REPORT_FILE
    scores_path = directory / SCORES_FILE
    health_path = directory / HEALTH_FILE
    events_path = directory / EVENTS_FILE
    has_report = REPORT_TITLE in read_header(report_path)
    has_events = _has_columns(events_path, EVENT_COLUMNS)
    has_health = has_events and _has_columns(health_path, HEALTH_COLUMNS)
    # Users write `video,frame,score` files too, for `vadbench grade`, so that header alone identifies nothing.
    has_anomaly_scores = has_events and _has_columns(scores_path, score_files.COLUMNS)
    has_scores = has_anomaly_scores or _has_columns(scores_path, CLASS_SCORE_COLUMNS)

    # Release 0.3.0 wrote no health file and did not tag its overlays, but its report links to them.
    untagged_overlay_paths = _find_linked_overlays(report_path) if has_report and not has_health else set()
    overlay_paths = [
        path
        for path in list_visible_paths(directory / OVERLAY_DIRECTORY)
        if is_regular_file(path) and (path in untagged_overlay_paths or _has_overlay_comment(path))
    ]
    is_result = {report_path: has_report, scores_path: has_scores, health_path: has_health, events_path: has_events}
    return overlay_paths + [path for path in is_result if is_result[path]]


def _has_columns(path: Path, columns: Sequence[str]) -> bool:
    return read_header(path).splitlines()[:1] == [",".join(columns)]


def _find_linked_overlays(report_path: Path) -> set[Path]:
    links = re.findall(r'<video src="([^"]+)"', report_path.read_text(encoding="utf-8", errors="replace"))
    return {report_path.parent / unquote(link) for link in links}


def _has_overlay_comment(path: Path) -> bool:
    if path.suffix != ".mp4":
        return False
    try:
        with av.open(f"file:{path.resolve()}", format="mp4") as container:
            return container.metadata.get("comment") == OVERLAY_COMMENT
    except av.FFmpegError:
        return False
