"""A webcam or a network stream, read on a background thread.

A URL may contain a password in any component, so no message includes any part of it.
"""

import logging
import math
import re
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any, Self

import av
import cv2
import numpy as np

from vadbench.datamodules.video.frames import ArrayFrame, DecodedFrame, DisplayGeometry, TimedFrame
from vadbench.datamodules.video.images import validate_frame_size
from vadbench.datamodules.video.network import normalize_stream_url, open_stream
from vadbench.datamodules.video.reader import validate_fps
from vadbench.datamodules.video.timestamps import TimestampNormalizer, get_stated_fps
from vadbench.errors import InputError

MAX_QUEUE_SIZE = 64  # frames; a full queue is discarded when the next frame arrives
RETRY_DELAY_RANGE_SECONDS = (0.5, 10.0)  # the first and the maximum delay before reconnecting, in seconds
POLL_INTERVAL_SECONDS = 0.1
RATE_ESTIMATION_SECONDS = 2
RATE_ESTIMATION_TIMEOUT_SECONDS = 3  # after the first frame, for a stream that stalls or disconnects
FORMATS_WITHOUT_TIMESTAMPS = {"mjpeg", "mpjpeg", "jpeg_pipe", "h264", "hevc"}
logger = logging.getLogger("vadbench")


def is_live_source(source: str) -> bool:
    """Return True if `source` is a camera index or a URL, and not the path of an existing file."""
    return bool(re.match(r"[0-9]{1,2}$|\s*[A-Za-z][\w+]+:/", source)) and not Path(source[:200]).exists()


