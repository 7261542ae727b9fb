"""SP-MLMEGAN's networks, training and scores."""

import copy
import math

import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from scipy.ndimage import gaussian_filter
from torch.nn import functional

from vadbench.errors import InvalidValueError
from vadbench.lightning_modules.components.schedulers import compute_warmup_cosine_factor
from vadbench.lightning_modules.execution import REFERENCE_EXECUTION
from vadbench.lightning_modules.sp_mlmegan.batches import CubeBatch, CubeBatches
from vadbench.lightning_modules.sp_mlmegan.error_scaler import ErrorScaler
from vadbench.lightning_modules.sp_mlmegan.memory import MemoryModule, compute_entropy
from vadbench.lightning_modules.sp_mlmegan.module import SPMLMEGAN
from vadbench.lightning_modules.sp_mlmegan.networks import UNet
from vadbench.lightning_modules.sp_mlmegan.preprocessing import normalize_local_contrast

from helpers.miniature import build_method, create_trainer

BOXES = np.array([[40, 60, 72, 92, 1], [100, 50, 110, 90, 1]], np.float32)


def build_sp_mlmegan(**settings):
    method = build_method("sp-mlmegan", **{"tile": None} | settings)
    method.execution = REFERENCE_EXECUTION
    return method


def extract_cubes(method, frames, boxes=None):
    cubes, _, _ = method.cube_extractor.extract_cubes(frames, boxes, None, method.device)
    return cubes


def extract_network_inputs(method, frames, boxes=None):
    return method.preprocess_cubes(CubeBatch.from_cubes(extract_cubes(method, frames, boxes)))


@pytest.fixture
def frames(anomaly_datamodule):
    return anomaly_datamodule.test_videos[0].frames


@pytest.mark.parametrize(("slot_count", "temperature"), [(7, 0.2), (2000, 1.0)])
def test_memory_follows_the_equations_of_section_1_3(slot_count, temperature):
    torch.manual_seed(0)
    memory = MemoryModule(slot_count, 4, temperature).requires_grad_(False)
    features = torch.randn(1, 4, 2, 3)
    items = memory.items.double().numpy()
    threshold = 1 / slot_count
    expected_features = []
    expected_entropies = []
    for query in features[0].flatten(1).T.double().numpy():
        similarities = items @ query / np.linalg.norm(query) / np.linalg.norm(items, axis=1)
        weights = np.exp(similarities / temperature)
        weights /= weights.sum()
        sparse_weights = np.maximum(weights - threshold, 0) * weights / (abs(weights - threshold) + 1e-15)
        sparse_weights /= sparse_weights.sum()
        assert 0 < np.count_nonzero(sparse_weights) < slot_count
        expected_features.append(sparse_weights @ items)
        expected_entropies.append(-sum(weight * math.log(weight) for weight in sparse_weights if weight > 0))

    reconstruction, addressing_weights = memory(features)

    assert np.allclose(reconstruction[0].flatten(1).T, expected_features, atol=1e-5)
    assert float(compute_entropy(addressing_weights)) == pytest.approx(np.mean(expected_entropies), rel=1e-4)


@pytest.mark.slow
def test_memories_do_not_collapse_in_training(anomaly_datamodule, frames):
    torch.manual_seed(0)
    method = SPMLMEGAN(first_steps=30, second_steps=150, batch_size=8, calibration_cubes=8, train_every=1)
    method.execution = REFERENCE_EXECUTION
    method.draw_seed = 0
    create_trainer().fit(method, datamodule=anomaly_datamodule)
    method.requires_grad_(False)
    cube_frames, flow = extract_network_inputs(method, frames)
    predictions = method(cube_frames[..., :6, :], flow)
    assert len(predictions.addressing_weights) == 2
    for weights, memory in zip(predictions.addressing_weights, method.second_stage.memories.values(), strict=True):
        assert torch.allclose(weights.sum(dim=-1), torch.ones(()))  # shrinkage leaves every query an item
        marginal_perplexity = compute_entropy(weights.flatten(0, 2).mean(dim=0)).exp()
        # The ratio is 1 if all queries address the same items. After this training it is 1.4 to 2.5, by seed.
        assert marginal_perplexity / compute_entropy(weights).exp() > 1.25
        with memory.register_forward_hook(lambda _, __, output: (torch.zeros_like(output[0]), output[1])):
            ablated_prediction = method(cube_frames[..., :6, :], flow).second_stage
        assert (ablated_prediction - predictions.second_stage).abs().max() > 1 / 255


