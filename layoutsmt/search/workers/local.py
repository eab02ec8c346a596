"""Workers that are processes of this machine."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any

from layoutsmt.search.workers.worker import HangError, LostError, T, Worker

# A CUDA context does not survive a fork.
_CONTEXT = multiprocessing.get_context("spawn")


class ProcessWorker(Worker):
    def __init__(self) -> None:
        super().__init__()
        self._lock = threading.Lock()
        self._running: tuple[BaseProcess, Connection] | None = None

    def reset(self) -> None:
        with self._lock:
            if self._running:
                process, _ = self._running
                process.kill()
                process.join()
            self._running = None

    def _call(self, function: Callable[..., T], args: Sequence[Any], deadline_s: float | None) -> T:
        connection = self._connection()
        try:
            connection.send((function, args))
            if not connection.poll(deadline_s):
                raise HangError
            value: T
            value, error = connection.recv()
        except (EOFError, OSError):
            raise LostError from None
        if error:
            raise error
        return value

    def _connection(self) -> Connection:
        with self._lock:
            if self._is_closed:
                raise LostError
            if not self._running:
                ours, theirs = _CONTEXT.Pipe()
                process = _CONTEXT.Process(target=_serve, args=(theirs,), daemon=True)
                # The child inherits the mask, so Ctrl-C reaches only the search, which ends it.
                mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
                with theirs:
                    process.start()
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)
                self._running = process, ours
            return self._running[1]


def _serve(connection: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    try:
        while True:
            function, args = connection.recv()
            connection.send(_outcome(function, args))
    except (EOFError, OSError):
        os._exit(0)


def _outcome(function: Callable[..., T], args: Sequence[Any]) -> tuple[T | None, Exception | None]:
    try:
        return function(*args), None
    except Exception as error:
        return None, error


def _end_with_parent() -> None:
    """A search that is killed must not leave a hung kernel on the GPU."""
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(0)
