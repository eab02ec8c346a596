"""What makes a spec valid. Every front end passes the values that it builds to `validate`.

An invalid value is bad input, not a refuted claim: claims about it would be vacuous or have no
meaning. Each error is a `KeyedError`, whose path is the key that a spec would have at fault.

>>> from layoutsmt.ir.subjects import LANE
>>> tile = Storage("tile", Buffer((32,), "f32"))
>>> load = Access("load", tile, INSTRUCTIONS["ld"], (LANE,), bytes_per_lane=2)
>>> validate(Spec(Setting(), (tile, load)))
Traceback (most recent call last):
layoutsmt.errors.KeyedError: access.load.bytes: ld moves 4, 8, 16 bytes of f32, not 2

A front end that derives one field from another may call the `check_` functions first.
"""

import keyword
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from math import prod

from layoutsmt.errors import KeyedError, KeyPath, LayoutError, blame, require, unknown_name
from layoutsmt.expr.data import DataTable, entries, tables
from layoutsmt.expr.tree import Expr, all_of, lt, ne, negate, product, same, substitute, variables
from layoutsmt.hardware.descriptors import CHUNK_BYTES
from layoutsmt.hardware.instructions import INSTRUCTIONS, WIDE_GLOBAL_BYTES, MemoryInstruction
from layoutsmt.hardware.tmem import TCOL
from layoutsmt.ir import hardware_rules, subjects
from layoutsmt.ir.kernel import Described, Generated, KernelRun, Typed, parts
from layoutsmt.ir.options import options, require_range
from layoutsmt.ir.pools import by_pool
from layoutsmt.ir.spec import CONTRADICTION, Setting, Spec
from layoutsmt.ir.subjects import Access, IterationDomain, Permute, Storage, table_path
from layoutsmt.layout.axis import MEMORY
from layoutsmt.layout.buffer import Buffer
from layoutsmt.layout.dtype import DType
from layoutsmt.layout.function import FunctionLayout, Placement
from layoutsmt.layout.indexing import Shape, constant, tuple_text
from layoutsmt.notation.objects import symbols_of
from layoutsmt.text import quote

MAX_DIMENSIONS = 32
EVERY_BLOCK = "a proof covers every block; blocks can be chosen only for a trace"
_MAX_UNSCHEDULED_ELEMENTS = 1 << 18
_MAX_POOL_NAME_CHARS = 64
# Every expression of an access may use these, so no symbol or loop may take one.
_THREAD_NAMES = ("tid", "lane", "warp")


def validate(spec: Spec) -> None:
    """Raises `KeyedError` at the first thing that is wrong with the spec."""
    setting, storages = spec.setting, spec.storages
    _check_setting(setting)
    for path, uses in Counter(map(table_path, spec.subjects)).items():
        require(uses == 1, "two subjects have this name; rename one", path)
    for subject in spec.subjects:
        for used in subjects.storages_of(subject):
            if storages.get(used.name) is not used and storages.get(used.name) != used:
                check_subject(used, setting)
                # No `well-formed` would report a misfit of shape, which drops the other claims.
                with blame(*table_path(used)):
                    _check_fits(used.buffer, setting)
        check_subject(subject, setting)
    for mates in by_pool(storages).values():
        for storage in mates:
            _check_pool_member(storage, mates, storages)
    for run in spec.kernels:
        _check_kernel(run, setting)


def check_subject(subject: subjects.Subject, setting: Setting) -> None:
    with blame(*table_path(subject)):
        match subject:
            case Storage():
                _check_storage(subject, setting)
            case Access():
                _check_access(subject, setting)
            case subjects.Equal():
                _check_one_shape(subject.a.buffer, subject.b.buffer, setting)
            case subjects.TmemCopy():
                _check_tmem_copy(subject, setting)
            case _:
                _check_permute(subject, setting)


def check_name(name: str, taken: Collection[str]) -> None:
    """Refuses a name that an expression could not use, or that would hide another."""
    is_usable = name.isidentifier() and not keyword.iskeyword(name)
    require(is_usable, f"{quote(name)} cannot stand in an expression; use letters, digits and _")
    _check_unused(name, taken)


def check_data(table: DataTable, setting: Setting) -> None:
    """Refuses a table that can have no contents, since every claim about it would hold."""
    _check_bound(variables(table.lo, table.hi), setting)
    cause = "max can be below min, which leaves an entry no value; rule that out with `assume`"
    setting.require_never(lt(table.hi, table.lo), cause)


def _check_unused(name: str, taken: Collection[str]) -> None:
    if name in _THREAD_NAMES or name in taken:
        raise LayoutError(f"the name {quote(name)} is already in use; choose another")


