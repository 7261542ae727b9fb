"""An object-centric baseline without a network: the speed of every box, and the novelty of its appearance."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, validate_call
from torch import Tensor

from vadbench.datamodules.types import Video
from vadbench.errors import InvalidValueError
from vadbench.lightning_modules.components.box_proposals import BoxProposer, BoxSource
from vadbench.lightning_modules.components.cubes import CUBE_SIZE, CubeExtractor, Cubes, count_training_cubes
from vadbench.lightning_modules.components.detector import DETR, Confidence, Detector, DetectorHeight
from vadbench.lightning_modules.components.object_method import ObjectMethod
from vadbench.lightning_modules.components.optical_flow import FlowAlgorithm

PIXEL_COUNT = CUBE_SIZE**2
MIN_STD = 1e-8


class ObjectFlowPCA(ObjectMethod):
    """Scores a box by its mean squared optical flow plus the PCA residual of its crop, resized to 32x32 pixels.

    Args:
        boxes: Source of the object boxes: `motion`, `detector` (with motion boxes for what it misses) or `imported`.
        detector: Hugging Face name or local directory of the object detector.
        detector_height: Height in pixels to which frames are resized for the detector.
        confidence: Minimum confidence of a detection. Motion boxes cover the moving objects below it.
        min_box_area: Minimum area of a box, in source pixels.
        motion_threshold: Sum of two consecutive frame differences, in gray levels, above which a pixel is moving.
        flow: Optical flow algorithm.
        raft_weights: Path of the weights for the `raft` flow. None downloads them.
        contrast_floor: Floor under a crop's standard deviation, in gray levels, when crops are standardized.
        components: Number of principal components.
        train_every: Stride, in frames, at which training boxes are extracted.
        appearance_weight: Weight of the PCA residual. The flow energy has weight 1.
    """

    scoring_settings = ("appearance_weight",)
    crop_mean: Tensor  # [pixel]
    basis: Tensor  # [pixel, component], orthonormal
    stds: Tensor  # [2]: of the flow energy and of the residual, over the training boxes

    @validate_call
    def __init__(
        self,
        boxes: BoxSource = "motion",
        detector: str = DETR,
        detector_height: DetectorHeight = 360,
        confidence: Confidence = 0.5,
        min_box_area: NonNegativeFloat = 100,
        motion_threshold: Annotated[float, Field(ge=0, lt=255)] = 18,
        flow: FlowAlgorithm = "dis-medium",
        raft_weights: str | None = None,
        contrast_floor: PositiveFloat = 12,
        components: Annotated[int, Field(ge=1, lt=PIXEL_COUNT - 1)] = 256,
        train_every: PositiveInt = 4,
        appearance_weight: NonNegativeFloat = 0.25,
    ) -> None:
        cube_extractor = CubeExtractor(
            box_proposer=BoxProposer(boxes, confidence, min_box_area, motion_threshold),
            detector=Detector(detector, detector_height) if boxes == "detector" else None,
            flow_algorithm=flow,
            raft_weights=raft_weights,
        )
        super().__init__(cube_extractor, train_every)
        self.save_hyperparameters()
        self.register_buffer("crop_mean", torch.zeros(PIXEL_COUNT))
        self.register_buffer("basis", torch.eye(PIXEL_COUNT, components))
        self.register_buffer("stds", torch.ones(2))

    def calibrate(self, videos: Sequence[Video]) -> None:
        """Fit the PCA and the standard deviations. One block of cubes is in memory at a time."""
        blocks = self.extract_blocks(videos)
        cube_count = count_training_cubes(blocks)
        component_count = self.hparams.components
        if cube_count <= component_count + 1:  # every training residual would be 0
            raise InvalidValueError(
                f"components={component_count} needs more than {component_count + 1} training boxes, got {cube_count}: "
                "lower components or train_every, or add training videos"
            )
        crop_sums = (self._standardize_crops(block).sum(dim=0) for block in blocks)
        self.crop_mean.copy_(sum(crop_sums, start=torch.zeros_like(self.crop_mean)) / cube_count)
        scatter_matrix = self.basis.new_zeros(PIXEL_COUNT, PIXEL_COUNT)
        for block in blocks:
            centered_crops = self._standardize_crops(block) - self.crop_mean
            scatter_matrix += centered_crops.T @ centered_crops
        _, eigenvectors = torch.linalg.eigh(scatter_matrix.cpu())  # in ascending order of eigenvalue
        self.basis.copy_(eigenvectors[:, -component_count:])
        self.stds.copy_(torch.cat([self.compute_features(block) for block in blocks]).std(dim=0).clamp(min=MIN_STD))

    def compute_features(self, cubes: Cubes) -> Tensor:
        """Return [N, 2]: the mean squared flow, and the mean squared PCA residual of the last frame."""
        flow = torch.from_numpy(np.array(cubes["flow"])).to(self.device).float()
        centered_crops = self._standardize_crops(cubes) - self.crop_mean
        residuals = centered_crops - centered_crops @ self.basis @ self.basis.T
        return torch.stack([flow.square_().flatten(1).mean(dim=1), residuals.square_().mean(dim=1)], dim=1)

    def score_cubes(self, cubes: Cubes) -> Tensor:
        flow_energies, residuals = (self.compute_features(cubes) / self.stds).T
        return flow_energies + self.hparams.appearance_weight * residuals

    def _standardize_crops(self, cubes: Cubes) -> Tensor:
        """Return the last frame of every cube with mean 0 and a standard deviation below 1, [N, pixel]."""
        crops = torch.from_numpy(np.array(cubes["frames"][:, -1])).to(self.device).flatten(1).float()
        crops -= crops.mean(dim=1, keepdim=True)
        return crops * (crops.square().mean(dim=1, keepdim=True) + self.hparams.contrast_floor**2).rsqrt()
