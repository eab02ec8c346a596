"""Worker processes, which leave Ctrl-C to their parent and never outlive it.

>>> with closing(ProcessWorker()) as worker:
...     worker.run(divmod, 7, 2, deadline_s=60)
(3, 1)

A worker is a new interpreter, since a CUDA context does not survive a fork. `multiprocessing` does
not start it: that would run the user's script again, and leave a resource tracker behind.
"""

import json
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from multiprocessing.connection import Connection, Pipe
from multiprocessing.spawn import prepare
from pathlib import Path
from queue import LifoQueue
from typing import Any, TypeVar

T = TypeVar("T")
# A call's result, or else the exception that it raised.
Reply = tuple[Any, Exception | None]

_START = "import sys; sys.path[:] = sys.argv[3:]; import layoutsmt.processes as p; p._serve()"
_ATTEMPTS = 3


class HangError(Exception):
    """The call outlasted its deadline, and its process has been ended."""


class LostError(Exception):
    """The process ended during the call. That may or may not be the call's fault."""


class _ClosedError(Exception):
    """The worker was closed on purpose, so nothing may be concluded about the call."""


class Worker:
    """Runs one call at a time. This base class runs it in this process, with no deadline."""

    _is_closed = False

    def run(self, function: Callable[..., T], *args: Any, deadline_s: float | None = None) -> T:
        """Returns what the function returns, or raises what it raises."""
        value: T
        try:
            if self._is_closed:
                raise LostError
            value, error = self._call(function, args, deadline_s)
        except (HangError, LostError):
            self.reset()
            if self._is_closed:
                raise _ClosedError from None
            raise
        if error:
            raise error
        return value

    def reset(self) -> None:
        """Ends the worker's process, if it has one. The next call starts another."""

    def close(self) -> None:
        """Ends the worker for good. Another thread may do so, to stop the call that is running."""
        self._is_closed = True
        self.reset()

    def _call(self, function: Callable[..., T], args: Any, deadline_s: float | None) -> Reply:
        return function(*args), None


class ProcessWorker(Worker):
    """Runs calls in a child process, which starts with `multiprocessing.spawn.prepare(setup)`."""

    def __init__(self, setup: Mapping[str, object] | None = None) -> None:
        self._setup, self._lock = json.dumps(setup or {}), threading.Lock()
        self._running: tuple[subprocess.Popen[bytes], Connection] | None = None

    def reset(self) -> None:
        with self._lock:
            if self._running:
                with self._running[0] as process:
                    process.kill()
            self._running = None

    def _call(self, function: Callable[..., T], args: Any, deadline_s: float | None) -> Reply:
        with self._lock:
            if self._is_closed:
                raise LostError
            _, connection = self._running = self._running or self._start()
        try:
            connection.send((function, args))
            if not connection.poll(deadline_s):
                raise HangError
            received: Reply = connection.recv()
        except (EOFError, OSError):
            raise LostError("a worker process died") from None
        return received

    def _start(self) -> tuple[subprocess.Popen[bytes], Connection]:
        ours, theirs = Pipe()
        # The last folder serves if layoutsmt was found by a relative path, before a chdir.
        args = theirs.fileno(), self._setup, *sys.path, Path(__file__).parents[1]
        with theirs:
            # A terminal sends Ctrl-C to one process group, so the worker gets another.
            process = subprocess.Popen(
                [sys.executable, "-c", _START, *map(str, args)],
                stdin=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                process_group=0,
            )
        return process, ours


class Pool:
    """Workers that can each do the same work, for threads to borrow."""

    def __init__(self, workers: Sequence[Worker]) -> None:
        self._workers = workers
        # The last one used is warm, and one that is never needed is never started.
        self._idle: LifoQueue[Worker] = LifoQueue()
        for worker in workers:
            self._idle.put(worker)

    def __len__(self) -> int:
        return len(self._workers)

    @contextmanager
    def borrowed(self) -> Iterator[Worker]:
        worker = self._idle.get()
        try:
            yield worker
        finally:
            self._idle.put(worker)

    def attempt(self, work: Callable[[Worker], T]) -> T:
        """Does the work, and again if its process is lost, since the machine may be to blame."""
        with self.borrowed() as worker:
            for _ in range(_ATTEMPTS - 1):
                with suppress(LostError):
                    return work(worker)
            return work(worker)

    def close(self) -> None:
        for worker in self._workers:
            worker.close()


def cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def map_in_order(function: Callable[[Any], T], items: Sequence[object], jobs: int) -> list[T]:
    """Maps in up to `jobs` worker processes, and kills them on an error or on Ctrl-C.

    The main script may define the function, so the workers import it, and it needs a main guard.
    """
    main, setup = sys.modules["__main__"], {}
    if spec := getattr(main, "__spec__", None):
        setup["init_main_from_name"] = spec.name
    elif os.path.isfile(script := getattr(main, "__file__", "")):
        setup["init_main_from_path"] = script
    pool = Pool([ProcessWorker(setup) for _ in range(jobs)])
    with ThreadPoolExecutor(jobs) as threads, closing(pool):
        return list(threads.map(lambda item: pool.attempt(lambda x: x.run(function, item)), items))


def reply(function: Callable[..., object], args: Sequence[object]) -> Reply:
    try:
        return function(*args), None
    except Exception as error:
        return None, error


def _serve() -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    connection = Connection(int(sys.argv[1]))
    prepare(json.loads(sys.argv[2]))
    with suppress(EOFError, OSError):
        while True:
            connection.send(reply(*connection.recv()))
    os._exit(0)


def _end_with_parent() -> None:
    """A run that is killed must not leave a solver on a core, or a hung kernel on the GPU."""
    os.read(0, 1)  # The parent never writes, so this returns when its end of the pipe closes.
    os._exit(0)
