"""Prepares pasted text for the parsers: comments, run-time values and printed TiledCopies."""

import re

from layoutsmt.errors import LayoutError
from layoutsmt.notation.python_expr import one_line

_OPENING = re.compile(r"//|/\*|#")
_REST_OF_LINE = re.compile(r"[^\r\n]*")
_CPP = re.compile(
    r"::|\{\s*\}|\b(layout|shape|int)\s*<|\b(make_shape|using|auto|constexpr)\b", re.IGNORECASE
)
# Spots Python, where `#` is a comment. Elsewhere it starts a Triton attribute, or is a mistake.
_PYTHON = re.compile(r"\bmake_\w+\s*\(", re.IGNORECASE)
# A lone colon means printed strides, a slice or a lambda, and so text that is not C++.
_LONE_COLON = re.compile(r"(?<!:):(?!:)")
_NUMERIC_STRIDES = re.compile(r":\s*\([-\d_()\s]*,[-\d_,()\s]*\)\s*")
_UNKNOWN = re.compile(r"\?(?:\s*\{\s*(?:i\d+)?\s*,?\s*(?:div\s*=\s*(\d{1,18}))?\s*\})?")
# A TiledCopy's labels, as C++ prints them or as the DSL does.
_PRINTED_TILER = r"tiler[_ ]mn ?:"
_LAYOUT = r"(?:tiledlayout_tv|tv layout tiled) ?:"
_NEXT = rf"(?={_PRINTED_TILER}|{_LAYOUT}|copy[_ ]atom|thrid ?:|$)"
_SIDE = r"(?:vallayout|tv layout )(?:src|dst) ?: ?(\([-\d_,() ]*\) ?: ?\([-\d_,() ]*\))"
# In tensor memory, each thread of the warp names the whole tile.
_WHOLE_WARP = re.compile(r"\( ?_?32 ?,[^:]*: ?\( ?_?0 ?,")
# What a program prints before a tensor, as in `tCsA: Sw<3,4,3>...`. `n:1` is a layout.
_LABEL = re.compile(
    r"^(?!lambda\b)[^\W\d][\w.]* ?: ?"
    r"(?=(sw|s|tensor|ptr) ?<|([sgrt]mem_|ptr)\w* ?\[|(\([^:a-z]*\)|_?\d+) ?:)",
    re.IGNORECASE,
)


def without_comments(text: str) -> str:
    """Returns the code on one line. `//` is a comment in C++, and wherever it could not divide."""
    one_line(text)
    text = text.removeprefix("\ufeff")
    code, position = "", 0
    is_cpp = is_python = has_colon = False
    while opening := _OPENING.search(text, position):
        piece = text[position : opening.start()]
        code += piece
        is_cpp = is_cpp or bool(_CPP.search(piece))
        is_python = is_python or bool(_PYTHON.search(piece))
        has_colon = has_colon or bool(_LONE_COLON.search(piece))
        if opening[0] == "#":
            is_comment = is_python
        else:
            is_comment = (is_cpp and not has_colon) or _ends_in_no_number(code)
        if opening[0] == "/*":
            if (end := text.find("*/", opening.end())) < 0:
                raise LayoutError("a comment is never closed; add its */")
            code, position = code + " ", end + 2
        elif is_comment:
            rest = _REST_OF_LINE.match(text, opening.end())
            position = rest.end() if rest else len(text)
        else:
            code, position = code + opening[0], opening.end()
    return one_line(code + text[position:])


def _ends_in_no_number(code: str) -> bool:
    if code.rstrip()[-1:] in ("", *",;=([{}>"):
        return True
    return bool(_NUMERIC_STRIDES.fullmatch(code, max(code.rfind(":"), 0)))


def named_unknowns(text: str, prefix: str) -> tuple[str, dict[str, int]]:
    """Names the CuTe DSL's run-time values, `?` and `?{div=8}`, as `prefix_1`, `prefix_2`, ...

    Returns the new text, and the known divisor of each name.
    """
    divisors: dict[str, int] = {}
    if re.search(r"\blambda\b", text):  # There, a ? is C's conditional.
        return text, divisors
    stem = re.sub(r"\W|^(?=\d)", "_", prefix)

    def named(match: re.Match[str]) -> str:
        name = f"{stem}_{len(divisors) + 1}"
        divisors[name] = int(match[1] or 1)
        if not divisors[name]:
            raise LayoutError("a run-time value cannot be a multiple of 0")
        return name

    return _UNKNOWN.sub(named, text), divisors


def thread_value_text(line: str) -> str | None:
    """Finds a printed TiledCopy among the pasted lines, and returns it as `tv(LAYOUT, TILER)`."""
    tilers, layouts = (
        re.findall(f"{label}(.*?){_NEXT}", line, re.IGNORECASE)
        for label in (_PRINTED_TILER, _LAYOUT)
    )
    if not tilers and not layouts:
        return None
    if len(tilers) != 1 or len(layouts) != 1:
        raise LayoutError("paste one TiledCopy, with both its Tiler_MN and its TiledLayout_TV")
    sides = sorted(re.findall(_SIDE, line, re.IGNORECASE), key=lambda x: not _WHOLE_WARP.match(x))
    is_tmem = [bool(_WHOLE_WARP.match(x)) for x in sides] == [True, False]
    atom = f", tmem={sides[0]}, registers={sides[1]}" if is_tmem else ""
    return f"tv({layouts[0].strip()}, {tilers[0].strip()}{atom})"


def without_label(line: str) -> str:
    return _LABEL.sub("", line)
