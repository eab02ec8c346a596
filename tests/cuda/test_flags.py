"""nvcc's flags and compile_commands.json, as builds write them."""

import json
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from layoutsmt.cuda.compile_commands import flags_of
from layoutsmt.cuda.flags import read_flags, with_absolute_paths
from layoutsmt.cuda.source import KernelSource, assembler_options, target_for
from layoutsmt.errors import LayoutError
from layoutsmt.hardware.arch import DEFAULT_ARCH, arch

HERE = Path("/project")
KEPT = [
    ("nvcc -O3 -std=c++20 --use_fast_math -c k.cu -o k.o", "--std=c++20 --use_fast_math"),
    (
        "-Ia -I b -I=c,/d -isystem=e -isystem f",
        "-I/project/a -I/project/b -I/project/c -I/d -isystem=/project/e -isystem=/project/f",
    ),
    ("-DA -D B=2 -DC=1,D -UE --define-macro F=3", "-DA -DB=2 -DC=1 -DD -UE -DF=3"),
    (r"'-DP=pair<a,b>' '-DQ=a\,b' '-DS=" + '"a,b"' + "'", '-DP=pair<a,b> -DQ=a,b -DS="a,b"'),
    (
        "-G -rdc=true -ftz true --expt-extended-lambda",
        "--device-debug --relocatable-device-code=true --ftz=true --extended-lambda",
    ),
    (
        "-gencode arch=compute_80,code=sm_80 --generate-code=arch=compute_90a,code=[sm_90a]",
        "-arch=sm_80 -arch=sm_90a",
    ),
    ("-Xcompiler -fPIC,-DH=1,-Wall -Xcompiler='-O2 -I h' -Wp,-DW", "-DH=1 -I/project/h -DW"),
    ("-Xcompiler=-funsigned-char -include absent.h", "-funsigned-char -include=absent.h"),
    ("-MD -MT k.o -MF k.d -x cu -t 4 -t0 -m64 -g -Xptxas -v -lcuda -L /lib -Xlinker -rpath,/x", ""),
    (
        "-forward-unknown-to-host-compiler -fPIC -Xcudafe --diag_suppress=177 -arch=native",
        "",
    ),
    (
        "-ccbin ./x --run --keep -keep-dir d -Xcompiler -fplugin=x,-wrapper,x,-Bx,-specs=x -time t",
        "",
    ),
]


@pytest.mark.parametrize(("command", "kept"), KEPT)
def test_only_what_bears_on_the_ptx_is_kept(command, kept):
    flags = read_flags([command], HERE)
    assert " ".join(map(str, flags)) == kept
    assert read_flags(with_absolute_paths([command], HERE), Path("/elsewhere")) == flags


def test_a_value_may_hold_spaces():
    flags = read_flags(["-DT=unsigned int", "-I", "my headers", "-DN=a - b"], HERE)
    assert [x.value for x in flags] == ["T=unsigned int", "/project/my headers", "N=a - b"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["-Xcicc", "-O0"], "unknown nvcc flag '-Xcicc'"),
        (["--use_fast_maths"], "unknown nvcc flag"),
        (["-ldir", "x"], "unknown nvcc flag"),
        (["-std=$(id)"], "--std cannot take"),
        (["-D1x"], "-D cannot take"),
        (["-DA=1\n#error"], "on one line"),
        (["-arch=hopper"], "-arch cannot take"),
        (["-Xcudafe=--error_output=x"], "-Xcudafe cannot take"),
        (["-Xcompiler=@x"], "is not supported"),
        (["-Xcompiler", "--include=x.h"], "is not supported"),
        (["-I"], "needs a value"),
        (["-O3 -DA='"], "no closing quotation"),
        (["-optf", "absent.rsp"], "cannot read the file"),
        (["@loop.rsp"], "do they nest"),
        ("-O3", "a list of strings"),
    ],
)
def test_bad_flags_are_refused(words, message, tmp_path):
    (tmp_path / "loop.rsp").write_text("--options-file loop.rsp")
    with pytest.raises(LayoutError, match=re.escape(message)):
        read_flags(words, tmp_path)


@given(
    st.lists(
        st.sampled_from(
            ["-std", "-ftz=", "-f", "-D", "-Xcompiler", "-G", "short-enums", *"=, a$`;'\"\\"]
        )
    ).map("".join)
)
def test_what_reaches_nvccs_shell_is_plain(word):
    try:
        flags = read_flags([word], HERE)
    except LayoutError:
        flags = []
    assert all(re.fullmatch(r"[\w=+-]+", str(x)) for x in flags if x.name != "-D")


@pytest.mark.parametrize(
    ("flags", "named", "target"),
    [
        ("-O3", None, "sm_90"),
        ("-arch=sm_86", None, "sm_86"),
        ("-arch=sm_86", "sm_90", "sm_90"),
        ("-arch=sm_52", None, "sm_90"),
        ("-arch=sm_75 -arch=sm_80 -arch=sm_100", None, "sm_80"),
        ("-arch=sm_120 -arch=sm_100 -arch=sm_100a", None, "sm_100a"),
    ],
)
def test_the_flags_give_the_arch_unless_one_is_named(flags, named, target):
    source = KernelSource("", nvcc_flags=[flags])
    assert target_for(source, arch(named) if named else DEFAULT_ARCH).target == target


def test_the_assembler_gets_its_own_flags():
    source = KernelSource("", nvcc_flags=["-O2 -Xptxas -O0 -Xptxas=-v,-O1,-maxrregcount=64 -dc"])
    assert assembler_options(source) == [
        "--ptxas-options=--opt-level=1",
        "--maxrregcount=64",
        "--relocatable-device-code=true",
    ]


def flags_in(folder, entries):
    (folder / "compile_commands.json").write_text(json.dumps(entries))
    return [str(x) for x in flags_of(folder / "src" / "k.cu", folder)]


def entry(command, file="src/k.cu"):
    return {
        "directory": ".",
        "file": file,
        "arguments" if isinstance(command, list) else "command": command,
    }


def test_cmakes_entry(tmp_path):
    (tmp_path / "includes.rsp").write_text('-I"my headers" -isystem /far\r\n')
    command = r"ccache /cuda/bin/nvcc -DS=\"a\" --options-file includes.rsp -c src/k.cu && touch x"
    entries = [entry("g++ a.cpp", "a.cpp"), entry(command, str(tmp_path / "src" / "k.cu"))]
    assert flags_in(tmp_path, entries) == ['-DS="a"', f"-I{tmp_path}/my headers", "-isystem=/far"]


def test_entries_that_differ_only_in_their_arch_are_one(tmp_path):
    entries = [entry(["nvcc", "-DA=x -y", f"-arch=sm_{n}", "-o", f"{n}.o"]) for n in (80, 90)]
    assert set(flags_in(tmp_path, entries)) == {"-DA=x -y", "-arch=sm_80", "-arch=sm_90"}


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ([entry("nvcc -DA"), entry("nvcc -DB")], "2 entries compile k.cu, and differ in -DA -DB"),
        ([entry("nvcc", "lib/k.cu")], "The nearest are .*lib/k.cu"),
        ([entry("clang++ -x cuda --cuda-path=/nvcc")], "is not nvcc's"),
        ([], "no entry compiles"),
        ([{"file": "k.cu"}], "expected a list of entries"),
        ({}, "expected a list of entries"),
    ],
)
def test_a_database_that_gives_no_flags_says_why(entries, message, tmp_path):
    with pytest.raises(LayoutError, match=message):
        flags_in(tmp_path, entries)
