"""The built-in suites, suite files and `--set`."""

from pathlib import Path

import pytest
import pytorch_lightning as pl

from vadbench.benchmarks.jobs import expand_suite
from vadbench.benchmarks.overrides import apply_overrides
from vadbench.benchmarks.suites import BUILT_IN_SUITES, load_suite
from vadbench.lightning_modules.crowd import cnn_svm
from vadbench.lightning_modules.registry import METHODS
from vadbench.lightning_modules.sliding_window import create_stream_method

from helpers.miniature import PLAIN_MODULE_NAMES, create_trainer

MINIMAL_SUITE = "datasets: synthetic\nrows:\n  annealing-vrnn:\n"
DISTINCT_PAPER_JOBS = {repr((job.method, job.settings)): job for job in expand_suite(load_suite("paper"))}.values()
PLAIN_PAPER_JOBS = {job.method: job for job in DISTINCT_PAPER_JOBS if job.method in PLAIN_MODULE_NAMES}


@pytest.mark.slow
@pytest.mark.parametrize("suite_name", BUILT_IN_SUITES)
def test_every_suite_contains_every_method(suite_name):
    expected_methods = set(METHODS)
    if suite_name in ("ci", "ablations"):
        expected_methods -= {"conv-ae", "future-frame-prediction", "mnad"}
    if suite_name == "ablations":
        expected_methods -= {"3dcnn-svm", "crowd-forest", "emotion-lookup", "frame-index", "frame-index-classifier"}
        expected_methods.remove("object-flow-pca")
    assert {job.method for job in expand_suite(load_suite(suite_name))} == expected_methods


@pytest.mark.slow
@pytest.mark.parametrize("job", PLAIN_PAPER_JOBS.values(), ids=str)
def test_one_step_of_each_plain_paper_recipe(job, anomaly_datamodule):
    """The batch is one clip of small frames. The videos are padded to the clip length."""
    clip_options = job.data_options.model_copy(update={"batch_size": 1, "image_size": (24, 24)})
    module = job.build_module()
    trainer = create_trainer(max_steps=1)
    trainer.fit(module, datamodule=anomaly_datamodule.with_options(clip_options))
    assert trainer.global_step == 1
    method = create_stream_method(module, clip_options, "anomaly")
    assert method.score_video(anomaly_datamodule.test_videos[0].frames[:2]).frames.isfinite().tolist() == [True, True]


@pytest.mark.slow
@pytest.mark.parametrize("job", [job for job in DISTINCT_PAPER_JOBS if job.method not in PLAIN_PAPER_JOBS], ids=str)
def test_two_steps_of_each_paper_recipe(job, anomaly_datamodule, crowd_datamodule, detector_directory, monkeypatch):
    """Each stage runs two steps, with a batch size of 1, small frames and a tiny detector."""
    monkeypatch.setattr(cnn_svm, "MAX_SVM_WINDOW_COUNT", 20)
    step_counts = {name: 2 for name in job.settings if name.endswith("steps")}
    reductions = {"batch_size": 1, "calibration_cubes": 2, "detector": str(detector_directory), "detector_height": 32}
    if job.method == "object-flow-pca":
        reductions["components"] = 8  # the tiny detector gives few training boxes
    reductions["height"] = min(job.settings.get("height", 64), 64)
    overrides = step_counts | {name: value for name, value in reductions.items() if name in job.settings}
    method = job.method_class(**job.settings | overrides)
    if job.protocol:
        data = crowd_datamodule.with_fold(crowd_datamodule.manifest.create_folds(job.protocol, 0)[0])
    else:
        data = anomaly_datamodule
    pl.Trainer(logger=False, enable_checkpointing=False).fit(method, datamodule=data)
    step_counts.pop("warm_up_steps", None)  # these run in `calibrate`
    assert method.consumed_batch_count >= max(sum(step_counts.values()), 1)
    video = data.test_videos[0]
    scores = method.classify_video(video)[:9] if job.protocol else method.score_video(video.frames[:9]).frames
    assert len(scores) == 9
    assert scores.isfinite().all()


def expand_for_ped2_and_med(suite_name):
    return expand_suite(load_suite(suite_name).apply_selection(None, ["ucsd-ped2", "med"], [0]))


@pytest.mark.slow
def test_ablations_change_few_settings_of_the_cpu_recipe():
    cpu_settings = {(job.row, job.protocol): job.settings for job in expand_for_ped2_and_med("cpu")}
    for job in expand_for_ped2_and_med("ablations"):
        method_settings = cpu_settings[job.method, job.protocol]
        changed_count = sum(value != method_settings[name] for name, value in job.settings.items())
        if job.row == job.method:
            assert changed_count == 0, job.row
        elif "-literal" not in job.row:
            assert 1 <= changed_count <= 2, job.row
        assert job.settings == cpu_settings.get((job.row, job.protocol), job.settings)


@pytest.mark.slow
def test_ablations_are_distinct():
    jobs = expand_for_ped2_and_med("ablations")
    assert len({repr((job.method, job.protocol, job.settings)) for job in jobs}) == len(jobs)


def test_row_does_not_run_on_an_excluded_dataset(run_cli):
    Path("mine.yaml").write_text(f"{MINIMAL_SUITE}    exclude_datasets: Synthetic")
    jobs = expand_suite(load_suite("mine.yaml").apply_selection(["annealing-vrnn"], ["synthetic", "avenue"], None))
    assert [job.dataset for job in jobs] == ["avenue"]
    output = run_cli("bench", "--suite", "mine.yaml", "--methods", "annealing-vrnn", expect_failure=True)
    assert "none of these rows" in output


