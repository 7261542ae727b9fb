"""The isolation from W&B's failures, and the names of logged values."""

import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from vadbench.benchmarks.tracking.guard import CallGuard, GuardedProxy
from vadbench.benchmarks.tracking.loggers import format_logged_name


def test_exit_of_the_library_is_a_failure_of_the_call(caplog):
    assert CallGuard("the run").call(lambda: sys.exit(3)) is None
    assert "exited with code 3" in caplog.text


def test_proxy_returns_plain_attributes_unchanged():
    proxy = GuardedProxy(SimpleNamespace(id="abc", url=None), CallGuard("the run"))
    assert proxy.id == "abc"
    assert proxy.url is None


def test_proxy_has_no_attribute_that_its_target_lacks():
    guard = CallGuard("the run")
    assert not hasattr(GuardedProxy(SimpleNamespace(), guard), "add_image")
    assert guard.failure_count == 0


@pytest.mark.parametrize(
    ("name", "value", "fold_path", "expected_key"),
    [
        ("loss", 1.0, "", "train/loss"),
        ("kappa", 1.0, "fold-1", "train/kappa"),
        ("val_loss", 1.0, "", "val_loss"),
        ("losses/kl", 1.0, "", "losses/kl"),
        ("inputs", [], "", "inputs"),
        ("val/loss", 1.0, "fold-10", "fold-10/val/loss"),
    ],
)
def test_logged_name_maps_to_its_section(name, value, fold_path, expected_key):
    assert format_logged_name(name, value, Path(fold_path)) == expected_key


@pytest.mark.slow
def test_bench_and_the_tracker_import_wandb_only_when_it_is_used():
    modules = "vadbench.benchmarks.commands.bench, vadbench.benchmarks.tracking.tracker"
    subprocess.run([sys.executable, "-c", f"import sys, {modules}; assert 'wandb' not in sys.modules"], check=True)
