"""Plots of runs. Names are drawn with `parse_math=False`, because they may contain dollar signs."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from numpy.typing import NDArray
from PIL import Image

from vadbench.datamodules.datasets.manifest import Labels
from vadbench.filesystem import write_atomically
from vadbench.leaderboard.evaluation.classification import normalize_rows
from vadbench.leaderboard.evaluation.protocols import PRIMARY_PROTOCOL, PROTOCOLS, ScoreArray
from vadbench.leaderboard.records import AnomalyRecord, ClassificationRecord, FeatureGraph

PANELS_PER_ROW = 4
MIN_LOG_SCALE_RATIO = 1000  # of the largest to the smallest value in a panel
DPI = 110  # `is_plot_file` recognizes the plots of every release by it


def save_figure(figure: Figure, path: Path) -> None:
    """Write `figure` to `path` as a PNG file, atomically."""
    with write_atomically(path) as temporary_path:
        figure.savefig(temporary_path, format="png", dpi=DPI)


def is_plot_file(path: Path) -> bool:
    """Return True if `path` has the metadata that `save_figure` writes."""
    with suppress(OSError, Image.DecompressionBombError), Image.open(path) as image:
        horizontal_dpi, _ = image.info.get("dpi", (0, 0))
        return image.info.get("Software", "").startswith("Matplotlib") and round(horizontal_dpi) == DPI
    return False


def plot_score_curves(record: AnomalyRecord, scores: Mapping[str, ScoreArray], labels: Labels) -> Figure:
    """Plot one panel for each test video, all on one scale, with the anomalous frames shaded.

    Args:
        record: The run.
        scores: Its raw scores by video, each of shape [frames].
        labels: The frame labels by video, each of shape [frames].
    """
    row_count = math.ceil(len(scores) / PANELS_PER_ROW)
    video_aucs = record.metrics[PRIMARY_PROTOCOL].video_aucs
    figure = Figure((3.2 * PANELS_PER_ROW, 1.9 * row_count + 0.7), layout="constrained")
    panels = figure.subplots(row_count, PANELS_PER_ROW, sharey=True, squeeze=False).ravel()
    for axes, (video, video_scores) in zip(panels, scores.items(), strict=False):
        frame_indices = np.arange(len(video_scores))
        # Under this transform, a label of 1 fills the entire height of the panel.
        transform = axes.get_xaxis_transform()
        axes.fill_between(frame_indices, labels[video], step="mid", color="0.85", linewidth=0, transform=transform)
        axes.plot(frame_indices, PROTOCOLS[PRIMARY_PROTOCOL](video_scores))
        title = f"{video}, AUC {video_aucs[video]:.1%}" if video in video_aucs else video
        axes.set_title(title, size=10, parse_math=False)
        axes.margins(x=0)
    for axes in panels[len(scores) :]:
        axes.remove()
    figure.suptitle(f"{record.row} on {record.dataset.name}, seed {record.seed}", parse_math=False)
    figure.supxlabel("Frame (anomalous frames are shaded)", size=10)
    figure.supylabel(f"Score ({PRIMARY_PROTOCOL} protocol)", size=10)
    return figure


def plot_classifier_report(record: ClassificationRecord) -> Figure:
    """Plot the pooled confusion matrix, and the loss curve and the feature graph if the run has them."""
    losses = record.training.loss_curve if record.training else []
    graph = record.graph
    left_panels = ["confusion", "loss"] if losses else ["confusion"]
    layout = [[name, "graph"] if graph else [name] for name in left_panels]
    figure = Figure((12.5 if graph else 5, 3.8 * len(layout)), layout="constrained")
    panels = figure.subplot_mosaic(layout, width_ratios=[2, 3] if graph else None)  # type: ignore[arg-type]
    _draw_confusion_matrix(panels["confusion"], np.array(record.figures.confusion), record.figures.classes)
    if losses:
        _draw_training_curve(panels["loss"], losses)
        panels["loss"].set(xlabel="Training progress (%)", ylabel="Loss, mean over the folds", ylim=0, xlim=(0, 100))
    if graph:
        _draw_feature_graph(panels["graph"], graph)
    title = f"{record.row} on {record.dataset.name}, {record.protocol}, seed {record.seed}"
    figure.suptitle(f"{title}\nKappa {record.figures.kappa:.3f}", size=11, parse_math=False)
    return figure


def plot_training_curves(curves: Mapping[str, Sequence[Sequence[float | None]]], run_names: Sequence[str]) -> Figure:
    """Plot one panel for each metric, with one line for each run.

    Args:
        curves: By metric name, each run's means over equal parts of its training. None leaves a gap in the line.
        run_names: The legend's label of each run.
    """
    column_count = min(len(curves), PANELS_PER_ROW)
    row_count = math.ceil(len(curves) / column_count)
    figure = Figure((max(4 * column_count, 7), 3 * row_count + 0.25 * len(run_names) + 0.3), layout="constrained")
    for panel_number, (metric_name, run_curves) in enumerate(curves.items(), start=1):
        axes = figure.add_subplot(row_count, column_count, panel_number)
        for curve in run_curves:
            _draw_training_curve(axes, curve)
        values = [value for curve in run_curves for value in curve if value is not None]
        if values and 0 < MIN_LOG_SCALE_RATIO * min(values) < max(values):
            axes.set_yscale("log")
        axes.set_title(metric_name, parse_math=False)
        axes.set(xlabel="Training progress (%)", xlim=(0, 100))
    legend = figure.legend(figure.axes[0].lines, run_names, loc="outside lower center", frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)
    return figure


def _draw_training_curve(axes: Axes, curve: Sequence[float | None]) -> None:
    axes.plot((np.arange(len(curve)) + 0.5) * 100 / len(curve), np.array(curve, dtype=float))


def _draw_confusion_matrix(axes: Axes, counts: NDArray[np.int64], classes: list[str]) -> None:
    fractions = normalize_rows(counts)
    _draw_heatmap(axes, fractions, classes, max_value=1)
    for (row, column), count in np.ndenumerate(counts):
        color = "white" if fractions[row, column] > 0.5 else "black"
        axes.text(column, row, str(count), ha="center", va="center", color=color)
    axes.set(xlabel="Predicted class", ylabel="True class (color normalized by row)")


def _draw_feature_graph(axes: Axes, graph: FeatureGraph) -> None:
    image = _draw_heatmap(axes, np.array(graph.weights), graph.features, max_value=None)
    axes.figure.colorbar(image, label="Edge weight")
    axes.set(xlabel="Parent", ylabel="Child", title="Feature graph of the first fold")


def _draw_heatmap(axes: Axes, values: NDArray[np.float64], names: list[str], max_value: float | None) -> AxesImage:
    axes.set_xticks(range(len(names)), names, rotation=45, ha="right", size=9, parse_math=False)
    axes.set_yticks(range(len(names)), names, size=9, parse_math=False)
    return axes.imshow(values, cmap="Blues", vmin=0, vmax=max_value, aspect="auto")
