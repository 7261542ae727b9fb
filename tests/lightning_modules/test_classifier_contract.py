"""The contract of a classifier. Every test runs on every registered classifier."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
import pytorch_lightning as pl
import torch

from vadbench.benchmarks.parallel import run_in_subprocess
from vadbench.datamodules.types import BEHAVIOURS, CrowdVideo
from vadbench.lightning_modules.registry import get_method_class

from helpers.miniature import assert_resume_matches, build_method, create_trainer, list_method_names

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", params=list_method_names("classification"))
def method_name(request):
    return request.param


@pytest.fixture(scope="module")
def datamodule(crowd_datamodule):
    """The first fold of the `paper` protocol, which every classifier supports."""
    return crowd_datamodule.with_fold(crowd_datamodule.manifest.create_folds("paper", 0)[0])


@pytest.fixture(scope="module")
def checkpoint_path(method_name, datamodule, tmp_path_factory):
    trainer = create_trainer()
    path = tmp_path_factory.mktemp("model") / "model.ckpt"
    trainer.fit(build_method(method_name), datamodule=datamodule)
    trainer.save_checkpoint(path)
    return path


@pytest.fixture
def method(method_name, checkpoint_path):
    return get_method_class(method_name).load_from_checkpoint(checkpoint_path, map_location="cpu", weights_only=True)


@pytest.fixture
def video(datamodule):
    return datamodule.test_videos[0]


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-5)


def test_default_trainer_fits_tests_and_predicts(method_name, datamodule):
    method = build_method(method_name)
    trainer = pl.Trainer()
    trainer.fit(method, datamodule=datamodule)
    assert trainer.checkpoint_callback.best_model_path
    assert 0 < trainer.test(method, datamodule=datamodule)[0]["test/accuracy"] <= 1
    for frame_count, probabilities in zip(
        datamodule.manifest.lengths.values(), trainer.predict(method, datamodule=datamodule), strict=True
    ):
        assert probabilities.shape == (frame_count, len(BEHAVIOURS))
        assert_close(probabilities.sum(dim=1), torch.ones(frame_count))


def test_resumed_fit_matches_uninterrupted_fit(method_name, method, datamodule):
    assert_resume_matches(method_name, method, datamodule)


@pytest.mark.parametrize("chunk_size", [1, 5])
def test_probabilities_do_not_depend_on_chunk_size(method, video, chunk_size):
    expected = method.classify_video(video)
    method.execution = replace(method.execution, chunk=chunk_size)
    assert_close(method.classify_video(video), expected)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_gpu_probabilities_are_close_to_cpu_probabilities(method, video):
    expected = method.classify_video(video)
    torch.testing.assert_close(method.cuda().classify_video(video), expected, rtol=0, atol=0.02)


@pytest.mark.parametrize("frame_count", [0, 1, 13])
def test_probabilities_do_not_depend_on_later_frames_or_other_videos(method, datamodule, video, frame_count):
    expected = method.classify_video(video)
    frames = list(video.read())[:frame_count]
    method.classify_video(datamodule.test_videos[1])
    truncated_video = CrowdVideo("short", lambda: iter(frames), video.fps, boxes=video.boxes, emotions=video.emotions)
    assert_close(method.classify_video(truncated_video), expected[:frame_count])


def test_empty_grayscale_scene_of_another_size_and_rate_gets_probabilities(method):
    probabilities = method.start(30).push(np.zeros((3, 40, 40, 1), np.uint8), [np.empty((0, 5))] * 3, np.full(3, -1))
    assert_close(probabilities.sum(dim=1), torch.ones(3))


def test_stream_state_does_not_grow_with_the_video(method, video):
    stream = method.start(video.fps)
    frames = list(video.read())
    state_sizes = []
    for _ in range(8):
        stream.push(frames, video.boxes, video.emotions)
        state_sizes.append(len(pickle.dumps(stream._state)))
    assert state_sizes[-1] <= 1.1 * state_sizes[1]


def test_emotions_are_an_input_only_with_needs_emotions(method, video):
    expected = method.classify_video(video)
    video.emotions = None
    if method.needs_emotions:
        with pytest.raises(ValueError, match="only the paper protocol"):
            method.classify_video(video)
    else:
        assert_close(method.classify_video(video), expected)


def test_push_rejects_a_box_count_that_differs_from_the_frame_count(method, video):
    with pytest.raises(ValueError, match="boxes must have one entry per frame, got 1 for 2 frames"):
        method.start(video.fps).push(list(video.read())[:2], video.boxes[:1])


def test_push_rejects_frames_after_finish(method, video):
    stream = method.start(video.fps)
    stream.finish()
    with pytest.raises(ValueError, match="finished"):
        stream.push(list(video.read())[:2], video.boxes[:2])


def classify_from_checkpoint(method_name, checkpoint_path, fps, *inputs):
    method = get_method_class(method_name).load_from_checkpoint(checkpoint_path, map_location="cpu", weights_only=True)
    return method.start(fps).push(*inputs).tolist()


def test_checkpoint_reproduces_probabilities_in_a_new_process(method_name, method, checkpoint_path, video):
    probabilities, _ = run_in_subprocess(
        classify_from_checkpoint,
        method_name,
        checkpoint_path,
        video.fps,
        list(video.read()),
        video.boxes,
        video.emotions,
    )
    assert_close(torch.tensor(probabilities), method.classify_video(video))
