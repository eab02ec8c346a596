"""Streams and events, and the capture of a stream's work into a graph."""

from dataclasses import dataclass, field
from functools import partial

from layoutsmt.programs.cuda.calls import CallError, Int, Status, Unsigned, accept, exports
from layoutsmt.programs.cuda.context import Caller, Work

# The null stream, `cudaStreamLegacy` and `cudaStreamPerThread`, which are all one here.
_DEFAULT_STREAMS = (0, 1, 2)
_UNORDERED = "races between streams, whose work ran in the order of the calls"
_NON_BLOCKING, _DISABLE_TIMING = 1, 2
_PRIORITIES = (0, -5)
# Programs divide by elapsed times, so the made-up clock moves at every step.
_STEP_MS = 0.01


@dataclass(slots=True, eq=False)
class Node:
    """A node of a graph, which runs after those that it `follows`."""

    work: Work
    follows: list["Node"]


@dataclass(slots=True, eq=False)
class Graph:
    nodes: dict[int, Node] = field(default_factory=dict)

    def add(self, caller: Caller, work: Work, follows: list[Node]) -> int:
        handle = caller.context.add(node := Node(work, follows))
        self.nodes[handle] = node
        return handle


@dataclass(slots=True)
class CudaStream:
    flags: int = 0
    priority: int = 0
    capture: Graph | None = None


@dataclass(slots=True)
class CudaEvent:
    """One that was recorded during a `capture` brings each stream that waits for it into that."""

    is_timed: bool
    time_ms: float | None = None
    capture: Graph | None = None


def _stream(caller: Caller, handle: int) -> CudaStream:
    if handle in _DEFAULT_STREAMS:
        caller.context.resources.setdefault(handle := _DEFAULT_STREAMS[1], CudaStream())
    return caller.context.find(CudaStream, handle)


def capture_of(caller: Caller, stream: int) -> Graph | None:
    return _stream(caller, stream).capture


def _note_concurrency(caller: Caller, stream: int) -> None:
    """The null stream waits for the others, and they for it, unless they are non-blocking."""
    settings = caller.context.settings
    if stream in _DEFAULT_STREAMS[:2]:
        settings["null stream is used"] = True
    elif settings.setdefault("first stream", stream) != stream:
        caller.context.device.leave_out(_UNORDERED)
    elif _stream(caller, stream).flags & _NON_BLOCKING:
        settings["non-blocking stream is used"] = True
    if "null stream is used" in settings and "non-blocking stream is used" in settings:
        caller.context.device.leave_out(_UNORDERED)


def enqueue(caller: Caller, stream: int, work: Work) -> None:
    _note_concurrency(caller, stream)
    if graph := capture_of(caller, stream):
        # The order of the calls is one that the events between the streams allow.
        graph.add(caller, work, [graph.nodes[next(reversed(graph.nodes))]] if graph.nodes else [])
    else:
        caller.context.clock_ms += _STEP_MS
        work(caller)


@exports("cudaStreamCreate", flags=0, priority=0)
@exports("cudaStreamCreateWithFlags cuStreamCreate", priority=0)
@exports("cudaStreamCreateWithPriority")
def _create_stream(caller: Caller, out: int, flags: Unsigned, priority: Int) -> None:
    least, greatest = _PRIORITIES
    caller.create(out, CudaStream(flags, max(min(priority, least), greatest)))


@exports("cudaStreamDestroy cuStreamDestroy_v2")
def _destroy_stream(caller: Caller, stream: int) -> None:
    caller.context.destroy(CudaStream, stream)


@exports("cudaStreamSynchronize cudaStreamQuery cuStreamSynchronize cuStreamQuery")
def _wait_for_stream(caller: Caller, stream: int) -> None:
    if capture_of(caller, stream):
        raise CallError(Status.StreamCaptureUnsupported, "capture", "the stream is being captured")


@exports("cudaStreamGetFlags", name="flags")
@exports("cudaStreamGetPriority", name="priority")
def _stream_setting(caller: Caller, stream: int, out: int, name: str) -> None:
    caller.channel.put(out, "i", getattr(_stream(caller, stream), name))


