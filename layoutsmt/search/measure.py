"""Checks finalists on a GPU at the problem's full size, and times those that are right."""

import math
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from layoutsmt.codegen.problems.base import Problem
from layoutsmt.cuda.driver import Gpu
from layoutsmt.cuda.timing import Timing
from layoutsmt.search.families import FAMILIES
from layoutsmt.search.peers import TORCH, ready_peers
from layoutsmt.search.peers.peer import Library
from layoutsmt.search.results import Baseline, Finalist, Funnel
from layoutsmt.search.trials import (
    Entrant,
    Rounds,
    arrays,
    explained,
    is_right,
    noise,
    output_of,
    time_together,
)


class Effort(NamedTuple):
    """After `deadline`, on the clock of `time.monotonic`, one right finalist is enough."""

    rounds: Rounds = Rounds()
    libraries: Sequence[Library] = (TORCH,)
    deadline: float = math.inf


class Comparison(NamedTuple):
    """`peers` are fastest first. `skipped` says why each other library has no time."""

    timings: Sequence[Timing]
    peers: Sequence[Baseline]
    skipped: dict[str, str]


DEFAULT_EFFORT = Effort()


def measure(
    gpu: Gpu, problem: Problem, finalists: Iterable[Finalist], funnel: Funnel, effort: Effort
) -> tuple[list[Finalist], Baseline | None]:
    """The finalists that gave the right result, fastest first, and the peer timed among them."""
    with explained(f"setting up {problem}"), gpu:
        right = _checked(gpu, problem, finalists, funnel, effort.deadline)
        if not right:
            return [], None
        timings, peers, _ = compare(gpu, problem, right, effort)
    ranked = sorted(zip(timings, right, strict=True), key=lambda pair: pair[0].median_us)
    return [replace(x, timing=timing) for timing, x in ranked], next(iter(peers), None)


def compare(gpu: Gpu, problem: Problem, right: Sequence[Finalist], effort: Effort) -> Comparison:
    """Times kernels that are known to be right, in turns with the peers that agree with them."""
    entrants = list(map(_entrant, right))
    with explained(f"timing {problem}"), gpu:
        inputs = noise(entrants[0].plan)
        with gpu.resident(*arrays(inputs)):
            expected = output_of(gpu, entrants[0], inputs)
            with ready_peers(effort.libraries, problem, inputs, expected) as (peers, skipped):
                launches = [peer.launch for peer in peers]
                ours, theirs = time_together(gpu, entrants, inputs, launches, effort.rounds)
    timed = [Baseline(peer.name, timing) for peer, timing in zip(peers, theirs, strict=True)]
    return Comparison(ours, sorted(timed, key=lambda x: x.timing.median_us), skipped)


def _checked(
    gpu: Gpu, problem: Problem, finalists: Iterable[Finalist], funnel: Funnel, deadline: float
) -> list[Finalist]:
    case, right = FAMILIES[problem.family].case(problem), []
    # Working out a blank output takes far longer than copying one.
    case = replace(case, initial=case.blank_output())
    with gpu.resident(*arrays(case.inputs)):
        for finalist in finalists:
            with explained(f"checking {finalist.kernel.name}"):
                if is_right(gpu, _entrant(finalist), case):
                    right.append(finalist)
                else:
                    funnel.drop("check", "a wrong result")
            if right and time.monotonic() > deadline:
                break
    return right


def _entrant(finalist: Finalist) -> Entrant:
    return Entrant(finalist.build.cubin, finalist.plan)
