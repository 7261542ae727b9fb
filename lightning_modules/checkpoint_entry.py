"""The entry with which a plain module's checkpoint names its class."""

from typing import Any

from vadbench.lightning_modules.registry import get_method_name
from vadbench.migrations import FORMAT_VERSION


def store_method_name(checkpoint: dict[str, Any], module_class: type) -> None:
    """Add the `vadbench` entry to `checkpoint`, so that the commands load a registered class without `--method`."""
    checkpoint["vadbench"] = {"format_version": FORMAT_VERSION, "method": get_method_name(module_class)}
