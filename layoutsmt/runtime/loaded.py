"""`LoadedKernel`: what `load` returns."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from layoutsmt.cuda.plan import FREE_SIZE, Operand, Plan, Scalar, Tensor
from layoutsmt.cuda.program import Binding, Program
from layoutsmt.errors import LayoutError
from layoutsmt.runtime.frameworks import Framework, framework_of
from layoutsmt.runtime.operands import address_of, check_apart, in_order, scalar_bytes

_CACHED_SIZES = 4096


class _Choice(NamedTuple):
    """A program, and its operands at one free size."""

    program: Program
    size: int | None
    inputs: tuple[Operand, ...]
    output: Tensor
    workspace: Tensor | None


class LoadedKernel:
    """Call it with the inputs, by position or by name. It returns the output without waiting."""

    def __init__(self, programs: Sequence[Program], device: int, *, has_buckets: bool) -> None:
        self._programs, self._device, self._has_buckets = programs, device, has_buckets
        self._inputs = programs[-1].plan.inputs
        self._choice = lru_cache(_CACHED_SIZES)(self._choose)

    @property
    def inputs(self) -> tuple[str, ...]:
        """Their names, in order."""
        return tuple(x.name for x in self._inputs)

    def __repr__(self) -> str:
        operands = ", ".join(map(_described, self._inputs))
        output = _described(self._programs[-1].plan.output)
        return f"<layoutsmt kernel ({operands}) -> {output} on GPU {self._device}>"

    def __call__(self, /, *args: Any, out: Any = None, stream: Any = None, **named: Any) -> Any:
        values, device = in_order(self._inputs, args, named), self._device
        framework = framework_of(self._inputs[0].name, values[0])
        choice = self._choice(self._free_size(framework, values[0]) if self._has_buckets else None)
        bindings: list[Binding] = [
            scalar_bytes(x.name, value)
            if isinstance(x, Scalar)
            else address_of(x, value, framework, device)
            for x, value in zip(choice.inputs, values, strict=True)
        ]
        handle = framework.stream_handle(stream, device)
        if out is not None:
            address = address_of(choice.output, out, framework, device)
            check_apart(choice.output, address, choice.inputs, bindings)
        elif choice.program.plan.reads_output:
            raise LayoutError("this kernel accumulates into its output; pass that as out=")
        else:
            out, address = framework.empty(choice.output, device, stream)
        bindings.append(address)
        if choice.workspace:
            # It is taken anew each time, so that streams never share it. The name keeps it alive
            # until the launch, after which the allocator reuses it only in the stream's order.
            _workspace, address = framework.workspace(choice.workspace, device, stream)
            bindings.append(address)
        choice.program.enqueue(tuple(bindings), choice.size, handle)
        return out

    def _free_size(self, framework: Framework, array: Any) -> int:
        first = self._inputs[0]
        assert isinstance(first, Tensor)
        shape = framework.view(first.name, array).shape
        if len(shape) != len(first.shape):
            raise LayoutError(f"{first.name} has the shape {shape}, but it must be a matrix")
        return shape[first.free_axis or 0]

    def _choose(self, size: int | None) -> _Choice:
        for program in self._programs:
            plan = program.plan
            if size is None or size == _own_size(plan):
                return _Choice(program, None, plan.inputs, plan.output, plan.workspace)
            if plan.free_size and plan.free_size.admits(size):
                inputs = tuple(x.resized(size) if isinstance(x, Tensor) else x for x in plan.inputs)
                workspace = plan.workspace.resized(size) if plan.workspace else None
                return _Choice(program, size, inputs, plan.output.resized(size), workspace)
        buckets = ", ".join(_range(program.plan) for program in self._programs)
        raise LayoutError(
            f"no bucket takes {FREE_SIZE} = {size}; they take {buckets}. Search with it in --m"
        )


def _own_size(plan: Plan) -> int:
    return plan.output.shape[plan.output.free_axis or 0]


def _range(plan: Plan) -> str:
    if not plan.free_size:
        return f"exactly {_own_size(plan)}"
    limit, grain = plan.free_size
    return f"multiples of {grain} " * (grain > 1) + f"up to {limit}"


def _described(operand: Operand) -> str:
    if isinstance(operand, Tensor):
        return f"{operand.name}: {operand.dtype}{list(operand.shape)}"
    return operand.name + f"={operand.default}" * (operand.default is not None)
