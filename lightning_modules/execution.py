"""Hardware-dependent execution options, which are not hyperparameters of a method."""

import sys
from dataclasses import dataclass

import torch

MAX_VIDEO_WORKER_COUNT = 16


@dataclass(frozen=True)
class Execution:
    """The options that determine a method's speed on a device.

    Attributes:
        bfloat16: Whether the network runs under bfloat16 autocast. Errors and scores stay in float32.
        channels_last: Whether convolution weights and inputs use the channels-last memory format.
        chunk: The number of frames in each push to a stream.
        videos: The number of videos that are scored concurrently, each in a single-threaded worker process.
        batch_factor: The multiplier of a method's inference batch size, whose base value suits a CPU cache.
    """

    bfloat16: bool
    channels_last: bool
    chunk: int
    videos: int = 1
    batch_factor: int = 1

    @property
    def precision(self) -> str:
        return "bfloat16" if self.bfloat16 else "float32"

    @property
    def dtype(self) -> torch.dtype:
        return torch.bfloat16 if self.bfloat16 else torch.float32

    @property
    def memory_format(self) -> torch.memory_format:
        return torch.channels_last if self.channels_last else torch.contiguous_format


REFERENCE_EXECUTION = Execution(bfloat16=False, channels_last=False, chunk=1)


def select_device() -> torch.device:
    """Return the CUDA device if one is available, and otherwise the CPU."""
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def create_optimized_execution(device: torch.device) -> Execution:
    """Return the fastest execution options for `device`."""
    if device.type != "cpu":
        return Execution(bfloat16=has_bfloat16(device), channels_last=True, chunk=32, batch_factor=8)
    worker_count = min(torch.get_num_threads(), MAX_VIDEO_WORKER_COUNT) if sys.platform == "linux" else 1
    return Execution(bfloat16=has_bfloat16(device), channels_last=True, chunk=8, videos=worker_count)


def has_bfloat16(device: torch.device) -> bool:
    """Return True if `device` has native bfloat16 instructions. Emulated bfloat16 is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def has_float64(device: torch.device) -> bool:
    """Return False for Apple's MPS, which has no float64 tensors."""
    return device.type != "mps"


def get_device_key(device: torch.device) -> str:
    """Return the part of a cache key that stands for running a float32 network on `device`.

    It is the device type, followed by each `fp32_precision` setting of its backend that is not torch's default.
    """
    if device.type == "cuda":
        settings = {
            "matmul": (torch.backends.cuda.matmul.fp32_precision, "ieee"),
            "conv": (torch.backends.cudnn.conv.fp32_precision, "tf32"),  # type: ignore[attr-defined]
        }
    elif device.type == "cpu":
        settings = {
            operation: (getattr(torch.backends.mkldnn, operation).fp32_precision, "ieee")
            for operation in ("matmul", "conv")
        }
    else:
        settings = {}
    parts = [device.type]
    for operation, (setting, default_precision) in settings.items():
        precision = "ieee" if setting == "none" else setting
        if precision != default_precision:
            parts.append(f"{operation}={precision}")
    return " ".join(parts)
