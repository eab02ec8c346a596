"""Follows undefined values to where they matter: unwritten bytes, unset registers, absent lanes.

A value matters once it is stored to global memory, forms an address, or decides whether something
is stored or waited for. Until then it is no fault: kernels read past a ragged edge, and discard
what they get. Each register has a mask of its undefined bits, as in Valgrind's Memcheck. A warp
with no such register takes none of these paths.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.ptx.cfg import ControlFlowGraph
from layoutsmt.ptx.definitions import read_before_set
from layoutsmt.ptx.types import DTYPES, Array
from layoutsmt.sim.faults import DoubtError
from layoutsmt.sim.isa.fragments import is_sparse
from layoutsmt.sim.isa.instruction import Wait
from layoutsmt.sim.isa.load_store import access_site, row_lanes
from layoutsmt.sim.isa.operands import Operands
from layoutsmt.sim.isa.routing import rehearsal_port, resolve
from layoutsmt.sim.lanes import Lanes
from layoutsmt.sim.machine.hierarchy import Warp
from layoutsmt.sim.machine.symbols import Symbols
from layoutsmt.sim.machine.undefined import Origin, Overrun, Rehearsal, RehearsedStore, Taint
from layoutsmt.sim.memcheck import propagate
from layoutsmt.sim.memcheck.propagate import Effect, Masks, substituted, whole
from layoutsmt.sim.memcheck.roles import Roles, reading_lanes, roles_of

_HARMLESS = ("compute", "load", "hint")


class Issue(NamedTuple):
    """The lanes that have `reached` a statement, and those `lanes` that its predicate enables."""

    statement: int
    lanes: Lanes
    reached: Lanes


class InitCheck:
    """The check for one kernel. It looks at a statement only once an undefined value gets there."""

    def __init__(
        self, cfg: ControlFlowGraph, operands: Sequence[Operands], symbols: Symbols
    ) -> None:
        self._cfg, self._operands = cfg, operands
        self.roles = cache(lambda index: roles_of(cfg.statements[index], symbols))
        self._slots = cache(self._find_slots)
        self._arms = cache(self._find_arms)
        self._unset = [(symbols.slot(x), line) for x, line in read_before_set(cfg.statements)]

    def start(self, warp: Warp) -> None:
        """Marks the registers that may be read before they are set, as by `float sum; sum += x`."""
        if self._unset:
            thread = warp.first_thread(warp.live_bits)
            message = f"{thread} reads a variable that has no initial value"
            for slot, line in self._unset:
                # Compilers leave a struct's padding unset too, so a mere copy is no fault.
                origin = Origin("unwritten", line, thread, message, padded_to_bytes=1)
                _taint_whole(warp, [slot], np.ones(warp.width, np.bool_), origin)

    def concerns(self, warp: Warp, first: int, count: int) -> bool:
        """Whether these statements name a register that has undefined bits."""
        return not warp.taints.keys().isdisjoint(self._slots(first, count))

    def check_uses(self, warp: Warp, issue: Issue) -> None:
        """Checks a statement's predicate and addresses, before it runs."""
        if warp.misled:
            self._rejoin(warp, issue)
        if issue.statement == self._cfg.end:
            return
        roles = self.roles(issue.statement)
        if roles.predicate in warp.taints:
            self._check_predicate(warp, issue, roles, warp.taints[roles.predicate])
        what = (
            "uses the result in an address"
            if roles.opcode.is_access
            else f"gives the result to {roles.opcode}"
        )
        for position, slot in enumerate(roles.controls):
            if taint := warp.taints.get(slot):
                used = self._using_lanes(warp, issue, position)
                _report(warp, taint.origin, np.flatnonzero(used & (taint.bits != 0)), what)

    def run(
        self, warp: Warp, issues: Sequence[Issue], effect: Callable[[], Wait | None]
    ) -> Wait | None:
        """Runs a statement, or shuffles that meet, and brings the shadow state up to date."""
        first = self.roles(issues[0].statement)
        if first.role == "wgmma":
            return self._run_wgmma(warp, issues[0], effect)
        sources, origin = self._tainted_sources(warp, issues)
        targets = [slot for issue in issues for slot in self.roles(issue.statement).targets]
        masks: Masks = {}
        stores: list[RehearsedStore] = []
        if origin and first.role == "store":
            stores = _undefined_stores(warp, sources, effect)
        elif origin and first.role == "atomic":
            spoilt = np.any([mask != 0 for mask in sources.values()], axis=0)
            stores = self._updated_bytes(warp, issues[0], issues[0].lanes.where(spoilt))
        elif origin:
            masks = propagate.result_masks(warp, first.opcode, sources, targets, effect)
            if not propagate.is_bitwise(first.opcode):
                origin = origin._replace(padded_to_bytes=0)
        wait = effect()
        for issue in issues:
            roles = self.roles(issue.statement)
            # Lanes whose predicate is undefined keep the taint that `check_uses` gave them.
            unsure = None if roles.predicate is None else warp.taints.get(roles.predicate)
            written = issue.lanes.mask & ~unsure.bits if unsure else issue.lanes.mask
            for slot in roles.targets:
                _clear(warp, slot, written)
                if origin and slot in masks:
                    _taint(warp, slot, masks[slot] * issue.lanes.mask, origin)
        if origin:
            self._store(warp, stores, origin)
        if warp.launch.undefined_reads:
            self.follow_reads(warp, issues, effect)
        return wait

    def follow_reads(self, warp: Warp, issues: Sequence[Issue], effect: Effect) -> None:
        """Passes on the undefined bytes or lanes that a statement has just read."""
        reads, roles = warp.launch.undefined_reads, self.roles(issues[0].statement)
        origin = _worst(read.origin for read in reads)
        spoilt = np.zeros(warp.width, np.bool_)
        for read in reads:
            spoilt[read.lanes[read.flags.any(axis=1)]] = True
        if roles.role == "wgmma":
            self._spoil_accumulators(warp, issues[0], [], origin)
        elif roles.role == "control":
            if not self._is_padding(warp, origin):
                what = "prints the result" if roles.opcode.is_a("call") else "copies them out"
                _report(warp, origin, np.flatnonzero(spoilt), what)
        elif roles.role == "load" and set(roles.targets).isdisjoint(roles.controls):
            with substituted(warp, {}, roles.targets):
                _rehearse(warp, effect, reads[0].overrun)
                for slot in roles.targets:
                    _taint(warp, slot, warp.registers[slot] * issues[0].lanes.mask, origin)
        else:
            if roles.role == "atomic" and not roles.opcode.has("exch"):
                updated = self._updated_bytes(warp, issues[0], issues[0].lanes.where(spoilt))
                self._store(warp, updated, origin)
            for issue in issues:
                # A shuffle's second result says only whether the source was in range.
                for slot in self.roles(issue.statement).targets:
                    if (dtype := warp.registers[slot].dtype) != np.bool_:
                        _taint(warp, slot, whole(spoilt & issue.lanes.mask, dtype), origin)
        reads.clear()

    def _find_slots(self, first: int, count: int) -> frozenset[int | None]:
        found = map(self.roles, range(first, min(first + count, self._cfg.end)))
        return frozenset(
            y for x in found for y in (*x.targets, *x.sources, *x.controls, x.predicate)
        )

    def _find_arms(self, branch: int) -> tuple[set[int], set[int] | None]:
        """Returns what a branch decides, and the slots that it writes if it does nothing else."""
        arms = set[int]().union(*self._cfg.arms(branch))
        if self._cfg.end not in arms:
            inside = list(map(self.roles, arms))
            if all(x.role in _HARMLESS or x.opcode.mnemonic in ("bra", "brx") for x in inside):
                return arms, {slot for roles in inside for slot in roles.targets}
        return arms, None

    def _check_predicate(self, warp: Warp, issue: Issue, roles: Roles, taint: Taint) -> None:
        unsure, origin = taint.bits & issue.reached.mask, taint.origin._replace(padded_to_bytes=0)
        if roles.role in _HARMLESS:
            _taint_whole(warp, roles.targets, unsure, origin)
        elif roles.opcode.mnemonic != "bra" or self._arms(issue.statement)[1] is None:
            _report(warp, origin, np.flatnonzero(unsure), "branches on the result")
        elif unsure.any():
            # Such a branch is only a select, as in `erff`. Its results are spoilt where it ends.
            earlier = warp.misled.get(issue.statement)
            warp.misled[issue.statement] = Taint(
                unsure | earlier.bits if earlier else unsure, origin
            )

    def _rejoin(self, warp: Warp, issue: Issue) -> None:
        for branch, (lanes, origin) in list(warp.misled.items()):
            arms, written = self._arms(branch)
            if issue.statement not in arms and (leaving := lanes & issue.reached.mask).any():
                _taint_whole(warp, written or (), leaving, origin)
                warp.misled[branch] = Taint(lanes & ~leaving, origin)
                if not warp.misled[branch].bits.any():
                    del warp.misled[branch]

    def _using_lanes(self, warp: Warp, issue: Issue, position: int) -> Array:
        """Returns the lanes in which the hardware looks at one of the statement's `controls`."""
        roles, lanes = self.roles(issue.statement), issue.lanes.mask
        if roles.opcode.mnemonic in ("ldmatrix", "stmatrix"):
            return lanes & row_lanes(issue.lanes, roles.opcode.vector).mask
        if position == 1:
            lanes = lanes & reading_lanes(self._operands[issue.statement], warp)
        return lanes

    def _tainted_sources(self, warp: Warp, issues: Sequence[Issue]) -> tuple[Masks, Origin | None]:
        masks: dict[int, Array] = {}
        for issue in issues:
            for slot in warp.taints.keys() & self.roles(issue.statement).sources:
                if (bits := warp.taints[slot].bits * issue.lanes.mask).any():
                    masks[slot] = bits | masks[slot] if slot in masks else bits
        return masks, _worst(warp.taints[slot].origin for slot in masks) if masks else None

    def _run_wgmma(
        self, warp: Warp, issue: Issue, effect: Callable[[], Wait | None]
    ) -> Wait | None:
        roles, operands = self.roles(issue.statement), self._operands[issue.statement]
        scale_d = operands.statement.operands[4 if is_sparse(roles.opcode) else 3]
        if not warp.first_value(operands.reader(scale_d, "pred")(warp), issue.lanes):
            for slot in roles.targets:
                _clear(warp, slot, issue.lanes.mask)
        masks, origin = self._tainted_sources(warp, [issue])
        wait, reads = effect(), warp.launch.undefined_reads
        if origins := [*filter(None, [origin]), *(read.origin for read in reads)]:
            defined = np.zeros(WARP_LANES, np.uint32)
            a_masks = [masks.get(slot, defined) for slot in roles.sources]
            self._spoil_accumulators(warp, issue, a_masks, _worst(origins))
        reads.clear()
        return wait

    def _spoil_accumulators(
        self, warp: Warp, issue: Issue, a_masks: Sequence[Array], origin: Origin
    ) -> None:
        if warp.width != WARP_LANES:
            raise DoubtError("a wgmma has undefined inputs")
        statement, reads = self._cfg.statements[issue.statement], warp.launch.undefined_reads
        masks = propagate.wgmma_masks(statement, a_masks, reads)
        for slot, mask in zip(self.roles(issue.statement).targets, masks, strict=True):
            _taint(warp, slot, mask, origin._replace(padded_to_bytes=0))

    def _updated_bytes(self, warp: Warp, issue: Issue, lanes: Lanes) -> list[RehearsedStore]:
        """Returns all that these lanes of an atomic update, as stores of undefined bytes."""
        op, rehearsal = self._operands[issue.statement], Rehearsal()
        width_bytes, space = access_site(op, "st").width_bytes, op.opcode.space
        addresses = op.address(op.statement.addresses[0], generic=not space)(warp)
        for part in resolve(warp, space, lanes, addresses):
            ones = np.full((len(part.lanes.ids), width_bytes), 0xFF, np.uint8)
            rehearsal_port(warp, rehearsal, part).store(part.addresses[part.lanes.ids], ones)
        return rehearsal.stores

    def _store(self, warp: Warp, stores: Iterable[RehearsedStore], origin: Origin) -> None:
        for origins, lanes, offsets, masks in stores:
            if origins:
                origins.undefine(offsets, masks != 0, origin)
            elif not self._is_padding(warp, origin):
                _report(
                    warp, origin, lanes[masks.any(axis=1)], "stores the result to global memory"
                )

    def _is_padding(self, warp: Warp, origin: Origin) -> bool:
        """A struct is padded only up to the alignment of its widest member, which gets stored."""
        # In a batch, one origin stands for those of many warps, so it can excuse none.
        return warp.width == WARP_LANES and 0 < origin.padded_to_bytes <= self._widest_member_bytes

    @cached_property
    def _widest_member_bytes(self) -> int:
        opcodes = {x.opcode for x in self._cfg.statements if x.opcode.mnemonic == "st"}
        members = (x.type_name for x in opcodes if x.space != "global" and x.type_name in DTYPES)
        return max((DTYPES[name].itemsize for name in members), default=1)


