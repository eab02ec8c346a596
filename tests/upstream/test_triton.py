"""Our reading of each attribute, and our choice of instructions, are Triton's own.

Triton is used through private bindings, as they are in 3.9. It may be installed here, or in the
Python that TRITON_PYTHON names. TRITON_FULL_SAMPLES=1 doubles the costly samples.
"""

import json
import os
import random
import re
import subprocess
import sys
from collections import Counter
from importlib.util import find_spec
from itertools import product
from pathlib import Path

import numpy as np
import pytest

import layoutsmt as ls
from layoutsmt.claims.prover import Prover
from layoutsmt.frontends.ttgir import read_ttgir
from layoutsmt.ir.subjects import Access
from layoutsmt.notation.triton import write_triton
from layoutsmt.sim import run_ptx
from tests import random_triton as generated
from tests.triton_maps import buffer_of, holds

PYTHON = os.environ.get("TRITON_PYTHON") or (find_spec("triton") and sys.executable)
DIVISOR = 1 if os.environ.get("TRITON_FULL_SAMPLES") else 2

pytestmark = [pytest.mark.upstream, pytest.mark.skipif(not PYTHON, reason="needs triton 3.9")]


def ask_triton(name, questions):
    script = Path(__file__).with_name("triton_answers.py")
    lines = "\n".join(json.dumps([name, question]) for question in questions)
    output = subprocess.check_output([PYTHON, script], input=lines, text=True, timeout=600)
    return list(map(json.loads, output.splitlines()))


def ask_bases(samples):
    return ask_triton(
        "bases", ({"type": x.type, "shape": x.shape, "warps": x.warps} for x in samples)
    )


