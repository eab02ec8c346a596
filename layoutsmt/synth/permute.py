"""The pass that gives a schedule to each permute that has none.

It runs when a spec is verified, drawn or printed, so it is under the setting's time limit.
"""

from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from itertools import product
from math import prod

from layoutsmt.claims.inquiry import assignments
from layoutsmt.claims.permute.synthesized import bit_addresses, each_model
from layoutsmt.errors import FileError, LayoutError
from layoutsmt.expr.tree import variables
from layoutsmt.hardware.banks import BankRule
from layoutsmt.hardware.instructions import INSTRUCTIONS, MemoryInstruction
from layoutsmt.ir.permute_schedule import PermuteSchedule
from layoutsmt.ir.spec import Setting, Spec
from layoutsmt.ir.subjects import Subject, SynthesizedPermute, UnscheduledPermute, label
from layoutsmt.layout.buffer import Buffer
from layoutsmt.layout.indexing import any_index
from layoutsmt.solver.decide import Deadline, UndecidedError
from layoutsmt.synth.permute_schedule import PermuteSide, find_schedule, keeps_vectors


def with_schedules(spec: Spec) -> Spec:
    """Schedules each permute. One whose search times out stays unscheduled, and is `unknown`."""
    return replace(spec, subjects=tuple(_scheduled(x, spec) for x in spec.subjects))


def _scheduled(subject: Subject, spec: Spec) -> Subject:
    if not isinstance(subject, UnscheduledPermute):
        return subject
    try:
        schedule = _schedule(subject, spec.setting)
    except UndecidedError:
        return subject
    if schedule:
        return SynthesizedPermute(
            subject.name, subject.src, subject.dst, schedule, subject.in_place
        )
    case = f" (with {assignments(spec.sweep)})" if spec.sweep else ""
    raise FileError(
        f"{label(subject)}: the elements do not part into whole, aligned vectors of both buffers, "
        f"at any widths that load_bytes, store_bytes and {spec.setting.arch} allow{case}",
        spec.lines.get(label(subject)),
    )


@lru_cache(maxsize=16)  # `fix` asks again for each layout that it tries, on any buffer.
def _schedule(permute: UnscheduledPermute, setting: Setting) -> PermuteSchedule | None:
    deadline = Deadline.after(setting.timeout_s)
    src, dst = permute.src.buffer, permute.dst.buffer
    sample = setting.sample()
    size = prod(sample.each(src.shape + dst.copies))

    def side(buffer: Buffer, op: MemoryInstruction, width_bytes: int | None) -> PermuteSide:
        widths = [
            x for x in op.widths_bytes if buffer.dtype.bits <= 8 * x <= 8 * (buffer.align or x)
        ]
        rules: dict[int, BankRule | None] = {}
        for width in [width_bytes] if width_bytes else widths:
            with suppress(LayoutError):  # The width has no bank rule on this architecture.
                rules[width] = (
                    op.bank_rule(setting.arch, width) if buffer.scope == "shared" else None
                )
        digits = list(product(*map(range, sample.each(dst.copies) if op.writes_shared else ())))
        rows = bit_addresses(buffer, sample, digits)
        used = variables(buffer.bit_address(any_index("at", src.shape)[0], digits[-1]))
        symbols = [x for x in setting.symbols if x in used]
        # One schedule serves every value of the symbols. With too many, `correct` is unknown.
        with suppress(UndecidedError):
            for model in each_model(symbols, setting.given, size, deadline) if symbols else ():
                others = bit_addresses(buffer, model, digits)
                rules = {x: rule for x, rule in rules.items() if keeps_vectors(rows, others, x)}
        return PermuteSide(rows, rules)

    loads = side(src, INSTRUCTIONS["ld"], permute.load_bytes)
    stores = side(dst, INSTRUCTIONS["st"], permute.store_bytes)
    return find_schedule(
        loads, stores, src.dtype.bits, permute.threads, setting.arch.warp_lanes, deadline
    )
