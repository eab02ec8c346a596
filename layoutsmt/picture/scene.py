"""What a picture shows, as plain numbers, colours and phrases. Every format draws these."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import groupby
from typing import NamedTuple

from layoutsmt.hardware.banks import BankRequest
from layoutsmt.ir.finding import Verdict
from layoutsmt.text import counted

# An element's coordinates, which may be outside the shape.
Place = tuple[int, ...]
# A row and a column of the picture.
Spot = tuple[int, int]

# From Paul Tol's "light" scheme, which stays apart for colour-blind readers and suits dark text.
# They are ordered so that neighbours differ in lightness as well as hue.
_HUES = ("77aadd", "eedd88", "ee8866", "99ddff", "bbcc33", "ffaabb", "44bb99", "dddddd")
_PALEST = 0.5
HUES = len(_HUES)


class Cell(NamedTuple):
    """An element. Its label says all that its colour does. Only one in memory has an address."""

    label: tuple[str, ...]
    colour: str
    detail: str
    bit_address: int | None = None


class Heading(NamedTuple):
    """A row's or a column's heading. With `follows_gap`, the ones just before it are cropped."""

    text: str
    follows_gap: bool


class Lane(NamedTuple):
    """An active lane. `at` is None for a bare address, and `bit_addresses` empty out of bounds."""

    number: int
    at: Place | None
    bit_addresses: range
    is_witness: bool


class Phase(NamedTuple):
    """A phase's active lanes, and the requests that each of its wavefronts serves."""

    name: str
    lanes: tuple[int, ...]
    wavefronts: tuple[tuple[BankRequest, ...], ...]


@dataclass(frozen=True, slots=True)
class Step:
    """One warp's instruction. It has no phases outside shared memory, or if it has a `fault`."""

    title: str
    lanes: tuple[Lane, ...]
    phases: tuple[Phase, ...] = ()
    fault: str = ""
    is_witness: bool = False

    @property
    def wavefronts(self) -> int:
        return sum(len(phase.wavefronts) for phase in self.phases)

    @property
    def is_conflicted(self) -> bool:
        return self.wavefronts > len(self.phases)

    def phase_name(self, lane: Lane) -> str:
        return next((phase.name for phase in self.phases if lane.number in phase.lanes), "")


@dataclass(frozen=True)
class Grid:
    """The part of a tile that is drawn. A spot outside the shape has no cell."""

    rows: tuple[Heading, ...]
    columns: tuple[Heading, ...]
    spots: Mapping[Place, Spot]
    cells: Mapping[Spot, Cell]

    def touched(self, lane: Lane) -> list[Spot]:
        """Lists the lane's first element, and then whatever else is in the bytes that it moves.

        Going by address shows what the hardware would move, even when that is not what was meant.
        """
        first = [self.spots[lane.at]] if lane.at and lane.at in self.spots else []
        moved = (spot for bit in lane.bit_addresses for spot in self._at_address.get(bit, ()))
        return list(dict.fromkeys([*first, *moved]))

    @cached_property
    def _at_address(self) -> dict[int | None, list[Spot]]:
        found: dict[int | None, list[Spot]] = {}
        for spot, cell in self.cells.items():
            found.setdefault(cell.bit_address, []).append(spot)
        return found


@dataclass(frozen=True, slots=True)
class Scene:
    """`steps[start]` is the instruction to show first, and `marks` are the witness's elements."""

    title: str
    claims: tuple[tuple[Verdict, str], ...]
    notes: tuple[str, ...]
    grid: Grid
    banks: int
    marks: frozenset[Spot]
    steps: tuple[Step, ...]
    start: int

    @property
    def first_step(self) -> Step | None:
        return self.steps[self.start] if self.steps else None

    def marks_in(self, step: Step | None) -> frozenset[Spot]:
        """Returns the spots to mark. A witness of one instruction is marked in that one alone."""
        if step is None or not self.steps[self.start].is_witness:
            return self.marks
        if not step.is_witness:
            return frozenset()
        culprits = (lane for lane in step.lanes if lane.is_witness)
        return self.marks.union(*map(self.grid.touched, culprits))


@cache
def colour(number: int, period: int) -> str:
    """Picks one of `period` colours. The four banks of a 16-byte vector get tints of one hue."""
    tints = max(period // HUES, 1)
    hue, tint = divmod(number % period, tints)
    white = _PALEST * tint / tints
    return "#" + bytes(round(x + (255 - x) * white) for x in bytes.fromhex(_HUES[hue])).hex()


def numbered(noun: str, numbers: Iterable[int]) -> str:
    """Writes ascending numbers as in `lane 3` or `lanes 0-3, 20-23`."""
    listed = list(numbers)
    runs = [[x for _, x in run] for _, run in groupby(enumerate(listed), lambda p: p[1] - p[0])]
    spans = (f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
    return f"{noun}{'s' * (len(listed) != 1)} {', '.join(spans)}"


def step_summary(scene: Scene, step: Step) -> str:
    if step.phases:
        ideal = f"where {len(step.phases)} would do" if step.is_conflicted else "with no conflict"
        cost = f"{counted(step.wavefronts, 'wavefront')} {ideal}"
    else:
        cost = step.fault or counted(len(step.lanes), "active lane")
    unseen = [lane.number for lane in step.lanes if not scene.grid.touched(lane)]
    return f"{step.title}: {cost}" + f" (not in view: {numbered('lane', unseen)})" * bool(unseen)
