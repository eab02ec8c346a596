"""Solver queries for one claim, under the spec's assumptions.

A decider asks for a counterexample, and returns a proof if there is none:

>>> from layoutsmt.expr.tree import index, le
>>> inquiry, lane = Inquiry("in-bounds", Setting()), index("lane", 32)
>>> inquiry.find(le(64, 3 * lane))(lane)
22
>>> inquiry.find(le(64, 2 * lane)) or inquiry.proved("every lane is inside").verdict
'proved'
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice, product
from math import prod
from typing import Any

from layoutsmt.expr.data import Slot
from layoutsmt.expr.tree import Expr, Int, all_of, substitute, variable, variables
from layoutsmt.ir.finding import Finding, Method
from layoutsmt.ir.spec import Setting
from layoutsmt.layout.buffer import Buffer
from layoutsmt.solver.decide import Deadline, UndecidedError, find, quick_proof
from layoutsmt.solver.model import Model
from layoutsmt.solver.smtlib import BitVectorScript, Script

_MAX_COPIES = 1024
_MAX_SHOWN_ENTRIES = 8


@dataclass
class Inquiry:
    """Keeps one claim's deadline, its proof obligations, and whether z3 alone gave the answers.

    `bases` has each buffer's base that is not fixed. `premises` names the subject's claims that are
    proved so far, and has "injective" if its buffer, or a permute's `dst`, is proved not to alias.
    """

    claim: str
    setting: Setting
    bases: Mapping[str, Int] = field(default_factory=dict)
    premises: Collection[str] = ()
    method: Method = "smt"

    def __post_init__(self) -> None:
        self.deadline = Deadline.after(self.setting.timeout_s)
        self._unsat: dict[Int, Script] = {}
        self._last_sat: Script | None = None

    def find(self, *conditions: Int, order: Sequence[Expr] = ()) -> Model | None:
        """Returns the smallest values found that meet all conditions, or None if there are none."""
        first = (*self.setting.symbols, *variables(*self.bases.values()), *order)
        answer = find(all_of(self.setting.given, *conditions), first, self.deadline)
        if answer.method == "exhaustive":
            self.method = "exhaustive"
        self._last_sat = answer.script if answer.model and conditions else None
        if answer.script and not answer.model:
            self._unsat[answer.script.condition] = answer.script
        return answer.model

    def sample(self) -> Model:
        """Returns the smallest values of the symbols that the assumptions allow."""
        return self.find() or Model({})

    def rules_out(self, *conditions: Int) -> bool:
        """Tries briefly to prove that nothing meets the conditions. False means "not shown"."""
        if script := quick_proof(all_of(self.setting.given, *conditions), self.deadline):
            self._unsat[script.condition] = script
        return script is not None

    def is_symbolic(self, *values: Int) -> bool:
        return not set(variables(*values)).isdisjoint(self.setting.symbols)

    def proved(self, message: str) -> Finding:
        obligations = self._obligations(self._unsat.values() or [BitVectorScript(0)])
        return Finding(self.claim, "proved", self.method, message, obligations=obligations)

    def refuted(self, model: Model, message: str, witness: Mapping[str, Any]) -> Finding:
        """Adds the values of the symbols, the bases and the data to the message and the witness.

        The witness's `data` are the entries at fault. A replay also needs any `other_data`.
        """
        params = {symbol.name: model(symbol) for symbol in self.setting.symbols}
        bases = {name: model(base) for name, base in self.bases.items()}
        witness = dict(witness)
        data, other_data = (witness.pop(key, {}) for key in ("data", "other_data"))
        if shown := ", ".join(filter(None, (assignments(params | bases), entries_text(data)))):
            message = f"with {shown}: {message}"
        unknowns = ({"params": params} if params else {}) | ({"bases": bases} if bases else {})
        sat = self._obligations([self._last_sat or BitVectorScript(1)])
        tables = _by_table({**data, **other_data})
        witness = {**unknowns, **({"data": tables} if tables else {}), **witness}
        return Finding(self.claim, "refuted", self.method, message, witness, obligations=sat)

    def _obligations(self, scripts: Iterable[Script]) -> tuple[str, ...]:
        is_wanted = self.setting.keeps_obligations and self.method == "smt"
        return tuple(script.standalone() for script in scripts) if is_wanted else ()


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
        """Returns the model in which each original has its copy's value."""
        return model.updated({x: model(copy) for x, copy in self._copies.items()})


def each_copy(buffer: Buffer) -> list[tuple[int, ...]]:
    """Lists the coordinates of the buffer's replicas."""
    extents = [extent for extent in buffer.copies if isinstance(extent, int)]
    if len(extents) < len(buffer.copies) or prod(extents) > _MAX_COPIES:
        raise UndecidedError(f"replicas are compared one by one, up to {_MAX_COPIES} of them")
    return list(product(*map(range, extents)))


def entries_text(data: Mapping[Slot, int]) -> str:
    shown = {f"{name}[{at}]": x for (name, at), x in islice(data.items(), _MAX_SHOWN_ENTRIES)}
    more = len(data) - len(shown)
    return assignments(shown) + f" and {more} more" * bool(more)


def _by_table(data: Mapping[Slot, int]) -> dict[str, dict[str, int]]:
    """Nests entries as JSON has them, where a key is text."""
    nested: dict[str, dict[str, int]] = {}
    for (name, at), value in sorted(data.items()):
        nested.setdefault(name, {})[str(at)] = value
    return nested


def assignments(values: Mapping[str, int]) -> str:
    return ", ".join(f"{name} = {value}" for name, value in values.items())
