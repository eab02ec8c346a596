"""Stands in for `torch.cuda`: one GPU, on which all work is done by the time a call returns."""

import functools
import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from types import SimpleNamespace
from typing import Any, NoReturn

import torch

from layoutsmt.hardware.arch import MAX_BLOCK_THREADS, Arch
from layoutsmt.programs.triton.tensors import GPU, is_gpu
from layoutsmt.programs.triton.timing import Untimed
from layoutsmt.sim.machine.setmaxnreg import SM_REGISTERS

# Few, so that a persistent kernel's grid is small, and each of its blocks takes several tiles.
SM_COUNT = 4
_MEMORY_BYTES = 16 << 30
_DO_NOTHING = (
    *("init", "synchronize", "set_device", "set_stream", "empty_cache", "ipc_collect"),
    *("reset_peak_memory_stats", "reset_max_memory_allocated", "set_sync_debug_mode"),
)
_COUNT_NOTHING = (
    *("memory_allocated", "max_memory_allocated", "memory_reserved", "max_memory_reserved"),
)


def _answer(value: object) -> Callable[..., Any]:
    return lambda *args, **kwargs: value


class _Event:
    __init__ = record = wait = synchronize = _answer(None)
    query, elapsed_time = _answer(True), _answer(Untimed())


class _Stream(AbstractContextManager["_Stream"]):
    cuda_stream, device = 0, GPU
    __init__ = __exit__ = synchronize = wait_event = wait_stream = _answer(None)
    query = _answer(True)

    def record_event(self, event: _Event | None = None) -> _Event:
        return event or _Event()


class _Selection(AbstractContextManager["_Selection"]):
    """`with torch.cuda.device(...)`, which programs also use as a type."""

    __init__ = __exit__ = _answer(None)


def redirect_cuda(arch: Arch, refuse: Callable[[str], NoReturn]) -> None:
    """Takes effect for the rest of the process. `refuse` is given the name of any other call."""
    gpu, generator = _properties(arch), torch.default_generator
    answers = {
        **dict.fromkeys(_DO_NOTHING),
        **dict.fromkeys(_COUNT_NOTHING, 0),
        **dict.fromkeys(("is_available", "is_initialized"), True),
        **dict.fromkeys(("current_stream", "default_stream"), _Stream()),
        **dict.fromkeys(("is_bf16_supported", "is_tf32_supported"), arch.capability >= 80),
        "is_current_stream_capturing": False,
        "device_count": 1,
        "current_device": GPU.index,
        "get_device_name": gpu.name,
        "get_device_capability": (gpu.major, gpu.minor),
        "get_device_properties": gpu,
        "get_arch_list": [arch.name],
        "mem_get_info": (_MEMORY_BYTES, _MEMORY_BYTES),
        "stream": nullcontext(),
    }
    replacements = {
        **{name: _answer(value) for name, value in answers.items()},
        **dict.fromkeys(("Stream", "ExternalStream"), _Stream),
        **dict.fromkeys(("device", "device_of", "_DeviceGuard"), _Selection),
        **dict.fromkeys(
            ("manual_seed", "manual_seed_all"), lambda seed: generator.manual_seed(seed)
        ),
        "Event": _Event,
        "default_generators": (generator,),
        "get_rng_state": lambda device=None: generator.get_state(),
        "set_rng_state": lambda new_state, device=None: generator.set_state(new_state),
        "get_rng_state_all": lambda: [generator.get_state()],
        "set_rng_state_all": lambda new_states: generator.set_state(*new_states),
        # All else that needs a GPU starts with this.
        "_lazy_init": lambda: refuse(_cuda_caller()),
    }
    vars(torch.cuda).update(replacements)
    torch.cuda.CUDAGraph.__new__ = lambda *args, **kwargs: refuse("torch.cuda.CUDAGraph")
    for name in ("range_push", "range_pop", "mark"):
        setattr(torch.cuda.nvtx, name, _answer(None))
    for name in vars(torch.accelerator).keys() & {*answers, "stream"}:
        setattr(torch.accelerator, name, replacements[name])
    torch.accelerator.current_accelerator = _answer(torch.device("cuda"))
    torch.accelerator.current_device_index = _answer(GPU.index)
    torch.version.cuda = torch.version.cuda or "13.0"
    torch.Generator = _Generator
    _redirect_autocast()


def _properties(arch: Arch) -> SimpleNamespace:
    major, minor = divmod(arch.capability, 10)
    return SimpleNamespace(
        name=f"NVIDIA {arch}, simulated by layoutsmt",
        major=major,
        minor=minor,
        multi_processor_count=SM_COUNT,
        total_memory=_MEMORY_BYTES,
        warp_size=arch.warp_lanes,
        regs_per_multiprocessor=SM_REGISTERS,
        max_threads_per_block=MAX_BLOCK_THREADS,
        max_threads_per_multi_processor=MAX_BLOCK_THREADS,
        shared_memory_per_block=48 << 10,
        shared_memory_per_block_optin=arch.shared_bytes,
        shared_memory_per_multiprocessor=arch.shared_bytes + (1 << 10),
        L2_cache_size=1 << 20,
        is_integrated=False,
        is_multi_gpu_board=False,
    )


def _cuda_caller() -> str:
    """Names the outermost function of `torch.cuda` that is running."""
    frames = (x for x in inspect.stack(0) if "/torch/cuda/" in x.filename)
    names = [f"torch.cuda.{x.frame.f_code.co_qualname}" for x in frames]
    return names[-1] if names else "a call of PyTorch's that needs a real GPU"


_CpuGenerator = torch.Generator


class _AnyGenerator(type(_CpuGenerator)):  # type: ignore[misc]
    def __call__(cls, device: object = "cpu") -> Any:
        return _CpuGenerator("cpu" if is_gpu(device) else device)

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, _CpuGenerator)


class _Generator(_CpuGenerator, metaclass=_AnyGenerator):  # type: ignore[misc, valid-type]
    """Makes the CPU's generator when asked for the GPU's. No mode sees that call."""


def _redirect_autocast() -> None:
    """The CPU's autocast does the work, with CUDA's default of f16."""
    start = torch.autocast.__init__

    @functools.wraps(start)
    def start_on_cpu(
        self: Any, device_type: str, dtype: Any = None, *rest: Any, **more: Any
    ) -> None:
        if device_type == "cuda":
            is_nested = torch.is_autocast_enabled("cpu")
            default = torch.get_autocast_dtype("cpu") if is_nested else torch.float16
            device_type, dtype = "cpu", dtype or default
        start(self, device_type, dtype, *rest, **more)

    def on_cpu(query: Callable[[str], object]) -> Callable[..., object]:
        return lambda device_type="cuda": query("cpu" if device_type == "cuda" else device_type)

    torch.autocast.__init__ = start_on_cpu
    torch.is_autocast_enabled = on_cpu(torch.is_autocast_enabled)
    torch.get_autocast_dtype = torch.get_autocast_gpu_dtype = on_cpu(torch.get_autocast_dtype)
