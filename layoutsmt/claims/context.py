"""The questions asked on behalf of one claim, and the finding that they lead to.

The pieces that formulas and explanations of several claims share.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from math import prod
from typing import Any, NamedTuple

from layoutsmt.expr.tree import Expr, Int, all_of, substitute, variable, variables
from layoutsmt.hardware.banks import Evidence
from layoutsmt.ir.spec import Setting as Setting
from layoutsmt.ir.spec import Verdict
from layoutsmt.ir.subjects import IterationDomain
from layoutsmt.layout.buffer import Buffer
from layoutsmt.layout.indexing import tuple_text
from layoutsmt.solver import decide as search
from layoutsmt.solver.decide import Deadline, Method, UndecidedError
from layoutsmt.solver.model import Model
from layoutsmt.solver.smtlib import BitVectorScript, Script


class BankCost(NamedTuple):
    """The worst phase's ways, and the worst instruction's wavefronts and phases."""

    ways: int
    wavefronts: int
    ideal: int


class Excess(NamedTuple):
    """The most wavefronts or sectors that any instruction takes beyond its ideal.

    `full_ideal` is the ideal of a warp whose lanes all take part, each at an address of its own.
    """

    extra: int
    full_ideal: int

    @property
    def share(self) -> float:
        """Comparable between instructions of different widths."""
        return self.extra / self.full_ideal


@dataclass(frozen=True, slots=True)
class Finding:
    claim: str
    verdict: Verdict
    method: Method
    message: str
    witness: Mapping[str, Any] = field(default_factory=dict)
    figures: BankCost | None = None
    excess: Excess | None = None
    evidence: Evidence | None = None
    schedule: Mapping[str, Any] | None = None
    obligations: tuple[str, ...] = field(default=(), compare=False, repr=False)
    """As SMT-LIB: of a proof by z3 every query that was unsat, and of a refutation the sat one."""

    @property
    def is_proved(self) -> bool:
        return self.verdict == "proved"

    @property
    def is_refuted(self) -> bool:
        return self.verdict == "refuted"


class Inquiry:
    """Asks under the setting's assumptions, and remembers whether z3 alone gave the answers."""

    def __init__(self, claim: str, setting: Setting, bases: Mapping[str, Int]) -> None:
        self.claim = claim
        self.setting = setting
        self.deadline = Deadline.after(setting.timeout_s)
        self.method: Method = "smt"
        self._bases = bases
        self._unsat: dict[Int, Script] = {}
        self._last_sat: Script | None = None

    def find(self, *conditions: Int, order: Sequence[Expr] = ()) -> Model | None:
        """The smallest values found that meet all conditions, or None if there are none."""
        first = (*self.setting.symbols, *variables(*self._bases.values()), *order)
        answer = search.find(all_of(self.setting.given, *conditions), first, self.deadline)
        if answer.method == "exhaustive":
            self.method = "exhaustive"
        self._last_sat = answer.script if answer.model and conditions else None
        if answer.script and not answer.model:
            self._unsat[answer.script.condition] = answer.script
        return answer.model

    def rules_out(self, *conditions: Int) -> bool:
        """A quick try at a shortcut. False says nothing."""
        if script := search.quick_proof(all_of(self.setting.given, *conditions), self.deadline):
            self._unsat[script.condition] = script
        return script is not None

    def is_symbolic(self, *values: Int) -> bool:
        return not set(variables(*values)).isdisjoint(self.setting.symbols)

    def proved(self, message: str) -> Finding:
        obligations = self._obligations(self._unsat.values() or [BitVectorScript(0)])
        return Finding(self.claim, "proved", self.method, message, obligations=obligations)

    def refuted(self, model: Model, message: str, witness: Mapping[str, Any]) -> Finding:
        params = {symbol.name: model(symbol) for symbol in self.setting.symbols}
        bases = {name: model(base) for name, base in self._bases.items()}
        if params or bases:
            message = f"with {assignments(params | bases)}: {message}"
        unknowns = ({"params": params} if params else {}) | ({"bases": bases} if bases else {})
        witness = {**unknowns, **witness}
        obligations = self._obligations([self._last_sat or BitVectorScript(1)])
        return Finding(
            self.claim, "refuted", self.method, message, witness, obligations=obligations
        )

    def _obligations(self, scripts: Iterable[Script]) -> tuple[str, ...]:
        is_wanted = self.setting.keeps_obligations and self.method == "smt"
        return tuple(script.standalone() for script in scripts) if is_wanted else ()


@dataclass(frozen=True, slots=True)
class ProofContext:
    """Where one subject's claims are tried. `bases` names its bases that are not fixed."""

    setting: Setting
    bases: Mapping[str, Int] = field(default_factory=dict)

    def decide(self, claim: str, check: Callable[..., Finding], *args: Any) -> Finding:
        inquiry = Inquiry(claim, self.setting, self.bases)
        try:
            return check(inquiry, *args)
        except UndecidedError as reason:
            return Finding(claim, "unknown", inquiry.method, str(reason))


def assignments(values: Mapping[str, int]) -> str:
    return ", ".join(f"{name} = {value}" for name, value in values.items())


_MAX_COPIES = 1024


class Twin:
    """A second copy of some variables, for a claim about any two threads or elements."""

    def __init__(self, originals: Iterable[Expr], mark: str = "'") -> None:
        self._copies = {x: variable(x.name + mark, *x.range) for x in originals}
        self.variables = tuple(self._copies.values())

    def __call__(self, x: Int) -> Int:
        return substitute(x, self._copies)

    def each(self, xs: Iterable[Int]) -> tuple[Int, ...]:
        return tuple(map(self, xs))

    def view(self, model: Model) -> Model:
        """The model as the second copy sees it."""
        return model.updated({x: model(copy) for x, copy in self._copies.items()})


def each_copy(buffer: Buffer) -> list[tuple[int, ...]]:
    extents = [extent for extent in buffer.copies if isinstance(extent, int)]
    if len(extents) < len(buffer.copies) or prod(extents) > _MAX_COPIES:
        raise UndecidedError(f"replicas are compared one by one, up to {_MAX_COPIES} of them")
    return list(product(*map(range, extents)))


def loop_values(domain: IterationDomain, model: Model) -> dict[str, int]:
    return {loop.name: model(loop.variable) for loop in domain.loops}


def step_text(domain: IterationDomain, model: Model) -> str:
    """Such as ` at i = 3`, with its leading space, or nothing if there are no loops."""
    return f" at {assignments(loop_values(domain, model))}" if domain.loops else ""


def thread_text(domain: IterationDomain, model: Model) -> str:
    """Such as `thread 34 (warp 1, lane 2) at i = 3`."""
    warp, lane = divmod(tid := model(domain.tid), domain.lanes)
    several = domain.threads > domain.lanes
    who = f"thread {tid} (warp {warp}, lane {lane})" if several else f"lane {lane}"
    return who + step_text(domain, model)


def threads_witness(domain: IterationDomain, model: Model, *others: Model) -> dict[str, Any]:
    witness: dict[str, Any] = {
        "for": loop_values(domain, model),
        "tids": [each(domain.tid) for each in (model, *others)],
    }
    if others:
        witness["other_for"] = loop_values(domain, others[0])
    return witness


def element_text(model: Model, at: Sequence[Int]) -> str:
    return tuple_text(model.each(at))


def byte_text(bit_address: int) -> str:
    byte, bit = divmod(bit_address, 8)
    return f"the high half of byte {byte}" if bit else f"byte {byte}"
