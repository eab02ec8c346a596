"""`Spec` is all that a front end hands over: subjects, kernels, and the setting of their claims."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache

from layoutsmt.errors import require
from layoutsmt.expr.tree import Expr, Int, all_of
from layoutsmt.hardware.arch import DEFAULT_ARCH, Arch
from layoutsmt.ir.finding import Finding
from layoutsmt.ir.kernel import KernelRun
from layoutsmt.ir.subjects import Storage, Subject
from layoutsmt.layout.solver_checks import example
from layoutsmt.solver.model import Model

FORMAT_VERSION = 1
CONTRADICTION = "the assumptions contradict each other"


# A subject is validated again under each layout that `fix` tries, with the same conditions.
_example = lru_cache(maxsize=256)(example)


@dataclass(frozen=True, slots=True)
class Setting:
    """What all claims of a spec take for granted. They hold for all `symbols` that meet `given`."""

    arch: Arch = DEFAULT_ARCH
    symbols: tuple[Expr, ...] = ()
    given: Int = 1
    timeout_s: float | None = None
    keeps_obligations: bool = False

    def sample(self) -> Model:
        """Returns the least values of the symbols that `given` allows."""
        return _example(self.given, CONTRADICTION) or Model({})

    def can_hold(self, condition: Int, cause: str) -> bool:
        """Says whether any allowed values meet the condition. `cause` words a solver's timeout."""
        return _example(all_of(self.given, condition), cause) is not None

    def require_possible(self, condition: Int, cause: str) -> None:
        """Refuses a condition that nothing meets, under which every claim would hold vacuously."""
        require(self.can_hold(condition, cause), cause)

    def require_never(self, condition: Int, cause: str) -> None:
        require(not self.can_hold(condition, cause), cause)


@dataclass(frozen=True, slots=True)
class Note:
    """What a front end assumed of the `subject` with this label or, with none, did not check.

    `buffer` is the only one that an access which was not checked can touch, if that is known.
    """

    text: str
    subject: str | None = None
    line: int | None = None
    buffer: str | None = None


@dataclass(frozen=True, kw_only=True)
class Ruling(Finding):
    """A claim about a whole module, which its front end decided."""

    line: int
    assumptions: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Spec:
    """Subjects to prove and kernels to trace, under one setting.

    `lines` gives the line of each table, by its label. A file with swept params gives one spec for
    each case, and `sweep` has that case's values.
    """

    setting: Setting
    subjects: tuple[Subject, ...]
    lines: Mapping[str, int] = field(default_factory=dict)
    sweep: Mapping[str, int] = field(default_factory=dict)
    notes: tuple[Note, ...] = ()
    kernels: tuple[KernelRun, ...] = ()
    rulings: tuple[Ruling, ...] = ()

    @property
    def storages(self) -> dict[str, Storage]:
        return {x.name: x for x in self.subjects if isinstance(x, Storage)}
