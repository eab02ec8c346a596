"""A library's own tests, as written for a GPU. Each must pass under `pytest --layoutsmt`."""

import copy
import io
import math
import threading
import weakref

import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from torch.utils.checkpoint import checkpoint
from triton._C.libtriton import nvidia
from triton.tools.tensor_descriptor import TensorDescriptor

import kernels
from kernels import double

DEVICE = triton.runtime.driver.active.get_active_torch_device()


def test_every_spelling_of_the_gpu():
    host, other = torch.ones(5), torch.ones(5, device="cuda")
    named = ("cuda", "cuda:0", 0, torch.device("cuda"), torch.device(0), DEVICE, other.device)
    made = [torch.ones(5, device=x) for x in named] + [host.to(x) for x in named]
    made += [host.cuda(), host.cuda(0), host.to(other), host.type_as(other), other + 0]
    made += [host.to("cuda", torch.float16), host.to(device="cuda", non_blocking=True)]
    made += [host.type(torch.cuda.FloatTensor), torch.cuda.FloatTensor(5).fill_(1)]
    assert isinstance(made[-1], torch.cuda.FloatTensor)
    assert (made[-1].type(), host.type()) == ("torch.cuda.FloatTensor", "torch.FloatTensor")
    made += [host.type("torch.cuda.FloatTensor"), torch.as_tensor(host, device="cuda")]
    made += [torch.ones_like(other), other.new_ones(5), host.new_ones(5, device="cuda")]
    made += [host.pin_memory().cuda(), copy.deepcopy(other)]
    for x in made:
        assert x.device == torch.device("cuda:0")
        assert double(x).tolist() == [2] * 5
    assert host.tolist() == other.tolist() == [1] * 5


def test_the_host_is_still_the_host():
    x = torch.ones(5, device="cuda")
    hosts = [torch.ones(2), torch.ones(2) * 3, x.cpu(), x.to("cpu")[1:], torch.ones(2).half()]
    hosts += [torch.from_numpy(np.ones(2)), torch.ones(2, pin_memory=True)]
    assert [(x.device.type, x.is_cuda) for x in hosts] == [("cpu", False)] * len(hosts)
    assert torch.ones(2, device="meta").device.type == "meta"


def test_only_a_move_copies():
    array = np.ones(5, np.float32)
    double(torch.from_numpy(array).cuda())
    x = double(torch.as_tensor(array, device="cuda"))
    before = x.cpu()
    assert x.cuda() is x
    assert x.to("cuda") is x
    double(x)
    assert (array[0], before[0], x[0]) == (1, 2, 4)


def test_a_kernel_takes_the_hosts_tensors_too():
    kernels.scale_kernel[(1,)](x := torch.ones(5), 5, 3.0, BLOCK=128)
    assert x.tolist() == [3] * 5


def test_default_devices():
    with torch.device("cuda"):
        assert double(torch.ones(3)).sum() == 6
    torch.set_default_device("cuda")
    try:
        assert double(torch.tensor([1.0, 2.0])).sum() == 6
        assert torch.get_default_device().type == "cuda"
        assert not torch.ones(3, device="cpu").is_cuda
    finally:
        torch.set_default_device(None)
    assert not torch.ones(3).is_cuda


class Double(torch.autograd.Function):
    @staticmethod
    @torch.amp.custom_fwd(device_type="cuda")
    def forward(ctx, x):
        return double(x.clone())

    @staticmethod
    @torch.amp.custom_bwd(device_type="cuda")
    def backward(ctx, grad):
        assert grad.is_cuda
        return double(torch.empty(grad.shape, device="cuda").copy_(grad))


def test_a_custom_backward():
    x = torch.ones(5, device="cuda", requires_grad=True)
    Double.apply(x).sum().backward()
    checkpoint(Double.apply, x, use_reentrant=False).sum().backward()
    assert x.grad.tolist() == [4] * 5
    assert torch.autograd.grad(Double.apply(x).sum(), x)[0].tolist() == [2] * 5


def test_modules_optimizers_and_autocast():
    for layer in (torch.nn.Linear(4, 4).cuda(), torch.nn.Linear(4, 4).to("cuda")):
        before, optimizer = layer.weight.detach().cpu(), torch.optim.SGD(layer.parameters(), lr=1)
        with torch.autocast("cuda"):
            y = Double.apply(layer(torch.ones(4, device="cuda")))
        y.sum().backward()
        optimizer.step()
        assert (y.dtype, layer.weight.is_cuda) == (torch.float16, True)
        torch.testing.assert_close(layer.weight.cpu(), before - 2)


def test_a_custom_operator_and_torch_compile():
    @torch.library.custom_op("library::doubled", mutates_args=(), device_types="cuda")
    def doubled(x: torch.Tensor) -> torch.Tensor:
        return double(x.clone())

    assert doubled(torch.ones(3, device="cuda")).sum() == 6
    assert torch.compile(lambda x: double(x + 1))(torch.ones(3, device="cuda")).sum() == 12


def test_references_in_half_floats_are_summed_in_f32():
    x = torch.randn(1000, 8, dtype=torch.float16, device="cuda")
    weight, bias = (x.new_ones(8, requires_grad=True) for _ in range(2))
    torch.nn.functional.layer_norm(x, (8,), weight, bias).backward(x)
    torch.testing.assert_close(bias.grad, x.float().sum(0).half(), rtol=1e-3, atol=0)
    assert (x.T @ x).dtype == torch.float16


