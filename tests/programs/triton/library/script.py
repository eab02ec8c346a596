"""A script whose first argument says what it does."""

import os
import signal
import sys
import time

import torch
import triton
from triton.tools.tensor_descriptor import TensorDescriptor

import kernels


def overrun():
    kernel = kernels.tuned({"BLOCK": 128, "MASKED": True}, {"BLOCK": 256, "MASKED": False})
    kernel[(1,)](torch.ones(100, device="cuda"), 100, 2.0)


def succeed():
    x = torch.ones(16, 128, dtype=torch.float16, device="cuda")
    descriptors = (TensorDescriptor.from_tensor(each, [16, 128]) for each in (x, x.clone()))
    kernels.host_descriptor_kernel[(1,)](*descriptors)
    kernels.gather([(row := torch.ones(32, device="cuda")).data_ptr()])
    print(
        sys.argv[2:], kernels.double(torch.ones(1008, device="cuda")).sum().item(), x.max().item()
    )
    del row


def sweep():
    # Its own `_run` would need pandas and matplotlib, only to draw the table.
    triton.testing.Mark._run = lambda mark, bench, *_, **__: list(map(mark.fn, bench.x_vals))

    @triton.testing.perf_report(triton.testing.Benchmark(["n"], [3, 4, 5], "", [], [], "", {}))
    def slow(n):
        start_s = time.thread_time()
        triton.testing.do_bench(lambda: kernels.double(torch.ones(n, device="cuda")))
        while time.thread_time() < start_s + 1:
            pass

    slow.run()


def fail():
    kernels.double(torch.ones(3, device="cuda"))
    raise KeyError("its own mistake")


def crash_after_a_fork():
    if not os.fork():
        overrun()
        os._exit(0)
    os.wait()
    kernels.sum_kernel[(2,)](*torch.ones(2, 2, device="cuda"), ATOMIC=False)
    os.kill(os.getpid(), signal.SIGKILL)


def hang():
    overrun()
    print(os.getpid())
    time.sleep(2)
    os.kill(os.getppid(), signal.SIGTERM)
    time.sleep(600)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
