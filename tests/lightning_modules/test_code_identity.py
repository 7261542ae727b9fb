"""Which edits change a module's code digest."""

import importlib
import os
import subprocess
import sys

import cv2
import pytest
import torch

from vadbench.lightning_modules import code_identity
from vadbench.lightning_modules.code_identity import compute_code_digest
from vadbench.lightning_modules.registry import METHODS

HELPER_SOURCE = "def reduce(values):\n    return max(values)\n"
EDITED_HELPER_SOURCE = HELPER_SOURCE.replace("max", "min")


@pytest.fixture
def write_module(tmp_path, monkeypatch):
    """Write a source file below a directory that is on `sys.path`, as is its subdirectory site-packages."""
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    monkeypatch.syspath_prepend(tmp_path)

    def write(relative_path, source):
        path = tmp_path / relative_path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(source)
        importlib.invalidate_caches()

    yield write
    for name in ("user_method", "user_helper"):
        sys.modules.pop(name, None)


@pytest.mark.parametrize(
    ("method_source", "helper_path"),
    [
        ("import user_helper", "user_helper.py"),
        ("from user_helper import reduce", "user_helper.py"),
        ("def score():\n    from user_helper import reduce", "user_helper.py"),
        ("import importlib\nimportlib.import_module('user_helper')", "user_helper.py"),
        ("import user_intermediate", "user_helper.py"),
        ("from user_package import helper", "user_package/helper.py"),
        ("import user_package.relative", "user_package/helper.py"),
        ("import user_package.relative", "user_package/__init__.py"),
        ("from user_namespace.inner.helper import *", "user_namespace/inner/helper.py"),
    ],
)
def test_editing_an_imported_module_changes_the_digest(write_module, method_source, helper_path):
    write_module("user_method.py", method_source)
    write_module("user_intermediate.py", "import user_helper, user_method")
    write_module("user_package/__init__.py", "raise RuntimeError('must not be executed')")
    write_module("user_package/relative.py", "from . import helper")
    write_module(helper_path, HELPER_SOURCE)
    original_digest = compute_code_digest("user_method")
    write_module(helper_path, EDITED_HELPER_SOURCE)
    assert compute_code_digest("user_method") != original_digest


def test_comments_docstrings_and_formatting_do_not_change_the_digest(write_module):
    write_module("user_method.py", HELPER_SOURCE)
    original_digest = compute_code_digest("user_method")
    write_module("user_method.py", '"""A."""\n\ndef reduce( values ):\n    """B."""\n    return max(values)  # C\n')
    assert compute_code_digest("user_method") == original_digest


@pytest.mark.parametrize("path", ["user_unrelated.py", "site-packages/user_library.py"])
def test_unrelated_modules_and_libraries_do_not_change_the_digest(write_module, path):
    write_module("user_method.py", "import user_library")
    write_module(path, HELPER_SOURCE)
    original_digest = compute_code_digest("user_method")
    write_module(path, EDITED_HELPER_SOURCE)
    assert compute_code_digest("user_method") == original_digest


def test_package_of_a_method_counts_in_site_packages(write_module):
    write_module("site-packages/user_package/__init__.py", "")
    write_module("site-packages/user_package/method.py", "from .helper import reduce")
    write_module("site-packages/user_package/helper.py", HELPER_SOURCE)
    original_digest = compute_code_digest("user_package.method")
    write_module("site-packages/user_package/helper.py", EDITED_HELPER_SOURCE)
    assert compute_code_digest("user_package.method") != original_digest


def test_missing_and_unparsable_optional_imports_are_accepted(write_module):
    write_module("user_method.py", "def plot():\n    import user_missing, user_helper\n    from . import sibling")
    write_module("user_helper.py", "def (")
    assert len(compute_code_digest("user_method")) == 64


def test_digest_describes_the_loaded_code_after_its_file_is_edited(write_module):
    write_module("user_method.py", "import user_helper")
    write_module("user_helper.py", HELPER_SOURCE)
    importlib.import_module("user_method")
    original_digest = compute_code_digest("user_method")
    write_module("user_helper.py", EDITED_HELPER_SOURCE)
    assert compute_code_digest("user_method") == original_digest


@pytest.mark.parametrize("library", [torch, cv2], ids=["torch", "cv2"])
@pytest.mark.parametrize(("version", "is_equal"), [("90.1.7+cpu", True), ("90.2.0", False)])
def test_only_major_and_minor_library_versions_count(write_module, monkeypatch, library, version, is_equal):
    write_module("user_method.py", HELPER_SOURCE)
    monkeypatch.setattr(library, "__version__", "90.1.0")
    original_digest = compute_code_digest("user_method")
    monkeypatch.setattr(library, "__version__", version)
    assert (compute_code_digest("user_method") == original_digest) is is_equal


def list_digested_modules(monkeypatch, module_name):
    summaries = {}
    monkeypatch.setattr(code_identity, "_summary_cache", summaries)
    compute_code_digest(module_name)
    return set(summaries)


@pytest.mark.parametrize(
    "source",
    [
        "from vadbench import FrameDifference",
        "from vadbench import FrameDifference as Base",
        "import vadbench\nBase = vadbench.FrameDifference",
        "import vadbench as benchmark\nBase = benchmark.FrameDifference",
        "from vadbench import *\nBase = FrameDifference",
    ],
)
def test_public_name_counts_as_an_import_of_its_defining_module(write_module, monkeypatch, source):
    write_module("user_method.py", source)
    expected = list_digested_modules(monkeypatch, "vadbench.lightning_modules.frame_difference") | {"user_method"}
    assert list_digested_modules(monkeypatch, "user_method") == expected


def test_built_in_method_depends_on_no_other_method_or_command(monkeypatch):
    module_names = list_digested_modules(monkeypatch, "vadbench.lightning_modules.sp_mlmegan.module")
    assert "vadbench.lightning_modules.components.optical_flow" in module_names
    assert not [name for name in module_names if "benchmarks" in name or "annealing_vrnn" in name]


def test_importing_the_base_class_includes_no_built_in_method(write_module, monkeypatch):
    write_module("user_method.py", "from vadbench import AnomalyMethod")
    module_names = list_digested_modules(monkeypatch, "user_method")
    assert "vadbench.lightning_modules.method" in module_names
    assert not module_names & {import_path.partition(":")[0] for import_path in METHODS.values()}


@pytest.mark.slow
@pytest.mark.parametrize("method_name", METHODS)
def test_registry_export_and_migration_tables_do_not_count(monkeypatch, method_name):
    table_modules = {
        "vadbench",
        "vadbench.migrations",
        "vadbench.lightning_modules.migrations",
        "vadbench.lightning_modules.registry",
    }
    assert not table_modules & list_digested_modules(monkeypatch, METHODS[method_name].partition(":")[0])


@pytest.mark.slow
def test_new_process_computes_the_same_digest_without_importing_the_method():
    module_name = "vadbench.lightning_modules.scene_prior.module"
    importlib.import_module(module_name)
    script = f"from {code_identity.__name__} import compute_code_digest; print(compute_code_digest({module_name!r}))"
    environment = os.environ | {"PYTHONHASHSEED": "1"}
    output = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert output.strip() == compute_code_digest(module_name)
