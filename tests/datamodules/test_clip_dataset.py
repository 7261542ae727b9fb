"""Clips, their conversion to tensors, and the pickling of memory-mapped videos."""

import pickle

import numpy as np
import pytest
import torch
from torch.nn.functional import avg_pool2d
from torch.utils.data import DataLoader

from vadbench.datamodules.clip_dataset import ClipCollator, ClipDataset, convert_frames
from vadbench.datamodules.memory_map import BoundedMemoryMap
from vadbench.datamodules.types import UNLABELED, Video


def create_counting_video(length):
    """Return a video whose pixels equal the frame index."""
    return Video("counting", np.arange(length, dtype=np.uint8).reshape(-1, 1, 1, 1), fps=10)


@pytest.fixture
def color_frames(rng):
    return rng.integers(256, size=(20, 24, 36, 3), dtype=np.uint8)


@pytest.fixture
def mapped_frames(color_frames, tmp_path):
    np.save(tmp_path / "frames.npy", color_frames)
    return BoundedMemoryMap.from_array(np.load(tmp_path / "frames.npy", mmap_mode="r"))


def test_clips_end_at_each_frame_and_stay_within_their_video():
    dataset = ClipDataset([create_counting_video(length) for length in (4, 0, 3)], clip_length=3)
    clips = [(clip.video_index, clip.frame_index, clip.frames.ravel().tolist()) for clip in dataset]
    assert clips == [(0, 2, [0, 1, 2]), (0, 3, [1, 2, 3]), (2, 2, [0, 1, 2])]


def test_a_short_video_is_padded_with_its_first_frame():
    (clip,) = ClipDataset([create_counting_video(3)], clip_length=5)
    assert clip.frames.ravel().tolist() == [0, 0, 0, 1, 2]
    assert clip.frame_index == 2


def test_an_unlabeled_frame_is_not_a_sample():
    dataset = ClipDataset([create_counting_video(5)], 2, [np.array([0, 1, UNLABELED, 3, UNLABELED])])
    assert [(clip.frame_index, clip.label) for clip in dataset] == [(1, 1), (3, 3)]


def test_frames_are_scaled_and_contiguous(color_frames):
    converted_frames = convert_frames(color_frames, None, None)
    assert torch.equal(converted_frames, torch.from_numpy(color_frames).permute(0, 3, 1, 2) / 255)
    assert converted_frames.is_contiguous()


def test_a_tensor_is_converted_like_an_array(color_frames):
    expected_frames = convert_frames(color_frames, (9, 7), 1)
    assert torch.equal(convert_frames(torch.from_numpy(color_frames), (9, 7), 1), expected_frames)


def test_frames_are_resized_by_area_averaging(color_frames):
    expected_frames = avg_pool2d(convert_frames(color_frames, None, None), (3, 1))
    torch.testing.assert_close(convert_frames(color_frames, (8, 36), 3), expected_frames, atol=0.6 / 255, rtol=0)


def test_one_channel_is_the_luma(color_frames):
    expected_luma = color_frames @ [0.299, 0.587, 0.114] / 255
    np.testing.assert_allclose(convert_frames(color_frames, None, 1)[:, 0], expected_luma, atol=0.6 / 255)


def test_gray_is_repeated_in_three_channels(color_frames):
    gray_frames = color_frames[..., :1]
    expected_frames = convert_frames(gray_frames, (12, 12), 1).expand(-1, 3, -1, -1)
    assert torch.equal(convert_frames(gray_frames, (12, 12), 3), expected_frames)


def test_no_frames_give_an_empty_tensor(color_frames):
    assert convert_frames(color_frames[:0], (4, 6), 1).shape == (0, 1, 4, 6)


@pytest.mark.parametrize("index", [None, np.s_[3:17]], ids=["whole", "slice"])
def test_a_mapped_video_is_pickled_as_a_file_reference(mapped_frames, index):
    frames = mapped_frames if index is None else mapped_frames[index]
    restored_video = pickle.loads(pickle.dumps(Video("mapped", frames, fps=10)))
    assert np.array_equal(restored_video.frames, frames)
    assert len(pickle.dumps(restored_video)) < 1000


def test_a_mapped_structured_array_is_pickled_as_a_file_reference(tmp_path):
    array = np.arange(3000, dtype=np.float32).view([("values", np.float32, 3)])
    np.save(tmp_path / "array.npy", array)
    pickled_array = pickle.dumps(BoundedMemoryMap.from_array(np.load(tmp_path / "array.npy", mmap_mode="r")))
    assert len(pickled_array) < 1000
    assert np.array_equal(pickle.loads(pickled_array), array)


def test_an_array_computed_from_a_memory_map_is_pickled_by_value(mapped_frames, color_frames):
    assert np.array_equal(pickle.loads(pickle.dumps(mapped_frames // 2)), color_frames // 2)


@pytest.mark.slow
@pytest.mark.parametrize(("image_size", "channels", "source_channels"), [(None, 3, 3), (None, 3, 1), ((9, 7), 1, 3)])
def test_a_worker_delivers_the_same_batches(mapped_frames, image_size, channels, source_channels):
    videos = [Video("mapped", frames[..., :source_channels], fps=10) for frames in (mapped_frames, mapped_frames[:2])]
    dataset = ClipDataset(videos, 3, [np.arange(20), np.arange(2)])
    collator = ClipCollator(image_size, channels)
    worker_batches = list(DataLoader(dataset, 8, collate_fn=collator, num_workers=1, multiprocessing_context="fork"))
    torch.testing.assert_close(worker_batches, list(DataLoader(dataset, 8, collate_fn=collator)), atol=0, rtol=0)
