"""Confirmation of suspected camera failures."""

from collections import defaultdict, deque

from vadbench.benchmarks.camera.health import HealthStatus

CONFIRMATION_SECONDS = {
    HealthStatus.FROZEN: 3.0,
    HealthStatus.COVERED: 2.0,
    HealthStatus.MOVED: 2.0,
    HealthStatus.UNMONITORED: 1.0,
}
MAX_EVIDENCE_SECONDS_PER_FRAME = 0.4  # a gap in time is not evidence
MAX_HOLD_SECONDS = 6
MAX_HELD_FRAME_COUNT = 400

# What one frame suggests. None is a transition: a large change that may be the start or the end of a failure.
SuspectedStatus = HealthStatus | None


class StatusDebouncer[T]:
    """Turns suspected statuses into final ones, in order.

    Items are held while a failure is suspected. They all receive its status once the evidence has lasted for
    `CONFIRMATION_SECONDS`, and `HEALTHY` if a healthy frame comes first. Other items pass without delay.
    """

    def __init__(self, frame_interval_seconds: float) -> None:
        self._frame_interval_seconds = frame_interval_seconds
        self._previous_seconds: float | None = None
        self._held: deque[tuple[float, T]] = deque()
        self._evidence_seconds = defaultdict[HealthStatus, float](float)
        self._status = HealthStatus.HEALTHY
        self._has_released_items = False

    def push(self, item: T, suspected_status: SuspectedStatus, seconds: float) -> list[tuple[T, HealthStatus]]:
        """Add the item of a frame that starts at `seconds`, and return the items whose status is now final."""
        self._held.append((seconds, item))
        duration_seconds = self._frame_interval_seconds
        if self._previous_seconds is not None:
            duration_seconds = min(
                seconds - self._previous_seconds, max(MAX_EVIDENCE_SECONDS_PER_FRAME, duration_seconds)
            )
        self._previous_seconds = seconds
        if suspected_status is HealthStatus.HEALTHY:
            return self._confirm_status(suspected_status)
        if suspected_status is not None:
            self._evidence_seconds[suspected_status] += duration_seconds
            is_confirmed = self._evidence_seconds[suspected_status] >= CONFIRMATION_SECONDS[suspected_status] - 1e-6
            if is_confirmed or suspected_status is self._status:
                return self._confirm_status(suspected_status)
        if self._status is not HealthStatus.HEALTHY and suspected_status is None:
            return self._release_items(len(self._held))
        is_expired = seconds - self._held[0][0] > MAX_HOLD_SECONDS or len(self._held) > MAX_HELD_FRAME_COUNT
        return self._release_items(1) if is_expired else []

    def _confirm_status(self, status: HealthStatus) -> list[tuple[T, HealthStatus]]:
        """Release all held items with `status`."""
        self._status = status
        self._evidence_seconds.clear()
        return self._release_items(len(self._held))

    def finish(self) -> list[tuple[T, HealthStatus]]:
        """Release all held items. Half of the evidence suffices, and any amount if it spans the whole video."""
        if self._evidence_seconds:
            status, evidence_seconds = max(self._evidence_seconds.items(), key=lambda entry: entry[1])
            if evidence_seconds >= CONFIRMATION_SECONDS[status] / 2 or not self._has_released_items:
                return self._confirm_status(status)
        return self._confirm_status(self._status)

    def _release_items(self, item_count: int) -> list[tuple[T, HealthStatus]]:
        self._has_released_items |= item_count > 0
        return [(self._held.popleft()[1], self._status) for _ in range(item_count)]
