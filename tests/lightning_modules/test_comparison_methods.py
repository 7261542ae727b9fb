"""The plain modules of the registry: `conv-ae`, `future-frame-prediction` and `mnad`."""

import copy
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter, shift
from scipy.special import softmax
from torch.nn import functional

from vadbench import ClipBatch, InvalidValueError
from vadbench.benchmarks.checkpoints import load_method_checkpoint
from vadbench.lightning_modules.baselines.future_frame_prediction import estimate_flow
from vadbench.lightning_modules.baselines.mnad import compute_weighted_error, find_nearest_items, update_items
from vadbench.lightning_modules.components.clip_inputs import sample_motion_crops

from helpers.miniature import PLAIN_MODULE_NAMES, TINY_CLIP_OPTIONS, build_method, create_trainer


@pytest.fixture(params=PLAIN_MODULE_NAMES)
def module(request):
    return build_method(request.param)


@pytest.fixture
def split_data(anomaly_datamodule):
    return anomaly_datamodule.with_options(TINY_CLIP_OPTIONS.model_copy(update={"val_fraction": 0.4}))


def generate_batch(clip_length=5, channel_count=1, image_size=(24, 32)):
    frames = torch.rand(2, clip_length, channel_count, *image_size, generator=torch.Generator().manual_seed(0))
    return ClipBatch(frames, torch.zeros(2), torch.zeros(2))


def generate_unit_vectors(count, seed):
    return functional.normalize(torch.randn(1, count, 6, generator=torch.Generator().manual_seed(seed)), dim=2)


@pytest.mark.slow
def test_validation_logs_the_loss_and_changes_no_state(module, split_data):
    unvalidated_module = copy.deepcopy(module)
    torch.manual_seed(0)
    create_trainer(max_epochs=1, limit_val_batches=0).fit(unvalidated_module, datamodule=split_data)
    trainer = create_trainer(max_epochs=1, val_check_interval=1, limit_val_batches=1)
    torch.manual_seed(0)
    trainer.fit(module, datamodule=split_data)
    assert trainer.callback_metrics["val/loss"].isfinite()
    torch.testing.assert_close(module.state_dict(), unvalidated_module.state_dict(), rtol=0, atol=0)


@pytest.mark.slow
def test_mixed_precision_training_with_clipping_and_accumulation_gives_finite_scores(module, split_data):
    trainer = create_trainer(precision="bf16-mixed", gradient_clip_val=1, accumulate_grad_batches=2, max_steps=1)
    trainer.fit(module, datamodule=split_data)
    assert module.eval().predict_step(generate_batch())[0].isfinite().all()


@pytest.mark.slow
def test_learning_rate_decays_over_the_trainer_limit(module, split_data):
    trainer = create_trainer(max_steps=2, limit_val_batches=0)
    trainer.fit(module, datamodule=split_data)
    assert {group["lr"] for group in trainer.optimizers[0].param_groups} == {0}


@pytest.mark.slow
def test_checkpoint_of_any_trainer_loads_without_a_method_name(module, split_data):
    trainer = create_trainer(max_steps=1, limit_val_batches=0)
    trainer.fit(module, datamodule=split_data)
    trainer.save_checkpoint("model.ckpt")
    method, _ = load_method_checkpoint(Path("model.ckpt"))
    torch.testing.assert_close(method.module.cpu().state_dict(), module.state_dict())


@pytest.mark.parametrize("image_size", [(1, 1), (25, 38)])
def test_maps_have_the_size_of_any_color_frame(module, image_size):
    _, maps = module.eval().predict_step(generate_batch(channel_count=3, image_size=image_size))
    assert maps.shape == (2, *image_size)


def test_short_clip_is_rejected(module):
    with pytest.raises(InvalidValueError, match=r"data\.clip_length must be >= \d .* got 2"):
        module.predict_step(generate_batch(clip_length=2))


def test_crops_contain_the_moving_pixel():
    clips = torch.zeros(1, 2, 1, 32, 48)
    clips[0, 1, 0, 28, 20] = 1
    torch.manual_seed(0)
    assert sample_motion_crops(clips, 16, crops_per_clip=8).sum(dim=(1, 2, 3, 4)).tolist() == [1] * 8


def test_conv_ae_mean_image_is_the_mean_of_the_training_frames(monkeypatch):
    module = build_method("conv-ae")
    monkeypatch.setattr(module, "log", lambda *_: None)
    batch = generate_batch()
    for brightness in (0.1, 0.2, 0.6):
        module.training_step(batch._replace(frames=torch.full_like(batch.frames, brightness)), 0)
    torch.testing.assert_close(module.mean_image, torch.full_like(module.mean_image, 0.3))