def _check_setting(setting: Setting) -> None:
    names = [x.name for x in setting.symbols]
    for position, name in enumerate(names):
        with blame("params", name):
            check_name(name, names[:position])
    with blame("assume"):
        _check_bound(variables(setting.given), setting)
        setting.require_possible(1, CONTRADICTION)


def _check_bound(used: Iterable[Expr], setting: Setting, indices: Collection[Expr] = ()) -> None:
    """Refuses an undeclared variable, which the prover's shortcuts would take for a constant."""
    for x in used:
        if x not in indices and x not in setting.symbols:
            variable = f"{quote(x.name)}, from {x.range.lo} to {x.range.hi}"
            raise LayoutError(f"{variable}, is not a symbol of the spec, a loop or a thread")


def _check_options(value: object, path: KeyPath, scope: str | None = None) -> None:
    cls: type = type(value)
    for field, key in options(cls).items():
        if (given := getattr(value, field)) is None or given is False or isinstance(given, Expr):
            continue
        with blame(*path, key.name):
            if key.scope:
                require(scope == key.scope[0], key.scope[1])
            if not key.choices:
                require_range(given, key.least, key.most)
            elif given not in key.choices:
                raise unknown_name(key.name, str(given), map(str, key.choices))


def _check_storage(storage: Storage, setting: Setting) -> None:
    buffer, pool, path = storage.buffer, storage.pool, table_path(storage)
    _check_options(storage, path, buffer.scope)
    with blame(*path, "view" if storage.view_of else "layout"):
        cause = "the view has no dimension left; keep one of extent 1"
        require(buffer.shape or not storage.view_of, cause)
        _check_buffer(buffer, setting)
    if not (storage.view_of or storage.after):
        with blame(*path, "base"):
            setting.require_never(lt(buffer.base, 0), "the base can be negative")
    if storage.capacity is not None and not storage.view_of:
        with blame(*path, "capacity"):
            _check_bound(variables(storage.capacity), setting)
            memory = {axis for axis in buffer.axes if axis.is_memory()}
            has_offsets = not memory or memory & {MEMORY, TCOL}
            require(has_offsets, "the layout has no offsets for a capacity: none on m or TCol")
    if pool is not None and not (pool.isprintable() and 0 < len(pool) <= _MAX_POOL_NAME_CHARS):
        cause = f"a pool's name has 1 to {_MAX_POOL_NAME_CHARS} printable characters"
        raise KeyedError((*path, "pool"), cause)
    hardware_rules.check_readers(storage, setting)
    if use := storage.scales:
        _check_options(use, (*path, "scales"))
        own = [x for x in (use.column, use.scale_id) if x is not None]
        with blame(*path, "scales"):
            _check_bound(variables(*own), setting, (subjects.STAGE, subjects.STEP))


def _check_buffer(buffer: Buffer, setting: Setting) -> None:
    _check_bound(symbols_of(buffer), setting)
    require(buffer.shape, "the buffer has no dimension; give it one of extent 1")
    if buffer.given != setting.given:
        setting.require_never(negate(buffer.given), "the buffer assumes more than the spec does")
    if isinstance(layout := buffer.layout, FunctionLayout):
        cause = f"the function was made for the shape {tuple_text(layout.shape)}"
        _check_same(buffer.shape, layout.shape, setting, cause)


def _check_fits(buffer: Buffer, setting: Setting) -> None:
    Placement.of(buffer.layout, buffer.shape, setting.given)  # Raises unless the shape fits.


def _check_pool_member(
    storage: Storage, mates: list[Storage], storages: Mapping[str, Storage]
) -> None:
    buffer, first, path = storage.buffer, mates[0], table_path(storage)
    remedy = "use `after`, or give each a `base`"
    cause = "a pool's buffers are all shared or all global, with no axis but m, or all in tmem"
    has_places = buffer.is_addressable or hardware_rules.is_in_tmem(buffer)
    require(has_places and buffer.scope == first.buffer.scope, cause, path)
    cause = f"its place in the pool, relative to {first.name}, is unknown; {remedy}"
    require(buffer.align == first.buffer.align, cause, path)
    cause = "it shares a pool, but lists no neighbours to be disjoint from"
    require(len(mates) == 1 or storage.neighbours is not None, cause, path)
    # A printed address is reduced, so only buffers placed from it have a true distance to it.
    others = (x.name for x in mates if x is not storage and not x.after)
    if storage.printed_address is not None and (other := next(others, None)):
        cause = f"a printed address gives no place in the pool, relative to {other}"
        raise KeyedError((*path, "layout"), f"{cause}; {remedy}")
    # A pool that has a buffer's name reads as if it held that buffer, and so it must.
    if not storage.after and (x := storages.get(storage.pool or "")):
        key = (*path, "pool")
        require(not x.view_of, f"{x.name} is a view; name its buffer, {x.owner}", key)
        cause = f"{x.name} is in the pool {quote(x.pool)}; name that"
        require(x.pool in (None, storage.pool), cause, key)


