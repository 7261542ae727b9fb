"""The forward pass through both stages (section 1.2)."""

from typing import NamedTuple

import torch
from torch import Tensor

from vadbench.lightning_modules.components.cubes import (
    FLOW_COUNT,
)
from vadbench.lightning_modules.components.object_method import ObjectMethod
from vadbench.lightning_modules.sp_mlmegan.batches import CubeBatch
from vadbench.lightning_modules.sp_mlmegan.networks import UNet
from vadbench.lightning_modules.sp_mlmegan.preprocessing import (
    PatchGrid,
    convert_images_to_grid,
    normalize_frames,
)

WINDOW_LENGTH = 4  # frames from which the first stage predicts the next
DIFFERENCE_GAIN = 4  # scales frame differences to about the magnitude of the frames


class Predictions(NamedTuple):
    """The result of `SPMLMEGAN.forward`."""

    first_stage: PatchGrid  # frames 5 and later
    second_stage: PatchGrid  # frame 8, or no frame if that stage did not run
    addressing_weights: list[Tensor]  # of every memory module, [N, H, W, slots]


class TwoStagePredictor(ObjectMethod):
    """The prediction behavior of `SPMLMEGAN`, which creates the networks and declares the hyperparameters."""

    first_stage: UNet
    second_stage: UNet

    def forward(self, frames: PatchGrid, flow: PatchGrid | None = None) -> Predictions:
        """Predict the frame after every four consecutive frames, then frame 8 from those predictions (section 1.2).

        Args:
            frames: From `preprocess_cubes`, without the target: at least 4 frames, and with `flow` frames 1 to 6 or 7.
            flow: The flow into frames 5 to 7. With None only the first stage runs; otherwise that stage is frozen.
        """
        if flow is None:
            predicted_frames = self._run_first_stage(frames)
            return Predictions(predicted_frames, second_stage=predicted_frames[..., :0, :], addressing_weights=[])
        with torch.no_grad():
            predicted_frames = self._run_first_stage(frames)
        fused_flow = flow if self.hparams.fuse_flow else None  # section 1.4
        last_frame, weights = self._predict_frame(self.second_stage, predicted_frames[..., :FLOW_COUNT, :], fused_flow)
        return Predictions(predicted_frames, second_stage=last_frame, addressing_weights=weights)

    def _run_first_stage(self, frames: PatchGrid) -> PatchGrid:
        window_count = frames.shape[3] - WINDOW_LENGTH + 1
        windows = torch.cat([frames[..., start : start + WINDOW_LENGTH, :] for start in range(window_count)])
        predicted_frames, _ = self._predict_frame(self.first_stage, windows)
        return torch.cat(predicted_frames.split(len(frames)), dim=3)

    def _predict_frame(
        self, network: UNet, frames: PatchGrid, flow: PatchGrid | None = None
    ) -> tuple[PatchGrid, list[Tensor]]:
        """Return the next frame, as the last one plus a predicted difference, and the addressing weights."""
        last_frame = frames[..., -1:, :]
        planes = [frames.diff(dim=3).mul_(DIFFERENCE_GAIN), last_frame]
        if flow is not None:
            planes.append(flow)
        inputs = torch.cat(planes, dim=3).flatten(3).permute(0, 3, 1, 2)
        with self.autocast():
            difference, weights = network(inputs.contiguous(memory_format=self.execution.memory_format))
        return last_frame.add(difference.permute(0, 2, 3, 1).unsqueeze(3), alpha=1 / DIFFERENCE_GAIN), weights

    def preprocess_cubes(self, cubes: CubeBatch) -> tuple[PatchGrid, PatchGrid]:
        """Return the 8 normalized frames and the 6 flow planes of `cubes`, on the method's device."""
        patch_size = self.hparams.patch
        frames = cubes.frames.to(self.device)
        with self.disable_autocast():
            frame_grid = normalize_frames(frames, patch_size, self.hparams.contrast_floor, self.hparams.local_contrast)
        return frame_grid, convert_images_to_grid(cubes.flow.to(self.device), patch_size)