@pytest.mark.parametrize("kind", generated.LINEAR_KINDS)
def test_each_attribute_has_tritons_layout(kind):
    samples = generated.samples(kind, 200 // DIVISOR)
    for sample, bases in zip(samples, ask_bases(samples), strict=True):
        assert bases, sample.type
        assert holds(buffer_of(sample.type), bases), (sample.type, bases)


def test_triton_reads_what_is_written():
    samples = [x for kind in generated.LINEAR_KINDS for x in generated.samples(kind, 30)]
    buffers = [buffer_of(sample.type) for sample in samples]
    written = [x._replace(attribute=write_triton(b)) for x, b in zip(samples, buffers, strict=True)]
    # The binding takes no stages, so it is asked about the last tile alone.
    written = [x._replace(shape=x.shape[-tile_rank(x) :]) for x in written]
    for sample, bases in zip(written, ask_bases(written), strict=True):
        assert bases, sample.type
        assert holds(buffer_of(sample.type), bases), sample.type


def tile_rank(sample):
    if "nvmma" in sample.attribute:
        return int((re.findall(r"rank = (\d)", sample.attribute) or [2])[0])
    found = re.search(r"shared.*(?:order = |offset = \[)\[(.*?)\]", sample.attribute)
    return found[1].count(",") + 1 if found else len(sample.shape)


def verdicts(text):
    """Each access, with its findings by claim."""
    spec = read_ttgir(text)
    prover = Prover(spec.setting)
    accesses = [subject for subject in spec.subjects if isinstance(subject, Access)]
    return {x: {finding.claim: finding for finding in prover.findings(x)} for x in accesses}


def emitted(ptx):
    """The instructions on shared memory, each with its bytes per lane."""
    found = {
        ("cp.async", int(n, 0)) for n in re.findall(r"cp\.async\.c[ag]\S+ .*?\], (\w+)[,;]", ptx)
    }
    for kind, count, trans in re.findall(r"(..matrix)\S*(\.x\d)(\.trans)?", ptx):
        found.add((kind + count + trans, 16))
    for kind, count, bits in re.findall(r"\b(ld|st)\.shared\S*?(?:\.v(\d))?\.b(\d+)", ptx):
        found.add((kind, int(count or 1) * int(bits) // 8))
    return found


def test_the_compiled_kernel_has_the_instructions_and_conflicts_that_we_derive():
    texts, seen = generated.samples(generated.round_trip, 240 // DIVISOR), Counter()
    for text, kernel in zip(
        texts, ask_triton("compiled", ({"text": x} for x in texts)), strict=True
    ):
        found = verdicts(text)
        ours = {(str(x.instruction), x.bytes_per_lane) for x in found}
        theirs = emitted(kernel["ptx"])
        assert dict(ours).keys() == dict(theirs).keys(), text
        # LLVM may join some vectors.
        assert all(width >= dict(ours)[name] for name, width in theirs), text
        buffer = next(iter(found)).buffer
        assert buffer.layout.span() * buffer.dtype.bits == 8 * kernel["shared_bytes"], text
        arguments = {"shared_bytes": kernel["shared_bytes"], "args": [np.zeros(4), 0, 0]}
        # At the PTX's widths. All results go to one address, so ptxas would drop or narrow loads.
        run = run_ptx(kernel["ptx"], grid=1, block=64, **arguments)
        is_aligned = all(claims["aligned"].is_proved for claims in found.values())
        assert is_aligned != any("aligned" in fault.message for fault in run.faults), text
        is_proved = all(x.is_proved for claims in found.values() for x in claims.values())
        is_clean = is_aligned and run.wavefronts == run.ideal
        assert is_clean == is_proved if ours == theirs else is_clean >= is_proved, text
        seen["same" if ours == theirs else "joined", is_proved, is_clean] += 1
    print(seen)
    assert min(seen["same", verdict, verdict] for verdict in (True, False)) >= 10 // DIVISOR


def test_the_ways_are_those_that_triton_counts():
    """Its counter knows only ld and st, which is all that sm_70 has, and aborts on padding."""
    texts = generated.samples(generated.round_trip, 240 // DIVISOR)
    texts = [re.sub(r"cuda:\d+", "cuda:70", x) for x in texts if not re.search("padded|async", x)]
    questions, ours = [], []
    for text in texts:
        source, shared, target = re.findall(r"^#\w+ = (.*)", text, re.M)[:3]
        *shape, bits = map(int, re.search(r"memdesc<(\d+)x(\d+)xi(\d+)", text).groups())
        for layout, (access, claims) in zip((source, target), verdicts(text).items(), strict=True):
            types = [generated.Sample(x, shape, bits).type for x in (layout, shared)]
            questions.append({"types": types, "shape": shape, "bits": bits, "warps": 2})
            ours.append((claims["conflict-free"].ways, access.bytes_per_lane))
    seen = Counter()
    for (ways, width), theirs in zip(ours, ask_triton("ways", questions), strict=True):
        # Below a word, it misses conflicts between different halves of one bank's words.
        assert ways == theirs if width >= 4 else ways >= (theirs or 0)
        seen["same" if ways == theirs else "lower" if theirs else "aborted"] += 1
    print(seen)
    assert seen["same"] >= 0.9 * len(ours)


def test_an_operation_needs_scratch_memory_where_triton_gives_it_some():
    texts = [generated.scratch_user(random.Random(seed)) for seed in range(300)]
    sizes = ask_triton("shared", ({"text": text} for text in texts))
    assert [bool(read_ttgir(text).rulings) for text in texts] == [size > 0 for size in sizes]


def test_the_live_allocations_are_those_of_tritons_allocator():
    """Triton lets a loop's argument that nothing reads share its memory, and we do not."""
    bodies = (generated.tile_statements(random.Random(seed), [])[0] for seed in range(300))
    texts = [generated.tiles_module("\n".join(body), rows=4) for body in bodies]
    ours = [int(re.search(r"\d+", read_ttgir(x).rulings[0].message)[0]) for x in texts]
    theirs = ask_triton("shared", ({"text": text} for text in texts))
    assert Counter(np.subtract(ours, theirs).tolist()) == {0: 296, 2048: 4}


def tmem_samples():
    """Yields an attribute, the arguments that build it in Triton, its shape and its dtype."""
    tiles = product((64, 128), (4, 16), (1, 2), (1, 2, 4), (8, 32), (False, True))
    for m, n, stride, down, columns, is_pair in tiles:
        cga = [[1, 0]] * is_pair
        keys = f"blockM = {m}, blockN = {n}, colStride = {stride}, CGALayout = {cga}"
        text = f"#ttng.tensor_memory_encoding<{keys}, twoCTAs = {str(is_pair).lower()}>"
        yield text, [[m, n], stride, cga, is_pair, False], [m * down << is_pair, columns], "f16"
    for order, rows, count in product(("mnThenK", "kThenMn"), (16, 64, 128, 512), (1, 4, 16)):
        text = f"#ttng.tensor_memory_scales_encoding<blockRepOrder = {order}>"
        yield text, [[], order], [rows, count], "u8"


def test_tensor_memory_has_tritons_lanes_and_columns():
    samples = list(tmem_samples())
    questions = ({"arguments": arguments, "shape": shape} for _, arguments, shape, _ in samples)
    for (text, _, shape, dtype), bases in zip(samples, ask_triton("tmem", questions), strict=True):
        layout = ls.parse(text, shape=shape, dtype=dtype)
        steps = [
            (at, axis, 1 << n) for axis in bases for n, at in enumerate(bases[axis]) if any(at)
        ]
        # Each bit of an element has a place, but for the one that picks the block of a pair.
        assert 1 << len(steps) + ("twoCTAs = true" in text) == shape[0] * shape[1], text
        for at, axis, step in steps:
            found = {name: x for name, x in layout.apply(*at, shape=shape).items() if x}
            assert found == {axis: step}, (text, shape)
