"""One grammar for CuTe as C++, the DSL, pycute and tensor-layouts write it and print it."""

import re
from functools import cache
from importlib.util import cache_from_source
from itertools import accumulate
from typing import Any

from lark import Lark, UnexpectedInput

from layoutsmt.errors import LayoutError
from layoutsmt.text import quote

MAX_NESTING = 32
# What the grammar sees of a `>>` that closes no template.
RIGHT_SHIFT = "≫"

_GRAMMAR = r"""
start: (named ";")* _item
_item: named | chain
named: NAMED chain
?chain: strided ("o"i strided)*
?strided: shift (":" shift)?
!?shift: sum (("<<" | "≫") sum)*
!?sum: product (("+" | "-") product)*
!?product: _atom (("*" | "//" | "/" | "%") _atom)*
_atom: tuple | word | negative | call | offset | pointer | pycute_swizzle
tuple: "(" chain ("," chain)* ","? ")"
word: WORD _braces?
negative: "-" _atom
call: WORD (template arguments? | arguments) _braces?
template: "<" chain ("," chain)* ">"
arguments: "(" (_item ("," _item)* ","?)? ")"
offset: "{" shift "}"
pointer: POINTER
pycute_swizzle: PYCUTE_SWIZZLE
_braces: "{" "}"

NAMED.3: /([^\W\d]\w*[ &]+){0,6}[^\W\d]\w* ?=(?!=)/
POINTER.2: /(([sgrt]mem_)?(sub)?ptr|tmem_) ?\[ ?\d{1,3} ?b ?\] ?\(( ?\( ?nil ?\) ?|[^()]{1,40})\)/i
PYCUTE_SWIZZLE.2: /sw(_-?\d+){3}/i
WORD: /_-\d+|0x[\da-f]+|_?\d+[ul]{0,3}|[^\W\d]\w*(::\w+)*/i
%ignore " "
"""

# What carries no meaning: namespaces, qualifiers, a profiler's casts, and the quotes of DSL types.
_NOISE = re.compile(
    r"""
    (?<![\w>]) (::\ ?)? ((cute|cutlass|std|sm90|gmma|umma) \ ?::\ ?)+
    | (?<![\w.]) !? ((cute|cutlass|pycute|tensor_layouts) \ ?\.\ ?)+
    | \b (const|struct|class|typename) \b
    | (?<![\w>]) \( \ ?(unsigned\ )?(int|long|long\ long)\ ? \) (?=\ ?-?\d)
    | " | [;&]$
    """,
    re.IGNORECASE | re.VERBOSE,
)
# A pointer that swizzles prints as `Sw<3,4,3>_smem_ptr`, and means the swizzle after the pointer.
_SWIZZLED_POINTER = re.compile(r"(?<=>)( ?)_(?= ?([sgr]mem_)?(sub)?ptr\b)", re.IGNORECASE)

# Text that looks like a memory layout, or a known one, but is not; with the reason to give.
_REFUSALS = {
    r"@|arith(metic)?_?tuple|scaledbasis|\be ?<|make_identity_": (
        "this is a coordinate layout, which maps to tuples and not to memory; paste the layout of "
        "the tensor that those coordinates index"
    ),
    r"sparse(_ptr\w*)? ?<": "a sparse pointer is not read; give the layout of the stored elements",
}

# The grammar says which children are tokens and which are trees, and a type cannot.
Tree = Any


def parse(line: str) -> tuple[Tree, str]:
    """Returns the tree, and the text that its positions refer to, with the columns of `line`."""
    for pattern, cause in _REFUSALS.items():
        if re.search(pattern, line, re.IGNORECASE):
            raise LayoutError(cause)
    plain = _NOISE.sub(lambda match: " " * len(match[0]), line)
    plain = _SWIZZLED_POINTER.sub(r"\1o", plain).replace("∘", "o")
    marked = _with_marked_shifts(plain)
    depths = accumulate((c in "(<{") - (c in ")>}") for c in marked.replace("<<", ""))
    if max(depths, default=0) > MAX_NESTING or re.search(rf"(- *){{{MAX_NESTING}}}", plain):
        raise too_deep()
    try:
        return _parser().parse(marked), plain
    except UnexpectedInput as error:
        is_cut_short = getattr(error, "token", None) == ""
        where = "at its end" if is_cut_short else f"at column {error.column}"
        raise LayoutError(
            f"cannot read the layout {quote(line)} {where}; {_remedy(line)}"
        ) from None


def _with_marked_shifts(text: str) -> str:
    """Marks each `>>` that shifts: as in C++, unless the innermost open bracket is a template's."""
    characters, opened = list(text), list[str]()
    for match in re.finditer(r"<<|[<>(){}]", text):
        token, start = match[0], match.start()
        if token in ("(", "{", "<"):
            opened.append(token)
        elif token in ")}" or (token == ">" and opened[-1:] == ["<"]):
            del opened[-1:]
        elif characters[start : start + 2] == [">", ">"]:
            characters[start : start + 2] = RIGHT_SHIFT, " "
    return "".join(characters)


def too_deep() -> LayoutError:
    return LayoutError(f"the layout is nested too deeply: the limit is {MAX_NESTING} levels")


def _remedy(line: str) -> str:
    if "==" in line or "?" in line:
        return "give a value that depends on a condition as a param, and write its name here"
    return (
        "expected CuTe's Sw<3,3,3> o (8,64):(64,1), TIRx's S[(8,64):(64,1)] or "
        "lambda r, c: 64*r + c"
    )


@cache
def _parser() -> Lark:
    # Building the tables takes longer than most proofs, so lark keeps them beside the bytecode.
    # Its default place is the shared temporary folder, from which nothing should be unpickled.
    tables = f"{cache_from_source(__file__)}.lark"
    return Lark(_GRAMMAR, parser="lalr", propagate_positions=True, cache=tables)
