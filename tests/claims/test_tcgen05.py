"""Blackwell's specs as users paste them. Random ones are in test_tmem_against_enumeration.py."""

import pytest

import layoutsmt as ls
from layoutsmt.hardware.descriptors import descriptor_bits
from layoutsmt.layout.dtype import dtype
from tests.specs import equal, one_access, one_buffer, results, verdict

SM100 = {"arch": "sm_100"}
ACCUMULATOR = one_buffer("tcgen05.mma.m128n64.d") | SM100
K128, TMA128 = {"major": "K", "swizzle": 128}, {"swizzle": 128}


@pytest.mark.parametrize(
    ("name", "bits", "spellings"),
    [
        ("e8m0", 8, "torch.float8_e8m0fnu cutlass::float_ue8m0_t Float8E8M0FNU f8E8M0FNU UE8M0"),
        ("e8m0", 8, "__nv_fp8_e8m0"),
        ("ue4m3", 8, "float_ue4m3_t"),
        ("e4m3", 8, "tl.float8e4nv cutlass.Float8E4M3FN fp8e4nv"),
        ("e2m3", 6, "float6_e2m3fn float_e2m3_t Float6E2M3FN f6E2M3FN"),
        ("e3m2", 6, "float6_e3m2fn cute::float_e3m2_t fp6_e3m2"),
        ("e2m1", 4, "float4_e2m1fn Float4E2M1FN f4E2M1FN"),
        ("e2m1x2", 8, "torch.float4_e2m1fn_x2 __nv_fp4x2_e2m1 float4_e2m1fnx2"),
        ("e3m2_padded", 8, "cutlass::detail::float_e3m2_unpacksmem_t"),
        ("e2m3_byte", 8, "__nv_fp6_e2m3"),
        ("bool", 8, "torch.bool np.bool_ Boolean tl.int1"),
    ],
)
def test_a_dtype_has_every_projects_name(name, bits, spellings):
    assert {(x.name, x.bits) for x in map(dtype, spellings.split())} == {(name, bits)}


def test_six_bits_are_packed_unless_the_hardware_reads_them():
    packed = ls.Buffer((16,), "e2m3")
    assert [packed.byte_offset_of([n]) for n in (1, 2, 4)] == [0, 1, 3]
    spec = one_buffer("S<3,4,3> o 0 o (128,128):(128,1)", "e2m3", umma=K128) | SM100
    found = results(spec)["descriptor"]
    assert found.verdict == "proved"
    assert "16 elements take 16 bytes" in str(found.assumptions)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (one_buffer("Sw<3,4,3> o smem_ptr[6b](unset) o (8,128):(128,1)", "e2m3"), "would split"),
        (one_access(one_buffer("(64):(1)", "e2m3"), "ld", [0], bytes=4), "whole packed"),
        (one_access(one_buffer("(64):(1)", "e2m1_padded"), "ld", [0], bytes=4), "moves 16 bytes"),
        (one_buffer("(8,32):(32,1)", "e2m3_byte", umma=K128), "not e2m3_byte"),
        (one_buffer("(8,64):(1,8)", "e2m1", umma=K128 | {"major": "MN"}), "with this major"),
        (one_buffer("(32,8):(1,32)", "tf32", umma=K128 | {"major": "MN"}), "128B_32B"),
        (one_buffer("(8,32):(32,1)", "tf32", umma=K128 | {"atom": 32}), "MN-major"),
        (one_buffer("(8,64):(64,1)", "f16", umma=K128) | {"arch": "sm_120"}, "no tcgen05.mma"),
        (one_access(one_buffer("S[8:1@TCol]", "f64"), "tcgen05.ld.32x32b.x1", [0]), "whole f64"),
        (one_access(ACCUMULATOR, "ld", [0, 0]), "only by ops such as"),
        (one_access(one_buffer("(8):(1)"), "tcgen05.ld.32x32b.x1", [0]), "in tensor memory"),
        (one_access(ACCUMULATOR, "tcgen05.ld.32x32b.x1", ["tid", 0]), "one address"),
        (one_access(ACCUMULATOR, "tcgen05.ld.32x32b.x1", [0, 0], when="lane < 4"), "all 32 lanes"),
        (one_access(ACCUMULATOR, "tcgen05.ld.16x256b.x64", [0, 0]), "up to .x32"),
        (one_access(ACCUMULATOR, "tcgen05.ld.32x32b.x1.pack::16b", [0, 0]), "not whole f32"),
        (one_access(ACCUMULATOR, "tcgen05.st.32x32b.x1", [0, 0], half_split=1), "two halves"),
        (one_buffer("tcgen05.mma.m256n64.sfa", "u8", scales={"format": "mxf8"}), "one block's"),
        (one_buffer("sf_tmem_layout(128, 4, 1)", "e4m3", scales={"format": "mxfp8"}), "are e8m0"),
        (one_buffer("((512,16),1,4):((64,1),0,16)", "f16", umma=K128), "at most 256 rows"),
        (one_buffer("S[(128,8):(1@TLane,1@TCol)]", "f16", align=2), "on a whole cell"),
        (one_buffer("tcgen05.mma.m64n8.d", base=4 * 8 << 16), "or, with M = 64, of lane 16"),
        (one_buffer("tmem_datapath_layout('F', 64, 8)", base=4 * 8 << 16), "of lane 16"),
        (one_buffer("tcgen05.mma.m128n8.d", "f16", elem_offset=1), "on a whole cell"),
        (one_buffer("smem_ptr[16b](0xZZ) o 8:1", "f16"), r"byte in 'smem_ptr"),
        (one_access(ACCUMULATOR, "SM100_UTCCP_4dp256bit_1cta", [0, 0]), "two buffers"),
        (one_buffer("(128,(16,4)):(4,(0,1))", "u8", scales={"format": "mxfp4"}), "16 elements"),
    ],
)
def test_what_the_hardware_cannot_do_is_bad_input(spec, message):
    with pytest.raises(ls.LayoutError, match=message):
        ls.verify(SM100 | spec)


