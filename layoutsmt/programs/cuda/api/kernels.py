"""The device code that a program registers or loads, and the kernels and variables in it."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from layoutsmt.cuda.names import demangled
from layoutsmt.errors import LayoutError
from layoutsmt.programs.cuda import fatbin
from layoutsmt.programs.cuda.calls import CallError, Status, UnmodelledError, accept, exports
from layoutsmt.programs.cuda.context import Caller
from layoutsmt.programs.module import Function, Module
from layoutsmt.ptx.link import linked
from layoutsmt.sim.machine.memory import Segment

_WRAPPER_MAGIC, _RELOCATABLE_VERSION = 0x466243B1, 2


@dataclass(slots=True)
class Image:
    """Code that is linked together. Its `fatbins` are read from the program when first needed."""

    fatbins: Sequence[int] = ()
    module: Module | None = None
    # Why there is no module.
    lack: str = ""

    def load(self, caller: Caller) -> Module | None:
        if not (self.module or self.lack):
            self.read(caller, [_read_fatbin(caller, address) for address in self.fatbins])
        return self.module

    def read(self, caller: Caller, files: Sequence[bytes]) -> None:
        """Each file is a fatbin, a cubin or PTX."""
        context = caller.context
        try:
            if texts := list(filter(None, (fatbin.ptx_of(x, context.arch) for x in files))):
                self.module = Module(linked(texts), context.arch, context.heap)
            else:
                self.lack = f"it has no PTX that {context.arch} can run"
        except LayoutError as error:
            self.lack = str(error)


class NoPtxError(UnmodelledError):
    """The program's build has left out what the simulator runs."""


@dataclass
class _Named:
    """`name` is the address of the name in the PTX, or the name itself."""

    image: Image
    name: int | str

    def resolve(self, caller: Caller) -> tuple[Module, str]:
        if isinstance(self.name, int):
            self.name = caller.channel.string(self.name).decode(errors="replace")
        if not (module := self.image.load(caller)):
            raise NoPtxError(f"cannot use {demangled(self.name)}, since {self.image.lack}")
        return module, self.name


@dataclass
class HostKernel(_Named):
    """A kernel as the host knows it, with the `attributes` that it has set."""

    attributes: dict[int, int] = field(default_factory=dict)


class _HostVariable(_Named):
    pass


def kernel_of(caller: Caller, handle: int) -> tuple[HostKernel, Function]:
    if not isinstance(kernel := caller.context.resources.get(handle), HostKernel):
        raise CallError(Status.InvalidDeviceFunction, "bad-handle", "its function is no kernel")
    module, symbol = kernel.resolve(caller)
    if symbol not in module.declarations[1]:
        # As when a template is instantiated under `#if __CUDA_ARCH__`, which nvcc does not allow.
        raise UnmodelledError(f"cannot use {demangled(symbol)}, which is not in the PTX")
    return kernel, module.function(symbol)


def variable_of(caller: Caller, symbol: int) -> Segment:
    if not isinstance(variable := caller.context.resources.get(symbol), _HostVariable):
        message = "its symbol is no __device__ or __constant__ variable; pass the variable itself"
        raise CallError(Status.InvalidSymbol, "bad-pointer", message)
    return _placed(*variable.resolve(caller))


def _placed(module: Module, name: str) -> Segment:
    if not (segment := module.variable(name)):
        raise UnmodelledError(f"cannot use {demangled(name)}, whose declaration is not understood")
    return segment


def reads_sm_number(caller: Caller) -> bool:
    """Whether any kernel may index by `%smid`."""
    images = [x for x in caller.context.resources.values() if isinstance(x, Image)]
    modules = filter(None, (image.load(caller) for image in images))
    return any(re.search(r"%n?smid\b", module.ptx) for module in modules)


def _fatbins(caller: Caller, wrapper: int) -> list[int]:
    """After a device link, the PTX is only in a list of the objects' own fatbins."""
    _, version, linked_fatbin, objects = caller.channel.get(wrapper, "iiQQ")
    found: list[int] = []
    while version == _RELOCATABLE_VERSION:
        if not (address := caller.channel.get(objects + 8 * len(found), "Q")[0]):
            break
        found.append(address)
    return found or [linked_fatbin]


def _read_fatbin(caller: Caller, address: int) -> bytes:
    magic, header_bytes, size_bytes = caller.channel.get(address, fatbin.HEADER.format)
    if magic != fatbin.MAGIC:
        return b""
    return caller.read(address, header_bytes + size_bytes, "the fatbin").tobytes()


