"""`Family`: all that the tuner, the command line and the benchmark know about a kind of kernel."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from inspect import Parameter, signature
from itertools import product
from typing import Any, Literal, NamedTuple

from layoutsmt.codegen.kernel import GeneratedKernel
from layoutsmt.codegen.problem import Problem
from layoutsmt.errors import LayoutError, unknown_name
from layoutsmt.families.baselines import BaselineBuilder
from layoutsmt.families.reference import Case
from layoutsmt.hardware.devices import Device
from layoutsmt.text import quote

MAX_BUCKETS = 64
REQUIRED = Parameter.empty

# The values of each search dimension. A key that is a tuple names dimensions that vary together.
Space = dict[str | tuple[str, ...], tuple[Any, ...]]


class Option(NamedTuple):
    """A keyword of a family's `problem`, which is also a workload's key and a flag of `search`.

    Its default is the keyword's. An option of the kind `buckets` takes one size or a list, each of
    which is tuned by itself. It must be the plan's `FREE_SIZE`, and the first of `Problem.shape`.
    """

    name: str
    help: str
    kind: Literal["text", "int", "float", "flag", "ints", "buckets"] = "text"
    metavar: str | None = None
    example: str = ""
    """A list of integers to show in the error, if the flag's text is not one."""


class SmokeTest(NamedTuple):
    """A small problem that `benchmark` runs first, to test the kernels on a real GPU.

    `limits` are as in a workload. `benchmark --smoke` runs only the tests that are tiny.
    """

    problem: Problem
    limits: Mapping[str, object] = {}
    is_tiny: bool = False


class SpeedupTarget(NamedTuple):
    """The speedups over the fastest baseline must reach a geometric `mean`, and one pass `best`."""

    mean: float
    best: float = 0


@dataclass(frozen=True, kw_only=True)
class Family:
    name: str
    summary: str
    """The help of `layoutsmt search NAME`."""
    problem: Callable[..., Problem]
    """Checks the values of the `options`, which it takes as keywords, and makes the problem."""
    options: Sequence[Option]
    configs: Sequence[type]
    """The dataclasses of its kernels' configs, whose fields a user can limit."""
    device_dimensions: Sequence[str] = ()
    """The config fields whose values follow from the GPU's size, and cannot be checked early."""
    candidates: Callable[[Any, Device], Iterable[GeneratedKernel]]
    """Lists the search space of a problem. The tuner prunes the configs that cannot work."""
    cycles: Callable[[Any, Device, int], float]
    """Estimates a kernel's cycles on the busiest SM, given the occupancy in blocks per SM."""
    cases: Callable[[Any], Sequence[Case]]
    """Makes the inputs and the numpy reference results that check a problem's kernels."""
    baselines: Mapping[str, BaselineBuilder]
    """By library. A search times "torch" and a benchmark all, but "numpy" only in a smoke run."""
    target: SpeedupTarget
    smoke_tests: Callable[[Device], Mapping[str, SmokeTest]]

    def default(self, option: Option) -> Any:
        """Returns the option's default value, or `REQUIRED`."""
        return signature(self.problem).parameters[option.name].default

    def problems(self, values: Mapping[str, Any]) -> tuple[Problem, ...]:
        """Makes the problem that the options' values describe, or its buckets, smallest first."""
        known = [x.name for x in self.options]
        for name in values:
            if name not in known:
                raise unknown_name("key", name, known)
        for x in self.options:
            if x.name not in values and self.default(x) is REQUIRED:
                raise LayoutError(f"the key {quote(x.name)} is missing")
        name = next((x.name for x in self.options if x.kind == "buckets"), "")
        if not isinstance(sizes := values.get(name), list | tuple):
            return (self.problem(**values),)
        if not 0 < len(sizes) <= MAX_BUCKETS:
            raise LayoutError(f"{name} has {len(sizes)} buckets; give 1 to {MAX_BUCKETS}")
        buckets = {self.problem(**{**values, name: size}) for size in sizes}
        return tuple(sorted(buckets, key=lambda x: x.shape))


def points(space: Space) -> Iterator[dict[str, Any]]:
    """Yields every combination of the space's values, whether or not it makes a valid config.

    >>> list(points({"stages": (2, 3), ("warps_m", "warps_n"): ((4, 1),)}))
    [{'stages': 2, 'warps_m': 4, 'warps_n': 1}, {'stages': 3, 'warps_m': 4, 'warps_n': 1}]
    """
    for choices in product(*space.values()):
        point: dict[str, Any] = {}
        for key, choice in zip(space, choices, strict=True):
            point.update([(key, choice)] if isinstance(key, str) else zip(key, choice, strict=True))
        yield point
