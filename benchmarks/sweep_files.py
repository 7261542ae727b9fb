"""The plot files of the sweeps in an output directory."""

import base64
from pathlib import Path

from vadbench.benchmarks.output_files import select_output_path
from vadbench.leaderboard.reports.board import Leaderboard
from vadbench.leaderboard.reports.sweeps import Sweep, SweepImage, collect_sweeps
from vadbench.leaderboard.run_directory import compute_name_digest, format_row_directory_name


def write_sweep_plots(leaderboard: Leaderboard, runs_directory: Path) -> list[SweepImage]:
    """Write one PNG file to `runs_directory` for each sweep of each table, and return them for the HTML page."""
    sweeps = [sweep for ranking in leaderboard.rankings for sweep in collect_sweeps(ranking.rows)]
    if not sweeps:
        return []
    # Matplotlib is slow to import, and most directories have no sweep.
    from vadbench.leaderboard.reports.plots import is_plot_file, save_figure
    from vadbench.leaderboard.reports.sweep_plots import plot_sweep

    stems = [_format_file_stem(sweep) for sweep in sweeps]
    folded_stems = [stem.casefold() for stem in stems]
    images = []
    for index, (sweep, stem) in enumerate(zip(sweeps, stems, strict=True)):
        is_repeated = folded_stems.index(stem.casefold()) < index
        suffix = f"-{compute_name_digest(f'{sweep.title}{index}')}" if is_repeated else ""
        path = select_output_path(runs_directory / f"{stem}{suffix}.png", is_plot_file)
        save_figure(plot_sweep(sweep), path)
        images.append(SweepImage(sweep.title, path.name, base64.b64encode(path.read_bytes()).decode()))
    return images


def _format_file_stem(sweep: Sweep) -> str:
    """Return `sweep-SUITE-DATASET-ROW`, with a classifier's protocol after the dataset."""
    record = sweep.points[0].records[0]
    parts = ["sweep", record.suite, record.dataset.name, sweep.protocol, sweep.row]
    return format_row_directory_name("-".join(filter(None, parts)))
