"""What threads do together: barriers, groups of copies, shuffles and votes.

Those that order accesses add to a `Count`. Any other orders nothing, as far as a proof knows.
"""

from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.lift.integers import number, untagged
from layoutsmt.lift.kernel import Count
from layoutsmt.lift.pointers import bound
from layoutsmt.lift.step import Step
from layoutsmt.lift.unknowns import LANE_BITS, Range, signed_range
from layoutsmt.poly.arithmetic import all_of, at_least, equal, less, mod, select, truth
from layoutsmt.poly.bitwise import bit_and, bit_field, bit_or, bit_xor
from layoutsmt.poly.rewrite import Substitution
from layoutsmt.poly.terms import FALSE, TRUE, Atom, Function, Poly
from layoutsmt.ptx.syntax import Kernel, Number, Statement
from layoutsmt.sim.machine.hierarchy import BARRIERS_PER_BLOCK

WARP_WIDE = ("shfl", "vote", "match", "redux", "elect", "mma", "wmma.mma", "movmatrix")

_ALL_LANES = (1 << WARP_LANES) - 1
# A name for the barrier of `__syncwarp`, beside a block's numbered ones.
_WHOLE_WARP = Poly.of(-1)


def has_other_order(kernel: Kernel) -> bool:
    """Says whether anything but `__syncthreads` and a whole `__syncwarp` may order accesses."""
    return any(map(_gives_other_order, kernel.statements))


def _gives_other_order(x: Statement) -> bool:
    opcode = x.opcode
    if opcode.is_a("bar.warp"):
        mask = x.operands[0]
        return not isinstance(mask, Number) or int(mask.value) & _ALL_LANES != _ALL_LANES
    if opcode.is_a("bar", "barrier"):
        return not opcode.has("sync", "red") or len(x.operands) > (3 if opcode.has("red") else 1)
    is_fence = opcode.is_a("membar", "fence") and not opcode.has("proxy")
    is_async = opcode.is_a("mbarrier", "wgmma", "tcgen05") or opcode.has("bulk")
    return is_fence or is_async or opcode.has("acquire", "acq_rel")


def warp_barrier(step: Step) -> None:
    if not (mask := number(step.value(step.operands[0]), "u32")).is_constant:
        step.records.uncounted.append(_WHOLE_WARP)
    elif mask == _ALL_LANES:
        step.records.counted.append(_WHOLE_WARP)
        step.records.warp_barriers.append(step.site)
        _advance(step, Count.WARP_BARRIERS)
        _meet(step)
        step.write(Count.LANDED_FOR_WARP, _landed(step))


def block_barrier(step: Step) -> list[Poly] | None:
    opcode, threads = step.opcode, step.launch.threads
    name, *count = map(step.value, step.operands[1:-1] if opcode.has("red") else step.operands)
    bound(step, "the block's barriers", number(name, "u32"), BARRIERS_PER_BLOCK)
    if opcode.has("arrive") or not name.is_constant or any(x != threads for x in count):
        step.records.uncounted.append(number(name, "u32"))
        return None
    step.records.counted.append(name)
    step.records.barriers.append(step.site)
    _advance(step, Count.BLOCK_BARRIERS)
    landed = _landed(step)
    for each in (Count.LANDED_FOR_WARP, Count.LANDED_FOR_BLOCK):
        step.write(each, landed)
    limits = 0, threads if opcode.has("popc") else 1
    return [_agreed(step, "votes", limits, step.unknowns.of_block(), Count.BLOCK_BARRIERS)]


def copy_group(step: Step) -> None:
    """`wait_all` commits a group, and waits for it."""
    if not step.opcode.has("wait_group"):
        _advance(step, Count.COMMITTED_GROUPS)
    if not step.opcode.has("commit_group"):
        pending = step.value(step.operands[0]) if step.operands else 0
        step.write(Count.LANDED_GROUPS, step.counts[Count.COMMITTED_GROUPS] - pending)


