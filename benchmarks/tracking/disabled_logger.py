"""A substitute for `WandbLogger` that sends nothing and does not import `wandb`."""

from pathlib import Path
from typing import Any

from pytorch_lightning.loggers.logger import DummyLogger

from vadbench.benchmarks.tracking.guard import CallGuard, GuardedProxy


class DisabledWandbLogger(DummyLogger):
    """Accepts and discards a module's calls to the interface of `WandbLogger` and of its run.

    Args:
        directory: Where a module may write its own files.
    """

    def __init__(self, directory: Path) -> None:
        super().__init__()
        self._directory = directory

    @property
    def experiment(self) -> Any:
        return GuardedProxy(None, CallGuard("the run"))

    @property
    def save_dir(self) -> str:
        return str(self._directory)

    @property
    def log_dir(self) -> str:
        return str(self._directory)
