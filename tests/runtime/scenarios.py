"""What test_calls.py runs under the stand-in driver. Each takes a folder, and asserts."""

import gc
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import layoutsmt as ls
from layoutsmt.cli.main import main
from tests.runtime.folders import COLUMNS, plan, write, write_buckets


def fakes():
    """They load the stand-in driver, which the process of the test itself does not have."""
    from tests.cuda import standin_arrays

    standin_arrays.install()
    return standin_arrays


def numbers(rows):
    return np.arange(rows * COLUMNS, dtype=np.float32).reshape(rows, COLUMNS)


def refuses(message, function, *args, **named):
    with pytest.raises(ls.LayoutError, match=message):
        function(*args, **named)


def arguments(folder):
    fake, kernel = fakes(), ls.load(write(Path(folder), plan(4)))
    assert kernel.inputs == ("a", "scale", "shift")
    assert "(a: f32[4, 8], scale, shift=0.5) -> out: f32[4, 8]" in repr(kernel)
    for kind in (fake.Tensor, fake.CuPyArray):
        a, out = kind.holding(numbers(4)), kind.holding(numbers(4))
        assert type(kernel(a, 2)) is kind
        assert np.array_equal(kernel(a, 2).values, 2 * numbers(4) + 0.5)
        assert np.array_equal(kernel(shift=-1, a=a, scale=np.float32(3)).values, 3 * numbers(4) - 1)
        # The same addresses with other scalars must not get the cached parameters.
        for scale in (1, 5):
            assert kernel(a, scale, 0, out=out) is out
            assert np.array_equal(out.values, scale * numbers(4))
    adding = ls.load(write(Path(folder) / "adding", plan(4, reads_output=True)))
    assert np.array_equal(adding(a, 1, 0, out=out).values, 6 * numbers(4))
    refuses("accumulates into its output", adding, a, 1)


def bad_arguments(folder):
    fake, kernel = fakes(), ls.load(write(Path(folder), plan(4)))
    for kind, other in ((fake.Tensor, fake.CuPyArray), (fake.CuPyArray, fake.Tensor)):
        a, long, elsewhere = (kind.holding(numbers(rows)) for rows in (4, 8, 4))
        elsewhere.index = 1
        for bad, message in [
            (long, r"shape \(8, 8\), but the kernel takes \(4, 8\)"),
            (long[:2], r"shape \(2, 8\)"),
            (long[::2], "strides"),
            (kind.holding(numbers(4).astype(np.float16)), "dtype float16, but .* float32"),
            (long.reshape(-1)[1:33].reshape((4, 8)), "multiple of 16 bytes"),
            (elsewhere, "is on GPU 1"),
            (numbers(4), "is a numpy.ndarray"),
        ]:
            refuses(f"^a .*{message}", kernel, bad, 1)
            refuses(f"^out .*{message}", kernel, a, 1, out=bad)
        refuses("as the first", kernel, a, 1, out=other.holding(numbers(4)))
        refuses("out overlaps a", kernel, a, 1, out=a)
        refuses("out overlaps a", kernel, long[:4], 1, out=long[3:7])
        refuses("scale is missing", kernel, a)
        refuses("pass the output as out=", kernel, a, 1, 2, a)
        refuses("did you mean 'scale'", kernel, a, scal=1)
        refuses("both by position and by name", kernel, a, 1, scale=1)
        refuses("pass a Python or numpy number", kernel, a, a)
        refuses("does not fit an f32", kernel, a, 1e39)
        refuses("wrap a handle", kernel, a, 1, stream=7)
    refuses("move it with .cuda", kernel, fake.Tensor(numbers(4)), 1)
    a = fake.Tensor.holding(numbers(4))
    a.requires_grad = True
    refuses("no_grad", kernel, a, 1)
    assert fake.device.streams[None].launches == 0
    kernel(long[:4], 1, out=long[4:])


def bad_machines(folder):
    folder = Path(folder)
    refuses("for the architecture sm_80, but", ls.load, write(folder, plan(4), arch="sm_80"))
    refuses("no NVIDIA GPU 1", ls.load, write(folder, plan(4)), device=1)
    wide = ls.load(write(folder, replace(plan(4), align_bytes=32)))
    shifted = fakes().Tensor.holding(numbers(8)).reshape(-1)
    refuses("multiple of 32 bytes", wide, shifted[4:36].reshape((4, 8)), 1)
    wide(shifted[8:40].reshape((4, 8)), 1)
    misfit = replace(plan(4), calls=(plan(4).calls[0]._replace(args=("a", "scale")),))
    kernel = ls.load(write(folder, misfit))
    refuses("does not fit the kernel first", kernel, fakes().Tensor.holding(numbers(4)), 1)


