"""The method of Dutta and Banerjee (2015): a cuboid is anomalous if its sparse code uses rare atoms."""

import copy
from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, validate_call
from torch import Tensor, nn

from vadbench.datamodules.types import Video
from vadbench.errors import InvalidValueError
from vadbench.lightning_modules.coding_length.dictionary import Dictionary, IdentityPriorDictionary
from vadbench.lightning_modules.coding_length.histograms import ORIENTATION_BIN_COUNT, compute_histograms
from vadbench.lightning_modules.coding_length.rarity import Rarity, RarityMode
from vadbench.lightning_modules.components.patch_sampling.maps import SpatialNormalizer
from vadbench.lightning_modules.components.patch_sampling.method import PatchMethod
from vadbench.lightning_modules.components.patch_sampling.sampler import Patches, PatchSampler
from vadbench.lightning_modules.components.patch_sampling.selectors import InterestPointSelector
from vadbench.progress import track_progress

REPORTED_STEPS_START_FRACTION = 0.9
MIN_HISTOGRAM_CUBOID_SIZE = 3  # pixels; the support of a central difference


class OnlineState(nn.Module):
    """The modules that are updated with every frame. Each scored video starts from a copy of the trained state."""

    def __init__(self, dictionary: Dictionary, rarity: Rarity) -> None:
        super().__init__()
        self.gradient_normalizer = SpatialNormalizer()
        self.dictionary = dictionary
        self.rarity = rarity


