"""The bank rules of AMD's LDS. `docs/hardware.md` lists the sources.

The number of banks depends on the instruction, and not only on the chip. An instruction that is not
listed has no published rule. That none of them merges is inferred.
"""

from typing import NamedTuple

from layoutsmt.hardware.banks import BankRule, Evidence, Kind, run_of

WAVE_LANES = 64


class LdsRule(NamedTuple):
    rule: BankRule
    evidence: Evidence


def _lds(width_bytes: int, banks: int, phase: tuple[int, ...], evidence: Evidence) -> LdsRule:
    return LdsRule(BankRule(width_bytes, phase, banks=banks, lanes=WAVE_LANES), evidence)


LDS_RULES: dict[tuple[str, Kind, int], LdsRule] = {
    ("gfx942", "ld", 4): _lds(4, 32, run_of(32), "documented"),
    ("gfx942", "ld", 8): _lds(8, 32, run_of(16), "documented"),
    ("gfx942", "ld", 16): _lds(16, 32, (*range(4), *range(20, 24)), "documented"),
    ("gfx942", "st", 16): _lds(16, 32, run_of(8), "documented"),
    ("gfx950", "ld", 4): _lds(4, 64, run_of(64), "documented"),
    ("gfx950", "ld", 8): _lds(8, 64, run_of(32), "documented"),
    ("gfx950", "ld", 16): _lds(16, 64, (*range(4), *range(12, 16), *range(20, 28)), "documented"),
    ("gfx950", "st", 8): _lds(8, 32, run_of(16), "measured"),
}
