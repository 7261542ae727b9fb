"""Reuse and recomputation of feature cache entries."""

from unittest.mock import Mock

import numpy as np
import pytest

from vadbench.datamodules.feature_cache import FeatureCache


@pytest.fixture
def cache(tmp_path):
    return FeatureCache(tmp_path / "features")


@pytest.fixture(params=[(0, 5), (3, 5), (600, 600)], ids=["empty", "small", "memory-mapped"])
def compute(request, rng):
    return Mock(return_value=rng.random(request.param, np.float32))


def test_entry_is_computed_once(cache, compute):
    for _ in range(2):
        np.testing.assert_array_equal(cache("a", compute).values, compute.return_value)
    assert compute.call_count == 1


def test_entry_keeps_its_computation_time(cache, compute):
    elapsed_seconds = cache("a", compute).seconds
    assert elapsed_seconds > 0
    assert cache("a", compute).seconds == elapsed_seconds


def test_different_keys_have_different_entries(cache, compute):
    for key in ("a", "b"):
        np.testing.assert_array_equal(cache(key, compute).values, compute.return_value)
    assert compute.call_count == 2


@pytest.mark.parametrize("remaining_bytes", [slice(-4), slice(0)], ids=["truncated", "empty"])
def test_damaged_entry_is_recomputed(cache, compute, remaining_bytes):
    cache("a", compute)
    (path,) = cache.directory.glob("*.npy")
    path.write_bytes(path.read_bytes()[remaining_bytes])
    np.testing.assert_array_equal(cache("a", compute).values, compute.return_value)
    assert compute.call_count == 2
