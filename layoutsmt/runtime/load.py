"""`layoutsmt.load`, and the callable that it returns.

Each call's arguments are checked against the launch plan, since a kernel itself checks nothing.
"""

import struct
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from math import prod
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import Any

from layoutsmt.cuda import INSTALL_REMEDY
from layoutsmt.cuda.compile import compile_cuda, compile_ptx
from layoutsmt.cuda.driver import Gpu, current_index, open_gpu
from layoutsmt.cuda.loaded_plan import Binding, LoadedPlan
from layoutsmt.cuda.plan import ALIGN_BYTES, FREE_SIZE, DenseTensor, LaunchPlan, Operand, Scalar
from layoutsmt.errors import LayoutError, unknown_name
from layoutsmt.hardware import devices
from layoutsmt.runtime.frameworks import CPU, Framework, framework_of, long_name, type_name
from layoutsmt.runtime.packing import packed_if_unpacked
from layoutsmt.runtime.simulated import SimulatedPlan
from layoutsmt.runtime.stored import Winner, read_stored
from layoutsmt.text import quote

_F32 = struct.Struct("<f")
_MAX_DEVICES = 1 << 16
_CACHED_SIZES = 4096

_Program = LoadedPlan | SimulatedPlan


class LoadedKernel:
    """A kernel to call with its inputs, by position or name. A call does not wait for a GPU."""

    def __init__(self, programs: Sequence[_Program], device: int, *, has_buckets: bool) -> None:
        self._programs, self._device, self._has_buckets = programs, device, has_buckets
        self._inputs = programs[-1].plan.inputs
        self._choice = lru_cache(_CACHED_SIZES)(self._choose)

    @property
    def inputs(self) -> tuple[str, ...]:
        """The names of the inputs, in order."""
        return tuple(x.name for x in self._inputs)

    def __repr__(self) -> str:
        operands = ", ".join(map(_described, self._inputs))
        output = _described(self._programs[-1].plan.output)
        place = "the CPU" if self._device == CPU else f"GPU {self._device}"
        return f"<layoutsmt kernel ({operands}) -> {output} on {place}>"

    def __call__(self, /, *args: Any, out: Any = None, stream: Any = None, **named: Any) -> Any:
        values, device = _in_order(self._inputs, args, named), self._device
        framework = framework_of(self._inputs[0].name, values[0], device)
        size = self._free_size(framework, values[0]) if self._has_buckets else None
        program, plan, size = self._choice(size)
        align_bytes = plan.align_bytes
        if device == CPU:
            # numpy allocates with no more alignment than this, and the simulator runs on copies.
            align_bytes = ALIGN_BYTES
            values = list(map(packed_if_unpacked, plan.inputs, values))
        bindings: list[Binding] = [
            _scalar_bytes(x.name, value)
            if isinstance(x, Scalar)
            else _address_of(x, value, framework, device, align_bytes)
            for x, value in zip(plan.inputs, values, strict=True)
        ]
        handle = framework.stream_handle(stream, device)
        if out is not None:
            address = _address_of(plan.output, out, framework, device, align_bytes)
            _check_apart(plan.output, address, plan.inputs, bindings)
        elif plan.reads_output:
            raise LayoutError("this kernel accumulates into its output; pass that as out=")
        else:
            out, address = framework.empty(plan.output, device, stream)
        bindings.append(address)
        if plan.workspace:
            # It is taken anew each time, so that streams never share it. The name keeps it alive
            # until the launch, after which the allocator reuses it only in the stream's order.
            _workspace, address = framework.workspace(plan.workspace, device, stream)
            bindings.append(address)
        program.enqueue(tuple(bindings), size, handle)
        return out

    def _free_size(self, framework: Framework, array: Any) -> int:
        first = self._inputs[0]
        assert isinstance(first, DenseTensor)
        shape = framework.view(first.name, array).shape
        if len(shape) != len(first.shape):
            raise LayoutError(f"{first.name} has the shape {shape}, but it must be a matrix")
        return shape[first.free_axis or 0]

    def _choose(self, size: int | None) -> tuple[_Program, LaunchPlan, int | None]:
        """Picks the first bucket that takes a size, which becomes None if it is the tuned one."""
        for program in self._programs:
            plan = program.plan
            if size is None or size == _own_size(plan):
                return program, plan, None
            if plan.free_size and plan.free_size.admits(size):
                return program, plan.resized(size), size
        buckets = ", ".join(_range(program.plan) for program in self._programs)
        raise LayoutError(
            f"no bucket takes {FREE_SIZE} = {size}; they take {buckets}. Search with it in --m"
        )


def load(
    folder: str | PathLike[str], allow_untimed: bool = False, *, device: int | str | None = None
) -> LoadedKernel:
    """Loads the best kernel in a search's folder, as a callable on torch or CuPy arrays.

    It is compiled and loaded here, on the GPU numbered `device` or else the current one, so do this
    before capturing a CUDA graph. A kernel that has never run on a GPU needs `allow_untimed`.

    With `device="cpu"`, a call takes numpy arrays and runs in the simulator, which needs no driver.
    """
    if not isinstance(folder, str | PathLike):
        raise LayoutError(f"the folder is {quote(folder)}; pass a path")
    index = _device_index(device)
    winners, has_buckets = read_stored(Path(folder))
    for winner in winners:
        if not (winner.ran_on_gpu or allow_untimed):
            raise LayoutError(
                f"{winner.path} has never run on a GPU: it was checked on the CPU and ranked by an "
                "estimate; search again on the GPU, or pass allow_untimed=True"
            )
    if index == CPU:
        return LoadedKernel(list(map(_simulated, winners)), CPU, has_buckets=has_buckets)
    gpu = _gpu(current_index() if index is None else index)
    for winner in winners:
        if winner.arch != gpu.arch:
            raise LayoutError(
                f"{winner.path} is for the architecture {winner.arch}, but the {gpu.name} is "
                f"{gpu.arch}; search again for this GPU"
            )
    programs = [_program(gpu, winner.source, winner.plan) for winner in winners]
    return LoadedKernel(programs, gpu.index, has_buckets=has_buckets)