@pytest.mark.parametrize(
    ("clip_length", "expected_indices"),
    [(3, [[0, 1, 2]] * 3), (7, [[4, 5, 6], [2, 4, 6], [0, 3, 6]])],
)
def test_conv_ae_trains_on_the_temporal_strides_that_fit_the_clip(monkeypatch, clip_length, expected_indices):
    module = build_method("conv-ae")
    monkeypatch.setattr(module, "log", lambda *_: None)
    frame_indices = []
    module.register_forward_pre_hook(lambda _, inputs: frame_indices.append(inputs[0][0, :, 0, 0].tolist()))
    frames = torch.arange(float(clip_length)).view(1, -1, 1, 1, 1).expand(2, -1, 1, 8, 8)
    for batch_index in range(3):
        module.training_step(generate_batch()._replace(frames=frames), batch_index)
    assert frame_indices == expected_indices


def test_flow_recovers_a_translation(rng):
    image = gaussian_filter(rng.normal(size=(64, 64)), 4)
    image *= 10 / image.std()  # the contrast makes the regularization negligible
    source, target = (torch.tensor(array)[None, None] for array in (image, shift(image, (-0.5, 1), mode="nearest")))
    assert estimate_flow(source, target)[0].flatten(1).median(dim=1).values.tolist() == pytest.approx(
        [1, -0.5], abs=0.15
    )


@pytest.mark.parametrize(
    ("loss_name", "expected_network"),
    [(name, "generator") for name in ("intensity", "gradient", "flow", "adversarial")]
    + [("discriminator", "discriminator")],
)
def test_each_prediction_loss_trains_only_its_own_network(loss_name, expected_network):
    module = build_method("future-frame-prediction")
    module.compute_losses(generate_batch().frames)[loss_name].backward()
    parameters = [(name, value) for name, value in module.named_parameters() if value.grad is not None]
    assert {name.partition(".")[0] for name, value in parameters if value.grad.any()} == {expected_network}


def test_prediction_score_is_the_negative_psnr():
    module = build_method("future-frame-prediction").eval()
    for parameter in module.generator.output_layer.parameters():
        torch.nn.init.zeros_(parameter)  # the prediction is then the last input frame
    batch = generate_batch()
    expected = 10 * (batch.frames[:, 4] - batch.frames[:, 3]).square().mean(dim=(1, 2, 3)).log10()
    torch.testing.assert_close(module.predict_step(batch)[0], expected)


def test_memory_update_matches_a_loop_over_the_items():
    queries = generate_unit_vectors(7, seed=0)
    items = generate_unit_vectors(9, seed=1)  # more than the queries, so that some item has none
    similarities = (queries[0] @ items[0].T).numpy()
    expected = items[0].numpy().copy()
    for item_index in set(similarities.argmax(axis=1)):
        is_member = similarities.argmax(axis=1) == item_index
        weights = softmax(similarities[:, item_index])[is_member]
        expected[item_index] += (weights / weights.max()) @ queries[0].numpy()[is_member]
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    np.testing.assert_allclose(update_items(queries, items)[0], expected, atol=1e-6)


def test_nearest_items_are_nearest_in_euclidean_distance():
    queries = generate_unit_vectors(7, seed=0)
    items = generate_unit_vectors(4, seed=1)
    order = torch.cdist(queries, items)[0].argsort(dim=1)
    torch.testing.assert_close(torch.cat(find_nearest_items(queries, items)), items[0, order[:, :2].T])


def test_weighted_error_ignores_pixels_without_an_error():
    assert compute_weighted_error(torch.tensor([[[0.0, 0.5]], [[0.0, 0.0]]])).tolist() == [0.5, 0]


def test_mnad_prediction_depends_on_the_memory():
    module = build_method("mnad").eval()
    context = generate_batch().frames[:, :4]
    items = module.memory_items.expand(2, -1, -1)
    assert not torch.allclose(module(context, items).predictions, module(context, -items).predictions)


@pytest.mark.parametrize(("update_threshold", "is_updated"), [(0, False), (10, True)])
def test_mnad_updates_the_memory_within_a_clip_only_below_the_threshold(update_threshold, is_updated):
    module = build_method("mnad", update_threshold=update_threshold).eval()
    frames = generate_batch(clip_length=6).frames
    distances = module.compute_score_terms(frames)[0][:, 1]
    distances_without_update = module.compute_score_terms(frames[:, 1:])[0][:, 1]
    assert (distances < distances_without_update).tolist() == [is_updated] * 2


def test_mnad_scoring_leaves_the_stored_memory_unchanged():
    module = build_method("mnad", update_threshold=10).eval()
    expected_state = copy.deepcopy(module.state_dict())
    module.predict_step(generate_batch(clip_length=7))
    torch.testing.assert_close(module.state_dict(), expected_state, rtol=0, atol=0)


def test_mnad_score_weights_the_standardized_terms():
    module = build_method("mnad", psnr_weight=0.6).eval()
    batch = generate_batch()
    module.term_means[:] = torch.tensor([-30, 0.5])
    module.term_variances[:] = torch.tensor([4, 0.01])
    negative_psnr, distances = module.compute_score_terms(batch.frames)[0].T
    expected = 0.6 * (negative_psnr + 30) / 2 + 0.4 * (distances - 0.5) / 0.1
    torch.testing.assert_close(module.predict_step(batch)[0], expected)
