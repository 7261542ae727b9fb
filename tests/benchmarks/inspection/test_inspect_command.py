"""`vadbench inspect` on real run directories."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from markupsafe import escape

from vadbench.benchmarks.inspection.anomaly_maps import MapLoader
from vadbench.benchmarks.inspection.runs import load_manifest, load_runs
from vadbench.datamodules.datasets.shanghaitech import ShanghaiTech
from vadbench.datamodules.datasets.synthetic_videos import write_shanghaitech
from vadbench.datamodules.registry import DATASETS
from vadbench.datamodules.video.sources import ImageSequenceSource
from vadbench.leaderboard.evaluation.prediction_files.scores import read_scores, write_scores
from vadbench.leaderboard.records import read_record
from vadbench.lightning_modules.frame_difference import FrameDifference

from helpers.scenes import generate_video, write_video

pytestmark = pytest.mark.slow
PREDICTOR = "helpers.plain_modules:PlainPredictor"
PLAIN_OVERRIDES = "--set", "data.clip_length=3", "data.image_size=[12,16]", "trainer.max_steps=1"
HEAT_MAP_CAPTION = "<figcaption>Heat map of"


@pytest.fixture
def create_run(run_cli):
    def create(method, *arguments, dataset="ucsd-ped2"):
        output_directory = Path(f"runs-{len(list(Path().glob('runs-*')))}")
        run_cli("bench", "--datasets", dataset, "--methods", method, "--out", output_directory, *arguments)
        return min(output_directory.rglob("record.json")).parent

    return create


@pytest.fixture
def run_directory(ped2, create_run):
    return create_run("frame-difference")


@pytest.fixture
def render_page(run_cli):
    return lambda *arguments: Path(run_cli("inspect", *arguments).strip()).read_text(encoding="utf-8")


def edit_record(directory, edit):
    record = json.loads((directory / "record.json").read_text())
    edit(record)
    (directory / "record.json").write_text(json.dumps(record))


def read_run_scores(directory):
    return read_scores(directory / "scores.csv", read_record(directory / "record.json").dataset.test_videos)


def copy_with_negated_scores(directory):
    copied_directory = shutil.copytree(directory, Path("negated"))
    scores = read_run_scores(directory)
    write_scores(copied_directory / "scores.csv", {video: -values for video, values in scores.items()})
    return copied_directory


def list_chart_videos(page):
    return re.findall(r'<h3 id="video-\d+">(.*?) <small>', page)


def test_page_has_the_recorded_auc_heat_maps_and_masks(run_directory, render_page):
    page = render_page(run_directory)
    assert f"AUC <b>{100 * read_record(run_directory / 'record.json').primary_metric[1]:.2f}%" in page
    assert page.count(HEAT_MAP_CAPTION) == page.count("<figcaption>Frame<") > 0
    assert "<figcaption>True mask" in page
    costs = [float(cost) for cost in re.findall(r"<small>cost ([\d.]+)", page)]
    assert len(costs) == 3
    assert costs == sorted(costs, reverse=True)


def test_page_references_no_other_resource(run_directory, render_page):
    references = re.findall(r'(?:src|href)="(.*?)"', render_page(run_directory))
    assert references
    assert [reference for reference in references if not reference.startswith(("data:", "#"))] == []


def test_maps_equal_those_of_the_whole_video_and_need_only_its_prefix(run_directory, monkeypatch):
    (run,) = load_runs([run_directory])
    manifest = load_manifest(run, None)
    source = manifest.test.videos[0]
    frames = list(source.read())
    expected_maps = FrameDifference().score_video(frames, maps=True).maps.numpy()
    frame_iterator = iter(frames)
    monkeypatch.setattr(ImageSequenceSource, "read", lambda self, on_damage: frame_iterator)
    run_maps = MapLoader(manifest, [], None).compute_maps(run, read_run_scores(run_directory), {source.name: {0, 4}})
    assert run_maps.maps.keys() == {(source.name, 0), (source.name, 4)}
    for (_, frame_index), anomaly_map in run_maps.maps.items():
        np.testing.assert_allclose(anomaly_map, expected_maps[frame_index], atol=1e-6)
    assert len(list(frame_iterator)) == len(frames) - 5


def test_maps_of_other_scores_are_omitted(run_directory, render_page):
    page = render_page(copy_with_negated_scores(run_directory))
    assert "does not reproduce the stored score" in page
    assert HEAT_MAP_CAPTION not in page


def test_run_without_checkpoint_has_frames_and_a_note(run_directory, render_page):
    (run_directory / "model.ckpt").unlink()
    page = render_page(run_directory)
    assert "No heat maps: the run has no checkpoint" in page
    assert "<figcaption>Frame<" in page


def test_each_video_uses_the_checkpoint_of_its_scene(create_run, render_page, monkeypatch):
    video_names = ("01_0014", "03_0031")
    write_shanghaitech(Path("data"), 2, video_names, lengths=(24, 40), size=(128, 96))
    monkeypatch.setitem(DATASETS, "shanghaitech", ShanghaiTech((48, 64), 2, video_names))
    overrides = "region_rows=1", "region_columns=2", "components=4", "vectors=2", "motion_threshold=1"
    directory = create_run("lu-2013", "--set", *overrides, dataset="shanghaitech")
    (run,) = load_runs([directory])
    key_frames = {video: {30} for video in video_names}
    run_maps = MapLoader(load_manifest(run, None), [], None).compute_maps(run, read_run_scores(directory), key_frames)
    assert len(list(directory.rglob("model.ckpt"))) == 2
    assert run_maps.maps.keys() == {(video, 30) for video in video_names}
    assert "<figcaption>True mask" in render_page(directory)


def test_labels_without_videos_give_curves_and_a_note(ped2, run_directory, render_page):
    Path("labels").mkdir()
    shutil.copy(ped2 / "Test" / "UCSDped2.m", "labels")
    page = render_page(run_directory, "--data", "labels")
    assert "No images" in page
    assert len(list_chart_videos(page)) == 3


def test_graded_entry_has_a_note(run_directory, run_cli, render_page):
    run_cli("grade", run_directory / "scores.csv", "--dataset", "ucsd-ped2", "--enter", "other", "--runs", "entries")
    assert "is a graded score file" in render_page(next(Path("entries").rglob("record.json")).parent)


def test_dataset_without_masks_has_heat_maps_only(ped2, create_run, render_page):
    for mask_directory in list(ped2.rglob("*_gt")):
        shutil.rmtree(mask_directory)
    page = render_page(create_run("frame-difference"))
    assert "This dataset has no pixel masks" in page
    assert HEAT_MAP_CAPTION in page


def test_record_does_not_import_its_class(run_directory, render_page):
    Path("untrusted_module.py").write_text("open('imported', 'w').close()")
    edit_record(run_directory, lambda record: record.update(method="untrusted_module:Model"))
    assert "--method untrusted_module:Model" in render_page(run_directory)
    assert not Path("imported").exists()


@pytest.mark.parametrize(("use_maps", "expected_text"), [(True, HEAT_MAP_CAPTION), (False, "frame scores only")])
def test_plain_module_is_loaded_with_method_option(ped2, create_run, render_page, use_maps, expected_text):
    directory = create_run(PREDICTOR, *PLAIN_OVERRIDES, f"use_maps={use_maps}")
    page = render_page(directory, "--method", PREDICTOR)
    assert expected_text in page
    assert "does not reproduce" not in page


def test_video_option_limits_the_page(run_directory, render_page):
    page = render_page(run_directory, "--video", "Test002", "--video", "Test003")
    assert sorted(list_chart_videos(page)) == ["Test002", "Test003"]
    assert "Test001" not in page


@pytest.mark.parametrize(("option", "expected_text"), [("--video", "Test001"), ("--method", "frame-difference")])
def test_unknown_name_is_refused_with_the_choices(run_directory, run_cli, option, expected_text):
    assert expected_text in run_cli("inspect", run_directory, option, "unknown", expect_failure=True)


def test_comparison_partitions_the_errors_of_a_run(run_directory, render_page):
    def count_frames(page, title):
        return int(re.search(rf">{title} <small>(\d+) frame", page)[1])

    other_directory = copy_with_negated_scores(run_directory)
    page = render_page(run_directory, other_directory)
    assert page.count('<path class="curve"') == 6
    for name, directory in (("A", run_directory), ("B", other_directory)):
        single_page = render_page(directory)
        for title in ("Misses", "False alarms"):
            frame_count = count_frames(page, f"{title} of {name} only") + count_frames(page, f"{title} of both")
            assert frame_count == count_frames(single_page, title)


@pytest.mark.parametrize(
    ("fields", "expected_message"),
    [({"label_digest": "other"}, "test labels differ"), ({"test_videos": {"Test001": 12}}, "test videos differ")],
)
def test_comparison_of_other_test_sets_is_refused(run_directory, run_cli, fields, expected_message):
    other_directory = shutil.copytree(run_directory, Path("other"))
    edit_record(other_directory, lambda record: record["dataset"].update(fields))
    assert expected_message in run_cli("inspect", run_directory, other_directory, expect_failure=True)
    assert not Path("plots").exists()


def test_row_name_stays_text(run_directory, run_cli):
    row = '../<script>"x"</script>'
    edit_record(run_directory, lambda record: record.update(row=row))
    page_path = Path(run_cli("inspect", run_directory).strip())
    page = page_path.read_text(encoding="utf-8")
    assert page_path.parent == Path("plots")
    assert escape(row) in page
    assert "<script>" not in page


def test_video_name_of_a_labeled_directory_stays_text(create_run, render_page):
    write_video("gate/Train/normal.mp4", generate_video(10))
    write_video("gate/Test/a <i>.mp4", generate_video(20, seed=1))
    Path("gate/labels.csv").write_text("video,start,end\na <i>.mp4,0.5,1\n")
    page = render_page(create_run("frame-difference", dataset="gate"))
    assert list_chart_videos(page) == ["a &lt;i&gt;"]
    assert "<i>" not in page


def test_only_an_earlier_page_is_replaced(run_directory, run_cli):
    page_path = Path(run_cli("inspect", run_directory).strip())
    assert Path(run_cli("inspect", run_directory).strip()) == page_path
    page_path.write_text("notes")
    assert Path(run_cli("inspect", run_directory).strip()) != page_path
    assert page_path.read_text() == "notes"


def test_classifier_page_has_the_recorded_confusion_matrix_and_frames(med, create_run, render_page):
    directory = create_run("majority-class", dataset="med")
    page = render_page(directory)
    counts = [int(count) for count in re.findall(r'<td style="background[^>]*>(\d+)<', page)]
    assert counts == np.sum(read_record(directory / "record.json").by_video, axis=0).tolist()
    assert page.count('alt="Frame"') == page.count(", p = ") > 0
    assert 'alt="Frame"' not in render_page(directory, directory)  # equal runs have no confusions of their own
