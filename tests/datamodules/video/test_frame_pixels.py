"""Bit depth, orientation and aspect ratio of decoded frames."""

from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image

from vadbench.datamodules.video.frames import ArrayFrame, estimate_intensity_range
from vadbench.datamodules.video.sources import VideoFileSource

from helpers.indexed_videos import FPS, SIZE, generate_image, read_video, write_indexed_video

IMAGE = generate_image(5)
TIMES = np.arange(6) / FPS


def assert_contrast_is_restored(frames):
    """`IMAGE` spans 0 to 255, which a quarter of headroom at each end maps to the middle two thirds."""
    image = frames[0].to_array(SIZE, gray=True, intensity_range=estimate_intensity_range(frames))
    assert image[..., 0] == pytest.approx(42.5 + IMAGE / 1.5, abs=1.5)


def assert_displayed_as(frame, expected):
    assert frame.size == expected.shape[::-1]
    assert np.abs(frame.to_array(frame.size, gray=True)[..., 0] - expected.astype(int)).mean() < 16


@pytest.mark.parametrize(
    ("file_name", "values"),
    [
        ("thermal.tif", IMAGE.astype(np.uint16) + 7400),
        ("10_bit.png", IMAGE.astype(np.uint16) * 4),
        ("10_bit_color.png", np.dstack([IMAGE.astype(np.uint16) * 4] * 3)),
        ("12_bit.pgm", IMAGE.astype(np.uint16) * 16),
        ("celsius.tif", IMAGE.astype(np.float32) / 50 - 2),
    ],
)
def test_high_bit_depth_image_keeps_its_contrast(file_name, values):
    cv2.imwrite(file_name, values)
    assert_contrast_is_restored(read_video(file_name)[1])


@pytest.mark.parametrize("pixel_format", ["gray10le", "gray12le", "gray16le"])
def test_high_bit_depth_video_keeps_its_contrast(pixel_format):
    with av.open("thermal.mkv", "w") as container:
        stream = container.add_stream("ffv1", FPS)
        stream.codec_context.width, stream.codec_context.height = SIZE
        stream.codec_context.pix_fmt = pixel_format
        frame = av.VideoFrame.from_ndarray(IMAGE.astype(np.uint16) + 500, format=pixel_format)
        container.mux(stream.encode(frame) + stream.encode())
    assert_contrast_is_restored(read_video("thermal.mkv")[1])


def test_8_bit_frames_have_no_intensity_range():
    assert estimate_intensity_range([ArrayFrame(IMAGE[..., None], 0)]) is None


def test_8_bit_frames_ignore_an_intensity_range():
    assert np.array_equal(ArrayFrame(IMAGE[..., None], 0).to_array(SIZE, True, (0, 1023))[..., 0], IMAGE)


def test_intensity_range_ignores_invalid_pixels_and_a_flash():
    values = IMAGE[..., None].astype(np.float32)
    values[30, :2, 0] = np.nan, 1e6
    frames = [ArrayFrame(values, 0)] * 20 + [ArrayFrame(values + 5000, 0)]
    assert estimate_intensity_range(frames) == pytest.approx((-63.75, 318.75))


@pytest.mark.parametrize(
    ("orientation", "expected"), [(2, IMAGE[:, ::-1]), (3, IMAGE[::-1, ::-1]), (8, np.rot90(IMAGE))]
)
def test_exif_orientation_is_applied(orientation, expected):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(IMAGE).save("0.jpg", exif=exif, quality=95)
    assert_displayed_as(read_video("0.jpg")[1][0], expected)


@pytest.mark.parametrize("is_mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_display_matrix_is_applied(degrees, is_mirrored):
    path = write_indexed_video(
        "input.mp4", TIMES, configure_stream=lambda stream: stream.set_display_rotation(degrees, hflip=is_mirrored)
    )
    rotated_image = np.rot90(IMAGE, degrees // 90)
    assert_displayed_as(read_video(path)[1][5], rotated_image[:, ::-1] if is_mirrored else rotated_image)


@pytest.fixture
def anamorphic_video():
    return write_indexed_video(
        "input.mp4",
        TIMES,
        configure_stream=lambda stream: setattr(stream.codec_context, "sample_aspect_ratio", Fraction(2)),
    )


def test_anamorphic_video_has_its_display_size(anamorphic_video):
    assert_displayed_as(read_video(anamorphic_video)[1][5], IMAGE.repeat(2, axis=1))


@pytest.mark.parametrize(("is_gray", "conversion"), [(False, cv2.COLOR_BGR2RGB), (True, cv2.COLOR_BGR2GRAY)])
def test_dataset_video_has_the_pixels_that_opencv_decodes(anamorphic_video, is_gray, conversion):
    expected = cv2.cvtColor(cv2.VideoCapture(str(anamorphic_video)).read()[1], conversion)
    actual = next(VideoFileSource("input", (anamorphic_video,), len(TIMES), FPS, is_gray).read())
    assert np.array_equal(actual, np.atleast_3d(expected))
