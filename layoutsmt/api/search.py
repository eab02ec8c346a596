"""`search`: generates, proves and autotunes the kernels of a problem, or of a whole workload."""

from collections.abc import Callable, Mapping
from os import PathLike, fspath
from os.path import isfile
from pathlib import Path
from typing import Any, overload

import numpy as np

from layoutsmt.autotune import output as folders
from layoutsmt.autotune.candidates import require_candidates
from layoutsmt.autotune.results import SearchProgress, SearchResult
from layoutsmt.autotune.settings import (
    DEFAULT_DEADLINE_S,
    DEFAULT_TRIALS,
    DEFAULT_WINNERS,
    MAX_COUNT,
    Budget,
    SearchSettings,
    seconds,
)
from layoutsmt.autotune.store import STORE_FILE
from layoutsmt.autotune.tuner import open_tuner
from layoutsmt.autotune.workers.discover import open_workers
from layoutsmt.autotune.workers.on_ray import LOCAL
from layoutsmt.autotune.workload import Job, read_limits, read_workload
from layoutsmt.codegen.problem import Problem, check_extent
from layoutsmt.errors import LayoutError, blame, unknown_name
from layoutsmt.families import FAMILIES
from layoutsmt.hardware.devices import device
from layoutsmt.text import quote

_Path = str | PathLike[str]


# A family's problem always has a dtype, and a workload has none of its own.
@overload
def search(what: str, *, dtype: object, **keywords: Any) -> SearchResult: ...
@overload
def search(what: _Path | Mapping[str, Any], **keywords: Any) -> dict[str, SearchResult]: ...
def search(  # type: ignore[misc]
    what: _Path | Mapping[str, Any],
    *,
    output: _Path,
    limits: Mapping[str, object] | None = None,
    arch: str | None = None,
    winners: int = DEFAULT_WINNERS,
    trials: int | None = None,
    budget_s: float | None = None,
    deadline_s: float = DEFAULT_DEADLINE_S,
    store: _Path | None = None,
    jobs: int | None = None,
    ray: bool | str | None = None,
    progress: Callable[[SearchProgress | SearchResult], object] | None = None,
    **options: Any,
) -> SearchResult | dict[str, SearchResult]:
    """Finds the best proved kernels, and writes them in `output`, as `layoutsmt search` does.

        result = ls.search("gemm", m=512, n=512, k=512, dtype="bf16", output="out/g")
        matmul = ls.load(result)

    `what` is a family, with its `options` and any `limits`, such as `{"stages": [3, 4]}`. Or it is
    a workload, as a TOML file or a dict, and then each problem's result is returned by its name.
    The other keywords are the command's flags. `progress` is called in this thread, with each
    `SearchProgress`, and with each `SearchResult` once it is written.
    """
    with blame("budget_s"):
        budget = Budget() if budget_s is None else Budget.of(seconds(budget_s))
    with blame("deadline_s"):
        deadline_s = seconds(deadline_s)
    if trials is None:
        trials = DEFAULT_TRIALS if budget_s is None else MAX_COUNT
    check_extent("winners", winners, MAX_COUNT)
    check_extent("trials", trials, MAX_COUNT)
    check_extent("jobs", 1 if jobs is None else jobs, MAX_COUNT)
    if isinstance(ray, bool):
        ray = LOCAL if ray else None
    if not isinstance(ray, str | None):
        raise LayoutError(f"ray is {quote(ray)}; pass True, or a cluster's address")
    if not callable(notify := (lambda event: None) if progress is None else progress):
        raise LayoutError(f"progress is {quote(progress)}; pass a function of one argument")
    root, target = _path("output", output), None if arch is None else device(str(arch))
    store = root / STORE_FILE if store is None else _path("store", store)
    options = {k: _plain(x) for k, x in options.items()}
    work = _jobs(what, options, limits)

    settings = SearchSettings(winners, trials, deadline_s=deadline_s, on_progress=notify)
    left = sum(len(job.problems) for job in work.values())
    with open_workers(target, jobs, ray) as workers:
        for name, job in work.items():
            for problem in job.problems:
                require_candidates(problem, job.limits, workers.device)
            for folder in (root / name, *_places(root / name, job)):
                folders.prepare_result(folder, is_timed=workers.gpu is not None)
        folders.prepare_folder(store.parent)
        with open_tuner(workers, store) as tuner:
            results = {}
            for name, job in work.items():
                buckets = []
                for folder, problem in _places(root / name, job).items():
                    share = settings._replace(limits=job.limits, budget=budget.part(1 / left))
                    buckets.append(folders.write_result(tuner.search(problem, share), folder))
                    notify(result := buckets[-1])
                    left -= 1
                if len(buckets) > 1:
                    notify(result := folders.write_buckets(buckets, root / name))
                results[name] = result
    return results.get("", results)


def _jobs(what: object, options: Mapping[str, Any], limits: object) -> dict[str, Job]:
    """Returns the jobs by their folder within the output, which for a family's one job is ""."""
    if isinstance(what, str) and (family := FAMILIES.get(what)):
        known = [*(x.name for x in family.options), *(search.__kwdefaults__ or ())]
        if unknown := [name for name in options if name not in known]:
            raise unknown_name("keyword", unknown[0], known)
        own = read_limits(family, {} if limits is None else limits)
        return {"": Job(family.problems(options), own)}
    if isinstance(what, str) and what.isalpha() and not isfile(what):
        raise unknown_name("kernel family", what, FAMILIES)
    workload = what if isinstance(what, Mapping) else _path("the workload", what)
    if extra := next(iter(options), None if limits is None else "limits"):
        raise LayoutError(f"a workload takes no keyword {quote(extra)}; give it to each problem")
    return read_workload(workload)


def _plain(value: Any) -> Any:
    """Converts numpy's numbers and arrays, since sizes often come from there."""
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else value


def _places(folder: Path, job: Job) -> dict[Path, Problem]:
    if len(job.problems) == 1:
        return {folder: job.problems[0]}
    return {folders.bucket_folder(folder, problem): problem for problem in job.problems}


def _path(name: str, value: object) -> Path:
    text = fspath(value) if isinstance(value, PathLike) else value
    if not isinstance(text, str) or not text or "\0" in text:
        raise LayoutError(f"{name} is {quote(value)}; pass a path")
    return Path(text)
