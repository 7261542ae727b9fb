"""Annealing-VRNN follows its paper's equations, and its stream agrees with its training step."""

import math

import numpy as np
import pytest
import torch
from scipy.signal import correlate2d
from scipy.special import expit
from scipy.stats import norm

from vadbench.lightning_modules.annealing_vrnn.conv_lstm import ConvLSTM, LSTMState
from vadbench.lightning_modules.annealing_vrnn.network import (
    INITIAL_FRAME_LOG_VARIANCE,
    INITIAL_LOG_VARIANCE,
    INTENSITY_SCALE,
    VARIANCE_FLOOR,
)
from vadbench.lightning_modules.clips import Clips
from vadbench.lightning_modules.execution import REFERENCE_EXECUTION, Execution

from helpers.miniature import build_method


def build_vrnn(**settings):
    method = build_method("annealing-vrnn", **{"height": 32, "crop": None} | settings)
    method.execution = REFERENCE_EXECUTION
    return method


@pytest.fixture
def frames(rng):
    return rng.integers(0, 256, (12, 32, 44, 1), dtype=np.uint8)


def run_training_step(method, frames):
    """Run one training step on the first clip of `frames`, and return the logged metrics."""
    metrics = {}
    method.log_dict = lambda values, **_: metrics.update(values)
    clips = Clips(frames=torch.from_numpy(frames[: method.history + 1, None]), boxes=torch.tensor([[0.0, 0, 1, 1]]))
    torch.manual_seed(1)
    assert method.training_step(clips, 0) is metrics["loss"]
    return metrics


def test_conv_lstm_follows_equations_2_to_6():
    torch.manual_seed(0)
    lstm = ConvLSTM(input_channels=1, hidden_channels=1).requires_grad_(False)
    lstm.peepholes.normal_()
    inputs, hidden, cell = torch.randn(3, 5, 6).numpy()
    frame_projection = torch.randn(1, 4, 5, 6)
    input_logits, forget_logits, output_logits, candidate = (
        correlate2d(inputs, weight[0], "same") + correlate2d(hidden, weight[1], "same") + frame_term
        for weight, frame_term in zip(lstm.gates.weight.numpy(), frame_projection[0].numpy(), strict=True)
    )
    input_peephole, forget_peephole, output_peephole = lstm.peepholes.numpy()
    input_gate = expit(input_logits + input_peephole * cell)
    forget_gate = expit(forget_logits + forget_peephole * cell)
    expected_cell = forget_gate * cell + input_gate * np.tanh(candidate)
    expected_hidden = expit(output_logits + output_peephole * expected_cell) * np.tanh(expected_cell)

    state = LSTMState(hidden=torch.from_numpy(hidden)[None, None], cell=torch.from_numpy(cell)[None, None])
    actual = lstm(frame_projection, torch.from_numpy(inputs)[None, None], state)

    assert np.allclose(actual.cell, expected_cell, atol=1e-5)
    assert np.allclose(actual.hidden, expected_hidden, atol=1e-5)


def set_constant_output(convolution, mean, log_variance):
    """Make a convolution output a mean in the first half of its channels and a log variance in the second."""
    convolution.weight.data.zero_()
    means, log_variances = convolution.bias.data.chunk(2)
    means.fill_(mean)
    log_variances.fill_(log_variance)


def test_latent_is_sampled_from_the_posterior_in_training():
    network = build_vrnn(latent=1, hidden=1).network.requires_grad_(False)
    network.posterior_head.weight.zero_()
    network.latent_features = torch.nn.Conv2d(1, 2, 1)
    latents = []
    network.latent_features.register_forward_pre_hook(lambda _, inputs: latents.append(inputs[0]))
    frame_projection = torch.tensor([3, math.log(4), 0, 0, 0, 0]).view(1, 6, 1, 1).expand(1, 6, 100, 200)
    network.run_recurrence([frame_projection])
    assert float(latents[0].mean()) == pytest.approx(3, abs=0.05)
    assert float(latents[0].std()) == pytest.approx(2, abs=0.05)


def test_logged_kl_is_the_divergence_of_the_posterior_from_the_prior(frames):
    method = build_vrnn(latent=2).requires_grad_(False)
    for weight in (*method.network.posterior_head.parameters(), *method.network.frame_projection.parameters()):
        weight.zero_()  # the posterior is N(0, 1)
    set_constant_output(method.network.prior_head, mean=3, log_variance=math.log(4))
    expected_per_channel = math.log(2) + (1 + 3**2) / (2 * 4) - 0.5
    assert float(run_training_step(method, frames)["kl"]) == pytest.approx(2 * expected_per_channel)


