"""Gives each claim of a kernel its verdict.

A claim is `proved` if nothing is suspect, and `refuted` only if a trace shows the fault. A suspect
that no trace confirms makes it `unknown`. What rests on traces alone is `passed`.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from layoutsmt.claims.inquiry import assignments
from layoutsmt.errors import FileError, KeyedError, require
from layoutsmt.ir.finding import Verdict
from layoutsmt.ir.kernel import KernelRun
from layoutsmt.ir.spec import Spec
from layoutsmt.lift.kernel import UnliftableError
from layoutsmt.lift.launch import SymbolicLaunch
from layoutsmt.lift.sizes import Sizes, launch_limits
from layoutsmt.lift.walk import Lifted, lift
from layoutsmt.poly.terms import Poly
from layoutsmt.proofs.addresses import misaligned, out_of_bounds, overflowing
from layoutsmt.proofs.banks import BankProver
from layoutsmt.proofs.coverage import explore, unreached_lines
from layoutsmt.proofs.races import RaceProver
from layoutsmt.proofs.replay import Replayer
from layoutsmt.proofs.staging import Staging
from layoutsmt.proofs.suspects import Suspect
from layoutsmt.proofs.trial import Doubt, Trial
from layoutsmt.report.records import Diagnostic, Report, Result
from layoutsmt.solver.decide import Deadline, UndecidedError
from layoutsmt.solver.polynomial import THOROUGH, PolynomialSolver
from layoutsmt.tracing.launch import Finished

_MAX_LISTED = 8
_ARRAYS = "arrays that start at multiples of 256 bytes and do not overlap"
_WRITTEN_FIRST = "each index that is loaded from shared or local memory was stored there first"
_OTHER_ORDER = (
    "the order from mbarriers, wgmma, tcgen05, bulk copies, flags, named barriers and a __syncwarp "
    "of some lanes is only traced"
)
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
        return Proof(file, spec, run, folder).report()
    except KeyedError as error:
        line = spec.lines.get(run.label)
        raise (FileError(str(error), line) if line else error) from None


class Proof:
    """One kernel table's proof. The `replayer` has all that its traces found."""

    def __init__(self, file: str, spec: Spec, run: KernelRun, folder: Path) -> None:
        self._run, self._folder, self._setting = run, folder, spec.setting
        self._sizes, self._solver = Sizes(spec.setting), PolynomialSolver()
        self.replayer = Replayer(file, spec, run, folder, self._sizes)
        self._given = list(self._sizes.given)
        self._unchecked: list[str] = []
        self._assumed: list[str] = []
        self._banks = "max-ways" if run.max_ways > 1 else "conflict-free"
        self._claims = "in-bounds", "aligned", "no-overflow", self._banks, "race-free", "fault-free"
        self._blank = Result(
            *("", "unknown", "smt", ""),
            file=file,
            subject=run.label,
            line=spec.lines.get(run.label),
            params=spec.sweep or None,
            assumptions=(),
        )

    def report(self) -> Report:
        self._require_launches(launch_limits(self._run, self._sizes))
        smallest = self._solver.smallest(self._given, self._sizes.symbols)
        if smallest is None:
            raise KeyedError(("kernel", self._run.name), "no sizes that give a launch were found")
        sample = self.replayer.trace(smallest, is_spread=True)
        if not (finished := sample.finished):
            return Report(tuple(replace(sample.results[0], claim=x) for x in self._claims))
        decided = self._decided(finished)
        assumptions = tuple(self._assumptions(finished))
        launches = self.replayer.launches.values()
        waivers = tuple(dict.fromkeys(y for x in launches for y in x.results[0].waivers))
        results = (y for x in self._claims for y in self._with_findings(decided[x]))
        notes = (f"{self._run.label} {text}" for text in self._unchecked)
        return Report(
            tuple(replace(x, assumptions=assumptions, waivers=waivers) for x in results),
            unchecked=tuple(Diagnostic(self._blank.file, x, self._blank.line) for x in notes),
        )

    def _require_launches(self, limits: Iterable[tuple[Poly, str]]) -> None:
        """Leaves out the sizes for which there is no launch, and says so."""
        solver, given = self._solver, self._given
        for limit, cause in limits:
            if not solver.rules_out(given, 1 - limit, THOROUGH):
                is_possible = not solver.rules_out(given, limit, THOROUGH)
                require(is_possible, f"at all sizes, {cause}", ("kernel", self._run.name))
                example = solver.smallest([*given, 1 - limit], self._sizes.symbols)
                such = f", such as {assignments(self._sizes.at(example))}" if example else ""
                self._unchecked.append(f"at sizes for which {cause}{such}")
                given.append(limit)

    def _decided(self, sample: Finished) -> dict[str, Result]:
        launch = SymbolicLaunch(self._run, self._sizes, sample, self._folder)
        self._require_launches(launch.limits)
        self._restart_clock()
        try:
            self._lifted = self.replayer.lifted = lift(launch, self._given, self._solver)
            return self._judged(self._lifted)
        except UnliftableError as error:
            cause = f"{launch.kernel.locations.place(error.line)}: {error}"
        except UndecidedError as error:
            cause = str(error)
        return {x: self._result(x, "unknown", cause) for x in self._claims}

    def _judged(self, lifted: Lifted) -> dict[str, Result]:
        solver, replayer = self._solver, self.replayer
        accesses = list(map(lifted.settled, lifted.records.accesses))
        staging = Staging(lifted, accesses, solver)
        self._trial = Trial(lifted, solver, replayer, staging)
        self._gap = next((Doubt(*x) for x in lifted.records.gaps if lifted.may_reach(x[0])), None)
        races = RaceProver(lifted, accesses, solver)
        banks = BankProver(lifted.launch, solver, self._run.max_ways, replayer.widths)
        results = [
            self._tried("in-bounds", out_of_bounds(accesses, solver)),
            self._tried("aligned", misaligned(accesses, solver)),
            self._tried("no-overflow", overflowing(lifted, accesses)),
            self._tried("race-free", races.races()),
            traced := self._explored(staging),
        ]
        # This comes last, since the traces show at which widths the accesses are assembled.
        replayer.read_other_widths(accesses)
        results.append(self._tried(self._banks, banks.conflicts(accesses)))
        found = {x.claim: x for x in results}
        if found[self._banks].is_proved and self._run.max_ways > 1:
            found[self._banks] = replace(found[self._banks], limit=self._run.max_ways)
        is_open = lifted.has_other_order and not found["race-free"].is_proved
        if (races.is_partial or is_open) and not self._gap:
            message = f"no race was found; {_OTHER_ORDER}" if traced.holds else traced.message
            found["race-free"] = replace(traced, claim="race-free", message=message, witness={})
        if lifted.program.prints_strings:
            self._unchecked.append("on the strings that printf reads")
        if strays := list(dict.fromkeys(map(lifted.place, lifted.records.strays))):
            where = _listed(strays, ", ")
            self._unchecked.append(f"on which shared array the pointer at {where} came from")
        if staging.claims:
            self._assumed.append(_WRITTEN_FIRST)
            self._unchecked.append(f"on whether {_WRITTEN_FIRST}, which is only traced")
        if not traced.holds:
            cause = f"it needs that {_WRITTEN_FIRST}, and fault-free did not pass"
            found |= {x: _doubted(found[x], cause) for x in staging.claims}
        if not found["in-bounds"].is_proved or replayer.findings["in-bounds"]:
            # A stray access may touch any array, and a stray load may give any index.
            needing = found.keys() - {"in-bounds"} if lifted.trusts_data() else {"race-free"}
            found |= {x: _doubted(found[x], "it needs in-bounds") for x in needing}
        return found

    def _tried(self, claim: str, suspects: Iterator[Suspect]) -> Result:
        self._restart_clock()
        self._solver.proofs = [] if self._setting.keeps_obligations else None
        try:
            doubt = self._trial.first_doubt(claim, suspects) or self._gap
        except UndecidedError as error:
            return self._result(claim, "unknown", str(error))
        if not doubt:
            proved = self._result(claim, "proved", _PROVED[claim])
            return replace(proved, obligations=tuple(self._solver.proofs or ()))
        site, cause = self._gap or doubt
        result = self._result(claim, "unknown", f"{self._lifted.place(site)}: {cause}")
        return replace(result, frames=self._lifted.launch.kernel.locations.stack(site.line))

    def _explored(self, staging: Staging) -> Result:
        """As with a single trace, launches pass nothing if one of them has a fault."""
        self._restart_clock()
        try:
            is_whole = explore(self._lifted, self._solver, self.replayer, staging.unwritten())
        except UndecidedError as error:
            return self._result("fault-free", "unknown", str(error))
        launches = list(self.replayer.launches.values())
        if all(x.is_idle for x in launches):
            return self._result("fault-free", "unknown", launches[0].results[0].message)
        if self.replayer.has_fault:
            return self._result("fault-free", "unknown", "it needs traces that have no fault")
        titles = list(dict.fromkeys(x.title for x in launches if x.params))
        count = f"{len(launches)} launch{'es' * (len(launches) > 1)}"
        message = f"no fault in {count} that the solver picked"
        message += f": {_listed(titles, '; ')}" * bool(titles)
        message += ". The kernel has more ways through it than are traced" * (not is_whole)
        unreached = unreached_lines(self._lifted, self.replayer)
        message += f". None reached {_listed(unreached, ', ')}" * bool(unreached)
        ran = [{"params": dict(x.params), "command": x.command} for x in launches]
        witness = {"launches": ran, "unreached": unreached}
        passed = self._result("fault-free", "passed", message)
        return replace(passed, method="trace", witness=witness)

    def _with_findings(self, result: Result) -> list[Result]:
        """What a trace has shown overrules all else."""
        findings = self.replayer.distinct_findings(result.claim)
        is_open = result.verdict == "unknown" and all(x.waived_by for x in findings)
        return findings + [result] * (is_open or not findings)

    def _assumptions(self, sample: Finished) -> Iterator[str]:
        yield sample.target.target
        yield from (f"{x.range.lo} <= {x.name} <= {x.range.hi}" for x in self._setting.symbols)
        if self._setting.given != 1:
            yield repr(self._setting.given)
        yield from (_ARRAYS, *sample.assumptions, *self._assumed, *self.replayer.assumptions)

    def _restart_clock(self) -> None:
        self._solver.deadline = Deadline.after(self._setting.timeout_s)

    def _result(self, claim: str, verdict: Verdict, message: str) -> Result:
        return replace(self._blank, claim=claim, verdict=verdict, message=message)


def _doubted(result: Result, cause: str) -> Result:
    if not result.is_proved:
        return result
    return replace(result, verdict="unknown", message=cause, obligations=())


def _listed(items: list[str], separator: str) -> str:
    rest = [f"and {len(items) - _MAX_LISTED} more"] * (len(items) > _MAX_LISTED)
    return separator.join([*items[:_MAX_LISTED], *rest])
