"""What a peer is: someone else's kernel for the same problem."""

import importlib
from collections.abc import Callable, Collection
from contextlib import ExitStack
from typing import Any, NamedTuple

from layoutsmt.codegen.problems.base import Problem
from layoutsmt.cuda.memory import Array
from layoutsmt.cuda.plan import Values


class Peer(NamedTuple):
    """`launch` enqueues on the default stream. Only a yardstick has no `result` to fetch."""

    name: str
    launch: Callable[[], object]
    result: Callable[[], Array] | None


class Library(NamedTuple):
    """`peer` works on its own copies of the inputs, and leaves what it must free on the stack."""

    name: str
    families: Collection[str]
    peer: Callable[[Problem, Values, ExitStack], Peer]


class UnavailableError(Exception):
    """Why a library has no peer for a problem."""


def imported(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except (ImportError, OSError) as error:
        raise UnavailableError(f"it cannot be imported: {error}") from None
