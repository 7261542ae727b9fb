import json
import logging
from pathlib import Path

import numpy as np
import pytest

from vadbench.lightning_modules.crowd.counting import MajorityClass
from vadbench.lightning_modules.frame_difference import FrameDifference

from helpers.miniature import PED2, generate_frames, get_frame_labels, write_image

BASELINE_PATH = Path("baselines/plain.json")


@pytest.fixture
def run_regression(run_cli):
    Path("plain.yaml").write_text("datasets: ucsd-ped2\nrows: {}")

    def run(*arguments, **options):
        return run_cli("regression", "--suite", "plain.yaml", "--baselines", "baselines", *arguments, **options)

    return run


@pytest.fixture
def accepted_ped2(run_regression, ped2):
    """A miniature Ped2 whose masks cover only the left third of the frame, with an accepted baseline."""
    for path in ped2.glob("Test/*_gt/*.bmp"):
        mask = np.zeros((32, 48), np.uint8)
        mask[10:22, :16] = 255 if get_frame_labels(path.parent.name.removesuffix("_gt"))[int(path.stem[-3:]) - 1] else 0
        write_image(mask, path)
    run_regression("--accept")
    return ped2


@pytest.fixture
def accepted_ped2_and_med(run_regression, ped2, med):
    Path("plain.yaml").write_text("datasets: [ucsd-ped2, med]\nrows: {}")
    run_regression("--accept")


def parse_results(output):
    """Return the last cell of each table row, by dataset, protocol and metric."""
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in output.splitlines() if line.startswith("|")]
    return {(row[0], row[2], row[3]): row[-1] for row in rows[2:]}


def get_ped2_result(output, metric):
    return parse_results(output)["ucsd-ped2", "standard", metric]


def patch_frame_difference(monkeypatch, transform_scores):
    original_method = FrameDifference.score_frames

    def score_frames(*arguments, **options):
        scores, state = original_method(*arguments, **options)
        return transform_scores(scores), state

    monkeypatch.setattr(FrameDifference, "score_frames", score_frames)


def negate_scores(scores):
    return scores._replace(frames=-scores.frames)


def mirror_maps(scores):
    return scores if scores.maps is None else scores._replace(maps=scores.maps.flip(-1))


def test_missing_baseline_file_is_reported(run_regression, ped2):
    assert "make it with --accept" in run_regression(expect_failure=True)


@pytest.mark.slow
def test_unchanged_code_passes_every_metric(run_regression, accepted_ped2_and_med):
    results = parse_results(run_regression())
    assert [metric for _, _, metric in results] == ["Kappa", "Kappa", "AUC", "Pixel AUC", "RBDC", "TBDC"]
    assert set(results.values()) == {"holds"}


@pytest.mark.slow
def test_check_leaves_no_runs_and_no_cache(run_regression, accepted_ped2):
    run_regression()
    assert not Path("runs").exists()
    assert not Path("cache").exists()


@pytest.mark.slow
def test_passing_row_trains_only_the_first_seed(run_regression, accepted_ped2, caplog):
    caplog.clear()
    with caplog.at_level(logging.INFO, "vadbench"):
        run_regression()
    assert "seed 0" in caplog.text
    assert "seed 1" not in caplog.text


@pytest.mark.slow
def test_decrease_fails(run_regression, accepted_ped2, monkeypatch):
    patch_frame_difference(monkeypatch, negate_scores)
    assert get_ped2_result(run_regression(expect_failure=True), "AUC") == "FAILS: fell"


@pytest.mark.slow
def test_increase_fails(run_regression, ped2, monkeypatch):
    with monkeypatch.context() as patch:
        patch_frame_difference(patch, negate_scores)
        run_regression("--accept")
    assert get_ped2_result(run_regression(expect_failure=True), "AUC") == "FAILS: rose"


@pytest.mark.slow
def test_accepting_one_dataset_updates_it_and_keeps_the_others(run_regression, accepted_ped2_and_med, monkeypatch):
    patch_frame_difference(monkeypatch, negate_scores)
    assert "3 baselines" in run_regression("--accept", "--datasets", "UCSD-Ped2")
    assert set(parse_results(run_regression()).values()) == {"holds"}