@exports("__cudaRegisterFatBinary", needs_device=False)
def _register_image(caller: Caller, wrapper: int) -> int:
    return caller.context.add(Image(_fatbins(caller, wrapper)))


@exports("__cudaUnregisterFatBinary cuModuleUnload", needs_device=False)
def _unregister_image(caller: Caller, image: int) -> None:
    """A library that is closed takes its fatbins with it."""
    caller.context.resources.pop(image, None)


@exports("__cudaRegisterFunction", needs_device=False, kind=HostKernel)
@exports("__cudaRegisterVar", needs_device=False, kind=_HostVariable)
def _register(
    caller: Caller, image: int, on_host: int, unused: int, name: int, kind: type[_Named]
) -> None:
    # Static kernels and variables of two files can share a name, but not an address on the host.
    caller.context.resources[on_host] = kind(caller.context.find(Image, image), name)


@exports("__cudaRegisterManagedVar", needs_device=False)
def _register_managed(caller: Caller, image: int, slot: int, unused: int, name: int) -> None:
    context, variable = caller.context, _HostVariable(caller.context.find(Image, image), name)
    placed = _placed(*variable.resolve(caller))
    if not (allocation := context.heap.live[placed.base]).is_shared:
        context.heap.share(allocation, caller.channel)
        allocation.data[:] = placed.data
        placed.data = allocation.data
    context.resources[placed.base] = context.resources[slot] = variable
    caller.channel.put(slot, "Q", placed.base)


@exports("__cudaInitModule", needs_device=False)
def _has_managed_variables_ready(caller: Caller) -> int:
    return True


@exports("cudaGetSymbolAddress", name="base")
@exports("cudaGetSymbolSize", name="size_bytes")
def _symbol(caller: Caller, out: int, symbol: int, name: str) -> None:
    caller.channel.put(out, "Q", getattr(variable_of(caller, symbol), name))


@exports("cudaGetKernel cudaGetFuncBySymbol")
def _kernel_handle(caller: Caller, out: int, stub: int) -> None:
    caller.channel.put(out, "Q", stub)


@exports("cudaFuncGetName cuFuncGetName")
def _kernel_name(caller: Caller, out: int, kernel: int) -> None:
    caller.channel.put(out, "Q", caller.string(kernel_of(caller, kernel)[1].entry.symbol))


@exports("cuModuleLoadData cuModuleLoadDataEx cuModuleLoadFatBinary")
def _load_data(caller: Caller, out: int, address: int) -> None:
    (magic,) = caller.channel.get(address, "I")
    if magic in (_WRAPPER_MAGIC, fatbin.MAGIC):
        addresses = [address] if magic == fatbin.MAGIC else _fatbins(caller, address)
        _load(caller, out, [_read_fatbin(caller, each) for each in addresses])
    else:
        _load(caller, out, [caller.channel.string(address)])


@exports("cuModuleLoad")
def _load_file(caller: Caller, out: int, path: int) -> None:
    # The program may have changed its folder.
    file = Path(f"/proc/{caller.channel.pid}/cwd", os.fsdecode(caller.channel.string(path)))
    try:
        data = file.read_bytes()
    except OSError:
        raise CallError(Status.FileNotFound) from None
    _load(caller, out, [data])


def _load(caller: Caller, out: int, files: Sequence[bytes]) -> None:
    (image := Image()).read(caller, files)
    if not image.module:
        raise UnmodelledError(f"cannot use its module, since {image.lack}")
    caller.create(out, image)


@exports("cuModuleGetFunction")
def _module_function(caller: Caller, out: int, image: int, name: int) -> None:
    module, symbol = (kernel := HostKernel(caller.context.find(Image, image), name)).resolve(caller)
    if symbol not in module.declarations[1]:
        raise CallError(Status.SymbolNotFound)
    # A kernel has one handle, so that it keeps its attributes.
    caller.channel.put(out, "Q", caller.context.only((image, symbol), kernel))


@exports("cuModuleGetGlobal_v2")
def _module_variable(caller: Caller, out: int, size_out: int, image: int, name: int) -> None:
    module, symbol = _HostVariable(caller.context.find(Image, image), name).resolve(caller)
    if symbol not in module.declarations[0].names:
        raise CallError(Status.SymbolNotFound)
    placed = _placed(module, symbol)
    caller.put_each((out, "Q", placed.base), (size_out, "Q", placed.size_bytes))


accept("__cudaRegisterFatBinaryEnd __cudaRegisterHostVar __cudaRegisterUnifiedTable")
