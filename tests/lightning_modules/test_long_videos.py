"""Keeping a tensor from every chunk fragments glibc's heap, which costs gigabytes over an hour of video."""

import weakref

import numpy as np

from vadbench import CnnSvm, FrameDifference, Scores
from vadbench.datamodules.types import BEHAVIOURS, CrowdVideo
from vadbench.lightning_modules.classifier import ClassStream
from vadbench.lightning_modules.stream import Stream

FRAMES = np.random.default_rng(0).integers(0, 256, (320, 24, 32, 1), np.uint8)


def record_live_tensor_counts(monkeypatch, stream_class):
    """Return a list to which each push appends the number of earlier results that are still in memory."""
    original_push = stream_class.push
    storage_references = []
    live_tensor_counts = []

    def push_and_record(*arguments):
        live_tensor_counts.append(sum(reference() is not None for reference in storage_references))
        result = original_push(*arguments)
        tensor = result.frames if isinstance(result, Scores) else result
        storage_references.append(weakref.ref(tensor.untyped_storage()))
        return result

    monkeypatch.setattr(stream_class, "push", push_and_record)
    return live_tensor_counts


def test_score_video_releases_the_tensor_of_each_chunk(monkeypatch):
    live_tensor_counts = record_live_tensor_counts(monkeypatch, Stream)
    assert FrameDifference().score_video(FRAMES).frames.shape == (len(FRAMES),)
    assert len(live_tensor_counts) >= 10
    assert max(live_tensor_counts) <= 1


def test_classify_video_releases_the_tensor_of_each_chunk(monkeypatch):
    live_tensor_counts = record_live_tensor_counts(monkeypatch, ClassStream)
    video = CrowdVideo("long", lambda: iter(FRAMES), 25.0)
    assert CnnSvm(height=8).classify_video(video).shape == (len(FRAMES), len(BEHAVIOURS))
    assert len(live_tensor_counts) >= 10
    assert max(live_tensor_counts) <= 1
