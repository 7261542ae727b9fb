"""The direction of imports between packages, and the libraries that light commands load."""

import ast
import re
import subprocess
import sys
import tomllib
from collections import Counter
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
HELPER_PREFIXES = (
    "vadbench.EXPORT_MODULES",
    "vadbench.errors.",
    "vadbench.filesystem.",
    "vadbench.migrations.",
    "vadbench.progress.",
)
ALLOWED_IMPORT_PREFIXES = {
    "datamodules": (*HELPER_PREFIXES, "vadbench.datamodules."),
    "lightning_modules": (
        *HELPER_PREFIXES,
        "vadbench.lightning_modules.",
        "vadbench.datamodules.types.",
        "vadbench.datamodules.clip_dataset.",
        "vadbench.datamodules.clip_options.",
    ),
    "leaderboard": (*HELPER_PREFIXES, "vadbench.leaderboard.", "vadbench.datamodules."),
    "benchmarks": ("vadbench",),
}


def iterate_imported_names(directory, pattern="**/*.py"):
    """Yield the dotted name of everything that the matching files import."""
    for path in (ROOT / directory).glob(pattern):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                yield from (prefix + alias.name for alias in node.names)


def find_loaded_modules(module_names):
    """Return the names in `sys.modules` of a new process that has imported `module_names`."""
    program = f"import sys, {', '.join(module_names)}; print(*sys.modules)"
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    return set(process.stdout.split())


@pytest.mark.parametrize("package", ALLOWED_IMPORT_PREFIXES)
def test_package_imports_only_lower_layers(package):
    names = Counter(iterate_imported_names(package))
    if package == "lightning_modules":  # EvaluationCallback is the only code there that may read test labels
        names -= Counter(iterate_imported_names(package, "callbacks.py"))
    project_names = [name for name in names if name.startswith("vadbench")]
    assert project_names
    assert [name for name in project_names if not name.startswith(ALLOWED_IMPORT_PREFIXES[package])] == []


def test_helper_modules_import_no_package():
    project_names = [name for name in iterate_imported_names("vadbench", "[a-z]*.py") if name.startswith("vadbench")]
    assert [name for name in project_names if not name.startswith(HELPER_PREFIXES)] == []


def test_evaluation_does_not_import_reports():
    names = iterate_imported_names("leaderboard/evaluation")
    assert [name for name in names if name.startswith("vadbench.leaderboard.reports")] == []


@pytest.mark.slow
def test_every_imported_library_is_a_declared_dependency():
    extras = PROJECT["optional-dependencies"]
    requirements = PROJECT["dependencies"] + extras["detector"] + extras["slurm"]
    declared_distributions = {re.match(r"[\w-]+", requirement)[0] for requirement in requirements}
    distributions_by_module = packages_distributions()
    packages = ["vadbench", *ALLOWED_IMPORT_PREFIXES]
    module_names = {name.split(".")[0] for package in packages for name in iterate_imported_names(package)}
    undeclared_modules = [
        module_name
        for module_name in module_names - sys.stdlib_module_names - {"vadbench"}
        if declared_distributions.isdisjoint(
            name.lower().replace("_", "-") for name in distributions_by_module[module_name]
        )
    ]
    assert undeclared_modules == []


@pytest.mark.slow
def test_leaderboard_package_and_data_commands_import_no_torch():
    paths = (ROOT / "leaderboard").rglob("[a-z]*.py")
    module_names = [".".join(("vadbench", *path.relative_to(ROOT).with_suffix("").parts)) for path in paths]
    module_names += ["vadbench.benchmarks.commands.grade", "vadbench.benchmarks.commands.data"]
    assert "torch" not in find_loaded_modules(module_names)


@pytest.mark.slow
def test_camera_package_never_imports_the_runner():
    visited_names = set()
    names = set(iterate_imported_names("benchmarks/camera"))
    while names := {name for name in names if name.startswith("vadbench.")} - visited_names:
        visited_names |= names
        # An imported name is a module, or an attribute of one.
        module_paths = ["/".join(name.split(".")[1:end]) + ".py" for name in names for end in (None, -1)]
        names = {name for path in module_paths for name in iterate_imported_names(".", path)}
    components = {component for name in visited_names for component in name.split(".")}
    assert {"checkpoints", "registry", "jobs", "runner"} & components == {"checkpoints", "registry"}


def test_command_line_parser_imports_no_library():
    assert find_loaded_modules(["vadbench.benchmarks.cli"]).isdisjoint({"numpy", "pandas", "pydantic", "torch"})