@pytest.mark.parametrize(
    ("layout", "element", "major", "swizzle", "box"),
    [
        ("S<3,4,3> o 0 o ((128,16),1,(4,2),3):((64,1),0,(16,8192),16384)", "f16", "K", 128, 128),
        (
            "S<3,4,3> o 0 o (((64,2),16),1,4,7):(((1,4096),64),0,1024,8192)",
            "bf16",
            "MN",
            "128B",
            64,
        ),
        ("S<3,4,3> o 0 o ((128,64),1,4,5):((256,1),0,64,32768)", "e2m1", "K", "SW128", 128),
        ("S<3,4,3> o 0 o ((128,32),1,4):((1,128),0,4096)", "e2m1_padded", "MN", 128, 128),
        ("S<3,4,3> o 0 o ((8,16),16,4):((64,1),512,16)", "f16", "K", 128, 128),
        (
            "tCsA:  Sw<3,4,3>_smem_ptr[16b](SMEM_ADDR_A) o ((_128,_16),_1,_4):((_64,_1),_0,_16)",
            *("f16", "K", 128, 128),
        ),
        ("S<2,5,2> o 0 o (((32,4),8),1,4):(((1,1024),32),0,256)", "tf32", "MN", "128B_32B", 32),
        (
            "UMMA::tile_to_mma_shape(UMMA::Layout_K_SW64_Atom<half_t>{}, "
            "make_shape(make_shape(_128{}, _16{}), _1{}, _4{}, _2{}))",
            *("f16", "K", 64, 128),
        ),
        (
            "tile_to_shape(UMMA::Layout_MN_SW128_32B_Atom<float>{}, "
            "Shape<_128, _32>{}, Step<_2, _1>{})",
            *("f32", "MN", "CU_TENSOR_MAP_SWIZZLE_128B_ATOM_32B", 32),
        ),
    ],
)
def test_cutes_operands_have_a_box_and_a_descriptor(layout, element, major, swizzle, box):
    def found(mode):
        keys = {"tma": {"swizzle": mode}, "umma": {"major": major, "swizzle": swizzle}}
        return results(
            one_buffer(layout, element, swizzle_units="bytes", align=1024, **keys) | SM100
        )

    right = found(swizzle)
    assert [right[x].verdict for x in ("tma", "descriptor")] == ["proved", "proved"]
    assert f"the box ({box}, " in right["tma"].message
    assert found(32)["tma"].verdict == "refuted"


