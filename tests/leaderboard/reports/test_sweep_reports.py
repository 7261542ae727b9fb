"""The plots and notes of sweeps, from records alone."""

import base64
import itertools
from pathlib import Path

import numpy as np
import pytest

from vadbench.leaderboard.reports.board import Leaderboard
from vadbench.leaderboard.reports.sweep_plots import plot_sweep
from vadbench.leaderboard.reports.sweeps import SELECTION_NOTE, collect_sweeps, format_sweep_notes

PLOT_PATH = Path("runs/sweep-cpu-ucsd-ped2-model.png")


@pytest.fixture
def store_point(store_run):
    """Store one run of a sweep over all of `settings`, and return its record."""

    def store(settings, seed=0, auc=0.5, validation_loss=None):
        row = f"model ({', '.join(f'{name}={value}' for name, value in settings.items())})"
        sweep = {"row": "model", "settings": list(settings)}
        record = store_run(f"{row}-{seed}", row, seed, auc, method="model", settings=settings, sweep=sweep)
        if validation_loss is not None:
            record.training.validation["val/loss"] = validation_loss
        return record

    return store


def plot_records(records):
    (sweep,) = collect_sweeps(Leaderboard(records).rows)
    return plot_sweep(sweep).axes


def test_numeric_axis_shows_the_mean_and_standard_deviation(store_point):
    aucs = {(10, 0): 0.8, (10, 1): 0.9, (2, 0): 0.6, (2, 1): 0.6}
    (axes,) = plot_records(store_point({"steps": steps}, seed, auc) for (steps, seed), auc in aucs.items())
    line, _, (error_bars,) = axes.containers[0]
    np.testing.assert_allclose(line.get_xydata(), [[2, 60], [10, 85]])
    np.testing.assert_allclose(error_bars.get_segments()[1][:, 1], 85 + np.std([80, 90], ddof=1) * np.array([-1, 1]))


def test_list_values_are_ordered_categories(store_point):
    (axes,) = plot_records(store_point({"widths": widths}) for widths in ([16, 32], None, [8, 16]))
    assert [label.get_text() for label in axes.get_xticklabels()] == ["[8,16]", "[16,32]", "null"]


def test_wide_range_has_a_logarithmic_axis(store_point):
    (axes,) = plot_records(store_point({"rate": rate}) for rate in (1e-4, 1e-3, 1e-2))
    assert axes.get_xscale() == "log"


def test_each_setting_has_a_panel_with_a_line_for_each_other_value(store_point):
    panels = plot_records(store_point({"a": a, "b": b}) for a, b in itertools.product([1, 2], "xy"))
    assert {axes.get_xlabel(): axes.get_legend_handles_labels()[1] for axes in panels} == {
        "a": ["b=x", "b=y"],
        "b": ["a=1", "a=2"],
    }


@pytest.mark.slow
def test_settings_beyond_the_line_colors_get_separate_panels(store_point):
    points = itertools.product(range(2), range(4), range(3))
    panels = plot_records(store_point(dict(zip("abc", values, strict=True))) for values in points)
    assert [axes.get_title() for axes in panels if axes.get_xlabel() == "a"] == ["c=0", "c=1", "c=2"]


def test_validation_loss_has_its_own_panel(store_point):
    panels = plot_records(store_point({"steps": steps}, validation_loss=1 / steps) for steps in (1, 2))
    assert panels[1].containers[0][0].get_xydata().tolist() == [[1, 1], [2, 0.5]]


def test_note_names_the_lowest_validation_loss_and_not_the_best_auc(store_point):
    records = [store_point({"a": 1}, auc=0.9, validation_loss=2), store_point({"a": 2}, auc=0.6, validation_loss=1)]
    assert "lowest for model (a=2), at 1." in format_sweep_notes(Leaderboard(records).rows)[1]


def test_equal_validation_losses_are_not_mentioned(store_point):
    records = [store_point({"a": value}, validation_loss=1) for value in (1, 2)]
    assert format_sweep_notes(Leaderboard(records).rows) == [SELECTION_NOTE]


def test_table_without_a_sweep_has_no_note(store_run):
    assert format_sweep_notes(Leaderboard([store_run("a")]).rows) == []


@pytest.mark.slow
def test_leaderboard_writes_the_note_and_the_plot_from_records(store_point, run_cli):
    for value in ("$x^$", "plain"):
        store_point({"a": value})
    assert SELECTION_NOTE in run_cli("leaderboard", "--runs", "runs")
    assert base64.b64encode(PLOT_PATH.read_bytes()).decode() in Path("runs/leaderboard.html").read_text("utf-8")


@pytest.mark.slow
def test_plot_does_not_replace_a_users_file(store_point, run_cli):
    store_point({"a": 1})
    PLOT_PATH.write_text("mine")
    run_cli("leaderboard", "--runs", "runs")
    assert PLOT_PATH.read_text() == "mine"
    assert PLOT_PATH.with_stem(f"{PLOT_PATH.stem}-vadbench").exists()