def _device_index(device: object) -> int | None:
    if device is None or (type(device) is int and 0 <= device < _MAX_DEVICES):
        return device
    # This takes `torch.device("cpu")` too.
    if not isinstance(device, int) and str(device).strip().lower() == "cpu":
        return CPU
    raise LayoutError(f'device is {quote(device)}; pass the number of a GPU, such as 0, or "cpu"')


def _simulated(winner: Winner) -> SimulatedPlan:
    ptx = compile_ptx(winner.source, _compile_target(winner.arch), winner.path.name)
    return SimulatedPlan(str(winner.path), ptx, winner.plan)


def _compile_target(arch: str) -> str:
    return devices.device(str(arch)).arch.target


@cache
def _gpu(index: int) -> Gpu:
    if (gpu := open_gpu(index)) is None:
        raise LayoutError(
            f"there is no NVIDIA GPU {index}; if there is one, use a driver from 580, and "
            f'{INSTALL_REMEDY}. With device="cpu", the kernel runs in the simulator'
        )
    return gpu


@cache
def _program(gpu: Gpu, source: str, plan: LaunchPlan) -> LoadedPlan:
    """Compiles and loads a kernel once in a process, since its code is never unloaded."""
    return LoadedPlan(gpu, compile_cuda(source, _compile_target(gpu.arch)).cubin, plan)


def _in_order(
    inputs: Sequence[Operand], args: Sequence[Any], named: Mapping[str, Any]
) -> list[Any]:
    """Finds a value for each input, from its position, its name or its default."""
    if len(args) == len(inputs) and not named:
        return list(args)
    names = [x.name for x in inputs]
    if len(args) > len(inputs):
        raise LayoutError(
            f"the kernel takes {', '.join(names)}, but got {len(args)} arguments; "
            "pass the output as out="
        )
    for name in named:
        if name not in names:
            raise unknown_name("input", name, names)
        if name in names[: len(args)]:
            raise LayoutError(f"{name} is given both by position and by name")
    values = list(args)
    for operand in inputs[len(args) :]:
        default = operand.default if isinstance(operand, Scalar) else None
        if (value := named.get(operand.name, default)) is None:
            raise LayoutError(f"{operand.name} is missing; the kernel takes {', '.join(names)}")
        values.append(value)
    return values


def _scalar_bytes(name: str, value: object) -> bytes:
    # Reading a number out of a device array would wait for the GPU.
    if not isinstance(value, float | Real):
        raise LayoutError(f"{name} is a {type_name(value)}; pass a Python or numpy number")
    try:
        return _F32.pack(float(value))
    except OverflowError:
        raise LayoutError(f"{name} is {quote(value)}, which does not fit an f32") from None


def _address_of(
    tensor: DenseTensor, array: Any, framework: Framework, device: int, align_bytes: int
) -> int:
    name, view = tensor.name, framework.view(tensor.name, array)
    if view.device != device:
        raise LayoutError(
            f"{name} is on GPU {view.device}, but the kernel was loaded on GPU {device}; "
            f"move it, or load with device={view.device}"
        )
    if view.dtype not in framework.dtypes(tensor.dtype):
        wanted = long_name(tensor.dtype) + " or uint8, with two e2m1 in a byte" * (
            tensor.packing > 1
        )
        raise LayoutError(f"{name} has the dtype {view.dtype}, but the kernel takes {wanted}")
    if view.shape != tensor.as_stored.shape:
        _check_other_shape(tensor, view.shape)
    if not view.is_dense:
        raise LayoutError(
            f"{name} does not have the strides of a dense row-major array; use {framework.densify}"
        )
    if view.address % align_bytes:
        raise LayoutError(
            f"{name} is not aligned: it must start at a multiple of {align_bytes} bytes; use a copy"
        )
    return view.address


def _check_other_shape(tensor: DenseTensor, shape: tuple[int, ...]) -> None:
    """Allows interleaved scales to be flat. A matrix is refused, since it may well be row-major."""
    wanted = str(tensor.as_stored.shape) + ", with two e2m1 in a byte" * (tensor.packing > 1)
    if tensor.interleaved_rows > 1:
        if shape == (flat := (prod(tensor.shape),)):
            return
        wanted = f"interleaved scales of {wanted} or {flat}"
    raise LayoutError(f"{tensor.name} has the shape {shape}, but the kernel takes {wanted}")


def _check_apart(
    output: DenseTensor, start: int, inputs: Sequence[Operand], bound: Sequence[Any]
) -> None:
    """Refuses an overlap: blocks run in any order, so one could overwrite another's input."""
    end = start + output.size_bytes
    for x, address in zip(inputs, bound, strict=True):
        if isinstance(x, DenseTensor) and address < end and start < address + x.size_bytes:
            raise LayoutError(f"{output.name} overlaps {x.name}; give the output its own memory")


def _own_size(plan: LaunchPlan) -> int:
    return plan.output.shape[plan.output.free_axis or 0]


def _range(plan: LaunchPlan) -> str:
    if not plan.free_size:
        return f"exactly {_own_size(plan)}"
    limit, grain = plan.free_size
    return f"multiples of {grain} " * (grain > 1) + f"up to {limit}"


def _described(operand: Operand) -> str:
    if isinstance(operand, DenseTensor):
        return f"{operand.name}: {operand.dtype}{list(operand.shape)}"
    return operand.name + f"={operand.default}" * (operand.default is not None)
