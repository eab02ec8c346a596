"""What a search needs to know about a family of problems."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from layoutsmt.codegen.kernel import Kernel
from layoutsmt.codegen.problems.base import Problem
from layoutsmt.hardware.devices import Device
from layoutsmt.search.cases import Case


class Family(NamedTuple):
    """`cycles` estimates those of the busiest SM, given how many blocks it holds at once."""

    problem: Callable[..., Problem]
    candidates: Callable[[Any, Device], Iterable[Kernel]]
    cycles: Callable[[Any, Device, int], float]
    cases: Callable[[Any], Sequence[Case]]
    configs: tuple[type, ...]
