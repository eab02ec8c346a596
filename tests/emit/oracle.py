"""Compares a spec's addresses with the simulator's. Python evaluates the spec, not layoutsmt."""

import itertools
import re
import tomllib
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from layoutsmt.layout.dtype import dtype
from layoutsmt.ptx.debug_info import own_frames
from layoutsmt.tracing.verdicts import judge


class Bytes(NamedTuple):
    """For each place in the source, every byte that is touched, as `thread << 20 | address`."""

    traced: dict[str, set[int]]
    stated: dict[str, set[int]]
    omitted: str

    def missing(self):
        """The places with a byte that was traced, and that the spec neither has nor owns up to."""
        lacking = (x for x, own in self.traced.items() if not own <= self.stated[x])
        return [x for x in lacking if not re.search(rf"{re.escape(x)}\b", self.omitted)]


class Anything:
    """A table whose entries all have one value."""

    def __init__(self, value):
        self.value = value

    def __getitem__(self, _):
        return self.value


def traced(spec, run, folder):
    seen = []
    _, finished = judge("k", spec, run, folder, seen.append)
    found = defaultdict(set)
    for x in seen:
        own = own_frames(finished.kernel.locations.stack(x.site.line))
        starts = (32 * x.warp + x.lanes.astype(np.int64)) << 20 | x.addresses.astype(np.int64)
        touched = starts[:, None] + np.arange(x.site.width_bytes)
        found[str(own[0]) if own else f"PTX line {x.site.line}"].update(touched.ravel().tolist())
    return found


def stated(tables, params):
    found = defaultdict(set)
    for access in tables["access"].values():
        buffer, loops = tables["buffer"][access["buffer"]], access.get("for", {})
        size, matrices = dtype(buffer["dtype"]).bits // 8, re.search(r"\.x(\d)", access["op"])
        text = f"[{', '.join(access['at'])}] if {access.get('when', 1)} else None"
        at, width = compile(text, "", "eval"), access.get("bytes", 16)
        data = {x: own for x, own in tables.get("data", {}).items() if f"{x}[" in text}
        values = (
            map(Anything, range(max(x["min"], -1), x["max"] + 1)[:256]) for x in data.values()
        )
        tids = [
            x for x in range(access["threads"]) if not matrices or x % 32 < 8 * int(matrices[1])
        ]
        touched = set()
        for tid, *rest in itertools.product(tids, *map(range, loops.values()), *values):
            names = dict(zip([*loops, *data], rest, strict=True), lane=tid % 32, warp=tid // 32)
            if where := eval(at, {**names, **params, "tid": tid}):
                start = buffer["base"] + size * int(np.ravel_multi_index(where, buffer["shape"]))
                touched.update(range(tid << 20 | start, (tid << 20 | start) + width))
        for place in access["source"].split(", "):
            found[place] |= touched
    return found


def compared(text, spec, run, folder, **params):
    """Traces `run`, whose symbols had the values `params`."""
    tables = tomllib.loads(text)
    omitted = " ".join(x["reason"] for x in tables.get("omitted", {}).values())
    return Bytes(traced(spec, run, folder), stated(tables, params), omitted)
