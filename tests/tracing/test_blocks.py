"""Which blocks run: those that the user names, in the clusters that the host gives."""

import numpy as np
import pytest

import layoutsmt as ls
from tests.tracing.commands import as_json, ptx, run, written

# x[blockIdx.y][blockIdx.x] = the cluster's size, in a grid that is 4 wide.
MARK = ptx(
    "ld.param.u64 %rd0, [x]; mov.u32 %r0, %ctaid.x; mov.u32 %r1, %ctaid.y;\n"
    "mad.lo.u32 %r0, %r1, 4, %r0; mad.wide.u32 %rd0, %r0, 1, %rd0;\n"
    "mov.u32 %r2, %cluster_nctarank; st.global.u8 [%rd0], %r2;"
)
CHOICES = [
    ([5], ["5"], [5]),
    ([0, "last"], ["0", "last"], [0, 11]),
    (range(8, 11), ["last - 3..last - 1"], [8, 9, 10]),
    ([(2, 1), 6], ["2, 1", "(2, 1, 0)", "min(6, 7)"], [6]),
    ([("last", "0..1", 0)], ["last,0..1,0"], [3, 7]),
]


@pytest.mark.parametrize(("chosen", "texts", "numbers"), CHOICES)
def test_only_the_named_blocks_run(chosen, texts, numbers, tmp_path):
    x = np.zeros(12, np.uint8)
    ls.trace(MARK, grid=(4, 3), block=1, args=[x], only_blocks=chosen)
    assert np.flatnonzero(x).tolist() == numbers
    source = written(tmp_path / "k.ptx", MARK)
    flags = "--grid 4,3 --block 1 " + " ".join(f"--only-block '{text}'" for text in texts)
    code, document = as_json("trace", source, f"{flags} --arg u8[{numbers[-1] + 1}]")
    assert (code, document["trace"]["blocks_run"]) == (0, len(numbers))
    assert run("trace", source, f"{flags} --arg u8[{numbers[-1]}]").exit_code == 1


@pytest.mark.parametrize(("size", "code"), [(8, 0), (7, 1)])
def test_a_named_block_brings_its_cluster(size, code, tmp_path):
    x = np.zeros(12, np.uint8)
    ls.trace(MARK, grid=(4, 3), block=1, cluster=2, args=[x], only_blocks=[(2, 1)])
    assert x.tolist() == [0] * 6 + [2, 2] + [0] * 4
    written(tmp_path / "k.ptx", MARK)
    keys = f'grid = [4, 3]\nblock = 1\ncluster = 2\nonly_blocks = [[2, "Y"]]\nargs = ["u8[{size}]"]'
    spec = written(tmp_path / "k.toml", f'params.Y = 1\n[kernel.k]\nfile = "k.ptx"\n{keys}')
    assert ls.verify(spec).exit_code == code


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--only-block 12", "--only-block: a block's number is from 0 to 11, not 12"),
        ("--only-block 0,5", "y is from 0 to 2, not 5; name each block separately"),
        ("--only-block 0,1,2,3", "is not X[,Y[,Z]]"),
        ("--only-block 3..1", "LOW..HIGH"),
        ("--only-block 1 --blocks 1", "not both"),
        ("--only-block 0..last --grid 99999999999,99999999999", "can be named"),
        ("--only-block 0 --grid 0", "--grid: "),
        ("--cluster 0", "--cluster: give one to three positive extents"),
        ("--cluster 3", "not a multiple"),
    ],
)
def test_a_bad_choice_is_named(flags, message, tmp_path):
    done = run("trace", written(tmp_path / "k.ptx", MARK), f"--grid 4,3 --block 1 --arg 0 {flags}")
    assert (done.exit_code, message in done.stderr) == (2, True), done.stderr


@pytest.mark.parametrize("chosen", [3, (2, 1), [], ["first"], [-1], [()], [1.0], range(2**40)])
def test_python_refuses_what_names_no_block(chosen):
    with pytest.raises(ls.LayoutError, match=r"^only_blocks: "):
        ls.trace(MARK, grid=(4, 3), block=1, args=[0], only_blocks=chosen)
