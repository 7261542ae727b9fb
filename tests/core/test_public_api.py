"""The names that `vadbench` exports, and the laziness of their imports."""

import ast
import shutil
import subprocess
import sys
import tomllib
from importlib import metadata
from pathlib import Path

import pytest

import vadbench
from vadbench.lightning_modules.registry import METHODS, get_method_class
from vadbench.version import UNKNOWN_VERSION

PACKAGE_DIRECTORY = Path(vadbench.__file__).parent
PYPROJECT_PATH = Path(__file__).parents[2] / "pyproject.toml"


def run_python(program, *options):
    return subprocess.check_output([sys.executable, *options, "-c", program], text=True).strip()


def read_uninstalled_version(source_directory):
    """Return `__version__` in an interpreter without site-packages, and therefore without package metadata."""
    program = f"import sys; sys.path.append({str(source_directory)!r}); import vadbench; print(vadbench.__version__)"
    return run_python(program, "-I", "-S")


@pytest.mark.parametrize("method_name", METHODS)
def test_every_registered_method_is_exported(method_name):
    method_class = get_method_class(method_name)
    assert getattr(vadbench, method_class.__name__) is method_class


@pytest.mark.parametrize("name", vadbench.__all__)
def test_export_table_names_the_defining_module(name):
    assert getattr(vadbench, name).__module__ == vadbench.EXPORT_MODULES[name]


def test_type_checkers_see_the_exported_names():
    tree = ast.parse((PACKAGE_DIRECTORY / "__init__.py").read_text(encoding="utf-8"))
    imports = [node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
    static_exports = {alias.asname: node.module for node in imports for alias in node.names if alias.asname}
    assert static_exports == vadbench.EXPORT_MODULES


def test_dir_lists_names_before_their_first_access():
    assert {*vadbench.__all__, "__version__"} <= set(run_python("import vadbench; print(*dir(vadbench))").split())


def test_unknown_name_raises_attribute_error():
    with pytest.raises(AttributeError, match="no attribute 'Missing'"):
        _ = vadbench.Missing


def test_import_loads_no_library_submodule_or_metadata():
    program = "import sys; initial = set(sys.modules); import vadbench; print(*set(sys.modules) - initial)"
    module_names = run_python(program).split()
    assert [name for name in module_names if name.partition(".")[0] not in sys.stdlib_module_names] == ["vadbench"]
    assert "importlib.metadata" not in module_names


def test_version_comes_from_the_package_metadata():
    assert vadbench.__version__ == metadata.version("vadbench")


def test_version_of_an_uninstalled_checkout_comes_from_pyproject(tmp_path):
    shutil.copytree(PACKAGE_DIRECTORY, tmp_path / "vadbench")
    shutil.copy(PYPROJECT_PATH, tmp_path)
    assert read_uninstalled_version(tmp_path) == tomllib.loads(PYPROJECT_PATH.read_text())["project"]["version"]


def test_version_of_a_copy_in_another_project_is_unknown(tmp_path):
    shutil.copytree(PACKAGE_DIRECTORY, tmp_path / "vadbench")
    (tmp_path / "pyproject.toml").write_text('[project]\nname = "other"\nversion = "9.0"\n')
    assert read_uninstalled_version(tmp_path) == UNKNOWN_VERSION
