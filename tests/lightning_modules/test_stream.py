"""Buffering, backfilling and input validation of the anomaly stream."""

import numpy as np
import pytest
import torch

from vadbench import AnomalyMethod, FrameDifference, InvalidValueError, Scores


class DelayedBrightness(AnomalyMethod):
    """Scores a frame by its first pixel, with a delay of two frames."""

    history = 1
    lookahead = 2

    def score_frames(self, frames, pending_scores):
        scores = frames[:, 0, 0, 0].float()
        scores = scores[1:] if pending_scores is None else torch.cat([pending_scores, scores])
        return Scores(scores[:-2]), scores[-2:]

    def flush_scores(self, pending_scores):
        return Scores(pending_scores)


class BoxEcho(AnomalyMethod):
    """Returns its input boxes as the scored regions."""

    history = 3

    def score_frames(self, frames, state):
        raise NotImplementedError

    def score_boxes(self, frames, boxes, state):
        regions = list(boxes[self.history :] if state is None else boxes)
        return Scores(torch.tensor([float(region[:, 4].max()) for region in regions]), regions=regions), True


def generate_indexed_frames(frame_count):
    """Return single-pixel frames whose value is the frame index."""
    return np.arange(frame_count, dtype=np.uint8).reshape(-1, 1, 1, 1)


@pytest.mark.parametrize(("frame_count", "expected"), [(1, [0]), (2, [1, 1]), (3, [1, 1, 2]), (6, [1, 1, 2, 3, 4, 5])])
def test_method_with_lookahead_scores_every_frame_once(frame_count, expected):
    stream = DelayedBrightness().start()
    chunks = [stream.push(frame[None]) for frame in generate_indexed_frames(frame_count)]
    assert Scores.concatenate([*chunks, stream.finish(), stream.finish()]).frames.tolist() == expected


def test_video_shorter_than_the_history_is_padded_together_with_its_boxes():
    boxes = [np.array([[0, 0, 1, 1, score]]) for score in (3, 7)]
    assert BoxEcho().score_video(generate_indexed_frames(2), boxes=boxes).frames.tolist() == [7, 7]


def test_maps_are_rasterized_from_regions_with_the_highest_score_on_top():
    boxes = [np.array([[1, 0, 2, 1, 9], [0, 0, 3, 1, 4]])] * 5
    scores = BoxEcho().score_video(np.zeros((5, 1, 4, 1), np.uint8), maps=True, boxes=boxes)
    assert scores.maps.tolist() == [[[4, 9, 4, 0]]] * 5


def test_push_rejects_float_frames():
    with pytest.raises(InvalidValueError, match="uint8"):
        DelayedBrightness().start().push(generate_indexed_frames(2) / 255)


def test_push_rejects_a_changed_frame_shape():
    stream = DelayedBrightness().start()
    stream.push(generate_indexed_frames(2))
    with pytest.raises(InvalidValueError, match="shape changed"):
        stream.push(np.zeros((1, 2, 2, 1), np.uint8))


def test_push_rejects_frames_after_finish():
    stream = DelayedBrightness().start()
    stream.push(generate_indexed_frames(2))
    stream.finish()
    with pytest.raises(InvalidValueError, match="finished"):
        stream.push(generate_indexed_frames(1))


def test_start_rejects_excessive_lookahead():
    method = DelayedBrightness()
    method.lookahead = 9
    with pytest.raises(InvalidValueError, match="at most 8 frames"):
        method.start()


@pytest.mark.parametrize("channel_count", [1, 3])
def test_frame_difference_is_the_mean_squared_difference(rng, channel_count):
    frames = rng.integers(0, 256, (40, 9, 7, channel_count), dtype=np.uint8)
    expected = (np.diff(frames / 255, axis=0) ** 2).mean(axis=(1, 2, 3))
    assert FrameDifference().score_video(frames).frames.tolist() == pytest.approx([expected[0], *expected], rel=1e-5)
