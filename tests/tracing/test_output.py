"""The metrics, verdicts and exit codes of `layoutsmt trace`."""

from dataclasses import replace

import pytest

from layoutsmt.sim import Merge, Metrics, run_kernel
from tests.tracing.commands import TRANSPOSE, TRANSPOSE_FLAGS, as_json, run, verdicts, written

pytest.importorskip("cuda.bindings.nvrtc")


def kernel(tmp_path, *lines):
    """The first of the lines is line 3."""
    top = "__global__ void k(float* x) {\n  __shared__ float s[1024]; int t = threadIdx.x;\n"
    return written(tmp_path / "k.cu", top + "\n".join(lines) + "\n}\n")


def test_json_has_each_lines_metrics():
    code, document = as_json("trace", TRANSPOSE, TRANSPOSE_FLAGS)
    keys = ("line", "executions", "wavefronts", "ideal", "excess", "sectors", "used_bytes")
    lines = document["trace"]["lines"]
    # 4 blocks of 32 rows, each of which is one warp instruction and 128 bytes.
    assert [[line[key] for key in keys] for line in lines] == [
        [11, 128, 128, 128, 0, 512, 16384],
        [14, 128, 4096, 128, 3968, 512, 16384],
    ]
    assert (lines[1]["worst"]["lanes"], set(lines[1]["worst"]["banks"])) == ([*range(32)], {0})
    assert (code, document["trace"]["excess"]) == (1, 3968)
    assert verdicts(document) == [("fault-free", "passed"), ("conflict-free", "refuted")]
    conflict = document["results"][1]
    assert (conflict["source"], conflict["ways"]) == ("transpose.cu:14", 32)
    assert conflict["witness"]["addresses"] == [*range(0, 4096, 128)]


@pytest.mark.parametrize(
    ("flags", "code", "claim"),
    [
        ("-DPAD=1", 0, ("conflict-free", "passed")),
        ("-DPAD=2 --max-ways 2", 0, ("max-ways", "passed")),
        ("-DPAD=4 --max-ways 2", 1, ("max-ways", "refuted")),
    ],
)
def test_conflicts_decide_the_exit_code(flags, code, claim):
    done = as_json("trace", TRANSPOSE, f"{TRANSPOSE_FLAGS} {flags}")
    assert (done[0], verdicts(done[1])[1]) == (code, claim)


def test_text_has_a_row_for_each_line(tmp_path):
    source = kernel(tmp_path, "s[2 * t] = x[8 * t];", "__syncwarp();", "x[8 * t] = s[0];")
    table, report, *_ = run("trace", source, "--block 32 --arg f32[256]").stdout.split("\n\n")
    assert [" ".join(row.split()) for row in table.splitlines()[1:]] == [
        "executions wavefronts ideal excess sectors used",
        "k.cu:3 1 2 1 1 32 12% s[2 * t] = x[8 * t];",
        "k.cu:5 1 1 1 0 32 12% x[8 * t] = s[0];",
        "total 2 3 2 1 64 12%",
    ]
    assert (
        "takes 2 wavefronts where 1 would do. Lanes 0-31 are one phase, and need 2 different "
        "addresses in bank 0: lane 0 at byte 0; lane 16 at byte 128"
    ) in " ".join(report.split())


def test_a_conflict_that_a_merge_would_remove_is_unknown(tmp_path, monkeypatch):
    def with_merge(*args, **options):
        trace = run_kernel(*args, **options)
        parts = tuple(x for x in trace.instructions if x.metrics.executions)
        merge = Merge(parts, 8, parts[0].metrics + parts[1].metrics, Metrics(1, 2, 2, ways=1))
        return replace(trace, merges=(merge,))

    monkeypatch.setattr("layoutsmt.tracing.launch.run_kernel", with_merge)
    source = kernel(tmp_path, "volatile float* p = s + 2 * t; p[0] = 1; p[1] = 2;")
    done = run("trace", source, "--block 32 --arg 0")
    assert done.exit_code == 3
    assert "4 wavefronts apart (ideal 2), 2 merged (ideal 2)" in " ".join(done.stdout.split())
    (merge,) = as_json("trace", source, "--block 32 --arg 0")[1]["trace"]["merges"]
    assert (merge["source"], merge["separate"]["excess"], merge["bytes"]) == ("k.cu:3", 2, 8)


def test_a_run_with_a_fault_passes_nothing(tmp_path):
    code, document = as_json("trace", kernel(tmp_path, "x[t] = 1;"), "--block 32 --arg f32[31]")
    assert (code, verdicts(document)) == (1, [("fault-free", "refuted")])
    (result,) = document["results"]
    assert (result["source"], result["witness"]["kind"]) == ("k.cu:3", "out-of-bounds")


def test_a_race_gives_both_lines_and_both_threads(tmp_path):
    source = kernel(tmp_path, "s[t] = x[t];", "x[t] = s[t % 32];")
    code, document = as_json("trace", source, "--block 64 --arg f32[64]")
    witness = next(x["witness"] for x in document["results"] if x["witness"]["kind"] == "race")
    assert (code, {witness["source"], witness["other_source"]}) == (1, {"k.cu:3", "k.cu:4"})
    assert {thread["index"] // 32 for thread in witness["threads"]} == {0, 1}


def test_the_step_limit_refutes_nothing(tmp_path):
    source = kernel(tmp_path, "while (++*(volatile float*)x);")
    code, document = as_json("trace", source, "--block 1 --arg f32[1]=0 --max-steps 100")
    assert (code, verdicts(document)) == (3, [("fault-free", "unknown")])


def test_an_instruction_that_is_not_modelled_is_named_at_its_source(tmp_path):
    source = kernel(tmp_path, 'asm volatile("no_such_op;");')
    code, document = as_json("trace", source, "--block 1 --arg f32[1]")
    assert (code, verdicts(document)) == (3, [("fault-free", "unknown")])
    assert "'no_such_op' (k.cu:3, PTX line " in document["results"][0]["message"]


def test_what_a_check_assumed_is_shown(tmp_path, monkeypatch):
    def assuming(*args, **options):
        return replace(run_kernel(*args, **options), assumptions=("no race past a limit",))

    monkeypatch.setattr("layoutsmt.tracing.launch.run_kernel", assuming)
    done = run("trace", kernel(tmp_path, "x[0] = 1;"), "--block 1 --arg f32[1]")
    assert "on one input; no race past a limit" in " ".join(done.stdout.split())
