"""The warp scheduler, which runs one cluster. Each warp in turn runs until it blocks or spins.

No GPU lets one warp get so far ahead of the rest, but nothing forbids it. Races are found on any
schedule; this one is for the bugs that show only as a wrong result or a stray arrival. Neighbouring
blocks take their warps in opposite orders.

Blocks are as unfair: one leads, and another gets a turn only while no warp of the leader can run.
The lead passes to the next rank from one cluster to the next, and at each cluster barrier.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import permutations
from typing import NamedTuple

from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.ptx.opcode import Opcode
from layoutsmt.sim.decode import DecodedKernel
from layoutsmt.sim.faults import FatalFaultError, Thread
from layoutsmt.sim.isa.instruction import (
    POLLS_BEFORE_SPIN,
    SPIN,
    DecodedInstruction,
    Exchange,
    Jump,
    Wait,
    run_exchange,
)
from layoutsmt.sim.lanes import Lanes, lanes_of
from layoutsmt.sim.machine.hierarchy import Block, Cluster, TakenJump, Warp
from layoutsmt.sim.memcheck.dead_loads import is_dead_load
from layoutsmt.sim.memcheck.initcheck import Issue
from layoutsmt.sim.reconverge import Rank, rank

# A warp that spins on a plain load never blocks, yet the warp that sets the flag must run.
_STEPS_PER_TURN = 50_000
# Likewise a block that spins on a flag must lose the lead.
_STEPS_PER_LEAD = 200_000
# A kernel may poll an mbarrier and move on if it fails. Only after this many failures in a row,
# with no arrival in between, is the cluster taken to be deadlocked.
_TIME_OUTS_BEFORE_DEADLOCK = 64
# By a warp's second futile poll, the others of its block have had a turn.
_FUTILE_POLLS_PER_RUN = 2
_MAX_WAITS_NAMED = 4
_STEPS_PER_WATCH = 1024


# It is told how many blocks have started, and says whether the run may go on.
Watch = Callable[[int], bool]


class CutShortError(Exception):
    """The run's `Watch` has stopped it."""


@dataclass(slots=True)
class StepBudget:
    """Counts the warp instructions of the whole launch against `max_steps`."""

    limit: int
    watch: Watch | None = None
    used: int = 0
    batch_cost: int = 0
    blocks_started: int = 0
    next_check: int = 0
    is_cut: bool = False

    def check(self) -> None:
        if self.used > self.limit:
            raise FatalFaultError(
                "step-limit",
                f"still running after {self.limit} warp instructions; "
                "if no loop is endless, raise max_steps, or run fewer blocks",
            )
        if self.watch and not self.watch(self.blocks_started):
            self.is_cut = True
            raise CutShortError
        self.next_check = min(self.used + _STEPS_PER_WATCH, self.limit)


@dataclass(slots=True, eq=False)
class LanePath:
    """Lanes that run together. While they wait, `came_from` is the instruction they wait in."""

    lanes: Lanes
    index: int
    came_from: int | None = None
    wait: Wait | None = None


class _Stalled(NamedTuple):
    """A path whose `lanes` are at a shuffle or vote that also names the lanes `absent_bits`."""

    path: LanePath
    line: int
    exchange: Exchange
    lanes: Lanes
    absent_bits: int


class ClusterRunner:
    """Runs a cluster's blocks, and can be resumed once they all wait or spin on memory."""

    def __init__(self, kernel: DecodedKernel, cluster: Cluster, budget: StepBudget) -> None:
        self.number = cluster.number
        self._cluster = cluster
        self._budget = budget
        self._start = budget.used
        self._is_dead_load = partial(
            is_dead_load, kernel.cfg.statements, kernel.initcheck.roles, cluster
        )
        self._blocks = [_BlockRunner(kernel, x, budget) for x in cluster.blocks]
        self._polls = [warp.polls for block in cluster.blocks for warp in block.warps]

    @property
    def fresh_polls(self) -> int:
        return sum(polls.fresh for polls in self._polls)

    @property
    def polls_global(self) -> bool:
        return any(polls.is_global for polls in self._polls)

    def run(self) -> bool:
        """Says whether the cluster has exited. If not, some of its warps are spinning."""
        cluster, arrivals, time_outs = self._cluster, 0, 0
        for polls in self._polls:
            polls.futile, polls.is_global = 0, False
        for block in self._blocks:
            block.is_spinning = False
        while order := _by_priority(cluster, self._blocks, self._budget.used - self._start):
            if any(runner.take_turn() for runner in order):
                continue
            if any(runner.is_spinning for runner in order):
                return False
            if any(runner.overtake() for runner in order):
                continue
            time_outs = time_outs + 1 if cluster.mbarrier_arrivals == arrivals else 1
            arrivals = cluster.mbarrier_arrivals
            warps = [warp for runner in order for warp in runner.warps]
            if time_outs > _TIME_OUTS_BEFORE_DEADLOCK or not sum(x.time_out() for x in warps):
                raise self.deadlock()
        blocks = [block.index for block in cluster.blocks]
        cluster.launch.log.note_dead_loads(blocks, self._is_dead_load)
        return True

    def nudge(self) -> None:
        """Gives lanes that an mbarrier holds back their chance, since spinners may need them."""
        for block in self._blocks:
            block.nudge()

    def state(self) -> int:
        """Hashes where each lane is, and its registers. If nothing else runs, a repeat is final."""
        return hash(tuple(block.state() for block in self._blocks))

    def deadlock(self) -> FatalFaultError:
        return _deadlock([warp for block in self._blocks for warp in block.warps])


