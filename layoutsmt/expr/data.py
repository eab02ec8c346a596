"""Tables of indices whose contents are unknown, as in a gather or a scatter.

>>> from layoutsmt.expr.tree import index
>>> idx = DataTable("idx", 0, 31)
>>> row = idx[index("lane", 32)]
>>> row % 32, row.range
(idx[lane], Interval(lo=0, hi=31))

An entry is a node that carries its table, so each formula has all that the solver must know.
"""

from dataclasses import dataclass
from zlib import crc32

from layoutsmt.expr.tree import Expr, Int, Op, entry, inside, maximum, mod, nodes, select

# An entry's table and index.
Slot = tuple[str, int]

_PRIME = (1 << 31) - 1
_SHUFFLES = 4


@dataclass(frozen=True, slots=True)
class DataTable:
    """Maps every integer to a value from `lo` to `hi`, which may depend on symbols.

    If it `is_unique`, its first `count` entries differ. No more can, and to demand that of an entry
    that only a masked lane names would make a formula false, and so prove anything.
    """

    name: str
    lo: Int
    hi: Int
    is_unique: bool = False

    @classmethod
    def of(cls, x: Expr) -> "DataTable":
        return cls(x.name, x.args[1], x.args[2], bool(x.weights[0]))

    def __getitem__(self, at: Int) -> Expr:
        return entry(self.name, self.is_unique, at, self.lo, self.hi)

    @property
    def count(self) -> Int:
        return self.hi - self.lo + 1

    def differs_at(self, at: Int) -> Int:
        """Returns the condition that this entry is among those that differ from each other."""
        return inside([at], [self.count]) if self.is_unique else 0

    def sample(self, at: Int, seed: Int) -> Int:
        """Returns an entry of contents that look random, and that the table may really have."""
        salt = _mixed(seed, crc32(self.name.encode()))
        if not self.is_unique:
            return self.lo + mod(_mixed(salt, at), self.count)
        # This is the swap-or-not shuffle, which permutes any count of values.
        at = mod(at, self.count)
        for _ in range(_SHUFFLES):
            partner = mod((salt := _mixed(salt, 1)) - at, self.count)
            at = select(_mixed(salt, maximum(at, partner)) % 2, partner, at)
        return self.lo + at


def _mixed(a: Int, b: Int) -> Int:
    x = (48271 * a + 1103515245 * (b % _PRIME) + 12345) % _PRIME
    return x * x % _PRIME


def entries(*roots: Int) -> list[Expr]:
    """Lists the entries that are read, each after those in its index."""
    return [x for x in nodes(*roots) if x.op is Op.ENTRY]


def tables(*roots: Int) -> dict[str, DataTable]:
    return {x.name: DataTable.of(x) for x in entries(*roots)}