def streams(folder):
    fake, kernel = fakes(), ls.load(write(Path(folder), plan(4)))
    for kind, module in ((fake.Tensor, fake.torch), (fake.CuPyArray, fake.cupy)):
        a, given, current = kind.holding(numbers(4)), module.cuda.Stream(), module.cuda.Stream()
        fake.allocated_on.clear()
        with current:
            kernel(a, 1)
            kernel(a, 1, stream=given)
        assert fake.allocated_on == [current.handle] * 2 + [given.handle] * 2
        assert [fake.device.streams[x.handle].launches for x in (given, current)] == [2, 2]
    assert fake.device.streams[None].launches == 0
    given.device_id = 1
    refuses("stream is on GPU 1", kernel, a, 1, stream=given)


def graph_capture(folder):
    """The stand-in refuses to load, allocate or wait during a capture, even at the first call."""
    fake, kernel = fakes(), ls.load(write(Path(folder), plan(4)))
    a, graph = fake.Tensor.holding(numbers(4)), fake.torch.cuda.CUDAGraph()
    with fake.torch.cuda.graph(graph):
        out = kernel(kernel(a, 2, 0), 3, 0)
    del kernel
    gc.collect()
    a.values[...] += 1
    graph.replay()
    assert np.array_equal(out.values, 6 * (numbers(4) + 1))


def cupy_graph_capture(folder):
    """CuPy has no pool for a graph, so only a reference keeps a workspace from being reused."""
    fake, kernel = fakes(), ls.load(write(Path(folder), plan(4)))
    a, out, stream = *(fake.CuPyArray.holding(numbers(4)) for _ in "ao"), fake.cupy.cuda.Stream()
    before = set(fake.alive)
    kernel(a, 1, out=out, stream=stream)
    assert set(fake.alive) <= before
    stream.begin_capture()
    kernel(a, 1, out=out, stream=stream)
    with stream:
        kernel(a, 2, 0, out=out)
    graph = stream.end_capture()
    del kernel
    gc.collect()
    assert len(set(fake.alive) - before) == 2
    graph.launch()
    assert np.array_equal(out.values, 2 * numbers(4))


def buckets(folder):
    fake, plans = (
        fakes(),
        [plan(1, tag=-1), plan(3, 0, tag=3), plan(8, 4, tag=8), plan(12, 2, tag=12)],
    )
    kernel = ls.load(write_buckets(Path(folder), *plans))
    for m, tag in {1: -1, 2: 12, 3: 3, 4: 8, 6: 12, 8: 8, 10: 12, 12: 12}.items():
        out = kernel(fake.Tensor.holding(numbers(m)), 1, 0)
        assert np.array_equal(out.values, numbers(m) + tag)
    a = fake.Tensor.holding(numbers(14))
    for m in (0, 5, 14):
        ranges = "up to 1, exactly 3, multiples of 4 up to 8, multiples of 2 up to 12"
        refuses(f"no bucket takes m = {m}; they take {ranges}", kernel, a[:m], 1)
    refuses("must be a matrix", kernel, a[0], 1)
    refuses(r"out has the shape \(8, 8\)", kernel, a[:4], 1, out=a[4:12])


def without_the_generator(folder):
    """These share a process, since starting one takes longer than they do."""
    captures = graph_capture, cupy_graph_capture
    for scenario in (arguments, bad_arguments, bad_machines, streams, *captures, buckets):
        fakes().device.streams[None].launches = 0
        scenario(Path(folder) / scenario.__name__)
    assert not any(name.startswith("layoutsmt.codegen") for name in sys.modules)


def searched_buckets(folder, layout):
    """From the command to a call, with the tensor maps of a smaller m."""
    fake, rng = fakes(), np.random.default_rng(0)
    sizes = ["--m", "16,80", "--n", "72", "--k", "40", "--dtype", "f16", "--layout", layout]
    options = ["--bias", "--alpha", "2", "--winners", "1", "--trials", "1", "-j", "1", "-o", folder]
    sys.modules["torch"] = None
    main(["search", "gemm", *sizes, *options], standalone_mode=False)
    fake.install()
    gemm = ls.load(folder)
    for m in (8, 24, 80):
        a, b, bias = (rng.integers(-2, 3, x).astype(np.float16) for x in ((m, 40), (40, 72), 72))
        stored = (x.T if form == "t" else x for x, form in zip((a, b), layout, strict=True))
        inputs, graph = list(map(fake.Tensor.holding, stored)), fake.torch.cuda.CUDAGraph()
        with fake.torch.cuda.graph(graph):
            out = gemm(*inputs, bias=fake.Tensor.holding(bias))
        graph.replay()
        assert np.array_equal(out.values, 2 * a @ b + bias)
