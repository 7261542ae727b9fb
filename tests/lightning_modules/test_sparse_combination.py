"""Sparse combination learning, the usage weights, and the training of sparse-combination."""

from unittest.mock import Mock

import numpy as np
import pytest
import torch
from pytorch_lightning import Callback
from pytorch_lightning.callbacks import LambdaCallback
from scipy.linalg import subspace_angles
from torch import nn

from vadbench.datamodules.modules import TrainOnlyDataModule
from vadbench.datamodules.types import Video
from vadbench.errors import InvalidValueError
from vadbench.lightning_modules.components.patch_sampling.sampler import Patches
from vadbench.lightning_modules.sparse_combination.autoencoder import Autoencoder
from vadbench.lightning_modules.sparse_combination.combinations import (
    Combinations,
    apply_usage_weights,
    update_usage_counts,
)
from vadbench.lightning_modules.sparse_combination.learning import compute_reconstruction_errors, learn_combinations
from vadbench.lightning_modules.sparse_combination.module import SparseCombination

from helpers.miniature import build_method, create_trainer

DIMENSION = 30
VECTOR_COUNT = 3
ERROR_BOUND = 0.004


class StepRecorder(Callback):
    """Records the learning rate and the loss of every gradient step."""

    def __init__(self):
        self.learning_rates = []
        self.losses = []

    def on_before_backward(self, trainer, method, loss):
        self.learning_rates.append(trainer.optimizers[0].param_groups[0]["lr"])
        self.losses.append(loss.item())


def generate_subspace_samples(rng, sample_counts):
    """Return one random subspace per element of `sample_counts`, and that many noisy samples from each."""
    subspaces = [np.linalg.qr(rng.normal(size=(DIMENSION, VECTOR_COUNT))).Q for _ in sample_counts]
    samples = [
        rng.normal(size=(sample_count, VECTOR_COUNT)) @ subspace.T
        for sample_count, subspace in zip(sample_counts, subspaces, strict=True)
    ]
    noise = rng.normal(0, 0.005, (sum(sample_counts), DIMENSION))
    return subspaces, torch.tensor(np.vstack(samples) + noise)


def fit_sparse_combination(datamodule, **hyperparameters):
    method = build_method("sparse-combination", **hyperparameters)
    create_trainer().fit(method, datamodule=datamodule)
    return method


def test_reconstruction_error_matches_equation_10(rng):
    bases = rng.normal(size=(4, 12, 5))
    features = rng.normal(size=(7, 12))
    residual_matrices = [basis @ np.linalg.inv(basis.T @ basis) @ basis.T - np.eye(12) for basis in bases]
    expected = [np.square(features @ matrix.T).sum(axis=1) for matrix in residual_matrices]
    actual = compute_reconstruction_errors(torch.tensor(features), torch.linalg.qr(torch.tensor(bases)).Q)
    np.testing.assert_allclose(actual, expected)


@pytest.mark.parametrize("seed", range(5))
def test_learning_recovers_the_generating_subspaces(seed):
    rng = np.random.default_rng(seed)
    subspaces, features = generate_subspace_samples(rng, [600, 300, 100])
    learned = learn_combinations(features, VECTOR_COUNT, ERROR_BOUND, max_combinations=10, rng=rng)
    assert sorted(learned.usage_counts.tolist()) == pytest.approx([100, 300, 600], abs=3)
    for subspace in subspaces:
        assert min(subspace_angles(subspace, basis).max() for basis in learned.bases.numpy()) < 0.01


def test_learning_stops_when_only_noise_remains(rng):
    noise = torch.tensor(rng.normal(size=(500, DIMENSION)))
    _, inliers = generate_subspace_samples(rng, [400])
    learned = learn_combinations(torch.cat([noise, inliers]), VECTOR_COUNT, ERROR_BOUND, max_combinations=1000, rng=rng)
    assert learned.usage_counts.tolist() == [400]


