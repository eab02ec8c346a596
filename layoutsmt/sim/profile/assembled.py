"""Recounts a run's shared loads and stores at the widths that they have in the SASS.

The assembler's line table gives a merged instruction the line of one of its parts, and the others
no instruction at all. The run says which those are: the same warps sent them to the same aligned
windows, between the same barriers. So no rule of ptxas's is assumed here, and an access that this
does not explain keeps the cost that it has in the PTX.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from layoutsmt.sim.profile.metrics import InstructionMetrics, Merge, Metrics, Site, total

# For each instruction in the SASS: its line of PTX, "ld" or "st", and its width in bytes.
Sass = Iterable[tuple[int, str, int]]


@dataclass(slots=True)
class Resized:
    """What an access would cost at another width, with its addresses rounded down to that.

    Within a wider window, all lanes of an execution are at one offset. `digests` has, for each such
    offset, a sum of hashes of the executions' windows.
    """

    metrics: Metrics = field(default_factory=Metrics)
    digests: Counter[int] = field(default_factory=Counter)

    @property
    def is_even(self) -> bool:
        """Whether the access went to the same windows at each of its offsets."""
        return len(set(self.digests.values())) == 1


class Assembly:
    """Matches the `instructions` of a run with the SASS, given their costs at other widths."""

    def __init__(
        self,
        instructions: Sequence[InstructionMetrics],
        resized: Mapping[tuple[Site, int], Resized | None],
    ) -> None:
        self._instructions = {each.site: each for each in instructions}
        self._resized = {key: found for key, found in resized.items() if found}
        # The accesses that always shared a window, by its width. A loop may walk through one.
        self._windows: dict[tuple[int, str, int], list[Site]] = defaultdict(list)
        for (site, width), found in sorted(self._resized.items(), key=lambda x: x[0][0].line):
            if found.is_even:
                self._windows[width, site.kind, min(found.digests.values())].append(site)

    def may_differ(self) -> bool:
        """Says whether ptxas has anything to merge or to narrow. If not, it need not be run."""
        # A loop that covers its windows unevenly is never recounted, but its conflict is in doubt.
        return any(
            width < site.width_bytes
            or (self._instructions[site].metrics.ways > 1 and self._fills(width, [site]))
            for site, width in self._resized
        ) or any(self._fills(width, sites) for (width, _, _), sites in self._windows.items())

    def recount(self, sass: Sass) -> tuple[list[InstructionMetrics], list[Merge]]:
        """Returns the instructions as assembled, and the merges, both certain and possible."""
        by_line: dict[tuple[int, str], list[int]] = defaultdict(list)
        for line, kind, width in sass:
            by_line[line, kind].append(width)
        widths = {site: by_line[site.line, site.kind] for site in self._instructions}
        counted = {x: list(self._narrowed(x, widths[x])) for x in self._instructions}
        merges = []
        for leader, width, sites in self._groups(widths):
            merges.append(self._merge(leader, width, sites, is_assembled=True))
            counted |= {site: [] for site in sites}
            counted[leader] = [self._at(leader, width, merges[-1].merged)]
        merges += self._possible(widths, {part.site for x in merges for part in x.parts})
        return [each for pieces in counted.values() for each in pieces], merges

    def guess(self) -> Iterator[Merge]:
        """Yields the merges that the addresses allow, for when there is no SASS."""
        taken: set[Site] = set()
        for (width, _, _), sites in sorted(self._windows.items(), reverse=True):
            # A loop that walks through a window has to be unrolled first.
            fixed = (x for x in sites if len(self._resized[x, width].digests) == 1)
            parts = [x for x in fixed if x not in taken and _is_plain(x)]
            by_offset = {min(self._resized[x, width].digests): x.width_bytes for x in parts}
            if 2 * sum(by_offset.values()) > width:
                taken.update(parts)
                yield self._merge(parts[0], width, parts, is_assembled=False)

    def _groups(self, widths: Mapping[Site, list[int]]) -> Iterator[tuple[Site, int, list[Site]]]:
        """Yields each access that only has wider instructions, their width, and their parts."""
        taken: set[Site] = set()
        for (width, _, _), sites in sorted(self._windows.items()):
            wide = [x for x in sites if set(widths[x]) == {width}]
            # Inline assembly may put several accesses on one line.
            leaders = {site.line: site for site in reversed(wide)}
            groups: dict[int, list[Site]] = defaultdict(list)
            for site in sites if leaders else ():
                if site not in taken and (site in wide or not widths[site]):
                    earlier = (line for line in leaders if line <= site.line)
                    groups[max(earlier, default=min(leaders))].append(site)
            for line, parts in groups.items():
                if leaders[line] in parts and self._fills(width, sites):
                    taken.update(parts)
                    yield leaders[line], width, parts

    def _possible(self, widths: Mapping[Site, list[int]], explained: set[Site]) -> Iterator[Merge]:
        """Yields the other accesses that are wide in some copy, or may be part of a wide one."""
        widened = {(x.kind, w) for x, own in widths.items() for w in own if w > x.width_bytes}
        for site, own in widths.items():
            choices = own or [width for kind, width in widened if kind == site.kind]
            wider = [w for w in choices if w > site.width_bytes and (site, w) in self._resized]
            if wider and site not in explained:
                yield self._merge(site, max(wider), [site], is_assembled=False)

    def _narrowed(self, site: Site, widths: Sequence[int]) -> Iterator[InstructionMetrics]:
        """Yields the pieces of a load whose unused elements were left out, or else the access."""
        # A part of a word has that word's conflicts.
        widths = [max(width, site.narrowest_bytes) for width in widths]
        if not widths or not all(
            w < site.width_bytes and (site, w) in self._resized for w in widths
        ):
            yield self._instructions[site]
            return
        for width in (kinds := sorted(set(widths))):
            # More instructions than the used elements need are copies, as in an unrolled loop.
            count = len(site.used_offsets(width)) if len(kinds) == 1 else 1
            pieces = [self._resized[site, width].metrics] * min(count, len(widths))
            yield self._at(site, width, sum(pieces, Metrics()))

    def _fills(self, width: int, sites: Iterable[Site]) -> bool:
        """Says whether they reach both halves of a window, so that no narrower one would do."""
        offsets = (offset for site in sites for offset in self._resized[site, width].digests)
        return len({2 * offset // width for offset in offsets}) == 2

    def _merge(self, leader: Site, width: int, sites: Iterable[Site], is_assembled: bool) -> Merge:
        wide = self._resized[leader, width]
        # One wide instruction stands for as many iterations as the window has offsets.
        merged = wide.metrics.divided(len(wide.digests)) if wide.is_even else wide.metrics
        ordered = sorted(sites, key=lambda site: min(self._resized[site, width].digests))
        parts = tuple(self._instructions[site] for site in ordered)
        return Merge(parts, width, total(parts), merged, is_assembled)

    def _at(self, site: Site, width: int, metrics: Metrics) -> InstructionMetrics:
        own = self._instructions[site]
        # A generic access may have gone to global memory too.
        elsewhere = replace(own.metrics, executions=0, wavefronts=0, ideal=0, worst=None, ways=0)
        site = replace(site, width_bytes=width, is_resized=True)
        return replace(own, site=site, metrics=metrics + elsewhere)


def _is_plain(site: Site) -> bool:
    ordered = "volatile", "relaxed", "acquire", "release"
    return site.opcode.space == "shared" and not site.opcode.has(*ordered)
