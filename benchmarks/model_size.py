"""A trained method's parameter count and FLOPs per frame, measured on a sample of a test video."""

from collections.abc import Callable
from itertools import islice

from torch import nn
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.utils.flop_counter import FlopCounterMode

from vadbench.datamodules.types import CrowdVideo, Video
from vadbench.leaderboard.records import ModelSize
from vadbench.lightning_modules.base import Detections
from vadbench.lightning_modules.classifier import Classifier
from vadbench.lightning_modules.method import AnomalyMethod

SAMPLE_FRAME_COUNT = 16


def measure_model_size(
    method: AnomalyMethod | Classifier, video: Video | CrowdVideo, detections: Detections
) -> ModelSize:
    """Stream the start of `video`, and count the FLOPs of up to `SAMPLE_FRAME_COUNT` frames after a warm-up.

    `detections` is the result of `method.get_detections(video)`. If a detector computed it, that is run on one frame.
    """
    boxes = detections.boxes
    if isinstance(method, Classifier):
        assert isinstance(video, CrowdVideo)
        frames = list(islice(video.read(), 2 * SAMPLE_FRAME_COUNT))
        frame_count = len(frames)
        warmup_count = frame_count // 2
        class_stream = method.start(video.fps)
        emotions = video.emotions
        boxes = video.boxes if boxes is None else boxes

        def push_frames(window: slice) -> object:
            window_emotions = None if emotions is None else emotions[window]
            return class_stream.push(frames[window], None if boxes is None else boxes[window], window_emotions)

        def detect_first_frame() -> object:
            return method.get_detections(CrowdVideo(video.name, lambda: iter(frames[:1]), video.fps))

    else:
        assert isinstance(video, Video)
        warmup_count = method.history + method.lookahead + 1
        frame_count = min(len(video), warmup_count + SAMPLE_FRAME_COUNT)
        stream = method.start()

        def push_frames(window: slice) -> object:
            return stream.push(video.frames[window], None if boxes is None else boxes[window])

        def detect_first_frame() -> object:
            return method.get_detections(Video(video.name, video.frames[:1], video.fps))

    push_frames(slice(warmup_count))
    flop_count, called_parameters = _count_operations(lambda: push_frames(slice(warmup_count, frame_count)))
    detector_flop_count, detector_parameters = (
        _count_operations(detect_first_frame) if detections.seconds else (0, set())
    )
    stored_names = method.state_dict().keys()
    return ModelSize(
        parameter_count=sum(parameter.numel() for parameter in called_parameters | set(method.parameters())),
        buffer_value_count=sum(buffer.numel() for name, buffer in method.named_buffers() if name in stored_names),
        flops_per_frame=flop_count // max(frame_count - warmup_count, 1) or None,
        detector_parameter_count=sum(parameter.numel() for parameter in detector_parameters) or None,
        detector_flops_per_frame=detector_flop_count or None,
    )


def count_flops(function: Callable[[], object]) -> int:
    """Return the multiplications and additions of the torch matrix products and convolutions in `function()`."""
    with FlopCounterMode(display=False) as counter:
        function()
    return counter.get_total_flops()


def _count_operations(function: Callable[[], object]) -> tuple[int, set[nn.Parameter]]:
    """Return the FLOPs of `function()`, and the parameters of every module that it calls."""
    modules: set[nn.Module] = set()
    with register_module_forward_pre_hook(lambda module, _: modules.add(module)):
        flop_count = count_flops(function)
    return flop_count, {parameter for module in modules for parameter in module.parameters()}
