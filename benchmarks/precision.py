"""The floating-point precision that a method uses, observed from the torch functions that it calls."""

from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from vadbench.datamodules.types import Boxes, CrowdVideo, Video
from vadbench.lightning_modules.classifier import Classifier
from vadbench.lightning_modules.execution import has_bfloat16
from vadbench.lightning_modules.method import AnomalyMethod

PRECISIONS = ("bfloat16", "float16", "tf32", "float32", "float64")  # by ascending mantissa width
DEFAULT_PRECISION = "float32"  # of a method that does no floating-point arithmetic in torch
SAMPLE_FRAME_COUNT = 32
MIN_TF32_COMPUTE_CAPABILITY = (8, 0)

# The types "conv", "rnn" and "matmul" are named for their `fp32_precision` settings in `torch.backends`.
# Conversions, copies and indexing are absent, because a storage format is not a precision of arithmetic.
FUNCTION_NAMES_BY_OPERATION_TYPE = {
    "conv": "conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d convolution",
    "rnn": "lstm gru rnn_tanh rnn_relu",
    "matmul": "linear bilinear matmul mm bmm addmm baddbmm einsum tensordot lstm_cell gru_cell "
    "scaled_dot_product_attention multi_head_attention_forward",
    "elementwise": "add sub rsub mul div pow square abs sum mean",
}
OPERATION_TYPE_BY_FUNCTION_NAME = {
    name: operation_type for operation_type, names in FUNCTION_NAMES_BY_OPERATION_TYPE.items() for name in names.split()
}


class PrecisionObserver(TorchFunctionMode):
    """A context that records the precision of the arithmetic in its thread, without changing any result.

    It adds microseconds to each torch call, so it belongs around a sample of the work.
    """

    def __init__(self) -> None:
        super().__init__()
        self.precisions: set[str] = set()

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = function(*args, **(kwargs or {}))
        if operation_type := OPERATION_TYPE_BY_FUNCTION_NAME.get(getattr(function, "__name__", "").strip("_")):
            output = result[0] if isinstance(result, tuple) else result
            if isinstance(output, torch.Tensor):
                self.precisions.add(get_operation_precision(operation_type, output.dtype, output.device))
        return result


def get_operation_precision(operation_type: str, dtype: torch.dtype, device: torch.device) -> str:
    """Return the precision of an operation with an output of `dtype`, which a backend may lower for float32."""
    if dtype != torch.float32 or operation_type == "elementwise":
        return str(dtype).removeprefix("torch.")
    if device.type == "cuda" and torch.cuda.get_device_capability(device) >= MIN_TF32_COMPUTE_CAPABILITY:
        backend = torch.backends.cuda if operation_type == "matmul" else torch.backends.cudnn
        if getattr(backend, operation_type).fp32_precision == "tf32":
            return "tf32"
    if (
        device.type == "cpu"
        and getattr(torch.backends.mkldnn, operation_type).fp32_precision == "bf16"
        and has_bfloat16(device)
    ):
        return "bfloat16"
    return "float32"


def select_lowest_precision(precisions: Iterable[str | None]) -> str | None:
    """Return the lowest of `precisions` that is in `PRECISIONS`, or None if there is none."""
    return min(filter(PRECISIONS.__contains__, precisions), key=PRECISIONS.index, default=None)


def measure_precision(
    method: AnomalyMethod | Classifier,
    video: Video | CrowdVideo,
    boxes: Sequence[Boxes] | None = None,
    training_precision: str | None = None,
) -> str:
    """Score the start of `video`, and return the lowest precision that this or the training used.

    Args:
        method: The trained method, on its device and with its `execution`.
        video: A test video, of which the first `SAMPLE_FRAME_COUNT` frames, or for a classifier one chunk, are scored.
        boxes: The boxes of each frame, as `method.get_detections(video)` gives them.
        training_precision: `TrainingSummary.precision`. None leaves training out.
    """
    with PrecisionObserver() as observer:
        if isinstance(method, Classifier):
            assert isinstance(video, CrowdVideo)
            for chunk in islice(method.iterate_chunks(video, video.boxes if boxes is None else boxes), 1):
                method.start(video.fps).push(chunk.frames or [], chunk.boxes, chunk.emotions)
        else:
            assert isinstance(video, Video)
            method.score_video(video.frames[:SAMPLE_FRAME_COUNT], boxes=boxes)
    return select_lowest_precision([*observer.precisions, training_precision]) or DEFAULT_PRECISION
