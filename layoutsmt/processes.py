"""Worker processes, which leave Ctrl-C to their parent and never outlive it."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

# A CUDA context does not survive a fork.
CONTEXT = multiprocessing.get_context("spawn")


def cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


@contextmanager
def starting_workers() -> Iterator[None]:
    """Blocks SIGINT. A child inherits that, so Ctrl-C cannot reach it before `become_worker`."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def become_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """A run that is killed must not leave a solver on a core, or a hung kernel on the GPU."""
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(0)


def map_in_order(function: Callable[[T], R], items: Sequence[T], jobs: int) -> list[R]:
    """Maps in up to `jobs` worker processes, and kills them on an error or on Ctrl-C."""
    others = set(multiprocessing.active_children())
    with ProcessPoolExecutor(min(jobs, len(items)), CONTEXT, become_worker) as pool:
        try:
            with starting_workers():
                futures = [pool.submit(function, item) for item in items]
            return [future.result() for future in futures]
        except BaseException:
            # The pool would wait for the work in hand.
            for worker in set(multiprocessing.active_children()) - others:
                worker.kill()
            raise
