"""JPEG thumbnails for embedding in an HTML page."""

import base64

import cv2

from vadbench.datamodules.types import Frame

JPEG_QUALITY = 80


def encode_thumbnail(image: Frame) -> str:
    """Encode a uint8 grayscale or RGB image, [height, width, 1 or 3], as a JPEG `data:` URI for `<img src>`."""
    _, jpeg_bytes = cv2.imencode(".jpg", image[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg_bytes.tobytes()).decode()}"
