"""Failed writes of the feature cache."""

import resource
from contextlib import contextmanager, suppress

import numpy as np
import pytest

from vadbench.datamodules.feature_cache import FeatureCache


@contextmanager
def limit_file_size(max_bytes):
    original_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, original_limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, original_limits)


def test_a_full_disk_error_names_the_cache_directory(tmp_path):
    with pytest.raises(OSError, match="features"), limit_file_size(1000):
        FeatureCache(tmp_path / "features")("key", lambda: np.zeros(100_000))


def test_a_failed_write_leaves_no_file(tmp_path):
    with suppress(OSError), limit_file_size(1000):
        FeatureCache(tmp_path / "features")("key", lambda: np.zeros(100_000))
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []
