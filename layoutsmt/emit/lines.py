"""Lists the source lines that must change together when a tile gets a new layout."""

from collections import defaultdict
from functools import cache
from pathlib import Path

from layoutsmt.cuda.source import read_source
from layoutsmt.emit.declarations import mentions
from layoutsmt.emit.tiles import Tile
from layoutsmt.errors import LayoutError
from layoutsmt.ptx.debug_info import Location, own_frames
from layoutsmt.report.fixes import SourceLine
from layoutsmt.text import printable
from layoutsmt.tracing.launch import Finished


def source_lines(finished: Finished, tile: Tile) -> tuple[SourceLine, ...]:
    """Has each access, the calls that lead to it, and whatever else names the array."""
    source, own = finished.source, _absolute(finished.source.path or "")
    folder = Path(own).parent if source.is_ptx else Path()
    roles: dict[Location, dict[str, None]] = defaultdict(dict)
    for use in tile.uses:
        for stack in finished.kernel.locations.stacks(use.line):
            frames = [Location(_absolute(folder / x.path), x.line) for x in own_frames(stack)]
            first, *callers = frames or [Location(own, int(use.line))]
            roles[first]["cp.async" if use.opcode.is_a("cp") else use.opcode.mnemonic] = None
            for caller in callers:
                roles[caller]["call"] = None
    # Such a line may declare the array, or compute a pointer into it that another line uses.
    for line in (x for variable in tile.variables for x in mentions(finished, variable)):
        roles.setdefault(Location(own, line), {"name": None})

    @cache
    def texts(path: str) -> list[str]:
        # Whoever wrote a PTX chose which files it names, so their text is not repeated.
        if path == own or source.is_ptx or not Path(path).is_file():
            return source.text.split("\n") * (path == own)
        try:
            return read_source(Path(path)).split("\n")
        except LayoutError:
            return []

    return tuple(
        SourceLine(
            path, line, tuple(found), printable("".join(texts(path)[line - 1 : line]).strip())
        )
        for (path, line), found in sorted(roles.items())
    )


def _absolute(path: Path | str) -> str:
    return str(Path(path).resolve())
