"""Launches, in each of their spellings, and the attributes and occupancy of kernels."""

import math
from contextlib import suppress
from functools import partial

import numpy as np

from layoutsmt.errors import LayoutError
from layoutsmt.hardware.arch import MAX_BLOCK_THREADS
from layoutsmt.programs.cuda.api.devices import DEFAULT_SHARED_BYTES, model_of, multiprocessors
from layoutsmt.programs.cuda.api.kernels import HostKernel, kernel_of
from layoutsmt.programs.cuda.api.streams import enqueue, record_event
from layoutsmt.programs.cuda.calls import (
    CallError,
    Dim3,
    Int,
    Status,
    UnmodelledError,
    Unsigned,
    accept,
    exports,
)
from layoutsmt.programs.cuda.context import Caller, Work
from layoutsmt.programs.device import Outcome
from layoutsmt.programs.module import Function, LaunchCall
from layoutsmt.sim.launch import LaunchConfig
from layoutsmt.tracing.target import stated_target

# Of `cudaFuncAttribute`.
_MAX_DYNAMIC_SHARED, _CARVEOUT, _CLUSTER_EXTENTS, _NON_PORTABLE_CLUSTER = 8, 9, (11, 12, 13), 14
# Of `cudaLaunchAttributeID`. The others, up to the last, say only how the work is scheduled.
_COOPERATIVE, _CLUSTER, _EVENTS, _LAST_ATTRIBUTE = 2, 4, (7, 12), 16
_ATTRIBUTE_BYTES = 72
_PORTABLE_CLUSTER_BLOCKS = 8
# Only ptxas knows how many a kernel has. So few never limit its occupancy.
_ASSUMED_REGISTERS = 32
_ERRORS = {
    "out-of-bounds": Status.IllegalAddress,
    "misaligned": Status.MisalignedAddress,
    "deadlock": Status.LaunchTimeout,
    # The limit is the simulator's, and a GPU would have gone on.
    "step-limit": Status.Success,
}


def kernel_work(
    caller: Caller, handle: int, config: LaunchConfig, args: int, extra: int = 0
) -> Work:
    """Copies the arguments now, as a graph's node does."""
    kernel, function = kernel_of(caller, handle)
    params = function.module.declarations[1][function.entry.symbol].params
    if extra and not args:
        # It lists a mark and a pointer for the buffer, and the same for its size.
        words = caller.channel.get(extra, "4Q")
        offsets = function.loaded.symbols.addresses
        params = function.loaded.kernel.params
        pointers = tuple(words[1 if words[0] == 1 else 3] + offsets[x] for x in params)
    else:
        pointers = caller.channel.get(args, f"{len(params)}Q") if params else ()
    values = caller.channel.gather(zip(pointers, (x.size_bytes for x in params), strict=True))
    if config.cluster is None and _CLUSTER_EXTENTS[0] in kernel.attributes:
        config = config._replace(
            cluster=tuple(kernel.attributes.get(x, 1) for x in _CLUSTER_EXTENTS)
        )
    _require_opt_ins(caller, kernel, function, config)
    return partial(_run, LaunchCall(function, config, values))


def _require_opt_ins(
    caller: Caller, kernel: HostKernel, function: Function, config: LaunchConfig
) -> None:
    """Refuses what only the host's calls can allow. The device checks the rest."""

    def rejection(status: Status, cause: str) -> CallError:
        caller.name = f"the launch of {function.entry.name}"
        return CallError(status, "launch", cause)

    if config.shared_bytes and config.shared_bytes > (most := _max_dynamic_bytes(kernel, function)):
        raise rejection(
            Status.InvalidValue,
            f"it asks for {config.shared_bytes} bytes of dynamic shared memory, and may have "
            f"{most}; raise cudaFuncAttributeMaxDynamicSharedMemorySize",
        )
    is_large = np.prod(config.cluster or 1) > _PORTABLE_CLUSTER_BLOCKS
    if is_large and not kernel.attributes.get(_NON_PORTABLE_CLUSTER):
        raise rejection(
            Status.InvalidClusterSize,
            f"a cluster of over {_PORTABLE_CLUSTER_BLOCKS} blocks needs "
            "cudaFuncAttributeNonPortableClusterSizeAllowed",
        )
    if config.is_cooperative:
        model, threads = model_of(caller), int(np.prod(config.block))
        resident = model.multiprocessors * _occupancy(
            caller, function, threads, config.shared_bytes
        )
        if 0 < resident < (blocks := int(np.prod(config.grid, dtype=object))):
            raise rejection(
                Status.CooperativeLaunchTooLarge,
                f"it is cooperative, and at most {resident} of its {blocks} blocks fit at once",
            )