def test_learning_falls_back_to_the_principal_basis_for_pure_noise(rng):
    noise = torch.tensor(rng.normal(size=(500, DIMENSION)))
    (basis,) = learn_combinations(noise, VECTOR_COUNT, ERROR_BOUND, max_combinations=1000, rng=rng).bases
    expected = np.linalg.svd(noise).Vh[:VECTOR_COUNT].T
    assert subspace_angles(expected, basis.numpy()).max() < 1e-6


def test_combination_count_is_limited(rng):
    _, features = generate_subspace_samples(rng, [200] * 4)
    assert len(learn_combinations(features, VECTOR_COUNT, ERROR_BOUND, max_combinations=2, rng=rng).bases) == 2


def test_each_region_has_its_own_combinations(rng):
    _, features = generate_subspace_samples(rng, [100, 100])
    positions = torch.tensor([[0.2, 0.5]] * 100 + [[0.8, 0.5]] * 100)
    combinations = Combinations(
        DIMENSION, component_count=10, vector_count=VECTOR_COUNT, max_combinations=4, region_grid=(2, 1)
    )
    metrics = combinations.fit(features.float(), positions, ERROR_BOUND, seed=0)
    errors_in_other_region = combinations(features.float(), positions.flip(0)).amin(dim=1)
    assert metrics == {"combinations": 1, "fitted": 1}
    assert errors_in_other_region.median() > 1


@pytest.mark.parametrize("residual", ["whole", "projected"])
def test_error_is_the_least_squares_residual_in_the_selected_space(rng, residual):
    features = torch.tensor(rng.normal(size=(200, DIMENSION)), dtype=torch.float32)
    positions = torch.full((200, 2), 0.5)
    combinations = Combinations(DIMENSION, 10, VECTOR_COUNT, max_combinations=1, residual=residual)
    combinations.fit(features, positions, ERROR_BOUND, seed=0)
    projection = combinations.projection.numpy()
    basis = combinations.bases[0, 0].numpy()
    if residual == "whole":
        expected = np.linalg.lstsq(projection @ basis, features.numpy().T)[1]
    else:
        expected = np.linalg.lstsq(basis, (features.numpy() @ projection).T)[1]
    np.testing.assert_allclose(combinations(features, positions)[:, 0], expected, rtol=1e-4)


def test_samples_with_a_large_error_offset_are_not_inliers(rng):
    _, features = generate_subspace_samples(rng, [400])
    error_offsets = torch.tensor([0.0] * 300 + [2 * ERROR_BOUND] * 100)
    learned = learn_combinations(features, VECTOR_COUNT, ERROR_BOUND, 10, rng, error_offsets)
    assert learned.usage_counts.tolist() == [300]


def test_usage_weights_and_their_update_match_a_worked_example():
    training_counts = torch.tensor([6, 3, 1])
    errors = torch.tensor([[0.10, 0.06, 0.05], [0.50, 0.02, 0.90], [2.0, 3.0, 0.5]], dtype=torch.float64)
    # The factors 1 - w are 0.4, 0.7 and 0.9, so the most used combination is the best one for the first sample.
    scores, best_indices = apply_usage_weights(errors, training_counts).min(dim=1)
    assert scores.tolist() == pytest.approx([0.04, 0.014, 0.45])
    assert best_indices.tolist() == [0, 1, 2]

    online_counts = update_usage_counts(torch.zeros(3), best_indices[scores <= 0.05], max_total_count=10)
    assert online_counts.tolist() == [1, 1, 0]
    updated_scores = apply_usage_weights(errors, training_counts + online_counts).amin(dim=1)
    assert updated_scores.tolist() == pytest.approx([0.04, 0.02 * 8 / 12, 0.5 * 11 / 12])


def test_online_updates_at_most_halve_a_weighted_error():
    training_counts = torch.tensor([6, 3, 1])
    online_counts = torch.zeros(3)
    for _ in range(100):
        online_counts = update_usage_counts(online_counts, torch.zeros(20, dtype=torch.long), max_total_count=10)
    weighted_errors = apply_usage_weights(torch.ones(1, 3), training_counts + online_counts)
    assert float(weighted_errors.min()) == pytest.approx(0.4 / 2)


