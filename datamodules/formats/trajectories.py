"""Annotated pedestrian trajectories and groups, in the format of the ETH and UCY datasets."""

import re
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vadbench.datamodules.formats.csv import CsvTable
from vadbench.datamodules.formats.csv_header import CsvSchema, create_line_error
from vadbench.datamodules.formats.text import read_text
from vadbench.errors import InputError

SCHEMA = CsvSchema(
    layouts=[("frame", "id", "x", "y", "vx", "vy")],
    aliases={
        "frame": ("frame_number", "frame_id"),
        "id": ("pedestrian_id", "person_id", "track_id"),
        "x": ("pos_x",),
        "y": ("pos_y",),
        "vx": ("v_x",),
        "vy": ("v_y",),
    },
    positional_columns=("frame", "id", "x", "z", "y", "vx", "vz", "vy"),
)
MAX_ABSOLUTE_VALUE = 1e9


class TrajectoryFrame(NamedTuple):
    """The N people of one frame."""

    person_ids: NDArray[np.int64]  # [N]
    positions: NDArray[np.float64]  # [N, 2], in meters
    velocities: NDArray[np.float64]  # [N, 2], in meters per second


def read_trajectories(path: Path) -> list[TrajectoryFrame]:
    """Read rows of `frame id x z y vx vz vy`, and return the annotated frames in ascending order."""
    table = CsvTable(path, SCHEMA)
    rows = []
    for line_number, cells in table.iterate_rows():
        row = []
        for column, cell in zip(table.columns, cells, strict=True):
            value = table.parse_number(line_number, cell)
            if value is None or abs(value) >= MAX_ABSOLUTE_VALUE:
                raise table.create_error(
                    line_number, f"{column} is {cell!r}, not a number below {MAX_ABSOLUTE_VALUE:g}"
                )
            row.append(value)
        rows.append(row)
    if not rows:
        raise InputError(f"{path} must hold rows of `{' '.join(SCHEMA.positional_columns)}`, but it has none")
    values = np.array(rows)
    frames = (values[values[:, 0] == frame_number] for frame_number in np.unique(values[:, 0]))
    return [TrajectoryFrame(frame[:, 1].astype(np.int64), frame[:, 2:4], frame[:, 4:]) for frame in frames]


def read_group_pairs(path: Path) -> set[tuple[int, int]]:
    """Read a line of person ids for each group, and return every pair within a group, the lower id first."""
    pairs: set[tuple[int, int]] = set()
    for line_number, line in enumerate(read_text(path).split("\n"), 1):
        cells = re.findall(r"[^\s,;]+", line.partition("#")[0])
        for cell in cells:
            if not re.fullmatch(r"-?[0-9]{1,9}", cell):
                raise create_line_error(path, line_number, f"{cell!r} is not a person id; list one group on each line")
        pairs.update(combinations(sorted({int(cell) for cell in cells}), 2))
    return pairs