def _check_access(access: Access, setting: Setting) -> None:
    path, domain, rank = table_path(access), access.domain, len(access.buffer.shape)
    check_instruction(access, setting)
    for table in tables(*access.values).values():
        with blame("data", table.name):
            check_data(table, setting)
    if access.fragment:
        check_fragment(access, access.fragment, setting)
    check_domain(domain, setting, path)
    if access.instruction.is_collective:
        _check_whole_warps(access, setting)
    if access.at or access.address is None or access.fragment:
        _check_coordinates(access.at, rank, domain, setting, (*path, "at"))
    if access.address is not None:
        with blame(*path, "address"):
            _check_bound(variables(access.address), setting, domain.variables)
            if not (access.at or access.buffer.swizzle or access.instruction.tmem):
                access.storage.allocated()  # Raises if there is no telling where the buffer ends.
    if access.instruction.tmem:
        hardware_rules.check_one_address(access, setting)
    require_range(access.along or 0, 0, rank - 1, (*path, "along"))
    require_range(access.synced_loops, 0, len(domain.loops), (*path, "sync"))


def check_instruction(access: Access, setting: Setting) -> None:
    """Checks an access's buffer, instruction, width and options, but not its coordinates."""
    path, op, scope = table_path(access), access.instruction, access.buffer.scope
    hardware_rules.check_tmem_instruction(access)
    if not op.tmem:
        check_addressable(access.storage, (*path, "buffer"))
    with blame(*path, "op"):
        op.require(setting.arch)
        require(scope == "shared" or not op.matrices, f"{op.kind} needs a buffer in shared memory")
    _check_options(access, path, scope)
    _check_width(access.bytes_per_lane, op, access.buffer, setting, (*path, "bytes"))


def check_addressable(storage: Storage, path: KeyPath) -> None:
    cause = "this needs a shared or global buffer with no axis but m"
    if storage.buffer.scope == "tmem" and path[-1] == "dst":
        cause += '; to fill tensor memory, give an op such as "tcgen05.cp.32x128b.warpx4"'
    require(storage.buffer.is_addressable, cause, path)
    hardware_rules.check_whole_elements(storage.buffer.dtype, path)


def default_width(op: MemoryInstruction, element: DType, path: KeyPath) -> int:
    """Returns the bytes that a thread moves if nothing says: one element, or a matrix's row."""
    if op.is_collective:
        return op.widths_bytes[0]
    allowed, choices = _widths(op, element)
    width = element.bits // 8
    require(width in allowed, f"this is needed, as one element is too small: {choices}", path)
    return width


def _widths(op: MemoryInstruction, element: DType) -> tuple[list[int], str]:
    allowed = [width for width in op.widths_bytes if 8 * width >= element.bits]
    if element.is_padded:  # Within a chunk, the elements are not where the layout counts them.
        allowed = [width for width in allowed if width >= CHUNK_BYTES or op.tmem]
    name = op.name if op.tmem else op.kind
    return allowed, f"{name} moves {', '.join(map(str, allowed))} bytes of {element}"


def _check_width(
    width_bytes: int, op: MemoryInstruction, buffer: Buffer, setting: Setting, path: KeyPath
) -> None:
    allowed, choices = _widths(op, buffer.dtype)
    is_plain = buffer.scope == "global" and op.kind in ("ld", "st")
    with blame(*path):
        if is_plain and width_bytes == WIDE_GLOBAL_BYTES:
            setting.arch.require("32-byte global accesses")
            return
        require(width_bytes in allowed, f"{choices}, not {quote(width_bytes)}")
        if buffer.scope == "shared":
            op.bank_rule(setting.arch, width_bytes)  # Raises if no rule is known.


def check_fragment(access: Access, fragment: Buffer, setting: Setting) -> None:
    memory, op = access.buffer, access.instruction
    with blame(*table_path(access), "fragment"):
        if op.matrices and memory.dtype.bits > (16 if op.trans else 32):
            raise LayoutError(f"{op} would split {memory.dtype} elements between lanes")
        cause = f"only tensor memory keeps each {memory.dtype} element in a byte of its own"
        require(op.tmem or not memory.dtype.is_padded, cause)
        _check_one_shape(memory, fragment, setting)
        subjects.require_fragment(fragment, access.domain.lanes)
        _check_fits(fragment, setting)
        _check_buffer(fragment, setting)


