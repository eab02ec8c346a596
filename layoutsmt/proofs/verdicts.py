"""Gives each claim of a kernel its verdict.

A claim is `proved` if nothing is suspect, and `refuted` only if a trace shows the fault. A suspect
that no trace confirms makes it `unknown`. What rests on traces alone is `passed`.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from layoutsmt.claims.inquiry import assignments
from layoutsmt.errors import FileError, KeyedError
from layoutsmt.ir.finding import Verdict
from layoutsmt.ir.kernel import KernelRun
from layoutsmt.ir.spec import Spec
from layoutsmt.lift.kernel import Site, UnliftableError
from layoutsmt.lift.launch import Sizes, SymbolicLaunch, launch_limits
from layoutsmt.lift.walk import lift
from layoutsmt.poly.terms import Kind, Poly, atoms_below
from layoutsmt.proofs import addresses
from layoutsmt.proofs.banks import BankProver
from layoutsmt.proofs.coverage import explore, unreached_lines
from layoutsmt.proofs.races import RaceProver
from layoutsmt.proofs.replay import Launch, Replayer
from layoutsmt.proofs.staging import trust_stores
from layoutsmt.proofs.suspects import Suspect
from layoutsmt.proofs.witness import smallest_launch
from layoutsmt.ptx.debug_info import own_frames
from layoutsmt.report.records import Diagnostic, Report, Result
from layoutsmt.solver.decide import Deadline, UndecidedError
from layoutsmt.solver.polynomial import THOROUGH, PolynomialSolver

# A claim is given up once this many suspects could be neither ruled out nor replayed.
_MAX_DOUBTS = 3
_MAX_LISTED = 8
_ARRAYS = "arrays that start at multiples of 256 bytes and do not overlap"
_WRITTEN_FIRST = "an index that is loaded from shared or local memory was stored there first"
_PROVED = {
    "in-bounds": "each access stays in its own array",
    "aligned": "each address is a multiple of its access's size",
    "no-overflow": "no offset wraps on its way into a global address",
    "conflict-free": "no shared access has a bank conflict",
    "max-ways": "no shared access has a conflict of more ways than the limit",
    "race-free": "no two unordered accesses share a byte that one of them writes",
}


def prove(file: str, spec: Spec, run: KernelRun, folder: Path) -> Report:
    """Paths start at `folder`. Bad input is a `KeyedError`, or a `FileError` if it has a line."""
    try:
        return _Proof(file, spec, run, folder).report()
    except KeyedError as error:
        line = spec.lines.get(run.label)
        raise (FileError(str(error), line) if line else error) from None


class _Proof:
    def __init__(self, file: str, spec: Spec, run: KernelRun, folder: Path) -> None:
        self._run, self._folder, self._setting = run, folder, spec.setting
        self._sizes, self._solver = Sizes(spec.setting), PolynomialSolver()
        self._replayer = Replayer(file, spec, run, folder, self._sizes)
        self._given = list(self._sizes.given)
        self._unchecked: list[Diagnostic] = []
        self._banks = "max-ways" if run.max_ways > 1 else "conflict-free"
        place = {"file": file, "subject": run.label, "line": spec.lines.get(run.label)}
        self._blank = Result(
            "", "unknown", "smt", "", params=spec.sweep or None, assumptions=(), **place
        )
        self._is_staged = False

    def report(self) -> Report:
        self._require_launches(launch_limits(self._run, self._sizes))
        smallest = self._solver.smallest(self._given, self._sizes.symbols)
        if smallest is None:
            raise KeyedError(
                ("kernel", self._run.name), "no sizes were found for which there is a launch"
            )
        sample = self._replayer.trace(smallest, is_spread=True)
        if sample.finished is None:
            return Report(sample.results)
        launch = SymbolicLaunch(self._run, self._sizes, sample.finished, self._folder)
        self._require_launches(launch.limits)
        try:
            self._restart_clock()
            self._lifted = self._replayer.lifted = lift(launch, self._given, self._solver)
            self._accesses = list(map(self._lifted.settled, self._lifted.records.accesses))
            decided = list(self._decided())
        except (UnliftableError, UndecidedError) as error:
            where = (
                f"{launch.kernel.locations.place(error.line)}: "
                if isinstance(error, UnliftableError)
                else ""
            )
            claims = "in-bounds", "aligned", "no-overflow", self._banks, "race-free", "fault-free"
            decided = [
                self._result(x, "unknown", f"the kernel was not lifted: {where}{error}")
                for x in claims
            ]
        results = [x for result in decided for x in self._with_findings(result)]
        assumptions = tuple(self._assumptions(sample))
        waivers = tuple(
            dict.fromkeys(y for x in self._replayer.launches.values() for y in x.results[0].waivers)
        )
        return Report(
            tuple(replace(x, assumptions=assumptions, waivers=waivers) for x in results),
            (),
            tuple(self._unchecked),
        )

    def _require_launches(self, limits: Iterable[tuple[Poly, str]]) -> None:
        """Leaves out the sizes for which there is no launch, and says so."""
        for limit, cause in limits:
            if self._solver.rules_out(self._given, 1 - limit, THOROUGH):
                continue
            if self._solver.rules_out(self._given, limit, THOROUGH):
                raise KeyedError(("kernel", self._run.name), f"for all sizes, {cause}")
            example = self._solver.smallest([*self._given, 1 - limit], self._sizes.symbols)
            values = {x.name: example(p) for x, p in self._sizes.values.items()} if example else {}
            message = (
                f"{self._run.label} at sizes for which {cause}"
                + f", such as {assignments(values)}" * bool(values)
            )
            self._unchecked.append(Diagnostic(self._blank.file, message, self._blank.line))
            self._given.append(limit)

    def _decided(self) -> Iterator[Result]:
        accesses, solver = self._accesses, self._solver
        bounds = self._decide("in-bounds", lambda: addresses.out_of_bounds(accesses, solver))
        aligned = self._decide("aligned", lambda: addresses.misaligned(accesses, solver))
        overflow = self._decide("no-overflow", lambda: addresses.overflowing(accesses, solver))
        races = RaceProver(self._lifted, accesses, solver)
        race = self._decide("race-free", races.races)
        faults = self._explored()
        banks = BankProver(self._lifted.launch, solver, self._run.max_ways, self._replayer.widths)
        conflict = self._decide(self._banks, lambda: banks.conflicts(accesses))
        conflict = replace(conflict, limit=self._run.max_ways if self._run.max_ways > 1 else None)
        is_traced = races.is_partial or (self._lifted.has_other_order and race.verdict == "unknown")
        if is_traced and not self._lifted.records.gaps:
            cause = "mbarriers, flags or named barriers give some of the order, which is not proved"
            race = replace(
                faults,
                claim="race-free",
                message=f"no race was traced; {cause}" if faults.holds else faults.message,
            )
        results = [bounds, aligned, overflow, conflict, race]
        if self._is_staged and not (faults.holds and not self._replayer.findings["fault-free"]):
            results = [
                _doubted(x, f"it assumes that {_WRITTEN_FIRST}, and fault-free did not pass")
                for x in results
            ]
        if bounds.verdict != "proved" or self._replayer.findings["in-bounds"]:
            # A stray access may touch any array, and a stray load may give any index.
            results[1:] = (
                _doubted(x, "it needs in-bounds") if x is race or self._reads_data() else x
                for x in results[1:]
            )
        yield from results
        yield faults

    def _reads_data(self) -> bool:
        parts = (y for x in self._accesses for y in (x.offset, *x.guard))
        return any(x.kind is Kind.CALL for x in atoms_below(parts)) or any(
            x.array.origin is None and x.array.space == "global" for x in self._accesses
        )

    def _decide(self, claim: str, suspects: Callable[[], Iterator[Suspect]]) -> Result:
        self._restart_clock()
        self._solver.proofs = [] if self._setting.keeps_obligations else None
        try:
            doubt = self._first_doubt(claim, suspects())
            if doubt and not self._is_staged and trust_stores(self._lifted, self._accesses):
                self._is_staged = True
                self._solver.forget()
                doubt = self._first_doubt(claim, suspects())
        except UndecidedError as error:
            doubt = str(error)
        gaps = (x for x in self._lifted.records.gaps if not self._is_unreachable(x[0]))
        if gap := next(gaps, None):
            return self._result(claim, "unknown", f"{self._place(gap[0])}: {gap[1]}", gap[0])
        if doubt:
            return self._result(claim, "unknown", doubt)
        return replace(
            self._result(claim, "proved", _PROVED[claim]),
            obligations=tuple(self._solver.proofs or ()),
        )

    def _first_doubt(self, claim: str, suspects: Iterator[Suspect]) -> str | None:
        """Replays suspects until one is confirmed, and describes the first that is not."""
        doubts: list[str] = []
        for suspect in suspects:
            if self._is_refuted(claim) or len(doubts) >= _MAX_DOUBTS:
                return doubts[0] if doubts else None
            if not self._is_waived(claim, suspect) and (doubt := self._replayed(claim, suspect)):
                doubts.append(doubt)
        return doubts[0] if doubts else None

    def _replayed(self, claim: str, suspect: Suspect) -> str | None:
        place = self._place(suspect.site) + (
            f" with {self._place(suspect.other)}" if suspect.other else ""
        )
        solution = smallest_launch(self._lifted, self._solver, suspect.conditions)
        if solution is None:
            return f"{place}: the solver found neither a proof nor a counterexample"
        blocks = [self._lifted.launch.block, *[suspect.other_block] * bool(suspect.other_block)]
        width = self._replayer.widths.get(suspect.site.line)
        # Two stores race only if their values differ, which other random data may make them.
        for seed in range(2 if claim == "race-free" else 1):
            launch = self._replayer.trace(solution, blocks, seed=seed)
            if self._is_refuted(claim) or self._is_waived(claim, suspect):
                return None
        if claim == self._banks and self._replayer.widths.get(suspect.site.line) != width:
            return None
        ended = (
            next((x for x in launch.finished.trace.faults if x.ends_run), None)
            if launch.finished
            else None
        )
        outcome = (
            f"its trace ended early ({ended.kind})" if ended else "its trace shows no such fault"
        )
        return f"{place}: the solver cannot rule out {launch.title}, but {outcome}"

    def _is_refuted(self, claim: str) -> bool:
        return any(x.outcome == "refuted" for x in self._replayer.findings[claim])

    def _is_waived(self, claim: str, suspect: Suspect) -> bool:
        """Says whether a trace has shown a finding there, and its waiver."""
        locations = self._lifted.launch.kernel.locations
        stacks = {locations.stack(x.line) for x in (suspect.site, suspect.other) if x}
        found = (x for x in self._replayer.findings[claim] if x.waived_by)
        return any(
            stacks <= {x.frames, x.other_frames} or (not suspect.other and x.other_frames in stacks)
            for x in found
        )

    def _is_unreachable(self, site: Site) -> bool:
        return self._solver.decide(self._lifted.unwrapper.path(site.guard), THOROUGH) == "unsat"

    def _explored(self) -> Result:
        self._restart_clock()
        try:
            is_whole = explore(self._lifted, self._solver, self._replayer)
        except UndecidedError as error:
            return self._result("fault-free", "unknown", str(error))
        launches = list(self._replayer.launches.values())
        if not any(
            x.finished and (x.finished.trace.instructions or x.finished.trace.bulk_copies)
            for x in launches
        ):
            return self._result("fault-free", "unknown", launches[0].results[0].message)
        titles = list(dict.fromkeys(x.title for x in launches if x.params))
        message = f"no other fault in {len(launches)} launch{'es' * (len(launches) > 1)} that the solver picked"
        message += f": {_listed(titles, '; ')}" * bool(titles)
        message += ". There were more ways through the kernel than are traced" * (not is_whole)
        if unreached := unreached_lines(self._lifted, self._replayer):
            message += f". None reached {_listed(unreached, ', ')}"
        witness = {
            "launches": [{"params": dict(x.params), "command": x.command} for x in launches],
            "unreached": unreached,
        }
        return replace(
            self._result("fault-free", "passed", message), method="trace", witness=witness
        )

    def _with_findings(self, result: Result) -> list[Result]:
        """What a trace has shown overrules all else. Each place is reported once."""
        found: dict[object, Result] = {}
        for x in self._replayer.findings[result.claim]:
            found.setdefault(
                (x.outcome, x.witness.get("kind"), x.frames or x.witness.get("line")), x
            )
        findings = list(found.values())
        is_open = result.verdict == "unknown" and all(x.waived_by for x in findings)
        return findings + [result] * (is_open or not findings)

    def _assumptions(self, sample: Launch) -> Iterator[str]:
        assert sample.finished
        yield sample.finished.target.target
        for x in self._setting.symbols:
            yield f"{x.range.lo} <= {x.name} <= {x.range.hi}"
        if self._setting.given != 1:
            yield repr(self._setting.given)
        yield _ARRAYS
        yield from sample.finished.assumptions
        if self._is_staged:
            self._unchecked.append(
                Diagnostic(
                    self._blank.file,
                    f"{self._run.label}: that {_WRITTEN_FIRST}, which is only traced",
                    self._blank.line,
                )
            )
            yield _WRITTEN_FIRST

    def _restart_clock(self) -> None:
        self._solver.deadline = Deadline.after(self._setting.timeout_s)

    def _result(
        self, claim: str, verdict: Verdict, message: str, site: Site | None = None
    ) -> Result:
        frames = self._lifted.launch.kernel.locations.stack(site.line) if site else None
        return replace(self._blank, claim=claim, verdict=verdict, message=message, frames=frames)

    def _place(self, site: Site) -> str:
        own = own_frames(self._lifted.launch.kernel.locations.stack(site.line))
        return str(own[0]) if own else f"PTX line {site.line}"


def _doubted(result: Result, cause: str) -> Result:
    return (
        replace(result, verdict="unknown", message=cause, obligations=())
        if result.verdict == "proved"
        else result
    )


def _listed(items: list[str], separator: str) -> str:
    rest = [f"and {len(items) - _MAX_LISTED} more"] * (len(items) > _MAX_LISTED)
    return separator.join([*items[:_MAX_LISTED], *rest])
