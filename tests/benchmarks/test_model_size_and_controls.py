"""Model size, the frame-index controls, and the metrics that older records lack."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

from vadbench import AnomalyMethod, FrameIndex, FrameIndexClassifier, Scores
from vadbench.benchmarks.model_size import measure_model_size
from vadbench.datamodules.types import CrowdVideo, Video
from vadbench.leaderboard.evaluation.evaluator import evaluate_protocol
from vadbench.leaderboard.evaluation.protocols import PROTOCOLS
from vadbench.lightning_modules.base import Detections

from helpers.miniature import build_method, create_trainer

VIDEO = Video("video", np.zeros((30, 8, 8, 1), np.uint8), 10)


class LinearMethod(AnomalyMethod):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(64, 3)

    def score_frames(self, frames, state):
        return Scores(self.layer(frames.flatten(1).float()).sum(dim=1)), None


def test_linear_layer_has_two_flops_per_weight():
    size = measure_model_size(LinearMethod(), VIDEO, Detections())
    assert (size.parameter_count, size.flops_per_frame) == (64 * 3 + 3, 2 * 64 * 3)


def test_method_without_counted_operations_has_no_flop_count():
    assert measure_model_size(FrameIndex(), VIDEO, Detections()).flops_per_frame is None


def test_frame_index_classifier_predicts_by_elapsed_seconds():
    method = FrameIndexClassifier()
    method.calibrate([CrowdVideo("video", list, 10, behaviors=np.repeat([0, 2], 100))])
    predictions = method.start(1).push(VIDEO.frames).argmax(dim=1).tolist()
    assert predictions[:9] + predictions[11:] == [0] * 9 + [2] * 19


def test_padded_and_video_mean_aucs_match_scikit_learn(rng):
    labels = {"a": rng.random(20) < 0.5, "b": np.ones(7, bool), "c": rng.random(30) < 0.2}
    scores = {video: rng.integers(1, 9, len(values)) / 10 for video, values in labels.items()}
    metrics = evaluate_protocol(scores, labels, "raw")
    padded_aucs = [roc_auc_score([0, *labels[video], 1], [0, *scores[video], 1]) for video in labels]
    means = [values.mean() for values in scores.values() for _ in values]
    assert metrics.padded_macro_auc == pytest.approx(np.mean(padded_aucs))
    assert metrics.video_mean_auc == pytest.approx(roc_auc_score(np.concatenate(list(labels.values())), means))


@pytest.mark.slow
@pytest.mark.parametrize("use_bench", [False, True])
def test_older_record_gains_the_missing_metrics(run_cli, ped2, use_bench):
    bench_command = "bench", "--datasets", "ucsd-ped2", "--methods", "frame-index"
    run_cli(*bench_command)
    (path,) = Path("runs").rglob("record.json")
    expected = json.loads(path.read_text())
    fields = json.loads(path.read_text())
    del fields["metrics"]["gaussian-10"], fields["metrics"]["raw"]["video_mean_auc"]
    path.write_text(json.dumps(fields))
    run_cli("leaderboard", "--recompute")
    run_cli(*bench_command if use_bench else ("leaderboard", "--update"))
    assert json.loads(path.read_text()) == expected


@pytest.mark.slow
def test_detector_is_counted_apart(anomaly_datamodule, detector_directory):
    method = build_method("sp-mlmegan", boxes="detector", detector=str(detector_directory), detector_height=32)
    create_trainer().fit(method, datamodule=anomaly_datamodule)
    video = anomaly_datamodule.test_videos[0]
    size = measure_model_size(method, video, method.get_detections(video))
    assert size.parameter_count == sum(parameter.numel() for parameter in method.parameters())
    assert min(size.detector_parameter_count, size.detector_flops_per_frame) > 0


@pytest.mark.parametrize(("protocol", "sigma", "divisor"), [("gaussian-10", 10, 1), ("per-video-smoothed", 3, 7)])
def test_protocol_matches_a_direct_convolution(rng, protocol, sigma, divisor):
    scores = np.array([0, *rng.uniform(0, 7, 50), 7])
    kernel = np.exp(-0.5 * (np.arange(-4 * sigma, 4 * sigma + 1) / sigma) ** 2)
    expected = np.convolve(np.pad(scores / divisor, 4 * sigma, "edge"), kernel / kernel.sum(), "valid")
    assert PROTOCOLS[protocol](scores) == pytest.approx(expected)