def test_a_derived_box_does_not_join_the_rows_of_a_narrow_tile():
    spec = one_buffer("S<3,4,3> o 0 o ((128,32),1,2):((64,1),0,32)", "e4m3", tma=TMA128)
    assert verdict(spec, "tma") == "unknown"


def test_tma_takes_a_partition_by_another_k_step():
    layout = "S<3,4,3> o 0 o ((128,16),1,8,3):((128,1),0,16,16384)"
    found = [verdict(one_buffer(layout, "u8", tma={"swizzle": x}), "tma") for x in (128, 64)]
    assert found == ["proved", "refuted"]


@pytest.mark.parametrize(("base", "expected"), [(96, "proved"), (112, "unknown")])
def test_no_source_says_what_is_read_across_a_row_of_the_swizzle(base, expected):
    tile = one_buffer("Sw<3,4,3> o smem_ptr[16b](unset) o (128,16):(64,1)", "f16", base=base)
    tile["buffer"]["t"]["umma"] = K128
    tile["buffer"]["a"] = {"layout": "tcgen05.mma.m128n8.a", "dtype": "f16"}
    copy = {"src": "t", "dst": "a", "op": "cute::SM100_UTCCP_128dp256bit_1cta"}
    found = results(tile, permute={"cp": copy})
    assert [found[x].verdict for x in ("descriptor", "correct")] == [expected] * 2


def test_a_descriptors_bits():
    assert descriptor_bits(128, 16, 1024, is_umma=True) == 0x4000404000010000
    assert descriptor_bits(128, 16, 16, 32, is_umma=True) >> 61 == 1


@pytest.mark.parametrize(
    ("name", "shape", "printed"),
    [
        ("m128n64.d", [128, 64], "(_128,_64):(_65536,_1)"),
        ("m64n64.d", [64, 64], "((_16,_4),_64):((_65536,_2097152),_1)"),
        ("cta_group::2.m256n64.d", [128, 64], "(_128,_64):(_65536,_1)"),
        ("cta_group::2.m128n64.d", [64, 64], "(_64,(_32,_2)):(_65536,(_1,_4194304))"),
    ],
)
def test_each_accumulator_is_cutlasss(name, shape, printed):
    own = {"layout": f"tcgen05.mma.{name}", "shape": shape}
    assert equal(own, f"tmem_[32b](0x0000.0000) o {printed}", **SM100) == "proved"
    assert equal(own, f"tmem_[32b](0x0000.0008) o {printed}", **SM100) == "refuted"


@pytest.mark.parametrize(
    ("name", "shape", "printed"),
    [
        ("m128n64.d", [128, 64], "((_128,_64),_1,_1):((_65536,_1),_0,_0)"),
        ("m64n64.d", [64, 64], "(((_16,_4),_64),_1,_1):(((_65536,_2097152),_1),_0,_0)"),
        ("m128n8.d", [3, 128, 16], "((_128,_8),_1,_2,_3):((_65536,_1),_0,_8,_16)"),
        # Rows in two parts are not a partition.
        ("m64n8.d", [64, 8], "((_16,_4),_8):((_65536,_2097152),_1)"),
    ],
)
def test_a_printed_partition_is_read_by_rows_and_columns(name, shape, printed):
    own = {"layout": f"tcgen05.mma.{name}", "shape": shape}
    assert equal(own, f"tCtAcc: tmem_[32b](TMEM_ADDR) o {printed}") == "proved"
    assert equal(own, f"tmem_[32b](0x0000.0008) o {printed}") == "refuted"


