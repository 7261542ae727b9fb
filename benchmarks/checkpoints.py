"""Saving checkpoints, and loading checkpoints that may be corrupt or untrusted."""

import inspect
import io
import re
import stat
import zipfile
from pathlib import Path
from typing import IO, Any, cast

import pytorch_lightning as pl
import torch
from pytorch_lightning.core import saving

from vadbench.benchmarks.settings import create_constructor_arguments, list_setting_names
from vadbench.datamodules.clip_options import ClipOptions, read_clip_options
from vadbench.datamodules.types import Task
from vadbench.errors import InputError
from vadbench.filesystem import write_atomically
from vadbench.lightning_modules.base import Method
from vadbench.lightning_modules.migrations import get_format_version, get_stored_method_name, migrate_checkpoint
from vadbench.lightning_modules.registry import METHODS, get_method_class
from vadbench.lightning_modules.sliding_window import create_stream_method, detect_task
from vadbench.migrations import FORMAT_VERSION

LIGHTNING_KEYS = frozenset({"state_dict", "pytorch-lightning_version"})
MAX_SUMMARY_LENGTH = 300  # characters of a loading error, which may list every key of the state dict
UNSUPPORTED_CLASS_PATTERN = re.compile(r"Unsupported global: GLOBAL ([\w.]+)")  # in an error of `weights_only=True`


def is_valid_checkpoint(path: Path) -> bool:
    """Return True if `path` is a readable torch file whose checksums match."""
    try:
        with path.open("rb") as file:
            _load_verified(file, path, "meta")
    except (InputError, OSError):
        return False
    return True


def save_checkpoint(checkpoint: dict[str, Any], path: Path) -> None:
    """Write `checkpoint` atomically. It is serialized in memory, because torch's writer hides why a write failed."""
    buffer = io.BytesIO()
    torch.save(checkpoint, buffer)
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(buffer.getbuffer())


def read_checkpoint(path: Path) -> dict[str, Any]:
    """Return the verified contents of a Lightning checkpoint, on the CPU, without executing code that it names.

    Raises:
        InputError: The file is corrupt, is no Lightning checkpoint, or has a newer format of vadbench.
    """
    with path.open("rb") as file:
        if not zipfile.is_zipfile(file):  # avoids reading a whole video that was passed by mistake
            raise _create_unreadable_error(path)
        file.seek(0)
        checkpoint: dict[str, Any] = _load_verified(file, path, "cpu")
    is_lightning_checkpoint = isinstance(checkpoint, dict) and checkpoint.keys() >= LIGHTNING_KEYS
    if not is_lightning_checkpoint or "vadbench" in checkpoint:
        get_format_version(checkpoint, str(path))  # raises for an unknown format
    return checkpoint


def load_method_checkpoint(
    path: Path,
    method_name: str | None = None,
    *,
    clip_options: ClipOptions | None = None,
    task: Task | None = None,
    settings: dict[str, Any] | None = None,
) -> tuple[Method, dict[str, Any]]:
    """Load a method without executing code that the checkpoint names. The file is deserialized once.

    Args:
        path: The checkpoint file.
        method_name: The registry name or `module:Class` path of the class to load. It is required for a checkpoint
            of a class outside the registry.
        clip_options: How a plain module is fed. The default is the DataModule state in the checkpoint.
        task: The task of a plain module. The default follows from the shape of its output.
        settings: Settings that replace the stored ones.

    Returns:
        The method, on the device that it selects, and the checkpoint as it is stored. A plain module is returned in
        its sliding window.

    Raises:
        InputError: The file is corrupt, has an unknown format, or does not match the class.
    """
    checkpoint = read_checkpoint(path)
    method_name = method_name or _get_built_in_method_name(checkpoint, path)
    method_class = get_method_class(method_name)
    try:
        settings = _select_plain_settings(method_class, checkpoint) | (settings or {})
        module = restore_module(method_class, path, checkpoint, settings)
    except (KeyError, RuntimeError, TypeError, ValueError) as error:
        summary = " ".join(line.strip() for line in str(error).splitlines()[:2])
        is_missing_hyperparameters = not (issubclass(method_class, Method) or checkpoint.get("hyper_parameters"))
        hint = "; its constructor must call self.save_hyperparameters()" if is_missing_hyperparameters else ""
        raise InputError(f"{path} does not load as {method_name}: {summary[:MAX_SUMMARY_LENGTH]}{hint}") from error
    if isinstance(module, Method):
        return module.to(module.select_device()), checkpoint
    clip_options = clip_options or read_clip_options(checkpoint)
    if clip_options is None:
        raise InputError(
            f"{path} does not store its clip length, image size and channels, because it was not trained with a "
            "vadbench DataModule. Import it with `vadbench bench --checkpoint` and `--set data.clip_length=...`, "
            "and use that run's model.ckpt"
        )
    method = create_stream_method(module, clip_options, task or detect_task(module, clip_options) or "anomaly")
    return method.to(method.select_device()), checkpoint


