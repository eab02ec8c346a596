"""Puts a traced instruction's cost into words."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from layoutsmt.hardware.banks import BANK_BYTES, BANKS, WARP_LANES, bank_rule, is_merged
from layoutsmt.ptx import Execution, InstructionFigures, Merge, Site

_LISTED = 8


def place(instruction: InstructionFigures) -> str:
    return str(instruction.location or f"PTX line {instruction.site.line}")


def explain_conflict(site: Site, worst: Execution) -> str:
    lanes = _clash(site, worst)
    addresses = sorted(set(lanes.values()))
    first = addresses[0] // BANK_BYTES % BANKS
    last = first + (site.width_bytes - 1) // BANK_BYTES
    banks = f"bank {first}" if first == last else f"banks {first}-{last}"
    verb = "read" if site.kind.startswith("ld") else "write"
    return (
        f"{site.opcode} conflicts {worst.ways} ways. In warp {worst.warp} of block "
        f"{worst.block}, lanes {_numbers(sorted(lanes))} {verb} bytes {_numbers(addresses)}, "
        f"which are all in {banks}"
    )


def explain_merge(merge: Merge) -> str:
    verb = "loads" if merge.parts[0].site.kind == "ld" else "stores"
    return (
        f"ptxas may merge {len(merge.parts)} {verb} into one of {merge.width_bytes} bytes: "
        f"{merge.separate.wavefronts} wavefronts apart (ideal {merge.separate.ideal}), "
        f"{merge.merged.wavefronts} merged (ideal {merge.merged.ideal})"
    )


def _clash(site: Site, worst: Execution) -> dict[int, int]:
    """The lanes of one phase that meet in its busiest bank, each with its address."""
    rule = bank_rule(site.kind, site.width_bytes)
    row = np.full((1, WARP_LANES), -1)
    row[0, list(worst.lanes)] = worst.addresses
    phases = rule.phases(bool(is_merged(rule, row, row >= 0)[0]))
    groups: dict[tuple[tuple[int, ...], int], dict[int, int]] = defaultdict(dict)
    for lane, address in zip(worst.lanes, worst.addresses, strict=True):
        phase = next(each for each in phases if lane in each)
        groups[phase, address // rule.chunk_bytes % rule.chunks_per_wavefront][lane] = address
    return max(groups.values(), key=lambda x: len({at // rule.chunk_bytes for at in x.values()}))


def _numbers(values: Sequence[int]) -> str:
    steps = {b - a for a, b in pairwise(values)}
    if len(values) > 2 and steps == {1}:
        return f"{values[0]}-{values[-1]}"
    if len(values) > 4 and len(steps) == 1:
        return f"{values[0]}, {values[1]}, ..., {values[-1]}"
    return ", ".join(map(str, values[:_LISTED])) + ", ..." * (len(values) > _LISTED)
