"""Graphs, whether captured or built node by node. A launch runs their nodes one at a time."""

from collections.abc import Callable
from functools import partial
from graphlib import CycleError, TopologicalSorter

from layoutsmt.programs.cuda.api.copies import Pitched, copy_3d_work, copy_work, fill_work
from layoutsmt.programs.cuda.api.launches import kernel_work
from layoutsmt.programs.cuda.api.streams import Graph, Node, enqueue, host_work
from layoutsmt.programs.cuda.calls import CallError, Int, Status, accept, exports
from layoutsmt.programs.cuda.context import Caller, Work
from layoutsmt.sim.launch import LaunchConfig

_Reader = Callable[[Caller, int], Work]
_TOPOLOGY_CHANGED = 2


class GraphExec:
    """The work of a graph's nodes as it was when instantiated, in an order that they allow."""

    def __init__(self, graph: Graph) -> None:
        try:
            order = TopologicalSorter({x: x.follows for x in graph.nodes.values()}).static_order()
            self.works = {node: node.work for node in order}
        except CycleError:
            raise CallError(Status.InvalidValue, "capture", "the graph has a cycle") from None

    def run(self, caller: Caller) -> None:
        for work in self.works.values():
            if not caller.context.sticky:
                work(caller)


def _kernel(caller: Caller, parameters: int) -> Work:
    kernel, *shape, shared_bytes, args, extra = caller.channel.get(parameters, "Q7I2Q")
    config = LaunchConfig(tuple(shape[:3]), tuple(shape[3:]), None, shared_bytes, False)
    return kernel_work(caller, kernel, config, args, extra)


def _memset(caller: Caller, parameters: int) -> Work:
    to, pitch_bytes, value, unit_bytes, count, rows = caller.channel.get(parameters, "2Q4sI2Q")
    if unit_bytes not in (1, 2, 4):
        raise CallError(Status.InvalidValue)
    return fill_work(Pitched(to, pitch_bytes), value[:unit_bytes], (count * unit_bytes, rows, 1))


def _host(caller: Caller, parameters: int) -> Work:
    return host_work(*caller.channel.get(parameters, "2Q"))


def _child(caller: Caller, graph: int) -> Work:
    return GraphExec(caller.context.find(Graph, graph)).run


def _nothing(caller: Caller, parameters: int) -> Work:
    return lambda caller: None


def _nodes(caller: Caller, address: int, count: int) -> list[Node]:
    handles = caller.channel.get(address, f"{count}Q") if count else ()
    return list(map(partial(caller.context.find, Node), handles))


@exports("cudaGraphCreate")
def _create(caller: Caller, out: int) -> None:
    caller.create(out, Graph())


@exports("cudaGraphAddKernelNode", read=_kernel)
@exports("cudaGraphAddMemcpyNode", read=copy_3d_work)
@exports("cudaGraphAddMemsetNode", read=_memset)
@exports("cudaGraphAddHostNode", read=_host)
@exports("cudaGraphAddChildGraphNode", read=_child)
@exports("cudaGraphAddEmptyNode", read=_nothing, parameters=0)
def _add_node(
    caller: Caller, out: int, graph: int, follows: int, count: int, parameters: int, read: _Reader
) -> None:
    work, earlier = read(caller, parameters), _nodes(caller, follows, count)
    caller.channel.put(out, "Q", caller.context.find(Graph, graph).add(caller, work, earlier))


@exports("cudaGraphAddMemcpyNode1D")
def _add_copy(
    caller: Caller,
    out: int,
    graph: int,
    follows: int,
    count: int,
    to: int,
    start: int,
    size_bytes: int,
    kind: Int,
) -> None:
    work = copy_work(Pitched(to), Pitched(start), (size_bytes, 1, 1), kind)
    _add_node(caller, out, graph, follows, count, 0, lambda *_: work)


@exports("cudaGraphAddDependencies")
def _add_edges(caller: Caller, graph: int, starts: int, ends: int, data: int, count: int) -> None:
    for start, end in zip(_nodes(caller, starts, count), _nodes(caller, ends, count), strict=True):
        end.follows.append(start)


@exports("cudaGraphGetNodes")
def _list_nodes(caller: Caller, graph: int, out: int, count_out: int) -> None:
    handles = list(caller.context.find(Graph, graph).nodes)
    if out:
        handles = handles[: caller.channel.get(count_out, "Q")[0]]
        caller.channel.put(out, f"{len(handles)}Q", *handles)
    caller.channel.put(count_out, "Q", len(handles))


@exports("cudaGraphClone")
def _clone(caller: Caller, out: int, graph: int) -> None:
    clone, copies = Graph(), dict[Node, Node]()
    for node in GraphExec(caller.context.find(Graph, graph)).works:
        copies[node] = clone.nodes[clone.add(caller, node.work, [copies[x] for x in node.follows])]
    caller.create(out, clone)


@exports("cudaGraphInstantiate cudaGraphInstantiateWithFlags")
def _instantiate(caller: Caller, out: int, graph: int) -> None:
    caller.create(out, GraphExec(caller.context.find(Graph, graph)))


@exports("cudaGraphKernelNodeSetParams", read=_kernel)
@exports("cudaGraphMemcpyNodeSetParams", read=copy_3d_work)
@exports("cudaGraphMemsetNodeSetParams", read=_memset)
def _change_node(caller: Caller, node: int, parameters: int, read: _Reader) -> None:
    caller.context.find(Node, node).work = read(caller, parameters)


@exports("cudaGraphExecKernelNodeSetParams", read=_kernel)
@exports("cudaGraphExecMemcpyNodeSetParams", read=copy_3d_work)
@exports("cudaGraphExecMemsetNodeSetParams", read=_memset)
def _change_work(caller: Caller, instance: int, node: int, parameters: int, read: _Reader) -> None:
    works = caller.context.find(GraphExec, instance).works
    if (found := caller.context.find(Node, node)) not in works:
        raise CallError(Status.InvalidValue, "bad-handle", "the node is of another graph")
    works[found] = read(caller, parameters)


@exports("cudaGraphExecUpdate")
def _update(caller: Caller, instance: int, graph: int, out: int) -> None:
    old = caller.context.find(GraphExec, instance)
    new = GraphExec(caller.context.find(Graph, graph))
    is_changed = len(old.works) != len(new.works)
    caller.put_each((out, "i", _TOPOLOGY_CHANGED * is_changed))
    if is_changed:
        raise CallError(Status.GraphExecUpdateFailure)
    old.works = dict(zip(old.works, new.works.values(), strict=True))


@exports("cudaGraphLaunch")
def _launch(caller: Caller, instance: int, stream: int) -> None:
    enqueue(caller, stream, caller.context.find(GraphExec, instance).run)


@exports("cudaGraphDestroy", kind=Graph)
@exports("cudaGraphExecDestroy", kind=GraphExec)
def _destroy(caller: Caller, handle: int, kind: type) -> None:
    caller.context.destroy(kind, handle)


accept("cudaGraphUpload")
