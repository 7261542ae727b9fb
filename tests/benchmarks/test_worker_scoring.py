"""Classification and localization give the same results in worker processes. The contract tests cover scoring."""

import logging
import sys
from dataclasses import replace

import numpy as np
import pytest

from vadbench.benchmarks import parallel
from vadbench.benchmarks.inference import classify_files
from vadbench.benchmarks.localization import compute_localization
from vadbench.lightning_modules.base import Detections

from helpers.miniature import build_method, create_trainer, list_method_names

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="videos are scored in worker processes only on Linux")


@pytest.fixture(autouse=True)
def require_worker_processes(monkeypatch, caplog):
    monkeypatch.setattr(parallel, "use_worker_processes", True)
    caplog.set_level(logging.INFO, "vadbench")
    yield
    assert not [record for record in caplog.get_records("call") if "one video at a time" in record.getMessage()]


def fit_method(name, data):
    """Return the method as the commands have it: trained, and loaded from its checkpoint."""
    trainer = create_trainer()
    trainer.fit(build_method(name), datamodule=data)
    trainer.save_checkpoint("model.ckpt")
    return type(trainer.lightning_module).load_from_checkpoint("model.ckpt", map_location="cpu", weights_only=True)


def set_worker_count(method, worker_count):
    method.execution = replace(method.execution, videos=worker_count)


@pytest.mark.slow
@pytest.mark.parametrize("name", list_method_names("classification"))
def test_class_probabilities_do_not_depend_on_the_worker_count(crowd_datamodule, name):
    data = crowd_datamodule.with_fold(crowd_datamodule.manifest.create_folds("paper", 0)[0])
    method = fit_method(name, data)
    inputs = [(method, video, method.get_detections(video).boxes) for video in data.test_videos[:2]]
    assert len(inputs) == 2
    set_worker_count(method, 1)
    expected, _ = classify_files(inputs)
    set_worker_count(method, 2)
    actual, _ = classify_files(inputs)
    for video_name, expected_probabilities in expected.items():
        np.testing.assert_allclose(actual[video_name], expected_probabilities, rtol=1e-4, atol=1e-5)


@pytest.mark.slow
def test_localization_of_memory_mapped_frames_does_not_depend_on_the_worker_count(anomaly_datamodule, tmp_path):
    method = build_method("frame-difference")
    detections = {video.name: Detections() for video in anomaly_datamodule.test_videos}
    files_by_worker_count = {}
    for worker_count in (1, 2):
        output_directory = tmp_path / f"workers-{worker_count}"
        output_directory.mkdir()
        set_worker_count(method, worker_count)
        assert compute_localization([(method, anomaly_datamodule)], detections, output_directory)
        files_by_worker_count[worker_count] = {path.name: path.read_bytes() for path in output_directory.iterdir()}
    assert files_by_worker_count[2] == files_by_worker_count[1]
