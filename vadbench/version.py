"""The version of the package."""

import tomllib
from contextlib import suppress
from importlib import metadata
from pathlib import Path

UNKNOWN_VERSION = "0+unknown"


def read_version() -> str:
    """Return the installed version, or the version in pyproject.toml for a checkout that runs from PYTHONPATH."""
    with suppress(metadata.PackageNotFoundError):
        return metadata.version("vadbench")
    pyproject_path = Path(__file__).resolve().parents[1] / "pyproject.toml"
    with suppress(OSError, tomllib.TOMLDecodeError):
        match tomllib.loads(pyproject_path.read_text(encoding="utf-8")):
            case {"project": {"name": "vadbench", "version": str(version)}}:
                return version
    return UNKNOWN_VERSION
