"""`tcgen05.mma` and `.cp` against numpy, with both memories laid out by the manual's formulas."""

from dataclasses import dataclass

import ml_dtypes
import numpy as np
import pytest

from layoutsmt.sim import UnsupportedPtxError, run_ptx
from tests.sim.kernels import kernel, kinds

# The numpy type, the code in the instruction descriptor, and the bits of each input type.
TYPES = {
    "f16": (np.float16, 0, 16),
    "bf16": (ml_dtypes.bfloat16, 1, 16),
    "tf32": (np.float32, 2, 32),
    "e4m3": (ml_dtypes.float8_e4m3fn, 0, 8),
    "e5m2": (ml_dtypes.float8_e5m2, 1, 8),
    "e2m3": (ml_dtypes.float6_e2m3fn, 3, 6),
    "e3m2": (ml_dtypes.float6_e3m2fn, 4, 6),
    "e2m1": (ml_dtypes.float4_e2m1fn, 5, 4),
    "s8": (np.int8, 1, 8),
}
DEPTHS = {"tf32": 8, "f16": 16, "f8f6f4": 32, "i8": 32, "mxf8f6f4": 32, "mxf4": 64, "mxf4nvf4": 64}
SUMS = {"f16": (np.float16, 0), "f32": (np.float32, 1), "s32": (np.int32, 2)}
# By the span in bytes: the descriptor's mode, and CuTe's Swizzle<B, M, S>. 129 has 32-byte atoms.
SWIZZLES = {
    0: (0, 0, 4, 3),
    32: (6, 1, 4, 3),
    64: (4, 2, 4, 3),
    128: (2, 3, 4, 3),
    129: (1, 2, 5, 2),
}
B_START, SHARED_BYTES = 16384, 32768
# The columns of D, of an A in tensor memory, and of the scales.
D, A, SFA, SFB, COLUMNS = 0, 64, 80, 96, 128


