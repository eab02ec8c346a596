"""Traces the launches that the solver picks, and keeps what they find under each claim."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from layoutsmt.claims.inquiry import assignments
from layoutsmt.hardware.banks import BANK_BYTES
from layoutsmt.ir.kernel import Described, Generated, KernelRun, Labelled, Mapped, PointerTo, Struct
from layoutsmt.ir.spec import Spec
from layoutsmt.lift.kernel import Access, Array, Elements
from layoutsmt.lift.sizes import Sizes
from layoutsmt.lift.walk import Lifted
from layoutsmt.numpy_types import numpy_dtype
from layoutsmt.poly.terms import Function, Poly
from layoutsmt.report.records import Result
from layoutsmt.solver.polynomial import Solution
from layoutsmt.tracing.command import trace_command
from layoutsmt.tracing.launch import Finished, narrowed_widths
from layoutsmt.tracing.verdicts import judge

# Launches are as small as they can be, so one that runs for longer is probably endless.
_MAX_STEPS = 2_000_000
_FEW_BLOCKS = 4
_CLAIMS = {
    **dict.fromkeys(("out-of-bounds", "lane-quarter"), "in-bounds"),
    "misaligned": "aligned",
    "overflow": "no-overflow",
    **dict.fromkeys(("race", "in-flight", "input-changed"), "race-free"),
}

_Blocks = tuple[tuple[int, ...], ...]
# By the `id` of an array's description: the value at each flat index.
_Entries = Mapping[int, Mapping[int, int]]


@dataclass(frozen=True, slots=True)
class Launch:
    """A launch that was traced. `blocks` has the coordinates of those that ran, unless all did."""

    solution: Solution
    params: Mapping[str, int]
    blocks: _Blocks
    command: str
    results: tuple[Result, ...]
    finished: Finished | None = field(repr=False)

    @property
    def title(self) -> str:
        return assignments(self.params) or "the launch"

    @property
    def ending(self) -> str | None:
        """The kind of the fault that ended the run, if one did."""
        faults = self.finished.trace.faults if self.finished else ()
        return next((x.kind for x in faults if x.ends_run), None)

    @property
    def is_idle(self) -> bool:
        trace = self.finished and self.finished.trace
        return bool(trace and not (trace.faults or trace.instructions or trace.bulk_copies))


class Replayer:
    """`findings` has the refuted and the unknown results of all launches so far, by claim.

    `widths` has the width in bytes of each line of PTX that ptxas merged or narrowed.
    """

    def __init__(self, file: str, spec: Spec, run: KernelRun, folder: Path, sizes: Sizes) -> None:
        self._file, self._spec, self._folder = file, spec, folder
        self._run, self._sizes = run, sizes
        self.lifted: Lifted | None = None
        self.launches: dict[str, Launch] = {}
        self.findings: dict[str, list[Result]] = defaultdict(list)
        self.widths: dict[int, int] = {}
        self.assumptions: dict[str, None] = {}

    @property
    def has_fault(self) -> bool:
        """Whether a launch did not pass, for any reason but a bank conflict."""
        found = (x for results in self.findings.values() for x in results)
        return any(not x.waived_by and x.ways is None for x in found)

    def refutation(self, claim: str) -> Result | None:
        """Returns the one with the least sizes."""
        return next((x for x in self.distinct_findings(claim) if x.outcome == "refuted"), None)

    def distinct_findings(self, claim: str) -> list[Result]:
        """Lists each place once, at the least sizes that showed it."""
        found: dict[Hashable, Result] = {}
        for x in sorted(self.findings[claim], key=lambda x: [*x.witness["params"].values()]):
            found.setdefault(
                (x.outcome, x.witness.get("kind"), x.frames or x.witness.get("line")), x
            )
        return list(found.values())

    def read_other_widths(self, accesses: Iterable[Access]) -> None:
        """Asks ptxas whether it narrows the wide loads that no launch has run."""
        finished = [x.finished for x in self.launches.values() if x.finished]
        ran = {line for x in finished for line in x.banked_lines}
        loads = (x for x in accesses if x.bank_kind == "ld" and x.size_bytes.hi > BANK_BYTES)
        others = {x.line: x.size_bytes.hi for x in loads if x.line not in ran}
        sass = finished[0].sass_widths() if others else {}
        for line, own_bytes in others.items():
            if narrow := narrowed_widths(sass.get((line, "ld"), ()), own_bytes):
                self.widths[line] = narrow[0]

    def trace(
        self,
        solution: Solution,
        blocks: Iterable[Sequence[Poly]] = (),
        *,
        is_spread: bool = False,
        seed: int = 0,
    ) -> Launch:
        """Runs these blocks. If it `is_spread`, the first and the last run too, or all of a few."""
        entries, run = self._entries(solution), self._run
        args = tuple(_with_entries(x, entries) for x in run.args)
        variables = {name: _with_entries(x, entries) for name, x in run.variables.items()}
        run = replace(run, args=args, variables=variables, seed=run.seed + seed)
        run = run.at(lambda x: solution(self._sizes(x)))
        grid = [solution(self._sizes(x)) for x in (*run.grid, 1, 1)[:3]]
        chosen = {tuple(map(solution, x)) for x in blocks}
        chosen |= {(0, 0, 0), tuple(x - 1 for x in grid)} if is_spread else set()
        is_whole = math.prod(grid) <= (_FEW_BLOCKS if is_spread else len(chosen))
        launch = self._traced(solution, run, () if is_whole else tuple(sorted(chosen)), grid)
        if any("left out" in x.message for x in launch.results if x.verdict == "unknown"):
            launch = self._traced(solution, run, (), grid)
        if launch.command not in self.launches:
            self.launches[launch.command] = launch
            self._keep_findings(launch)
        return launch

    def _traced(
        self, solution: Solution, run: KernelRun, blocks: _Blocks, grid: list[int]
    ) -> Launch:
        numbers = frozenset(x + grid[0] * (y + grid[1] * z) for x, y, z in blocks)
        run = replace(run, only_blocks=numbers or None)
        if (command := trace_command(run, self._spec.setting.arch, self._folder)) in self.launches:
            return self.launches[command]
        run = replace(run, max_steps=run.max_steps or _MAX_STEPS)
        earlier = next((x.finished for x in self.launches.values()), None)
        results, finished = judge(self._file, self._spec, run, self._folder, earlier=earlier)
        return Launch(solution, self._sizes.at(solution), blocks, command, tuple(results), finished)

    def _keep_findings(self, launch: Launch) -> None:
        if launch.finished:
            trace = launch.finished.trace
            resized = (x.site for x in trace.instructions if x.site.is_resized)
            merges = (x for x in trace.merges if x.is_assembled)
            self.widths |= {site.line: site.width_bytes for site in resized}
            self.widths |= {part.site.line: x.width_bytes for x in merges for part in x.parts}
            unassembled = [f"the PTX's widths, since {trace.unassembled}"] * bool(trace.unassembled)
            self.assumptions |= dict.fromkeys((*unassembled, *trace.assumptions))
        for x in (x for x in launch.results if not (x.holds or launch.is_idle)):
            claim = _CLAIMS.get(x.witness.get("kind", ""), x.claim)
            witness = {"params": dict(launch.params), "command": launch.command, **x.witness}
            message = f"with {launch.title}: {x.message}" if launch.params else x.message
            self.findings[claim].append(replace(x, claim=claim, witness=witness, message=message))

    def _entries(self, solution: Solution) -> _Entries:
        found: dict[int, dict[int, int]] = defaultdict(dict)
        for array, function, step in self._readers():
            assert array.described
            stored = numpy_dtype(array.described.dtype.name)
            for (at, *_), value in solution.tables.get(function, {}).items():
                if 0 <= at // step < solution(array.size_bytes) // stored.itemsize:
                    unsigned = value % (1 << 8 * stored.itemsize)
                    found[id(array.described)][at // step] = (
                        unsigned if stored.kind == "u" else value
                    )
        return found

    def _readers(self) -> Iterator[tuple[Array, Function, int]]:
        """Yields the functions that give integer elements, and their first arg's step for each."""
        for array in self.lifted.launch.arrays.by_origin.values() if self.lifted else ():
            if array.is_of_integers and isinstance(array.contents, Elements):
                yield array, array.contents.function, 1
        # What is loaded from an array that the kernel writes may yet be what it began with.
        for load, function in self.lifted.records.staged if self.lifted else ():
            array, size_bytes = load.array, load.size_bytes.constant
            is_free = array.described and array.described.fill is None and array.is_of_integers
            if is_free and isinstance(array.contents, Elements):
                yield from [(array, function, size_bytes)] * (
                    array.contents.element_bytes == size_bytes
                )


def _with_entries(described: Described, entries: _Entries) -> Described:
    match described:
        case Generated(entries=own) if id(described) in entries:
            merged = {**dict(own), **entries[id(described)]}
            return replace(described, entries=tuple(sorted(merged.items())))
        case Struct(fields):
            return Struct(tuple(_with_entries(x, entries) for x in fields))
        case Labelled(label, inner):
            return Labelled(label, _with_entries(inner, entries))
        case PointerTo(target) if not isinstance(target, str):
            return replace(described, target=_with_entries(target, entries))
        case Mapped(array):
            return replace(described, array=_with_entries(array, entries))
    return described
