"""`run --emit-spec`: writes each distinct launch as a spec with one kernel table."""

import math
import re
import textwrap
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from pathlib import Path

import numpy as np
import tomlkit

from layoutsmt.emit.arguments import Speller
from layoutsmt.emit.parameters import Part, address_in, parameter_bytes, parameters
from layoutsmt.emit.patterns import fresh
from layoutsmt.emit.sizes import product_of, tiles_of
from layoutsmt.errors import LayoutError
from layoutsmt.files import write_whole, writing
from layoutsmt.frontends.toml.read import read_toml
from layoutsmt.hardware.banks import WARP_LANES
from layoutsmt.programs.module import Function, LaunchCall, Module, extents
from layoutsmt.ptx.syntax import Kernel, SymbolAddress
from layoutsmt.sim.machine.memory import GlobalMemory
from layoutsmt.sim.machine.structs import POINTER_BYTES, unwrap
from layoutsmt.sim.machine.symbols import Symbols, is_global
from layoutsmt.sim.machine.tma import TmaDescriptor
from layoutsmt.text import printable
from layoutsmt.tracing.triton import TRITON_DIVISOR, is_from_triton

MAX_SPECS_OF_A_BUILD = 8
# A table of a launch with more threads than this traces only some blocks.
_MAX_THREADS, _TRACED_BLOCKS = 1 << 16, 8
_HOW_TO_PROVE = (
    "To prove it for other sizes, give params ranges, as in n = { min = 1, max = 4096 }, and write "
    "each extent in terms of them. Any formula here is only a guess that fits this launch."
)


class KernelTables:
    """Fills a folder with specs, and the PTX and arrays that those name."""

    def __init__(self, folder: Path, max_ways: int = 1) -> None:
        self._folder, self._max_ways = folder, max_ways
        self._seen: dict[Function, set[Hashable]] = defaultdict(set)
        self._ptx_files: dict[Module, str] = {}
        self._names: set[str] = set()
        with writing(folder):
            folder.mkdir(parents=True, exist_ok=True)

    def add(self, call: LaunchCall) -> str | None:
        """Takes a valid launch before it runs. Returns the reason if a new one gets no spec."""
        function, seen = call.function, self._seen[call.function]
        if len(seen) > MAX_SPECS_OF_A_BUILD:
            return None
        memory = function.loaded.symbols.memory.copy()
        for segment in call.others:
            memory.add(segment)
        if (identity := (str(call.config), *_shapes(call, memory))) in seen:
            return None
        seen.add(identity)
        if len(seen) > MAX_SPECS_OF_A_BUILD:
            return f"only {MAX_SPECS_OF_A_BUILD} launches of {function.entry.name} have a spec"
        try:
            self._write(call, memory)
        except LayoutError as error:
            return f"a launch of {function.entry.name} has no spec: {error}"
        return None

    def _write(self, call: LaunchCall, memory: GlobalMemory) -> None:
        function, module = call.function, call.function.module
        plain = "_".join(re.findall(r"[A-Za-z0-9]+", function.entry.name))[:48]
        name = fresh(plain or "kernel", self._names)
        ptx_file = self._ptx_files.get(module, f"{name}.ptx")
        speller = Speller(memory, _converts_floats(function.loaded.kernel))
        text = self._spec(call, memory, speller, name, ptx_file)
        read_toml(text)
        if module not in self._ptx_files:
            write_whole(self._folder / ptx_file, module.ptx)
        for file, values in speller.files.items():
            with writing(path := self._folder / file):
                np.save(path, values)
        write_whole(self._folder / f"{name}.toml", text)
        self._ptx_files[module] = ptx_file
        self._names.add(name)

    def _spec(
        self, call: LaunchCall, memory: GlobalMemory, speller: Speller, name: str, ptx_file: str
    ) -> str:
        function, module, config = call.function, call.function.module, call.config
        given = list(
            parameters(function.loaded.kernel, function.entry.signature, call.args, memory)
        )
        given = _as_written(given) if (is_triton := is_from_triton(module.ptx)) else given
        for part in (x for each in given for x in ([each] if isinstance(each, Part) else each)):
            if isinstance(part.value, np.integer) and part.may_be_size and part.value.nbytes >= 4:
                speller.declare(part.name, int(part.value))
        multiples = (x for x, value in speller.params.items() if not value % TRITON_DIVISOR)
        assumed = [f"{x} % {TRITON_DIVISOR} == 0" for x in multiples if is_triton]
        grid, block, cluster = map(extents, (config.grid, config.block, config.cluster or 1))
        is_sampled = math.prod(grid) * math.prod(block) > _MAX_THREADS
        max_ways = WARP_LANES if module.has_compiler_layouts else self._max_ways
        table = {
            "file": ptx_file,
            "kernel": function.entry.symbol,
            "grid": list(_grid(grid, block, speller)),
            "block": block,
            "cluster": cluster != [1] and cluster,
            "shared": config.shared_bytes,
            "args": tomlkit.item(list(map(speller.argument, given))).multiline(True),
            "variables": dict(_variables(function, speller)),
            "max_ways": max_ways > 1 and max_ways,
            "blocks": is_sampled and _TRACED_BLOCKS,
        }
        kept = {key: x for key, x in table.items() if x or key == "shared"}
        spec = {"arch": module.target.target, "assume": assumed, "params": speller.params}
        variant = f" ({module.variant})" if module.variant else ""
        remarks = [
            f"A launch of {function.entry.name[:200]}{variant}.",
            _HOW_TO_PROVE,
            *["Triton compiled it for the multiples in `assume`."] * bool(assumed),
            *["Its bank conflicts are the compiler's, and allowed."] * module.has_compiler_layouts,
            *["Only some blocks are traced. For a proof, delete `blocks`."] * is_sampled,
            *speller.remarks,
        ]
        heading = "\n".join(textwrap.fill(printable(x), 98) for x in remarks)
        body = tomlkit.dumps({key: x for key, x in spec.items() if x} | {"kernel": {name: kept}})
        return f"{textwrap.indent(heading, '# ')}\n{body}"