def test_scoring_before_training_is_rejected(anomaly_datamodule):
    method = build_method("sparse-combination")
    with pytest.raises(InvalidValueError, match="combinations are not fitted"):
        method.score_video(anomaly_datamodule.test_videos[0].frames)


@pytest.mark.parametrize(("streams", "are_codes_equal"), [("appearance", False), ("motion", True)])
def test_only_the_appearance_stream_distinguishes_static_blocks(streams, are_codes_equal):
    static_blocks = Patches(pixels=torch.rand(2, 1, 24, 24).expand(-1, 3, -1, -1) * 255, positions=torch.rand(2, 2))
    first_code, second_code = build_method("sparse-combination", streams=streams).encode_blocks(static_blocks)
    assert torch.allclose(first_code, second_code) == are_codes_equal


def test_autoencoder_has_the_architecture_of_the_paper():
    autoencoder = Autoencoder()
    blocks = torch.zeros(2, 1, 64, 64)
    channel_counts = [layer.out_channels for layer in autoencoder.modules() if isinstance(layer, nn.Conv2d)]
    assert channel_counts == [32, 16, 8, 8, 16, 32, 1]
    assert autoencoder.encoder(blocks).shape == (2, 8, 8, 8)
    assert autoencoder(blocks).shape == blocks.shape


def test_default_feature_dimension_matches_the_paper():
    assert len(SparseCombination().combinations.projection) == 1536


def test_encoder_output_is_independent_of_the_gradient_mode():
    encoder = Autoencoder().encoder
    blocks = torch.randn(2, 1, 64, 64)
    with torch.no_grad():
        inference_codes = encoder(blocks)
    torch.testing.assert_close(inference_codes, encoder(blocks))


@pytest.mark.slow
def test_single_combination_scores_the_unweighted_error(anomaly_datamodule):
    method = fit_sparse_combination(anomaly_datamodule, max_combinations=1)
    frames = anomaly_datamodule.test_videos[0].frames
    scores = method.score_video(frames).frames
    method.hparams.weights = "none"
    torch.testing.assert_close(scores, method.score_video(frames).frames)
    assert 0 < scores.min() < scores.max()


@pytest.mark.slow
def test_self_updating_weights_start_from_the_fixed_weights_and_diverge(anomaly_datamodule):
    method = fit_sparse_combination(
        anomaly_datamodule, residual="projected", error_bound=0.01, update_threshold=1, smoothing_frames=0
    )
    assert (method.combinations.usage_counts > 0).sum() > 1
    scores = {}
    for weighting in ("none", "fixed", "self-updating"):
        method.hparams.weights = weighting
        scores[weighting] = method.score_video(anomaly_datamodule.test_videos[0].frames).frames
    assert (scores["fixed"] < scores["none"]).all()
    assert scores["fixed"][1] == scores["self-updating"][1]
    assert scores["fixed"][-1] != scores["self-updating"][-1]


@pytest.mark.slow
def test_training_follows_the_schedule_and_reduces_the_loss(anomaly_datamodule):
    recorder = StepRecorder()
    method = build_method("sparse-combination", max_steps=80, batch_size=16)
    create_trainer(callbacks=recorder).fit(method, datamodule=anomaly_datamodule)
    assert recorder.learning_rates == pytest.approx([1e-3] * 40 + [1e-4] * 40)
    assert np.mean(recorder.losses[-10:]) < 0.9 * np.mean(recorder.losses[:10])


