"""What a proof says beside its verdicts: limits, assumptions, launches, and why it gave up."""

import json
import shlex

import pytest
import z3

import layoutsmt as ls
from tests.tracing.commands import ROOT, as_json, run, verdicts, written

pytest.importorskip("cuda.bindings.nvrtc")

SMOOTH = ROOT / "examples" / "smooth.cu"
SMOOTH_FLAGS = "--grid (n+127)//128 --block 128 --arg f32[n] --arg f32[n] --arg n"
EVEN = f"{SMOOTH_FLAGS} --param n=1..1000000 --assume n%2==0"
ROW = "--param n=1..1000 --grid n --block 32 --arg i32[n,32] --arg n"
CLAIMS = ("in-bounds", "aligned", "no-overflow", "conflict-free", "race-free")


def kernel(tmp_path, body):
    """The body starts on line 3."""
    head = "__global__ void k(int* x, int n) {\n  int t = threadIdx.x, i = 32 * blockIdx.x + t;"
    return written(tmp_path / "k.cu", f"{head}\n{body}\n}}\n")


def by_claim(document):
    return {x["claim"]: x for x in document["results"]}


def test_a_proof_states_its_assumptions_and_only_passes_what_it_traced():
    code, document = as_json("verify", SMOOTH, f"{EVEN} --strict")
    assert code == 0
    assert verdicts(document) == [*((x, "proved") for x in CLAIMS), ("fault-free", "passed")]
    assert [x["method"] for x in document["results"]] == ["smt"] * 5 + ["trace"]
    assert {"1 <= n <= 1000000", "n % 2 == 0"} <= set(document["results"][0]["assumptions"])


def test_a_refutation_has_the_least_size_its_line_and_a_command():
    code, document = as_json("verify", SMOOTH, f"{SMOOTH_FLAGS} --param n=1..1000000")
    found = by_claim(document)
    witness = found["in-bounds"]["witness"]
    assert (code, witness["params"]) == (1, {"n": 129})
    assert "smooth.cu:5" in found["in-bounds"]["message"]
    _, command, file, *flags = shlex.split(witness["command"])
    assert run(command, file, shlex.join(flags)).exit_code == 1
    # A stray access may touch anything.
    assert (found["race-free"]["verdict"], found["fault-free"]["verdict"]) == ("unknown",) * 2


def test_python_gives_the_verdicts_of_the_command(tmp_path):
    table = f"""assume = ["n % 2 == 0"]
    params.n = {{ min = 1, max = 1000000 }}
    [kernel.smooth]
    file = {json.dumps(str(SMOOTH))}
    grid = ["(n + 127) // 128"]
    block = [128]
    args = ["f32[n]", "f32[n]", "n"]"""
    results = ls.verify(written(tmp_path / "k.toml", table)).results
    assert [(x.claim, x.verdict) for x in results] == verdicts(as_json("verify", SMOOTH, EVEN)[1])


def test_sizes_with_no_launch_are_listed_and_fail_strict(tmp_path):
    source = kernel(tmp_path, "x[32 * blockIdx.y + t] = 0;")
    flags = "--param n=0..70000 --grid 1,n --block 32 --arg i32[n,32] --arg n"
    code, document = as_json("verify", source, flags)
    empty, large = (x["message"] for x in document["unchecked"])
    assert (code, "n = 0" in empty, "n = 65536" in large) == (0, True, True)
    assert run("verify", source, f"{flags} --strict").exit_code == 3


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--param n=1..", "give this symbol a max"),
        ("--param n=1..9 --assume n>9", "assum"),
        ("--param n=-9..0", "--grid: "),
        ("--param m=1..9", "unknown name"),
    ],
)
def test_sizes_that_leave_nothing_to_prove_are_bad_input(flags, cause):
    done = run("verify", SMOOTH, f"{SMOOTH_FLAGS} {flags}")
    assert (done.exit_code, cause in done.stderr) == (2, True), done.stderr


@pytest.mark.parametrize(("size", "verdict"), [(777, "unknown"), (1001, "proved")])
def test_an_access_with_no_model_leaves_each_claim_unknown_if_it_can_run(size, verdict, tmp_path):
    body = f'x[i] = 0;\nif (n == {size}) asm volatile("discard.global.L2 [%0], 128;" :: "l"(x));'
    _, document = as_json("verify", kernel(tmp_path, body), ROW)
    found = by_claim(document)
    assert {found[x]["verdict"] for x in CLAIMS} == {verdict}
    assert ("k.cu:4: " in found["in-bounds"]["message"]) == (verdict == "unknown")


