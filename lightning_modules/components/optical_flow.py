"""Dense optical flow between two grayscale frames."""

import pickle
from functools import cache
from pathlib import Path
from typing import Any, Literal

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional

from vadbench.errors import InvalidValueError
from vadbench.lightning_modules.file_identity import get_file_identity

FlowAlgorithm = Literal["dis", "dis-medium", "raft"]
type GrayImage = NDArray[np.uint8]  # [height, width]
type FlowField = NDArray[np.float32]  # [height, width, 2]: x and y displacement in pixels

# Smaller frames are padded to these side lengths, in pixels.
DIS_MIN_SIZE = 32
RAFT_MIN_SIZE = 128
RAFT_STRIDE = 8


def compute_optical_flow(
    previous_frame: GrayImage,
    current_frame: GrayImage,
    algorithm: FlowAlgorithm,
    raft_weights: str | None,
    device: torch.device,
) -> FlowField:
    """Return the displacement of each pixel of `current_frame` since `previous_frame`, positive right and down.

    It is the negated backward flow, so that it is aligned with `current_frame`.

    Args:
        previous_frame: uint8 [height, width].
        current_frame: uint8 [height, width].
        algorithm: "dis" for OpenCV's dense inverse search, "dis-medium" for the same with variational refinement, or
            "raft" for torchvision's large RAFT.
        raft_weights: The path of RAFT's state dict, or None to download torchvision's default weights.
        device: The device that RAFT runs on.
    """
    if algorithm == "raft":
        return -_compute_raft_flow(current_frame, previous_frame, raft_weights, device)
    return -_compute_dis_flow(current_frame, previous_frame, algorithm)


def _create_dis(algorithm: FlowAlgorithm) -> Any:
    if algorithm == "dis-medium":
        return cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    dis: Any = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
    dis.setFinestScale(1)  # half resolution; the preset's quarter resolution merges distant adjacent pedestrians
    dis.setPatchStride(5)
    dis.setGradientDescentIterations(8)
    return dis


def _compute_dis_flow(source: GrayImage, target: GrayImage, algorithm: FlowAlgorithm) -> FlowField:
    height, width = source.shape
    dis = _create_dis(algorithm)
    bottom_padding = max(DIS_MIN_SIZE - height, 0)
    right_padding = max(DIS_MIN_SIZE - width, 0)
    padded_frames = [
        cv2.copyMakeBorder(frame, 0, bottom_padding, 0, right_padding, cv2.BORDER_REPLICATE)
        for frame in (source, target)
    ]
    return dis.calc(*padded_frames, None)[:height, :width]


def _compute_raft_flow(
    source: GrayImage, target: GrayImage, weights_path: str | None, device: torch.device
) -> FlowField:
    height, width = source.shape
    bottom_padding, right_padding = (max(-size % RAFT_STRIDE, RAFT_MIN_SIZE - size) for size in source.shape)
    frames = torch.tensor(np.stack([source, target]), device=device)[:, None] / 127.5 - 1
    frames = functional.pad(frames, (0, right_padding, 0, bottom_padding), "replicate").expand(-1, 3, -1, -1)
    network = _load_raft(weights_path, get_file_identity(weights_path or ""), device)
    with torch.inference_mode(), torch.autocast(device.type, enabled=False):
        flow = network(frames[:1], frames[1:])[-1]  # the last refinement iteration
        return flow[0, :, :height, :width].permute(1, 2, 0).cpu().numpy()


@cache
def _load_raft(weights_path: str | None, weights_identity: str, device: torch.device) -> Any:
    """`weights_identity` only extends the key of `cache`, so that a replaced file is loaded again."""
    # Imported here because torchvision takes seconds to import, and Python 3.12 ignores `__lazy_modules__`.
    from torchvision.models.optical_flow import Raft_Large_Weights, raft_large

    try:
        with torch.inference_mode(False), torch.random.fork_rng([]):
            network = raft_large(weights=None if weights_path else Raft_Large_Weights.DEFAULT)
            if weights_path:
                network.load_state_dict(torch.load(Path(weights_path).expanduser(), "cpu", weights_only=True))
            return network.to(device).eval()
    except (OSError, RuntimeError, EOFError, pickle.UnpicklingError) as error:
        first_line = str(error).partition("\n")[0]
        raise InvalidValueError(
            f"RAFT's weights cannot be loaded: {first_line}\n"
            f"Download {Raft_Large_Weights.DEFAULT.url} and set raft_weights to its path, or set flow to dis."
        ) from error
