"""Empties the host functions that do not compile, in preprocessed CUDA.

All that such a function's body can do for device code is to instantiate kernels. It is replaced
by a `throw`, which the compiler refuses in device code, so a function that was taken for the host's
by mistake gives an error, and never another kernel.

>>> without_host_errors('# 1 "k.cu"\\nvoid f() { g(); }', [("k.cu", 1)])
'# 1 "k.cu"\\nvoid f() { throw 0; }'
"""

import re
from collections.abc import Iterator, Sequence

_TOKEN = re.compile(
    r"""^\#\ (?P<line>\d+)\ "(?P<file>.*)".*\n | ^\#.*
    | R"(?P<mark>\w*)\((?s:.*?)\)(?P=mark)" | "(?:\\.|[^"\\\n])*" | \b\d[\w']* | '(?:\\.|[^'\\\n])*'
    | [{}();]""",
    re.MULTILINE | re.VERBOSE,
)
_DIRECTIVE = re.compile(r"^#.*", re.MULTILINE)
_SCOPE = re.compile(r'(\b(namespace|struct|class)\b[^(){}=]*|\bextern\s*"C[+]*"\s*)$')
_FUNCTION = re.compile(r"\)(\s|const|noexcept|override|final)*$")
# The body of a constexpr function or a lambda, and one that gives a type, may shape device code.
_NOT_HOST = re.compile(r"\b(constexpr|consteval|auto)\b|\(\((device|global)\)\)|\]\s*\(")


def without_host_errors(text: str, errors: Sequence[tuple[str, int]]) -> str:
    """Empties each host function that holds one of these files' lines. No line moves."""
    pieces, done = [], 0
    for start, end, file, lines in _host_bodies(text):
        if any(x == file and line in lines for x, line in errors):
            kept = (x * x.startswith("#") for x in text[start:end].split("\n"))
            pieces += [text[done:start], " throw 0; ", "\n".join(kept)]
            done = end
    return "".join([*pieces, text[done:]])


def _host_bodies(text: str) -> Iterator[tuple[int, int, str, range]]:
    """Yields the span inside the braces of each, with its file and its lines."""
    file, line, counted = "", 0, 0
    # Only namespaces and classes are entered. `depth` counts all other brackets.
    depth = declaration = 0
    body: tuple[int, str, int, bool] | None = None
    for token in _TOKEN.finditer(text):
        line += text.count("\n", counted, counted := token.end())
        if token["file"]:
            file, line = token["file"], int(token["line"])
        elif token[0] == "{" and not depth:
            head = _DIRECTIVE.sub("", text[declaration : token.start()])
            if _SCOPE.search(head):
                declaration = token.end()
                continue
            depth = 1
            if _FUNCTION.search(head):
                body = token.end(), file, line, not _NOT_HOST.search(head)
        elif token[0] in "({":
            depth += 1
        elif token[0] in ")}" and depth:
            if not (depth := depth - 1) and body:
                start, first_file, first_line, is_host = body
                if is_host and first_file == file:
                    yield start, token.start(), file, range(first_line, line + 1)
                body, declaration = None, token.end()
        elif token[0] in ";}" and not depth:
            declaration = token.end()
