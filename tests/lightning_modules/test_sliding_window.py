"""The stream of a plain LightningModule, and the messages for its mistakes."""

import pickle

import numpy as np
import pytest
import pytorch_lightning as pl
import torch

from vadbench import FrameDifference, InputError
from vadbench.datamodules.clip_options import ClipOptions
from vadbench.lightning_modules import sliding_window
from vadbench.lightning_modules.sliding_window import create_stream_method, detect_task
from vadbench.lightning_modules.stream import Scores

from helpers.plain_modules import PlainClassifier, PlainPredictor


class FunctionModule(pl.LightningModule):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def predict_step(self, batch):
        return self.function(batch)


@pytest.fixture
def frames(rng):
    return rng.integers(256, size=(23, 8, 12, 3), dtype=np.uint8)


def create_method(module, task="anomaly", **options):
    return create_stream_method(module, ClipOptions(**options), task)


def build_clips(frames, clip_length):
    """Return every whole clip, [clip, T, C, H, W], without any code of the product."""
    pixels = torch.from_numpy(frames).permute(0, 3, 1, 2) / 255
    return torch.stack([pixels[end - clip_length : end] for end in range(clip_length, len(frames) + 1)])


def push_chunks(stream, frames, chunk_size):
    return [stream.push(frames[start : start + chunk_size]) for start in range(0, len(frames), chunk_size)]


@pytest.mark.parametrize("chunk_size", [1, 7, 23])
@pytest.mark.parametrize("clip_length", [2, 16])
def test_stream_scores_each_clip_and_backfills_the_first_frames(frames, clip_length, chunk_size):
    module = PlainPredictor()
    stream = create_method(module, clip_length=clip_length, batch_size=3).start(maps=True)
    scores = Scores.concatenate([*push_chunks(stream, frames, chunk_size), stream.finish()])
    maps = module(build_clips(frames, clip_length)).detach()
    expected_maps = torch.cat([maps[:1]] * (clip_length - 1) + [maps])
    torch.testing.assert_close(scores.maps, expected_maps)
    torch.testing.assert_close(scores.frames, expected_maps.mean(dim=(1, 2)))


@pytest.mark.parametrize("chunk_size", [1, 23])
def test_classifier_pads_the_first_clips_with_the_first_frame(frames, chunk_size):
    module = PlainClassifier()
    stream = create_method(module, "classification", clip_length=4).start(25)
    padded_frames = np.concatenate([frames[:1]] * 3 + [frames])
    expected = module(build_clips(padded_frames, 4)).softmax(dim=1).detach()
    torch.testing.assert_close(torch.cat(push_chunks(stream, frames, chunk_size)), expected)


def test_video_shorter_than_a_clip_has_a_score_for_every_frame(frames):
    assert create_method(PlainPredictor(), clip_length=16).score_video(frames[:3]).frames.shape == (3,)


def test_batches_have_the_index_of_each_last_frame(frames):
    scores = create_method(FunctionModule(lambda batch: batch.frame_index), clip_length=3).score_video(frames)
    assert scores.frames.tolist() == [2, 2, *range(2, 23)]


def test_each_frame_is_converted_once(frames, monkeypatch):
    def count_and_convert(chunk, *arguments):
        frame_counts.append(len(chunk))
        return convert_frames(chunk, *arguments)

    frame_counts = []
    convert_frames = sliding_window.convert_frames
    monkeypatch.setattr(sliding_window, "convert_frames", count_and_convert)
    create_method(PlainPredictor(), image_size=(4, 6)).score_video(frames)
    assert sum(frame_counts) == len(frames)


def test_state_holds_only_the_frames_of_the_next_clip(frames):
    method = create_method(PlainPredictor(), clip_length=4)
    state = None
    for _ in range(3):
        _, state = method.score_frames(torch.from_numpy(frames), state)
    assert len(state.frames) == 3


