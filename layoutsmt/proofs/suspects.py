"""`Suspect`, a way to break a claim that is not ruled out, and `Twin`, a second thread."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from layoutsmt.lift.kernel import Site
from layoutsmt.poly.rewrite import Substitution
from layoutsmt.poly.terms import Atom, Poly, by_age


@dataclass(frozen=True, slots=True)
class Suspect:
    """If the `conditions` can all hold, `site` breaks the claim, alone or with an `other`.

    `other_block` has the coordinates of a second block that takes part. One that
    `is_asked_again` comes back if its trace shows that ptxas gave it another width.
    """

    site: Site
    conditions: tuple[Poly, ...]
    other: Site | None = None
    other_block: tuple[Poly, ...] = ()
    is_asked_again: bool = False


class Twin(Substitution):
    """Gives a polynomial a second copy of each symbol that `is_own`, and shares the rest."""

    def __init__(self, is_own: Callable[[Atom], bool], first: Iterable[Atom] = ()) -> None:
        super().__init__({})
        self._is_own = is_own
        # The solver joins a thread's bits only if they were made in order.
        for x in sorted(first, key=by_age):
            self(x.poly)

    def replaced(self, atom: Atom, args: tuple[Poly, ...]) -> Poly:
        if not atom.args and atom.symbols and self._is_own(atom):
            return Poly.symbol(f"{atom.constant}'", atom.lo, atom.hi, atom.level)
        return super().replaced(atom, args)
