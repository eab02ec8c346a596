import tomllib

import pytest

import layoutsmt as ls
from layoutsmt.frontends.toml.read import read_specs
from layoutsmt.ir.keys import declared_keys
from layoutsmt.ir.subjects import Access, Storage

SPEC = """\
arch = "sm_80"

[buffer.tile]
layout = "(32,32):(33,1)"
dtype = "f32"

[access.read]
buffer = "tile"
op = "ld"
at = ["lane", "i"]
for = { i = 32 }
"""


def verified(tmp_path, text):
    (tmp_path / "a.toml").write_bytes(text.encode())
    return ls.verify(tmp_path / "a.toml").results


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("\n", "\r\n"),
        ("\n", "\r"),
        ("arch", "\ufeffarch"),
        ('arch = "sm_80"', 'ARCH = " SM80 "'),
        ('dtype = "f32"', 'DType = "torch.float32"'),
        ('"ld"', '"LD.shared"'),
        ("[access.read]", '[ Access . "read" ]  # a comment'),
        ('["lane", "i"]', '"threadIdx.x, i"'),
        ("i = 32", 'i = "4 * 8"'),
    ],
)
def test_other_ways_of_typing_a_spec_give_the_same_results(tmp_path, old, new):
    assert verified(tmp_path, SPEC.replace(old, new)) == verified(tmp_path, SPEC)


def test_a_result_has_the_line_of_its_table(tmp_path):
    lines = {result.subject: result.line for result in verified(tmp_path, SPEC)}
    assert lines == {"buffer.tile": 3, "access.read": 7}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("dtype", "dtpye", "line 5: buffer.tile.dtpye: unknown key 'dtpye'; did you mean 'dtype'"),
        ('dtype = "f32"', "", "line 3: buffer.tile: the key 'dtype' is missing"),
        ('dtype = "f32"', 'dtype = "f32"\nDTYPE = "f16"', "given twice"),
        ('dtype = "f32"', "dtype = f32", "line 5: this is not valid TOML"),
        ('"f32"', '"f32"\nalign = 24', "line 6: buffer.tile.align: .*power of two"),
        ('"f32"', '"f32"\nbase = -4', "negative"),
        ('"f32"', '"f32"\npool = ""', "line 6: buffer.tile.pool: .*1 to 64"),
        ('"f32"', '"f32"\nshape = [1024]', "a CuTe layout's shape is its modes"),
        ('"f32"', '"f32"\noverlap = "false"', "true or false"),
        ('"f32"', '"f32"\nscope = "register"', "line 9: access.read.buffer: .*shared or global"),
        ('"f32"', '"f32"\ntma = { box = [8, 8], swizzle = 0 }', "sm_80 has no TMA"),
        ('"f32"', '"i4"', "access.read.bytes: this is needed"),
        ('"ld"', '"stmatrix.x4"', "line 9: .*sm_80 has no stmatrix"),
        ('"ld"', '"ld"\nbytes = 2', "ld moves 4, 8, 16 bytes of f32, not 2"),
        ('"ld"', '"ld"\nthreads = 2048', "from 1 to 1024"),
        ('"ld"', '"ldmatrix.x1"\nthreads = 8', "multiple of 32"),
        ('"ld"', '"ld"\nalong = 2', "from -2 to 1"),
        ("i = 32", "i = 0", "line 11: access.read.for.i: the loop never runs"),
        ("i = 32", "lane = 4", "already in use"),
        ("i = 32", "i = 1.5", "expected an integer"),
        ("[access.read]", "[access]", "needs a name"),
        ("[access.read]", "[[access]]", "give each one a name"),
        ("[access.read]", '[access."a\\u001b[2J"]', "not printable"),
        ('arch = "sm_80"', "version = 2", "reads version 1"),
        ('arch = "sm_80"', 'assume = ["1 > 2"]', "assumptions"),
        ('arch = "sm_80"', "x = " + "[" * 5000, "nested too deeply"),
        ('arch = "sm_80"', "#" * 2**20, "too long"),
    ],
    ids=lambda value: value[:24],
)
def test_bad_input_is_located_and_explained(tmp_path, old, new, message):
    with pytest.raises(ls.LayoutError, match=message):
        verified(tmp_path, SPEC.replace(old, new))


@pytest.mark.slow
@pytest.mark.parametrize(
    "value",
    [None, 1.5, -1, 10**5000, "", "(", [], [[]], {}, {"a": {}}, True],
    ids=lambda value: type(value).__name__,
)
def test_a_value_of_any_type_gives_results_or_a_layout_error(value):
    places = [((), key) for key in ("version", "arch", "assume", "params", "equal", "permute")]
    places += [(("buffer", "tile"), key.name) for key in declared_keys(Storage)]
    places += [(("access", "read"), key.name) for key in declared_keys(Access)]
    refused = 0
    for path, key in places:
        table = spec = tomllib.loads(SPEC)
        for name in path:
            table = table[name]
        table[key] = value
        try:
            read_specs(spec)
        except ls.LayoutError:
            refused += 1
    assert refused > len(places) // 2


def test_a_file_that_is_not_utf8_says_so(tmp_path):
    (tmp_path / "a.toml").write_text(SPEC, encoding="utf-16")
    with pytest.raises(ls.LayoutError, match="save it as UTF-8"):
        ls.verify(tmp_path / "a.toml")
