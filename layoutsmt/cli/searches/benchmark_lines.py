"""What a benchmark prints."""

from collections.abc import Iterator

from layoutsmt.calibration.report import Calibration
from layoutsmt.cli.searches.display import measured
from layoutsmt.search.benchmark.report import TARGETS, Measurement, Outcome, Standing

_VERDICTS = {True: "met", False: "missed", None: "not judged"}


def entry_lines(entry: Outcome | Measurement | Calibration) -> Iterator[str]:
    if isinstance(entry, Calibration):
        yield f"calibration: {entry.summary()}"
        for pattern, _, wavefronts, _ in entry.having("disagrees"):
            model = pattern.model_wavefronts
            yield f"  {pattern.probe} {pattern.name}: {wavefronts:.2f} wavefronts, not {model}"
        return
    if isinstance(entry, Outcome):
        yield f"{entry.name}: {entry.verdict}" + (f": {entry.reason}" if entry.reason else "")
        return
    speed = "" if entry.speed is None else f", {entry.speed:.3f} times the fastest peer's speed"
    yield f"{entry.name}: {measured(entry.timing)}{speed}"
    yield f"  {entry.kernel}, the best of {entry.trials}"
    yield from (f"  {peer.name}: {measured(peer.timing)}" for peer in entry.peers)
    yield from (f"  {name} is left out: {why}" for name, why in entry.skipped_peers.items())


def standing_line(standing: Standing) -> str:
    if standing.mean is None:
        return f"{standing.family}: no problem was timed beside a peer"
    target = TARGETS[standing.family]
    wanted = f"{target.mean}" + (f" with one above {target.best}" if target.best else "")
    return (
        f"{standing.family}: geometric mean {standing.mean:.3f}, best {standing.best:.3f}, over "
        f"{standing.compared} of {standing.problems} problems. The target, {wanted}, is "
        f"{_VERDICTS[standing.is_met]}"
    )
