"""Routes a memory instruction's lanes to the memories that their addresses are in."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from layoutsmt.ptx.types import Addresses, Array
from layoutsmt.sim.addresses import RANK_SHIFT, WINDOW_BITS, WINDOWS, shared_offsets
from layoutsmt.sim.faults import FatalFaultError
from layoutsmt.sim.lanes import Lanes
from layoutsmt.sim.machine.global_port import GlobalPort
from layoutsmt.sim.machine.hierarchy import Block, Warp
from layoutsmt.sim.machine.local import LocalPort
from layoutsmt.sim.machine.memory import Port
from layoutsmt.sim.machine.shared import SharedMemory, SharedPort
from layoutsmt.sim.machine.undefined import Rehearsal, RehearsalPort
from layoutsmt.sim.profile.metrics import Site
from layoutsmt.sim.racecheck.semantics import PLAIN, Semantics

AnyPort = Port | GlobalPort | SharedPort | LocalPort | RehearsalPort

_WIDEST_ON_CHIP_BYTES = 16
_SPACE_OF_WINDOW = {base >> WINDOW_BITS: space for space, base in WINDOWS.items()}


class Destination(NamedTuple):
    """Lanes that reach one memory, with every lane's `addresses` in its `space`."""

    space: str
    block: Block
    lanes: Lanes
    addresses: Addresses

    @property
    def shared(self) -> SharedMemory | None:
        return {"shared": self.block.shared, "reserved": self.block.reserved}.get(self.space)


def resolve(warp: Warp, space: str, lanes: Lanes, addresses: Addresses) -> Sequence[Destination]:
    """Splits generic addresses by their state space, and shared::cluster ones by their block."""
    if space == "shared::cluster":
        ranks, owner = addresses >> RANK_SHIFT, warp.block.owner
        return [
            _in_shared(owner(rank << RANK_SHIFT), lanes.where(ranks == rank), addresses)
            for rank in _distinct(ranks[lanes.ids])
        ]
    if space == "shared":
        return (_in_shared(warp.block, lanes, addresses),)
    if space:
        return (Destination(space, warp.block, lanes, addresses),)
    found: list[Destination] = []
    windows = addresses >> WINDOW_BITS
    for window in _distinct(windows[lanes.ids]):
        space = _SPACE_OF_WINDOW.get(window, "global")
        reach = "shared::cluster" if space == "shared" else space
        found += resolve(warp, reach, lanes.where(windows == window), addresses - WINDOWS[space])
    return found


def _distinct(values: Array) -> list[int]:
    is_mixed = np.count_nonzero(values != values[:1])
    found: list[int] = (np.unique(values) if is_mixed else values[:1]).tolist()
    return found


def _in_shared(block: Block, lanes: Lanes, addresses: Addresses) -> Destination:
    is_reserved = block.reserved and shared_offsets(addresses[lanes.ids]).max(initial=-1) < 0
    return Destination("reserved" if is_reserved else "shared", block, lanes, addresses)


def route(
    warp: Warp,
    site: Site,
    space: str,
    lanes: Lanes,
    addresses: Addresses,
    semantics: Semantics = PLAIN,
) -> Iterator[tuple[AnyPort, Array, Addresses]]:
    """Yields the port, the lanes and the addresses of each part of an access, and counts it."""
    launch, strength = warp.launch, semantics.strength
    for part in resolve(warp, space, lanes, addresses):
        space, block, lanes, addresses = part
        ids = lanes.ids
        own = addresses if len(ids) == len(addresses) else addresses[ids]
        if site.width_bytes > _WIDEST_ON_CHIP_BYTES and space not in ("global", "const"):
            raise FatalFaultError("out-of-bounds", f"a 256-bit access reaches {space} memory")
        if warp.rehearsal:
            yield rehearsal_port(warp, warp.rehearsal, part), ids, own
        elif space == "shared" and block is warp.block:
            block.divergence.visit(warp, site, lanes.bits)
            yield warp.port(block, site.line, ids, strength), ids, own
            # Reached only if that part did not fault, so the addresses are known to be aligned.
            launch.profiler.add_shared(site, warp, lanes, addresses)
        elif space == "global":
            block.divergence.visit(warp, site, lanes.bits)
            yield warp.global_port(site.line, ids, semantics), ids, own
            launch.profiler.add_global(site, lanes, addresses)
        elif shared := part.shared:
            yield SharedPort(shared, warp.clock, site.line, ids, strength), ids, own
        elif space == "const":
            # Constant memory has a cache of its own, so it counts neither sectors nor wavefronts.
            yield Port(launch.memory, ids), ids, own
        elif space == "local":
            yield LocalPort(warp.local, site.line, ids), ids, own
        elif site.kind == "st":
            raise FatalFaultError("out-of-bounds", "a store to the kernel's parameters")
        else:
            yield Port(launch.params, ids), ids, own


def rehearsal_port(warp: Warp, rehearsal: Rehearsal, part: Destination) -> RehearsalPort:
    ids = part.lanes.ids
    if shared := part.shared:
        return RehearsalPort(rehearsal, shared.origins, ids, shared.bases(ids))
    if part.space == "local":
        return RehearsalPort(rehearsal, warp.local.origins, ids, -ids * warp.local.pitch_bytes)
    return RehearsalPort(rehearsal, None, ids, 0)
