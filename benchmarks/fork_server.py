"""A single-threaded process that has imported torch and Lightning, and forks a worker process on request.

Those imports take several seconds and 500 MB, which `multiprocessing`'s forkserver would spend a second time. This
server is instead forked from the command itself, after its imports and before it starts any thread.
"""

import atexit
import gc
import os
import signal
import socket
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection, Pipe
from typing import NoReturn, Self

import psutil
from threadpoolctl import threadpool_info

type WorkerMain = Callable[[Connection], object]

# It does not import the caller's `__main__`, so a script needs no `if __name__ == "__main__"` guard.
NEW_INTERPRETER_SOURCE = """
import signal, socket, sys
signal.signal(signal.SIGINT, signal.SIG_IGN)
sys.path[:] = {module_search_path!r}
import pytorch_lightning
from {worker_module} import {worker_function} as worker_main
from {server_module} import serve_fork_requests
serve_fork_requests(socket.socket(fileno={file_descriptor}), worker_main)
"""


@dataclass(frozen=True)
class ForkServer:
    """The client's handle of a server. The server exits when the client does. Linux only."""

    pid: int
    request_socket: socket.socket

    @classmethod
    def from_current_process(cls, worker_main: WorkerMain) -> Self:
        """Fork the server from this process, for which `is_single_threaded()` must be true."""
        client_socket, server_socket = socket.socketpair()
        with server_socket:
            flush_standard_streams()  # the child would write buffered text a second time
            pid = os.fork()
            if pid == 0:
                client_socket.close()
                _run_and_exit(lambda: serve_fork_requests(server_socket, worker_main))
        return cls(pid, client_socket)

    @classmethod
    def from_new_interpreter(cls, worker_main: WorkerMain) -> Self:
        """Start the server in a new interpreter. This returns at once, and workers start after its imports."""
        client_socket, server_socket = socket.socketpair()
        with server_socket:
            source = NEW_INTERPRETER_SOURCE.format(
                module_search_path=list(map(str, sys.path)),
                worker_module=worker_main.__module__,
                worker_function=worker_main.__name__,
                server_module=__name__,
                file_descriptor=server_socket.fileno(),
            )
            process = subprocess.Popen(
                [sys.executable, "-P", "-c", source], stdin=subprocess.DEVNULL, pass_fds=[server_socket.fileno()]
            )
        atexit.register(process.kill)  # a server that is still importing would keep the output pipes open
        return cls(process.pid, client_socket)

    def fork_worker(self) -> Connection:
        """Return a connection to a new process that runs `worker_main`. Raise `OSError` if the server has exited."""
        client_connection, worker_connection = Pipe()
        with worker_connection:
            socket.send_fds(self.request_socket, [b"F"], [worker_connection.fileno()])
        return client_connection


def is_single_threaded() -> bool:
    """Return True if this process can be forked safely. OpenBLAS stops its own threads before a fork."""
    if threading.active_count() > 1:
        return False
    openblas_pools = [pool for pool in threadpool_info() if pool["internal_api"] == "openblas"]
    openblas_thread_count: int = sum(pool["num_threads"] - 1 for pool in openblas_pools)
    return psutil.Process().num_threads() <= 1 + openblas_thread_count


def serve_fork_requests(request_socket: socket.socket, worker_main: WorkerMain) -> None:
    """Fork a process for each connection that arrives on `request_socket`, until the client closes the socket."""
    gc.freeze()  # garbage collection would write to, and so copy, the pages that are shared with the client
    gc.enable()
    for signal_number in signal.valid_signals():
        if callable(signal.getsignal(signal_number)):  # such as Ctrl-C, which the client handles for all processes
            signal.signal(signal_number, signal.SIG_IGN)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # the kernel then reaps the workers
    while file_descriptors := socket.recv_fds(request_socket, bufsize=1, maxfds=1)[1]:
        os.set_inheritable(file_descriptors[0], False)
        with Connection(file_descriptors[0]) as connection:
            if os.fork() == 0:
                request_socket.close()
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                _run_and_exit(lambda: worker_main(connection))


def flush_standard_streams() -> None:
    """Flush `sys.stdout` and `sys.stderr`, which `os._exit` does not do and `os.fork` would duplicate."""
    for stream in (sys.stdout, sys.stderr):
        if stream is not None:
            stream.flush()


def _run_and_exit(function: Callable[[], object]) -> NoReturn:
    """Run `function` in a forked process, which must neither return into its parent's stack nor run its `atexit`."""
    try:
        function()
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(0)