def _run(call: LaunchCall, caller: Caller) -> None:
    context, channel = caller.context, caller.channel
    registered = context.heap.registered
    for allocation in registered:
        channel.read_into(allocation.base, allocation.data)
    earlier = [allocation.data.copy() for allocation in registered]
    outcome = context.device.launch(call)
    for allocation, old in zip(registered, earlier, strict=True):
        # Other threads may be writing the rest.
        if (is_new := allocation.data != old).any():
            start, end = int(is_new.argmax()), len(is_new) - int(is_new[::-1].argmax())
            channel.write(allocation.base + start, allocation.data[start:end])
    if outcome.printed:
        channel.print(outcome.printed)
    if outcome.rejection:
        raise CallError(Status.InvalidConfiguration)
    # As on a GPU, it is the next call that fails.
    context.sticky = _error_of(outcome, call.function)


def _error_of(outcome: Outcome, function: Function) -> Status:
    if outcome.fault == "trap" and "__assertfail" in function.module.ptx:
        return Status.Assert
    return _ERRORS.get(outcome.fault, Status.LaunchFailure) if outcome.fault else Status.Success


@exports("cudaLaunchKernel __cudaLaunchKernel", is_cooperative=False)
@exports("cudaLaunchCooperativeKernel", is_cooperative=True)
def _launch(
    caller: Caller,
    kernel: int,
    grid: Dim3,
    block: Dim3,
    args: int,
    shared_bytes: int,
    stream: int,
    is_cooperative: bool,
) -> None:
    config = LaunchConfig(grid, block, None, shared_bytes, is_cooperative)
    enqueue(caller, stream, kernel_work(caller, kernel, config, args))


@exports("cuLaunchKernel", is_cooperative=False)
@exports("cuLaunchCooperativeKernel", is_cooperative=True, extra=0)
def _launch_by_driver(
    caller: Caller,
    kernel: int,
    grid_x: Unsigned,
    grid_y: Unsigned,
    grid_z: Unsigned,
    block_x: Unsigned,
    block_y: Unsigned,
    block_z: Unsigned,
    shared_bytes: Unsigned,
    stream: int,
    args: int,
    extra: int,
    is_cooperative: bool,
) -> None:
    grid, block = (grid_x, grid_y, grid_z), (block_x, block_y, block_z)
    config = LaunchConfig(grid, block, None, shared_bytes, is_cooperative)
    enqueue(caller, stream, kernel_work(caller, kernel, config, args, extra))


@exports("cudaLaunchKernelExC", layout="6I3QI", extra=0)
@exports("cuLaunchKernelEx", layout="7I2QI")
def _launch_with_attributes(
    caller: Caller, given: int, kernel: int, args: int, extra: int, layout: str
) -> None:
    config, stream, events = _read_config(caller, given, layout)
    enqueue(caller, stream, kernel_work(caller, kernel, config, args, extra))
    for event in events:
        record_event(caller, event, stream)


def _read_config(caller: Caller, given: int, layout: str) -> tuple[LaunchConfig, int, list[int]]:
    """Returns a launch's shape, its stream, and the events that it records."""
    get, events = caller.channel.get, list[int]()
    *shape, shared_bytes, stream, first, count = get(given, layout)
    config = LaunchConfig(tuple(shape[:3]), tuple(shape[3:]), None, shared_bytes, False)
    for address in range(first, first + count * _ATTRIBUTE_BYTES, _ATTRIBUTE_BYTES):
        attribute, *values = get(address, "i4x3I")
        if attribute == _COOPERATIVE:
            config = config._replace(is_cooperative=bool(values[0]))
        elif attribute == _CLUSTER and any(values):
            config = config._replace(cluster=tuple(values))
        elif attribute in _EVENTS:
            events += get(address, "8xQ")
        elif not 0 <= attribute <= _LAST_ATTRIBUTE:
            raise UnmodelledError(f"is not modelled with the attribute {attribute}")
    return config, stream, events


def _footprint(function: Function) -> tuple[int, int]:
    """Returns the bytes of static shared and of local memory. A launch says why it cannot."""
    with suppress(LayoutError):
        footprint = function.loaded.symbols.footprint()
        return footprint.static_shared_bytes, footprint.local_bytes
    return 0, 0


