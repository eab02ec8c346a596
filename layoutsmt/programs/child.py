"""The program's processes, which reach us by a socket, and of which none outlives the run."""

import ctypes
import os
import selectors
import signal
import socket
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from types import FrameType
from typing import Literal, NamedTuple

from layoutsmt.errors import LayoutError

# In the program's environment, the path of the socket.
SOCKET_VARIABLE = "LAYOUTSMT_SOCKET"
_STOPPING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_PR_SET_CHILD_SUBREAPER = 36
# Our end of its input closes however we end, even by SIGKILL.
_WATCHDOG = 'read _; kill -s KILL -- "-$0"'


class Ending(NamedTuple):
    """How a program ended. `number` is its exit code, a signal, or the seconds of its silence."""

    cause: Literal["exited", "crashed", "interrupted", "silent", "stopped"]
    number: int = 0


class StopProgram(BaseException):
    """Ends the program from our side. The simulator's handlers of errors do not catch it."""

    def __init__(self, ending: Ending) -> None:
        self.ending = ending


class Child:
    """A running program. It has an `ending` once `running` is over."""

    ending: Ending

    def __init__(self, process: subprocess.Popen[bytes], listener: socket.socket) -> None:
        self._process, self._listener = process, listener

    def requests(self, timeout_s: float | None) -> Iterator[socket.socket]:
        """Yields each connection that can be read, until the program exits.

        Each of its processes may make one. The caller closes it when it reads the end.
        """
        process, connections = self._process, list[socket.socket]()
        with ExitStack() as stack:
            stack.callback(os.close, exit_fd := os.pidfd_open(process.pid))
            while True:
                connections = [x for x in connections if x.fileno() >= 0]
                ready = _readable([self._listener, *connections, exit_fd], timeout_s)
                if not ready:
                    raise StopProgram(Ending("silent", round(timeout_s or 0)))
                if ready == [exit_fd]:
                    code = process.wait()
                    self.ending = Ending("exited", code) if code >= 0 else Ending("crashed", -code)
                    return
                if self._listener in ready:
                    connections.append(stack.enter_context(self._listener.accept()[0]))
                yield from [x for x in connections if x in ready]


def _readable(
    sources: Sequence[socket.socket | int], timeout_s: float | None
) -> list[socket.socket | int]:
    with selectors.PollSelector() as selector:
        for source in sources:
            selector.register(source, selectors.EVENT_READ, source)
        return [key.data for key, _ in selector.select(timeout_s)]


@contextmanager
def running(
    command: Sequence[str], environment: Mapping[str, str], stdout_fd: int | None = None
) -> Iterator[Child]:
    """Starts a program. A signal to us, or `StopProgram`, leaves the block and ends the program."""
    with ExitStack() as stack:
        # A socket's path has at most 107 bytes, which TMPDIR alone may exceed.
        path = Path(stack.enter_context(TemporaryDirectory(prefix="layoutsmt-", dir="/tmp")), "gpu")
        listener = stack.enter_context(closing(socket.socket(socket.AF_UNIX)))
        listener.bind(str(path))
        listener.listen()
        stack.enter_context(_leaving_no_process())
        try:
            process = subprocess.Popen(
                command,
                env={**os.environ, **environment, SOCKET_VARIABLE: str(path)},
                stdout=stdout_fd,
                start_new_session=True,
            )
        except OSError as error:
            raise LayoutError(f"cannot run {command[0]}: {error.strerror}") from None
        stack.callback(process.wait)
        watchdog = ["/bin/sh", "-c", _WATCHDOG, str(process.pid)]
        stack.enter_context(
            subprocess.Popen(
                watchdog, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True
            )
        )
        child = Child(process, listener)
        try:
            with _stopping_on_signals():
                yield child
        except StopProgram as stop:
            child.ending = stop.ending


@contextmanager
def interruptible() -> Iterator[None]:
    """A signal to us raises `StopProgram` here, and no process started here outlives the block."""
    with _leaving_no_process(), _stopping_on_signals():
        yield


@contextmanager
def _leaving_no_process() -> Iterator[None]:
    # A process that leaves its group, and loses its parent, then becomes our child.
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    spared = _children()
    try:
        yield
    finally:
        _kill_children(spared)


@contextmanager
def _stopping_on_signals() -> Iterator[None]:
    def stop(number: int, frame: FrameType | None) -> None:
        raise StopProgram(Ending("interrupted", number))

    heeded = (number for number in _STOPPING if signal.getsignal(number) != signal.SIG_IGN)
    earlier = {number: signal.signal(number, stop) for number in heeded}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def _children() -> set[int]:
    found, own = set(), str(os.getpid()).encode()
    for status in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            if status.read_bytes().rpartition(b")")[2].split()[1:2] == [own]:
                found.add(int(status.parent.name))
    return found


def _kill_children(spared: set[int]) -> None:
    """The children of each that is killed become ours, so this goes on until there are none."""
    while children := _children() - spared:
        for pid in children:
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)
