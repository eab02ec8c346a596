"""A small fault for each encoding, most of them towards a wrong "proved".

Each is the file to change, its text, the faulty text, and the tests that are to notice.
`benchmarks/planted_faults.py` plants them.
"""

RANDOM = "claims/test_against_enumeration.py"
RARE = f"{RANDOM}::test_faults_that_are_too_rare_for_the_sample"
EDGES = "claims/test_edges.py"
KNOWN = "claims/test_known_specs.py"
BUFFERS = "claims/test_buffers.py"
KERNELS, HOPPER = "claims/test_whole_kernels.py", "claims/test_hopper.py"
TMEM, TCGEN05 = "claims/test_tmem_against_enumeration.py", "claims/test_tcgen05.py"

FAULTS = {
    "well-formed: digits": (
        "layout/tirx/iters.py",
        "lt(-delta, it.extent))",
        "lt(-1, delta))",
        RANDOM,
    ),
    "well-formed: collision": (
        "claims/buffer/well_formed.py",
        "eq(minimum(x, twin(x)), 0)",
        "eq(x, 0)",
        RANDOM,
    ),
    "well-formed: capacity": (
        "claims/buffer/well_formed.py",
        "reserved = storage.capacity * buffer.dtype.bits",
        "reserved = (storage.capacity + 1) * buffer.dtype.bits",
        BUFFERS,
    ),
    "well-formed: axis limit": (
        "claims/buffer/well_formed.py",
        "le(limit, x)",
        "lt(limit, x)",
        BUFFERS,
    ),
    "no-overflow": ("claims/buffer/overflow.py", "lt(hi, s.value)", "lt(hi + 1, s.value)", EDGES),
    "disjoint": (
        "claims/buffer/disjoint.py",
        "le(byte, last(highest))",
        "lt(byte, last(highest))",
        KERNELS,
    ),
    "tma: box": (
        "claims/buffer/tma.py",
        "ne(written, wanted)",
        "ne(written // 1024, wanted // 1024)",
        HOPPER,
    ),
    "tma: leftovers": (
        "claims/buffer/tma.py",
        "ne(extent % side, 0)",
        "ne(2 * extent % side, 0)",
        HOPPER,
    ),
    "descriptor": (
        "claims/buffer/descriptor.py",
        "ne(read, wanted)",
        "ne(read // 128, wanted // 128)",
        HOPPER,
    ),
    "equal": (
        "claims/buffer/equal.py",
        "find(has_at, has_copy, is_stray",
        "find(has_at, has_copy, at[0] % 2, is_stray",
        EDGES,
    ),
    "in-bounds": (
        "claims/access/addressing.py",
        "inside(access.at, shape)",
        "inside(access.at[1:], shape[1:])",
        RANDOM,
    ),
    "in-bounds: address": (
        "claims/access/addressing.py",
        "last = first + access.elements_per_lane - 1",
        "last = first",
        KERNELS,
    ),
    "address": ("claims/access/addressing.py", "ne(address, offset)", "lt(address, offset)", EDGES),
    "aligned": ("claims/access/addressing.py", "% (8 * width), 0)", "% (4 * width), 0)", RANDOM),
    "contiguous": (
        "claims/access/addressing.py",
        "any_of(is_outside, ne(found, wanted))",
        "ne(found, wanted)",
        RANDOM,
    ),
    "race-free: threads": (
        "claims/access/addressing.py",
        "lt(domain.tid, twin(domain.tid))",
        "lt(domain.tid + 1, twin(domain.tid))",
        RANDOM,
    ),
    "race-free: bytes": (
        "claims/access/addressing.py",
        "le(0, last - twin(first))",
        "le(0, first - twin(first))",
        RARE,
    ),
    "race-free: sync": (
        "claims/access/addressing.py",
        "[access.synced_loops :]",
        "[len(domain.loops) :]",
        KERNELS,
    ),
    "covers": (
        "claims/access/coverage.py",
        "not shortage and inquiry.rules_out(_repeats(access))",
        "not shortage",
        RANDOM,
    ),
    "delivers": (
        "claims/access/fragments.py",
        "for axis, x in here.items())",
        "for axis, x in list(here.items())[1:])",
        "claims/test_fragments.py",
    ),
    "coalesced": (
        "claims/access/coalescing.py",
        "lt(limit, _count(touches, look",
        "lt(limit + 1, _count(touches, look",
        KERNELS,
    ),
    "conflict-free: phases": (
        "claims/access/bank_conflicts.py",
        "lt(i, j)",
        "lt(i + 1, j)",
        EDGES,
    ),
    "conflict-free: merging": (
        "claims/access/bank_conflicts.py",
        "if model or not rule.merges:",
        "if True:",
        RARE,
    ),
    "max-ways": (
        "claims/access/bank_conflicts.py",
        "lt(limit, distinct",
        "lt(limit + 1, distinct",
        EDGES,
    ),
    "correct: value": (
        "claims/permute/given.py",
        "    yield _wrong_store(inquiry, permute)\n",
        "",
        RARE,
    ),
    "correct: in place": (
        "claims/permute/given.py",
        "ne(domain.tid, twin(domain.tid))",
        "0",
        EDGES,
    ),
    "correct: vectors": ("claims/permute/given.py", "any_of(is_part_masked, ", "any_of(0, ", EDGES),
    "correct: found schedule": (
        "claims/permute/synthesized.py",
        "if len(missed := ",
        "if 0 and len(missed := ",
        "synth/test_schedules.py",
    ),
    "own-lanes": (
        "claims/tmem/access.py",
        "ne(lane // QUARTER_LANES, _quarter(access))",
        "lt(_quarter(access), lane // QUARTER_LANES)",
        TMEM,
    ),
    "in-bounds: cells": (
        "claims/tmem/places.py",
        "lt(digits[k], layout",
        "le(digits[k], layout",
        TMEM,
    ),
    "disjoint: cells": ("claims/tmem/disjoint.py", "le(column, last)", "lt(column, last)", TMEM),
    "correct: tcgen05.cp": (
        "claims/tmem/copy.py",
        "ne(read, wanted)",
        "ne(read // 1024, wanted // 1024)",
        TCGEN05,
    ),
    "scales: replicas": (
        "claims/tmem/scales.py",
        'index("quarter", WARPGROUP_WARPS // parts)',
        'index("quarter", 2 // parts)',
        TMEM,
    ),
    "scales: chunks": (
        "claims/tmem/scales.py",
        "ne(read, wanted)",
        "ne(read // 512, wanted // 512)",
        TCGEN05,
    ),
    "bases": ("claims/prover.py", "max(period // align, 2)", "1", KNOWN),
    "integers: xor": ("solver/smtlib.py", "1 if x.op is Op.OR else 2", "1", "solver"),
    "bit-vectors: sign": ("solver/smtlib.py", "sign_extend", "zero_extend", "solver"),
    "bit-vectors: division": ("solver/smtlib.py", "bvsmod", "bvsrem", "solver"),
    "relaxation": ("solver/relax.py", "lt(free, args[1])", "lt(free + 1, args[1])", "solver"),
}
