"""What a search asks of the places where its work runs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from queue import LifoQueue
from typing import Any, TypeVar

T = TypeVar("T")


class HangError(Exception):
    """The call outlasted its deadline, and its process has been ended."""


class LostError(Exception):
    """The process ended during the call. That may or may not be the call's fault."""


class ClosedError(Exception):
    """The search is being stopped, so nothing may be concluded about the call."""


class Worker(ABC):
    """Runs one call at a time. Its process starts when it is needed, and again after `reset`."""

    def __init__(self) -> None:
        self._is_closed = False

    def run(self, function: Callable[..., T], *args: Any, deadline_s: float | None = None) -> T:
        """What the function raises is raised here."""
        try:
            if self._is_closed:
                raise LostError
            return self._call(function, args, deadline_s)
        except (HangError, LostError):
            self.reset()
            if self._is_closed:
                raise ClosedError from None
            raise

    def close(self) -> None:
        """May be called from another thread, and then ends the call that is running."""
        self._is_closed = True
        self.reset()

    @abstractmethod
    def reset(self) -> None:
        """Ends its process, if it has one."""

    @abstractmethod
    def _call(self, function: Callable[..., T], args: Sequence[Any], deadline_s: float | None) -> T:
        pass


class InlineWorker(Worker):
    """This process, which has no deadline."""

    def reset(self) -> None:
        """It has no process of its own."""

    def _call(self, function: Callable[..., T], args: Sequence[Any], deadline_s: float | None) -> T:
        return function(*args)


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

    def attempt(self, work: Callable[[Worker], T], attempts: int = 3) -> T:
        """Work whose process is lost is done again, since the machine may be to blame."""
        with self.borrowed() as worker:
            for _ in range(attempts - 1):
                try:
                    return work(worker)
                except LostError:
                    continue
            return work(worker)

    def close(self) -> None:
        for worker in self._workers:
            worker.close()
