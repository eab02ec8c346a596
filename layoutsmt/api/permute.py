"""Proves a spec's permutes, and prints them as CUDA."""

import os
from collections.abc import Mapping
from pathlib import Path

from layoutsmt.api.verify import Tables, load, results_of
from layoutsmt.claims.prover import Prover
from layoutsmt.codegen.permute import permute_function
from layoutsmt.errors import LayoutError, unknown_name
from layoutsmt.ir.spec import Spec
from layoutsmt.ir.subjects import Permute, SynthesizedPermute
from layoutsmt.report.records import Report


def permute_source(
    spec: str | os.PathLike[str] | Tables, name: str | None = None
) -> tuple[str, Report]:
    """A device function for each permute, or the one named, whose `correct` is proved.

    The report has their claims, and those of their buffers.
    """
    file = "<dict>" if isinstance(spec, Mapping) else os.fspath(spec)
    try:
        cases = load(spec if isinstance(spec, Mapping) else Path(spec))
    except LayoutError as error:
        raise LayoutError(f"{file}: {error}") from None
    functions, results = [], []
    for case in cases:
        prover = Prover(case.setting)
        for permute in _chosen(case, name):
            own = list(results_of(file, case, prover, [permute]))
            buffers = list(
                results_of(file, case, prover, dict.fromkeys([permute.src, permute.dst]))
            )
            results += [*buffers, *own]
            if own and all(x.verdict == "proved" for x in (*buffers, own[0])):
                suffix = "".join(f"_{key}{value}" for key, value in case.sweep.items()).replace(
                    "-", "m"
                )
                notes = [f"Assumes {'; '.join(own[0].assumptions)}."]
                notes += [f"{x.claim} is {x.verdict}: {x.message}." for x in own]
                functions.append(
                    permute_function(permute, permute.name + suffix, case.setting.arch, notes)
                )
    return "\n".join(functions), Report(tuple(results))


def _chosen(case: Spec, name: str | None) -> list[Permute | SynthesizedPermute]:
    permutes = {x.name: x for x in case.subjects if isinstance(x, Permute | SynthesizedPermute)}
    if not permutes:
        raise LayoutError("the spec has no permute; add a [permute.NAME] with src and dst")
    if name is not None and name not in permutes:
        raise unknown_name("permute", name, permutes)
    return list(permutes.values()) if name is None else [permutes[name]]
