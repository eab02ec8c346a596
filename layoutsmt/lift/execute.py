"""Runs one statement on a state. What has no model gives an unknown value, or else is a gap."""

from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.lift import memory
from layoutsmt.lift.integers import compute, extended, is_integer, number, untagged
from layoutsmt.lift.kernel import Count, Goal, Site, UnliftableError
from layoutsmt.lift.state import extended as extended_path
from layoutsmt.lift.step import Step
from layoutsmt.lift.unknowns import LANE_BITS, Range, signed_range
from layoutsmt.poly.arithmetic import all_of, at_least, div, equal, mod, select, truth
from layoutsmt.poly.bitwise import bit_and, bit_field, bit_or, bit_xor
from layoutsmt.poly.rewrite import Substitution
from layoutsmt.poly.terms import Atom, Poly, total
from layoutsmt.ptx.inline import read_call
from layoutsmt.ptx.opcode import Opcode
from layoutsmt.ptx.syntax import Group, Kernel, Name, Number, elements
from layoutsmt.sim.addresses import RANK_SHIFT, WINDOWS
from layoutsmt.sim.machine.hierarchy import BARRIERS_PER_BLOCK

_ALL_LANES = (1 << WARP_LANES) - 1
# The results of these depend on nothing but their own thread's operands.
_PURE = {
    *("abs", "add", "and", "bfe", "bfi", "bfind", "bmsk", "brev", "clz", "cnot", "copysign", "cos"),
    *(
        "cvt",
        "div",
        "dp2a",
        "dp4a",
        "ex2",
        "fma",
        "fns",
        "lg2",
        "lop3",
        "mad",
        "mad24",
        "max",
        "min",
    ),
    *(
        "mov",
        "mul",
        "mul24",
        "neg",
        "not",
        "or",
        "popc",
        "prmt",
        "rcp",
        "rem",
        "rsqrt",
        "sad",
        "selp",
    ),
    *(
        "set",
        "setp",
        "shf",
        "shl",
        "shr",
        "sin",
        "slct",
        "sqrt",
        "sub",
        "szext",
        "tanh",
        "testp",
        "xor",
    ),
}
_COMMUTATIVE = ("add", "mul", "min", "max", "and", "or", "xor")
_COLLECTIVE = ("shfl", "vote", "match", "redux")
# A name for the barrier of `__syncwarp`, beside a block's numbered ones.
_WHOLE_WARP = Poly.of(-1)
_HARMLESS_CALLS = ("vprintf", "__assertfail")


def has_other_order(kernel: Kernel) -> bool:
    """Says whether anything but `__syncthreads` and a whole `__syncwarp` may order accesses."""
    for x in kernel.statements:
        opcode = x.opcode
        is_fence = opcode.is_a("membar", "fence") and not opcode.has("proxy")
        if is_fence or opcode.is_a("mbarrier", "wgmma") or opcode.has("bulk", "acquire", "acq_rel"):
            return True
        if opcode.is_a("bar.warp"):
            mask = x.operands[0]
            if not isinstance(mask, Number) or int(mask.value) & _ALL_LANES != _ALL_LANES:
                return True
        elif opcode.is_a("bar", "barrier"):
            if not opcode.has("sync", "red") or len(x.operands) > (3 if opcode.has("red") else 1):
                return True
    return False


def execute(step: Step) -> None:
    if step.predicate is not None:
        if (guard := extended_path(step.guard, [step.predicate])) is None:
            return
        if step.addresses and guard != step.guard:
            step.records.goals += [
                Goal((*step.guard, x)) for x in (step.predicate, 1 - step.predicate)
            ]
        step.guard = guard
    try:
        results = _results(step)
    except UnliftableError as error:
        step.records.gaps.append((Site(**step.site(step.guard)), str(error)))
        results = None
    if step.index in step.program.slots and step.opcode.mnemonic == "st":
        targets: list[int | None] = [*step.program.writes[step.index]]
    else:
        targets = step.targets if step.program.writes[step.index] else []
    for at, target in enumerate(targets):
        if target is not None:
            value = results[at] if results else _unknown(step, at, step.program.bits[target])
            step.write(target, value)