@pytest.mark.slow
def test_mirrored_maps_fail_with_unchanged_frame_scores(run_regression, accepted_ped2, monkeypatch):
    patch_frame_difference(monkeypatch, mirror_maps)
    output = run_regression(expect_failure=True)
    assert get_ped2_result(output, "AUC") == "holds"
    assert get_ped2_result(output, "RBDC").startswith("FAILS")


@pytest.mark.slow
def test_method_that_no_longer_returns_maps_fails(run_regression, accepted_ped2, monkeypatch):
    patch_frame_difference(monkeypatch, lambda scores: scores._replace(maps=None))
    assert get_ped2_result(run_regression(expect_failure=True), "RBDC") == "FAILS: its run has no such metric"


@pytest.mark.slow
def test_baseline_file_without_localization_passes_with_a_note(run_regression, accepted_ped2):
    content = json.loads(BASELINE_PATH.read_text())
    del content["baselines"][0]["localization"]
    BASELINE_PATH.write_text(json.dumps(content))
    assert get_ped2_result(run_regression(), "AUC") == "holds (localisation is not checked: the baseline has none)"


@pytest.mark.slow
def test_different_encoding_passes_with_a_note(run_regression, accepted_ped2):
    write_image(np.zeros((32, 48), np.uint8), accepted_ped2 / "Train" / "Train001" / "002.tif")
    assert get_ped2_result(run_regression(), "AUC") == "holds (another encoding of the videos)"


@pytest.mark.slow
def test_different_labels_fail(run_regression, accepted_ped2):
    label_path = accepted_ped2 / "Test" / "UCSDped2.m"
    label_path.write_text(label_path.read_text().replace("[1:4]", "[1:5]"))
    assert "labels are not the baseline's" in get_ped2_result(run_regression(expect_failure=True), "AUC")


@pytest.mark.slow
def test_row_without_baseline_fails(run_regression, accepted_ped2):
    BASELINE_PATH.write_text(json.dumps({"baselines": []}))
    assert get_ped2_result(run_regression(expect_failure=True), "AUC") == "FAILS: it has no baseline"


@pytest.mark.slow
def test_failed_run_fails_the_check(run_regression, accepted_ped2_and_med, monkeypatch):
    monkeypatch.setattr(MajorityClass, "classify_chunk", lambda *_: 1 / 0)
    assert list(parse_results(run_regression(expect_failure=True)).values()).count("FAILS: its run is missing") == 2


@pytest.mark.slow
def test_failed_run_leaves_the_baseline_file_unchanged(run_regression, accepted_ped2, monkeypatch):
    previous_content = BASELINE_PATH.read_text()
    patch_frame_difference(monkeypatch, lambda _: 1 / 0)
    run_regression("--accept", expect_failure=True)
    assert BASELINE_PATH.read_text() == previous_content


@pytest.fixture
def labeled_directory():
    directory = Path("site/Gate")
    for video in ("Train001", "Test001"):
        for frame_index, frame in enumerate(np.concatenate([generate_frames(video)] * 2)):
            write_image(frame, directory / video[:-3].lower() / video / f"{frame_index:03d}.png")
    last_index = PED2.test["Test001"] - 1
    (directory / "labels.csv").write_text(f"video,start_frame,end_frame\nTest001,6,{last_index}\n")
    return directory


@pytest.mark.slow
def test_labeled_directory_passes_after_accept(run_regression, labeled_directory):
    run_regression("--accept", "--datasets", labeled_directory)
    results = parse_results(run_regression("--datasets", labeled_directory))
    assert results["Gate", "standard", "AUC"].startswith("holds")


@pytest.mark.slow
def test_accepting_a_labeled_directory_again_replaces_its_baseline(run_regression, labeled_directory):
    run_regression("--accept", "--datasets", labeled_directory)
    assert "holds 1 baselines" in run_regression("--accept", "--datasets", labeled_directory)


@pytest.mark.slow
def test_labeled_directory_outside_tolerance_gets_the_other_seeds(run_regression, labeled_directory):
    run_regression("--accept", "--datasets", labeled_directory)
    content = json.loads(BASELINE_PATH.read_text())
    value = content["baselines"][0]["values"][0]
    content["baselines"][0]["values"] = [value - 0.03, value, value + 0.03]
    BASELINE_PATH.write_text(json.dumps(content))
    assert "| 3 " in run_regression("--datasets", labeled_directory)
