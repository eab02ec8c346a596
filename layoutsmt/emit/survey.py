"""Accounts for every statement of a kernel that may touch shared memory.

Each becomes patterns, or else an omission that says why not.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from layoutsmt.emit.launches import OtherLaunches, lift_run, with_any_data
from layoutsmt.emit.patterns import Names, Pattern, Restater, Use, is_barrier
from layoutsmt.emit.widths import Widths
from layoutsmt.errors import LayoutError
from layoutsmt.ir.kernel import KernelRun
from layoutsmt.ir.spec import Setting
from layoutsmt.lift.kernel import NOWHERE, Access, Site, UnliftableError, by_execution
from layoutsmt.lift.walk import Lifted
from layoutsmt.ptx.opcode import Opcode
from layoutsmt.solver.decide import UndecidedError
from layoutsmt.solver.polynomial import PolynomialSolver
from layoutsmt.tracing.launch import Finished

# The opcodes whose shared addresses the hardware derives, and the buffer's key that states them.
_DERIVED = {
    **dict.fromkeys(("cp.async.bulk", "cp.reduce.async.bulk"), "tma"),
    "wgmma.mma_async": "wgmma",
    **dict.fromkeys(("tcgen05.mma", "tcgen05.cp"), "umma"),
}
_OTHER_ARGUMENTS = "It runs only with other arguments, and is stated for some that are near these."
_MIXED = "its lanes may pick different arrays, and a spec has no conflicts between two buffers"
_LEAVES_ARRAY = (
    "{}: ptxas's vector may cross the end of its array, which a spec cannot state. The spec has "
    "the narrow access, whose cost may differ, and fix may split that vector."
)


class Omission(NamedTuple):
    """A statement that the spec will lack. With no `use`, it may touch any shared array."""

    line: int
    cause: str
    use: Use | None = None


@dataclass(slots=True)
class Survey:
    names: Names
    patterns: list[Pattern] = field(default_factory=list)
    omissions: list[Omission] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def survey(run: KernelRun, setting: Setting, sample: Finished, folder: Path) -> Survey:
    """`sample` is a trace of the run, at any values of its symbols. Paths start at `folder`."""
    surveyor = _Surveyor(setting, sample)
    run = run if run.wants_proof else with_any_data(run, folder)
    try:
        surveyor.add_given(lift_run(run, setting, sample, folder, surveyor.solver))
        if surveyor.may_have_more():
            surveyor.add_others(OtherLaunches(run, setting, sample, folder))
    except (UnliftableError, UndecidedError) as error:
        line = error.line if isinstance(error, UnliftableError) else surveyor.statements[0].line
        surveyor.found.omissions.append(Omission(line, f"the kernel was not lifted: {error}"))
    else:
        surveyor.found.omissions += surveyor.unreached()
    return surveyor.found


class _Surveyor:
    def __init__(self, setting: Setting, sample: Finished) -> None:
        self._sample, self._locations = sample, sample.kernel.locations
        self.statements, self.solver = sample.kernel.statements, PolynomialSolver()
        self.found = Survey(Names(x.name for x in setting.symbols))
        opcodes = [x.opcode for x in self.statements]
        self._has_pointers = any(x.mnemonic == "cvta" and x.is_shared for x in opcodes)
        # The statements that are accounted for, and with the start of each array that they touch.
        self._seen: set[int] = set()
        self._uses: set[tuple[int, int]] = set()

    def add_given(self, lifted: Lifted) -> None:
        self._add(lifted, [(x, False) for x in self._new(lifted)], is_given=True)

    def may_have_more(self) -> bool:
        """Says whether other arguments may run another statement, or point one at another array."""
        is_generic = any(x.opcode.is_access and not x.opcode.space for x in self.statements)
        has_choice = len(self._sample.shared_starts) > 1 or (is_generic and self._has_pointers)
        return has_choice or any(at not in self._seen for at in self._candidates())

    def add_others(self, others: OtherLaunches) -> None:
        found = filter(None, map(others.nearest, self._new(others.lifted)))
        self._add(others.lifted, list(found), is_given=False)

    def unreached(self) -> Iterator[Omission]:
        """Lists what no arguments run, unless it is a spare copy that the compiler made."""

        def source(at: int) -> object:
            x = self.statements[at]
            return self._locations.origin(x.line) or x.line, x.opcode.mnemonic

        listed = set(map(source, self._seen))
        for at in (at for at in self._candidates() if source(at) not in listed):
            cause = "no arguments were found that run it in a block of this size"
            yield Omission(self.statements[at].line, f"{self.statements[at].opcode}: {cause}")

    def _candidates(self) -> Iterator[int]:
        for at, x in enumerate(self.statements):
            if _is_shared(x.opcode) and (x.addresses or x.opcode.is_a(*_DERIVED)):
                yield from [at] * (not is_barrier(x.opcode))

    def _new(self, lifted: Lifted) -> list[Access]:
        """Returns the accesses to shared arrays that are not yet known, and lists the gaps."""
        found = []
        for site, cause in lifted.records.gaps:
            opcode = self.statements[site.index].opcode
            if _is_shared(opcode) or not (opcode.space or opcode.has("global")):
                self._omit(lifted, site, cause)
        for x in lifted.records.accesses:
            opcode = self.statements[x.index].opcode
            if x.array.space == "shared":
                if (x.index, x.array.address.constant) not in self._uses:
                    found += [lifted.settled(x)] * lifted.may_reach(x)
            elif x.array is NOWHERE:
                is_lost = opcode.is_shared or not opcode.space
                if is_lost and opcode.is_access and (opcode.space or self._has_pointers):
                    self._omit(lifted, x, f"{opcode}: its pointer may be to shared memory")
        return found

    def _omit(self, lifted: Lifted, site: Site, cause: str) -> None:
        if lifted.may_reach(site):
            self._seen.add(site.index)
            self.found.omissions.append(Omission(site.line, cause))

    def _add(self, lifted: Lifted, accesses: list[tuple[Access, bool]], is_given: bool) -> None:
        """Each access comes with whether its conflicts are to be tolerated."""
        restater = Restater(lifted, self.solver, self.found.names)
        widths = Widths(self._sample, [x for x, _ in accesses])
        remarks = () if is_given else (_OTHER_ARGUMENTS,)
        mixed = _mixed_executions(lifted)
        for access, may_conflict in accesses:
            self._seen.add(access.index)
            self._uses.add((access.index, access.array.address.constant))
            use = restater.use(access)
            try:
                self._require_plain(access, use.opcode)
                if access.execution in mixed:
                    self.found.omissions.append(Omission(access.line, _MIXED, use))
                for form in self._forms(access, restater, widths):
                    x = restater.pattern(form, is_loose=not is_given)
                    is_merged = x.width_bytes > access.size_bytes.constant
                    x = replace(x, remarks=remarks + x.remarks, is_merged=is_merged)
                    self.found.patterns += [replace(x, may_conflict=may_conflict)] * (x.when != 0)
            except LayoutError as error:
                self.found.omissions.append(Omission(access.line, str(error), use))

    def _require_plain(self, access: Access, opcode: Opcode) -> None:
        if key := next((key for start, key in _DERIVED.items() if opcode.is_a(start)), None):
            raise LayoutError(f"state its layout with the buffer's {key} key before you run fix")
        if not access.is_local_block:
            raise LayoutError("it may go to another block's shared memory")
        if opcode.is_a("wmma"):
            raise LayoutError("it takes a pointer and a stride, so only padded rows can suit it")
        if not access.bank_kind:
            raise LayoutError("a spec has no such op")
        place = self._locations.place
        faulty = (x for x in self._sample.trace.faults if x.kind in ("out-of-bounds", "misaligned"))
        if any(place(fault.line) == place(access.line) for fault in faulty):
            raise LayoutError("an access on its line was out of bounds or misaligned")

    def _forms(self, access: Access, restater: Restater, widths: Widths) -> list[Access]:
        """Returns the access at each width that the SASS may have, so that a layout suits all."""
        if not (merged := widths.merged(access)):
            # The pieces have the cost, but the source loads the whole, which must not be split.
            return [access, *widths.pieces(access)]
        vector, is_certain = merged
        array, width = access.array, vector.size_bytes.constant
        is_whole = not math.gcd(array.address.constant, *array.size_bytes.terms.values()) % width
        if is_whole or restater.stays_inside(vector):
            return [vector, *[access] * (not is_certain)]
        self.found.warnings.append(_LEAVES_ARRAY.format(self._locations.place(access.line)))
        return [access]


def _mixed_executions(lifted: Lifted) -> set[object]:
    """Returns those in which the lanes of one warp may go to several shared arrays."""
    lanes = lifted.launch.lane.symbols
    return {
        first.execution
        for first, *others in by_execution(lifted.records.accesses)
        if any(x.symbols & lanes for other in others for x in {*first.guard} ^ {*other.guard})
    }


def _is_shared(opcode: Opcode) -> bool:
    return opcode.is_a("wgmma", "tcgen05.mma", "tcgen05.cp") or any(
        x.startswith("shared") for x in opcode.modifiers
    )
