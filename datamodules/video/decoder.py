"""Decoding of a video file with PyAV."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any

import av
import numpy as np

from vadbench.datamodules.video.frame_loss import FrameLossTracker
from vadbench.datamodules.video.frames import DecodedFrame, DisplayGeometry
from vadbench.datamodules.video.images import validate_frame_size
from vadbench.datamodules.video.timestamps import (
    DEFAULT_FPS,
    MAX_FPS,
    MPEG_CLOCK_PERIOD_SECONDS,
    FrameTiming,
    TimestampNormalizer,
    estimate_frame_timing,
    get_stated_fps,
)
from vadbench.errors import InputError, format_truncated_list

PROBE_PACKET_COUNT = 120
DECODING_ORDER_FORMATS = ("avi", "asf")  # containers that store no presentation times
MPEG_CLOCK_FORMATS = ("mpegts", "mpeg")


class VideoDecoder:
    """One pass over an open video file: call one of its methods, once. `open_decoder` creates it.

    Attributes:
        errors: What `decode_frames` found missing, once it has reached the end of the file.
    """

    def __init__(self, path: Path, container: Any, stream: Any) -> None:
        self.errors: list[str] = []
        self._path = path
        self._container = container
        self._stream = stream
        self._format_name: str = container.format.name
        # FFmpeg invents timestamps at 25 frames/s for elementary streams and concatenated images.
        self._is_raw_stream = bool(
            container.format.flags & av.format.Flags.no_timestamps.value
            or self._format_name.endswith(("_pipe", "mpjpeg"))
        )
        self._packet_count = 0
        self._has_decoding_error = False
        self._end_seconds = 0.0  # of the last packet of any stream

    def probe_timing(self) -> FrameTiming | None:
        """Return the frame timing, or None if the file has no usable frame rate."""
        if self._is_raw_stream:
            codec_fps = float(self._stream.codec_context.framerate or 0)
            return FrameTiming(codec_fps) if 0 < codec_fps <= MAX_FPS else None
        packets = list(islice(self._demux(self._stream), PROBE_PACKET_COUNT))
        ticks = [packet.dts for packet in packets if packet.dts is not None]
        if 2 * len(ticks) < len(packets):
            ticks = sorted(packet.pts for packet in packets if packet.pts is not None)
        timestamps = np.array(ticks, np.float64) * float(self._stream.time_base)
        return estimate_frame_timing(timestamps, get_stated_fps(self._stream))

    def count_frames(self, timing: FrameTiming | None) -> int:
        """Return the number of video packets, including those that are lost to damage, without decoding them."""
        tracker = self._create_loss_tracker(timing)
        packet_count = sum(1 for _ in self._read_video_packets(tracker))
        return packet_count + tracker.count_skipped_packets()

    def decode_frames(
        self, timing: FrameTiming | None, fps: float, use_timestamps: bool, use_aspect_ratio: bool
    ) -> Iterator[DecodedFrame]:
        """Yield all frames that can be decoded, and raise `InputError` if there is none.

        Args:
            timing: The result of `probe_timing`.
            fps: The frame rate to assume where timestamps are not used or not usable.
            use_timestamps: If False, frames are spaced evenly at `fps`.
            use_aspect_ratio: If False, non-square pixels are not rescaled.
        """
        tracker = self._create_loss_tracker(timing)
        use_timestamps = use_timestamps and timing is not None and not self._is_raw_stream
        normalizer = TimestampNormalizer(
            fps,
            jitter_seconds=timing.jitter_seconds if timing else 0.0,
            clock_period_seconds=MPEG_CLOCK_PERIOD_SECONDS if self._format_name in MPEG_CLOCK_FORMATS else None,
        )
        aspect_ratio = self._stream.sample_aspect_ratio if use_aspect_ratio else None
        seconds_per_tick = float(self._stream.time_base)
        geometry = None
        decoded_count = frame_index = 0
        lost_ranges: list[range] = []
        for frame in self._decode_packets(tracker):
            validate_frame_size(self._path, frame.width, frame.height)
            geometry = geometry or DisplayGeometry.from_frame(frame, aspect_ratio)
            position = tracker.add_frame(frame)
            if position is None:
                continue
            ticks, lost_count = position
            if lost_count:
                lost_ranges.append(range(frame_index, frame_index + lost_count))
            timestamp = ticks * seconds_per_tick if use_timestamps and ticks is not None else None
            yield DecodedFrame(frame, normalizer.normalize(timestamp, lost_count), lost_count, lost_count > 0, geometry)
            decoded_count += 1
            frame_index += lost_count + 1
        if not decoded_count:
            raise InputError(f"{self._path} holds no frame that can be decoded")
        self.errors = self._describe_losses(decoded_count, lost_ranges)

    def _create_loss_tracker(self, timing: FrameTiming | None) -> FrameLossTracker:
        has_presentation_times = not self._is_raw_stream and self._format_name not in DECODING_ORDER_FORMATS
        return FrameLossTracker(self._stream, timing.fps if timing else DEFAULT_FPS, has_presentation_times)

    def _demux(self, *streams: Any) -> Iterator[Any]:
        """Yield the packets of `streams`, by default of all, up to the end of the file or to a fatal error."""
        with suppress(av.FFmpegError):
            yield from (packet for packet in self._container.demux(*streams) if packet.size)

    def _read_video_packets(self, tracker: FrameLossTracker) -> Iterator[Any]:
        for packet in self._demux():
            tracker.add_packet(packet)
            end_ticks = (packet.pts or packet.dts or 0) + (packet.duration or 0)
            self._end_seconds = max(self._end_seconds, float(end_ticks * packet.time_base))
            if packet.stream_index == self._stream.index:
                self._packet_count += 1
                yield packet

    def _decode_packets(self, tracker: FrameLossTracker) -> Iterator[Any]:
        self._stream.codec_context.thread_type = "AUTO"
        for packet in chain(self._read_video_packets(tracker), [None]):  # None flushes the decoder
            try:
                frames = self._stream.decode(packet)
            except av.FFmpegError:
                self._has_decoding_error = True
            else:
                yield from frames

    def _describe_losses(self, decoded_count: int, lost_ranges: list[range]) -> list[str]:
        errors = []
        if stated_count := self._get_stated_count_if_truncated():
            errors.append(f"it is truncated: it should have {stated_count} frames, but decodes to {decoded_count}")
        if lost_ranges:
            lost_count = sum(map(len, lost_ranges))
            indices = [f"{lost[0]}-{lost[-1]}" if len(lost) > 1 else str(lost[0]) for lost in lost_ranges]
            errors.append(
                f"it is damaged: it should have {stated_count or decoded_count + lost_count} frames, but decodes to "
                f"{decoded_count} (lost frames: {format_truncated_list(indices)})"
            )
        if self._has_decoding_error and not errors:
            errors.append(f"it is damaged: it should have {self._packet_count} frames, but decodes to {decoded_count}")
        return errors

    def _get_stated_count_if_truncated(self) -> int | None:
        """Return the frame count in the header if the file ends before it.

        The count alone would misjudge a file with dropped frames, and the duration alone one with a longer audio track.
        """
        if self._is_raw_stream or self._format_name in MPEG_CLOCK_FORMATS:  # their duration is only an estimate
            return None
        fps = get_stated_fps(self._stream)
        if stated_count := int(self._stream.frames):
            reaches_end = self._format_name == "avi" and self._end_seconds * fps >= stated_count - 1.5
            return stated_count if self._packet_count < stated_count and not reaches_end else None
        start_seconds = (self._container.start_time or 0) / av.time_base
        duration_seconds = (self._container.duration or 0) / av.time_base
        is_truncated = self._end_seconds - min(start_seconds, 0) < duration_seconds - max(0.25, 2 / fps)
        return round(duration_seconds * fps) if is_truncated else None


@contextmanager
def open_decoder(path: Path) -> Iterator[VideoDecoder]:
    """Open the best video stream of a file, or raise `InputError`."""
    try:
        container = av.open(f"file:{path.resolve()}")
    except av.FFmpegError as error:
        raise InputError(f"{path} cannot be decoded as a video ({error.strerror})") from error
    with container:
        stream: Any = container.streams.best("video")
        # The "tty" demuxer accepts any text file.
        if stream is None or stream.codec_context is None or container.format.name == "tty":
            raise InputError(f"{path} holds no video that can be decoded")
        validate_frame_size(path, stream.codec_context.width, stream.codec_context.height)
        yield VideoDecoder(path, container, stream)
