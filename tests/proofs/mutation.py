"""Mutates the PTX of proved kernels, and holds each claim that is still proved to the simulator.

The prover's own traces would hide a wrong proof, since a fault that they find overrules it. So here
a claim counts as proved as soon as the solver has no suspect, and the sizes owe nothing to it.
"""

import math
import random
import re
from collections import Counter
from dataclasses import replace
from functools import cache

from layoutsmt.errors import LayoutError
from layoutsmt.ir.kernel import Generated
from layoutsmt.lift.kernel import UnliftableError
from layoutsmt.lift.launch import SymbolicLaunch
from layoutsmt.lift.sizes import Sizes
from layoutsmt.lift.walk import lift
from layoutsmt.numpy_types import numpy_dtype
from layoutsmt.proofs.addresses import misaligned, out_of_bounds, overflowing
from layoutsmt.proofs.banks import BankProver
from layoutsmt.proofs.races import RaceProver
from layoutsmt.solver.decide import Deadline, UndecidedError
from layoutsmt.solver.model import Model
from layoutsmt.solver.polynomial import PolynomialSolver
from layoutsmt.tracing.arguments import launch_described
from tests.proofs.corpus import table

FAULTS = {
    "in-bounds": ("out-of-bounds",),
    "aligned": ("misaligned",),
    "no-overflow": ("overflow",),
    "race-free": ("race", "in-flight", "input-changed"),
}
MAX_STEPS = 30_000
EDGES = (2, 3, 4, 5, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 128, 129, 255, 256, 257, 513, 1025)
INTEGER = re.compile(
    r"^\s*(@!?%p\d+\s+)?(add|sub|mul|mad|shl|shr|and|or|xor|not|setp|selp|min|max|div|rem|bfe|mov|"
    r"cvt|bra|bar|ld|st|atom|cp|shfl|ldmatrix)\b(?!.*\.(?:rn|ftz|approx)\.)(?!.*ld\.param)"
)
SWAPS = [
    pair
    for words in (
        *(
            ".lt. .le.",
            ".gt. .ge.",
            ".eq. .ne.",
            ".lt. .ne.",
            ".s32 .u32",
            "add. sub.",
            "shl. shr.",
        ),
        *("and. or.", "or. xor.", "min. max.", "div. rem.", "%tid.x %ctaid.x", "%ntid.x %nctaid.x"),
        *("%ctaid.x %ctaid.y", "%tid.x %tid.y", "@%p @!%p", ".bfly .up", ".down .idx"),
    )
    for pair in (words.split(), words.split()[::-1])
]


@cache
def original(name):
    """Returns a kernel's PTX, and the indexes of the lines that are worth changing."""
    spec, run, folder = table(name)
    finished = launch_described(run.at(spec.setting.sample()), spec.setting.arch, folder, None)
    lines = finished.ptx.split("\n")
    own = {x.line - 1 for x in finished.kernel.statements}
    floats = re.compile(r"^\s*(?!ld|st)\w+(\.\w+)*\.b?f(16|32|64)\b|%rs")
    chosen = [at for at in sorted(own) if INTEGER.match(lines[at]) and not floats.search(lines[at])]
    return finished.entry.symbol, lines, chosen