def test_unet_decoder_adds_the_upsampled_level_to_the_skip_connection():
    torch.manual_seed(0)
    network = UNet(in_channels=2, out_channels=3, widths=[4, 5], depth=1)
    inputs = torch.randn(2, 2, 6, 8)
    skip = network.encoder[0](inputs)
    upsampled = functional.interpolate(network.decoder_projections[0](network.encoder[1](skip)), scale_factor=2)
    actual, _ = network(inputs)
    torch.testing.assert_close(actual, network.head(network.decoder[0](skip + upsampled)))


def score_and_record_tensors(clip):
    """Return the score of an 8-frame clip with fixed boxes, and the input and output of both U-Nets."""
    method = build_sp_mlmegan(boxes="imported")
    tensors = []
    for network in (method.first_stage, method.second_stage):
        network.register_forward_hook(lambda _, inputs, output: tensors.extend([inputs[0], output[0]]))
    return method.score_video(clip, boxes=[BOXES] * 8).frames[-1], tensors


def perturb_frame(clip, frame_index):
    perturbed_clip = clip.copy()
    perturbed_clip[frame_index] = np.roll(clip[frame_index], 5, axis=-2) // 2
    return perturbed_clip


def test_frame_8_changes_the_score_but_no_prediction(frames):
    score, tensors = score_and_record_tensors(frames[:8])
    perturbed_score, perturbed_tensors = score_and_record_tensors(perturb_frame(frames[:8], 7))
    assert perturbed_score != score
    assert list(map(torch.equal, perturbed_tensors, tensors)) == [True] * 4


def test_frame_7_changes_the_predictions_of_both_stages(frames):
    _, tensors = score_and_record_tensors(frames[:8])
    _, perturbed_tensors = score_and_record_tensors(perturb_frame(frames[:8], 6))
    assert list(map(torch.equal, perturbed_tensors, tensors)) == [False] * 4


def test_box_score_is_the_weighted_sum_of_errors_and_frame_score_is_the_maximum(frames):
    method = build_sp_mlmegan(boxes="imported", second_weight=0.7).requires_grad_(False)
    method.error_scaler.std = torch.tensor([2.0, 0.5, 1.0])
    cube_frames, flow = extract_network_inputs(method, frames[:8], [BOXES] * 8)

    def compute_mse(predicted, frame_index):
        return (predicted - cube_frames[..., [frame_index], :]).square().mean(dim=(1, 2, 3, 4))

    first_error = sum(
        compute_mse(method(cube_frames[..., start : start + 4, :]).first_stage, start + 4) for start in range(4)
    )
    second_error = compute_mse(method(cube_frames[..., :6, :], flow).second_stage, 7)
    expected = 0.3 * first_error / 2 + 0.7 * second_error / 0.5

    scores = method.score_video(frames[:8], maps=True, boxes=[BOXES] * 8)

    assert scores.regions[7] == pytest.approx(np.column_stack([BOXES[:, :4], expected]), rel=1e-4)
    assert scores.frames.tolist() == pytest.approx([float(expected.max())] * 8, rel=1e-4)
    assert scores.maps[7, [70, 70, 0], [50, 105, 0]].tolist() == pytest.approx([*expected.tolist(), 0], rel=1e-4)


def test_frame_without_a_box_scores_below_frames_with_one(frames):
    boxes = [BOXES[: frame_index % 2] for frame_index in range(12)]
    scores = build_sp_mlmegan(boxes="imported").score_video(frames[:12], maps=True, boxes=boxes)
    assert (scores.frames[7:] > 0).tolist() == [True, False, True, False, True]
    assert scores.frames[8] == 0
    assert scores.regions[8].shape == (0, 5)
    assert scores.maps[8].max() == 0


def test_video_shorter_than_a_cube_is_scored_with_the_boxes_of_its_last_frame(frames):
    scores = build_sp_mlmegan(boxes="imported").score_video(frames[:3], boxes=[BOXES[:0], BOXES[:1], BOXES[1:]])
    assert [regions[:, :4].tolist() for regions in scores.regions] == [BOXES[1:, :4].tolist()] * 3


def test_scoring_rejects_missing_imported_boxes(frames):
    with pytest.raises(ValueError, match="without imported boxes"):
        build_sp_mlmegan(boxes="imported").score_video(frames)