def test_a_tensor_keeps_cutes_modes_unless_it_is_a_partition():
    def shape(layout, **keys):
        return ls.convert(f"tmem_[32b](unset) o {layout}", "tirx", **keys).shape

    partition = "((128,8),1,1):((65536,1),0,0)"
    assert (shape(partition), shape(partition, shape=(1024, 1, 1))) == ((128, 8), (1024, 1, 1))
    assert shape("((16,4),8,2):((65536,2097152),1,8)") == (64, 8, 2)
    assert shape("((128,2),8,2):((65536,8),1,16)") == (256, 8, 2)
    assert "blockN = 8" in ls.convert(f"tmem_[32b](unset) o {partition}", "triton").text


@pytest.mark.parametrize(
    ("tiler", "tiled", "cells", "registers", "right", "wrong"),
    [
        (
            *("((_4,_32):(_32,_1),_32:_1)", "((_32,_4),(_32,_32)):((_0,_1),(_128,_4))", 1024),
            *("(_32,_32):(_32,_1)", "32dp32b32x", "16dp256b8x"),
        ),
        (
            "((_128,_16):(_32,_1),_1:_0,_1:_0)",
            *("((_32,_4),(_32,_16)):((_0,_1),(_4,_128))", 512),
            *("((_4,_8),(_2,_2,_4)):((_2,_32),(_1,_256,_8))", "16dp256b4x", "16dp128b8x"),
        ),
    ],
)
@pytest.mark.parametrize("op", ["LOAD", "STORE"])
def test_a_printed_tmem_copy_is_read_on_its_side_in_registers(
    tiler, tiled, cells, registers, right, wrong, op
):
    tmem = f"(_32,_{cells}):(_0,_1)"
    src, dst = (tmem, registers) if op == "LOAD" else (registers, tmem)
    printed = f"""TiledCopy
      Tiler_MN:       {tiler}
      TiledLayout_TV: {tiled}
    Copy_Atom
      ThrID:        _32:_1
      ValLayoutSrc: {src}
      ValLayoutDst: {dst}
      ValLayoutRef: {tmem}
      ValueType:    32b"""

    def verdicts(shape):
        access = {"buffer": "t", "op": f"SM100_TMEM_{op}_{shape}", "fragment": printed}
        tile = one_buffer("tmem_[32b](0x0000.0000) o ((_128,_64),_1,_1):((_65536,_1),_0,_0)")
        return {x.verdict for x in results(tile, access={"a": access | {"covers": True}}).values()}

    assert verdicts(right) == {"proved"}
    assert "refuted" in verdicts(wrong)


def test_an_accumulator_of_64_rows_may_start_at_lane_16():
    assert verdict(one_buffer("tcgen05.mma.m64n8.d", base=4 * 16 << 16), "well-formed") == "proved"


@pytest.mark.parametrize(("strides", "expected"), [("4,16", "proved"), ("128,4", "refuted")])
def test_k_steps_may_share_a_scale(strides, expected):
    keys = {"shape": [128, 16], "scales": {"format": "mxfp8"}, "overlap": True}
    spec = one_buffer(f"S[(4,32,4,4):({strides},1,0)]", "e8m0", **keys)
    assert verdict(spec, "scales") == expected


def test_tvms_operands_are_the_built_in_ones():
    call = "tmem_mma_operand_layout('{}', (64, 16), 'float32', M=128, cta_group=2)"
    own = {"layout": "tcgen05.mma.cta_group::2.m128n16.d", "shape": [64, 16]}
    assert [equal(own, call.format(x)) for x in "DA"] == ["proved", "refuted"]
    assert equal(own | {"layout": own["layout"][:-1] + "a"}, call.format("A")) == "proved"


def test_a_pair_splits_its_rows_between_its_blocks():
    layout = ls.parse("tcgen05.mma.cta_group::2.m128n64k16.d")
    assert layout.apply(70, 40, shape=(128, 64)) == {"cbx": 1, "TLane": 70, "TCol": 8}