def test_logged_reconstruction_is_the_negative_log_likelihood_without_its_constant(frames):
    method = build_vrnn().requires_grad_(False)
    set_constant_output(method.network.reconstruction_head, mean=0, log_variance=0)
    variance = math.exp(INITIAL_LOG_VARIANCE) + VARIANCE_FLOOR
    differences = np.diff(frames[: method.history].astype(float), axis=0)
    expected = np.mean(differences**2 / variance + math.log(variance)) / 2
    assert float(run_training_step(method, frames)["reconstruction"]) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(("step", "expected"), [(0, 0), (40, 0.5), (50, 0.8808), (100, 1)])
def test_kl_weight_rises_along_a_tanh(step, expected):
    method = build_vrnn(steps=100, annealing_middle=0.4, annealing_width=0.1)
    assert method.compute_kl_weight(step) == pytest.approx(expected, abs=1e-3)


def test_kl_weight_is_1_without_annealing():
    method = build_vrnn(annealing=False)
    assert method.compute_kl_weight(0) == 1


def test_loss_is_the_negative_elbo_of_all_steps_plus_the_prediction_loss(frames):
    method = build_vrnn(annealing_middle=0, elbo_weight=0.5, window=3)
    with torch.no_grad():
        metrics = {name: float(value) for name, value in run_training_step(method, frames).items()}
    latent_cell_count = 4 * 6
    pixel_count = 32 * 44
    negative_elbo = 3 * (metrics["reconstruction"] + 0.5 * metrics["kl"] * latent_cell_count / pixel_count)
    assert metrics["beta"] == 0.5
    assert metrics["kl"] > 0
    assert metrics["loss"] == pytest.approx(0.5 * negative_elbo + metrics["prediction"], rel=1e-6)


@pytest.mark.parametrize("architecture", ["residual", "literal"])
def test_every_parameter_gets_a_gradient(frames, architecture):
    method = build_vrnn(architecture=architecture)
    run_training_step(method, frames)["loss"].backward()
    assert [name for name, weight in method.named_parameters() if weight.grad is None or not weight.grad.any()] == []


def record_prediction(method, run_method, clip):
    """Return what the single call of `forward` predicts during `run_method(method, clip)`."""
    predictions = []
    with method.register_forward_hook(lambda _, __, output: predictions.append(output.predicted_differences.clone())):
        run_method(method, clip)
    (prediction,) = predictions
    return prediction


def score_clip(method, clip):
    return method.score_video(clip)


@pytest.mark.parametrize("run_method", [run_training_step, score_clip])
@pytest.mark.parametrize(
    ("architecture", "frame_index", "is_input"),
    [("residual", 0, True), ("residual", -1, False), ("literal", 1, True), ("literal", -1, False)],
)
def test_prediction_depends_only_on_input_frames(frames, run_method, architecture, frame_index, is_input):
    method = build_vrnn(architecture=architecture)
    clip = frames[: method.history + 1]
    modified_clip = clip.copy()
    modified_clip[frame_index] //= 2
    prediction = record_prediction(method, run_method, clip)
    has_changed = not torch.equal(record_prediction(method, run_method, modified_clip), prediction)
    assert has_changed == is_input


@pytest.mark.parametrize("window", [1, 4])
@pytest.mark.parametrize(("score", "metric_name", "sign"), [("psnr", "psnr", -1), ("loss", "prediction", 1)])
@pytest.mark.parametrize("architecture", ["residual", "literal"])
def test_stream_score_equals_the_training_metric_of_its_window(frames, window, score, metric_name, sign, architecture):
    method = build_vrnn(window=window, score=score, architecture=architecture).eval()
    with torch.no_grad():
        metrics = [run_training_step(method, frames[start:]) for start in range(len(frames) - method.history)]
    expected = [sign * float(window_metrics[metric_name]) for window_metrics in metrics]
    assert method.score_video(frames).frames[method.history :].tolist() == pytest.approx(expected, rel=1e-4)


def test_zero_prediction_head_scores_the_psnr_of_consecutive_frames(frames):
    method = build_vrnn()
    for weight in method.network.prediction_head.parameters():
        weight.data.zero_()
    frames[8] = frames[7]
    mean_squared_errors = (np.diff(frames / 255, axis=0) ** 2).mean(axis=(1, 2, 3))
    expected = [10 * math.log10(error) if error > 0 else -100 for error in mean_squared_errors[method.history - 1 :]]
    assert method.score_video(frames).frames[method.history :].tolist() == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("chunk_size", [1, 5])