def test_training_rejects_missing_imported_boxes(anomaly_datamodule):
    with pytest.raises(ValueError, match="without imported boxes"):
        create_trainer().fit(build_sp_mlmegan(boxes="imported"), datamodule=anomaly_datamodule)


def test_scoring_rejects_boxes_for_only_some_frames(frames):
    with pytest.raises(ValueError, match=r"boxes.* 0\b"):
        build_sp_mlmegan(boxes="imported").score_video(frames, boxes=[BOXES] * 10)


@pytest.mark.parametrize(
    ("settings", "expected_message"),
    [
        ({"patch": 3}, "must divide 32, got 12"),
        ({"widths": [4] * 7}, "must divide 32, got 128"),
        ({"memory_levels": [4]}, r"memory_levels must be <= len\(widths\) = 3"),
        ({"memory_levels": [], "flow_weight": 1}, "flow_weight > 0 needs"),
        ({"memory_bottleneck": False, "flow_weight": 1}, "flow_weight > 0 needs"),
    ],
)
def test_constructor_rejects_incompatible_sizes(settings, expected_message):
    with pytest.raises(InvalidValueError, match=expected_message):
        build_sp_mlmegan(**settings)


@pytest.mark.parametrize(
    ("center_y", "expected", "tolerance"),
    [(None, [1, 1, 3, 3], 0.01), ([0.3, 0.9], [2, 2, 2, 2], 0.01), ([0.0, 0.0], [1, 1, 3, 3], 0.1)],
    ids=["standard deviation only", "rows of the training cubes", "row without training cubes"],
)
def test_error_scaler_compensates_perspective_only_at_observed_rows(center_y, expected, tolerance):
    training_center_y = torch.tensor([0.3, 0.9]).repeat(1000)
    errors = training_center_y[:, None] * torch.tensor([1.0, 10.0])
    scaler = ErrorScaler()
    scaler.fit(errors, training_center_y)
    scaled_errors = scaler(errors[:2], None if center_y is None else torch.tensor(center_y))
    assert scaled_errors.flatten().tolist() == pytest.approx(expected, rel=tolerance)


def test_cube_is_the_crop_of_its_box_in_eight_frames(frames):
    (cube,) = extract_cubes(build_sp_mlmegan(boxes="imported"), frames[3:11], [BOXES[:1]] * 8)
    assert np.array_equal(cube["frames"], frames[3:11, 60:92, 40:72, 0])


def test_resized_cube_keeps_its_flow_in_source_pixels(rng):
    texture = (128 + 400 * gaussian_filter(rng.normal(size=(128, 160)), 3)).clip(0, 255).astype(np.uint8)
    frames = np.stack([np.roll(texture, 2 * frame_index, axis=1) for frame_index in range(8)])
    boxes = np.array([[20, 40, 84, 104, 1]], np.float32)
    (cube,) = extract_cubes(build_sp_mlmegan(boxes="imported"), frames[..., None], [boxes] * 8)
    assert np.allclose(cube["frames"], frames[:, 40:104, 20:84].reshape(8, 32, 2, 32, 2).mean(axis=(2, 4)), atol=1)
    assert np.median(cube["flow"], axis=(1, 2)) == pytest.approx([2, 0] * 3, abs=0.2)