def test_suite_file_may_have_a_bom_crlf_mixed_case_and_loose_types():
    text = (
        "datasets: [UCSD-Ped2, synthetic]\n"
        "seeds: 3\n"
        "rows:\n"
        "  Annealing-VRNN:\n"
        "    settings: {learning_rate: 1e-3}\n"
        "    per_dataset: {synthetic: {height: '64'}}"
    )
    Path("paper.yaml").write_text(text, "utf-8-sig", newline="\r\n")
    _, ped2_job, _, synthetic_job = expand_suite(load_suite("paper.yaml"))
    assert ped2_job.suite == "custom-paper"
    assert ped2_job.dataset == "ucsd-ped2"
    assert ped2_job.seed == 3
    assert ped2_job.settings["learning_rate"] == 0.001
    assert synthetic_job.settings == ped2_job.settings | {"height": 64}


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("", "must hold the keys"),
        ("rows: [", "not valid YAML"),
        (f"{MINIMAL_SUITE}name: paper", "file's name"),
        (f"{MINIMAL_SUITE}sedes: [1]", "sedes"),
        (f"{MINIMAL_SUITE}seeds: [-1]", "seeds"),
        (f"{MINIMAL_SUITE}  annealing-vrnn:\n", "given twice"),
        (f"{MINIMAL_SUITE}  ../up:\n", "pattern"),
        (f"{MINIMAL_SUITE}  nothing:\n", "unknown method 'nothing'"),
        (f"{MINIMAL_SUITE}  no.such:Class:\n", "cannot import"),
        (f"{MINIMAL_SUITE}  pathlib:Path:\n", "not a subclass"),
        (f"{MINIMAL_SUITE}    settings: {{stpes: 1}}", "unknown setting 'stpes'"),
        (f"{MINIMAL_SUITE}    settings: {{steps: 0}}", "steps: Input should be greater than 0"),
        (f"{MINIMAL_SUITE}    settings: {{learning_rate: .inf}}", "finite"),
        (f"{MINIMAL_SUITE}    per_dataset: {{ped3: {{}}}}", "unknown dataset 'ped3'"),
        (f"{MINIMAL_SUITE}    not_on: avenue", "the key 'not_on' was renamed to 'exclude_datasets'"),
        (f"{MINIMAL_SUITE}if_present: avenue", "the key 'if_present' was renamed to 'optional_datasets'"),
        (f"{MINIMAL_SUITE}  sp-mlmegan: {{settings: {{least_area: 5}}}}", "'least_area' was renamed to 'min_box_area'"),
    ],
)
def test_invalid_suite_is_reported_before_anything_runs(run_cli, text, expected_message):
    Path("mine.yaml").write_text(text)
    assert expected_message in run_cli("bench", "--suite", "mine.yaml", expect_failure=True)
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("selected_seeds", "expected_seeds"),
    [(None, {"frame-difference": [1], "frame-index": [4, 5]}), ([7], {"frame-difference": [7], "frame-index": [7]})],
)
def test_row_seeds_replace_suite_seeds_but_not_selected_seeds(selected_seeds, expected_seeds):
    Path("mine.yaml").write_text("datasets: synthetic\nseeds: 1\nrows:\n  frame-index: {seeds: [4, 5]}\n")
    jobs = expand_suite(load_suite("mine.yaml").apply_selection(None, None, selected_seeds))
    assert {row: [job.seed for job in jobs if job.row == row] for row in expected_seeds} == expected_seeds


def test_overrides_reach_the_matching_rows_and_rename_a_built_in_suite():
    methods = ["annealing-vrnn", "sp-mlmegan", "causal-crowd"]
    suite = load_suite("cpu").apply_selection(methods, ["ucsd-ped1", "med"], [0])
    overrides = ["height=64", "SP-MLMEGAN-by-row.min_box_area = 7", "causal-crowd.steps=5", "sp-mlmegan.tile=null"]
    jobs = expand_suite(apply_overrides(suite, overrides))
    settings = {job.row: job.settings for job in jobs if job.protocol in (None, "paper")}
    assert {job.suite for job in jobs} == {"custom-cpu"}
    assert settings["annealing-vrnn (height=64)"]["height"] == 64
    assert settings["annealing-vrnn (height=64)"]["steps"] > 5
    assert settings["sp-mlmegan (tile=null)"]["min_box_area"] == 50
    assert settings["sp-mlmegan-by-row (min_box_area=7, tile=null)"]["min_box_area"] == 7
    assert settings["sp-mlmegan-by-row (min_box_area=7, tile=null)"]["tile"] is None
    assert settings["causal-crowd (steps=5)"]["steps"] == 5


@pytest.mark.parametrize(
    ("override", "expected_message"),
    [
        ("steps", "NAME=VALUE"),
        ("stpes=1", "no row has"),
        ("x.steps=1", "no row named x"),
        ("steps=[", "steps=["),
        ("steps=0", "greater"),
        ("least_area=5", "'least_area' was renamed to 'min_box_area'"),
        ("sp-mlmegan.least_area=5", "'least_area' was renamed to 'min_box_area'"),
        ("scene-prior.least_area=5", "no row named scene-prior has the setting 'least_area'"),
    ],
)
def test_invalid_override_is_reported(run_cli, override, expected_message):
    assert expected_message in run_cli("bench", "--set", override, expect_failure=True)