def test_stream_encodes_every_frame_once(frames, chunk_size):
    method = build_vrnn()
    method.execution = Execution(bfloat16=False, channels_last=True, chunk=chunk_size)
    batch_sizes = []
    method.network.encoder[0].register_forward_hook(lambda _, __, output: batch_sizes.append(len(output)))
    method.score_video(frames)
    assert sum(batch_sizes) == len(frames) - 2  # the first frame only provides a difference, the last only a target


def test_literal_prediction_is_the_likelihood_mean_without_the_last_frame(frames):
    method = build_vrnn(architecture="literal")
    set_constant_output(method.network.reconstruction_head, mean=0, log_variance=0)
    mean_squared_errors = (((frames - INTENSITY_SCALE) / 255) ** 2).mean(axis=(1, 2, 3))
    expected = 10 * np.log10(mean_squared_errors[method.history :])
    assert method.score_video(frames).frames[method.history :].tolist() == pytest.approx(expected, abs=1e-3)


def test_literal_reconstruction_is_the_negative_log_likelihood_of_the_frames(frames):
    method = build_vrnn(architecture="literal").requires_grad_(False)
    set_constant_output(method.network.reconstruction_head, mean=0, log_variance=0)
    std = math.sqrt(math.exp(INITIAL_FRAME_LOG_VARIANCE) + VARIANCE_FLOOR)
    expected = -norm.logpdf(frames[1 : method.history], INTENSITY_SCALE, std).mean() - math.log(2 * math.pi) / 2
    assert float(run_training_step(method, frames)["reconstruction"]) == pytest.approx(expected, rel=1e-5)


def test_literal_prediction_depends_on_the_prior_mean(frames):
    method = build_vrnn(architecture="literal")
    clip = frames[: method.history + 1]
    prediction = record_prediction(method, score_clip, clip)
    set_constant_output(method.network.prior_head, mean=5, log_variance=0)
    assert not torch.allclose(record_prediction(method, score_clip, clip), prediction, atol=0.01)


@pytest.mark.parametrize(
    ("reconstruction_reduction", "kl_reduction"), [("sum", "sum"), ("mean", "sum"), ("sum", "mean")]
)
def test_sum_reduction_does_not_divide_its_term_by_the_pixel_count(frames, reconstruction_reduction, kl_reduction):
    method = build_vrnn(
        annealing=False,
        elbo_weight=1,
        window=3,
        reconstruction_reduction=reconstruction_reduction,
        kl_reduction=kl_reduction,
    )
    with torch.no_grad():
        metrics = {name: float(value) for name, value in run_training_step(method, frames).items()}
    latent_cell_count = 4 * 6
    pixel_count = 32 * 44
    divisors = {"sum": 1, "mean": pixel_count}
    reconstruction_term = metrics["reconstruction"] * pixel_count / divisors[reconstruction_reduction]
    kl_term = metrics["kl"] * latent_cell_count / divisors[kl_reduction]
    assert metrics["loss"] == pytest.approx(3 * (reconstruction_term + kl_term) + metrics["prediction"], rel=1e-6)


@pytest.mark.parametrize("chunk_size", [1, 5])
def test_frame_stride_scores_each_subsampled_video_separately(frames, chunk_size):
    method = build_vrnn(window=2, frame_stride=2)
    method.execution = Execution(bfloat16=False, channels_last=True, chunk=chunk_size)
    reference = build_vrnn(window=2)
    reference.load_state_dict(method.state_dict())
    expected = torch.stack([reference.score_video(frames[start::2]).frames for start in (0, 1)], dim=1).flatten()
    torch.testing.assert_close(method.score_video(frames).frames[method.history :], expected[method.history :])


def test_frame_stride_trains_on_the_window_that_the_stream_scores(frames):
    method = build_vrnn(window=2, frame_stride=2).eval()
    with torch.no_grad():
        expected = -float(run_training_step(method, frames)["psnr"])
    assert float(method.score_video(frames).frames[method.history]) == pytest.approx(expected, rel=1e-4)


def test_perspective_ratio_divides_errors_by_the_relative_size_in_their_row(frames):
    method = build_vrnn(perspective_ratio=3)
    for weight in method.network.prediction_head.parameters():
        weight.data.zero_()
    patch_size = method.hparams.patch
    relative_sizes = np.linspace(0.5, 1.5, 32 // patch_size).repeat(patch_size)
    errors = np.diff(frames[..., 0] / 255, axis=0) / relative_sizes[:, None]
    expected = 10 * np.log10((errors**2).mean(axis=(1, 2)))[method.history - 1 :]
    assert method.score_video(frames).frames[method.history :].tolist() == pytest.approx(expected, abs=1e-3)