def test_cube_normalization_removes_brightness_and_contrast(frames):
    method = build_sp_mlmegan(boxes="imported", contrast_floor=1e-4)
    high_contrast, _ = extract_network_inputs(method, frames[:8] // 2 * 2, [BOXES[:1]] * 8)
    low_contrast, _ = extract_network_inputs(method, frames[:8] // 2 + 9, [BOXES[:1]] * 8)
    torch.testing.assert_close(high_contrast, low_contrast, atol=1e-4, rtol=0)
    assert float(high_contrast[..., :7, :].std()) == pytest.approx(0.3, rel=1e-3)


def test_local_contrast_normalization_divides_the_high_pass_by_its_local_rms(rng):
    images = rng.integers(0, 256, (2, 3, 32, 32)).astype(np.uint8)

    def blur_images(values, sigma):
        weight_sums = gaussian_filter(np.ones((32, 32)), sigma, mode="constant")
        return gaussian_filter(values, sigma, mode="constant", axes=(2, 3)) / weight_sums

    high_pass = images - blur_images(images.astype(float), 1.5)
    expected = 0.4 * high_pass / np.sqrt(blur_images(high_pass**2, 2) + 4**2)
    assert normalize_local_contrast(torch.from_numpy(images), 4).numpy() == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("frame_stride", [1, 2, 5])
def test_training_and_scoring_extract_the_same_cubes(anomaly_datamodule, frame_stride):
    method = build_sp_mlmegan()
    video = anomaly_datamodule.train_videos[0]
    (block,) = method.cube_extractor.extract_training_cubes([video], frame_stride, method.device)
    starts = range(0, len(video) - 7, frame_stride)
    expected = np.concatenate([extract_cubes(method, video.frames[start : start + 8]) for start in starts])
    assert len(block) > 0
    assert block.tobytes() == expected.tobytes()


@pytest.fixture
def cubes(frames):
    return extract_cubes(build_sp_mlmegan(), frames)[:5]


def test_cube_batches_sample_from_every_block(cubes):
    batch = CubeBatches([cubes[:2], cubes[:0], cubes[2:]], batch_count=1, batch_size=100, seed=0)[0]
    assert {cube.numpy().tobytes() for cube in batch.frames} == {cube.tobytes() for cube in cubes["frames"]}


def test_cube_batch_is_reproducible(cubes):
    batches = CubeBatches([cubes], batch_count=2, batch_size=3, seed=0)
    assert torch.equal(batches[1].frames, batches[1].frames)


def test_cube_batches_reject_empty_blocks(cubes):
    with pytest.raises(InvalidValueError, match="no box was found"):
        CubeBatches([cubes[:0]], batch_count=1, batch_size=1, seed=0)


class TrainingRecorder(pl.Callback):
    """Records the learning rates before every batch, and the state-dict keys that the batch changed."""

    def __init__(self):
        self.learning_rates = []
        self.changed_keys = []

    def on_train_batch_start(self, trainer, method, *_):
        self.learning_rates.append([group["lr"] for group in trainer.optimizers[0].param_groups])
        self.previous_state = copy.deepcopy(method.state_dict())

    def on_train_batch_end(self, trainer, method, *_):
        state = method.state_dict()
        self.changed_keys.append({key for key in state if not torch.equal(state[key], self.previous_state[key])})


@pytest.mark.slow
def test_every_training_stage_updates_exactly_its_own_modules(anomaly_datamodule):
    method = build_sp_mlmegan()
    recorder = TrainingRecorder()
    create_trainer(callbacks=[recorder]).fit(method, datamodule=anomaly_datamodule)
    modules_by_batch = [{"first_stage"}] * 3 + [{"second_stage", "discriminator"}] * 3
    expected = [{key for key in method.state_dict() if key.split(".")[0] in modules} for modules in modules_by_batch]
    assert recorder.changed_keys == expected


@pytest.mark.slow
def test_generator_loss_is_the_weighted_sum_of_its_terms(anomaly_datamodule):
    method = build_sp_mlmegan(intensity_weight=3, entropy_weight=0.25, adversarial_weight=0.5)
    trainer = create_trainer()
    trainer.fit(method, datamodule=anomaly_datamodule)
    metrics = trainer.callback_metrics
    expected = 3 * metrics["intensity"] + metrics["gradient"] + metrics["entropy"] / 4 + metrics["adversarial"] / 2
    assert float(metrics["second"]) == pytest.approx(float(expected))


@pytest.mark.slow
def test_error_scaler_is_fitted_on_the_calibration_cubes(anomaly_datamodule):
    method = build_sp_mlmegan()
    create_trainer().fit(method, datamodule=anomaly_datamodule)
    blocks = method.training_batches(anomaly_datamodule.train_videos).dataset.blocks
    calibration_batch = CubeBatches(blocks, batch_count=7, batch_size=16, seed=method.draw_seed)[6]
    torch.testing.assert_close(method.compute_errors(calibration_batch).std(dim=0), method.error_scaler.std)


@pytest.mark.slow
def test_every_network_follows_the_schedule_of_its_stage(anomaly_datamodule):
    method = build_sp_mlmegan(first_steps=2, second_steps=3, learning_rate=0.01)
    recorder = TrainingRecorder()
    create_trainer(callbacks=[recorder]).fit(method, datamodule=anomaly_datamodule)
    first_rates, second_rates, discriminator_rates = np.transpose(recorder.learning_rates)
    expected_second_rates = np.array([0.01 * compute_warmup_cosine_factor(step, 3) for step in range(3)])
    assert first_rates[:2] == pytest.approx([0.01, 0.005])
    assert second_rates[2:5] == pytest.approx(expected_second_rates)
    assert discriminator_rates[2:5] == pytest.approx(expected_second_rates / 10)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("limits", "expected_stages"),
    [
        ({"max_steps": 4}, "1112"),
        ({"limit_train_batches": 2}, "12"),
        ({"max_epochs": 2}, "1111112211111122"),
        ({"max_epochs": 2, "limit_train_batches": 1}, "12"),
        ({"max_steps": 9, "limit_train_batches": 4}, "111211112"),
        ({"accumulate_grad_batches": 2}, "1112"),
    ],
    ids=str,
)
def test_trainer_limits_are_divided_between_the_stages(anomaly_datamodule, limits, expected_stages):
    recorder = TrainingRecorder()
    method = build_sp_mlmegan(first_steps=6, second_steps=2)
    create_trainer(callbacks=[recorder], **limits).fit(method, datamodule=anomaly_datamodule)
    stages = ["1" if "first_stage.head.weight" in keys else "2" for keys in recorder.changed_keys if keys]
    assert "".join(stages) == expected_stages


@pytest.mark.slow
def test_model_stopped_in_the_first_stage_scores_with_that_stage_only(anomaly_datamodule):
    stop_callback = pl.callbacks.LambdaCallback(
        on_train_batch_end=lambda trainer, *_: setattr(trainer, "should_stop", True)
    )
    trainer = create_trainer(callbacks=[stop_callback])
    trainer.fit(build_sp_mlmegan(), datamodule=anomaly_datamodule)
    trainer.save_checkpoint("stopped.ckpt")
    frames = anomaly_datamodule.test_videos[0].frames
    with pytest.warns(UserWarning, match="first stage only"):
        first_stage_scores, scores = (
            SPMLMEGAN.load_from_checkpoint("stopped.ckpt", second_weight=weight, flow_weight=weight)
            .score_video(frames)
            .frames
            for weight in (0, 1)
        )
    assert scores.std() > 0
    assert torch.equal(scores, first_stage_scores)


def convert_to_format_version_1(checkpoint):
    """Give `checkpoint` an optimizer per network, no scheduler, and no step count of automatic optimization."""
    (merged_state,) = checkpoint["optimizer_states"]
    checkpoint["optimizer_states"] = []
    for group in merged_state["param_groups"]:
        del group["initial_lr"]
        states = [merged_state["state"].get(index) for index in group["params"]]
        checkpoint["optimizer_states"].append(
            {
                "state": {index: state for index, state in enumerate(states) if state is not None},
                "param_groups": [group | {"lr": 1e-3, "params": list(range(len(states)))}],
            }
        )
    checkpoint["lr_schedulers"] = []
    progress = checkpoint["loops"]["fit_loop"]["epoch_loop.automatic_optimization.optim_progress"]
    progress["optimizer"]["step"]["total"] = {"ready": 0, "completed": 0}
    checkpoint["loops"]["fit_loop"]["epoch_loop.batch_progress"]["is_last_batch"] = False  # calibration was a batch
    checkpoint["vadbench"]["format_version"] = 1


class CheckpointSaver(pl.Callback):
    """Saves `INDEX.ckpt` after every batch."""

    def on_train_batch_end(self, trainer, method, outputs, batch, batch_index):
        trainer.save_checkpoint(f"{batch_index}.ckpt", weights_only=False)


@pytest.mark.slow
@pytest.mark.parametrize("has_scheduler_state", [True, False], ids=["current format", "format version 1"])
@pytest.mark.parametrize("batch_index", [0, 3, 5], ids=["first stage", "second stage", "last step"])
def test_resumed_training_continues_the_schedules(anomaly_datamodule, batch_index, has_scheduler_state):
    uninterrupted = TrainingRecorder()
    expected_method = build_sp_mlmegan()
    create_trainer(callbacks=[uninterrupted, CheckpointSaver()]).fit(expected_method, datamodule=anomaly_datamodule)
    checkpoint = torch.load(f"{batch_index}.ckpt")
    if not has_scheduler_state:
        convert_to_format_version_1(checkpoint)
    torch.save(checkpoint, "resume.ckpt")

    resumed = TrainingRecorder()
    method = build_sp_mlmegan()
    trainer = create_trainer(callbacks=[resumed])
    trainer.fit(method, datamodule=anomaly_datamodule, ckpt_path="resume.ckpt", weights_only=True)

    assert resumed.learning_rates == uninterrupted.learning_rates[batch_index + 1 :]
    torch.testing.assert_close(method.state_dict(), expected_method.state_dict())
