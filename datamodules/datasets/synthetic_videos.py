"""Generated video files of any size and length, for checks of time and memory."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import cycle, islice
from pathlib import Path

import av
import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.io import savemat

from vadbench.datamodules.datasets import shanghaitech, synthetic_walkway
from vadbench.datamodules.datasets.avenue import FPS, Avenue
from vadbench.datamodules.scenes import group_by_scene
from vadbench.datamodules.types import Frame
from vadbench.datamodules.video.writer import VideoWriter
from vadbench.progress import track_progress

LOOP_FRAME_COUNT = 240  # the frame count after which a video repeats
AVENUE_SIZE = 640, 360
SHANGHAITECH_SIZE = 856, 480
SHANGHAITECH_MEAN_LENGTHS = 832, 381  # of a training video and of a test video, in frames
GRAY_TO_RGB_GAINS = np.array([[1.0], [0.95], [0.85]])


def generate_looping_frames(
    video_index: int,
    length: int,
    size: tuple[int, int],
    anomaly: synthetic_walkway.Anomaly | None = None,
    walkers: int | None = None,
) -> tuple[Iterator[Frame], NDArray[np.bool_]]:
    """Return `length` color frames of walkway video `video_index` at `size`, and one loop's unscaled masks."""
    frames, masks = synthetic_walkway.render_video(0, video_index, min(length, LOOP_FRAME_COUNT), anomaly, walkers)
    color_frames = [cv2.transform(frame, GRAY_TO_RGB_GAINS) for frame in frames]
    return (np.asarray(cv2.resize(frame, size), np.uint8) for frame in islice(cycle(color_frames), length)), masks


def write_video(path: Path, frames: Iterable[Frame], fps: float = FPS, codec: str = "libx264") -> None:
    with VideoWriter(path, fps, codec) as writer:
        for frame_index, frame in enumerate(frames):
            writer.write(frame, frame_index / fps)


def repeat_video(source: Path, path: Path, repeat_count: int) -> None:
    """Write `source` to `path` `repeat_count` times in a row, without re-encoding it."""
    with av.open(source) as input_container, av.open(path, "w") as output_container:
        stream = output_container.add_stream_from_template(input_container.streams.video[0])
        period_ticks = input_container.streams.video[0].duration or 0
        for loop_index in range(repeat_count):
            input_container.seek(0)
            for packet in input_container.demux():
                if packet.pts is not None and packet.dts is not None:
                    packet.pts += loop_index * period_ticks
                    packet.dts += loop_index * period_ticks
                    packet.stream = stream
                    output_container.mux(packet)


def write_avenue(data_directory: Path, avenue: Avenue) -> None:
    """Write walkway videos in Avenue's official layout, with its video lengths and frame size."""
    mask_directory = data_directory / "ground_truth_demo" / "testing_label_mask"
    mask_directory.mkdir(parents=True)
    videos = [("training", name, length) for name, length in avenue.train.items()]
    videos += [("testing", name, length) for name, length in avenue.test.items()]
    for video_index, (split, name, length) in enumerate(track_progress(videos, "Generating", "videos")):
        frames, masks = generate_looping_frames(
            video_index, length, AVENUE_SIZE, "speed" if split == "testing" else None
        )
        write_video(data_directory / "Avenue Dataset" / f"{split}_videos" / f"{name}.avi", frames, codec="mpeg4")
        if split == "testing":
            resized_masks = [
                cv2.resize(mask.view(np.uint8), AVENUE_SIZE, interpolation=cv2.INTER_NEAREST) for mask in masks
            ]
            cells = np.fromiter(islice(cycle(resized_masks), length), object)
            savemat(mask_directory / f"{int(name)}_label.mat", {"volLabel": cells}, do_compression=True)


def write_shanghaitech(
    data_directory: Path,
    training_video_count: int,
    test_names: Sequence[str],
    lengths: tuple[int, int] = SHANGHAITECH_MEAN_LENGTHS,
    size: tuple[int, int] = SHANGHAITECH_SIZE,
) -> None:
    """Write walkway videos in ShanghaiTech's layout. The training videos are divided among the scenes of `test_names`.

    `lengths` are the frame counts of a training video and of a test video, and `size` is their width and height.
    """
    root = data_directory / "shanghaitech"
    training_length, test_length = lengths
    scenes = list(group_by_scene("shanghaitech", test_names))
    for video_index in track_progress(range(training_video_count), "Generating", "training videos"):
        frames, _ = generate_looping_frames(video_index, training_length, size)
        path = root / "training" / "videos" / f"{scenes[video_index % len(scenes)]}_{video_index + 1:03d}.avi"
        write_video(path, frames, shanghaitech.FPS, codec="mpeg4")
    for video_index, name in enumerate(track_progress(test_names, "Generating", "test videos"), training_video_count):
        frames, masks = generate_looping_frames(video_index, test_length, size, "speed")
        for subdirectory in (f"frames/{name}", "test_frame_mask", "test_pixel_mask"):
            (root / "testing" / subdirectory).mkdir(parents=True, exist_ok=True)
        for frame_index, frame in enumerate(frames):
            cv2.imwrite(str(root / "testing" / "frames" / name / f"{frame_index:03d}.jpg"), frame[..., ::-1])
        resized_masks = [cv2.resize(mask.view(np.uint8), size, interpolation=cv2.INTER_NEAREST) for mask in masks]
        pixel_masks = np.stack(list(islice(cycle(resized_masks), test_length)))
        np.save(root / "testing" / "test_pixel_mask" / f"{name}.npy", pixel_masks)
        np.save(root / "testing" / "test_frame_mask" / f"{name}.npy", pixel_masks.max(axis=(1, 2)))