def test_cublas_computes_its_reference():
    a, b, c, d = (torch.randn(*x, device="cuda") for x in ((2, 5), (3, 5), (2, 3), (2, 3)))
    cublas = nvidia.cublas.CublasLt(torch.empty(8, dtype=torch.uint8, device="cuda"))
    cublas.gemm(a, b, c, d, 2.0, 0.5)
    torch.testing.assert_close(d, 2 * a @ b.T + c / 2)
    cublas.matmul(a, b, c)
    torch.testing.assert_close(c, a @ b.T)


def test_a_launch_does_not_keep_its_tensors():
    storage = weakref.ref(double(torch.ones(1 << 12, device="cuda")).untyped_storage())
    assert storage() is None


def test_saving_and_loading():
    torch.save(torch.ones(3, device="cuda"), file := io.BytesIO())
    file.seek(0)
    assert double(torch.load(file, map_location="cuda")).sum() == 6


def test_generators():
    draws = []
    for _ in range(2):
        generator = torch.Generator(device="cuda").manual_seed(1)
        torch.cuda.manual_seed(2)
        draws += [torch.rand(3, device="cuda", generator=generator), torch.rand(3, device="cuda")]
    assert isinstance(generator, torch.Generator)
    assert torch.equal(torch.cat(draws[:2]), torch.cat(draws[2:]))


def test_streams_events_and_threads():
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    made = []
    thread = threading.Thread(target=lambda: made.append(double(torch.ones(3, device="cuda"))))
    with torch.cuda.device(DEVICE), torch.cuda.stream(torch.cuda.Stream()):
        start.record()
        thread.start()
        thread.join()
        end.record()
    torch.cuda.synchronize()
    assert made[0].sum() == 6
    assert math.isnan(start.elapsed_time(end))
    assert torch.cuda.get_device_capability() == (9, 0)


def test_no_time_is_made_up():
    x = torch.ones(3, device="cuda")
    assert math.isnan(triton.testing.do_bench(lambda: double(x.clone())))
    times = triton.testing.do_bench_cudagraph(lambda: None, quantiles=[0.5, 0.2, 0.8])
    assert list(map(math.isnan, times)) == [True] * 3


def test_a_tuner_passes_over_a_config_that_fails():
    @triton.autotune([triton.Config({"n": n}) for n in (1, 2)], key=[], cache_results=True)
    @triton.jit
    def kernel(out, n: tl.constexpr):
        tl.static_assert(n > 1)
        tl.store(out, n)

    kernel[(1,)](out := torch.zeros(1, device="cuda"))
    assert out.item() == 2


def test_tuples_constants_and_an_empty_grid(capsys):
    @triton.jit
    def kernel(out, inputs, unused, flag):
        x, terms = inputs
        value = tl.load(x).to(tl.float32) + terms[0] + terms[1] + flag
        tl.device_print("value", value)
        tl.store(out, value)

    out, x = torch.zeros(1, device="cuda"), torch.tensor([-4], dtype=torch.int8, device="cuda")
    args = out, (triton.reinterpret(x, tl.uint8), (1, 0.5)), None, True
    kernel[(0,)](*args)
    assert out.item() == 0
    compiled = kernel[(1,)](*args, num_warps=1)
    assert out.item() == 254.5
    assert "value: 254.5" in capsys.readouterr().out
    assert 0 < compiled.n_regs < 64


def test_pointers_that_are_loaded():
    rows = [torch.rand(40, device="cuda")[8:] for _ in range(3)]
    assert torch.equal(kernels.gather([x.data_ptr() for x in rows]), torch.stack(rows))


def test_updates_in_place_of_fewer_elements_than_threads():
    x = torch.ones(40, device="cuda")
    kernels.scale_kernel[(3,)](x, 40, 3.0, BLOCK=16)
    kernels.sum_kernel[(1,)](total := torch.ones(1, device="cuda"), x, ATOMIC=False)
    assert (x.sum(), total) == (120, 4)


def test_atomics():
    total = torch.zeros(1, device="cuda")
    kernels.sum_kernel[(4,)](total, torch.ones(4, device="cuda"), ATOMIC=True)
    assert total.item() == 4


def test_descriptors():
    x = torch.rand(41, 128, dtype=torch.float16, device="cuda")[1:]
    outs = torch.zeros_like(x), torch.zeros_like(x)
    descriptors = (TensorDescriptor.from_tensor(each, [16, 128]) for each in (outs[0], x))
    kernels.host_descriptor_kernel[(3,)](*descriptors)
    if torch.cuda.get_device_capability() >= (9, 0):
        with pytest.raises(RuntimeError, match="set_allocator"):
            kernels.device_descriptor_kernel[(3,)](outs[1], x, 40)
    triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device="cuda"))
    kernels.device_descriptor_kernel[(3,)](outs[1], x, 40)
    assert all(torch.equal(out, x + 1) for out in outs)


def test_transposes():
    x, outs = torch.rand(32, 32, device="cuda"), torch.zeros(3, 32, 32, device="cuda")
    kernels.transpose_kernel[(1,)](outs[0], x)
    kernels.transpose_kernel[(1,)](outs[1], x, num_ctas=2)
    kernels.gluon_transpose_kernel[(1,)](outs[2], x, PHASES=32)
    assert all(torch.equal(out, x.T) for out in outs)
