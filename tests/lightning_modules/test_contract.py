"""The contract of an anomaly method. Every test runs on every registered anomaly method."""

import copyreg
import logging
import sys
from dataclasses import replace

import cv2
import numpy as np
import pytest
import pytorch_lightning as pl
import torch

from vadbench.benchmarks.inference import score_files
from vadbench.benchmarks.parallel import run_in_subprocess
from vadbench.benchmarks.profiling.execution_modes import MAX_SCORE_DIFFERENCE, compute_score_difference
from vadbench.datamodules.modules import AnomalyDataModule
from vadbench.lightning_modules.execution import REFERENCE_EXECUTION, Execution
from vadbench.lightning_modules.method import MAX_LOOKAHEAD
from vadbench.lightning_modules.registry import get_method_class
from vadbench.lightning_modules.sliding_window import create_stream_method

from helpers.miniature import (
    AVENUE,
    PLAIN_MODULE_NAMES,
    TINY_CLIP_OPTIONS,
    assert_resume_matches,
    build_method,
    create_recipe_options,
    create_trainer,
    list_method_names,
    select_tiny_data,
    write_avenue,
)

FLOAT32_EXECUTION = Execution(bfloat16=False, channels_last=True, chunk=16)


@pytest.fixture(scope="module", params=list_method_names("anomaly"))
def method_name(request):
    return request.param


@pytest.fixture(scope="module")
def checkpoint_path(method_name, anomaly_datamodule, tmp_path_factory):
    trainer = create_trainer(**create_recipe_options(method_name))
    path = tmp_path_factory.mktemp("model") / "model.ckpt"
    trainer.fit(build_method(method_name), datamodule=select_tiny_data(method_name, anomaly_datamodule))
    trainer.save_checkpoint(path)
    return path


def load_stream_method(method_name, checkpoint_path):
    module = get_method_class(method_name).load_from_checkpoint(checkpoint_path, map_location="cpu", weights_only=True)
    return create_stream_method(module, TINY_CLIP_OPTIONS, "anomaly")


@pytest.fixture
def method(method_name, checkpoint_path):
    method = load_stream_method(method_name, checkpoint_path)
    method.execution = FLOAT32_EXECUTION
    return method


@pytest.fixture
def frames(anomaly_datamodule):
    return anomaly_datamodule.test_videos[0].frames


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-5, atol=1e-7)


def copy_parameters(method):
    return {key: parameter.detach().cpu().clone() for key, parameter in method.named_parameters()}


@pytest.mark.slow
@pytest.mark.parametrize("dataset", ["ucsd-ped2", AVENUE], ids=["grayscale-images", "color-videos"])
def test_default_trainer_fits_tests_predicts_and_fits_again(method_name, dataset, ped2, tmp_path):
    write_avenue(tmp_path / "data")
    datamodule = select_tiny_data(method_name, AnomalyDataModule(dataset))
    method = build_method(method_name)
    trainer = pl.Trainer(**create_recipe_options(method_name))
    trainer.fit(method, datamodule=datamodule)
    assert trainer.checkpoint_callback.best_model_path
    assert 0 <= trainer.test(method, datamodule=datamodule)[0]["test/auc"] <= 1
    outputs = trainer.predict(method, datamodule=datamodule)
    if method_name in PLAIN_MODULE_NAMES:
        score_tensors = [scores for scores, _ in outputs]
        expected_lengths = [len(batch.frames) for batch in datamodule.predict_dataloader()]
    else:
        score_tensors = [scores.frames for scores in outputs]
        expected_lengths = [len(video) for video in datamodule.test_videos]
    for scores, expected_length in zip(score_tensors, expected_lengths, strict=True):
        assert scores.shape == (expected_length,)
        assert scores.dtype == torch.float32
        assert scores.isfinite().all()
    initial_parameters = copy_parameters(method)
    create_trainer(**create_recipe_options(method_name)).fit(method.cpu(), datamodule=datamodule)
    if initial_parameters:
        assert any(not torch.equal(initial_parameters[key], value) for key, value in copy_parameters(method).items())


@pytest.mark.slow
def test_resumed_fit_matches_uninterrupted_fit(method_name, method, anomaly_datamodule):
    module = method.module if method_name in PLAIN_MODULE_NAMES else method
    assert_resume_matches(method_name, module, select_tiny_data(method_name, anomaly_datamodule))


@pytest.mark.slow
@pytest.mark.parametrize(
    "execution", [REFERENCE_EXECUTION, replace(FLOAT32_EXECUTION, chunk=3), replace(FLOAT32_EXECUTION, chunk=100)]
)
def test_scores_do_not_depend_on_chunk_size_or_memory_format(method, frames, execution):
    expected = method.score_video(frames, maps=True)
    method.execution = execution
    actual = method.score_video(frames, maps=True)
    assert_close(actual.frames, expected.frames)
    assert_close(actual.maps, expected.maps)


@pytest.mark.slow
def test_bfloat16_scores_are_close_to_float32_scores(method, frames):
    expected = method.score_video(frames).frames.numpy()
    method.execution = replace(FLOAT32_EXECUTION, bfloat16=True)
    assert compute_score_difference(method.score_video(frames).frames.numpy(), expected) < MAX_SCORE_DIFFERENCE


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_gpu_scores_are_close_to_cpu_scores(method, frames):
    expected = method.score_video(frames).frames.numpy()
    method.execution = None
    assert compute_score_difference(method.cuda().score_video(frames).frames.numpy(), expected) < MAX_SCORE_DIFFERENCE