def _results(step: Step) -> list[Poly] | None:
    opcode, name = step.opcode, step.opcode.mnemonic
    if slots := step.program.slots.get(step.index):
        if name == "st":
            return [*map(step.value, elements(step.operands[1]))]
        values, kind = map(step.read, slots), opcode.type_name
        is_wider = is_integer(kind) and step.result_bits(0) > int(kind[1:])
        return [extended(x, kind) if is_wider else x for x in values]
    if name == "mov":
        return _move(step)
    if name in _PURE:
        return _integer(step) if any(x in step.program.in_slice for x in step.targets) else None
    if step.addresses:
        return memory.touch_memory(step)
    if name in ("bar", "barrier"):
        return _barrier(step)
    if name in _COLLECTIVE or opcode.is_a("mma", "wmma.mma", "movmatrix"):
        return _collective(step)
    if opcode.is_a("cp.async") and not opcode.has("bulk"):
        _copy_group(step)
    elif opcode.is_a("wgmma.mma_async"):
        memory.read_wgmma_operands(step)
    elif name == "call":
        callee = read_call(step.statement).callee
        if isinstance(callee, Name) or callee.name not in _HARMLESS_CALLS:
            raise UnliftableError(step.line, "a call that cannot be inlined has no model")
    elif name in ("cvta", "mapa", "isspacep", "getctarank"):
        return _pointer_operation(step)
    elif name == "elect":
        leader = step.unknowns.fresh(
            "leader", (0, WARP_LANES - 1), _agreeing(step, step.operands[1])
        )
        return [leader, equal(step.launch.lane, leader)]
    return None


def _move(step: Step) -> list[Poly] | None:
    target, source = step.operands
    targets, values = elements(target), [step.value(x) for x in elements(source)]
    if step.opcode.type_name == "pred":
        return [truth(values[0])]
    if len(targets) == len(values):
        return values
    if not any(x in step.program.in_slice for x in step.targets):
        return None
    bits = int(step.opcode.type_name[1:]) // max(len(targets), len(values))
    if len(values) == 1:
        return [
            div(untagged(values[0]), 1 << bits * at) if at else values[0]
            for at in range(len(targets))
        ]
    if isinstance(target, Group):
        return None
    return [total(extended(x, f"u{bits}") * (1 << bits * at) for at, x in enumerate(values))]


def _integer(step: Step) -> list[Poly] | None:
    if any(isinstance(x, Group) for x in step.operands):
        return None
    results = compute(step.opcode, [step.value(x) for x in step.operands[1:]])
    if results and len(step.targets) > len(results):
        return None
    # A register that is wider than the type is filled by the type's sign.
    if (
        results
        and step.opcode.mnemonic == "cvt"
        and step.result_bits(0) > int(step.opcode.types[0][1:])
    ):
        return [extended(results[0], step.opcode.types[0])]
    return results


def _unknown(step: Step, at: int, bits: int) -> Poly:
    opcode, context = step.opcode, step.context
    if opcode.mnemonic not in _PURE or opcode.has("cc"):
        return step.unknowns.fresh(opcode.mnemonic, signed_range(bits))
    operands = (x for operand in step.operands[1:] for x in elements(operand))
    inputs = [step.value(x) for x in operands]
    # `x + shuffled(x)` is the same in both lanes of each pair, so a reduction's lanes agree.
    is_symmetric = opcode.mnemonic in _COMMUTATIVE and len(inputs) == 2
    ignored = context.mirrors.get(frozenset(inputs)) if is_symmetric else None
    limits = _result_range(opcode, bits, inputs)
    return step.unknowns.result((opcode, at, len(step.targets)), limits, inputs, ignored)


def _result_range(opcode: Opcode, bits: int, inputs: list[Poly]) -> Range:
    if opcode.mnemonic in ("popc", "clz", "bfind"):
        width = int(opcode.type_name[1:])
        if opcode.mnemonic == "popc":
            return 0, number(inputs[0], f"u{width}").hi.bit_length()
        return (0, width) if opcode.mnemonic == "clz" else (-1, width - 1)
    if opcode.mnemonic == "cvt" and is_integer(kind := opcode.types[0]) and not opcode.has("pack"):
        return signed_range(int(kind[1:])) if kind[0] == "s" else (0, (1 << int(kind[1:])) - 1)
    return signed_range(bits)


def _pointer_operation(step: Step) -> list[Poly] | None:
    pointer, space = step.value(step.operands[1]), step.opcode.space.partition(":")[0]
    match step.opcode.mnemonic:
        case "cvta":
            return [pointer + WINDOWS.get(space, 0) * (-1 if step.opcode.has("to") else 1)]
        case "mapa":
            return [memory.remote_address(step, pointer, step.value(step.operands[2]))]
        case "getctarank":
            return [bit_field(untagged(pointer), RANK_SHIFT, 8)]
    is_alone = step.launch.cluster == (1, 1, 1)
    found = memory.in_space(step, pointer, space) if is_alone else None
    return None if found is None else [found]


