"""Workers that are processes of this machine."""

import os
import threading
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any

from layoutsmt.autotune.workers.base import HangError, LostError, T, Worker
from layoutsmt.processes import CONTEXT, become_worker, starting_workers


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
                ours, theirs = CONTEXT.Pipe()
                process = CONTEXT.Process(target=_serve, args=(theirs,), daemon=True)
                with theirs, starting_workers():
                    process.start()
                self._running = process, ours
            return self._running[1]


def _serve(connection: Connection) -> None:
    become_worker()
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