class LiveSource:
    """A context manager that queues frames and reconnects after a disconnection. Enter it on the main thread.

    Args:
        source: A camera index or a stream URL.
        fps: A frame rate that replaces the stream's timestamps.

    Attributes:
        name: A display name that contains no part of the URL.
        has_exact_timestamps: True if timestamps come from the stream, False if they are arrival times. Both start at 0.
        is_connected: True from a connection's first frame until it fails or ends.
        skipped_frame_count: The number of frames that were discarded because the consumer was too slow.
        disconnection_count: The number of disconnections.
    """

    def __init__(self, source: str, fps: float | None = None) -> None:
        self._is_webcam = source.isdigit()
        self._source = source if self._is_webcam else normalize_stream_url(source)
        validate_fps(fps)
        self.name = f"camera {source}" if self._is_webcam else "stream"
        self.has_exact_timestamps = False
        self.is_connected = False
        self.skipped_frame_count = 0
        self.disconnection_count = 0
        self._fps_override = fps
        self._queue: list[TimedFrame] = []
        self._queue_changed = threading.Condition()
        self._stopped = threading.Event()
        self._error: InputError | None = None
        self._is_recording = False  # a finite file behind a URL, which can be read at the consumer's speed
        self._start_time: float | None = None
        self._initial_capture: cv2.VideoCapture | None = None

    def __enter__(self) -> Self:
        if self._is_webcam:
            # macOS can request camera permission only on the main thread. Later opens work on any thread.
            self._initial_capture = cv2.VideoCapture(int(self._source))
        threading.Thread(target=self._run_reader, daemon=True).start()
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.stop()

    def stop(self) -> None:
        """Stop reading. Safe to call from a signal handler or another thread."""
        self._stopped.set()

    def fps(self) -> float | None:
        """Wait for the first frames, and return the given or the measured frame rate; None if too few arrived."""
        with self._queue_changed:
            while not (self._stopped.is_set() or self._is_rate_estimation_complete()):
                self._queue_changed.wait(POLL_INTERVAL_SECONDS)
            # The first third is ignored, because buffered frames arrive in a burst after connecting.
            timestamps = [frame.seconds for frame in self._queue[len(self._queue) // 3 :]]
        if self._error and not timestamps:
            raise self._error
        if self._fps_override:
            return self._fps_override
        if len(set(timestamps)) < 2:
            return None
        return (len(timestamps) - 1) / (timestamps[-1] - timestamps[0])

    def iterate_batches(self) -> Iterator[list[TimedFrame]]:
        """Yield the queued frames until stopped. While none arrives, yield an empty list every poll interval."""
        is_stopped = False
        while not is_stopped:
            with self._queue_changed:
                self._queue_changed.wait_for(lambda: self._queue, POLL_INTERVAL_SECONDS)
                is_stopped = self._stopped.is_set()
                frames = self._queue
                self._queue = []
                self._queue_changed.notify_all()
            yield frames
        if self._error:
            raise self._error

    def _is_rate_estimation_complete(self) -> bool:
        if not self._queue:
            return False
        if self._fps_override or len(self._queue) >= MAX_QUEUE_SIZE // 2:
            return True
        if self._get_elapsed_seconds() > RATE_ESTIMATION_TIMEOUT_SECONDS:
            return True
        return self._queue[-1].seconds - self._queue[0].seconds > RATE_ESTIMATION_SECONDS

    def _run_reader(self) -> None:
        """The thread's entry point. The consumer raises any error, without a message that could quote the URL."""
        try:
            self._read_with_reconnection()
        except InputError as error:
            self._error = error
        except Exception as error:
            self._error = InputError(f"{self.name} cannot be read ({type(error).__name__})")
        finally:
            self.stop()

    def _read_with_reconnection(self) -> None:
        initial_delay_seconds, max_delay_seconds = RETRY_DELAY_RANGE_SECONDS
        delay_seconds = initial_delay_seconds
        last_timestamp = -math.inf
        while not self._stopped.is_set():
            has_received_frame = False
            reason = "it ended"
            try:
                for frame in self._read_webcam() if self._is_webcam else self._read_stream(last_timestamp):
                    if not has_received_frame:
                        frame.is_discontinuous = True
                        if last_timestamp >= 0:
                            logger.warning("%s: connected again", self.name)
                    has_received_frame = True
                    self.is_connected = True
                    last_timestamp = frame.seconds
                    if not self._enqueue_frame(frame):
                        return
                if self._is_recording and has_received_frame:
                    return
            except (av.FFmpegError, OSError) as error:
                reason = error.strerror or "no response"  # str(error) would quote the URL
            finally:
                self.is_connected = False
            if last_timestamp < 0:
                raise InputError(f"{self.name} gave no frame ({reason})")
            if self._is_recording:
                raise InputError(f"the recording was interrupted after {last_timestamp:.1f} s ({reason})")
            if has_received_frame:
                self.disconnection_count += 1
                delay_seconds = initial_delay_seconds
                logger.warning("%s: disconnected (%s); reconnecting", self.name, reason)
            self._stopped.wait(delay_seconds)
            delay_seconds = min(2 * delay_seconds, max_delay_seconds)

    def _enqueue_frame(self, frame: TimedFrame) -> bool:
        """Queue `frame`, and return False if the source has been stopped."""
        with self._queue_changed:
            while self._should_wait_for_consumer(frame) and not self._stopped.is_set():
                self._queue_changed.wait(POLL_INTERVAL_SECONDS)
            if self._stopped.is_set():
                return False
            if len(self._queue) >= MAX_QUEUE_SIZE:
                self.skipped_frame_count += len(self._queue)
                frame.dropped_frame_count += sum(1 + queued.dropped_frame_count for queued in self._queue)
                frame.is_discontinuous = True
                self._queue = []
            self._queue.append(frame)
            self._queue_changed.notify_all()
        return True

    def _should_wait_for_consumer(self, frame: TimedFrame) -> bool:
        """A full queue blocks the reader only if that adds no latency: in a recording, or ahead of real time."""
        if len(self._queue) < MAX_QUEUE_SIZE:
            return False
        return self._is_recording or frame.seconds > self._get_elapsed_seconds()

    def _get_elapsed_seconds(self) -> float:
        """Return the time since the first call, which is made for the first frame."""
        current_time = time.monotonic()
        if self._start_time is None:
            self._start_time = current_time
        return current_time - self._start_time

    def _read_stream(self, last_timestamp: float) -> Iterator[TimedFrame]:
        """Yield the frames of one connection, with timestamps that continue after `last_timestamp`."""
        with open_stream(self._source) as container:
            stream: Any = container.streams.best("video")
            if stream is None:
                raise InputError("the stream contains no video")
            # The playlist of a live HLS stream has a size too.
            is_finite_file = (container.size or 0) > 0 and container.format.name != "hls"
            self._is_recording = bool(container.duration) or is_finite_file
            self.has_exact_timestamps = self._is_recording or container.format.name not in FORMATS_WITHOUT_TIMESTAMPS
            frames = _decode_frames(container, stream)
            first_frame = next(frames, None)
            if first_frame is None:
                return
            geometry = DisplayGeometry.from_frame(first_frame, stream.sample_aspect_ratio)
            fps = self._fps_override or get_stated_fps(stream)
            normalizer = TimestampNormalizer(fps, max(self._get_elapsed_seconds(), last_timestamp + 1 / fps))
            for frame in chain([first_frame], frames):
                validate_frame_size(self.name, frame.width, frame.height)
                if self.has_exact_timestamps:
                    seconds = normalizer.normalize(None if self._fps_override else frame.time)
                else:
                    seconds = self._get_elapsed_seconds()
                yield DecodedFrame(frame, seconds, geometry=geometry)

    def _read_webcam(self) -> Iterator[TimedFrame]:
        capture = self._initial_capture or cv2.VideoCapture(int(self._source))
        self._initial_capture = None
        try:
            if not capture.isOpened():
                raise OSError(0, "it cannot be opened; check its index and this program's camera permission")
            while (image := capture.read()[1]) is not None:
                yield ArrayFrame(np.asarray(cv2.cvtColor(image, cv2.COLOR_BGR2RGB)), self._get_elapsed_seconds())
        finally:
            capture.release()


def _decode_frames(container: Any, stream: Any) -> Iterator[Any]:
    """Yield PyAV frames. Skip corrupt packets, and flush the decoder before raising a connection error."""
    try:
        for packet in container.demux(stream):
            with suppress(av.InvalidDataError):
                yield from packet.decode()
    except av.FFmpegError:
        yield from stream.decode(None)
        raise