def test_module_may_modify_its_batch_in_place(frames):
    module = FunctionModule(lambda batch: batch.frames.mul_(2).view(len(batch.frames), -1).mean(dim=1))
    scores = create_method(module, clip_length=3).score_video(frames).frames
    torch.testing.assert_close(scores[2:], 2 * build_clips(frames, 3).flatten(1).mean(dim=1))


def test_batch_transfer_hook_is_applied(frames):
    class Normalizing(FunctionModule):
        def on_after_batch_transfer(self, batch, dataloader_idx):
            return batch._replace(frames=batch.frames - 2)

    method = create_method(Normalizing(lambda batch: batch.frames.flatten(1).mean(dim=1)))
    assert method.score_video(frames).frames.max() < -1


@pytest.mark.filterwarnings("error")
def test_logging_in_predict_step_is_ignored(frames):
    class Logging(PlainPredictor):
        def predict_step(self, batch, batch_idx):
            self.log_dict({"score": 1.0})
            return super().predict_step(batch, batch_idx)

    module = Logging()
    assert len(create_method(module).score_video(frames).frames) == len(frames)
    assert module.log.__func__ is pl.LightningModule.log


def test_module_without_maps_gives_scores_only(frames):
    scores = create_method(PlainPredictor(use_maps=False)).score_video(frames, maps=True)
    assert (len(scores.frames), scores.maps) == (len(frames), None)


def test_pickled_method_gives_the_same_scores(frames):
    method = create_method(PlainPredictor())
    expected = method.score_video(frames).frames
    assert torch.equal(pickle.loads(pickle.dumps(method)).score_video(frames).frames, expected)


def test_method_with_its_own_stream_is_not_wrapped():
    method = FrameDifference()
    assert create_method(method) is method


@pytest.mark.parametrize(
    ("module", "expected_task"),
    [
        (PlainPredictor(), "anomaly"),
        (PlainClassifier(), "classification"),
        (FunctionModule(lambda batch: batch.frames[:, 0, 2, 0, 0]), "anomaly"),  # needs three channels
        (FunctionModule(lambda batch: batch.frames), None),
    ],
)
def test_task_follows_from_the_output_shape(module, expected_task):
    assert detect_task(module, ClipOptions()) == expected_task
    assert module.training


def unpack_batch(batch):
    clips, _ = batch
    return clips


@pytest.mark.parametrize(
    ("function", "expected_message"),
    [
        (unpack_batch, r"(?s)in unpack_batch\n +clips, _ = batch.*Take the clips from `batch.frames`"),
        (lambda batch: torch.nn.Conv2d(3, 1, 1)(batch.frames), r"\[4, 5, 3, 8, 12\]. A 2D layer"),
        (lambda batch: torch.nn.Conv2d(1, 1, 1)(batch.frames[:, 0]), "set data.channels"),
        (lambda batch: batch.frames.mean(), r"scores of shape \[\], but must return \[B\] = \[4\]"),
        (lambda batch: batch.frames.mean(dim=(2, 3, 4)), r"scores of shape \[4, 5\]"),
        (lambda batch: (batch.frame_index, batch.frames[:, -1]), r"maps of shape \[4, 3, 8, 12\]"),
        (lambda batch: {"scores": batch.frame_index}, "returned a dict"),
        (lambda batch: None, "returned None"),
        (lambda batch: batch.frame_index / 0, "NaN or infinity"),
    ],
)
def test_mistake_in_predict_step_is_explained(frames, function, expected_message):
    with pytest.raises(InputError, match=expected_message):
        create_method(FunctionModule(function)).score_video(frames)


@pytest.mark.parametrize(
    ("class_count", "expected_message"), [(5, r"logits\.softmax\(dim=1\)"), (4, r"\[B, classes\] = \[8, 5\]")]
)
def test_classifier_must_return_five_probabilities(frames, class_count, expected_message):
    module = FunctionModule(lambda batch: torch.ones(len(batch.frames), class_count))
    with pytest.raises(InputError, match=expected_message):
        create_method(module, "classification").start(25).push(frames)


def test_module_without_predict_step_is_rejected():
    with pytest.raises(InputError, match="has no predict_step"):
        create_method(pl.LightningModule())
