"""Programs from their sources and from the user's own build, and what is said of those unfit."""

import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from layoutsmt.errors import LayoutError
from layoutsmt.hardware.arch import arch
from layoutsmt.programs.cuda import build_flags, sources, stand_in

pytestmark = pytest.mark.slow

PRINTS_ARCH = """
#include <stdio.h>
static __global__ void say() {
#ifdef __CUDA_ARCH__
  printf("%d\\n", __CUDA_ARCH__);
#endif
}
void launch() { say<<<1, 1>>>(); }
"""
MAIN = "void launch(); int main() { launch(); }"


@pytest.fixture
def write(tmp_path):
    def write(name, text):
        (path := tmp_path / name).parent.mkdir(exist_ok=True)
        path.write_text(text)
        return path

    return write


def test_names_and_macros_reach_the_compiler_as_text(run, write, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    odd = "$(touch run) `touch run`, it's"
    header = write(f"{odd}/own.h", "void launch();")
    main = "#include <own.h>\n#include <stdio.h>\nint main(int, char** x) { launch(); "
    main += 'printf("%s %d %s", TEXT, FLAG, x[1]); }'
    done = run(
        write(f"{odd}.cu", PRINTS_ARCH),
        write("main.cpp", main),
        arch=arch("sm_86"),
        include=[header.parent],
        defines=[f'TEXT="{odd}"'],
        nvcc_flags=["-arch sm_75 -DFLAG=3", "-lcublas"],
        args=["a b"],
    )
    assert done.output == f"860\n{odd} 3 a b"
    assert done.report.exit_code == 0
    assert not Path("run").exists()


def test_device_code_of_separate_files_is_linked(run, write):
    caller = """
    #include <stdio.h>
    extern __device__ int total;
    __device__ void add(int* x);
    static __global__ void twice() {
      __shared__ int x[1];
      total = 1, x[0] = 20;
      add(x), printf("then %d\\n", total), add(x + 1);
    }
    int main() { twice<<<1, 1>>>(); }
    """
    callee = """#include <stdio.h>
    __device__ int total;
    __device__ void add(int* x) { printf("first %d\\n", total), total += *x; }
    """
    done = run(write("caller.cu", caller), write("callee.cu", callee), nvcc_flags=["-rdc=true"])
    assert done.output.startswith("first 1\nthen 21\n")
    (fault,) = done.failures
    assert fault.subject == "kernel.twice"
    assert list(map(str, fault.frames)) == ["callee.cu:3", "caller.cu:8"]


@pytest.mark.parametrize("codec", ["size", "speed"])
def test_the_latest_ptx_that_fits_is_found_in_a_library(run, write, nvcc, tmp_path, codec):
    targets = [f"-gencode=arch=compute_{x},code=compute_{x}" for x in ("80", "100")]
    library, app = tmp_path / "libsay.so", tmp_path / "app"
    flags = f"-cudart=shared --compress-mode={codec} -Xfatbin=--compress-all -Xcompiler=-fPIC"
    nvcc(write("say.cu", PRINTS_ARCH), "-shared", *targets, "-o", library, appended=flags)
    nvcc(write("main.cpp", MAIN), library, "-o", app, appended="-cudart=shared")
    assert run(app).output == "800\n"


def test_a_program_for_blackwell_alone_gets_that_device(run, write, nvcc, tmp_path):
    main = "int main() { cudaDeviceProp p; cudaGetDeviceProperties(&p, 0); launch(); "
    source = write("app.cu", PRINTS_ARCH + main + 'printf("%d.%d", p.major, p.minor); }')
    assert run(source, nvcc_flags=["-arch sm_120a"]).output == "1200\n12.0"
    nvcc(source, "-o", tmp_path / "app", appended=build_flags(arch("sm_100f")))
    assert run(tmp_path / "app").output == "1000\n10.0"
    assert run(tmp_path / "app", arch=arch("sm_103")).output == "1000\n10.3"
    with pytest.raises(LayoutError, match="no PTX that sm_120 can run"):
        run(tmp_path / "app", arch=arch("sm_120"))


@pytest.mark.parametrize(
    ("flags", "cause"),
    [("", "linked statically"), ("-cudart=shared", "cannot use say.*no PTX that sm_90 can run")],
)
def test_a_binary_that_is_unfit_is_told_how_to_build(run, write, nvcc, tmp_path, flags, cause):
    source, only_sass = write("app.cu", PRINTS_ARCH + MAIN), "-gencode=arch=compute_90,code=sm_90"
    nvcc(source, only_sass, "-o", tmp_path / "app", appended=flags)
    with pytest.raises(LayoutError, match=f"{cause}.*--print-flags"):
        run(tmp_path / "app")


@pytest.mark.parametrize(
    ("name", "text", "settings", "message"),
    [
        ("a.cpp", "int main() { oops; }", {}, r"does not compile:\n.*a.cpp:1.*oops"),
        ("a.cpp", "#include <cudnn.h>", {}, "pip install nvidia-cudnn"),
        ("a.cpp", MAIN, {}, r"does not link:\n.*undefined reference to .launch"),
        ("a.cu", "", {"nvcc_flags": ["-DA=$(id)"]}, "a shell would interpret"),
        ("a.cu", "", {"defines": ["1=2"]}, "-D takes NAME"),
        ("a.cu", "", {"include": [Path("absent")]}, "absent, which is no folder"),
        ("a.txt", "", {}, "neither an executable nor a source file"),
    ],
)
def test_bad_input_is_explained(run, write, name, text, settings, message):
    with pytest.raises(LayoutError, match=message):
        run(write(name, text), **settings)


def test_with_no_nvcc_the_extra_is_suggested(run, write, monkeypatch):
    monkeypatch.setattr(sources, "find_nvcc", lambda: None)
    monkeypatch.setattr(sources, "in_package", lambda *_: [])
    with pytest.raises(LayoutError, match=r"\[nvcc\]"):
        run(write("a.cu", ""))


def test_the_stand_in_is_built_side_by_side_and_then_cached(nvcc, tmp_path, monkeypatch):
    monkeypatch.setenv("LAYOUTSMT_CACHE", str(tmp_path / "cache"))

    def built(name):
        os.mkdir(tmp_path / name)
        return stand_in.build(stand_in.Needs([]), tmp_path / name).path.read_bytes()

    with ThreadPoolExecutor() as pool:
        first, second = pool.map(built, "ab")
    monkeypatch.delattr(stand_in, "run_tool")
    assert first[:4] == b"\x7fELF"
    assert first == second == built("c")


def test_a_signal_during_the_build_ends_the_compilers(run, write, tmp_path):
    # The preprocessor waits for this header until it is opened for writing, and then for its text.
    os.mkfifo(header := tmp_path / "slow.h")

    def interrupt():
        writer = os.open(header, os.O_WRONLY)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGTERM)
        return writer

    with ThreadPoolExecutor() as pool:
        writer = pool.submit(interrupt)
        assert run(write("a.cpp", '#include "slow.h"')).ending == ("interrupted", signal.SIGTERM)
    with pytest.raises(BrokenPipeError):
        os.write(writer.result(), b"\n")
    os.close(writer.result())