def check_domain(domain: IterationDomain, setting: Setting, path: KeyPath) -> None:
    """Refuses a domain in which no thread ever runs, since every claim would hold there."""
    _check_options(domain, path)
    cause = f"a warp has {setting.arch.warp_lanes} lanes on {setting.arch}, not {domain.lanes}"
    require(domain.lanes == setting.arch.warp_lanes, cause, (*path, "threads"))
    symbols = [x.name for x in setting.symbols]
    for outer, loop in enumerate(domain.loops):
        with blame(*path, "for", loop.name):
            _check_unused(loop.name, symbols + [x.name for x in domain.loops[:outer]])
            cause = f"there are too many loops: the limit is {MAX_DIMENSIONS}"
            require(outer < MAX_DIMENSIONS, cause)
            _check_bound(variables(loop.extent), setting)
            runs = all_of(*(lt(0, x.extent) for x in domain.loops[: outer + 1]))
            setting.require_possible(runs, "the loop never runs; its extent must be positive")
    if domain.when != 1:
        with blame(*path, "when"):
            _check_bound(variables(domain.when), setting, domain.variables)
            setting.require_possible(domain.active, "no thread ever meets `when`")


def _check_whole_warps(access: Access, setting: Setting) -> None:
    domain, path = access.domain, table_path(access)
    cause = f"{access.instruction.mnemonic} is executed by all 32 lanes of a warp together"
    require(not domain.threads % domain.lanes, f"{cause}; use a multiple of 32", (*path, "threads"))
    differs = all_of(domain.exists, ne(domain.when, substitute(domain.when, {domain.lane: 0})))
    with blame(*path, "when"):
        setting.require_never(differs, f"`when` differs within a warp, but {cause}")


def _check_coordinates(
    at: Shape, rank: int, domain: IterationDomain, setting: Setting, path: KeyPath
) -> None:
    with blame(*path):
        require(len(at) == rank, f"give {rank} coordinates, one for each dimension, not {len(at)}")
        _check_bound(variables(*at), setting, domain.variables)


def _check_permute(permute: subjects.AnyPermute, setting: Setting) -> None:
    path, src, dst = table_path(permute), permute.src.buffer, permute.dst.buffer
    check_addressable(permute.src, (*path, "src"))
    check_addressable(permute.dst, (*path, "dst"))
    _check_one_shape(src, dst, setting)
    require(src.dtype == dst.dtype, "src and dst need one dtype")
    cause = f"an element of {src.dtype} is not a byte that can be moved; permute a view of bytes"
    require(not src.dtype.is_padded, cause)
    _check_in_place(permute.src, permute.dst, permute.in_place)
    for key, op, buffer in (("load_bytes", "ld", src), ("store_bytes", "st", dst)):
        if (width := getattr(permute, key)) is not None:
            _check_width(width, INSTRUCTIONS[op], buffer, setting, (*path, key))
            cause = "a schedule is found for at most 16 bytes; give `at`"
            require(isinstance(permute, Permute) or width < WIDE_GLOBAL_BYTES, cause, (*path, key))
    if isinstance(permute, Permute):
        _check_given_schedule(permute, setting)
    elif isinstance(permute, subjects.UnscheduledPermute):
        extents = (
            constant(x, "each extent, unless `at` is given,") for x in src.shape + dst.copies
        )
        cause = f"a schedule is found for at most {_MAX_UNSCHEDULED_ELEMENTS} elements; give `at`"
        require(prod(extents) <= _MAX_UNSCHEDULED_ELEMENTS, cause)
        _check_options(IterationDomain(permute.threads), path)
        _check_fits(src, setting)
        _check_fits(dst, setting)


def _check_tmem_copy(copy: subjects.TmemCopy, setting: Setting) -> None:
    hardware_rules.check_copy(copy, setting)
    src, dst = copy.src.buffer.shape, copy.dst.buffer.shape
    cause = f"src needs dst's shape, {tuple_text(dst)}, after any stages; it has {tuple_text(src)}"
    if len(src) > len(dst):
        cause += ". If both are partitioned, give dst CuTe's modes as its `shape`"
    _check_same(src[-len(dst) :], dst, setting, cause)


