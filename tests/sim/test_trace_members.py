"""Every member that the first release's `Trace` leads to keeps its name and its type."""

import json
import pickle

import numpy as np
import pytest

from layoutsmt.sim import Execution, Location, Metrics, Site, run_ptx
from tests.sim.kernels import kernel

# Two loads that ptxas may merge, and a race between the lanes of a store.
BODY = """.loc 1 7 0
mad.lo.u32 %r0, lane, 16, base; st.shared.v2.u32 [%r0], {1, 2};
ld.shared.u32 %r1, [%r0];
ld.shared.u32 %r2, [%r0+4];
st.shared.u32 [base+1024], lane;"""

# The members of each class, by their type.
MEMBERS = {
    "trace": {
        list: "faults",
        tuple: "instructions merges lines",
        int: "wavefronts ideal excess blocks_run blocks_total steps",
        str: "printed",
    },
    "line": {Location: "location", Metrics: "figures", tuple: "instructions"},
    "instruction": {Site: "site", Location: "location", Metrics: "figures"},
    "site": {int: "line width_bytes", str: "opcode kind"},
    "location": {str: "path", int: "line"},
    "figures": {
        int: "executions wavefronts ideal excess ways requests sectors ideal_sectors used_bytes "
        "fetched_bytes",
        Execution: "worst",
    },
    "execution": {tuple: "block lanes addresses banks", int: "warp ways wavefronts ideal"},
    "merge": {tuple: "parts", int: "width_bytes", Metrics: "separate merged"},
    "fault": {str: "kind message source other_source", int: "line other_line", tuple: "threads"},
    "thread": {tuple: "block", int: "index"},
}


@pytest.fixture(scope="module")
def reached():
    ptx = f'.file 1 "k.cu"\n{kernel(BODY)}'
    trace = run_ptx(ptx, grid=1, block=32, shared_bytes=2048, args=[np.zeros(32, np.uint32)])
    (line,), (merge,), (fault,) = trace.lines, trace.merges, trace.faults
    instruction = merge.parts[0]
    return {
        "trace": trace,
        "line": line,
        "instruction": instruction,
        "site": instruction.site,
        "location": instruction.location,
        "figures": instruction.figures,
        "execution": instruction.figures.worst,
        "merge": merge,
        "fault": fault,
        "thread": fault.threads[0],
    }


@pytest.mark.parametrize("name", MEMBERS)
def test_members_keep_their_types(reached, name):
    for kind, members in MEMBERS[name].items():
        for member in members.split():
            assert isinstance(getattr(reached[name], member), kind), member


def test_an_opcode_is_its_text(reached):
    opcode = pickle.loads(pickle.dumps(reached["site"])).opcode
    assert {opcode: 1}["ld.shared.u32"] == 1
    assert (json.dumps(opcode), repr(opcode)) == ('"ld.shared.u32"', "'ld.shared.u32'")
    assert (opcode.split(".")[1], opcode.space) == ("shared", "shared")
