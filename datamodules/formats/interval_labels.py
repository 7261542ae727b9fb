"""A user's CSV of anomalous intervals, in seconds, clock times or frame indices. Both ends are inclusive."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from vadbench.datamodules.formats.csv import CsvTable, parse_frame_index
from vadbench.datamodules.formats.csv_header import CsvSchema
from vadbench.datamodules.formats.video_names import VIDEO_COLUMN_ALIASES, VideoResolver
from vadbench.errors import InputError

START_WORDS = ("start", "begin", "from", "first")
END_WORDS = ("end", "stop", "to", "last")
TIME_UNITS = ("s", "sec", "secs", "seconds", "time")
FRAME_UNITS = ("frame", "frames")
CAMERA_COLUMNS = ("camera", "cam", "camera_name", "camera_id", "cam_id", "directory", "folder", "site")
LABEL_COLUMNS = ("label", "class", "type", "category", "event", "anomaly", "anomalous", "is_anomaly", "abnormal")
DESCRIPTION_COLUMNS = (
    *("", "note", "notes", "comment", "comments", "description", "remark", "remarks", "reason", "what"),
    *("annotator", "duration", "duration_s", "peak", "score", "confidence", "severity"),
)
NEGATIVE_LABELS = ("0", "false", "no")
CLOCK_TIME_PATTERN = re.compile(r"(?:([0-9]{1,4}):)?([0-9]{1,5}):([0-5][0-9](?:[.,][0-9]+)?)")
TIME_TOLERANCE_SECONDS = 0.0005  # times are written to the millisecond


def _combine_words(words: Sequence[str], units: Sequence[str]) -> list[str]:
    templates = ("{0}_{1}", "{0}{1}", "{1}_{0}")
    return [template.format(word, unit) for word, unit, template in product(words, units, templates)]


TIME_ALIASES = {
    "start": [*_combine_words(START_WORDS, TIME_UNITS), *START_WORDS],
    "end": [*_combine_words(END_WORDS, TIME_UNITS), *END_WORDS],
}
SCHEMA = CsvSchema(
    layouts=[
        ("video", "start_frame", "end_frame"),
        ("video", "start", "end"),
        ("start_frame", "end_frame"),
        ("start", "end"),
    ],
    aliases={
        "video": (*VIDEO_COLUMN_ALIASES, *CAMERA_COLUMNS),
        "start_frame": _combine_words(START_WORDS, FRAME_UNITS),
        "end_frame": _combine_words(END_WORDS, FRAME_UNITS),
        **TIME_ALIASES,
    },
    header_description="video,start,end for times, or video,start_frame,end_frame",
)


@dataclass(frozen=True)
class Interval:
    line_number: int
    start: float
    end: float


class IntervalLabels:
    """The labels of `videos`. A video that the file does not name is normal throughout.

    Args:
        path: The CSV file.
        videos: The names of the videos.
        video_paths: Each video's file or frame directory, which tells it from an equally named video elsewhere.

    Attributes:
        uses_frame_indices: True if the intervals are frame indices, False if they are seconds.
    """

    def __init__(self, path: Path, videos: Sequence[str], video_paths: Sequence[Path] | None = None) -> None:
        self._table = CsvTable(path, SCHEMA)
        self.uses_frame_indices = "end_frame" in self._table.columns
        self._intervals: dict[str, list[Interval]] = {video: [] for video in videos}
        if "video" not in self._table.columns and len(videos) != 1:
            raise InputError(f"{path} needs a video column, since there are {len(videos)} videos")
        resolver = VideoResolver(videos, video_paths, path.parent)
        header = self._table.header
        extra_indices = [index for index in range(len(header.names)) if index not in header.column_indices.values()]
        column_count = len(self._table.columns)
        for line_number, cells in self._table.iterate_rows(videos, extra_indices):
            extra_names = (header.names[index] for index in extra_indices)
            extra_cells = {name: cell for name, cell in zip(extra_names, cells[column_count:], strict=True) if cell}
            if "video" in self._table.columns:
                camera = next((extra_cells[name] for name in CAMERA_COLUMNS if name in extra_cells), "")
                try:
                    video = resolver.resolve_video(cells[0], camera)
                except InputError as error:
                    raise self._table.create_error(line_number, str(error)) from error
            else:
                self._reject_unknown_columns(line_number, extra_cells)
                video = videos[0]
            start, end = cells[column_count - 2 : column_count]
            if (start or end) and self._is_anomalous(line_number, extra_cells):
                self._intervals[video].append(self._parse_interval(line_number, start, end))

    def create_frame_labels(
        self,
        video: str,
        seconds: NDArray[np.float64],
        is_truncated: bool = False,
        frame_indices: NDArray[np.int64] | None = None,
    ) -> NDArray[np.bool_]:
        """Return the label of each frame of `video`, shape [N].

        Args:
            video: The name of the video.
            seconds: The ascending timestamps of the frames, shape [N].
            is_truncated: True if decoding stopped early, so that an interval may lie past the last frame.
            frame_indices: The ascending source indices of the frames, shape [N], with a gap where frames were
                dropped. Defaults to 0 to N - 1.
        """
        labels = np.zeros(len(seconds), bool)
        if not len(seconds):
            return labels
        indices = np.arange(len(seconds)) if frame_indices is None else np.asarray(frame_indices)
        positions = indices if self.uses_frame_indices else seconds
        last_position = positions[-1]
        end_tolerance = 1 if self.uses_frame_indices else 1 + np.diff(seconds).max(initial=0)
        for interval in self._intervals[video]:
            starts_late = interval.start > last_position + TIME_TOLERANCE_SECONDS
            if not is_truncated and (starts_late or interval.end > last_position + end_tolerance):
                video_end = f"frame {last_position}" if self.uses_frame_indices else f"{last_position:.2f} s"
                raise self._table.create_error(
                    interval.line_number,
                    f"the interval lies past the end of {video}, at {video_end}. "
                    "Times count from the video's start; frames count from 0, under start_frame,end_frame",
                )
            if starts_late:
                continue
            start_index = positions.searchsorted(interval.start - TIME_TOLERANCE_SECONDS)
            stop_index = positions.searchsorted(interval.end + TIME_TOLERANCE_SECONDS)
            previous_frame_index = indices[start_index - 1] if start_index else -1
            if stop_index == start_index and indices[start_index] == previous_frame_index + 1:
                stop_index += 1  # an interval between two consecutive frames labels the second one
            labels[start_index:stop_index] = True
        return labels

    def _reject_unknown_columns(self, line_number: int, extra_cells: dict[str, str]) -> None:
        """Raise if a file without a video column has a column that may name videos."""
        recognized_names = (*LABEL_COLUMNS, *DESCRIPTION_COLUMNS, *TIME_ALIASES["start"], *TIME_ALIASES["end"])
        for name, cell in extra_cells.items():
            if name not in recognized_names:
                raise self._table.create_error(
                    line_number,
                    f"the file has no video column, and {cell!r} in the column {name!r} may name another video. "
                    "Rename that column to video, or to note if it does not name videos",
                )

    def _is_anomalous(self, line_number: int, extra_cells: dict[str, str]) -> bool:
        """Return False for a row that a label column marks as normal."""
        for name in LABEL_COLUMNS:
            label = extra_cells.get(name, "").lower()
            if label == "normal":
                return False
            if label in NEGATIVE_LABELS:
                raise self._table.create_error(
                    line_number,
                    f"{name} is {extra_cells[name]!r}, but each row is an anomalous interval. "
                    "Remove the rows of normal intervals, or rename that column to note",
                )
        return True

    def _parse_interval(self, line_number: int, start: str, end: str) -> Interval:
        parse_cell = self._parse_frame_index if self.uses_frame_indices else self._parse_seconds
        interval = Interval(line_number, parse_cell(line_number, start), parse_cell(line_number, end))
        if interval.end < interval.start:
            raise self._table.create_error(line_number, f"the interval ends at {end}, before it starts at {start}")
        return interval

    def _parse_frame_index(self, line_number: int, cell: str) -> float:
        frame_index = parse_frame_index(cell)
        if frame_index is None:
            raise self._table.create_error(line_number, f"the frame {cell!r} is not a whole number from 0")
        return frame_index

    def _parse_seconds(self, line_number: int, cell: str) -> float:
        if match := CLOCK_TIME_PATTERN.fullmatch(cell):
            return 3600 * int(match[1] or 0) + 60 * int(match[2]) + float(match[3].replace(",", "."))
        seconds = self._table.parse_number(line_number, cell.lower().removesuffix("s").strip())
        if seconds is None or seconds < 0:
            raise self._table.create_error(
                line_number, f"{cell!r} is neither seconds, such as 83.5, nor a time, such as 1:23.5"
            )
        return seconds
