"""The observed precision of a method."""

from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch

from vadbench.benchmarks.precision import get_operation_precision, measure_precision
from vadbench.lightning_modules.execution import Execution
from vadbench.lightning_modules.method import AnomalyMethod
from vadbench.lightning_modules.stream import Scores

from helpers.miniature import build_method, create_trainer, list_method_names

BFLOAT16_EXECUTION = Execution(bfloat16=True, channels_last=True, chunk=8)
FLOAT32_EXECUTION = Execution(bfloat16=False, channels_last=True, chunk=8)


class ConvolutionMethod(AnomalyMethod):
    """Runs its network in the context that `create_context(self)` returns."""

    def __init__(self, create_context):
        super().__init__()
        self.create_context = create_context
        self.network = torch.nn.Conv2d(1, 1, 3)

    def score_frames(self, frames, state):
        with self.create_context(self):
            maps = self.network(frames[:, None, :8, :8, 0].float())
        return Scores(maps.float().mean(dim=(1, 2, 3))), state


@pytest.mark.parametrize(
    ("create_context", "execution", "expected"),
    [
        pytest.param(lambda method: nullcontext(), BFLOAT16_EXECUTION, "float32", id="no autocast"),
        pytest.param(lambda method: method.autocast(), BFLOAT16_EXECUTION, "bfloat16", id="enabled autocast"),
        pytest.param(lambda method: method.autocast(), FLOAT32_EXECUTION, "float32", id="disabled autocast"),
        pytest.param(lambda method: torch.autocast("cpu", torch.float16), FLOAT32_EXECUTION, "float16", id="own"),
    ],
)
def test_precision_is_what_the_network_ran_in(anomaly_datamodule, create_context, execution, expected):
    method = ConvolutionMethod(create_context)
    method.execution = execution
    assert measure_precision(method, anomaly_datamodule.test_videos[0]) == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "expected"),
    [("frame-difference", "float32"), ("lu-2013", "float32"), ("annealing-vrnn", "bfloat16")],
)
def test_only_built_in_methods_with_a_network_use_bfloat16(anomaly_datamodule, name, expected):
    method = build_method(name)
    create_trainer().fit(method, datamodule=anomaly_datamodule)
    method.execution = BFLOAT16_EXECUTION
    assert measure_precision(method, anomaly_datamodule.test_videos[0]) == expected


def test_a_lower_training_precision_is_reported(anomaly_datamodule):
    method = build_method("frame-difference")
    assert measure_precision(method, anomaly_datamodule.test_videos[0], training_precision="tf32") == "tf32"


@pytest.mark.parametrize("name", list_method_names("classification"))
def test_classifiers_use_float32(crowd_datamodule, name):
    video = crowd_datamodule.with_fold(crowd_datamodule.manifest.create_folds("paper", 0)[0]).test_videos[0]
    assert measure_precision(build_method(name), video) == "float32"


@pytest.mark.parametrize(
    ("operation_type", "compute_capability", "matmul_setting", "expected"),
    [
        ("conv", (9, 0), "ieee", "tf32"),
        ("rnn", (9, 0), "ieee", "tf32"),
        ("conv", (7, 5), "ieee", "float32"),
        ("matmul", (9, 0), "ieee", "float32"),
        ("matmul", (9, 0), "tf32", "tf32"),
        ("elementwise", (9, 0), "tf32", "float32"),
    ],
)
def test_tf32_is_reported_where_a_gpu_uses_it(
    monkeypatch, operation_type, compute_capability, matmul_setting, expected
):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: compute_capability)
    monkeypatch.setattr(torch.backends.cuda, "matmul", SimpleNamespace(fp32_precision=matmul_setting))
    assert get_operation_precision(operation_type, torch.float32, torch.device("cuda")) == expected