def _barrier(step: Step) -> list[Poly] | None:
    """Counts the barriers that a whole warp or block waits at. Others order nothing here."""
    opcode, counts = step.opcode, step.counts
    if opcode.is_a("bar.warp"):
        if not step.value(step.operands[0]).is_constant:
            step.records.uncounted.append(_WHOLE_WARP)
        elif _is_whole_warp(step, step.operands[0]):
            step.records.counted.append(_WHOLE_WARP)
            step.records.warp_barriers.append(Site(**step.site(step.guard)))
            step.count(Count.WARP_BARRIERS, counts[Count.WARP_BARRIERS] + 1)
            step.count(Count.COLLECTIVES, counts[Count.COLLECTIVES] + 1)
            step.count(Count.LANDED_FOR_WARP, counts[Count.LANDED_GROUPS])
        return None
    if opcode.has("cluster"):
        return None
    name, *threads = map(step.value, step.operands[1:-1] if opcode.has("red") else step.operands)
    memory.bound(step, "the block's barriers", number(name, "u32"), BARRIERS_PER_BLOCK)
    if opcode.has("arrive") or not name.is_constant or threads not in ([], [step.launch.threads]):
        step.records.uncounted.append(name)
        return None
    step.records.counted.append(name)
    step.records.barriers.append(Site(**step.site(step.guard)))
    step.count(Count.BLOCK_BARRIERS, counts[Count.BLOCK_BARRIERS] + 1)
    for each in (Count.LANDED_FOR_WARP, Count.LANDED_FOR_BLOCK):
        step.count(each, counts[Count.LANDED_GROUPS])
    limits = (0, step.launch.threads if opcode.has("popc") else 1)
    return [step.unknowns.fresh("votes", limits, step.unknowns.of_block())]


def _copy_group(step: Step) -> None:
    committed = step.counts[Count.COMMITTED_GROUPS]
    if not step.opcode.has("wait_group"):
        step.count(Count.COMMITTED_GROUPS, committed := committed + 1)
    if not step.opcode.has("commit_group"):
        pending = step.value(step.operands[0]) if step.operands else 0
        step.count(Count.LANDED_GROUPS, committed - pending)


def _is_whole_warp(step: Step, mask: object) -> bool:
    return isinstance(mask, Name | Number) and number(step.value(mask), "u32") == _ALL_LANES


def _agreeing(step: Step, mask: object) -> list[Atom]:
    """Lists the symbols that the result of a vote may depend on."""
    return step.unknowns.of_warp() if _is_whole_warp(step, mask) else step.unknowns.of_thread()


def _collective(step: Step) -> list[Poly] | None:
    name = step.opcode.mnemonic
    if name in _COLLECTIVE and not _is_whole_warp(step, step.operands[-1]):
        return _shuffle(step, is_whole=False) if name == "shfl" else None
    step.count(Count.COLLECTIVES, step.counts[Count.COLLECTIVES] + 1)
    if name == "shfl":
        return _shuffle(step, is_whole=True)
    if name in ("vote", "redux"):
        return [
            step.unknowns.fresh(name, signed_range(step.result_bits(0)), step.unknowns.of_warp())
        ]
    return None


def _shuffle(step: Step, is_whole: bool) -> list[Poly] | None:
    """The value is that of the source lane, if that lane gets here too."""
    value, distance, control = map(step.value, step.operands[1:4])
    if not control.is_constant:
        return None
    lane, distance = step.launch.lane, mod(untagged(distance), WARP_LANES)
    segment_bits = control.constant >> 8 & WARP_LANES - 1
    segment = bit_and(lane, Poly.of(segment_bits))
    limit = segment + (control.constant & WARP_LANES - 1 & ~segment_bits)
    mode = step.opcode.pick("up", "down", "bfly", "idx")
    if mode == "idx":
        source = bit_or(segment, bit_and(distance, Poly.of(~segment_bits)))
    else:
        source = (
            bit_xor(lane, distance)
            if mode == "bfly"
            else lane + distance * (1 if mode == "down" else -1)
        )
    is_inside = at_least(source, limit) if mode == "up" else at_least(limit, source)
    source, bits = select(is_inside, source, lane), step.launch.thread_bits[:LANE_BITS]
    there = Substitution({x: truth(bit_field(source, at, 1)) for at, x in enumerate(bits)})
    needs = [x for x in there.conditions(step.guard) if x not in step.guard]
    if len(bits) < LANE_BITS:
        needs.append(at_least((1 << len(bits)) - 1, source))
    if not is_whole:
        mask = number(step.value(step.operands[4]), "u32")
        # Only a mask of the lowest lanes is followed.
        is_prefix = mask.is_constant and (mask.constant + 1).bit_count() == 1
        needs.append(at_least(mask.constant.bit_length() - 1, source) if is_prefix else Poly.of(0))
    result = there(value)
    if needs:
        result = select(all_of(*needs), result, step.unknowns.fresh("absent", signed_range(32)))
    elif (
        mode == "bfly"
        and is_inside == 1
        and distance.is_constant
        and distance.constant.bit_count() == 1
    ):
        step.context.mirrors[frozenset((value, result))] = bits[distance.constant.bit_length() - 1]
    return [result, is_inside]
