"""`Finding`, the verdict on one claim. A report's `Result` adds where the claim was made."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from layoutsmt.hardware.banks import Evidence

# Only a trace gives "passed", which says that the launches that ran were clean.
Verdict = Literal["proved", "refuted", "unknown", "passed"]
Method = Literal["smt", "exhaustive", "trace"]


class BankCost(NamedTuple):
    """The worst phase's ways, and the worst instruction's wavefronts and phases."""

    ways: int
    wavefronts: int
    ideal: int


@dataclass(frozen=True)
class Finding:
    """The verdict on one claim, with the fields of the JSON report; see `docs/verify.md`.

    `obligations` are SMT-LIB scripts: every unsat query of a proof, or a refutation's sat one.
    """

    claim: str
    verdict: Verdict
    method: Method
    message: str
    witness: Mapping[str, Any] = field(default_factory=dict)
    ways: int | None = None
    wavefronts: int | None = None
    ideal: int | None = None
    excess: int | None = None
    full_ideal: int | None = None
    limit: int | None = None
    evidence: Evidence | None = None
    schedule: Mapping[str, Any] | None = None
    obligations: tuple[str, ...] = field(default=(), compare=False, repr=False)

    @property
    def is_proved(self) -> bool:
        return self.verdict == "proved"

    @property
    def is_refuted(self) -> bool:
        return self.verdict == "refuted"

    @property
    def cost(self) -> BankCost | None:
        if self.ways is None or self.wavefronts is None or self.ideal is None:
            return None
        return BankCost(self.ways, self.wavefronts, self.ideal)
