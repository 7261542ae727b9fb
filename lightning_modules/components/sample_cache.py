"""An in-memory cache of the samples that a method extracts from its training and validation videos."""

from collections.abc import Callable, Sequence
from typing import Any

MAX_ENTRY_COUNT = 2  # the training videos and the validation videos


class SampleCache[T]:
    """Lets all epochs and the calibration of a fit share one extraction. A pickled or deep-copied cache is empty."""

    def __init__(self) -> None:
        self._samples_by_videos: dict[tuple[Any, ...], T] = {}  # from the least to the most recently used

    def get_samples(self, videos: Sequence[Any], extract_samples: Callable[[], T]) -> T:
        """Return the samples of `videos`, which are compared by identity. A cache miss calls `extract_samples`."""
        key = tuple(videos)
        samples = self._samples_by_videos.pop(key) if key in self._samples_by_videos else extract_samples()
        self._samples_by_videos[key] = samples
        if len(self._samples_by_videos) > MAX_ENTRY_COUNT:
            del self._samples_by_videos[next(iter(self._samples_by_videos))]
        return samples

    def clear(self) -> None:
        """Release all samples."""
        self._samples_by_videos.clear()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return type(self), ()
