import numpy as np
import pytest

from vadbench.datamodules import cache
from vadbench.datamodules.modules import AnomalyDataModule
from vadbench.datamodules.video import sources
from vadbench.errors import InputError

from helpers.miniature import PED2, generate_frames, write_image


@pytest.fixture
def source(ped2):
    return PED2.find().test.videos[0]


def corrupt_tiff(path):
    """Like Ped1's Test017/142.tif: a valid header and truncated rows."""
    content = bytearray(path.read_bytes())
    content[8:1000] = b"\x80" * 992
    path.write_bytes(content)


@pytest.mark.parametrize(("damaged_indices", "replacement_index"), [([4], 3), ([0, 1], 2), ([11], 10)])
@pytest.mark.parametrize("damage", [corrupt_tiff, lambda path: path.write_bytes(b"")])
def test_a_damaged_frame_is_reported_and_replaced_by_an_adjacent_frame(
    source, tmp_path, caplog, damaged_indices, replacement_index, damage
):
    expected = generate_frames("Test001")
    for frame_index in damaged_indices:
        damage(source.files[frame_index])
        expected[frame_index] = expected[replacement_index]
    for _ in range(2):  # the second load reads the cache
        caplog.clear()
        entry = cache.load_video(source, tmp_path)
        assert np.array_equal(entry.video.frames[..., 0], expected)
        assert entry.replaced == [f"{frame_index + 1:03d}.tif" for frame_index in damaged_indices]
        assert str(source.files[damaged_indices[0]]) in caplog.text


def test_a_video_with_no_decodable_frame_is_rejected(source):
    for path in source.files:
        path.write_bytes(b"")
    with pytest.raises(InputError, match="no frame"):
        list(source.read())


def test_a_frame_of_another_size_is_rejected(source):
    write_image(np.zeros((8, 9), np.uint8), source.files[2])
    with pytest.raises(InputError, match=r"003\.tif is 9x8"):
        list(source.read())


def test_a_frame_past_the_size_limit_is_rejected(source):
    write_image(np.zeros((4321, 7680), np.uint8), source.files[0])
    with pytest.raises(InputError, match="limit"):
        next(source.read())


def test_each_video_is_decoded_once_and_nothing_is_written_beside_it(ped2, monkeypatch):
    original_paths = sorted(ped2.rglob("*"))
    digest = AnomalyDataModule("ucsd-ped2").pixel_digest
    monkeypatch.setattr(sources.ImageSequenceSource, "read", lambda *_: pytest.fail("decoded again"))
    data = AnomalyDataModule("ucsd-ped2")
    assert data.pixel_digest == digest
    assert np.array_equal(data.train_videos[1].frames[7, ..., 0], generate_frames("Train002")[7])
    assert sorted(ped2.rglob("*")) == original_paths


def test_an_edited_frame_is_not_served_from_the_cache(source, tmp_path):
    old_entry = cache.load_video(source, tmp_path)
    write_image(np.zeros((32, 48), np.uint8), source.files[5])
    new_entry = cache.load_video(source, tmp_path)
    assert not new_entry.video.frames[5].any()
    assert new_entry.pixel_digest != old_entry.pixel_digest


@pytest.mark.parametrize("suffix", ["raw", "json"])
def test_a_truncated_cache_file_is_rebuilt(source, tmp_path, suffix):
    cache.load_video(source, tmp_path)
    (path,) = tmp_path.glob(f"frames/*.{suffix}")
    path.write_bytes(path.read_bytes()[:20])
    assert np.array_equal(cache.load_video(source, tmp_path).video.frames[..., 0], generate_frames("Test001"))


def test_prefetch_preserves_order_and_propagates_errors():
    def generate_then_fail():
        yield from range(5)
        raise InputError("broken")

    assert list(sources.prefetch_frames(iter(range(10)), size=3)) == list(range(10))
    with pytest.raises(InputError, match="broken"):
        list(sources.prefetch_frames(generate_then_fail(), size=2))
