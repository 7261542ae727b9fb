"""The plot of a sweep. Names are drawn with `parse_math=False`, because they may contain dollar signs."""

import math
import statistics
import textwrap
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from vadbench.leaderboard.reports.sweeps import Sweep, SweepPoint, format_option

MAX_LINE_COUNT = 10  # the length of Matplotlib's color cycle
MAX_PANEL_COUNT = 6  # for one setting
MAX_COLUMN_COUNT = 3
MIN_TICK_SPACING = 0.09  # as a fraction of the axis; for closer values, Matplotlib chooses the ticks
MIN_LOG_SCALE_RATIO = 20  # of the largest value to the smallest
MAX_LABEL_LENGTH = 40  # characters in one line of a title or legend entry
PANEL_SIZE_INCHES = (4.6, 3.3)


class Panel(NamedTuple):
    """A quantity against one setting."""

    setting: str
    title: str
    lines: dict[str, list[SweepPoint]]  # by legend entry
    is_connected: bool = True  # False if the points of a line differ in other settings too


class Quantity(NamedTuple):
    """What the y axis shows."""

    label: str
    get_seed_values: Callable[[SweepPoint], list[float]]


def plot_sweep(sweep: Sweep) -> Figure:
    """Plot the primary metric against each swept setting, and below it the validation loss if there is one."""
    varying_names = sweep.list_varying_names()
    settings = [name for name in sweep.settings if name in varying_names] or sweep.settings[:1]
    panels = [panel for setting in settings for panel in _build_panels(sweep.points, setting, varying_names)]
    if sweep.protocol:
        quantities = [Quantity("Test Kappa", lambda point: point.metric_values)]
    else:
        quantities = [Quantity("Test AUC (%)", lambda point: [100 * value for value in point.metric_values])]
    if any(point.validation_losses for point in sweep.points):
        quantities.append(Quantity("Validation loss", lambda point: point.validation_losses))

    column_count = min(len(panels), MAX_COLUMN_COUNT)
    quantity_row_count = math.ceil(len(panels) / column_count)
    row_count = quantity_row_count * len(quantities)
    panel_width, panel_height = PANEL_SIZE_INCHES
    figure = Figure((max(panel_width * column_count, 7), panel_height * row_count + 0.8), layout="constrained")
    for quantity_index, quantity in enumerate(quantities):
        first_axes = None
        for panel_index, panel in enumerate(panels):
            position = quantity_index * quantity_row_count * column_count + panel_index + 1
            axes = figure.add_subplot(row_count, column_count, position, sharey=first_axes)
            first_axes = first_axes or axes
            _draw_panel(axes, panel, quantity)
    figure.suptitle(
        textwrap.fill(sweep.title, max(65, 45 * column_count), break_on_hyphens=False), size=12, parse_math=False
    )
    has_several_seeds = any(len(point.records) > 1 for point in sweep.points)
    seed_note = "Mean ± standard deviation over seeds." if has_several_seeds else "One seed."
    figure.supxlabel(f"{seed_note} Choosing by the test metric uses the test labels.", size=9)
    return figure


def _build_panels(points: list[SweepPoint], setting: str, varying_names: list[str]) -> list[Panel]:
    """Give the other options separate lines while the colors suffice, and the remaining ones separate panels."""
    line_names: list[str] = []
    panel_names: list[str] = []
    for name in varying_names:
        if name != setting:
            has_colors = len(_group_points(points, [*line_names, name])) <= MAX_LINE_COUNT
            (line_names if has_colors else panel_names).append(name)
    points_by_title = _group_points(points, panel_names)
    if len(points_by_title) > MAX_PANEL_COUNT:
        return [Panel(setting, "All values of the other settings", {"": points}, is_connected=False)]
    return [
        Panel(setting, title, _group_points(panel_points, line_names))
        for title, panel_points in points_by_title.items()
    ]


def _group_points(points: list[SweepPoint], names: Sequence[str]) -> dict[str, list[SweepPoint]]:
    """Group `points` by their values of `names`, in ascending order, under keys such as "height=64, steps=3"."""
    groups = defaultdict(list)
    for point in sorted(points, key=lambda point: [_get_sort_key(point.options.get(name)) for name in names]):
        groups[", ".join(f"{name}={format_option(point.options.get(name))}" for name in names)].append(point)
    return groups


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _get_sort_key(value: Any) -> tuple[Any, ...]:
    """Order JSON values of mixed types: numbers, then lists by their elements, then the rest as text."""
    if _is_number(value):
        return 0, value
    return (1, [*map(_get_sort_key, value)]) if isinstance(value, list) else (2, format_option(value))


def _draw_panel(axes: Axes, panel: Panel, quantity: Quantity) -> None:
    values = [point.options.get(panel.setting) for points in panel.lines.values() for point in points]
    values_by_text: dict[str, Any] = {format_option(value): value for value in sorted(values, key=_get_sort_key)}
    is_numeric = all(map(_is_number, values))
    positions = values_by_text if is_numeric else {text: index for index, text in enumerate(values_by_text)}
    for line_index, (label, points) in enumerate(panel.lines.items()):
        samples = sorted(
            (positions[format_option(point.options.get(panel.setting))], seed_values)
            for point in points
            if (seed_values := quantity.get_seed_values(point))
        )
        # Categories have no order, so their markers are side by side and are not connected.
        offset = 0 if is_numeric else 0.06 * (line_index - (len(panel.lines) - 1) / 2)
        axes.errorbar(
            [position + offset for position, _ in samples],
            [statistics.fmean(seed_values) for _, seed_values in samples],
            [statistics.stdev(seed_values) if len(seed_values) > 1 else math.nan for _, seed_values in samples],
            fmt="o-" if is_numeric and panel.is_connected else "o",
            capsize=3,
            markersize=5,
            label=textwrap.fill(label, MAX_LABEL_LENGTH),
        )
    if is_numeric:
        _configure_numeric_axis(axes, list(positions.values()))
    else:
        tick_labels = [textwrap.fill(text, MAX_LABEL_LENGTH) for text in positions]
        is_rotated = sum(map(len, tick_labels)) > MAX_LABEL_LENGTH
        style: dict[str, Any] = {"rotation": 30, "ha": "right"} if is_rotated else {}
        axes.set_xticks(range(len(positions)), tick_labels, parse_math=False, **style)
        axes.set_xlim(-0.5, len(positions) - 0.5)
    axes.set(xlabel=panel.setting, ylabel=quantity.label)
    axes.set_title(textwrap.fill(panel.title, MAX_LABEL_LENGTH), size=10, parse_math=False)
    axes.ticklabel_format(axis="y", useOffset=False)
    axes.grid(color="0.9")
    if any(panel.lines):
        for text in axes.legend(fontsize=8).get_texts():
            text.set_parse_math(False)


def _configure_numeric_axis(axes: Axes, values: list[float]) -> None:
    """Use a logarithmic scale for positive `values` of a wide range, and put a tick at each of a few values."""
    is_logarithmic = values[0] > 0 and values[-1] / values[0] >= MIN_LOG_SCALE_RATIO
    if is_logarithmic:
        axes.set_xscale("log")
    scaled_values = [math.log(value) for value in values] if is_logarithmic else values
    min_distance = (scaled_values[-1] - scaled_values[0]) * MIN_TICK_SPACING
    if all(second - first >= min_distance for first, second in pairwise(scaled_values)):
        axes.set_xticks(values, [f"{value:g}" for value in values])
        axes.minorticks_off()
