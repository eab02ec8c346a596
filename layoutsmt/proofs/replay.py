"""Traces the launches that the solver picks, and keeps what they find under each claim."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from layoutsmt.claims.inquiry import assignments
from layoutsmt.ir.kernel import Described, Generated, KernelRun, Labelled, Mapped, PointerTo, Struct
from layoutsmt.ir.spec import Spec
from layoutsmt.lift.kernel import Elements
from layoutsmt.lift.launch import Sizes
from layoutsmt.lift.walk import Lifted
from layoutsmt.numpy_types import numpy_dtype
from layoutsmt.poly.terms import Function, Poly
from layoutsmt.report.records import Result
from layoutsmt.solver.polynomial import Solution
from layoutsmt.tracing.command import trace_command
from layoutsmt.tracing.launch import Finished
from layoutsmt.tracing.verdicts import judge

# Launches are as small as they can be, so one that runs for longer is probably endless.
_MAX_STEPS = 2_000_000
_FEW_BLOCKS = 4
_CLAIMS = {
    "out-of-bounds": "in-bounds",
    "misaligned": "aligned",
    "overflow": "no-overflow",
    **dict.fromkeys(("race", "in-flight", "input-changed"), "race-free"),
}


@dataclass(frozen=True, slots=True)
class Launch:
    """A launch that was traced. `blocks` are the coordinates of those that ran, or None for all."""

    solution: Solution
    params: Mapping[str, int]
    blocks: tuple[tuple[int, ...], ...] | None
    command: str
    results: tuple[Result, ...]
    finished: Finished | None = field(repr=False)

    @property
    def title(self) -> str:
        return assignments(self.params) or "the launch"


class Replayer:
    """`findings` has the refuted and the unknown results of all launches so far, by claim.

    `widths` has the width in bytes of each line of PTX that ptxas merged or narrowed.
    """

    def __init__(self, file: str, spec: Spec, run: KernelRun, folder: Path, sizes: Sizes) -> None:
        self._file, self._spec, self._run, self._folder, self._sizes = (
            file,
            spec,
            run,
            folder,
            sizes,
        )
        self.lifted: Lifted | None = None
        self.launches: dict[str, Launch] = {}
        self.findings: dict[str, list[Result]] = defaultdict(list)
        self.widths: dict[int, int] = {}

    def trace(
        self,
        solution: Solution,
        blocks: Iterable[Sequence[Poly]] = (),
        *,
        is_spread: bool = False,
        seed: int = 0,
    ) -> Launch:
        """Runs these blocks. If it `is_spread`, the first and the last run too, or all of a few."""
        entries = self._entries(solution)
        args = tuple(_with_entries(x, entries) for x in self._run.args)
        variables = {name: _with_entries(x, entries) for name, x in self._run.variables.items()}
        run = replace(self._run, args=args, variables=variables).at(
            lambda x: solution(self._sizes(x))
        )
        grid = [int(x) for x in (*run.grid, 1, 1)[:3]]
        chosen: set[tuple[int, ...]] | None = {tuple(map(solution, x)) for x in blocks}
        assert chosen is not None
        if is_spread:
            chosen |= {(0, 0, 0), tuple(x - 1 for x in grid)}
        numbers = frozenset(x + grid[0] * (y + grid[1] * z) for x, y, z in chosen)
        if len(numbers) == math.prod(grid) or (is_spread and math.prod(grid) <= _FEW_BLOCKS):
            chosen = None
        run = replace(run, only_blocks=chosen and numbers, seed=run.seed + seed)
        launch = self._traced(solution, run, chosen and tuple(sorted(chosen)))
        if any("left out" in x.message for x in launch.results if x.verdict == "unknown"):
            launch = self._traced(solution, replace(run, only_blocks=None), None)
        self._keep(launch)
        return launch

    def _traced(
        self, solution: Solution, run: KernelRun, blocks: tuple[tuple[int, ...], ...] | None
    ) -> Launch:
        command = trace_command(run, self._spec.setting.arch, self._folder)
        if command in self.launches:
            return self.launches[command]
        limited = replace(run, max_steps=run.max_steps or _MAX_STEPS)
        results, finished = judge(self._file, self._spec, limited, self._folder)
        params = {x.name: solution(value) for x, value in self._sizes.values.items()}
        return Launch(solution, params, blocks, command, tuple(results), finished)

    def _keep(self, launch: Launch) -> None:
        if launch.command in self.launches or not launch.finished:
            return
        self.launches[launch.command] = launch
        trace = launch.finished.trace
        self.widths |= {
            x.site.line: x.site.width_bytes for x in trace.instructions if x.site.is_resized
        }
        self.widths |= {
            y.site.line: x.width_bytes for x in trace.merges if x.is_assembled for y in x.parts
        }
        is_idle = not (trace.faults or trace.instructions or trace.bulk_copies)
        for result in (x for x in launch.results if not x.holds and not is_idle):
            claim = _CLAIMS.get(result.witness.get("kind", ""), result.claim)
            witness = {"params": dict(launch.params), "command": launch.command, **result.witness}
            message = f"with {launch.title}: {result.message}" if launch.params else result.message
            self.findings[claim].append(
                replace(result, claim=claim, witness=witness, message=message)
            )

    def _entries(self, solution: Solution) -> dict[int, dict[int, int]]:
        """Returns the elements that a solution needs, by the `id` of their array's description."""
        found: dict[int, dict[int, int]] = defaultdict(dict)
        if not self.lifted:
            return found
        arrays = self.lifted.launch.arrays.values()
        readers: list[tuple[Function, int, Generated, Poly]] = [
            (x.contents.function, 1, x.described, x.size_bytes)
            for x in arrays
            if x.described and isinstance(x.contents, Elements)
        ]
        # What is loaded from an array that the kernel writes may yet be what it began with.
        readers += (
            (function, load.size_bytes.constant, load.array.described, load.array.size_bytes)
            for load, function in self.lifted.records.staged
            if load.array.described
            and load.size_bytes == load.array.described.dtype.bits // 8
            and load.array.described.fill is None
        )
        for function, scale, described, size_bytes in readers:
            if (stored := numpy_dtype(described.dtype.name)).kind in "iu":
                for (at, *_), value in solution.tables.get(function, {}).items():
                    if 0 <= at // scale < solution(size_bytes) // stored.itemsize:
                        bits = value % (1 << 8 * stored.itemsize)
                        found[id(described)][at // scale] = bits if stored.kind == "u" else value
        return found


def _with_entries(described: Described, entries: Mapping[int, Mapping[int, int]]) -> Described:
    match described:
        case Generated(entries=own) if id(described) in entries:
            return replace(
                described, entries=tuple(sorted({**entries[id(described)], **dict(own)}.items()))
            )
        case Struct(fields):
            return Struct(tuple(_with_entries(x, entries) for x in fields))
        case Labelled(label, inner):
            return Labelled(label, _with_entries(inner, entries))
        case PointerTo(target) if not isinstance(target, str):
            return replace(described, target=_with_entries(target, entries))
        case Mapped(array):
            return replace(described, array=_with_entries(array, entries))
    return described