@pytest.mark.parametrize(
    ("layout", "element", "op", "fragment"),
    [
        ("m64n32.d", "f32", "tcgen05.ld.sync.aligned.16x256b.x2.b32", "16x256b.x2"),
        ("m128n32.d", "f16", "SM100_TMEM_LOAD_32dp32b8x_16b", "32x32b.x8"),
        ("m128n32.d", "f32", "tcgen05.st.16x128b.x4", "16x128b.x4(4, 2)"),
    ],
)
def test_a_fragment_gives_the_whole_access(layout, element, op, fragment):
    access = {"buffer": "t", "op": op, "fragment": f"tcgen05.{fragment}", "covers": True}
    found = results(one_buffer(f"tcgen05.mma.{layout}", element), access={"a": access})
    assert {"own-lanes", "delivers", "covers"} <= set(found)
    assert {x.verdict for x in found.values()} == {"proved"}


def test_registers_that_get_the_empty_half_of_a_cell_are_not_delivered():
    keys = {"fragment": "tcgen05.32x32b.x1", "threads": 128, "loops": {"j": 4}}
    tile = one_buffer("tcgen05.mma.m128n8.d", "f16")
    found = results(one_access(tile, "tcgen05.ld.32x32b.x1", ["32*warp", "2*j"], **keys))
    assert found["delivers"].verdict == "refuted"
    assert ".pack::16b" in found["delivers"].message


def test_epilogue_warps_take_the_quarter_of_their_own_number():
    def found(row, address):
        keys = {"threads": 192, "when": "warp >= 2", "address": address}
        return results(one_access(ACCUMULATOR, "tcgen05.ld.32x32b.x64", [row, 0], **keys))

    right = found("32 * (warp % 4)", "warp % 4 << 21")
    assert {x.verdict for x in right.values()} == {"proved"}
    wrong = found("32 * (warp - 2)", "32 * (warp - 2)")
    assert (
        "lanes 0 to 31, but that warp can reach only lanes 64 to 95" in wrong["own-lanes"].message
    )
    assert wrong["address"].verdict == "refuted"


def test_16_lanes_that_start_between_the_halves_are_unknown():
    assert (
        verdict(one_access(ACCUMULATOR, "tcgen05.ld.16x64b.x1", [8, 0]), "own-lanes") == "unknown"
    )


@pytest.mark.parametrize(("split", "expected"), [(16, "proved"), (8, "refuted")])
def test_the_halves_of_16x32bx2_may_meet(split, expected):
    spec = one_access(ACCUMULATOR, "tcgen05.st.16x32bx2.x16", [0, 0], half_split=split)
    assert verdict(spec, "race-free") == expected


def test_claims_hold_for_every_width():
    def found(steps):
        tile = one_buffer("S[(128,32*n):(1@TLane,1@TCol)]") | {
            "params": {"n": {"min": 1, "max": 4}}
        }
        keys = {"threads": 128, "loops": {"j": steps}, "covers": True}
        return results(one_access(tile, "tcgen05.ld.32x32b.x32", ["32*warp", "32*j"], **keys))

    assert {x.verdict for x in found("n").values()} == {"proved"}
    assert found("min(n, 3)")["covers"].witness["params"] == {"n": 4}


def test_a_pool_is_laid_out_by_columns():
    def verdicts(**last):
        buffers = {
            "d": {"layout": "tcgen05.mma.m64n256.d", "dtype": "f32", "pool": "p"},
            "sf": {"layout": "sf_tmem_layout(128, 4, 1)", "dtype": "e8m0", "after": "d"},
            "x": {"dtype": "f32", "pool": "p", **last},
        }
        return {x.verdict for x in ls.verify(SM100 | {"buffer": buffers}).results}

    assert verdicts(layout="tmem_datapath_layout('F', 64, 256, sub_slab=1)") == {"proved"}
    assert "refuted" in verdicts(layout="tmem_datapath_layout('F', 64, 264, sub_slab=1)")
    assert verdicts(layout="tmem_[32b](0x0000.0104) o (128,8):(65536,1)") == {"proved"}
    assert "refuted" in verdicts(layout="tmem_[32b](0x0000.0103) o (128,8):(65536,1)")
    assert "refuted" in verdicts(layout="tmem_datapath_layout('F', 64, 8, 1)", capacity=8)


