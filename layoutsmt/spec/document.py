"""A spec that has been read."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from layoutsmt.prove.inquiry import Setting
from layoutsmt.prove.subjects import Subject

FORMAT_VERSION = 1


@dataclass(frozen=True, slots=True)
class Spec:
    """`lines` gives the line of each subject's table, by its label."""

    setting: Setting
    subjects: tuple[Subject, ...]
    lines: Mapping[str, int] = field(default_factory=dict)
