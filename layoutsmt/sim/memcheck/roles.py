"""What each register of an instruction is for, as far as an undefined value in it matters."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from layoutsmt.ptx.opcode import Opcode
from layoutsmt.ptx.syntax import CARRY, Address, Operand, Register, Statement, names_in
from layoutsmt.ptx.types import Array, bit_width
from layoutsmt.sim.isa.operands import Operands
from layoutsmt.sim.lanes import ALL_LANES
from layoutsmt.sim.machine.hierarchy import Warp
from layoutsmt.sim.machine.symbols import Symbols

# `control` is all that acts in another way: jumps, barriers, mbarriers and asynchronous copies.
Role = Literal["compute", "exchange", "wgmma", "load", "store", "atomic", "control", "hint"]

_ROLES: dict[Role, tuple[str, ...]] = {
    "exchange": ("shfl", "vote", "match", "redux"),
    "wgmma": ("wgmma.mma_async",),
    "control": (
        *("bra", "brx", "call", "ret", "exit", "trap", "bar", "barrier", "mbarrier", "st.async"),
        *("cp", "st.bulk", "red.async", "tensormap", "wgmma", "setmaxnreg"),
        "clusterlaunchcontrol.try_cancel",
        *("tcgen05.alloc", "tcgen05.dealloc", "tcgen05.mma", "tcgen05.cp", "tcgen05.shift"),
        "tcgen05.commit",
    ),
    "load": ("ld", "ldu", "ldmatrix", "wmma.load", "tcgen05.ld"),
    "store": ("st", "stmatrix", "wmma.store", "tcgen05.st"),
    "atomic": ("atom", "red"),
    "hint": ("prefetch", "prefetchu", "applypriority", "discard", "nanosleep", "fence", "membar"),
}
_CONTROL_WITH_RESULT = ("mbarrier", "bar.red", "bar.cta.red", "barrier.red", "barrier.cta.red")


class Roles(NamedTuple):
    """A statement's register slots. `controls` say where or whether it acts; `sources` are data."""

    opcode: Opcode
    role: Role
    targets: tuple[int, ...]
    sources: tuple[int, ...]
    controls: tuple[int, ...]
    predicate: int | None


def reading_lanes(op: Operands, warp: Warp) -> Array:
    """Flags all but the lanes whose `cp.async` only fills with zeros, and so has no source."""
    for size in op.statement.operands[3:4] if op.opcode.is_a("cp.async.ca", "cp.async.cg") else ():
        kind = found.type_name if isinstance(found := op.statement.find(size), Register) else "u32"
        # A predicate is `ignore-src`, and 64 bits are a cache policy.
        if bit_width(kind) != 64:
            flags: Array = op.reader(size, kind)(warp).astype(bool) != (kind == "pred")
            return flags
    return warp.widened(ALL_LANES.mask)


def roles_of(statement: Statement, symbols: Symbols) -> Roles:
    def slots(operands: Iterable[Operand | None]) -> tuple[int, ...]:
        found = map(statement.find, names_in(operands))
        return tuple(symbols.slot(x) for x in found if isinstance(x, Register))

    opcode, operands = statement.opcode, list(statement.operands)
    role: Role = next((role for role, names in _ROLES.items() if opcode.is_a(*names)), "compute")
    addresses = statement.addresses
    has_result = opcode.is_a(*_CONTROL_WITH_RESULT) if role == "control" else role != "hint"
    results = operands[: statement.result_count * has_result]
    data = [x for x in operands[len(results) :] if not isinstance(x, Address)]
    controls = [*addresses, *(x for address in addresses for x in address.coordinates)]
    if role == "hint":
        data, controls = [], []
    elif role in ("control", "load"):
        data, controls = [], controls + data
    elif role == "wgmma":
        fragments = [x for x in data if len(slots([x])) > 1]
        data, controls = fragments, [x for x in data if x not in fragments]
    elif role == "exchange":
        controls = [data.pop()]
    results += [CARRY] * opcode.has("cc")
    data += [CARRY] * (opcode.mnemonic in ("addc", "subc", "madc"))
    predicate = next(iter(slots([statement.predicate])), None)
    return Roles(opcode, role, slots(results), slots(data), slots(controls), predicate)
