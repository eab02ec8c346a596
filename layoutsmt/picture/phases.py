"""Deals an instruction's lanes into the wavefronts that `hardware.banks` counts."""

from collections.abc import Iterable, Mapping
from itertools import zip_longest
from string import ascii_lowercase

import numpy as np

from layoutsmt.errors import InternalError
from layoutsmt.hardware.banks import BANK_BYTES, BankRule, count_wavefronts, is_merged
from layoutsmt.picture.scene import Phase, Request


def phases(rule: BankRule, addresses: Mapping[int, int]) -> tuple[Phase, ...]:
    """The phases that have an active lane, from each active lane's aligned byte address."""
    # An address may not fit 64 bits, and banks need only know which addresses share a row.
    row_bytes = rule.banks * BANK_BYTES
    rows = {address // row_bytes: lane for lane, address in addresses.items()}
    small = np.zeros((1, rule.lanes), np.int64)
    small[0, list(addresses)] = [
        rows[x // row_bytes] * row_bytes + x % row_bytes for x in addresses.values()
    ]
    active = np.array([[lane in addresses for lane in range(rule.lanes)]])

    groups = rule.phases(bool(is_merged(rule, small, active)[0]))
    found = []
    for name, group in zip(ascii_lowercase, groups, strict=False):
        if lanes := tuple(lane for lane in group if lane in addresses):
            found.append(Phase(name, lanes, _wavefronts(rule, lanes, addresses)))
    if sum(len(x.wavefronts) for x in found) != count_wavefronts(rule, small, active).wavefronts[0]:
        raise InternalError("the wavefronts that are drawn are not those that are counted")
    return tuple(found)


def _wavefronts(
    rule: BankRule, lanes: Iterable[int], addresses: Mapping[int, int]
) -> tuple[tuple[Request, ...], ...]:
    """Each bank serves its requests by lane. The hardware's order may differ, but not the count."""
    wanting: dict[int, list[int]] = {}
    for lane in lanes:
        wanting.setdefault(addresses[lane] // rule.chunk_bytes, []).append(lane)
    width = rule.chunk_bytes // BANK_BYTES
    queues: dict[int, list[Request]] = {}
    for chunk, group in wanting.items():
        bank = chunk % rule.chunks_per_wavefront * width
        queues.setdefault(bank, []).append(Request(range(bank, bank + width), tuple(group)))
    return tuple(tuple(filter(None, turn)) for turn in zip_longest(*queues.values()))