@pytest.mark.slow
@pytest.mark.parametrize("has_scheduler_state", [True, False])
@pytest.mark.parametrize("completed_step_count", [2, 3, 4])
def test_resumed_training_continues_the_schedule(anomaly_datamodule, completed_step_count, has_scheduler_state):
    def save_checkpoint(trainer, *_):
        if trainer.global_step == completed_step_count:
            trainer.save_checkpoint("interrupted.ckpt")

    trainer = create_trainer(callbacks=LambdaCallback(on_train_batch_end=save_checkpoint))
    trainer.fit(build_method("sparse-combination", max_steps=5), datamodule=anomaly_datamodule)
    if not has_scheduler_state:
        # As in format version 1: no scheduler, and the optimizer holds the rate of the last completed step.
        checkpoint = torch.load("interrupted.ckpt") | {"lr_schedulers": []}
        (parameter_group,) = checkpoint["optimizer_states"][0]["param_groups"]
        del parameter_group["initial_lr"]
        parameter_group["lr"] = 1e-3 if completed_step_count <= 3 else 1e-4
        torch.save(checkpoint, "interrupted.ckpt")

    recorder = StepRecorder()
    create_trainer(callbacks=recorder).fit(
        build_method("sparse-combination", max_steps=5),
        datamodule=anomaly_datamodule,
        ckpt_path="interrupted.ckpt",
        weights_only=True,
    )
    assert recorder.learning_rates == pytest.approx([1e-3, 1e-3, 1e-3, 1e-4, 1e-4][completed_step_count:])


@pytest.mark.slow
@pytest.mark.parametrize("limits", [{"max_steps": 6}, {"max_epochs": 3, "limit_train_batches": 2}], ids=str)
def test_learning_rate_decays_after_half_of_the_trainers_steps(anomaly_datamodule, limits):
    recorder = StepRecorder()
    method = build_method("sparse-combination", max_steps=100)
    create_trainer(callbacks=recorder, **limits).fit(method, datamodule=anomaly_datamodule)
    assert recorder.learning_rates == pytest.approx([1e-3] * 3 + [1e-4] * 3)


@pytest.mark.slow
def test_blocks_are_sampled_once_for_all_epochs_and_the_calibration(anomaly_datamodule):
    method = build_method("sparse-combination")
    method.sample_training_patches = Mock(wraps=method.sample_training_patches)
    create_trainer(max_epochs=2).fit(method, datamodule=anomaly_datamodule)
    assert method.sample_training_patches.call_count == 1


def test_epoch_contains_each_block_once(anomaly_datamodule):
    method = build_method("sparse-combination", epochs=2, max_steps=None)
    batches = method.training_batches(anomaly_datamodule.train_videos)
    minibatch_checksums = [blocks.pixels.sum(dim=(1, 2, 3)) for blocks in batches]
    all_checksums = batches.blocks.pixels.sum(dim=(1, 2, 3))
    epoch_length = len(minibatch_checksums) // 2
    for epoch_checksums in (minibatch_checksums[:epoch_length], minibatch_checksums[epoch_length:]):
        assert sorted(torch.cat(epoch_checksums).tolist()) == pytest.approx(sorted(all_checksums.tolist()))


def test_training_on_a_static_scene_is_rejected():
    static_video = Video("static", np.full((20, 64, 64, 1), 90, np.uint8), fps=10)
    with pytest.raises(InvalidValueError, match="contain no motion"):
        SparseCombination().training_batches([static_video])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("normalize_errors_by_location", "min_ratio", "max_ratio"), [(False, 4, np.inf), (True, 0, 1.5)]
)
def test_error_normalization_equalizes_a_noisy_location(
    normalize_errors_by_location, min_ratio, max_ratio, monkeypatch
):
    method = build_method(
        "sparse-combination",
        normalize_errors_by_location=normalize_errors_by_location,
        normalize_by_location=False,
        contrast_floor=None,
        weights="none",
        max_steps=2,
    )
    noise_stds = torch.tensor([10.0, 40.0]).repeat(150)
    blocks = Patches(
        pixels=torch.randn(300, 3, 24, 24) * noise_stds.view(-1, 1, 1, 1),
        positions=torch.tensor([[0.2, 0.2], [0.8, 0.8]]).repeat(150, 1),
    )
    monkeypatch.setattr(method, "sample_training_patches", lambda videos, frame_count: [blocks])
    create_trainer().fit(method, datamodule=TrainOnlyDataModule([]))
    with torch.inference_mode():
        (scores,), _ = method.score_samples([blocks], None)
    low_noise_score, high_noise_score = scores.view(-1, 2).mean(dim=0)
    assert min_ratio < high_noise_score / low_noise_score < max_ratio