class CodingLength(PatchMethod):
    """Scores spatio-temporal cuboids by the rarity of the atoms in their sparse codes, and learns online.

    The defaults are the `cpu` recipe. See docs/methods/coding-length.md.

    Args:
        height: Taller frames are downscaled to this height, in pixels.
        blur: Standard deviation of the Gaussian blur before differencing, in pixels. 0 disables it.
        motion_threshold: Root mean square temporal gradient that an interest point must exceed, in gray levels per
            frame.
        pooling: Standard deviation of the Gaussian that smooths the gradient energy for interest points, in pixels.
        cuboid_size: Side length of a cuboid, in pixels.
        depth: Number of frame differences in a cuboid, which spans `depth + 1` frames.
        contrast_floor: Floor of the spatial gradient by which temporal gradients are divided, in gray levels per
            pixel. None disables contrast normalization.
        normalize_by_location: Divide the temporal gradients by their mean magnitude near the same position, which is
            also learned online.
        atoms: Number of dictionary atoms. A `histogram` has as many bins: 4 orientations times at least 2 speeds.
        nonzeros: Maximum number of nonzero coefficients in a code.
        dictionary_frames: Time constant of the dictionary's statistics, in frames.
        activity_frames: Time constant of the activity ratios (1 / alpha), in frames, after which a recurring pattern
            stops scoring high. With None, alpha is 1 / t.
        rarity: An atom's rarity is its energy `averaged` over time, its `instantaneous` energy, or uniform (`flat`).
        warm_up_steps: Number of training frames, presented in random order. With 0, no training video is used.
        smoothing: Spatial standard deviation of the score smoothing, as a fraction of the frame height.
        smoothing_frames: Number of frames on each side that contribute to a frame's anomaly map.
        smoothing_pseudocount: Weight of a zero score in the smoothed mean, in cuboids per frame.
        descriptor: What is encoded: a cuboid's `histogram` of edge orientations and speeds, or its temporal
            `gradients`.
        prior_weight: Weight of a prior, not in the paper, that keeps each atom near one histogram bin. 0 disables it.
            It has no effect on `gradients`.
    """

    scoring_settings = ("rarity", "smoothing", "smoothing_frames", "smoothing_pseudocount")
    uses_gpu = False

    @validate_call
    def __init__(
        self,
        height: Annotated[int, Field(ge=16)] = 120,
        blur: NonNegativeFloat = 0.7,
        motion_threshold: PositiveFloat = 7,
        pooling: PositiveFloat = 2,
        cuboid_size: Annotated[int, Field(ge=2)] = 14,
        depth: PositiveInt = 1,
        contrast_floor: PositiveFloat | None = 4,
        normalize_by_location: bool = True,
        atoms: Annotated[int, Field(ge=2)] = 32,
        nonzeros: PositiveInt = 4,
        dictionary_frames: PositiveInt = 1000,
        activity_frames: PositiveInt | None = None,
        rarity: RarityMode = "averaged",
        warm_up_steps: NonNegativeInt = 2500,
        smoothing: PositiveFloat = 0.04,
        smoothing_frames: NonNegativeInt = 4,
        smoothing_pseudocount: PositiveFloat = 1.5,
        descriptor: Literal["histogram", "gradients"] = "histogram",
        prior_weight: NonNegativeFloat = 0,
    ) -> None:
        super().__init__(depth + 1, smoothing, smoothing_frames, smoothing_pseudocount)
        self.save_hyperparameters()
        self.models_one_scene = normalize_by_location and warm_up_steps > 0
        if nonzeros > atoms:
            raise InvalidValueError(f"nonzeros must be <= atoms ({atoms}), got {nonzeros}")
        self.frames_per_batch = warm_up_steps
        if descriptor == "histogram":
            _validate_histogram_settings(atoms, cuboid_size)
            dictionary: Dictionary = IdentityPriorDictionary(atoms, prior_weight)
        else:
            dictionary = Dictionary(atom_count=atoms, feature_count=depth * cuboid_size**2)
        self.online_state = OnlineState(dictionary, Rarity(atoms, activity_frames, rarity))
        self._initial_state_dict = copy.deepcopy(self.online_state.state_dict())

    def create_sampler(self) -> PatchSampler:
        return PatchSampler(
            InterestPointSelector(self.hparams.motion_threshold, self.hparams.pooling),
            max_height=self.hparams.height,
            blur_sigma=self.hparams.blur,
            patch_frame_count=self.hparams.depth + 1,
            patch_size=self.hparams.cuboid_size,
        )

    def score_and_update(self, cuboids: Patches, state: OnlineState) -> Tensor:
        """Update `state` with one frame's `cuboids`, and return their scores |code| · rarity, [cuboid]."""
        if cuboids.size == 0:
            return cuboids.positions.new_empty(0)
        gradients = cuboids.compute_temporal_gradients(self.hparams.contrast_floor)
        if self.hparams.normalize_by_location:
            state.gradient_normalizer.update(gradients, cuboids.positions)
        if self.hparams.descriptor == "histogram":
            gains = state.gradient_normalizer.compute_gains(cuboids.positions)
            speed_bin_count = self.hparams.atoms // ORIENTATION_BIN_COUNT
            features = compute_histograms(cuboids.pixels, gains, self.hparams.contrast_floor, speed_bin_count)
        else:
            features = state.gradient_normalizer(gradients, cuboids.positions).flatten(1)
        codes = state.dictionary(features, self.hparams.nonzeros)
        state.dictionary.update_atoms(features, codes, decay=1 - 1 / self.hparams.dictionary_frames)
        code_magnitudes = codes.abs()
        return code_magnitudes @ state.rarity(code_magnitudes)

    def calibrate(self, videos: Sequence[Video]) -> dict[str, float]:
        """Learn the state that every video starts from, and return the mean `score` of the last warm-up frames.

        The frames are shuffled, so that the decaying statistics weight all videos equally.
        """
        step_count = self.hparams.warm_up_steps
        if step_count == 0:
            return {}
        self.online_state.load_state_dict(self._initial_state_dict)
        cuboids_by_frame = self.sample_training_patches(videos, step_count)
        permutation = np.random.default_rng(self.draw_seed).permutation(len(cuboids_by_frame))
        mean_scores = [
            float(self.score_and_update(cuboids_by_frame[frame_index].to(self.device), self.online_state).mean())
            for frame_index in track_progress(np.resize(permutation, step_count).tolist(), "Warming up", "frames")
        ]
        return {"score": float(np.mean(mean_scores[int(REPORTED_STEPS_START_FRACTION * step_count) :]))}

    def score_samples(
        self, patches_by_frame: list[Patches], online_state: OnlineState | None
    ) -> tuple[Sequence[Tensor], OnlineState]:
        if online_state is None:
            online_state = copy.deepcopy(self.online_state)
        return [self.score_and_update(cuboids, online_state) for cuboids in patches_by_frame], online_state


def _validate_histogram_settings(atoms: int, cuboid_size: int) -> None:
    if atoms % ORIENTATION_BIN_COUNT or atoms < 2 * ORIENTATION_BIN_COUNT:
        raise InvalidValueError(
            f"with descriptor='histogram', atoms must be a multiple of {ORIENTATION_BIN_COUNT} "
            f"and >= {2 * ORIENTATION_BIN_COUNT}, got {atoms}"
        )
    if cuboid_size < MIN_HISTOGRAM_CUBOID_SIZE:
        raise InvalidValueError(
            f"with descriptor='histogram', cuboid_size must be >= {MIN_HISTOGRAM_CUBOID_SIZE}, got {cuboid_size}"
        )
