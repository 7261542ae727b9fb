"""SP-MLMEGAN: predict every object's next frames, predict again from those predictions, and score both errors."""

import warnings
from collections.abc import Iterator, Sequence
from typing import Annotated

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, validate_call
from torch import Tensor

from vadbench.datamodules.types import Video
from vadbench.errors import InvalidValueError
from vadbench.lightning_modules.components.box_proposals import BoxProposer, BoxSource
from vadbench.lightning_modules.components.cubes import (
    CUBE_LENGTH,
    CUBE_SIZE,
    FLOW_COUNT,
    CubeExtractor,
    Cubes,
)
from vadbench.lightning_modules.components.detector import DETR, Confidence, Detector, DetectorHeight
from vadbench.lightning_modules.components.optical_flow import FlowAlgorithm
from vadbench.lightning_modules.sp_mlmegan.batches import CubeBatch, CubeBatches
from vadbench.lightning_modules.sp_mlmegan.error_scaler import ErrorScaler
from vadbench.lightning_modules.sp_mlmegan.flow_memory import FlowMemory
from vadbench.lightning_modules.sp_mlmegan.memory import MemoryModule
from vadbench.lightning_modules.sp_mlmegan.networks import UNet, create_patch_discriminator
from vadbench.lightning_modules.sp_mlmegan.optimization import StageSchedule
from vadbench.lightning_modules.sp_mlmegan.prediction import WINDOW_LENGTH, Predictions
from vadbench.lightning_modules.sp_mlmegan.preprocessing import (
    PatchGrid,
)
from vadbench.lightning_modules.sp_mlmegan.training import TwoStageTraining
from vadbench.lightning_modules.stream import MapMode, Stream

INFERENCE_BATCH_SIZE = 64  # in cubes
DISCRIMINATOR_LEVEL_COUNT = 3


