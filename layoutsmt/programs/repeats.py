"""Replays a launch whose results are known: an earlier one had the same arguments and inputs."""

import hashlib
from collections.abc import Hashable, Iterator
from functools import cache
from typing import NamedTuple

from layoutsmt.programs.coverage import Simulated
from layoutsmt.ptx.types import Bytes
from layoutsmt.sim.machine.memory import GlobalMemory, Journal, Segment

# Launches that overwrite each other's outputs give one launch a few states to start from.
_RECORDS_PER_LAUNCH = 4
_MAX_LAUNCHES = 4096
_MAX_KEPT_BYTES = 1 << 29
# A cautious rate for SHA-256. A launch that is quicker than its hashes is simply run again.
_HASHED_BYTES_PER_S = 4e8


class _Array(NamedTuple):
    """An array that a launch touched, with digests of it, and the `pages` that it left written."""

    base: int
    size_bytes: int
    is_read: bool
    before: bytes
    after: bytes
    pages: dict[int, Bytes]

    def matches(self, digest: bytes) -> bool:
        """One that is only written may be in either state, as the same stores end the same."""
        return digest == self.before or (digest == self.after and not self.is_read)

    def restore(self, segment: Segment) -> None:
        for number, page in self.pages.items():
            segment.page(number)[:] = page
        segment.digest = self.after if segment.is_private else None


class _Record(NamedTuple):
    arrays: tuple[_Array, ...]
    simulated: Simulated

    @property
    def size_bytes(self) -> int:
        return sum(len(page) for x in self.arrays for page in x.pages.values())


class Repeats:
    """A launch's `key` must hold all that it depends on, but for global memory."""

    def __init__(self) -> None:
        self._records: dict[Hashable, list[_Record]] = {}
        self._kept_bytes = 0

    def replay(self, key: Hashable, memory: GlobalMemory) -> Simulated | None:
        digest = cache(_digest)
        for arrays, simulated in self._records.get(key, ()):
            found = [(x, own) for x in arrays if (own := _segment_of(x, memory))]
            if len(found) == len(arrays) and all(x.matches(digest(own)) for x, own in found):
                for array, segment in found:
                    if digest(segment) != array.after:
                        array.restore(segment)
                return simulated
        return None

    def record(self, key: Hashable, journal: Journal, simulated: Simulated, cost_s: float) -> None:
        """Follows a launch that ran whole, and took `cost_s`."""
        hashed = (x for x in (*journal.read, *journal.pages) if x.digest is None)
        if sum(x.size_bytes for x in hashed) > cost_s * _HASHED_BYTES_PER_S:
            return
        coverage = "repeated" if simulated.coverage == "checked" else simulated.coverage
        record = _Record(tuple(_arrays(journal)), Simulated(coverage, printed=simulated.printed))
        records = self._records[key] = [record, *self._records.pop(key, ())]
        self._kept_bytes += record.size_bytes
        if len(records) > _RECORDS_PER_LAUNCH:
            self._kept_bytes -= records.pop().size_bytes
        while self._kept_bytes > _MAX_KEPT_BYTES or len(self._records) > _MAX_LAUNCHES:
            oldest = self._records.pop(next(iter(self._records)))
            self._kept_bytes -= sum(x.size_bytes for x in oldest)


def _arrays(journal: Journal) -> Iterator[_Array]:
    journal.swap()
    before = {segment: _digest(segment) for segment in {*journal.read, *journal.pages}}
    stored = {segment: dict(pages) for segment, pages in journal.pages.items()}
    journal.swap()
    for segment, digest in before.items():
        after, is_read = _digest(segment) if segment in stored else digest, segment in journal.read
        pages = stored.get(segment, {})
        yield _Array(segment.base, segment.size_bytes, is_read, digest, after, pages)


def _segment_of(array: _Array, memory: GlobalMemory) -> Segment | None:
    found = memory.nearest(array.base)
    return found if found and (found.base, found.size_bytes) == array[:2] else None


def _digest(segment: Segment) -> bytes:
    digest = segment.digest or hashlib.sha256(segment.data.data).digest()
    segment.digest = digest if segment.is_private else None
    return digest