def test_a_timeout_is_unknown():
    code, document = as_json("verify", SMOOTH, f"{EVEN} --timeout 0.000001")
    assert (code, by_claim(document)["in-bounds"]["verdict"]) == (3, "unknown")


def test_the_launches_take_a_loop_no_times_once_twice_and_more(tmp_path):
    body = "#pragma unroll 1\nfor (int k = 1; k < n; ++k) atomicAdd(x + i, k);"
    _, document = as_json("verify", kernel(tmp_path, body), ROW)
    witness = by_claim(document)["fault-free"]["witness"]
    trips = {x["params"]["n"] - 1 for x in witness["launches"]}
    assert (trips >= {0, 1, 2}, max(trips) >= 5, witness["unreached"]) == (True, True, [])


def test_a_line_that_no_launch_reached_is_named(tmp_path):
    body = "x[i] = 0;\nif (n == 777) atomicAdd(x + i, 1);\nif (n > 1000) atomicMin(x + i, 2);"
    found = by_claim(as_json("verify", kernel(tmp_path, body), ROW)[1])["fault-free"]
    assert found["witness"]["unreached"] == ["k.cu:5"]
    assert "None reached k.cu:5" in found["message"]


def test_the_solver_steers_a_trace_to_an_unwritten_read(tmp_path):
    body = "__shared__ int s[32];\nif (n != 777) s[t] = t;\n__syncwarp();\nx[i] = s[31 - t];"
    code, document = as_json("verify", kernel(tmp_path, body), ROW)
    assert (code, by_claim(document)["fault-free"]["witness"]["params"]) == (1, {"n": 777})


def test_a_waiver_covers_its_own_line_and_no_other(tmp_path):
    store = "__shared__ int s[2048];\ns[32 * t] = t;  // layoutsmt: allow conflict\n__syncwarp();\n"
    waived = kernel(tmp_path, store + "if (t == 0) x[i] = s[32 * (n % 32)];")
    assert [run("verify", waived, ROW + x).exit_code for x in ("", " --strict")] == [0, 3]
    other = kernel(tmp_path, store + "x[i] = s[32 * t * (n == 777)];")
    code, document = as_json("verify", other, ROW)
    assert (code, document["results"][4]["witness"]["params"]) == (1, {"n": 777})


def test_order_from_a_named_barrier_is_passed_and_not_proved(tmp_path):
    body = """__shared__ int s[32];
    if (t < 32) { s[t] = t; asm volatile("bar.arrive 1, 64;" ::: "memory"); }
    else { asm volatile("bar.sync 1, 64;" ::: "memory"); x[i - 32] = s[t - 32]; }"""
    source, flags = kernel(tmp_path, body), ROW.replace("--block 32", "--block 64")
    code, document = as_json("verify", source, flags)
    found = by_claim(document)["race-free"]
    assert (code, found["verdict"], found["method"]) == (0, "passed", "trace")
    assert run("verify", source, f"{flags} --strict").exit_code == 3


def test_a_staged_index_is_proved_under_an_assumption_that_is_listed(tmp_path):
    body = "__shared__ int s[32];\ns[t] = i;\n__syncthreads();\natomicAdd(x + s[31 - t], 1);"
    code, document = as_json("verify", kernel(tmp_path, body), ROW)
    assert (code, by_claim(document)["in-bounds"]["verdict"]) == (0, "proved")
    assert "stored there first" in document["unchecked"][0]["message"]


def test_the_obligations_are_unsatisfiable(tmp_path):
    assert run("verify", SMOOTH, f"{EVEN} --emit-smt {tmp_path}").exit_code == 0
    answers = set()
    for path in tmp_path.rglob("*.smt2"):
        solver = z3.Solver()
        solver.from_file(str(path))
        answers.add(str(solver.check()))
    assert answers == {"unsat"}


