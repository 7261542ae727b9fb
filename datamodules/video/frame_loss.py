"""Counting the frames that a damaged video file has lost, so that the later frames keep their indices.

A gap in the timestamps alone is no loss, because recorders skip frames. It needs evidence: packets that gave no frame,
index entries that gave no packet, bytes that the demuxer skipped, or a packet that it flagged as corrupt.
"""

from collections import deque
from itertools import pairwise
from typing import Any, NamedTuple

AVI_CHUNK_HEADER_BYTES = 8
# The most bytes between two packets of an intact file, for the containers whose demuxer skips damage silently.
MAX_OVERHEAD_BYTES = {"matroska,webm": 128, "mpegts": 2048}
MAX_OVERHEAD_RATIO = 0.05  # of the previous packet's size, in addition
MAX_PLACEHOLDER_BYTES = 8  # MPEG-4 marks a skipped frame with a packet that decodes to nothing
DAMAGE_RADIUS_FRAME_COUNT = 5  # B-frames spread one loss over the neighboring timestamps
MAX_REORDER_FRAME_COUNT = 16  # H.264's limit
MAX_LOSS_SECONDS = 300  # a longer gap is a corrupt timestamp, or the start of another recording
MIN_LOSS_INTERVAL_RATIO = 1.5


class PendingPacket(NamedTuple):
    """A packet whose frame the decoder has not returned yet."""

    ticks: int
    is_missing: bool = False  # it is in the container's index, but the demuxer skipped it
    is_placeholder: bool = False


class FramePosition(NamedTuple):
    ticks: int | None  # the presentation time
    lost_count: int  # frames lost just before this one