def run(instruction, shared, tmem):
    """Fills both memories of each block, runs one thread's instruction, and reads tensor memory."""
    blocks, cells = len(shared), ", ".join(f"v{i}" for i in range(COLUMNS))
    group = f"cta_group::{blocks}"
    sync = "barrier.cluster.arrive; barrier.cluster.wait;"
    transfers = [
        (16 * i, ", ".join(f"v{4 * i + j}" for j in range(4))) for i in range(COLUMNS // 4)
    ]
    body = f""".reg .b32 v<{COLUMNS}>, taddr, rank; .reg .pred warp0, leader;
    mov.u32 rank, %cluster_ctarank; setp.lt.u32 warp0, tid, 32;
    mad.lo.u32 %r0, rank, 128, tid; setp.eq.u32 leader, %r0, 0; setp.eq.u32 %p1, tid, 0;
    @%p1 mbarrier.init.shared.b64 [base+{SHARED_BYTES}], 1;
    @warp0 tcgen05.alloc.{group}.sync.aligned.shared::cta.b32 [base+{SHARED_BYTES + 8}], {COLUMNS};
    ld.param.u64 %rd0, [image]; mad.wide.u32 %rd0, rank, {SHARED_BYTES}, %rd0;
    @%p1 mbarrier.init.shared.b64 [base+{SHARED_BYTES + 16}], 1;
    @%p1 mbarrier.arrive.expect_tx.shared.b64 _, [base+{SHARED_BYTES + 16}], {SHARED_BYTES};
    @%p1 cp.async.bulk.shared::cta.global.mbarrier::complete_tx::bytes
      [base], [%rd0], {SHARED_BYTES}, [base+{SHARED_BYTES + 16}];
    @%p1 mbarrier.try_wait.parity.shared.b64 %p2, [base+{SHARED_BYTES + 16}], 0;
    {sync} mad.wide.u32 %rd1, %r0, {4 * COLUMNS}, out;
    shr.u32 taddr, tid, 5; shl.b32 taddr, taddr, 21;
    {" ".join(f"ld.global.v4.u32 {{{v}}}, [%rd1+{at}];" for at, v in transfers)}
    tcgen05.st.sync.aligned.32x32b.x{COLUMNS}.b32 [taddr], {{{cells}}};
    tcgen05.wait::st.sync.aligned; {sync}
    @leader {instruction};
    @leader tcgen05.commit.{group}.mbarrier::arrive::one.shared::cluster.multicast::cluster.b64
      [base+{SHARED_BYTES}], {2**blocks - 1};
    mbarrier.try_wait.parity.shared.b64 %p2, [base+{SHARED_BYTES}], 0;
    tcgen05.ld.sync.aligned.32x32b.x{COLUMNS}.b32 {{{cells}}}, [taddr];
    {" ".join(f"st.global.v4.u32 [%rd1+{at}], {{{v}}};" for at, v in transfers)}
    {sync} @warp0 tcgen05.dealloc.{group}.sync.aligned.b32 0, {COLUMNS}; ret;"""
    launch = {"grid": blocks, "cluster": blocks, "block": 128, "shared_bytes": SHARED_BYTES + 32}
    result = tmem.copy()
    trace = run_ptx(kernel(body, ", .param .u64 image"), args=[result, shared], **launch)
    return kinds(trace), result


def descriptor(start, lbo, sbo, swizzle):
    """Dynamic shared memory starts at the address 1024."""
    return (
        1024 + start >> 4 | lbo >> 4 << 16 | sbo >> 4 << 32 | 1 << 46 | SWIZZLES[swizzle][0] << 61
    )


def chunks(values, name, per_chunk):
    """Packs the last axis into 16 bytes at a time, from the lowest bit, with padding after."""
    dtype, _, bits = TYPES[name]
    codes = values.astype(dtype, order="C").view(f"u{np.dtype(dtype).itemsize}")
    numbers = [
        sum(int(x) << bits * i for i, x in enumerate(row)) for row in codes.reshape(-1, per_chunk)
    ]
    packed = np.frombuffer(b"".join(x.to_bytes(16, "little") for x in numbers), np.uint8)
    return packed.reshape(len(values), -1, 16)


def lay_out(shared, start, matrix, name, per_chunk, is_k_major, swizzle):
    """Stores a matrix in its canonical layout, and returns its descriptor."""
    data = chunks(matrix if is_k_major else matrix.T, name, per_chunk)
    width, height = max(swizzle // 16, 1), 4 if swizzle == 129 else 8
    group_bytes = 16 * width * height
    panel_bytes = group_bytes * (len(data) // height)
    _, bits, base, shift = SWIZZLES[swizzle]
    for line, chunk in np.ndindex(data.shape[:2]):
        at = start + line * 16 * width + chunk % width * 16 + chunk // width * panel_bytes
        at ^= at >> shift & (1 << bits) - 1 << base
        shared[at : at + 16] = data[line, chunk]
    steps = (panel_bytes, group_bytes) if is_k_major or swizzle else (group_bytes, panel_bytes)
    return descriptor(start, *steps, swizzle)


@dataclass
class Mma:
    kind: str = "f16"
    types: tuple = ("f16", "f16")
    sums: str = "f32"
    m: int = 128
    n: int = 32
    blocks: int = 1
    majors: str = "KK"
    swizzle: int = 128
    ws: bool = False
    a_in_tmem: bool = False
    first_lane: int = 0
    scale_block: int = 0
    scale_ids: tuple = (0, 0)
    negates: bool = False
    factor: float = 1
    disabled: int = 0
    flips: int = 0

    def cell(self, row, column):
        """Returns the block, lane and column of an element of D."""
        rows = self.m // self.blocks
        block, row = divmod(row, rows)
        if self.m == 64 and not self.ws:
            return block, self.first_lane + row % 16 + 32 * (row // 16), column
        part, column = divmod(column, self.n * rows // 128)
        return block, row + rows * part, column

    def scales(self, rng, tmem, k):
        """Returns each operand's factors. A lane holds only those that its own quarter needs."""
        is_nvfp4, found = self.scale_block == 16, []
        dtype = ml_dtypes.float8_e4m3fn if is_nvfp4 else ml_dtypes.float8_e8m0fnu
        cells = tmem.view(np.uint8).reshape(*tmem.shape, 4)
        for count in (self.m, self.n):
            found.append(2.0 ** rng.integers(-2, 3, (count, k // self.scale_block)))
        of_a, of_b = (x.astype(dtype).view(np.uint8) for x in found)
        a_bytes, b_bytes = (slice(x, x + of_a.shape[1]) for x in self.scale_ids)
        for row, column in np.ndindex(self.m, self.n):
            block, lane, own = self.cell(row, column)
            cells[block, lane, SFA + row % (self.m // self.blocks) // 32, a_bytes] = of_a[row]
            cells[block, lane // 32 * 32 + own % 32, SFB + own // 32, b_bytes] = of_b[column]
        return [x.repeat(self.scale_block, axis=1) for x in found]

    def instruction(self, a, b):
        codes = [1 if self.kind.startswith("mxf4") else TYPES[x][1] for x in self.types]
        bits = codes[0] << 7 | codes[1] << 10 | self.negates << 14 | self.n << 14 | self.m << 20
        bits |= (self.majors[0] != "K") << 15 | (self.majors[1] != "K") << 16
        name = f"tcgen05.mma{'.ws' * self.ws}.cta_group::{self.blocks}.kind::{self.kind}"
        if self.scale_block:
            bits |= (
                self.scale_ids[0] << 29 | self.scale_ids[1] << 4 | (self.scale_block == 32) << 23
            )
            name, rest = f"{name}.block_scale.block{self.scale_block}", f"[{SFA}], [{SFB}], "
        else:
            bits |= SUMS[self.sums][1] << 4
            masks = (str(self.disabled >> 32 * i & 2**32 - 1) for i in range(4 * self.blocks))
            rest = f"{{{', '.join(masks)}}}, " * bool(self.disabled)
        rest += f"{int(self.factor > 0)}" + ", 2" * (self.factor == 0.25)
        return f"{name} [{(self.first_lane << 16) + D}], {a}, {b}, {bits ^ self.flips}, {rest}"

    def run(self):
        rng, k, dtype = np.random.default_rng(0), DEPTHS[self.kind], SUMS[self.sums][0]
        a, b = (rng.integers(-3, 4, (rows, k)).astype(float) for rows in (self.m, self.n))
        shared = np.zeros((self.blocks, SHARED_BYTES), np.uint8)
        tmem = np.zeros((self.blocks, 128, COLUMNS), np.uint32)
        operands = []
        for matrix, start, name, major in zip(
            (a, b), (0, B_START), self.types, self.majors, strict=True
        ):
            for image, part in zip(shared, np.split(matrix, self.blocks), strict=True):
                bits = lay_out(image, start, part, name, k // 2, major == "K", self.swizzle)
            operands.append(bits)
        if self.a_in_tmem:
            shared[:, :B_START], operands[0] = 0, f"[{(self.first_lane << 16) + A}]"
            words = chunks(a, self.types[0], k // 2).reshape(self.m, -1).view(np.uint32)
            for row, column in np.ndindex(self.m, self.n):
                tmem[self.cell(row, column)[:2]][A : A + 8] = words[row]
        if self.scale_block:
            a, b = (x * y for x, y in zip((a, b), self.scales(rng, tmem, k), strict=True))
        before = 4 * rng.integers(-9, 9, (self.m, self.n))
        after = (-1 if self.negates else 1) * a @ b.T + self.factor * before
        at = tuple(np.array([self.cell(*x) for x in np.ndindex(self.m, self.n)]).T)
        is_kept = [self.disabled >> int(128 * x + y) & 1 for x, y in zip(*at[:2], strict=True)]
        expected = tmem.copy()
        for image, values in (
            (tmem, before.ravel()),
            (expected, np.where(is_kept, before.ravel(), after.ravel())),
        ):
            image[at] = (values + 0.0).astype(dtype).view(f"u{np.dtype(dtype).itemsize}")
        found, result = run(self.instruction(*operands), shared, tmem)
        # A zero may have either sign.
        result[at] *= result[at] != 1 << 8 * np.dtype(dtype).itemsize - 1
        return found, np.array_equal(result, expected)


FP8, FP4 = ("e4m3", "e5m2"), ("e2m1", "e2m1")
CASES = [
    *(Mma(swizzle=x, majors=y) for x in (0, 32, 64, 128) for y in ("KK", "MN")),
    Mma(types=("bf16", "bf16"), negates=True, factor=0.25),
    Mma(sums="f16", factor=0),
    Mma("tf32", ("tf32", "tf32")),
    Mma("tf32", ("tf32", "tf32"), majors="MN", swizzle=129),
    Mma("i8", ("s8", "s8"), "s32", majors="KN"),
    Mma("f8f6f4", FP8, majors="MK"),
    Mma("f8f6f4", ("e2m3", "e2m1")),
    Mma(m=64, first_lane=16, a_in_tmem=True),
    Mma(m=256, blocks=2, disabled=0xF0 << 128 | 5),
    Mma(m=256, blocks=2, disabled=2**128 - 1),
    Mma(m=128, blocks=2, a_in_tmem=True),
    Mma(m=64, n=64, ws=True),
    Mma(m=32, n=64, ws=True),
    Mma("mxf8f6f4", ("e3m2", "e4m3"), n=64, scale_block=32, scale_ids=(1, 3)),
    Mma("mxf4", FP4, m=256, blocks=2, scale_block=32, scale_ids=(2, 0)),
    Mma("mxf4nvf4", FP4, m=128, n=128, blocks=2, scale_block=16),
    Mma("mxf4nvf4", FP4, scale_block=16, a_in_tmem=True),
]


@pytest.mark.parametrize("case", CASES)
def test_an_mma_equals_numpy(case):
    assert case.run() == (set(), True)


@pytest.mark.parametrize(
    ("case", "kind"),
    [
        (Mma(flips=1 << 6), "tmem"),
        (Mma(flips=2 << 7), "tmem"),
        (Mma(flips=1 << 24), "tmem"),
        (Mma(flips=4 << 17), "tmem"),
        (Mma(flips=16 << 17), "out-of-bounds"),
        (Mma("tf32", ("tf32", "tf32"), majors="MN"), "tmem"),
        (Mma("mxf4", FP4, scale_block=32, scale_ids=(1, 0)), "tmem"),
        (Mma(first_lane=16), "misaligned"),
        (Mma(a_in_tmem=True, flips=8 << 17), "tmem"),
    ],
)
def test_an_invalid_mma_is_a_fault(case, kind):
    assert case.run()[0] == {kind}


@pytest.mark.parametrize(
    ("shape", "quarters"),
    [
        ("128x256b", [0, 1, 2, 3]),
        ("128x128b", [0, 1, 2, 3]),
        ("64x128b.warpx2::02_13", [0, 1, 0, 1]),
        ("64x128b.warpx2::01_23", [0, 0, 1, 1]),
        ("32x128b.warpx4", [0, 0, 0, 0]),
    ],
)
def test_each_block_of_a_pair_copies_its_own_rows(shape, quarters):
    rows = np.random.default_rng(0).integers(-99, 99, (2, 128, 32), np.int8)
    shared, tmem = np.zeros((2, SHARED_BYTES), np.uint8), np.zeros((2, 128, COLUMNS), np.uint32)
    bits, _ = (lay_out(shared[x], 0, rows[x], "s8", 16, True, 64) for x in range(2))
    found, result = run(f"tcgen05.cp.cta_group::2.{shape} [4], {bits}", shared, tmem)
    count = 8 if "256b" in shape else 4
    words = rows.view(np.uint32).reshape(2, 4, 32, 8)[:, quarters].reshape(2, 128, 8)
    tmem[..., 4 : 4 + count] = words[..., :count]
    assert found == set()
    assert np.array_equal(result, tmem)


def test_a_descriptor_must_be_tcgen05s_own():
    memories = np.zeros((1, SHARED_BYTES), np.uint8), np.zeros((1, 128, COLUMNS), np.uint32)
    copy, bits = "tcgen05.cp.cta_group::1.128x128b [0], {}", descriptor(0, 16, 1024, 128)
    assert run(copy.format(bits), *memories)[0] == set()
    assert run(copy.format(bits ^ 1 << 46), *memories)[0] == {"tmem"}
    assert run(copy.format(bits | 1 << 61), *memories)[0] == {"tmem"}
    assert run(copy.format(descriptor(0, 16, 128, 0) | 1 << 49), *memories)[0] == set()
    with pytest.raises(UnsupportedPtxError, match="base offset"):
        run(copy.format(bits | 1 << 49), *memories)