class SPMLMEGAN(TwoStageTraining):
    """Two-stage prediction of object cubes with a memory-enhanced GAN. The defaults are the `cpu` recipe.

    Args:
        boxes: Source of the object boxes: `motion`, `detector` (with motion boxes for what it misses) or `imported`.
        detector: Hugging Face name or local directory of the object detector.
        detector_height: Height in pixels to which frames are resized for the detector.
        confidence: Minimum confidence of a detection. Motion boxes cover the moving objects below it.
        min_box_area: Minimum area of a box, in source pixels.
        motion_threshold: Sum of two consecutive frame differences, in gray levels, above which a pixel is moving.
        tile: Side of the squares that cover a box, in source pixels; about a person's height. None resizes whole boxes.
        contrast_floor: Floor under a cube's standard deviation (frames in -1..1) when cubes are scaled to equal
            contrast. None disables the scaling.
        flow: Optical flow algorithm.
        raft_weights: Path of the weights for the `raft` flow. None downloads them.
        fuse_flow: Whether the second stage gets the optical flow.
        patch: Side of the squares whose pixels become channels before the first layer.
        widths: Channels of the U-Net levels. Every level after the first halves the grid.
        depth: Number of convolutions in a level.
        memory_levels: One-based levels of the second U-Net that have a memory module.
        slots: Number of items in a memory module.
        temperature: Divisor of the cosine similarities in memory addressing.
        intensity_weight: Weight of the second stage's intensity loss. Its gradient loss has weight 1, as have both
            losses of the first stage.
        entropy_weight: Weight of the entropy of the addressing weights.
        adversarial_weight: Weight of the generator's adversarial loss.
        first_steps: Number of training steps of the first stage in an epoch.
        second_steps: Number of training steps of the second stage in an epoch.
        batch_size: Number of cubes in a training batch.
        calibration_cubes: Number of training cubes on which the standard deviations of the errors are measured.
        train_every: Stride, in frames, at which training cubes are extracted.
        learning_rate: Peak learning rate of Adam, with warm-up and cosine decay. The discriminator's is a tenth of it.
        second_weight: The paper's wp: the weight of the second stage's error. The first stage's has weight 1 - wp.
        normalize_errors_by_row: Whether errors are also divided by the relative training error at their image row.
        local_contrast: If set, local contrast normalization replaces the scaling of `contrast_floor`, with this floor
            in gray levels.
        memory_bottleneck: Whether the second stage depends on its memories: their output has unit scale, and level 1
            has a skip connection only through a memory.
        flow_weight: Weight in the score of the error with which the finest memory reconstructs the flow. The paper's
            method has 0.
    """

    paper_protocol = "median-17"
    scoring_settings = ("second_weight", "flow_weight", "normalize_errors_by_row")

    @validate_call
    def __init__(
        self,
        boxes: BoxSource = "motion",
        detector: str = DETR,
        detector_height: DetectorHeight = 360,
        confidence: Confidence = 0.5,
        min_box_area: NonNegativeFloat = 100,
        motion_threshold: Annotated[float, Field(ge=0, lt=255)] = 18,
        tile: Annotated[int, Field(ge=8)] | None = 32,
        contrast_floor: PositiveFloat | None = 0.1,
        flow: FlowAlgorithm = "dis",
        raft_weights: str | None = None,
        fuse_flow: bool = True,
        patch: PositiveInt = 2,
        widths: Annotated[list[PositiveInt], Field(min_length=2)] = [16, 24, 32, 48],  # noqa: B006
        depth: PositiveInt = 1,
        memory_levels: list[PositiveInt] = [2, 3],  # noqa: B006
        slots: Annotated[int, Field(ge=2)] = 100,
        temperature: PositiveFloat = 0.1,
        intensity_weight: NonNegativeFloat = 10,
        entropy_weight: NonNegativeFloat = 0.0002,
        adversarial_weight: NonNegativeFloat = 0.05,
        first_steps: PositiveInt = 300,
        second_steps: PositiveInt = 300,
        batch_size: PositiveInt = 32,
        calibration_cubes: Annotated[int, Field(ge=2)] = 2048,
        train_every: PositiveInt = 4,
        learning_rate: PositiveFloat = 3e-3,
        second_weight: Annotated[float, Field(ge=0, le=1)] = 0.5,
        normalize_errors_by_row: bool = False,
        local_contrast: PositiveFloat | None = None,
        memory_bottleneck: bool = True,
        flow_weight: NonNegativeFloat = 0,
    ) -> None:
        cube_extractor = CubeExtractor(
            box_proposer=BoxProposer(boxes, confidence, min_box_area, motion_threshold, tile),
            detector=Detector(detector, detector_height) if boxes == "detector" else None,
            flow_algorithm=flow,
            raft_weights=raft_weights,
        )
        super().__init__(cube_extractor, train_every)
        self.save_hyperparameters()
        self.models_one_scene = normalize_errors_by_row
        total_stride = patch * 2 ** (len(widths) - 1)
        if CUBE_SIZE % total_stride != 0:
            raise InvalidValueError(f"patch * 2 ** (len(widths) - 1) must divide {CUBE_SIZE}, got {total_stride}")
        if any(level > len(widths) for level in memory_levels):
            raise InvalidValueError(f"memory_levels must be <= len(widths) = {len(widths)}, got {memory_levels}")
        has_flow_memory = memory_bottleneck and len(memory_levels) > 0
        if flow_weight > 0 and not has_flow_memory:
            raise InvalidValueError(
                "flow_weight > 0 needs a model that was trained with memory_bottleneck and non-empty memory_levels, "
                f"got memory_bottleneck={memory_bottleneck} and memory_levels={memory_levels}"
            )
        self.frames_per_batch = batch_size * CUBE_LENGTH
        self.first_stage = UNet(WINDOW_LENGTH * patch**2, patch**2, widths, depth)
        memories = {
            level: MemoryModule(slots, widths[level - 1], temperature, is_normalized=memory_bottleneck)
            for level in memory_levels
        }
        planes_per_frame = 3 if fuse_flow else 1  # the image, and the flow in x and y
        self.second_stage = UNet(
            FLOW_COUNT * planes_per_frame * patch**2,
            patch**2,
            widths,
            depth,
            memories,
            has_first_skip=not memory_bottleneck or 1 in memory_levels,
        )
        self.discriminator = create_patch_discriminator(widths[:DISCRIMINATOR_LEVEL_COUNT])
        self.flow_memory = FlowMemory(slots, patch * 2 ** (min(memory_levels) - 1)) if has_flow_memory else None
        self.error_scaler = ErrorScaler(error_count=3 if has_flow_memory else 2)
        recipe_step_count = first_steps + second_steps
        self._schedule = StageSchedule(first_steps / recipe_step_count, recipe_step_count, recipe_step_count)

    def _predict_in_batches(self, cubes: CubeBatch) -> Iterator[tuple[Predictions, PatchGrid, Tensor]]:
        """Yield the predictions, the normalized frames and the flow [N, 6, 32, 32] of every inference batch."""
        batch_size = INFERENCE_BATCH_SIZE * self.execution.batch_factor
        for start in range(0, len(cubes.frames), batch_size):
            batch = CubeBatch(*(field[start : start + batch_size].to(self.device) for field in cubes))
            frames, flow = self.preprocess_cubes(batch)
            yield self(frames[..., :-1, :], flow), frames, batch.flow

    def compute_errors(self, cubes: CubeBatch) -> Tensor:
        """Return [N, 2 or 3]: the sum of the first stage's four MSEs, the second stage's MSE, and the flow memory's."""
        errors = [torch.empty(0, len(self.error_scaler.std), device=self.device)]
        for predictions, frames, flow in self._predict_in_batches(cubes):
            residuals_by_stage = (
                predictions.first_stage - frames[..., WINDOW_LENGTH:, :],
                predictions.second_stage - frames[..., -1:, :],
            )
            columns = [residuals.square_().flatten(1).sum(dim=1) / CUBE_SIZE**2 for residuals in residuals_by_stage]
            if self.flow_memory is not None:
                columns.append(self.flow_memory(predictions.addressing_weights[0], flow))
            errors.append(torch.stack(columns, dim=1))
        return torch.cat(errors)

    def calibrate(self, videos: Sequence[Video]) -> None:
        """Fit the flow memory and the error scaler. An untrained second stage is excluded from the score."""
        batch_index = self.hparams.first_steps + self.hparams.second_steps  # the first after those of the recipe
        blocks = self.extract_blocks(videos)
        cubes = CubeBatches(blocks, batch_index + 1, self.hparams.calibration_cubes, self.draw_seed)[batch_index]
        if self.flow_memory is not None:
            batches = self._predict_in_batches(cubes)
            self.flow_memory.fit((predictions.addressing_weights[0], flow) for predictions, _, flow in batches)
        self.error_scaler.fit(self.compute_errors(cubes), cubes.center_y.to(self.device))
        if self._has_stepped(self.first_stage) and not self._has_stepped(self.second_stage):
            self.error_scaler.exclude_second_stage()

    def start(self, maps: MapMode = False) -> Stream:
        if not self.error_scaler.includes_second_stage:
            warnings.warn(
                "SP-MLMEGAN scores with its first stage only, because training stopped before the second stage. "
                "Train for a whole epoch, or set Trainer(max_steps=...), whose steps are divided between the stages",
                stacklevel=2,
            )
        return super().start(maps)

    def score_cubes(self, cubes: Cubes) -> Tensor:
        batch = CubeBatch.from_cubes(cubes)
        center_y = batch.center_y if self.hparams.normalize_errors_by_row else None
        errors = self.error_scaler(self.compute_errors(batch), center_y).cpu()
        second_weight = self.hparams.second_weight if self.error_scaler.includes_second_stage else 0.0
        scores = errors[:, 0].lerp(errors[:, 1], second_weight)  # section 1.6
        if self.hparams.flow_weight > 0:
            scores += self.hparams.flow_weight * errors[:, 2]
        return scores