@pytest.mark.slow
def test_interleaved_streams_are_independent(method, anomaly_datamodule):
    videos = [video.frames for video in anomaly_datamodule.test_videos[:2]]
    expected_scores = [method.score_video(frames).frames for frames in reversed(videos)][::-1]
    streams = [method.start() for _ in videos]
    chunks_by_video = [[] for _ in videos]
    for start_index in range(0, len(videos[0]), 6):
        for stream, frames, chunks in zip(streams, videos, chunks_by_video, strict=True):
            chunks.append(stream.push(frames[start_index : start_index + 6]).frames)
    for stream, chunks, expected in zip(streams, chunks_by_video, expected_scores, strict=True):
        assert_close(torch.cat([*chunks, stream.finish().frames]), expected)


def test_declared_lookahead_is_within_the_limit(method):
    assert method.lookahead <= MAX_LOOKAHEAD


@pytest.mark.slow
def test_scores_are_returned_within_the_declared_lookahead(method, frames):
    stream = method.start()
    score_count = 0
    for frame_count, frame in enumerate(frames, start=1):
        score_count += len(stream.push(frame[None]).frames)
        if frame_count > method.history + method.lookahead:
            assert score_count >= frame_count - method.lookahead


@pytest.mark.slow
def test_scores_do_not_depend_on_frames_beyond_the_lookahead(method, frames):
    expected = method.score_video(frames).frames
    for frame_count in range(method.history + method.lookahead + 1, len(frames) + 1):
        final_score_count = frame_count - method.lookahead
        assert_close(method.score_video(frames[:frame_count]).frames[:final_score_count], expected[:final_score_count])


@pytest.mark.slow
def test_frames_without_history_get_the_first_computed_score(method, frames):
    scores = method.score_video(frames).frames
    assert (scores[: method.history] == scores[method.history]).all()
    assert scores[method.history] != scores[method.history + 1]


@pytest.mark.slow
@pytest.mark.parametrize("frame_count", [0, 1, 2, 3, 9])
def test_short_and_constant_videos_get_finite_scores(method, frames, frame_count):
    for video in (frames[:frame_count], np.zeros_like(frames[:frame_count])):
        scores = method.score_video(video).frames
        assert len(scores) == frame_count
        assert scores.isfinite().all()


@pytest.mark.slow
def test_maps_have_the_frame_resolution_and_peak_at_the_anomaly(method_name, method, frames):
    if method_name == "frame-index":
        pytest.skip("the control ignores the pixels and has no maps")
    frames = frames[:, :125, :190].copy()
    frames[12, 20:50, 130:160] = 255
    scores = method.score_video(frames, maps=True)
    assert scores.maps.shape == frames.shape[:3]
    row, column = (scores.maps[12] == scores.maps[12].max()).nonzero().float().mean(dim=0)
    assert 20 <= row < 50
    assert 130 <= column < 160
    assert scores.frames[12] > scores.frames[: 12 - method.lookahead].max()


@pytest.mark.slow
def test_stream_state_does_not_grow_with_the_video(method, frames, tmp_path):
    copyreg.pickle(cv2.BackgroundSubtractorMOG2, lambda _: (int, ()))  # unpicklable, and of constant size
    stream = method.start()
    state_sizes = []
    for _ in range(6):
        stream.push(frames)
        torch.save(stream._state, tmp_path / "state")
        state_sizes.append((tmp_path / "state").stat().st_size)
    assert state_sizes[-1] <= state_sizes[1]


@pytest.mark.slow
def test_caller_may_reuse_its_frame_buffer(method, frames):
    stream = method.start()
    buffer = np.empty_like(frames[:1])
    chunks = []
    for frame in frames:
        buffer[0] = frame
        chunks.append(stream.push(buffer).frames)
    assert_close(torch.cat([*chunks, stream.finish().frames]), method.score_video(frames).frames)


def score_from_checkpoint(method_name, checkpoint_path, frames):
    method = load_stream_method(method_name, checkpoint_path)
    method.execution = REFERENCE_EXECUTION
    return method.score_video(frames).frames.tolist()


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="worker processes are used only on Linux")
def test_parallel_scoring_matches_sequential_scoring(method, anomaly_datamodule, monkeypatch, caplog):
    monkeypatch.setattr("vadbench.benchmarks.parallel.use_worker_processes", True)
    caplog.set_level(logging.INFO, logger="vadbench")
    method.execution = replace(FLOAT32_EXECUTION, videos=2)
    scores, _ = score_files(method, anomaly_datamodule.manifest.test.videos, {})
    assert "one video at a time" not in caplog.text  # logged for a method that cannot be pickled
    assert list(scores) == [video.name for video in anomaly_datamodule.test_videos]
    for video in anomaly_datamodule.test_videos:
        assert_close(torch.tensor(scores[video.name]), method.score_video(video.frames).frames)


@pytest.mark.slow
def test_checkpoint_reproduces_scores_in_a_new_process(method_name, method, checkpoint_path, frames):
    scores, _ = run_in_subprocess(score_from_checkpoint, method_name, checkpoint_path, np.array(frames))
    assert_close(torch.tensor(scores), method.score_video(frames).frames)
