"""`permute`: proves a spec's permutes, and prints them as CUDA."""

import os
from collections.abc import Mapping
from pathlib import Path

from layoutsmt.api.sources import Tables, load, scheduled
from layoutsmt.api.verify import results_of
from layoutsmt.claims.prover import Prover
from layoutsmt.codegen.permute import permute_function
from layoutsmt.errors import located, require, unknown_name
from layoutsmt.ir.spec import Spec
from layoutsmt.ir.subjects import AnyPermute, TmemCopy, UnscheduledPermute, storages_of
from layoutsmt.report.records import Report


def permute_source(
    spec: str | os.PathLike[str] | Tables, name: str | None = None
) -> tuple[str, Report]:
    """Returns a device function for each permute, or the one named, that is proved `correct`.

    The report has their claims, and those of their buffers.
    """
    file = "<dict>" if isinstance(spec, Mapping) else os.fspath(spec)
    with located(file):
        cases = list(map(scheduled, load(spec if isinstance(spec, Mapping) else Path(spec))))
    functions, results = [], []
    for case in cases:
        prover, arch = Prover(case.setting), case.setting.arch
        suffix = "".join(f"_{key}{value}" for key, value in case.sweep.items()).replace("-", "m")
        for permute in _chosen(case, name):
            own = list(results_of(file, case, prover, [permute]))
            buffers = list(results_of(file, case, prover, dict.fromkeys(storages_of(permute))))
            results += [*buffers, *own]
            if own and all(x.verdict == "proved" for x in (*buffers, own[0])):
                assert not isinstance(permute, UnscheduledPermute)
                notes = [f"Assumes {'; '.join(own[0].assumptions)}."]
                notes += [f"{x.claim} is {x.verdict}: {x.message}." for x in own]
                functions.append(permute_function(permute, permute.name + suffix, arch, notes))
    return "\n".join(functions), Report(tuple(results))


def _chosen(case: Spec, name: str | None) -> list[AnyPermute]:
    permutes = {x.name: x for x in case.subjects if isinstance(x, AnyPermute)}
    copies = [x.name for x in case.subjects if isinstance(x, TmemCopy)]
    is_copy = name in copies or (copies and not permutes)
    require(not is_copy, "a tcgen05.cp has no schedule to print; `verify` proves it")
    require(permutes, "the spec has no permute; add a [permute.NAME] with src and dst")
    if name is not None and name not in permutes:
        raise unknown_name("permute", name, permutes)
    return list(permutes.values()) if name is None else [permutes[name]]
