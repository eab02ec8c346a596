"""The table of the calls that are modelled, and the ways in which a call can fail.

A handler's annotations give the C signature: `int` is a pointer, a handle or a `size_t`. It may
leave out the last parameters if it does not need them. It returns the call's result, or None for 0.
"""

import inspect
import struct
from collections.abc import Callable, Iterator
from enum import IntEnum
from functools import partial
from typing import Annotated, Any, NamedTuple, TypeVar, get_args

# Each has its `struct` format.
Int = Annotated[int, "i"]
Unsigned = Annotated[int, "I"]
Float = Annotated[float, "f"]
Double = Annotated[float, "d"]
Dim3 = Annotated[tuple[int, int, int], "3I"]
Extent = Annotated[tuple[int, int, int], "3Q"]
PitchedPointer = Annotated[tuple[int, int, int, int], "4Q"]

_Handler = TypeVar("_Handler", bound=Callable[..., int | None])


class Status(IntEnum):
    """The values of `cudaError_t` that are returned, less "cudaError". The driver's are equal."""

    Success = 0
    InvalidValue = 1
    MemoryAllocation = 2
    InvalidConfiguration = 9
    InvalidPitchValue = 12
    InvalidSymbol = 13
    InvalidMemcpyDirection = 21
    InvalidDeviceFunction = 98
    InvalidDevice = 101
    NoKernelImageForDevice = 209
    FileNotFound = 301
    InvalidResourceHandle = 400
    IllegalState = 401
    SymbolNotFound = 500
    NotReady = 600
    IllegalAddress = 700
    LaunchTimeout = 702
    Assert = 710
    HostMemoryAlreadyRegistered = 712
    HostMemoryNotRegistered = 713
    MisalignedAddress = 716
    LaunchFailure = 719
    CooperativeLaunchTooLarge = 720
    NotPermitted = 800
    NotSupported = 801
    StreamCaptureUnsupported = 900
    GraphExecUpdateFailure = 910
    InvalidClusterSize = 912


class CallError(Exception):
    """The call fails as it would on a GPU. With the `kind` of a fault, that is a finding too."""

    def __init__(self, status: Status, kind: str = "", message: str = "") -> None:
        super().__init__(message)
        self.status, self.kind = status, kind


class UnmodelledError(CallError):
    """A GPU would carry out the call, and we cannot. The message follows the call's name."""

    def __init__(self, message: str = "is not modelled") -> None:
        super().__init__(Status.NotSupported, message=message)


class Export(NamedTuple):
    """A function of the stand-in. `formats` has the `struct` format of each parameter.

    One that `needs_device` fails from the moment that a kernel has had a fatal fault.
    """

    name: str
    formats: tuple[str, ...]
    handler: Callable[..., int | None]
    needs_device: bool = False

    def arguments(self, receive: Callable[[str], tuple[object, ...]]) -> Iterator[object]:
        fields = iter(receive("=" + "".join(self.formats)))
        for each in self.formats:
            count = struct.calcsize(each) // struct.calcsize(each[-1])
            yield next(fields) if count == 1 else tuple(next(fields) for _ in range(count))


EXPORTS: dict[str, Export] = {}


def exports(
    names: str, *, needs_device: bool = True, **fixed: Any
) -> Callable[[_Handler], _Handler]:
    """Registers a handler for some functions, which lack the parameters that are `fixed`."""

    def register(handler: _Handler) -> _Handler:
        _caller, *parameters = inspect.signature(handler).parameters.values()
        given = [x for x in parameters if x.name not in fixed]
        formats = tuple("Q" if x.annotation is int else get_args(x.annotation)[1] for x in given)
        by_name = partial(_call_by_name, handler, [x.name for x in given], fixed)
        EXPORTS.update((x, Export(x, formats, by_name, needs_device)) for x in names.split())
        return handler

    return register


def _call_by_name(
    handler: Callable[..., int | None],
    names: list[str],
    fixed: dict[str, object],
    caller: object,
    *arguments: object,
) -> int | None:
    return handler(caller, **dict(zip(names, arguments, strict=True)), **fixed)


def accept(names: str) -> None:
    """Registers functions that have nothing to do here, such as hints for the caches."""
    exports(names)(lambda caller: None)


def refusal(name: str) -> Export:
    def refuse(caller: object) -> None:
        raise UnmodelledError

    return Export(name, (), refuse)
