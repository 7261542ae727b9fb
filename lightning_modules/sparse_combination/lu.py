"""The baseline of Lu, Shi and Jia (2013): unweighted sparse combinations of gradient cubes."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, validate_call
from torch import Tensor
from torch.nn import functional

from vadbench.datamodules.types import Video
from vadbench.lightning_modules.components.patch_sampling.maps import SpatialNormalizer
from vadbench.lightning_modules.components.patch_sampling.method import PatchMethod
from vadbench.lightning_modules.components.patch_sampling.sampler import Patches, PatchSampler
from vadbench.lightning_modules.components.patch_sampling.selectors import MovingCellSelector
from vadbench.lightning_modules.sparse_combination.combinations import Combinations

CUBE_SIZE = 10  # pixels
CUBE_DEPTH = 5  # frame differences
CUBE_FRAME_COUNT = CUBE_DEPTH + 1


class Lu2013(PatchMethod):
    """Scores 10x10x5 cubes of temporal gradients by their reconstruction error under sparse combinations.

    The defaults follow the authors' released code, and are the `cpu` recipe. See docs/methods/lu-2013.md.

    Args:
        height: Taller frames are downscaled to this height, in pixels.
        blur: Standard deviation of the Gaussian blur before differencing, in pixels. 0 disables it.
        motion_threshold: Mean absolute difference above which a cell is sampled, in gray levels per frame.
        train_frames: Approximate number of training frames from which cubes are sampled.
        region_rows: Number of rows of regions. Each region has its own combinations.
        region_columns: Number of columns of regions.
        components: Feature dimension after PCA.
        vectors: Number of basis vectors in a combination.
        error_bound: λ, the squared reconstruction error below which a combination fits a training cube.
        max_combinations: Maximum number of combinations per region.
        smoothing: Spatial standard deviation of the score smoothing, as a fraction of the frame height.
        smoothing_frames: Number of frames on each side that contribute to a frame's anomaly map.
        smoothing_pseudocount: Weight of a zero score in the smoothed mean, in cubes per frame. The large default makes
            the map nearly proportional to the sum of the errors.
        early_exit_bound: A cube's error is that of the first combination with at most this squared error, or else
            that of the last combination. None selects the minimum error.
        keep_magnitudes: Multiply a cube's error by its mean squared gradient, which unit length removes.
        normalize_errors_by_location: Divide a cube's score by the mean training score near the same position.
    """

    scoring_settings = ("smoothing", "smoothing_frames", "smoothing_pseudocount")
    uses_gpu = False

    @validate_call
    def __init__(
        self,
        height: Annotated[int, Field(ge=CUBE_SIZE)] = 120,
        blur: NonNegativeFloat = 0.7,
        motion_threshold: NonNegativeFloat = 2.55,
        train_frames: PositiveInt = 1000,
        region_rows: PositiveInt = 1,
        region_columns: PositiveInt = 1,
        components: PositiveInt = 100,
        vectors: PositiveInt = 20,
        error_bound: PositiveFloat = 0.1,
        max_combinations: PositiveInt = 8,
        smoothing: PositiveFloat = 0.12,
        smoothing_frames: NonNegativeInt = 2,
        smoothing_pseudocount: PositiveFloat = 1000,
        early_exit_bound: PositiveFloat | None = 0.2,
        keep_magnitudes: bool = False,
        normalize_errors_by_location: bool = False,
    ) -> None:
        super().__init__(CUBE_FRAME_COUNT, smoothing, smoothing_frames, smoothing_pseudocount)
        self.save_hyperparameters()
        self.models_one_scene = region_rows * region_columns > 1 or normalize_errors_by_location
        self.error_normalizer = SpatialNormalizer() if normalize_errors_by_location else None
        self.combinations = Combinations(
            feature_count=CUBE_DEPTH * CUBE_SIZE**2,
            component_count=components,
            vector_count=vectors,
            max_combinations=max_combinations,
            region_grid=(region_rows, region_columns),
        )

    def forward(self, cubes: Patches) -> Tensor:
        """Return the reconstruction error of every cube, before normalization by location, [cube]."""
        errors_by_combination = self.combinations(_extract_features(cubes), cubes.positions)
        errors = select_errors(errors_by_combination, self.hparams.early_exit_bound)
        if self.hparams.keep_magnitudes:
            return errors * cubes.compute_temporal_gradients(contrast_floor=None).square().mean(dim=(1, 2, 3))
        return errors

    def create_sampler(self) -> PatchSampler:
        return PatchSampler(
            MovingCellSelector(CUBE_SIZE, self.hparams.motion_threshold),
            max_height=self.hparams.height,
            blur_sigma=self.hparams.blur,
            patch_frame_count=CUBE_FRAME_COUNT,
            patch_size=CUBE_SIZE,
        )

    def calibrate(self, videos: Sequence[Video]) -> dict[str, float]:
        """Learn the combinations, and fit the error normalizer."""
        cubes = Patches.concatenate(self.sample_training_patches(videos, self.hparams.train_frames))
        metrics = self.combinations.fit(
            _extract_features(cubes), cubes.positions, self.hparams.error_bound, self.draw_seed
        )
        if self.error_normalizer is not None:
            cubes = cubes.to(self.device)
            self.error_normalizer.reset()
            self.error_normalizer.update(self(cubes)[:, None].float(), cubes.positions)
        return metrics

    def score_samples(self, patches_by_frame: list[Patches], online_state: None) -> tuple[Sequence[Tensor], None]:
        all_cubes = Patches.concatenate(patches_by_frame)
        errors = self(all_cubes)
        if self.error_normalizer is not None:
            errors = errors * self.error_normalizer.compute_gains(all_cubes.positions)
        return errors.split([cubes.size for cubes in patches_by_frame]), None


def select_errors(errors: Tensor, early_exit_bound: float | None) -> Tensor:
    """Return the first error that is at most `early_exit_bound`, or else the last finite error, [cube].

    Args:
        errors: [cube, combination], in the order of learning. Unused slots are last, and infinite.
        early_exit_bound: With None, the minimum error is returned.
    """
    if early_exit_bound is None:
        return errors.amin(dim=1)
    rejected_counts = ((errors <= early_exit_bound).cumsum(dim=1) == 0).sum(dim=1, keepdim=True)
    last_indices = errors.isfinite().sum(dim=1, keepdim=True) - 1
    return errors.gather(1, rejected_counts.minimum(last_indices))[:, 0]


def _extract_features(cubes: Patches) -> Tensor:
    """Return the absolute temporal gradients, flattened and L2-normalized, [cube, feature]."""
    return functional.normalize(cubes.compute_temporal_gradients(contrast_floor=None).abs().flatten(1))
