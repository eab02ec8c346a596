"""Runs layoutsmt's commands as a shell would."""

import json
import shlex
from pathlib import Path

from click.testing import CliRunner

from layoutsmt.cli.main import main

ROOT = Path(__file__).parents[2]
TRANSPOSE = ROOT / "examples" / "transpose.cu"
TRANSPOSE_FLAGS = (
    "--kernel transpose<32> --grid 2,2 --block 32,8 --arg f32[64,64] --arg f32[64,64] --arg 64"
)


def run(command, file, flags=""):
    return CliRunner().invoke(main, [command, str(file), *shlex.split(flags)])


def as_json(command, file, flags=""):
    """The exit code, and the document."""
    done = run(command, file, f"{flags} --format json")
    assert done.stdout, done.stderr
    return done.exit_code, json.loads(done.stdout)


def verdicts(document):
    return [(result["claim"], result["verdict"]) for result in document["results"]]


def written(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def ptx(body, params=".param .u64 x"):
    """Hand-written PTX, which needs no compiler. The body starts on line 6."""
    return (
        f".version 8.0\n.target sm_90\n.address_size 64\n.entry k({params}) {{\n"
        ".reg .b32 %r<4>; .reg .b64 %rd<4>; .shared .align 4 .b8 tile[4096];\n"
        f"{body}\nret;\n}}\n"
    )


def strided(stride_bytes):
    """Each thread stores a word, that many bytes after the last thread's, on line 7."""
    return ptx(
        f"mov.u32 %r0, %tid.x; mov.u32 %r1, tile; mad.lo.u32 %r1, %r0, {stride_bytes}, %r1;\n"
        "st.shared.u32 [%r1], %r0;"
    )
