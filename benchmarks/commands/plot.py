"""`vadbench plot`."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from vadbench.benchmarks.output_files import select_output_path
from vadbench.datamodules.registry import resolve_record_dataset
from vadbench.errors import InputError
from vadbench.leaderboard.evaluation.prediction_files.scores import read_scores
from vadbench.leaderboard.evaluation.recompute import AnyLabels, select_record_labels
from vadbench.leaderboard.records import RECORD_FILE, SCORES_FILE, AnomalyRecord, ClassificationRecord, read_record
from vadbench.leaderboard.reports import plots
from vadbench.leaderboard.source_names import find_dataset_directory


def run_plot(
    run_directories: list[Path], metric_names: list[str] | None, output_directory: Path, data_directory: Path | None
) -> None:
    """Plot each run, or the `metric_names` of all runs together, and print the path of each image."""
    records = {run_directory: _read_run_record(run_directory) for run_directory in run_directories}
    if metric_names:
        curves = {
            name: [_get_training_curve(run_directory, record, name) for run_directory, record in records.items()]
            for name in metric_names
        }
        run_names = ["/".join(_get_name_parts(run_directory)) for run_directory in records]
        figure = plots.plot_training_curves(curves, run_names)
        _save_plot(figure, output_directory, [*_get_name_parts(run_directories[0]), "training"])
        return
    for run_directory, record in records.items():
        figure = _plot_results(run_directory, record, data_directory)
        _save_plot(figure, output_directory, _get_name_parts(run_directory))


def _read_run_record(run_directory: Path) -> AnomalyRecord | ClassificationRecord:
    if not (run_directory / RECORD_FILE).is_file():
        raise InputError(f"{run_directory} holds no {RECORD_FILE}; expected runs/SUITE/DATASET/ROW/seed-N")
    return read_record(run_directory / RECORD_FILE)


def _get_name_parts(run_directory: Path) -> Sequence[str]:
    """Return the directory names of the run's dataset, row and seed."""
    return run_directory.resolve().parts[-3:]


def _get_training_curve(
    run_directory: Path, record: AnomalyRecord | ClassificationRecord, metric_name: str
) -> Sequence[float | None]:
    curves: dict[str, Sequence[float | None]] = {}
    if record.training:
        curves = {"loss": record.training.loss_curve, **record.training.metric_curves}
    if not curves.get(metric_name):
        stored_names = ", ".join(name for name, curve in curves.items() if curve) or "none"
        raise InputError(f"{run_directory} has no training curve of {metric_name!r}; its curves: {stored_names}")
    return curves[metric_name]


def _plot_results(
    run_directory: Path, record: AnomalyRecord | ClassificationRecord, data_directory: Path | None
) -> Figure:
    if isinstance(record, ClassificationRecord):
        return plots.plot_classifier_report(record)
    dataset = record.dataset
    dataset_directory = find_dataset_directory(run_directory, dataset.name)
    manifest = resolve_record_dataset(dataset.name, dataset.label_set, data_directory, dataset_directory)
    labels: AnyLabels = manifest.labels
    scores = read_scores(run_directory / SCORES_FILE, dataset.test_videos)
    return plots.plot_score_curves(record, scores, select_record_labels(run_directory, record, labels))


def _save_plot(figure: Figure, output_directory: Path, name_parts: Sequence[str]) -> None:
    plot_path = select_output_path(output_directory / f"{'-'.join(name_parts)}.png", plots.is_plot_file)
    plots.save_figure(figure, plot_path)
    print(plot_path)