def scale_path(shared, **scales):
    """CUTLASS's nvfp4 scales, as its DSL prints them."""
    printed = "((((32,4),4),(16,4)),1,4):((((262144,4),8388608),(0,1)),0,16)"
    use = {"format": "nvfp4"}
    buffers = {
        "s": {"layout": shared, "dtype": "e4m3", "scales": use, "tma": {"swizzle": 0}},
        "t": {
            "layout": f"tensor<ptr<f8E4M3FN, tmem, align<16>> o {printed}>",
            "scales": use | scales,
        },
    }
    copy = {"src": "s", "dst": "t", "op": "tcgen05.cp.cta_group::1.32x128b.warpx4"}
    found = ls.verify(SM100 | {"buffer": buffers, "permute": {"cp": copy}}).results
    return {f"{x.subject} {x.claim}": x for x in found if x.verdict != "proved"}


def test_the_path_of_a_scale_factor():
    chunks = "((((32,4),1),(16,4)),1,4,5):((((16,4),0),(0,1)),0,512,2048)"
    assert scale_path(chunks, column="4 * step", id=0) == {}
    (wrong,) = scale_path(chunks, column="step").values()
    assert wrong.witness["cells"]["layout"] == {"lane": 0, "column": 4, "bit": 0}
    (wrong,) = scale_path(chunks, id="step").values()
    assert "scale id 1, but with nvfp4 it is 0" in wrong.message
    faults = scale_path(chunks.replace("(16,4),0)", "(4,128),0)"))
    assert {"buffer.s scales", "permute.cp correct"} <= set(faults)
    assert faults["permute.cp correct"].witness["addresses"] == {"hardware": 16, "layout": 4}


def nvfp4_b(rows, mmas, **keys):
    """CUTLASS's scales of B in tensor memory, with the MMAs along N next to each other."""
    shape = f"((((_32,_{rows // 32}),_4),(_16,_4)),_{mmas},_4)"
    strides = f"((((_262144,_4),_8388608),(_0,_1)),_{rows // 8},_{mmas * rows // 8})"
    use = {"format": "nvfp4", "operand": "b"} | keys
    return one_buffer(f"tmem_[8b](0x0000.0000) o {shape}:{strides}", "ue4m3", scales=use) | SM100


@pytest.mark.parametrize(
    ("rows", "mmas", "n", "right"),
    [
        (128, 2, {}, "8*step + 4*stage"),
        (256, 1, {"n": 128}, "8*step + 4*stage"),
        (256, 2, {"n": 192}, "16*step + 8*stage"),
    ],
)
def test_each_mma_along_n_has_a_column_of_its_own(rows, mmas, n, right):
    found = results(nvfp4_b(rows, mmas, column=right, **n))["scales"]
    assert (found.verdict, "each of 2 MMAs" in found.message) == ("proved", True)
    assert verdict(nvfp4_b(rows, mmas, column=right.split("+")[0], **n), "scales") == "refuted"


@pytest.mark.parametrize(("column", "expected"), [("4 * stage", "proved"), (0, "refuted")])
def test_a_view_of_several_mmas_scales_keeps_their_n(column, expected):
    spec, use = nvfp4_b(128, 2), {"format": "nvfp4", "operand": "b", "column": column}
    spec["buffer"]["v"] = {"view": "t[:, 0:4]", "scales": use}
    assert verdict(spec, "scales") == expected


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (nvfp4_b(128, 2, n=256), "gives one MMA 128 rows"),
        (nvfp4_b(64, 2, operand="a"), "gives one MMA 64 rows"),
        (nvfp4_b(128, 1, n=8, m=256), "multiple of 16 up to 256, not 8"),
        (nvfp4_b(128, 1, operand="a", cta_group=0), "has m = 128"),
        (
            one_buffer(
                "(((32,4),(32,1)),1,4):(((16,4),(0,1)),0,1)", "u8", scales={"format": "mxfp4"}
            ),
            "1 scales of a row, but mxfp4 reads 2",
        ),
    ],
)
def test_the_keys_of_scales_must_agree_with_the_text(spec, message):
    with pytest.raises(ls.LayoutError, match=message):
        ls.verify(spec)