def _shapes(call: LaunchCall, memory: GlobalMemory) -> Iterator[Hashable]:
    """Yields the arguments, but for their floats, and which arrays of a size they point into."""
    order: dict[int, int] = {}
    for param, argument in zip(call.function.loaded.kernel.params, call.args, strict=True):
        value = unwrap("", argument)[1]
        is_float = param.type_name[0] == "f" or isinstance(value, np.floating)
        data = b"" if is_float else parameter_bytes(param, value)
        for at in range(0, len(data), POINTER_BYTES):
            word = int.from_bytes(data[at : at + POINTER_BYTES], "little")
            if found := address_in(memory, word):
                array = order.setdefault(found.segment.base, len(order))
                yield array, found.segment.size_bytes, found.offset_bytes
            else:
                yield word


def _as_written(given: Sequence[Part | list[Part]]) -> list[Part | list[Part]]:
    """Leaves out what a table adds for Triton: a tensor map's geometry, and scratch memory."""
    parts = [x for x in given[:-2] if isinstance(x, Part)]
    maps = tuple(f"{x.name}." for x in parts if isinstance(x.value, TmaDescriptor))
    return [x for x in parts if not x.name.startswith(maps)]


def _grid(grid: Sequence[int], block: Sequence[int], speller: Speller) -> Iterator[int | str]:
    """An extent that follows from no argument is a param itself, as a count of rows often is."""
    values = dict(speller.params)
    for axis, extent in zip("xyz", grid, strict=False):
        guess = product_of(extent, values) or tiles_of(extent, values, block)
        yield extent if extent == 1 else guess or speller.declare(f"grid_{axis}", extent)


def _variables(function: Function, speller: Speller) -> Iterator[tuple[str, str]]:
    """Yields those of the kernel's variables that no longer hold what its PTX gives them."""
    fresh_symbols = Symbols(function.loaded.kernel)
    for variable, address in fresh_symbols.addresses.items():
        if is_global(variable) and (first := fresh_symbols.memory.nearest(address)):
            data = function.module.variables.placed[variable.name].data
            has_addresses = any(isinstance(x, SymbolAddress) for x in variable.initial or ())
            if not (has_addresses or np.array_equal(data, first.data)):
                yield variable.name, speller.variable(variable.name, data)


def _converts_floats(kernel: Kernel) -> bool:
    opcodes = (x.opcode for x in kernel.statements if x.opcode.mnemonic == "cvt")
    return any(x.types[0][0] in "su" and "f" in x.types[-1] for x in opcodes)