def mutated(lines, chosen, rng):
    """Changes a number, an operation, a register or a predicate, or drops a statement."""
    while True:
        at = rng.choice(chosen)
        line = lines[at].partition("//")[0]
        numbers = list(re.finditer(r"(?<![\w.%$])-?\d+(?![\w.])", line))
        registers = list(re.finditer(r"%(rd|r|p)\d+", line))
        swaps = [pair for pair in SWAPS if pair[0] in line]
        match rng.choice(("number", "number", "swap", "swap", "register", "drop")):
            case "number" if numbers:
                found = rng.choice(numbers)
                n = int(found[0])
                value = rng.choice((n + 1, n - 1, 2 * n, n // 2, n + 4, n - 4, 0, -n))
                changed = line[: found.start()] + str(value) + line[found.end() :]
            case "swap" if swaps:
                changed = line.replace(*rng.choice(swaps), 1)
            case "register" if len(registers) > 1:
                found = rng.choice(registers[1:])
                earlier = re.findall(rf"%{found[1]}\d+", "".join(lines[max(at - 25, 0) : at]))
                changed = (
                    line[: found.start()] + rng.choice(earlier or [found[0]]) + line[found.end() :]
                )
            case "drop" if re.match(r"\s*(@|bar|cp\.async\.(wait|commit))", line):
                changed = ""
            case _:
                continue
        if changed != line:
            return "\n".join(
                [*lines[:at], changed, *lines[at + 1 :]]
            ), f"{at + 1}: {changed.strip()}"


def proved_claims(spec, run, folder, sample, widths):
    sizes, solver = Sizes(spec.setting), PolynomialSolver(Deadline.after(20))
    launch = SymbolicLaunch(run, sizes, sample, folder)
    lifted = lift(launch, [*sizes.given, *(x for x, _ in launch.limits)], solver)
    accesses = list(map(lifted.settled, lifted.records.accesses))
    if lifted.records.gaps or next(out_of_bounds(accesses, solver), None):
        return []
    races = RaceProver(lifted, accesses, solver)
    suspects = {
        "aligned": misaligned(accesses, solver),
        "no-overflow": overflowing(lifted, accesses),
        "conflict-free": BankProver(launch, solver, run.max_ways, widths).conflicts(accesses),
        **({} if races.is_partial else {"race-free": races.races()}),
    }
    return ["in-bounds", *(claim for claim, found in suspects.items() if not next(found, None))]


def launches(spec, run, rng):
    """Yields launches at sizes on an edge, at random ones, and at the largest."""
    symbols = spec.setting.symbols
    pickers = [
        *[lambda x: rng.choice(EDGES)] * 2,
        *[lambda x: round(math.exp(rng.uniform(0, 7)))] * 2,
        lambda x: rng.choice((x.range.lo, rng.choice(EDGES), x.range.hi)),
        lambda x: x.range.hi,
    ]
    for pick in pickers:
        values = {x: int(min(max(pick(x), x.range.lo), x.range.hi)) for x in symbols}
        # Each symbol that must be a multiple has that multiple as its least value.
        if not Model(values)(spec.setting.given):
            values = {x: n - n % max(int(x.range.lo), 1) for x, n in values.items()}
        concrete = run.at(Model(values))
        count = math.prod(concrete.grid)
        blocks = {0, count - 1, min(1, count - 1), rng.randrange(count)}
        args = tuple(with_any_values(x, rng) for x in concrete.args)
        limits = {"only_blocks": frozenset(blocks), "max_steps": MAX_STEPS}
        yield values, replace(concrete, args=args, seed=rng.randrange(1000), **limits)


def with_any_values(argument, rng):
    """An array with no range may hold anything, and not only the small default."""
    if isinstance(argument, Generated) and argument.fill is None and rng.random() < 0.5:
        stored = numpy_dtype(argument.dtype.name)
        if stored.kind in "iu":
            least = -(1 << argument.dtype.bits - 1) * (stored.kind == "i")
            return replace(argument, fill=range(least, least + (1 << argument.dtype.bits)))
    return argument


def try_mutant(name, seed, scratch):
    """Returns counts of what became of it, and a description of each wrong proof."""
    rng, (spec, run, folder) = random.Random(f"{name} {seed}"), table(name)
    symbol, lines, chosen = original(name)
    ptx, change = mutated(lines, chosen, rng)
    (path := scratch / f"{name}_{seed}.ptx").write_text(ptx)
    run, arch = replace(run, file=path, kernel=symbol, defines=()), spec.setting.arch
    try:
        smallest = replace(run.at(spec.setting.sample()), max_steps=MAX_STEPS)
        sample = launch_described(smallest, arch, folder, None)
    except LayoutError:
        return Counter(invalid=1), []
    try:
        proved = proved_claims(spec, run, folder, sample, {})
    except (UnliftableError, UndecidedError):
        proved = []
    counts, wrong = Counter(["mutants", *(f"still proved {x}" for x in proved)]), []
    traces = [({}, sample.trace)] * bool(proved)
    for values, concrete in launches(spec, run, rng) if proved else ():
        traces.append((values, launch_described(concrete, arch, folder, None, sample).trace))
    for values, trace in traces:
        counts["traces"] += 1
        found = [(x, str(y)) for x in proved for y in trace.faults if y.kind in FAULTS.get(x, ())]
        # A misaligned access has no banks, and one that ptxas narrowed is proved at that width.
        if {"conflict-free", "aligned"} <= set(proved):
            own = (x for x in trace.instructions if not x.site.is_resized)
            found += [
                ("conflict-free", x.site.describe()) for x in own if x.metrics.ways > run.max_ways
            ]
        wrong += [f"{name} {seed}, line {change}: {x} at {values}: {y}" for x, y in found]
    return counts, wrong[:1]
