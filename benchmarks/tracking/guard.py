"""Isolation from W&B: an exception or a hang in one of its calls becomes a warning."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any

import torch

CALL_TIMEOUT_SECONDS = 180  # longer than W&B's own timeouts for the login and for `wandb.init`
NESTED_ATTRIBUTES = ("config", "summary")  # the attributes of a `wandb.Run` whose methods also reach the service
logger = logging.getLogger("vadbench")


class CallGuard:
    """Calls W&B with a timeout, and logs a warning for the first failure. After a timeout it skips every call.

    Args:
        description: What is being exported, for the warning.
    """

    def __init__(self, description: str) -> None:
        self._description = description
        # Pickling for a DDP process moves a tensor to shared memory, so the launcher sees the failures of rank 0.
        self._failure_count = torch.zeros((), dtype=torch.int64)
        self.has_timed_out = False

    @property
    def failure_count(self) -> int:
        """The number of calls that raised an exception, timed out or were skipped."""
        return int(self._failure_count)

    def call[Result](self, function: Callable[[], Result], upload_seconds: float = 0) -> Result | None:
        """Return the result of `function`, or None if it fails. `upload_seconds` extends the timeout."""
        try:
            return self._call_with_timeout(function, CALL_TIMEOUT_SECONDS + upload_seconds)
        except Exception as error:
            if not self.failure_count:
                logger.warning(
                    "Cannot export %s to W&B (%s). Results are kept on disk; repeat the command to export them",
                    self._description,
                    str(error) or type(error).__name__,
                    exc_info=logger.isEnabledFor(logging.DEBUG),
                )
            self._failure_count += 1
            return None

    def _call_with_timeout[Result](self, function: Callable[[], Result], timeout_seconds: float) -> Result:
        if self.has_timed_out:
            raise TimeoutError("an earlier call has not returned")
        future = Future[Result]()

        def resolve_future() -> None:
            try:
                future.set_result(function())
            except Exception as error:
                future.set_exception(error)
            except SystemExit as error:  # `wandb.teardown` exits if the service process has crashed
                future.set_exception(RuntimeError(f"its service exited with code {error.code}"))

        # The interpreter would wait at its exit for a blocked thread of a ThreadPoolExecutor.
        threading.Thread(target=resolve_future, daemon=True).start()
        if wait([future], timeout_seconds).not_done:
            self.has_timed_out = True
            raise TimeoutError(f"no response within {timeout_seconds:g} seconds")
        return future.result()


class GuardedProxy:
    """Forwards the use of a `wandb.Run`, or of one of its members, through a `CallGuard`.

    Args:
        target: The object to forward to. With None, every operation is accepted and has no effect.
        guard: Makes the calls.
    """

    _target: Any
    _guard: CallGuard

    def __init__(self, target: Any, guard: CallGuard) -> None:
        vars(self).update(_target=target, _guard=guard)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # pickle looks up special methods before it restores `_target`
            raise AttributeError(name)
        if self._target is None:
            return self
        if name not in dir(self._target):  # as when a module tests for another logger's API with `hasattr`
            return getattr(self._target, name)
        values = self._guard.call(lambda: [getattr(self._target, name)])
        if values is None:
            return GuardedProxy(None, self._guard)
        (value,) = values
        return GuardedProxy(value, self._guard) if name in NESTED_ATTRIBUTES or callable(value) else value

    def __setattr__(self, name: str, value: Any) -> None:
        self._forward(lambda: setattr(self._target, name, value))

    def __getitem__(self, key: str) -> Any:
        return self._forward(lambda: self._target[key])

    def __setitem__(self, key: str, value: Any) -> None:
        self._forward(lambda: self._target.__setitem__(key, value))

    def __contains__(self, key: str) -> bool:
        return bool(self._forward(lambda: key in self._target))

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self._forward(lambda: self._target(*arguments, **options))

    def _forward(self, function: Callable[[], Any]) -> Any:
        return None if self._target is None else self._guard.call(function)
