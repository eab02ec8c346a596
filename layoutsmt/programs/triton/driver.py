"""A driver for Triton that compiles for NVIDIA's GPUs, and launches on the simulator.

Only some of what Triton asks of a driver is declared in `DriverBase`, so each release is tested.
"""

import hashlib
import inspect
import math
import re
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any, NoReturn, Protocol

import numpy as np
import torch
import triton
from triton import knobs
from triton.backends.compiler import GPUTarget
from triton.backends.driver import DriverBase
from triton.backends.nvidia.driver import ty_to_cpp
from triton.compiler import ASTSource
from triton.runtime import _allocation

from layoutsmt.errors import LayoutError
from layoutsmt.hardware.arch import MAX_BLOCK_THREADS, Arch
from layoutsmt.programs.device import Outcome
from layoutsmt.programs.module import Function, LaunchCall, Module
from layoutsmt.programs.triton.arguments import Parameters
from layoutsmt.programs.triton.replicas import without_replicas
from layoutsmt.programs.triton.storages import TensorMemory, segments
from layoutsmt.programs.triton.tensors import GPU
from layoutsmt.programs.triton.timing import is_trial, run_untimed
from layoutsmt.ptx.debug_info import Location, Stack
from layoutsmt.sim.launch import LaunchConfig

_OWN_CODE = tuple(
    f"{folder}/" for folder in (*torch.__path__, *triton.__path__, Path(__file__).parents[2])
)


class Gpu(Protocol):
    """What takes a program's calls: a `Device`, or something that passes them on to one."""

    def launch(self, call: LaunchCall) -> Outcome: ...

    def refuse(self, call: str, message: str = ..., stack: Stack = ...) -> None: ...

    def leave_out(self, text: str) -> None: ...


class Driver(DriverBase):  # type: ignore[misc]
    """Also has the functions of Triton's `utils`."""

    def __init__(self, arch: Arch, gpu: Gpu) -> None:
        self.arch, self.gpu, self.utils = arch, gpu, self
        self.launcher_cls = partial(_Launcher, self)
        self.lock = threading.RLock()
        # The compiler's files for each kernel, by its hash, and for the one that is being loaded.
        self.files: dict[str, Mapping[str, str]] = {}
        self._loading: Mapping[str, str] = {}
        self.function = cache(self._function)

    def activate(self) -> None:
        """Takes effect for the rest of the process."""
        triton.runtime.driver.set_active(self)
        knobs.runtime.kernel_load_start_hook.add(self._note_files)
        knobs.runtime.interpret = False
        knobs.compilation.store_binary_only = knobs.compilation.disable_line_info = False
        ASTSource.hash = _with_path(ASTSource.hash)

    def refuse(self, call: str, message: str = "is not modelled") -> NoReturn:
        with self.lock:
            self.gpu.refuse(call, message, _caller())
        raise NotImplementedError(f"layoutsmt: {call} {message}")

    def _note_files(
        self, module: object, function: object, name: str, files: Mapping[str, str], key: str
    ) -> None:
        self.files[key] = self._loading = files

    def _function(self, key: str, name: str, variant: str, is_gluon: bool) -> Function:
        compiled = Path(_with_suffix(self.files[key], ".ptx")).read_text()
        ptx = without_replicas(compiled, name)
        module = Module(
            ptx, self.arch, TensorMemory(), variant=variant, has_compiler_layouts=not is_gluon
        )
        return module.function(name)

    @classmethod
    def is_active(cls) -> bool:
        return True

    def map_python_to_cpp_type(self, ty: str) -> str:
        return str(ty_to_cpp(ty))

    def get_current_target(self) -> Any:
        return GPUTarget("cuda", self.arch.capability, self.arch.warp_lanes)

    def get_active_torch_device(self) -> Any:
        return GPU

    def get_benchmarker(self) -> Callable[..., object]:
        return run_untimed

    def get_device_interface(self) -> Any:
        return torch.cuda

    def get_current_device(self) -> int:
        return 0

    def get_current_stream(self, device: object = None) -> int:
        return 0

    def get_device_capability(self, device: object = None) -> tuple[int, int]:
        return divmod(self.arch.capability, 10)

    def get_device_properties(self, device: object) -> dict[str, float]:
        gpu = torch.cuda.get_device_properties(device)
        return {
            "max_shared_mem": gpu.shared_memory_per_block_optin,
            "max_num_regs": gpu.regs_per_multiprocessor,
            "multiprocessor_count": gpu.multi_processor_count,
            "warpSize": gpu.warp_size,
            **dict.fromkeys(("sm_clock_rate", "mem_clock_rate", "mem_bus_width"), math.nan),
        }

    def get_empty_cache_for_benchmark(self) -> Any:
        return torch.empty(0, device=GPU)

    def load_binary(
        self, name: str, cubin: bytes, shared_bytes: int, device: int
    ) -> tuple[str, str, int, int, int]:
        """Returns two handles, the registers, the spilled words and the most threads."""
        command = [knobs.nvidia.cuobjdump.path, "-res-usage", _with_suffix(self._loading, ".cubin")]
        usage = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        registers, stack_bytes = map(int, re.findall(r"REG:(\d+) STACK:(\d+)", usage)[0])
        return name, name, registers, stack_bytes // 4, MAX_BLOCK_THREADS

    def _do_nothing(self, argument: object) -> None:
        pass

    set_current_device = clear_cache = unload_module = set_printf_fifo_size = _do_nothing