def _rehearse(warp: Warp, effect: Effect, overrun: Overrun | None = None) -> list[RehearsedStore]:
    warp.rehearsal = rehearsal = Rehearsal(overrun=overrun)
    effect()
    warp.rehearsal = None
    return rehearsal.stores


def _undefined_stores(warp: Warp, sources: Masks, effect: Effect) -> list[RehearsedStore]:
    """Returns what a store is about to write, with the undefined bits in place of the values."""
    outcomes = []
    for corner in propagate.corners(warp, sources, singly=False):
        with substituted(warp, corner, ()):
            outcomes.append(_rehearse(warp, effect))
    return [x._replace(values=x.values ^ y.values) for x, y in zip(*outcomes, strict=False)]


def _worst(origins: Iterable[Origin]) -> Origin:
    """Picks the origin that stands for several: one that cannot be padding, if there is one."""
    return min(origins, key=lambda origin: origin.padded_to_bytes > 0)


def _taint(warp: Warp, slot: int, bits: Array, origin: Origin) -> None:
    if bits.any():
        if earlier := warp.taints.get(slot):
            bits, origin = bits | earlier.bits, _worst((earlier.origin, origin))
        warp.taints[slot] = Taint(bits, origin)


def _taint_whole(warp: Warp, slots: Iterable[int], lanes: Array, origin: Origin) -> None:
    for slot in slots:
        _taint(warp, slot, whole(lanes, warp.registers[slot].dtype), origin)


def _clear(warp: Warp, slot: int, lanes: Array) -> None:
    if taint := warp.taints.pop(slot, None):
        _taint(warp, slot, taint.bits * ~lanes, taint.origin)


def _report(warp: Warp, origin: Origin, lanes: Array, what: str) -> None:
    """Blames the instruction that made the value, if any of `lanes` uses it."""
    if len(lanes):
        log, user = warp.launch.log, warp.first_thread(1 << int(lanes[0]))
        message = f"{origin.message}, and {user} {what}"
        log.report(origin.kind, message, origin.line, log.line, (origin.thread, user))
