"""The three ways in which a table gives a box: by its corners, by its center and size, or by a corner and size."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from vadbench.datamodules.types import Boxes
from vadbench.errors import InputError

CORNER_COLUMNS = ("left", "top", "right", "bottom")
CENTER_COLUMNS = ("center_x", "center_y", "width", "height")
SIZE_COLUMNS = ("left", "top", "width", "height")
# A bare x or y has the lowest priority, because MOTChallenge files end with the world coordinates x,y,z.
BOX_LAYOUTS = (CORNER_COLUMNS, CENTER_COLUMNS, SIZE_COLUMNS)
BOX_COLUMN_ALIASES = {
    "left": ("bb_left", "bbox_left", "xmin", "x_min", "xtl", "x1", "x"),
    "top": ("bb_top", "bbox_top", "ymin", "y_min", "ytl", "y1", "y"),
    "right": ("bb_right", "bbox_right", "xmax", "x_max", "xbr", "x2"),
    "bottom": ("bb_bottom", "bbox_bottom", "ymax", "y_max", "ybr", "y2"),
    "width": ("bb_width", "bbox_width", "w"),
    "height": ("bb_height", "bbox_height", "h"),
    "center_x": ("x_center", "xcenter", "centre_x", "x_centre", "cx", "xc"),
    "center_y": ("y_center", "ycenter", "centre_y", "y_centre", "cy", "yc"),
}


def convert_to_corners(columns: tuple[str, ...], values: Sequence[float]) -> tuple[float, float, float, float]:
    """Return the left, top, right and bottom of the box whose four `values` are those of `columns`."""
    if columns == CORNER_COLUMNS:
        left, top, right, bottom = values
        return left, top, right, bottom
    x, y, width, height = values
    if columns == CENTER_COLUMNS:
        return x - width / 2, y - height / 2, x + width / 2, y + height / 2
    return x, y, x + width, y + height


def validate_pixel_coordinates(path: Path, frames: Iterable[Boxes]) -> None:
    """Raise if the file `path` has boxes, and all their positions and sizes are below 1."""
    has_boxes = False
    for boxes in frames:
        if not len(boxes):
            continue
        if boxes[:, :2].max() >= 1 or (boxes[:, 2:4] - boxes[:, :2]).max() >= 1:
            return
        has_boxes = True
    if has_boxes:
        raise InputError(f"{path}: all coordinates are below 1; give them in pixels, not as fractions of the frame")
