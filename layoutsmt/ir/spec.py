"""A spec that has been read."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from layoutsmt.claims.context import Finding, Setting
from layoutsmt.frontends.toml.kernels import KernelRun
from layoutsmt.ir.subjects import Subject

FORMAT_VERSION = 1


@dataclass(frozen=True, slots=True)
class Note:
    """What a reader assumed of a subject or, with no subject's label, what it did not check.

    `buffer` is the only one that an access which was not checked can touch, if that is known.
    """

    text: str
    subject: str | None = None
    line: int | None = None
    buffer: str | None = None


@dataclass(frozen=True, slots=True)
class Ruling:
    """A claim about a whole file, which its reader decided."""

    finding: Finding
    line: int
    assumptions: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Spec:
    """`lines` gives the line of each subject's table, by its label.

    `sweep` gives the values of the swept params that this reading of the file is for.
    """

    setting: Setting
    subjects: tuple[Subject, ...]
    lines: Mapping[str, int] = field(default_factory=dict)
    sweep: Mapping[str, int] = field(default_factory=dict)
    notes: tuple[Note, ...] = ()
    kernels: tuple[KernelRun, ...] = ()
    rulings: tuple[Ruling, ...] = ()