def warp_wide(step: Step) -> list[Poly] | None:
    name, unknowns = step.opcode.mnemonic, step.unknowns
    if name in ("mma", "wmma", "movmatrix"):
        _meet(step)
        return None
    mask = number(step.value(step.operands[-1]), "u32")
    if name != "elect":
        _meet(step, equal(mask, _ALL_LANES))
    agreeing = unknowns.of_warp() if mask == _ALL_LANES else unknowns.of_thread()
    if name == "elect":
        leader = _agreed(step, "leader", (0, WARP_LANES - 1), agreeing, Count.COLLECTIVES)
        return [leader, equal(step.launch.lane, leader)]
    if name in ("vote", "redux"):
        return [_agreed(step, name, signed_range(step.result_bits(0)), agreeing, Count.COLLECTIVES)]
    return _shuffle(step, mask) if name == "shfl" else None


def _advance(step: Step, count: Count, by: Poly = TRUE) -> None:
    step.write(count, step.counts[count] + by)


def _landed(step: Step) -> Poly:
    """Returns the groups that another thread has waited for, if it is at this barrier too."""
    bits = zip(step.launch.thread_bits, step.launch.copier_bits, strict=True)
    return Substitution(dict(bits))(step.counts[Count.LANDED_GROUPS])


def _meet(step: Step, is_whole_warp: Poly = TRUE) -> None:
    """Lanes meet at their nth collective, which need not be one statement or one iteration."""
    _advance(step, Count.COLLECTIVES, is_whole_warp)
    step.records.collectives += [step.site] * (is_whole_warp != 0)


def _agreed(step: Step, name: str, limits: Range, symbols: list[Atom], count: Count) -> Poly:
    """Returns a result that is the same for threads which are at the same meeting."""
    return Function(name, *limits)(*step.unknowns.arguments(symbols), step.counts[count])


def _shuffle(step: Step, mask: Poly) -> list[Poly] | None:
    """The value is that of the source lane, if that lane gets here too."""
    value, distance, control = map(step.value, step.operands[1:4])
    if not control.is_constant:
        return None
    distance, bits = mod(untagged(distance), WARP_LANES), step.launch.thread_bits[:LANE_BITS]
    source, is_inside = _source_lane(step, distance, control.constant)
    there = Substitution({x: truth(bit_field(source, at, 1)) for at, x in enumerate(bits)})
    # Only a whole warp's meetings are counted.
    is_member = less(source, 1 << len(bits)) if mask == _ALL_LANES else FALSE
    meeting = step.counts[Count.COLLECTIVES]
    # If the block is whole warps, the source exists since this thread does.
    given = step.launch.exists if step.launch.threads % WARP_LANES == 0 else ()
    guard = [x for x in step.guard if x not in given]
    arrives = (x for x in there.conditions(guard) if x not in step.guard)
    is_here = all_of(is_member, equal(meeting, there(meeting)), *arrives)
    result = select(is_here, there(value), step.unknowns.fresh("absent", signed_range(32)))
    is_pairwise = step.opcode.has("bfly") and distance.is_constant and distance.lo.bit_count() == 1
    if is_pairwise and is_here == 1 and is_inside == 1:
        step.context.mirrors[frozenset((value, result))] = bits[distance.lo.bit_length() - 1]
    return [result, is_inside]


def _source_lane(step: Step, distance: Poly, control: int) -> tuple[Poly, Poly]:
    """The control word has the lane bits that pick a segment, and the limit within it."""
    lane, segment_bits = step.launch.lane, control >> 8 & WARP_LANES - 1
    segment = bit_and(lane, Poly.of(segment_bits))
    limit = segment + (control & WARP_LANES - 1 & ~segment_bits)
    match step.opcode.pick("up", "down", "bfly", "idx"):
        case "up":
            source = lane - distance
        case "down":
            source = lane + distance
        case "bfly":
            source = bit_xor(lane, distance)
        case _:
            source = bit_or(segment, bit_and(distance, Poly.of(~segment_bits)))
    is_inside = at_least(source, limit) if step.opcode.has("up") else at_least(limit, source)
    return select(is_inside, source, lane), is_inside