def _max_dynamic_bytes(kernel: HostKernel, function: Function) -> int:
    default_bytes = max(DEFAULT_SHARED_BYTES - _footprint(function)[0], 0)
    return kernel.attributes.get(_MAX_DYNAMIC_SHARED, default_bytes)


def _directives(function: Function) -> dict[str, tuple[int, ...]]:
    return function.module.declarations[1][function.entry.symbol].directives


def _max_threads(function: Function) -> int:
    directives = _directives(function)
    return math.prod(
        directives.get(".maxntid") or directives.get(".reqntid") or [MAX_BLOCK_THREADS]
    )


def _occupancy(caller: Caller, function: Function, threads: int, dynamic_bytes: int) -> int:
    if not 0 < threads <= _max_threads(function):
        return 0
    shared_bytes = _footprint(function)[0] + dynamic_bytes
    return model_of(caller).blocks_per_sm(threads, _ASSUMED_REGISTERS, shared_bytes)


@exports("cudaFuncSetAttribute cudaKernelSetAttributeForDevice cuFuncSetAttribute")
def _set_attribute(caller: Caller, handle: int, attribute: Int, value: Int) -> None:
    kernel, function = kernel_of(caller, handle)
    room_bytes = caller.context.arch.shared_bytes
    if attribute == _MAX_DYNAMIC_SHARED and not 0 <= value <= room_bytes - _footprint(function)[0]:
        raise CallError(Status.InvalidValue)
    kernel.attributes[attribute] = value


@exports("cudaFuncGetAttributes")
def _attributes(caller: Caller, out: int, handle: int) -> None:
    kernel, function = kernel_of(caller, handle)
    (static_bytes, local_bytes), directives = _footprint(function), _directives(function)
    arch, chosen = caller.context.arch, kernel.attributes
    declared = directives.get(".reqnctapercluster")
    cluster = (*declared, 1, 1)[:3] if declared else [chosen.get(x, 0) for x in _CLUSTER_EXTENTS]
    caller.channel.put(
        out,
        "3Q13i",
        *(static_bytes, 0, local_bytes, _max_threads(function), _ASSUMED_REGISTERS),
        *((stated_target(function.module.ptx) or arch).capability, arch.capability, 0),
        *(_max_dynamic_bytes(kernel, function), chosen.get(_CARVEOUT, -1)),
        *(".explicitcluster" in directives, *cluster, 0, chosen.get(_NON_PORTABLE_CLUSTER, 0)),
    )


@exports("cudaOccupancyMaxActiveBlocksPerMultiprocessor")
@exports("cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags")
@exports("cuOccupancyMaxActiveBlocksPerMultiprocessor")
def _active_blocks(caller: Caller, out: int, handle: int, threads: Int, shared_bytes: int) -> None:
    kernel, function = kernel_of(caller, handle)
    is_allowed = shared_bytes <= _max_dynamic_bytes(kernel, function)
    caller.channel.put(out, "i", is_allowed * _occupancy(caller, function, threads, shared_bytes))


@exports("cudaOccupancyAvailableDynamicSMemPerBlock")
def _available_shared(caller: Caller, out: int, handle: int, blocks: Int, threads: Int) -> None:
    kernel, function = kernel_of(caller, handle)
    sizes = range(_max_dynamic_bytes(kernel, function), 0, -128)
    fitting = (x for x in sizes if _occupancy(caller, function, threads, x) >= blocks)
    caller.channel.put(out, "Q", next(fitting, 0))


@exports("cudaOccupancyMaxActiveClusters")
def _active_clusters(caller: Caller, out: int, handle: int, given: int) -> None:
    function, config = kernel_of(caller, handle)[1], _read_config(caller, given, "6I3QI")[0]
    cluster = config.cluster or _directives(function).get(".reqnctapercluster", 1)
    each = _occupancy(caller, function, int(np.prod(config.block)), config.shared_bytes)
    caller.channel.put(out, "i", each * multiprocessors(caller) // max(int(np.prod(cluster)), 1))


@exports("cudaOccupancyMaxPotentialClusterSize")
def _largest_cluster(caller: Caller, out: int, handle: int) -> None:
    factor = 2 if kernel_of(caller, handle)[0].attributes.get(_NON_PORTABLE_CLUSTER) else 1
    caller.channel.put(out, "i", _PORTABLE_CLUSTER_BLOCKS * factor)


accept("cudaFuncSetCacheConfig cudaFuncSetSharedMemConfig cuFuncSetCacheConfig")
