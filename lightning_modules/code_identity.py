"""A digest of the code that a module runs, for run identity and for cache keys."""

import ast
import hashlib
import importlib.util
import json
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import NamedTuple

import cv2
import torch

from vadbench import EXPORT_MODULES
from vadbench.errors import is_user_file

# No computed value depends on these modules. The tables among them list every method, so including one would make
# each method's digest depend on all other methods.
EXCLUDED_MODULES = frozenset(
    {
        "vadbench",
        "vadbench.errors",
        "vadbench.lightning_modules.callbacks",
        "vadbench.lightning_modules.migrations",
        "vadbench.lightning_modules.registry",
        "vadbench.migrations",
        "vadbench.progress",
        "vadbench.version",
    }
)
DYNAMIC_IMPORT_FUNCTIONS = frozenset({"import_module", "__import__"})


class _ModuleSummary(NamedTuple):
    spec: ModuleSpec
    digest: str
    imported_names: frozenset[str]  # absolute; `from a import b` gives "a.b", whether or not b is a module


_summary_cache: dict[str, _ModuleSummary] = {}


def compute_code_digest(module_name: str) -> str:
    """Return a SHA-256 digest of a module's code and of the code that it imports, directly or transitively.

    Imports are found in the syntax tree, so those inside functions count, and nothing of the user's is executed.
    Comments, docstrings and formatting do not count. The standard library and site-packages are represented only by
    the major and minor versions of torch and OpenCV, except that vadbench and the top-level package of
    `module_name` are read wherever they are installed. A name of the public API, as in `from vadbench import Scores`,
    counts as an import of the module that defines it.

    A loaded module is read once: editing its file changes neither what this process runs nor the digest.
    """
    included_packages = {"vadbench", module_name.partition(".")[0]}
    digests: dict[str, str] = {}
    visited_names = set(EXCLUDED_MODULES)
    pending_names = [module_name]
    while pending_names:
        for name, spec in _iterate_module_specs(pending_names.pop(), included_packages):
            if name not in visited_names:
                visited_names.add(name)
                summary = _get_module_summary(name, spec)
                digests[name] = summary.digest
                pending_names.extend(summary.imported_names)
    library_versions = [get_minor_version(torch.__version__), get_minor_version(cv2.__version__)]
    return hashlib.sha256(json.dumps([digests, library_versions], sort_keys=True).encode()).hexdigest()


def get_minor_version(version: str) -> str:
    """Return the major and minor parts of a version: "2.9.1+cpu" gives "2.9"."""
    return ".".join(version.split(".")[:2])


def _iterate_module_specs(dotted_name: str, included_packages: set[str]) -> Iterator[tuple[str, ModuleSpec]]:
    """Yield the name and spec of each file that importing `dotted_name` executes, up to the first library module."""
    parts = dotted_name.split(".")
    search_paths: list[str] | None = None
    for part_count in range(1, len(parts) + 1):
        name = ".".join(parts[:part_count])
        spec = _find_module_spec(name, search_paths)
        if spec is None:
            return
        if spec.has_location and spec.origin is not None:
            if parts[0] not in included_packages and not is_user_file(str(Path(spec.origin).with_suffix(".py"))):
                return
            yield name, spec
        if spec.submodule_search_locations is None:
            return
        search_paths = list(spec.submodule_search_locations)


def _find_module_spec(name: str, search_paths: list[str] | None) -> ModuleSpec | None:
    """Locate a module. `search_paths` are those of its parent package, or None for a top-level module."""
    if (module := sys.modules.get(name)) is not None:
        if spec := getattr(module, "__spec__", None):
            return spec
        script_path = getattr(module, "__file__", None)
        return importlib.util.spec_from_file_location(name, script_path) if script_path else None
    if search_paths is None or name.startswith("vadbench."):
        return importlib.util.find_spec(name)
    # `importlib.util.find_spec` would execute the parent package.
    return PathFinder.find_spec(name.rpartition(".")[2], search_paths)


def _get_module_summary(name: str, spec: ModuleSpec) -> _ModuleSummary:
    """Return the cached summary while the module stays loaded, which is as long as it has the same spec object."""
    summary = _summary_cache.get(name)
    if summary is None or summary.spec is not spec:
        summary = _summary_cache[name] = _summarize_module(name, spec)
    return summary


def _summarize_module(name: str, spec: ModuleSpec) -> _ModuleSummary:
    content = spec.loader.get_data(spec.origin)  # type: ignore[union-attr]
    package = name if spec.submodule_search_locations is not None else name.rpartition(".")[0]
    imported_names: set[str] = set()
    with suppress(SyntaxError, ValueError):  # a compiled or unparsable module counts by its bytes
        tree = ast.parse(content)
        imported_names.update(_list_public_api_modules(tree))
        for node in ast.walk(tree):
            imported_names.update(_list_imported_names(node, package))
            for field_name in ("body", "orelse", "finalbody"):
                if isinstance(statements := getattr(node, field_name, None), list):
                    statements[:] = [statement for statement in statements if not _is_no_op(statement)]
        content = ast.unparse(tree).encode()
    return _ModuleSummary(spec, hashlib.sha256(content).hexdigest(), frozenset(imported_names))


def _is_no_op(statement: ast.stmt) -> bool:
    """Return True for a docstring, `...` or `pass`."""
    is_literal = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    return is_literal or isinstance(statement, ast.Pass)


def _list_public_api_modules(tree: ast.Module) -> list[str]:
    """Return the modules that define the names which `tree` takes from the top-level `vadbench` package."""
    package_aliases = {"vadbench"}
    public_names: set[str] = set()
    variable_names: set[str] = set()
    attribute_accesses: set[tuple[str, str]] = set()
    for node in ast.walk(tree):
        match node:
            case ast.Import(names=aliases):
                package_aliases.update(alias.asname for alias in aliases if alias.name == "vadbench" and alias.asname)
            case ast.ImportFrom(module="vadbench", names=aliases, level=0):
                public_names.update(alias.name for alias in aliases)
            case ast.Attribute(value=ast.Name(id=variable_name), attr=attribute_name):
                attribute_accesses.add((variable_name, attribute_name))
            case ast.Name(id=variable_name):
                variable_names.add(variable_name)
    if "*" in public_names:
        public_names.update(variable_names)
    public_names.update(attribute for variable, attribute in attribute_accesses if variable in package_aliases)
    return [EXPORT_MODULES[name] for name in public_names & EXPORT_MODULES.keys()]


def _list_imported_names(node: ast.AST, package: str) -> list[str]:
    """Return the absolute names that `node` imports. Relative names are resolved against `package`."""
    match node:
        case ast.Import(names=aliases):
            names = [alias.name for alias in aliases]
        case ast.ImportFrom(module=module, names=aliases, level=level):
            prefix = "." * level + (f"{module}." if module else "")
            names = [prefix + alias.name for alias in aliases]
        case ast.Call(
            func=ast.Name(id=function_name) | ast.Attribute(attr=function_name),
            args=[ast.Constant(value=str(literal_name)), *_],
        ) if function_name in DYNAMIC_IMPORT_FUNCTIONS:
            names = [literal_name]
        case _:
            return []
    try:
        return [importlib.util.resolve_name(name, package) for name in names]
    except ImportError:  # a relative import outside a package, which fails at run time too
        return []
