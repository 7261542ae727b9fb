"""Camera health: whether a frame shows the scene that the model monitors."""

from enum import StrEnum


class HealthStatus(StrEnum):
    """The state of the camera. Time in any state but `HEALTHY` gives no anomaly event and joins no metric."""

    HEALTHY = "healthy"
    FROZEN = "frozen"  # the same image is repeated
    COVERED = "covered"  # the image shows no scene
    MOVED = "moved"  # the image shows another scene
    OFFLINE = "offline"  # no frames arrive
    UNMONITORED = "unmonitored"  # the camera works, but the method cannot score its frames

    @property
    def is_failure(self) -> bool:
        """Whether the camera itself failed, which makes `score` exit with 3."""
        return self not in (HealthStatus.HEALTHY, HealthStatus.UNMONITORED)
