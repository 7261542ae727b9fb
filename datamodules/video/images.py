"""Decoding of one image file. Pillow decodes it, because OpenCV returns garbage for a corrupt TIFF."""

__lazy_modules__ = ["PIL", "cv2"]

from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile, ImageOps

from vadbench.errors import InputError

MAX_PIXEL_COUNT = 7680 * 4320
# Without a list, Pillow tries several rare formats before TIFF, on every frame.
IMAGE_FORMATS = "TIFF", "JPEG", "PNG", "BMP", "PPM", "WEBP", "GIF"
UINT16_MAX = 2**16 - 1


def decode_image(path: Path) -> NDArray[Any] | None:
    """Return the image in its EXIF orientation, or None if it is corrupt.

    The array is uint8, uint16 or float32, [height, width, 1 (gray) or 3 (RGB)].

    Raises:
        InputError: The image has more than `MAX_PIXEL_COUNT` pixels.
        OSError: The file cannot be opened.
    """
    with path.open("rb") as file:
        try:
            with Image.open(file, formats=IMAGE_FORMATS) as image:
                validate_frame_size(path, *image.size)
                is_16_bit_color = _is_16_bit_color(image)
                ImageOps.exif_transpose(image, in_place=True)
                return _decode_16_bit_color(path) if is_16_bit_color else np.atleast_3d(_convert_to_array(image))
        except Image.DecompressionBombError as error:
            raise _create_size_error(path) from error
        except (OSError, ValueError, SyntaxError):
            return None


def validate_frame_size(source: Path | str, width: int, height: int) -> None:
    """Raise an `InputError` that names `source` if a frame exceeds `MAX_PIXEL_COUNT`."""
    if width * height > MAX_PIXEL_COUNT:
        raise _create_size_error(source)


def _create_size_error(source: Path | str) -> InputError:
    return InputError(f"{source} has more pixels in a frame than the limit of 7680x4320")


def _is_16_bit_color(image: ImageFile.ImageFile) -> bool:
    """Return True if Pillow would discard the low byte of each channel. The image must not be loaded yet."""
    return image.mode in ("RGB", "RGBA") and any(";16" in str(tile.args) for tile in image.tile)


def _decode_16_bit_color(path: Path) -> NDArray[Any] | None:
    return cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_ANYDEPTH | cv2.IMREAD_COLOR_RGB)


def _convert_to_array(image: Image.Image) -> NDArray[Any]:
    if image.mode in ("L", "RGB", "F"):
        return np.asarray(image)
    if image.mode.startswith("I"):  # 16-bit integers in either byte order, or 32-bit integers
        values = np.asarray(image)
        fits_uint16 = values.min() >= 0 and values.max() <= UINT16_MAX
        return values.astype(np.uint16 if fits_uint16 else np.float32)
    return np.asarray(image.convert("L" if image.mode in ("1", "LA") else "RGB"))