TMA = """#include "sync.cuh"
struct __align__(64) Map { char bytes[128]; };
__global__ void k(const __grid_constant__ Map map, int n) {
  __shared__ __align__(128) float ring[2][8 * 32];
  __shared__ unsigned long long full;
  bar_init(&full, 1);
  proxy_fence();
  bar_arrive_tx(&full, 1024);
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3}], [%4];"
      :: "r"(sa(ring[n / 500])), "l"(&map), "r"(0), "r"(8 * blockIdx.x), "r"(sa(&full)) : "memory");
  bar_wait(&full, 0);
}"""
WGMMA = """__global__ void k(float* x, int n) {
  __shared__ __align__(128) int s[1024];
  for (int i = threadIdx.x; i < 1024; i += 128) s[i] = 0;
  asm volatile("fence.proxy.async;" ::: "memory");
  __syncthreads();
  unsigned start = __cvta_generic_to_shared(s);
  auto descriptor = [](unsigned at) { return at >> 4 | 8ull << 16 | 16ull << 32; };
  float d[4] = {};
  asm volatile(
      "wgmma.fence.sync.aligned;"
      "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0, %1, %2, %3}, %4, %5, 1, 1, 1, 0, 0;"
      "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
      : "l"(descriptor(start + 2048 * (n / 500))), "l"(descriptor(start)) : "memory");
  x[threadIdx.x] = d[0] + d[1] + d[2] + d[3];
}"""


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        (TMA, "--grid (n+7)//8 --block 1 --arg tensormap(f32[n,32],box=[8,32])"),
        (WGMMA, "--block 128 --arg f32[128]"),
    ],
    ids=["tma", "wgmma"],
)
def test_a_stage_that_hardware_addresses_stays_in_its_ring(text, flags, tmp_path):
    source = written(tmp_path / "k.cu", text)
    flags += f" --arg n -I {ROOT / 'tests/proofs/kernels/standard'} --param n=1.."
    good, bad = (by_claim(as_json("verify", source, flags + x)[1]) for x in ("999", "2000"))
    assert (good["in-bounds"]["verdict"], good["race-free"]["verdict"]) == ("proved", "passed")
    assert bad["in-bounds"]["witness"]["params"] == {"n": 1000}


def test_a_waived_load_does_not_hide_a_store_on_its_line(tmp_path):
    body = """__shared__ int s[32], z[32];
    s[t] = z[t] = t;
    __syncwarp();
    x[i + n / 777 * 99999] = s[t + 1] + z[31 - t];  // layoutsmt: allow out-of-bounds"""
    code, document = as_json("verify", kernel(tmp_path, body), ROW)
    failed = [x for x in document["results"] if x["verdict"] == "refuted" and "waived_by" not in x]
    assert (code, [x["witness"]["params"] for x in failed]) == (1, [{"n": 777}])


def test_a_shared_pointer_that_lost_its_array_is_listed(tmp_path):
    body = """__shared__ int s[32], z[32];
    s[t] = z[t] = t;
    __syncwarp();
    unsigned at = (unsigned)__cvta_generic_to_shared(s) * (1 + (n > 0)) / 2, v;
    asm volatile("ld.shared.u32 %0, [%1];" : "=r"(v) : "r"(at) : "memory");
    x[i] = v + z[31 - t];"""
    (note,) = as_json("verify", kernel(tmp_path, body), ROW)[1]["unchecked"]
    assert "which shared array the pointer at k.cu:7 came from" in note["message"]


def test_only_grids_of_whole_clusters_are_proved(tmp_path):
    code, document = as_json("verify", kernel(tmp_path, "x[i] = 0;"), f"{ROW} --cluster 3")
    assert (code, "cluster does not divide" in document["unchecked"][0]["message"]) == (0, True)


def test_an_unknown_names_the_load_that_it_rests_on(tmp_path):
    body = """__shared__ int count;
    if (t == 0) count = 0;
    __syncthreads();
    atomicAdd(&count, 1);
    __syncthreads();
    atomicAdd(x + count - 1, 1);"""
    found = by_claim(as_json("verify", kernel(tmp_path, body), ROW)[1])["in-bounds"]
    assert found["verdict"] == "unknown"
    assert "loads from shared memory at k.cu:8" in found["message"]


def test_a_fault_past_the_step_limit_is_unknown_until_that_is_raised(tmp_path):
    body = "#pragma unroll 1\nfor (int k = 0; k < n; ++k) atomicAdd(x + t + k / 999 * 99999, 1);"
    source = kernel(tmp_path, body)
    short, long = (as_json("verify", source, f"{ROW} --max-steps {x}") for x in (2000, 99999))
    assert (short[0], "step-limit" in by_claim(short[1])["in-bounds"]["message"]) == (3, True)
    assert (long[0], by_claim(long[1])["in-bounds"]["witness"]["params"]) == (1, {"n": 1000})
