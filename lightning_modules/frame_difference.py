"""The untrained baseline, which measures the amount of motion."""

import torch
from torch import Tensor

from vadbench.lightning_modules.method import AnomalyMethod
from vadbench.lightning_modules.stream import Scores


class FrameDifference(AnomalyMethod):
    """Scores a frame by its mean squared difference from the previous frame, with pixel values in [0, 1]."""

    history = 1
    uses_gpu = False
    max_pixel_value: Tensor

    def __init__(self) -> None:
        super().__init__()
        # A buffer, because Lightning warns about a checkpoint without any tensor.
        self.register_buffer("max_pixel_value", torch.tensor(255.0))

    def score_frames(self, frames: Tensor, previous_frame: Tensor | None) -> tuple[Scores, Tensor]:
        if previous_frame is not None:
            frames = torch.cat([previous_frame, frames])
        squared_differences = frames.short().diff(dim=0).float().square_()
        # Adding the channels one by one is much faster than mean(dim=3).
        first_channel, *other_channels = squared_differences.unbind(dim=3)
        maps = sum(other_channels, first_channel) / (frames.shape[3] * self.max_pixel_value**2)
        return Scores(frames=maps.mean(dim=(1, 2)), maps=maps), frames[-1:]