def _by_priority(
    cluster: Cluster, runners: list["_BlockRunner"], steps: int
) -> list["_BlockRunner"]:
    """Returns the blocks that have not exited, the leader first."""
    lead = (cluster.number + cluster.barrier.generation + steps // _STEPS_PER_LEAD) % len(runners)
    return [runner for runner in runners[lead:] + runners[:lead] if runner.warps]


def _deadlock(runners: list["WarpRunner"]) -> FatalFaultError:
    warps_by_wait: dict[tuple[Block, int, str], list[str]] = {}
    waiters: dict[int, Thread] = {}
    for runner in sorted(runners, key=lambda runner: (runner.warp.block.rank, runner.warp.index)):
        warp = runner.warp
        for (line, what), bits in runner.describe_waits().items():
            warps_by_wait.setdefault((warp.block, line, what), []).append(str(warp.index))
            waiters.setdefault(line, warp.first_thread(bits))
    first, first_line, _ = next(iter(warps_by_wait))
    waits: dict[Block, list[str]] = {}
    for (block, line, what), warps in warps_by_wait.items():
        whose = "" if block is first else f" of {block.name}"
        text = f"at PTX line {line}, warp {', '.join(warps)}{whose} waits for {what}"
        waits.setdefault(block, []).append(text)
    log = first.launch.log
    log.actor, log.line = first.name, first_line
    named = [text for texts in waits.values() for text in texts[:_MAX_WAITS_NAMED]]
    return FatalFaultError(
        "deadlock",
        "no warp can run: " + "; ".join(named),
        other_line=next((line for line in waiters if line != first_line), None),
        threads=list(waiters.values())[:2],
    )


def _check_sources(warp: Warp, lanes: Lanes, instruction: DecodedInstruction) -> None:
    for slot in instruction.sources:
        if line := warp.accumulators.writer_of(warp.registers[slot], lanes):
            thread = warp.first_thread(lanes.bits)
            message = f"{thread} uses an accumulator of a wgmma that it has not waited for"
            warp.launch.log.report("wgmma", message, instruction.line, line, (thread,))


def _self_sufficient(group: list[_Stalled]) -> list[_Stalled]:
    """Drops the paths that need a lane from outside the group, until none does."""
    present_bits = sum(each.lanes.bits for each in group)
    kept = [each for each in group if not each.absent_bits & ~present_bits]
    return kept if len(kept) == len(group) else _self_sufficient(kept)


class _BlockRunner:
    """Runs the warps of one block round-robin. `warps` are those that have not exited."""

    def __init__(self, kernel: DecodedKernel, block: Block, budget: StepBudget) -> None:
        warps = block.warps[::-1] if sum(block.index) % 2 else block.warps
        self.warps = [WarpRunner(kernel, warp, budget) for warp in warps]
        self.is_spinning = False
        self._block = block
        self._next = 0

    def take_turn(self) -> bool:
        """Runs the next warp that can run, and says whether there was one."""
        if self.is_spinning:
            return False
        self._block.has_started = True
        for position in (*range(self._next, len(self.warps)), *range(self._next)):
            if self.warps[position].take_turn(overtake=False):
                self.is_spinning = self.warps[position].warp.polls.futile >= _FUTILE_POLLS_PER_RUN
                self._next = position if self._retire(position) else position + 1
                return True
        self._next = 0
        return False

    def overtake(self) -> bool:
        for position, runner in enumerate(self.warps):
            if runner.take_turn(overtake=True):
                self._retire(position)
                return True
        return False

    def nudge(self) -> None:
        for position, runner in reversed(list(enumerate(self.warps))):
            if runner.may_time_out:
                runner.take_turn(overtake=True)
                runner.time_out()
                self._retire(position)
        self._next = min(self._next, len(self.warps))

    def state(self) -> int:
        return hash((self._next, *(runner.state() for runner in self.warps)))

    def _retire(self, position: int) -> bool:
        if self.warps[position].warp.live_bits:
            return False
        del self.warps[position]
        if not self.warps:
            self._block.exit()
        return True


class WarpRunner:
    """The control state of one warp: where each of its lanes is."""

    def __init__(self, kernel: DecodedKernel, warp: Warp, budget: StepBudget) -> None:
        self.warp = warp
        self._instructions = kernel.instructions
        self._cfg = kernel.cfg
        self._initcheck = kernel.initcheck
        self._initcheck.start(warp)
        self._budget = budget
        self._scoreboards = kernel.scoreboards
        self._paths = [LanePath(lanes_of(warp.live_bits, warp.width), 0)]

    @property
    def may_time_out(self) -> bool:
        return any(path.wait and path.wait.time_out for path in self._paths)

    def state(self) -> int:
        places = ((path.lanes.bits, path.index, path.wait is None) for path in self._paths)
        streak = min(self.warp.polls.streak, POLLS_BEFORE_SPIN)
        return hash((streak, *places, *(values.tobytes() for values in self.warp.registers)))

    def take_turn(self, *, overtake: bool) -> bool:
        """Runs until some lanes must wait, and says whether anything happened.

        Lanes stay behind others of their warp that wait on an mbarrier, so as to reconverge with
        them. `overtake` lifts that, for when those are waiting for something these lanes will do.
        """
        self.warp.launch.log.actor = self.warp.name
        start = self._budget.used
        woke = self._wake()
        while self._budget.used < start + _STEPS_PER_TURN:
            path, meeting = self._choose(overtake), None
            if path is None:
                if not (meeting := self._find_meeting()):
                    break
                path = meeting[0].path
            try:
                if meeting:
                    self._meet(meeting)
                else:
                    self._advance(path)
            except FatalFaultError as fault:
                raise self._blamed(fault, path) from None
            if path.wait is SPIN:
                continue
            if path.wait:
                break
            if len(self._paths) > 1:
                self._wake()
        return woke or self._budget.used > start

    def time_out(self) -> bool:
        """Fails the warp's mbarrier waits, as a time-out does, and says whether there were any."""
        found = False
        for path in self._paths:
            if path.wait and path.wait.time_out:
                path.wait.time_out()
                path.wait, found = None, True
        return found

    def describe_waits(self) -> dict[tuple[int, str], int]:
        """Returns the lanes that wait, by their line and what they wait for."""
        waits = {}
        for path in self._paths:
            if path.wait:
                line = self._instructions[path.index - 1].line
                waits[line, path.wait.describe()] = path.lanes.bits
            elif absent_bits := self._absent_bits(path):
                line = self._instructions[path.index].line
                waits[line, f"its own lanes {absent_bits:#010x}"] = path.lanes.bits
            else:
                # Lanes that can run are stuck only if they spin.
                waits[self._instructions[path.index].line, SPIN.describe()] = path.lanes.bits
        return waits

    def _blamed(self, fault: FatalFaultError, path: LanePath) -> FatalFaultError:
        """Blames the lane that gave the bad address, or else the first lane that ran."""
        lanes = self._enabled(self._instructions[path.index - 1], path)
        bits = lanes.bits or path.lanes.bits if fault.lane is None else 1 << fault.lane
        thread = self.warp.first_thread(bits)
        return FatalFaultError(fault.kind, f"{thread}: {fault}", threads=(thread,))

    def _wake(self) -> bool:
        woke = False
        for path in self._paths:
            if path.wait and path.wait.is_over():
                path.wait, woke = None, True
        return woke

    def _choose(self, overtake: bool) -> LanePath | None:
        if len(self._paths) > 1:
            self._reconverge()
        for path in self._paths:
            if path.wait is None:
                if not self._absent_bits(path):
                    return path
            elif path.wait.time_out and not overtake:
                break
        return None

    def _find_meeting(self) -> list[_Stalled] | None:
        """Finds divergent paths at shuffles or votes of one opcode that wait for each other."""
        by_opcode: dict[Opcode, list[_Stalled]] = {}
        for path in self._paths:
            instruction = self._instructions[path.index]
            if not path.wait and isinstance(exchange := instruction.collective, Exchange):
                lanes, absent_bits = self._enabled(instruction, path), self._absent_bits(path)
                if absent_bits:
                    stalled = _Stalled(path, instruction.line, exchange, lanes, absent_bits)
                    by_opcode.setdefault(exchange.opcode, []).append(stalled)
        return next(filter(None, map(_self_sufficient, by_opcode.values())), None)

    def _meet(self, meeting: Sequence[_Stalled]) -> None:
        """Runs one exchange across divergent paths, as sm_70 on does even if lanes skipped one."""
        warp, log = self.warp, self.warp.launch.log
        for one, other in permutations(meeting, 2):
            are_partners = one.absent_bits & other.lanes.bits
            if are_partners and self._cfg.must_reach(one.path.index, other.path.index):
                threads = [warp.first_thread(each.lanes.bits) for each in (one, other)]
                message = (
                    f"{threads[0]} names {threads[1]} in its member mask, "
                    "but that thread skips this instruction and runs a later one"
                )
                log.report("divergence", message, one.line, other.line, threads)
        log.line = meeting[0].line
        issues = [Issue(each.path.index, each.lanes, each.lanes) for each in meeting]
        for each in meeting:
            self._step_over(each.path, 1)
        parts = [(each.exchange, each.lanes) for each in meeting]
        self._initcheck.run(warp, issues, partial(run_exchange, warp, parts))

    def _reconverge(self) -> None:
        """Puts the paths that are furthest behind first, and joins those that have met."""
        paths: list[LanePath] = []
        ready: dict[int, LanePath] = {}
        for path in sorted(self._paths, key=self._rank):
            if path.wait or (met := ready.setdefault(path.index, path)) is path:
                paths.append(path)
            else:
                met.lanes = met.lanes.of(met.lanes.bits | path.lanes.bits)
        self._paths = paths

    def _rank(self, path: LanePath) -> Rank:
        if path.wait:
            return rank(self._cfg, path.index - 1)
        return rank(self._cfg, path.index, path.came_from)

    def _absent_bits(self, path: LanePath) -> int:
        """Returns the lanes that the path's next instruction needs, and that are elsewhere."""
        elsewhere = self.warp.live_bits & ~path.lanes.bits
        instruction = self._instructions[path.index]
        if not elsewhere or instruction.collective is None:
            return 0
        lanes = self._enabled(instruction, path)
        return elsewhere & instruction.collective.members(self.warp, lanes) if lanes.bits else 0

    def _enabled(self, instruction: DecodedInstruction, path: LanePath) -> Lanes:
        predicate = instruction.predicate
        return path.lanes if predicate is None else path.lanes.where(predicate(self.warp))

    def _advance(self, path: LanePath) -> None:
        """Runs to the next jump or wait. A diverged warp takes one step, as it may reconverge."""
        warp, log = self.warp, self.warp.launch.log
        initcheck, scoreboards = self._initcheck, self._scoreboards
        warp.launch.profiler.entered.add(path.index)
        is_diverged, undefined_reads = len(self._paths) > 1, warp.launch.undefined_reads
        may_fuse = not is_diverged and warp.width == WARP_LANES
        while True:
            index = path.index
            instruction = self._instructions[index]
            log.line, effect = instruction.line, instruction.effect
            fused = instruction.fused if may_fuse else None
            is_tainted = bool(warp.misled) or (
                warp.taints and initcheck.concerns(warp, index, fused.count if fused else 1)
            )
            for scoreboard in scoreboards:
                scoreboard.issue(warp, index, fused.count if fused and not is_tainted else 1)
            if fused and not is_tainted:
                self._step_over(path, fused.count)
                fused.execute(warp, path.lanes)
                continue
            self._step_over(path, 1)
            lanes = self._enabled(instruction, path) if instruction.predicate else path.lanes
            if is_tainted:
                initcheck.check_uses(warp, Issue(index, lanes, path.lanes))
            if lanes.bits:
                for check in instruction.checks:
                    check(warp, lanes)
                if instruction.sources and warp.accumulators.pending:
                    _check_sources(warp, lanes, instruction)
                if isinstance(effect, Jump):
                    for part, target in effect.split(warp, lanes):
                        self._jump(path, part, target)
                    return
                if is_tainted:
                    issues = [Issue(index, lanes, path.lanes)]
                    path.wait = initcheck.run(warp, issues, partial(effect, warp, lanes))
                else:
                    path.wait = effect(warp, lanes)
                    if undefined_reads:
                        issues = [Issue(index, lanes, path.lanes)]
                        initcheck.follow_reads(warp, issues, partial(effect, warp, lanes))
            elif isinstance(effect, Jump):
                warp.launch.profiler.entered.add(path.index)
            if path.wait or is_diverged:
                return

    def _step_over(self, path: LanePath, count: int) -> None:
        budget = self._budget
        budget.used += count
        path.index += count
        path.came_from = path.index - 1
        if budget.used > budget.next_check:
            budget.check()

    def _jump(self, path: LanePath, lanes: Lanes, target: int | None) -> None:
        now = self.warp.clock.timeline.now
        self.warp.jumps.append(TakenJump(now, lanes.bits, path.index - 1, target))
        self._move(path, lanes, target)

    def _move(self, path: LanePath, lanes: Lanes, target: int | None) -> None:
        if staying_bits := path.lanes.bits & ~lanes.bits:
            path.lanes = lanes.of(staying_bits)
        else:
            self._paths.remove(path)
        if target is None:
            self.warp.live_bits &= ~lanes.bits
            self.warp.exited_bits |= lanes.bits
        else:
            self._paths.append(LanePath(lanes, target, path.came_from))
