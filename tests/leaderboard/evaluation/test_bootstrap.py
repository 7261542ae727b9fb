"""Paired bootstrap comparisons, and external entries in the tables and on the HTML page."""

import re
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter1d
from torchmetrics.functional.classification import multiclass_cohen_kappa

from vadbench.leaderboard.evaluation.classification import bootstrap_kappa, compute_video_confusions
from vadbench.leaderboard.evaluation.frame_metrics import sample_bootstrap_weights
from vadbench.leaderboard.evaluation.prediction_files.scores import write_scores
from vadbench.leaderboard.records import read_records
from vadbench.leaderboard.reports.board import Leaderboard

from helpers.miniature import PED2, get_frame_labels
from helpers.reference_metrics import compute_pairwise_auc

LABELS = {video: get_frame_labels(video) for video in PED2.test}


def generate_scores(signal, seed):
    """Uniform noise, plus `signal` on the anomalous frames."""
    rng = np.random.default_rng(seed)
    return {video: np.where(labels, signal, 0) + rng.random(len(labels)) for video, labels in LABELS.items()}


def compute_resampled_auc(scores, video_counts):
    videos = np.repeat(list(LABELS), video_counts)
    labels = np.concatenate([LABELS[video] for video in videos])
    smoothed_scores = np.concatenate([gaussian_filter1d(scores[video], 3, mode="nearest") for video in videos])
    return np.nan if labels.all() else compute_pairwise_auc(smoothed_scores, labels)


