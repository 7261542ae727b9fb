"""The `vadbench` entry point. Only the requested command's module is imported, so that startup is fast."""

import atexit
import gc
import logging
import os
import pkgutil
import sys
import traceback
from collections.abc import Callable, Sequence
from typing import NoReturn

from vadbench.benchmarks.arguments import create_parser, redact_credentials
from vadbench.errors import format_user_error

ERROR_EXIT_CODE = 1
INTERRUPT_EXIT_CODE = 130
STANDARD_ERROR_DESCRIPTOR = 2


def main(argv: Sequence[str] | None = None, on_imported: Callable[[], None] = lambda: None) -> int:
    """Run one command.

    Args:
        argv: The arguments without the program name. The default is `sys.argv[1:]`.
        on_imported: Called after the command's module is imported and before the command runs.

    Returns:
        The command's exit code, `ERROR_EXIT_CODE` after an exception, or `INTERRUPT_EXIT_CODE` after Ctrl-C.
    """
    arguments = vars(create_parser().parse_args(argv))
    function_path = arguments.pop("command")
    is_debug = arguments.pop("debug", False)
    logger = logging.getLogger("vadbench")
    handler = logging.StreamHandler()
    logger.setLevel(logging.DEBUG if is_debug else logging.INFO)
    logger.addHandler(handler)
    try:
        run_command = pkgutil.resolve_name(f"vadbench.benchmarks.commands.{function_path}")
        on_imported()
        exit_code = run_command(**arguments)
        return 0 if exit_code is None else exit_code
    except Exception as error:
        message = format_user_error(error)
        if message is None or is_debug:
            print(redact_credentials(traceback.format_exc()), end="", file=sys.stderr)
        if message is not None:
            print(f"vadbench: {redact_credentials(message)}", file=sys.stderr)
        return ERROR_EXIT_CODE
    except KeyboardInterrupt:
        return INTERRUPT_EXIT_CODE
    finally:
        logger.removeHandler(handler)


def run() -> NoReturn:
    """The console entry point. Objects that imports create are frozen, so garbage collection does not traverse them."""

    def freeze_imported_objects() -> None:
        gc.freeze()
        gc.enable()

    def prepare_command() -> None:
        freeze_imported_objects()
        if "torch" in sys.modules:  # only such a command scores videos
            from vadbench.benchmarks.parallel import enable_worker_processes

            enable_worker_processes()

    atexit.register(_close_standard_error)  # registered before any library's handler, so it runs after them
    gc.disable()
    exit_code = main(on_imported=prepare_command)
    freeze_imported_objects()
    sys.exit(exit_code)


def _close_standard_error() -> None:
    """Discard output during interpreter teardown, where nanobind extensions report frozen objects as leaks.

    Unfreezing the objects instead would add about a second of garbage collection to every command.
    """
    sys.stderr.flush()
    os.dup2(os.open(os.devnull, os.O_WRONLY), STANDARD_ERROR_DESCRIPTOR)