def restore_module(
    module_class: type[pl.LightningModule], path: Path, checkpoint: dict[str, Any], settings: dict[str, Any]
) -> pl.LightningModule:
    """Return what `load_from_checkpoint` would. The file is read again only if the class overrides that method.

    Args:
        module_class: The class to construct.
        path: The checkpoint file.
        checkpoint: The contents of `path`.
        settings: The settings that replace the stored hyperparameters.
    """
    arguments = create_constructor_arguments(module_class, settings)
    if overrides_checkpoint_loader(module_class):
        return module_class.load_from_checkpoint(path, map_location="cpu", weights_only=True, **arguments)
    if issubclass(module_class, Method) and get_format_version(checkpoint, str(path)) < FORMAT_VERSION:
        checkpoint = migrate_checkpoint(checkpoint, module_class)
    if issubclass(module_class, Method):  # as in `load_from_checkpoint`, `on_load_checkpoint` sees the overrides
        checkpoint = checkpoint | {"hyper_parameters": checkpoint.get("hyper_parameters", {}) | arguments}
    # A copy, because `on_load_checkpoint` may modify it.
    return cast(pl.LightningModule, saving._load_state(module_class, dict(checkpoint), **arguments))


def overrides_checkpoint_loader(module_class: type[pl.LightningModule]) -> bool:
    """Return True if a user's class has its own `load_from_checkpoint`."""
    base_class = Method if issubclass(module_class, Method) else pl.LightningModule
    return inspect.getattr_static(module_class, "load_from_checkpoint") is not vars(base_class)["load_from_checkpoint"]


def _select_plain_settings(module_class: type[pl.LightningModule], checkpoint: dict[str, Any]) -> dict[str, Any]:
    """Return a plain module's stored settings. As JSON values, they need conversion to the constructor's types."""
    if issubclass(module_class, Method):
        return {}
    hyperparameters = checkpoint.get("hyper_parameters", {})
    return {name: hyperparameters[name] for name in list_setting_names(module_class) if name in hyperparameters}


def _get_built_in_method_name(checkpoint: dict[str, Any], path: Path) -> str:
    if "vadbench" not in checkpoint:
        raise InputError(f"{path} does not name its class; name it with --method module:Class")
    method_name = get_stored_method_name(checkpoint)
    if method_name not in METHODS:
        raise InputError(
            f"{path} contains {method_name!r}, which is not a built-in method; if you trust it, name it with --method"
        )
    return method_name


def _load_verified(file: IO[bytes], path: Path, device: str) -> Any:
    """Load a torch file and verify its checksums, which `torch.load` ignores. `path` is used in error messages."""
    try:
        checkpoint = torch.load(file, map_location=device, weights_only=True)
        with zipfile.ZipFile(file) as archive:
            is_corrupt = archive.testzip() is not None or _has_data_in_directory_entry(archive)
    except Exception as error:  # a file of another format raises many exception types
        if class_match := UNSUPPORTED_CLASS_PATTERN.search(str(error)):
            raise InputError(
                f"{path} is not a checkpoint of vadbench: it holds a pickled {class_match[1]}, and loading that could "
                "execute code. Keep such objects out of it, as with `self.save_hyperparameters(ignore=[...])`"
            ) from error
        raise _create_unreadable_error(path) from error
    if is_corrupt:
        raise InputError(f"{path} is damaged: its contents do not match their checksums")
    return checkpoint


def _has_data_in_directory_entry(archive: zipfile.ZipFile) -> bool:
    """No checksum covers the directory attribute, and torch fills such an entry's tensor from uninitialized memory."""
    return any(entry.file_size and entry.external_attr & stat.FILE_ATTRIBUTE_DIRECTORY for entry in archive.infolist())


def _create_unreadable_error(path: Path) -> InputError:
    return InputError(f"{path} is not a checkpoint of vadbench, or is damaged")