class _Launcher:
    """Triton makes one for each compiled kernel, before it loads that."""

    def __init__(self, driver: Driver, source: Any, metadata: Any) -> None:
        self._driver, self._source, self._metadata = driver, source, metadata

    @cached_property
    def _function(self) -> Function:
        source, metadata = self._source, self._metadata
        names, constants = list(source.signature), getattr(source, "constants", {})
        settings = {names[at]: x for (at, *inner), x in constants.items() if not inner}
        settings |= {"num_warps": metadata.num_warps, "num_stages": metadata.num_stages}
        settings |= {"num_ctas": metadata.num_ctas} if metadata.num_ctas > 1 else {}
        plain = {name: x for name, x in settings.items() if isinstance(x, int | float | str)}
        variant = ", ".join(f"{name}={value}" for name, value in plain.items())
        is_gluon = source.language.name == "GLUON"
        return self._driver.function(metadata.hash, metadata.name, variant, is_gluon)

    def __call__(self, x: int, y: int, z: int, stream: int, *rest: Any) -> None:
        _function, _packed_metadata, description, enter_hook, exit_hook, *args = rest
        if enter_hook:
            enter_hook(description)
        if grid := _grid(x * self._metadata.num_ctas, y, z):
            with self._driver.lock:
                outcome = self._launch(grid, stream, args)
            sys.stdout.write(outcome.printed)
            if outcome.rejection:
                raise RuntimeError(f"Triton Error [CUDA]: {outcome.rejection}")
        if exit_hook:
            exit_hook(description)

    def _launch(self, grid: tuple[int, ...], stream: int, args: Sequence[Any]) -> Outcome:
        metadata, scratch = self._metadata, None
        if size_bytes := metadata.global_scratch_size * math.prod(grid):
            scratch = _allocation._allocator.get()(
                size_bytes, metadata.global_scratch_align, stream
            )
        try:
            if metadata.profile_scratch_size or getattr(metadata, "instrumentation_mode", ""):
                raise LayoutError("Triton's instrumentation is not modelled")
            params = Parameters(self._source.signature, args, metadata.tensordesc_meta)
            params.add_pointer("global_scratch", scratch)
            params.add_pointer("profile_scratch", None)
        except LayoutError as error:
            self._driver.refuse(f"the launch of {metadata.name}", f"was not run: {error}")
        config = LaunchConfig(
            grid,
            # The compiler has added any specialised warps.
            metadata.num_warps * metadata.warp_size,
            metadata.num_ctas if metadata.num_ctas > 1 else None,
            metadata.shared,
            metadata.launch_cooperative_grid,
        )
        others = list(segments(params.tensors))
        call = LaunchCall(self._function, config, params.values, others, is_trial.get())
        try:
            return self._driver.gpu.launch(call)
        finally:
            # The simulator's state has cycles, and must not keep tensors until it is collected.
            for segment in others:
                segment.data = np.empty(0, np.uint8)


def _grid(*extents: Any) -> tuple[int, ...]:
    """Triton skips a launch of no blocks. An extent may be a tensor."""
    grid = tuple(map(int, extents))
    return grid if all(grid) else ()


def _with_path(source_hash: Callable[[Any], str]) -> Callable[[Any], str]:
    """Triton's cache would give a kernel the PTX of its copy in another file, and so that path."""

    def hash_with_path(source: Any) -> str:
        path = inspect.unwrap(source.fn.fn).__code__.co_filename
        return hashlib.sha256(f"{source_hash(source)} {path!r}".encode()).hexdigest()

    return hash_with_path


def _with_suffix(files: Mapping[str, str], suffix: str) -> str:
    return next(path for name, path in files.items() if name.endswith(suffix))


def _caller() -> Stack:
    """Returns the innermost line that is the program's own."""
    frames = (x for x in inspect.stack(0) if not x.filename.startswith(_OWN_CODE))
    return tuple(Location(x.filename, x.lineno) for x in frames)[:1]