@exports("cudaStreamGetId")
def _stream_id(caller: Caller, stream: int, out: int) -> None:
    caller.channel.put(out, "Q", stream)


@exports("cudaStreamGetDevice")
def _stream_device(caller: Caller, stream: int, out: int) -> None:
    caller.channel.put(out, "i", 0)


@exports("cudaDeviceGetStreamPriorityRange")
def _priority_range(caller: Caller, least_out: int, greatest_out: int) -> None:
    caller.put_each((least_out, "i", _PRIORITIES[0]), (greatest_out, "i", _PRIORITIES[1]))


def host_work(function: int, *arguments: int) -> Work:
    return lambda caller: caller.channel.call(function, *arguments)


@exports("cudaLaunchHostFunc cuLaunchHostFunc")
def _launch_host_function(caller: Caller, stream: int, function: int, data: int) -> None:
    enqueue(caller, stream, host_work(function, data))


@exports("cudaStreamAddCallback")
def _add_callback(caller: Caller, stream: int, function: int, data: int) -> None:
    enqueue(caller, stream, host_work(function, stream, Status.Success, data))


@exports("cudaEventCreate", flags=0)
@exports("cudaEventCreateWithFlags cuEventCreate")
def _create_event(caller: Caller, out: int, flags: Unsigned) -> None:
    caller.create(out, CudaEvent(is_timed=not flags & _DISABLE_TIMING))


@exports("cudaEventDestroy cuEventDestroy_v2")
def _destroy_event(caller: Caller, event: int) -> None:
    caller.context.destroy(CudaEvent, event)


@exports("cudaEventRecord cudaEventRecordWithFlags cuEventRecord")
def record_event(caller: Caller, event: int, stream: int) -> None:
    found = caller.context.find(CudaEvent, event)
    found.capture = capture_of(caller, stream)
    enqueue(caller, stream, partial(_stamp, found))


def _stamp(event: CudaEvent, caller: Caller) -> None:
    event.time_ms = caller.context.clock_ms = caller.context.clock_ms + _STEP_MS


@exports("cudaEventSynchronize cudaEventQuery cuEventSynchronize cuEventQuery")
def _wait_for_event(caller: Caller, event: int) -> None:
    caller.context.find(CudaEvent, event)


@exports("cudaEventElapsedTime cuEventElapsedTime_v2")
def _elapsed_time(caller: Caller, out: int, first: int, last: int) -> None:
    start, stop = (caller.context.find(CudaEvent, handle) for handle in (first, last))
    if start.time_ms is None or stop.time_ms is None or not (start.is_timed and stop.is_timed):
        raise CallError(Status.InvalidResourceHandle)
    caller.channel.put(out, "f", stop.time_ms - start.time_ms)


@exports("cudaStreamWaitEvent cuStreamWaitEvent")
def _stream_wait_event(caller: Caller, stream: int, event: int) -> None:
    waiter = _stream(caller, stream)
    waiter.capture = waiter.capture or caller.context.find(CudaEvent, event).capture


@exports("cudaStreamBeginCapture")
def _begin_capture(caller: Caller, stream: int) -> None:
    if capture_of(caller, stream):
        raise CallError(Status.IllegalState, "capture", "the stream is being captured already")
    _stream(caller, stream).capture = Graph()


@exports("cudaStreamEndCapture")
def _end_capture(caller: Caller, stream: int, out: int) -> None:
    if not (graph := capture_of(caller, stream)):
        raise CallError(Status.IllegalState, "capture", "the stream is not being captured")
    for each in caller.context.resources.values():
        if isinstance(each, CudaStream | CudaEvent) and each.capture is graph:
            each.capture = None
    caller.create(out, graph)


@exports("cudaStreamIsCapturing")
def _is_capturing(caller: Caller, stream: int, out: int) -> None:
    caller.channel.put(out, "i", bool(capture_of(caller, stream)))


accept("cudaDeviceSynchronize cuCtxSynchronize cuCtxSynchronize_v2")
accept("cudaStreamSetAttribute cudaStreamCopyAttributes cudaThreadExchangeStreamCaptureMode")
