"""A plan as it is stored in `result.json`."""

from typing import Any

from layoutsmt.cuda.plan import Call, FreeSize, MapOf, Operand, Plan, Scalar, Tensor
from layoutsmt.layout.dtype import dtype

Json = dict[str, Any]


def plan_to_json(plan: Plan) -> Json:
    return {
        "inputs": [_operand_to_json(operand) for operand in plan.inputs],
        "output": _operand_to_json(plan.output),
        "reads_output": plan.reads_output,
        "workspace": _operand_to_json(plan.workspace) if plan.workspace else None,
        "free_size": plan.free_size._asdict() if plan.free_size else None,
        "calls": [_call_to_json(call) for call in plan.calls],
    }


def plan_from_json(stored: Json) -> Plan:
    """Raises `KeyError`, `TypeError` or `ValueError` for what `plan_to_json` did not write."""
    return Plan(
        inputs=tuple(_tensor(x) if "shape" in x else Scalar(**x) for x in stored["inputs"]),
        output=_tensor(stored["output"]),
        calls=tuple(map(_call, stored["calls"])),
        workspace=_tensor(stored["workspace"]) if stored["workspace"] else None,
        reads_output=stored["reads_output"],
        free_size=FreeSize(**stored["free_size"]) if stored["free_size"] else None,
    )


def _operand_to_json(operand: Operand) -> Json:
    if isinstance(operand, Scalar):
        return operand._asdict()
    return operand._asdict() | {"dtype": operand.dtype.name}


def _call_to_json(call: Call) -> Json:
    return {
        "entry": call.entry,
        "grid": call.grid,
        "block": call.block,
        "shared_bytes": call.shared_bytes,
        "args": [arg._asdict() if isinstance(arg, MapOf) else arg for arg in call.args],
    }


def _tensor(stored: Json) -> Tensor:
    shape = tuple(stored["shape"])
    return Tensor(stored["name"], shape, dtype(stored["dtype"]), stored["free_axis"])


def _call(stored: Json) -> Call:
    args = tuple(
        MapOf(x["tensor"], tuple(x["box"]), x["swizzle_bytes"]) if isinstance(x, dict) else x
        for x in stored["args"]
    )
    return Call(stored["entry"], stored["grid"], stored["block"], stored["shared_bytes"], args)
