"""Tells a warp that spins on memory from one that is getting somewhere."""

from collections.abc import Hashable

_MAX_REMEMBERED = 4096


class Polls:
    """A warp's reads of what may be flags. One is futile if it finds what it found last time.

    `fresh` counts the others. `futile` and `is_global` cover the time since the warp's cluster was
    last resumed, and `streak` the time since a fresh one.
    """

    def __init__(self) -> None:
        self._found: dict[Hashable, tuple[bytes, int | None]] = {}
        self.fresh = self.futile = self.streak = 0
        self.is_global = False

    def is_futile(
        self, place: Hashable, values: bytes, *, is_global: bool, fences: int | None = None
    ) -> bool:
        """Notes a read. One that gives a count of `fences` is a poll only if that has grown."""
        if len(self._found) == _MAX_REMEMBERED:
            self._found.clear()
        earlier, self._found[place] = self._found.get(place), (values, fences)
        if earlier is None or earlier[0] != values:
            self.fresh, self.streak = self.fresh + 1, 0
            return False
        if fences is not None and fences == earlier[1]:
            return False
        self.futile, self.streak = self.futile + 1, self.streak + 1
        self.is_global |= is_global
        return True