def _check_in_place(src: Storage, dst: Storage, in_place: bool) -> None:
    if not in_place:
        require(
            not src.shares_memory(dst), "src and dst share their memory, so the permute is in place"
        )
        return
    is_alike = (src.buffer.scope, src.buffer.align) == (dst.buffer.scope, dst.buffer.align)
    require(is_alike, "in place, src and dst need one scope, and a base each or one align")
    # Printed addresses are reduced, which can move two buffers onto each other, or apart.
    moves = {
        0 if x.printed_address is None else x.printed_address - x.buffer.base for x in (src, dst)
    }
    cause = "in place, a printed address does not say how far src is from dst; give each a `base`"
    require(len(moves) == 1 or src.shares_memory(dst), cause)


def _check_given_schedule(permute: Permute, setting: Setting) -> None:
    path, domain, buffer = table_path(permute), permute.domain, permute.src.buffer
    _check_options(permute, path)
    cause = "a permute's schedule cannot read [data]; state its loads and stores as accesses"
    steps = (x.value for x in (*permute.steps, *domain.steps))
    require(not entries(*permute.at, *permute.store_at, domain.when, *steps), cause)
    check_domain(domain, setting, path)
    for key, at in (("at", permute.at), ("store_at", permute.store_at)):
        _check_coordinates(at, len(buffer.shape), domain, setting, (*path, key))
    for key, width in (("load_bytes", permute.load_bytes), ("store_bytes", permute.store_bytes)):
        count = 8 * width // buffer.dtype.bits
        with blame(*path, key):
            cause = f"a vector joins {count} steps, which does not divide the steps of `for`"
            setting.require_never(product(loop.extent for loop in domain.loops) % count, cause)


def _check_one_shape(a: Buffer, b: Buffer, setting: Setting) -> None:
    shapes = " and ".join(tuple_text(x.shape)[:80] for x in (a, b))
    _check_same(a.shape, b.shape, setting, f"the two buffers need one shape, but have {shapes}")


def _check_same(a: Shape, b: Shape, setting: Setting, cause: str) -> None:
    setting.require_never(negate(same(a, b)) if len(a) == len(b) else 1, cause)


def _check_kernel(run: KernelRun, setting: Setting) -> None:
    path, arch = ("kernel", run.name), setting.arch
    require(not arch.is_amd, f"only NVIDIA's kernels can be traced, and the arch is {arch}", path)
    for key, extents in (("grid", run.grid), ("block", run.block), ("cluster", run.cluster)):
        if extents is not None and not (1 <= len(extents) <= 3 and _are_at_least(1, extents)):
            raise KeyedError((*path, key), "give one to three positive extents")
    _check_options(run, path)
    cause = "give either a count of blocks or the blocks themselves, not both"
    require(not (run.blocks and run.only_blocks), cause, (*path, "only_blocks"))
    with blame(*path):
        _check_bound(run.symbols, setting)
    is_traced = not run.wants_proof
    for key in ("blocks", "only_blocks"):
        require(is_traced or not getattr(run, key), EVERY_BLOCK, (*path, key))
    for key, arguments in (("args", run.args), ("variables", run.variables.values())):
        with blame(*path, key):
            for part in (x for argument in arguments for x in parts(argument)):
                check_argument(part)
                cause = "a proof covers all data in an array's range; `with` is for a trace"
                require(is_traced or not (isinstance(part, Generated) and part.entries), cause)


def _are_at_least(least: int, extents: Shape) -> bool:
    """Looks only at constants, since a proof checks the rest for each value of the symbols."""
    return all(x >= least for x in extents if isinstance(x, int))


def check_argument(argument: Described) -> None:
    """Checks an argument, but not the parts that are inside it."""
    if isinstance(argument, Typed) and argument.dtype.bits < 8:
        raise LayoutError(f"pass {argument.dtype} packed, as u8")
    if not isinstance(argument, Generated):
        return
    shape, fill = argument.shape, argument.fill
    if not 1 <= len(shape) <= MAX_DIMENSIONS or not _are_at_least(0, shape):
        raise LayoutError(f"an array has 1 to {MAX_DIMENSIONS} extents, none of them negative")
    size = product(shape)
    for at, uses in Counter(at for at, _ in argument.entries).items():
        require(uses == 1, f"the element {quote(at)} is given twice; keep one")
        if at < 0 or (isinstance(size, int) and at >= size):
            raise LayoutError(f"the array has {size} elements, so it has no element {quote(at)}")
    if isinstance(fill, range) and not -(2**63) <= fill.start < fill.stop <= 2**63:
        written = quote(f"{fill.start}..{fill.stop - 1}")
        raise LayoutError(f"{written} is not LOW..HIGH, in that order and within 64 bits")
