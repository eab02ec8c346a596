"""What a picture shows, as plain numbers and text. Every format draws these same values.

Colours that stay apart for colour-blind readers, and are light enough for dark text.

The phrases that several formats share.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import groupby
from typing import NamedTuple

from layoutsmt.text import counted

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


# From Paul Tol's "light" scheme, ordered so that neighbours differ in lightness as well as hue.
_HUES = ("77aadd", "eedd88", "ee8866", "99ddff", "bbcc33", "ffaabb", "44bb99", "dddddd")
_PALEST = 0.5

HUES = len(_HUES)
INK = "#1b1f24"
FAINT_INK = "#57606a"
ALARM = "#a3001b"
PAPER = "#ffffff"


@cache
def colour(number: int, period: int) -> str:
    """One of `period` colours. Of 32 banks, the four of a 16-byte vector are tints of one hue."""
    tints = max(period // HUES, 1)
    hue, tint = divmod(number % period, tints)
    white = _PALEST * tint / tints
    return "#" + bytes(round(x + (255 - x) * white) for x in bytes.fromhex(_HUES[hue])).hex()


@cache
def terminal_colour(rgb: str) -> int:
    """The nearest in xterm's cube, which more terminals have than 24-bit colour."""
    levels = (0, 95, 135, 175, 215, 255)
    r, g, b = (min(range(6), key=lambda i: abs(levels[i] - x)) for x in bytes.fromhex(rgb[1:]))
    return 16 + 36 * r + 6 * g + b


def numbered(noun: str, numbers: Iterable[int]) -> str:
    """Such as `lane 3` or `lanes 0-3, 20-23`, for numbers in ascending order."""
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
