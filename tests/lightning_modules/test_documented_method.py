"""The example that release 0.3.0 printed in docs/adding-a-method.md still runs."""

import sys
from pathlib import Path

import pytest

# Users have copied this example, so it must never be edited.
RELEASED_EXAMPLE_PATH = Path(__file__).parents[1] / "compatibility" / "0.3.0" / "adding-a-method-example.txt"


@pytest.fixture
def example_method_name(tmp_path, monkeypatch):
    """Write the example to an importable module, and return the path of its class."""
    (tmp_path / "my_method.py").write_text(RELEASED_EXAMPLE_PATH.read_text())
    monkeypatch.syspath_prepend(tmp_path)
    yield "my_method:Background"
    sys.modules.pop("my_method", None)


@pytest.mark.slow
def test_bench_runs_the_example_by_its_import_path(run_cli, ped2, suite, example_method_name):
    output = run_cli("bench", "--suite", suite, "--methods", example_method_name, "--seeds", 0)
    assert "my\\_method:Background" in output
