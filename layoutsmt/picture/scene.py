"""What a picture shows, as plain numbers and text. Every format draws these same values."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

# An element's coordinates, which may be outside the shape.
Place = tuple[int, ...]
# A row and a column of the picture.
Spot = tuple[int, int]


class Cell(NamedTuple):
    """The label says all that the colour does. Only an element in memory has a `bit_address`."""

    label: tuple[str, ...]
    colour: str
    detail: str
    bit_address: int | None = None


class Heading(NamedTuple):
    """Of a row or a column. `follows_gap` says that those just before it are cropped away."""

    text: str
    follows_gap: bool


class Lane(NamedTuple):
    """An active lane. `at` is None for a bare address, and `bit_addresses` empty out of bounds."""

    number: int
    at: Place | None
    bit_addresses: range
    is_witness: bool


class Request(NamedTuple):
    """Lanes that want the same words, and so are served together."""

    banks: range
    lanes: tuple[int, ...]


class Phase(NamedTuple):
    """`lanes` are its active ones. No two requests of a wavefront share a bank."""

    name: str
    lanes: tuple[int, ...]
    wavefronts: tuple[tuple[Request, ...], ...]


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
    """`spots` also has places outside the shape, and those have no cell."""

    rows: tuple[Heading, ...]
    columns: tuple[Heading, ...]
    spots: Mapping[Place, Spot]
    cells: Mapping[Spot, Cell]

    def touched(self, lane: Lane) -> list[Spot]:
        """The lane's first element, and then whatever else is in the bytes that it moves.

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


class Claim(NamedTuple):
    verdict: str
    text: str


@dataclass(frozen=True, slots=True)
class Scene:
    """`steps[start]` is the instruction to show first, and `marks` are the witness's elements."""

    title: str
    claims: tuple[Claim, ...]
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
        """A witness that belongs to one instruction is marked in that one alone."""
        if step is None or not self.steps[self.start].is_witness:
            return self.marks
        if not step.is_witness:
            return frozenset()
        culprits = (lane for lane in step.lanes if lane.is_witness)
        return self.marks.union(*map(self.grid.touched, culprits))
