"""`vadbench plot`."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from vadbench.leaderboard.records import TrainingSummary
from vadbench.leaderboard.reports.plots import is_plot_file, plot_score_curves, plot_training_curves


@pytest.mark.slow
def test_plot_accepts_a_row_name_that_is_invalid_mathtext(run_cli, store_run, ped2):
    store_run("a", row="$not^^maths$")
    with Image.open(run_cli("plot", "runs/a").strip()) as image:
        assert image.width > 1000


def test_plot_rejects_a_directory_without_a_record(run_cli, store_run):
    store_run("a")
    assert "holds no record.json" in run_cli("plot", "runs", expect_failure=True)


def test_score_curve_is_drawn_over_the_shaded_anomalous_frames(store_run, frame_labels):
    scores = {video: np.arange(float(len(labels))) for video, labels in frame_labels.items()}
    axes = plot_score_curves(store_run("a"), scores, frame_labels).axes[0]
    shaded_area = axes.collections[0].get_paths()[0]
    is_shaded = [shaded_area.contains_point((frame_index, 0.5)) for frame_index in range(1, 11)]
    assert is_shaded == frame_labels["Test001"][1:11].tolist()
    assert len(axes.lines[0].get_ydata()) == 12


def create_training_summary(**fields):
    return TrainingSummary(digest="a", steps=2, frames=2, seconds=1, peak_memory_mb=1, logged={}, **fields)


@pytest.mark.slow
def test_plot_writes_one_image_for_each_run(run_cli, store_run, ped2):
    store_run("a")
    store_run("b", seed=1)
    assert len(set(run_cli("plot", "runs/a", "runs/b").split())) == 2


@pytest.mark.slow
def test_plot_writes_the_training_curves_of_all_runs_to_one_image(run_cli, store_run):
    for name in ("a", "$b^^$"):
        store_run(name, training=create_training_summary(loss_curve=[2, 1], metric_curves={"$k^^l$": [None, 3]}))
    (image_path,) = run_cli("plot", "runs/a", "runs/$b^^$", "--metrics", "loss", "$k^^l$").split()
    assert image_path.endswith("runs-a-training.png")
    assert is_plot_file(Path(image_path))


@pytest.mark.parametrize(
    ("training", "expected_names"), [(None, "none"), (create_training_summary(loss_curve=[1]), "loss")]
)
def test_plot_rejects_a_metric_without_a_curve(run_cli, store_run, training, expected_names):
    store_run("a", training=training)
    output = run_cli("plot", "runs/a", "--metrics", "kl", expect_failure=True)
    assert f"no training curve of 'kl'; its curves: {expected_names}" in output


def test_training_curve_is_drawn_at_the_centers_of_its_parts_with_gaps_for_missing_values():
    axes = plot_training_curves({"kl": [[4, None], [3]]}, ["first", "second"]).axes[0]
    np.testing.assert_array_equal(axes.lines[0].get_xydata(), [[25, 4], [75, np.nan]])
    np.testing.assert_array_equal(axes.lines[1].get_xydata(), [[50, 3]])


@pytest.mark.parametrize(("curve", "expected"), [([1, 2], "linear"), ([1e-4, 2], "log"), ([0, 2], "linear")])
def test_training_curve_has_a_log_scale_only_for_a_wide_positive_range(curve, expected):
    assert plot_training_curves({"kl": [curve]}, ["run"]).axes[0].get_yscale() == expected
