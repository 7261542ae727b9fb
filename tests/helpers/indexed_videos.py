"""Generated videos whose frames show their own index, so that a test can tell which frame it was given."""

from fractions import Fraction
from pathlib import Path

import av
import numpy as np

from vadbench.datamodules.video.discovery import find_videos

SIZE = 64, 48
FPS = 25
ENCODER_OPTIONS = {"g": "12", "sc_threshold": "0", "b_strategy": "0", "threads": "1"}


def generate_image(frame_index):
    """Return a gray [48, 64] image of noise, with the 8 bits of `frame_index` in its top 16 rows."""
    image = np.random.default_rng(frame_index).integers(96, 160, SIZE[::-1], np.uint8)
    image[:16] = np.repeat([255 * (frame_index >> bit & 1) for bit in range(8)], 8)
    return image


def decode_frame_index(image):
    return sum(int(image[4:12, 8 * bit + 2 : 8 * bit + 6].mean() > 128) << bit for bit in range(8))


def write_indexed_video(path, times, codec="libx264", fps=FPS, b_frame_count=0, configure_stream=None):
    """Write one frame at each of `times`, in seconds. `configure_stream` is called with the PyAV stream."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    time_base = Fraction(1, 60_000 if path.suffix in (".mp4", ".ts", ".mkv") else fps)
    with av.open(path, "w") as container:
        options = {} if codec == "mjpeg" else ENCODER_OPTIONS | {"bf": str(b_frame_count)}
        if codec == "mpeg4":
            options["qmax"] = "4"  # its rate control would otherwise discard the noise
        stream = container.add_stream(codec, fps, options=options)
        stream.codec_context.width, stream.codec_context.height = SIZE
        stream.codec_context.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        stream.codec_context.time_base = time_base
        if configure_stream:
            configure_stream(stream)
        for frame_index, seconds in enumerate(times):
            frame = av.VideoFrame.from_ndarray(generate_image(frame_index), format="gray")
            frame.pts = round(seconds / time_base)
            frame.time_base = time_base
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def overwrite_packets(path, first_index, end_index):
    """Fill the file with zeros from the start of packet `first_index` to the start of packet `end_index`."""
    with av.open(path) as container:
        positions = [packet.pos for packet in container.demux(video=0) if packet.size]
    start, end = positions[first_index], positions[end_index]
    content = bytearray(path.read_bytes())
    content[start:end] = bytes(end - start)
    path.write_bytes(content)


def read_video(path, fps=None):
    """Return the reader and the frames of the only video in `path`."""
    (reader,), _ = find_videos([Path(path)], fps)
    return reader, list(reader.read_frames(reader.fps or FPS))