class TagCollector(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags = []
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def find_attributes(self, tag_name=None):
        return [attributes for tag, attributes in self.tags if tag_name in (None, tag)]


@pytest.fixture
def enter_scores(run_cli, ped2):
    def enter(name, signal, seed=0, **options):
        write_scores(Path("mine.csv"), generate_scores(signal, seed))
        return run_cli("grade", "mine.csv", "--dataset", "ucsd-ped2", "--enter", name, "--seed", seed, **options)

    return enter


@pytest.fixture
def three_entries(enter_scores):
    for name, signal in (("best", 5), ("twin", 5), ("weak", 0)):
        enter_scores(name, signal, seed=2)


@pytest.fixture
def markup_record_path(run_cli, enter_scores):
    """An entry whose name holds HTML, LaTeX and non-Latin characters, with its tables written."""
    enter_scores("方法 one", 1)
    path = next(Path("runs").rglob("record.json"))
    path.write_text(path.read_text().replace('"official"', '"x"').replace('"row": "', '"row": "<script>_%$ '))
    run_cli("leaderboard")
    return path


@pytest.mark.slow
def test_difference_interval_pairs_the_bootstrap_samples_of_the_seed_means(enter_scores):
    enter_scores("good", 0.4, seed=0)
    enter_scores("good", 0.4, seed=1)
    enter_scores("poor", 0, seed=2)
    samples, sample_counts = np.unique(sample_bootstrap_weights(3).astype(int), axis=0, return_counts=True)
    differences = [
        np.mean([compute_resampled_auc(generate_scores(0.4, seed), sample) for seed in (0, 1)])
        - compute_resampled_auc(generate_scores(0, 2), sample)
        for sample in samples
    ]
    expected = np.nanquantile(np.repeat(differences, sample_counts), [0.025, 0.975])
    poor_row = Leaderboard(read_records(Path("runs")).values()).rows.set_index("row").loc["poor"]
    assert [poor_row["behind_best_low"], poor_row["behind_best_high"]] == pytest.approx(expected)


@pytest.mark.parametrize("sample_index", range(5))
def test_bootstrap_kappa_equals_kappa_of_the_resampled_videos(rng, sample_index):
    labels = {video: rng.integers(0, 5, 30) for video in "abcd"}
    predictions = {video: rng.integers(0, 5, 30) for video in "abcd"}
    videos = np.repeat(list("abcd"), sample_bootstrap_weights(4)[sample_index].astype(int))
    expected = multiclass_cohen_kappa(
        torch.from_numpy(np.concatenate([predictions[video] for video in videos])),
        torch.from_numpy(np.concatenate([labels[video] for video in videos])),
        num_classes=5,
    )
    actual = bootstrap_kappa(compute_video_confusions(predictions, labels))[sample_index]
    assert actual == pytest.approx(expected.item(), abs=1e-6)


@pytest.mark.slow
def test_table_marks_only_an_insignificant_difference(run_cli, three_entries):
    rankings = run_cli("leaderboard").split("## Further metrics")[0]
    lines = {line.split()[1]: line for line in rankings.splitlines() if "(outside)" in line}
    assert "≈" in lines["twin"]
    assert "≈" not in lines["weak"]


@pytest.mark.slow
def test_compare_prints_a_signed_difference_for_names_in_any_case(run_cli, three_entries):
    assert re.search(r"\| -[\d.]+ \(-[\d.]+ to -[\d.]+\) +\|", run_cli("compare", "Weak", "best"))


@pytest.mark.slow
def test_compare_lists_the_rows_for_an_unknown_name(run_cli, three_entries):
    assert "The rows are best (outside), twin" in run_cli("compare", "best", "none", expect_failure=True)


@pytest.mark.slow
def test_external_entry_joins_the_table_of_its_labels(run_cli, enter_scores, suite):
    run_cli("bench", "--suite", suite, "--methods", "frame-difference")
    enter_scores("annealing-vrnn", 5)
    rankings = Path("runs/leaderboard.md").read_text().split("## Published")[0]
    assert rankings.count("## small") == 1
    assert "## outside" not in rankings
    assert "96.56" not in rankings  # the published AUC of the built-in row with that name
    assert re.search(r"\| annealing-vrnn \(outside\) .*\| - +\|\n", rankings)
    run_cli("leaderboard", "--check", "--recompute")


@pytest.mark.slow
def test_repeated_entry_supersedes_the_earlier_one(run_cli, enter_scores):
    enter_scores("mine", 5)
    assert "earlier entry moved" in enter_scores("mine", 4)
    run_cli("leaderboard", "--check", "--recompute")


def test_entry_name_cannot_be_a_path(enter_scores):
    assert "entry's name" in enter_scores("../up", 0, expect_failure=True)


@pytest.mark.slow
def test_classifier_predictions_can_be_entered(run_cli, med):
    run_cli("bench", "--datasets", "med", "--methods", "majority-class")
    assert "Outside entries" not in run_cli("leaderboard")
    run_cli("grade", next(Path("runs").glob("*/med-held-out/*/*/scores.csv")), "--dataset", "med", "--enter", "mine")
    assert re.search(r"\| 0\.000 \(0\.000 to 0\.000\) ≈", run_cli("compare", "mine", "majority-class"))
    assert "Confusion matrices" in Path("runs/leaderboard.html").read_text()


@pytest.mark.slow
def test_row_name_is_escaped_in_html_and_latex(markup_record_path):
    assert len(TagCollector("runs/leaderboard.html").find_attributes("script")) == 1
    assert r"\textless{}script\textgreater{}\_\%\$ 方法" in Path("runs/leaderboard.tex").read_text(encoding="utf-8")


@pytest.mark.slow
def test_page_refers_only_to_its_records(markup_record_path):
    page = TagCollector("runs/leaderboard.html")
    assert not [tag for tag in page.find_attributes() if "src" in tag or "//" in tag.get("href", "")]
    urls = [link["href"] for link in page.find_attributes("a") if not link["href"].startswith("#")]
    assert [Path("runs", unquote(url)) for url in urls] == [markup_record_path]


@pytest.mark.slow
def test_page_shades_the_anomalous_frames(markup_record_path):
    rectangles = TagCollector("runs/leaderboard.html").find_attributes("rect")
    spans = [(float(rectangle["x"]), float(rectangle["width"])) for rectangle in rectangles]
    assert spans[1:] == [(50, 50), (0, 40), (0, 100)]


@pytest.mark.slow
def test_page_has_no_score_curves_without_the_labels(run_cli, markup_record_path):
    run_cli("leaderboard", "--data", "nowhere")
    assert not TagCollector("runs/leaderboard.html").find_attributes("rect")