class FrameLossTracker:
    """Matches a PyAV stream's decoded frames with its packets. Ticks are in the stream's time base.

    Args:
        stream: The video stream, before any packet is read.
        fps: Its nominal frame rate.
        has_presentation_times: False if the container stores only the decoding order.
    """

    def __init__(self, stream: Any, fps: float, has_presentation_times: bool) -> None:
        format_name = stream.container.format.name
        self._stream = stream
        self._has_presentation_times = has_presentation_times
        self._interval_ticks = 1 / (fps * float(stream.time_base))
        self._max_overhead_bytes = MAX_OVERHEAD_BYTES.get(format_name)
        self._index_length = len(stream.index_entries) if format_name == "avi" else 0
        # The keyframe flag of a packet comes from its contents, so only the index has it if they are destroyed.
        self._starts_with_keyframe = (
            any(entry.is_keyframe for entry in stream.index_entries[:1]) and "mp4" in format_name
        )
        self._next_entry_index = 0
        self._end_position: int | None = None
        self._previous_packet_bytes = 0
        self._has_skipped_bytes = False
        self._packet_ticks: int | None = None
        self._first_keyframe_ticks: int | None = None
        self._frame_ticks: int | None = None
        self._pending_packets: list[PendingPacket] = []
        self._damage_ticks: list[int] = []
        self._recent_lost_ticks: deque[range] = deque(maxlen=MAX_REORDER_FRAME_COUNT)
        self._max_decoding_ticks = 0

    def add_packet(self, packet: Any) -> None:
        """Register a packet of any stream before it is decoded. A video packet's timestamps may be corrected."""
        self._detect_skipped_bytes(packet)
        if packet.stream_index != self._stream.index or packet.is_discard:
            return
        if not self._has_presentation_times:
            packet.pts = packet.dts = self._get_decoding_ticks(packet)
        if packet.pts is None:
            return
        if packet.is_corrupt or self._has_skipped_bytes:
            self._damage_ticks += [ticks for ticks in (self._packet_ticks, packet.pts) if ticks is not None]
        if self._first_keyframe_ticks is None and (packet.is_keyframe or self._starts_with_keyframe):
            self._first_keyframe_ticks = packet.pts
        self._has_skipped_bytes = False
        self._packet_ticks = packet.pts
        self._pending_packets.append(PendingPacket(packet.pts, is_placeholder=packet.size <= MAX_PLACEHOLDER_BYTES))

    def add_frame(self, frame: Any) -> FramePosition | None:
        """Register a decoded frame. Return None if it comes out of order and was already counted as lost."""
        ticks = self._get_presentation_ticks(frame)
        if ticks is None:
            return FramePosition(None, 0)
        passed_packets = [packet for packet in self._pending_packets if packet.ticks < ticks]
        self._pending_packets = [packet for packet in self._pending_packets if packet.ticks > ticks]
        previous_ticks = self._frame_ticks
        if previous_ticks is not None and ticks < previous_ticks:
            if any(ticks in lost_ticks for lost_ticks in self._recent_lost_ticks):
                return None
            if previous_ticks - ticks <= MAX_REORDER_FRAME_COUNT * self._interval_ticks:
                return FramePosition(ticks, 0)
            self._recent_lost_ticks.clear()  # the clock was reset
        self._frame_ticks = ticks
        if previous_ticks is None:
            # A recording may start between keyframes. The frames before the first keyframe are not lost.
            if self._first_keyframe_ticks is None:
                return FramePosition(ticks, 0)
            previous_ticks = self._first_keyframe_ticks - 1
        elif ticks - previous_ticks < MIN_LOSS_INTERVAL_RATIO * self._interval_ticks:
            return FramePosition(ticks, 0)
        if frame.is_corrupt:
            self._damage_ticks.append(ticks)
        # Each field of an interlaced frame may have a packet of its own, which gives no frame.
        undecoded_count = sum(
            packet.is_missing or not (packet.is_placeholder or frame.interlaced_frame)
            for packet in passed_packets
            if packet.ticks > previous_ticks
        )
        lost_count = max(undecoded_count, self._estimate_skipped_count(previous_ticks, ticks))
        if lost_count:
            self._recent_lost_ticks.append(range(previous_ticks + 1, ticks))
        return FramePosition(ticks, lost_count)

    def count_skipped_packets(self) -> int:
        """Return how many packets the demuxer skipped, after all packets and no frames were added."""
        sorted_ticks = sorted(packet.ticks for packet in self._pending_packets)
        missing_count = sum(packet.is_missing for packet in self._pending_packets)
        return missing_count + sum(self._estimate_skipped_count(*pair) for pair in pairwise(sorted_ticks))

    def _detect_skipped_bytes(self, packet: Any) -> None:
        if self._max_overhead_bytes is None:
            return
        position = max(packet.pos or 0, self._end_position or 0)
        max_overhead_bytes = self._max_overhead_bytes + MAX_OVERHEAD_RATIO * self._previous_packet_bytes
        if self._end_position is not None and position - self._end_position > max_overhead_bytes:
            self._has_skipped_bytes = True
        self._end_position = position + packet.size
        self._previous_packet_bytes = packet.size

    def _get_decoding_ticks(self, packet: Any) -> int:
        """The AVI demuxer numbers the packets that it finds, so after a loss only the index has the true timestamp."""
        while self._next_entry_index < self._index_length and packet.pos is not None:
            entry = self._stream.index_entries[self._next_entry_index]
            if entry.pos > packet.pos:
                break
            self._next_entry_index += 1
            if self._next_entry_index == 1:
                self._first_keyframe_ticks = entry.timestamp if entry.is_keyframe else None
            if packet.pos - entry.pos <= AVI_CHUNK_HEADER_BYTES:
                return int(entry.timestamp)
            self._pending_packets.append(PendingPacket(entry.timestamp, is_missing=True))
        if self._packet_ticks is None:
            return int(packet.dts or 0)
        if packet.dts is not None and packet.dts > self._packet_ticks:
            return int(packet.dts)
        return self._packet_ticks + max(round(self._interval_ticks), 1)

    def _get_presentation_ticks(self, frame: Any) -> int | None:
        """Without presentation times, frames take the packets' times in order, resynchronized at keyframes."""
        ticks: int | None = frame.pts
        if self._has_presentation_times or ticks is None:
            return ticks
        # A keyframe is displayed after the B-frames that follow it in decoding order and were returned before it.
        self._max_decoding_ticks = max(self._max_decoding_ticks, ticks)
        is_in_order = frame.key_frame or not self._stream.codec_context.has_b_frames
        candidate_ticks = (
            packet.ticks
            for packet in self._pending_packets
            if not packet.is_missing and (packet.ticks >= self._max_decoding_ticks or not is_in_order)
        )
        return next(candidate_ticks, None)

    def _estimate_skipped_count(self, previous_ticks: int, ticks: int) -> int:
        """Return the number of frames that fit between two timestamps if there is damage near them, else 0."""
        step_ticks = ticks - previous_ticks
        skipped_count = round(step_ticks / self._interval_ticks) - 1
        if skipped_count <= 0 or step_ticks * self._stream.time_base > MAX_LOSS_SECONDS:
            return 0
        radius = DAMAGE_RADIUS_FRAME_COUNT * self._interval_ticks
        is_damaged = any(previous_ticks - radius <= damage <= ticks + radius for damage in reversed(self._damage_ticks))
        return skipped_count if is_damaged else 0