@pytest.mark.parametrize(
    ("right", "wrong", "element"),
    [
        ("(8,(32,2)):(32,(1,256))", "(8,(2,32)):(32,(256,1))", "e2m1"),
        ("((128,16),1,8):((16,1),0,2048)", "((128,16),1,8):((8,1024),0,1)", "f16"),
        ("((8,16),1,1,8):((16,1),0,0,128)", "((8,16),1,1,8):((128,8),0,0,1)", "f16"),
        ("((32,4),4):((16,4),1)", "((32,4),4):((16,1),4)", "e8m0"),
    ],
)
def test_a_derived_box_has_no_stride_in_its_innermost_dimension(right, wrong, element):
    found = [results(one_buffer(x, element, tma={"swizzle": 0}))["tma"] for x in (right, wrong)]
    assert [x.verdict for x in found] == ["proved", "refuted"]
    assert "innermost one has no stride" in found[1].message


def test_a_padded_element_is_where_it_is_packed():
    padded = {"layout": "(16,2):(1,16)", "dtype": "e2m1_padded"}
    assert equal(padded, "(16,2):(1,32)", "e2m1") == "proved"
    assert equal(padded, "(16,2):(2,32)", "e2m1") == "refuted"


@pytest.mark.parametrize(("base", "expected"), [(16, "proved"), (8, "refuted")])
def test_padded_elements_take_their_whole_group_of_a_pool(base, expected):
    buffers = {
        "a": {"layout": "(8):(1)", "dtype": "u8", "pool": "p"},
        "b": {"layout": "(8):(1)", "dtype": "e2m1_padded", "pool": "p", "base": base},
    }
    assert verdict({"buffer": buffers}, "disjoint") == expected


@pytest.mark.parametrize(
    ("arch", "align", "expected"), [("sm_100", 32, "proved"), ("sm_120", 16, "refuted")]
)
def test_global_accesses_of_32_bytes(arch, align, expected):
    tile = one_buffer("(256):(1)", scope="global", align=align)
    spec = one_access(tile, "ld.global.nc.v8.f32", ["8 * lane"])
    assert verdict(spec | {"arch": arch}, "aligned") == expected
    with pytest.raises(ls.LayoutError, match="sm_100 or later"):
        ls.verify(spec | {"arch": "sm_90"})


@pytest.mark.parametrize(("align", "expected"), [(32, "proved"), (16, "refuted")])
def test_a_permute_may_load_32_bytes_from_global_memory(align, expected):
    buffers = {
        "g": {"layout": "(256):(1)", "dtype": "f32", "scope": "global", "align": align},
        "s": {"layout": "(256):(1)", "dtype": "f32"},
    }
    keys = {"src": "g", "dst": "s", "load_bytes": 32}
    schedule = {"at": ["8 * lane + i"], "for": {"i": 8}}
    spec = SM100 | {"buffer": buffers}
    assert verdict(spec | {"permute": {"p": keys | schedule}}, "correct") == expected
    with pytest.raises(ls.LayoutError, match="give `at`"):
        ls.verify(spec | {"permute": {"p": keys}})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("layout", "element", "umma", "at"),
    [
        ("((32,16),1,4):((64,1),0,16)", "f16", K128, None),
        (
            "(32,32):(1,32)",
            "tf32",
            {"major": "MN", "swizzle": "128B_32B"},
            ["lane // 4", "lane % 4"],
        ),
    ],
)
def test_fix_gives_a_layout_that_the_descriptor_reads(layout, element, umma, at):
    spec = one_buffer(layout, element, umma=umma, align=1024) | SM100
    keys = {"overlap": True} if at else {"loops": {"k": 4}, "max_ways": 4}
    fix = ls.fix(one_access(spec, "st", at or ["lane", 0, "k"], **keys))
    assert fix.buffers["t"].verdict == "proved"
    assert {x.verdict for x in ls.verify(fix.tables).results} == {"proved"}


def test_show_draws_tensor_memory_by_lane_and_column():
    tile = one_buffer("tmem_[32b](0x0020.0010) o (32,4):(65536,1)")
    text = str(ls.show(one_access(tile, "tcgen05.ld.32x32b.x4", [0, 0]) | SM100))
    assert "own-lanes" in text
    assert "33:19" in text
